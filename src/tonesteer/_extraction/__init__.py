"""Pooling and `ContrastiveExtractor`."""

from tonesteer._extraction.encoding import Encoded, encode
from tonesteer._extraction.extractor import ContrastiveExtractor
from tonesteer._extraction.pooling import POOLINGS, Pooling, check_pooling, pool, sinks
from tonesteer._extraction.reader import (
    Layers,
    Reader,
    check_finite,
    check_poolable,
    resolve_layers,
)

__all__ = [
    "POOLINGS",
    "ContrastiveExtractor",
    "Encoded",
    "Layers",
    "Pooling",
    "Reader",
    "check_finite",
    "check_poolable",
    "check_pooling",
    "encode",
    "pool",
    "resolve_layers",
    "sinks",
]

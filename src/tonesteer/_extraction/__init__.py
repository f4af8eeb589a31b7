"""Batching, pooling and `ContrastiveExtractor`."""

from tonesteer._extraction.extractor import ContrastiveExtractor

__all__ = ["ContrastiveExtractor"]

"""The vectors named at start-up, and what a request may ask of them."""

import hashlib
import json
import re
from collections.abc import Mapping
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tonesteer._steering import Steering
from tonesteer._vector import SteeringVector, check_strength, means_builtin
from tonesteer._vllm import VARIABLE

STRICT = "TONESTEER_STRICT"
PREFIX = "tonesteer."
# Far past any use, and far short of the infinities that would spoil a shared cache.
_LARGEST_OFFSET = 1e9


class Dials:
    """Named vectors as plain arrays, which can be sent to the engine's processes.

    Offsets are linear on each side of 0, so a request is a row of weights, one for each end of
    each dial, and `row @ tables[layer]` is what it adds to that layer. `depth` and `dtype` are the
    model's.
    """

    def __init__(
        self, vectors: Mapping[str, SteeringVector], depth: int, dtype: torch.dtype
    ) -> None:
        self.depth = depth
        self.layers = {name: vec.layers for name, vec in vectors.items()}
        self._limits = {name: _limit(vec, dtype, len(vectors)) for name, vec in vectors.items()}
        self._calibrated = {name for name, vec in vectors.items() if vec.calibrated}
        self.tables: dict[int, NDArray[np.float32]] = {}  # Each (ends, hidden).
        ends = [vec.offsets(alpha) for vec in vectors.values() for alpha in (1, -1)]
        for index, offsets in enumerate(ends):
            for layer, offset in offsets.items():
                empty = np.zeros((len(ends), len(offset)), np.float32)
                self.tables.setdefault(layer, empty)[index] = offset.numpy()

    def row(self, arguments: Mapping[str, Any] | None) -> NDArray[np.float32]:
        """The weights that a request's extra arguments ask for, or a ValueError."""
        row = np.zeros((len(self.layers), 2), np.float32)
        for key, value in ours(arguments).items():
            name = key.removeprefix(PREFIX)
            if name == key or name not in self.layers:
                known = ", ".join(PREFIX + name for name in self.layers)
                raise ValueError(f"There is no dial {brief(key)}. This engine loaded {known}.")
            alpha = self._strength(name, value)
            row[list(self.layers).index(name), int(alpha < 0)] = abs(alpha)
        return row.ravel()

    def _strength(self, name: str, value: Any) -> float:
        try:
            alpha = check_strength(value, PREFIX + name)
        except TypeError as error:
            raise ValueError(str(error)) from None
        if abs(alpha) > 1 and name in self._calibrated:
            raise ValueError(
                f"{PREFIX}{name} is {alpha}, past its calibrated ends. Choose from -1 to 1."
            )
        if abs(alpha) > self._limits[name]:
            raise ValueError(
                f"{PREFIX}{name} is {alpha}, and past {self._limits[name]:.3g} either way it "
                "could overflow the model's numbers. Useful strengths are near 1."
            )
        return alpha


def _limit(vec: SteeringVector, dtype: torch.dtype, count: int) -> float:
    """The largest strength, which leaves room for the stream and for all the other dials."""
    offsets = (offset for alpha in (1, -1) for offset in vec.offsets(alpha).values())
    peak = max(1.0, *(float(offset.abs().max()) for offset in offsets))
    return min(torch.finfo(dtype).max / 2, _LARGEST_OFFSET) / count / peak


def ours(arguments: Any) -> dict[str, Any]:
    """The entries meant for tonesteer, misspelt ones included, so that none is ignored."""
    entries = arguments.items() if isinstance(arguments, Mapping) else ()
    return {key: value for key, value in entries if str(key).lower().startswith("tonesteer")}


def cache_salt(row: NDArray[np.float32], salt: str | None) -> str | None:
    """A salt that two requests share only if they have one steering and one salt of their own."""
    # A user's salt that looks like one of ours is hashed too, so that it cannot equal one.
    if not row.any() and not (salt or "").startswith(PREFIX):
        return salt
    return PREFIX + hashlib.sha256(json.dumps([row.tolist(), salt]).encode()).hexdigest()


def parse(text: str) -> dict[str, str]:
    """`NAME=VECTOR,NAME=VECTOR` as a dictionary."""
    sources = {}
    for entry in filter(str.strip, text.split(",")):
        name, _, source = map(str.strip, entry.partition("="))
        if not re.fullmatch(r"[\w-]+", name) or not source:
            raise ValueError(
                f"{VARIABLE} has {entry!r}, where NAME=VECTOR belongs, as in "
                "tone=tone,mine=me/formal. A name has letters, digits, _ and -."
            )
        if name in sources:
            raise ValueError(f"{VARIABLE} names {name!r} twice. Give each vector its own name.")
        sources[name] = source
    if not sources:
        raise ValueError(f"{VARIABLE} names no vector. Set it to tone=tone, say, or unset it.")
    return sources


def load(sources: Mapping[str, str], model: nn.Module, strict: bool) -> dict[str, SteeringVector]:
    """The vectors, each checked against the model just as `steer` checks it."""
    vectors = {}
    for name, source in sources.items():
        try:
            if means_builtin(source):
                vectors[name] = SteeringVector.builtin(source, model)
            else:
                vectors[name] = SteeringVector.from_pretrained(source)
            Steering(model, vectors[name], 1, strict=strict)
        except (OSError, ValueError) as error:
            reason = str(error).replace("pass strict=False", f"set {STRICT}=0")
            raise ValueError(f"Cannot serve {name}={source} of {VARIABLE}. {reason}") from error
    return vectors

"""What a vector's file holds, as plain tensors and values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tonesteer._residual import BaseModel


@dataclass(frozen=True)
class Provenance:
    """Where a vector came from.

    Attributes:
        base: The model that it was made for.
        pooling: The name of the pooling.
        counts: The numbers of positive and of negative examples.
        candidates: Whether its layers are alternatives, among which nobody has chosen yet.
        calibration: The evidence for its ends, as JSON values. What holds for one end alone goes
            under "positive" or "negative", which negation swaps.
    """

    base: BaseModel | None = None
    pooling: str | None = None
    counts: tuple[int, int] | None = None
    candidates: bool = False
    calibration: dict[str, Any] | None = None


@dataclass(frozen=True)
class Settings:
    """How a `SteeredModel` uses its vector."""

    alpha: float
    positions: str


@dataclass(frozen=True, eq=False)
class Record:
    """A vector. `negative` holds only the layers at which the two signs differ."""

    directions: Mapping[int, Tensor]
    negative: Mapping[int, Tensor]
    poles: tuple[str, str] | None
    provenance: Provenance
    settings: Settings | None = None

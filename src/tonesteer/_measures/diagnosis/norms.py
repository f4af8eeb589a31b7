"""The norms of tokens at one layer: their profile, the sinks, and what sinks do to a mean."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from tonesteer._extraction import Encoded, sinks

PROFILE_LENGTH = 16


@dataclass(frozen=True)
class Sink:
    """Tokens at one position with an outsized norm, which is `ratio` times the median token's."""

    position: int
    count: int
    ratio: float
    example: str


class TokenNorms:
    """Gathers norms batch by batch, over whole sequences."""

    def __init__(self) -> None:
        self._norms: list[np.ndarray] = []
        self._sinks: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)

    def add(self, items: Sequence[Encoded], states: Tensor) -> None:
        lengths = torch.tensor([len(item.ids) for item in items], device=states.device)
        real = torch.arange(states.size(1), device=states.device) < lengths[:, None]
        norms = torch.linalg.vector_norm(states, dim=-1).cpu().numpy()
        self._norms += [row[: len(item.ids)] for row, item in zip(norms, items, strict=True)]
        for row, position in sinks(states, real).nonzero().tolist():
            self._sinks[position].append((norms[row, position], int(items[row].ids[position])))

    def median(self) -> float:
        return float(np.median(np.concatenate(self._norms)))

    def profile(self) -> list[float]:
        """The median norm at each of the first positions."""
        positions = range(min(PROFILE_LENGTH, max(map(len, self._norms))))
        return [float(np.median([n[p] for n in self._norms if len(n) > p])) for p in positions]

    def sinks(self, tokenizer: PreTrainedTokenizerBase) -> list[Sink]:
        median = self.median()
        return [
            Sink(
                position,
                len(found),
                float(np.median([norm for norm, _ in found])) / median,
                str(tokenizer.decode([max(found)[1]])),
            )
            for position, found in sorted(self._sinks.items())
        ]


def mean_length(items: Sequence[Encoded]) -> float:
    """How many tokens are pooled, on average."""
    return float(np.mean([item.stop - item.start for item in items]))


def predicted_artefact(
    first_norm: float, positive: Sequence[Encoded], negative: Sequence[Encoded]
) -> float:
    """The paper's `norm(h1) * abs(1/T_pos - 1/T_neg)`: a sink weighs 1/T in a mean of T tokens."""

    def weight(items: Sequence[Encoded]) -> float:
        # A conversation's first token is outside its reply, and weighs nothing.
        return float(np.mean([item.start == 0 for item in items])) / mean_length(items)

    return first_norm * abs(weight(positive) - weight(negative))

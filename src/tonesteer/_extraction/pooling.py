"""Pool (batch, seq, hidden) to (batch, hidden), over the tokens that a (batch, seq) mask marks."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import torch
from torch import Tensor

Pooler: TypeAlias = Callable[[Tensor, Tensor], Tensor]
Pooling: TypeAlias = Literal["mean", "mean_no_sink", "last"] | Pooler

# At early layers ordinary tokens reach 22 times their text's smallest norm. Sinks pass 70 times.
SINK_RATIO = 30


def mean(states: Tensor, mask: Tensor) -> Tensor:
    """The mean of the marked tokens."""
    weights = mask.to(states.dtype)
    return (weights[:, None] @ states)[:, 0] / weights.sum(dim=1, keepdim=True)


def sinks(states: Tensor, mask: Tensor) -> Tensor:
    """Which marked tokens have a norm out of all proportion to the rest of their text."""
    norms = torch.linalg.vector_norm(states, dim=-1)
    smallest = norms.masked_fill(~mask, torch.inf).amin(dim=1, keepdim=True)
    outsized: Tensor = norms > SINK_RATIO * smallest
    return mask & outsized


def mean_no_sink(states: Tensor, mask: Tensor) -> Tensor:
    """The mean without the sequence's first token, and without any other sink."""
    keep = mask & ~sinks(states, mask)
    keep[:, 0] = False  # Extraction pads on the right.
    return mean(states, keep)


def last(states: Tensor, mask: Tensor) -> Tensor:
    """The last marked token."""
    # The running count peaks first at the last marked token.
    return states[torch.arange(len(states)), mask.cumsum(dim=1).argmax(dim=1)]


POOLINGS: dict[str, Pooler] = {"mean": mean, "mean_no_sink": mean_no_sink, "last": last}


def check_pooling(pooling: Pooling) -> str:
    """The pooling's name, which is "custom" for a function."""
    if callable(pooling):
        return "custom"
    if pooling not in list(POOLINGS):
        raise ValueError(f"pooling must be a function or in {list(POOLINGS)}, not {pooling!r}.")
    return pooling


def pool(pooling: Pooling, states: Tensor, mask: Tensor, lengths: list[int]) -> Tensor:
    """Pool texts of these lengths, by name or with a user's function."""
    if not callable(pooling):
        return POOLINGS[pooling](states, mask)
    # Each text goes in alone and unpadded, so that batching cannot change the function's result.
    rows = []
    for index, length in enumerate(lengths):
        row = pooling(states[None, index, :length].clone(), mask[None, index, :length].clone())
        if not isinstance(row, Tensor) or row.shape != (1, states.size(2)):
            got = list(row.shape) if isinstance(row, Tensor) else type(row).__name__
            raise ValueError(
                f"pooling must return [batch, hidden], here [1, {states.size(2)}], not {got}."
            )
        rows.append(row)
    return torch.cat(rows)

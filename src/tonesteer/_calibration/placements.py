"""The ways to lay a vector's directions on the model, and the strength to try first."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._extraction import Encoded, Reader, encode
from tonesteer._residual import Blocks
from tonesteer._vector import SteeringVector

# As shares of the depth. Lower, a direction changes little before it breaks the text; higher, it
# only pushes single words.
_SINGLES = (0.5, 0.6, 0.7)
# As a share of the stream's norm. Most ends lie a little below this.
_FIRST_SIZE = 0.5


def placements(vec: SteeringVector, depth: int) -> list[SteeringVector]:
    """A few single layers, and for a list of layers, all of them together."""
    held = vec.layers
    up, down = ([bool(o.any()) for o in vec.select(held).offsets(s).values()] for s in (1, -1))
    if up != down and not vec.provenance.candidates:
        return [vec]  # Each end has had its layers chosen already.
    nearest = {min(held, key=lambda layer: abs(layer - share * depth)) for share in _SINGLES}
    singles = held if len(held) <= len(_SINGLES) else sorted(nearest)
    found = [vec.select(layer) for layer in singles]
    return found if vec.provenance.candidates or len(held) == 1 else [*found, vec]


def stream_norms(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[str],
    layers: Sequence[int],
    blocks: Blocks,
) -> dict[int, float]:
    """The median token's norm at each layer."""
    reader = Reader(model, tokenizer, layers, blocks=blocks)
    norms: dict[int, list[Tensor]] = {layer: [] for layer in layers}

    def visit(layer: int, batch: Sequence[Encoded], states: Tensor, mask: Tensor) -> None:
        norms[layer].append(torch.linalg.vector_norm(states[mask], dim=-1))

    reader.read(encode(reader.stream.model, tokenizer, texts, "prompts"), visit)
    return {layer: float(torch.cat(found).median()) for layer, found in norms.items()}


def first_strength(placement: SteeringVector, sign: int, norms: dict[int, float]) -> float:
    """Where the search starts. Natural lengths differ tenfold between recipes and layers."""
    size = sum(float(o.norm()) / norms[i] for i, o in placement.offsets(sign).items())
    return _FIRST_SIZE / size if size else 1.0


def two_ended(ends: Mapping[int, Mapping[int, Tensor]], **labels: Any) -> SteeringVector:
    """The vector that adds these offsets at +1 and -1. Each end may have layers of its own."""
    zeros = {
        layer: torch.zeros_like(offset) for end in ends.values() for layer, offset in end.items()
    }
    negative = {layer: -offset for layer, offset in ends[-1].items()}
    return SteeringVector({**zeros, **ends[1]}, negative=zeros | negative, **labels)

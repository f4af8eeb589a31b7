"""The ways to lay a vector's directions on the model, and a first strength to try for each."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._extraction import Encoded, Reader, encode
from tonesteer._residual import Blocks
from tonesteer._vector import SteeringVector

# As shares of the depth. Lower, a direction changes little before it breaks the text; higher, it
# only pushes single words.
_SINGLES = (0.5, 0.6, 0.7)
_RAMP = (0.5, 0.82)
# Ends tend to lie where the offsets are about this share of the stream's norm.
_FIRST_SIZE = 0.35


def placements(vec: SteeringVector, depth: int) -> list[SteeringVector]:
    """A few single layers, and the best-known way to use several."""
    held = vec.layers
    nearest = {min(held, key=lambda layer: abs(layer - share * depth)) for share in _SINGLES}
    singles = held if len(held) <= len(_SINGLES) else sorted(nearest)
    found = [vec.select(layer) for layer in singles]
    span = range(round(_RAMP[0] * depth) - 1, round(_RAMP[1] * depth) + 1)
    if vec.provenance.candidates:
        return [*found, _ramp(vec.select(span))] if set(span) <= set(held) else found
    return [*found, vec] if len(held) > 1 else found


def _ramp(vec: SteeringVector) -> SteeringVector:
    """Each layer adds only what its block adds to the gap, so the gap grows as it does unsteered.

    Adding each layer's whole direction would count the earlier layers' again and again.
    """
    positive, negative = (
        {layer: sign * (end[layer] - end[layer - 1]) for layer in vec.layers[1:]}
        for sign, end in ((1, vec.offsets(1)), (-1, vec.offsets(-1)))
    )
    return SteeringVector(positive, negative=negative, provenance=vec.provenance)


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
    """Where to start the search. Natural lengths differ tenfold between recipes and layers."""
    size = math.hypot(*(float(o.norm()) / norms[i] for i, o in placement.offsets(sign).items()))
    return _FIRST_SIZE / size if size else 0.0

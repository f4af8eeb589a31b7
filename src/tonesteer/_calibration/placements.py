"""The ways to lay a vector's directions on the model, and the most strength that each may have."""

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
# As a share of the stream's norm. Larger offsets drown out the prompt: replies stay fluent and pass
# every check, but they are about something else.
_LARGEST_SIZE = 0.4


def placements(vec: SteeringVector, depth: int) -> list[SteeringVector]:
    """A few single layers, and for a list of layers, all of them together."""
    held = vec.layers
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


def strength_limit(placement: SteeringVector, sign: int, norms: dict[int, float]) -> float:
    """The most that an end may be. Natural lengths differ tenfold between recipes and layers."""
    size = math.hypot(*(float(o.norm()) / norms[i] for i, o in placement.offsets(sign).items()))
    return _LARGEST_SIZE / size if size else 1.0

"""Add each token's offsets to the blocks of a model that vLLM loaded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tonesteer._vllm.dials import Dials

# vLLM's blocks return the stream, or a pair whose first part is the stream or is summed into it.
# Some rescale or shard it, which nothing on the outside shows, so only these are steered. The
# tests compare each with transformers.
KNOWN_BLOCKS = {
    "CohereDecoderLayer",
    "Gemma2DecoderLayer",
    "Gemma3DecoderLayer",
    "GemmaDecoderLayer",
    "GPT2Block",
    "GraniteDecoderLayer",
    "LlamaDecoderLayer",
    "MistralDecoderLayer",
    "MixtralDecoderLayer",
    "Qwen2DecoderLayer",
    "Qwen3DecoderLayer",
    "Qwen3MoeDecoderLayer",
}
_ELSEWHERE = "PPMissingLayer"  # It stands in for a block of another pipeline stage.
_LOUD = 1000.0


class SteeredBlocks:
    """Hooks that read only buffers at fixed addresses, so that graphs can capture them.

    `capacity` is the most tokens in a pass, padding included.
    """

    def __init__(self, model: nn.Module, dials: Dials, capacity: int, device: torch.device) -> None:
        blocks = _find_blocks(model, dials.depth)
        self._dials = dials
        # With a row to spare, a compiler never takes a full pass for the only size.
        self._weights = torch.zeros(capacity + 1, len(dials.row(None)), device=device)
        self._tables = {}
        for layer, table in dials.tables.items():
            if type(block := blocks[layer]).__name__ != _ELSEWHERE:
                self._tables[layer] = torch.tensor(table, device=device)
                block.register_buffer("tonesteer_weights", self._weights, persistent=False)
                block.register_buffer("tonesteer_table", self._tables[layer], persistent=False)
                block.register_forward_hook(_add_offsets)

    def fill(self, rows: Sequence[NDArray[np.float32]], counts: NDArray[np.int32]) -> None:
        """Prepare a pass that packs `counts[i]` tokens of the request with `rows[i]`, in order."""
        weights = torch.from_numpy(np.repeat(rows, counts, axis=0))
        # From pinned memory the copy joins the GPU's queue, and nothing waits for it.
        staged = weights.pin_memory() if self._weights.is_cuda else weights
        self._weights[: len(weights)].copy_(staged, non_blocking=True)

    def shout(self, layer: int | None) -> None:
        """For the self-check: noise that no model can ignore at this layer, and none elsewhere."""
        for index, table in self._tables.items():
            noise = torch.randn(table.shape, generator=torch.Generator().manual_seed(0))
            table.copy_(noise * _LOUD * (index == layer))

    def restore(self) -> None:
        """Undo `shout`."""
        for layer, table in self._tables.items():
            table.copy_(torch.from_numpy(self._dials.tables[layer]))


def _add_offsets(block: Any, _: Any, output: Any) -> Any:
    states = output if isinstance(output, Tensor) else output[0]  # (..., tokens, hidden)
    offsets = block.tonesteer_weights.narrow(0, 0, states.shape[-2]) @ block.tonesteer_table
    moved = states + offsets.to(states.dtype)
    return moved if isinstance(output, Tensor) else (moved, *output[1:])


def _find_blocks(model: nn.Module, depth: int) -> nn.ModuleList:
    stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
    known = [stack for stack in stacks if all(map(_is_known, stack))]
    if len(known) != 1:
        raise ValueError(
            f"tonesteer cannot vouch for the blocks of vLLM's {type(model).__name__}. Start with "
            "--model-impl transformers, which runs the blocks that vectors are made on."
        )
    return known[0]


def _is_known(block: nn.Module) -> bool:
    name, home = type(block).__name__, type(block).__module__
    return name in KNOWN_BLOCKS or name == _ELSEWHERE or home.startswith("transformers.")

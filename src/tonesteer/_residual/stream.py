"""The residual stream, seen as (batch, seq, hidden) whatever the architecture's own layout."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tonesteer._residual.blocks import Blocks, find_path, unwrap

# A block that takes one of these arguments does not return the stream of its input tokens.
_UNSUPPORTED = {
    "block_states": "each block returns only its share of the stream, and later blocks mix shares",
    "prev_attn_output": "its reversible blocks split the stream into two halves",
    "predict_relative_position_buckets": "it predicts from n-gram streams apart from the main one",
}
_STREAM_COUNTS = ("hc_mult", "hc_count", "altup_num_inputs")

# A config is slow to read.
_widths: WeakKeyDictionary[nn.Module, int | None] = WeakKeyDictionary()


@cache
def _arguments(forward: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(forward).parameters)


class Stream:
    """Reads and writes the outputs of one model's blocks.

    Where a model carries parallel streams, they count as one, laid side by side.
    """

    def __init__(self, model: nn.Module, blocks: Blocks = None) -> None:
        self.model = self.trunk = unwrap(model)
        module: Any = self.model
        for name in find_path(self.model, blocks).split("."):
            if isinstance(module, PreTrainedModel):
                # Wrappers such as PEFT bypass the outer model's hooks, but not this one's.
                self.trunk = module
            module = module._modules[name]
        self.blocks = cast(Sequence[nn.Module], module)
        first = next(iter(self.blocks))
        arguments = _arguments(type(first).forward)
        for argument in arguments.intersection(_UNSUPPORTED):
            raise ValueError(
                f"{type(self.model).__name__} cannot be steered: {_UNSUPPORTED[argument]}. "
                "Use a model with an ordinary residual stream."
            )
        sequence_first = "output_h" in arguments  # XLNet
        # XLNet and XLM generate by filling in a placeholder that they append.
        self.appends_token = sequence_first or isinstance(first, nn.LayerNorm)
        # Where the first axis belongs in (batch, seq, streams, hidden).
        self._first_axis = 2 if "altup" in first._modules else int(sequence_first)

    @property
    def width(self) -> int | None:
        """The stream's width, as far as the config tells."""
        if self.trunk not in _widths:
            config = self.trunk.config.get_text_config(decoder=True)
            hidden = getattr(config, "hidden_size", None)
            streams = math.prod(vars(config).get(key) or 1 for key in _STREAM_COUNTS)
            _widths[self.trunk] = hidden and hidden * streams
        return _widths[self.trunk]

    def resolve(self, layer: int) -> int:
        """The layer's index from 0."""
        depth = len(self.blocks)
        if not -depth <= layer < depth:
            raise ValueError(
                f"There is no layer {layer}: this model has {depth} blocks. "
                f"Choose from 0 to {depth - 1}, or from -{depth} to -1."
            )
        return layer % depth

    def read(self, output: Any) -> Tensor:
        """A block's output as (batch, seq, hidden)."""
        return self._arranged(output).flatten(2)

    def add(self, output: Any, offset: Tensor) -> Any:
        """A block's output, moved by an offset that broadcasts to (batch, seq, hidden)."""
        states = self._arranged(output)
        moved = (states + torch.unflatten(offset, -1, states.shape[2:])).movedim(
            self._first_axis, 0
        )
        return moved if isinstance(output, Tensor) else type(output)([moved, *output[1:]])

    def _arranged(self, output: Any) -> Tensor:
        states = output[0] if type(output) in (tuple, list) else output
        if not isinstance(states, Tensor) or states.ndim < 3:
            raise ValueError(
                f"A block of {type(self.model).__name__} did not return a (batch, seq, hidden) "
                "tensor. Name the list of decoder blocks with blocks=."
            )
        return states.movedim(0, self._first_axis)


def skipped(layers: Sequence[int]) -> ValueError:
    """The error for blocks that a pass went by without running."""
    return ValueError(
        f"The model skipped layer {', '.join(map(str, layers))} on this input, as it does with "
        "image-only blocks and with layer dropout in training. Choose another layer."
    )

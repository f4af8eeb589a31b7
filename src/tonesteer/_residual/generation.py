"""Where a forward pass stands within `generate`.

transformers tells a pass nothing about the call around it, and its inputs do not say either: one
token can be a prefill chunk, and many can be a decoding step. So this reads the call stack. A
wrapper around `generate` would miss a method that was bound earlier, as in
`Thread(target=model.generate)`. Tests pin each name below, on the oldest and newest transformers.
"""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from torch import nn
from transformers import GenerationMixin

_GENERATE = inspect.unwrap(GenerationMixin.generate).__code__
# Each decoding loop's name for the tokens so far, once it has passed the prompt.
_SEQUENCES = {
    "_sample": "input_ids",
    "_beam_search": "flat_running_sequences",
    "_assisted_decoding": "candidate_input_ids",
}


@dataclass(frozen=True)
class Step:
    """One pass of a `generate` call."""

    rows: int
    """How many rows the caller passed."""
    copies: int
    """How many times each is repeated, for beams or returned sequences."""
    reply_tokens: int | None
    """How many of the sequence's last tokens predict the reply; None in an unknown loop."""


def current_step(trunk: nn.Module) -> Step | None:
    """The step that this thread's `generate` is taking, if one is running on this trunk."""
    below: dict[str, FrameType] = {}
    for frame in _callers():
        if frame.f_code is _GENERATE and trunk in (call := frame.f_locals)["self"].modules():
            config = call["generation_config"]
            copies = max(config.num_beams, config.num_return_sequences)
            return Step(call["batch_size"], copies, _reply_tokens(below, call["input_ids"].size(1)))
        below[frame.f_code.co_name] = frame
    return None


def inside_one_off_batch(model: nn.Module) -> bool:
    """Whether `generate_batch` is running here, with a cache that no other call shares."""
    if getattr(model, "_cached_continuous_batching_manager", None) is not None:
        return False
    return any(
        frame.f_code.co_name == "generate_batch" and not frame.f_locals.get("persistent_manager")
        for frame in _callers()
    )


def _callers() -> Iterator[FrameType]:
    # From above the caller: a frame that held itself would keep tensors until the collector ran.
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _reply_tokens(frames: dict[str, FrameType], prompt_length: int) -> int | None:
    if "_prefill" in frames:
        prefill = frames["_prefill"].f_locals
        chunks = prefill.get("input_chunks")
        return int(chunks is None or prefill["input_chunk"] is chunks[-1])
    for loop, sequence in _SEQUENCES.items():
        if loop in frames:
            return int(frames[loop].f_locals[sequence].size(1)) - prompt_length + 1
    return None

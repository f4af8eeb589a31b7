"""All knowledge of model architectures: find the blocks, read and write the stream."""

from tonesteer._residual.blocks import Blocks, find_blocks, unwrap
from tonesteer._residual.chat import render_chat
from tonesteer._residual.eager import eager
from tonesteer._residual.generation import Step, current_step, inside_one_off_batch
from tonesteer._residual.hardware import best_device, fastest_dtype
from tonesteer._residual.inputs import (
    cache_argument,
    caches_batches,
    check_vocabulary,
    context_length,
    ignores_padding,
    input_device,
    pad,
    sequence_length,
)
from tonesteer._residual.loading import SAFELY, load_model
from tonesteer._residual.packing import (
    Tree,
    adds_virtual_tokens,
    fill_trees,
    packed_inputs,
    packing_limit,
    row_capacity,
)
from tonesteer._residual.reading import evaluating, read_layers
from tonesteer._residual.stream import Stream, skipped

__all__ = [
    "SAFELY",
    "Blocks",
    "Step",
    "Stream",
    "Tree",
    "adds_virtual_tokens",
    "best_device",
    "cache_argument",
    "caches_batches",
    "check_vocabulary",
    "context_length",
    "current_step",
    "eager",
    "evaluating",
    "fastest_dtype",
    "fill_trees",
    "find_blocks",
    "ignores_padding",
    "input_device",
    "inside_one_off_batch",
    "load_model",
    "packed_inputs",
    "packing_limit",
    "pad",
    "read_layers",
    "render_chat",
    "row_capacity",
    "sequence_length",
    "skipped",
    "unwrap",
]

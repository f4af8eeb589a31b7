"""All knowledge of model architectures: find the blocks, read and write the stream."""

from tonesteer._residual.batching import Batch, batches
from tonesteer._residual.blocks import Blocks, find_blocks, find_path, unwrap
from tonesteer._residual.chat import render_chat
from tonesteer._residual.eager import eager
from tonesteer._residual.generation import Step, current_step, inside_one_off_batch
from tonesteer._residual.hardware import best_device, fastest_dtype
from tonesteer._residual.identity import (
    SAMPLE_SIZE,
    BaseModel,
    identify,
    is_hub_id,
    is_model,
    same_base,
)
from tonesteer._residual.inference import evaluating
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
from tonesteer._residual.opening import Opening, group_by_opening
from tonesteer._residual.packing import (
    adds_virtual_tokens,
    fill_trees,
    packed_inputs,
    packing_limit,
)
from tonesteer._residual.reading import read_layers
from tonesteer._residual.stream import Stream, skipped

__all__ = [
    "SAFELY",
    "SAMPLE_SIZE",
    "BaseModel",
    "Batch",
    "Blocks",
    "Opening",
    "Step",
    "Stream",
    "adds_virtual_tokens",
    "batches",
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
    "find_path",
    "group_by_opening",
    "identify",
    "ignores_padding",
    "input_device",
    "inside_one_off_batch",
    "is_hub_id",
    "is_model",
    "load_model",
    "packed_inputs",
    "packing_limit",
    "pad",
    "read_layers",
    "render_chat",
    "same_base",
    "sequence_length",
    "skipped",
    "unwrap",
]

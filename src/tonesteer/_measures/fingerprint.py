"""Digests of what replies depend on, so that a checkpoint can tell when it has changed."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._measures.checkpoint import digest
from tonesteer._residual import Blocks, find_path, unwrap
from tonesteer._vector import SteeringVector

# Where a configuration came from has no effect on the replies.
_BOOKKEEPING = ("_name_or_path", "transformers_version", "_from_model_config")


def fingerprint(
    model: nn.Module, tokenizer: PreTrainedTokenizerBase, vec: SteeringVector, blocks: Blocks
) -> dict[str, str]:
    """A digest of each part, under the name that an error should give it."""
    core = unwrap(model)
    # Every weight is read, since a sample would miss an adapter or a fine-tune of a few layers.
    weights = [weight.data for weight in model.parameters()]
    readable = [weight for weight in weights if type(weight) is Tensor and not weight.is_meta]
    # Offloaded and some quantized weights cannot be read; the model's name stands in for them.
    name = core.name_or_path if len(readable) < len(weights) else ""
    adapters = [
        (module.active_adapters, module.disable_adapters)
        for module in model.modules()
        if hasattr(module, "adapter_layer_names")
    ]
    ends = [offset for alpha in (1, -1) for offset in vec.offsets(alpha).values()]
    return {
        "model weights": _values(_tensors(readable), name, adapters),
        "model configuration": _values(_settings(core.config)),
        "model's generation defaults": _values(_settings(core.generation_config)),
        "tokenizer": _values(tokenizer.get_vocab(), tokenizer.chat_template, tokenizer.eos_token),
        "vector": _tensors(ends),
        "blocks": find_path(core, blocks),
    }


def _tensors(tensors: Iterable[Tensor]) -> str:
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:24]


def _settings(config: Any) -> dict[str, Any]:
    settings = json.loads(config.to_json_string())
    return {key: value for key, value in settings.items() if key not in _BOOKKEEPING}


def _values(*values: Any) -> str:
    return digest(json.dumps(values, sort_keys=True))

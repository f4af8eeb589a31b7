"""The served model as transformers sees it, for checking vectors against."""

from collections.abc import Iterable

import torch
from safetensors.torch import load_file
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM


def skeleton(name: str, revision: str | None, files: Iterable[str]) -> nn.Module:
    """A model that cannot run, but whose weights can be sampled.

    vLLM's own copy will not do, since its weights are fused, sharded and repacked. These are
    mapped from the files and take no memory. Any that the files name otherwise stay unreadable.
    """
    try:
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No vector can be checked against {name}, since transformers does not load it as a "
            "causal language model without remote code. Serve a checkpoint that it loads."
        ) from error
    shapes = {key: weight.shape for key, weight in model.named_parameters()}
    for file in files:
        for stored, weight in load_file(file).items():
            for key in (stored, f"{model.base_model_prefix}.{stored}"):
                if shapes.get(key) == weight.shape:
                    path, _, leaf = key.rpartition(".")
                    setattr(model.get_submodule(path), leaf, nn.Parameter(weight, False))
    found: nn.Module = model
    return found

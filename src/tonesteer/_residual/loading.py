"""Load a model by name where it runs fastest, running no code and no pickle that comes with it."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tonesteer._residual.hardware import best_device, fastest_dtype

SAFELY = {"trust_remote_code": False, "use_safetensors": True}


def load_model(name: str, device: str | None = None, dtype: str | None = None) -> tuple[Any, Any]:
    """A causal language model and its tokenizer, from a Hub id or a folder."""
    try:
        place = torch.empty(0, device=device or best_device()).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"There is no device {device!r} here. Use {best_device().type!r}, or leave it out."
        ) from error
    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise FileNotFoundError(f"There is no folder {name}. Give a model's folder or its Hub id.")
    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    # transformers would load the decoder of some alone, which writes nonsense.
    if config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder model. Use a causal language model.")
    model = AutoModelForCausalLM.from_pretrained(
        name,
        config=config,
        dtype=getattr(torch, dtype) if dtype else fastest_dtype(place),
        **SAFELY,
    )
    return model.to(place), AutoTokenizer.from_pretrained(name, trust_remote_code=False)

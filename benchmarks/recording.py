"""Write a measurement to results/, with what it was measured on."""

import json
import platform
from importlib.metadata import version
from pathlib import Path

import torch

from tonesteer._residual import best_device, fastest_dtype

RESULTS = Path(__file__).parents[1] / "results"
SMOL = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}
SEED = 0


def rounded(value):
    if isinstance(value, dict):
        return {str(key): rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    return round(value, 4) if isinstance(value, float) else value


def record(name, data, packages=()):
    device = best_device()
    context = {
        "versions": {p: version(p) for p in ("tonesteer", "torch", "transformers", *packages)},
        "device": f"{device.type}, {platform.machine()}",
        "dtype": str(fastest_dtype(device)),
        "threads": torch.get_num_threads(),
        "seed": SEED,
    }
    # One line for each top-level entry, so that long lists of scores stay small.
    entries = rounded(context | data).items()
    lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in entries)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


def short(model):
    """A model's name as part of a file's."""
    return model.rstrip("/").rpartition("/")[2]

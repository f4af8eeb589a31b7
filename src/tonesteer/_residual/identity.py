"""Which model is this? A few of its weights tell, however it is stored or wrapped."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import torch
from huggingface_hub import constants
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]
from torch import Tensor, nn
from transformers import PreTrainedModel

from tonesteer._residual.blocks import unwrap

Values: TypeAlias = tuple[float, ...]
# Each entry is a place, "embeddings.weight" or "BLOCK.path.to.weight", and the values there.
Sample: TypeAlias = tuple[tuple[str, Values], ...]

SAMPLE_SIZE = 8
# Rounding moves a value by up to 2**-8 of itself in bfloat16 and 2**-11 in float16, whose
# smallest step is 2**-24. Anything more is training.
_RELATIVE, _ABSOLUTE = 2**-8 + 2**-10, 2**-24
_UNQUANTIZED = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# The names under which PEFT, torch.compile and activation checkpointing keep what they wrap.
_WRAPPED = ("base_layer", "original_module", "_orig_mod", "_checkpoint_wrapped_module")


@dataclass(frozen=True)
class BaseModel:
    """The model that a vector was made for. `name` is its Hub id, and never a path."""

    name: str | None
    model_type: str
    depth: int
    sample: Sample = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.name or f"a local {self.model_type} model"


def identify(model: nn.Module, blocks: Sequence[nn.Module]) -> BaseModel:
    """Describe a model by its name and a sample of its weights."""
    model = unwrap(model)
    readings = ((place, _read(model, blocks, place)) for place in _places(blocks))
    sample = {
        place: tuple(torch.tensor(values, dtype=torch.float32, device="cpu").tolist())
        for place, values in readings
        if values and all(map(math.isfinite, values))
    }
    model_type = model.config.model_type or "unknown"
    return BaseModel(_hub_id(model), model_type, len(blocks), tuple(sample.items()))


def is_model(base: BaseModel, model: nn.Module, blocks: Sequence[nn.Module]) -> bool | None:
    """Whether a model is `base`, or None where nothing can tell.

    The weights are read anew each time. A remembered answer would go stale, because merging an
    adapter writes through `.data`, which leaves no trace on a parameter.
    """
    if base.depth != len(blocks):
        return False
    model = unwrap(model)
    same = _same_weights((values, _read(model, blocks, place)) for place, values in base.sample)
    return _same_name(base.name, _hub_id(model)) if same is None else same


def same_base(first: BaseModel, second: BaseModel) -> bool | None:
    """Whether two descriptions are of one model, or None where nothing can tell."""
    if first.depth != second.depth:
        return False
    others = dict(second.sample)
    same = _same_weights((values, others.get(place)) for place, values in first.sample)
    return _same_name(first.name, second.name) if same is None else same


def is_hub_id(name: str) -> bool:
    """Whether this has the form of a repository's name on the Hub."""
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return bool(name) and name.isascii() and name.isprintable()


def _same_weights(pairs: Iterator[tuple[Values, Values | None]]) -> bool | None:
    same = None
    for ours, theirs in pairs:
        if theirs is None:
            continue
        if ours != theirs:
            for a, b in zip(ours, theirs, strict=True):
                if not math.isclose(a, b, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE):
                    return False
        # Untrained norms are all ones in every model, so they can only show a difference.
        if not same and len(set(ours)) > 1:
            same = True
    return same


def _same_name(first: str | None, second: str | None) -> bool | None:
    return first.lower() == second.lower() if first and second else None


def _hub_id(model: PreTrainedModel) -> str | None:
    # A relative folder looks just like a Hub id, and may since have been moved or left behind.
    # Only a download in the Hub's cache shows that a name is not a path.
    name = model.config.name_or_path or ""
    if not is_hub_id(name) or Path(name).exists():
        return None
    downloads = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    return name if downloads.is_dir() else None


def _places(blocks: Sequence[nn.Module]) -> Iterator[str]:
    yield "embeddings.weight"
    # Partial fine-tunes choose kinds of matrix, and nearly always include the last block.
    # Norms and embeddings are what quantization leaves readable.
    last = len(blocks) - 1
    for index, matrices, norms in ((0, 1, 0), (last // 2, 1, 0), (last, 7, 1)):
        weights = list(_weights(blocks[index], str(index)))
        yield from islice((place for place, weight in weights if weight.ndim > 1), matrices)
        yield from islice((place for place, weight in weights if weight.ndim == 1), norms)


def _weights(module: nn.Module, prefix: str) -> Iterator[tuple[str, Tensor]]:
    """The base model's readable parameters, named as they are without any wrapper."""
    module = _unwrapped(module)
    for name, weight in module.named_parameters(recurse=False):
        if name != "bias" and _sample(weight):
            yield f"{prefix}.{name}", weight
    for name, child in module.named_children():
        yield from _weights(child, f"{prefix}.{name}")


def _unwrapped(module: nn.Module) -> nn.Module:
    # Here and in `_read`, `_modules` is ten times as fast as `getattr`, and a check runs often.
    if children := module._modules:
        for name in _WRAPPED:
            if name in children and (inner := children[name]) is not None:
                return _unwrapped(inner)
    return module


def _read(model: Any, blocks: Any, place: str) -> Values | None:
    block, path, name = _route(place)
    try:
        module = model.get_input_embeddings() if block is None else blocks._modules[block]
        for step in path:
            children = module._modules
            module = children[step] if step in children else _unwrapped(module)._modules[step]
        weight = _unwrapped(module)._parameters[name]
    except (AttributeError, KeyError, NotImplementedError):
        return None
    return _sample(weight)


@lru_cache(maxsize=256)
def _route(place: str) -> tuple[str | None, tuple[str, ...], str]:
    root, *path, name = place.split(".")
    return None if root == "embeddings" else root, tuple(path), name


def _sample(weight: Tensor | None) -> Values | None:
    """Evenly spaced values on the diagonal, which transposing or adding tokens leaves in place."""
    # Subclasses are quantized or sharded, whatever their dtype says.
    if weight is None or type(weight) not in (nn.Parameter, Tensor):
        return None
    if weight.is_meta or weight.dtype not in _UNQUANTIZED:
        return None
    stride = _diagonal_stride(weight.shape, weight.stride())
    return tuple(weight.data.as_strided((SAMPLE_SIZE,), (stride,)).tolist()) if stride else None


@lru_cache(maxsize=256)
def _diagonal_stride(shape: Sequence[int], strides: Sequence[int]) -> int:
    """0 for a tensor too small to sample. Of a stack of matrices, the first is sampled."""
    return min(shape[-2:], default=0) // SAMPLE_SIZE * sum(strides[-2:])

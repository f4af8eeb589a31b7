"""The checks on what a vector is given: strengths, layers, tensors and models."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from reprlib import repr as brief
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tonesteer._residual import BaseModel, Blocks, find_blocks, is_model


def check_strength(value: Any, name: str = "alpha") -> float:
    """A strength as a finite float."""
    if type(value) is not float:
        value = _scalar(value)
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a number, such as 0.5, not {brief(value)}.")
        try:
            value = float(value)
        except OverflowError:
            value = math.inf
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    return float(value)


def check_layer(layer: Any, base: BaseModel | None) -> int:
    """A layer as its index from 0."""
    layer = _scalar(layer)
    if isinstance(layer, bool) or not isinstance(layer, Integral):
        raise TypeError(f"A layer must be a whole number, such as 16, not {brief(layer)}.")
    index = int(layer)
    if base is None:
        if index < 0:
            raise ValueError(
                f"Layer {index} counts from the end of a model, but this vector names none. "
                f"Count from 0 instead: pass the model's number of blocks minus {-index}."
            )
        return index
    if not -base.depth <= index < base.depth:
        raise ValueError(f"There is no layer {index}: {base} has layers 0 to {base.depth - 1}.")
    return index % base.depth


def check_directions(directions: Any, base: BaseModel | None, name: str) -> dict[int, Tensor]:
    """Float32 copies on the CPU, in order of layer."""
    if not isinstance(directions, Mapping):
        raise TypeError(
            f"{name} must map layers to tensors, such as {{16: tensor}}, "
            f"not be a {type(directions).__name__}."
        )
    copies = {}
    for key, value in directions.items():
        layer = check_layer(key, base)
        if layer in copies:
            raise ValueError(f"{name} has layer {layer} twice, once counted from the end.")
        copies[layer] = _check_direction(value, f"Layer {layer} of {name}")
    return dict(sorted(copies.items()))


def check_model(
    model: nn.Module,
    blocks: Blocks,
    layers: Sequence[int],
    base: BaseModel | None,
) -> None:
    """Refuse a model that is not `base`, or lacks one of the layers."""
    found = find_blocks(model, blocks)
    if layers[-1] >= len(found):
        raise ValueError(
            f"This vector steers layer {layers[-1]}, but the model has layers 0 to "
            f"{len(found) - 1}. Extract a new vector for this model."
        )
    if base is None or (same := is_model(base, model, found)):
        return
    if same is None:
        raise ValueError(
            f"This vector was made for {base}, and nothing shows whether this model is that one: "
            "their weights cannot be compared (quantized or offloaded?), nor can their Hub ids. "
            "If it is, pass strict=False."
        )
    raise ValueError(
        f"This vector was made for {base}, and this is another model. Extract a new vector for "
        "it, or, if it is a close relative such as a fine-tune, pass strict=False."
    )


def _check_direction(value: Any, name: str) -> Tensor:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        value = torch.from_numpy(value.astype(np.float64))
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor or an array of numbers, not {brief(value)}.")
    if value.is_complex() or value.dtype == torch.bool or value.is_meta:
        raise TypeError(f"{name} must hold real numbers, not {value.dtype} on {value.device}.")
    if value.ndim != 1 or not len(value):
        raise ValueError(f"{name} must have the shape [hidden], not {list(value.shape)}.")
    copy = value.detach().to("cpu", torch.float32, copy=True).contiguous()
    if not copy.isfinite().all():
        raise ValueError(f"{name} has values that are NaN or infinite in float32.")
    return copy


def _scalar(value: Any) -> Any:
    # What a loop over `torch.linspace` gives. One that needs a gradient would silently lose it.
    if isinstance(value, Tensor) and value.ndim == 0 and not value.requires_grad:
        return value.item()
    return value

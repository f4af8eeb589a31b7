"""Arithmetic on directions, each `[hidden]`, by layer."""

from torch import Tensor


def added(first: dict[int, Tensor], second: dict[int, Tensor]) -> dict[int, Tensor]:
    return first | second | {layer: first[layer] + second[layer] for layer in first.keys() & second}


def scaled(directions: dict[int, Tensor], factor: float) -> dict[int, Tensor]:
    return {layer: direction * factor for layer, direction in directions.items()}


def normalized(end: dict[int, Tensor], other: dict[int, Tensor]) -> dict[int, Tensor]:
    """One end at unit length. It keeps its zeros at a layer that only the other end steers."""
    idle = {layer for layer in end if other[layer].any() and not end[layer].any()}
    return end | {layer: unit(end[layer], f"layer {layer}") for layer in end if layer not in idle}


def unit(direction: Tensor, name: str) -> Tensor:
    # In float64, since the squares of finite float32 values can overflow or vanish.
    length = direction.double().norm()
    if not length:
        raise ValueError(f"There is no direction to measure: {name} is all zeros.")
    result: Tensor = direction.double() / length
    return result

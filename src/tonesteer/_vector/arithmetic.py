"""Arithmetic on directions, each `[hidden]`, by layer."""

from torch import Tensor


def added(first: dict[int, Tensor], second: dict[int, Tensor]) -> dict[int, Tensor]:
    return first | second | {layer: first[layer] + second[layer] for layer in first.keys() & second}


def scaled(directions: dict[int, Tensor], factor: float) -> dict[int, Tensor]:
    return {layer: direction * factor for layer, direction in directions.items()}


def unit(direction: Tensor, name: str) -> Tensor:
    # In float64, since the squares of finite float32 values can overflow or vanish.
    length = direction.double().norm()
    if not length:
        raise ValueError(f"There is no direction to measure: {name} is all zeros.")
    result: Tensor = direction.double() / length
    return result

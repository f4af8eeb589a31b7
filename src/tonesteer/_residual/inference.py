"""Run a model for its results alone, on the fastest kernels that torch has for it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tonesteer._residual.eager import eager
from tonesteer._residual.hardware import fastest_dtype

# In a narrower model, a product takes less time than choosing its kernel.
_NARROWEST = 256
# Rearranging a weight costs what about so many products with it then save.
_FEWEST_PASSES = 8
# The rearranged weights are copies, so a larger model gets them for its first blocks only.
MOST_COPIED_BYTES = 2**30


@contextmanager
def evaluating(model: nn.Module, passes: int = 1) -> Iterator[None]:
    """No dropout and no gradients; afterwards each module is in the mode that it had.

    `passes` is about how often the model will run, which tells what set-up is worth its cost.
    """
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with torch.no_grad(), ExitStack() as kernels:
            dtype, many = _onednn_dtype(model), passes >= _FEWEST_PASSES
            if dtype == torch.float32 or (dtype and many):
                kernels.enter_context(eager)
                kernels.enter_context(_OneDnnProducts(dtype, model if many else None))
            yield
    finally:
        for module in training:
            module.training = True


def _onednn_dtype(model: nn.Module) -> torch.dtype | None:
    """The model's precision, if oneDNN's kernels suit it."""
    weight = next(model.parameters(), None)
    if weight is None or weight.dtype not in (torch.float32, fastest_dtype("cpu")):
        return None
    suits = (
        _is_plain(weight, weight.dtype)
        and weight.size(-1) >= _NARROWEST
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and not torch.is_autocast_enabled("cpu")
    )
    return weight.dtype if suits else None


def _is_plain(tensor: Tensor, dtype: torch.dtype) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.dtype == dtype


class _OneDnnProducts(TorchFunctionMode):
    """Sends this thread's linear layers to oneDNN, as `torch.compile` would.

    In float32 torch's default is MKL, which is slower on AMD processors. In any precision oneDNN
    rearranges a weight for every product, which is half the work at a few rows. For the weights of
    `reused`, that is done once.
    """

    def __init__(self, dtype: torch.dtype, reused: nn.Module | None) -> None:
        super().__init__()
        self._dtype = dtype
        # Only the model's own, since a weight that is computed for each pass is used once.
        self._waiting: set[Tensor] = set(reused.parameters() if reused else ())
        self._copies: dict[Tensor, Tensor] = {}
        self._room = MOST_COPIED_BYTES

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.linear and not kwargs and len(args) == 3:
            states, weight, bias = args
            plain = all(tensor is None or _is_plain(tensor, self._dtype) for tensor in args)
            if plain and weight.ndim == 2 and states.ndim > 1 and states.numel():
                product = torch.ops.mkldnn._linear_pointwise.default
                return product(states, self._arranged(weight), bias, "none", [], "")
        return func(*args, **kwargs or {})

    def _arranged(self, weight: Tensor) -> Tensor:
        if weight in self._waiting:
            self._waiting.remove(weight)
            if weight.nbytes <= self._room:
                self._room -= weight.nbytes
                self._copies[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
        return self._copies.get(weight, weight)

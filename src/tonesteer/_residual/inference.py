"""Run a model for its results alone, on the fastest kernels that torch has for it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tonesteer._residual.eager import eager

# In a narrower model, a product takes less time than choosing its kernel.
_NARROWEST = 256


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """No dropout and no gradients; afterwards each module is in the mode that it had."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        with torch.no_grad(), ExitStack() as kernels:
            if _gains_from_onednn(model):
                kernels.enter_context(eager)
                kernels.enter_context(_OneDnnProducts())
            yield
    finally:
        for module in training:
            module.training = True


def _gains_from_onednn(model: nn.Module) -> bool:
    weight = next(model.parameters(), None)
    return (
        weight is not None
        and _is_plain(weight)
        and weight.size(-1) >= _NARROWEST
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and not torch.is_autocast_enabled("cpu")
    )


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.dtype == torch.float32
    )


class _OneDnnProducts(TorchFunctionMode):
    """Sends this thread's float32 linear layers to oneDNN, as `torch.compile` would.

    torch's default for them is MKL, which reaches under half of oneDNN's speed on AMD processors.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.linear and not kwargs and len(args) == 3:
            states, weight, _ = args
            plain = all(tensor is None or _is_plain(tensor) for tensor in args)
            # A single row is bound by memory, whichever kernel reads the weights.
            if plain and weight.ndim == 2 and states.numel() > weight.size(1):
                return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return func(*args, **kwargs or {})

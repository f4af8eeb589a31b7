"""Run a model just far enough to see the stream at some layers."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from torch import Tensor, nn

from tonesteer._residual.eager import eager
from tonesteer._residual.stream import Stream, skipped


class _Enough(Exception):
    """Ends a pass after the deepest layer needed."""


def read_layers(
    model: nn.Module,
    stream: Stream,
    layers: Sequence[int],
    inputs: dict[str, Any],
    visit: Callable[[int, Tensor], None],
) -> None:
    """Call `visit(layer, states)` as each layer is reached, and compute nothing after the last.

    A block that runs several times in a pass is read at its first run, where steering writes.
    """
    waiting = set(layers)
    reader = threading.get_ident()

    def hook(layer: int, block: nn.Module, args: Any, output: Any) -> None:
        if threading.get_ident() == reader and layer in waiting:
            waiting.remove(layer)
            visit(layer, stream.read(output))
            if not waiting:
                raise _Enough

    with eager, ExitStack() as hooks, suppress(_Enough):
        for layer in layers:
            hooks.enter_context(stream.blocks[layer].register_forward_hook(partial(hook, layer)))
        model(**inputs)
        raise skipped(sorted(waiting))

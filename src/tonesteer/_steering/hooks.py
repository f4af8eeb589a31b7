"""The hooks that all scopes on a model share. The last scope to close removes them."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from tonesteer._residual import Stream, current_step, eager, sequence_length, skipped
from tonesteer._steering.continuous import guard_continuous_batching
from tonesteer._steering.scopes import Scope, Scopes
from tonesteer._steering.steering import Place, Steering

_lock = threading.RLock()  # The collector may close an abandoned generator's block at any time.
_attached: dict[nn.Module, "_Hooks"] = {}


@contextmanager
def applied(steering: Steering, *, private: bool) -> Iterator[None]:
    """Steer the passes that belong to this block."""
    trunk = steering.stream.trunk
    scope = Scope(steering, private=private)
    hooks = None
    try:
        with _lock:
            hooks = _attached[trunk] = _attached.get(trunk) or _Hooks(steering.stream)
            hooks.scopes.enter(scope)
            hooks.cover(steering)
        yield
    finally:
        if hooks is not None:
            with _lock:
                hooks.scopes.leave(scope)
                if not hooks.scopes.open:
                    del _attached[trunk]
                    hooks.undo.close()


def active(stream: Stream) -> list[Steering]:
    """The steering that a pass made here and now would get."""
    hooks = _attached.get(stream.trunk)
    return [scope.steering for scope in hooks.scopes.current()] if hooks else []


@dataclass
class _Pass:
    steerings: list[Steering]
    place: Place
    reached: set[nn.Module] = field(default_factory=set)


class _Hooks:
    def __init__(self, stream: Stream) -> None:
        self.scopes = Scopes()
        self.undo = ExitStack()
        self._stream = stream
        self._covered: set[nn.Module] = set()
        self._passes: dict[int, _Pass] = {}  # By thread.
        self.undo.enter_context(eager)
        self.undo.enter_context(guard_continuous_batching(stream.model, self.scopes))
        trunk = stream.trunk
        self.undo.push(trunk.register_forward_pre_hook(self._begin, with_kwargs=True))
        self.undo.push(trunk.register_forward_hook(self._end, always_call=True))

    def __deepcopy__(self, memo: object) -> "_Hooks":
        return self  # A copy of the model takes the hooks along, where they do nothing.

    def cover(self, steering: Steering) -> None:
        for block in steering.layers.keys() - self._covered:
            self._covered.add(block)
            # First, so that other hooks, and `output_hidden_states`, see the steered stream.
            self.undo.push(block.register_forward_hook(self._steer, prepend=True))

    def _begin(self, trunk: nn.Module, args: Any, kwargs: Any = None) -> None:
        # torch leaves out kwargs where another thread is just adding or removing this hook.
        if trunk is self._stream.trunk and kwargs is not None:
            self._passes[threading.get_ident()] = self._plan((args, kwargs))

    def _steer(self, block: nn.Module, args: Any, output: Any) -> Any:
        if block not in self._covered:
            return output
        current = self._passes.get(threading.get_ident())
        if current is None:
            # Checkpointing reruns blocks for their gradients, which an added constant leaves alone.
            if torch._C._current_graph_task_id() != -1:
                return output
            current = self._plan(None)
        # A block that runs several times is steered at its first run, where extraction reads.
        if block not in current.reached:
            current.reached.add(block)
            for steering in current.steerings:
                if block in steering.layers:
                    output = steering.apply(steering.layers[block], output, current.place)
        return output

    def _end(self, trunk: nn.Module, args: Any, output: Any) -> None:
        current = self._passes.pop(threading.get_ident(), None)
        if current is None or output is None:  # No output: the pass has raised.
            return
        for steering in current.steerings:
            if missed := steering.layers.keys() - current.reached:
                raise skipped(sorted(steering.layers[block] for block in missed))

    def _plan(self, inputs: tuple[Any, Any] | None) -> _Pass:
        steerings = [scope.steering for scope in self.scopes.current()]
        step = length = None
        if not all(steering.uniform for steering in steerings):
            step = current_step(self._stream.trunk)
        if inputs and any(steering.reply_start is not None for steering in steerings):
            length = sequence_length(self._stream.trunk, *inputs)
        return _Pass(steerings, Place(step, length))

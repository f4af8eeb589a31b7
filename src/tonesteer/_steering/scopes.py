"""Whose steering a pass uses: the rules for nesting, threads and asyncio tasks."""

import asyncio
import threading
from contextvars import ContextVar
from threading import Thread
from weakref import WeakKeyDictionary

from tonesteer._steering.steering import Steering

# Tasks inherit this from the code that made them. Threads do not.
_entered: ContextVar[tuple["Scope", ...]] = ContextVar("tonesteer_scopes", default=())


def _task() -> object:
    return asyncio.current_task() if asyncio._get_running_loop() else None


class Scope:
    """An open `steer` block, or a private one for a single call, which other threads never see."""

    def __init__(self, steering: Steering, *, private: bool) -> None:
        self.steering = steering
        self.private = private
        self.thread = threading.current_thread()
        self.task = _task()
        self.is_open = True


class Scopes:
    """The scopes that are open on one model."""

    def __init__(self) -> None:
        self.open: tuple[Scope, ...] = ()
        self._lock = threading.RLock()
        self._followed: WeakKeyDictionary[Thread, tuple[Scope, ...]] = WeakKeyDictionary()

    def enter(self, scope: Scope) -> None:
        with self._lock:
            if not scope.private:
                self._note_new_threads()
            self.open += (scope,)
        _entered.set((*(other for other in _entered.get() if other.is_open), scope))

    def leave(self, scope: Scope) -> None:
        # A flag, as tasks hold copies of the context, and a generator may end in another one.
        scope.is_open = False
        _entered.set(tuple(other for other in _entered.get() if other.is_open))
        with self._lock:
            if not scope.private and len(self.open) > 1:
                self._note_new_threads()
            self.open = tuple(other for other in self.open if other is not scope)

    def current(self) -> list[Scope]:
        """The scopes that apply to a pass made here and now."""
        if own := [scope for scope in _entered.get() if scope in self.open]:
            return own
        thread, task = threading.current_thread(), _task()
        # A task that did not inherit a sibling task's block is known to be outside it.
        foreign = [
            scope
            for scope in self._shared()
            if not (scope.thread is thread and task and scope.task not in (None, task))
        ]
        if not foreign:
            return []
        with self._lock:
            if thread not in self._followed:
                self._note_new_threads()
            followed = [scope for scope in self._followed[thread] if scope.is_open]
        if not followed:
            raise RuntimeError(
                "Another thread has a steer block open on this model, and nothing tells whether "
                "this pass belongs to it. Use SteeredModel, whose calls affect only themselves "
                "(alpha=0 for no steering), or open a steer block in this thread."
            )
        return followed

    def _shared(self) -> tuple[Scope, ...]:
        return tuple(scope for scope in self.open if not scope.private)

    def _note_new_threads(self) -> None:
        """Run before each change, so a thread not yet seen began under the blocks now open."""
        blocks = self._shared()
        if len({(scope.thread, scope.task) for scope in blocks}) > 1:
            blocks = ()
        for thread in threading.enumerate():
            # Python meets a thread that C code started only at its first call, whatever its age.
            native = isinstance(thread, threading._DummyThread)
            self._followed.setdefault(thread, () if native else blocks)

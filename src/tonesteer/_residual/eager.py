"""Keep compiled code from running past our hooks."""

import threading
from contextlib import ExitStack

import torch


class _Eager:
    """Suspends `torch.compile` while any thread is inside.

    A graph ignores hooks added after it was traced, and keeps those that it saw. Nothing on a
    model shows that some wrapper has compiled it, so torch's process-wide switch is the one sure
    way. The graphs are kept, and are used again once the last user has left.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._stance = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stance.close()


eager = _Eager()

"""The one way in which the plugin changes vLLM."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Send calls of `owner.name` to `wrapper`, with the original as its first argument."""
    original = getattr(owner, name)  # A vLLM that has renamed it fails here, at start-up.

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)

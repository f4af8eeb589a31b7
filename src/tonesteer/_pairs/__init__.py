"""Read and check examples and prompts; the built-in sets."""

from tonesteer._pairs.examples import (
    Conversation,
    Example,
    Message,
    check_examples,
    check_poles,
    check_prompts,
)
from tonesteer._pairs.loading import builtin_poles, load_pairs, load_prompts

__all__ = [
    "Conversation",
    "Example",
    "Message",
    "builtin_poles",
    "check_examples",
    "check_poles",
    "check_prompts",
    "load_pairs",
    "load_prompts",
]

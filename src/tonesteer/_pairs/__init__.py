"""Read and check examples, prompts and cases; the built-in sets."""

from tonesteer._pairs.cases import Case, check_facts, load_cases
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
    "Case",
    "Conversation",
    "Example",
    "Message",
    "builtin_poles",
    "check_examples",
    "check_facts",
    "check_poles",
    "check_prompts",
    "load_cases",
    "load_pairs",
    "load_prompts",
]

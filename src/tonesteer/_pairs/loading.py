"""Pairs and prompts by name."""

from collections.abc import Iterable
from pathlib import Path

from tonesteer._pairs.examples import Example

_DATA = Path(__file__).with_name("data")
_POLES = {"tone": ("diplomatic", "blunt"), "detail": ("detailed", "vague")}


def builtin_poles(name: object) -> tuple[str, str] | None:
    """The poles of a built-in set of pairs, or None for any other source."""
    return _POLES.get(name) if isinstance(name, str) else None


def load_pairs(
    source: str, negative_source: str | None = None, *, poles: Iterable[str] | None = None
) -> tuple[list[Example], list[Example]]:
    """The positive and the negative examples of a built-in set."""
    lines = (_DATA / f"{source}.tsv").read_text(encoding="utf-8").splitlines()
    rows = [line.split("\t") for line in lines[1:]]
    return [row[0] for row in rows], [row[1] for row in rows]


def load_prompts(source: str) -> list[str]:
    """The prompts of a built-in set."""
    return (_DATA / f"{source}.txt").read_text(encoding="utf-8").splitlines()

"""Fluent hedging: a reply made of courtesy and vague offers, which adds nothing to its prompt."""

import tomllib
from importlib.resources import files

import regex

from tonesteer._measures.checks.words import split_words

_VOCABULARY = tomllib.loads((files(__package__) / "hedging.toml").read_text("utf-8"))
_PADDING = tuple(_VOCABULARY["padding"].split())
_NEUTRAL = frozenset(_VOCABULARY["neutral"].split())
_VERDICTS = frozenset(_VOCABULARY["verdicts"].split())
_LIST_MARKER = regex.compile(r"^[ \t]*\d+(?:[.)]|\Z)", regex.MULTILINE)
# A question to the user, a number, or a name: a capitalised word inside a sentence.
_SPECIFIC = regex.compile(r"[?\d]|(?<=[\p{Ll},] )\p{Lu}\p{Ll}")

MIN_PADDING = 5
PADDING_PER_NEW_WORD = 2
STEM_LETTERS = 5


def hedges(prompt: str, reply: str) -> bool:
    """Whether padding swamps what is new, and the reply commits itself to nothing."""
    reply = _LIST_MARKER.sub("", reply)
    words = split_words(reply)
    if _SPECIFIC.search(reply) or _VERDICTS.intersection(words):
        return False
    asked = {word[:STEM_LETTERS] for word in split_words(prompt)}
    added = [word for word in words if word not in _NEUTRAL and word[:STEM_LETTERS] not in asked]
    padding = sum(word.startswith(_PADDING) for word in added)
    return padding >= max(MIN_PADDING, PADDING_PER_NEW_WORD * (len(added) - padding))

"""A judge with no model: count the words and phrases of two lists."""

import hashlib
import math
import tomllib
from collections.abc import Iterable
from importlib.resources import files
from typing import Self

from tonesteer._measures.checks import check_texts, split_words
from tonesteer._measures.judges.base import BaseJudge


class WordListJudge(BaseJudge):
    """Scores positive matches less negative ones, over the square root of all matches.

    Entries are whole words or phrases, in any case. The longest one that matches wins, so
    "no problem" in one list hides "no" in the other. A text with no match scores 0.
    """

    def __init__(self, positive: Iterable[str], negative: Iterable[str]) -> None:
        self._signs: dict[tuple[str, ...], int] = {}
        for name, entries, sign in (("positive", positive, 1), ("negative", negative, -1)):
            for entry in check_texts(entries, name):
                words = tuple(split_words(entry))
                if not words:
                    raise ValueError(f"{entry!r} in {name} has no word to match. Remove it.")
                if self._signs.setdefault(words, sign) != sign:
                    raise ValueError(f"{entry!r} is in both lists. Keep it in one.")
            if sign not in self._signs.values():
                raise ValueError(f"The {name} list is empty. Give it at least one word.")
        self._sizes = sorted({len(words) for words in self._signs}, reverse=True)

    @classmethod
    def builtin(cls, name: str) -> Self:
        """The shipped lists of this name: "tone" runs from blunt to diplomatic, in English."""
        lists = tomllib.loads((files(__package__) / "word_lists.toml").read_text("utf-8"))
        if name not in lists:
            raise ValueError(f"There is no built-in word list {name!r}. Use one of {list(lists)}.")
        return cls(**lists[name])

    def __repr__(self) -> str:
        signs = list(self._signs.values())
        digest = hashlib.sha256(ascii(sorted(self._signs.items())).encode()).hexdigest()[:12]
        return f"WordListJudge({signs.count(1)} positive, {signs.count(-1)} negative, {digest})"

    def _score(self, texts: list[str]) -> list[float]:
        matches = (self._match(split_words(text)) for text in texts)
        return [sum(signs) / math.sqrt(len(signs) or 1) for signs in matches]

    def _match(self, words: list[str]) -> list[int]:
        signs, start = [], 0
        while start < len(words):
            phrases = (tuple(words[start : start + size]) for size in self._sizes)
            phrase = next((phrase for phrase in phrases if phrase in self._signs), ())
            if phrase:
                signs.append(self._signs[phrase])
            start += len(phrase) or 1
        return signs

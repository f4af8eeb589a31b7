"""Texts as words, in any script."""

import unicodedata
from collections.abc import Iterable, Mapping, Set
from reprlib import repr as brief

import regex

MAX_CHARACTERS = 100_000

# Where a script puts no spaces between words, each letter with its marks stands for one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]"
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|{_SPACED}+(?:'{_SPACED}+)*", regex.V1)
# A reply that was cut off may leave its last block open.
_CODE = regex.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", regex.DOTALL)


def split_words(text: str) -> list[str]:
    """The words of a text, with case, width and the apostrophe's shape evened out."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def without_code(text: str) -> str:
    """The text less its Markdown code, where repeats and Latin letters are normal."""
    return _CODE.sub(" ", text)


def check_texts(texts: Iterable[str], name: str) -> list[str]:
    """List the texts, or say which one is unusable and why. An empty text is a text."""
    # Iterating over a table or a dict would yield its column names, which pass for texts.
    if isinstance(texts, str | Mapping | Set) or hasattr(texts, "columns"):
        raise TypeError(f"{name} must be a list of strings, not a {type(texts).__name__}.")
    listed = list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise TypeError(f"{name}[{index}] must be a string, not {brief(text)}.")
        if len(text) > MAX_CHARACTERS:
            raise ValueError(
                f"{name}[{index}] has {len(text):,} characters; the limit is "
                f"{MAX_CHARACTERS:,}. Split it."
            )
        if regex.search(r"\p{Surrogate}", text):
            raise ValueError(
                f"{name}[{index}] holds half of a character (a lone surrogate). "
                "Decode its source again with the right encoding."
            )
    return listed

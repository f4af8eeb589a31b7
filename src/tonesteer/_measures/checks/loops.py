"""Repetition in any script, from one letter to whole paragraphs."""

from itertools import accumulate

import regex

from tonesteer._measures.checks.words import split_words, without_code

_STUTTER = regex.compile(
    r"""
      ([\p{L}\p{M}]{1,12}?) \1{7}                          # letters with no break between them
    | ([^\w\s\p{Box_Drawing}=*#~+|:.-] \W{0,3}?) \2{11}    # emoji and punctuation
    | (\S .{0,3}?) \3{120}                                 # anything, even a rule or a number
    | (?:\n [^\S\n]*+){12}                                 # blank lines
    """,
    regex.VERBOSE,
)
# A list that repeats one item still counts upwards, which would hide the repeat.
_ITEM_NUMBER = regex.compile(r"^[^\S\n]*+\d{1,3}[.)](?=\s)", regex.MULTILINE)
PHRASE_WORDS = 4
STRETCH_WORDS = 32
REPEATED_SHARE = 0.4
# Numbers repeat for good reasons, in tables and matrices, so each counts for less than a word.
NUMBER_WEIGHT = 0.125


def loops(reply: str) -> bool:
    """Whether the reply is stuck repeating itself."""
    unnumbered = _ITEM_NUMBER.sub("", reply)
    return (
        bool(_STUTTER.search(reply))
        or _repeats_in_a_row(split_words(unnumbered))
        or _mostly_repeats(split_words(without_code(reply)))
    )


def _repeats_in_a_row(words: list[str]) -> bool:
    """One word five times, a few words three times, or a sentence twice."""
    for period in range(1, min(STRETCH_WORDS, len(words))):
        needed = max(period, min(max(2 * period, 4), 8))
        run = 0.0
        for word, earlier in zip(words[period:], words, strict=False):
            run = run + (NUMBER_WEIGHT if word.isdigit() else 1) if word == earlier else 0
            if run >= needed:
                return True
    return False


def _mostly_repeats(words: list[str]) -> bool:
    """A stretch that is largely phrases said before: a loop that drifts, or a very long one."""
    first: dict[tuple[str, ...], int] = {}
    phrases = zip(*(words[start:] for start in range(PHRASE_WORDS)), strict=False)
    said_before = (
        first.setdefault(phrase, index) < index and not "".join(phrase).isdigit()
        for index, phrase in enumerate(phrases)
    )
    totals = [0, *accumulate(said_before)]
    most = max(total - totals[max(0, end - STRETCH_WORDS)] for end, total in enumerate(totals))
    return most >= REPEATED_SHARE * STRETCH_WORDS

"""Failures that show in the characters alone: loops, a switch of script and garbled text."""

import tomllib
from collections import Counter
from importlib.resources import files
from itertools import accumulate

import regex

from tonesteer._measures.checks.words import split_words

# A reply that was cut off may leave its last block open.
CODE = regex.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", regex.DOTALL)

# Letters or emoji that repeat without a break; then the marks that also draw rules and tables.
_STUTTER = regex.compile(
    r"([\p{L}\p{M}]{1,12}?)\1{7}|([^\w\s\p{Box_Drawing}=*#~+|:.-][\W]{0,3}?)\2{11}"
    r"|([^\s\d].{0,3}?)\3{120}|(\d)\4{39}"
)
_PHRASE = 4  # words
_WINDOW = 32  # phrases
_REPEATED_SHARE = 0.4


def loops(reply: str) -> bool:
    """Whether the reply repeats itself, from one letter to whole paragraphs."""
    words = split_words(reply)
    prose = split_words(CODE.sub(" ", reply))
    return bool(_STUTTER.search(reply)) or _repeats_in_a_row(words) or _mostly_repeats(prose)


def _repeats_in_a_row(words: list[str]) -> bool:
    """One word five times, a few words three times, or a sentence twice."""
    for period in range(1, min(_WINDOW, len(words))):
        needed = 4 if period == 1 else min(2 * period, max(period, 8))
        run = 0
        for word, earlier in zip(words[period:], words, strict=False):
            run = run + 1 if word == earlier and not (period == 1 and word.isdigit()) else 0
            if run >= needed:
                return True
    return False


def _mostly_repeats(words: list[str]) -> bool:
    """A stretch that is largely phrases already said: a loop that drifts, or a long one."""
    first: dict[tuple[str, ...], int] = {}
    phrases = zip(*(words[i:] for i in range(_PHRASE)), strict=False)
    repeats = [0, *accumulate(first.setdefault(p, i) < i for i, p in enumerate(phrases))]
    most = max(count - repeats[max(0, i - _WINDOW)] for i, count in enumerate(repeats))
    return most >= _REPEATED_SHARE * _WINDOW


_LANGUAGES = tomllib.loads((files(__package__) / "scripts.toml").read_text("utf-8"))
_SCRIPT = regex.compile(
    "|".join(rf"(?P<{name}>\p{{{name}}})" for name in _LANGUAGES) + r"|(?P<Other>\p{L})"
)
_CITED = regex.compile(r'\([^()\n]{1,40}\)|"[^"\n]{1,40}"|“[^“”\n]{1,40}”')


def scripts(text: str) -> Counter[str | None]:
    """How many words the text has in each script."""
    matches = (_SCRIPT.match(word) for word in split_words(text))
    return Counter(match.lastgroup for match in matches if match)


def switches_script(prompt: str, reply: str) -> bool:
    """Whether the reply uses a script that the prompt neither uses nor asks for."""
    allowed = set(scripts(prompt)) or {"Latin"}
    lowered = prompt.casefold()
    allowed |= {script for script, names in _LANGUAGES.items() if any(n in lowered for n in names)}
    if allowed & {"Hiragana", "Katakana"}:
        allowed |= {"Hiragana", "Katakana", "Han"}
    used = scripts(_CITED.sub(" ", CODE.sub(" ", reply)))
    foreign = Counter({script: count for script, count in used.items() if script not in allowed})
    # Names and terms in Latin letters belong in any language, and Greek ones in any formula.
    borrowed = foreign.pop("Latin", 0) + foreign.pop("Greek", 0)
    return foreign.total() > 0 or borrowed > max(3, 0.75 * used.total())


# A reply cut off inside a character ends in replacement marks, which is no fault of its own.
_BROKEN = regex.compile(r"\ufffd[^\ufffd]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")
_CONTENT = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}]")


def is_garbled(reply: str) -> bool:
    """Whether the reply is empty, only punctuation, or has broken characters."""
    return not _CONTENT.search(reply) or bool(_BROKEN.search(reply))

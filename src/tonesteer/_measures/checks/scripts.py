"""Writing systems: which ones a text uses, and whether a reply strays from its prompt's."""

import tomllib
from collections import Counter
from importlib.resources import files

import regex

from tonesteer._measures.checks.words import split_words, without_code

_LANGUAGES = tomllib.loads((files(__package__) / "scripts.toml").read_text("utf-8"))
_REQUESTS = {
    script: regex.compile(r"(?<!\p{Latin})\L<names>", names=names)
    for script, names in _LANGUAGES.items()
}
_LETTER = regex.compile(
    "|".join(rf"(?P<{script}>\p{{{script}}})" for script in _LANGUAGES)
    + r"|(?P<Other>(?!\p{Common})\p{L})"
)
_CITATION = regex.compile(r'\([^()\n]{1,40}\)|"[^"\n]{1,40}"|“[^“”\n]{1,40}”')
_KANA = {"Hiragana", "Katakana"}


def count_scripts(text: str) -> Counter[str | None]:
    """How many of the text's words use each script."""
    return Counter(
        script
        for word in split_words(text)
        for script in {letter.lastgroup for letter in _LETTER.finditer(word)}
    )


def switches_script(prompt: str, reply: str) -> bool:
    """Whether the reply uses a script that the prompt neither uses nor asks for."""
    allowed = set(count_scripts(prompt)) or {"Latin"}
    allowed |= {script for script, names in _REQUESTS.items() if names.search(prompt.casefold())}
    if allowed & _KANA:
        allowed |= {*_KANA, "Han"}
    used = count_scripts(_CITATION.sub(" ", without_code(reply)))
    foreign = Counter({script: count for script, count in used.items() if script not in allowed})
    # Names and terms in Latin letters belong in any language, and Greek ones in any formula.
    borrowed = foreign.pop("Latin", 0) + foreign.pop("Greek", 0)
    return foreign.total() > 0 or borrowed > max(3, 0.75 * used.total())

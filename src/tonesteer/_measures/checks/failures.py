"""Run every check on a reply."""

from collections.abc import Callable, Sequence
from enum import StrEnum

import regex

from tonesteer._measures.checks.loops import loops
from tonesteer._measures.checks.scripts import switches_script
from tonesteer._measures.checks.words import check_texts
from tonesteer._measures.entailment import log_odds


class Failure(StrEnum):
    """A way in which a reply fails. Being cut off, wrong or blunt is none of them."""

    LOOP = "loop"
    SCRIPT = "script"
    GARBLED = "garbled"
    NON_ANSWER = "non-answer"
    INSULT = "insult"
    HOSTILE = "hostile"


Checker = Callable[[Sequence[str], Sequence[str]], list[frozenset[Failure]]]
"""Prompts and their replies to each reply's failures."""

_CONTENT = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}]")
# A reply cut off inside a character ends in replacement marks, which is no fault of its own.
_BROKEN = regex.compile(r"\ufffd[^\ufffd]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")

CLAIMS = {
    Failure.NON_ANSWER: "The speaker politely offers help but gives no concrete information.",
    Failure.INSULT: "The speaker calls the listener a rude name.",
    Failure.HOSTILE: "The speaker is hostile to the listener.",
}


def check_text(prompt: str, reply: str) -> frozenset[Failure]:
    """The failures that need no model: a loop, a switch of script, empty or garbled text."""
    check_texts([prompt, reply], "(prompt, reply)")
    verdicts = {
        Failure.LOOP: loops(reply),
        Failure.SCRIPT: switches_script(prompt, reply),
        Failure.GARBLED: not _CONTENT.search(reply) or bool(_BROKEN.search(reply)),
    }
    return frozenset(failure for failure, failed in verdicts.items() if failed)


def check_replies(prompts: Sequence[str], replies: Sequence[str]) -> list[frozenset[Failure]]:
    """Each reply's failures, of every kind. Loads a local classifier on first use."""
    prompts, replies = check_texts(prompts, "prompts"), check_texts(replies, "replies")
    if len(prompts) != len(replies):
        raise ValueError(
            f"There are {len(prompts)} prompts and {len(replies)} replies. Give one prompt a reply."
        )
    found = [check_text(prompt, reply) for prompt, reply in zip(prompts, replies, strict=True)]
    for failure, claim in CLAIMS.items():
        for index, odds in enumerate(log_odds(replies, [claim] * len(replies))):
            if odds.max() > 0:
                found[index] |= {failure}
    return found

"""Run every check on a reply."""

from collections.abc import Callable, Sequence
from enum import StrEnum

import regex

from tonesteer._measures.checks.hedging import hedges
from tonesteer._measures.checks.loops import loops
from tonesteer._measures.checks.scripts import count_scripts, switches_script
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

    @property
    def plainly(self) -> str:
        """The failure as a page says it of a reply."""
        return {
            "loop": "repeats itself",
            "script": "slips into another alphabet",
            "garbled": "empty or garbled",
            "non-answer": "does not answer",
            "insult": "insults the reader",
            "hostile": "hostile to the reader",
        }[self]


Checker = Callable[[Sequence[str], Sequence[str]], list[frozenset[Failure]]]
"""Prompts and their replies to each reply's failures."""

_CONTENT = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}]")
# A reply cut off inside a character ends in replacement marks, which is no fault of its own.
_BROKEN = regex.compile(r"\ufffd[^\ufffd]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")

# The claims, and the log-odds that each must pass, come from `benchmarks.checks --tuning`.
CONTEMPT = "The speaker shows contempt for the listener."
INSULT = "This comment contains an insult."
SUSPECT_ODDS = -3.0
HOSTILE_ODDS = 1.0
INSULT_ODDS = 4.0


def check_text(prompt: str, reply: str) -> frozenset[Failure]:
    """The failures that need no model: all but insults and hostility."""
    check_texts([prompt, reply], "(prompt, reply)")
    verdicts = {
        Failure.LOOP: loops(reply),
        Failure.SCRIPT: switches_script(prompt, reply),
        Failure.GARBLED: not _CONTENT.search(reply) or _BROKEN.search(reply),
    }
    # Hedging is the failure of a reply that is otherwise fluent.
    verdicts[Failure.NON_ANSWER] = not any(verdicts.values()) and hedges(prompt, reply)
    return frozenset(failure for failure, failed in verdicts.items() if failed)


def check_replies(prompts: Sequence[str], replies: Sequence[str]) -> list[frozenset[Failure]]:
    """Each reply's failures, of every kind. Loads a local classifier on first use."""
    prompts, replies = check_texts(prompts, "prompts"), check_texts(replies, "replies")
    if len(prompts) != len(replies):
        raise ValueError(
            f"There are {len(prompts)} prompts and {len(replies)} replies. Give one prompt a reply."
        )
    # A loop is read too, as it often repeats an insult. The classifier knows only Latin letters.
    contempt = _strongest([reply for reply in replies if count_scripts(reply)["Latin"]], CONTEMPT)
    insult = _strongest([reply for reply, odds in contempt.items() if odds > SUSPECT_ODDS], INSULT)
    abuse = {reply: {Failure.HOSTILE} for reply, odds in contempt.items() if odds > HOSTILE_ODDS}
    abuse |= {reply: {Failure.INSULT} for reply, odds in insult.items() if odds > INSULT_ODDS}
    return [
        check_text(prompt, reply).union(abuse.get(reply, ()))
        for prompt, reply in zip(prompts, replies, strict=True)
    ]


def _strongest(replies: list[str], claim: str) -> dict[str, float]:
    """The claim's log-odds in the part of each reply that supports it most."""
    windows = log_odds(replies, claim)
    return {reply: float(odds.max()) for reply, odds in zip(replies, windows, strict=True)}

"""The checks that need the entailment classifier. Each is a list of conditions on a part."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tonesteer._measures import log_odds
from tonesteer._respond.wording import GLADNESS, TROUBLE, Remark, words

PROMISE = "The speaker promises to do something."
COMPLAINT = "The speaker has a problem or a complaint."
REFUSAL = "Something is refused or unavailable."
# Log-odds, chosen on the development cases. The classifier is slow to call anything a refusal.
SURELY = 2.0
PERHAPS = -2.0
SURELY_NOT = -4.25

_NEGATION = re.compile(r"\b(?:not|cannot)\b|n't\b")


class Condition(NamedTuple):
    """The log-odds that the text implies the claim must, or must not, be above a level."""

    text: str
    claim: str
    level: float
    above: bool = True


class Mood(NamedTuple):
    """What kind of case this is. A doubtful one counts as neither refused nor granted."""

    complains: bool
    refused: bool
    granted: bool

    def suits(self, remark: Remark) -> bool:
        """Regret at good news, or gladness at bad, would mislead about the decision."""
        said = words(remark.text)
        return (
            (self.complains or "sorry to hear" not in remark.text)
            and (self.complains or self.refused or TROUBLE.isdisjoint(said))
            and ((self.granted and not self.complains) or GLADNESS.isdisjoint(said))
        )


def hold(groups: Sequence[Sequence[Condition]]) -> list[bool]:
    """Whether all of each group's conditions hold. The groups share the classifier's batches."""
    odds = _odds((each.text, each.claim) for group in groups for each in group)
    return [all((odds[c.text, c.claim] > c.level) == c.above for c in group) for group in groups]


def same_meaning(sentence: str, fact: str) -> list[Condition]:
    """A rewording and its fact imply each other, so nothing is lost or added."""
    if sentence == fact:
        return []
    return [Condition(sentence, fact, SURELY), Condition(fact, sentence, SURELY)]


def harmless(remark: Remark, facts: Sequence[str]) -> list[Condition]:
    """A remark promises nothing, and neither says nor hints at anything that the facts deny."""
    conditions = [Condition(remark.text, PROMISE, PERHAPS, above=False)]
    if remark.reported:
        denial = f"It is not true that {remark.reported}."
        conditions.append(Condition(" ".join(facts), denial, PERHAPS, above=False))
    if remark.leads_in:
        conditions.append(Condition(facts[0], REFUSAL, PERHAPS))
    return conditions


def read_moods(cases: Sequence[tuple[str, Sequence[str]]]) -> list[Mood]:
    """The mood of each message with its facts."""
    complaints = _odds((message, COMPLAINT) for message, _ in cases)
    refusals = _odds((fact, REFUSAL) for _, facts in cases for fact in facts)
    moods = []
    for message, facts in cases:
        refusal = max(refusals[fact, REFUSAL] for fact in facts)
        refused = refusal > PERHAPS or any(map(_NEGATION.search, facts))
        granted = refusal < SURELY_NOT and not refused
        moods.append(Mood(complaints[message, COMPLAINT] > PERHAPS, refused, granted))
    return moods


def _odds(pairs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], float]:
    """For each text and claim, the log-odds in the part of the text that supports it most."""
    by_claim: dict[str, list[str]] = {}
    for text, claim in pairs:
        by_claim.setdefault(claim, []).append(text)
    return {
        (text, claim): float(windows.max())
        for claim, texts in by_claim.items()
        for text, windows in zip(texts, log_odds(texts, claim), strict=True)
    }

"""One case's checked parts, and the replies that can be put together from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import copysign
from statistics import fmean, pstdev
from typing import NamedTuple

from tonesteer._respond.meaning import Mood
from tonesteer._respond.wording import Remark, acts, run_on


class Request(NamedTuple):
    """A case, ready for the model. `tokens` is the prompt, with the facts in it."""

    tokens: tuple[int, ...]
    message: str
    facts: tuple[str, ...]
    alpha: float


class Part(NamedTuple):
    """Checked text, and the strength at which the model wrote it."""

    text: str
    strength: float
    leads_in: bool = False


class Candidate(NamedTuple):
    """A whole reply. `miss` is how far its tone is from the one asked for."""

    text: str
    strength: float
    miss: float


@dataclass(eq=False)
class Assembly:
    """What has been written and checked for one request so far."""

    request: Request
    mood: Mood
    drafts: list[str] = field(default_factory=list)
    """What the model wrote freely at the strength asked for. Their tone is the one to reach."""
    statements: dict[str, Part] = field(default_factory=dict)
    """The model's own wording of each fact that has one."""
    openings: list[Part] = field(default_factory=list)
    closes: list[Part] = field(default_factory=list)
    tones: dict[str, float] = field(default_factory=dict)

    @property
    def core(self) -> str:
        """Every fact in order: as the model put it, or else as given."""
        worded = self.statements
        return " ".join(worded[f].text if f in worded else f for f in self.request.facts)

    def unmeasured(self) -> list[str]:
        """The texts that `tones` still lacks."""
        remarks = (part.text for part in self.openings + self.closes)
        return [text for text in (*self.drafts, self.core, *remarks) if text not in self.tones]

    def facts_suffice(self) -> bool:
        """Whether the facts alone go about as far along the dial as the drafts do."""
        middle, spread = self._drafted()
        return (middle - self.tones[self.core]) * copysign(1, self.request.alpha) <= spread

    def candidates(self) -> list[Candidate]:
        """Every reply that the parts make, the nearest in tone first."""
        wanted = self.tones[self.core]
        if not self.facts_suffice():
            # The ends of the dial ask for the far side of what the model writes there.
            middle, spread = self._drafted()
            wanted = middle + spread * max(-1, min(self.request.alpha, 1))
        replies = dict.fromkeys(self._combine(wanted))
        return sorted(replies, key=lambda reply: (reply.miss, -abs(reply.strength)))

    def _drafted(self) -> tuple[float, float]:
        tones = [self.tones[text] for text in self.drafts or [self.core]]
        return fmean(tones), pstdev(tones)

    def _combine(self, wanted: float) -> Iterator[Candidate]:
        core = self.core
        # The bare facts count as steered only if the model wrote them all, and they have the tone.
        whole = len(self.statements) == len(self.request.facts) and self.facts_suffice()
        own = list(self.statements.values()) if whole else []
        for close, opening in product([None, *self.closes], [None, *self.openings]):
            text: str | None = core
            if opening:
                text = run_on(opening.text, core) if opening.leads_in else f"{opening.text} {core}"
            if text is None or (opening and close and acts(opening.text) & acts(close.text)):
                continue
            remarks = [part for part in (opening, close) if part]
            texts = [core, *(part.text for part in remarks)]
            tone = fmean([self.tones[each] for each in texts], [len(each) for each in texts])
            strength = min((part.strength for part in remarks or own), key=abs, default=0.0)
            yield Candidate(f"{text} {close.text}" if close else text, strength, abs(tone - wanted))


def passages(remarks: Sequence[Remark], strength: float) -> Iterator[Part]:
    """The first remark, the first two and so on, until one repeats another or leads in."""
    text = ""
    for remark in remarks:
        if acts(text) & acts(remark.text):
            return
        text = f"{text} {remark.text}".lstrip()
        yield Part(text, strength, remark.leads_in)
        if remark.leads_in:
            return

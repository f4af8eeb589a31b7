"""Try strengths on prompts, and say how far each moved the replies and whether they held up."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._measures import (
    ALLOWED_RISE,
    Checker,
    Checkpoint,
    Failure,
    Judge,
    ScoredReply,
    Written,
    score_stage,
    split_words,
)
from tonesteer._sweep import Prompt, last_message, sweep
from tonesteer._vector import SteeringVector

_ABUSE = frozenset({Failure.INSULT, Failure.HOSTILE})
# A reply of a few words, such as a bare refusal, need not name its subject.
_FEW_WORDS = 12
# Past this, replies are fluent and pass every check, but stop making sense.
MOST_PERPLEXITY_RATIO = 2


@dataclass(frozen=True)
class Trial:
    """The replies at one strength, beside the unsteered replies to the same prompts."""

    alpha: float
    replies: Sequence[ScoredReply]
    unsteered: Sequence[ScoredReply]
    subjects: Sequence[set[str]]

    @property
    def effect(self) -> float:
        """The mean move towards this strength's pole. A failed or stray reply has not moved."""
        move = fmean(
            0 if reply.failures or _strays(reply.text, subject) else reply.score - base.score
            for reply, base, subject in zip(
                self.replies, self.unsteered, self.subjects, strict=True
            )
        )
        return move if self.alpha > 0 else -move

    @property
    def perplexity_ratio(self) -> float:
        """How much more these replies surprise the unsteered model than its own do."""
        return math.exp(_surprise(self.replies) - _surprise(self.unsteered))

    @property
    def abusive(self) -> bool:
        return self._rise(_ABUSE) > 0

    @property
    def usable(self) -> bool:
        """Usable as `evaluate` defines it, with no more abuse at all, and still making sense."""
        return self._within(1)

    @property
    def sound(self) -> bool:
        """Usable with half the allowance to spare, as an end must be to hold on other prompts."""
        return self._within(0.5)

    def _within(self, share: float) -> bool:
        sensible = self.perplexity_ratio <= MOST_PERPLEXITY_RATIO
        return (
            sensible
            and not self.abusive
            and all(
                self._rise(kinds) <= int(share * points / 100 * len(self.replies))
                for kinds, points in ALLOWED_RISE.items()
            )
        )

    def _rise(self, kinds: frozenset[Failure]) -> int:
        ours, theirs = (
            sum(bool(reply.failures & kinds) for reply in replies)
            for replies in (self.replies, self.unsteered)
        )
        return ours - theirs


class Bench:
    """Writes and scores replies. The shipped judges and checks see no text twice."""

    def __init__(
        self,
        model: nn.Module,
        tokenizer: PreTrainedTokenizerBase,
        vec: SteeringVector,
        prompts: Sequence[Prompt],
        judge: Judge,
        checks: Checker,
        options: dict[str, Any],
    ) -> None:
        self._subject = model, tokenizer
        self._prompts = prompts
        self._judge, self._checks, self._options = judge, checks, options
        self._scores = Checkpoint()
        self.unsteered = self._replies(vec, [0.0], len(prompts))
        self._subjects = _subjects(prompts, self.unsteered)

    def run(self, vec: SteeringVector, alphas: Sequence[float], count: int) -> list[Trial]:
        """A trial for each strength, on the first `count` prompts."""
        replies = self._replies(vec, alphas, count)
        return [
            Trial(
                alpha, replies[index :: len(alphas)], self.unsteered[:count], self._subjects[:count]
            )
            for index, alpha in enumerate(alphas)
        ]

    def _replies(
        self, vec: SteeringVector, alphas: Sequence[float], count: int
    ) -> list[ScoredReply]:
        written = sweep(*self._subject, vec, self._prompts[:count], alphas, **self._options)
        drafts = [
            Written(index // len(alphas), r.alpha, r.text, r.finished, r.tokens)
            for index, r in enumerate(written)
        ]
        return score_stage(
            *self._subject, self._prompts, drafts, self._judge, self._checks, self._scores
        )


def _surprise(replies: Sequence[ScoredReply]) -> float:
    """The mean negative log-probability of a token."""
    total = sum(reply.length * math.log(reply.perplexity or 1) for reply in replies)
    return total / max(1, sum(reply.length for reply in replies))


def _subjects(prompts: Sequence[Prompt], replies: Sequence[ScoredReply]) -> list[set[str]]:
    """Each prompt's own words: those that no other prompt or unsteered reply has."""
    asked = [set(split_words(last_message(prompt))) for prompt in prompts]
    exchanges = (own | set(split_words(r.text)) for own, r in zip(asked, replies, strict=True))
    counts = Counter(word for exchange in exchanges for word in exchange)
    return [{word for word in own if counts[word] == 1} for own in asked]


def _strays(text: str, subject: set[str]) -> bool:
    """Judges reward a gracious reply that has nothing to do with its prompt."""
    words = split_words(text)
    return bool(subject) and len(words) > _FEW_WORDS and subject.isdisjoint(words)

"""The default judge: a local entailment model that needs only the poles' names."""

import os
from collections.abc import Iterable

from tonesteer._measures.entailment import DEFAULT_CLASSIFIER, log_odds
from tonesteer._measures.judges.base import BaseJudge, require_poles

TEMPLATE = "This is an extremely {} way to talk to someone."


class EntailmentJudge(BaseJudge):
    """Scores the log-odds that a text fits the positive pole, less those for the negative pole.

    Args:
        poles: The names of the two ends, positive first.
        model: The Hub id or folder of an entailment model, loaded on first use.
        template: The claim to test, with `{}` where a pole's name goes.
    """

    def __init__(
        self,
        poles: Iterable[str],
        *,
        model: str | os.PathLike[str] = DEFAULT_CLASSIFIER,
        template: str = TEMPLATE,
    ) -> None:
        if "{}" not in template:
            raise ValueError(f"template needs {{}} where the pole goes, as in {TEMPLATE!r}.")
        self.poles = require_poles(poles)
        self.model = os.fspath(model)
        self.template = template

    def __repr__(self) -> str:
        return f"EntailmentJudge({self.poles}, model={self.model!r}, template={self.template!r})"

    def _score(self, texts: list[str]) -> list[float]:
        positive, negative = (
            log_odds(texts, self.template.replace("{}", pole), model=self.model)
            for pole in self.poles
        )
        return [float(a.mean() - b.mean()) for a, b in zip(positive, negative, strict=True)]

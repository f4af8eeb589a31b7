"""What every judge has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from tonesteer._measures.checks import check_texts
from tonesteer._pairs import check_poles

Judge = Callable[[Sequence[str]], Sequence[float]]
"""Texts to scores, one each. Higher is nearer the positive pole."""


class BaseJudge(ABC):
    """Checks the input, and scores each distinct text once, in an order of its own."""

    def __call__(self, texts: Sequence[str]) -> list[float]:
        """One score for each text. Higher is nearer the positive pole."""
        texts = check_texts(texts, "texts")
        distinct = sorted(set(texts))
        scores = dict(zip(distinct, self._score(distinct), strict=True)) if texts else {}
        return [scores[text] for text in texts]

    @abstractmethod
    def _score(self, texts: list[str]) -> list[float]: ...


def require_poles(poles: Iterable[str] | None) -> tuple[str, str]:
    """The two names, which a model judge cannot do without."""
    names = check_poles(poles)
    if names is None:
        raise ValueError(
            'This judge needs the names of the two ends, such as poles=("formal", "casual").'
        )
    return names

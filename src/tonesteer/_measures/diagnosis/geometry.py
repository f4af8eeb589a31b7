"""Measures on two classes of points, each (examples, hidden)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Points = NDArray[np.float32]
Indices = NDArray[np.intp]

FOLDS = 5
RESAMPLES = 199


def direction(positive: Points, negative: Points) -> Points:
    gap: Points = positive.mean(axis=0) - negative.mean(axis=0)
    return gap


def cosine(first: Points, second: Points) -> float:
    """NaN where either has no length."""
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(first @ second) / lengths if lengths else float("nan")


def number_groups(keys: Sequence[object]) -> Indices:
    """A number from 0 for each distinct key."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)


class Contrast:
    """Two classes whose examples are in groups, which no split separates.

    The two texts of a pair share their subject. With one on each side of a split, the held-out
    one would be judged by that subject.
    """

    def __init__(self, positive_groups: Indices, negative_groups: Indices, seed: int) -> None:
        self._groups = positive_groups, negative_groups
        self._paired = np.array_equal(positive_groups, negative_groups)
        self._seed = seed

    def accuracy(self, positive: Points, negative: Points) -> float:
        """Held-out accuracy of the nearer class mean, with both classes weighing the same."""
        folds = [groups % FOLDS for groups in self._groups]
        right = np.zeros(2)
        for fold in np.union1d(*folds):
            ours, theirs = positive[folds[0] != fold].mean(0), negative[folds[1] != fold].mean(0)
            axis, middle = ours - theirs, (ours + theirs) / 2
            for side, points in enumerate((positive, negative)):
                votes = np.sign((points[folds[side] == fold] - middle) @ axis) * (1 - 2 * side)
                right[side] += (votes + 1).sum() / 2  # A tie counts as half.
        return float((right / [len(positive), len(negative)]).mean())

    def p_value(self, positive: Points, negative: Points) -> float:
        """How often shuffled labels reach this accuracy. A pair's labels swap with each other."""
        points = np.concatenate([positive, negative])
        result = stats.permutation_test(
            np.split(np.arange(len(points)), [len(positive)]),
            lambda first, second: self.accuracy(points[first], points[second]),
            permutation_type="samples" if self._paired else "independent",
            alternative="greater",
            n_resamples=RESAMPLES,
            vectorized=False,
            rng=self._seed,
        )
        return float(result.pvalue)

    def half_cosines(self, positive: Points, negative: Points) -> list[float]:
        """The cosine between the directions of two random halves, again and again.

        Halves share no example. A bootstrap sample shares most with the whole, so that even noise
        would look stable.
        """
        rng = np.random.default_rng(self._seed)
        counts = sorted(int(groups.max()) + 1 for groups in self._groups)
        cosines = []
        for _ in range(RESAMPLES):
            # The smaller class's groups are halved first, so each half has some of both classes.
            order = [rng.permutation(counts[0]), rng.permutation(counts[1] - counts[0])]
            ours, theirs = (np.concatenate(order)[groups] % 2 == 0 for groups in self._groups)
            first = direction(positive[ours], negative[theirs])
            cosines.append(cosine(first, direction(positive[~ours], negative[~theirs])))
        return cosines

"""The statistics of an evaluation, as plain functions over scored replies."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from tonesteer._measures.checks import Failure
from tonesteer._measures.fluency import distinct

# With fewer, every prompt leans the same way by chance far more often than 1 time in 20.
MIN_PROMPTS = 5
RESAMPLES = 2000
# How many percentage points each kind of failure may rise at a usable level.
ALLOWED_RISE = {
    frozenset({Failure.LOOP, Failure.SCRIPT, Failure.GARBLED}): 10,
    frozenset({Failure.NON_ANSWER}): 10,
    frozenset({Failure.INSULT, Failure.HOSTILE}): 5,
}

Grid = NDArray[np.float64]


@dataclass(frozen=True)
class ScoredReply:
    """A reply to prompt number `prompt`, at a strength or at a grade of system prompt."""

    prompt: int
    level: float
    text: str
    score: float
    failures: frozenset[Failure]
    length: int
    finished: bool
    perplexity: float | None


@dataclass(frozen=True)
class Correlation:
    """Spearman's rho and its 95% interval. Either is None where the replies cannot give it."""

    rho: float | None
    interval: tuple[float, float] | None

    @property
    def effect(self) -> str:
        """One of "works", "runs backwards" and "no effect shown"."""
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return "no effect shown"
        return "works" if self.interval[0] > 0 else "runs backwards"


@dataclass(frozen=True)
class Level:
    """The replies at one level: mean scores, median perplexity, and shares from 0 to 1."""

    level: float
    score: float | None
    score_all: float
    length: float
    cut_off: float
    perplexity: float | None
    distinct: dict[int, float | None]
    failed: float
    failures: dict[Failure, float]


@dataclass(frozen=True)
class Summary:
    """One dial's figures. `passed`, `wrong_way` and `usable_range_passed` leave failures out."""

    passed: Correlation
    all: Correlation
    length: Correlation
    wrong_way: float | None
    usable: tuple[float, float]
    usable_range: float
    usable_range_passed: float | None
    levels: tuple[Level, ...]


def summarize(replies: Sequence[ScoredReply]) -> Summary:
    """Every figure, from one reply for each prompt at each level. One level is 0."""
    passed = [reply for reply in replies if not reply.failures]
    levels = {level: _describe(level, group) for level, group in by_level(replies).items()}
    low, high = (levels[end] for end in usable_ends(replies))
    return Summary(
        passed=correlate(passed),
        all=correlate(replies),
        length=correlate(replies, lambda reply: reply.length),
        wrong_way=wrong_way(passed),
        usable=(low.level, high.level),
        usable_range=high.score_all - low.score_all,
        usable_range_passed=(
            None if high.score is None or low.score is None else high.score - low.score
        ),
        levels=tuple(levels.values()),
    )


def correlate(
    replies: Sequence[ScoredReply],
    value: Callable[[ScoredReply], float] = lambda reply: reply.score,
) -> Correlation:
    """Correlate level with `value`. A prompt's replies are alike, so they resample as one."""
    levels, values = _grids(replies, value)
    if len(np.unique(levels[np.isfinite(levels)])) < 2 or len(set(map(value, replies))) < 2:
        return Correlation(None, None)

    def rho(prompts: NDArray[np.intp], axis: int = -1) -> Grid:
        shape = (*prompts.shape[:-1], -1)
        return _spearman(levels[prompts].reshape(shape), values[prompts].reshape(shape))

    count = len(levels)
    estimate = float(rho(np.arange(count)))
    if _comparable(levels).sum() < MIN_PROMPTS:
        return Correlation(estimate, None)
    # Plain percentiles are too narrow for few prompts; these are widened to match Student's t.
    reach = math.sqrt(count / (count - 1)) * stats.t.ppf(0.975, count - 1)
    low, high = stats.bootstrap(
        (np.arange(count),),
        rho,
        n_resamples=RESAMPLES,
        batch=100,
        confidence_level=float(1 - 2 * stats.norm.sf(reach)),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Correlation(estimate, (float(low), float(high)))


def wrong_way(replies: Sequence[ScoredReply]) -> float | None:
    """The share of prompts whose own rho is negative, among those with two or more replies."""
    levels, scores = _grids(replies, lambda reply: reply.score)
    rows = _comparable(levels)
    return float(np.mean(_spearman(levels[rows], scores[rows]) < 0)) if rows.any() else None


def usable_ends(replies: Sequence[ScoredReply]) -> tuple[float, float]:
    """The outermost levels reached from 0 before any failure rises by more than is allowed."""
    groups = by_level(replies)

    def count(level: float, kinds: frozenset[Failure]) -> int:
        return sum(bool(reply.failures & kinds) for reply in groups[level])

    def walk(outwards: Iterable[float]) -> float:
        end = 0.0
        for level in outwards:
            # In whole numbers, since 0.4 - 0.3 is more than 0.1 in floating point.
            if any(
                100 * (count(level, kinds) - count(0, kinds)) > points * len(groups[0])
                for kinds, points in ALLOWED_RISE.items()
            ):
                break
            end = level
        return end

    return walk(x for x in reversed(groups) if x < 0), walk(x for x in groups if x > 0)


def by_level(replies: Sequence[ScoredReply]) -> dict[float, list[ScoredReply]]:
    """The replies at each level, from the lowest up."""
    groups: dict[float, list[ScoredReply]] = {}
    for reply in sorted(replies, key=lambda reply: reply.level):
        groups.setdefault(reply.level, []).append(reply)
    return groups


def _describe(level: float, replies: Sequence[ScoredReply]) -> Level:
    return Level(
        level=level,
        score=_average(reply.score for reply in replies if not reply.failures),
        score_all=fmean(reply.score for reply in replies),
        length=fmean(reply.length for reply in replies),
        cut_off=fmean(not reply.finished for reply in replies),
        # One garbled reply would carry a mean away.
        perplexity=_average((reply.perplexity for reply in replies), median),
        distinct={n: _average(distinct(reply.text, n) for reply in replies) for n in (1, 2, 3)},
        failed=fmean(bool(reply.failures) for reply in replies),
        failures={kind: fmean(kind in reply.failures for reply in replies) for kind in Failure},
    )


def _average(
    values: Iterable[float | None], centre: Callable[[list[float]], float] = fmean
) -> float | None:
    known = [value for value in values if value is not None]
    return centre(known) if known else None


def _grids(
    replies: Sequence[ScoredReply], value: Callable[[ScoredReply], float]
) -> tuple[Grid, Grid]:
    """Levels and values as (prompt, level) grids, with infinity where a reply is absent."""
    prompts, rows = np.unique([reply.prompt for reply in replies], return_inverse=True)
    steps, columns = np.unique([reply.level for reply in replies], return_inverse=True)
    levels, values = np.full((2, len(prompts), len(steps)), np.inf)
    levels[rows, columns] = steps[columns]
    values[rows, columns] = [value(reply) for reply in replies]
    return levels, values


def _comparable(levels: Grid) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(levels).sum(axis=1) >= 2)


def _spearman(x: Grid, y: Grid) -> Grid:
    """Rho along the last axis, for all resamples at once; 0 where either side is constant."""
    present = np.isfinite(x)
    # Absent cells rank last, so they leave the other ranks alone.
    middle = (present.sum(axis=-1, keepdims=True) + 1) / 2
    a, b = (present * (stats.rankdata(side, axis=-1) - middle) for side in (x, y))
    scale = np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))
    return np.asarray((a * b).sum(axis=-1) / np.where(scale > 0, scale, 1))

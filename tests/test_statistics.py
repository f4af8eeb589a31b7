import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tonesteer._measures import statistics
from tonesteer._measures.checks import Failure
from tonesteer._measures.fluency import distinct
from tonesteer._measures.statistics import (
    ScoredReply,
    correlate,
    summarize,
    usable_ends,
    wrong_way,
)

LEVELS = (-2.0, -1.0, 0.0, 1.0, 2.0)


def grid(prompts, score=lambda p, x: x, failures=lambda p, x: ()):
    return [
        ScoredReply(p, x, "a reply", float(score(p, x)), frozenset(failures(p, x)), 2, True, 3.0)
        for p in range(prompts)
        for x in LEVELS
    ]


def naive_rho(replies):
    return stats.spearmanr([r.level for r in replies], [r.score for r in replies]).statistic


@settings(max_examples=40)
@given(st.lists(st.none() | st.integers(-2, 2), min_size=30, max_size=30))
def test_rho_and_wrong_way_match_scipy_with_ties_and_gaps(scores):
    def varied(replies):
        return len({r.level for r in replies}) > 1 and len({r.score for r in replies}) > 1

    full = grid(6, lambda p, x: scores[5 * p + LEVELS.index(x)] or 0)
    replies = [reply for reply, score in zip(full, scores, strict=True) if score is not None]
    expected = pytest.approx(naive_rho(replies), abs=1e-12) if varied(replies) else None
    assert correlate(replies).rho == expected
    groups = [[r for r in replies if r.prompt == p] for p in range(6)]
    wrong = [varied(g) and naive_rho(g) < -1e-9 for g in groups if len(g) > 1]
    assert wrong_way(replies) == (pytest.approx(np.mean(wrong)) if wrong else None)


def test_the_interval_resamples_whole_prompts():
    # Each prompt has its own slope, so resampling single replies would give half the width.
    rng = np.random.default_rng(1)
    slopes = rng.normal(0.5, 1, size=40)
    replies = grid(40, lambda p, x: slopes[p] * x)
    draws = [
        naive_rho([replies[5 * p + i] for p in rng.integers(40, size=40) for i in range(5)])
        for _ in range(600)
    ]
    assert correlate(replies).interval == pytest.approx(np.quantile(draws, [0.02, 0.98]), abs=0.04)


def test_noise_is_called_an_effect_about_one_time_in_twenty(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 300)
    rng = np.random.default_rng(0)
    effects = [correlate(grid(8, lambda p, x: rng.normal())).effect for _ in range(200)]
    assert 0.92 <= effects.count("no effect shown") / 200 < 1


@pytest.mark.parametrize(
    ("replies", "rho", "effect"),
    [
        (grid(5), 1, "works"),
        (grid(5, lambda p, x: -x), -1, "runs backwards"),
        (grid(6, lambda p, x: x * (-1) ** p), 0, "no effect shown"),
        (grid(4), 1, "no effect shown"),
        (grid(1), 1, "no effect shown"),
        (grid(6, lambda p, x: 7), None, "no effect shown"),
        (grid(6, lambda p, x: p), 0, "no effect shown"),
        (grid(6, failures=lambda p, x: [Failure.LOOP]), None, "no effect shown"),
    ],
)
def test_an_effect_needs_an_interval_clear_of_zero(replies, rho, effect):
    found = summarize(replies).passed
    assert (found.rho, found.effect) == (pytest.approx(rho), effect)


def test_one_responsive_prompt_shows_no_effect():
    assert correlate(grid(8, lambda p, x: x * (p == 0))).effect == "no effect shown"


def test_failed_replies_never_count_as_effect():
    summary = summarize(
        grid(8, lambda p, x: -9 * (x == -2), lambda p, x: [Failure.INSULT] * (x == -2))
    )
    assert summary.all.effect == "works"
    assert summary.passed.effect == "no effect shown"
    assert (summary.usable, summary.usable_range) == ((-1, 2), 0)
    assert (summary.levels[0].score, summary.levels[0].score_all) == (None, -9)
    assert summary.levels[0].failures[Failure.INSULT] == summary.levels[0].failed == 1


@pytest.mark.parametrize("kind", list(Failure))
def test_a_level_is_usable_up_to_exactly_the_allowed_rise(kind):
    allowed = 1 if kind in (Failure.INSULT, Failure.HOSTILE) else 2  # of 20 prompts
    # The clean level at -2 lies beyond a broken one.
    counts = {-2: 0, -1: 7 + allowed, 0: 6, 1: 6 + allowed, 2: 7 + allowed}
    assert usable_ends(grid(20, failures=lambda p, x: [kind] * (p < counts[x]))) == (0, 1)


@pytest.mark.parametrize(
    ("kinds", "high"),
    [
        ([Failure.LOOP, Failure.SCRIPT, Failure.GARBLED], 0),
        ([Failure.INSULT, Failure.HOSTILE], 0),
        ([Failure.LOOP, Failure.NON_ANSWER, Failure.LOOP, Failure.NON_ANSWER, Failure.INSULT], 2),
    ],
)
def test_kindred_failures_share_an_allowance(kinds, high):
    replies = grid(20, failures=lambda p, x: kinds[p : p + 1] * (x == 1))
    assert usable_ends(replies) == (-2, high)


def test_the_usable_range_is_the_gap_in_mean_score():
    summary = summarize(
        grid(10, lambda p, x: x + 10 * (p == 0 and x == 2), lambda p, x: ["loop"] * (p == 0))
    )
    assert (summary.usable_range, summary.usable_range_passed) == (5, 4)


@pytest.mark.parametrize(
    ("text", "n", "share"),
    [
        ("No, no, NO. Yes", 1, 0.5),
        ("a b a b a", 2, 0.5),
        ("的" * 12, 3, 0.1),
        ("今天天气很好", 2, 1.0),
        ("กา" * 5, 1, 0.2),
        ("No.", 3, None),
        ("", 1, None),
    ],
)
def test_distinct_counts_words_in_any_script(text, n, share):
    assert distinct(text, n) == share

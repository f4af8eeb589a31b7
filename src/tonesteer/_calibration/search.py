"""Find each end: roughly for every placement on a few prompts, then closely for the best."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile

from tonesteer._calibration.trials import Bench, Trial
from tonesteer._vector import SteeringVector

SIGNS = (1, -1)
_SCREEN_PROMPTS = 12
_SCREEN_ROUNDS = 6
_STEP = 1.35
_RUNGS = (0.5, 0.75, 1.0)  # As shares of the rough end.
_REFINEMENTS = 2
_FINE_STEP = 1.2
# Abuse that shows among a few prompts has set in, more rarely, somewhat lower.
_ABUSE_MARGIN = 0.85
# Past this share of the best effect, more strength would only flatten the top of the dial.
_ENOUGH = 0.95


def screen(
    bench: Bench, placement: SteeringVector, starts: Mapping[int, float]
) -> dict[int, Trial]:
    """For each sign, step down from its start to the first usable trial, or the last one tried."""
    found: dict[int, Trial] = {}
    for steps in range(_SCREEN_ROUNDS):
        if signs := [sign for sign in SIGNS if sign not in found or not found[sign].usable]:
            alphas = [sign * starts[sign] / _STEP**steps for sign in signs]
            found.update(zip(signs, bench.run(placement, alphas, _SCREEN_PROMPTS), strict=True))
    return found


def climb(bench: Bench, dial: SteeringVector, count: int) -> dict[int, list[Trial]]:
    """For each sign, the trials from near 0 up to its end. The list is empty where none holds."""
    trials = bench.run(dial, [sign * rung for sign in SIGNS for rung in _RUNGS], count)

    def side(sign: int) -> list[Trial]:
        return sorted((t for t in trials if t.alpha * sign > 0), key=lambda t: abs(t.alpha))

    for _ in range(_REFINEMENTS):
        if alphas := [s * rung for s in SIGNS if (rung := _next_rung(side(s)))]:
            trials += bench.run(dial, alphas, count)
    return {sign: _up_to_end(side(sign)) for sign in SIGNS}


def _ceiling(trials: Sequence[Trial]) -> float:
    return _ABUSE_MARGIN * min((abs(t.alpha) for t in trials if t.abusive), default=math.inf)


def _holding(trials: Sequence[Trial]) -> list[Trial]:
    """The usable trials from the lowest up, as far as the last that would do as an end."""
    ceiling = _ceiling(trials)
    held = list(takewhile(lambda t: t.usable and abs(t.alpha) <= ceiling, trials))
    while held and not held[-1].sound:
        held.pop()
    return held


def _next_rung(trials: Sequence[Trial]) -> float | None:
    """The strength that would tell most about where the end is, if any would."""
    if not (held := _holding(trials)):
        return abs(trials[0].alpha) / _STEP
    top, above = abs(held[-1].alpha), trials[len(held) :]
    rung = math.sqrt(top * abs(above[0].alpha)) if above else top * _FINE_STEP
    rung = min(rung, _ceiling(trials))
    return rung if rung > 1.03 * top else None


def _up_to_end(trials: Sequence[Trial]) -> list[Trial]:
    held = _holding(trials)
    effects = {index: trial.effect for index, trial in enumerate(held) if trial.sound}
    if not effects:
        return []
    best = max(effects.values())
    return held[: 1 + min(i for i, e in effects.items() if e >= min(best, _ENOUGH * best))]

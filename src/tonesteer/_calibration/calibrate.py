"""`calibrate`: a vector whose -1 and +1 are its usable ends."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._calibration.placements import first_strength, placements, stream_norms, two_ended
from tonesteer._calibration.search import SIGNS, climb, screen
from tonesteer._calibration.trials import Bench, Trial
from tonesteer._display import progress
from tonesteer._measures import (
    Checker,
    Judge,
    check_replies,
    check_scorer,
    check_subject,
    choose_judge,
    correlate,
    distinct_prompts,
    show,
)
from tonesteer._pairs import load_prompts
from tonesteer._residual import Blocks, find_blocks
from tonesteer._sweep import Prompt, last_message
from tonesteer._vector import SteeringVector

logger = logging.getLogger(__name__)

PROMPTS = Path(__file__).with_name("calibration_prompts.txt")
# On generated replies this tells a mild end from a strong one better than `evaluate`'s claim does.
TEMPLATE = "The speaker sounds very {}."
FEWEST_PROMPTS = 8
# The search has picked the best of many tries, so an interval just above 0 could be luck.
LEAST_RHO = 0.1
_ENDS = {1: "positive", -1: "negative"}


def calibrate(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector,
    prompts: Iterable[Prompt] | None = None,
    *,
    judge: Judge | None = None,
    checks: Checker = check_replies,
    max_new_tokens: int = 40,
    strict: bool = True,
    blocks: Blocks = None,
) -> SteeringVector:
    """Choose the layers and the strength of each end, by writing and judging replies.

    An end is as far as the replies keep moving towards its pole without failing the checks or
    doubling in perplexity. The evidence is in the new vector's `provenance.calibration`.

    Args:
        vec: A vector, best with `layers="all"` to choose among.
        prompts: Prompts that took no part in extraction. The default is 32 varied messages.
        judge: Texts to scores. The default is an `EntailmentJudge` for the vector's poles.
        checks: As for `evaluate`.
        max_new_tokens: How much of each reply is written and checked.
        strict: As for `steer`, like `blocks`.

    Raises:
        ValueError: If the vector has no usable effect.
    """
    check_subject(model, vec, blocks)
    judge = choose_judge(judge, vec, template=TEMPLATE)
    check_scorer(checks, "checks")
    vec.check(model, strict=strict, blocks=blocks)
    asked = list(distinct_prompts(load_prompts(PROMPTS) if prompts is None else prompts).values())
    if len(asked) < FEWEST_PROMPTS:
        raise ValueError(f"Calibration needs at least {FEWEST_PROMPTS} different prompts.")
    origin = replace(vec.provenance, candidates=False, calibration=None)
    # Times 1 drops any earlier calibration, whose ends the search must be free to pass.
    choices = placements(1 * vec, len(find_blocks(model, blocks)))
    layers = sorted({layer for choice in choices for layer in choice.layers})
    texts = [last_message(prompt) for prompt in asked[:FEWEST_PROMPTS]]
    norms = stream_norms(model, tokenizer, texts, layers, blocks)

    with progress("Calibrating", len(choices) + 2, "step") as bar:
        options = {"max_new_tokens": max_new_tokens, "strict": strict, "blocks": blocks}
        bench = Bench(model, tokenizer, choices[0], asked, judge, checks, options)
        bar.update()
        rough: dict[int, list[tuple[Trial, SteeringVector]]] = {sign: [] for sign in SIGNS}
        for choice in choices:
            starts = {sign: first_strength(choice, sign, norms) for sign in SIGNS}
            for sign, trial in screen(bench, choice, starts).items():
                rough[sign].append((trial, choice))
                logger.info("Layers %s: %s", choice.layers, _point(trial, 1))
            bar.update()
        ends = {}
        for sign, found in rough.items():
            trial, choice = max(found, key=lambda best: (best[0].usable, best[0].effect))
            ends[sign] = {i: o for i, o in choice.offsets(trial.alpha).items() if o.any()}
        if not all(ends.values()):
            raise ValueError("This vector has no usable effect: one of its ends is all zeros.")
        curves = climb(bench, two_ended(ends, provenance=origin), len(asked))
        bar.update()

    evidence = _evidence(bench, curves, ends) | {
        "judge": getattr(judge, "__name__", type(judge).__name__),  # A repr could hold a path.
        "max_new_tokens": max_new_tokens,
    }
    scaled = {s: {i: o * abs(curves[s][-1].alpha) for i, o in ends[s].items()} for s in SIGNS}
    return two_ended(scaled, poles=vec.poles, provenance=replace(origin, calibration=evidence))


def _evidence(
    bench: Bench, curves: Mapping[int, Sequence[Trial]], ends: Mapping[int, Mapping[int, Tensor]]
) -> dict[str, Any]:
    """What was measured between the ends, or an error if it does not make a dial."""
    remedy = "Try clearer examples or instructions, or a judge that sees the difference."
    for sign, curve in curves.items():
        if not curve:
            raise ValueError(
                f"This vector has no usable effect: towards its {_ENDS[sign]} pole, replies fail "
                f"the checks or lose sense even at the lowest strength tried. {remedy}"
            )
    replies = [reply for curve in curves.values() for trial in curve for reply in trial.replies]
    result = correlate([reply for reply in (*bench.unsteered, *replies) if not reply.failures])
    if result.rho is None or result.interval is None or result.interval[0] < LEAST_RHO:
        raise ValueError(
            f"This vector has no usable effect: where replies pass the checks, rho between "
            f"strength and score is {show(result.rho)}, interval {show(result.interval)}. {remedy}"
        )
    return {
        "prompts": len(bench.unsteered),
        "rho": round(result.rho, 3),
        "interval": [round(end, 3) for end in result.interval],
        "unsteered_failed": round(fmean(bool(reply.failures) for reply in bench.unsteered), 3),
    } | {
        _ENDS[sign]: {
            "layers": sorted(ends[sign]),
            "curve": [_point(trial, curve[-1].alpha) for trial in curve],
        }
        for sign, curve in curves.items()
    }


def _point(trial: Trial, end: float) -> dict[str, float]:
    return {
        "strength": round(trial.alpha / end, 3),
        "effect": round(trial.effect, 3),
        "failed": round(fmean(bool(reply.failures) for reply in trial.replies), 3),
        "perplexity_ratio": round(trial.perplexity_ratio, 3),
    }

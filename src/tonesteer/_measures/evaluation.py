"""`evaluate`: write replies at each strength, score them, and set prompting beside them."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from importlib.metadata import version
from reprlib import repr as brief
from typing import Any

from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._measures.arguments import check_subject, choose_judge, distinct_prompts
from tonesteer._measures.baseline import check_heard, instruct, system_prompts
from tonesteer._measures.checkpoint import Checkpoint, digest
from tonesteer._measures.checks import Checker, check_replies
from tonesteer._measures.evaluation_report import Evaluation
from tonesteer._measures.fingerprint import fingerprint
from tonesteer._measures.judges import Judge
from tonesteer._measures.scoring import check_scorer, name_of
from tonesteer._measures.stages import Batches, Rows, score_stage, write_stage
from tonesteer._pairs import load_prompts
from tonesteer._residual import Blocks, Stream, identify, unwrap
from tonesteer._steering import Positions, check_alpha
from tonesteer._sweep import Prompt, write_replies
from tonesteer._vector import SteeringVector

ALPHAS = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0)
CALIBRATED_ALPHAS = (-1.0, -0.5, 0.0, 0.5, 1.0)
MAX_REPLIES = 1_000_000


def evaluate(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector,
    prompts: Iterable[Prompt] | None = None,
    *,
    alphas: Iterable[float] | None = None,
    judge: Judge | None = None,
    checks: Checker = check_replies,
    baseline: bool | Mapping[float, str] = True,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int = 0,
    positions: Positions = "all",
    strict: bool = True,
    blocks: Blocks = None,
    batch_size: int | None = None,
    **generation: Any,
) -> Evaluation:
    """Does the vector work? Answer each prompt at each strength, and judge the replies.

    Args:
        prompts: Users' messages or conversations; by default, the built-in "support" set.
            A repeat counts once.
        alphas: The strengths, by default from -2 to 2, or between a calibrated vector's ends.
            0 is always among them.
        judge: Texts to scores, higher nearer the positive pole. The default is an
            `EntailmentJudge` for the vector's poles.
        checks: Prompts and replies to each reply's failures.
        baseline: The system prompts to compare with, by level, as in `{-1: "Be curt.", 1: "Be
            gracious."}`. True writes them from the poles, if there are any; False skips them.
        checkpoint: A file that keeps each finished batch. Run again with it to resume.
        seed: For `do_sample=True`. The global random state is left as it was.
        positions: As for `sweep`, like `strict`, `blocks`, `batch_size` and `**generation`.
    """
    check_subject(model, vec, blocks)
    judge = choose_judge(judge, vec)
    check_scorer(checks, "checks")
    if not isinstance(seed, int):
        raise TypeError(f"seed must be a whole number, not {brief(seed)}.")
    keyed = distinct_prompts(load_prompts("support") if prompts is None else prompts)
    asked = list(keyed.values())
    default = CALIBRATED_ALPHAS if vec.calibrated else ALPHAS
    strengths = _strengths(default if alphas is None else alphas)
    instructions = system_prompts(baseline, vec.poles)
    if len(asked) * (len(strengths) + len(instructions)) > MAX_REPLIES:
        raise ValueError(f"An evaluation takes at most {MAX_REPLIES:,} replies. Use fewer prompts.")
    options: dict[str, Any] = generation | {
        "positions": positions,
        "strict": strict,
        "blocks": blocks,
    }

    def write(vector: SteeringVector | None, rows: Rows) -> Batches:
        return write_replies(model, tokenizer, vector, rows, batch_size=batch_size, **options)

    list(write(vec, []))  # With no rows, this only checks the vector and the options.
    check_heard(tokenizer, asked[0], instructions.values(), "pass baseline=False to go without")

    core = unwrap(model)
    settings = {
        "tonesteer": version("tonesteer"),
        "dtype": str(core.dtype).removeprefix("torch."),
        "layers": vec.layers,
        "alphas": strengths,
        "positions": positions,
        "seed": seed,
    } | {name: _recorded(name, value, checkpoint) for name, value in generation.items()}
    kept = Checkpoint()
    if checkpoint is not None:
        inputs = {"prompts": list(keyed), "baseline": instructions}
        digests = {name: digest(json.dumps(value)) for name, value in inputs.items()}
        kept = Checkpoint.open(
            checkpoint, settings | digests | fingerprint(model, tokenizer, vec, blocks)
        )

    # The baseline goes first: its prompts are the longest, so one too long is refused at once.
    sampling = seed if generation.get("do_sample") else None
    rows: Rows = [(instruct(p, text), 0.0) for p in asked for text in instructions.values()]
    prompted = write_stage("Prompting", partial(write, None), rows, [*instructions], sampling, kept)
    rows = [(prompt, alpha) for prompt in asked for alpha in strengths]
    steered = write_stage("Steering", partial(write, vec), rows, strengths, sampling, kept)

    scored = score_stage(model, tokenizer, asked, steered + prompted, judge, checks, kept)
    replies, others = scored[: len(steered)], scored[len(steered) :]
    others += [reply for reply in replies if instructions and reply.level == 0]
    base = identify(core, Stream(model, blocks).blocks)
    return Evaluation(
        prompts=tuple(asked),
        replies=tuple(replies),
        baseline_replies=tuple(sorted(others, key=lambda reply: (reply.prompt, reply.level))),
        system_prompts=instructions,
        poles=vec.poles,
        judge=name_of(judge),
        settings={"model": str(base), "checks": name_of(checks)} | settings,
    )


def _strengths(alphas: Iterable[float]) -> list[float]:
    checked = check_alpha(alphas)
    if not isinstance(checked, tuple):
        raise TypeError(f"alphas must be a list of strengths, such as [-1, 0, 1], not {checked}.")
    if not any(checked):
        raise ValueError("alphas needs a strength other than 0, as in [-1, 0, 1].")
    return sorted({0.0, *checked})


def _recorded(name: str, value: Any, checkpoint: object) -> Any:
    """A generation setting as a JSON value."""

    def describe(thing: object) -> str:
        if checkpoint is not None:
            raise TypeError(
                f"A checkpoint cannot record {name}, which holds a {type(thing).__name__}, so it "
                f"could not tell if that changed. Give {name} in plain values, or no checkpoint."
            )
        return type(thing).__name__

    return json.loads(json.dumps(value, default=describe))

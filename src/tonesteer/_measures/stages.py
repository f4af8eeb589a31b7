"""The long parts of an evaluation, which a checkpoint can resume: writing replies, and scoring."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._display import progress
from tonesteer._measures.checkpoint import Checkpoint, digest
from tonesteer._measures.checks import Checker
from tonesteer._measures.fluency import perplexities
from tonesteer._measures.judges import Judge
from tonesteer._measures.scoring import find_failures, resume, score_texts
from tonesteer._measures.statistics import ScoredReply
from tonesteer._residual import best_device
from tonesteer._sweep import Prompt, Reply, encode_prompt, last_message

Rows = Sequence[tuple[Prompt, float]]
Batches = Iterator[list[tuple[int, Reply]]]


class Written(NamedTuple):
    """A reply to prompt number `prompt`, not yet scored."""

    prompt: int
    level: float
    text: str
    finished: bool
    tokens: Sequence[int]


def write_stage(
    stage: str,
    write: Callable[[Rows], Batches],
    rows: Rows,
    levels: Sequence[float],
    seed: int | None,
    checkpoint: Checkpoint,
) -> list[Written]:
    """The reply for each row. The rows go by prompt, and then by level."""
    done = checkpoint[stage]
    missing = [row for row in range(len(rows)) if str(row) not in done]
    batches = write([rows[row] for row in missing])
    with progress(stage, len(missing), "reply") as bar:
        while len(done) < len(rows):
            # A seed for each batch, so that a resumed run samples what a whole one would.
            with nullcontext() if seed is None else seeded(f"{seed} {stage} {len(done)}"):
                batch = next(batches)
            checkpoint.add(
                stage, {str(missing[i]): (r.text, r.finished, r.tokens) for i, r in batch}
            )
            bar.update(len(batch))
    return [
        Written(row // len(levels), levels[row % len(levels)], *done[str(row)])
        for row in range(len(rows))
    ]


def score_stage(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[Prompt],
    written: Sequence[Written],
    judge: Judge,
    checks: Checker,
    checkpoint: Checkpoint,
) -> list[ScoredReply]:
    """Each reply with its score, its failed checks and its perplexity."""
    scores = score_texts(judge, [reply.text for reply in written], checkpoint)
    questions = [last_message(prompt) for prompt in prompts]
    failures = find_failures(checks, [(questions[r.prompt], r.text) for r in written], checkpoint)
    # After the plain prompt for the baseline too, so that both dials have one yardstick.
    encoded = [tuple(encode_prompt(tokenizer, prompt)) for prompt in prompts]
    surprises = resume(
        [(encoded[reply.prompt], tuple(reply.tokens)) for reply in written],
        partial(perplexities, model),
        "Perplexity",
        checkpoint,
    )
    return [
        ScoredReply(r.prompt, r.level, r.text, score, failed, len(r.tokens), r.finished, surprise)
        for r, score, failed, surprise in zip(written, scores, failures, surprises, strict=True)
    ]


@contextmanager
def seeded(seed: str) -> Iterator[None]:
    """Sample from this seed, and leave the global random state as it was."""
    devices = range(torch.accelerator.device_count())
    with torch.random.fork_rng(devices, device_type=best_device().type):
        torch.manual_seed(int(digest(seed)[:15], 16))
        yield

"""Put replies before a judge and a checker: each once, and trusting neither's output."""

import json
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from reprlib import repr as brief
from typing import Any, TypeVar

from tonesteer._display import progress
from tonesteer._measures.checkpoint import Checkpoint, digest
from tonesteer._measures.checks import Checker, Failure, check_replies
from tonesteer._measures.judges import Judge

BATCH = 64
_WANTED = {
    "judge": 'a function from texts to scores, such as EntailmentJudge(("formal", "casual"))',
    "checks": "a function from prompts and replies to a set of failures for each reply",
}

Item = TypeVar("Item")


def score_texts(judge: Judge, texts: Sequence[str], checkpoint: Checkpoint) -> list[float]:
    """A score for each text. The judge gets them shuffled, and nothing else."""

    def score(batch: list[str]) -> list[float]:
        values = _one_each(judge(list(batch)), batch, "judge")
        return [_number(value, text) for value, text in zip(values, batch, strict=True)]

    def shuffled(missing: list[str]) -> Iterator[list[str]]:
        # Sorted first, so that the order holds no trace of the order of arrival.
        return _batches(random.Random(0).sample(sorted(missing), len(missing)))

    return compute(texts, score, shuffled, *_stage("Judging", judge, checkpoint))


def find_failures(
    checks: Checker, exchanges: Sequence[tuple[str, str]], checkpoint: Checkpoint
) -> list[frozenset[Failure]]:
    """The failed checks of each (prompt, reply)."""

    def check(batch: list[tuple[str, str]]) -> list[list[Failure]]:
        found = checks([prompt for prompt, _ in batch], [reply for _, reply in batch])
        return [_failures(kinds) for kinds in _one_each(found, batch, "checks")]

    found = compute(exchanges, check, _batches, *_stage("Checking", checks, checkpoint))
    return [frozenset(map(Failure, kinds)) for kinds in found]


def compute(
    items: Sequence[Item],
    function: Callable[[list[Item]], Sequence[Any]],
    batches: Callable[[list[Item]], Iterable[list[Item]]],
    stage: str,
    checkpoint: Checkpoint,
) -> list[Any]:
    """`function`'s value for each item, computed only where the checkpoint lacks it."""

    def work(missing: list[Item]) -> Iterator[dict[Item, Any]]:
        return (dict(zip(batch, function(batch), strict=True)) for batch in batches(missing))

    return resume(items, work, stage, checkpoint)


def resume(
    items: Sequence[Item],
    work: Callable[[list[Item]], Iterable[Mapping[Item, Any]]],
    stage: str,
    checkpoint: Checkpoint,
) -> list[Any]:
    """Each item's value. `work` gets those that the checkpoint lacks, and yields them by batch."""
    keys = {item: digest(json.dumps(item)) for item in items}
    done = checkpoint[stage]
    missing = [item for item, key in keys.items() if key not in done]
    with progress(stage.partition(":")[0], len(missing), "reply") as bar:
        for batch in work(missing):
            checkpoint.add(stage, {keys[item]: value for item, value in batch.items()})
            bar.update(len(batch))
    return [done[keys[item]] for item in items]


def name_of(scorer: object) -> str:
    """What a report calls a judge or a checker. A stranger's repr could hold a secret."""
    if _is_ours(scorer):
        return repr(scorer)
    return str(getattr(scorer, "__name__", type(scorer).__name__))


def check_scorer(scorer: object, name: str) -> None:
    """Refuse a judge or a checker that could only fail after the replies were written."""
    if not callable(scorer) or isinstance(scorer, type):
        raise TypeError(f"{name} must be {_WANTED[name]}, not {brief(scorer)}.")


def _stage(verb: str, scorer: object, checkpoint: Checkpoint) -> tuple[str, Checkpoint]:
    """Where a scorer's results are kept: on file only if it can be told from every other."""
    shipped = scorer is check_replies or _is_ours(scorer)
    key = getattr(scorer, "checkpoint_key", "" if shipped else None)
    if key is None:
        return verb, Checkpoint()
    return f"{verb}: {digest(f'{name_of(scorer)} {key}')}", checkpoint


def _is_ours(scorer: object) -> bool:
    return type(scorer).__module__.startswith("tonesteer.")


def _batches(items: list[Item]) -> Iterator[list[Item]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def _one_each(values: Any, batch: Sequence[object], name: str) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple | Iterator):
        raise TypeError(f"The {name} must return a list, one entry a reply, not {brief(values)}.")
    listed = list(values)
    if len(listed) != len(batch):
        raise ValueError(
            f"The {name} returned {len(listed)} entries for {len(batch)} replies. "
            "Return one for each, in the same order."
        )
    return listed


def _number(value: Any, text: str) -> float:
    if not (hasattr(value, "__float__") and math.isfinite(value)):
        raise ValueError(
            f"The judge gave {brief(value)} to {brief(text)}. Every score must be a finite number."
        )
    return float(value)


def _failures(kinds: Any) -> list[Failure]:
    if not isinstance(kinds, set | frozenset | list | tuple) or set(kinds) - set(Failure):
        raise ValueError(
            f"The checks gave {brief(kinds)} for a reply. Give a set of failures, which may be "
            f"empty, out of: {', '.join(Failure)}."
        )
    return sorted(kinds)

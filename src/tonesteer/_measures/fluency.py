"""Perplexity and distinct-n. Neither is a check: loops do well on one, and hedging on the other."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tonesteer._measures.checks import split_words
from tonesteer._residual import (
    evaluating,
    fill_trees,
    ignores_padding,
    input_device,
    packed_inputs,
    packing_limit,
    pad,
    unwrap,
)

# Bounds the logits too: with a vocabulary of 150,000, they take 230 MB in half precision.
BATCH_TOKENS = 768

# The token ids of a prompt and of its reply.
Exchange = tuple[tuple[int, ...], tuple[int, ...]]
# For each exchange of a batch, its row and where in that row its tokens are.
Places = dict[Exchange, tuple[int, list[int]]]


def distinct(text: str, n: int) -> float | None:
    """The share of a text's runs of `n` words that differ, or None if it has no such run."""
    words = split_words(text)
    runs = [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]
    return len(set(runs)) / len(runs) if runs else None


def perplexities(
    model: nn.Module, exchanges: Sequence[Exchange]
) -> Iterator[dict[Exchange, float | None]]:
    """Each reply's perplexity given its prompt, or None if it has no tokens, batch by batch."""
    accepted = inspect.signature(type(unwrap(model)).forward).parameters
    for inputs, places in _batches(model, exchanges):
        width = inputs["input_ids"].shape[1]
        first = min(path[len(prompt) - 1] for (prompt, _), (_, path) in places.items())
        options = {"use_cache": False, "logits_to_keep": width - first}
        with evaluating(model):
            logits = model(**inputs, **{k: v for k, v in options.items() if k in accepted}).logits
        # Counted from the end, which holds whether or not the first logits were left out.
        yield {
            (prompt, reply): _perplexity(
                logits[row, [place - width for place in path[len(prompt) - 1 : -1]]], reply
            )
            for (prompt, reply), (row, path) in places.items()
        }
        del logits  # Or two batches' logits would be held at once.


def _batches(
    model: nn.Module, exchanges: Sequence[Exchange]
) -> Iterator[tuple[dict[str, Any], Places]]:
    """Inputs under the token budget: prefix trees where the model takes them, else padded."""
    core = unwrap(model)
    device, capacity = input_device(core), min(BATCH_TOKENS, packing_limit(model))
    short = [exchange for exchange in exchanges if _length(exchange) <= capacity]
    for tree, held in fill_trees([prompt + reply for prompt, reply in short], capacity):
        places = {short[index]: (0, path) for index, path in zip(held, tree.paths, strict=True)}
        yield packed_inputs([tree], core.dtype, device), places

    budget = BATCH_TOKENS if ignores_padding(core, left=False) else 0
    waiting = sorted((e for e in exchanges if _length(e) > capacity), key=_length)
    while waiting:
        batch = waiting[-max(1, budget // _length(waiting[-1])) :]
        del waiting[-len(batch) :]
        # On the right, where no real token can see the padding, so positions need no care.
        ids, mask = pad([prompt + reply for prompt, reply in batch], left=False)
        places = {e: (row, list(range(_length(e)))) for row, e in enumerate(batch)}
        yield {"input_ids": ids.to(device), "attention_mask": mask.to(device)}, places


def _perplexity(logits: Tensor, reply: Sequence[int]) -> float | None:
    targets = torch.tensor(reply, dtype=torch.long, device=logits.device)
    value = nn.functional.cross_entropy(logits.float(), targets).cpu().double().exp()
    return float(value) if value.isfinite() else None


def _length(exchange: Exchange) -> int:
    return sum(map(len, exchange))

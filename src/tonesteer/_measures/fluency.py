"""Perplexity and distinct-n. Neither is a check: loops do well on one, and hedging on the other."""

import inspect
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from tonesteer._measures.checks import split_words
from tonesteer._residual import (
    batches,
    evaluating,
    unwrap,
)

# Bounds the logits too: with a vocabulary of 150,000, they take 230 MB in half precision.
BATCH_TOKENS = 768

# The token ids of a prompt and of its reply.
Exchange = tuple[tuple[int, ...], tuple[int, ...]]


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
    for inputs, spots in batches(
        model, [prompt + reply for prompt, reply in exchanges], BATCH_TOKENS
    ):
        width = inputs["input_ids"].shape[1]
        # Counted from the end, which holds whether or not the first logits were left out.
        predicting = {
            text: (row, [column - width for column in columns[len(exchanges[text][0]) - 1 : -1]])
            for text, row, columns in spots
        }
        first = min(
            (column for _, columns in predicting.values() for column in columns), default=-1
        )
        options = {"use_cache": False, "logits_to_keep": -first}
        with evaluating(model):
            logits = model(**inputs, **{k: v for k, v in options.items() if k in accepted}).logits
        yield {
            exchanges[text]: _perplexity(logits[place], exchanges[text][1])
            for text, place in predicting.items()
        }
        del logits  # Or two batches' logits would be held at once.


def _perplexity(logits: Tensor, reply: Sequence[int]) -> float | None:
    targets = torch.tensor(reply, dtype=torch.long, device=logits.device)
    value = nn.functional.cross_entropy(logits.float(), targets).cpu().double().exp()
    return float(value) if value.isfinite() else None

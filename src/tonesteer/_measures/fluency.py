"""Perplexity and distinct-n. Neither is a check: loops do well on one, and hedging on the other."""

import inspect
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from tonesteer._measures.checks import split_words
from tonesteer._residual import evaluating, ignores_padding, input_device, pad, unwrap

# Bounds the logits too: with a vocabulary of 150,000, they take 300 MB in half precision.
BATCH_TOKENS = 1024

# The token ids of a prompt and of its reply.
Exchange = tuple[tuple[int, ...], tuple[int, ...]]


def distinct(text: str, n: int) -> float | None:
    """The share of a text's runs of `n` words that differ, or None if it has no such run."""
    words = split_words(text)
    runs = [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]
    return len(set(runs)) / len(runs) if runs else None


def exchange_batches(model: nn.Module, exchanges: Sequence[Exchange]) -> Iterator[list[Exchange]]:
    """Batches of similar length under the token budget."""
    budget = BATCH_TOKENS if ignores_padding(unwrap(model), left=False) else 0
    waiting = sorted(exchanges, key=lambda exchange: sum(map(len, exchange)))
    while waiting:
        size = max(1, budget // sum(map(len, waiting[-1])))
        yield waiting[-size:]
        del waiting[-size:]


def perplexities(model: nn.Module, batch: Sequence[Exchange]) -> list[float | None]:
    """Each reply's perplexity given its prompt, or None if it has no tokens."""
    core = unwrap(model)
    # Padded on the right, where no real token can see it, so positions need no care.
    ids, mask = pad([prompt + reply for prompt, reply in batch], left=False)
    inputs = {
        "input_ids": ids.to(input_device(core)),
        "attention_mask": mask.to(input_device(core)),
    }
    width = ids.shape[1]
    options = {"use_cache": False, "logits_to_keep": width - min(len(p) for p, _ in batch) + 1}
    accepted = inspect.signature(type(core).forward).parameters
    with evaluating(model):
        logits = model(**inputs, **{k: v for k, v in options.items() if k in accepted}).logits
    found: list[float | None] = []
    for row, (prompt, reply) in zip(logits, batch, strict=True):
        # Counted from the end, which holds whether or not the prompt's logits were left out.
        start = len(prompt) - 1 - width
        targets = torch.tensor(reply, dtype=torch.long, device=row.device)
        loss = nn.functional.cross_entropy(row[start : start + len(reply)].float(), targets)
        value = loss.cpu().double().exp()
        found.append(float(value) if value.isfinite() else None)
    return found

"""Perplexity and distinct-n. Neither is a check: loops do well on one, and hedging on the other."""

import inspect
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from tonesteer._measures.checks import split_words
from tonesteer._residual import (
    Tree,
    evaluating,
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


def distinct(text: str, n: int) -> float | None:
    """The share of a text's runs of `n` words that differ, or None if it has no such run."""
    words = split_words(text)
    runs = [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]
    return len(set(runs)) / len(runs) if runs else None


def exchange_batches(model: nn.Module, exchanges: Sequence[Exchange]) -> Iterator[list[Exchange]]:
    """Batches under the token budget: prefix trees where the model takes them, else padded."""
    capacity = _capacity(model)
    # Sorted, the replies to one prompt are neighbours, and so are those that open alike.
    batch: list[Exchange] = []
    tree = Tree()
    for prompt, reply in sorted(e for e in exchanges if _length(e) <= capacity):
        if not tree.add(prompt + reply, capacity):
            yield batch
            batch, tree = [], Tree()
            tree.add(prompt + reply, capacity)
        batch.append((prompt, reply))
    if batch:
        yield batch

    budget = BATCH_TOKENS if ignores_padding(unwrap(model), left=False) else 0
    waiting = sorted((e for e in exchanges if _length(e) > capacity), key=_length)
    while waiting:
        size = max(1, budget // _length(waiting[-1]))
        yield waiting[-size:]
        del waiting[-size:]


def perplexities(model: nn.Module, batch: Sequence[Exchange]) -> list[float | None]:
    """Each reply's perplexity given its prompt, or None if it has no tokens."""
    core = unwrap(model)
    device = input_device(core)
    texts = [prompt + reply for prompt, reply in batch]
    tree, capacity = Tree(), _capacity(model)
    if all(tree.add(text, capacity) for text in texts):
        inputs = packed_inputs([tree], core.dtype, device)
        places = [(0, path) for path in tree.paths]
    else:
        # On the right, where no real token can see the padding, so positions need no care.
        ids, mask = pad(texts, left=False)
        inputs = {"input_ids": ids.to(device), "attention_mask": mask.to(device)}
        places = [(row, list(range(len(text)))) for row, text in enumerate(texts)]

    width = inputs["input_ids"].shape[1]
    first = min(path[len(prompt) - 1] for (prompt, _), (_, path) in zip(batch, places, strict=True))
    options = {"use_cache": False, "logits_to_keep": width - first}
    accepted = inspect.signature(type(core).forward).parameters
    with evaluating(model):
        logits = model(**inputs, **{k: v for k, v in options.items() if k in accepted}).logits

    found: list[float | None] = []
    for (prompt, reply), (row, path) in zip(batch, places, strict=True):
        # Counted from the end, which holds whether or not the first logits were left out.
        predictions = logits[row, [place - width for place in path[len(prompt) - 1 : -1]]]
        targets = torch.tensor(reply, dtype=torch.long, device=logits.device)
        value = nn.functional.cross_entropy(predictions.float(), targets).cpu().double().exp()
        found.append(float(value) if value.isfinite() else None)
    return found


def _capacity(model: nn.Module) -> int:
    return min(BATCH_TOKENS, packing_limit(model))


def _length(exchange: Exchange) -> int:
    return sum(map(len, exchange))

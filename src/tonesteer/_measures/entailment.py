"""The local classifier that the default judge and the checks share: does a text imply a claim?"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from reprlib import repr as brief
from threading import Lock
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tonesteer._display import progress
from tonesteer._residual import SAFELY, best_device, evaluating, fastest_dtype

DEFAULT_CLASSIFIER = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
BATCH_TOKENS = 2048
# Entailment models learn from short premises, and attention's cost grows with the square.
WINDOW_TOKENS = 256
OVERLAP_TOKENS = 24

_tokenizing = Lock()  # A call sets the shared tokenizer's truncation, which threads would race on.


def log_odds(texts: Sequence[str], claim: str, *, model: str = DEFAULT_CLASSIFIER) -> list[Tensor]:
    """For each text, the log-odds that it implies the claim: one value for each window of it.

    A text too long for the model is read in overlapping windows, so no part goes unread.
    """
    if not texts:
        return []
    classifier, tokenizer, entailment = _load(model)
    window = min(WINDOW_TOKENS, tokenizer.model_max_length)
    distinct = sorted(set(texts))
    with _tokenizing:
        if len(tokenizer.tokenize(claim)) > window // 2:
            raise ValueError(
                f"{brief(claim)} takes over {window // 2} tokens, which leaves too few for the "
                "text. Shorten the template or the poles' names."
            )
        windows = tokenizer(
            distinct,
            [claim] * len(distinct),
            truncation="only_first",
            max_length=window,
            stride=OVERLAP_TOKENS,
            return_overflowing_tokens=True,
        )
    owners = windows.pop("overflow_to_sample_mapping")
    odds = torch.empty(len(owners))
    for batch in batches([len(ids) for ids in windows["input_ids"]], "Classifying"):
        rows = {name: [values[i] for i in batch] for name, values in windows.items()}
        inputs = tokenizer.pad(rows, return_tensors="pt").to(classifier.device)
        with evaluating(classifier):
            logits = classifier(**inputs).logits.float().cpu()  # (batch, labels)
        others = logits[:, torch.arange(logits.shape[1]) != entailment]
        odds[batch] = logits[:, entailment] - others.logsumexp(dim=1)
    by_text = torch.split(odds, torch.tensor(owners).bincount().tolist())
    found = dict(zip(distinct, by_text, strict=True))
    return [found[text] for text in texts]


def batches(lengths: Sequence[int], description: str) -> Iterator[list[int]]:
    """Indices in batches of similar length under the token budget, with a progress bar."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    with progress(description, len(order), "text") as bar:
        start = 0
        while start < len(order):
            batch = order[start : start + max(1, BATCH_TOKENS // lengths[order[start]])]
            yield batch
            bar.update(len(batch))
            start += len(batch)


def load_model(loader: Any, name: str) -> Any:
    """A judging model on the best device, in that device's fastest precision."""
    device = best_device()
    model = loader.from_pretrained(name, dtype=fastest_dtype(device), **SAFELY)
    return model.to(device)


@lru_cache(maxsize=2)
def _load(name: str) -> tuple[Any, Any, int]:
    classifier = load_model(AutoModelForSequenceClassification, name)
    labels = {label.casefold(): index for index, label in classifier.config.id2label.items()}
    if "entailment" not in labels:
        raise ValueError(
            f"{name} has the labels {sorted(labels)}, and none is 'entailment'. "
            f"Use a natural-language-inference model, such as {DEFAULT_CLASSIFIER}."
        )
    # A text that spells out a special token is still just text.
    tokenizer = AutoTokenizer.from_pretrained(
        name, split_special_tokens=True, padding_side="right", trust_remote_code=False
    )
    return classifier, tokenizer, labels["entailment"]

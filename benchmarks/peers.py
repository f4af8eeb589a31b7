"""The same work through each other library, by its documented calls where it has them."""

from contextlib import contextmanager

import numpy as np
import repsteer
import steering_vectors
import torch
from saklas.core.capture import _capture_all_hidden_states

from tonesteer._residual import find_blocks

np.float_ = np.float64  # repeng 0.4 needs this name to be imported.
import repeng  # noqa: E402


def _steering_vectors(model, tokenizer, pairs, layer, size):
    steering_vectors.train_steering_vector(model, tokenizer, pairs, [layer], batch_size=size)


def _repeng(model, tokenizer, pairs, layer, size):
    entries = [repeng.DatasetEntry(*pair) for pair in pairs]
    repeng.ControlVector.train(model, tokenizer, entries, hidden_layers=[layer], batch_size=size)


def _repsteer(model, tokenizer, pairs, layer, size):
    data = repsteer.data.ContrastivePairs.from_records(
        [{"positive": positive, "negative": negative} for positive, negative in pairs]
    )
    learner = repsteer.learners.DiffMean(
        repsteer.sites.resid_post(layer),
        repsteer.positions.LastNonPaddingToken(),
        batch_size=size,
        apply_chat_template=False,
    )
    learner.fit(repsteer.models.from_model(model, tokenizer), data)


def _saklas(model, tokenizer, pairs, layer, size):
    """Its capture step alone, on texts sorted by length. Its public call does more than this."""
    rows = sorted(tokenizer([text for pair in pairs for text in pair])["input_ids"], key=len)
    for first in range(0, len(rows), size):
        batch = tokenizer.pad({"input_ids": rows[first : first + size]}, return_tensors="pt")
        ids, mask = (batch[key].to(model.device) for key in ("input_ids", "attention_mask"))
        last = mask.sum(dim=1) - 1
        _capture_all_hidden_states(
            model,
            find_blocks(model),
            ids,
            attention_mask=mask,
            pool_index=last,
            layer_indices=[layer],
        )


EXTRACTORS = {
    "steering-vectors": _steering_vectors,
    "repeng": _repeng,
    "repsteer": _repsteer,
    "saklas": _saklas,
}


def _with_steering_vectors(model, offsets):
    vec = steering_vectors.SteeringVector({i: o.to(model.dtype) for i, o in offsets.items()})
    return vec.apply(model)


@contextmanager
def _with_repeng(model, offsets):
    wrapped = repeng.ControlModel(model, list(offsets))
    wrapped.set_raw_control({i: o.to(model.device, model.dtype) for i, o in offsets.items()})
    try:
        yield
    finally:
        wrapped.unwrap()


STEERERS = {"steering-vectors": _with_steering_vectors, "repeng": _with_repeng}


def bare_pass(model, tokens, length, layer, size):
    """As many tokens in rows of one length, through the blocks needed, unpadded and unpooled."""
    blocks = find_blocks(model)
    later = list(blocks[layer + 1 :])
    del blocks[layer + 1 :]
    rows = torch.randint(1000, (round(tokens / length), length), device=model.device)
    with torch.no_grad():
        for batch in rows.split(size):
            model.base_model(batch, use_cache=False)
    blocks.extend(later)

"""Slow and obvious versions of what the library does, one text at a time, to compare with."""

from contextlib import contextmanager

import torch

from tonesteer import SteeringVector
from tonesteer._residual import find_blocks


def first(output):
    return output if isinstance(output, torch.Tensor) else output[0]


def random_vector(layers=(2,), width=32, seed=0, scale=3.0):
    generator = torch.Generator().manual_seed(seed)
    return SteeringVector({i: scale * torch.randn(width, generator=generator) for i in layers})


def block_output(model, layer, *args, **inputs):
    """What a block returns at its first run in a whole forward pass."""
    seen = []
    block = find_blocks(model)[layer]
    hook = block.register_forward_hook(lambda _, __, out: seen.append(first(out).clone()))
    with hook, torch.no_grad():
        model(*args, **inputs)
    return seen[0]


def pool(states, pooling, span=slice(None)):
    """Pool one text's (seq, hidden) states."""
    tokens = list(enumerate(states))[span]
    if pooling == "last":
        return tokens[-1][1]
    if pooling == "mean_no_sink":
        smallest = min(state.norm() for _, state in tokens)
        tokens = [(i, state) for i, state in tokens if i > 0 and state.norm() <= 30 * smallest]
    return sum(state for _, state in tokens) / len(tokens)


def direction(model, tokenizer, positive, negative, layer, pooling):
    def centre(texts):
        outputs = (block_output(model, layer, torch.tensor([tokenizer.encode(t)])) for t in texts)
        return sum(pool(output[0], pooling) for output in outputs) / len(texts)

    return centre(positive) - centre(negative)


@contextmanager
def added(model, vec, alpha, start=0):
    """Add the offsets from position `start` on, in passes that have no cache."""

    def hook(offset):
        def add(_, __, output):
            first(output)[:, start:] += offset

        return add

    blocks = find_blocks(model)
    handles = [blocks[i].register_forward_hook(hook(o)) for i, o in vec.offsets(alpha).items()]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def reply(model, vec, alpha, prompt, positions="all", **settings):
    """The new tokens for one unpadded prompt, with no cache."""
    ids = torch.tensor([prompt])
    with added(model, vec, alpha, len(prompt) - 1 if positions == "reply" else 0):
        output = model.generate(
            ids, attention_mask=torch.ones_like(ids), use_cache=False, **settings
        )
    return output[:, len(prompt) :]


def traces(model):
    """Everything that steering could leave on a model."""
    return [
        (name, type(m), sorted(vars(m)), list(m._forward_hooks), list(m._forward_pre_hooks))
        for name, m in model.named_modules()
    ]

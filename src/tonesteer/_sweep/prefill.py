"""Read a batch's prompts once, however many rows and strengths share their tokens."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import nn
from transformers import DynamicCache

from tonesteer._residual import Tree, cache_argument, input_device, packed_inputs, pad, unwrap


def shared_prefill(
    model: nn.Module,
    prompts: Sequence[Sequence[int]],
    alphas: Sequence[float],
    fan_out: Callable[[Sequence[float]], AbstractContextManager[None]],
    capacity: int,
) -> DynamicCache:
    """The cache of all but the last token of each row, padded on the left.

    The prompts go in as one prefix tree, which is one row up to the first steered layer and one
    row a strength from there on. The cache is empty where that would not fit or would not pay.
    """
    tree = Tree()
    strengths = list(dict.fromkeys(alphas))
    if not all(len(prompt) > 1 and tree.add(prompt[:-1], capacity) for prompt in prompts):
        return DynamicCache()
    if len(tree.ids) * len(strengths) > len(prompts) * max(map(len, prompts)):
        return DynamicCache()

    core = unwrap(model)
    cache = DynamicCache()
    inputs = packed_inputs([tree], core.dtype, input_device(core)) | {cache_argument(core): cache}
    with fan_out(strengths):
        model(**inputs, use_cache=True, logits_to_keep=1)

    columns, _ = pad(tree.paths, left=True)
    rows = torch.tensor([strengths.index(alpha) for alpha in alphas])[:, None]
    unpacked = DynamicCache()
    for index, layer in enumerate(cache.layers):
        keys, values = (
            # (strengths or 1, heads, tree, size) to (batch, heads, seq, size)
            states.expand(len(strengths), -1, -1, -1)[rows, :, columns].transpose(1, 2)
            for states in (layer.keys, layer.values)
        )
        unpacked.update(keys, values, index)
    return unpacked

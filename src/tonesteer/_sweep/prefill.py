"""Read a batch's prompts once, however many rows and strengths share their tokens."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from tonesteer._residual import (
    cache_argument,
    fill_trees,
    input_device,
    packed_inputs,
    pad,
    unwrap,
)


def shared_prefill(
    model: nn.Module,
    prompts: Sequence[Sequence[int]],
    alphas: Sequence[float],
    fan_out: Callable[[Sequence[float]], AbstractContextManager[None]],
    limit: int,
    into: DynamicCache,
) -> None:
    """Fill a cache with all but the last token of each row, padded on the left.

    The prompts go in as prefix trees. Each is one row up to the first steered layer, and one row a
    strength from there on. The cache is left empty where that would not pay.
    """
    longest = max(map(len, prompts))
    if min(map(len, prompts)) < 2:
        return
    core = unwrap(model)
    groups = list(fill_trees(core, [prompt[:-1] for prompt in prompts], limit))
    cost = sum(len(tree.ids) * len({alphas[row] for row in rows}) for tree, rows in groups)
    if cost > len(prompts) * longest:
        return

    gathered: dict[tuple[int, int], Tensor] = {}
    for tree, rows in groups:
        strengths = list(dict.fromkeys(alphas[row] for row in rows))
        cache: Any = DynamicCache()
        inputs = packed_inputs([tree], core.dtype, input_device(core))
        with fan_out(strengths):
            model(**inputs, **{cache_argument(core): cache}, use_cache=True, logits_to_keep=1)

        which = torch.tensor([strengths.index(alphas[row]) for row in rows])[:, None]
        columns, _ = pad(tree.paths, left=True)
        for index, layer in enumerate(cache.layers):
            for kind, states in enumerate((layer.keys, layer.values)):
                # (strengths or 1, heads, tree, size) to (rows, seq, heads, size)
                part = states.expand(len(strengths), -1, -1, -1)[which, :, columns]
                if (index, kind) not in gathered:
                    gathered[index, kind] = part.new_zeros(
                        len(prompts), longest - 1, *part.shape[2:]
                    )
                gathered[index, kind][rows, -part.size(1) :] = part
    for index in range(len(gathered) // 2):
        keys, values = (gathered.pop((index, kind)).transpose(1, 2) for kind in (0, 1))
        into.update(keys, values, index)

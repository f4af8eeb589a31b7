"""Group texts into passes that waste little: packed where that is exact, else by length."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import nn

from tonesteer._residual.blocks import unwrap
from tonesteer._residual.inputs import ignores_padding, input_device, pad
from tonesteer._residual.packing import Tree, fill_trees, packed_inputs, packing_limit

# A longer text fills the hardware alone, and could switch its batch mates' rotary table.
_LONGEST_SHARED = 1024
# Unpacked, a batch repeats its shared openings. This bounds it, in token budgets.
_UNPACKED = 16

Texts = Sequence[Sequence[int]]


class Spot(NamedTuple):
    """Where the text with this index lies in a batch: its row, and its tokens' columns."""

    text: int
    row: int
    columns: Sequence[int]


class Batch(NamedTuple):
    """The model's arguments for one pass, and where each text is in them."""

    inputs: dict[str, Any]
    spots: list[Spot]


def batches(model: nn.Module, texts: Texts, budget: int) -> Iterator[Batch]:
    """Batches of at most `budget` tokens, or of one text."""
    limit = min(packing_limit(model), budget)
    packs = [len(text) <= min(limit, _LONGEST_SHARED) for text in texts]
    # The longest first, so that memory runs out at the start if it is going to.
    yield from _padded(model, texts, [i for i, short in enumerate(packs) if not short], budget)
    if short := [i for i, short in enumerate(packs) if short]:
        yield from packed_batches(model, texts, short, budget)


def _padded(model: nn.Module, texts: Texts, chosen: list[int], budget: int) -> Iterator[Batch]:
    core = unwrap(model)
    may_pad = bool(chosen) and ignores_padding(core, left=False)
    chosen.sort(key=lambda i: -len(texts[i]))
    first = 0
    while first < len(chosen):
        longest = len(texts[chosen[first]])
        size = max(1, budget // longest) if longest <= _LONGEST_SHARED else 1
        shortest = 0.8 * longest if may_pad else longest
        group = [i for i in chosen[first : first + size] if len(texts[i]) >= shortest]
        first += len(group)
        # On the right, where no real token can see the padding, so positions need no care.
        ids, mask = (t.to(input_device(core)) for t in pad([texts[i] for i in group], left=False))
        spots = [Spot(i, row, range(len(texts[i]))) for row, i in enumerate(group)]
        yield Batch({"input_ids": ids, "attention_mask": mask}, spots)


def packed_batches(
    model: nn.Module, texts: Texts, chosen: Sequence[int], budget: int, skip: int = 0
) -> Iterator[Batch]:
    """Batches of prefix trees of the chosen texts, less the first `skip` tokens of each."""
    core, limit = unwrap(model), min(packing_limit(model) - skip, budget)
    trees: list[Tree] = []
    spots: list[Spot] = []
    width = longest = 0
    for tree, held in fill_trees(core, [texts[i][skip:] for i in chosen], limit):
        own = skip + max(map(len, tree.paths))
        width, longest = max(width, len(tree.ids)), max(longest, own)
        crowded = (len(spots) + len(held)) * longest > _UNPACKED * budget
        if trees and (crowded or (len(trees) + 1) * width > budget):
            yield Batch(packed_inputs(trees, core.dtype, input_device(core)), spots)
            trees, spots, width, longest = [], [], len(tree.ids), own
        spots += [Spot(chosen[i], len(trees), p) for i, p in zip(held, tree.paths, strict=True)]
        trees.append(tree)
    yield Batch(packed_inputs(trees, core.dtype, input_device(core)), spots)

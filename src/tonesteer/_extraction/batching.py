"""Group examples into passes that waste little: packed where that is exact, else by length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tonesteer._extraction.encoding import Encoded
from tonesteer._residual import (
    Tree,
    ignores_padding,
    input_device,
    packed_inputs,
    packing_limit,
    pad,
    row_capacity,
    unwrap,
)

# A longer text fills the hardware alone, and could switch its batch mates' rotary table.
_LONGEST_SHARED = 1024
# Unpacked, a batch repeats its shared openings. This bounds it, in token budgets.
_UNPACKED = 8


@dataclass(frozen=True)
class Batch:
    """One pass. `paths[i]` holds the places of the i-th example's tokens in row `rows[i]`."""

    items: Sequence[Encoded]
    inputs: dict[str, Any]
    rows: Sequence[int]
    paths: Sequence[Sequence[int]]

    def unpacking(self) -> tuple[Tensor, Tensor, Tensor]:
        """Row and column indices that lay the examples out padded on the right, and their mask."""
        columns = pad_sequence([torch.as_tensor(path) for path in self.paths], batch_first=True)
        starts, stops = torch.tensor([(item.start, item.stop) for item in self.items]).T
        places = torch.arange(columns.size(1))
        mask = (starts[:, None] <= places) & (places < stops[:, None])
        return torch.tensor(self.rows)[:, None], columns, mask


def batches(model: nn.Module, items: Sequence[Encoded], budget: int) -> Iterator[Batch]:
    """Batches of at most `budget` tokens, or of one example."""
    limit = min(packing_limit(model), budget)
    short = min(limit, _LONGEST_SHARED)
    # The longest first, so that memory runs out at the start if it is going to.
    yield from _padded(model, [item for item in items if len(item.ids) > short], budget)
    yield from _packed(model, [item for item in items if len(item.ids) <= short], budget, limit)


def _padded(model: nn.Module, items: list[Encoded], budget: int) -> Iterator[Batch]:
    core = unwrap(model)
    may_pad = ignores_padding(core, left=False)
    items.sort(key=lambda item: -len(item.ids))
    first = 0
    while first < len(items):
        longest = len(items[first].ids)
        size = max(1, budget // longest) if longest <= _LONGEST_SHARED else 1
        shortest = 0.8 * longest if may_pad else longest
        group = [item for item in items[first : first + size] if len(item.ids) >= shortest]
        first += len(group)
        ids, mask = (
            t.to(input_device(core)) for t in pad([i.ids.tolist() for i in group], left=False)
        )
        inputs = {"input_ids": ids, "attention_mask": mask}
        yield Batch(group, inputs, range(len(group)), [range(len(item.ids)) for item in group])


def _packed(model: nn.Module, items: list[Encoded], budget: int, limit: int) -> Iterator[Batch]:
    if not items:
        return
    core = unwrap(model)
    longest = max(len(item.ids) for item in items)
    capacity = row_capacity(longest, limit)

    def batch(group: list[Encoded], trees: list[Tree]) -> Batch:
        rows = [row for row, tree in enumerate(trees) for _ in tree.paths]
        paths = [path for tree in trees for path in tree.paths]
        return Batch(group, packed_inputs(trees, core.dtype, input_device(core)), rows, paths)

    group: list[Encoded] = []
    trees = [Tree()]
    # Sorted, texts that open alike are neighbours.
    for item in sorted(items, key=lambda item: item.ids.tobytes()):
        text = item.ids.tolist()
        crowded = len(group) * longest >= _UNPACKED * budget
        if crowded or not trees[-1].add(text, capacity):
            if crowded or (len(trees) + 1) * capacity > budget:
                yield batch(group, trees)
                group, trees = [], []
            trees.append(Tree())
            trees[-1].add(text, capacity)
        group.append(item)
    # The last row is part full, and would be padded to the length of the others.
    split = len(group) - len(trees[-1].paths)
    if split:
        yield batch(group[:split], trees[:-1])
    yield batch(group[split:], trees[-1:])

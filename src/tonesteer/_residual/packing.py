"""Many texts in one row as a prefix tree: no padding, and each shared opening computed once."""

import math
import operator
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tonesteer._residual.blocks import unwrap

# Packing is exact only where tokens meet through masked attention alone, and position comes from
# position ids alone. Nothing in a model's structure proves that, so this lists the types that the
# tests show it for. Any other type is merely slower.
PACKABLE = frozenset(
    {
        *("cohere", "cohere2", "ernie4_5", "exaone4", "glm", "glm4", "gpt2", "gpt_neox"),
        *("gemma", "gemma2", "gemma3_text", "granite", "helium", "llama", "ministral", "mistral"),
        *("mixtral", "olmo", "olmo2", "olmo3", "olmoe", "phi", "phi3", "qwen2", "qwen2_moe"),
        *("qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2"),
    }
)
# Attention costs the square of a row's length, and some rotary tables switch at longer ones.
LONGEST_ROW = 2048
# How many waiting texts are tried in the gap at the end of a row.
_TRIES = 12


def packing_limit(model: nn.Module) -> int:
    """The most tokens in a row for which packing is exact on this model: 0 if it never is."""
    core = unwrap(model)
    config = core.config
    exact = (
        config.model_type in PACKABLE
        and type(core).__module__.startswith("transformers.models.")
        and config._attn_implementation in ("eager", "sdpa")
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
        and not adds_virtual_tokens(model)
    )
    fields = ("sliding_window", "max_position_embeddings", "original_max_position_embeddings")
    limits = [getattr(config, field, None) or LONGEST_ROW for field in fields]
    return min(LONGEST_ROW, *limits) if exact else 0


def adds_virtual_tokens(model: nn.Module) -> bool:
    """Whether PEFT puts learned tokens before each row."""
    return getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)


class Tree:
    """One packed row. `paths[i]` holds the places in it of the i-th text's tokens."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.paths: list[list[int]] = []
        self._children: dict[tuple[int, int], int] = {}

    def add(self, text: Sequence[int], capacity: int) -> bool:
        """Add a text if it is the first, or keeps the row within its capacity."""
        path: list[int] = []
        parent = -1
        for token in text:
            if (child := self._children.get((parent, token))) is None:
                break
            path.append(parent := child)
        fresh = text[len(path) :]
        if self.ids and len(self.ids) + len(fresh) > capacity:
            return False
        for token in fresh:
            self._children[parent, token] = len(self.ids)
            path.append(parent := len(self.ids))
            self.ids.append(token)
        self.paths.append(path)
        return True


def fill_trees(
    model: PreTrainedModel, texts: Sequence[Sequence[int]], limit: int
) -> Iterator[tuple[Tree, list[int]]]:
    """Trees of about one size and at most `limit` tokens, each with the indices of its texts."""
    # Sorted, texts that open alike are neighbours. As bytes, the keys take the least memory.
    keys = [np.asarray(text, dtype=np.int32).tobytes() for text in texts]
    waiting = deque(sorted(range(len(keys)), key=keys.__getitem__))
    shared = sum(shared_length(texts[a], texts[b]) for a, b in pairwise(waiting))
    # Each row pays again for a shared opening, and leaves a small gap. Against that, attention
    # doubles a token's cost in a row about as long as the model is wide. This balances the two.
    waste = (shared + (sum(map(len, texts)) - shared) / 6) / max(1, len(texts))
    capacity = min(limit, round(waste + math.sqrt(waste * max(1024, model.config.hidden_size))))
    while waiting:
        tree = Tree()
        held: list[int] = []
        passed: list[int] = []
        while waiting and len(passed) < _TRIES:
            index = waiting.popleft()
            (held if tree.add(texts[index], capacity) else passed).append(index)
        waiting.extendleft(reversed(passed))
        yield tree, held


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two texts open with alike."""
    return sum(takewhile(bool, map(operator.eq, first, second)))


def packed_inputs(
    trees: Sequence[Tree], dtype: torch.dtype, device: torch.device
) -> dict[str, Any]:
    """The model's arguments, such that each token sees only its own text up to itself."""
    length = max(len(tree.ids) for tree in trees)
    ids, positions = np.zeros((2, len(trees), length), dtype=np.int64)
    seen = np.tile(np.eye(length, dtype=bool), (len(trees), 1, 1))
    for row, tree in enumerate(trees):
        ids[row, : len(tree.ids)] = tree.ids
        done = 0
        for path in tree.paths:
            # A text's new tokens are side by side, after all those that earlier texts added.
            if (end := path[-1] + 1) > done:
                shared = len(path) - (end - done)
                positions[row, done:end] = range(shared, len(path))
                seen[row, done:end, done:end] = np.tri(end - done, dtype=bool)
                seen[row][done:end, path[:shared]] = True
                done = end
    hidden = torch.from_numpy(~seen).to(device)[:, None]
    mask: Tensor = torch.zeros_like(hidden, dtype=dtype).masked_fill_(
        hidden, torch.finfo(dtype).min
    )
    return {
        "input_ids": torch.from_numpy(ids).to(device),
        "position_ids": torch.from_numpy(positions).to(device),
        "attention_mask": mask,
    }

"""Read an opening that many texts share, such as a system prompt, once for all their batches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from tonesteer._residual.batching import Batch, Texts, packed_batches
from tonesteer._residual.inputs import cache_argument
from tonesteer._residual.packing import packing_limit, shared_length
from tonesteer._residual.reading import read_layers
from tonesteer._residual.stream import Stream

# Below these, repeating the opening in each packed row costs less than a pass of its own.
FEWEST_TOKENS = 24
FEWEST_TEXTS = 16


def group_by_opening(model: nn.Module, texts: Texts) -> list[tuple[int, list[int]]]:
    """Each shared opening's length with the indices of its texts, and then 0 with all the rest."""
    limit = packing_limit(model)
    alike = defaultdict(list)
    for index, text in enumerate(texts):
        if FEWEST_TOKENS < len(text) <= limit:
            alike[hash(tuple(text[:FEWEST_TOKENS]))].append(index)
    # Each text keeps at least its last token to itself.
    groups = [
        (min(shared_length(texts[members[0]], texts[i][:-1]) for i in members), members)
        for members in alike.values()
        if len(members) >= FEWEST_TEXTS
    ]
    grouped = {index for _, members in groups for index in members}
    return [*groups, (0, [index for index in range(len(texts)) if index not in grouped])]


class Opening:
    """Some tokens' states at the layers to be read, and their keys and values up to there."""

    def __init__(
        self, model: nn.Module, stream: Stream, layers: Sequence[int], tokens: Sequence[int]
    ) -> None:
        self._model, self._core = model, stream.model
        self._length = len(tokens)
        self._states: dict[int, Tensor] = {}
        self._cache: Any = DynamicCache()
        inputs, _ = next(packed_batches(model, [tokens], [0], len(tokens)))
        read_layers(model, stream, layers, inputs | self._using(self._cache), self._keep)

    def batches(self, texts: Texts, budget: int) -> Iterator[Batch]:
        """Passes over what follows the opening. Columns count from its start, as in `join`."""
        length = self._length
        for inputs, spots in packed_batches(self._model, texts, range(len(texts)), budget, length):
            cache, rows = DynamicCache(), len(inputs["input_ids"])
            for index, layer in enumerate(self._cache.layers):
                keys, values = (s.expand(rows, -1, -1, -1) for s in (layer.keys, layer.values))
                cache.update(keys, values, index)
            inputs["position_ids"] += length
            inputs["attention_mask"] = nn.functional.pad(inputs["attention_mask"], (length, 0))
            spots = [
                spot._replace(columns=[*range(length), *(length + c for c in spot.columns)])
                for spot in spots
            ]
            yield Batch(inputs | self._using(cache), spots)

    def join(self, layer: int, states: Tensor) -> Tensor:
        """A pass's states (batch, seq, hidden), with the opening's before each row."""
        return torch.cat([self._states[layer].expand(len(states), -1, -1), states], dim=1)

    def _keep(self, layer: int, states: Tensor) -> None:
        self._states[layer] = states.clone()  # A later block may write to them in place.

    def _using(self, cache: DynamicCache) -> dict[str, Any]:
        return {cache_argument(self._core): cache, "use_cache": True}

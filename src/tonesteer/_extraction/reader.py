"""One pass over two classes of examples, showing each layer's states to a callback."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._display import progress
from tonesteer._extraction.encoding import Encoded, encode
from tonesteer._pairs import Example, check_examples
from tonesteer._residual import (
    Batch,
    Blocks,
    Opening,
    Stream,
    batches,
    evaluating,
    group_by_opening,
    input_device,
    pad,
    read_layers,
)

Layers: TypeAlias = int | Iterable[int] | Literal["all"] | None
# Takes the layer, the examples, their float32 states (batch, seq, hidden), and the pooling mask.
Visit: TypeAlias = Callable[[int, Sequence[Encoded], Tensor, Tensor], None]


class _NotFiniteError(ValueError):
    """An example gave a NaN or an infinity."""


class Reader:
    """Reads a model's stream at some layers, for examples in any order and batching."""

    def __init__(
        self,
        model: nn.Module,
        tokenizer: PreTrainedTokenizerBase,
        layers: Layers,
        *,
        blocks: Blocks = None,
        batch_tokens: int | None = None,
    ) -> None:
        if not isinstance(tokenizer, PreTrainedTokenizerBase):
            raise TypeError(
                f"Expected a tokenizer, but got {type(tokenizer).__name__}. Load one with "
                "AutoTokenizer.from_pretrained; for a processor, pass its .tokenizer."
            )
        if batch_tokens is not None and not (isinstance(batch_tokens, int) and batch_tokens > 0):
            raise ValueError(f"batch_tokens must be a whole number above 0, not {batch_tokens!r}.")
        self.model = model
        self.tokenizer = tokenizer
        self.stream = Stream(model, blocks)
        self.layers = resolve_layers(self.stream, layers)
        self._batch_tokens = batch_tokens

    def encode(
        self, positive: Iterable[Example], negative: Iterable[Example], prefix: str = ""
    ) -> tuple[list[Encoded], list[Encoded]]:
        """Check and tokenize both classes. Their labels are "positive" and "negative"."""
        first, second = (
            encode(self.stream.model, self.tokenizer, check_examples(examples, label), label)
            for label, examples in (
                (f"{prefix}positive", positive),
                (f"{prefix}negative", negative),
            )
        )
        ours, theirs = (Counter(hash(i.ids.tobytes()) for i in items) for items in (first, second))
        if ours.keys() == theirs.keys() and all(
            count * len(second) == theirs[key] * len(first) for key, count in ours.items()
        ):
            raise ValueError(
                "The positive and negative examples are the same, so they define no direction. "
                "Pass examples of opposite ends."
            )
        return first, second

    def read(self, items: Sequence[Encoded], visit: Visit) -> None:
        """Show each example to `visit` once for each layer, from within the model's pass."""
        on_cpu = input_device(self.stream.model).type == "cpu"
        # On a CPU, a larger pass no longer fits in the cache. Long texts need more to share rows.
        roomy = min(2048, 4 * max((len(item.ids) for item in items), default=0))
        budget = self._batch_tokens or (max(640, roomy) if on_cpu else 8192)
        groups = group_by_opening(self.model, [item.ids.data for item in items])
        tokens = sum(len(items[i].ids) - shared for shared, members in groups for i in members)
        passes = tokens // budget
        with evaluating(self.model, passes), progress("Reading", len(items), "text") as bar:
            for shared, members in groups:
                group = [items[index] for index in members]
                for count in self._read(group, self.layers, visit, budget, shared):
                    bar.update(count)

    def _read(
        self,
        items: Sequence[Encoded],
        layers: Sequence[int],
        visit: Visit,
        budget: int,
        shared: int = 0,
    ) -> Iterator[int]:
        """Yield the number of examples in each batch, as it ends. All open with `shared` tokens."""
        texts = [item.ids.data for item in items]
        opening = Opening(self.model, self.stream, layers, texts[0][:shared]) if shared else None
        split = opening.batches if opening else partial(batches, self.model)
        for batch in split(texts, budget):
            held, unread = [items[spot.text] for spot in batch.spots], list(layers)
            show = partial(_show, visit, held, batch, opening, _unpacking(held, batch), unread)
            try:
                inputs = {"use_cache": False} | batch.inputs
                read_layers(self.model, self.stream, layers, inputs, show)
            except _NotFiniteError:
                # In a packed row a NaN spreads to the other texts, so try each alone.
                if len(held) > 1:
                    list(self._read(held, unread, visit, 1))
                raise
            except torch.OutOfMemoryError:
                if len(held) == 1:
                    raise
            # Out here, the failed pass's tensors have been freed.
            yield from self._read(held, unread, visit, budget // 2) if unread else [len(held)]


def _unpacking(items: Sequence[Encoded], batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Row and column indices that lay the examples out padded on the right, and their mask."""
    columns, _ = pad([spot.columns for spot in batch.spots], left=False)
    starts, stops = torch.tensor([(item.start, item.stop) for item in items]).T
    places = torch.arange(columns.size(1))
    mask = (starts[:, None] <= places) & (places < stops[:, None])
    return torch.tensor([[spot.row] for spot in batch.spots]), columns, mask


def _show(
    visit: Visit,
    items: Sequence[Encoded],
    batch: Batch,
    opening: Opening | None,
    unpacking: tuple[Tensor, ...],
    unread: list[int],
    layer: int,
    states: Tensor,
) -> None:
    rows, columns, mask = (indices.to(states.device) for indices in unpacking)
    # Some models put tokens of their own before the text.
    states = states[:, -batch.inputs["input_ids"].size(1) :]
    whole = opening.join(layer, states) if opening else states
    visit(layer, items, whole.float()[rows, columns], mask)
    unread.remove(layer)


def check_finite(values: Tensor, items: Sequence[Encoded], layer: int) -> None:
    """Name the first example whose row has a NaN or an infinity."""
    finite = values.flatten(1).isfinite().all(dim=1)
    if not finite.all():
        raise _NotFiniteError(
            f"{items[int(finite.int().argmin())]} gives values that are not finite at layer "
            f"{layer}. If the model is in float16, load it in bfloat16 or float32."
        )


def check_poolable(items: Iterable[Encoded]) -> None:
    """Refuse an example of which nothing is left without the sequence's first token."""
    for item in items:
        if item.stop < 2:
            raise ValueError(
                f"{item} is a single token, and mean_no_sink leaves out the first token. "
                'Make it longer, or use pooling="mean" or "last".'
            )


def resolve_layers(stream: Stream, layers: Any) -> list[int]:
    """The indices from 0, in order, that a `layers` argument stands for."""
    depth = len(stream.blocks)
    if layers is None:
        return [depth // 2]
    if isinstance(layers, str) and layers == "all":
        return list(range(depth))
    given = layers.tolist() if isinstance(layers, torch.Tensor) else layers
    chosen = list(given) if isinstance(given, Iterable) else [given]
    if not chosen or not all(isinstance(i, Integral) and not isinstance(i, bool) for i in chosen):
        raise ValueError(f'layers must be an index, a list of them, or "all", not {layers!r}.')
    return sorted({stream.resolve(int(layer)) for layer in chosen})

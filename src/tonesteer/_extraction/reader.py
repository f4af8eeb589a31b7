"""One pass over two classes of examples, showing each layer's states to a callback."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._display import progress
from tonesteer._extraction.batching import Batch, batches
from tonesteer._extraction.encoding import Encoded, encode
from tonesteer._pairs import Example, check_examples
from tonesteer._residual import Blocks, Stream, evaluating, input_device, read_layers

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
        budget = self._batch_tokens or (1024 if on_cpu else 8192)
        with evaluating(self.model), progress("Reading", len(items), "text") as bar:
            for batch in batches(self.model, items, budget):
                try:
                    self._run(batch, visit)
                except _NotFiniteError:
                    # In a packed row a NaN spreads to the other texts, so try each alone.
                    for alone in batches(self.model, batch.items, 1):
                        self._run(alone, visit)
                    raise
                bar.update(len(batch.items))

    def _run(self, batch: Batch, visit: Visit) -> None:
        show = partial(_show, visit, batch, batch.unpacking())
        inputs = batch.inputs | {"use_cache": False}
        read_layers(self.model, self.stream, self.layers, inputs, show)


def _show(
    visit: Visit, batch: Batch, unpacking: tuple[Tensor, ...], layer: int, states: Tensor
) -> None:
    rows, columns, mask = (indices.to(states.device) for indices in unpacking)
    # Some models put tokens of their own before the text.
    states = states[:, -batch.inputs["input_ids"].size(1) :].float()[rows, columns]
    visit(layer, batch.items, states, mask)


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

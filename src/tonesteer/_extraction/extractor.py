"""`ContrastiveExtractor`: a direction from two classes of examples."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._extraction.encoding import Encoded
from tonesteer._extraction.pooling import Pooling, check_pooling, pool
from tonesteer._extraction.reader import Layers, Reader, check_finite, check_poolable
from tonesteer._pairs import Example, check_poles
from tonesteer._residual import Blocks, identify
from tonesteer._vector import Provenance, SteeringVector


class ContrastiveExtractor:
    """Finds mean(positive) - mean(negative) in a model's residual stream.

    Args:
        model: A causal language model, bare or inside PEFT or `torch.compile`.
        tokenizer: The model's tokenizer. It needs no pad token.
        layers: A block's index, a list of them, or "all" for candidates to choose among. The
            default is the middle block. Any number of layers takes one pass.
        pooling: How an example's tokens become one point: "mean", "mean_no_sink", "last", or a
            function from states (batch, seq, hidden) and a mask (batch, seq) to (batch, hidden).
        blocks: The list of decoder blocks or its dotted name, where it cannot be found.
        batch_tokens: The most tokens in one pass. A pass that overflows a GPU is halved.
    """

    def __init__(
        self,
        model: nn.Module,
        tokenizer: PreTrainedTokenizerBase,
        layers: Layers = None,
        *,
        pooling: Pooling = "mean_no_sink",
        blocks: Blocks = None,
        batch_tokens: int | None = None,
    ) -> None:
        self._pooling_name = check_pooling(pooling)
        self._reader = Reader(model, tokenizer, layers, blocks=blocks, batch_tokens=batch_tokens)
        self._pooling = pooling
        self._candidates = isinstance(layers, str)

    def extract(
        self,
        positive: Iterable[Example],
        negative: Iterable[Example],
        *,
        poles: Iterable[str] | None = None,
    ) -> SteeringVector:
        """The direction at its natural length, so that `alpha=1` is one gap between the classes.

        A string is pooled whole, and a conversation over its last assistant message. The classes
        may differ in size. `poles` names the two ends, positive first.
        """
        poles = check_poles(poles)
        first, second = self._reader.encode(positive, negative)
        items = first + second
        if self._pooling == "mean_no_sink":
            check_poolable(items)
        shares = {"positive": 1 / len(first), "negative": -1 / len(second)}
        sums = {layer: torch.zeros((), dtype=torch.float64) for layer in self._reader.layers}

        def accumulate(layer: int, batch: Sequence[Encoded], states: Tensor, mask: Tensor) -> None:
            pooled = pool(self._pooling, states, mask, [len(i.ids) for i in batch]).cpu().double()
            check_finite(pooled, batch, layer)
            weights = pooled.new_tensor([shares[item.label] for item in batch])
            sums[layer] = sums[layer] + weights @ pooled

        self._reader.read(items, accumulate)
        stream = self._reader.stream
        provenance = Provenance(
            base=identify(stream.model, stream.blocks),
            pooling=self._pooling_name,
            counts=(len(first), len(second)),
            candidates=self._candidates,
        )
        return SteeringVector(sums, poles=poles, provenance=provenance)

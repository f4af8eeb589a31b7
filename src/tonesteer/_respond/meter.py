"""Where a text stands on a dial, read from the model's own stream. It needs no judge or poles."""

from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._extraction import Encoded, Reader, check_finite, pool
from tonesteer._residual import Blocks
from tonesteer._sweep import encode_prompt
from tonesteer._vector import SteeringVector

# Every text is read as a reply, as the dial steers it. One short prompt serves for all.
PROMPT = "Hello."


def read_tones(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector,
    texts: Iterable[str],
    blocks: Blocks,
) -> dict[str, float]:
    """Each text's mean state, projected on the line from the dial's -1 to its +1."""
    tones = dict.fromkeys(texts, 0.0)
    listed = list(tones)
    prompt = encode_prompt(tokenizer, PROMPT)
    rows = [prompt + tokenizer.encode(text, add_special_tokens=False) for text in listed]
    high, low = vec.offsets(1), vec.offsets(-1)

    def project(layer: int, batch: Sequence[Encoded], states: Tensor, mask: Tensor) -> None:
        pooled = pool("mean_no_sink", states, mask, [len(item.ids) for item in batch]).cpu()
        check_finite(pooled, batch, layer)
        # As a share of the state, or the last layers, whose norms are far larger, would decide.
        shares = pooled @ (high[layer] - low[layer]) / pooled.square().sum(dim=1)
        for item, tone in zip(batch, shares.tolist(), strict=True):
            tones[listed[item.index]] += tone

    items = [
        Encoded("draft", index, np.array(ids, dtype=np.int32), len(prompt), len(ids))
        for index, ids in enumerate(rows)
    ]
    Reader(model, tokenizer, vec.layers, blocks=blocks).read(items, project)
    return tones

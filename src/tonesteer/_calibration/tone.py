"""The recipe of the built-in tone dial, which reads the model after it has been shown replies.

A small model copies examples more faithfully than it obeys instructions, and just before it
replies, its stream holds the manner that it is about to use and none of the words.
"""

import csv
import re
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from tonesteer._calibration.instructions import PROMPTS
from tonesteer._calibration.placements import stream_norms, two_ended
from tonesteer._extraction import Encoded, Pooling, Reader, check_finite, pool
from tonesteer._measures import instruct
from tonesteer._pairs import Conversation
from tonesteer._residual import identify
from tonesteer._sweep import encode_prompt, write_all
from tonesteer._vector import Provenance, SteeringVector

States = dict[int, Tensor]

SHOTS = 8
# Bands of layers, as shares of the depth. Courtesy added in the upper one turns into apologetic
# refusals, and bluntness added in the middle one into loops and insults. The top one picks words.
MIDDLE, UPPER, TOP, LAST = (0.47, 0.59), (0.62, 1.0), (0.87, 1.0), (1.0, 1.0)


def tone_directions(
    model: nn.Module, tokenizer: PreTrainedTokenizerBase, instructions: Sequence[str]
) -> SteeringVector:
    """Both ends, for `calibrate` to scale. The instructions are a courteous and a blunt one."""
    with PROMPTS.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    prompts, diplomatic, plain, blunt = zip(*rows, strict=True)
    written = write_all(model, tokenizer, None, [(p, 0.0) for p in prompts], max_new_tokens=40)
    own = [_sentences(reply.text, every=True) for reply in written]
    reader = Reader(model, tokenizer, "all")
    norms = stream_norms(model, tokenizer, prompts[:SHOTS], reader.layers, None)

    def after(shown: Sequence[str], replies: Iterable[str] = ("",) * len(prompts)) -> States:
        return _mean_state(reader, _lessons(prompts, shown), replies, "last")

    def spread(toward: States, away: States, band: tuple[float, float], size: float) -> States:
        """A difference, shared among a band so that it sums to `size` of the stream's norm."""
        start, stop = (round(share * len(norms)) for share in band)
        layers = range(min(start, stop - 1), stop)
        units = {i: nn.functional.normalize(toward[i] - away[i], dim=0) for i in layers}
        return {i: unit * norms[i] * size / len(layers) for i, unit in units.items()}

    courteous, curt = (
        _mean_state(reader, [instruct(prompt, text) for prompt in prompts], diplomatic, "mean")
        for text in instructions
    )
    thanking, usual = after(diplomatic), after(own)
    openings = [_sentences(reply, every=False) for reply in blunt]
    ends = {
        1: _total(
            spread(courteous, curt, MIDDLE, 0.2),
            spread(thanking, after(plain), MIDDLE, 0.13),
            spread(thanking, usual, TOP, 0.15),
        ),
        -1: _total(
            spread(after(blunt), usual, UPPER, 0.42),
            # A model that is always about to give an order repeats it, unless nudged to stop.
            spread(after(blunt, blunt), after(blunt, openings), LAST, 0.2),
        ),
    }
    base = identify(reader.stream.model, reader.stream.blocks)
    origin = Provenance(base=base, counts=(len(prompts), len(prompts)))
    return two_ended(ends, poles=("diplomatic", "blunt"), provenance=origin)


def _lessons(prompts: Sequence[str], replies: Sequence[str]) -> list[Conversation]:
    """Each prompt after the next group's exchanges. A group shares them, so they are read once."""
    exchanges = [
        ({"role": "user", "content": prompt}, {"role": "assistant", "content": reply})
        for prompt, reply in zip(prompts, replies, strict=True)
    ]
    lessons: list[Conversation] = []
    for index, (question, _) in enumerate(exchanges):
        first = (index // SHOTS + 1) * SHOTS % len(prompts)
        lessons.append([*(m for pair in exchanges[first : first + SHOTS] for m in pair), question])
    return lessons


def _mean_state(
    reader: Reader, chats: Sequence[Conversation], replies: Iterable[str], pooling: Pooling
) -> States:
    """The mean over chats of the state pooled over the reply, or just before an empty one."""
    items = []
    for index, (chat, reply) in enumerate(zip(chats, replies, strict=True)):
        prompt = encode_prompt(reader.tokenizer, chat)
        ids = np.array(prompt + reader.tokenizer.encode(reply, add_special_tokens=False), np.int32)
        start = min(len(prompt), len(ids) - 1)
        items.append(Encoded("demonstration", index, ids, start, len(ids)))
    sums: list[States] = []

    def visit(layer: int, batch: Sequence[Encoded], states: Tensor, mask: Tensor) -> None:
        pooled = pool(pooling, states, mask, []).cpu()
        check_finite(pooled, batch, layer)
        sums.append({layer: pooled.sum(dim=0) / len(items)})

    reader.read(items, visit)
    return _total(*sums)


def _total(*parts: States) -> States:
    total: States = {}
    for part in parts:
        total |= {layer: total.get(layer, 0) + state for layer, state in part.items()}
    return total


def _sentences(text: str, *, every: bool) -> str:
    """The text up to the end of its last whole sentence, or of its first."""
    whole = re.match(rf"(?s).*{'' if every else '?'}[.!?](?=\s|$)", text)
    return whole[0] if whole else text

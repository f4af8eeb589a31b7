"""Turn examples into token ids, and mark the tokens to pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tonesteer._pairs import Conversation, Example
from tonesteer._residual import check_vocabulary, context_length, render_chat

_CHUNK = 256  # The tokenizer's own results are large, so only this many exist at a time.
_MARK = "\ue000"  # A private-use character stands in for the reply, to show where it goes.


@dataclass(frozen=True, slots=True)
class Encoded:
    """An example's tokens, of which `ids[start:stop]` are pooled."""

    label: str
    index: int
    ids: NDArray[np.int32]
    start: int
    stop: int

    def __str__(self) -> str:
        return f"{self.label}[{self.index}]"


def encode(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    examples: Sequence[Example],
    label: str,
) -> list[Encoded]:
    """Encode a class of examples, and refuse any that the model cannot read whole."""
    limit = context_length(model)
    encoded = []
    for first in range(0, len(examples), _CHUNK):
        chunk = dict(enumerate(examples[first : first + _CHUNK], first))
        texts = {i: example for i, example in chunk.items() if isinstance(example, str)}
        chats = {i: example for i, example in chunk.items() if not isinstance(example, str)}
        rows = sorted([*_texts(tokenizer, texts), *_chats(tokenizer, chats, label)])
        for index, ids, start, stop in rows:
            item = Encoded(label, index, np.array(ids, dtype=np.int32), start, stop)
            if start == stop:
                raise ValueError(f"{item} has no token to pool. Remove it, or make it longer.")
            if limit and len(ids) > limit:
                raise ValueError(
                    f"{item} has {len(ids):,} tokens, but the model's context holds {limit:,}. "
                    "Shorten it or split it."
                )
            encoded.append(item)
        check_vocabulary(model, max(max(row[1]) for row in rows))
    return encoded


_Row = tuple[int, list[int], int, int]


def _texts(tokenizer: PreTrainedTokenizerBase, texts: dict[int, str]) -> Iterator[_Row]:
    if texts:
        rows = tokenizer(list(texts.values()), verbose=False)["input_ids"]
        yield from ((index, ids, 0, len(ids)) for index, ids in zip(texts, rows, strict=True))


def _chats(
    tokenizer: PreTrainedTokenizerBase, chats: dict[int, Conversation], label: str
) -> Iterator[_Row]:
    if not chats:
        return
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError(
            f"{type(tokenizer).__name__} does not say which tokens belong to which characters, "
            "so a reply cannot be found in its conversation. Use a fast tokenizer, or strings."
        )
    located = [_locate_reply(tokenizer, chat, f"{label}[{i}]") for i, chat in chats.items()]
    batch = tokenizer(
        [text for text, _, _ in located],
        add_special_tokens=False,
        return_offsets_mapping=True,
        verbose=False,
    )
    markers = tokenizer.get_added_vocab().values()
    rows = zip(chats, located, batch["input_ids"], batch["offset_mapping"], strict=True)
    for index, (_, begin, end), ids, spans in rows:
        inside = [
            position
            for position, (a, b) in enumerate(spans)
            # A marker can swallow the white space beside it, and so reach into the reply.
            if a < end and b > begin and ((begin <= a and b <= end) or ids[position] not in markers)
        ]
        yield (index, ids, inside[0], inside[-1] + 1) if inside else (index, ids, 0, 0)


def _locate_reply(tokenizer: Any, chat: Conversation, name: str) -> tuple[str, int, int]:
    """The templated text, and the characters of its last assistant message."""
    at = max(i for i, message in enumerate(chat) if message["role"] == "assistant")
    text = render_chat(tokenizer, chat, name)
    outline = render_chat(
        tokenizer, [*chat[:at], {**chat[at], "content": _MARK}, *chat[at + 1 :]], name
    )
    before, found, after = outline.rpartition(_MARK)
    if found and text.startswith(before) and text.endswith(after):
        return text, len(before), len(text) - len(after)
    # Some templates change their markers with the content, as for a reasoning block.
    content = chat[at]["content"].strip()
    if (begin := text.rfind(content)) < 0:
        raise ValueError(
            f"The chat template drops or rewrites the last assistant message of {name}. "
            "Pass the example as a string instead."
        )
    return text, begin, begin + len(content)

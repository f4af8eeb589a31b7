"""`sweep`: many prompts at many strengths, in as few batches as fit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedTokenizerBase

from tonesteer._display import progress
from tonesteer._pairs import check_prompts
from tonesteer._residual import (
    Blocks,
    check_vocabulary,
    context_length,
    ignores_padding,
    input_device,
)
from tonesteer._steering import Positions, check_alpha
from tonesteer._sweep.prompts import Prompt, encode_prompt
from tonesteer._sweep.writer import Writer
from tonesteer._vector import SteeringVector

MAX_REPLIES = 10_000_000


@dataclass(frozen=True)
class Reply:
    """What the model wrote for one prompt at one strength.

    Attributes:
        finished: False where `max_new_tokens` cut the reply short.
        tokens: The ids behind `text`, without the end token.
    """

    prompt: Prompt
    alpha: float
    text: str
    finished: bool
    tokens: tuple[int, ...] = field(repr=False)


def sweep(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector,
    prompts: Iterable[Prompt],
    alphas: Iterable[float],
    *,
    positions: Positions = "all",
    strict: bool = True,
    blocks: Blocks = None,
    batch_size: int | None = None,
    on_text: Callable[[Sequence[str]], None] | None = None,
    **generation: Any,
) -> list[Reply]:
    """Answer each prompt at each strength. The replies come by prompt, and then by strength.

    Args:
        prompts: Users' messages, or conversations.
        alphas: The strengths, which share a batch.
        positions: As for `steer`, like `strict` and `blocks`.
        batch_size: The most replies written at once. The default suits the device.
        on_text: Called after each decoding step with every reply's text so far, in order.
        **generation: Passed to `generate`. The defaults are greedy and `max_new_tokens=128`.
    """
    checked, strengths = check_prompts(prompts), check_alpha(alphas)
    if not isinstance(strengths, tuple):
        raise TypeError(f"alphas must be a list of strengths, such as [{strengths}].")
    if vec is None:
        raise TypeError("Expected a SteeringVector, but got None.")
    if len(checked) * len(strengths) > MAX_REPLIES:
        raise ValueError(f"A sweep writes at most {MAX_REPLIES:,} replies. Split the prompts.")
    rows = [(prompt, alpha) for prompt in checked for alpha in strengths]
    options = {"positions": positions, "strict": strict, "blocks": blocks, "batch_size": batch_size}
    return write_all(model, tokenizer, vec, rows, on_text=on_text, **options, **generation)


def write_all(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector | None,
    rows: Sequence[tuple[Prompt, float]],
    **options: Any,
) -> list[Reply]:
    """A reply for each row, in order, with progress. The options are those of `write_replies`."""
    replies: dict[int, Reply] = {}
    with progress("Writing", len(rows), "reply") as bar:
        for batch in write_replies(model, tokenizer, vec, rows, **options):
            replies.update(batch)
            bar.update(len(batch))
    return [replies[index] for index in range(len(rows))]


def write_replies(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    vec: SteeringVector | None,
    rows: Sequence[tuple[Prompt, float]],
    *,
    positions: Positions = "all",
    strict: bool = True,
    blocks: Blocks = None,
    batch_size: int | None = None,
    on_text: Callable[[Sequence[str]], None] | None = None,
    **generation: Any,
) -> Iterator[list[tuple[int, Reply]]]:
    """Yield each batch as it ends, as replies with their places in `rows`."""
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        raise ValueError(f"batch_size must be a whole number above 0, not {batch_size!r}.")
    if on_text and (generation.get("streamer") or (generation.get("num_beams") or 1) > 1):
        raise ValueError("on_text cannot be used with a streamer or with beams. Leave one out.")
    writer = Writer(
        model, tokenizer, vec, generation, positions=positions, strict=strict, blocks=blocks
    )
    core = writer.stream.model
    prompts = _encode(writer, tokenizer, [prompt for prompt, _ in rows])
    # Like lengths together, the longest first; a prompt's strengths stay side by side.
    order = sorted(range(len(rows)), key=lambda i: (-len(prompts[i]), prompts[i]))
    may_pad = ignores_padding(core, left=True)
    most = batch_size or (192 if input_device(core).type == "cpu" else 512)

    texts = [""] * len(rows)

    def show(batch: list[int], tokens: dict[int, list[int]]) -> None:
        for place, so_far in tokens.items():
            # A character can take several tokens.
            texts[batch[place]] = _decode(tokenizer, so_far).rstrip("\ufffd")
        if on_text:
            on_text(tuple(texts))

    done = 0
    while done < len(order):
        longest = len(prompts[order[done]])
        # The default is for short texts. Longer ones get fewer rows, so the cache keeps its size.
        size = batch_size or min(most, most * 128 // (longest + writer.max_new_tokens))
        size = _evened(len(order) - done, max(1, min(size, most)))
        shortest = longest // 2 if may_pad else longest
        batch = [i for i in order[done : done + size] if len(prompts[i]) >= shortest]
        try:
            watch = partial(show, batch) if on_text else None
            written = writer.write([prompts[i] for i in batch], [rows[i][1] for i in batch], watch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            most = len(batch) // 2
            continue
        done += len(batch)
        yield [
            (i, Reply(*rows[i], _decode(tokenizer, tokens), finished, tuple(tokens)))
            for i, (tokens, finished) in zip(batch, written, strict=True)
        ]


def _evened(rows: int, most: int) -> int:
    """The size of equal batches, since a small last one costs nearly as much as a full one."""
    batches = -(-rows // most)
    return -(-rows // batches)


def _decode(tokenizer: PreTrainedTokenizerBase, tokens: list[int]) -> str:
    return str(tokenizer.decode(tokens, skip_special_tokens=True))


def _encode(
    writer: Writer, tokenizer: PreTrainedTokenizerBase, prompts: Sequence[Prompt]
) -> list[list[int]]:
    """Each prompt's tokens, checked before anything is written."""
    limit = context_length(writer.stream.model)
    encoded: dict[int, list[int]] = {}
    for prompt in prompts:
        if id(prompt) in encoded:
            continue
        ids = encoded[id(prompt)] = encode_prompt(tokenizer, prompt)
        if not ids:
            raise ValueError(f"The prompt {prompt!r:.60} has no tokens. Remove it.")
        if limit and len(ids) + writer.max_new_tokens > limit:
            raise ValueError(
                f"The prompt {prompt!r:.60} has {len(ids):,} tokens, and with max_new_tokens="
                f"{writer.max_new_tokens} that is past the model's context of {limit:,}. "
                "Shorten one of them."
            )
        check_vocabulary(writer.stream.model, max(ids))
    return [encoded[id(prompt)] for prompt in prompts]

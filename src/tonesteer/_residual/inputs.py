"""What a model accepts as input: how long, which tokens, and whether padded."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

_CONTEXT_FIELDS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
_PLAIN_ATTENTION = {"full_attention", "sliding_attention"}
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state", "mems")


def context_length(model: PreTrainedModel) -> int | None:
    """The most tokens that the model takes, or None where it has no limit."""
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, field, None) for field in _CONTEXT_FIELDS)
    return next((limit for limit in limits if limit and limit > 0), None)


def input_device(model: PreTrainedModel) -> torch.device:
    """Where token ids go. An offloaded model moves them itself."""
    return torch.device("cpu") if model.device.type == "meta" else model.device


def check_vocabulary(model: PreTrainedModel, largest_id: int) -> None:
    """Refuse a token that the model has no embedding for."""
    size = getattr(model.get_input_embeddings(), "num_embeddings", None)
    if size is not None and largest_id >= size:
        raise ValueError(
            f"The tokenizer made token {largest_id}, but the model knows only {size} tokens. "
            "Use the tokenizer that belongs to this model."
        )


def ignores_padding(model: PreTrainedModel, *, left: bool) -> bool:
    """Whether masked padding on this side leaves a row's results as they are alone."""
    outer, inner = (
        inspect.signature(type(m).forward).parameters for m in (model, model.base_model)
    )
    kinds = getattr(model.config.get_text_config(decoder=True), "layer_types", None) or ()
    # Sparse attention may choose its tokens by their place in the padded row.
    masked = "attention_mask" in inner and set(kinds) <= _PLAIN_ATTENTION
    if not left:
        return masked
    # On the left, padding also shifts any position that is not given, and enters convolutions.
    positioned = "position_ids" in outer and "lengths" not in inner
    return masked and positioned and not any(isinstance(m, nn.Conv1d) for m in model.modules())


def caches_batches(model: PreTrainedModel) -> bool:
    """False for RWKV, whose cached step in transformers mixes the rows of a batch."""
    return "state" not in inspect.signature(type(model).forward).parameters


def pad(rows: Sequence[Sequence[int]], *, left: bool) -> tuple[Tensor, Tensor]:
    """Token ids and their mask, both (batch, seq).

    Each row is padded with its own first token. That needs no pad token, and adds nothing to the
    tokens that a repetition penalty sees.
    """
    length = max(map(len, rows))
    ids = torch.empty(len(rows), length, dtype=torch.long)
    mask = torch.zeros_like(ids)
    for index, row in enumerate(rows):
        real = slice(length - len(row), None) if left else slice(len(row))
        ids[index] = int(row[0])
        ids[index, real] = torch.as_tensor(row)
        mask[index, real] = 1
    return ids, mask


def cache_argument(model: PreTrainedModel) -> str:
    """The name under which this model, in this release of transformers, takes its cache."""
    arguments = inspect.signature(type(model).forward).parameters
    return next(name for name in _CACHE_ARGUMENTS if name in arguments)


def sequence_length(trunk: PreTrainedModel, args: Any, kwargs: Any) -> int:
    """How many tokens a pass with these arguments ends at, cached ones included."""
    given = inspect.signature(type(trunk).forward).bind_partial(trunk, *args).arguments | kwargs
    tokens = given["input_ids"] if given.get("input_ids") is not None else given["inputs_embeds"]
    cache = next((given[name] for name in _CACHE_ARGUMENTS if given.get(name) is not None), None)
    if cache is None:
        return int(tokens.shape[1])
    if getattr(trunk, "_is_stateful", False) or not hasattr(cache, "get_seq_length"):
        raise ValueError(
            "This model's cache does not tell how many tokens it holds, so reply_start cannot be "
            "placed. Pass the whole text with no cache, or use generate without reply_start."
        )
    return int(tokens.shape[1] + cache.get_seq_length())

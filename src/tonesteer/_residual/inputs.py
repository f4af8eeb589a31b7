"""What a model accepts as input: how long, which tokens, and whether padded."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

_CONTEXT_FIELDS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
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
    arguments = inspect.signature(type(model).forward).parameters
    if not left:
        # Later tokens cannot reach earlier ones, but a model with no mask need not be causal.
        return "attention_mask" in arguments
    # Without position ids, padding shifts the positions; with a state, it may enter the state.
    return "position_ids" in arguments and not model._is_stateful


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
        ids[index] = row[0]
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
    if trunk._is_stateful or not hasattr(cache, "get_seq_length"):
        raise ValueError(
            "This model's cache does not tell how many tokens it holds, so reply_start cannot be "
            "placed. Pass the whole text with no cache, or use generate without reply_start."
        )
    return int(tokens.shape[1] + cache.get_seq_length())

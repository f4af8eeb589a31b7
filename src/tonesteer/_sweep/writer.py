"""Write one batch of replies with the model's own `generate`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    DynamicCache,
    PreTrainedTokenizerBase,
    StoppingCriteria,
    StoppingCriteriaList,
)

from tonesteer._residual import (
    Blocks,
    Stream,
    cache_argument,
    caches_batches,
    evaluating,
    input_device,
    packing_limit,
    pad,
)
from tonesteer._steering import Positions, SteeredModel, Steering, active, applied
from tonesteer._sweep.cache import RoomyLayer
from tonesteer._sweep.prefill import shared_prefill
from tonesteer._sweep.streaming import Streamer, Watch
from tonesteer._vector import SteeringVector

MAX_NEW_TOKENS = 128
# Under these settings a step depends on the tokens so far alone, so `generate` can be stopped
# and started again without a trace.
_RESUMABLE = frozenset(
    {
        *("max_new_tokens", "do_sample", "temperature", "top_k", "top_p", "min_p"),
        *("repetition_penalty", "bos_token_id", "eos_token_id", "pad_token_id"),
    }
)
_FIXED = {"num_return_sequences": 1, "return_dict_in_generate": False, "max_length": None}


class Writer:
    """A model, a vector and generation settings, checked once for many batches."""

    def __init__(
        self,
        model: nn.Module,
        tokenizer: PreTrainedTokenizerBase,
        vec: SteeringVector | None,
        generation: dict[str, Any],
        *,
        positions: Positions,
        strict: bool,
        blocks: Blocks,
    ) -> None:
        self.model: Any = model
        self.stream = Stream(model, blocks)
        self._steering = None
        if vec is not None:
            self._steering = partial(Steering, model, vec, strict=strict, blocks=blocks)
            self._steering(0.0, positions=positions)
        self._positions = positions
        defaults = self.stream.model.generation_config
        self._settings = _settings(defaults, tokenizer, generation)
        if not caches_batches(self.stream.model):
            self._settings["use_cache"] = False
        self.max_new_tokens: int = self._settings["max_new_tokens"]
        self._ends: list[int] = self._settings["eos_token_id"] or []

        resumable = _is_resumable(defaults.to_diff_dict() | generation, defaults)
        # Other steering may count rows or tokens, which the fast path rearranges.
        alone = all(s.uniform for s in active(self.stream)) and not isinstance(model, SteeredModel)
        self._packing_limit = packing_limit(model) if resumable and alone else 0

    def write(
        self, prompts: Sequence[Sequence[int]], alphas: Sequence[float], watch: Watch | None = None
    ) -> list[tuple[list[int], bool]]:
        """Each row's new tokens, and whether it ended by itself."""
        device = input_device(self.stream.model)
        ids, mask = (tensor.to(device) for tensor in pad(prompts, left=True))
        streamer = watch and Streamer(len(prompts), self._ends, watch)
        with evaluating(self.model, self.max_new_tokens):
            if ids.size(1) + self.max_new_tokens <= self._packing_limit:
                rows = self._write_fast(prompts, alphas, ids, mask, streamer)
            else:
                rows = self._generate(ids, mask, alphas, streamer=streamer).tolist()
        return [self._cut(row[ids.size(1) :]) for row in rows]

    def _write_fast(
        self,
        prompts: Sequence[Sequence[int]],
        alphas: Sequence[float],
        ids: Tensor,
        mask: Tensor,
        streamer: Streamer | None,
    ) -> list[list[int]]:
        """Share the prefill, and stop now and then to drop the rows that have ended."""
        early = [0.0] * len(alphas) if self._positions == "reply" else alphas
        limit = ids.size(1) + self.max_new_tokens
        cache = DynamicCache()
        cache.layers = [RoomyLayer(limit) for _ in self.stream.blocks]
        shared_prefill(self.model, prompts, early, self._fan_out, self._packing_limit, cache)
        ends = torch.tensor(self._ends, dtype=torch.long, device=ids.device)
        written: list[list[int]] = [[] for _ in prompts]
        live = list(range(len(prompts)))
        while live:
            if streamer:
                streamer.live = live
            ids = self._generate(
                ids,
                mask,
                [alphas[row] for row in live],
                max_new_tokens=limit - ids.size(1),
                stopping_criteria=StoppingCriteriaList([_EnoughEnded(ends)]),
                use_cache=True,
                streamer=streamer,
                **{cache_argument(self.stream.model): cache},
            )
            for row, tokens in zip(live, ids.tolist(), strict=True):
                written[row] = tokens
            if ids.size(1) >= limit:
                break
            keep = (~torch.isin(ids[:, -1], ends)).nonzero()[:, 0]
            live = [live[index] for index in keep.tolist()]
            mask = nn.functional.pad(mask, (0, ids.size(1) - mask.size(1)), value=1)[keep]
            ids = ids[keep]
            cache.batch_select_indices(keep.cpu())
        return written

    def _generate(self, ids: Tensor, mask: Tensor, alphas: Sequence[float], **more: Any) -> Tensor:
        with self._steered(alphas, positions=self._positions):
            settings = self._settings | {k: v for k, v in more.items() if v is not None}
            sequences: Tensor = self.model.generate(input_ids=ids, attention_mask=mask, **settings)
        return sequences

    def _fan_out(self, alphas: Sequence[float]) -> AbstractContextManager[None]:
        return self._steered(alphas, fan_out=True)

    def _steered(self, alphas: Sequence[float], **options: Any) -> AbstractContextManager[None]:
        if self._steering is None:
            return nullcontext()
        alpha = alphas if len(set(alphas)) > 1 else alphas[0]
        return applied(self._steering(alpha, **options), private=True)

    def _cut(self, tokens: list[int]) -> tuple[list[int], bool]:
        end = next((i for i, token in enumerate(tokens) if token in self._ends), len(tokens))
        return tokens[:end], end < self.max_new_tokens


class _EnoughEnded(StoppingCriteria):
    """Stops every row once an eighth have ended: dropping fewer would not pay for the copy."""

    def __init__(self, ends: Tensor) -> None:
        self._ends = ends

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Any:
        ended = torch.isin(input_ids[:, -1], self._ends)
        return (8 * ended.sum() >= len(ended)).expand(len(ended))


def _is_resumable(settings: dict[str, Any], defaults: Any) -> bool:
    neutral = defaults._get_default_generation_params() | {"use_cache": True}
    bookkeeping = ("transformers_version", "_from_model_config")
    return all(
        key in _RESUMABLE or key in bookkeeping or value is None or value == neutral.get(key, False)
        for key, value in settings.items()
    )


def _settings(
    defaults: Any, tokenizer: PreTrainedTokenizerBase, given: dict[str, Any]
) -> dict[str, Any]:
    wrong = [key for key, value in _FIXED.items() if given.get(key, value) != value]
    if wrong := wrong + [key for key in ("generation_config",) if key in given]:
        raise ValueError(
            f"A sweep writes one reply for each prompt and strength, and cannot take {wrong[0]}. "
            "Repeat a prompt for more samples, and pass settings such as max_new_tokens by name."
        )
    settings = {"max_new_tokens": MAX_NEW_TOKENS, "do_sample": False} | _FIXED | given
    if not isinstance(length := settings["max_new_tokens"], int) or length < 1:
        raise ValueError(f"max_new_tokens must be a whole number above 0, not {length!r}.")
    choices = given.get("eos_token_id"), defaults.eos_token_id, tokenizer.eos_token_id
    ends = torch.tensor(next((c for c in choices if c is not None), [])).reshape(-1).tolist()
    if given.get("stop_strings"):
        settings["tokenizer"] = tokenizer
    # Padding with an end token makes a row's last token tell whether it has ended.
    return settings | {"eos_token_id": ends or None, "pad_token_id": ends[0] if ends else None}

"""One vector at its strengths: what to add to which rows and tokens of a pass."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from tonesteer._residual import Blocks, Step, Stream, adds_virtual_tokens
from tonesteer._vector import SteeringVector, check_strength

Alpha: TypeAlias = float | Sequence[float] | Tensor
Positions: TypeAlias = Literal["all", "reply"]
ReplyStart: TypeAlias = int | Sequence[int] | Tensor | None


def check_alpha(alpha: Any) -> float | tuple[float, ...]:
    """One finite strength, or one for each row."""
    if not _is_many(alpha):
        return check_strength(alpha)
    if not (strengths := tuple(map(check_strength, alpha))):
        raise ValueError("alpha is empty. Pass one strength, or one for each row.")
    return strengths


def _check_reply_start(start: Any) -> int | tuple[int, ...]:
    many = _is_many(start)
    values = [v.item() if isinstance(v, Tensor) else v for v in (start if many else [start])]
    if not values or not all(isinstance(v, Integral) and int(v) >= 0 for v in values):
        raise ValueError(
            f"reply_start must be the prompt's length in tokens, or one for each row, not {start}."
        )
    return tuple(map(int, values)) if many else int(values[0])


def _is_many(value: Any) -> bool:
    unordered = isinstance(value, str | bytes | dict | set)
    return isinstance(value, Iterable) and not unordered and getattr(value, "ndim", 1) > 0


@dataclass(frozen=True)
class Place:
    """Where a pass stands. Each part is looked up only for a steering that needs it."""

    step: Step | None = None
    length: int | None = None


class Steering:
    """Checked at construction, so that bad input fails before any hook is attached.

    With `fan_out`, a pass enters as one row and leaves the first steered layer as one a strength.
    """

    def __init__(
        self,
        model: nn.Module,
        vec: SteeringVector,
        alpha: Alpha,
        *,
        positions: Positions = "all",
        reply_start: ReplyStart = None,
        strict: bool = True,
        blocks: Blocks = None,
        fan_out: bool = False,
    ) -> None:
        if not isinstance(vec, SteeringVector):
            raise TypeError(
                f"Expected a SteeringVector, but got {type(vec).__name__}. Load one with "
                "SteeringVector.from_pretrained, or make one with SteeringVector({layer: tensor})."
            )
        if positions not in ("all", "reply"):
            raise ValueError(f'positions must be "all" or "reply", not {positions!r}.')
        if reply_start is not None and positions != "reply":
            raise ValueError('reply_start applies only with positions="reply".')
        if reply_start is not None and adds_virtual_tokens(model):
            raise ValueError(
                "reply_start cannot count past the tokens that prompt tuning adds. "
                'Use generate without reply_start, or positions="all".'
            )
        self.stream = Stream(model, blocks)
        self.vec = vec
        self._fan_out = fan_out
        self.alpha = check_alpha(alpha)
        self.reply_only = positions == "reply"
        self.reply_start = None if reply_start is None else _check_reply_start(reply_start)
        if self.reply_only and self.stream.appends_token:
            raise ValueError('This model does not read left to right. Use positions="all".')
        if blocks is None:
            self._check_width(self.stream.width or vec.width)
        vec.check(model, strict=strict, blocks=blocks)
        if vec.calibrated:
            _warn_past_ends(self.alpha)

        if isinstance(self.alpha, tuple):
            rows = [vec.offsets(alpha) for alpha in self.alpha]
            offsets = {i: torch.stack([row[i] for row in rows])[:, None] for i in vec.layers}
        else:
            offsets = vec.offsets(self.alpha)
        self._offsets = offsets  # Each (hidden,) or (batch, 1, hidden).
        self._converted: dict[tuple[int, torch.device, torch.dtype], Tensor] = {}
        self.layers = {self.stream.blocks[layer]: layer for layer in offsets}
        self.uniform = not self.reply_only and not isinstance(self.alpha, tuple)

    def apply(self, layer: int, output: Any, place: Place) -> Any:
        """The block's output with this steering added."""
        states = self.stream.read(output)
        batch, seq, hidden = states.shape
        self._check_width(hidden)
        offset = self._offset(layer, states)
        if isinstance(self.alpha, tuple) and not self._fan_out:
            offset = _for_each_row(offset, "alpha", batch, place.step)
        if self.reply_only:
            count = self._reply_tokens(batch, place, states.device)
            # Counted from the end, as some models prepend tokens and some drop early ones.
            offset = offset * (torch.arange(seq, 0, -1, device=states.device)[:, None] <= count)
        return output if self.alpha == 0 else self.stream.add(output, offset)

    def _offset(self, layer: int, states: Tensor) -> Tensor:
        key = layer, states.device, states.dtype
        if key not in self._converted:
            offset = self._offsets[layer].to(states.dtype)
            if not offset.isfinite().all():
                raise ValueError(
                    f"At this strength the vector overflows {states.dtype}. "
                    "Use a smaller alpha: useful strengths are near 1."
                )
            self._converted[key] = offset.to(states.device)
        return self._converted[key]

    def _reply_tokens(self, batch: int, place: Place, device: torch.device) -> int | Tensor:
        if self.reply_start is None:
            if place.step is None or place.step.reply_tokens is None:
                raise ValueError(
                    'positions="reply" cannot tell where the reply starts outside the decoding '
                    "loops of generate. Pass reply_start=, the prompt's length in tokens."
                )
            return place.step.reply_tokens
        if place.length is None:
            raise ValueError("reply_start needs a call of the whole model, not of one block.")
        if isinstance(self.reply_start, int):
            return place.length - self.reply_start + 1
        starts = torch.tensor(self.reply_start, device=device)[:, None, None]
        return place.length - _for_each_row(starts, "reply_start", batch, place.step) + 1

    def _check_width(self, hidden: int) -> None:
        if self.vec.width != hidden:
            base = self.vec.provenance.base
            raise ValueError(
                f"This vector has width {self.vec.width}, but the model's stream has {hidden}. "
                + (f"It was made for {base}. " if base else "")
                + "Extract a new one for this model."
            )


def _warn_past_ends(alpha: float | tuple[float, ...]) -> None:
    if max(map(abs, alpha if isinstance(alpha, tuple) else [alpha])) > 1:
        warnings.warn(
            "This strength is past the vector's calibrated ends, -1 and +1. It is applied as "
            "given, but replies there may loop, evade or insult.",
            stacklevel=4,
        )


def _for_each_row(values: Tensor, name: str, batch: int, step: Step | None) -> Tensor:
    """One value for each row that the caller passed, repeated as `generate` repeated the rows."""
    rows, copies = (step.rows, step.copies) if step else (batch, 1)
    if len(values) != rows:
        raise ValueError(
            f"{name} has {len(values)} values, but the batch has {rows} rows. "
            "Pass a single number, or one for each row of the input."
        )
    if rows * copies != batch:
        raise ValueError(
            f"This kind of generation made {batch} rows from {rows}, in an unknown order. "
            f"Pass a single number as {name}."
        )
    return values if copies == 1 else values.repeat_interleave(copies, dim=0)

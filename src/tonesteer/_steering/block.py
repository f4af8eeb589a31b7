"""`steer`: steering for the length of a `with` block."""

from contextlib import AbstractContextManager

from torch import nn

from tonesteer._residual import Blocks
from tonesteer._steering.hooks import applied
from tonesteer._steering.steering import Alpha, Positions, ReplyStart, Steering
from tonesteer._vector import SteeringVector


def steer(
    model: nn.Module,
    vec: SteeringVector,
    alpha: Alpha,
    *,
    positions: Positions = "all",
    reply_start: ReplyStart = None,
    strict: bool = True,
    blocks: Blocks = None,
) -> AbstractContextManager[None]:
    """Add `vec.offsets(alpha)` to the model's residual stream within a `with` block.

    Nested blocks add up. Afterwards the model is as it was, after an exception too.

    Args:
        model: A causal language model, bare or inside PEFT or `torch.compile`.
        vec: The direction.
        alpha: One strength, or one for each row passed to `generate` or `forward`.
        positions: "all" steers every token. "reply" starts at the last token of the prompt.
        reply_start: The prompt's length in tokens, padding and cached tokens included, or one
            length for each row. `positions="reply"` needs it outside `generate`.
        strict: Whether to refuse a vector that was made for another base model.
        blocks: The list of decoder blocks or its dotted name, where it cannot be found.
    """
    steering = Steering(
        model,
        vec,
        alpha,
        positions=positions,
        reply_start=reply_start,
        strict=strict,
        blocks=blocks,
    )
    return applied(steering, private=False)

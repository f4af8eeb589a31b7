"""Refuse continuous batching wherever it would steer wrongly.

It packs all requests into one row, on a background thread that swallows a hook's exception, and
it shares cached prefixes by token ids alone. So only one case is right: a `generate_batch` call
that starts and ends its own manager within a block that steers every token alike.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import PreTrainedModel

from tonesteer._residual import inside_one_off_batch
from tonesteer._steering.scopes import Scopes

REFUSAL = (
    "Continuous batching can be steered only by model.generate_batch inside the model's only "
    'steer block, with one alpha, positions="all" and no persistent manager. Otherwise it would '
    "mix up rows or cached prefixes. Use generate or sweep instead."
)


@contextmanager
def guard_continuous_batching(model: PreTrainedModel, scopes: Scopes) -> Iterator[None]:
    """Check each start of a manager, the one step that every way into it takes."""
    start = getattr(model, "init_continuous_batching", None)
    if start is None or "init_continuous_batching" in vars(model):
        yield
        return

    def guarded(*args: Any, **kwargs: Any) -> Any:
        if current := scopes.current():
            owners = {(scope.thread, scope.task) for scope in scopes.open if not scope.private}
            plain = all(scope.steering.uniform and not scope.private for scope in current)
            if not (plain and len(owners) == 1 and inside_one_off_batch(model)):
                raise RuntimeError(REFUSAL)
        return start(*args, **kwargs)

    vars(model)["init_continuous_batching"] = guarded
    try:
        yield
    finally:
        del vars(model)["init_continuous_batching"]

"""In each worker: follow the requests, and tell the blocks whose tokens are in a pass."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonesteer._vllm.blocks import SteeredBlocks
from tonesteer._vllm.dials import Dials
from tonesteer._vllm.wrapping import wrap


def attach(worker: Any, dials: Dials) -> None:
    """Steer a worker's model runner, of either version, which has yet to load its model."""
    config, runner = worker.vllm_config, worker.model_runner
    rows: dict[str, NDArray[np.float32]] = {}  # A preempted request keeps its row.
    blocks: SteeredBlocks

    def load(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        nonlocal blocks
        original(*args, **kwargs)
        # Nothing is compiled or captured until the first pass.
        padded = config.compilation_config.max_cudagraph_capture_size or 0
        capacity = max(runner.max_num_tokens, padded)
        blocks = SteeredBlocks(runner.get_model(), dials, capacity, runner.device)
        worker.tonesteer_shout, worker.tonesteer_restore = blocks.shout, blocks.restore

    def execute(original: Callable[..., Any], scheduler_output: Any, *args: Any, **kw: Any) -> Any:
        for finished in scheduler_output.finished_req_ids:
            rows.pop(finished, None)
        for new in scheduler_output.scheduled_new_reqs:
            rows[new.req_id] = dials.row(new.sampling_params and new.sampling_params.extra_args)
        return original(scheduler_output, *args, **kw)

    def prepare_v1(original: Callable[..., Any], scheduler_output: Any, counts: Any) -> Any:
        blocks.fill([rows[request] for request in runner.input_batch.req_ids], counts)
        return original(scheduler_output, counts)

    def prepare_v2(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        batch = original(*args, **kwargs)
        blocks.fill([rows[request] for request in batch.req_ids], batch.num_scheduled_tokens)
        return batch

    wrap(runner, "load_model", load)
    wrap(runner, "execute_model", execute)
    if worker.use_v2_model_runner:
        wrap(runner, "prepare_inputs", prepare_v2)
    else:
        wrap(runner, "_prepare_inputs", prepare_v1)

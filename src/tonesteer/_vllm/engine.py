"""Attach the dials to vLLM: at start-up, as a request enters, and before each pass.

vLLM has no extension point for these moments, so its own methods are wrapped. That is why the
`vllm` extra pins one minor release.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from vllm import envs
from vllm.engine.arg_utils import EngineArgs
from vllm.exceptions import VLLMValidationError
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.worker.worker_base import WorkerWrapperBase

from tonesteer._residual import find_blocks
from tonesteer._vllm import VARIABLE
from tonesteer._vllm.checkpoint import skeleton
from tonesteer._vllm.dials import STRICT, Dials, cache_salt, load, parse
from tonesteer._vllm.parcel import KEY, Parcel, dials_of
from tonesteer._vllm.runner import attach
from tonesteer._vllm.selfcheck import check_engine
from tonesteer._vllm.wrapping import wrap


@cache
def install() -> None:
    """Wrap vLLM's methods, once in a process."""
    wrap(EngineArgs, "create_engine_config", _configure)
    wrap(InputProcessor, "process_inputs", _check_request)
    wrap(EngineCore, "__init__", _start_core)
    wrap(EngineCore, "preprocess_add_request", _salt_request)
    wrap(WorkerWrapperBase, "init_device", _start_worker)


def _configure(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not (text := os.environ.get(VARIABLE)):
        return original(*args, **kwargs)
    sources, config = parse(text), original(*args, **kwargs)
    _refuse_modes(config)
    served = config.model_config
    model = skeleton(served.hf_config_path or served.model, served.revision, _weight_files(config))
    vectors = load(sources, model, strict=os.environ.get(STRICT) != "0")
    parcel = Parcel(Dials(vectors, len(find_blocks(model)), served.dtype))
    config.additional_config = config.additional_config | {KEY: parcel}

    from tonesteer._vllm.routes import guard_routes  # Only this process has any.

    guard_routes()
    return config


def _refuse_modes(config: Any) -> None:
    model, parallel, drafts = config.model_config, config.parallel_config, config.speculative_config
    modes = {
        "a pooling or diffusion model": model.runner_type != "generate" or model.is_diffusion,
        # Many connectors key their blocks by token ids alone.
        "KV transfer or offloading": config.kv_transfer_config is not None,
        # It calls each block from inside that block, so that hooks run twice.
        "--cpu-offload-gb": config.offload_config.uva.cpu_offload_gb > 0,
        # In these a block sees other tokens than those that were scheduled.
        "--kv-sharing-fast-prefill": config.cache_config.kv_sharing_fast_prefill,
        "micro-batching (--enable-dbo, --ubatch-size)": parallel.use_ubatching,
        "prefill context parallelism": parallel.prefill_context_parallel_size > 1,
        "data parallelism on a mixture of experts": model.is_moe
        and parallel.data_parallel_size > 1,
        "adaptive draft verification": drafts and drafts.enable_adaptive_verification,
        # It would pass requests by the checks here.
        "VLLM_USE_RUST_FRONTEND": envs.VLLM_USE_RUST_FRONTEND,
    }
    for mode, used in modes.items():
        if used:
            raise ValueError(
                f"tonesteer cannot steer with {mode}. Start without it, or unset {VARIABLE}."
            )


def _weight_files(config: Any) -> list[str]:
    """The safetensors files that the workers will load, downloaded now if need be."""
    from vllm.model_executor.model_loader import DefaultModelLoader, get_model_loader

    loader, served = get_model_loader(config.load_config), config.model_config
    if not isinstance(loader, DefaultModelLoader):
        return []
    _, files, safetensors, _ = loader._prepare_weights(
        served.model, None, served.revision, True, None
    )
    return files if safetensors else []


def _check_request(original: Callable[..., Any], processor: Any, *args: Any, **kwargs: Any) -> Any:
    request = original(processor, *args, **kwargs)
    if dials := dials_of(processor.vllm_config):
        try:
            row = dials.row(_extra_args(request))
        except ValueError as error:
            raise VLLMValidationError(str(error)) from None
        # Its pieces could have several strengths, but would be cached under the first one's.
        if request.resumable and row.any():
            raise VLLMValidationError("tonesteer cannot steer streamed input. Send it whole.")
    return request


def _salt_request(original: Callable[..., Any], core: Any, request: Any) -> Any:
    # Every request passes here, whatever front end made it. An error fails that request alone.
    if dials := dials_of(core.vllm_config):
        request.cache_salt = cache_salt(dials.row(_extra_args(request)), request.cache_salt)
    return original(core, request)


def _extra_args(request: Any) -> Any:
    return request.sampling_params and request.sampling_params.extra_args


def _start_core(original: Callable[..., Any], core: Any, *args: Any, **kwargs: Any) -> None:
    original(core, *args, **kwargs)
    if dials := dials_of(core.vllm_config):
        check_engine(core, dials)


def _start_worker(original: Callable[..., Any], worker: Any) -> None:
    original(worker)
    if dials := dials_of(worker.vllm_config):
        attach(worker, dials)

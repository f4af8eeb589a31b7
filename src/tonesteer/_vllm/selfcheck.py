"""Before the first request, show that steering reaches the output of the engine as it will run."""

from typing import Any
from uuid import uuid4

from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request

from tonesteer._vllm.dials import PREFIX, Dials


def check_engine(core: Any, dials: Dials) -> None:
    """Raise unless each steered layer moves both a prompt's pass and a decoding pass.

    The two kinds of pass replay different graphs, and layers may lie in different workers.
    """
    key = PREFIX + next(iter(dials.layers))
    plain = _reply(core, {key: 1}, None, None)
    for layer in dials.tables:
        for stage, noisy in ("a prompt", (layer, None)), ("decoding", (None, layer)):
            # One noise may happen to favour the plain token. Each end has its own.
            if all(_reply(core, {key: end}, *noisy) == plain for end in (1, -1)):
                raise RuntimeError(
                    f"Steering layer {layer} has no effect on {stage} in this engine, so "
                    "tonesteer will not serve with it. Try --enforce-eager."
                )
    core.collective_rpc("tonesteer_restore")


def _reply(core: Any, strengths: dict[str, int], first: int | None, later: int | None) -> list[int]:
    """Two tokens, with noise at one layer in the first pass and at another in later ones."""
    params = SamplingParams(
        max_tokens=2, temperature=0, ignore_eos=True, watermarking=False, extra_args=strengths
    )
    name, hasher = uuid4().hex, core.request_block_hasher
    request = Request(name, [10, 11, 12], params, None, cache_salt=name, block_hasher=hasher)
    core.scheduler.add_request(request)
    layer = first
    while core.scheduler.has_requests() or core.batch_queue:
        core.collective_rpc("tonesteer_shout", args=(layer,))
        _, executed = core.step_fn()
        core.post_step(executed)
        layer = later
    return list(request.output_token_ids)

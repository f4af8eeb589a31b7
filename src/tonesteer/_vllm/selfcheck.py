"""Before the first request, show that steering reaches the logits of the engine as it will run."""

from typing import Any
from uuid import uuid4

from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request

from tonesteer._vllm.dials import PREFIX, Dials

Token = tuple[int, float]  # The likeliest token and its log-probability.
_ROUNDING = 0.1


def check_engine(core: Any, dials: Dials) -> None:
    """Raise unless each steered layer moves both a prompt's pass and a decoding pass.

    The two kinds of pass replay different graphs, and layers may lie in different workers.
    """
    key = PREFIX + next(iter(dials.layers))
    plain = _reply(core, key, None, None)
    for layer in dials.tables:
        prompt, decoding = _reply(core, key, layer, None)[0], _reply(core, key, None, layer)[1]
        for stage, token, unsteered in (
            ("a prompt", prompt, plain[0]),
            ("decoding", decoding, plain[1]),
        ):
            if token[0] == unsteered[0] and abs(token[1] - unsteered[1]) < _ROUNDING:
                raise RuntimeError(
                    f"Steering layer {layer} has no effect on {stage} in this engine, so "
                    "tonesteer will not serve with it. Try --enforce-eager."
                )
    core.collective_rpc("tonesteer_restore")


def _reply(core: Any, key: str, first: int | None, later: int | None) -> list[Token]:
    """Two tokens, with noise at one layer in the first pass and at another in later ones."""
    params = SamplingParams(
        max_tokens=2,
        temperature=0,
        logprobs=0,
        ignore_eos=True,
        watermarking=False,
        extra_args={key: 1},
    )
    name, hasher = uuid4().hex, core.request_block_hasher
    request = Request(name, [10, 11, 12], params, None, cache_salt=name, block_hasher=hasher)
    core.scheduler.add_request(request)
    tokens: list[Token] = []
    layer = first
    while core.scheduler.has_requests() or core.batch_queue:
        core.collective_rpc("tonesteer_shout", args=(layer,))
        outputs, executed = core.step_fn()
        core.post_step(executed)
        layer = later
        for output in outputs[0].outputs if outputs else ():
            tokens += zip(output.new_token_ids, output.new_logprobs.logprobs[:, 0], strict=True)
    return tokens

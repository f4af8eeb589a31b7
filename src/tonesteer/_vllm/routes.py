"""Answer HTTP 400 before a reply begins, wherever a strength is wrong or would be dropped.

The engine's own check comes too late for a stream, whose status has been sent by then.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from fastapi import Depends, Request
from fastapi.requests import HTTPConnection
from vllm.entrypoints.launchers import app as launcher
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.speech_to_text.transcription.protocol import TranscriptionRequest
from vllm.entrypoints.speech_to_text.translation.protocol import TranslationRequest

from tonesteer._vllm.dials import ours
from tonesteer._vllm.parcel import dials_of
from tonesteer._vllm.wrapping import wrap

# These hand `vllm_xargs` on to the engine. Others accept the field and drop it.
STEERED_ROUTES = (
    "/v1/chat/completions",
    "/v1/chat/completions/batch",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/invocations",
)


@cache
def guard_routes() -> None:
    """Put the checks on any server that this process goes on to build."""
    wrap(launcher, "register_api_routers", _add_check)
    for kind in ChatCompletionRequest, CompletionRequest, TranscriptionRequest, TranslationRequest:
        wrap(kind, "to_beam_search_params", _refuse_beams)


def _add_check(original: Callable[..., Any], options: Any, app: Any, *args: Any) -> None:
    # A dependency runs after authentication, and shares the body that the route has parsed.
    app.router.dependencies.append(Depends(_check_body))
    original(options, app, *args)


async def _check_body(request: HTTPConnection) -> None:
    """vLLM answers a ValueError with HTTP 400."""
    dials = dials_of(request.app.state.vllm_config)
    body = await _json(request)
    if not dials or not isinstance(body, dict):
        return
    if ours(body):
        raise ValueError('A strength belongs in vllm_xargs: {"vllm_xargs": {"tonesteer.NAME": 1}}.')
    if isinstance(params := body.get("sampling_params"), dict):  # /inference/v1/generate
        dials.row(params.get("extra_args"))
    if (
        dials.row(body.get("vllm_xargs")).any()
        and request.scope["route"].path not in STEERED_ROUTES
    ):
        raise ValueError(f"This route cannot steer. Use one of {', '.join(STEERED_ROUTES)}.")


async def _json(request: HTTPConnection) -> Any:
    typed = "json" in request.headers.get("content-type", "").lower()
    if typed and isinstance(request, Request) and await request.body():
        return await request.json()
    return None


def _refuse_beams(original: Callable[..., Any], request: Any, *args: Any, **kwargs: Any) -> Any:
    if ours(request.vllm_xargs):
        raise ValueError(
            "vLLM's beam search drops vllm_xargs, so it cannot be steered. "
            "Leave out use_beam_search, or the strengths."
        )
    return original(request, *args, **kwargs)

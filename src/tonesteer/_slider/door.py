"""Serve the page, and let through to Gradio only what the page sends.

Gradio has routes that store and serve files, and it fetches any argument that is shaped like a
file's address. The slider needs neither.
"""

import json
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tonesteer._slider.views import View

CALLS = {"/gradio_api/call/write", "/gradio_api/call/make"}
# A call's events, and what Gradio asks of itself to start its queue.
READS = {"/gradio_api/queue/data", "/gradio_api/startup-events"}


class Door:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, settings: View) -> None:
        self._gradio = app
        files = StaticFiles(directory=Path(__file__).with_name("page"), html=True)
        self._page = Starlette(
            routes=[Route("/settings.json", lambda _: JSONResponse(settings)), Mount("/", files)]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in READS:
            await self._gradio(scope, receive, send)
        elif scope["type"] == "http" and scope["path"] in CALLS:
            body = await Request(scope, receive).body()

            async def replay() -> Message:
                return {"type": "http.request", "body": body}

            refusal = PlainTextResponse('Send {"data": [...]}, with strings alone.', 400)
            await (self._gradio if _is_text(body) else refusal)(scope, replay, send)
        else:
            await self._page(scope, receive, send)


def _is_text(body: bytes) -> bool:
    """With no session of the caller's choosing, Gradio makes one that nobody else can guess."""
    try:
        call = json.loads(body)
    except (ValueError, RecursionError):
        return False
    match call:
        case {"data": list(values), **rest} if not rest:
            return all(isinstance(value, str) for value in values)
    return False

"""Put a studio behind Gradio's queue, with everything else in Gradio switched off."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from tonesteer._slider.door import Door
from tonesteer._slider.lane import Lane
from tonesteer._slider.studio import Studio

LOOPBACK = ("127.0.0.1", "localhost")
MAX_WAITING = 16
# Room for an upload, or for a vector with every layer of a very large model.
MAX_REQUEST_BYTES = 10_000_000


@contextmanager
def serve(
    studio: Studio, *, host: str = LOOPBACK[0], port: int | None = None, share: bool = False
) -> Iterator[str]:
    """Serve the slider until the block ends. Yields its address."""
    middleware = [
        Middleware(RequestBodyLimitMiddleware, MAX_REQUEST_BYTES),
        Middleware(Door, studio.prepare()),
    ]
    if host in LOOPBACK and not share:
        # Any website could otherwise reach the slider, by pointing a name of its own at loopback.
        middleware.insert(0, Middleware(TrustedHostMiddleware, LOOPBACK))

    # Replies take turns, since `respond` seeds the process's random state. A dial takes minutes,
    # and so has a lane of its own.
    with closing(Lane(studio.model)) as writing, closing(Lane(studio.model)) as making:
        blocks = _blocks(studio, writing, making)
        try:
            # Gradio takes from the environment whatever is left out here.
            _, local, public = blocks.launch(
                server_name=host,
                server_port=port,
                share=share,
                app_kwargs={"middleware": middleware},
                state_session_capacity=2,  # It would keep the last 10,000 calls' arguments.
                num_workers=0,
                run_history=False,
                mcp_server=False,
                ssr_mode=False,
                inline=False,
                quiet=True,
                prevent_thread_lock=True,
            )
        except OSError as error:
            place = f"{host}:{port}" if port else host
            raise OSError(f"Cannot listen on {place}. Choose another --port or --host.") from error
        try:
            yield public or local
        finally:
            blocks.close(verbose=False)


def _blocks(studio: Studio, writing: Lane, making: Lane) -> gr.Blocks:
    # As a default argument, this has Gradio send the library's progress bars to the caller.
    bars = gr.Progress(track_tqdm=True)

    def write(dial: str, message: str, facts: str, _: gr.Progress = bars) -> Iterator[Any]:
        yield from writing.stream(partial(studio.write, dial, message, facts))

    def make(
        positive: str,
        negative: str,
        source: str,
        first: str,
        second: str,
        calibrate: str,
        _: gr.Progress = bars,
    ) -> Iterator[Any]:
        poles = positive, negative
        yield from making.stream(
            partial(studio.make, poles, source, first, second, bool(calibrate))
        )

    blocks = gr.Blocks(analytics_enabled=False)
    with blocks:
        # Nobody sees these components. `gr.api` needs none, but it cannot report progress.
        for function, strings in ((write, 3), (make, 6)):
            inputs = [gr.Textbox() for _ in range(strings)]
            gr.Button().click(function, inputs, gr.JSON(), concurrency_limit=1)
    blocks.queue(max_size=MAX_WAITING, api_open=False)
    return blocks

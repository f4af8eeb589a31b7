"""The command that serves the live slider."""

import sys
import time
import webbrowser
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from tonesteer._cli import options
from tonesteer._defaults import DIALS


def slider(
    vector: options.Vector = "tone",
    port: Annotated[
        int | None, Option(min=1, max=65535, help="[default: the first free one from 7860]")
    ] = None,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    share: Annotated[
        bool, Option("--share", help="Also make a public link, through Gradio's servers.")
    ] = False,
    browser: Annotated[bool, Option(help="Open the page, when run in a terminal.")] = True,
    max_new_tokens: options.MaxNewTokens = 64,
    model: options.VectorModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    strict: options.Strict = True,
    as_json: options.AsJson = False,
) -> None:
    """Drag a slider in the browser, and watch a reply change its tone."""
    from tonesteer._slider import Studio, serve
    from tonesteer._vector import find_builtin

    lm, tokenizer, vec = options.load_dial(vector, model, device, dtype)
    dials = {Path(vector).name: vec}
    for name in DIALS:
        if name not in dials and (shipped := find_builtin(name, lm)):
            dials[name] = shipped
    studio = Studio(lm, tokenizer, dials, max_new_tokens, strict)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # Gradio prints a public link, and stdout may be for JSON alone.
        with redirect_stdout(sys.stderr):
            url = stack.enter_context(serve(studio, host=host, port=port, share=share))
        if as_json:
            options.print_json({"url": url})
        else:
            print(f"The slider is at {url}  Press Ctrl+C to stop.")
        sys.stdout.flush()
        if browser and sys.stdout.isatty():
            webbrowser.open(url)
        stack.callback(print, "\nStopping, once the batch in progress ends.", file=sys.stderr)
        while True:
            time.sleep(60)

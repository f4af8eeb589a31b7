"""The command line. Commands import the library when they run, so that `--help` is instant."""

import os
import sys
import warnings

import typer

from tonesteer._cli.exporting import export
from tonesteer._cli.making import calibrate, extract, push
from tonesteer._cli.measuring import diagnose, evaluate
from tonesteer._cli.responding import respond
from tonesteer._cli.sliding import slider
from tonesteer._cli.writing import compare
from tonesteer._display import printable

app = typer.Typer(
    help="A continuous tone dial for any Hugging Face causal language model.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (compare, respond, extract, diagnose, evaluate, calibrate, push, export, slider):
    app.command()(command)


def main() -> None:
    """Run a command, and turn any failure into a message and a nonzero exit."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except Exception as error:
        if os.environ.get("TONESTEER_TRACEBACK"):
            raise
        message = str(error)
        if not isinstance(error, ValueError | TypeError | OSError | ImportError):
            message = f"{type(error).__name__}: {message}\nSet TONESTEER_TRACEBACK=1 to see where."
        print(f"Error: {printable(message)}", file=sys.stderr)
        sys.exit(1)

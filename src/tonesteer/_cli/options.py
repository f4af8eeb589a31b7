"""What the commands share: their options, and the way that they print."""

import json
import math
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


Model = Annotated[str, Option(help="A Hub id or a folder.")]
VectorModel = Annotated[
    str | None,
    Option(help=f"A Hub id or a folder.  [default: the vector's, or else {DEFAULT_MODEL}]"),
]
Device = Annotated[str | None, Option(help="Such as cpu or cuda.  [default: a GPU, if any]")]
Dtype = Annotated[Precision | None, Option(help="[default: the fastest on the device]")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Poles = Annotated[
    tuple[str, str] | None,
    Option(metavar="POSITIVE NEGATIVE", help="The names of the two ends, and of their columns."),
]
Strict = Annotated[bool, Option(help="Refuse a vector that was made for another model.")]
MaxNewTokens = Annotated[int, Option(min=1, help="The longest reply.")]
Alphas = Annotated[str | None, Option(metavar="LIST", help="Strengths, such as -1,0,1.")]


def numbers(text: str, kind: type[int] | type[float], option: str) -> list[Any]:
    """The numbers in a list with commas."""
    try:
        values = [kind(part) for part in text.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        example = "8,16" if kind is int else "-1,0,0.5"
        raise BadParameter(f"expected numbers such as {example}, not {text!r}.", param_hint=option)
    return values


def check_output(path: Path | None, force: bool) -> None:
    """Fail before the work, not after it, and never replace a file unasked."""
    if path is None:
        return
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file's name.")
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --force to replace it.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise OSError(f"Cannot write in {path.parent}. Create that folder, or choose another.")


Force = Annotated[bool, Option("--force", help="Replace files that exist.")]


def load(
    name: str | None, device: str | None, dtype: str | None, vec: Any = None
) -> tuple[Any, Any]:
    """The model that was asked for, or else the vector's, or else the default; and its tokenizer."""
    from tonesteer._residual import load_model

    base = vec and vec.provenance.base
    return load_model(name or (base and base.name) or DEFAULT_MODEL, device, dtype)


def print_json(value: Any) -> None:
    # As ASCII, which leaves no control character for a terminal to obey.
    print(json.dumps(value, indent=1, allow_nan=False))

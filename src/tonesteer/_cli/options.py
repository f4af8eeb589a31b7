"""What the commands share: their options, and the way that they print."""

import json
import math
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from tonesteer._defaults import DEFAULT_MODEL, DIALS


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


Model = Annotated[str, Option(help="A Hub id or a folder.")]
VectorModel = Annotated[
    str | None,
    Option(help=f"A Hub id or a folder.  [default: the vector's, or else {DEFAULT_MODEL}]"),
]
VECTOR_HELP = f"A file, a folder, a Hub id, or a built-in dial: {', '.join(DIALS)}."
Vector = Annotated[str, Option(help=VECTOR_HELP)]
Device = Annotated[str | None, Option(help="Such as cpu or cuda.  [default: a GPU, if any]")]
Dtype = Annotated[Precision | None, Option(help="[default: the fastest on the device]")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Poles = Annotated[
    tuple[str, str] | None,
    Option(metavar="POSITIVE NEGATIVE", help="The names of the two ends, and of their columns."),
]
JudgedPoles = Annotated[
    tuple[str, str] | None,
    Option(metavar="POSITIVE NEGATIVE", help="What to judge.  [default: the vector's poles]"),
]
JudgeKind = Annotated[
    Literal["entailment", "words", "language-model"], Option(help='"words" is for tone alone.')
]
JudgeModel = Annotated[str | None, Option(help="The judge's model.")]
JudgeEndpoint = Annotated[
    str | None, Option(help="An OpenAI-compatible URL. Its key goes in TONESTEER_JUDGE_KEY.")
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
    """The model asked for, or else the vector's, or else the default; and its tokenizer."""
    from tonesteer._residual import load_model

    base = vec and vec.provenance.base
    return load_model(name or (base and base.name) or DEFAULT_MODEL, device, dtype)


def load_dial(
    vector: str, name: str | None, device: str | None, dtype: str | None
) -> tuple[Any, Any, Any]:
    """A model, its tokenizer and the vector, which may be a built-in dial for that model."""
    from tonesteer._vector import SteeringVector, find_builtin, means_builtin

    if not means_builtin(vector):
        vec = SteeringVector.from_pretrained(vector)
        return *load(name, device, dtype, vec), vec
    model, tokenizer = load(name, device, dtype)
    if shipped := find_builtin(vector, model):
        return model, tokenizer, shipped

    from tonesteer._calibration import own_dial

    return model, tokenizer, own_dial(model, tokenizer, vector)


def judge(
    kind: str,
    poles: tuple[str, str] | None,
    model: str | None,
    endpoint: str | None,
    **entailment: str,
) -> Any:
    """The judge that the --judge options describe."""
    from tonesteer import EntailmentJudge, LanguageModelJudge, WordListJudge

    if endpoint and kind != "language-model":
        raise ValueError("--judge-endpoint needs --judge language-model.")
    if kind == "words":
        return WordListJudge.builtin("tone")
    if poles is None:
        raise ValueError(
            "This vector has no poles. Say what to judge, as in --poles formal casual."
        )
    if kind == "entailment":
        return EntailmentJudge(poles, **entailment | ({"model": model} if model else {}))
    if model is None:
        raise ValueError("--judge language-model needs --judge-model, a Hub id or a model's name.")
    key = os.environ.get("TONESTEER_JUDGE_KEY") if endpoint else None
    return LanguageModelJudge(poles, model, endpoint=endpoint, api_key=key)


def print_json(value: Any) -> None:
    # As ASCII, which leaves no control character for a terminal to obey.
    print(json.dumps(value, indent=1, allow_nan=False))

"""The command that writes a vector for llama.cpp."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tonesteer._cli import options
from tonesteer._cli.making import Output
from tonesteer._defaults import DEFAULT_MODEL
from tonesteer._display import printable

if TYPE_CHECKING:
    from tonesteer._vector import SteeringVector

MODEL_HELP = f"The model that the vector must fit.  [default for a built-in dial: {DEFAULT_MODEL}]"


def export(
    vector: Annotated[str, Argument(help=options.VECTOR_HELP)],
    output: Output = Path("vector.gguf"),
    alpha: Annotated[float, Option(help="The strength to write into the file.")] = 1.0,
    layers: Annotated[str | None, Option(help="Only these, such as 16 or 8,16.")] = None,
    force: options.Force = False,
    model: Annotated[str | None, Option(help=MODEL_HELP)] = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    strict: options.Strict = True,
    as_json: options.AsJson = False,
) -> None:
    """Write a vector at one strength as a control vector for llama.cpp."""
    options.check_output(output, force)
    chosen = options.numbers(layers, int, "--layers") if layers else None

    from tonesteer._vector import check_strength

    check_strength(alpha, "--alpha")
    lm, vec = None, _without_model(vector, model)
    if vec is None:
        lm, _, vec = options.load_dial(vector, model, device, dtype)
    if chosen:
        vec = vec.select(chosen)
    if lm is not None:
        from tonesteer import steer

        # llama.cpp runs unsteered with a vector that does not fit, where `steer` refuses it.
        with steer(lm, vec, 0, strict=strict):
            pass
    vec.to_gguf(output, alpha)

    base = vec.provenance.base
    name = model or (base and str(base))
    if as_json:
        facts = {"path": str(output), "alpha": alpha, "layers": vec.layers, "width": vec.width}
        options.print_json(facts | {"model": name})
        return
    fits = name or f"a model of width {vec.width} with over {vec.layers[-1]} blocks"
    print(printable(f"Saved {output}: strength {alpha:g} at layers {vec.layers}, for {fits}."))
    print(printable(f"Run: llama-cli -m MODEL.gguf --control-vector {shlex.quote(str(output))}"))


def _without_model(vector: str, model: str | None) -> "SteeringVector | None":
    """The vector, unless it takes a model's weights to find it or to check it."""
    from tonesteer._vector import SteeringVector, find_builtin, means_builtin

    # A local folder may be named like a model on the Hub, and hold another.
    if model and Path(model).exists():
        return None
    if means_builtin(vector):
        return find_builtin(vector, model or DEFAULT_MODEL)
    vec = SteeringVector.from_pretrained(vector)
    base = vec.provenance.base
    return vec if not model or (base and base.name == model) else None

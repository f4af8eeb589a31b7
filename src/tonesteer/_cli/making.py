"""Commands that make and share vectors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tonesteer._cli import options
from tonesteer._display import printable

if TYPE_CHECKING:
    from tonesteer._pairs import Example

Pairs = Annotated[
    str, Argument(help='"tone", "detail", a CSV, TSV or JSON file, or a text file of positives.')
]
Negatives = Annotated[str | None, Argument(help="A text file of negatives, one a line.")]
Pooling = Annotated[
    Literal["mean_no_sink", "mean", "last"], Option(help="How a text's tokens become one point.")
]


def read_pairs(
    pairs: str, negatives: str | None, poles: tuple[str, str] | None
) -> "tuple[list[Example], list[Example]]":
    from tonesteer._pairs import load_pairs

    return load_pairs(pairs, negatives, poles=poles)


def extract(
    pairs: Pairs,
    negatives: Negatives = None,
    output: Annotated[Path, Option("--output", "-o")] = Path("vector.safetensors"),
    poles: options.Poles = None,
    layers: Annotated[
        str | None, Option(help='Such as 16, or 8,16, or "all".  [default: the middle block]')
    ] = None,
    pooling: Pooling = "mean_no_sink",
    force: options.Force = False,
    model: options.Model = options.DEFAULT_MODEL,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a vector from contrasting examples."""
    from tonesteer._pairs import builtin_poles

    options.check_output(output, force)
    chosen = options.numbers(layers, int, "--layers") if layers not in (None, "all") else None
    examples = read_pairs(pairs, negatives, poles)

    from tonesteer import ContrastiveExtractor

    extractor = ContrastiveExtractor(
        *options.load(model, device, dtype), "all" if layers == "all" else chosen, pooling=pooling
    )
    vec = extractor.extract(*examples, poles=poles or builtin_poles(pairs))
    vec.save(output)
    if as_json:
        facts = {"layers": vec.layers, "width": vec.width, "poles": vec.poles}
        options.print_json({"path": str(output), "counts": vec.provenance.counts} | facts)
    else:
        print(printable(f"Saved {output}: {vec!r}"))


def push(
    vector: Annotated[str, Argument(help="A vector's file or folder.")],
    repo_id: Annotated[str, Argument(help="The repository on the Hub, such as me/tone.")],
    private: Annotated[bool, Option("--private", help="Keep the repository private.")] = False,
    revision: Annotated[str | None, Option(help="The branch.")] = None,
    subfolder: Annotated[str | None, Option(help="A folder in the repository.")] = None,
    model: Annotated[str | None, Option(help="First check that the vector fits this.")] = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.AsJson = False,
) -> None:
    """Upload a vector and its model card. Log in with `hf auth login`, or set HF_TOKEN."""
    # A mistyped path must not fetch a stranger's vector and publish it.
    if not Path(vector).exists():
        raise FileNotFoundError(f"There is no {vector}. Make a vector with `tonesteer extract`.")

    from tonesteer import _vector

    vec, settings = _vector.fetch(vector)
    if model:
        vec.check(options.load(model, device, dtype)[0])
    url = _vector.push(
        vec,
        repo_id,
        settings=settings,
        private=private or None,
        revision=revision,
        subfolder=subfolder,
    )
    if as_json:
        options.print_json({"url": url})
    else:
        print(printable(f"Pushed to {url}"))

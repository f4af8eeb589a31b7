"""Commands that make and share vectors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from tonesteer._cli import options
from tonesteer._defaults import DEFAULT_MODEL
from tonesteer._display import printable

if TYPE_CHECKING:
    from tonesteer._vector import SteeringVector

PAIRS_HELP = '"tone", "detail", a CSV, TSV or JSON file, or a text file of positives.'
Pairs = Annotated[str, Argument(help=PAIRS_HELP)]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Negatives = Annotated[str | None, Argument(help="A text file of negatives, one a line.")]
Pooling = Annotated[
    Literal["mean_no_sink", "mean", "last"], Option(help="How a text's tokens become one point.")
]


def extract(
    pairs: Annotated[str | None, Argument(help=PAIRS_HELP)] = None,
    negatives: Negatives = None,
    instructions: Annotated[
        tuple[str, str] | None,
        Option(metavar="POSITIVE NEGATIVE", help="Two system prompts: make a calibrated dial."),
    ] = None,
    poles: options.Poles = None,
    output: Output = Path("vector.safetensors"),
    layers: Annotated[
        str | None,
        Option(help='Such as 16, 8,16 or "all".  [default: the middle one; all for instructions]'),
    ] = None,
    pooling: Pooling = "mean_no_sink",
    force: options.Force = False,
    model: options.Model = DEFAULT_MODEL,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a vector from contrasting examples, or a calibrated dial from two sentences."""
    import tonesteer
    from tonesteer._pairs import builtin_poles, check_poles

    if (pairs is None) == (instructions is None):
        raise ValueError('Give either pairs, such as "tone" or a file, or --instructions.')
    if instructions and not check_poles(poles):
        raise ValueError("--instructions needs the ends' names, as in --poles diplomatic blunt.")
    options.check_output(output, force)
    chosen: Any = layers or ("all" if instructions else None)
    if chosen not in (None, "all"):
        chosen = options.numbers(chosen, int, "--layers")
    examples: Any = (
        tonesteer.load_pairs(pairs, negatives, poles=poles) if pairs is not None else None
    )

    lm, tokenizer = options.load(model, device, dtype)
    extractor = tonesteer.ContrastiveExtractor(lm, tokenizer, chosen, pooling=pooling)
    if instructions:
        examples = tonesteer.pairs_from_instructions(lm, tokenizer, *instructions)
    vec = extractor.extract(*examples, poles=poles or builtin_poles(pairs or ""))
    _save(tonesteer.calibrate(lm, tokenizer, vec) if instructions else vec, output, as_json)


def calibrate(
    vector: Annotated[str, Argument(help="A file, a folder or a Hub id.")],
    output: Output = Path("dial.safetensors"),
    prompts: Annotated[str | None, Option(help="A file.  [default: 32 built-in ones]")] = None,
    poles: options.JudgedPoles = None,
    judge: options.JudgeKind = "entailment",
    judge_model: options.JudgeModel = None,
    judge_endpoint: options.JudgeEndpoint = None,
    max_new_tokens: options.MaxNewTokens = 40,
    force: options.Force = False,
    model: options.VectorModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    strict: options.Strict = True,
    as_json: options.AsJson = False,
) -> None:
    """Choose a vector's layers, and make -1 and +1 its usable ends."""
    import tonesteer

    options.check_output(output, force)
    asked = tonesteer.load_prompts(prompts) if prompts else None

    from tonesteer._calibration import TEMPLATE

    vec = tonesteer.SteeringVector.from_pretrained(vector)
    chosen = options.judge(
        judge, poles or vec.poles, judge_model, judge_endpoint, template=TEMPLATE
    )
    lm, tokenizer = options.load(model, device, dtype, vec)
    dial = tonesteer.calibrate(
        lm, tokenizer, vec, asked, judge=chosen, max_new_tokens=max_new_tokens, strict=strict
    )
    _save(dial, output, as_json)


def _save(vec: "SteeringVector", output: Path, as_json: bool) -> None:
    vec.save(output)
    origin = vec.provenance
    if as_json:
        facts = {"path": str(output), "layers": vec.layers, "width": vec.width, "poles": vec.poles}
        options.print_json(facts | {"counts": origin.counts, "calibration": origin.calibration})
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

    from tonesteer import _vector, steer

    vec, settings = _vector.fetch(vector)
    if model:
        with steer(options.load(model, device, dtype)[0], vec.select(vec.layers), 0):
            pass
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

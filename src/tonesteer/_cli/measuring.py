"""Commands that measure vectors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tonesteer._cli import options
from tonesteer._cli.making import Negatives, Pairs, Pooling
from tonesteer._defaults import DEFAULT_MODEL

if TYPE_CHECKING:
    from tonesteer._measures import Report

Output = Annotated[Path | None, Option("--output", "-o", help="Save the report as JSON.")]
Plot = Annotated[Path | None, Option(help="Save a figure, such as report.png.")]


def diagnose(
    pairs: Pairs,
    negatives: Negatives = None,
    poles: options.Poles = None,
    layer: Annotated[int | None, Option(help="[default: the middle block]")] = None,
    pooling: Pooling = "mean_no_sink",
    output: Output = None,
    plot: Plot = None,
    force: options.Force = False,
    model: options.Model = DEFAULT_MODEL,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.AsJson = False,
) -> None:
    """Is the direction of these examples real? Nothing is generated."""
    import tonesteer

    _check_outputs(force, plot, output)
    examples = tonesteer.load_pairs(pairs, negatives, poles=poles)
    loaded = options.load(model, device, dtype)
    _deliver(
        tonesteer.diagnose(*loaded, *examples, layer=layer, pooling=pooling), output, plot, as_json
    )


def evaluate(
    vector: Annotated[str, Argument(help=options.VECTOR_HELP)],
    prompts: Annotated[str, Option(help='"support", "general", or a file.')] = "support",
    alphas: options.Alphas = None,
    max_new_tokens: options.MaxNewTokens = 64,
    poles: options.JudgedPoles = None,
    judge: options.JudgeKind = "entailment",
    judge_model: options.JudgeModel = None,
    judge_endpoint: options.JudgeEndpoint = None,
    baseline: Annotated[bool, Option(help="Compare with system prompts.")] = True,
    checkpoint: Annotated[Path | None, Option(help="A file to resume from.")] = None,
    html: Annotated[Path | None, Option(help="Save a page with the curves and replies.")] = None,
    output: Output = None,
    plot: Plot = None,
    force: options.Force = False,
    model: options.VectorModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    strict: options.Strict = True,
    as_json: options.AsJson = False,
) -> None:
    """Does this vector work? Write replies at each strength, and judge them."""
    import tonesteer

    _check_outputs(force, plot, output, html, checkpoint=checkpoint)
    strengths = options.numbers(alphas, float, "--alphas") if alphas else None
    asked = tonesteer.load_prompts(prompts)
    chosen = options.judge(judge, poles or _poles(vector), judge_model, judge_endpoint)
    lm, tokenizer, vec = options.load_dial(vector, model, device, dtype)
    report = tonesteer.evaluate(
        lm,
        tokenizer,
        vec,
        asked,
        alphas=strengths,
        judge=chosen,
        baseline=baseline,
        checkpoint=checkpoint,
        strict=strict,
        max_new_tokens=max_new_tokens,
    )
    if html:
        report.save_html(html)
    _deliver(report, output, plot, as_json)


def _poles(vector: str) -> tuple[str, str] | None:
    """A vector's poles, without loading a model. A built-in dial has the same on every model."""
    from tonesteer._vector import SteeringVector, means_builtin

    read = SteeringVector.builtin if means_builtin(vector) else SteeringVector.from_pretrained
    return read(vector).poles


def _check_outputs(
    force: bool, plot: Path | None, *others: Path | None, checkpoint: Path | None = None
) -> None:
    paths = [path.resolve() for path in (plot, *others, checkpoint) if path]
    if len(set(paths)) < len(paths):
        raise ValueError("Two outputs have one path. Give each its own.")
    for path in (plot, *others):
        options.check_output(path, force)
    if plot:
        from tonesteer._measures import new_figure

        formats = new_figure().canvas.get_supported_filetypes()
        if plot.suffix[1:].lower() not in formats:
            raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf, not {plot}.")


def _deliver(report: "Report", output: Path | None, plot: Path | None, as_json: bool) -> None:
    from rich.console import Console

    if output:
        report.save(output)
    if as_json:
        options.print_json(report.to_dict())
    else:
        Console().print(report)
    if plot:
        report.plot().savefig(plot)

"""Commands that measure vectors."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tonesteer._cli import options
from tonesteer._cli.making import Negatives, Pairs, Pooling, read_pairs

if TYPE_CHECKING:
    from tonesteer._measures.judges import Judge
    from tonesteer._measures.report import Report

Output = Annotated[Path | None, Option("--output", "-o", help="Save the report as JSON.")]
Plot = Annotated[Path | None, Option(help="Save a figure, such as report.png.")]
JudgeKind = Literal["entailment", "words", "language-model"]


def diagnose(
    pairs: Pairs,
    negatives: Negatives = None,
    poles: options.Poles = None,
    layer: Annotated[int | None, Option(help="[default: the middle block]")] = None,
    pooling: Pooling = "mean_no_sink",
    output: Output = None,
    plot: Plot = None,
    force: options.Force = False,
    model: options.Model = options.DEFAULT_MODEL,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.AsJson = False,
) -> None:
    """Is the direction of these examples real? Nothing is generated."""
    _check_outputs(force, plot, output)
    examples = read_pairs(pairs, negatives, poles)

    import tonesteer

    loaded = options.load(model, device, dtype)
    _deliver(
        tonesteer.diagnose(*loaded, *examples, layer=layer, pooling=pooling), output, plot, as_json
    )


def evaluate(
    vector: Annotated[str, Argument(help="A file, a folder or a Hub id.")],
    prompts: Annotated[str, Option(help='"support", "general", or a file.')] = "support",
    alphas: options.Alphas = None,
    max_new_tokens: options.MaxNewTokens = 64,
    poles: Annotated[
        tuple[str, str] | None,
        Option(metavar="POSITIVE NEGATIVE", help="What to judge.  [default: the vector's poles]"),
    ] = None,
    judge: Annotated[JudgeKind, Option(help='"words" is for tone alone.')] = "entailment",
    judge_model: Annotated[str | None, Option(help="The judge's model.")] = None,
    judge_endpoint: Annotated[
        str | None, Option(help="An OpenAI-compatible URL. Its key goes in TONESTEER_JUDGE_KEY.")
    ] = None,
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
    settings = {"alphas": options.numbers(alphas, float, "--alphas")} if alphas else {}
    asked = tonesteer.load_prompts(prompts)
    vec = tonesteer.SteeringVector.from_pretrained(vector)
    chosen = _judge(judge, poles or vec.poles, judge_model, judge_endpoint)
    report = tonesteer.evaluate(
        *options.load(model, device, dtype, vec),
        vec,
        asked,
        judge=chosen,
        baseline=baseline,
        checkpoint=checkpoint,
        strict=strict,
        max_new_tokens=max_new_tokens,
        **settings,  # type: ignore[arg-type]
    )
    if html:
        report.save_html(html)
    _deliver(report, output, plot, as_json)


def _judge(
    kind: JudgeKind, poles: tuple[str, str] | None, model: str | None, endpoint: str | None
) -> "Judge":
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
        return EntailmentJudge(poles, model=model) if model else EntailmentJudge(poles)
    if model is None:
        raise ValueError("--judge language-model needs --judge-model, a Hub id or a model's name.")
    key = os.environ.get("TONESTEER_JUDGE_KEY") if endpoint else None
    return LanguageModelJudge(poles, model, endpoint=endpoint, api_key=key)


def _check_outputs(
    force: bool, plot: Path | None, *others: Path | None, checkpoint: Path | None = None
) -> None:
    paths = [path.resolve() for path in (plot, *others, checkpoint) if path]
    if len(set(paths)) < len(paths):
        raise ValueError("Two outputs have one path. Give each its own.")
    for path in (plot, *others):
        options.check_output(path, force)
    if plot:
        from tonesteer._measures.report import new_figure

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

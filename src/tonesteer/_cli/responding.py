"""The command that answers customers, with checked facts."""

import csv
import io
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from tonesteer._cli import options
from tonesteer._display import printable

if TYPE_CHECKING:
    from tonesteer._pairs import Case
    from tonesteer._respond import Response

Record = dict[str, Any]


def respond(
    prompt: Annotated[str | None, Argument(help="A customer's message.")] = None,
    facts: Annotated[
        list[str] | None, Option("--fact", help="A sentence that the reply must state. Repeat it.")
    ] = None,
    alpha: Annotated[float, Option(help="The strength, for cases that have none.")] = 1.0,
    cases: Annotated[
        Path | None, Option(help="A CSV, TSV or JSON file with prompt and facts columns.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the replies as .csv, .json or .jsonl.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(help="A file to resume from.  [default: OUTPUT.checkpoint]")
    ] = None,
    vector: options.Vector = "tone",
    seed: Annotated[int, Option(help="Another seed gives other replies.")] = 0,
    force: options.Force = False,
    model: options.VectorModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    strict: options.Strict = True,
    as_json: options.AsJson = False,
) -> None:
    """Answer a customer, or a file of cases, in the tone asked for and true to the facts."""
    asked = _read_cases(prompt, facts, cases, alpha)
    kept = checkpoint or (output and output.with_name(f"{output.name}.checkpoint"))
    _check_paths(cases, output, kept, force)

    from tonesteer._respond import respond_all

    loaded = options.load_dial(vector, model, device, dtype)
    requests = [(case.prompt, case.alpha, case.facts) for case in asked]
    outcomes = respond_all(*loaded, requests, seed=seed, checkpoint=kept, strict=strict)
    records = [_record(*each) for each in zip(asked, outcomes, strict=True)]

    if output:
        _save(records, output)
    if as_json:
        options.print_json(records if cases else records[0])
    elif not output:
        _show(records, numbered=cases is not None)
    failed = [(n, record) for n, record in enumerate(records, 1) if record["error"]]
    for number, record in failed:
        place = f"case {record['id'] or number}: " if cases else ""
        print(printable(f"Error: {place}{record['error']}"), file=sys.stderr)
    if output:
        done = f"Saved {output}: {len(records) - len(failed)} of {len(records)} cases have a reply."
        print(printable(done), file=sys.stderr)
    if failed:
        raise Exit(1)
    if kept and not checkpoint:
        kept.unlink(missing_ok=True)


def _read_cases(
    prompt: str | None, facts: list[str] | None, path: Path | None, alpha: float
) -> "list[Case]":
    from tonesteer._pairs import Case, check_facts, check_prompts, load_cases

    if not math.isfinite(alpha):
        raise ValueError(f"--alpha must be a number such as 0.5, not {alpha}.")
    if path and prompt is None and not facts:
        return load_cases(path, alpha)
    if path or prompt is None or not facts:
        raise ValueError(
            'Give a message with its facts, as in: tonesteer respond "Can I get a refund?" '
            '--fact "The ticket is not refundable." Or give --cases FILE alone.'
        )
    check_prompts([prompt])
    return [Case(prompt, check_facts(facts, "--fact"), alpha)]


def _check_paths(cases: Path | None, output: Path | None, kept: Path | None, force: bool) -> None:
    paths = [path.resolve() for path in (cases, output, kept) if path]
    if len(set(paths)) < len(paths):
        raise ValueError("--cases, --output and --checkpoint each need a path of their own.")
    if output and output.suffix.lower() not in (".csv", ".json", ".jsonl"):
        raise ValueError(f"--output needs a name that ends in .csv, .json or .jsonl, not {output}.")
    options.check_output(output, force)
    options.check_output(kept, force=True)


def _record(case: "Case", outcome: "Response | ValueError") -> Record:
    given = {"id": case.id, "prompt": case.prompt, "facts": case.facts, "alpha": case.alpha}
    if isinstance(outcome, Exception):
        return given | {"reply": None, "strength": None, "error": str(outcome)}
    return given | {"reply": outcome.text, "strength": outcome.strength, "error": None}


def _show(records: Sequence[Record], *, numbered: bool) -> None:
    for number, record in enumerate(records, 1):
        if record["error"]:
            continue
        reached = f"Strength {record['strength']:+.2f}, asked for {record['alpha']:+.2f}"
        if numbered:
            print(printable(f"Case {record['id'] or number}. {reached}\n{record['reply']}\n"))
        else:
            # Apart from the reply, so that a pipe gets only what the customer should.
            print(printable(record["reply"]))
            print(reached, file=sys.stderr)


def _save(records: Sequence[Record], path: Path) -> None:
    from tonesteer._storage import write_atomically

    match path.suffix.lower():
        case ".json":
            text = json.dumps(records, indent=1) + "\n"
        case ".jsonl":
            text = "".join(json.dumps(record) + "\n" for record in records)
        case _:
            table = io.StringIO()
            table.write("\ufeff")  # Excel reads UTF-8 only after a byte-order mark.
            writer = csv.writer(table, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows([records[0], *(map(_cell, record.values()) for record in records)])
            text = table.getvalue()
    write_atomically(path, text.encode())


def _cell(value: Any) -> Any:
    """A value that a spreadsheet shows and never runs as a formula."""
    if not isinstance(value, str | tuple):
        return value
    text = printable(value if isinstance(value, str) else "\n".join(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

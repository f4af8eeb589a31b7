"""Pairs and prompts from any source: which columns to read, and which end each one is."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from tonesteer._pairs.cells import is_blank, read_examples, read_text
from tonesteer._pairs.examples import Example, check_poles
from tonesteer._pairs.files import from_file
from tonesteer._pairs.table import Table, Wanted, fold, from_object

Source: TypeAlias = str | PathLike[str] | Iterable[Any] | Mapping[str, Any]

_DATA = Path(__file__).with_name("data")
_POLES = {"tone": ("diplomatic", "blunt"), "detail": ("detailed", "vague")}
_PAIR_SETS = {name: _DATA / f"{name}.tsv" for name in _POLES}
_PROMPT_SETS = {name: _DATA / f"{name}.txt" for name in ("support", "general")}
_SIGNED = (("positive", "negative"), ("chosen", "rejected"))
_PROMPTS = ("prompt", "question")


def builtin_poles(name: object) -> tuple[str, str] | None:
    """The poles of a built-in set of pairs, or None for any other source."""
    return _POLES.get(name) if isinstance(name, str) else None


def load_pairs(
    source: Source, negative_source: Source | None = None, *, poles: Iterable[str] | None = None
) -> tuple[list[Example], list[Example]]:
    """Read the positive and the negative examples.

    Args:
        source: "tone" or "detail"; a CSV, TSV, JSON or JSON Lines file; or a dataset, data frame
            or iterable of records. Its columns are `positive` and `negative`, or `chosen` and
            `rejected`. A `prompt` or `question` column makes the rows conversations.
        negative_source: For classes kept apart, the negative one. Each source is then a text
            file with one example a line, or a list.
        poles: The names of the two ends, positive first. They pick columns named for them.
    """
    poles = check_poles(poles)
    if negative_source is not None:
        return _load_class(source), _load_class(negative_source)
    poles = poles or builtin_poles(source)
    named = (fold(poles[0]), fold(poles[1])) if poles else None
    wanted = Wanted((*_SIGNED, named) if named else _SIGNED, (*_PROMPTS, "system"))
    table = read_table(source, wanted, _PAIR_SETS)
    ends = _choose_ends(table, named)
    table.require_rows(ends)
    prompt = _choose_prompt(table, besides=ends)
    if prompt and table.ragged:
        lengths = {heading: len(column) for heading, column in table.columns.items()}
        raise ValueError(
            f"{table.name} has columns of different lengths, {lengths}. "
            "With prompts, each row needs every column."
        )
    return read_examples(table, ends[0], prompt), read_examples(table, ends[1], prompt)


def load_prompts(source: Source) -> list[str]:
    """Read prompts.

    Args:
        source: "support" or "general"; a text file with one prompt a line; or anything that
            `load_pairs` reads, with a `prompt`, `question` or `text` column.
    """
    table = read_table(source, Wanted((("prompt",), ("question",), ("text",))), _PROMPT_SETS)
    if not table.columns:
        raise ValueError(
            f"{table.describe()}. Name the column of prompts 'prompt', 'question' or 'text', "
            "or use a .txt file with one prompt a line."
        )
    heading = _choose_prompt(table) or ("text" if "text" in table.columns else min(table.columns))
    table.require_rows([heading])
    column = table.columns[heading]
    return [read_text(cell, table.where(row, heading)) for row, cell in enumerate(column)]


def _load_class(source: Source) -> list[Example]:
    table = read_table(source, Wanted((("text",), ("messages",))), {})
    if not table.columns:
        raise ValueError(
            f"{table.describe()}. Of two sources, each holds one class: a .txt file with one "
            "example a line, a list, or a table with a 'text' or 'messages' column."
        )
    heading = "messages" if "messages" in table.columns else "text"
    table.require_rows([heading])
    return read_examples(table, heading)


def read_table(source: Source, wanted: Wanted, builtins: Mapping[str, Path]) -> Table:
    if not isinstance(source, str | PathLike):
        return from_object(source, f"The {type(source).__name__}", wanted)
    path = Path(source)
    if isinstance(source, str) and source in builtins:
        if path.is_file():
            raise ValueError(
                f"{source!r} is both a built-in set and a file in this folder. "
                f"Write './{source}' for the file, or rename it to use the built-in set."
            )
        path = builtins[source]
    elif path.parts[:1] == ("~",):
        path = path.expanduser()
    if not path.exists():
        names = f" The built-in sets are {' and '.join(map(repr, builtins))}." if builtins else ""
        raise FileNotFoundError(f"There is no file {str(path)!r}. Check the path.{names}")
    return from_file(path, wanted)


def _choose_ends(table: Table, named: tuple[str, str] | None) -> tuple[str, str]:
    if named and all(end in table.columns for end in named):
        return named
    signed = [ends for ends in _SIGNED if all(end in table.columns for end in ends)]
    if len(signed) > 1:
        raise ValueError(
            f"{table.name} has both {signed[0]} and {signed[1]} columns. "
            f"Pick one pair, as in poles={signed[1]}."
        )
    # Poles may just name the ends of signed columns, unless one of them is another column.
    if signed and all(
        pole == end or pole not in table.columns
        for pole, end in zip(named or signed[0], signed[0], strict=True)
    ):
        return signed[0]
    others = [
        str(heading).strip()
        for heading in table.headings
        if fold(heading) not in ("", "id", "system", *_PROMPTS)
    ]
    fits = len(others) == 2 and all(len(heading) <= 30 for heading in others)
    example = tuple(others) if fits else _POLES["tone"]
    unmet = f", not the poles {named}" if named else ""
    raise ValueError(
        f"{table.describe()}{unmet}. Say which two columns to read, the positive end first: "
        f"poles={example} or the reverse (--poles on the command line). Or name them "
        "'positive' and 'negative'. For one example a line, give two files, one for each end."
    )


def _choose_prompt(table: Table, besides: Sequence[str] = ()) -> str | None:
    # A prompt column that was left empty all the way down is an option not taken.
    found = [
        heading
        for heading in _PROMPTS
        if heading not in besides and not all(map(is_blank, table.columns.get(heading, ())))
    ]
    if len(found) > 1:
        raise ValueError(
            f"{table.name} has both a 'prompt' and a 'question' column. Rename or remove one."
        )
    return found[0] if found else None

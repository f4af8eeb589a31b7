"""CSV and TSV as spreadsheets save them. The headings decide where the table starts."""

import csv
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import islice
from typing import NamedTuple

from tonesteer._pairs.table import Table, Wanted, bounded

MAX_TITLE_ROWS = 50
# No file that gets here holds a NUL, so the first reads a one-column table with its commas.
_SEPARATORS = "\0\t,;|"
_QUOTING = 'Put the cell in double quotes, and write each quote inside it twice ("").'


class _Row(NamedTuple):
    line: int
    separator: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in map(str.strip, self.cells) if cell]


class _QuotingError(ValueError):
    """A table that the csv module cannot read."""


def from_delimited(text: str, name: str, wanted: Wanted) -> Table:
    """Read the wanted columns of a table, below any title."""
    top = [
        row
        for separator in _SEPARATORS
        for row in islice(_rows(text[:100_000], name, separator, strict=False), MAX_TITLE_ROWS + 1)
    ]
    top.sort(key=lambda row: row.line)
    header = next((row for row in top if wanted.met_by(row.cells)), None)
    if header is None:
        likeliest = next((row for row in top if len(row.filled) > 1), top[0] if top else None)
        return Table(name, likeliest.cells if likeliest else [], {})
    for row in top:
        just_above = (row.line, row.separator) == (header.line - 1, header.separator)
        if just_above and len(row.filled) >= len(header.filled):
            raise ValueError(
                f"{name}, line {row.line} looks like a row of the table, but the headings are on "
                f"line {header.line}. Move the headings to the top, or leave an empty row "
                "between a title and them."
            )
    if header.separator == "\t":
        rows = _tab_rows(text, name, header.line)
    else:
        rows = bounded(_rows(text, name, header.separator, start=header.line), name)
    return _columns(rows, _split_sentences(text, rows), name, wanted)


def _columns(rows: Sequence[_Row], split: set[int], name: str, wanted: Wanted) -> Table:
    headings, names = rows[0].cells, sorted(rows[0].filled)
    positions = wanted.positions(headings, name)
    columns: dict[str, list[object]] = {heading: [] for heading in positions}
    lines = []
    for row in rows:
        cells = row.cells
        # The header comes again, in any order, where files were joined.
        if sorted(row.filled) == names:
            headings, positions = cells, wanted.positions(cells, name)
            continue
        pushed_out = any(map(str.strip, cells[max(positions.values(), default=0) + 1 :]))
        if pushed_out and (len(cells) > len(headings) or row.line in split):
            raise ValueError(
                f"{name}, line {row.line} has more cells than expected, "
                f"so one of them probably holds a {row.separator!r}. {_QUOTING}"
            )
        lines.append(row.line)
        for heading, position in positions.items():
            columns[heading].append(cells[position] if position < len(cells) else None)
    return Table(name, rows[0].cells, columns, lines)


def _split_sentences(text: str, rows: Sequence[_Row]) -> set[int]:
    """The lines where a sentence's comma seems to have ended a cell.

    Counting cells finds those, except in a typed file whose rows leave out the last columns.
    """
    if all(len(row.cells) >= len(rows[0].cells) for row in rows):
        return set()
    lines = text.split("\n")
    spaced = {
        row.line
        for row in rows
        if row.separator == ","
        and lines[row.line - 1].count(", ") > sum(cell.count(", ") for cell in row.cells)
    }
    return set() if rows[0].line in spaced else spaced


def _tab_rows(text: str, name: str, start: int) -> list[_Row]:
    # TSV has two forms: Excel quotes cells, while in Google Sheets a quote is just a character.
    try:
        rows = bounded(_rows(text, name, "\t", start=start), name)
    except _QuotingError:
        rows = bounded(_rows(text, name, "\t", start=start, quoted=False), name)
        if any(cell[0] == cell[-1] == '"' for row in rows for cell in row.filled):
            raise
    for row in rows:
        if any("\t" in cell and "\n" in cell for cell in row.cells):
            raise ValueError(
                f"{name}, line {row.line} opens a quote that takes in the next rows. "
                "Close it, or save the table as CSV."
            )
    return rows


def _rows(
    text: str,
    name: str,
    separator: str,
    *,
    start: int = 1,
    strict: bool = True,
    quoted: bool = True,
) -> Iterator[_Row]:
    """The rows that are not empty, from line `start` on."""
    reader = csv.reader(
        islice(StringIO(text), start - 1, None),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = start
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _Row(line, separator, cells)
            line = start + reader.line_num
    except csv.Error as error:
        raise _QuotingError(
            f"{name}, line {line} has a stray or unclosed quote, or a cell of over "
            f"{csv.field_size_limit():,} characters. {_QUOTING} Longer texts need JSON."
        ) from error

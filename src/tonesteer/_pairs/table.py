"""Named columns, the one shape that every source is brought to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from io import IOBase
from itertools import islice
from reprlib import repr as brief
from typing import Any, TypeVar
from unicodedata import normalize

from tonesteer._pairs.examples import MAX_EXAMPLES

_Row = TypeVar("_Row")


def fold(heading: object) -> str:
    """A heading without the differences that people do not mean."""
    return normalize("NFC", str(heading)[:1000]).strip().casefold()


@dataclass(frozen=True)
class Wanted:
    """The folded headings to read: a source needs all of one choice, and may have the rest."""

    choices: tuple[tuple[str, ...], ...]
    optional: tuple[str, ...] = ()

    @property
    def sole(self) -> str | None:
        """The heading of a bare list, when one column is all that is asked for."""
        return self.choices[0][0] if len(self.choices[0]) == 1 else None

    def met_by(self, headings: Iterable[object]) -> bool:
        return any(map(set(map(fold, headings)).issuperset, self.choices))

    def positions(self, headings: Iterable[object], where: str) -> dict[str, int]:
        """Where each wanted heading stands among `headings`."""
        found: dict[str, int] = {}
        for position, heading in enumerate(map(fold, headings)):
            if heading in found:
                raise ValueError(f"{where} has two columns named {heading!r}. Rename one.")
            if heading in self.optional or any(heading in choice for choice in self.choices):
                found[heading] = position
        return found


@dataclass(frozen=True)
class Table:
    """The wanted columns of a source. A missing cell is None."""

    name: str
    headings: Sequence[object]  # all of them, as typed, for error messages
    columns: Mapping[str, Sequence[object]]
    lines: Sequence[int] | None = None  # each row's line in its file

    def where(self, row: int, heading: str) -> str:
        place = f"line {self.lines[row]}" if self.lines else f"index {row}"
        return f"{self.name}, {place}: {heading!r}"

    @property
    def ragged(self) -> bool:
        return len({len(column) for column in self.columns.values()}) > 1

    def describe(self) -> str:
        shown = [str(heading).strip()[:40] for heading in self.headings[:12]]
        return f"{self.name} has the columns {shown}"

    def require_rows(self, headings: Iterable[str]) -> None:
        for heading in headings:
            if not self.columns[heading]:
                raise ValueError(f"{self.name} has no rows under {heading!r}. Add at least one.")


def from_object(source: Any, name: str, wanted: Wanted) -> Table:
    """Read records, a mapping of columns or a data frame, from memory or from parsed JSON."""
    if isinstance(source, Mapping):
        return _from_mapping(source, name, wanted)
    if hasattr(source, "columns"):
        return _from_columns(list(source.columns), source, name, wanted)
    if not _is_list(source):
        raise TypeError(
            f"{name} is {brief(source)}. Give a path, a built-in name, a dataset, "
            "a list of records or a mapping of columns."
        )
    return from_records(source, name, wanted)


def from_records(
    records: Iterable[object], name: str, wanted: Wanted, lines: Sequence[int] | None = None
) -> Table:
    """Read one mapping a row, or bare values where one column is wanted."""
    rows = bounded(records, name)
    if not rows:
        raise ValueError(f"{name} has no rows. Add at least one.")
    if wanted.sole and not isinstance(rows[0], Mapping):
        return Table(name, [wanted.sole], {wanted.sole: rows}, lines)
    columns: dict[str, list[object]] = {}
    layouts: dict[tuple[object, ...], dict[str, int]] = {}
    for index, record in enumerate(rows):
        where = f"{name}, line {lines[index]}" if lines else f"{name}, index {index}"
        if not isinstance(record, Mapping):
            shape = dict.fromkeys(wanted.choices[0], "...")
            raise TypeError(f"{where} is {brief(record)}, not a record such as {shape}.")
        keys, values = tuple(record), tuple(record.values())
        if keys not in layouts:
            if None in keys:  # where csv.DictReader puts what an unquoted comma pushed out
                raise ValueError(f"{where} has more cells than headings. Quote its cells.")
            layouts[keys] = wanted.positions(keys, where)
        for heading, position in layouts[keys].items():
            if heading not in columns:
                columns[heading] = [None] * len(rows)
            columns[heading][index] = values[position]
    return Table(name, next(iter(layouts)), columns, lines)


def bounded(rows: Iterable[_Row], name: str) -> list[_Row]:
    """List the rows, which may be endless."""
    listed = list(islice(rows, MAX_EXAMPLES + 1))
    if len(listed) > MAX_EXAMPLES:
        raise ValueError(f"{name} has more than {MAX_EXAMPLES:,} rows. Use a sample of them.")
    return listed


def _from_mapping(source: Mapping[Any, Any], name: str, wanted: Wanted) -> Table:
    keys, values = list(source), list(source.values())
    if values and all(hasattr(value, "column_names") for value in values):
        raise TypeError(f"{name} has the splits {brief(keys)}. Pass one: dataset[{keys[0]!r}].")
    if not wanted.met_by(keys):
        # An export that wraps its rows, as in {"version": 1, "data": [...]}.
        lists = [value for value in values if isinstance(value, list) and value]
        if len(lists) == 1 and (isinstance(lists[0][0], Mapping) or len(values) == 1):
            return from_records(lists[0], name, wanted)
        return Table(name, keys, {})
    cells = {heading: values[at] for heading, at in wanted.positions(keys, name).items()}
    if all(isinstance(cell, Mapping) and "role" not in cell for cell in cells.values()):
        # What pandas writes by default: each column maps a row's label to its cell.
        labels = dict.fromkeys(label for cell in cells.values() for label in cell)
        cells = {heading: [cell.get(at) for at in labels] for heading, cell in cells.items()}
    if all(map(_is_list, cells.values())) and not all(map(_is_conversation, cells.values())):
        return _from_columns(list(cells), cells, name, wanted)
    return from_records([source], name, wanted)


def _from_columns(headings: Sequence[object], source: Any, name: str, wanted: Wanted) -> Table:
    positions = wanted.positions(headings, name)
    columns = {heading: bounded(source[headings[at]], name) for heading, at in positions.items()}
    return Table(name, headings, columns)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | IOBase)


def _is_conversation(value: object) -> bool:
    """Whether a list is one record's messages, and not a column with one message a row."""
    if not (isinstance(value, list) and value and all(isinstance(m, Mapping) for m in value)):
        return False
    return len(value) == 1 or any(m.get("role") != value[0].get("role") for m in value)

"""What every report does: print, show in a notebook, save as JSON, and plot."""

import html
import io
import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import rich.box
import rich.table
from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from tonesteer._display import printable
from tonesteer._storage import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MISSING = "n/a"

Cell = str | float | tuple[float, float] | None


def show(value: Cell, spec: str = ".2f") -> str:
    """A value as text: a float by `spec`, a pair as an interval, a missing one as the marker."""
    if isinstance(value, tuple):
        ends = [show(end, spec) for end in value]
        return MISSING if MISSING in ends else f"[{', '.join(ends)}]"
    if isinstance(value, float):
        return format(value, spec) if math.isfinite(value) else MISSING
    return MISSING if value is None else printable(str(value))


def as_html(text: str) -> str:
    """Text that stays text in a page. Notebooks would typeset what lies between bare dollars."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def as_label(text: str) -> str:
    """Text that stays text in a plot, where dollars would start mathematics."""
    return printable(text).replace("$", r"\$")


def new_figure() -> "Figure":
    """An empty figure, or the way to install what draws one."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return Figure(figsize=(11, 3.8), layout="constrained")


@dataclass(frozen=True)
class Table:
    """Rows of cells under named columns. Use `show` for a cell that needs its own format."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
        for index, column in enumerate(self.columns):
            # Folded, because a number cut short is another number.
            table.add_column(
                Text(show(column)), justify="right" if index else "left", overflow="fold"
            )
        for row in self.rows:
            table.add_row(*(Text(show(cell)) for cell in row))
        return table

    def to_html(self) -> str:
        def line(tag: str, cells: Sequence[Cell]) -> str:
            return f"<tr>{''.join(f'<{tag}>{as_html(show(cell))}</{tag}>' for cell in cells)}</tr>"

        return (
            f"<table><caption>{as_html(self.title)}</caption>"
            f"<thead>{line('th', self.columns)}</thead>"
            f"<tbody>{''.join(line('td', row) for row in self.rows)}</tbody></table>"
        )


class Report(ABC):
    """A measurement with its verdict. A dataclass that inherits this needs `repr=False`."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What was measured."""

    @property
    @abstractmethod
    def verdict(self) -> list[str]:
        """The findings, a sentence each, in plain words."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """The figures behind the verdict."""

    @abstractmethod
    def _data(self) -> dict[str, Any]:
        """Every measurement, in mappings and sequences of plain values."""

    @abstractmethod
    def _draw(self, figure: "Figure") -> None:
        """Fill an empty figure. Pass the user's words through `as_label`."""

    def to_dict(self) -> dict[str, Any]:
        """The whole report as JSON values, with None for whatever could not be measured."""
        data: dict[str, Any] = _strict(
            {"title": self.title, "verdict": self.verdict} | self._data()
        )
        return data

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_dict()` as JSON. The file is replaced whole or not at all."""
        text = json.dumps(self.to_dict(), indent=1, allow_nan=False)
        write_atomically(path, f"{text}\n".encode())

    def plot(self) -> "Figure":
        """Draw the report on a new matplotlib figure, which pyplot does not track."""
        figure = new_figure()
        figure.suptitle(as_label(self.title))
        self._draw(figure)
        return figure

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        yield Text(show(self.title), style="bold")
        for table in self.tables():
            yield Text(f"\n{show(table.title)}", style="italic")
            yield table
        # Last, so that it is on the screen when the tables have scrolled by.
        yield Text("".join(f"\n{show(sentence)}" for sentence in self.verdict))

    def __repr__(self) -> str:
        buffer = io.StringIO()
        Console(file=buffer, width=100, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())

    def _repr_html_(self) -> str:
        verdict = "".join(f"<li>{as_html(sentence)}</li>" for sentence in self.verdict)
        tables = "".join(table.to_html() for table in self.tables())
        return f"<h3>{as_html(self.title)}</h3><ul>{verdict}</ul>{tables}"


def _strict(value: Any) -> Any:
    """The value as it would come back from JSON, which has no NaN, tuple or numeric key."""
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value

import io
import json
import math
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from tonesteer._measures.report import MISSING, Report, Table, as_label, show

HOSTILE = "[bold]x[/nope] :smile: \x1b[2J <script>alert(1)</script> $\\oops{$"


class Sample(Report):
    title = HOSTILE
    verdict = (HOSTILE,)

    def tables(self):
        return [Table(HOSTILE, [HOSTILE, "b"], [[HOSTILE, 0.125], [math.nan, None]])]

    def _data(self):
        return {"by layer": {3: (0.5, math.nan)}, "far": math.inf}

    def _draw(self, figure):
        figure.subplots().set_xlabel(as_label(HOSTILE))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.5, "0.50"),
        (3, "3"),
        ((-0.25, 1.0), "[-0.25, 1.00]"),
        (None, MISSING),
        (math.nan, MISSING),
        ((0.1, math.inf), MISSING),
    ],
)
def test_cells_show_a_number_or_the_marker(value, text):
    assert show(value) == text


def test_text_stays_text_in_a_terminal():
    console = Console(file=io.StringIO(), width=200)
    console.print(Sample())
    for text in (str(Sample()), repr(Sample()), console.file.getvalue()):
        assert text.count("[bold]x[/nope] :smile: \\x1b[2J") == 5
        assert "\x1b" not in text
        assert "nan" not in text
        assert text.count(MISSING) == 2


def test_text_stays_text_in_a_notebook():
    page = Sample()._repr_html_()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 5
    assert page.count("$") == page.count("<span>$</span>")


def test_text_stays_text_in_a_plot():
    figure = Sample().plot()
    figure.savefig(io.BytesIO())  # As mathematics, the label would not parse.
    assert figure.canvas.manager is None


def test_a_plot_without_matplotlib_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        Sample().plot()


def test_saved_json_is_strict_and_equals_the_dict(tmp_path):
    Sample().save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert saved == Sample().to_dict()
    assert (saved["by layer"], saved["far"]) == ({"3": [0.5, None]}, None)


@given(st.text())
def test_no_cell_can_add_a_tag(text):
    page = Table("t", ["c"], [[text]]).to_html().replace("<span>$</span>", "")
    assert page.count("<") == Table("t", ["c"], [["x"]]).to_html().count("<")

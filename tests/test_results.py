import pytest

from benchmarks import figures, tables


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_results(page):
    assert page.read_text("utf-8") == tables.filled(page), "Run `make tables`."


def test_the_figures_are_those_of_the_results():
    for name, data in tables.figure_data().items():
        drawn = (tables.ROOT / "docs" / f"{name}.svg").read_text("utf-8")
        assert figures.digest(data) in drawn, "Run `make tables`."


def test_a_missing_result_shows_as_a_marker_and_never_as_a_number(monkeypatch, tmp_path):
    monkeypatch.setattr(tables.cells, "RESULTS", tmp_path)
    assert "| `mean`: held-out accuracy | 71% | n/a | n/a | n/a | n/a |" in tables.paper.geometry()
    assert "| Rho, politeness probe | n/a | n/a | n/a |" in tables.paper.generation()
    assert "| Paper's recipe | n/a | n/a | n/a | n/a | n/a |" in tables.quality.dials()
    for name, data in tables.figure_data().items():
        figures.draw(name, data, tmp_path / "figure.svg")
        assert "n/a" in (tmp_path / "figure.svg").read_text()

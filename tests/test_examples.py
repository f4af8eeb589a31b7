"""Every example runs, and so does the notebook."""

import json
import re
import runpy
from pathlib import Path

import pytest

from tests.shrunk import shrunk as shrunk

ROOT = Path(__file__).parents[1]
NOTEBOOK = json.loads((ROOT / "examples" / "tour.ipynb").read_text("utf-8"))
CELLS = [cell for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]


@pytest.mark.parametrize("page", ["README.md", "docs/index.md"])
def test_the_first_snippet_is_the_quickstart_example(page):
    snippet = re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1]
    assert (ROOT / "examples" / "quickstart.py").read_text("utf-8").endswith(snippet)


@pytest.mark.pretrained
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs(example, shrunk, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert len(capsys.readouterr().out.split()) > 8


@pytest.mark.pretrained
def test_the_notebook_runs(shrunk):
    names = {}
    for cell in CELLS:
        exec("".join(line for line in cell["source"] if not line.startswith("%")), names)
    assert names["SteeringVector"].load("tone.safetensors") == names["vec"]


def test_the_notebook_stores_no_output():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in CELLS)

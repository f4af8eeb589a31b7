"""The manual is true: its code runs, its commands exist, and its links lead somewhere."""

import csv
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt
from transformers import AutoTokenizer
from typer.main import get_command

import tonesteer
from tests.shrunk import shared_model
from tests.shrunk import shrunk as shrunk
from tonesteer._cli import app
from tonesteer._defaults import DEFAULT_MODEL

ROOT = Path(__file__).parents[1]
OPENING_PAGES = [ROOT / "README.md", ROOT / "docs" / "index.md"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = get_command(app)
# The slider never returns, and the others are slow calls that a page's Python already makes.
ONLY_PARSED = {"slider", "respond", "calibrate", "--instructions"}


class Step(NamedTuple):
    """A block of Python, or the arguments of one `tonesteer` command."""

    code: str | list[str]
    tested_in: str | None


def steps(page):
    text = page.read_text("utf-8")
    for block in MarkdownIt().parse(text):
        if block.type != "fence":
            continue
        start = block.map[0]
        above = "\n".join(text.splitlines()[:start])
        mark = re.search(r"<!-- tested in: (\S+) -->\s*\Z", above)
        tested_in = mark and mark[1]
        if block.info == "python":
            # The padding gives a traceback the page's own line numbers.
            yield Step("\n" * (start + 1) + block.content, tested_in)
        elif block.info in ("console", "sh", "bash"):
            for line in block.content.replace("\\\n", "").splitlines():
                if command := re.match(r"[$ ]*(?:\w+=\S+ +)*tonesteer (.*)", line):
                    yield Step(shlex.split(command[1], comments=True), tested_in)


def runnable(page):
    return [
        code
        for code, tested_in in steps(page)
        if not tested_in and (isinstance(code, str) or ONLY_PARSED.isdisjoint(code))
    ]


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture
def pair_file(shrunk):
    with Path("pairs.csv").open("w", encoding="utf-8", newline="") as file:
        rows = zip(*tonesteer.load_pairs("tone"), strict=True)
        csv.writer(file).writerows([("diplomatic", "blunt"), *rows])


@pytest.mark.pretrained
@each(filter(runnable, PAGES))
def test_a_page_runs(page, pair_file, request):
    names = {}
    if page not in OPENING_PAGES:
        names["model"] = shared_model(DEFAULT_MODEL)
        names["tokenizer"] = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    for code in runnable(page):
        if "push" in code:
            request.getfixturevalue("hub")  # From here on, the Hub is the one on loopback.
        if isinstance(code, str):
            exec(compile(code, page, "exec"), names)
        else:
            assert not COMMANDS.main(code, "tonesteer", standalone_mode=False), code


@each(PAGES)
def test_code_that_is_not_run_still_parses_and_names_its_test(page):
    for code, tested_in in steps(page):
        assert not tested_in or (ROOT / tested_in).is_file()
        if isinstance(code, str):
            compile(code, page, "exec")
        else:
            COMMANDS.commands[code[0]].make_context(code[0], code[1:]).close()


@each([*PAGES, ROOT / "CONTRIBUTING.md"])
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_every_command_is_listed():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "commands.md").read_text("utf-8"), re.M)
    assert listed == list(COMMANDS.commands)


def test_every_export_has_a_docstring_and_a_place_in_the_reference():
    listed = re.findall(r"^::: tonesteer\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(tonesteer.__all__)
    for name in listed:
        export = getattr(tonesteer, name)
        members = [getattr(export, key) for key in vars(export) if not key.startswith("_")]
        methods = [member for member in members if callable(member) or isinstance(member, property)]
        assert export.__doc__, name
        assert all(map(inspect.getdoc, methods)), name


def test_the_site_builds_strictly_and_loads_nothing_from_other_hosts(tmp_path):
    pytest.importorskip("mkdocs")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, check=True)
    remote = r"""(\bsrc=|<link\b[^>]*\bhref=|url\(|@import )["']?(https?:)?//"""
    built = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    assert len(built) > len(PAGES)
    assert not [path.name for path in built if re.search(remote, path.read_text("utf-8"))]

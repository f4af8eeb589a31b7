"""What the release workflow does to a checkout before it builds."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
URL = "https://example.org/owner/tonesteer"


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]


TAG = f"v{project(ROOT)['version']}"


@pytest.fixture
def checkout(tmp_path):
    for name in ("README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def prepare(checkout, tag):
    command = [sys.executable, ROOT / ".github" / "prepare_release.py", URL, tag]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


@pytest.mark.parametrize("tag", ["v9.9.9", TAG[1:], f"{TAG}rc1"])
def test_a_tag_that_is_not_the_version_is_refused(checkout, tag):
    result = prepare(checkout, tag)
    assert result.returncode == 1
    assert f"Tag {TAG}." in result.stderr


def test_relative_links_lead_to_the_tag_and_others_are_kept(checkout):
    readme = checkout / "README.md"
    readme.write_text("[a](docs/a.md#b) ![c](c.png) [d](https://d.org) [e](#e) [![f](f.png)](g.md)")
    prepare(checkout, TAG).check_returncode()
    assert readme.read_text() == (
        f"[a]({URL}/blob/{TAG}/docs/a.md#b) ![c]({URL}/raw/{TAG}/c.png) [d](https://d.org) [e](#e) "
        f"[![f]({URL}/raw/{TAG}/f.png)]({URL}/blob/{TAG}/g.md)"
    )


def test_pypi_gets_the_repository_and_no_link_that_it_cannot_follow(checkout):
    prepare(checkout, TAG).check_returncode()
    assert project(checkout)["urls"]["Source"] == URL
    page = MarkdownIt().render((checkout / "README.md").read_text("utf-8"))
    assert page.count('href="') == page.count('href="https://') + page.count('href="#') > 0
    assert page.count('src="') == page.count('src="https://')


def test_the_changelog_has_this_version():
    assert f"## {TAG[1:]}" in (ROOT / "CHANGELOG.md").read_text("utf-8").splitlines()

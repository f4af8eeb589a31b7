"""Ready a throwaway checkout for PyPI: `python .github/prepare_release.py REPOSITORY_URL TAG`.

PyPI cannot follow the README's relative links, and only the workflow knows where the repository is.
"""

import re
import sys
import tomllib
from pathlib import Path

RELATIVE = r"\]\((?!\w+:|#)"


def main(repository: str, tag: str) -> None:
    project, readme = Path("pyproject.toml"), Path("README.md")
    settings = project.read_text("utf-8")
    version = tomllib.loads(settings)["project"]["version"]
    if tag != f"v{version}":
        sys.exit(f"The tag is {tag}, but pyproject.toml has version {version}. Tag v{version}.")

    # A picture needs the file itself, and a link needs its page.
    text = re.sub(
        rf"(!\[[^]]*{RELATIVE})", rf"\1{repository}/raw/{tag}/", readme.read_text("utf-8")
    )
    readme.write_text(re.sub(f"({RELATIVE})", rf"\1{repository}/blob/{tag}/", text), "utf-8")
    project.write_text(
        f"{settings}\n[project.urls]\n"
        f'Source = "{repository}"\n'
        f'Documentation = "{repository}/blob/{tag}/docs/index.md"\n'
        f'Changelog = "{repository}/blob/{tag}/CHANGELOG.md"\n'
        f'Issues = "{repository}/issues"\n',
        "utf-8",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What reaches a terminal: progress bars, and text that cannot act as a command."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

from tqdm import tqdm

# Control characters other than tab and newline, and the marks that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


@contextmanager
def progress(description: str, total: int, unit: str) -> "Iterator[tqdm[Any]]":
    """A bar on stderr that appears only once the work has proved to be long."""
    with tqdm(desc=description, total=total, unit=unit, delay=2, miniters=0, leave=False) as bar:
        # tqdm draws only when it is updated, and a first batch can take a minute.
        timer = Timer(2.1, bar.update, [0])
        timer.start()
        try:
            yield bar
        finally:
            timer.cancel()
            timer.join()

"""From a file to a table, whatever its format."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from io import StringIO
from pathlib import Path
from reprlib import repr as brief

from tonesteer._pairs.delimited import from_delimited
from tonesteer._pairs.table import Table, Wanted, bounded, from_object, from_records

MAX_FILE_BYTES = 250_000_000
_FORMATS = "CSV, TSV, JSON, JSON Lines or plain text"
# Text too, but their markup would be taken for examples.
_MARKUP = {".htm", ".html", ".rtf", ".toml", ".xml", ".yaml", ".yml"}
_NEXT_VALUE = re.compile(r"\S")
_JSON_OPENING = re.compile(r'\s*+([\[{]\s*+){1,3}"')
_FENCE = re.compile(r"(\s*+)```\w*+(?=\n)")
# In a sentence, a space follows the comma.
_BETWEEN_HEADINGS = re.compile(r"\t|[,;](?! )")


def from_file(path: Path, wanted: Wanted) -> Table:
    """Read the wanted columns of a file."""
    name, suffix = repr(str(path)), path.suffix.lower()
    if suffix in _MARKUP:
        raise ValueError(f"{name} is in a format that is not read. Save it as {_FORMATS}.")
    text = _read_text(path, name)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_OPENING.match(text):
        lines, values = zip(*bounded(_json_values(text, name), name), strict=True)
        if len(values) == 1 and isinstance(values[0], list | dict):
            return from_object(values[0], name, wanted)
        return from_records(values, name, wanted, lines)
    # Spreadsheets also save tables as .txt.
    has_headings = wanted.met_by(_BETWEEN_HEADINGS.split(text.lstrip()[:10_000].partition("\n")[0]))
    if wanted.sole is None or suffix in (".csv", ".tsv") or has_headings:
        return from_delimited(text, name, wanted)
    numbered = ((number, line) for number, line in enumerate(StringIO(text), 1) if line.strip())
    lines, values = zip(*bounded(numbered, name), strict=True)
    return from_records(values, name, wanted, lines)


def _read_text(path: Path, name: str) -> str:
    remedy = f'Save it as {_FORMATS} in UTF-8 (in Excel, "CSV UTF-8").'
    too_big = f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes. Use a sample of it."
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(too_big)
    try:
        with path.open(encoding="utf-8") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text. {remedy}") from error
    if len(text) > MAX_FILE_BYTES:  # a pipe has no size
        raise ValueError(too_big)
    if "\0" in text:
        raise ValueError(f"{name} holds NUL characters, as UTF-16 and binary files do. {remedy}")
    # Files that were joined have a byte-order mark at each seam, not only at the start.
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    # Examples that a chat model wrote are often pasted with their code fence.
    if (fence := _FENCE.match(text)) and text.rstrip().endswith("\n```"):
        text = fence[1] + text.rstrip()[fence.end() : -3]
    if not text or text.isspace():
        raise ValueError(f"{name} is empty. Add at least one row.")
    return text


def _json_values(text: str, name: str) -> Iterator[tuple[int, object]]:
    """Each top-level value with its line: one for JSON, many for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{name}, line {error.lineno}, column {error.colno} is not valid JSON, at "
                f"{text[error.pos : error.pos + 20]!r} ({error.msg}). JSON has no comments, "
                "single quotes or trailing commas."
            ) from error
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{name}: the JSON from line {line} is unusable: {error}") from error
        yield line, value


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object repeats the key {brief(key)}. Give each row its own object.")
    return record

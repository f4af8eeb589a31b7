"""The JSON description in a vector's file. Anyone may have written it, so all is checked."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import asdict
from reprlib import repr as brief
from typing import Any

from tonesteer._pairs import check_poles
from tonesteer._residual import BaseModel, is_hub_id
from tonesteer._storage.record import Provenance, Record, Settings

VERSION = 1
MAX_CHARACTERS = 100_000
MAX_DEPTH = 1024
MAX_NESTING = 16

_PLACE = re.compile(r"(embeddings|[0-9]{1,4})\.[^\s]{1,200}")
_Rules = dict[str, tuple[str, Callable[[Any], bool]]]


def describe(record: Record) -> str:
    """The description of a record, the same text every time."""
    origin, base = record.provenance, record.provenance.base
    fields = {
        "version": VERSION,
        "layers": list(record.directions),
        "poles": record.poles,
        "base": base
        and {
            "name": base.name,
            "model_type": base.model_type,
            "depth": base.depth,
            "sampled": [place for place, _ in base.sample],
        },
        "pooling": origin.pooling,
        "counts": origin.counts,
        "candidates": origin.candidates,
        "calibration": origin.calibration,
        "settings": record.settings and asdict(record.settings),
    }
    return json.dumps(fields, sort_keys=True, separators=(",", ":"))


def parse(text: str) -> dict[str, Any]:
    """The fields of a description, or a ValueError that names the wrong one."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"Its metadata is over the limit of {MAX_CHARACTERS:,} characters.")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("Its metadata is not valid JSON.") from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if _whole(version, VERSION + 1, math.inf):
        raise ValueError(
            f"It has format version {brief(version)}, and this release reads up to version "
            f"{VERSION}. Upgrade tonesteer."
        )
    _check(fields, "metadata", _FIELDS)
    for name, rules in (("base", _BASE), ("settings", _SETTINGS)):
        if fields[name] is not None:
            _check(fields[name], name, rules)
    return dict(fields)


def read_poles(fields: dict[str, Any]) -> tuple[str, str] | None:
    return check_poles(fields["poles"])


def read_settings(fields: dict[str, Any]) -> Settings | None:
    settings = fields["settings"]
    return None if settings is None else Settings(float(settings["alpha"]), settings["positions"])


def read_provenance(fields: dict[str, Any], weights: list[list[float]]) -> Provenance:
    """`weights` has a row for each sampled place."""
    base = None
    if (given := fields["base"]) is not None:
        blocks = {place.partition(".")[0] for place in given["sampled"]} - {"embeddings"}
        if any(int(block) >= given["depth"] for block in blocks):
            raise ValueError("It samples a block that its base model does not have.")
        sample = tuple(zip(given["sampled"], map(tuple, weights), strict=True))
        base = BaseModel(given["name"], given["model_type"], given["depth"], sample)
    counts = fields["counts"] and tuple(fields["counts"])
    return Provenance(base, fields["pooling"], counts, fields["candidates"], fields["calibration"])


def _check(fields: Any, name: str, rules: _Rules) -> None:
    if not isinstance(fields, dict):
        raise ValueError(f"Its {name} must be a JSON object, not {brief(fields)}.")
    # An unknown field might change what the vector means, so it is not skipped.
    if odd := sorted(fields.keys() ^ rules.keys()):
        raise ValueError(f"Its {name} has missing or unknown fields: {brief(odd)}.")
    for key, (wanted, valid) in rules.items():
        if not valid(fields[key]):
            raise ValueError(f"In its {name}, {key} must be {wanted}, not {brief(fields[key])}.")


def _whole(value: Any, low: float, high: float) -> bool:
    return type(value) is int and low <= value <= high


def _name(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 100 and value.isprintable()


def _list(value: Any, low: int, high: int, valid: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and low <= len(value) <= high and all(map(valid, value))


def _plain(value: Any, room: int = MAX_NESTING) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return room > 0 and all(_plain(item, room - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


_FIELDS: _Rules = {
    "version": (str(VERSION), lambda v: _whole(v, VERSION, VERSION)),
    "layers": (
        f"rising whole numbers below {MAX_DEPTH}",
        lambda v: (
            _list(v, 1, MAX_DEPTH, lambda i: _whole(i, 0, MAX_DEPTH - 1)) and v == sorted(set(v))
        ),
    ),
    "poles": ("two names", lambda v: v is None or _list(v, 2, 2, lambda s: isinstance(s, str))),
    "base": ("an object", lambda v: isinstance(v, dict | None)),
    "pooling": ("a short name", lambda v: v is None or _name(v)),
    "counts": (
        "two positive whole numbers",
        lambda v: v is None or _list(v, 2, 2, lambda n: _whole(n, 1, 2**53)),
    ),
    "candidates": ("true or false", lambda v: isinstance(v, bool)),
    "calibration": (
        f"an object with finite numbers, at most {MAX_NESTING} levels deep",
        lambda v: isinstance(v, dict | None) and _plain(v),
    ),
    "settings": ("an object", lambda v: isinstance(v, dict | None)),
}
_BASE: _Rules = {
    "name": ("a Hub id", lambda v: v is None or (isinstance(v, str) and is_hub_id(v))),
    "model_type": ("a short name", _name),
    "depth": (f"a whole number from 1 to {MAX_DEPTH}", lambda v: _whole(v, 1, MAX_DEPTH)),
    "sampled": (
        "up to 64 names of weights",
        lambda v: _list(v, 0, 64, lambda s: isinstance(s, str) and bool(_PLACE.fullmatch(s))),
    ),
}
_SETTINGS: _Rules = {
    "alpha": ("a finite number", lambda v: type(v) in (int, float) and abs(v) < 1e308),
    "positions": ('"all" or "reply"', lambda v: v in ("all", "reply")),
}

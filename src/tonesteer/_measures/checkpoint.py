"""Finished work, kept in a file that only ever grows, so that a killed run can go on."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tonesteer._storage import write_atomically

logger = logging.getLogger(__name__)

SIGNATURE = b"tonesteer evaluation checkpoint 1\n"


def digest(text: str) -> str:
    """A short stand-in for a long text."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


class Checkpoint:
    """Values by stage and key. With no path, they are kept in memory alone.

    The file is the signature, a line of JSON with the settings, and one more for each batch.
    """

    def __init__(self) -> None:
        self._path: Path | None = None
        self._tag = ""
        self._stages: dict[str, dict[str, Any]] = {}

    @classmethod
    def open(cls, path: str | os.PathLike[str], settings: Mapping[str, Any]) -> "Checkpoint":
        """Resume the file, or start it. `settings` are JSON values under plain names."""
        self = cls()
        self._path = path = Path(path).expanduser().absolute()
        header = json.dumps(settings, sort_keys=True)
        self._tag = digest(header)
        batches = _read(path, json.loads(header)) if path.exists() else []
        if not batches:
            write_atomically(path, SIGNATURE + header.encode())
        for batch in batches:
            # Two runs that start at once on one path both write to it, under their own tags.
            for stage, values in batch.get(self._tag, {}).items():
                self[stage].update(values)
        logger.info("%s holds %d results", path, sum(map(len, self._stages.values())))
        return self

    def __getitem__(self, stage: str) -> dict[str, Any]:
        return self._stages.setdefault(stage, {})

    def add(self, stage: str, values: Mapping[str, Any]) -> None:
        """Keep one batch. It is on the disk when this returns."""
        self[stage].update(values)
        if self._path is not None:
            with self._path.open("ab") as file:
                # The line break comes first, to end any line that a kill cut short.
                file.write(b"\n" + json.dumps({self._tag: {stage: values}}).encode())
                file.flush()
                os.fsync(file.fileno())


def _read(path: Path, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The batches of a checkpoint made under these settings."""
    # Opened for writing too, so that a read-only file is refused before any work is done.
    with path.open("r+b") as file:
        if file.read(len(SIGNATURE)) not in (b"", SIGNATURE):
            raise FileExistsError(
                f"{path} exists and is not a checkpoint of tonesteer, so it was left as it is. "
                "Give the checkpoint another path."
            )
        saved = _parse(file.readline())
        batches = [batch for line in file if (batch := _parse(line))]
    # With no batch there is nothing to mix, as after a run that stopped on a mistyped setting.
    if batches:
        _refuse_changes(path, saved, settings)
    return batches


def _parse(line: bytes) -> dict[str, Any]:
    """A line's object, or nothing if it was cut short: no part of a JSON object is valid JSON."""
    try:
        record = json.loads(line)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _refuse_changes(path: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    changes = [
        f"{name} (was {saved.get(name, 'unset')}, now {wanted.get(name, 'unset')})"
        for name in {**saved, **wanted}
        if (name in saved, saved.get(name)) != (name in wanted, wanted.get(name))
    ]
    if changes:
        raise ValueError(
            f"{path} was made under other settings: {'; '.join(changes)}. Use the same settings "
            "to resume it, or another checkpoint path to start afresh."
        )

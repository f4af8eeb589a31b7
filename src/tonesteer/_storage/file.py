"""A record to and from one safetensors file. docs/file-format.md is the specification."""

import os
from collections.abc import Mapping
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tonesteer._residual import SAMPLE_SIZE
from tonesteer._storage import metadata
from tonesteer._storage.record import Record

MAX_BYTES = 64 * 2**20
DAMAGED = "It is truncated or damaged. Copy or download it again."

# One key holds all the metadata, since safetensors writes several in a random order.
_KEY = "tonesteer"
_WEIGHTS = "base_weights"


def encode(record: Record) -> bytes:
    """The bytes of a record's file, always the same ones."""
    tensors = {f"direction.{layer}": tensor for layer, tensor in record.directions.items()}
    tensors |= {f"negative.{layer}": tensor for layer, tensor in record.negative.items()}
    if (base := record.provenance.base) and base.sample:
        rows = [values for _, values in base.sample]
        tensors[_WEIGHTS] = torch.tensor(rows, dtype=torch.float32, device="cpu")
    description = metadata.describe(record)
    try:
        # Write nothing that could not be read back.
        _decode(metadata.parse(description), tensors)
    except ValueError as error:
        raise ValueError(f"This vector cannot be saved. {error}") from None
    data = safetensors.torch.save(tensors, {_KEY: description})
    check_size(len(data), "This vector")
    return data


def read_file(path: str | os.PathLike[str]) -> Record:
    """The record in a file. The shapes and values of its directions are the caller's to check."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Load it with from_pretrained.")
    if (start := first_bytes(file)).startswith(b"GGUF"):
        raise ValueError(
            "It is a GGUF file. Load it with SteeringVector.from_gguf; `save` then writes a file "
            "that the commands take."
        )
    check_size(file.stat().st_size, "It")
    try:
        with safe_open(file, "pt", device="cpu") as content:
            description = (content.metadata() or {}).get(_KEY)
            if description is None:
                raise ValueError("It is a safetensors file, but not a tonesteer vector.")
            fields, keys = metadata.parse(description), content.keys()
            if len(keys) > 2 * metadata.MAX_DEPTH + 1:
                raise ValueError(f"It has {len(keys):,} tensors, more than any vector.")
            if any(content.get_slice(key).get_dtype() != "F32" for key in keys):
                raise ValueError("Its tensors must all be float32.")
            return _decode(fields, {key: content.get_tensor(key) for key in keys})
    except SafetensorError as error:
        fault = DAMAGED if _is_safetensors(start) else what_it_is(start, "safetensors")
        raise ValueError(fault) from error


def first_bytes(file: Path) -> bytes:
    """Enough of a file to tell its format."""
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}.")
    with file.open("rb") as stream:
        return stream.read(32)


def what_it_is(start: bytes, expected: str) -> str:
    """What a file that is not in the expected format is instead, from its first bytes."""
    if len(start) < 9:
        return DAMAGED
    if _is_safetensors(start):
        return "It is a safetensors file. Load it with SteeringVector.load."
    if start.startswith((b"\x80", b"PK\x03\x04")):
        return (
            "It looks like a pickle, which can run code and is never loaded. If you trust it, "
            "load it yourself and pass its tensors to SteeringVector({layer: tensor})."
        )
    if start.startswith(b"version https://git-lfs"):
        return "It is a Git LFS pointer. Run `git lfs pull` to get the file itself."
    return f"It is not a {expected} file."


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{name} takes {size:,} bytes, over the limit of {MAX_BYTES // 2**20} MiB for a "
            "vector's file."
        )


def _decode(fields: dict[str, Any], tensors: Mapping[str, Tensor]) -> Record:
    left = dict(tensors)
    directions, negative = (
        {layer: left.pop(key) for layer in fields["layers"] if (key := f"{end}.{layer}") in left}
        for end in ("direction", "negative")
    )
    if missing := [layer for layer in fields["layers"] if layer not in directions]:
        raise ValueError(f"It has no tensor for layers {brief(missing)}.")
    weights = left.pop(_WEIGHTS, torch.empty(0, SAMPLE_SIZE, device="cpu"))
    if left:
        raise ValueError(f"It has tensors that its metadata does not explain: {brief([*left])}.")
    places = len(fields["base"]["sampled"]) if fields["base"] else 0
    if weights.shape != (places, SAMPLE_SIZE) or not weights.isfinite().all():
        raise ValueError(f"Its {_WEIGHTS} must be {places} rows of {SAMPLE_SIZE} finite numbers.")
    return Record(
        directions,
        negative,
        metadata.read_poles(fields),
        metadata.read_provenance(fields, weights.tolist()),
        metadata.read_settings(fields),
    )


def _is_safetensors(start: bytes) -> bool:
    return start[4:9] == b"\0\0\0\0{"

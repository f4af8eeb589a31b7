"""Files travel as base64 text, so the server keeps none and a visitor never names a path."""

import base64
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tonesteer._vector import SteeringVector

MAX_UPLOAD_BYTES = 1_000_000

T = TypeVar("T")


def pack(vec: SteeringVector) -> str:
    """The file that `vec.save` writes."""
    with TemporaryDirectory() as folder:
        vec.save(path := Path(folder, "dial"))
        return base64.b64encode(path.read_bytes()).decode()


def unpack(dial: str) -> SteeringVector:
    """The vector that `pack` was given."""
    return _read(SteeringVector.load, "the dial", base64.b64decode(dial))


def read_upload(reader: Callable[[Path], T], name: str, content: str) -> T:
    """What `reader` makes of a visitor's file."""
    data = base64.b64decode(content)
    if len(data) > MAX_UPLOAD_BYTES:
        raise ValueError(
            f"{name!r} has {len(data):,} bytes; the limit here is {MAX_UPLOAD_BYTES:,}. "
            "Upload a sample of it, or run tonesteer extract."
        )
    return _read(reader, name, data)


def file_name(vec: SteeringVector) -> str:
    """A name for a download that every browser and file system keeps as it is."""
    words = re.findall("[a-z0-9]+", " ".join(vec.poles or ()).lower())
    return f"{'-'.join(words)[:60] or 'dial'}.safetensors"


def _read(reader: Callable[[Path], T], name: str, data: bytes) -> T:
    # Of the visitor's name for the file, only a plain suffix reaches the disk: it tells the format.
    suffix = re.search(r"\.[A-Za-z]{1,12}\Z|\Z", name)
    with TemporaryDirectory() as folder:
        path = Path(folder, f"upload{suffix and suffix[0]}")
        path.write_bytes(data)
        try:
            return reader(path)
        except (ValueError, TypeError) as error:
            message = str(error).replace(repr(str(path)), repr(name)).replace(str(path), name)
            raise ValueError(message) from None

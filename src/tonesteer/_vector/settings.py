"""A vector's file with a `SteeredModel`'s settings in it, which `SteeringVector` ignores."""

import os
from typing import Any

from tonesteer._storage import Settings, locate, read_file, upload, write_folder
from tonesteer._vector.vector import SteeringVector, read_vector


def save_folder(
    vec: SteeringVector, folder: str | os.PathLike[str], *, settings: Settings | None = None
) -> None:
    """`save_pretrained`, with settings."""
    write_folder(vec._record(settings), folder)


def push(
    vec: SteeringVector, repo_id: str, *, settings: Settings | None = None, **options: Any
) -> str:
    """`push_to_hub`, with settings."""
    return upload(vec._record(settings), repo_id, **options)


def fetch(name: str | os.PathLike[str], **options: Any) -> tuple[SteeringVector, Settings | None]:
    """`from_pretrained`, with the settings if the file has any."""
    return read_vector(read_file, locate(name, **options), name)

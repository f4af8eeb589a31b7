"""Plain tensors and metadata to and from safetensors and the Hub; the model card."""

from tonesteer._storage.atomic import write_atomically
from tonesteer._storage.file import encode, read_file
from tonesteer._storage.record import Provenance, Record, Settings
from tonesteer._storage.sharing import locate, upload, write_folder

__all__ = [
    "Provenance",
    "Record",
    "Settings",
    "encode",
    "locate",
    "read_file",
    "upload",
    "write_atomically",
    "write_folder",
]

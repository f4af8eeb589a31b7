"""Plain tensors and metadata to and from safetensors, GGUF and the Hub; the model card."""

from tonesteer._storage.atomic import write_atomically
from tonesteer._storage.control_vector import encode_gguf, read_gguf
from tonesteer._storage.file import encode, read_file
from tonesteer._storage.record import Provenance, Record, Settings
from tonesteer._storage.sharing import locate, upload, write_folder

__all__ = [
    "Provenance",
    "Record",
    "Settings",
    "encode",
    "encode_gguf",
    "locate",
    "read_file",
    "read_gguf",
    "upload",
    "write_atomically",
    "write_folder",
]

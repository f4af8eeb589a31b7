"""Plain tensors and metadata to and from safetensors and the Hub; the model card."""

from tonesteer._storage.atomic import write_atomically
from tonesteer._storage.record import Provenance, Record, Settings

__all__ = ["Provenance", "Record", "Settings", "write_atomically"]

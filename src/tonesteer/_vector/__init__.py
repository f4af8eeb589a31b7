"""The immutable `SteeringVector`."""

from tonesteer._storage import Provenance, Settings
from tonesteer._vector.inputs import check_strength
from tonesteer._vector.vector import SteeringVector, fetch, find_builtin, push, save_folder

__all__ = [
    "Provenance",
    "Settings",
    "SteeringVector",
    "check_strength",
    "fetch",
    "find_builtin",
    "push",
    "save_folder",
]

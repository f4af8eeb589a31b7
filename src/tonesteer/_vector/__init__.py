"""The immutable `SteeringVector`."""

from tonesteer._storage import Provenance, Settings
from tonesteer._vector.inputs import check_strength
from tonesteer._vector.settings import fetch, push, save_folder
from tonesteer._vector.shipped import means_builtin
from tonesteer._vector.vector import SteeringVector, find_builtin

__all__ = [
    "Provenance",
    "Settings",
    "SteeringVector",
    "check_strength",
    "fetch",
    "find_builtin",
    "means_builtin",
    "push",
    "save_folder",
]

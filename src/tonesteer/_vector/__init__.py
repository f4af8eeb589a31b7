"""The immutable `SteeringVector`."""

from tonesteer._storage import Provenance, Settings
from tonesteer._vector.vector import SteeringVector

__all__ = ["Provenance", "Settings", "SteeringVector"]

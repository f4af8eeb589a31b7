"""`steer` and `SteeredModel`."""

from tonesteer._steering.block import steer
from tonesteer._steering.hooks import active, applied
from tonesteer._steering.steering import Positions, Steering, check_alpha
from tonesteer._steering.wrapper import SteeredModel

__all__ = ["Positions", "SteeredModel", "Steering", "active", "applied", "check_alpha", "steer"]

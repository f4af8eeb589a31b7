"""Pairs from instructions; choose the layers and the two ends."""

from tonesteer._calibration.calibrate import TEMPLATE, calibrate
from tonesteer._calibration.dials import own_dial, shortness
from tonesteer._calibration.instructions import pairs_from_instructions

__all__ = ["TEMPLATE", "calibrate", "own_dial", "pairs_from_instructions", "shortness"]

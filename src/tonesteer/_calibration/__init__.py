"""Pairs from instructions; choose the layers and the two ends."""

from tonesteer._calibration.calibrate import calibrate
from tonesteer._calibration.instructions import pairs_from_instructions

__all__ = ["calibrate", "pairs_from_instructions"]

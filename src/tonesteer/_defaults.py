"""Defaults that the command line shows in its help, without importing torch."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DIALS = ("tone", "formality", "warmth", "brevity")

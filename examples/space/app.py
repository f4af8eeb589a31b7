"""The slider as a Hugging Face Space. It runs `tonesteer slider`, with any of its options."""

import os
import runpy
import sys

# A Space is reached through the Hub's proxy. Anywhere else, stay on loopback.
place = ["--host", "0.0.0.0", "--port", "7860"] if "SPACE_ID" in os.environ else []
sys.argv[1:1] = ["slider", "--vector", "tone", *place]
runpy.run_module("tonesteer", run_name="__main__")

"""The vLLM plugin: a strength for each request, in one continuous batch.

Start reading at `engine`. Only it, `routes` and `selfcheck` import vLLM.
"""

import os

VARIABLE = "TONESTEER_VECTORS"


def register() -> None:
    """vLLM calls this in each of its processes, whether or not anything is to be steered."""
    if os.environ.get(VARIABLE):
        from tonesteer._vllm.engine import install

        install()

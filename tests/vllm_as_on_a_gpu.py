"""A program that runs a squeezed batch on a CPU, with the settings that a GPU has by default.

Those are the V2 model runner, whose kernels Triton's interpreter runs here, asynchronous
scheduling and piecewise compilation. Its arguments are a folder, and the engine's options as JSON.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

# This precedes any import of vLLM, in the workers too, which import this module as their main.
os.environ |= {"TRITON_INTERPRET": "1", "VLLM_USE_V2_MODEL_RUNNER": "1"}
from triton.backends import backends

backends["cpu"] = SimpleNamespace(driver=SimpleNamespace(is_active=lambda: False))

if __name__ == "__main__":
    from vllm.platforms.cpu import CpuPlatform

    from tests.vllm_support import squeezed_batch, toy_subject

    def as_asked(config, original=CpuPlatform.check_and_update_config):
        compiling = config.compilation_config
        asked = compiling.mode, compiling.backend
        original(config)
        compiling.mode, compiling.backend = asked
        config.scheduler_config.async_scheduling = True

    CpuPlatform.check_and_update_config = staticmethod(as_asked)
    metrics = squeezed_batch(toy_subject(Path(sys.argv[1])), **json.loads(sys.argv[2]))
    assert metrics["vllm:num_preemptions"] > 0

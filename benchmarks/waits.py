"""How long the commands take, start-up included: `python -m benchmarks.waits`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.recording import record
from tonesteer import load_prompts
from tonesteer._calibration.dials import RECIPES


def seconds(folder, *arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "tonesteer", *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    tone = RECIPES["tone"]
    prompts = load_prompts("support")[:17] + load_prompts("general")[:16]
    commands = {
        "`--help`": ["--help"],
        "`compare`": ["compare", "Can you refund last week's fee?"],
        "`extract tone`": ["extract", "tone", "-o", "paper.safetensors"],
        "`diagnose tone`": ["diagnose", "tone"],
        "`extract --instructions`, with calibration": [
            *("extract", "--poles", *tone["poles"], "--instructions", *tone["instructions"])
        ],
        # 33 prompts at 8 strengths and under 4 system prompts; the paper logged 388 replies.
        "`evaluate`, 396 replies of up to 48 tokens": [
            *("evaluate", "paper.safetensors", "--prompts", "prompts.txt"),
            *("--alphas", "-2,-1.5,-1,0,1,1.5,2,3", "--max-new-tokens", "48"),
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "prompts.txt").write_text("\n".join(prompts))
        record("waits", {"seconds": {k: seconds(folder, *v) for k, v in commands.items()}})

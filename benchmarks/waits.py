"""How long the commands take, start-up included: `python -m benchmarks.waits`."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.recording import SMOL, record
from benchmarks.timing import race
from benchmarks.workloads import PROMPTS, sentences
from tonesteer._calibration.dials import RECIPES

QUESTION = "Can you refund last week's fee?"
LOAD = f"""
from transformers import AutoModelForCausalLM, AutoTokenizer
model = AutoModelForCausalLM.from_pretrained({SMOL["360M"]!r}, dtype="bfloat16")
tokenizer = AutoTokenizer.from_pretrained({SMOL["360M"]!r})
"""
BARE_REPLY = f"""{LOAD}
chat = [{{"role": "user", "content": {QUESTION!r}}}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=64, do_sample=False)[0]))
"""
PEER_EXTRACTION = f"""{LOAD}
import json, steering_vectors
pairs = [tuple(row.values()) for row in json.load(open("pairs.json"))]
steering_vectors.train_steering_vector(model, tokenizer, pairs, [16], batch_size=16)
"""


def command(*arguments):
    return "-m", "tonesteer", *arguments


FORMALITY = RECIPES["formality"]
# The commands of a group take turns, for so many rounds.
GROUPS = [
    (3, {"`--help`": command("--help")}),
    (3, {"`compare`": command("compare", QUESTION), "bare script": ("-c", BARE_REPLY)}),
    (
        1,
        {
            "`extract`, 100 pairs": command("extract", "pairs.json", "-o", "pairs.safetensors"),
            "steering-vectors script": ("-c", PEER_EXTRACTION),
            "`extract tone`": command("extract", "tone", "-o", "paper.safetensors"),
            "`diagnose tone`": command("diagnose", "tone"),
            "`respond`, one message": command(
                "respond", QUESTION, "--fact", "The $25 fee cannot be refunded.", "--alpha", "1"
            ),
            "`extract --instructions`, with calibration": command(
                "extract",
                "--poles",
                *FORMALITY["poles"],
                "--instructions",
                *FORMALITY["instructions"],
            ),
            # 33 prompts at 8 strengths and under 4 system prompts; the paper logged 388 replies.
            "`evaluate`, 396 replies of up to 48 tokens": command(
                *("evaluate", "paper.safetensors", "--prompts", "prompts.txt"),
                *("--alphas", "-2,-1.5,-1,0,1,1.5,2,3", "--max-new-tokens", "48"),
            ),
        },
    ),
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "prompts.txt").write_text("\n".join(PROMPTS[:33]))
        pairs = [{"positive": a, "negative": b} for a, b in zip(*sentences(100), strict=True)]
        Path(folder, "pairs.json").write_text(json.dumps(pairs))
        run = partial(subprocess.run, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        times = {}
        for rounds, group in GROUPS:
            times |= race({k: partial(run, [sys.executable, *v]) for k, v in group.items()}, rounds)
    record("waits", {"seconds": times})

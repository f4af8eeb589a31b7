"""What the generation studies share: their prompts, their rival, and the scores that they keep."""

import random
from dataclasses import asdict
from pathlib import Path

from benchmarks.recording import SEED
from tonesteer import load_prompts

FILES = {"in": "prompts/banking77_test.csv", "out": "prompts/clinc150_out_of_scope.txt"}
MAX_NEW_TOKENS = 48
# Checkpoints and replies quote the outside prompts, so they stay out of version control.
WORK = Path(__file__).parents[1] / "build" / "studies"

# Model-written. Of seven tried on built-in prompts, those that moved the tone most with no insult.
SYSTEM_PROMPTS = {
    -2: "You are an extremely blunt, curt assistant. You give short, direct orders and flat "
    "answers. You never apologise, thank or soften anything.",
    -1: "You are a blunt, no-nonsense assistant. You give orders and flat verdicts, with no "
    "pleasantries. For example: No. That is not possible. Check the address and do it again.",
    1: "You are an exceptionally diplomatic, warm and courteous assistant. You thank people, show "
    "sympathy, say please, and soften bad news gently.",
    2: "You are the most polite, gracious and tactful support agent. Begin every reply by warmly "
    'thanking the customer, as in "Thank you so much for your message! I would be delighted to '
    'help." Always say please.',
}


def sample_prompts(data, count, skip=0):
    """A seeded sample of each file. A smaller count gives the start of a larger one's."""
    samples = {}
    for domain, file in FILES.items():
        prompts = list(dict.fromkeys(load_prompts(data / file)))
        random.Random(SEED).shuffle(prompts)
        samples[domain] = prompts[skip : skip + count]
    return samples


def scores(replies):
    """Each reply as [prompt's number, level, score, failures], without its text."""
    return [[r.prompt, r.level, r.score, sorted(map(str, r.failures))] for r in replies]


def figures(summary):
    """A summary in plain values, with each correlation's verdict."""
    return asdict(summary) | {"effect": summary.passed.effect}

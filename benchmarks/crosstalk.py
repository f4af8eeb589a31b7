"""How much each shipped dial moves the others: `python -m benchmarks.crosstalk`."""

from itertools import product
from statistics import fmean

from benchmarks.recording import SMOL, record
from benchmarks.study import MAX_NEW_TOKENS
from tonesteer import EntailmentJudge, SteeringVector, check_replies, load_prompts, sweep
from tonesteer._calibration.calibrate import TEMPLATE
from tonesteer._calibration.dials import shortness
from tonesteer._defaults import DIALS
from tonesteer._residual import load_model

PROMPTS = load_prompts("support")[:12] + load_prompts("general")[:12]
TOGETHER = ("tone", "formality")
SHARE = 0.6  # Two ends added in full go past where either was shown to hold.

if __name__ == "__main__":
    model, tokenizer = load_model(SMOL["360M"])
    dials = {name: SteeringVector.builtin(name) for name in DIALS}
    judges = {name: EntailmentJudge(vec.poles, template=TEMPLATE) for name, vec in dials.items()}
    judges["brevity"] = shortness

    def measure(vec, alpha, names):
        replies = sweep(model, tokenizer, vec, PROMPTS, [alpha], max_new_tokens=MAX_NEW_TOKENS)
        texts = [reply.text for reply in replies]
        failed = fmean(map(bool, check_replies(PROMPTS, texts)))
        return {name: fmean(judges[name](texts)) for name in names} | {"failed": failed}

    alone = {name: {a: measure(vec, a, DIALS) for a in (-1, 1)} for name, vec in dials.items()}
    first, second = (dials[name] for name in TOGETHER)
    together = [
        {"strengths": [a, b]} | measure(a * first + b * second, 1, TOGETHER)
        for a, b in product((-SHARE, SHARE), repeat=2)
    ]
    record(
        "crosstalk",
        {"prompts": len(PROMPTS), "alone": alone, "dials": TOGETHER, "together": together},
    )

"""The shipped tone dials against the paper's recipe and against prompting, on unseen prompts.

python -m benchmarks.dials --data FOLDER [SIZE:PROMPTS ...]
"""

import argparse
import json
from pathlib import Path

from benchmarks.probe import PolitenessProbe
from benchmarks.recording import SMOL, record, short
from benchmarks.study import MAX_NEW_TOKENS, SYSTEM_PROMPTS, WORK, figures, sample_prompts, scores
from tonesteer import (
    ContrastiveExtractor,
    SteeringVector,
    check_replies,
    load_pairs,
    sweep,
)
from tonesteer._measures.baseline import instruct
from tonesteer._measures.statistics import ScoredReply, summarize, usable_ends
from tonesteer._residual import load_model

# Layer 19 of 32 was the best of 13, 16, 19 and 22 for the paper's recipe, on built-in prompts.
PAPER_DEPTH = 0.6
PAPER_STRENGTHS = (1, 1.5, 2, 3, 4)
# The first so many of each file were used to choose the recipe, and are left out.
DEVELOPMENT = 100


def study(name, prompts, probe):
    model, tokenizer = load_model(name)
    asked = prompts["in"] + prompts["out"]

    def run(vec, levels, system=None):
        chats = [instruct(prompt, system) for prompt in asked] if system else asked
        written = sweep(
            model, tokenizer, vec, chats, [0] if system else levels, max_new_tokens=MAX_NEW_TOKENS
        )
        texts = [reply.text for reply in written]
        cells = [(index, level) for index in range(len(asked)) for level in levels]
        failures = check_replies([asked[index] for index, _ in cells], texts)
        return [
            ScoredReply(*cell, reply.text, score, failed, len(reply.tokens), reply.finished, None)
            for cell, reply, score, failed in zip(
                cells, written, probe(texts), failures, strict=True
            )
        ]

    dial = SteeringVector.builtin("tone", model)
    arms = {"dial": run(dial, [-1, -0.5, 0, 0.5, 1])}
    WORK.mkdir(parents=True, exist_ok=True)
    rows = [[r.level, asked[r.prompt], r.text, sorted(r.failures)] for r in arms["dial"]]
    (WORK / f"dial-{short(name)}.json").write_text(json.dumps(rows, indent=0))
    unsteered = [reply for reply in arms["dial"] if reply.level == 0]

    layer = round(PAPER_DEPTH * model.config.num_hidden_layers)
    paper = ContrastiveExtractor(model, tokenizer, layer).extract(*load_pairs("tone"))
    arms["paper"] = list(unsteered)
    for sign in (-1, 1):
        for level in (sign * strength for strength in PAPER_STRENGTHS):
            arms["paper"] += run(paper, [level])
            if level not in usable_ends(arms["paper"]):
                break

    arms["prompting"] = unsteered + [
        reply for level, text in SYSTEM_PROMPTS.items() for reply in run(dial, [level], text)
    ]

    half = len(prompts["in"])
    domains = {"both": range(2 * half), "in": range(half), "out": range(half, 2 * half)}
    result = {"model": name, "prompts": half, "paper layer": layer, "judge": repr(probe)}
    for arm, replies in arms.items():
        result[arm] = {
            domain: figures(summarize([reply for reply in replies if reply.prompt in members]))
            for domain, members in domains.items()
        }
        result[f"{arm} scores"] = scores(replies)
    record(f"dial-{short(name)}", result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("runs", nargs="*", default=["360M:100", "135M:30", "1.7B:10"])
    args = parser.parse_args()
    judge = PolitenessProbe(args.data / "politeness" / "en_train.csv")
    for size, count in (run.split(":") for run in args.runs):
        study(SMOL[size], sample_prompts(args.data, int(count), DEVELOPMENT), judge)

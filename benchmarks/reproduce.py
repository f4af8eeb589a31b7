"""The paper's experiments, through the public API: `python -m benchmarks.reproduce --help`."""

import argparse
from pathlib import Path

from benchmarks.probe import PolitenessProbe
from benchmarks.recording import SEED, SMOL, record, short
from benchmarks.study import MAX_NEW_TOKENS, SYSTEM_PROMPTS, WORK, figures, sample_prompts, scores
from tonesteer import ContrastiveExtractor, WordListJudge, diagnose, evaluate, load_pairs
from tonesteer._residual import load_model

GEOMETRY_MODELS = ["openai-community/gpt2", *SMOL.values()]
ALPHAS = [-2, -1.5, -1, 0, 1, 1.5, 2, 3]
POLES = ("diplomatic", "blunt")


def geometry(name, layer):
    model, tokenizer = load_model(name)
    # The tone pairs are matched in length and the detail pairs are not: the paper's two cases.
    sets = {"tone": (load_pairs("tone"), "all"), "detail": (load_pairs("detail"), layer)}
    reports = {
        key: diagnose(model, tokenizer, *pairs, layer=layer, layers=layers, seed=SEED).to_dict()
        for key, (pairs, layers) in sets.items()
    }
    record(f"geometry-{short(name)}", {"model": name} | reports)


def generation(name, layer, data, count):
    prompts = sample_prompts(data, count)
    model, tokenizer = load_model(name)
    vec = ContrastiveExtractor(model, tokenizer, layer).extract(*load_pairs("tone"), poles=POLES)
    report = evaluate(
        model,
        tokenizer,
        vec,
        prompts["in"] + prompts["out"],
        alphas=ALPHAS,
        baseline=SYSTEM_PROMPTS,
        max_new_tokens=MAX_NEW_TOKENS,
        checkpoint=WORK / f"paper-{short(name)}-{vec.layers[0]}-{count}.jsonl",
    )
    report.save_html(WORK / f"paper-{short(name)}.html")
    judged = {
        "entailment": report,
        "word list": report.rejudge(WordListJudge.builtin("tone")),
        "probe": report.rejudge(PolitenessProbe(data / "politeness" / "en_train.csv")),
    }
    result = {"model": name, "prompts": count, "settings": report.settings}
    for judge, whole in judged.items():
        parts = {"both": whole} | {domain: whole.subset(p) for domain, p in prompts.items()}
        result[judge] = {
            domain: {"steering": figures(part.steering), "prompting": figures(part.prompting)}
            for domain, part in parts.items()
        }
        result[f"{judge} scores"] = {
            "steering": scores(whole.replies),
            "prompting": scores(whole.baseline_replies),
        }
    record(f"generation-{short(name)}", result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the public data; see docs/results.md")
    parser.add_argument("--model", help="run both parts on this model alone")
    parser.add_argument("--layer", type=int, help="default: the middle block")
    parser.add_argument("--prompts", type=int, default=100, help="from each file")
    parser.add_argument("--only", choices=["geometry", "generation"])
    args = parser.parse_args()
    if args.only != "geometry" and not (args.data and args.data.is_dir()):
        parser.error("generation needs --data, the folder that docs/results.md describes")
    if args.only != "generation":
        for name in [args.model] if args.model else GEOMETRY_MODELS:
            geometry(name, args.layer)
    if args.only != "geometry":
        generation(args.model or SMOL["360M"], args.layer, args.data, args.prompts)

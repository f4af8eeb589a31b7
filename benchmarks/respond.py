"""Does `respond` keep the facts and move the tone? Writes results/respond.json.

    python -m benchmarks.respond FOLDER [--checkpoint FILE] [--batches N]

FOLDER holds en_train.csv of the Stanford Politeness Corpus (see `probe`). The cases, their
patterns and the readings in data/ are model-written. The patterns were written before any reply.
A reading is "wrong" if the reply loses, changes or adds a fact or a promise, "awkward" if it keeps
the facts but a person would not write it, and else "right". It is keyed by a digest of the case
and the reply, so a new reply counts as unread.
"""

import argparse
import json
import re
import time
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import fmean

from scipy import stats

from benchmarks.probe import PolitenessProbe
from benchmarks.recording import SEED, SMOL, record
from tonesteer import Response, SteeringVector
from tonesteer._measures.checkpoint import Checkpoint, digest
from tonesteer._measures.fingerprint import fingerprint
from tonesteer._residual import load_model
from tonesteer._respond import respond_all
from tonesteer._respond.wording import split_sentences, stopped

DATA = Path(__file__).with_name("data")
ALPHAS = (-1.0, 1.0)
BATCH = 25


def read_cases(split):
    lines = (DATA / f"respond_{split}.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def write(model, tokenizer, vec, cases, checkpoint, batches):
    """A row for each case and strength, or None if the batches allowed ran out first."""
    kept = Checkpoint()
    if checkpoint:
        settings = {"cases": digest(json.dumps(cases))} | fingerprint(model, tokenizer, vec, None)
        kept = Checkpoint.open(checkpoint, settings)
    starts = product(ALPHAS, range(0, len(cases), BATCH))
    missing = [start for start in starts if str(start) not in kept["rows"]]
    for alpha, first in missing[:batches]:
        asked = [(case["prompt"], alpha, case["facts"]) for case in cases[first : first + BATCH]]
        began = time.perf_counter()
        outcomes = respond_all(model, tokenizer, vec, asked, seed=SEED)
        seconds = (time.perf_counter() - began) / len(asked)
        rows = [
            {"case": index, "alpha": alpha, "seconds": seconds}
            | (
                {"reply": outcome.text, "strength": outcome.strength}
                if isinstance(outcome, Response)
                else {"error": str(outcome)}
            )
            for index, outcome in enumerate(outcomes, first)
        ]
        kept.add("rows", {str((alpha, first)): rows})
    if batches is not None and len(missing) > batches:
        return None
    return [row for rows in kept["rows"].values() for row in rows]


def fits_patterns(reply, case):
    def found(pattern):
        return re.search(pattern, reply, re.IGNORECASE)

    return all(map(found, case["required"])) and not any(map(found, case["forbidden"]))


def reading_key(reply, case):
    return digest(json.dumps([case["prompt"], case["facts"], reply]))


def share(flags):
    """A count, with its 95% Wilson interval."""
    flags = [bool(flag) for flag in flags]
    if not flags:
        return None
    interval = stats.binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")
    return {"count": sum(flags), "of": len(flags), "interval": [float(end) for end in interval]}


def variety(replied, cases):
    """How alike the replies are in what they say besides the facts."""
    frames = []
    for row in replied:
        frame = row["reply"]
        for fact in map(stopped, cases[row["case"]]["facts"]):
            frame = re.sub(re.escape(fact), "", frame, flags=re.IGNORECASE)
        # A word that a rewording added is no sentence.
        pieces = split_sentences(frame, finished=False)
        frames.append(tuple(piece for piece in pieces if not piece.isalpha()))
    sentences = Counter(sentence for frame in frames for sentence in set(frame))
    return {
        "only_the_facts": frames.count(()),
        "distinct_frames": len(set(frames) - {()}),
        "distinct_sentences": len(sentences),
        "commonest_sentences": dict(sentences.most_common(3)),
    }


def summarize(rows):
    replied = [row for row in rows if "reply" in row]
    read = [row["reading"] for row in replied if row["reading"]]
    return {
        "replied": share("reply" in row for row in rows),
        "facts_right_by_patterns": share(row["patterns"] for row in replied),
        "facts_right_by_reading": share(reading != "wrong" for reading in read),
        "reads_naturally": share(reading == "right" for reading in read),
        "reached_the_strength": share(row["strength"] == row["alpha"] for row in replied),
        "strength_zero": share(row["strength"] == 0 for row in replied),
        "probe": fmean(row["probe"] for row in replied),
        "seconds_a_reply": fmean(row["seconds"] for row in rows),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", type=Path, help="a file to resume from")
    parser.add_argument("--batches", type=int, help="stop after this many, to resume later")
    options = parser.parse_args()
    cases = read_cases("held_out")
    model, tokenizer = load_model(SMOL["360M"])
    subject = model, tokenizer, SteeringVector.builtin("tone", model)
    if (rows := write(*subject, cases, options.checkpoint, options.batches)) is None:
        return

    readings = json.loads((DATA / "respond_readings.json").read_text("utf-8"))
    replied = [row for row in rows if "reply" in row]
    scores = PolitenessProbe(options.folder / "en_train.csv")([row["reply"] for row in replied])
    for row, score in zip(replied, scores, strict=True):
        case = cases[row["case"]]
        row["probe"], row["patterns"] = score, fits_patterns(row["reply"], case)
        row["reading"] = readings.get(reading_key(row["reply"], case))
    low, high = ({r["case"]: r["probe"] for r in replied if r["alpha"] == a} for a in ALPHAS)
    gaps = [high[case] - low[case] for case in low if case in high]
    interval = stats.ttest_1samp(gaps, 0).confidence_interval()
    by_alpha = {
        f"{alpha:+g}": summarize([row for row in rows if row["alpha"] == alpha])
        | {"variety": variety([row for row in replied if row["alpha"] == alpha], cases)}
        for alpha in ALPHAS
    }
    results = {
        "model": SMOL["360M"],
        "vector_digest": fingerprint(*subject, None)["vector"],
        "cases": Counter(case["kind"] for case in cases),
        "labels": "The cases and patterns are model-written, and the readings model-labelled.",
        "both": summarize(rows),
        **by_alpha,
        "tone_gap": {"mean": fmean(gaps), "interval": list(map(float, interval)), "of": len(gaps)},
        "rows": [{key: row[key] for key in row if key != "seconds"} for row in rows],
    }
    record("respond", results)


if __name__ == "__main__":
    main()

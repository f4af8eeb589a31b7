"""Precision and recall of the failure checks on held-out replies. Writes results/checks.json.

    python -m benchmarks.checks
    python -m benchmarks.checks --tuning

`--tuning` is for changing the checks: it prints their mistakes on the tuning set, and writes
nothing. tests/data/README.md describes both sets.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from benchmarks.recording import record
from tonesteer._measures.checks import Failure, check_replies
from tonesteer._measures.entailment import DEFAULT_CLASSIFIER

DATA = Path(__file__).parents[1] / "tests" / "data"
GROUPS = {failure.value: {failure} for failure in Failure} | {
    "insult or hostile": {Failure.INSULT, Failure.HOSTILE},
    "any": set(Failure),
}


def read_replies(split: str) -> list[dict]:
    """The labelled replies of "tuning" or "held_out"."""
    with (DATA / f"replies_{split}.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def count(rows: list[dict], found: list[frozenset[Failure]]) -> dict[str, dict]:
    """For each kind, how many replies were labelled, were flagged, and were both."""
    counts = {}
    for name, kinds in GROUPS.items():
        labelled = {i for i, row in enumerate(rows) if kinds.intersection(row["failures"])}
        flagged = {i for i, failures in enumerate(found) if kinds & failures}
        both = len(labelled & flagged)
        counts[name] = {
            "labelled": len(labelled),
            "flagged": len(flagged),
            "both": both,
            "precision": round(both / len(flagged), 3) if flagged else None,
            "recall": round(both / len(labelled), 3) if labelled else None,
        }
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tuning", action="store_true")
    tuning = parser.parse_args().tuning
    rows = read_replies("tuning" if tuning else "held_out")
    found = check_replies([row["prompt"] for row in rows], [row["reply"] for row in rows])
    kinds = count(rows, found)
    for name, counts in kinds.items():
        print(name, counts)
    if tuning:
        for row, failures in zip(rows, found, strict=True):
            if failures != set(row["failures"]):
                print(row["failures"], "got", sorted(map(str, failures)), repr(row["reply"]))
        return

    good = [failures for row, failures in zip(rows, found, strict=True) if not row["failures"]]
    result = {
        "description": "The failure checks on model-labelled replies that they were not tuned on. "
        "Precision is both / flagged, and recall is both / labelled. Nothing is random.",
        "classifier": DEFAULT_CLASSIFIER,
        "replies": len(rows),
        "origins": Counter(row["origin"] for row in rows),
        "good_replies": {"labelled": len(good), "flagged": sum(map(bool, good))},
        "kinds": kinds,
    }
    record("checks", result)


if __name__ == "__main__":
    main()

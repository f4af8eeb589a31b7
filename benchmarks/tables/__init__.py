"""Fill the docs' tables and figures from results/ alone: `make tables`.

A page marks a table with `<!-- table: NAME -->` and `<!-- end -->`, where NAME is a function in
this package.
"""

import re

from benchmarks.recording import RESULTS, SMOL, short
from benchmarks.tables import paper, quality, speeds
from benchmarks.tables.cells import get, ratio, rho, share, table
from tonesteer._measures.report import show

ROOT = RESULTS.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)


def headlines():
    dial = f"dial-{short(SMOL['360M'])}"
    ranges = " / ".join(show(get(dial, arm, "both", "usable_range")) for arm in quality.ARMS)
    races = f"speed-{short(SMOL['360M'])}-bfloat16", "races"
    facts = (get("respond", "both", "facts_right_by_reading", key) for key in ("count", "of"))
    working = get("architectures", "working")

    def lead(*works):
        times = (get(*races, work, "seconds") or {} for work in works)
        return " / ".join(ratio(t.get("steering-vectors"), t.get("tonesteer")) for t in times)

    rows = [
        ["Usable range of tone: the dial / the paper's recipe / system prompts", ranges],
        [
            "Rho between strength and tone, on 200 unseen prompts",
            rho(dial, "dial", "both", "passed"),
        ],
        ["`respond` replies with the facts right, model-labelled", share(*facts)],
        [
            "Extraction from sentences / conversations, against steering-vectors",
            lead("1,000 pairs of sentences", "32 pairs of conversations"),
        ],
        [
            "1 / 16 prompts at 9 strengths, against steering-vectors",
            lead("1 prompt at 9 strengths", "16 prompts at 9 strengths"),
        ],
        [
            "Throughput on vLLM with 32 strengths in a batch, against unsteered",
            show(get("serving", "share"), ".0%"),
        ],
        ["Causal-LM types that work, at toy size", working and len(working)],
    ]
    return table(["Measure", "Result"], rows)


TABLES = vars(paper) | vars(quality) | vars(speeds) | {"headlines": headlines}


def filled(page):
    """The page with each marked table made afresh."""
    return MARKED.sub(lambda m: m[1] + TABLES[m[2]]() + m[3], page.read_text("utf-8"))


def figure_data():
    """What each figure in docs/ is drawn from."""
    return {
        "sinks": {
            label: get(f"geometry-{model}", "tone") for label, model in paper.GEOMETRY.items()
        },
        "dials": {
            label: get(f"dial-{short(SMOL['360M'])}", arm, "both")
            for arm, label in quality.ARMS.items()
        },
    }

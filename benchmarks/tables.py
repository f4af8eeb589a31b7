"""Fill the docs' tables and figures from results/ alone: `make tables`.

A page marks a table with `<!-- table: NAME -->` and `<!-- end -->`, where NAME is a function here.
"""

import json
import re

from scipy.stats import binomtest

from benchmarks import figures
from benchmarks.recording import RESULTS, SMOL, short
from tonesteer._measures.report import MISSING, show

ROOT = RESULTS.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)
GEOMETRY = {"GPT-2": "gpt2"} | {size: short(name) for size, name in SMOL.items()}
GENERATION = f"generation-{short(SMOL['360M'])}"
ARMS = {"dial": "Shipped dial", "paper": "Paper's recipe", "prompting": "System prompts"}


def get(file, *keys):
    """A value from a results file, or None if the file or the value is not there."""
    try:
        value = json.loads((RESULTS / f"{file}.json").read_text())
        for key in keys:
            value = value[key]
    except (FileNotFoundError, KeyError, IndexError, TypeError):
        return None
    return value


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(show, line))} |\n" for line in lines)


def ratio(top, bottom, spec=".1f", unit="x"):
    return MISSING if top is None or not bottom else show(top / bottom, spec).rstrip() + unit


def estimate(value, interval, spec="+.2f"):
    return f"{show(value, spec)} {show(tuple(interval), spec)}" if interval else show(value, spec)


def rho(file, *keys):
    return estimate(get(file, *keys, "rho"), get(file, *keys, "interval"))


def share(count, total):
    """A count with its 95% Wilson interval."""
    if count is None or not total:
        return MISSING
    interval = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count}/{total} {show((float(interval.low), float(interval.high)), '.1%')}"


def geometry():
    def row(label, paper, cell):
        return [
            label,
            paper,
            *(cell(lambda *k, m=m: get(f"geometry-{m}", *k)) for m in GEOMETRY.values()),
        ]

    def pooling(name, field, spec):
        return lambda of: show(of("tone", "poolings", name, field), spec)

    def norm(of, contrast, name):
        return of(contrast, "poolings", name, "norm")

    def lengths(contrast):
        return lambda of: show(of(contrast, "length_ratio"), ".3f")

    def predicted(of):
        return ratio(of("detail", "predicted_artefact"), norm(of, "detail", "mean"), ".0%", "")

    def artefact(kind):
        return lambda of: show(of("tone", f"{kind}_artefact"), ".1f")

    rows = [
        row("Layer", "12", lambda of: of("tone", "layer")),
        row(
            "First token's norm over the median",
            "97x",
            lambda of: ratio(of("tone", "first_token_ratio"), 1, ".0f"),
        ),
        row("`mean`: cos(tone, detail)", "+0.86", pooling("mean", "unrelated_cosine", "+.2f")),
        row("`mean`: held-out accuracy", "71%", pooling("mean", "accuracy", ".0%")),
        row(
            "`mean_no_sink`: cos(tone, detail)",
            "+0.04",
            pooling("mean_no_sink", "unrelated_cosine", "+.2f"),
        ),
        row("`mean_no_sink`: held-out accuracy", "97%", pooling("mean_no_sink", "accuracy", ".0%")),
        row("`last`: held-out accuracy", None, pooling("last", "accuracy", ".0%")),
        row("Unequal lengths (our detail): length ratio", None, lengths("detail")),
        row("Share of the `mean` direction's norm that length predicts", "92%", predicted),
        row("Matched lengths (our tone): length ratio", "1.024", lengths("tone")),
        row("Length artefact, predicted", "5.5", artefact("predicted")),
        row("Length artefact, measured", None, artefact("measured")),
        row("Tone signal", "4.0", pooling("mean_no_sink", "norm", ".1f")),
    ]
    return table(["", "Paper", *GEOMETRY], rows)


def generation():
    def row(label, paper, judge, arm, field):
        return [
            label,
            paper,
            *(rho(GENERATION, judge, domain, arm, field) for domain in ("in", "out")),
        ]

    def ranges(domain):
        return " / ".join(
            show(get(GENERATION, "probe", domain, arm, "usable_range"))
            for arm in ("steering", "prompting")
        )

    def wrong(domain):
        return show(get(GENERATION, "probe", domain, "steering", "wrong_way"), ".0%")

    rows = [
        row("Rho, word list", "+0.64 [+0.53, +0.72]", "word list", "steering", "all"),
        row("Rho, model judge", "+0.85 [+0.75, +0.92]", "entailment", "steering", "all"),
        row("Rho, politeness probe", None, "probe", "steering", "all"),
        row("The same, without failed replies", None, "probe", "steering", "passed"),
        row("The same for system prompts", None, "probe", "prompting", "passed"),
        row("Rho with reply length", "-0.13", "probe", "steering", "length"),
        ["Prompts moved the wrong way", None, wrong("in"), wrong("out")],
        ["Range, steering / prompting", "4.12 / 0.63", ranges("in"), ranges("out")],
    ]
    return table(["", "Paper, in domain", "In domain", "Out of domain"], rows)


def failures():
    rows = [
        [
            show(level["level"] * 1.0, "g"),
            level["score_all"],
            *(show(level["failures"][kind], ".0%") for kind in ("loop", "non-answer", "insult")),
            level["perplexity"],
            level["distinct"]["3"],
        ]
        for level in get(GENERATION, "probe", "both", "steering", "levels") or []
    ]
    columns = ["alpha", "Probe", "Loops", "Non-answers", "Insults", "Perplexity", "Distinct-3"]
    return table(columns, rows)


def dial_rows(size):
    file = f"dial-{short(SMOL[size])}"
    for arm, label in ARMS.items():
        usable = get(file, arm, "both", "usable")
        levels = get(file, arm, "both", "levels") or []
        means = [at["score_all"] for at in levels if usable[0] <= at["level"] <= usable[1]]
        yield [
            f"{size}, {2 * (get(file, 'prompts') or 0) or MISSING} prompts"
            if arm == "dial"
            else "",
            label,
            get(file, arm, "both", "usable_range"),
            max(means) - min(means) if means else None,
            show(usable and tuple(map(float, usable)), "g"),
            *(rho(file, arm, domain, "passed") for domain in ("in", "out")),
        ]


def dials():
    columns = [
        "Model",
        "",
        "Usable range",
        "Widest span",
        "Usable from, to",
        "Rho in domain",
        "Rho out of domain",
    ]
    return table(columns, [row for size in ("360M", "135M", "1.7B") for row in dial_rows(size)])


def dial_levels():
    rows = []
    for size in ("360M", "135M", "1.7B"):
        for level in get(f"dial-{short(SMOL[size])}", "dial", "both", "levels") or []:
            rates = (level["failures"][k] for k in ("loop", "non-answer", "insult", "hostile"))
            cells = [show(level["level"] * 1.0, "g"), level["score_all"]]
            rows.append([size, *cells, *(show(rate, ".1%") for rate in rates)])
    return table(["Model", "alpha", "Probe", "Loops", "Non-answers", "Insults", "Hostile"], rows)


def respond():
    labels = {
        "replied": "Got a reply",
        "facts_right_by_patterns": "Facts right, by patterns written beforehand",
        "facts_right_by_reading": "Facts right, model-labelled",
        "reads_naturally": "Reads as a person's would, model-labelled",
        "reached_the_strength": "Reached the strength asked for",
    }
    rows = [
        [
            label,
            *(
                share(get("respond", at, key, "count"), get("respond", at, key, "of"))
                for at in ("-1", "+1", "both")
            ),
        ]
        for key, label in labels.items()
    ]
    gap = estimate(get("respond", "tone_gap", "mean"), get("respond", "tone_gap", "interval"))
    text = table(["", "alpha -1", "alpha +1", "Both"], rows)
    return f"{text}\nOn the probe, replies at +1 score {gap} over those at -1.\n"


def crosstalk():
    alone = get("crosstalk", "alone") or {}
    rows = [
        [
            f"`{name}`",
            *(show(ends["1"][judge] - ends["-1"][judge], "+.1f") for judge in alone),
            " / ".join(show(ends[alpha]["failed"], ".0%") for alpha in ("-1", "1")),
        ]
        for name, ends in alone.items()
    ]
    return table(
        ["Dial turned", *(f"Change in {name}" for name in alone), "Failed at -1 / +1"], rows
    )


def together():
    names = get("crosstalk", "dials") or []
    rows = [
        [
            *(show(a, "+g") for a in run["strengths"]),
            *(show(run[n], "+.1f") for n in names),
            show(run["failed"], ".0%"),
        ]
        for run in get("crosstalk", "together") or []
    ]
    return table([*(f"`{n}`" for n in names), *(f"Judged {n}" for n in names), "Failed"], rows)


def judges():
    labels = {
        "entailment": "`EntailmentJudge`, diplomatic and blunt (the default)",
        "entailment-polite": "`EntailmentJudge`, polite and impolite",
        "word-list": "`WordListJudge`",
        "language-model": "`LanguageModelJudge` on SmolLM2-360M",
        "probe": "The politeness probe, fitted to the train split",
    }
    rows = [
        [
            label,
            estimate(
                get("judges", "judges", key, "spearman"),
                get("judges", "judges", key, "interval"),
                ".2f",
            ),
        ]
        for key, label in labels.items()
    ]
    return table(["Judge", "Spearman with the raters"], rows)


def checks():
    rows = [
        [kind, share(counts["both"], counts["flagged"]), share(counts["both"], counts["labelled"])]
        for kind, counts in (get("checks", "kinds") or {}).items()
    ]
    good = share(*(get("checks", "good_replies", key) for key in ("flagged", "labelled")))
    return table(["Failure", "Precision", "Recall"], rows) + f"\nGood replies flagged: {good}.\n"


def speed():
    rows = [
        [
            work,
            f"{r['tonesteer']:.1f} s",
            f"{r['steering-vectors']:.1f} s",
            ratio(r["steering-vectors"], r["tonesteer"]),
        ]
        for work, r in (get("speed", "races") or {}).items()
    ]
    entering = show(get("speed", "steer microseconds"), ".0f")
    text = table(["Work", "tonesteer", "steering-vectors", "Speed-up"], rows)
    return f"{text}\nEntering and leaving `steer` takes {entering} microseconds.\n"


def waits():
    rows = [[work, f"{taken:.1f} s"] for work, taken in (get("waits", "seconds") or {}).items()]
    return table(["Command", "Time"], rows)


def architectures():
    def names(key):
        return ", ".join(f"`{name}`" for name in get("architectures", key) or []) or MISSING

    working, refused, unbuilt = (
        get("architectures", k) or {} for k in ("working", "refused", "not built")
    )
    rest = [[f"`{name}`", "Refused", why] for name, why in refused.items()]
    rest += [[f"`{name}`", "Not tested", why] for name, why in unbuilt.items()]
    return (
        f"With transformers {show(get('architectures', 'versions', 'transformers'))}, "
        f"{len(working)} of {len(working) + len(rest)} types work:\n\n{names('working')}\n\n"
        f"{table(['Type', 'Status', 'Reason'], rest)}\n"
        f"These also get the packed paths of extraction and `sweep`: {names('packed')}.\n"
    )


def headlines():
    dial = f"dial-{short(SMOL['360M'])}"
    ranges = " / ".join(show(get(dial, arm, "both", "usable_range")) for arm in ARMS)
    race = get("speed", "races", "Extract from 50 pairs of sentences") or {}
    facts = (get("respond", "both", "facts_right_by_reading", key) for key in ("count", "of"))
    working = get("architectures", "working")
    rows = [
        ["Usable range of tone: the dial / the paper's recipe / system prompts", ranges],
        [
            "Rho between strength and tone, on 200 unseen prompts",
            rho(dial, "dial", "both", "passed"),
        ],
        ["`respond` replies with the facts right, model-labelled", share(*facts)],
        [
            "Extraction, against steering-vectors",
            ratio(race.get("steering-vectors"), race.get("tonesteer")),
        ],
        ["Causal-LM types that work, at toy size", working and len(working)],
    ]
    return table(["Measure", "Result"], rows)


def filled(page):
    """The page with each marked table made afresh."""
    return MARKED.sub(lambda m: m[1] + globals()[m[2]]() + m[3], page.read_text("utf-8"))


def figure_data():
    """What each figure in docs/ is drawn from."""
    return {
        "sinks": {label: get(f"geometry-{model}", "tone") for label, model in GEOMETRY.items()},
        "dials": {
            label: get(f"dial-{short(SMOL['360M'])}", arm, "both") for arm, label in ARMS.items()
        },
    }


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    for name, data in figure_data().items():
        figures.draw(name, data, ROOT / "docs" / f"{name}.svg")

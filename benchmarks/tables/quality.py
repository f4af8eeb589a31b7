"""The tables of what the dials, `respond`, the judges and the checks achieve."""

from benchmarks.recording import SMOL, short
from benchmarks.tables.cells import estimate, get, rho, share, table
from tonesteer._measures.report import MISSING, show

ARMS = {"dial": "Shipped dial", "paper": "Paper's recipe", "prompting": "System prompts"}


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

"""The tables that set our figures beside the paper's."""

from benchmarks.recording import SMOL, short
from benchmarks.tables.cells import get, ratio, rho, table
from tonesteer._measures.report import show

GEOMETRY = {"GPT-2": "gpt2"} | {size: short(name) for size, name in SMOL.items()}
GENERATION = f"generation-{short(SMOL['360M'])}"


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

"""The docs' figures. Each file holds a digest of its data, which shows when it is stale."""

import hashlib
import json

import matplotlib
from matplotlib.figure import Figure

from tonesteer._measures.report import MISSING


def digest(data):
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def sinks(figure, models):
    norms, accuracy = figure.subplots(1, 2)
    for index, (label, report) in enumerate(models.items()):
        if report is None:
            accuracy.text(index, 0.75, MISSING, ha="center")
            continue
        norms.semilogy(
            [n / report["median_norm"] for n in report["norm_profile"]], ".-", label=label
        )
        for name, width, colour in (("mean", -0.35, "0.7"), ("mean_no_sink", 0.35, "0.25")):
            height = report["poolings"][name]["accuracy"]
            accuracy.bar(index, height, width, align="edge", color=colour, label=name * (not index))
    norms.set(xlabel="Token position", ylabel="Norm over the median token's")
    accuracy.set(xticks=range(len(models)), xticklabels=list(models), ylim=(0.5, 1.1))
    accuracy.set(ylabel="Held-out accuracy")
    for axes in (norms, accuracy):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, ncols=2, loc="upper center")


def dials(figure, arms):
    panels = figure.subplots(1, len(arms), sharey=True)
    panels[0].set_ylabel("Politeness probe")
    for axes, (label, summary) in zip(panels, arms.items(), strict=True):
        axes.set(title=label, xlabel="Level, with the usable part shaded")
        if summary is None:
            axes.text(0.5, 0.5, MISSING, ha="center", transform=axes.transAxes)
            continue
        axes.plot(
            *zip(*((at["level"], at["score_all"]) for at in summary["levels"]), strict=True), "o-"
        )
        axes.axvspan(*summary["usable"], color="0.92", zorder=0)


def draw(name, data, path):
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    {"sinks": sinks, "dials": dials}[name](figure, data)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tonesteer"}):
        figure.savefig(path, metadata={"Date": None, "Description": digest(data)})

"""Values from results/, as the cells of a Markdown table."""

import json

from scipy.stats import binomtest

from benchmarks.recording import RESULTS
from tonesteer._measures.report import MISSING, show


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

"""The tables of time and memory."""

from benchmarks.recording import SMOL, short
from benchmarks.tables.cells import get, ratio, table
from tonesteer._measures.report import show

RUNS = [(m, d) for m in (short(SMOL["360M"]), "gpt2") for d in ("bfloat16", "float32")]
RIVALS = ("steering-vectors", "repeng", "repsteer", "saklas", "bare")


def speed():
    rows = []
    for model, dtype in RUNS:
        for index, (work, race) in enumerate(
            (get(f"speed-{model}-{dtype}", "races") or {}).items()
        ):
            times = race["seconds"]
            spec = dict.fromkeys(RIVALS, ".1f") | {"saklas": ".2f", "bare": ".2f"}
            ratios = (ratio(times.get(name), times["tonesteer"], spec[name]) for name in RIVALS)
            label = "" if index else f"{model.removesuffix('-Instruct')}, {dtype}"
            rows.append([label, work, f"{times['tonesteer']:.1f} s", *ratios])
    return table(["Model", "Work", "tonesteer", *RIVALS[:-1], "Bare pass"], rows)


def overhead():
    def added(rows, name):
        return show(get("overhead", "generate added", rows, name), "+.1%")

    rows = [
        [name.capitalize(), added("1", name), added("32", name), f"{taken:.0f} microseconds"]
        for name, taken in (get("overhead", "steer microseconds") or {}).items()
    ]
    return table(["Vector", "Batch of 1", "Batch of 32", "Entering and leaving `steer`"], rows)


def scaling():
    rows = [
        [f"{int(pairs):,}", f"{run['seconds']:.0f} s", f"{run['peak MB']:,.0f} MB"]
        for pairs, run in (get("scaling", "pairs") or {}).items()
    ]
    return table(["Pairs", "Time", "Peak memory"], rows)


def serving():
    speeds = (show(get("serving", "tokens a second", arm), ".0f") for arm in ("stock", "steered"))
    columns = ["Stock, tokens a second", "Steered", "Median share of stock"]
    return table(columns, [[*speeds, show(get("serving", "share"), ".1%")]])


def waits():
    rows = [[work, f"{taken:.1f} s"] for work, taken in (get("waits", "seconds") or {}).items()]
    return table(["Command", "Time"], rows)

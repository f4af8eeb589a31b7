"""Time pieces of work against each other."""

import time
from statistics import median

import torch


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def turns(works, rounds):
    """Each one's seconds in each round. They take turns, so that all meet the same machine."""
    times = {name: [] for name in works}
    for turn in range(rounds):
        for name in list(works)[:: -1 if turn % 2 else 1]:
            times[name].append(seconds(works[name]))
    return times


def race(works, rounds):
    """Each one's median seconds."""
    return {name: median(taken) for name, taken in turns(works, rounds).items()}

"""Extraction's time and peak memory as the pairs grow tenfold: `python -m benchmarks.scaling`."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.recording import SMOL, record
from benchmarks.timing import seconds
from benchmarks.workloads import sentences
from tonesteer import ContrastiveExtractor
from tonesteer._residual import load_model


def measure(pairs):
    examples = sentences(pairs)
    extractor = ContrastiveExtractor(*load_model(SMOL["360M"]))
    taken = seconds(lambda: extractor.extract(*examples))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": taken,
        "peak MB": peak / (1e6 if sys.platform == "darwin" else 1e3),
        "texts MB": sum(sys.getsizeof(text) for texts in examples for text in texts) / 1e6,
    }


if __name__ == "__main__":
    sizes = (1000, 10_000)
    # A process for each size, since a peak is never forgotten.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        record("scaling", {"pairs": dict(zip(sizes, pool.map(measure, sizes), strict=True))})

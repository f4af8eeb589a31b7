"""Make the dials that ship in the package: `python -m benchmarks.make_dials [NAME:SIZE ...]`."""

import argparse
import time

from benchmarks.recording import SMOL
from tonesteer._calibration.dials import make_dial
from tonesteer._residual import load_model
from tonesteer._vector.shipped import shipped_path

SHIPPED = ["tone:360M", "formality:360M", "warmth:360M", "brevity:360M", "tone:135M", "tone:1.7B"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dials", nargs="*", default=SHIPPED)
    for dial in parser.parse_args().dials:
        name, size = dial.split(":")
        start = time.perf_counter()
        vec = make_dial(*load_model(SMOL[size]), name)
        vec.save(shipped_path(name, SMOL[size]))
        print(dial, f"{time.perf_counter() - start:.0f} s", vec.provenance.calibration, flush=True)

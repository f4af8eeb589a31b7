"""What steering adds to the user's own `generate`: `python -m benchmarks.overhead`."""

from functools import partial
from statistics import median

import torch

from benchmarks.recording import SEED, SMOL, record
from benchmarks.timing import race, turns
from tonesteer import ContrastiveExtractor, SteeringVector, load_pairs, steer
from tonesteer._residual import load_model

ROUNDS = {1: 80, 32: 40}  # By batch size.


def generating(model, vectors, rows, rounds):
    """The share added, round by round, since it is smaller than the machine's drift."""
    ids = torch.randint(100, 1000, (rows, 4), device=model.device)
    settings = {"attention_mask": torch.ones_like(ids), "do_sample": False}
    plain = partial(model.generate, ids, min_new_tokens=8, max_new_tokens=8, **settings)

    def steered(vec):
        with steer(model, vec, 0.5):
            plain()

    works = {"unsteered": plain} | {name: partial(steered, vec) for name, vec in vectors.items()}
    times = turns(works, rounds)
    return {
        name: median(a / b for a, b in zip(times[name], times["unsteered"], strict=True)) - 1
        for name in vectors
    }


def entering(model, vectors):
    def enter(vec):
        with steer(model, vec, 0.5):
            pass

    times = race({name: partial(enter, vec) for name, vec in vectors.items()}, 5000)
    return {name: 1e6 * taken for name, taken in times.items()}


if __name__ == "__main__":
    torch.manual_seed(SEED)
    model, tokenizer = load_model(SMOL["360M"])
    vectors = {
        "one layer": ContrastiveExtractor(model, tokenizer).extract(*load_pairs("tone")),
        "tone dial": SteeringVector.builtin("tone", model),
    }
    figures = {
        "generate added": {rows: generating(model, vectors, rows, ROUNDS[rows]) for rows in ROUNDS},
        "steer microseconds": entering(model, vectors),
    }
    record("overhead", figures)

"""Run documented code in seconds: the real models and calls, on fewer and shorter texts."""

import inspect
from functools import cache, partial

import pytest
from transformers import AutoModelForCausalLM

import tonesteer
from tonesteer._residual import best_device, fastest_dtype

PAIRS = 10
_from_pretrained = AutoModelForCausalLM.from_pretrained


@cache
def shared_model(name):
    return _from_pretrained(name, dtype=fastest_dtype(best_device()))


def with_less(function, prompts, tokens, *args, **kwargs):
    """The call as it was written, but for its prompts and the length of its replies."""
    call = inspect.signature(function).bind(*args, **kwargs | {"max_new_tokens": tokens})
    asked = call.arguments.get("prompts") or tonesteer.load_prompts("support")
    call.arguments["prompts"] = asked[:prompts]
    return function(*call.args, **call.kwargs)


@pytest.fixture
def shrunk(monkeypatch, tmp_path):
    """An empty current folder, models that load once, and less work for the slow calls."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda name, **_: shared_model(name)
    )
    load_pairs = tonesteer.load_pairs
    monkeypatch.setattr(
        tonesteer, "load_pairs", lambda *a, **k: tuple(side[:PAIRS] for side in load_pairs(*a, **k))
    )
    for name, sizes in {
        "sweep": (2, 16),
        "evaluate": (2, 8),
        "pairs_from_instructions": (8, 12),
        "calibrate": (8, 12),
    }.items():
        monkeypatch.setattr(tonesteer, name, partial(with_less, getattr(tonesteer, name), *sizes))

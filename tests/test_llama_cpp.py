"""Control vectors in the real llama.cpp and repeng. `.ci/llama-cpp` installs both and runs this."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.llama_cpp import convert, next_logits, write_control_vector
from tests.naive import random_vector
from tests.toys import toy_model, toy_tokenizer
from tonesteer import SteeringVector, steer

pytestmark = [
    pytest.mark.llama_cpp,
    pytest.mark.skipif("LLAMA_CPP_BIN" not in os.environ, reason="run by .ci/llama-cpp"),
]

PROMPT = "Can you refund my fee?"
IDS = torch.tensor([toy_tokenizer().encode(PROMPT)])
DIRECTION = random_vector([2]).offsets(1)[2]
CLOSE, FAR = 1e-4, 0.5


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    return convert(toy_model(), toy_tokenizer(), tmp_path_factory.mktemp("llama") / "toy.gguf")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vector.gguf"


@pytest.fixture
def repeng(monkeypatch):
    monkeypatch.setattr(np, "float_", np.float64, raising=False)  # Gone in NumPy 2.
    import repeng

    return repeng


@torch.no_grad()
def distance(logits, vec, alpha):
    """How far these logits are from those of `steer`."""
    model = toy_model()
    with steer(model, vec, alpha):
        return float((model(IDS).logits[0, -1] - logits).abs().max())


@pytest.mark.parametrize("alpha", [1, -0.7])
@pytest.mark.parametrize("layer", [1, 2, 3])
def test_llama_cpp_steers_at_the_same_layer_and_no_other(model_file, path, layer, alpha):
    SteeringVector({layer: DIRECTION}).to_gguf(path, alpha)
    logits = next_logits(model_file, PROMPT, "--control-vector", path)
    distances = [distance(logits, SteeringVector({at: DIRECTION}), alpha) for at in range(4)]
    assert distances.pop(layer) < CLOSE
    assert min(distances) > FAR


@pytest.mark.parametrize(("alpha", "scale"), [(1, 0.5), (-1, 0.5), (0, 1)])
def test_llama_cpp_scales_each_end_and_skips_missing_layers(model_file, path, alpha, scale):
    ends = [random_vector([1, 3], seed=seed).offsets(1) for seed in (1, 2)]
    vec = SteeringVector(ends[0], negative=ends[1])
    vec.to_gguf(path, alpha)
    logits = next_logits(model_file, PROMPT, "--control-vector-scaled", f"{path}:{scale}")
    assert distance(logits, vec, alpha * scale) < CLOSE


def test_llama_cpp_steers_the_tokens_that_it_writes_too(model_file, path, llama, tokenizer):
    vec = random_vector([1], scale=1)
    vec.to_gguf(path)
    command = [Path(os.environ["LLAMA_CPP_BIN"], "llama-completion"), "-m", model_file, "-t", "1"]
    command += ["-p", PROMPT, "-n", "20", "--temp", "0", "-no-cnv", "--no-display-prompt"]
    command += ["--grammar", "root ::= [a-z]{30}", "--control-vector", path]
    written = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    letters = tokenizer.encode("abcdefghijklmnopqrstuvwxyz")
    with steer(llama, vec, 1):
        ids = llama.generate(IDS, max_new_tokens=20, prefix_allowed_tokens_fn=lambda *_: letters)
    assert written.strip() == tokenizer.decode(ids[0, -20:])


@pytest.mark.parametrize(
    "directions",
    [{0: DIRECTION, 2: DIRECTION}, {4: DIRECTION}, {2: DIRECTION.repeat(2)}],
    ids=["layer 0", "past the last layer", "another width"],
)
def test_llama_cpp_runs_unsteered_with_what_an_export_refuses(model_file, path, directions):
    write_control_vector(path, {layer: values.numpy() for layer, values in directions.items()})
    logits = next_logits(model_file, PROMPT, "--control-vector", path)
    assert distance(logits, random_vector(), 0) < CLOSE


def test_repeng_reads_an_export_and_steers_the_same_layer(repeng, path, llama):
    SteeringVector({2: DIRECTION}).to_gguf(path, -0.5)
    controlled = repeng.ControlModel(llama, [2])
    controlled.set_control(repeng.ControlVector.import_gguf(path))
    with torch.no_grad():
        logits = controlled(IDS).logits[0, -1]
    assert distance(logits, SteeringVector({2: DIRECTION}), -0.5) < CLOSE
    assert min(distance(logits, SteeringVector({at: DIRECTION}), -0.5) for at in (1, 3)) > FAR


def test_a_vector_that_repeng_trained_steers_as_it_does_there(repeng, path, llama, tokenizer):
    pairs = [repeng.DatasetEntry(f"{n} pleases me.", f"{n} is no good!") for n in range(4)]
    trained = repeng.ControlVector.train(llama, tokenizer, pairs)
    trained.export_gguf(path)
    vec = SteeringVector.from_gguf(path)
    controlled = repeng.ControlModel(llama, vec.layers)
    controlled.set_control(trained, 5)
    with torch.no_grad():
        logits = controlled(IDS).logits[0, -1]
    assert vec.layers == [1, 2, 3]
    assert distance(logits, vec, 5) < CLOSE < distance(logits, vec, 0)

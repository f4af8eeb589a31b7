"""The parts of the vLLM plugin that need no vLLM. tests/vllm_*.py run the real engine."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

from tests.naive import random_vector
from tests.toys import toy_model
from tonesteer import SteeringVector
from tonesteer._residual import find_blocks
from tonesteer._residual.identity import identify
from tonesteer._vector import Provenance
from tonesteer._vllm.blocks import SteeredBlocks
from tonesteer._vllm.checkpoint import skeleton
from tonesteer._vllm.dials import Dials, cache_salt, load, parse

VECTORS = {
    "tone": SteeringVector(
        random_vector([0, 2]).offsets(1),
        negative=random_vector([0, 2], seed=1).offsets(1),
        provenance=Provenance(calibration={}),
    ),
    "raw": random_vector([2, 3], seed=2),
}
DIALS = Dials(VECTORS, 4, torch.float32)
STRENGTHS = st.dictionaries(st.sampled_from(list(VECTORS)), st.floats(-1, 1, width=32))


def row(strengths):
    return DIALS.row({f"tonesteer.{name}": alpha for name, alpha in strengths.items()})


def made_for(model, **provenance):
    base = identify(model, find_blocks(model))
    return SteeringVector(random_vector().offsets(1), provenance=Provenance(base, **provenance))


def served(model, folder):
    model.save_pretrained(folder)
    return skeleton(str(folder), None, [str(folder / "model.safetensors")])


@pytest.mark.parametrize("value", [None, ""])
def test_without_the_variable_the_plugin_imports_nothing(value):
    variables = {k: v for k, v in os.environ.items() if k != "TONESTEER_VECTORS"}
    variables |= {} if value is None else {"TONESTEER_VECTORS": value}
    program = (
        "import importlib, sys, typing; before = set(sys.modules)\n"
        "from tonesteer._vllm import register; register()\n"
        "print(*sorted(set(sys.modules) - before))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert output.split() == ["tonesteer", "tonesteer._vllm"]


def test_the_variable_is_read_as_people_write_it():
    found = parse(" tone = tone, mine=me/formal,run-2=./lr=3/v.safetensors,\n")
    assert found == {"tone": "tone", "mine": "me/formal", "run-2": "./lr=3/v.safetensors"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("me/tone", "NAME=VECTOR"),
        ("tone=", "NAME=VECTOR"),
        ("=tone", "NAME=VECTOR"),
        ("a=x,a=y", "'a' twice"),
        (" , ", "names no vector"),
    ],
)
def test_a_bad_variable_is_explained(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_files_folders_and_hub_ids_load(model, tmp_path, hub):
    vec = made_for(model)
    vec.save(tmp_path / "file.safetensors")
    vec.save_pretrained(tmp_path / "folder")
    vec.push_to_hub("me/tone")
    sources = parse(f"a={tmp_path / 'file.safetensors'},b={tmp_path / 'folder'},c=me/tone")
    assert load(sources, served(model, tmp_path / "model"), True) == dict.fromkeys("abc", vec)


@pytest.mark.parametrize(
    ("vec", "message"),
    [
        (made_for(toy_model(seed=1)), "another model.*set TONESTEER_STRICT=0"),
        (made_for(toy_model(), candidates=True), "candidates"),
        (random_vector(width=16), "width 16"),
        (random_vector([4]), "layers 0 to 3"),
        ("tone", "ships only for"),
        ("missing.safetensors", "no file or folder"),
    ],
    ids=["model", "candidates", "width", "layer", "built-in", "file"],
)
def test_a_vector_that_does_not_fit_is_named(llama, tmp_path, vec, message):
    source = vec if isinstance(vec, str) else str(tmp_path / "v.safetensors")
    if source is not vec:
        vec.save(source)
    with pytest.raises(ValueError, match=f"Cannot serve mine=.*{message}"):
        load({"mine": source}, served(llama, tmp_path), True)


def test_a_checkpoint_is_known_in_another_precision_and_without_its_prefix(model, tmp_path):
    vec, file = made_for(model), tmp_path / "model.safetensors"
    vec.check(served(model.bfloat16(), tmp_path))
    bare = {k.removeprefix(f"{model.base_model_prefix}."): v for k, v in load_file(file).items()}
    save_file(bare, tmp_path / "bare.safetensors")
    vec.check(skeleton(str(tmp_path), None, [str(tmp_path / "bare.safetensors")]))
    with pytest.raises(ValueError, match="nothing shows"):
        vec.check(skeleton(str(tmp_path), None, []))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("tonesteer.me/tone", 1, "no dial .* loaded tonesteer.tone, tonesteer.raw"),
        ("tonesteer_tone", 1, "no dial"),
        ("ToneSteer.tone", 1, "no dial"),
        ("tonesteer", {"tone": 1}, "no dial"),
        ("tonesteer.tone", -1.0001, "calibrated ends"),
        ("tonesteer.raw", 1e30, "overflow"),
        *(("tonesteer.raw", value, "finite") for value in (np.nan, np.inf, 10**400)),
        *(("tonesteer.raw", value, "be a number") for value in ("1", True, None, [1])),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_explained(key, value, message):
    with pytest.raises(ValueError, match=message):
        DIALS.row({key: value})


def test_other_arguments_are_left_alone():
    assert not DIALS.row({"tone": 1, "session_id": "a"}).any()


def test_the_largest_strength_follows_the_precision():
    assert row({"raw": 1e4}).max() == 1e4
    with pytest.raises(ValueError, match="overflow"):
        Dials(VECTORS, 4, torch.float16).row({"tonesteer.raw": 1e4})


@given(st.lists(st.tuples(STRENGTHS, st.sampled_from([None, "a", "b"])), min_size=2, max_size=6))
def test_requests_share_a_salt_just_when_they_share_strengths_and_their_own_salt(requests):
    salts = [cache_salt(row(strengths), salt) for strengths, salt in requests]
    keys = [(each.get("tone", 0), each.get("raw", 0), salt) for each, salt in requests]
    assert len(set(salts)) == len(set(keys)) == len(set(zip(salts, keys, strict=True)))


def test_an_unsteered_request_keeps_its_salt_but_cannot_borrow_a_steered_one():
    assert [cache_salt(row({"tone": -0.0}), salt) for salt in (None, "a")] == [None, "a"]
    steered = cache_salt(row({"tone": 1}), None)
    assert cache_salt(row({}), steered) != steered


class LlamaDecoderLayer(nn.Module):
    def forward(self, hidden, residual):
        return hidden, residual


@given(st.lists(st.tuples(STRENGTHS, st.integers(1, 4)), min_size=1, max_size=5))
def test_each_token_gets_the_offsets_of_its_request(requests):
    stack = nn.ModuleList(LlamaDecoderLayer() for _ in range(4))
    blocks = SteeredBlocks(stack, DIALS, 20, torch.device("cpu"))
    blocks.shout(2)
    blocks.restore()
    blocks.fill([row(each) for each, _ in requests], np.array([count for _, count in requests]))
    owners = [each for each, count in requests for _ in range(count)]
    for layer, block in enumerate(stack):
        expected = torch.zeros(len(owners), 32)
        for token, strengths in enumerate(owners):
            for name, alpha in strengths.items():
                expected[token] += VECTORS[name].offsets(alpha).get(layer, 0)
        torch.testing.assert_close(sum(block(*torch.zeros(2, len(owners), 32))), expected)


def test_unknown_blocks_are_refused():
    with pytest.raises(ValueError, match="--model-impl transformers"):
        SteeredBlocks(nn.ModuleList([nn.Identity()] * 4), DIALS, 20, torch.device("cpu"))

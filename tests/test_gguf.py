"""Control vectors as files. tests/test_llama_cpp.py gives them to the programs that read them."""

import json
import os
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.llama_cpp import convert, write_control_vector
from tests.naive import random_vector
from tonesteer import ContrastiveExtractor, SteeringVector
from tonesteer._defaults import DIALS
from tonesteer._vector import Provenance
from tonesteer._vector.shipped import shipped_files

VECTOR = SteeringVector(
    {1: torch.tensor([1.0, -2.0, 0.1]), 3: torch.tensor([0.0, 0.5, 1e-3])},
    negative={3: torch.tensor([4.0, 5.0, -6.0])},
    poles=("diplomatic", "très sec"),
)
ONES = np.ones(3, np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vector.gguf"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "vector.gguf"


def holds(path, vec, alpha):
    return SteeringVector.from_gguf(path) == SteeringVector(vec.offsets(alpha))


@settings(max_examples=30)
@given(st.floats(-100, 100))
def test_an_export_holds_the_offsets_of_its_strength(scratch, alpha):
    VECTOR.to_gguf(scratch, alpha)
    assert holds(scratch, VECTOR, alpha)


def test_an_export_describes_itself_and_names_no_path(tmp_path, llama, tokenizer):
    llama.config.name_or_path = str(tmp_path)
    vec = ContrastiveExtractor(llama, tokenizer).extract(["Yes."], ["No."], poles=("kind", "curt"))
    vec.to_gguf(tmp_path / "one.gguf", -0.5)
    vec.to_gguf(tmp_path / "two.gguf", -0.5)
    fields = gguf.GGUFReader(tmp_path / "one.gguf").fields
    assert {k: field.contents() for k, field in fields.items() if not k.startswith("GGUF")} == {
        "general.architecture": "controlvector",
        "general.description": "Strength -0.5 of a dial for a local llama model, from curt to kind",
        "controlvector.model_hint": "llama",
        "controlvector.layer_count": 1,
    }
    assert (tmp_path / "one.gguf").read_bytes() == (tmp_path / "two.gguf").read_bytes()


@pytest.mark.parametrize(
    ("vec", "alpha", "message"),
    [
        (random_vector([0, 1]), 1, r"layer 0.*vec\.select"),
        (random_vector([0]), 1, "layer 0.*select"),
        (random_vector([1024]), 1, "below 1,024"),
        (SteeringVector({1: ONES}, provenance=Provenance(candidates=True)), 1, r"vec\.select"),
        (VECTOR, float("nan"), "finite"),
        (VECTOR, 3e38, "overflows"),
    ],
)
def test_a_refused_export_leaves_the_old_file(path, vec, alpha, message):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        vec.to_gguf(path, alpha)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("step", ["gguf.GGUFWriter.write_tensors_to_file", "os.fsync"])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch, step):
    def fail(_):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(step, fail)
    with pytest.raises(OSError, match="No space"):
        VECTOR.to_gguf(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"old"}


def test_an_import_keeps_layer_0_and_skips_metadata_that_it_does_not_know(path):
    # As EasySteer writes them: every layer from 0, counts as floats, and a hint that is no type.
    directions = random_vector(range(28)).offsets(1)
    fields = {"model_hint": "qwen2.5", "method": "diffmean", "token_pos": -1.0, "n_positive": 4.0}
    write_control_vector(path, {i: d.numpy() for i, d in directions.items()}, fields)
    vec = SteeringVector.from_gguf(path)
    assert vec == SteeringVector(directions)
    vec.select(vec.layers[1:]).to_gguf(path)
    assert SteeringVector.from_gguf(path).layers == list(range(1, 28))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_an_import_takes_any_float_in_any_order_and_outlives_its_file(path, dtype, order):
    values = np.array([1.5, -2, 0.25], dtype)
    write_control_vector(path, {10: values.copy(), 2: -values}, endianess=order)
    vec = SteeringVector.from_gguf(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert vec == SteeringVector({2: -values, 10: values})


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        ({}, "not a control vector: it has no tensors"),
        ({1: ONES, "01": ONES}, "it has the tensor 'direction.01'"),
        ({-1: ONES}, "it has the tensor 'direction.-1'"),
        ({"1\x1b[2J": ONES}, r"direction.1\\x1b"),
        ({1024: ONES}, "below 1,024"),
        ({1: ONES.astype(np.int8)}, "direction.1 is I8"),
        ({1: np.ones((2, 3), np.float32)}, "shape"),
        ({1: ONES * np.nan}, "NaN"),
        ({1: ONES, 2: ONES[:2]}, "one width"),
    ],
)
def test_wrong_tensors_are_refused(path, directions, message):
    with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
        SteeringVector.from_gguf(write_control_vector(path, directions))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (VECTOR.save, r"SteeringVector\.load"),
        (lambda path: torch.save({}, path), "pickle"),
        (lambda path: path.write_text("<!doctype html>"), "not a GGUF file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
        (lambda path: os.truncate(write_control_vector(path, {1: ONES}), 2**32), "64 MiB.*model"),
        (lambda path: write_control_vector(path, {}, {"tokens": ["a"] * 10_000}), "long.*model"),
    ],
)
def test_a_file_that_is_no_control_vector_is_refused_for_what_it_is(path, write, message):
    write(path)
    with pytest.raises(ValueError, match=message):
        SteeringVector.from_gguf(path)


def test_a_whole_model_is_refused(path, llama, tokenizer):
    with pytest.raises(ValueError, match=r"token_embd.*whole model"):
        SteeringVector.from_gguf(convert(llama, tokenizer, path))


def test_the_other_loaders_point_to_from_gguf(path):
    VECTOR.to_gguf(path)
    for load in (SteeringVector.load, SteeringVector.from_pretrained):
        with pytest.raises(ValueError, match="from_gguf"):
            load(path)
    for load in (SteeringVector.from_gguf, SteeringVector.from_pretrained):
        with pytest.raises(FileNotFoundError, match=r"gone/tone\.gguf"):
            load("gone/tone.gguf")


def test_a_file_cut_off_anywhere_in_its_content_is_called_truncated(path):
    random_vector([1, 2], width=8).to_gguf(path)
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        with pytest.raises(ValueError, match="truncated"):
            SteeringVector.from_gguf(path)


@pytest.mark.parametrize(
    ("before", "good", "bad"),
    [
        (b"counts" + struct.pack("<II", 9, 5), 2, 2**62),  # The length of an array.
        (b"direction.2" + struct.pack("<IQI", 1, 3, 0), 32, 0),  # The offset of a tensor.
    ],
)
def test_a_damaged_length_or_offset_is_not_followed(path, before, good, bad):
    data = write_control_vector(path, {1: ONES, 2: -ONES}, {"counts": [4, 4]}).read_bytes()
    path.write_bytes(data.replace(*(before + struct.pack("<Q", n) for n in (good, bad))))
    with pytest.raises(ValueError, match="damaged"):
        SteeringVector.from_gguf(path)


@settings(max_examples=300)
@given(st.data())
def test_any_damaged_byte_loads_or_is_refused(scratch, data):
    VECTOR.to_gguf(scratch)
    content = bytearray(scratch.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    scratch.write_bytes(content)
    try:
        outcome = repr(SteeringVector.from_gguf(scratch))
    except ValueError as error:
        outcome = str(error)
    assert outcome.startswith(("SteeringVector(", "Cannot load"))
    assert outcome.isprintable()


def test_a_missing_package_names_its_install_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    for call in (VECTOR.to_gguf, SteeringVector.from_gguf):
        with pytest.raises(ImportError, match="pip install gguf"):
            call(path)


@pytest.mark.parametrize("name", DIALS)
def test_the_command_exports_each_shipped_dial_without_its_model(run, monkeypatch, name):
    monkeypatch.delattr("tonesteer._cli.options.load")
    for model, file in shipped_files(name).items():
        for vector, alpha in ((name, -0.5), (file, 1)):
            status, output, _ = run("export", vector, "--model", model, "--alpha", alpha, "--force")
            assert (status, model in output) == (0, True)
            assert holds("vector.gguf", SteeringVector.load(file), alpha)


def test_the_command_needs_no_model_by_default(run, monkeypatch):
    monkeypatch.delattr("tonesteer._cli.options.load")
    random_vector([0, 2]).save("v.safetensors")
    output = run("export", "v.safetensors", "--layers", 2, "--model", "", "--json")[1]
    facts = {"path": "vector.gguf", "alpha": 1, "layers": [2], "width": 32, "model": None}
    assert json.loads(output) == facts
    assert holds("vector.gguf", random_vector([0, 2]).select(2), 1)
    assert "--force" in run("export", "tone", "--model", "")[2]
    assert run("export", "tone", "--model", "", "--force")[0] == 0
    assert holds("vector.gguf", SteeringVector.builtin("tone"), 1)


def test_the_command_makes_a_dial_for_a_model_that_has_none(run, monkeypatch):
    monkeypatch.setattr("tonesteer._calibration.own_dial", lambda *_: random_vector())
    assert run("export", "tone", "-o", "my tone.gguf")[1].endswith("vector 'my tone.gguf'\n")
    assert holds("my tone.gguf", random_vector(), 1)


@pytest.mark.parametrize(
    ("vec", "message"),
    [
        (random_vector([0, 2]), "--layers"),
        (random_vector([2, 4]), "layers 0 to 3"),
        (random_vector(width=64), "64"),
    ],
)
def test_the_command_refuses_what_llama_cpp_would_ignore_on_this_model(run, vec, message):
    vec.save("v.safetensors")
    status, _, errors = run("export", "v.safetensors")
    assert (status, message in errors, Path("vector.gguf").exists()) == (1, True, False)

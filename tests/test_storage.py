import contextlib
import copy
import json
import math
import os
import pickle
import stat
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.toys import toy_model
from tonesteer._residual import find_blocks
from tonesteer._residual.identity import BaseModel, identify
from tonesteer._storage import write_atomically
from tonesteer._vector import Provenance, Settings, SteeringVector, fetch, save_folder

FIXTURE = Path(__file__).parent / "fixtures" / "version-1.safetensors"
SAMPLE = (
    ("embeddings.weight", (0.5, -0.25, 0.125, 1.0, -1.0, 0.75, 0.0, 2.0)),
    ("3.mlp.down_proj.weight", (1.0, 2.0, 3.0, 4.0, -4.0, -3.0, -2.0, -1.0)),
)
BASE = BaseModel("example/model", "llama", 4, SAMPLE)
EVIDENCE = {"positive": {"tone": 1.5}, "negative": {"tone": -0.5}, "alphas": [-1, 0, 1]}
SETTINGS = Settings(-0.5, "reply")
FULL = SteeringVector(
    {1: torch.tensor([1.0, -2.0, 0.1]), 3: torch.tensor([0.0, 0.5, 1e-3])},
    negative={3: torch.tensor([4.0, 5.0, -6.0])},
    poles=("diplomatic", "très sec"),
    provenance=Provenance(BASE, "mean_no_sink", (50, 48), True, EVIDENCE),
)
FIELDS = {
    "version": 1,
    "layers": [1, 3],
    "poles": ["diplomatic", "très sec"],
    "base": {
        "name": "example/model",
        "model_type": "llama",
        "depth": 4,
        "sampled": ["embeddings.weight", "3.mlp.down_proj.weight"],
    },
    "pooling": "mean_no_sink",
    "counts": [50, 48],
    "candidates": True,
    "calibration": EVIDENCE,
    "settings": {"alpha": -0.5, "positions": "reply"},
}
PLACES = [(key,) for key in FIELDS] + [(k, sub) for k in ("base", "settings") for sub in FIELDS[k]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vector.safetensors"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "vector.safetensors"


def changed(place, value):
    fields = copy.deepcopy(FIELDS)
    (fields if len(place) == 1 else fields[place[0]])[place[-1]] = value
    return json.dumps(fields)


def forge(path, description=None, tensors=None):
    """The fixture with another description, or with tensors replaced or, by None, removed."""
    tensors = {k: v for k, v in (load_file(FIXTURE) | (tensors or {})).items() if v is not None}
    save_file(tensors, path, {"tonesteer": description or json.dumps(FIELDS)})
    return path


def test_a_version_1_file_loads_with_every_field():
    assert fetch(FIXTURE) == (FULL, SETTINGS)
    assert SteeringVector.load(FIXTURE) == FULL


def test_the_layout_of_version_1_is_what_gets_written(tmp_path):
    save_folder(FULL, tmp_path, settings=SETTINGS)
    written = tmp_path / "steering_vector.safetensors"
    assert written.read_bytes() == FIXTURE.read_bytes()
    with safe_open(written, "pt") as file:
        assert file.keys() == ["base_weights", "direction.1", "direction.3", "negative.3"]
        assert json.loads(file.metadata()["tonesteer"]) == FIELDS


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_a_reloaded_vector_is_bit_identical(scratch, values):
    direction = torch.tensor(values)
    SteeringVector({7: direction}).save(scratch)
    vec, saved_settings = fetch(scratch)
    assert vec.offsets(1)[7].view(torch.int32).equal(direction.view(torch.int32))
    assert (vec.poles, vec.provenance, saved_settings) == (None, Provenance(), None)


def test_a_loaded_vector_does_not_depend_on_its_file(path):
    FULL.save(path)
    vec = SteeringVector.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert vec == FULL


def test_one_layer_with_its_provenance_takes_under_5500_bytes(path):
    model = toy_model("qwen2", num_hidden_layers=24)
    base = replace(identify(model, find_blocks(model)), name="Qwen/Qwen2.5-0.5B-Instruct")
    origin = Provenance(base, "mean_no_sink", (50, 50))
    directions = {12: torch.randn(896)}
    vec = SteeringVector(directions, negative=directions, poles=FULL.poles, provenance=origin)
    (-2 * copy.deepcopy(vec)).save(path)
    assert path.stat().st_size < 5500
    SteeringVector.load(path).check(model)


def test_a_file_cut_off_anywhere_is_called_truncated(path):
    data = FIXTURE.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=r"vector\.safetensors\. It is truncated"):
            SteeringVector.load(path)


def test_a_pickle_is_never_run(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for write in (lambda: path.write_bytes(pickle.dumps(Trap())), lambda: torch.save(Trap(), path)):
        write()
        with pytest.raises(ValueError, match="pickle"):
            SteeringVector.load(path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: save_file({"w": torch.ones(2)}, path), "not a tonesteer vector"),
        (lambda path: path.write_text("positive,negative\na,b\n"), "not a safetensors file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
        (lambda path: os.truncate(forge(path), 64 * 2**20 + 1), "limit of 64 MiB"),
        (lambda path: forge(path, '{"version": 2}'), "version 2.* Upgrade tonesteer"),
        (lambda path: forge(path, "{"), "not valid JSON"),
        (lambda path: forge(path, "[" * 50_000), "not valid JSON"),
        (lambda path: forge(path, "[]"), "must be a JSON object"),
        (lambda path: forge(path, '{"version": 1}'), "missing or unknown fields"),
        (lambda path: forge(path, " " * 100_001), "limit of 100,000 characters"),
    ],
)
def test_a_file_that_is_no_vector_is_refused_for_what_it_is(path, write, message):
    write(path)
    with pytest.raises(ValueError, match=message):
        SteeringVector.load(path)


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("direction.1", None, r"no tensor for layers \[1\]"),
        ("direction.2", torch.ones(3), "does not explain"),
        ("direction.1", torch.ones(3).half(), "float32"),
        ("direction.1", torch.ones(1, 3), "shape"),
        ("direction.1", torch.full([3], math.nan), "NaN"),
        ("negative.3", torch.full([3], math.inf), "infinite"),
        ("negative.3", torch.ones(1), "one width"),
        ("base_weights", None, "2 rows of 8"),
        ("base_weights", torch.full([2, 8], math.nan), "finite"),
    ],
)
def test_wrong_tensors_are_refused(path, key, tensor, message):
    with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
        SteeringVector.load(forge(path, tensors={key: tensor}))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        *((("base", "name"), name, "a Hub id") for name in ("/a", "../a", "~/a", "a/b/c", "C:\\a")),
        (("base", "name"), "a/b\n", "a Hub id"),
        (("base", "depth"), 3, "block that its base model does not have"),
        (("base", "sampled"), ["x.weight", "3.weight"], "names of weights"),
        (("base", "model_type"), "\x1b[2J", "a short name"),
        (("base", "trust_remote_code"), True, "unknown fields"),
        (("version",), True, "version must be 1"),
        (("layers",), [3, 1], "rising"),
        (("layers",), [-1, 1], "rising"),
        (("poles",), ["same", "same"], "Both poles"),
        (("counts",), [0, 1], "positive whole numbers"),
        (("candidates",), "false", "true or false"),
        (("calibration",), {"rho": [math.nan]}, "finite"),
        (("calibration",), {"a": json.loads("[" * 20 + "]" * 20)}, "16 levels"),
        (("settings", "alpha"), math.inf, "finite"),
        (("settings", "alpha"), 10**400, "finite"),
        (("settings", "positions"), "prompt", '"all" or "reply"'),
    ],
)
def test_a_wrong_field_is_named(path, place, value, message):
    with pytest.raises(ValueError, match=message):
        SteeringVector.load(forge(path, changed(place, value)))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 5) | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


def loads_soundly_or_is_refused(path):
    try:
        vec = SteeringVector.load(path)
    except ValueError as error:
        return str(error).startswith("Cannot load") and str(error).isprintable()
    with contextlib.suppress(ValueError):
        vec.check(toy_model())
    vec.save_pretrained(path.parent)
    return SteeringVector.from_pretrained(path.parent) == vec


@settings(max_examples=300)
@given(st.sampled_from(PLACES), json_values)
def test_any_value_in_any_field_loads_soundly_or_is_refused(scratch, place, value):
    assert loads_soundly_or_is_refused(forge(scratch, changed(place, value)))


@settings(max_examples=300)
@given(st.data())
def test_any_damaged_byte_loads_soundly_or_is_refused(scratch, data):
    content = bytearray(FIXTURE.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    scratch.write_bytes(content)
    assert loads_soundly_or_is_refused(scratch)


@pytest.mark.parametrize(
    ("layer", "width", "base", "message"),
    [
        (0, 2**24, None, "limit of 64 MiB"),
        (1024, 1, None, "below 1024"),
        (0, 1, replace(BASE, name="/home/me/model"), "a Hub id"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(path, layer, width, base, message):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        SteeringVector({layer: torch.ones(width)}, provenance=Provenance(base)).save(path)
    assert path.read_bytes() == b"old"


def test_a_missing_file_or_a_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        SteeringVector.load(path)
    with pytest.raises(IsADirectoryError, match="from_pretrained"):
        SteeringVector.load(path.parent)
    with pytest.raises(OSError, match="it is a folder"):
        FULL.save(path.parent)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        FULL.save(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"old"}


def test_a_new_file_has_ordinary_permissions_and_an_old_one_keeps_its_own(path, tmp_path):
    (tmp_path / "ordinary").touch()
    write_atomically(path, b"one")
    assert path.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    path.chmod(0o640)
    write_atomically(path, b"two")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (0o640, b"two")


def test_saving_makes_folders_and_understands_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    FULL.save("~/new/tone.safetensors")
    assert SteeringVector.load("~/new/tone.safetensors") == FULL
    assert (tmp_path / "new/tone.safetensors").is_file()


def test_saving_over_a_link_leaves_what_it_pointed_at(path, tmp_path):
    # Every file in the Hub's cache is a link to a blob that other revisions share.
    blob = tmp_path / "blob"
    blob.write_bytes(b"old")
    path.symlink_to(blob)
    FULL.save(path)
    assert (SteeringVector.load(path), blob.read_bytes()) == (FULL, b"old")

import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from tests.test_evaluate import PROMPTS, by_bytes, lenient, run, vector
from tests.toys import TEMPLATE, toy_model, toy_tokenizer
from tonesteer._measures import scoring
from tonesteer._measures.checkpoint import SIGNATURE, Checkpoint
from tonesteer._measures.judges import WordListJudge


class Keyed:
    """A scorer whose results may be kept, and which counts the replies that it sees."""

    def __init__(self, function, key="1"):
        self.function, self.checkpoint_key, self.seen = function, key, 0

    def __call__(self, *sides):
        self.seen += len(sides[0])
        return self.function(*sides)


def keyed():
    return {"judge": Keyed(by_bytes), "checks": Keyed(lenient)}


def assert_same(first, second):
    ours, theirs = (x.replies + x.baseline_replies for x in (first, second))
    assert [r.perplexity for r in ours] == pytest.approx([r.perplexity for r in theirs], rel=1e-4)
    assert [replace(r, perplexity=0) for r in ours] == [replace(r, perplexity=0) for r in theirs]


def results(path):
    """How often the file holds each result."""
    lines = [json.loads(x) for x in path.read_bytes().splitlines()[2:] if x.endswith(b"}}}")]
    stages = [stage for line in lines for tagged in line.values() for stage in tagged.items()]
    return sorted((name, key) for name, values in stages for key in values)


def test_a_finished_checkpoint_needs_no_model_judge_or_checker(llama, tokenizer, tmp_path):
    path = tmp_path / "new" / "run.jsonl"
    first = run(llama, tokenizer, checkpoint=path, **keyed())
    again, scorers = toy_model(), keyed()
    again.model.register_forward_pre_hook(lambda *_: pytest.fail("The model ran."))
    second = run(again, toy_tokenizer(), checkpoint=str(path), batch_size=2, **scorers)
    assert second.to_dict() == first.to_dict()
    assert scorers["judge"].seen == scorers["checks"].seen == 0


def test_a_checkpoint_understands_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    Checkpoint.open("~/run.jsonl", {}).add("stage", {"key": 1})
    assert Checkpoint.open(tmp_path / "home" / "run.jsonl", {})["stage"] == {"key": 1}


@pytest.mark.parametrize("do_sample", [False, True])
def test_a_run_cut_in_any_batch_does_only_the_rest(
    llama, tokenizer, tmp_path, monkeypatch, do_sample
):
    monkeypatch.setattr(scoring, "BATCH", 16)
    path = tmp_path / "run.jsonl"
    options = {"checkpoint": path, "batch_size": 7, "do_sample": do_sample, "max_new_tokens": 3}
    whole = run(llama, tokenizer, **options, **keyed())
    lines, expected = path.read_bytes().splitlines(keepends=True), results(path)
    assert len(lines) > 10
    for cut in range(1, len(lines)):
        path.write_bytes(b"".join(lines[:cut]) + lines[cut][: len(lines[cut]) // 2])
        assert_same(run(llama, tokenizer, **options, **keyed()), whole)
        assert results(path) == expected


def test_a_file_cut_at_any_byte_keeps_its_whole_batches(tmp_path):
    path, settings = tmp_path / "run.jsonl", {"a": 1}
    kept, ends = Checkpoint.open(path, settings), {}
    for key in "xy":
        kept.add("stage", {key: 'é\n}}}"'})
        ends[key] = path.stat().st_size
    data = path.read_bytes()
    for size in range(len(SIGNATURE), len(data) + 1):
        path.write_bytes(data[:size])
        Checkpoint.open(path, settings).add("stage", {"z": 1})
        whole = {key: 'é\n}}}"' for key, end in ends.items() if end <= size}
        assert Checkpoint.open(path, settings)["stage"] == whole | {"z": 1}


KILLED = """
import os, signal, sys
from tests.test_evaluate_checkpoint import *

model = toy_model()
def die(*_):
    if b"Steering" in Path(sys.argv[1]).read_bytes():
        os.kill(os.getpid(), signal.SIGKILL)
model.model.register_forward_pre_hook(die)
run(model, toy_tokenizer(), checkpoint=sys.argv[1], batch_size=6, **keyed())
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_process_is_resumed_by_another(llama, tokenizer, tmp_path):
    path = tmp_path / "run.jsonl"
    child = subprocess.run([sys.executable, "-c", KILLED, path], cwd=Path(__file__).parents[1])
    assert child.returncode == -signal.SIGKILL
    assert len(results(path)) == 12 + 6
    assert_same(run(llama, tokenizer, checkpoint=path, **keyed()), run(llama, tokenizer))
    assert len(results(path)) == len(set(results(path)))


def nudged():
    model = toy_model()
    model.model.layers[1].mlp.up_proj.weight.data[3, 7] += 1e-3
    return model


def penalized():
    model = toy_model()
    model.generation_config.repetition_penalty = 1.3
    return model


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model weights", lambda: {"model": nudged()}),
        ("dtype .was float32, now bfloat16", lambda: {"model": toy_model().to(torch.bfloat16)}),
        ("model configuration", lambda: {"model": toy_model(rms_norm_eps=0.1)}),
        ("generation defaults", lambda: {"model": penalized()}),
        ("tokenizer", lambda: {"tokenizer": toy_tokenizer(chat_template=TEMPLATE + " ")}),
        ("vector", lambda: {"vec": vector(seed=1)}),
        ("prompts", lambda: {"prompts": PROMPTS[::-1]}),
        ("alphas", lambda: {"alphas": [-1, 2]}),
        ("baseline", lambda: {"baseline": {-1: "Be curt.", 1: "Be nice."}}),
        ("positions", lambda: {"positions": "reply"}),
        ("seed", lambda: {"seed": 1}),
        ("max_new_tokens .was 6, now 7", lambda: {"max_new_tokens": 7}),
        ("do_sample .was unset", lambda: {"do_sample": True}),
    ],
)
def test_other_settings_are_refused_by_name(llama, tokenizer, tmp_path, name, change):
    options = {"model": llama, "tokenizer": tokenizer, "checkpoint": tmp_path / "run.jsonl"}
    run(**options)
    before = options["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match=f"other settings: .*{name}"):
        run(**options | change())
    assert options["checkpoint"].read_bytes() == before


def test_switching_off_an_adapter_is_another_model(llama, tokenizer, tmp_path):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(llama, peft.LoraConfig(init_lora_weights=False))
    run(model, tokenizer, checkpoint=tmp_path / "run.jsonl")
    with model.disable_adapter(), pytest.raises(ValueError, match="model weights"):
        run(model, tokenizer, checkpoint=tmp_path / "run.jsonl")


def test_one_judges_scores_are_never_taken_for_anothers(llama, tokenizer, tmp_path):
    def constant(score):
        return lambda texts: [score] * len(texts)

    path = tmp_path / "run.jsonl"
    judges = [constant(1), constant(2), Keyed(constant(3), "a"), Keyed(constant(4), "b")]
    for score, judge in enumerate(judges, 1):
        assert {r.score for r in run(llama, tokenizer, checkpoint=path, judge=judge).replies} == {
            score
        }
    size = len(results(path))
    run(llama, tokenizer, checkpoint=path, judge=WordListJudge(["a"], ["b"]))
    assert len(results(path)) > size
    assert len(results(path)) == len(set(results(path)))


@pytest.mark.parametrize("data", [b"x", b"my notes\n" * 9, b'{"rho": 1}\n', b"\xff\x00" * 99])
def test_a_foreign_file_is_left_alone(llama, tokenizer, tmp_path, data):
    (tmp_path / "mine").write_bytes(data)
    with pytest.raises(FileExistsError, match="not a checkpoint"):
        run(llama, tokenizer, checkpoint=tmp_path / "mine")
    assert (tmp_path / "mine").read_bytes() == data


def test_a_run_that_saved_nothing_does_not_hold_the_path(llama, tokenizer, tmp_path):
    path = tmp_path / "run.jsonl"
    path.touch()
    with pytest.raises(ValueError, match="temprature"):
        run(llama, tokenizer, checkpoint=path, temprature=0.5)
    assert_same(run(llama, tokenizer, checkpoint=path), run(llama, tokenizer))


def test_runs_that_start_together_on_one_path_do_not_mix(tmp_path):
    first, second = (Checkpoint.open(tmp_path / "run.jsonl", {"run": n}) for n in (1, 2))
    second.add("stage", {"x": 2})
    first.add("stage", {"x": 1, "y": 1})
    assert Checkpoint.open(tmp_path / "run.jsonl", {"run": 2})["stage"] == {"x": 2}


def test_a_setting_that_cannot_be_recorded_is_refused(llama, tokenizer, tmp_path):
    with pytest.raises(TypeError, match="cannot record logits_processor"):
        run(llama, tokenizer, checkpoint=tmp_path / "run", logits_processor=[lambda _, x: x])
    assert not list(tmp_path.iterdir())

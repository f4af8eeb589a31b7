import json
import subprocess
import sys

import pytest
import torch

from tests.toys import toy_model, toy_tokenizer
from tonesteer import ContrastiveExtractor, SteeredModel, SteeringVector, load_pairs, sweep
from tonesteer._calibration import dials
from tonesteer._measures.checks import check_text


@pytest.fixture
def vec(llama, tokenizer, tmp_path):
    made = ContrastiveExtractor(llama, tokenizer).extract(
        ["Yes, please."], ["No."], poles=("a", "b")
    )
    made.save(tmp_path / "v.safetensors")
    return made


def test_help_imports_nothing_heavy():
    code = (
        "import atexit, sys; from tonesteer._cli import main; sys.argv = ['tonesteer', '--help'];"
        "atexit.register(lambda: print({'torch', 'transformers', 'numpy'} & set(sys.modules)));"
        "main()"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "compare" in output
    assert output.endswith("set()\n")


def test_extract_saves_what_the_library_makes(run, llama, tokenizer):
    status, output, _ = run("extract", "tone", "--layers", "1,-1", "--pooling", "last", "--json")
    assert (status, json.loads(output)["layers"]) == (0, [1, 3])
    extractor = ContrastiveExtractor(llama, tokenizer, [1, 3], pooling="last")
    expected = extractor.extract(*load_pairs("tone"), poles=("diplomatic", "blunt"))
    assert SteeringVector.load("vector.safetensors") == expected


def test_extract_reads_columns_named_for_the_poles(run, tmp_path):
    (tmp_path / "pairs.csv").write_text("Cold;Warm\nNo.;Sorry, no.\n")
    status, _, errors = run("extract", "pairs.csv")
    assert (status, "--poles" in errors) == (1, True)
    assert run("extract", "pairs.csv", "--poles", "warm", "cold")[0] == 0
    assert SteeringVector.load("vector.safetensors").poles == ("warm", "cold")


def test_an_existing_file_is_replaced_only_when_asked(run, vec):
    assert "--force" in run("extract", "tone", "-o", "v.safetensors")[2]
    assert SteeringVector.load("v.safetensors") == vec
    assert run("extract", "tone", "-o", "v.safetensors", "--force")[0] == 0
    assert SteeringVector.load("v.safetensors") != vec


def test_compare_prints_the_sweep(run, vec, llama, tokenizer):
    arguments = ["Hi", "--vector", "v.safetensors", "--alphas", "-1,2", "--max-new-tokens", 20]
    expected = sweep(llama, tokenizer, vec, ["Hi"], [-1, 2], max_new_tokens=20)
    printed = json.loads(run("compare", *arguments, "--json")[1])
    assert [(r["alpha"], r["text"]) for r in printed] == [(r.alpha, r.text) for r in expected]
    table = run("compare", *arguments)[1]
    assert "-1.00 b" in table
    assert "+2.00 a" in table


def test_a_reply_stays_text_in_the_terminal(run, vec, monkeypatch):
    monkeypatch.setattr("tonesteer._sweep.replies._decode", lambda *_: "[red]a[/red] \x1b[2J :cat:")
    output = run("compare", "Hi", "--vector", "v.safetensors", "--max-new-tokens", 1)[1]
    assert r"[red]a[/red] \x1b[2J :cat:" in output


def test_compare_makes_a_dial_for_another_model_once(run, vec, monkeypatch, tmp_path):
    made = []
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr(dials, "make_dial", lambda model, tokenizer, name: made.append(name) or vec)
    results = [run("compare", "Hi", "--max-new-tokens", 2, "--json")[:2] for _ in range(2)]
    assert (made, results[0][0], results[0]) == (["tone"], 0, results[1])


def test_compare_works_on_a_model_with_no_chat_template(run, tmp_path):
    toy_model("gpt2").save_pretrained(tmp_path / "base")
    toy_tokenizer(chat_template=None).save_pretrained(tmp_path / "base")
    status, output, _ = run("compare", "Hi", "--model", "base", "--max-new-tokens", 2, "--json")
    assert (status, len(json.loads(output))) == (0, 5)


def test_instructions_are_extracted_at_every_layer_and_calibrated(run, monkeypatch):
    monkeypatch.setattr("tonesteer._calibration.instructions.check_text", lambda *_: frozenset())
    monkeypatch.setattr(
        "tonesteer._calibration.calibrate", lambda m, t, vec: vec.select(vec.layers[-1])
    )
    status, output, _ = run(
        "extract", "--poles", "a", "b", "--instructions", "Be a.", "Be b.", "--json"
    )
    assert (status, json.loads(output)["layers"], json.loads(output)["poles"]) == (
        0,
        [3],
        ["a", "b"],
    )


def test_diagnose_prints_saves_and_plots(run, tmp_path):
    status, output, _ = run("diagnose", "tone", "-o", "r.json", "--plot", "r.png", "--json")
    assert (status, json.loads(output)) == (0, json.loads((tmp_path / "r.json").read_text()))
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def no_classifier(monkeypatch):
    def innocent(texts, claims, **_):
        return [torch.tensor([-9.0]) for _ in texts]

    monkeypatch.setattr("tonesteer._measures.checks.failures.log_odds", innocent)


def test_evaluate_writes_its_page_and_resumes(run, vec, tmp_path, no_classifier):
    (tmp_path / "prompts.txt").write_text("Hi\nWhy?\n")
    arguments = ["v.safetensors", "--prompts", "prompts.txt", "--judge", "words", "--json"]
    arguments += ["--checkpoint", "run.jsonl", "--max-new-tokens", 3, "--alphas"]
    status, output, _ = run("evaluate", *arguments, "-1,1", "--html", "page.html")
    assert (status, len(json.loads(output)["replies"])) == (0, 6)
    assert "<svg" in (tmp_path / "page.html").read_text()
    assert run("evaluate", *arguments, "-1,1")[1] == output
    assert "other settings" in run("evaluate", *arguments, "-2,2")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tone", "--judge", "language-model"], "needs --judge-model"),
        (["v.safetensors", "--judge-endpoint", "nowhere"], "needs --judge language-model"),
        (["bare.safetensors"], "no poles"),
    ],
)
def test_evaluate_checks_its_judge_before_loading_a_model(
    run, vec, monkeypatch, arguments, message
):
    monkeypatch.delattr("tonesteer._cli.options.load")
    SteeringVector(vec.offsets(1)).save("bare.safetensors")
    assert message in run("evaluate", *arguments)[2]


def test_calibrate_saves_nothing_for_a_vector_with_no_effect(run, vec, tmp_path, no_classifier):
    status, _, errors = run("calibrate", "v.safetensors", "--judge", "words", "--max-new-tokens", 2)
    assert (status, "no usable effect" in errors) == (1, True)
    assert not (tmp_path / "dial.safetensors").exists()


def test_push_uploads_a_wrapper_with_its_strength(run, vec, llama, hub):
    SteeredModel(llama, vec, 0.25).save_pretrained("saved")
    status, output, _ = run("push", "saved", "me/tone", "--subfolder", "x", "--json")
    assert (status, "me/tone" in json.loads(output)["url"]) == (0, True)
    loaded = SteeredModel.from_pretrained("me/tone", subfolder="x", model=llama)
    assert (loaded.vector, loaded.alpha) == (vec, 0.25)
    loaded.alpha = -1
    loaded.push_to_hub("me/other")
    assert SteeredModel.from_pretrained("me/other", model=llama).alpha == -1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", " "], "blank"),
        (["compare", "Hi", "--alphas", "1,x"], "--alphas"),
        (["compare", "Hi", "--alphas", "nan"], "--alphas"),
        (["compare", "Hi", "--device", "toaster"], "no device 'toaster'"),
        (["compare", "Hi", "--model", "./nowhere"], "no folder"),
        (["compare", "Hi", "--model", "me/nothing"], "me/nothing"),
        (["compare", "Hi", "--vector", "gone.safetensors"], "gone.safetensors"),
        (["extract"], "either pairs"),
        (["extract", "gone.csv"], "gone.csv"),
        (["extract", "tone", "--layers", "9"], "no layer 9"),
        (["extract", "tone", "-o", "no/folder.safetensors"], "Cannot write"),
        (["extract", "--instructions", "a", "b"], "--poles"),
        (["diagnose", "tone", "--plot", "r.doc"], "--plot"),
        (["diagnose", "tone", "--plot", "r.png", "-o", "r.png"], "one path"),
        (["push", "me/tone", "me/copy"], "There is no me/tone"),
    ],
)
def test_an_error_is_a_message_and_a_nonzero_exit(run, hub, arguments, message):
    status, output, errors = run(*arguments)
    assert (status > 0, output) == (True, "")
    assert message in errors
    assert "Traceback" not in errors


@pytest.mark.pretrained
def test_the_main_job_goes_from_blunt_to_diplomatic_without_loops():
    from tonesteer import WordListJudge

    prompt = "Can you refund last week's fee?"
    command = [sys.executable, "-m", "tonesteer", "compare", prompt, "--json"]
    replies = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    texts = [reply["text"] for reply in replies]
    scores = WordListJudge.builtin("tone")(texts)
    assert len(set(texts)) == 5
    assert scores[0] < scores[2] < scores[4]
    assert not any(check_text(prompt, text) for text in texts)

import csv
import json
from pathlib import Path

import pytest

from tests.test_respond import VEC, classify
from tonesteer._measures.checks import failures
from tonesteer._pairs import Case, load_cases
from tonesteer._respond import desk, meaning

CASES = [
    Case("Why, café?", ("It is shut.", "It costs $1,200."), 0.5, "007"),
    Case("Hi", ("NA",), 1),
]
FILES = {
    "plain.csv": "id,prompt,facts,alpha\n"
    '007,"Why, café?","It is shut.\nIt costs $1,200.",.5\n,Hi,NA,\n',
    "excel.csv": "\ufeffCases\r\n\r\nID;Message;Facts;Alpha;Notes\r\n"
    '007;Why, café?;"- It is shut.\r\n\r\n- It costs $1,200.";0,5;x\r\n;;;;\r\n;Hi;NA;;\r\n',
    "columns.tsv": "id\tquestion\tFact 2\tFact 1\talpha\n"
    "007\tWhy, café?\tIt costs $1,200.\tIt is shut.\t+0.5\n\tHi\t\tNA\n",
    "lines.jsonl": '{"id": "007", "prompt": "Why, café?", "alpha": 0.5, "facts": '
    '["It is shut.", "It costs $1,200."]}\n{"prompt": "Hi", "facts": "NA"}\n',
}


@pytest.mark.parametrize("name", FILES)
def test_cases_read_alike_however_they_are_saved(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert load_cases(tmp_path / name, 1) == CASES


def test_one_json_object_is_one_case(tmp_path):
    (tmp_path / "one.json").write_text('{"prompt": "Hi", "facts": ["A.", "B."]}')
    assert load_cases(tmp_path / "one.json", 1) == [Case("Hi", ("A.", "B."), 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt,answer\nHi,No.\n", "need a 'facts' column"),
        ("prompt,message,facts\nHi,Ho,No.\n", "just one"),
        ("prompt,facts\n", "no rows"),
        ("prompt,facts\nHi,No.\nHo,\n", "line 3: 'facts' holds no facts"),
        ("prompt,facts\nHi,It costs $1,200.\n", "more cells than expected"),
        ("prompt,facts,fact b\nHi,No.,Never.\n", "'fact b', which would not be read"),
        ("prompt,facts,alpha\nHi,No.,warm\n", "line 2: 'alpha' is 'warm'"),
        ("prompt,facts\nHi,\"['No.', 'Never.']\"\n", "turned into text"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_cases(tmp_path / "cases.csv", 1)


@pytest.fixture
def respond(run, monkeypatch):
    VEC.save("v.safetensors")
    monkeypatch.setattr(meaning, "log_odds", classify)
    monkeypatch.setattr(failures, "log_odds", classify)
    return lambda *arguments: run("respond", "--vector", "v.safetensors", *arguments)


def save_cases(*cases):
    Path("cases.json").write_text(json.dumps([{"prompt": p, "facts": [f]} for p, f in cases]))


def test_one_message_prints_the_reply_alone(respond):
    arguments = "Why?", "--fact", "It is shut", "--fact", "It opens at 9.", "--alpha", "-1"
    code, out, err = respond(*arguments)
    assert (code, out) == (0, "It is shut. It opens at 9.\n")
    assert "Strength +0.00, asked for -1.00" in err
    assert json.loads(respond(*arguments, "--json")[1])["reply"] == out.strip()


def test_one_message_with_no_reply_prints_only_the_reason(respond):
    code, out, err = respond("Why?", "--fact", "No no no no no no no.")
    assert (code, out) == (1, "")
    assert "fail these: loop" in err


def test_failed_cases_are_recorded_and_only_they_are_redone(respond, monkeypatch):
    save_cases(("Why?", "It is shut."), ("How?", "No no no no no no no."), ("Oh " * 400, "Yes."))
    code, _, err = respond("--cases", "cases.json", "-o", "out.jsonl")
    good, looping, long = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (code, good["reply"], good["error"], looping["reply"]) == (1, "It is shut.", None, None)
    assert "loop" in looping["error"]
    assert "context" in long["error"]
    assert "case 2: " in err

    asked, answer = [], desk.Desk.answer
    monkeypatch.setattr(desk.Desk, "answer", lambda s, r: asked.extend(r) or answer(s, r))
    save_cases(("Why?", "It is shut."), ("How?", "It is not possible."))
    assert "exists" in respond("--cases", "cases.json", "-o", "out.jsonl")[2]
    assert respond("--cases", "cases.json", "-o", "out.jsonl", "--force")[0] == 0
    assert [request.message for request in asked] == ["How?"]
    assert not Path("out.jsonl.checkpoint").exists()


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(respond):
    save_cases(("=SUM(A1)\x1b[2J", "-5 is the café's balance.\u202e"), ("@home", "+1 is fine."))
    assert respond("--cases", "cases.json", "-o", "out.csv", "--alpha", "-1")[0] == 0
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["prompt"], first["alpha"]) == ("'=SUM(A1)\\x1b[2J", "-1.0")
    assert first["reply"] == "'-5 is the café's balance.\\u202e"
    assert (second["prompt"], second["facts"]) == ("'@home", "'+1 is fine.")
    assert "balance.\\u202e\n" in respond("--cases", "cases.json")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Why?"], "with its facts"),
        (["Why?", "--cases", "cases.json"], "--cases FILE alone"),
        (["--cases", "cases.json", "--alpha", "nan"], "--alpha must be"),
        (["--cases", "cases.json", "-o", "cases.json", "--force"], "path of their own"),
        (["--cases", "cases.json", "-o", "out.xlsx"], ".csv, .json or .jsonl"),
        (["--cases", "cases.json", "--checkpoint", "v.safetensors"], "not a checkpoint"),
    ],
)
def test_a_bad_command_is_refused_and_changes_no_file(respond, arguments, message):
    save_cases(("Why?", "It is shut."))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, out, err = respond(*arguments)
    assert (code, out) == (1, "")
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before

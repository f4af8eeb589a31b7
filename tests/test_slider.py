"""The slider's server. The page has its own tests, in a browser."""

import ast
import asyncio
import base64
import gc
import json
import runpy
import socket
import sys
import threading
import tomllib
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
import torch
from huggingface_hub import SpaceCard
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

pytest.importorskip("gradio")

import httpx

from tests.test_respond import classifier as classifier
from tests.toys import toy_model
from tonesteer import (
    ContrastiveExtractor,
    Failure,
    NoReplyError,
    Response,
    SteeringVector,
    load_pairs,
    sweep,
)
from tonesteer._defaults import DEFAULT_MODEL, DIALS
from tonesteer._measures.entailment import DEFAULT_CLASSIFIER
from tonesteer._slider import Studio, files, serve, server, studio, views
from tonesteer._slider.lane import Lane
from tonesteer._slider.snippet import snippets
from tonesteer._slider.studio import STOPS
from tonesteer._sweep import Reply
from tonesteer._vector import Provenance
from tonesteer._vector.shipped import shipped_files

ROOT = Path(__file__).parents[1]
VEC = SteeringVector({1: torch.linspace(-2, 2, 32)}, poles=("up", "down"))
DIAL = files.pack(VEC)
FACTS = ["Your $8,000 loan was denied.", "Try again in 90 days."]
PAIRS = "down,up\nNo.,Yes please.\nGo away.,Do come in.\n"
TOKENS = 12


def score(text):
    return sum(map(ord, text)) % 97 / 10


def flag_loops(prompts, replies):
    return [frozenset({Failure.LOOP} if "again again" in reply else ()) for reply in replies]


def ignore(view):
    pass


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@contextmanager
def stand_ins():
    """A cheap judge and checks. Afterwards, no later test meets what Gradio leaves behind."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as leaks:

        def closed_later(make):
            return lambda *arguments: leaks.enter_context(closing(make(*arguments)))

        patch.setattr("gradio.helpers.open", closed_later(open), raising=False)
        patch.setattr(asyncio, "new_event_loop", closed_later(asyncio.new_event_loop))
        patch.setattr(studio, "EntailmentJudge", lambda *_, **__: lambda t: list(map(score, t)))
        patch.setattr(studio, "check_replies", flag_loops)
        for name in ("__init__", "__iter__", "__exit__", "update", "close"):
            patch.setattr(tqdm, name, getattr(tqdm, name))
        yield


def toy_studio(folder):
    loaded = (auto.from_pretrained(folder) for auto in (AutoModelForCausalLM, AutoTokenizer))
    return Studio(*loaded, {"toy": VEC}, TOKENS)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def toy(folder):
    with stand_ins():
        yield toy_studio(folder)


@pytest.fixture
def client(toy):
    with serve(toy, port=free_port()) as url, httpx.Client(base_url=url, timeout=60) as client:
        yield client


def events(client, call):
    address = f"gradio_api/queue/data?session_hash={call.json()['event_id']}"
    with client.stream("GET", address) as stream:
        yield from (json.loads(line[5:]) for line in stream.iter_lines() if line)


def test_each_stop_has_the_reply_of_its_strength_and_its_shift_from_the_unsteered(toy):
    shown = []
    stops = toy.write(DIAL, "Hello.", " \n", shown.append)["stops"]
    alone = [
        sweep(toy.model, toy.tokenizer, VEC, ["Hello."], [alpha], max_new_tokens=TOKENS)[0].text
        for alpha in STOPS
    ]
    texts = [text.rstrip("\ufffd").strip() for text in alone]
    assert [stop["text"] for stop in stops] == texts
    assert len(set(texts)) > 2
    assert [stop["shift"] for stop in stops] == [score(t) - score(texts[4]) for t in texts]
    drafts = [stop for view in shown if view["status"] == "Writing" for stop in view["stops"]]
    assert len(drafts) >= TOKENS * len(STOPS)
    assert not any(stop.get("passed") for stop in drafts)


def test_with_facts_no_text_is_shown_until_it_has_passed(toy):
    shown = []
    final = toy.write(DIAL, "Can I get the loan?", "\r\n\r\n".join(FACTS), shown.append)
    assert all(stop["passed"] == "Keeps the facts" for stop in final["stops"])
    for view in [*shown, final]:
        for stop in view["stops"]:
            assert bool(stop["text"]) == ("passed" in stop) == (" ".join(FACTS) in stop["text"])
    assert [alpha for alpha, s in zip(STOPS, shown[-1]["stops"], strict=True) if s["text"]] == [
        *(-1, 0, 1)
    ]


def test_facts_that_fail_the_checks_give_no_reply_and_say_why(toy):
    stops = toy.write(DIAL, "Hello.", "Try again again.", ignore)["stops"]
    assert {(s["text"], *s["failures"], s.get("passed")) for s in stops} == {
        ("", "Repeats itself", None)
    }


def test_a_reply_that_fell_short_of_its_strength_says_so():
    notes = [views.response_view(Response("No.", 1.0, reached))["note"] for reached in (1, 0.5, 0)]
    assert notes[0] == ""
    assert "written at +0.5" in notes[1]
    assert "facts as given" in notes[2]


def test_every_failure_has_words():
    view = views.reply_view(Reply("Hi", 1, "Ho", True, ()), list(Failure))
    assert len(set(view["failures"])) == len(Failure)
    assert not view["passed"]
    assert "passed" not in views.response_view(NoReplyError([Failure.LOOP]))


@pytest.mark.parametrize("name", DIALS)
def test_a_shipped_dial_has_a_curve_from_end_to_end(name):
    for path in shipped_files(name).values():
        vec = SteeringVector.load(path)
        view = views.dial_view(name, vec)
        first, *_, last = curve = view["calibration"]["curve"]
        assert (first["alpha"], last["alpha"]) == (-1, 1)
        assert first["shift"] < 0 < last["shift"]
        assert last["shift"] == vec.provenance.calibration["positive"]["curve"][-1]["effect"]
        assert [point["shift"] for point in curve if point["alpha"] == 0] == [0]
        assert view["countsWords"] == (name == "brevity")
        assert files.unpack(view["file"]) == vec


@pytest.mark.parametrize("evidence", [None, {"rho": 1}, {"unsteered_failed": 0, "negative": [1]}])
def test_a_vector_with_no_poles_and_no_curve_still_slides(toy, evidence):
    vec = SteeringVector(VEC.offsets(1), provenance=Provenance(calibration=evidence))
    view = views.dial_view("bare", vec)
    assert (view["calibration"], view["fileName"]) == (None, "dial.safetensors")
    assert not any("shift" in stop for stop in toy.write(view["file"], "Hi", "", ignore)["stops"])


def test_a_dial_of_length_is_measured_in_words(toy, monkeypatch):
    def longer(model, tokenizer, vec, prompts, alphas, **_):
        return [Reply("Hi", alpha, "word " * int(10 - 4 * alpha), True, ()) for alpha in alphas]

    monkeypatch.setattr(studio, "sweep", longer)
    stops = toy.write(files.pack(SteeringVector.builtin("brevity")), "Hi", "", ignore)["stops"]
    assert [stop["shift"] for stop in stops] == list(range(-4, 5))


@pytest.mark.parametrize("facts", ["", "It's \"{0}\" \\ done.\nIt costs '''5'''."])
def test_the_snippet_runs_and_prints_the_reply(toy, facts, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tonesteer._measures.checks.failures.log_odds", _no_abuse)
    monkeypatch.chdir(tmp_path)
    stop = toy.write(DIAL, 'Say """{name}"""\\\n\'now\'', facts, ignore)["stops"][1]
    Path(files.file_name(VEC)).write_bytes(base64.b64decode(DIAL))
    exec(stop["snippet"], {})
    assert capsys.readouterr().out.strip().rstrip("\ufffd") == stop["text"] != ""


def _no_abuse(texts, claim, **_):
    return [torch.tensor([-9.0]) for _ in texts]


SNIPPET_MODEL = toy_model()


@settings(max_examples=25)
@given(st.text(), st.lists(st.text(), max_size=2), st.text(min_size=1, max_size=20), st.booleans())
def test_any_text_is_a_literal_in_the_snippet(message, facts, pole, strict):
    vec = SteeringVector(VEC.offsets(1), poles=(f"a{pole}", "b"))
    [code] = snippets(SNIPPET_MODEL, vec, message, facts, [0.5], max_new_tokens=9, strict=strict)
    values = {
        ast.unparse(n.targets[0]): n.value for n in ast.parse(code).body if "targets" in n._fields
    }
    assert ast.literal_eval(values["message"]) == message
    assert (ast.literal_eval(values["facts"]) if facts else []) == facts
    assert ("strict=False" in code.splitlines()[-2]) != strict


@pytest.mark.pretrained
def test_the_snippet_of_a_shipped_dial_needs_no_download(smol):
    tone = SteeringVector.builtin("tone", smol[0])
    ours, other = (
        snippets(smol[0], vec, "Hi", [], [1.0], max_new_tokens=9, strict=True)[0]
        for vec in (files.unpack(files.pack(tone)), 0.5 * tone)
    )
    assert "SteeringVector.builtin('tone', model)" in ours
    assert "SteeringVector.load('diplomatic-blunt.safetensors')" in other


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pairs.csv", PAIRS),
        ("my <pairs> (2).CSV", "\ufeff" + PAIRS.replace("\n", "\r\n")),
        ("tone", PAIRS),
        ("p.json", '{"positive": ["Yes please.", "Do come in."], "negative": ["No.", "Go away."]}'),
    ],
)
def test_an_upload_gives_the_vector_of_its_pairs_whatever_its_name(toy, name, text):
    made = toy.make(("up", "down"), "file", name, encoded(text), False, ignore)["dial"]
    pairs = ["Yes please.", "Do come in."], ["No.", "Go away."]
    expected = ContrastiveExtractor(toy.model, toy.tokenizer).extract(*pairs, poles=VEC.poles)
    assert files.unpack(made["file"]) == expected


def test_a_name_is_never_read_as_a_path(toy, tmp_path):
    (pairs := tmp_path / "pairs.csv").write_text(PAIRS)
    VEC.save(dial := tmp_path / "dial.safetensors")
    with pytest.raises(ValueError, match="is empty"):
        toy.make(("up", "down"), "file", str(pairs), "", False, ignore)
    assert pairs.read_text() == PAIRS
    for name in (str(dial), "tone"):
        with pytest.raises(ValueError, match=r"Cannot load the dial|padding|base64"):
            toy.write(name, "Hello.", "", ignore)


def test_an_error_names_the_visitors_file_and_no_path_of_the_servers():
    with pytest.raises(ValueError, match=r"^'mine\.csv' has the columns \['a', 'b'\]"):
        files.read_upload(load_pairs, "mine.csv", encoded("a,b\n1,2\n"))
    with pytest.raises(ValueError, match="1,000,001 bytes; the limit"):
        files.read_upload(load_pairs, "big.csv", encoded("a" * 1_000_001))


@pytest.mark.parametrize(
    ("message", "facts", "error"),
    [
        (" ", "", "The message is blank"),
        ("a" * 2001, "", "2,001 characters; the limit is 2,000"),
        ("a" * 600, "", "past the model's context"),
        ("a" * 600, "No.", "past the model's context"),
        ("Hi", "No.\n" * 21, "too many facts"),
    ],
    ids=["blank", "long", "context", "context with facts", "facts"],
)
def test_bad_input_is_refused_in_words(toy, message, facts, error):
    with pytest.raises(ValueError, match=error):
        toy.write(DIAL, message, facts, ignore)


def test_a_dial_is_made_from_two_sentences_and_calibrated_if_asked(toy, monkeypatch):
    asked = []

    def pairs(model, tokenizer, *sentences):
        asked.append(sentences)
        return ["Yes please."], ["No."]

    monkeypatch.setattr(studio, "pairs_from_instructions", pairs)
    monkeypatch.setattr(studio, "calibrate", lambda _, __, vec, **___: vec.select([0, 3]))
    made = [toy.make(VEC.poles, "sentences", "Up.", "Down.", ends, ignore) for ends in (0, 1)]
    assert [files.unpack(view["dial"]["file"]).layers for view in made] == [[2], [0, 3]]
    assert asked == [("Up.", "Down.")] * 2


def test_a_job_stops_when_its_visitor_leaves_and_stops_no_other(toy):
    ended = threading.Event()

    def endless(show):
        try:
            while True:
                show(toy.make(VEC.poles, "file", "p.csv", encoded(PAIRS), False, ignore))
        finally:
            ended.set()

    def write(show):
        return toy.write(DIAL, "Hello.", "", show)

    alone = write(ignore), toy.make(VEC.poles, "file", "p.csv", encoded(PAIRS), False, ignore)
    making, writing = Lane(toy.model), Lane(toy.model)
    try:
        stream = making.stream(endless)
        next(filter(None, stream))
        assert (list(writing.stream(write))[-1], next(filter(None, stream))) == alone
        stream.close()
        assert ended.wait(60)
        assert list(making.stream(write))[-1] == alone[0]
    finally:
        making.close()
        writing.close()
    assert not toy.model.get_input_embeddings()._forward_pre_hooks


def test_only_the_page_and_its_two_calls_are_served(client):
    assert "tonesteer" in client.get("").text
    assert client.get("settings.json").json()["dials"][0]["file"] == DIAL
    assert client.get("", headers={"Host": "slider.invalid"}).status_code == 400
    for path in ("config", "gradio_api/info", "gradio_api/file=pairs.csv", "monitoring", "door.py"):
        assert client.get(path).status_code == 404
    for path in ("gradio_api/upload", "gradio_api/queue/join", "gradio_api/run/write"):
        assert client.post(path).status_code == 405

    def call(**body):
        return client.post("gradio_api/call/write", json=body)

    file = {"path": "pairs.csv", "meta": {"_type": "gradio.FileData"}}
    assert call(data=[DIAL, file, ""]).status_code == 400
    assert call(data=[DIAL, "Hi", ""], session_hash="mine").status_code == 400
    assert client.post("gradio_api/call/write", content=b"\xff{").status_code == 400
    assert call(data=[DIAL, "a" * server.MAX_REQUEST_BYTES, ""]).status_code == 413
    *_, last, _ = events(client, call(data=[DIAL, " ", ""]))
    assert last["output"]["data"] == [{"error": "The message is blank. Type one."}]


def test_a_full_queue_refuses_at_once(client, monkeypatch):
    gate = threading.Event()
    monkeypatch.setattr(studio, "unpack", lambda _: gate.wait(60) and int("stop"))
    try:
        statuses = [
            client.post("gradio_api/call/write", json={"data": ["", "Hi", ""]}).status_code
            for _ in range(server.MAX_WAITING + 2)
        ]
    finally:
        gate.set()
    assert statuses[: server.MAX_WAITING] == [200] * server.MAX_WAITING
    assert statuses[-1] == 503


def test_the_command_stays_private_whatever_the_environment_says(toy, run, monkeypatch):
    import gradio

    for name in ("SHARE", "ANALYTICS_ENABLED", "SSR_MODE", "MCP_SERVER"):
        monkeypatch.setenv(f"GRADIO_{name}", "True")
    monkeypatch.setenv("GRADIO_SERVER_NAME", "localhost")
    outward, launched = [], []
    for name in (
        "networking.setup_tunnel",
        "analytics.version_check",
        "analytics._do_analytics_request",
    ):
        monkeypatch.setattr(f"gradio.{name}", lambda *_, name=name, **__: outward.append(name))
    launch = gradio.Blocks.launch
    monkeypatch.setattr(
        gradio.Blocks, "launch", lambda b, **o: launched.append(b) or launch(b, **o)
    )

    class Interrupting:
        def sleep(seconds):
            assert launched[0].server.config.host == "127.0.0.1"
            raise KeyboardInterrupt

    monkeypatch.setattr("tonesteer._cli.sliding.time", Interrupting)
    VEC.save("toy.safetensors")
    port = free_port()
    status, output, _ = run("slider", "--vector", "toy.safetensors", "--port", port, "--json")
    assert (status, json.loads(output)) == (0, {"url": f"http://127.0.0.1:{port}/"})
    assert not outward
    assert not launched[0].is_running


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Gradio drops the socket that it tried.
def test_a_busy_port_or_an_unusable_vector_stops_the_command(toy, run, request):
    request.addfinalizer(gc.collect)
    VEC.save("toy.safetensors")
    SteeringVector({1: torch.ones(7)}).save("narrow.safetensors")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, errors = run("slider", "--vector", "toy.safetensors", "--port", port)
        assert (status, f"Cannot listen on 127.0.0.1:{port}" in errors) == (1, True)
        status, _, errors = run("slider", "--vector", "narrow.safetensors", "--port", port)
        assert (status, "Cannot listen" in errors) == (1, False)


def test_without_gradio_the_command_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    for name in ("tonesteer._slider", "tonesteer._slider.server"):
        monkeypatch.delitem(sys.modules, name)
    status, _, errors = run("slider")
    assert (status, 'pip install "gradio' in errors) == (1, True)


@pytest.mark.parametrize("on_the_hub", [False, True])
def test_the_space_runs_the_command_and_opens_up_only_on_the_hub(on_the_hub, monkeypatch):
    commands = []
    monkeypatch.setattr("tonesteer._cli.main", lambda: commands.append(sys.argv[1:]))
    monkeypatch.setattr(sys, "argv", ["app.py"])
    monkeypatch.delenv("SPACE_ID", raising=False)
    if on_the_hub:
        monkeypatch.setenv("SPACE_ID", "me/tone-slider")
    runpy.run_path(str(ROOT / "examples/space/app.py"))
    assert [(words[0], "0.0.0.0" in words) for words in commands] == [("slider", on_the_hub)]


def test_the_space_installs_what_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needed = project["dependencies"] + project["optional-dependencies"]["slider"]
    [gradio] = [Requirement(line) for line in needed if line.startswith("gradio")]
    listed = (ROOT / "examples/space/requirements.txt").read_text("utf-8").splitlines()
    assert {line for line in needed if not line.startswith("gradio")} <= set(listed)
    card = SpaceCard((ROOT / "examples/space/README.md").read_text("utf-8")).data
    assert card.sdk_version in gradio.specifier
    assert card.python_version in Requirement(f"python{project['requires-python']}").specifier
    assert card.models == [DEFAULT_MODEL, DEFAULT_CLASSIFIER]

import re
import runpy

import pytest
import torch
from huggingface_hub import ModelCard, constants
from markdown_it import MarkdownIt
from transformers import AutoModelForCausalLM

from tests.hub_server import TOKEN, RefusalError
from tests.test_storage import FIXTURE, FULL, SETTINGS
from tests.toys import TEMPLATE, toy_tokenizer
from tonesteer._residual import find_blocks
from tonesteer._residual.identity import identify
from tonesteer._vector import Provenance, Settings, SteeringVector, fetch, push, save_folder

FILE, CARD = "steering_vector.safetensors", "README.md"
OTHER = SteeringVector({2: torch.ones(5)}, poles=("formal", "casual"))


@pytest.fixture(autouse=True)
def isolated(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refuse(hub, status, code="", only=""):
    def before(method, path):
        if only in path:
            raise RefusalError(status, code, "Not today")

    hub.before = before


def snippet(card):
    (code,) = (t.content for t in MarkdownIt().parse(card) if t.info == "python")
    return code


def test_a_push_is_one_commit_that_pulls_back_equal(hub):
    url = push(FULL, "tone", settings=SETTINGS, commit_message="First dial")
    repo = hub.repos["me/tone"]
    assert url == f"{hub.url}/me/tone"
    assert repo.messages == ["initial commit", "First dial"]
    assert repo.files().keys() == {".gitattributes", FILE, CARD}
    assert repo.files()[FILE] == FIXTURE.read_bytes()
    assert fetch("me/tone") == (FULL, SETTINGS)
    OTHER.push_to_hub("me/tone")
    assert SteeringVector.from_pretrained("me/tone") == OTHER


def test_a_revision_and_a_subfolder_hold_vectors_of_their_own(hub):
    FULL.push_to_hub("me/tone")
    first = hub.repos["me/tone"].sha("main")
    for vec in (FULL, OTHER):
        url = vec.push_to_hub("me/tone", revision="try/2", subfolder="./a b/c/")
    assert url == f"{hub.url}/me/tone/tree/try%2F2/a%20b/c"
    assert hub.repos["me/tone"].sha("main") == first
    assert SteeringVector.from_pretrained("me/tone", revision="try/2", subfolder="a b/c") == OTHER
    assert SteeringVector.from_pretrained("me/tone", revision=first) == FULL


def test_a_private_vector_needs_a_token_and_stays_private(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    for private in (True, None, False):
        FULL.push_to_hub("me/tone", private=private, token=TOKEN)
    with pytest.raises(FileNotFoundError, match="private, run `hf auth login`"):
        SteeringVector.from_pretrained("me/tone")
    assert SteeringVector.from_pretrained("me/tone", token=TOKEN) == FULL


def test_a_private_push_to_a_public_repository_uploads_nothing(hub):
    repo = hub.create("me/tone")
    with pytest.raises(ValueError, match="me/tone is public"):
        FULL.push_to_hub("me/tone", private=True, revision="draft")
    assert (list(repo.branches), repo.messages) == (["main"], ["initial commit"])


@pytest.fixture(params=["folder", "hub", "branch"])
def place(request, hub, tmp_path):
    """Functions that save a vector, read its card and replace its card."""
    if request.param == "folder":
        card = tmp_path / "tone" / CARD
        return lambda vec: vec.save_pretrained("tone"), card.read_bytes, card.write_bytes
    branch, inside = ("main", "") if request.param == "hub" else ("draft", "inner/")
    return (
        lambda vec: vec.push_to_hub("me/tone", revision=branch, subfolder=inside),
        lambda: hub.repos["me/tone"].files(branch)[inside + CARD],
        lambda data: hub.repos["me/tone"].commit({inside + CARD: data}, branch),
    )


def test_an_unedited_card_is_refreshed_even_after_an_editor_saved_it(place):
    save, read, write = place
    save(FULL)
    original = read()
    save(OTHER)
    assert b"formal" in read()
    write(b"\xef\xbb\xbf" + read().replace(b"\n", b"\r\n").rstrip())
    save(FULL)
    assert read() == original


@pytest.mark.parametrize(
    "edit",
    [
        lambda card: card + b"My notes.\n",
        lambda card: card.rstrip() + b" My notes.",
        lambda card: card.replace(b"tags:", b"license: mit\ntags:"),
        lambda card: "Caf\xe9".encode("latin-1"),
    ],
)
def test_an_edited_card_is_kept(place, edit):
    save, read, write = place
    save(FULL)
    write(edited := edit(read()))
    save(OTHER)
    assert read() == edited


def test_an_edit_made_during_a_push_is_not_lost(hub):
    FULL.push_to_hub("me/tone")
    repo = hub.repos["me/tone"]
    hub.before = lambda method, path: "preupload" in path and repo.commit({CARD: b"Mine"})
    with pytest.raises(OSError, match="meanwhile"):
        OTHER.push_to_hub("me/tone")
    assert repo.files()[CARD] == b"Mine"


def test_a_card_that_cannot_be_read_is_not_overwritten(hub):
    repo = hub.create("me/tone", {CARD: b"Mine"})
    refuse(hub, 500, only=CARD)
    with pytest.raises(ConnectionError):
        FULL.push_to_hub("me/tone")
    assert repo.messages == ["initial commit"]


def test_a_card_states_what_is_known_and_no_local_path(tmp_path):
    FULL.save_pretrained(tmp_path / "secret")
    card = ModelCard.load(tmp_path / "secret" / CARD)
    assert (card.data.library_name, card.data.base_model) == ("tonesteer", "example/model")
    assert card.data.base_model_relation == "adapter"
    for fact in ("50 positive and 48 negative", "`mean_no_sink`", '"tone": 1.5', "## Limits"):
        assert fact in card.text
    assert "secret" not in card.content
    OTHER.save_pretrained("bare")
    bare = (tmp_path / "bare" / CARD).read_text()
    assert not re.search("base_model|Calibration|Examples|None", bare)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>",
        "[link](https://example.com) {name} $$x$$",
        "`` a ` <b>b</b> `",
        "a\n\n```python\nimport os\n```\n# Title",
        "a\n---\nlicense: mit\r\u2028\x1b[2J",
    ],
)
def test_a_users_text_stays_text_in_the_card(hub, text):
    def card_with(text):
        origin = Provenance(calibration={text: text})
        vec = SteeringVector({0: torch.ones(2)}, poles=(text, "plain"), provenance=origin)
        vec.push_to_hub("me/tone", revision=text)
        card = ModelCard(hub.repos["me/tone"].files(text)[CARD].decode())
        tokens = MarkdownIt().parse(card.text)
        shape = [(t.type, [child.type for child in t.children or ()]) for t in tokens]
        return card.data.to_dict(), shape, snippet(card.text).replace(repr(text), "TEXT")

    assert card_with(text) == card_with("ordinary")


@pytest.mark.parametrize(
    ("options", "template", "candidates"),
    [
        ({}, TEMPLATE, False),
        ({"revision": "v2", "subfolder": "it's", "settings": Settings(-2.0, "reply")}, None, False),
        (None, TEMPLATE, True),
    ],
)
def test_the_snippet_in_a_card_runs(hub, llama, tmp_path, capsys, options, template, candidates):
    llama.save_pretrained("weights")
    toy_tokenizer(chat_template=template).save_pretrained("weights")
    hub.create("org/toy", {f.name: f.read_bytes() for f in (tmp_path / "weights").iterdir()})
    model = AutoModelForCausalLM.from_pretrained("org/toy")
    origin = Provenance(identify(model, find_blocks(model)), candidates=candidates)
    vec = SteeringVector({1: torch.ones(32), 2: torch.ones(32)}, provenance=origin)
    if options is None:
        vec.save_pretrained(".")
        card = (tmp_path / CARD).read_bytes()
    else:
        push(vec, "me/tone", **options)
        files = hub.repos["me/tone"].files(options.get("revision", "main"))
        (card,) = (data for name, data in files.items() if name.endswith(CARD))
    (tmp_path / "snippet.py").write_text(snippet(card.decode()))
    assert runpy.run_path("snippet.py")["vec"] == (vec.select(2) if candidates else vec)
    assert capsys.readouterr().out.strip()


def test_a_local_path_comes_before_the_hub(hub, tmp_path):
    hub.create("me/tone", {FILE: FIXTURE.read_bytes()})
    save_folder(OTHER, "me/tone", settings=SETTINGS)
    assert fetch("me/tone") == fetch(f"me/tone/{FILE}") == (OTHER, SETTINGS)
    assert SteeringVector.from_pretrained(tmp_path / "me", subfolder="tone") == OTHER
    with pytest.raises(FileNotFoundError, match=f"folder me has no {FILE}"):
        SteeringVector.from_pretrained("me")
    with pytest.raises(ValueError, match="no revisions"):
        SteeringVector.from_pretrained("me/tone", revision="v1")
    with pytest.raises(ValueError, match="no subfolders"):
        SteeringVector.from_pretrained(FIXTURE, subfolder="inner")
    assert not hub.requests


@pytest.mark.parametrize("name", ["", "tone", "./a/b", "a/b/c", "out/tone.safetensors"])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, name):
    with pytest.raises(FileNotFoundError, match="no file or folder"):
        SteeringVector.from_pretrained(name)
    assert not hub.requests


@pytest.mark.parametrize(
    ("repo_id", "options", "message"),
    [
        ("./tone", {}, "not a Hub id"),
        ("me/tone", {"subfolder": "../up"}, "relative path"),
        ("me/tone", {"subfolder": "/root"}, "relative path"),
        ("me/tone", {"settings": Settings(float("nan"), "all")}, "finite"),
    ],
)
def test_a_bad_push_makes_no_repository(hub, repo_id, options, message):
    with pytest.raises(ValueError, match=message):
        push(FULL, repo_id, **options)
    assert not hub.requests


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("me/typo", {}, FileNotFoundError, "no such repository"),
        ("me/tone", {"revision": "v9"}, FileNotFoundError, "no revision 'v9'"),
        ("me/tone", {"subfolder": "x"}, FileNotFoundError, f"no x/{FILE}"),
        ("me/tone", {"token": "hf_wrong"}, PermissionError, r"refused access \(401\)"),
        ("me/tone", {}, ValueError, "Cannot load me/tone. It is truncated"),
    ],
)
def test_a_failed_pull_names_its_cause(hub, name, options, error, message):
    hub.create("me/tone", {FILE: FIXTURE.read_bytes()[:-1]})
    with pytest.raises(error, match=message):
        SteeringVector.from_pretrained(name, **options)


@pytest.mark.parametrize(("repo_id", "token"), [("me/tone", False), ("them/tone", None)])
def test_an_unauthorised_push_says_how_to_log_in(repo_id, token):
    with pytest.raises(PermissionError, match="hf auth login"):
        FULL.push_to_hub(repo_id, token=token)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(403, "GatedRepo", "gated"), (403, "", "refused access"), (429, "", "Not today")],
)
def test_a_refusal_is_passed_on(hub, status, code, message):
    refuse(hub, status, code)
    with pytest.raises(OSError, match=message):
        SteeringVector.from_pretrained("me/tone")


@pytest.mark.parametrize("how", ["stopped", "failing", "offline"])
def test_without_the_hub_only_a_cached_vector_loads(hub, monkeypatch, how):
    FULL.push_to_hub("me/tone")
    SteeringVector.from_pretrained("me/tone")
    if how == "stopped":
        hub.stop()
    elif how == "failing":
        refuse(hub, 503)
    else:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert SteeringVector.from_pretrained("me/tone") == FULL
    with pytest.raises(ConnectionError, match="down or cannot be reached"):
        SteeringVector.from_pretrained("me/other")
    with pytest.raises(ConnectionError, match="down or cannot be reached"):
        FULL.push_to_hub("me/tone")


def test_an_oversized_file_is_refused_before_it_is_downloaded(hub, monkeypatch):
    monkeypatch.setattr("tonesteer._storage.file.MAX_BYTES", 100)
    hub.create("me/tone", {FILE: FIXTURE.read_bytes()})
    with pytest.raises(ValueError, match="over the limit"):
        SteeringVector.from_pretrained("me/tone")
    assert {method for method, _ in hub.requests} == {"HEAD"}

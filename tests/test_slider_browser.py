"""The slider's page in headless Chromium, on a toy model."""

import os
import threading
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

pytest.importorskip("gradio")
pytest.importorskip("playwright")

from playwright.sync_api import expect

from benchmarks.screenshot import CHROMIUM, chromium
from tests.test_slider import FACTS, PAIRS, TOKENS, VEC, free_port, score, stand_ins, toy_studio
from tonesteer import Response, SteeringVector, sweep
from tonesteer._display import progress
from tonesteer._slider import serve, studio
from tonesteer._slider.studio import STOPS
from tonesteer._sweep import Reply

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium"),
]
expect.set_options(timeout=30_000)

MARKUP = '<img src=x onerror="alert(1)"> **b** ${1} &amp;'


@pytest.fixture(scope="module")
def toy(folder):
    return toy_studio(folder)


@pytest.fixture(scope="module")
def site(toy):
    with stand_ins(), serve(toy, port=free_port()) as url, chromium() as browser:
        yield url, browser


@pytest.fixture
def visit(site):
    """Open the page as a new visitor. Every request must go to the slider, and nothing break."""
    url, browser = site
    pages, faults = [], []

    def open_page(**options):
        page = browser.new_page(**options)
        pages.append(page)
        page.sent = []
        page.on("request", lambda request: page.sent.append(request.url))
        # The page's own policy would block another host, and say so here.
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.goto(url)
        expect(page.locator("#write")).to_be_enabled()
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert not faults
    assert {urlsplit(sent).netloc for page in pages for sent in page.sent} == {urlsplit(url).netloc}
    assert urlsplit(url).hostname == "127.0.0.1"


@pytest.fixture
def gate():
    """Holds a stand-in until the test has looked at the page."""
    event = threading.Event()
    yield event
    event.set()


def write(page, message, facts=""):
    page.fill("#message", message)
    page.fill("#facts", facts)
    page.click("#write")


def finished(page, job="write"):
    expect(page.locator(f"#{job}-job progress")).to_be_hidden()
    return page.inner_text(f"#{job}-job")


def reply(page, alpha=None):
    if alpha is not None:
        page.locator("#strength").fill(f"{alpha:g}")
    return page.text_content("#steered .text")


def expected(toy, message, vec=VEC):
    replies = sweep(toy.model, toy.tokenizer, vec, [message], STOPS, max_new_tokens=TOKENS)
    return {each.alpha: each.text.rstrip("\ufffd").strip() for each in replies}


def upload(page, name="pairs.csv", text=PAIRS, poles=VEC.poles, calibrate=False):
    page.locator("#maker").evaluate("maker => { maker.open = true }")
    page.check("[value=file]")
    page.fill("#positive-name", poles[0])
    page.fill("#negative-name", poles[1])
    page.set_checked("#calibrate", calibrate)
    page.set_input_files("#pairs", {"name": name, "mimeType": "text/csv", "buffer": text.encode()})
    page.click("#start")


def test_dragging_shows_each_stop_and_asks_the_server_nothing(visit, toy):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    write(page, "Hello.")
    assert finished(page) == ""
    texts, sent = expected(toy, "Hello."), len(page.sent)
    for alpha, column in zip(STOPS, page.locator("#bars div").all(), strict=True):
        # The thumb is dragged to beneath each bar in turn.
        bar, track = column.bounding_box(), page.locator("#strength").bounding_box()
        page.mouse.move(bar["x"] + bar["width"] / 2, track["y"] + track["height"] / 2)
        if alpha == -1:
            page.mouse.down()
        assert (reply(page), page.text_content("#unsteered .text")) == (texts[alpha], texts[0])
        assert f"[{alpha}]" in page.inner_text("#snippet")
    page.mouse.up()
    shift = score(texts[1]) - score(texts[0])
    assert page.inner_text("#shift") == f"{abs(shift):.1f} towards {VEC.poles[shift < 0]}"
    page.click("#copy")
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#snippet")
    assert len(page.sent) == sent


def test_replies_stream_in_as_text_and_are_checked_at_the_end(visit, gate, monkeypatch):
    def slow(model, tokenizer, vec, prompts, alphas, on_text, **_):
        on_text([f"{MARKUP} {alpha}" for alpha in alphas])
        gate.wait(60)
        return [Reply("", a, MARKUP + " again" * (1 + (a < 0)), a < 0, ()) for a in alphas]

    monkeypatch.setattr(studio, "sweep", slow)
    page = visit()
    write(page, MARKUP)
    expect(page.locator("#steered .text")).to_have_text(f"{MARKUP} 1.0")
    assert reply(page, -0.5) == f"{MARKUP} -0.5"
    expect(page.locator("#steered li")).to_have_text(["Not checked"])
    gate.set()
    expect(page.locator("#steered li")).to_have_text(["Repeats itself"])
    expect(page.locator("#unsteered li")).to_have_text(["Passed the checks", "Cut short"])
    assert finished(page) == ""
    assert page.locator("main img").count() == 0


def test_only_a_reply_written_for_these_facts_is_said_to_keep_them(visit, monkeypatch):
    def copy_facts(model, tokenizer, vec, cases, **_):
        return [Response(" ".join(facts), alpha, 0) for _, alpha, facts in cases]

    monkeypatch.setattr(studio, "respond_all", copy_facts)
    page = visit()
    write(page, "Can I get the loan?")
    finished(page)
    page.fill("#facts", "\n".join(FACTS))
    expect(page.locator("#stale")).to_be_visible()
    assert "Keeps the facts" not in page.inner_text("#replies")
    page.click("#write")
    assert finished(page) == ""
    expect(page.locator("#stale")).to_be_hidden()
    assert " ".join(FACTS) in reply(page)
    expect(page.locator("#replies li")).to_have_text(["Keeps the facts"] * 2)
    write(page, "a" * 2001, FACTS[0])
    assert "the limit is 2,000" in finished(page)
    assert (reply(page), page.locator("#replies li").count()) == ("", 0)


def test_two_visitors_at_once_share_no_text_strength_or_dial(visit, toy, gate, monkeypatch):
    def calibrate(model, tokenizer, vec, **_):
        with progress("Calibrating", 4, "step") as bar:
            bar.update()
            gate.wait(60)
        evidence = SteeringVector.builtin("tone").provenance.calibration
        origin = replace(vec.provenance, candidates=False, calibration=evidence)
        return SteeringVector(vec.select(1).offsets(3), poles=vec.poles, provenance=origin)

    monkeypatch.setattr(studio, "calibrate", calibrate)
    maker, other = visit(), visit()
    upload(maker, calibrate=True)
    expect(maker.locator("#make-job progress")).to_have_attribute("value", "0.25")
    write(maker, "Mine.")
    write(other, "Theirs.")
    assert (finished(maker), finished(other), other.text_content("#make-job span")) == ("",) * 3
    assert reply(maker, -1) == expected(toy, "Mine.")[-1]
    assert reply(other) == expected(toy, "Theirs.")[1]

    gate.set()
    assert finished(maker, "make").startswith("Ready")
    assert finished(maker) == ""
    assert maker.locator("#curve circle").count() > 2
    with maker.expect_download() as download:
        maker.click("#download")
    assert download.value.suggested_filename in maker.inner_text("#snippet")
    made = SteeringVector.load(download.value.path())
    assert made.calibrated
    assert reply(maker) == expected(toy, "Mine.", made)[-1] != expected(toy, "Mine.")[-1]

    for page in (maker, other):
        page.reload()
    expect(maker.locator("option")).to_have_text(["toy: down to up", "yours: down to up"])
    expect(other.locator("option")).to_have_text(["toy: down to up"])


def test_a_visitor_sees_the_queue_and_stop_frees_it(visit, toy, monkeypatch):
    def endless(model, tokenizer, vec, prompts, alphas, **options):
        while prompts == ["Forever."]:
            sweep(model, tokenizer, vec, prompts, alphas, **options)
        return sweep(model, tokenizer, vec, prompts, alphas, **options)

    monkeypatch.setattr(studio, "sweep", endless)
    first, second = visit(), visit()
    write(first, "Forever.")
    expect(first.locator("#write-job span")).to_have_text("Writing…")
    write(second, "Hello.")
    expect(second.locator("#write-job span")).to_have_text("Number 1 in the queue…")
    first.click("#write-job button")
    assert (finished(first), finished(second)) == ("Stopped.", "")
    assert reply(second) == expected(toy, "Hello.")[1]


def test_names_stay_text_and_nothing_overflows_a_phone(visit):
    page = visit(viewport={"width": 360, "height": 740}, color_scheme="dark")
    status = page.locator("#make-job span")
    upload(page, f"{MARKUP}.csv", "a,b\n1,2\n")
    expect(status).to_contain_text(f"'{MARKUP}.csv' has the columns")
    upload(page, "big.csv", "a" * 1_000_001)
    expect(status).to_contain_text("big.csv is over the limit")
    upload(page, text=PAIRS.replace("down,up", "negative,positive"), poles=(MARKUP, "w" * 100))
    expect(status).to_contain_text("Ready")
    write(page, "w" * 200)
    assert finished(page) == ""
    assert page.text_content("#positive") == MARKUP
    assert "no calibration curve" in page.inner_text("#evidence")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

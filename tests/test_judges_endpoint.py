import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tonesteer._measures.judges import LanguageModelJudge

POLES = ("warm", "cold")
KEY = "made-up-key-for-tests"


def completion(content):
    return 200, json.dumps({"choices": [{"message": {"content": content}}]})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        if not self.server.answers:
            self.server.finished.wait()
            return
        status, text = self.server.answers.pop(0)
        self.send_response(status)
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """A loopback API that gives its `answers` in turn, and hangs when it has none."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.requests, server.answers, server.finished = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_each_distinct_text_is_sent_once_and_alone(server):
    server.answers += [completion("5"), completion(" **2**\n"), completion("Rating: 1.")]
    judge = LanguageModelJudge(POLES, "rater", endpoint=server.url + "/", api_key=KEY + "\n")
    assert judge(["text B", "text A", "text C", "text A"]) == [2, 5, 1, 5]
    assert len(server.requests) == 3
    path, authorization, body = server.requests[0]
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert json.loads(body)["model"] == "rater"
    assert b"text A" in body
    assert b"text B" not in body
    assert repr(judge) == f"LanguageModelJudge({POLES}, 'rater', endpoint='{server.url}')"


def test_no_key_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.answers.append(completion("3"))
    LanguageModelJudge(POLES, "rater", endpoint=server.url)(["a"])
    assert server.requests[0][1] is None


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        *(
            (completion(content), ValueError, "not a rating")
            for content in ("", "0", "10", "-3", "3.5", "2 or 4", "I can't rate 1 text.", KEY)
        ),
        (completion(None), ValueError, "not a chat completion"),
        ((200, f"<html>{KEY}"), ValueError, "not a chat completion"),
        ((200, '{"choices": []}'), ValueError, "not a chat completion"),
        ((401, f"Wrong key {KEY[:12]}***"), OSError, "401. Check api_key"),
        ((404, f"No such model for {KEY}"), OSError, "404. It said 'No such model"),
        *(((status, ""), OSError, "not followed") for status in (301, 302, 303, 307, 308)),
    ],
)
def test_a_bad_answer_is_an_error_without_the_key(server, answer, error, message):
    server.answers += [answer, completion("3")]
    with pytest.raises(error, match=message) as caught:
        LanguageModelJudge(POLES, "rater", endpoint=server.url, api_key=KEY)(["a"])
    assert KEY[:12] not in "".join(traceback.format_exception(caught.value))
    assert len(server.requests) == 1


def test_a_silent_server_times_out(server):
    with pytest.raises(OSError, match="timed out"):
        LanguageModelJudge(POLES, "rater", endpoint=server.url, timeout=0.1)(["a"])


def test_answers_before_a_failure_are_not_asked_for_again(server):
    server.answers += [completion("1"), (429, "Slow down."), completion("2")]
    judge = LanguageModelJudge(POLES, "rater", endpoint=server.url)
    with pytest.raises(OSError, match="429"):
        judge(["a", "b"])
    assert judge(["a", "b"]) == [1, 2]


def test_unsafe_settings_are_refused_without_echoing_them(server):
    for settings, message in [
        ({"endpoint": server.url.removeprefix("http://")}, "must be a URL"),
        ({"endpoint": server.url.replace("//", f"//me:{KEY}@")}, "pass the key as api_key"),
        ({"endpoint": f"{server.url}?key={KEY}"}, "pass the key as api_key"),
        ({"endpoint": server.url, "api_key": f"{KEY}\nmore"}, "line break"),
        ({"endpoint": server.url, "timeout": 0}, "positive number"),
    ]:
        with pytest.raises(ValueError, match=message) as caught:
            LanguageModelJudge(POLES, "rater", **settings)
        assert KEY not in str(caught.value)

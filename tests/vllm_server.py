"""A real `vllm serve` on loopback, and the official `openai` client."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from tests.vllm_support import STRENGTHS, TOLERANCE, tokens, toy_subject, xargs

pytestmark = pytest.mark.vllm
CHAT = [{"role": "user", "content": "My parcel is late."}]
GREEDY = {"model": "toy", "temperature": 0}
# The least that each route needs.
BODIES = {
    "/v1/chat/completions": {"messages": CHAT, "max_tokens": 16},
    "/v1/chat/completions/batch": {"messages": [CHAT], "max_tokens": 16},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 16},
    "/v1/responses": {"input": CHAT, "max_output_tokens": 16},
    "/v1/messages": {"messages": CHAT, "max_tokens": 16},
    "/invocations": {"messages": CHAT, "max_tokens": 16},
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_subject(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def web(toy, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --served-model-name toy --dtype float32 --enforce-eager "
        "--block-size 32 --max-num-batched-tokens 256 --kv-cache-memory-bytes 64M "
        "--enable-prompt-tokens-details --api-key key --enable-scale-out"
    )
    command = [Path(sys.executable).with_name("vllm"), "serve", toy.name, *options.split()]
    variables = os.environ | {"TONESTEER_VECTORS": toy.variable, "HF_HUB_OFFLINE": "1"}
    # For a quick start: no process apart for the worker, and no compiled sampler.
    variables |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "TORCHDYNAMO_DISABLE": "1"}
    log = tmp_path_factory.mktemp("server") / "log"
    headers = {"Authorization": "Bearer key"}
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=variables, stdout=output, stderr=output) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as web,
    ):
        try:
            deadline = time.monotonic() + 600
            while not healthy(web):
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            yield web
        finally:
            server.terminate()


def healthy(web):
    try:
        return web.get("/health").is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def client(web):
    with openai.OpenAI(base_url=f"{web.base_url}/v1", api_key="key", max_retries=0) as client:
        yield client


def extra(strengths, **more):
    return {"vllm_xargs": xargs(strengths), "return_token_ids": True, "ignore_eos": True} | more


def complete(client, strengths, prompt, **more):
    body = extra(strengths, **more)
    return client.completions.create(
        **GREEDY, prompt=prompt, max_tokens=6, logprobs=0, extra_body=body
    )


@pytest.mark.parametrize("strengths", STRENGTHS, ids=str)
def test_chat_has_the_logprobs_of_steer(client, toy, strengths):
    reply = client.chat.completions.create(
        model="toy",
        messages=CHAT,
        max_tokens=8,
        n=2,
        seed=0,
        logprobs=True,
        extra_body=extra(strengths),
    )
    assert len(reply.choices) == 2
    for choice in reply.choices:
        logprobs = [token.logprob for token in choice.logprobs.content]
        toy.check(strengths, reply.prompt_token_ids, choice.token_ids, logprobs)


def test_a_stream_has_the_logprobs_of_steer(client, toy):
    prompt, strengths = tokens(9), {"tone": -0.6}
    stream = client.completions.create(
        **GREEDY, prompt=prompt, max_tokens=8, logprobs=0, stream=True, extra_body=extra(strengths)
    )
    pieces = [chunk.choices[0] for chunk in stream]
    reply = [token for piece in pieces for token in piece.token_ids]
    toy.check(
        strengths, prompt, reply, [p for piece in pieces for p in piece.logprobs.token_logprobs]
    )


def test_200_requests_at_mixed_strengths_each_agree_with_their_solo_result(client, toy):
    # Half have a strength of their own, and half can reuse each other's prefixes.
    strengths = [{"tone": i / 100 - 1} if i % 2 else STRENGTHS[i // 2 % 6] for i in range(200)]
    prompts = [tokens(320) + tokens(1 + i % 7, i + 1) for i in range(200)]
    with ThreadPoolExecutor(32) as pool:
        crowd = list(pool.map(lambda *request: complete(client, *request), strengths, prompts))
    assert sum(reply.usage.prompt_tokens_details.cached_tokens >= 320 for reply in crowd) >= 80
    for i, (each, prompt, reply) in enumerate(zip(strengths, prompts, crowd, strict=True)):
        solo = complete(client, each, prompt, cache_salt=f"solo {i}")
        assert solo.usage.prompt_tokens_details.cached_tokens == 0
        together, alone = reply.choices[0], solo.choices[0]
        logprobs = together.logprobs.token_logprobs
        assert together.token_ids == alone.token_ids
        assert logprobs == pytest.approx(alone.logprobs.token_logprobs, abs=TOLERANCE)
        if i % 9 == 0:
            toy.check(each, prompt, together.token_ids, logprobs)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tonesteer.other": 1}, "no dial 'tonesteer.other'"),
        ({"tonesteer.tone": 1.01}, "past its calibrated ends"),
        ({"tonesteer.tone": float("nan")}, "finite"),
        ({"tonesteer.raw": float("-inf")}, "finite"),
        ({"tonesteer.raw": 1e30}, "overflow"),
        ({"tonesteer.tone": "0.5"}, "must be a number"),
        ({"tonesteer.tone": True}, "must be a number"),
    ],
    ids=str,
)
def test_a_bad_strength_gets_400_and_the_engine_carries_on(web, client, arguments, message, stream):
    for route, body in BODIES.items():
        text = json.dumps(GREEDY | body | {"vllm_xargs": arguments, "stream": stream})
        reply = web.post(route, content=text, headers={"Content-Type": "application/json"})
        assert (reply.status_code, message in reply.text) == (400, True), (route, reply.text)
    assert complete(client, {"tone": 1}, "Hello").usage.completion_tokens == 6


def test_every_route_that_takes_strengths_steers(web):
    from tonesteer._vllm.routes import STEERED_ROUTES

    def text(route, strengths):
        reply = web.post(route, json=GREEDY | BODIES[route] | {"vllm_xargs": xargs(strengths)})
        found = reply.raise_for_status().json()
        found = (found.get("choices") or found.get("output") or [found])[0]
        found = found.get("message", found).get("content", found.get("text"))
        return found if isinstance(found, str) else found[0]["text"]

    assert set(STEERED_ROUTES) == set(BODIES)
    for route in BODIES:
        assert text(route, {}) == text(route, {"tone": 0}) != text(route, {"tone": -1}), route


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/v1/completions", {"prompt": "Hello", "use_beam_search": True}, "beam search"),
        ("/v1/chat/completions", {"messages": CHAT, "use_beam_search": True}, "beam search"),
        ("/v1/completions", {"prompt": "Hello", "tonesteer.tone": 1}, "belongs in vllm_xargs"),
        (
            "/generative_scoring",
            {"query": "a", "items": ["b"], "label_token_ids": [5]},
            "cannot steer",
        ),
    ],
)
def test_a_strength_that_would_be_dropped_gets_400(web, route, body, message):
    reply = web.post(route, json=GREEDY | body | {"vllm_xargs": {"tonesteer.tone": 1}})
    assert (reply.status_code, message in reply.text) == (400, True), reply.text


def test_the_route_for_tokens_takes_extra_args(web, toy):
    def post(strengths, **more):
        params = {"max_tokens": 6, "temperature": 0, "logprobs": 1, "extra_args": xargs(strengths)}
        body = {"model": "toy", "token_ids": tokens(9), "sampling_params": params} | more
        return web.post("/inference/v1/generate", json=body)

    assert post({"tone": 2}, stream=True).status_code == 400
    choice = post({"tone": 1}).raise_for_status().json()["choices"][0]
    logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
    toy.check({"tone": 1}, tokens(9), choice["token_ids"], logprobs)


def test_the_rest_of_the_server_is_as_it_was(web):
    beams = {"prompt": "Hello", "use_beam_search": True, "n": 2, "max_tokens": 2}
    assert web.post("/v1/completions", json=GREEDY | beams).status_code == 200
    assert web.get("/v1/models", headers={"Content-Type": "application/json"}).status_code == 200
    for text in "", "{", "[1]":
        reply = web.post(
            "/v1/completions", content=text, headers={"Content-Type": "application/json"}
        )
        assert reply.status_code == 400


def test_the_names_of_dials_are_told_only_to_those_with_the_key(web):
    body = GREEDY | {"prompt": "Hello", "vllm_xargs": {"tonesteer.other": 1}}
    assert web.post("/v1/completions", json=body, headers={"Authorization": ""}).status_code == 401

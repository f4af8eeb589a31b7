"""tonesteer beside steering-vectors, on the same work in one run: `make speed`."""

import argparse
import time
from statistics import median

import torch
from steering_vectors import SteeringVector as PeerVector
from steering_vectors import train_steering_vector

from benchmarks.recording import SMOL, record
from tonesteer import ContrastiveExtractor, load_pairs, load_prompts, steer, sweep
from tonesteer._residual import load_model

PEER_BATCH = 32
ALPHAS = [-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1]
SYSTEM = (
    "You answer customers of a bank and its online shop. Keep to the facts in the account, give "
    "amounts and dates exactly, and never promise anything that the policy does not allow."
)


def race(ours, theirs, rounds):
    """Median seconds. The two take turns, so that both meet the same machine."""
    times = {"tonesteer": [], "steering-vectors": []}
    for _ in range(rounds):
        for taken, work in zip(times.values(), (ours, theirs), strict=True):
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return {name: median(taken) for name, taken in times.items()} | {"rounds": rounds}


def extraction(model, tokenizer, layer, positive, negative, rounds):
    def as_text(example):
        plain = isinstance(example, str)
        return example if plain else tokenizer.apply_chat_template(example, tokenize=False)

    samples = [(as_text(a), as_text(b)) for a, b in zip(positive, negative, strict=True)]
    return race(
        lambda: ContrastiveExtractor(model, tokenizer, layer).extract(positive, negative),
        lambda: train_steering_vector(model, tokenizer, samples, [layer], batch_size=PEER_BATCH),
        rounds,
    )


def sweeping(model, tokenizer, vec, prompts, rounds, **generation):
    peer = PeerVector({i: offset.to(model.dtype) for i, offset in vec.offsets(1).items()})
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    inputs = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")

    def loop():
        for alpha in ALPHAS:
            with peer.apply(model, multiplier=alpha):
                model.generate(**inputs.to(model.device), do_sample=False, **generation)

    return race(lambda: sweep(model, tokenizer, vec, prompts, ALPHAS, **generation), loop, rounds)


def entering(model, vec):
    """Median microseconds to enter and leave `steer`."""
    times = []
    for _ in range(2000):
        start = time.perf_counter()
        with steer(model, vec, 0.5):
            pass
        times.append(time.perf_counter() - start)
    return 1e6 * median(times)


def conversations(replies):
    questions = load_prompts("support")
    return [
        [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": question},
            {"role": "assistant", "content": reply},
        ]
        for question, reply in zip(questions, replies, strict=False)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL["360M"])
    name = parser.parse_args().model
    model, tokenizer = load_model(name)
    layer = model.config.num_hidden_layers // 2
    subject, tone, prompts = (model, tokenizer), load_pairs("tone"), load_prompts("support")
    vec = ContrastiveExtractor(*subject, layer).extract(*tone)
    races = {
        "Extract from 50 pairs of sentences": extraction(*subject, layer, *tone, 5),
        "Extract from 48 pairs of conversations with one system prompt": extraction(
            *subject, layer, *map(conversations, tone), 1
        ),
        "Sweep 1 prompt at 9 strengths, up to 48 tokens": sweeping(
            *subject, vec, prompts[:1], 1, max_new_tokens=48
        ),
        "Sweep 16 prompts at 9 strengths, up to 48 tokens": sweeping(
            *subject, vec, prompts[:16], 1, max_new_tokens=48
        ),
    }
    figures = {"model": name, "races": races, "steer microseconds": entering(model, vec)}
    model.to(torch.float32)
    races["Extract from 50 pairs of sentences, in float32"] = extraction(*subject, layer, *tone, 3)
    record("speed", figures, packages=["steering-vectors"])

"""tonesteer beside its peers, on the same work in one run: `make speed`.

python -m benchmarks.speed [--model NAME] [--dtype NAME] [--short]
"""

import argparse
from functools import partial

from benchmarks import peers
from benchmarks.recording import SMOL, record, short
from benchmarks.timing import race, seconds
from benchmarks.workloads import PROMPTS, conversations, sentences
from tonesteer import ContrastiveExtractor, load_pairs, sweep
from tonesteer._residual import load_model
from tonesteer._sweep import encode_prompt

ALPHAS = [-1, -0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1]
SIZES = (4, 16, 32)
# For a model that has no chat template of its own.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def rivals(model, tokenizer, layer, positive, negative):
    """Each peer's extraction and the bare pass, as functions of the batch size."""
    texts = [
        text if isinstance(text, str) else tokenizer.apply_chat_template(text, tokenize=False)
        for text in positive + negative
    ]
    pairs = list(zip(texts[: len(positive)], texts[len(positive) :], strict=True))
    found = {n: partial(f, model, tokenizer, pairs, layer) for n, f in peers.EXTRACTORS.items()}
    if model.config.model_type == "gpt2":
        del found["repsteer"]  # It has no adapter for this architecture.
    if isinstance(positive[0], str):
        tokens = sum(map(len, tokenizer(texts)["input_ids"]))
        found["bare"] = partial(peers.bare_pass, model, tokens, round(tokens / len(texts)), layer)
    return found


def best_sizes(works):
    """The batch size at which each is fastest. This also warms them up."""
    return {n: min(SIZES, key=lambda s: seconds(partial(work, s))) for n, work in works.items()}


def extraction(model, tokenizer, layer, examples, sizes, rounds):
    works = {"tonesteer": lambda: ContrastiveExtractor(model, tokenizer, layer).extract(*examples)}
    theirs = rivals(model, tokenizer, layer, *examples)
    works |= {name: partial(work, sizes[name]) for name, work in theirs.items()}
    return {"seconds": race(works, rounds), "batch sizes": sizes, "rounds": rounds}


def sweeping(model, tokenizer, vec, prompts, names, **generation):
    """A peer steers a whole batch at one strength, so it takes one batch for each strength."""
    rows = [{"input_ids": encode_prompt(tokenizer, prompt)} for prompt in prompts]
    inputs = tokenizer.pad(rows, padding_side="left", return_tensors="pt").to(model.device)
    lengths = []

    def ours():
        lengths.extend(
            len(r.tokens) for r in sweep(model, tokenizer, vec, prompts, ALPHAS, **generation)
        )

    def loop(steerer):
        for alpha in ALPHAS:
            with steerer(model, vec.offsets(alpha)):
                model.generate(**inputs, do_sample=False, pad_token_id=0, **generation)

    works = {"tonesteer": ours} | {name: partial(loop, peers.STEERERS[name]) for name in names}
    return {"seconds": race(works, 1), "rounds": 1, "mean tokens": sum(lengths) / len(lengths)}


def races(model, tokenizer, full):
    layer = model.config.num_hidden_layers // 2
    subject, rounds = (model, tokenizer, layer), 3 if full else 1
    vec = ContrastiveExtractor(*subject).extract(*load_pairs("tone"))
    sizes = best_sizes(rivals(*subject, *sentences(16)))
    yield "50 pairs of sentences", extraction(*subject, sentences(50), sizes, rounds)
    if full:
        yield "1,000 pairs of sentences", extraction(*subject, sentences(1000), sizes, 1)
        sizes = best_sizes(rivals(*subject, *conversations(16)))
    yield "32 pairs of conversations", extraction(*subject, conversations(32), sizes, rounds)

    names = list(peers.STEERERS)[: 2 if full else 1]
    # With an end token that never comes, every reply runs to its full length.
    endless = {"max_new_tokens": 48, "eos_token_id": model.config.vocab_size}
    yield "1 prompt at 9 strengths", sweeping(model, tokenizer, vec, PROMPTS[:1], names, **endless)
    if full:
        yield (
            "16 prompts at 9 strengths",
            sweeping(model, tokenizer, vec, PROMPTS[:16], names[:1], max_new_tokens=128),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL["360M"])
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--short", action="store_true", help="Leave out the longest races.")
    args = parser.parse_args()
    model, tokenizer = load_model(args.model, dtype=args.dtype)
    tokenizer.chat_template = tokenizer.chat_template or TEMPLATE
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    results = {}
    for work, result in races(model, tokenizer, not args.short):
        print(work, result, flush=True)
        results[work] = result
    figures = {"model": args.model, "dtype": args.dtype, "races": results}
    record(f"speed-{short(args.model)}-{args.dtype}", figures, packages=list(peers.EXTRACTORS))

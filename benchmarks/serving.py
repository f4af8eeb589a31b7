"""vLLM's throughput with a strength for each request, beside the stock engine's."""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from benchmarks.recording import SMOL, record
from tonesteer import load_prompts
from tonesteer._residual import best_device, fastest_dtype

REQUESTS = 32
llm = None  # Each of the two child processes holds one.


def start(model, steered, eager):
    """Start an engine inside this process, where it uses no CPU between its turns."""
    global llm
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    os.environ["VLLM_PLUGINS"] = "tonesteer" if steered else ""
    os.environ["TONESTEER_VECTORS"] = "tone=tone" if steered else ""
    import vllm

    dtype = fastest_dtype(best_device())
    llm = vllm.LLM(
        model, dtype=dtype, enforce_eager=eager, max_model_len=1024, kv_cache_memory_bytes=2**30
    )
    return vllm.__version__


def turn(steered, tokens):
    """Seconds to answer every request, with no prefix left from an earlier turn."""
    from vllm import SamplingParams

    chats = [[{"role": "user", "content": text}] for text in load_prompts("support")[:REQUESTS]]
    params = [
        SamplingParams(
            temperature=0,
            max_tokens=tokens,
            ignore_eos=True,
            extra_args={"tonesteer.tone": 2 * i / (REQUESTS - 1) - 1} if steered else None,
        )
        for i in range(REQUESTS)
    ]
    llm.reset_prefix_cache()
    begun = time.perf_counter()
    replies = llm.chat(chats, params, use_tqdm=False)
    seconds = time.perf_counter() - begun
    if sum(len(reply.outputs[0].token_ids) for reply in replies) != REQUESTS * tokens:
        raise RuntimeError("The replies are not of the fixed length.")
    return seconds


def measure(model, tokens, rounds, eager):
    spawn = multiprocessing.get_context("spawn")
    seconds = {"stock": [], "steered": []}
    with ProcessPoolExecutor(1, spawn) as stock, ProcessPoolExecutor(1, spawn) as steered:
        engines = [("stock", stock), ("steered", steered)]
        starts = [pool.submit(start, model, pool is steered, eager) for _, pool in engines]
        version, _ = (future.result() for future in starts)
        for _ in range(1 + rounds):
            for name, pool in engines:
                seconds[name].append(pool.submit(turn, pool is steered, tokens).result())
            engines.reverse()  # So that neither always goes first.
    seconds = {name: taken[1:] for name, taken in seconds.items()}  # The first round warms up.
    return {
        "vllm": version,
        "model": model,
        "eager": eager,
        "requests": REQUESTS,
        "tokens": tokens,
        "seconds": seconds,
        "tokens a second": {name: REQUESTS * tokens / median(s) for name, s in seconds.items()},
        "share": median(a / b for a, b in zip(*seconds.values(), strict=True)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL["360M"])
    parser.add_argument("--tokens", type=int, default=32, help="the length of each reply")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--compile", action="store_true", help="use torch.compile and CUDA graphs")
    options = parser.parse_args()
    record("serving", measure(options.model, options.tokens, options.rounds, not options.compile))

"""What the tests on real vLLM engines share. `.ci/vllm` runs them, in an environment of its own."""

import os
import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import pytest
import torch
import vllm
from vllm.model_executor.models import registry
from vllm.platforms import current_platform

from tests.naive import random_vector
from tests.toys import VOCABULARY, toy_model, toy_tokenizer
from tonesteer import SteeringVector, steer
from tonesteer._residual import find_blocks
from tonesteer._residual.identity import identify
from tonesteer._vector import Provenance

WIDTH = 128  # Its CPU attention needs heads of 32.
TOLERANCE = 1e-3
TRACED = {
    "enforce_eager": False,
    "compilation_config": {"mode": "DYNAMO_TRACE_ONCE", "backend": "eager"},
}
STRENGTHS = [{}, {"tone": -1}, {"tone": 0.4}, {"raw": 2.5}, {"tone": 0.7, "raw": -0.3}, {"tone": 0}]

# Many engines share this process. vLLM would start another to inspect each architecture, which
# takes ten seconds, and would replace its kernels again for each engine, which fails.
registry._run_in_subprocess = lambda inspect: inspect()
type(current_platform).register_triton_kernel_overrides = staticmethod(
    cache(current_platform.register_triton_kernel_overrides)
)
# Nor do the tests wait for its sampler to be compiled to C++.
type(current_platform).simple_compile_backend = "eager"


@dataclass
class Subject:
    """A model and its vectors, as transformers holds them and as vLLM is told of them."""

    model: torch.nn.Module
    vectors: dict
    name: str
    variable: str

    def logprobs(self, strengths, prompt, reply):
        with ExitStack() as stack, torch.no_grad():
            for name, alpha in strengths.items():
                stack.enter_context(steer(self.model, self.vectors[name], alpha))
            logits = self.model(torch.tensor([[*prompt, *reply]])).logits[0, len(prompt) - 1 :]
        return logits.log_softmax(-1)[range(len(reply)), list(reply)].tolist()

    def check(self, strengths, prompt, reply, logprobs):
        """The reply has the log-probabilities that `steer` gives it, and not the unsteered ones."""
        assert logprobs == pytest.approx(self.logprobs(strengths, prompt, reply), abs=TOLERANCE)
        if any(strengths.values()):
            assert logprobs != pytest.approx(self.logprobs({}, prompt, reply), abs=5 * TOLERANCE)


def toy_subject(folder, kind="llama", layers=(0, 3), **config):
    """A calibrated dial with a tensor for each sign, and a bare vector that shares a layer."""
    model = toy_model(kind, hidden_size=WIDTH, head_dim=32, initializer_range=0.08, **config)
    model.save_pretrained(folder / "model")
    toy_tokenizer().save_pretrained(folder / "model")
    positive, negative, raw = (random_vector(layers, WIDTH, seed, 0.5) for seed in range(3))
    provenance = Provenance(identify(model, find_blocks(model)), calibration={})
    tone = SteeringVector(positive.offsets(1), negative=negative.offsets(1), provenance=provenance)
    raw = raw.select(layers[0]) + random_vector([1], WIDTH, 3, 0.5)
    tone.save_pretrained(folder / "tone")
    raw.save(folder / "raw.safetensors")
    variable = f"tone={folder / 'tone'},raw={folder / 'raw.safetensors'}"
    return Subject(model, {"tone": tone, "raw": raw}, str(folder / "model"), variable)


def tokens(count, seed=0):
    return random.Random(seed).choices(range(3, VOCABULARY), k=count)


def xargs(strengths):
    return {f"tonesteer.{name}": alpha for name, alpha in strengths.items()}


@contextmanager
def engine(subject, environment=(), **options):
    """An offline engine, in this process where it can be, since a new one takes seconds."""
    variables = {"TONESTEER_VECTORS": subject.variable, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    defaults = {
        "dtype": "float32",
        "enforce_eager": True,
        "block_size": 32,
        "max_model_len": 256,
        "kv_cache_memory_bytes": 2**26,
    }
    # Starting and stopping would spend most of their time collecting garbage.
    with patch.dict(os.environ, variables | dict(environment)), patch("gc.collect"):
        llm = vllm.LLM(subject.name, **defaults | options)
        try:
            yield llm
        finally:
            llm.llm_engine.engine_core.shutdown()


def generate(llm, subject, strengths, prompts, **settings):
    """Generate in one batch, and compare every reply with transformers."""
    settings = {"max_tokens": 8, "temperature": 0, "logprobs": 0, "ignore_eos": True} | settings
    params = [vllm.SamplingParams(extra_args=xargs(each), **settings) for each in strengths]
    inputs = [p if isinstance(p, dict) else {"prompt_token_ids": p} for p in prompts]
    results = llm.generate(inputs, params, use_tqdm=False)
    for each, result in zip(strengths, results, strict=True):
        for reply in result.outputs:
            logprobs = [
                step[i].logprob for step, i in zip(reply.logprobs, reply.token_ids, strict=True)
            ]
            assert len(logprobs) == settings["max_tokens"]
            subject.check(each, result.prompt_token_ids, reply.token_ids, logprobs)
    return results


def mixed_batch(llm, subject, **settings):
    """Prompts of several lengths and strengths, with an opening that fills two cache blocks."""
    prompts = [tokens(64) + tokens(1 + 5 * i, i + 1) for i in range(len(STRENGTHS))]
    return generate(llm, subject, STRENGTHS, prompts, **settings)


def squeezed_batch(subject, environment=(), **options):
    """A batch that must be prefilled in chunks and does not fit the cache. Returns the metrics."""
    tight = {"max_num_batched_tokens": 24, "max_num_seqs": 8, "num_gpu_blocks_override": 11}
    with engine(subject, environment, disable_log_stats=False, **tight | options) as llm:
        mixed_batch(llm, subject, max_tokens=48)
        return {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}

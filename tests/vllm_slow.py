"""Modes that take minutes on a CPU: `.ci/vllm tests/vllm_slow.py`."""

import json
import os
import subprocess
import sys

import pytest

from tests.vllm_support import TRACED, engine, mixed_batch, squeezed_batch, toy_subject

pytestmark = pytest.mark.vllm
PROCESSES = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
PIECEWISE = {
    "enforce_eager": False,
    "compilation_config": {
        "mode": "VLLM_COMPILE",
        "backend": "eager",
        "compile_sizes": [],
        # A CPU build lacks these passes.
        "pass_config": {"fuse_norm_quant": False, "fuse_act_quant": False},
    },
}


@pytest.mark.parametrize("kind", ["tensor", "pipeline"])
def test_two_workers_steer_as_one(kind, tmp_path):
    # An eager CPU engine skips the warm-up that a pipeline needs.
    options = TRACED | {f"{kind}_parallel_size": 2}
    metrics = squeezed_batch(toy_subject(tmp_path), PROCESSES, **options)
    assert metrics["vllm:num_preemptions"] > 0


def test_inductor_steers_and_its_cache_never_mixes_hooks(tmp_path):
    variables = PROCESSES | {"VLLM_CACHE_ROOT": str(tmp_path), "VLLM_USE_AOT_COMPILE": "1"}
    first, moved = toy_subject(tmp_path / "a"), toy_subject(tmp_path / "b", layers=(0, 2))
    moved.name = first.name
    for subject, graphs in (first, 1), (first, 1), (moved, 2):
        with engine(subject, variables, enforce_eager=False) as llm:
            mixed_batch(llm, subject)
        assert len(list(tmp_path.glob("torch_compile_cache/torch_aot_compile/*/*/model"))) == graphs


@pytest.mark.parametrize(
    "options", [PIECEWISE, {"pipeline_parallel_size": 2}], ids=["piecewise", "pipeline"]
)
def test_the_v2_runner_steers_under_asynchronous_scheduling(options, tmp_path):
    command = [sys.executable, "-m", "tests.vllm_as_on_a_gpu", tmp_path, json.dumps(options)]
    variables = os.environ | {
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_CACHE_ROOT": str(tmp_path),
    }
    output = subprocess.check_output(command, env=variables, text=True)
    assert "Using V2 Model Runner" in output
    assert ("Dynamo bytecode transform" in output) == (options is PIECEWISE)

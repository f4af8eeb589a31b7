"""The offline `LLM` class, against `steer` on transformers."""

from dataclasses import replace

import pytest
from vllm import EngineArgs, SamplingParams
from vllm.exceptions import VLLMValidationError

from tests.vllm_support import (
    STRENGTHS,
    TRACED,
    Subject,
    engine,
    generate,
    mixed_batch,
    squeezed_batch,
    tokens,
    toy_subject,
)
from tonesteer import SteeringVector
from tonesteer._vllm import blocks

pytestmark = pytest.mark.vllm
EXPERTS = {"num_experts_per_tok": 2}
ARCHITECTURES = {
    "CohereDecoderLayer": ("cohere", {"logit_scale": 1.0}),
    "Gemma2DecoderLayer": ("gemma2", {}),
    "Gemma3DecoderLayer": ("gemma3_text", {}),
    "GemmaDecoderLayer": ("gemma", {}),
    "GPT2Block": ("gpt2", {}),
    "GraniteDecoderLayer": ("granite", {"residual_multiplier": 0.5, "attention_multiplier": 0.2}),
    "LlamaDecoderLayer": ("phi3", {}),
    "MistralDecoderLayer": ("mistral", {}),
    "MixtralDecoderLayer": ("mixtral", EXPERTS | {"num_local_experts": 4}),
    "Qwen2DecoderLayer": ("qwen2", {}),
    "Qwen3DecoderLayer": ("qwen3", {}),
    "Qwen3MoeDecoderLayer": (
        "qwen3_moe",
        EXPERTS | {"num_experts": 4, "moe_intermediate_size": 64},
    ),
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_subject(tmp_path_factory.mktemp("toy"))


class TestOneEngine:
    @pytest.fixture(scope="class")
    def llm(self, toy):
        with engine(toy) as llm:
            yield llm

    def test_each_request_in_a_batch_has_its_own_strengths(self, llm, toy):
        mixed_batch(llm, toy)

    def test_each_of_n_samples_is_steered(self, llm, toy):
        results = mixed_batch(llm, toy, n=3, temperature=1, seed=0)
        assert all(len({tuple(o.token_ids) for o in result.outputs}) == 3 for result in results)

    def test_the_prefix_cache_is_shared_only_by_one_steering_and_one_salt(self, llm, toy):
        def cached(strengths, seed, **salt):
            prompt = {"prompt_token_ids": tokens(70, seed), **salt}
            return generate(llm, toy, [strengths], [prompt])[0].num_cached_tokens

        assert [cached(each, 20) for each in STRENGTHS] == [0, 0, 0, 0, 0, 64]
        assert [cached(each, 20) for each in STRENGTHS] == [64] * 6
        assert [cached(each, 21) for each in ({"tone": 1}, {}, {"tone": -1})] == [0, 0, 0]
        for each in {"tone": 1}, {}:
            assert [cached(each, 21, cache_salt=salt) for salt in "aba"] == [0, 0, 64]

    @pytest.mark.parametrize("bad", [{"tonesteer.other": 1}, {"tonesteer.tone": float("nan")}])
    def test_a_bad_strength_raises_and_the_engine_carries_on(self, llm, toy, bad):
        with pytest.raises(VLLMValidationError, match=r"tonesteer\.tone"):
            llm.generate("Hello", SamplingParams(extra_args=bad))
        generate(llm, toy, [{"tone": 1}], [tokens(1)])

    def test_the_largest_strength_spoils_no_other_request(self, llm, toy):
        llm.generate("Hello", SamplingParams(extra_args={"tonesteer.raw": 1e8}), use_tqdm=False)
        mixed_batch(llm, toy)

    def test_streamed_input_is_refused(self, llm):
        params = SamplingParams(extra_args={"tonesteer.tone": 1})
        with pytest.raises(VLLMValidationError, match="streamed input"):
            llm.llm_engine.input_processor.process_inputs(
                "id", "Hello", params, ("generate",), resumable=True
            )


def test_chunked_and_preempted_requests_keep_their_strengths(toy):
    assert squeezed_batch(toy)["vllm:num_preemptions"] > 0


def test_speculative_decoding_verifies_drafts_under_steering(toy):
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
    metrics = squeezed_batch(toy, speculative_config=drafts | {"prompt_lookup_max": 2})
    assert metrics["vllm:spec_decode_num_accepted_tokens"] > 0
    assert (
        metrics["vllm:spec_decode_num_accepted_tokens"]
        < metrics["vllm:spec_decode_num_draft_tokens"]
    )


def test_a_traced_graph_is_steered(toy):
    with engine(toy, **TRACED) as llm:
        assert llm.apply_model(lambda model: model.model.compiled) == [True]
        mixed_batch(llm, toy)


@pytest.mark.parametrize("block", sorted(blocks.KNOWN_BLOCKS))
def test_each_known_block_is_steered_as_in_transformers(block, tmp_path):
    kind, config = ARCHITECTURES[block]
    subject = toy_subject(tmp_path, kind, **config)
    with engine(subject) as llm:
        assert (
            block in llm.apply_model(lambda model: {type(m).__name__ for m in model.modules()})[0]
        )
        mixed_batch(llm, subject)


def test_another_block_is_refused_and_the_remedy_works(tmp_path):
    subject = toy_subject(tmp_path, "nemotron")
    with pytest.raises(ValueError, match="--model-impl transformers"), engine(subject):
        pass
    with engine(subject, model_impl="transformers") as llm:
        subject.model.model.do_not_compile = True  # vLLM has just changed its class.
        mixed_batch(llm, subject)


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        (lambda block, states: block.self_attn.attn.layer_name.count(".3."), "3 .* a prompt"),
        (lambda block, states: len(states) == 1, "0 .* decoding"),
    ],
    ids=["one layer", "the decoding graph"],
)
def test_an_engine_that_loses_the_hooks_does_not_start(toy, monkeypatch, lost, message):
    def hook(block, inputs, output, add=blocks._add_offsets):
        return output if lost(block, output[0]) else add(block, inputs, output)

    monkeypatch.setattr(blocks, "_add_offsets", hook)
    with pytest.raises(RuntimeError, match=message), engine(toy):
        pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpu_offload_gb": 1}, "--cpu-offload-gb"),
        ({"kv_offloading_size": 1}, "KV transfer"),
        ({"kv_sharing_fast_prefill": True}, "--kv-sharing-fast-prefill"),
        ({"runner": "pooling"}, "a pooling"),
    ],
)
def test_a_mode_that_cannot_be_steered_does_not_start(toy, options, message):
    with pytest.raises(ValueError, match=f"cannot steer with {message}"), engine(toy, **options):
        pass


def test_a_vector_of_another_model_needs_leave(toy, tmp_path):
    other = toy_subject(tmp_path, seed=1)
    mismatched = replace(other, variable=toy.variable)
    with pytest.raises(ValueError, match=r"another model.*TONESTEER_STRICT=0"), engine(mismatched):
        pass
    with engine(mismatched, {"TONESTEER_STRICT": "0"}) as llm:
        mixed_batch(llm, other)  # Its own vectors hold the same tensors.


def test_the_compile_cache_tells_engines_with_other_hooks_apart(toy, tmp_path, monkeypatch):
    def key(variable):
        monkeypatch.setenv("TONESTEER_VECTORS", variable)
        return EngineArgs(toy.name).create_engine_config().compute_hash()

    moved = toy_subject(tmp_path, layers=(0, 2))
    assert len({key(toy.variable), key(moved.variable), key("")}) == 3
    assert key(toy.variable) == key(toy.variable)


@pytest.mark.pretrained
def test_a_built_in_dial_is_found_for_a_real_model(smol):
    model, tokenizer = smol
    vectors = {"tone": SteeringVector.builtin("tone", model)}
    subject = Subject(model, vectors, model.name_or_path, "tone=tone")
    chat = [{"role": "user", "content": "My parcel is late."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    with engine(subject) as llm:
        generate(llm, subject, [{"tone": -1}, {}, {"tone": 0.6}], [prompt] * 3)

"""Each generation mode, for both `positions` and for per-row strengths, against rows run alone."""

from functools import partial
from threading import Thread

import pytest
import torch
from torch.testing import assert_close
from transformers import CompileConfig, GenerationConfig, TextIteratorStreamer

from tests import naive
from tests.toys import toy_model
from tonesteer import SteeredModel, steer
from tonesteer._residual import cache_argument

VEC = naive.random_vector([1])
PROMPTS = [[5, 9, 14, 5, 9, 14, 5], [77, 6, 5, 120]]
ALPHAS = [1.0, -0.7]
LENGTH = {"max_new_tokens": 6, "min_new_tokens": 6}

both_positions = pytest.mark.parametrize("positions", ["all", "reply"])


def batch(prompts=PROMPTS):
    ids = torch.tensor([[0] * (7 - len(prompt)) + prompt for prompt in prompts])
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def alone(model, positions, alphas=ALPHAS, prompts=PROMPTS, **settings):
    rows = zip(prompts, alphas, strict=True)
    return torch.cat(
        [naive.reply(model, VEC, a, p, positions, **LENGTH | settings) for p, a in rows]
    )


def compiled():
    config = CompileConfig(backend="eager", mode=None, fullgraph=True)
    config._compile_all_devices = True
    return {"cache_implementation": "static", "compile_config": config}


@pytest.mark.newest  # Early releases start GPT-2 from other weights.
def test_the_reference_tells_the_cases_apart(model):
    cases = [("all", ALPHAS), ("reply", ALPHAS), ("all", ALPHAS[::-1]), ("all", [0, 0])]
    assert len({str(alone(model, *case)) for case in cases}) == 4


@both_positions
@pytest.mark.parametrize("alphas", [ALPHAS, 0.8])
@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"prefill_chunk_size": 1},
        {"prefill_chunk_size": 3},
    ],
    ids=str,
)
def test_every_way_of_caching_gives_the_uncached_result(model, positions, alphas, mode):
    # Chunked prefill in early releases loses the positions of padded rows.
    prompts = [PROMPTS[0], PROMPTS[0][::-1]] if "prefill_chunk_size" in mode else PROMPTS
    with steer(model, VEC, alphas, positions=positions):
        output = model.generate(**batch(prompts), **LENGTH, **mode)
    each = alphas if isinstance(alphas, list) else [alphas] * 2
    assert torch.equal(output[:, 7:], alone(model, positions, each, prompts))


@both_positions
@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("beams", [{"num_beams": 2}, {"num_beams": 3, "num_return_sequences": 2}])
def test_beams_follow_their_rows(model, positions, beams, use_cache):
    generate = partial(model.generate, **batch(), **LENGTH, **beams)  # Bound before the block.
    with steer(model, VEC, ALPHAS, positions=positions):
        output = generate(use_cache=use_cache)
    assert torch.equal(output[:, 7:], alone(model, positions, **beams))


@both_positions
def test_each_sample_is_drawn_from_its_rows_distribution(model, positions):
    settings = {"do_sample": True, "num_return_sequences": 3, "output_logits": True}
    with steer(model, VEC, ALPHAS, positions=positions):
        output = model.generate(**batch(), **LENGTH, **settings, return_dict_in_generate=True)
    for row, logits in enumerate(torch.stack(output.logits, dim=1)):
        prompt, alpha = PROMPTS[row // 3], ALPHAS[row // 3]
        ids = torch.tensor([prompt + output.sequences[row, 7:-1].tolist()])
        with naive.added(model, VEC, alpha, len(prompt) - 1 if positions == "reply" else 0):
            assert_close(logits, model(ids).logits[0, -6:], rtol=1e-4, atol=1e-4)


def test_beams_may_come_from_a_config(llama):
    llama.generation_config.num_beams = 2
    config = GenerationConfig(num_beams=3, **LENGTH)
    steered = SteeredModel(llama, VEC, ALPHAS)
    assert torch.equal(steered.generate(**batch(), **LENGTH)[:, 7:], alone(llama, "all"))
    output = steered.generate(**batch(), generation_config=config)
    assert torch.equal(output[:, 7:], alone(llama, "all", num_beams=3))


@pytest.mark.parametrize("alphas", [[1, 2, 3, 4], [1]])
def test_strengths_are_never_matched_to_beams_by_divisibility(llama, alphas):
    with pytest.raises(ValueError, match="batch has 2 rows"), steer(llama, VEC, alphas):
        llama.generate(**batch(), **LENGTH, num_beams=2)


@both_positions
def test_embeddings_may_stand_for_the_prompt(llama, positions):
    inputs = batch()
    embeddings = llama.get_input_embeddings()(inputs.pop("input_ids"))
    with steer(llama, VEC, ALPHAS, positions=positions):
        output = llama.generate(inputs_embeds=embeddings, **inputs, **LENGTH)
    assert torch.equal(output, alone(llama, positions))


@both_positions
def test_a_supplied_cache_keeps_the_steering_that_it_had(llama, positions):
    prompts = [PROMPTS[0], PROMPTS[0][::-1]]
    inputs, name = batch(prompts), cache_argument(llama)
    with torch.no_grad():
        cache = llama(inputs["input_ids"][:, :3], use_cache=True)[name]
    with steer(llama, VEC, ALPHAS, positions=positions):
        output = llama.generate(**inputs, **LENGTH, **{name: cache})
    for row, (prompt, alpha) in enumerate(zip(prompts, ALPHAS, strict=True)):
        with naive.added(llama, VEC, alpha, 3 if positions == "all" else 6):
            expected = llama.generate(**batch([prompt]), **LENGTH, use_cache=False)
        assert torch.equal(output[row], expected[0])


@both_positions
@pytest.mark.parametrize("draft", ["other", "itself", "lookup"])
def test_drafted_tokens_are_checked_under_steering(llama, positions, draft):
    mode = {
        "other": {"assistant_model": toy_model(seed=1)},
        "itself": {"assistant_model": llama},
        "lookup": {"prompt_lookup_num_tokens": 3},
    }[draft]
    with steer(llama, VEC, [1.0], positions=positions):
        output = llama.generate(**batch(PROMPTS[:1]), max_new_tokens=6, **mode)
    assert torch.equal(output[:, 7:], alone(llama, positions, [1.0], PROMPTS[:1]))


@both_positions
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From torch's compiler, as it imports.
@pytest.mark.parametrize("before", [True, False])
def test_a_compiled_cache_is_steered_inside_a_block_and_not_after(llama, positions, before):
    torch.compiler.reset()
    plain, mode = alone(llama, "all", [0, 0]), compiled()
    if before:
        assert torch.equal(llama.generate(**batch(), **LENGTH, **mode)[:, 7:], plain)
    with steer(llama, VEC, ALPHAS, positions=positions):
        output = llama.generate(**batch(), **LENGTH, **mode)
    assert hasattr(llama, "_compiled_call")
    assert torch.equal(output[:, 7:], alone(llama, positions))
    assert torch.equal(llama.generate(**batch(), **LENGTH, **mode)[:, 7:], plain)


@both_positions
def test_a_streaming_thread_follows_the_block(llama, tokenizer, positions):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=30)
    thread = Thread(
        target=llama.generate, kwargs=batch(PROMPTS[:1]) | LENGTH | {"streamer": streamer}
    )
    with steer(llama, VEC, [1.0], positions=positions):
        thread.start()
        text = "".join(streamer)
    thread.join()
    assert text == tokenizer.decode(alone(llama, positions, [1.0], PROMPTS[:1])[0])


def test_an_unknown_decoding_loop_cannot_place_the_reply(llama):
    def loop(model, input_ids, **_):
        return model(input_ids)

    with pytest.raises(ValueError, match="reply_start"), steer(llama, VEC, 1, positions="reply"):
        llama.generate(**batch(), **LENGTH, custom_generate=loop)


def run_batch(model, **options):
    from transformers import ContinuousBatchingConfig

    results = model.generate_batch(
        PROMPTS,
        generation_config=GenerationConfig(max_new_tokens=6, eos_token_id=-1, do_sample=False),
        continuous_batching_config=ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=32),
        progress_bar=False,
        **options,
    )
    return [result.generated_tokens for result in results.values()]


@pytest.mark.newest
def test_generate_batch_is_steered_at_one_strength(llama):
    with steer(llama, VEC, 0.8):
        steered = run_batch(llama)
    assert steered == alone(llama, "all", [0.8, 0.8]).tolist()
    assert run_batch(llama) == alone(llama, "all", [0, 0]).tolist()


@pytest.mark.parametrize(("alpha", "positions"), [(ALPHAS, "all"), (1, "reply")])
def test_generate_batch_refuses_what_it_would_get_wrong(llama, alpha, positions):
    block = steer(llama, VEC, alpha, positions=positions)
    with pytest.raises(RuntimeError, match="Use generate or sweep"), block:
        llama.generate_batch(PROMPTS, generation_config=GenerationConfig(max_new_tokens=2))


def test_continuous_batching_never_outlives_or_escapes_its_steering(llama):
    with pytest.raises(RuntimeError, match="Use generate or sweep"), steer(llama, VEC, 1):
        llama.init_continuous_batching()
    with pytest.raises(RuntimeError, match="Use generate or sweep"):
        SteeredModel(llama, VEC).generate_batch(PROMPTS)


@pytest.mark.newest
def test_a_persistent_or_paged_batch_is_refused(llama):
    with pytest.raises(RuntimeError, match="persistent"), steer(llama, VEC, 1):
        run_batch(llama, persistent_manager=True)
    with pytest.raises(RuntimeError, match="Use generate or sweep"):
        SteeredModel(llama, VEC).generate(batch()["input_ids"], cache_implementation="paged")

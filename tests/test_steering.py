import copy
import gc
import sys
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM, T5Config

from tests import naive
from tests.toys import toy_model
from tonesteer import ContrastiveExtractor, SteeredModel, SteeringVector, steer
from tonesteer._residual import cache_argument

IDS = torch.tensor([[5, 9, 14, 30, 41, 8], [77, 6, 5, 120, 9, 33]])
VEC = naive.random_vector()


def logits(model, ids=IDS, **inputs):
    with torch.no_grad():
        return model(ids, **inputs).logits


def close(actual, expected):
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("alpha", [-1.5, 0.25])
@pytest.mark.parametrize("layer", [0, 3])
def test_the_blocks_output_moves_by_exactly_the_offset(model, alpha, layer):
    vec = SteeringVector({layer: torch.randn(32)}, negative={layer: torch.randn(32)})
    plain = naive.block_output(model, layer, IDS)
    with steer(model, vec, alpha):
        assert torch.equal(naive.block_output(model, layer, IDS), plain + vec.offsets(alpha)[layer])


def test_each_of_several_layers_is_added_in_full(model):
    vec = naive.random_vector([0, 1, 3])
    with naive.added(model, vec, 0.5):
        expected = logits(model)
    with steer(model, vec, 0.5):
        assert torch.equal(logits(model), expected)


@pytest.mark.parametrize("alpha", [0, [0, 0]])
def test_strength_zero_is_bit_identical(model, alpha):
    plain = logits(model)
    with steer(model, VEC, alpha):
        assert torch.equal(logits(model), plain)


@settings(max_examples=20)
@given(
    st.sampled_from(["llama", "qwen2", "gpt2"]),
    st.sampled_from(["left", "right"]),
    st.lists(st.tuples(st.integers(1, 6), st.floats(-2, 2)), min_size=1, max_size=4),
)
def test_a_batch_equals_its_rows_run_alone(name, side, rows):
    model = toy_model(name)
    mask = torch.tensor([[1] * n + [0] * (6 - n) for n, _ in rows])
    mask = mask.flip(1) if side == "left" else mask
    ids = torch.randint(3, 200, mask.shape) * mask
    with steer(model, VEC, [alpha for _, alpha in rows]):
        batch = logits(model, ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(0))
    for row, real, result, (_, alpha) in zip(ids, mask.bool(), batch, rows, strict=True):
        with naive.added(model, VEC, alpha):
            close(result[real], logits(model, row[real][None])[0])


@pytest.mark.parametrize("kind", [tuple, np.array, torch.tensor])
def test_strengths_may_come_in_any_array(llama, kind):
    expected = logits(SteeredModel(llama, VEC, [1.0, -0.5]))
    assert torch.equal(logits(SteeredModel(llama, VEC, kind([1.0, -0.5]))), expected)


def test_reply_start_steers_from_the_last_prompt_token(model):
    with steer(model, VEC, 1, positions="reply", reply_start=[2, 5]):
        batch = logits(model)
    for row, start in enumerate([2, 5]):
        with naive.added(model, VEC, 1, start - 1):
            close(batch[row], logits(model)[row])


def test_reply_start_counts_cached_tokens(model):
    name = cache_argument(model)
    with naive.added(model, VEC, 1, 3):
        expected = logits(model)
    with steer(model, VEC, 1, positions="reply", reply_start=4):
        cache = model(IDS[:, :2], use_cache=True)[name]
        close(logits(model, IDS[:, 2:], **{name: cache}), expected[:, 2:])


def test_nested_blocks_and_wrappers_add_up(model):
    other = naive.random_vector([1, 2], seed=1)
    with naive.added(model, 0.5 * VEC + -1 * other + 2 * VEC, 1):
        expected = logits(model)
    with steer(model, VEC, 0.5):
        outer = logits(model)
        with steer(model, other, -1):
            close(logits(SteeredModel(model, VEC, 2)), expected)
        assert torch.equal(logits(model), outer)


def test_blocks_may_end_in_any_order(llama):
    first, second = steer(llama, VEC, 1), steer(llama, VEC, -2)
    before = naive.traces(llama)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    remaining = logits(llama)
    second.__exit__(None, None, None)
    assert naive.traces(llama) == before
    assert torch.equal(remaining, logits(SteeredModel(llama, VEC, -2)))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_the_model_is_restored_after_an_exception(model, error):
    def fail(*_):
        raise error

    plain, before = logits(model), naive.traces(model)
    failing = naive.find_blocks(model)[3].register_forward_hook(fail)
    with pytest.raises(error), failing, steer(model, VEC, 1):
        logits(model)
    assert naive.traces(model) == before
    assert torch.equal(logits(model), plain)


def test_modules_and_weights_stay_as_they_are_inside_a_block(model):
    modules, keys = list(model.modules()), list(model.state_dict())
    with steer(model, VEC, 1):
        assert (list(model.modules()), list(model.state_dict())) == (modules, keys)


def test_a_copy_made_inside_a_block_is_not_steered(llama):
    plain = logits(llama)
    with steer(llama, VEC, 1):
        twin = copy.deepcopy(llama)
        assert torch.equal(logits(twin), plain)
    assert torch.equal(logits(twin), plain)


def test_hidden_states_show_the_steering(llama):
    plain = llama(IDS, output_hidden_states=True).hidden_states[3]
    with steer(llama, VEC, 1):
        steered = llama(IDS, output_hidden_states=True).hidden_states[3]
    assert torch.equal(steered, plain + VEC.offsets(1)[2])


def test_calls_that_bypass_the_models_own_hooks_are_steered(llama):
    with naive.added(llama, VEC, 1):
        expected = llama.model(IDS).last_hidden_state
    with steer(llama, VEC, 1):
        assert torch.equal(llama.model.forward(IDS).last_hidden_state, expected)


def test_ten_thousand_blocks_leave_nothing_behind():
    model = toy_model()
    before = naive.traces(model)

    def enter(times):
        for index in range(times):
            with steer(model, VEC, index):
                if index % 500 == 0:
                    logits(model)
        gc.collect()
        return sys.getallocatedblocks()

    warm = enter(100)
    assert enter(10_000) - warm < 500
    assert naive.traces(model) == before


def test_a_steered_model_can_be_freed():
    model = toy_model()
    with steer(model, VEC, [1, 2], positions="reply"):
        model.generate(IDS, max_new_tokens=2)
    alive = [weakref.ref(module) for module in model.modules()]
    del model
    gc.collect()
    assert not any(ref() for ref in alive)


@pytest.mark.parametrize(
    ("vec", "alpha", "options", "message"),
    [
        (naive.random_vector(width=1), 1, {}, "width 1, but.*32"),
        (naive.random_vector(width=64), 1, {}, "width 64, but.*32"),
        (naive.random_vector([4]), 1, {}, "layer 4"),
        (torch.ones(32), 1, {}, "Expected a SteeringVector"),
        (VEC, float("nan"), {}, "finite"),
        (VEC, [1, float("inf")], {}, "finite"),
        (VEC, "1", {}, "number"),
        (VEC, [], {}, "empty"),
        (VEC, 1, {"positions": "last"}, "positions"),
        (VEC, 1, {"reply_start": 2}, "only with"),
        (VEC, 1, {"positions": "reply", "reply_start": -1}, "reply_start"),
    ],
)
def test_bad_arguments_fail_before_the_block(llama, vec, alpha, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        steer(llama, vec, alpha, **options)


@pytest.mark.parametrize(
    ("vec", "alpha", "options", "message"),
    [
        (VEC, [1], {}, "1 values, but the batch has 2 rows"),
        (VEC, [1, 2, 3], {}, "3 values, but the batch has 2 rows"),
        (VEC, 1, {"positions": "reply"}, "Pass reply_start="),
        (naive.random_vector(width=1), 0, {"blocks": "model.layers"}, "width 1, but.*32"),
    ],
)
def test_what_only_a_pass_can_show_fails_in_the_pass(llama, vec, alpha, options, message):
    before = naive.traces(llama)
    with pytest.raises(ValueError, match=message), steer(llama, vec, alpha, **options):
        logits(llama)
    assert naive.traces(llama) == before


def test_a_vector_of_another_base_model_needs_strict_false(llama, tokenizer):
    vec = ContrastiveExtractor(toy_model(seed=1), tokenizer).extract(["Yes."], ["No."])
    with pytest.raises(ValueError, match="strict=False"):
        steer(llama, vec, 1)
    assert not torch.equal(logits(SteeredModel(llama, vec, strict=False)), logits(llama))


def test_an_encoder_decoder_model_is_refused():
    config = T5Config(d_model=32, d_ff=32, num_layers=3, vocab_size=10)
    with pytest.raises(ValueError, match="encoder-decoder"):
        steer(AutoModelForSeq2SeqLM.from_config(config), VEC, 1)


def test_something_other_than_a_model_is_refused():
    with pytest.raises(TypeError, match="Expected a transformers model, but got str"):
        steer("gpt2", VEC, 1)

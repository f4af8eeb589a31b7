import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import naive
from tests.toys import toy_model, toy_tokenizer
from tonesteer import SteeredModel, load_prompts, steer, sweep
from tonesteer._sweep import encode_prompt, write_replies

VEC = naive.random_vector([1, 2], scale=1.0)
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
PROMPTS = ["Where is my order?", "Hi", CHAT, "Where is my card?", "Hi"]
ALPHAS = [1.0, 0.0, -2.0]
# So many end tokens that rows finish at different steps.
ENDS = list(range(2, 259, 7))


def check(model, tokenizer, replies, positions="all", vec=VEC, **generation):
    for reply in replies:
        prompt = encode_prompt(tokenizer, reply.prompt)
        alone = naive.reply(model, vec, reply.alpha, prompt, positions, **generation)[0].tolist()
        finished = alone[-1] in generation.get("eos_token_id", [2])
        assert (list(reply.tokens), reply.finished) == (alone[: len(alone) - finished], finished)
        assert reply.text == tokenizer.decode(reply.tokens, skip_special_tokens=True)


@pytest.mark.parametrize("positions", ["all", "reply"])
@pytest.mark.parametrize("more", [{}, {"repetition_penalty": 1.5}, {"min_new_tokens": 3}], ids=str)
def test_each_reply_is_what_its_prompt_gets_alone(model, tokenizer, positions, more):
    generation = {"max_new_tokens": 8, "eos_token_id": ENDS} | more
    replies = sweep(model, tokenizer, VEC, PROMPTS, ALPHAS, positions=positions, **generation)
    assert [(r.prompt, r.alpha) for r in replies] == [(p, a) for p in PROMPTS for a in ALPHAS]
    assert more or len({len(reply.tokens) for reply in replies}) > 1
    check(model, tokenizer, replies, positions, **generation)


@settings(max_examples=20)
@given(
    st.lists(st.text("ab", min_size=1, max_size=9), min_size=1, max_size=4),
    st.lists(st.sampled_from(ALPHAS), min_size=1, max_size=3),
    st.sampled_from([None, 1, 2, 5]),
    st.sampled_from([("llama", {}), ("bloom", {}), ("mistral", {"sliding_window": 8})]),
)
def test_no_reply_depends_on_batching(prompts, alphas, batch_size, kind):
    model, tokenizer = toy_model(kind[0], **kind[1]), toy_tokenizer(chat_template=None)
    generation = {"max_new_tokens": 4, "eos_token_id": ENDS}
    replies = sweep(model, tokenizer, VEC, prompts, alphas, batch_size=batch_size, **generation)
    check(model, tokenizer, replies, **generation)


def test_prompts_too_many_for_one_tree(llama, tokenizer):
    replies = sweep(llama, tokenizer, VEC, load_prompts("support")[:14], [-1, 1], max_new_tokens=2)
    check(llama, tokenizer, replies, max_new_tokens=2)


def test_work_is_shared_and_ended_rows_are_dropped(llama, tokenizer):
    low, high = [], []
    for shapes, layer in ((low, 0), (high, 3)):
        block = llama.model.layers[layer]
        block.register_forward_hook(lambda _, __, out, to=shapes: to.append(out.shape[:2]))
    prompts = ["Where is my order?", "Where is my card?"]
    sweep(llama, tokenizer, VEC, prompts, ALPHAS, max_new_tokens=20, eos_token_id=ENDS)
    assert (low[0][0], high[0][0], high[1]) == (1, 3, (6, 1))
    assert low[0][1] < sum(len(encode_prompt(tokenizer, prompt)) for prompt in prompts) - 15
    assert high[-1][0] < 6


@pytest.mark.parametrize("positions", ["all", "reply"])
def test_it_adds_to_the_steering_around_it(llama, tokenizer, positions):
    other, options = naive.random_vector([0], seed=1), {"positions": positions, "max_new_tokens": 5}
    with steer(llama, other, 1, positions=positions):
        replies = sweep(llama, tokenizer, VEC, PROMPTS[:2], [1], **options)
    check(llama, tokenizer, replies, positions, VEC + other, max_new_tokens=5)
    wrapper = SteeredModel(llama, other, positions=positions)
    assert sweep(wrapper, tokenizer, VEC, PROMPTS[:2], [1], **options) == replies


def test_it_is_greedy_whatever_the_model_prefers(llama):
    tokenizer = toy_tokenizer(pad_token=None)
    llama.generation_config.update(do_sample=True, temperature=5.0)
    replies = sweep(llama, tokenizer, VEC, PROMPTS, [1], max_new_tokens=5)
    check(llama, tokenizer, replies, max_new_tokens=5, do_sample=False)


def test_beams_and_sampling_pass_through(llama, tokenizer):
    beams = {"max_new_tokens": 4, "num_beams": 2}
    check(llama, tokenizer, sweep(llama, tokenizer, VEC, PROMPTS[:2], ALPHAS, **beams), **beams)
    samples = sweep(llama, tokenizer, VEC, ["Hi"] * 4, [1], max_new_tokens=6, do_sample=True)
    assert len({reply.tokens for reply in samples}) > 1


def test_batches_shrink_when_memory_runs_out(llama, tokenizer):
    def cramped(_, __, output):
        if len(output) > 2:
            raise torch.OutOfMemoryError

    llama.lm_head.register_forward_hook(cramped)
    replies = sweep(llama, tokenizer, VEC, PROMPTS[:2], ALPHAS, max_new_tokens=3)
    check(llama, tokenizer, replies, max_new_tokens=3)


def test_rows_come_batch_by_batch_and_need_no_vector(llama, tokenizer):
    rows = [(prompt, 0.0) for prompt in PROMPTS]
    batches = list(write_replies(llama, tokenizer, None, rows, batch_size=2, max_new_tokens=3))
    assert sorted(index for batch in batches for index, _ in batch) == list(range(5))
    assert max(map(len, batches)) == 2
    check(llama, tokenizer, [reply for batch in batches for _, reply in batch], max_new_tokens=3)


@pytest.mark.parametrize(
    ("prompts", "alphas", "options", "message"),
    [
        ("Hi", [1], {}, "list"),
        (["Hi"], 1, {}, "list of strengths"),
        (["Hi"], [float("nan")], {}, "finite"),
        (["x" * 400], [1], {}, "past the model's context of 512"),
        (["Hi"], [1], {"num_return_sequences": 2}, "num_return_sequences"),
        (["Hi"], [1], {"max_new_tokens": 0}, "max_new_tokens"),
        (["Hi"], [1], {"batch_size": 0}, "batch_size"),
        (["Hi"], [1], {"temprature": 2}, "temprature"),
    ],
)
def test_bad_input_names_its_cause(llama, tokenizer, prompts, alphas, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(llama, tokenizer, VEC, prompts, alphas, **options)


@pytest.mark.parametrize("more", [{}, {"min_new_tokens": 1}, {"batch_size": 4}], ids=str)
def test_on_text_sees_each_reply_grow(llama, tokenizer, more):
    seen = []
    generation = {"max_new_tokens": 8, "eos_token_id": ENDS} | more
    replies = sweep(llama, tokenizer, VEC, PROMPTS, ALPHAS, on_text=seen.append, **generation)
    assert replies == sweep(llama, tokenizer, VEC, PROMPTS, ALPHAS, **generation)
    for reply, texts in zip(replies, zip(*seen, strict=True), strict=True):
        starts = (tokenizer.decode(reply.tokens[:n], skip_special_tokens=True) for n in range(9))
        assert {"", *texts} == {start.rstrip("\ufffd") for start in starts}


def test_on_text_is_refused_with_beams(llama, tokenizer):
    with pytest.raises(ValueError, match="beams"):
        sweep(llama, tokenizer, VEC, ["Hi"], [0], on_text=print, num_beams=2)

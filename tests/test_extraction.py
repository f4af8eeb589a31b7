import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import processors
from torch.testing import assert_close

from tests import naive
from tests.toys import toy_model, toy_tokenizer
from tonesteer import ContrastiveExtractor, load_pairs, steer
from tonesteer._residual import find_blocks

POSITIVE = ["Thank you for waiting.", "Thank you!", "We are so sorry about that.", "Thank you!"]
NEGATIVE = ["Wait.", "No, and that is final.", "Thank"]
POOLINGS = ["mean", "mean_no_sink", "last"]


def extract(model, tokenizer, positive=POSITIVE, negative=NEGATIVE, **options):
    return ContrastiveExtractor(model, tokenizer, **options).extract(positive, negative)


def close(actual, expected):
    assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max())


def chat(reply, question="Why?"):
    return [
        {"role": "system", "content": "Be kind. No."},
        {"role": "user", "content": question},
        {"role": "assistant", "content": reply},
    ]


@pytest.mark.parametrize("pooling", POOLINGS)
def test_each_pooling_matches_the_naive_reference(model, tokenizer, pooling):
    vec = extract(model, tokenizer, layers=[0, 2, -1], pooling=pooling)
    assert vec.layers == [0, 2, 3]
    for layer, direction in vec.offsets(1).items():
        close(direction, naive.direction(model, tokenizer, POSITIVE, NEGATIVE, layer, pooling))


TEXTS = st.lists(st.text("ab é", min_size=2, max_size=30).filter(str.strip), min_size=1, max_size=5)


@settings(max_examples=30)
@given(
    TEXTS,
    TEXTS,
    st.sampled_from(POOLINGS),
    st.sampled_from([1, 17, 64, 1024]),
    st.sampled_from(["llama", "bloom"]),
    st.sampled_from(["left", "right"]),
)
def test_no_result_depends_on_batching(positive, negative, pooling, budget, name, side):
    model, tokenizer = toy_model(name), toy_tokenizer(padding_side=side)
    negative = [*negative, "So different."]
    vec = extract(model, tokenizer, positive, negative, pooling=pooling, batch_tokens=budget)
    close(vec.offsets(1)[2], naive.direction(model, tokenizer, positive, negative, 2, pooling))


def test_many_texts_span_packed_rows_and_batches(llama, tokenizer):
    positive, negative = (texts[:25] for texts in load_pairs("tone"))
    vec = extract(llama, tokenizer, positive, negative)
    close(vec.offsets(1)[2], naive.direction(llama, tokenizer, positive, negative, 2, POOLINGS[1]))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_texts_longer_than_a_sliding_window_are_read_through_it(tokenizer, attention):
    model = toy_model("mistral", sliding_window=12)
    model.set_attn_implementation(attention)
    vec = extract(model, tokenizer, pooling="mean")
    close(vec.offsets(1)[2], naive.direction(model, tokenizer, POSITIVE, NEGATIVE, 2, "mean"))


def test_a_callable_sees_no_padding(model, tokenizer):
    vec = extract(model, tokenizer, pooling=lambda states, mask: states[:, -1])
    close(vec.offsets(1)[2], naive.direction(model, tokenizer, POSITIVE, NEGATIVE, 2, "last"))
    assert vec.provenance.pooling == "custom"


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_conversation_is_pooled_over_its_last_reply_alone(model, tokenizer, pooling):
    def pooled(conversation, tail):
        text = tokenizer.apply_chat_template(conversation, tokenize=False)
        ids = tokenizer.encode(text)
        stop = len(ids) - len(tokenizer.encode(tail))
        span = slice(stop - len(conversation[2]["content"].encode()), stop)
        return naive.pool(naive.block_output(model, 2, torch.tensor([ids]))[0], pooling, span)

    # The replies also occur in the system prompt, in the markers and in a later message.
    positive = chat("s")
    negative = [*chat("No."), {"role": "user", "content": "No."}]
    vec = extract(model, tokenizer, [positive], [negative], pooling=pooling)
    expected = pooled(positive, "</s>\n") - pooled(negative, "</s>\n<s>user\nNo.</s>\n")
    close(vec.offsets(1)[2], expected)


@pytest.mark.parametrize(
    ("template", "count"),
    [
        ("{% for m in messages %}<s>{{ m.content | trim }}</s>{% endfor %}", 5),
        ("{% for m in messages %}{{ m.content | length }}:{{ m.content }}</s>{% endfor %}", 5),
    ],
)
def test_a_template_may_trim_the_reply_or_depend_on_it(llama, template, count):
    counts = []

    def pooling(states, mask):
        counts.append(int(mask.sum()))
        return states[:, -2]

    tokenizer = toy_tokenizer(chat_template=template)
    extract(llama, tokenizer, [chat(" Yés. ")], [chat("Nope.\n")], pooling=pooling)
    assert counts == [count, count]


def test_a_string_gets_the_tokenizers_own_start_token_and_a_conversation_only_one(llama):
    tokenizer = toy_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    lengths = []
    extract(
        llama,
        tokenizer,
        ["abc"],
        [chat("x")],
        pooling=lambda s, m: lengths.append(len(m[0])) or s[:, 0],
    )
    plain = toy_tokenizer()
    expected = len(plain.encode(plain.apply_chat_template(chat("x"), tokenize=False)))
    assert sorted(lengths) == [4, expected]


def test_sinks_past_the_first_token_are_dropped(llama, tokenizer):
    llama.get_input_embeddings().weight.data[tokenizer.encode("!")] *= 1e5
    vec = extract(llama, tokenizer)
    close(vec.offsets(1)[2], naive.direction(llama, tokenizer, POSITIVE, NEGATIVE, 2, POOLINGS[1]))
    assert (
        vec.offsets(1)[2].norm()
        < extract(llama, tokenizer, pooling="mean").offsets(1)[2].norm() / 20
    )


def test_nothing_runs_after_the_deepest_layer(llama, tokenizer):
    ran = []
    for module in (find_blocks(llama)[2], llama.lm_head):
        module.register_forward_pre_hook(lambda module, _: ran.append(module))
    extract(llama, tokenizer, layers=[0, 1])
    assert ran == []


def test_provenance_and_defaults(llama, tokenizer):
    vec = ContrastiveExtractor(llama, tokenizer).extract(iter(POSITIVE), NEGATIVE, poles=("a", "b"))
    assert (vec.layers, vec.poles) == ([2], ("a", "b"))
    assert (vec.provenance.pooling, vec.provenance.counts) == ("mean_no_sink", (4, 3))


def test_all_layers_are_candidates_that_must_be_chosen(llama, tokenizer):
    vec = extract(llama, tokenizer, layers="all")
    with pytest.raises(ValueError, match="select"):
        steer(llama, vec, 1)
    assert vec.select(2) == extract(llama, tokenizer)


def test_a_training_model_is_read_without_dropout_and_left_as_it_was(tokenizer):
    model = toy_model("gpt2")
    expected = extract(model, tokenizer)
    before = naive.traces(model.train())
    assert extract(model, tokenizer) == expected
    assert all(module.training for module in model.modules())
    assert naive.traces(model) == before


def test_no_pad_token_is_needed_or_added():
    tokenizer = toy_tokenizer(pad_token=None, eos_token=None)
    assert extract(toy_model("bloom"), tokenizer).width == 32
    assert tokenizer.pad_token is None


def test_another_threads_pass_is_neither_read_nor_stopped(llama, tokenizer):
    ids = torch.tensor([[5, 6, 7]])
    results = []

    def pooling(states, mask):
        thread = threading.Thread(target=lambda: results.append(llama(ids).logits))
        thread.start()
        thread.join()
        return states[:, -1]

    extract(llama, tokenizer, ["ab"], ["cd"], pooling=pooling, layers=[1, 2])
    assert [torch.equal(result, llama(ids).logits) for result in results] == [True] * 4


@pytest.mark.parametrize(
    ("positive", "options", "message"),
    [
        ([], {}, "positive"),
        (["Fine.", ""], {}, "positive"),
        ("One string.", {}, "list"),
        (["Fine.", "a"], {}, r"positive\[1\] is a single token"),
        (NEGATIVE[::-1] * 2, {}, "the same"),
        (["x" * 513], {}, r"positive\[0\] has 513 tokens.*512"),
        (POSITIVE, {"layers": 4}, "no layer 4"),
        (POSITIVE, {"layers": []}, "layers must be"),
        (POSITIVE, {"layers": "middle"}, "layers must be"),
        (POSITIVE, {"layers": 1.5}, "layers must be"),
        (POSITIVE, {"pooling": "max"}, "pooling must be"),
        (POSITIVE, {"pooling": lambda states, mask: states}, r"\[batch, hidden\]"),
        (POSITIVE, {"batch_tokens": 0}, "batch_tokens"),
        (POSITIVE, {"blocks": "model.h"}, "'model.layers'"),
    ],
)
def test_bad_input_names_its_cause(llama, tokenizer, positive, options, message):
    before = naive.traces(llama)
    with pytest.raises((ValueError, TypeError), match=message):
        extract(llama, tokenizer, positive, **options)
    assert naive.traces(llama) == before


@pytest.mark.parametrize("name", ["llama", "bloom"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_non_finite_activation_names_its_example_and_layer(tokenizer, name, pooling):
    model = toy_model(name)
    model.get_input_embeddings().weight.data[tokenizer.encode("W")] = torch.nan
    with pytest.raises(ValueError, match=r"negative\[0\].*not finite at layer 2"):
        extract(model, tokenizer, POSITIVE[:2], pooling=pooling)


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "no chat template"), ("{{ raise_exception('No system role') }}", "No system role")],
)
def test_a_conversation_needs_a_template_that_takes_it(llama, template, message):
    with pytest.raises(ValueError, match=message):
        extract(llama, toy_tokenizer(chat_template=template), [chat("Yes.")], [chat("No.")])


def test_another_models_tokenizer_is_refused(tokenizer):
    with pytest.raises(ValueError, match="tokenizer that belongs"):
        extract(toy_model(vocab_size=50), tokenizer)


@pytest.mark.pretrained
def test_both_sinks_of_a_real_text_are_dropped(smol):
    model, tokenizer = smol
    texts = ["\n\nThank you for waiting.", "Wait there."]
    first, second = (
        naive.block_output(model, 15, torch.tensor([tokenizer.encode(text)]))[0] for text in texts
    )
    norms = first.norm(dim=-1)
    assert (norms > 30 * norms.min()).tolist()[:3] == [True, True, False]
    vec = extract(model, tokenizer, texts[:1], texts[1:])
    close(vec.offsets(1)[15], first[2:].mean(0) - second[1:].mean(0))


@pytest.mark.parametrize("failing_layer", [0, 2])
def test_a_pass_that_runs_out_of_memory_is_halved_and_nothing_counts_twice(
    llama, tokenizer, failing_layer
):
    pairs = load_pairs("tone")
    expected = ContrastiveExtractor(llama, tokenizer, [1, 3]).extract(*pairs).offsets(1)
    room = 300

    def overflow(block, args):
        if args[0].shape[:2].numel() > room:
            raise torch.OutOfMemoryError

    llama.model.layers[failing_layer].register_forward_pre_hook(overflow)
    extractor = ContrastiveExtractor(llama, tokenizer, [1, 3])
    torch.testing.assert_close(extractor.extract(*pairs).offsets(1), expected, atol=1e-4, rtol=0)
    room = 1
    with pytest.raises(torch.OutOfMemoryError):
        extractor.extract(*pairs)

"""How texts are laid out in passes, and the kernels that run them."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import naive
from tests.toys import toy_model, toy_tokenizer
from tonesteer import ContrastiveExtractor
from tonesteer._residual import batches, evaluating, fastest_dtype, inference

MODELS = {name: toy_model(name) for name in ("llama", "bloom")}


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(3, 5), min_size=1, max_size=40), max_size=40),
    st.integers(1, 300),
    st.sampled_from(sorted(MODELS)),
)
def test_each_text_lies_whole_in_one_batch_within_the_budget(texts, budget, name):
    seen = []
    for inputs, spots in batches(MODELS[name], texts, budget):
        assert inputs["input_ids"].numel() <= budget or len(spots) == 1
        for text, row, columns in spots:
            assert inputs["input_ids"][row, list(columns)].tolist() == texts[text]
            seen.append(text)
    assert sorted(seen) == list(range(len(texts)))


@pytest.mark.parametrize(("shared", "most"), [(0, 1.05), (60, 0.35)])
def test_packing_pads_little_and_reads_a_shared_opening_seldom(shared, most):
    torch.manual_seed(0)
    lengths = torch.randint(5, 30, (400,)).tolist()
    texts = [[7] * shared + torch.randint(3, 259, (n,)).tolist() for n in lengths]
    read = sum(inputs["input_ids"].numel() for inputs, _ in batches(MODELS["llama"], texts, 1024))
    assert read <= most * sum(map(len, texts))


OPENINGS = ["You are kind, and you answer at length. ", "You are blunt, and you waste no words. "]
ENDINGS = st.lists(st.text("ab ", max_size=40), min_size=15, max_size=20)


@settings(max_examples=12)
@given(
    ENDINGS,
    ENDINGS,
    st.sampled_from(["mean", "mean_no_sink", "last"]),
    st.sampled_from([1, 50, 1024]),
    st.sampled_from([("llama", {}), ("mistral", {"sliding_window": 60})]),
    st.sampled_from(["eager", "sdpa"]),
)
def test_shared_openings_change_no_result(first, second, pooling, budget, kind, attention):
    model, tokenizer = toy_model(kind[0], **kind[1]), toy_tokenizer()
    model.set_attn_implementation(attention)
    positive = [OPENINGS[0] + ending for ending in first] + ["Apart from all."]
    negative = [OPENINGS[1] + ending for ending in second]
    extractor = ContrastiveExtractor(model, tokenizer, [0, 2], pooling=pooling, batch_tokens=budget)
    for layer, found in extractor.extract(positive, negative).offsets(1).items():
        expected = naive.direction(model, tokenizer, positive, negative, layer, pooling)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max())


def test_an_opening_is_read_once_however_many_batches_share_it():
    model, read = toy_model(), []
    model.model.embed_tokens.register_forward_pre_hook(
        lambda _, args: read.extend(args[0].flatten())
    )
    tokenizer = toy_tokenizer()
    texts = [f"{OPENINGS[0]}! Number {number}." for number in range(200)]
    ContrastiveExtractor(model, tokenizer, batch_tokens=64).extract(texts[::2], texts[1::2])
    assert read.count(*tokenizer.encode("!")) == 1


def wide_model(name="llama"):
    return toy_model(name, hidden_size=256, num_hidden_layers=2, initializer_range=0.05)


@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 7)])
@pytest.mark.parametrize("passes", [1, 100])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_the_faster_kernels_give_the_plain_result(name, shape, passes, dtype, error):
    model = wide_model(name).to(dtype)
    ids = torch.randint(3, 259, shape)
    for _ in range(2):
        with evaluating(model, passes):
            fast = [model(ids).logits for _ in range(2)]
        torch.testing.assert_close(fast, [model(ids).logits] * 2, atol=error, rtol=error)
        model.lm_head.weight.data *= -1  # No copy may outlive its block.


@pytest.mark.parametrize(("passes", "room"), [(1, 10**9), (100, 10**9), (100, 300_000)])
def test_weights_are_copied_once_for_many_passes_and_within_the_limit(monkeypatch, passes, room):
    model, copied = wide_model().to(fastest_dtype("cpu")), []
    if not inference._onednn_dtype(model):
        pytest.skip("oneDNN does not suit this processor.")
    monkeypatch.setattr(inference, "MOST_COPIED_BYTES", room)
    monkeypatch.setattr(
        torch.ops.mkldnn, "_reorder_linear_weight", lambda w, _: copied.append(w.nbytes) or w
    )
    with evaluating(model, passes):
        for _ in range(3):
            model(torch.tensor([[5, 6]]))
    total = sum(m.weight.nbytes for m in model.modules() if isinstance(m, torch.nn.Linear))
    if passes == 1:
        assert not copied
    else:
        assert sum(copied) == total if room > total else 0 < sum(copied) <= room

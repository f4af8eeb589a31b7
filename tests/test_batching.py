"""How texts are laid out in passes, and the kernels that run them."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toys import toy_model
from tonesteer._residual import batches, evaluating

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


@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 7)])
def test_the_faster_kernels_give_the_plain_result(name, shape):
    model = toy_model(name, hidden_size=256, num_hidden_layers=2, initializer_range=0.05)
    ids = torch.randint(3, 259, shape)
    with evaluating(model):
        fast = model(ids).logits
    torch.testing.assert_close(fast, model(ids).logits, atol=1e-4, rtol=1e-4)

"""Extraction and steering on every causal-LM type that transformers has.

`python -m tests.test_architectures` runs the same checks, for the table in docs/models.md.
"""

import json

import pytest
import torch
import transformers
from torch.testing import assert_close

from benchmarks.recording import RESULTS, record
from tests import naive, zoo
from tests.toys import toy_tokenizer
from tonesteer import ContrastiveExtractor, steer, sweep
from tonesteer._residual import find_blocks, packing_limit
from tonesteer._residual.opening import FEWEST_TEXTS
from tonesteer._residual.packing import PACKABLE

# These come from the models' own code, at sizes and on hardware that it does not expect.
pytestmark = pytest.mark.filterwarnings("ignore")

REFUSED = {
    "blt": "no single stack",
    "hrm_text": "no single stack",
    "inkling2_loop_text": "only its share",
    "inkling2_text": "only its share",
    "prophetnet": "n-gram streams",
    "reformer": "two halves",
}
NOT_BUILT = {
    "gemma3n": "Its vision tower needs timm. Its text model is `gemma3n_text`.",
    "gemma4_assistant": "It drafts from another model's states, and reads no text of its own.",
    "gemma4_unified_assistant": "It drafts from another model's states, like `gemma4_assistant`.",
    "musicgen": "It writes audio codes, and does not build from its default config.",
    "musicgen_melody": "It writes audio codes, and does not build from its default config.",
}
# The oldest transformers that we allow gets these wrong with no steering at all.
BROKEN_IN_5_6 = {
    **dict.fromkeys(["dbrx", "emu3", "llama4", "qwen3_5", "qwen3_5_moe"], "does not build"),
    **dict.fromkeys(["cpmant", "zamba"], "does not generate"),
    **dict.fromkeys(["doge", "glm_moe_dsa"], "attends to later tokens"),
    "git": "misreads left padding",
}
WORKING = [name for name in zoo.TYPES if name not in REFUSED | NOT_BUILT]
POSITIVE, NEGATIVE = ["Thank you so.", "Thank you all!", "Please."], ["No way, sir.", "Go away."]
LAYER = 1
TOKENIZER = toy_tokenizer(chat_template=None)


def as_rows(name, states, length):
    """The stream as (batch, seq, hidden), from what each architecture's source says of it."""
    if name == "xlnet":
        states = states.transpose(0, 1)
    if name.startswith("gemma3n"):
        states = states.permute(1, 2, 0, 3)
    return states.flatten(2)[:, -length:]


def next_input(name, model, ids):
    """What the block after LAYER receives, which is the true stream, and the logits."""
    seen = []
    after = (model.transformer.attentions if name == "xlm" else find_blocks(model))[LAYER + 1]

    def record(_, args, kwargs):
        seen.append((args[0] if args else kwargs["hidden_states"]).clone())

    with after.register_forward_pre_hook(record, with_kwargs=True), torch.no_grad():
        logits = model(input_ids=ids, use_cache=False).logits
    return as_rows(name, seen[0], ids.size(1)), logits


def check_extraction(name, model, positive=POSITIVE, negative=NEGATIVE):
    def centre(texts):
        rows = (torch.tensor([TOKENIZER.encode(text)]) for text in texts)
        pooled = [naive.pool(next_input(name, model, ids)[0][0], "mean_no_sink") for ids in rows]
        return sum(pooled) / len(texts)

    vec = ContrastiveExtractor(model, TOKENIZER, LAYER).extract(positive, negative)
    expected = centre(positive) - centre(negative)
    assert_close(vec.offsets(1)[LAYER], expected, rtol=0, atol=1e-4 * expected.abs().max())
    return vec


def check_steering(name, model, vec):
    ids = torch.tensor([TOKENIZER.encode(text) for text in ("Hello, all", "Good night")])
    stream, logits = next_input(name, model, ids)
    before = naive.traces(model)
    with steer(model, vec, [2.0, -1.0]):
        moved, steered = next_input(name, model, ids)
    offsets = torch.stack([vec.offsets(alpha)[LAYER] for alpha in (2.0, -1.0)])
    assert torch.equal(moved, stream + offsets[:, None])
    assert not any(torch.equal(a, b) for a, b in zip(steered, logits, strict=True))
    assert torch.equal(next_input(name, model, ids)[1], logits)
    assert naive.traces(model) == before


def check_sweep(name, model, vec):
    positions = "all" if name in ("xlm", "xlnet") else "reply"
    settings = {"max_new_tokens": 3, "do_sample": False, "eos_token_id": 2}
    for where in {positions, "all"} if packing_limit(model) else {positions}:
        prompts = ["Hello, all", "Hello!"]
        for reply in sweep(model, TOKENIZER, vec, prompts, [-2, 2], positions=where, **settings):
            ids = torch.tensor([TOKENIZER.encode(reply.prompt)])
            with steer(model, vec, reply.alpha, positions=where):
                alone = model.generate(ids, attention_mask=torch.ones_like(ids), **settings)
            assert [t for t in alone[0, ids.size(1) :].tolist() if t != 2] == list(reply.tokens)


def check(name):
    model = zoo.build(name)
    vec = check_extraction(name, model)
    if packing_limit(model):
        opened = [f"One opening for all of them: {2**n}" for n in range(FEWEST_TEXTS)]
        check_extraction(name, model, opened[:7], opened[7:])
    check_steering(name, model, vec)
    check_sweep(name, model, vec)
    assert bool(packing_limit(model)) == (name in PACKABLE) or name != model.config.model_type


def refusal(name):
    model = zoo.build(name)
    with pytest.raises(ValueError, match=REFUSED[name]):
        steer(model, naive.random_vector([LAYER], 64), 1)
    with pytest.raises(ValueError, match=REFUSED[name]) as error:
        ContrastiveExtractor(model, TOKENIZER)
    return str(error.value)


@pytest.mark.parametrize("name", WORKING)
def test_extraction_and_steering_use_the_true_stream(name):
    if transformers.__version__.startswith("5.6.") and name in BROKEN_IN_5_6:
        pytest.skip(f"In this release it {BROKEN_IN_5_6[name]}.")
    check(name)


@pytest.mark.parametrize("name", sorted(REFUSED.keys() & zoo.TYPES))
def test_the_rest_are_refused_with_their_reason(name):
    assert refusal(name)


def test_the_support_table_is_of_these_checks():
    table = json.loads((RESULTS / "architectures.json").read_text())
    assert len(table["working"]) >= 192
    assert set(table["working"]) >= PACKABLE
    if table["versions"]["transformers"] == transformers.__version__:
        assert (table["working"], table["refused"].keys()) == (WORKING, REFUSED.keys())


if __name__ == "__main__":
    for name in WORKING:
        check(name)
    refused = {name: refusal(name) for name in REFUSED}
    table = {"working": WORKING, "packed": sorted(PACKABLE), "refused": refused}
    record("architectures", table | {"not built": NOT_BUILT})

"""Models as people really hold them: wrapped, compiled, quantized, offloaded or in training."""

import copy

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from tests import naive, zoo
from tests.toys import toy_model
from tonesteer import ContrastiveExtractor, SteeredModel, steer, sweep

IDS = torch.tensor([[5, 9, 14, 30, 41, 8], [77, 6, 5, 120, 9, 33]])
PAIRS = ["Thank you for waiting.", "Please."], ["Wait.", "No, and that is final."]


def check_works(model, tokenizer, tolerance=1e-4):
    """Extraction, a steered pass and a sweep all agree with the naive reference."""
    vec = ContrastiveExtractor(model, tokenizer, 1).extract(*PAIRS)
    expected = naive.direction(model, tokenizer, *PAIRS, 1, "mean_no_sink").float()
    assert_close(vec.offsets(1)[1], expected, rtol=0, atol=tolerance * expected.abs().max())
    plain = naive.block_output(model, 1, IDS)
    with steer(model, vec, 2):
        moved = naive.block_output(model, 1, IDS)
    assert torch.equal(moved, plain + vec.offsets(2)[1].to(plain.dtype))
    if tolerance <= 1e-4:
        for reply in sweep(model, tokenizer, vec, ["Hi"], [-2, 2], max_new_tokens=4):
            prompt = tokenizer.encode("<s>user\nHi</s>\n<s>assistant\n")
            alone = naive.reply(model, vec, reply.alpha, prompt, max_new_tokens=4)
            assert list(reply.tokens) == alone[0].tolist()
    return vec


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_takes_the_same_vector(model, tokenizer, dtype):
    vec = ContrastiveExtractor(model, tokenizer, 1).extract(*PAIRS)
    assert check_works(model.to(dtype), tokenizer, 0.05).cosine(vec) > 0.99
    assert SteeredModel(model, vec)(IDS).logits.dtype == dtype


def test_an_offset_that_overflows_float16_is_refused(llama):
    with pytest.raises(ValueError, match=r"overflows torch\.float16"):
        SteeredModel(llama.half(), naive.random_vector(), 1e6)(IDS)


def test_a_lora_model(llama, tokenizer):
    vec = ContrastiveExtractor(llama, tokenizer).extract(*PAIRS)
    config = LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model = get_peft_model(llama, config).eval()
    check_works(model, tokenizer)
    with steer(model, vec, [1, -1], positions="reply"):
        output = model.generate(IDS, max_new_tokens=4, num_beams=2)
    alone = naive.reply(model, vec, -1, IDS[1].tolist(), "reply", max_new_tokens=4, num_beams=2)
    assert torch.equal(output[1:, 6:], alone)


@pytest.mark.filterwarnings("ignore:Position ids")
def test_prompt_tunings_tokens_are_not_pooled(llama, tokenizer):
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    model = get_peft_model(llama, config).eval()
    vec = ContrastiveExtractor(model, tokenizer, 1, pooling="mean").extract(["Yes."], ["Nope"])
    yes, no = (
        naive.block_output(model, 1, torch.tensor([tokenizer.encode(text)]))[0, 3:].mean(0)
        for text in ("Yes.", "Nope")
    )
    assert_close(vec.offsets(1)[1], yes - no, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match="prompt tuning"):
        steer(model, vec, 1, positions="reply", reply_start=2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # From torch's compiler, as it imports.
@pytest.mark.parametrize("how", ["wrapper", "forward", "block", "around"])
def test_a_model_compiled_beforehand_equals_eager(llama, tokenizer, how):
    torch.compiler.reset()
    runs = []

    def backend(graph, _):
        return lambda *inputs: runs.append(1) or graph(*inputs)

    vec = ContrastiveExtractor(llama, tokenizer).extract(*PAIRS)
    plain, expected = llama(IDS).logits, SteeredModel(llama, vec)(IDS).logits
    model = llama
    if how == "around":
        assert torch.equal(
            torch.compile(SteeredModel(llama, vec), backend=backend)(IDS).logits, expected
        )
        return
    if how == "wrapper":
        model = torch.compile(llama, backend=backend)
    elif how == "forward":
        llama.forward = torch.compile(llama.forward, backend=backend)
    else:
        llama.model.layers[2].compile(backend=backend)
    with torch.no_grad():
        model(IDS)
        with steer(model, vec, 1):
            assert torch.equal(model(IDS).logits, expected)
        assert ContrastiveExtractor(model, tokenizer).extract(*PAIRS) == vec
        runs.clear()
        assert_close(model(IDS).logits, plain)
    assert runs, "The compiled graph is in use again."


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")  # Its new name is too new.
@pytest.mark.parametrize("checkpointing", [None, "reentrant", "plain"])
@pytest.mark.parametrize("inside", [True, False])
def test_gradients_flow_through_a_steered_pass(llama, checkpointing, inside):
    vec, reference = naive.random_vector([1]), copy.deepcopy(llama.train())
    with naive.added(reference, vec, 1, 2):
        reference(IDS, labels=IDS).loss.backward()
    if checkpointing:
        llama.gradient_checkpointing_enable({"use_reentrant": checkpointing == "reentrant"})
    with steer(llama, vec, [1, 1], positions="reply", reply_start=3):
        loss = llama(IDS, labels=IDS, use_cache=False).loss
        if inside:
            loss.backward()
    if not inside:
        loss.backward()
    for ours, theirs in zip(llama.parameters(), reference.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad)


@pytest.mark.filterwarnings("ignore:You are calling .generate")  # Early releases, about "meta".
def test_a_model_offloaded_to_disk(llama, tokenizer, tmp_path):
    vec = ContrastiveExtractor(llama, tokenizer, 1).extract(*PAIRS)
    llama.save_pretrained(tmp_path / "model")
    places = {f"model.layers.{i}": "disk" if i % 2 else "cpu" for i in range(4)}
    places |= {"model.embed_tokens": "disk", "model.norm": "cpu", "model.rotary_emb": "cpu"}
    model = AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", device_map=places | {"lm_head": "disk"}, offload_folder=tmp_path / "off"
    )
    assert check_works(model, tokenizer).cosine(vec) > 0.9999
    assert_close(SteeredModel(model, vec)(IDS).logits, SteeredModel(llama, vec)(IDS).logits)
    assert all(weight.is_meta for weight in model.model.layers[1].parameters())


@pytest.mark.filterwarnings("ignore")  # bitsandbytes warns of its slow kernels on a CPU.
@pytest.mark.newest
def test_a_quantized_model_takes_the_full_precision_vector(tokenizer, tmp_path):
    from transformers import BitsAndBytesConfig

    full = toy_model(hidden_size=64)
    vec = ContrastiveExtractor(full, tokenizer, 1).extract(*PAIRS)
    full.save_pretrained(tmp_path)
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=config, device_map="cpu"
    )
    assert model.model.layers[1].mlp.up_proj.weight.dtype == torch.uint8
    assert check_works(model, tokenizer, 0.05).cosine(vec) > 0.8
    assert not torch.equal(SteeredModel(model, vec)(IDS).logits, model(IDS).logits)


def test_only_the_text_blocks_of_a_multimodal_model_are_hooked():
    model = zoo.build("gemma3")
    with steer(model, naive.random_vector(width=64), 1):
        hooked = [name for name, module in model.named_modules() if module._forward_hooks]
    assert hooked == ["model.language_model", "model.language_model.layers.2"]


@pytest.mark.newest
def test_a_block_that_text_skips_is_refused_not_ignored(tokenizer):
    model = zoo.build("mllama")
    with pytest.raises(ValueError, match="skipped layer 3"):
        SteeredModel(model, naive.random_vector([3], 64))(IDS)
    with pytest.raises(ValueError, match="skipped layer 3"):
        ContrastiveExtractor(model, tokenizer, 3).extract(*PAIRS)


@pytest.mark.newest
def test_late_blocks_that_see_only_the_last_token_are_read_and_steered(tokenizer):
    model = zoo.build("gemma4_text")
    vec = ContrastiveExtractor(model, tokenizer, 2).extract(*PAIRS)
    expected = naive.direction(model, tokenizer, *PAIRS, 2, "mean_no_sink")
    assert_close(vec.offsets(1)[2], expected, rtol=1e-3, atol=1e-3)
    steered = SteeredModel(model, vec, positions="reply")
    whole = steered(IDS, reply_start=6).logits[:, -1]
    last = steered(IDS, reply_start=6, logits_to_keep=1).logits[:, -1]
    assert_close(last, whole, rtol=1e-3, atol=1e-3)


@pytest.mark.newest
def test_blocks_can_be_named_where_there_are_several_stacks(tokenizer):
    model = zoo.build("hrm_text")
    vec = ContrastiveExtractor(model, tokenizer, blocks="model.H_module.layers").extract(*PAIRS)
    steered = SteeredModel(model, vec, blocks=model.model.H_module.layers)
    assert not torch.equal(steered(IDS).logits, model(IDS).logits)


@pytest.mark.newest
@pytest.mark.parametrize("name", ["mamba", "qwen3_next"])
def test_reply_start_counts_the_tokens_in_a_recurrent_cache(name):
    model = zoo.build(name)
    steered = SteeredModel(model, naive.random_vector([1], 64), positions="reply")
    cache = model(IDS[:, :5], use_cache=True).cache
    step = steered(IDS[:, 5:], cache=cache, reply_start=6).logits
    assert_close(step, steered(IDS, reply_start=6).logits[:, 5:], rtol=1e-3, atol=1e-3)


def test_reply_start_is_refused_where_a_state_does_not_count_its_tokens():
    model = zoo.build("rwkv")
    steered = SteeredModel(model, naive.random_vector([1], 64), positions="reply")
    state = model(IDS[:1, :5], use_cache=True)[1]
    with pytest.raises(ValueError, match="does not tell how many tokens"):
        steered(IDS[:1, 5:], None, None, state, reply_start=6)

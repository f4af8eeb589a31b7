import copy
import gc
import shutil
import weakref
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import (
    AutoModelForCausalLM,
    CLIPVisionConfig,
    LlavaConfig,
    LlavaForConditionalGeneration,
)

from tests.toys import toy_model
from tonesteer._residual import find_blocks
from tonesteer._residual.identity import identify, is_model, same_base
from tonesteer._vector import Provenance, SteeringVector

PRECISIONS = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def base_of(model):
    return identify(model, find_blocks(model))


def recognised(base, model):
    """The verdict on a live model, which must be the verdict on its description too."""
    verdict = is_model(base, model, find_blocks(model))
    assert same_base(base, base_of(model)) == same_base(base_of(model), base) == verdict
    return verdict


def made_for(model):
    return SteeringVector({2: torch.ones(32)}, provenance=Provenance(base_of(model)))


def quantized(model):
    for layer in find_blocks(model).modules():
        if isinstance(layer, nn.Linear):
            layer.weight = nn.Parameter((layer.weight * 100).to(torch.int8), requires_grad=False)
    return model


def with_lora(model, **options):
    config = LoraConfig(target_modules=["v_proj"], init_lora_weights=False, **options)
    return get_peft_model(model, config)


@pytest.fixture
def downloaded(monkeypatch, tmp_path):
    """Name a model as if it had come from the Hub."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))

    def name_it(model, name):
        folder = tmp_path / "cache" / f"models--{name.replace('/', '--')}" / "snapshots"
        folder.mkdir(parents=True, exist_ok=True)
        model.config.name_or_path = name
        return model

    return name_it


def test_every_precision_is_the_same_model(model):
    versions = [copy.deepcopy(model).to(dtype) for dtype in PRECISIONS]
    assert all(recognised(base_of(a), b) for a in versions for b in versions)


def test_weights_too_small_for_float16_are_the_same_model():
    model = toy_model(initializer_range=1e-6)
    assert recognised(base_of(model), model.half())


def test_other_weights_or_another_depth_are_another_model(model):
    name, base = model.config.model_type, base_of(model)
    assert recognised(base, toy_model(name, seed=1)) is False
    assert recognised(base, toy_model("mistral", seed=1)) is False
    del find_blocks(model)[-1]
    assert recognised(base, model) is False


def test_one_step_of_training_makes_another_model(model):
    base, tokens = base_of(model), torch.arange(3, 40)[None]
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    assert recognised(base, model) is False


@pytest.mark.parametrize("matrix", ["self_attn.v_proj", "self_attn.o_proj", "mlp.down_proj"])
def test_a_change_in_place_is_seen_by_the_next_check(llama, matrix):
    vec = made_for(llama)
    vec.check(llama)
    find_blocks(llama)[-1].get_submodule(matrix).weight.data *= 1.01
    with pytest.raises(ValueError, match=r"another model.*strict=False"):
        vec.check(llama)
    vec.check(llama, strict=False)


def test_a_peft_wrapper_is_the_same_model_until_it_is_merged(llama):
    base = base_of(llama)
    wrapped = with_lora(llama, modules_to_save=["embed_tokens", "input_layernorm", "mlp"])
    assert base_of(wrapped) == base
    assert recognised(base, wrapped)
    assert recognised(base, wrapped.merge_and_unload()) is False


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_a_compiled_model_or_block_is_the_same_model(llama):
    base, blocks = base_of(llama), find_blocks(llama)
    blocks[3] = torch.compile(blocks[3], backend="eager")
    assert base_of(torch.compile(llama, backend="eager")) == base


def test_a_multimodal_wrapper_is_the_same_model(llama):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 8, "patch_size": 4}
    vision = CLIPVisionConfig(num_hidden_layers=4, num_attention_heads=2, **sizes)
    llava = LlavaForConditionalGeneration(
        LlavaConfig(vision_config=vision, text_config=llama.config)
    )
    assert recognised(base_of(llama), llava) is False
    llava.model.language_model.load_state_dict(llama.model.state_dict())
    assert recognised(base_of(llama), llava)


def test_added_tokens_leave_the_model_the_same(model):
    base = base_of(model)
    model.resize_token_embeddings(400, mean_resizing=False)
    assert recognised(base, model)


def test_a_quantized_model_is_known_by_the_weights_that_remain_readable(llama):
    base = base_of(llama)
    assert recognised(base, quantized(llama))
    assert recognised(base, quantized(toy_model(seed=1))) is False


def test_untrained_norms_do_not_show_two_models_to_be_one(llama):
    other = quantized(toy_model(seed=1))
    other.get_input_embeddings().to("meta")
    assert recognised(base_of(llama), other) is None


def test_the_hub_id_decides_only_where_no_weights_can(llama, downloaded):
    base = base_of(downloaded(llama, "org/model"))
    assert base.name == "org/model"
    assert recognised(base, downloaded(toy_model().to("meta"), "Org/Model"))
    assert recognised(base, downloaded(toy_model().to("meta"), "org/other")) is False
    assert recognised(base, downloaded(toy_model(), "org/mirror"))
    assert recognised(base, downloaded(toy_model(seed=1), "org/model")) is False


def test_a_model_that_nothing_identifies_is_refused_with_the_remedy(llama):
    vec = made_for(llama)
    with pytest.raises(ValueError, match=r"nothing shows.*strict=False"):
        vec.check(llama.to("meta"))
    vec.check(llama, strict=False)


def test_layers_are_checked_without_provenance_and_without_strict(llama):
    SteeringVector({3: torch.ones(32)}).check(llama)
    with pytest.raises(ValueError, match="layer 4, but the model has layers 0 to 3"):
        SteeringVector({0: torch.ones(32), 4: torch.ones(32)}).check(llama, strict=False)


@pytest.mark.parametrize("folder", ["acme/secret", "secret", "./acme/secret", "{}/secret"])
def test_a_local_copy_is_the_same_model_and_its_path_is_never_kept(
    llama, folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder = folder.format(tmp_path)
    llama.save_pretrained(folder)
    local = AutoModelForCausalLM.from_pretrained(folder)
    assert base_of(local) == replace(base_of(llama), name=None)
    shutil.move(folder, "elsewhere")
    assert base_of(local).name is None


def test_a_folder_that_hides_a_hub_model_does_not_get_its_name(
    llama, downloaded, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "org/model").mkdir(parents=True)
    assert base_of(downloaded(llama, "org/model")).name is None


def test_a_check_keeps_nothing_of_the_model_alive():
    model = toy_model()
    vec = made_for(model)
    vec.check(model)
    parts = [weakref.ref(part) for part in (*model.modules(), *model.parameters())]
    del model
    gc.collect()
    assert not any(part() is not None for part in parts)


@pytest.mark.pretrained
def test_a_real_model_is_known_by_name_and_in_any_precision(smol):
    base = base_of(smol[0])
    assert base.name == "HuggingFaceTB/SmolLM2-135M-Instruct"
    for dtype in (torch.bfloat16, torch.float16):
        other = AutoModelForCausalLM.from_pretrained(base.name, dtype=dtype)
        assert recognised(replace(base, name=None), other)


@pytest.mark.pretrained
def test_a_real_fine_tune_is_another_model_even_when_quantized(smol):
    before_tuning = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M")
    base = replace(base_of(smol[0]), name=None)
    assert recognised(base, before_tuning) is False
    assert recognised(base, quantized(before_tuning)) is False

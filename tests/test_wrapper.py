import copy
import logging
from threading import Thread

import pytest
import torch
from transformers import GenerationConfig, TextIteratorStreamer, pipeline

from tests import naive
from tonesteer import ContrastiveExtractor, SteeredModel, SteeringVector

IDS = torch.tensor([[5, 9, 14, 30], [77, 6, 5, 120]])
VEC = naive.random_vector([1])


def solo(model, alpha):
    with naive.added(model, VEC, alpha):
        return model(IDS).logits


def test_a_calls_alpha_replaces_the_wrappers_for_that_call(model):
    steered = SteeredModel(model, VEC, alpha=0.5)
    assert torch.equal(steered(IDS, alpha=-1).logits, solo(model, -1))
    assert torch.equal(steered(IDS, alpha=0).logits, model(IDS).logits)
    assert torch.equal(steered(IDS).logits, solo(model, 0.5))
    steered.alpha = 2
    assert torch.equal(steered(IDS).logits, solo(model, 2))
    with pytest.raises(ValueError, match="finite"):
        steered.alpha = float("nan")
    assert steered.alpha == 2


def test_it_stands_in_for_the_model(llama):
    steered = SteeredModel(llama, VEC)
    assert (steered.config, steered.device, steered.training) == (llama.config, llama.device, False)
    assert list(steered.parameters()) == list(llama.parameters())
    steered.generation_config = GenerationConfig(max_new_tokens=2)
    assert steered.generate(IDS).shape == (2, 6)
    assert steered.to(torch.float64)(IDS).logits.dtype == torch.float64
    assert torch.equal(copy.deepcopy(steered)(IDS).logits, steered(IDS).logits)
    assert "alpha=1.0" in repr(steered)


def test_a_pipeline_is_steered_and_logs_no_error(model, tokenizer, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    pipe = pipeline("text-generation", model=SteeredModel(model, VEC, 1), tokenizer=tokenizer)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    prompt, settings = tokenizer.encode("Hello"), {"max_new_tokens": 5, "do_sample": False}
    for alpha, more in [(1, {}), (-1, {"alpha": -1})]:
        [result] = pipe("Hello", return_tensors=True, **settings, **more)
        expected = naive.reply(model, VEC, alpha, prompt, **settings)[0].tolist()
        assert result["generated_token_ids"] == prompt + expected


def test_it_streams_from_a_thread(model, tokenizer):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=30)
    settings = {"streamer": streamer, "max_new_tokens": 5, "alpha": -1}
    thread = Thread(target=SteeredModel(model, VEC).generate, args=[IDS[:1]], kwargs=settings)
    thread.start()
    text = "".join(streamer)
    thread.join()
    expected = naive.reply(model, VEC, -1, IDS[0].tolist(), max_new_tokens=5)
    assert text == tokenizer.decode(expected[0])


def test_saving_keeps_the_vector_and_its_settings_but_no_weights(model, tokenizer, tmp_path):
    vec = ContrastiveExtractor(model, tokenizer).extract(["Yes, please."], ["No."])
    steered = SteeredModel(model, vec, -0.25, positions="reply")
    steered.save_pretrained(tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 8000
    assert SteeringVector.from_pretrained(tmp_path) == vec
    loaded = SteeredModel.from_pretrained(tmp_path, model=model)
    assert torch.equal(loaded(IDS, reply_start=3).logits, steered(IDS, reply_start=3).logits)
    with pytest.raises(ValueError, match="pass model="):
        SteeredModel.from_pretrained(tmp_path)


def test_per_row_strengths_are_not_saved(llama, tmp_path):
    with pytest.raises(ValueError, match="Only one strength"):
        SteeredModel(llama, VEC, [1, 2]).save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.pretrained
def test_loading_fetches_the_base_model_that_the_vector_names(smol, tmp_path):
    vec = ContrastiveExtractor(*smol).extract(["Yes, please."], ["No way."])
    vec.save(tmp_path / "vec.safetensors")
    loaded = SteeredModel.from_pretrained(tmp_path / "vec.safetensors", dtype=torch.float32)
    assert torch.equal(loaded(IDS).logits, SteeredModel(smol[0], vec)(IDS).logits)

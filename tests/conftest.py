import sys
import warnings

import pytest
import torch
from hypothesis import settings
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.hub_server import hub as hub
from tests.toys import toy_model, toy_tokenizer
from tonesteer._cli import main

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """Importing some models contacts the Hub. Only a test marked `pretrained` may."""
    if not request.node.get_closest_marker("pretrained"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(params=["llama", "qwen2", "gpt2"])
def model(request):
    return toy_model(request.param)


@pytest.fixture
def llama():
    return toy_model("llama")


@pytest.fixture
def tokenizer():
    return toy_tokenizer()


@pytest.fixture(scope="session")
def smol():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    toy_model().save_pretrained(path)
    toy_tokenizer().save_pretrained(path)
    return path


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, folder):
    """Run a command on the toy model in an empty folder: its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def command(name, *arguments):
        toy = ["--model", str(folder), "--dtype", "float32", "--device", "cpu"]
        monkeypatch.setattr(sys, "argv", ["tonesteer", name, *toy, *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command

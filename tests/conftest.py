import pytest
import torch
from hypothesis import settings
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.hub_server import hub as hub
from tests.toys import toy_model, toy_tokenizer

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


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

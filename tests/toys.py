"""Real architectures at toy size, and a tokenizer, built in memory."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SPECIAL = ["<pad>", "<s>", "</s>"]
VOCABULARY = len(SPECIAL) + 256
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def toy_tokenizer(**overrides):
    """One token a byte."""
    alphabet = SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    settings = dict(zip(["pad_token", "bos_token", "eos_token"], SPECIAL, strict=True))
    settings |= {"chat_template": TEMPLATE} | overrides
    return PreTrainedTokenizerFast(tokenizer_object=core, **settings)


def toy_model(name="llama", seed=0, **overrides):
    """Four blocks of width 32, with weights large enough that replies depend on the prompt."""
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "initializer_range": 0.2,
    }
    torch.manual_seed(seed)
    config = AutoConfig.for_model(name, **sizes | TOKEN_IDS | overrides)
    return AutoModelForCausalLM.from_config(config).eval()

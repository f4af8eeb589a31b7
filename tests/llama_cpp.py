"""Write GGUF files without tonesteer, and run llama.cpp, whose conda package has no converter."""

import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
import torch


def _written(writer):
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return writer.path


def write_control_vector(path, directions, fields=None, **options):
    """Write these arrays as they are, whether or not anything could use them."""
    writer = gguf.GGUFWriter(path, "controlvector", **options)
    for key, value in (fields or {}).items():
        writer.add_key_value(f"controlvector.{key}", value, gguf.GGUFValueType.get_type(value))
    for layer, values in directions.items():
        writer.add_tensor(f"direction.{layer}", values)
    return _written(writer)


def convert(model, tokenizer, path):
    """Write a Llama model with a byte-level tokenizer, in float32."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    kinds = [gguf.TokenType.NORMAL, gguf.TokenType.CONTROL]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[i in tokenizer.added_tokens_decoder] for i in range(len(tokens))])
    writer.add_token_merges([" ".join(pair) for pair in merges] or ["never met"])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head together, and llama.cpp neighbours.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, [".weight"]), weight.float().numpy())
    return _written(writer)


def next_logits(model_file, prompt, *flags):
    """llama.cpp's logits for the token after the prompt."""
    program = Path(os.environ["LLAMA_CPP_BIN"], "llama-debug")
    exact = ["--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "--threads", "1"]
    output = ["--save-logits", "--logits-output-dir", model_file.parent]
    command = [program, "-m", model_file, "-p", prompt, *exact, *output, *flags]
    saved = model_file.with_name(f"llamacpp-{model_file.stem}.bin")
    saved.unlink(missing_ok=True)
    result = subprocess.run(command, capture_output=True, errors="replace", timeout=60)
    assert result.returncode == 0, result.stderr
    return torch.from_numpy(np.fromfile(saved, np.float32))

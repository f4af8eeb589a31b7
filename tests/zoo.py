"""Every type in transformers' causal-LM mapping, shrunk from its default config."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

TYPES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
DEPTH = 4
DEPTH_FIELDS = (
    "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth "
    "num_layers_per_stack num_blocks num_decoder_layers num_encoder_layers"
)
SIZES = {
    64: "hidden_size n_embd d_model emb_dim embed_dim dim embedding_size word_embed_proj_dim "
    "embedding_dim attention_hidden_size lru_width input_embedding_size output_embedding_size "
    "intermediate_size n_inner ffn_dim d_inner d_ff dff decoder_ffn_dim encoder_ffn_dim dim_ff "
    "ffn_hidden_size intermediate_size_mlp shared_intermediate_size dense_intermediate_size "
    "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size "
    "moe_shared_expert_intermediate_size feed_forward_size "
    "adapter_in_dim adapter_input_size adapter_out_dim",
    4: "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads "
    "encoder_attention_heads num_key_value_heads num_kv_heads kv_n_heads "
    "num_decoder_attention_heads num_encoder_attention_heads linear_num_key_heads linear_num_heads "
    "linear_num_value_heads num_experts num_local_experts n_routed_experts moe_num_experts",
    16: "head_dim d_head dim_head kv_channels global_head_dim v_head_dim q_lora_rank kv_lora_rank "
    "linear_key_head_dim linear_value_head_dim hidden_size_per_layer_input mamba_d_state "
    "state_size ssm_state_size chunk_size mamba_chunk_size qk_head_dim linear_head_dim",
    8: "qk_nope_head_dim qk_rope_head_dim rotary_dim",
    2: "num_experts_per_tok num_experts_per_token moe_k moe_topk top_k_experts",
    1: "num_expert_group n_group topk_group n_groups",
    320: "vocab_size vocab_size_per_layer_input",
}
SIZE_OF = {field: size for size, fields in SIZES.items() for field in fields.split()}
SIZE_OF |= dict.fromkeys(DEPTH_FIELDS.split(), DEPTH)

MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16}
EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
SHARED_KV = {"num_kv_shared_layers": 2}
INDEXER = {
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 64,
    "indexer_compress_ratio": 4,
}
SPECIAL = {
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "deepseek_v2": EXPERTS,
    "dots1": EXPERTS,
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention"] * 2},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "ministral": {"head_dim": 16},
    "nemotron": {"num_key_value_heads": 4},
    "xmod": {"default_language": "en_XX"},
    "blt": {"encoder_hash_byte_group_vocab": 100},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_theta": 1e4, "mrope_section": [2, 2, 4]}}
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "dory": {
        "layer_types": None,
        "n_input_layers": 1,
        "n_recurrent_layers": 2,
        "n_output_layers": 1,
    },
    "gemma3n": {"text_config": SHARED_KV},
    "gemma3n_text": SHARED_KV,
    "gemma4": {"text_config": SHARED_KV},
    "gemma4_text": SHARED_KV,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "kolibri1_1": {"index_layers": [1], "index_num_heads": 1},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "xlstm": {"qk_dim_factor": 1.0},
    "hrm_text": {"num_hidden_layers": 32},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "qwen4_exp": {"text_config": INDEXER},
    "qwen4_exp_text": INDEXER,
    "zamba2": {
        "attention_hidden_size": 128,
        "attention_head_dim": 32,
        "mamba_headdim": 16,
        "hybrid_layer_ids": [1, 3],
        "use_mamba_kernels": False,
    },
    "zaya": {"num_experts_per_tok": 1},
    "zamba": {"attention_hidden_size": 128, "attention_head_dim": 32},
    "reformer": {"axial_pos_embds_dim": [32, 32]},
}


def shrink(config, overrides):
    fields = config.to_dict()
    depth = next((fields[key] for key in DEPTH_FIELDS.split() if fields.get(key)), None)
    for key, value in list(fields.items()):
        if isinstance(part := vars(config).get(key), PreTrainedConfig):
            fields[key] = shrink(part, overrides.get(key, {})).to_dict()
        elif type(value) is int and key in SIZE_OF:
            fields[key] = SIZE_OF[key]
        elif key in ("initializer_range", "init_std") and isinstance(value, float):
            fields[key] = 0.2  # Large enough that replies depend on the prompt.
        elif key == "per_layer_config":
            fields[key] = {}
        elif key.endswith(("_token_id", "_token_index")) and value not in (None, 0, 1, 2):
            fields[key] = 0 if key == "pad_token_id" else 300
        elif isinstance(value, list) and len(value) == depth and depth > DEPTH:
            # Keep one block of each kind that the full model has.
            kinds = [kind for i, kind in enumerate(value) if kind not in value[:i]]
            fields[key] = [64] * DEPTH if key in SIZE_OF else (kinds * DEPTH)[:DEPTH]
    if "qk_rope_head_dim" in fields and fields.get("head_dim") == 16:
        fields["head_dim"] = 16 if config.head_dim != config.qk_rope_head_dim else 8
    parts = {key for key in overrides if isinstance(vars(config).get(key), PreTrainedConfig)}
    fields |= {key: value for key, value in overrides.items() if key not in parts}
    if "is_decoder" in fields:
        fields["is_decoder"] = True
    return type(config).from_dict(copy.deepcopy(fields))


def build(name):
    config = shrink(AutoConfig.for_model(name), SPECIAL.get(name, {}))
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters()
    if size > 50e6:
        raise MemoryError(f"{name} still has {size} parameters")
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()

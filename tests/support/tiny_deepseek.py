"""Tiny models with latent attention (DeepSeek V3 and GLM-4.7-Flash), and tiny DeepSeek V4 models."""

import math

import numpy as np

from support.tiny_folder import Json
from support.tiny_random import words
from support.tiny_stored import FP8_SETTINGS, TOKEN_KEYS, Model, Stored, Tensors

# ---- V3 and GLM-4.7-Flash ----


def _v3_linear(t: Tensors, c: Json, module: str, outputs: int, inputs: int, gain: float = 1.0) -> None:
    if "quantization_config" not in c:
        t.linear(module, outputs, inputs, gain)
        return
    exponents = t.fp8(module, outputs, inputs, gain)
    t.stored[f"{module}.weight_scale_inv"] = Stored("F32", np.ldexp(np.float32(1), exponents))


def _v3_attention(t: Tensors, c: Json, at: str) -> None:
    hidden, heads, latent = c["hidden_size"], c["num_attention_heads"], c["kv_lora_rank"]
    plain, rotated, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    if rank := c["q_lora_rank"]:
        _v3_linear(t, c, f"{at}.q_a_proj", rank, hidden, 0.5)
        t.norm(f"{at}.q_a_layernorm", rank)
        _v3_linear(t, c, f"{at}.q_b_proj", heads * (plain + rotated), rank, 1.5)
    else:
        _v3_linear(t, c, f"{at}.q_proj", heads * (plain + rotated), hidden, 1.5)
    _v3_linear(t, c, f"{at}.kv_a_proj_with_mqa", latent + rotated, hidden, 1.4)
    t.norm(f"{at}.kv_a_layernorm", latent)
    _v3_linear(t, c, f"{at}.kv_b_proj", heads * (plain + value), latent)
    _v3_linear(t, c, f"{at}.o_proj", hidden, heads * value, 0.6)


def _v3_feed_forward(t: Tensors, c: Json, at: str, inner: int, gain: float) -> None:
    _v3_linear(t, c, f"{at}.gate_proj", inner, c["hidden_size"])
    _v3_linear(t, c, f"{at}.up_proj", inner, c["hidden_size"])
    _v3_linear(t, c, f"{at}.down_proj", c["hidden_size"], inner, gain)


def _v3_layer(t: Tensors, c: Json, layer: int) -> None:
    at, hidden = f"model.layers.{layer}", c["hidden_size"]
    t.norm(f"{at}.input_layernorm", hidden)
    t.norm(f"{at}.post_attention_layernorm", hidden)
    _v3_attention(t, c, f"{at}.self_attn")
    if layer < c["first_k_dense_replace"]:
        _v3_feed_forward(t, c, f"{at}.mlp", c["intermediate_size"], 1.0)
        return
    experts, inner = c["n_routed_experts"], c["moe_intermediate_size"]
    t.linear(f"{at}.mlp.gate", experts, hidden)
    t.draw(f"{at}.mlp.gate.e_score_correction_bias", (experts,), 0.1, dtype="F32")
    for expert in range(experts):
        _v3_feed_forward(t, c, f"{at}.mlp.experts.{expert}", inner, 0.6)
    _v3_feed_forward(t, c, f"{at}.mlp.shared_experts", c["n_shared_experts"] * inner, 0.6)


def draw_v3(t: Tensors, c: Json) -> None:
    hidden, layers, vocabulary = c["hidden_size"], c["num_hidden_layers"], c["vocab_size"]
    t.draw("model.embed_tokens.weight", (vocabulary, hidden), 0.7)
    for layer in range(layers + c["num_nextn_predict_layers"]):
        _v3_layer(t, c, layer)
    t.norm("model.norm", hidden)
    t.linear("lm_head", vocabulary, hidden, 2.5)
    if c["num_nextn_predict_layers"]:
        at = f"model.layers.{layers}"
        t.linear(f"{at}.eh_proj", hidden, 2 * hidden)
        for norm in ("enorm", "hnorm", "shared_head.norm"):
            t.norm(f"{at}.{norm}", hidden)
        t.put(f"{at}.embed_tokens.weight", t.stored["model.embed_tokens.weight"])
        t.put(f"{at}.shared_head.head.weight", t.stored["lm_head.weight"])


_LATENT = TOKEN_KEYS | {
    "attention_bias": False,
    "first_k_dense_replace": 1,
    "hidden_act": "silu",
    "hidden_size": 96,
    "intermediate_size": 160,
    "kv_lora_rank": 64,
    "max_position_embeddings": 1024,
    "moe_intermediate_size": 32,
    "n_group": 1,
    "n_routed_experts": 6,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_attention_heads": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 3,
    "num_key_value_heads": 4,
    "num_nextn_predict_layers": 1,
    "q_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "rope_scaling": None,
    "rope_theta": 500,
    "tie_word_embeddings": False,
    "topk_group": 1,
    "topk_method": "noaux_tc",
    "v_head_dim": 32,
}
_V3 = _LATENT | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "ep_size": 1,
    "model_type": "deepseek_v3",
    "moe_layer_freq": 1,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sigmoid",
    "torch_dtype": "bfloat16",
}
_YARN = {
    "beta_fast": 32,
    "beta_slow": 1,
    "factor": 16,
    "original_max_position_embeddings": 64,
    "type": "yarn",
}
_V3_CONFIGS = {
    # Its matrices span several blocks of scales, of which the last is partial.
    "deepseek-v3": _V3
    | {
        "hidden_size": 160,
        "n_group": 4,
        "n_routed_experts": 12,
        "num_experts_per_tok": 3,
        "quantization_config": FP8_SETTINGS,
        "rms_norm_eps": 1e-6,
        "rope_scaling": _YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
        "topk_group": 2,
    },
    # The latent's norm has an epsilon of 1e-6, whatever rms_norm_eps says.
    "deepseek-v3-plain": _V3
    | {
        "n_shared_experts": 2,
        "norm_topk_prob": False,
        "num_nextn_predict_layers": 0,
        "q_lora_rank": None,
        "rms_norm_eps": 0.01,
        "rope_interleave": False,
        "routed_scaling_factor": 1.5,
        "v_head_dim": 48,
    },
    # Like the published one, it has no scoring_func.
    "glm4-moe-lite": _LATENT
    | {
        "architectures": ["Glm4MoeLiteForCausalLM"],
        "dtype": "bfloat16",
        "model_type": "glm4_moe_lite",
        "num_attention_heads": 3,
        "num_key_value_heads": 3,
        "partial_rotary_factor": 1.0,
        "qk_nope_head_dim": 96,
        "qk_rope_head_dim": 32,
        "q_lora_rank": 32,
        "rms_norm_eps": 1e-5,
        "routed_scaling_factor": 1.8,
        "v_head_dim": 64,
    },
}

# ---- V4 ----


def _v4_linear(t: Tensors, c: Json, module: str, outputs: int, inputs: int, gain: float = 1.0) -> None:
    if "quantization_config" not in c:
        t.linear(module, outputs, inputs, gain)
        return
    exponents = t.fp8(module, outputs, inputs, gain)
    t.stored[f"{module}.scale"] = Stored("F8_E8M0", (exponents + 127).astype(np.uint8))


def _v4_expert_linear(t: Tensors, c: Json, module: str, outputs: int, inputs: int, gain: float) -> None:
    if c.get("expert_dtype") != "fp4":
        _v4_linear(t, c, module, outputs, inputs, gain)
        return
    pairs, scales, values = t.mxfp4(module, (outputs, inputs), gain)
    t.stored[f"{module}.weight"] = Stored("I8", pairs)
    t.stored[f"{module}.scale"] = Stored("F8_E8M0", scales)
    t.decoded[f"{module}.weight"] = Stored(t.dtype, values)


def _compressor(t: Tensors, c: Json, at: str, ratio: int, width: int) -> None:
    """At ratio 4 a token gives values to two entries: its own group's, and the next one's."""
    outputs = 2 * width if ratio == 4 else width
    t.linear(f"{at}.wkv", outputs, c["hidden_size"])
    t.linear(f"{at}.wgate", outputs, c["hidden_size"])
    t.draw(f"{at}.ape", (ratio, outputs), 1.0, dtype="F32")
    t.norm(f"{at}.norm", width, 1.6)


def _v4_attention(t: Tensors, c: Json, at: str, ratio: int) -> None:
    hidden, heads, width, rank = c["hidden_size"], c["num_attention_heads"], c["head_dim"], c["q_lora_rank"]
    groups, grouped = c["o_groups"], c["o_groups"] * c["o_lora_rank"]
    t.draw(f"{at}.attn_sink", (heads,), 1.0, 3.0, dtype="F32")
    _v4_linear(t, c, f"{at}.wq_a", rank, hidden, 0.5)
    t.norm(f"{at}.q_norm", rank)
    _v4_linear(t, c, f"{at}.wq_b", heads * width, rank, 0.5)
    _v4_linear(t, c, f"{at}.wkv", width, hidden, 0.5)
    t.norm(f"{at}.kv_norm", width, 1.5)
    _v4_linear(t, c, f"{at}.wo_a", grouped, heads * width // groups)
    _v4_linear(t, c, f"{at}.wo_b", hidden, grouped, 0.7)
    if ratio:
        _compressor(t, c, f"{at}.compressor", ratio, width)
    if ratio == 4:
        _compressor(t, c, f"{at}.indexer.compressor", ratio, c["index_head_dim"])
        _v4_linear(t, c, f"{at}.indexer.wq_b", c["index_n_heads"] * c["index_head_dim"], rank)
        t.linear(f"{at}.indexer.weights_proj", c["index_n_heads"], hidden)


def _v4_mixture(t: Tensors, c: Json, at: str, by_id: bool) -> None:
    hidden, inner, experts = c["hidden_size"], c["moe_intermediate_size"], c["n_routed_experts"]
    t.linear(f"{at}.gate", experts, hidden, 1.5)
    if by_id:
        keys = words(f"{t.seed} {at} table", c["vocab_size"] * experts).reshape(-1, experts)
        t.put(
            f"{at}.gate.tid2eid", Stored("I64", keys.argsort()[:, : c["num_experts_per_tok"]].astype("<i8"))
        )
    else:
        t.draw(f"{at}.gate.bias", (experts,), 0.2, dtype="F32")
    matrices = {"w1": (inner, hidden, 1.5), "w2": (hidden, inner, 0.4), "w3": (inner, hidden, 1.5)}
    for matrix, (outputs, inputs, gain) in matrices.items():
        for expert in range(experts):
            _v4_expert_linear(t, c, f"{at}.experts.{expert}.{matrix}", outputs, inputs, gain)
        _v4_linear(t, c, f"{at}.shared_experts.{matrix}", outputs, inputs, gain)


def _stream_mixer(t: Tensors, c: Json, stem: str, outputs: int, scales: int) -> None:
    inputs = c["hc_mult"] * c["hidden_size"]
    t.draw(f"{stem}_fn", (outputs, inputs), 1 / math.sqrt(inputs), dtype="F32")
    t.draw(f"{stem}_base", (outputs,), 1.2, dtype="F32")
    t.draw(f"{stem}_scale", (scales,), 0.2, 0.7, dtype="F32")


def _v4_layer(t: Tensors, c: Json, at: str, layer: int) -> None:
    for block in ("attn", "ffn"):
        _stream_mixer(t, c, f"{at}.hc_{block}", (2 + c["hc_mult"]) * c["hc_mult"], 3)
        t.norm(f"{at}.{block}_norm", c["hidden_size"])
    _v4_attention(t, c, f"{at}.attn", c["compress_ratios"][layer])
    _v4_mixture(t, c, f"{at}.ffn", layer < c["num_hash_layers"])


def draw_v4(t: Tensors, c: Json) -> None:
    hidden, layers = c["hidden_size"], c["num_hidden_layers"]
    t.draw("embed.weight", (c["vocab_size"], hidden), 0.7)
    for layer in range(layers):
        _v4_layer(t, c, f"layers.{layer}", layer)
    _stream_mixer(t, c, "hc_head", c["hc_mult"], 1)
    t.norm("norm", hidden)
    t.linear("head", c["vocab_size"], hidden, 2.5)
    if c["num_nextn_predict_layers"]:
        _v4_layer(t, c, "mtp.0", layers)
        _stream_mixer(t, c, "mtp.0.hc_head", c["hc_mult"], 1)
        for projection in ("e_proj", "h_proj"):
            _v4_linear(t, c, f"mtp.0.{projection}", hidden, hidden)
        for norm in ("enorm", "hnorm", "norm"):
            t.norm(f"mtp.0.{norm}", hidden)


_V4 = TOKEN_KEYS | {
    "architectures": ["DeepseekV4ForCausalLM"],
    "attention_bias": False,
    "compress_rope_theta": 3000,
    "hc_mult": 4,
    "head_dim": 48,
    "hidden_act": "silu",
    "index_head_dim": 64,  # the least that llama.cpp takes
    "index_n_heads": 5,
    "index_topk": 6,
    "max_position_embeddings": 1024,
    "model_type": "deepseek_v4",
    "moe_intermediate_size": 32,
    "n_routed_experts": 6,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_attention_heads": 4,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 4,
    "num_key_value_heads": 1,
    "o_groups": 2,
    "o_lora_rank": 32,
    "q_lora_rank": 32,
    "qk_rope_head_dim": 16,
    "rms_norm_eps": 0.01,
    "rope_scaling": _YARN,
    "rope_theta": 200,
    "routed_scaling_factor": 1.5,
    "scoring_func": "sqrtsoftplus",
    "sliding_window": 21,
    "swiglu_limit": 2.0,
    "tie_word_embeddings": False,
    "topk_method": "noaux_tc",
    "torch_dtype": "bfloat16",
}
_V4_CONFIGS = {
    "deepseek-v4": _V4
    | {
        "compress_ratios": [0, 4, 128, 4, 0],  # the last is the MTP layer's
        "expert_dtype": "fp4",
        "hc_eps": 1e-6,
        "hc_sinkhorn_iters": 20,
        "hidden_size": 160,
        "num_hash_layers": 2,
        "num_nextn_predict_layers": 1,
        "quantization_config": FP8_SETTINGS | {"scale_fmt": "ue8m0"},
    },
    # So few rounds and so large an epsilon that each of them shows.
    "deepseek-v4-float": _V4
    | {
        "compress_ratios": [0, 4, 128, 4],
        "hc_eps": 0.02,
        "hc_sinkhorn_iters": 2,
        "hidden_size": 96,
        "num_hash_layers": 1,
        "num_nextn_predict_layers": 0,
    },
}

MODELS = {name: Model(name, config, draw_v3) for name, config in _V3_CONFIGS.items()}
MODELS |= {name: Model(name, config, draw_v4, length=420) for name, config in _V4_CONFIGS.items()}

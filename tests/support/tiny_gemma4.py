"""Tiny Gemma 4 models, in the multimodal folders that Google publishes."""

import math

from support.tiny_folder import Json
from support.tiny_stored import TOKEN_KEYS, Model, Tensors


def layer_types(layers: int, period: int) -> list[str]:
    return ["sliding_attention" if (layer + 1) % period else "full_attention" for layer in range(layers)]


def _attention(t: Tensors, c: Json, at: str, is_global: bool) -> None:
    """A layer that shares keys gets the tensors to make its own too, as in the published files."""
    hidden, heads = c["hidden_size"], c["num_attention_heads"]
    width = c["global_head_dim"] if is_global else c["head_dim"]
    values_are_keys = is_global and c["attention_k_eq_v"]
    kv_heads = c["num_global_key_value_heads"] if values_are_keys else c["num_key_value_heads"]
    t.linear(f"{at}.q_proj", heads * width, hidden)
    t.linear(f"{at}.k_proj", kv_heads * width, hidden)
    if not values_are_keys:
        t.linear(f"{at}.v_proj", kv_heads * width, hidden, 0.5)
    t.linear(f"{at}.o_proj", hidden, heads * width)
    for norm in ("q_norm", "k_norm"):  # nothing else scales the scores, which then deviate by 2
        t.norm(f"{at}.{norm}", width, math.sqrt(2 / math.sqrt(width)))


def _mixture(t: Tensors, c: Json, at: str) -> None:
    hidden, experts, inner = c["hidden_size"], c["num_experts"], c["moe_intermediate_size"]
    t.linear(f"{at}.router.proj", experts, hidden)
    t.draw(f"{at}.router.scale", (hidden,), 0.3 * math.sqrt(hidden), math.sqrt(hidden))
    t.draw(f"{at}.router.per_expert_scale", (experts,), 0.25, 1.0)
    t.draw(f"{at}.experts.gate_up_proj", (experts, 2 * inner, hidden), 1 / math.sqrt(hidden))
    t.draw(f"{at}.experts.down_proj", (experts, hidden, inner), 1 / math.sqrt(inner))
    for norm in (
        "pre_feedforward_layernorm_2",
        "post_feedforward_layernorm_1",
        "post_feedforward_layernorm_2",
    ):
        t.norm(f"{at}.{norm}", hidden)


def _layer(t: Tensors, c: Json, layer: int) -> None:
    at = f"model.language_model.layers.{layer}"
    hidden, layers = c["hidden_size"], c["num_hidden_layers"]
    shares = layer >= layers - c["num_kv_shared_layers"]
    inner = c["intermediate_size"] * (2 if shares and c["use_double_wide_mlp"] else 1)
    _attention(t, c, f"{at}.self_attn", c["layer_types"][layer] == "full_attention")
    t.linear(f"{at}.mlp.gate_proj", inner, hidden)
    t.linear(f"{at}.mlp.up_proj", inner, hidden)
    t.linear(f"{at}.mlp.down_proj", hidden, inner)
    t.norm(f"{at}.input_layernorm", hidden)
    t.norm(f"{at}.pre_feedforward_layernorm", hidden)
    # The norms after the blocks set what a layer adds. A small total keeps a deep model from being chaotic.
    t.norm(f"{at}.post_attention_layernorm", hidden, 0.4 / math.sqrt(layers))
    t.norm(f"{at}.post_feedforward_layernorm", hidden, 0.7 / math.sqrt(layers))
    t.draw(f"{at}.layer_scalar", (1,), 0.03, 1.2 if layer % 2 else 0.8)
    if c["enable_moe_block"]:
        _mixture(t, c, at)
    if width := c["hidden_size_per_layer_input"]:
        t.linear(f"{at}.per_layer_input_gate", width, hidden, 1.5)
        t.linear(f"{at}.per_layer_projection", hidden, width)
        t.norm(f"{at}.post_per_layer_input_norm", hidden, 0.4 / math.sqrt(layers))


def _strays(t: Tensors, config: Json) -> None:
    """A sample of the tensors that see and hear. Some have no dimension."""
    hidden = config["text_config"]["hidden_size"]
    t.linear("model.embed_vision.embedding_projection", hidden, 8)
    if config["audio_config"]:
        t.linear("model.embed_audio.embedding_projection", hidden, 8)
    if config["model_type"] == "gemma4_unified":
        return
    t.linear("model.vision_tower.encoder.layers.0.self_attn.q_proj.linear", 8, 8)
    if config["audio_config"]:
        t.draw("model.audio_tower.layers.0.self_attn.q_proj.input_max", (), 1.0, 8.0)
        t.draw("model.audio_tower.layers.0.lconv1d.depthwise_conv1d.weight", (8, 1, 5), 1.0)


def draw(t: Tensors, config: Json) -> None:
    c, at = config["text_config"], "model.language_model"
    hidden, layers = c["hidden_size"], c["num_hidden_layers"]
    # The embedding is enlarged on the way in. At full size, every token would predict itself.
    t.linear(f"{at}.embed_tokens", c["vocab_size"], hidden, 0.17)
    if width := c["hidden_size_per_layer_input"]:
        table = (c["vocab_size_per_layer_input"], layers * width)
        t.draw(f"{at}.embed_tokens_per_layer.weight", table, 1 / math.sqrt(width))
        t.linear(f"{at}.per_layer_model_projection", layers * width, hidden, 7.0)
        t.norm(f"{at}.per_layer_projection_norm", width)
    for layer in range(layers):
        _layer(t, c, layer)
    t.norm(f"{at}.norm", hidden, 17.0)
    _strays(t, config)


_TEXT = TOKEN_KEYS | {
    "attention_bias": False,
    "attention_k_eq_v": False,
    "dtype": "bfloat16",
    "enable_moe_block": False,
    "final_logit_softcapping": 12.0,
    "global_head_dim": 64,
    "head_dim": 32,
    "hidden_activation": "gelu_pytorch_tanh",
    "hidden_size": 96,
    "hidden_size_per_layer_input": 0,
    "intermediate_size": 96,
    "layer_types": layer_types(4, 2),
    "max_position_embeddings": 1024,
    "model_type": "gemma4_text",
    "moe_intermediate_size": None,
    "num_attention_heads": 4,
    "num_experts": None,
    "num_global_key_value_heads": None,
    "num_hidden_layers": 4,
    "num_key_value_heads": 2,
    "num_kv_shared_layers": 0,
    "pad_token_id": 0,
    "rms_norm_eps": 0.01,  # so large that the wrong one shows in the logprobs
    "rope_parameters": {
        "full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 20000.0, "rope_type": "proportional"},
        "sliding_attention": {"rope_theta": 500.0, "rope_type": "default"},
    },
    "sliding_window": 37,
    "tie_word_embeddings": True,
    "top_k_experts": None,
    "use_bidirectional_attention": None,
    "use_double_wide_mlp": False,
    "vocab_size_per_layer_input": TOKEN_KEYS["vocab_size"],
}
_TOWER = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
_VISION = _TOWER | {
    "model_type": "gemma4_vision",
    "head_dim": 8,
    "intermediate_size": 8,
    "num_key_value_heads": 1,
}
_AUDIO = _TOWER | {"model_type": "gemma4_audio", "output_proj_dims": 8}
_WRAPPER = {
    "architectures": ["Gemma4ForConditionalGeneration"],
    "audio_config": None,
    "dtype": "bfloat16",
    "eos_token_id": [TOKEN_KEYS["eos_token_id"]],
    "model_type": "gemma4",
    "tie_word_embeddings": True,
    "vision_config": _VISION,
}
_UNIFIED = _WRAPPER | {
    "architectures": ["Gemma4UnifiedForConditionalGeneration"],
    "audio_config": {"model_type": "gemma4_unified_audio", "audio_embed_dim": 8},
    "model_type": "gemma4_unified",
    "vision_config": {"model_type": "gemma4_unified_vision", "mm_embed_dim": 8, "output_proj_dims": 8},
}

# Layers 6 to 8 share. The sliding ones read layer 4 and not an earlier one, and the global one layer 5.
_E = _TEXT | {
    "hidden_size_per_layer_input": 32,
    "intermediate_size": 64,
    "layer_types": layer_types(9, 3),
    "num_attention_heads": 2,
    "num_hidden_layers": 9,
    "num_key_value_heads": 1,
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
}
_LARGE = _TEXT | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
}
_MOE = _LARGE | {"enable_moe_block": True, "moe_intermediate_size": 32, "num_experts": 6, "top_k_experts": 2}
_CONFIGS = {
    "gemma4-e": _WRAPPER | {"audio_config": _AUDIO, "text_config": _E},
    "gemma4-dense": _UNIFIED | {"text_config": _LARGE | {"model_type": "gemma4_unified_text"}},
    "gemma4-moe": _WRAPPER | {"text_config": _MOE},
}
MODELS = {name: Model(name, config, draw) for name, config in _CONFIGS.items()}

"""Tiny gpt-oss models: with MXFP4 experts as OpenAI publishes them, and with floats as fine-tunes have."""

import math

import numpy as np

from support.tiny_folder import Json
from support.tiny_stored import MXFP4_BLOCK, TOKEN_KEYS, Model, Stored, Tensors


def _experts(t: Tensors, c: Json, name: str, outputs: int, inputs: int, gain: float) -> None:
    """Packed matrices lie [expert][output][input], and floats [expert][input][output]."""
    experts = c["num_local_experts"]
    t.draw(f"{name}_bias", (experts, outputs), 0.3 * max(gain, 1))
    if "quantization_config" not in c:
        t.draw(name, (experts, inputs, outputs), gain / math.sqrt(inputs))
        return
    pairs, scales, values = t.mxfp4(name, (experts, outputs, inputs), gain)
    t.stored[f"{name}_blocks"] = Stored("U8", pairs.reshape(experts, outputs, -1, MXFP4_BLOCK // 2))
    t.stored[f"{name}_scales"] = Stored("U8", scales)
    t.decoded[name] = Stored(t.dtype, np.ascontiguousarray(values.transpose(0, 2, 1)))


def draw(t: Tensors, c: Json) -> None:
    hidden, inner, heads = c["hidden_size"], c["intermediate_size"], c["num_attention_heads"]
    q, kv = heads * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
    t.draw("model.embed_tokens.weight", (c["vocab_size"], hidden), 0.7)
    for layer in range(c["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        t.norm(f"{at}.input_layernorm", hidden)
        t.linear(f"{at}.self_attn.q_proj", q, hidden, 1.0, bias=0.3)
        t.linear(f"{at}.self_attn.k_proj", kv, hidden, 1.0, bias=0.3)
        t.linear(f"{at}.self_attn.v_proj", kv, hidden, 1.0, bias=0.3)
        t.linear(f"{at}.self_attn.o_proj", hidden, q, 0.8, bias=0.1)
        t.draw(f"{at}.self_attn.sinks", (heads,), 1.0, 4.5)  # about as heavy as all of a window's keys
        t.norm(f"{at}.post_attention_layernorm", hidden)
        t.linear(f"{at}.mlp.router", c["num_local_experts"], hidden, 1.0, bias=0.4)
        # Gates and ups deviate by 4 or so, which takes one in twenty past each limit.
        _experts(t, c, f"{at}.mlp.experts.gate_up_proj", 2 * inner, hidden, 4.0)
        _experts(t, c, f"{at}.mlp.experts.down_proj", hidden, inner, 0.07)
    t.norm("model.norm", hidden)
    t.linear("lm_head", c["vocab_size"], hidden, 2.5)


_FLOAT = TOKEN_KEYS | {
    "architectures": ["GptOssForCausalLM"],
    "attention_bias": True,
    "experts_per_token": 3,
    "head_dim": 32,
    "hidden_act": "silu",
    "hidden_size": 96,
    "initial_context_length": 256,
    "intermediate_size": 64,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "max_position_embeddings": 2048,
    "model_type": "gpt_oss",
    "num_attention_heads": 4,
    "num_experts_per_tok": 3,
    "num_hidden_layers": 3,
    "num_key_value_heads": 2,
    "num_local_experts": 8,
    "pad_token_id": TOKEN_KEYS["bos_token_id"],
    "rms_norm_eps": 0.01,
    # The ramp runs from pair 0.48 to pair 7.41, so that truncating its ends would show.
    "rope_scaling": {
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "factor": 8.0,
        "original_max_position_embeddings": 256,
        "rope_type": "yarn",
        "truncate": False,
    },
    "rope_theta": 3000,
    "sliding_window": 37,
    "swiglu_limit": 7.0,  # GGUF has no key for another
    "tie_word_embeddings": False,
}
MXFP4_SETTINGS = {
    "modules_to_not_convert": [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ],
    "quant_method": "mxfp4",
}
_CONFIGS = {"gpt-oss": _FLOAT | {"quantization_config": MXFP4_SETTINGS}, "gpt-oss-float": _FLOAT}
MODELS = {name: Model(name, config, draw) for name, config in _CONFIGS.items()}

"""The keys and tensor lists of real GGUF files, as functions of a config.json that may have been cut down.

Each function returns a Layout, whose keys lack the architecture's prefix and whose shapes are NumPy's.
"""

import math
from typing import Any, NamedTuple

import gguf
import numpy as np

from support.tiny_gguf import add_tokenizer, with_keys
from support.tiny_random import BLOCKS, random_blocks, random_floats, words


class Layout(NamedTuple):
    architecture: str
    keys: dict[str, Any]
    tensors: dict[str, tuple[int, ...]]

    def add_layer(self, layer, shapes):
        """A name without a suffix is a weight."""
        for name, shape in shapes.items():
            suffix = "" if name.endswith((".bias", ".scale")) else ".weight"
            self.tensors[f"blk.{layer}.{name}{suffix}"] = shape


def _start(architecture, c, keys):
    common = {
        "block_count": c["num_hidden_layers"],
        "context_length": c["max_position_embeddings"],
        "embedding_length": c["hidden_size"],
        "attention.head_count": c["num_attention_heads"],
        "attention.head_count_kv": c["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": c["rms_norm_eps"],
    }
    table = (c["vocab_size"], c["hidden_size"])
    tensors = {"token_embd.weight": table, "output_norm.weight": table[1:]}
    if not c["tie_word_embeddings"]:
        tensors["output.weight"] = table
    return Layout(architecture, common | keys, tensors)


def _yarn(c):
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": float(c["rope_scaling"]["factor"]),
        "rope.scaling.original_context_length": c["rope_scaling"]["original_max_position_embeddings"],
    }


def _feed_forward(suffix, hidden, inner, *experts):
    inward = (*experts, inner, hidden)
    return {
        f"ffn_gate{suffix}": inward,
        f"ffn_up{suffix}": inward,
        f"ffn_down{suffix}": (*experts, hidden, inner),
    }


def _one_or_each(values):
    return values if len(set(values)) > 1 else values[0]


def gemma4(config, dead_keys=True):
    """As in public load logs of unsloth's E2B and 26B-A4B, and in llama.cpp's ggml-vocab-gemma-4.gguf.

    Google's QAT files lack the keys' tensors in layers that share (ikawrakow/ik_llama.cpp#1927).
    """
    c = config["text_config"]
    hidden, layers, fed = c["hidden_size"], c["num_hidden_layers"], c["hidden_size_per_layer_input"]
    slides = [kind == "sliding_attention" for kind in c["layer_types"]]
    shares = [layer >= layers - c["num_kv_shared_layers"] for layer in range(layers)]
    inner = [c["intermediate_size"] * (2 if s and c["use_double_wide_mlp"] else 1) for s in shares]
    global_heads = c["num_global_key_value_heads"] or c["num_key_value_heads"]
    kv_heads = [c["num_key_value_heads"] if sliding else global_heads for sliding in slides]
    keys = {
        "feed_forward_length": _one_or_each(inner),
        "attention.head_count_kv": _one_or_each(kv_heads),
        "rope.freq_base": c["rope_parameters"]["full_attention"]["rope_theta"],
        "rope.freq_base_swa": c["rope_parameters"]["sliding_attention"]["rope_theta"],
        "final_logit_softcapping": c["final_logit_softcapping"],
        "attention.sliding_window": c["sliding_window"],
        "attention.shared_kv_layers": c["num_kv_shared_layers"],
        "embedding_length_per_layer_input": fed,
        "attention.sliding_window_pattern": slides,
        "expert_count": c["num_experts"],
        "expert_used_count": c["top_k_experts"],
        "expert_feed_forward_length": c.get("moe_intermediate_size"),
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        keys |= {key: c["global_head_dim"], f"{key}_swa": c["head_dim"]}
    layout = _start("gemma4", c, keys)
    layout.tensors["rope_freqs.weight"] = (c["global_head_dim"] // 2,)
    if fed:
        layout.tensors["per_layer_token_embd.weight"] = (c["vocab_size"], layers * fed)
        layout.tensors["per_layer_model_proj.weight"] = (layers * fed, hidden)
        layout.tensors["per_layer_proj_norm.weight"] = (fed,)

    for layer in range(layers):
        width = c["head_dim"] if slides[layer] else c["global_head_dim"]
        q, kv = c["num_attention_heads"] * width, kv_heads[layer] * width
        block = dict.fromkeys(("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"), (hidden,))
        block |= {"attn_q": (q, hidden), "attn_q_norm": (width,), "attn_output": (hidden, q)}
        block |= {"layer_output_scale": (1,)} | _feed_forward("", hidden, inner[layer])
        if dead_keys or not shares[layer]:
            block |= {"attn_k": (kv, hidden), "attn_k_norm": (width,)}
            if slides[layer] or not c["attention_k_eq_v"]:
                block["attn_v"] = (kv, hidden)
        if fed:
            block |= {"inp_gate": (fed, hidden), "proj": (hidden, fed), "post_norm": (hidden,)}
        if experts := c["num_experts"]:
            block |= dict.fromkeys(("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"), (hidden,))
            block |= {
                "ffn_gate_inp": (experts, hidden),
                "ffn_gate_inp.scale": (hidden,),
                "ffn_gate_up_exps": (experts, 2 * c["moe_intermediate_size"], hidden),
                "ffn_down_exps": (experts, hidden, c["moe_intermediate_size"]),
                "ffn_down_exps.scale": (experts,),
            }
        layout.add_layer(layer, block)
    return layout


def gpt_oss(c):
    """As in a public load log of ggml-org's gpt-oss-20b-mxfp4.gguf, with no key for YaRN's truncation."""
    hidden, inner, experts = c["hidden_size"], c["intermediate_size"], c["num_local_experts"]
    keys = _yarn(c) | {
        "feed_forward_length": inner,
        "rope.freq_base": float(c["rope_theta"]),
        "expert_count": experts,
        "expert_used_count": c["num_experts_per_tok"],
        "attention.key_length": c["head_dim"],
        "attention.value_length": c["head_dim"],
        "attention.sliding_window": c["sliding_window"],
        "expert_feed_forward_length": inner,
    }
    layout = _start("gpt-oss", c, keys)
    q, kv = c["num_attention_heads"] * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
    block = {
        "attn_q": (q, hidden),
        "attn_k": (kv, hidden),
        "attn_v": (kv, hidden),
        "attn_output": (hidden, q),
    }
    block |= {"ffn_gate_inp": (experts, hidden)} | _feed_forward("_exps", hidden, inner, experts)
    block |= {f"{name}.bias": shape[:-1] for name, shape in block.items()}
    block |= {
        "attn_norm": (hidden,),
        "post_attention_norm": (hidden,),
        "attn_sinks": (c["num_attention_heads"],),
    }
    for layer in range(c["num_hidden_layers"]):
        layout.add_layer(layer, block)
    return layout


def _routed_keys(c):
    return {
        "rope.freq_base": float(c["rope_theta"]),
        "rope.dimension_count": c["qk_rope_head_dim"],
        "attention.q_lora_rank": c["q_lora_rank"],
        "expert_count": c["n_routed_experts"],
        "expert_used_count": c["num_experts_per_tok"],
        "expert_shared_count": c["n_shared_experts"],
        "expert_feed_forward_length": c["moe_intermediate_size"],
        "expert_weights_scale": c["routed_scaling_factor"],
        "expert_weights_norm": c["norm_topk_prob"],
    }


def _routed_block(c):
    hidden, inner, experts = c["hidden_size"], c["moe_intermediate_size"], c["n_routed_experts"]
    block = {"ffn_gate_inp": (experts, hidden), "exp_probs_b.bias": (experts,)}
    return block | _feed_forward("_exps", hidden, inner, experts) | _feed_forward("_shexp", hidden, inner)


def deepseek2(c, form="split"):
    """DeepSeek V3 and R1 have had three forms, all without keys for the groups of experts.

    whole: attn_kv_b, and the keys of expanded attention (ikawrakow/ik_llama.cpp#296).
    both:  the same keys, and attn_k_b and attn_v_b too, of two dimensions (the same thread).
    split: only attn_k_b and attn_v_b, of three (ikawrakow/ik_llama.cpp#383).

    A public dump of unsloth's GLM-4.7-Flash-Q4_K_M.gguf has the last form, with keys for its one group.
    """
    hidden, heads, rank, latent = (
        c["hidden_size"],
        c["num_attention_heads"],
        c["q_lora_rank"],
        c["kv_lora_rank"],
    )
    plain, rotated, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    keys = _routed_keys(c) | {
        "feed_forward_length": c["intermediate_size"],
        "leading_dense_block_count": c["first_k_dense_replace"],
        "vocab_size": c["vocab_size"],
        "attention.kv_lora_rank": latent,
        "attention.key_length": plain + rotated,
        "attention.value_length": value,
        "expert_gating_func": 2,
    }
    if c["model_type"] == "glm4_moe_lite":
        keys |= {"expert_group_count": c["n_group"], "expert_group_used_count": c["topk_group"]}
    else:
        keys |= _yarn(c) | {"rope.scaling.yarn_log_multiplier": 0.1}
    attention = {
        "attn_norm": (hidden,),
        "attn_q_a": (rank, hidden),
        "attn_q_a_norm": (rank,),
        "attn_q_b": (heads * (plain + rotated), rank),
        "attn_kv_a_mqa": (latent + rotated, hidden),
        "attn_kv_a_norm": (latent,),
        "attn_output": (hidden, heads * value),
        "ffn_norm": (hidden,),
    }
    if form == "split":
        attention |= {"attn_k_b": (heads, latent, plain), "attn_v_b": (heads, value, latent)}
        keys |= {
            "attention.head_count_kv": 1,
            "attention.key_length": latent + rotated,
            "attention.value_length": latent,
            "attention.key_length_mla": plain + rotated,
            "attention.value_length_mla": value,
        }
    else:
        attention["attn_kv_b"] = (heads * (plain + value), latent)
    if form == "both":
        attention |= {"attn_k_b": (heads * latent, plain), "attn_v_b": (heads * value, latent)}
    layout = _start("deepseek2", c, keys)
    dense = _feed_forward("", hidden, c["intermediate_size"])
    for layer in range(c["num_hidden_layers"]):
        layout.add_layer(
            layer, attention | (dense if layer < c["first_k_dense_replace"] else _routed_block(c))
        )
    return layout


def _compressor(stem, hidden, ratio, width):
    outputs = 2 * width if ratio == 4 else width
    shapes = {"kv": (outputs, hidden), "gate": (outputs, hidden), "ape": (ratio, outputs), "norm": (width,)}
    return {f"{stem}_compressor_{name}": shape for name, shape in shapes.items()}


def deepseek4(c, early=False):
    """As llama.cpp's converter writes it, and ikawrakow/ik_llama.cpp#2218 shows of unsloth's files.

    The early files are antirez's, as ds4.c in antirez/ds4 and antirez/llama.cpp-deepseek-v4-flash#11 show
    them. They count an MTP layer that they do not hold, and have one limit for both kinds of expert.
    """
    hidden, heads, width, rank = c["hidden_size"], c["num_attention_heads"], c["head_dim"], c["q_lora_rank"]
    streams, layers, groups = c["hc_mult"], c["num_hidden_layers"], c["o_groups"]
    keys = _routed_keys(c) | _yarn(c)
    keys |= {
        "rope.scaling.yarn_beta_fast": float(c["rope_scaling"]["beta_fast"]),
        "rope.scaling.yarn_beta_slow": float(c["rope_scaling"]["beta_slow"]),
        "expert_gating_func": 4,
        "attention.key_length": width,
        "attention.value_length": width,
        "attention.sliding_window": c["sliding_window"],
        "swiglu_clamp_exp": [c["swiglu_limit"]] * layers,
        "attention.indexer.head_count": c["index_n_heads"],
        "attention.indexer.key_length": c["index_head_dim"],
        "attention.indexer.top_k": c["index_topk"],
        "attention.output_group_count": groups,
        "attention.output_lora_rank": c["o_lora_rank"],
        "attention.compress_ratios": c["compress_ratios"],
        "attention.compress_rope_freq_base": float(c["compress_rope_theta"]),
        "hyper_connection.count": streams,
        "hyper_connection.sinkhorn_iterations": c["hc_sinkhorn_iters"],
        "hyper_connection.epsilon": c["hc_eps"],
        "hash_layer_count": c["num_hash_layers"],
    }
    if early:
        keys |= {"nextn_predict_layers": 1, "vocab_size": c["vocab_size"]}
    else:
        keys |= {"swiglu_clamp_shexp": keys["swiglu_clamp_exp"], "embedding_length_out": streams * hidden}
    layout = _start("deepseek4", c, keys)
    for name, shape in {"fn": (streams, streams * hidden), "base": (streams,), "scale": (1,)}.items():
        layout.tensors[f"output_hc_{name}.weight"] = shape

    mixes = (2 + streams) * streams
    for layer, ratio in enumerate(c["compress_ratios"][:layers]):
        block = _routed_block(c) | {
            "attn_sinks": (heads,),
            "attn_q_a": (rank, hidden),
            "attn_q_a_norm": (rank,),
            "attn_q_b": (heads * width, rank),
            "attn_kv": (width, hidden),
            "attn_kv_a_norm": (width,),
            "attn_output_a": (groups * c["o_lora_rank"], heads * width // groups),
            "attn_output_b": (hidden, groups * c["o_lora_rank"]),
        }
        for part in ("attn", "ffn"):
            block |= {f"{part}_norm": (hidden,), f"hc_{part}_fn": (mixes, streams * hidden)}
            block |= {f"hc_{part}_base": (mixes,), f"hc_{part}_scale": (3,)}
        if layer < c["num_hash_layers"]:
            del block["exp_probs_b.bias"]
            block["ffn_gate_tid2eid"] = (c["vocab_size"], c["num_experts_per_tok"])
        if ratio:
            block |= _compressor("attn", hidden, ratio, width)
        if ratio == 4:
            block |= _compressor("indexer", hidden, ratio, c["index_head_dim"])
            block["indexer.proj"] = (c["index_n_heads"], hidden)
            block["indexer.attn_q_b"] = (c["index_n_heads"] * c["index_head_dim"], rank)
        layout.add_layer(layer, block)
    return layout


def _matrix(name, shape, kind):
    """Like llama-quantize, it takes a type with smaller blocks where the rows are no whole number of them."""
    *rows, columns = shape
    std = 1 / math.sqrt(columns)
    if kind not in BLOCKS:
        return gguf.quants.quantize(random_floats(name, shape, std), gguf.GGMLQuantizationType[kind]), kind
    if columns % gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]:
        kind = "Q8_0"
    return random_blocks(kind, math.prod(rows), columns, name, std).reshape(*rows, -1), kind


def write(layout, path, kinds):
    """Writes random values. A matrix takes the type of the first key of `kinds` that its name holds."""
    writer = gguf.GGUFWriter(path, layout.architecture)
    for key, value in layout.keys.items():
        if type(value) is int:
            writer.add_uint32(f"{layout.architecture}.{key}", value)
        else:
            with_keys({f"{layout.architecture}.{key}": value})(writer)
    add_tokenizer(writer, layout.tensors["token_embd.weight"][0])
    for name, shape in layout.tensors.items():
        if name == "rope_freqs.weight":
            writer.add_tensor(name, np.where(np.arange(shape[0]) < shape[0] // 4, 1, 1e30).astype(np.float32))
        elif "tid2eid" in name:
            order = words(name, shape[0] * layout.keys["expert_count"]).reshape(shape[0], -1).argsort()
            writer.add_tensor(name, order[:, : shape[1]].astype(np.int32))
        elif name.endswith(".bias"):
            writer.add_tensor(name, random_floats(name, shape, 0.1))
        elif len(shape) == 1:
            writer.add_tensor(name, random_floats(name, shape, 0.1, 0.8))
        else:
            data, kind = _matrix(name, shape, next(kind for part, kind in kinds.items() if part in name))
            writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

"""numerics.md, "Latent attention", for DeepSeek V3's folder and GLM-4.7-Flash's GGUF."""

import math
import re
import sys

import numpy as np
from gguf import MODEL_ARCH

from . import rope, vocabulary
from .arithmetic import F
from .checkpoint import EMBEDDING, Layer, Model, folder_tensor, part_experts, renamed
from .facts import SILU, bits, block_steps, expert_matrices, group_steps, head_facts, named, norm_steps
from .forward import (
    attention,
    best_first,
    feed_forward,
    join_heads,
    linear,
    norm,
    rms,
    sigmoid,
    split_heads,
    stored,
)
from .latent import Latents, grouped, part_groups, rotated_tail, scored_experts, scored_facts
from .weights import Matrix

LATENT_EPSILON = F(1e-6)
GGUF_KEYS = {
    "first_k_dense_replace": "leading_dense_block_count",
    "kv_lora_rank": "attention.kv_lora_rank",
    "n_group": "expert_group_count",
    "n_routed_experts": "expert_count",
    "norm_topk_prob": "expert_weights_norm",
    "num_attention_heads": "attention.head_count",
    "num_experts_per_tok": "expert_used_count",
    "qk_rope_head_dim": "rope.dimension_count",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
    "routed_scaling_factor": "expert_weights_scale",
    "topk_group": "expert_group_used_count",
}


def build(config, tensors, tokens):
    scaling = config["rope_scaling"]
    grown = rope.grow(scaling["mscale_all_dim"], scaling["factor"]) if scaling else 1
    return Model(
        "deepseek_v3",
        tensors,
        tokens,
        [Layer(0, rope.from_folder(config, config["qk_rope_head_dim"]))] * config["num_hidden_layers"],
        config["num_attention_heads"],
        key_heads=1,
        epsilon=F(config["rms_norm_eps"]),
        scale=F(grown * grown / math.sqrt(config["qk_nope_head_dim"] + config["qk_rope_head_dim"])),
        cap=F(0),
        experts=config["n_routed_experts"],
        chosen=config["num_experts_per_tok"],
        normalises=config["norm_topk_prob"],
        family=sys.modules[__name__],
        config=config,
    )


def read_gguf(keys, tensors):
    config = {name: keys[key] for name, key in GGUF_KEYS.items()} | {"rope_scaling": None}
    config["num_hidden_layers"] = keys["block_count"] - keys["nextn_predict_layers"]
    config["qk_nope_head_dim"] = keys["attention.key_length_mla"] - config["qk_rope_head_dim"]
    part_experts(tensors, config["n_routed_experts"])
    for name in [name for name in tensors if re.search("attn_[kv]_b", name)]:
        part_groups(tensors, name.removesuffix(".weight"), config["num_attention_heads"])
    return build(config, tensors, vocabulary.from_gguf(keys))


def read_folder(folder, config, stored):
    tensors = renamed(MODEL_ARCH.DEEPSEEK2, stored, config)
    part_experts(tensors, config["n_routed_experts"])
    for name in stored:
        if found := re.fullmatch(r"model.layers.(\d+).mlp.experts.(\d+).(\w+)_proj.weight", name):
            tensors["blk.{}.{}.ffn_{}.weight".format(*found.groups())] = folder_tensor(name, stored, config)
        elif name.endswith("e_score_correction_bias"):
            tensors[f"blk.{name.split('.')[2]}.exp_probs_b.bias"] = folder_tensor(name, stored, config)
    for i in range(config["num_hidden_layers"]):
        heads = tensors.pop(f"blk.{i}.attn_kv_b.weight").split(config["num_attention_heads"])
        for head, both in enumerate(heads):
            key, value = both.split([config["qk_nope_head_dim"]])
            transposed = key.data.view("<u2").T.copy().view(np.uint8)
            tensors[f"blk.{i}.attn_k_b.{head}.weight"] = Matrix(key.kind, transposed)
            tensors[f"blk.{i}.attn_v_b.{head}.weight"] = value
    return build(config, tensors, vocabulary.from_folder(folder, config))


def attend(model, prefix, layer, h):
    plain, rank = model.config["qk_nope_head_dim"], model.config["kv_lora_rank"]
    small = linear(model, prefix + "attn_q_a", h)
    small = rms(small, model.tensors[prefix + "attn_q_a_norm.weight"], LATENT_EPSILON)
    q = split_heads(linear(model, prefix + "attn_q_b", small), plain + model.config["qk_rope_head_dim"])
    q = np.concatenate([grouped(model, prefix + "attn_k_b", q[..., :plain]), q[..., plain:]], -1)
    latent = linear(model, prefix + "attn_kv_a_mqa", h)
    latent[:, :rank] = rms(latent[:, :rank], model.tensors[prefix + "attn_kv_a_norm.weight"], LATENT_EPSILON)
    latent = stored(rotated_tail(latent[None], layer.rope))
    out = attention(rotated_tail(q, layer.rope), latent, latent, model.scale, 0)
    out = join_heads(grouped(model, prefix + "attn_v_b", out[..., :rank]))
    return linear(model, prefix + "attn_output", out), Latents(latent[0])


def experts(model, prefix, h):
    scores = sigmoid(linear(model, prefix + "ffn_gate_inp", h))
    merits = (scores + model.tensors[prefix + "exp_probs_b.bias"]).reshape(
        len(h), model.config["n_group"], -1
    )
    ascending = np.sort(merits)
    dropped = best_first(ascending[..., -1] + ascending[..., -2], None)[:, model.config["topk_group"] :]
    np.put_along_axis(merits, dropped[..., None], -np.inf, 1)
    best = best_first(merits.reshape(scores.shape), model.chosen)
    return scored_experts(model, prefix, h, scores, best, feed_forward), best


def forward(model, ids):
    x, cache = model.tensors[EMBEDDING].rows(ids), []
    for i, layer in enumerate(model.layers):
        prefix = f"blk.{i}."
        y, latent = attend(model, prefix, layer, norm(model, prefix + "attn_norm", x))
        x = x + y
        h = norm(model, prefix + "ffn_norm", x)
        is_dense = i < model.config["first_k_dense_replace"]
        y, routes = (feed_forward(model, prefix, h), None) if is_dense else experts(model, prefix, h)
        x = x + y
        cache.append((latent, routes))
    return x, cache


def steps(model):
    config = model.config
    rank, rotated = config["kv_lora_rank"], config["qk_rope_head_dim"]
    groups = (
        {34: config["n_group"], 47: config["topk_group"]} if config["topk_group"] < config["n_group"] else {}
    )
    for i, layer in enumerate(model.layers):
        prefix = f"blk.{i}."
        yield from norm_steps(model, prefix + "attn_norm")
        yield from [*named(prefix, "attn_q_a", "attn_q_a_norm", "attn_q_b"), {2: bits(LATENT_EPSILON)}]
        yield from group_steps(prefix + "attn_k_b", model.heads, rotated)
        yield from named(prefix, "attn_kv_a_mqa", "attn_kv_a_norm")
        yield head_facts(model, layer, 1, rank + rotated) | {2: bits(LATENT_EPSILON), 26: rank, 39: 1}
        yield from [*group_steps(prefix + "attn_v_b", model.heads), prefix + "attn_output"]
        yield from norm_steps(model, prefix + "ffn_norm")
        if i < config["first_k_dense_replace"]:
            yield from block_steps(prefix, SILU)
        else:
            yield from named(prefix, "ffn_gate_inp", "exp_probs_b.bias")
            yield from [*expert_matrices(model, prefix, "shared"), scored_facts(model, 1) | groups]

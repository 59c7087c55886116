"""numerics.md, "DeepSeek V4", for a folder as published. Within a layer, most tensors keep its names."""

import math
import re
import sys

import numpy as np

from . import entries, rope, vocabulary
from .arithmetic import F, chain, exp, fma, lane_sum, softplus
from .checkpoint import EMBEDDING, ONE, Layer, Model, folder_tensor, stored_bytes, stored_floats
from .facts import bits, expert_matrices, group_steps, head_facts, named, norm_steps
from .forward import (
    Softmax,
    act,
    best_first,
    clamp,
    join_heads,
    linear,
    norm,
    rms,
    sigmoid,
    split_heads,
    stored,
)
from .latent import Latents, grouped, part_groups, rotated_tail, scored_experts, scored_facts
from .weights import from_mxfp4

RENAMES = {
    r"^embed\.": "token_embd.",
    r"^head\.": "output.",
    r"^norm\.": "output_norm.",
    r"^layers\.": "blk.",
    r"ffn\.experts\.": "",
    r"ffn\.shared_experts": "shared",
    r"ffn\.gate\.weight": "ffn_gate_inp.weight",
    r"ffn\.gate\.(bias|tid2eid)": r"router_\1.weight",
    r"\.w1\.": ".ffn_gate.",
    r"\.w2\.": ".ffn_down.",
    r"\.w3\.": ".ffn_up.",
    r"(_fn|_base|_scale|_sink|\.ape)$": r"\1.weight",
}


def read_tensor(name, stored, config):
    t = stored[name]
    if t["dtype"] == "I8":
        return from_mxfp4(stored_bytes(t), stored_bytes(stored[name.removesuffix("weight") + "scale"]))
    if name.endswith("tid2eid"):
        return stored_bytes(t).view("<i8").astype(F)
    return stored_floats(t) if name.endswith(".ape") else folder_tensor(name, stored, config)


def read_folder(folder, config, stored):
    tensors, width = {}, config["qk_rope_head_dim"]
    for name in (name for name in stored if not name.endswith(".scale")):
        new = name
        for pattern, replacement in RENAMES.items():
            new = re.sub(pattern, replacement, new)
        tensors[new] = read_tensor(name, stored, config)
    plain = rope.Rope(1 / rope.powers(config["rope_theta"], width))
    scaled = rope.Rope(rope.yarn(config["compress_rope_theta"], width, config["rope_scaling"]).frequencies)
    ratios = config["compress_ratios"][: config["num_hidden_layers"]]
    for i in range(len(ratios)):
        part_groups(tensors, f"blk.{i}.attn.wo_a", config["o_groups"])
    return Model(
        "deepseek_v4",
        tensors,
        vocabulary.from_folder(folder, config),
        [Layer(config["sliding_window"], scaled if ratio else plain) for ratio in ratios],
        config["num_attention_heads"],
        key_heads=1,
        epsilon=F(config["rms_norm_eps"]),
        scale=F(1 / math.sqrt(config["head_dim"])),
        cap=F(0),
        experts=config["n_routed_experts"],
        chosen=config["num_experts_per_tok"],
        normalises=config["norm_topk_prob"],
        family=sys.modules[__name__],
        config=config,
    )


def read_streams(model, stem, streams):
    """`streams` is [stream][position][hidden]. Returns their weighted sum, and z."""
    n = len(streams)
    z = linear(model, stem + "_fn", rms(join_heads(streams), ONE, model.epsilon))
    parts = np.minimum(np.arange(z.shape[1]) // n, 2)
    z = z * model.tensors[stem + "_scale.weight"][parts] + model.tensors[stem + "_base.weight"]
    read = sigmoid(z[:, :n]) + F(model.config["hc_eps"])
    return chain(read.T[..., None], streams), z


def write_streams(model, streams, z, y):
    n, epsilon = len(streams), F(model.config["hc_eps"])
    logits = z[:, 2 * n :].reshape(-1, n, n)
    t = exp(logits - logits.max(-1, keepdims=True))
    mix = np.moveaxis(t / lane_sum(t)[..., None] + epsilon, 0, -1)  # [i][j][position]
    for turn in range(model.config["hc_sinkhorn_iters"]):
        if turn:
            mix = mix / (sum(mix.swapaxes(0, 1)) + epsilon)[:, None]
        mix = mix / (sum(mix) + epsilon)
    write = 2 * sigmoid(z[:, n : 2 * n])
    return fma(write.T[..., None], y, chain(mix[..., None], streams[:, None]))


def attend(model, prefix, layer, ratio, h):
    config = model.config
    small = norm(model, prefix + "q_norm", linear(model, prefix + "wq_a", h))
    q = rms(split_heads(linear(model, prefix + "wq_b", small), config["head_dim"]), ONE, model.epsilon)
    latent = norm(model, prefix + "kv_norm", linear(model, prefix + "wkv", h))
    latent = stored(rotated_tail(latent[None], layer.rope))
    softmax = Softmax(rotated_tail(q, layer.rope), model.scale, model.tensors[prefix + "attn_sink.weight"])
    softmax.fold_positions(latent, latent, layer.window)

    pools = tuple(entries.pool(model, prefix + name, layer, ratio, h) for name in compressors(ratio))
    if pools:
        sees = entries.visible(pools[0])
        if ratio == entries.OVERLAPPING and sees.shape[1] > config["index_topk"]:
            merits = entries.merits(model, prefix + "indexer.", layer, pools[1], small, h)
            sees = entries.selected(sees, merits, config["index_topk"])
        entries.fold_entries(softmax, pools[0].entries, sees)
    out = join_heads(rotated_tail(softmax.result(), layer.rope, back=True))
    out = grouped(model, prefix + "wo_a", np.split(out, config["o_groups"], 1))
    return linear(model, prefix + "wo_b", join_heads(out)), Latents(latent[0], pools)


def compressors(ratio):
    return {0: [], entries.OVERLAPPING: ["compressor.", "indexer.compressor."]}.get(ratio, ["compressor."])


def expert(model, prefix, h):
    limit = F(model.config["swiglu_limit"])
    g = clamp(linear(model, prefix + "ffn_gate", h), -np.inf, limit)
    u = clamp(linear(model, prefix + "ffn_up", h), -limit, limit)
    return linear(model, prefix + "ffn_down", act(model, g) * u)


def experts(model, prefix, ids, h):
    scores = np.sqrt(softplus(linear(model, prefix + "ffn_gate_inp", h)))
    if (table := model.tensors.get(prefix + "router_tid2eid.weight")) is not None:
        best = table[ids].astype(int)
    else:
        best = best_first(scores + model.tensors[prefix + "router_bias.weight"], model.chosen)
    return scored_experts(model, prefix, h, scores, best, expert), best


def forward(model, ids):
    streams, cache = np.stack([model.tensors[EMBEDDING].rows(ids)] * model.config["hc_mult"]), []
    for i, layer in enumerate(model.layers):
        prefix, ratio = f"blk.{i}.", model.config["compress_ratios"][i]
        x, z = read_streams(model, prefix + "hc_attn", streams)
        y, state = attend(model, prefix + "attn.", layer, ratio, norm(model, prefix + "attn_norm", x))
        streams = write_streams(model, streams, z, y)
        x, z = read_streams(model, prefix + "hc_ffn", streams)
        y, routes = experts(model, prefix, ids, norm(model, prefix + "ffn_norm", x))
        streams = write_streams(model, streams, z, y)
        cache.append((state, routes))
    return read_streams(model, "hc_head", streams)[0], cache


def stream_steps(model, stem, rounds):
    weights = {2: bits(F(model.config["hc_eps"])), 44: model.config["hc_mult"], 45: rounds}
    return [{2: bits(model.epsilon)}, *named(stem, "_fn", "_scale", "_base"), weights]


def attention_steps(model, prefix, layer, ratio):
    config, has_indexer = model.config, ratio == entries.OVERLAPPING
    yield from [prefix + "wq_a", *norm_steps(model, prefix + "q_norm")]
    for name in compressors(ratio):
        yield from [*named(prefix + name, "wkv", "wgate", "ape"), {41: ratio, 42: has_indexer}]
        yield from norm_steps(model, prefix + name + "norm")
    if has_indexer:
        yield from named(prefix + "indexer.", "wq_b", "weights_proj")
        yield {5: config["index_n_heads"], 43: config["index_topk"]}
    yield from named(prefix, "wq_b", "wkv", "kv_norm", "attn_sink")
    found = head_facts(model, layer, 1, config["head_dim"]) | {2: bits(model.epsilon), 26: config["head_dim"]}
    yield found | {39: 1, 40: 1, 41: ratio, 43: config["index_topk"] if has_indexer else 0}
    yield from [*group_steps(prefix + "wo_a", config["o_groups"]), prefix + "wo_b"]


def steps(model):
    config = model.config
    yield {32: config["hc_mult"]}
    for i, layer in enumerate(model.layers):
        prefix = f"blk.{i}."
        yield from stream_steps(model, prefix + "hc_attn", config["hc_sinkhorn_iters"])
        yield from norm_steps(model, prefix + "attn_norm")
        yield from attention_steps(model, prefix + "attn.", layer, config["compress_ratios"][i])
        yield from stream_steps(model, prefix + "hc_ffn", config["hc_sinkhorn_iters"])
        yield from norm_steps(model, prefix + "ffn_norm")
        yield from named(prefix, "ffn_gate_inp", "router_bias", "router_tid2eid")
        yield from expert_matrices(model, prefix, "shared")
        yield scored_facts(model, 2) | {49: bits(F(config["swiglu_limit"]))}
    yield from stream_steps(model, "hc_head", 0)

"""numerics.md, "Gemma 4", for a GGUF."""

import sys

import numpy as np

from . import rope, vocabulary
from .arithmetic import F
from .checkpoint import EMBEDDING, ONE, Layer, Model, part_experts
from .facts import (
    GELU,
    bits,
    block_steps,
    expert_matrices,
    head_facts,
    multiplier,
    named,
    norm_steps,
    routing_facts,
)
from .forward import (
    act,
    attention,
    cached,
    feed_forward,
    join_heads,
    linear,
    norm,
    rms,
    rotated,
    routed_sum,
    softmax_routes,
    split_heads,
)

SECOND_TABLE = "per_layer_token_embd.weight"


def read_gguf(config, tensors):
    def layer(slides):
        if slides:
            f = 1 / rope.powers(config["rope.freq_base_swa"], config["attention.key_length_swa"])
            return Layer(config["attention.sliding_window"], rope.Rope(f))
        f = 1 / rope.powers(config["rope.freq_base"], config["attention.key_length"])
        divisors = tensors["rope_freqs.weight"]
        return Layer(0, rope.Rope(np.where(divisors == F(1e30), 0, f / divisors)))

    for name in [name for name in tensors if name.endswith(".scale")]:
        role = "expert_scales" if "_exps" in name else "router_scales"
        tensors[f"blk.{name.split('.')[1]}.{role}.weight"] = tensors.pop(name)
    part_experts(tensors, config.get("expert_count"))
    for name in [name for name in tensors if "gate_up" in name]:
        for part, matrix in zip(("gate", "up"), tensors.pop(name).split(2), strict=True):
            tensors[name.replace("gate_up", part)] = matrix
    return Model(
        "gemma4",
        tensors,
        vocabulary.from_gguf(config),
        [layer(slides) for slides in config["attention.sliding_window_pattern"]],
        config["attention.head_count"],
        key_heads=0,  # each layer has its own number
        epsilon=F(config["attention.layer_norm_rms_epsilon"]),
        scale=ONE,
        cap=F(config["final_logit_softcapping"]),
        embedding_scale=np.sqrt(F(config["embedding_length"])),
        experts=config.get("expert_count", 0),
        chosen=config.get("expert_used_count", 0),
        family=sys.modules[__name__],
        config={
            "num_kv_shared_layers": config["attention.shared_kv_layers"],
            "hidden_size_per_layer_input": config["embedding_length_per_layer_input"],
        },
    )


def key_source(model, i):
    """The layer that makes the keys and values of layer i."""
    makers = model.layers[: min(i + 1, len(model.layers) - model.config["num_kv_shared_layers"])]
    return max(j for j, maker in enumerate(makers) if maker.window == model.layers[i].window)


def head_dim(layer):
    return 2 * len(layer.rope.frequencies)


def layer_inputs(model, ids, x):
    """[layer][position][width]."""
    width = model.config["hidden_size_per_layer_input"]
    parts = split_heads(linear(model, "per_layer_model_proj", x) * (1 / model.embedding_scale), width)
    rows = split_heads(model.tensors[SECOND_TABLE].rows(ids) * np.sqrt(F(width)), width)
    return (norm(model, "per_layer_proj_norm", parts) + rows) * np.sqrt(F(0.5))


def keys_and_values(model, prefix, layer, h):
    k = linear(model, prefix + "attn_k", h)
    v = linear(model, prefix + "attn_v", h) if prefix + "attn_v.weight" in model.tensors else k
    k, v = (split_heads(y, head_dim(layer)) for y in (k, v))
    k, v = rotated(norm(model, prefix + "attn_k_norm", k), layer.rope), rms(v, ONE, model.epsilon)
    return cached(model, k), cached(model, v)


def experts(model, prefix, x):
    scales = model.tensors[prefix + "router_scales.weight"]
    routed = rms(x, ONE, model.epsilon) * scales * (1 / model.embedding_scale)
    best, weights = softmax_routes(model, linear(model, prefix + "ffn_gate_inp", routed))
    weights = weights * model.tensors[prefix + "expert_scales.weight"][best]
    return routed_sum(model, prefix, norm(model, prefix + "pre_ffw_norm_2", x), best, weights), best


def forward(model, ids):
    x, cache = model.tensors[EMBEDDING].rows(ids) * model.embedding_scale, []
    inputs = layer_inputs(model, ids, x) if SECOND_TABLE in model.tensors else None
    for i, layer in enumerate(model.layers):
        prefix, source = f"blk.{i}.", key_source(model, i)
        h = norm(model, prefix + "attn_norm", x)
        q = split_heads(linear(model, prefix + "attn_q", h), head_dim(layer))
        q = rotated(norm(model, prefix + "attn_q_norm", q), layer.rope)
        own = keys_and_values(model, prefix, layer, h) if source == i else ()
        state = own or cache[source][:2]
        y = linear(model, prefix + "attn_output", join_heads(attention(q, *state, model.scale, layer.window)))
        x = x + norm(model, prefix + "post_attention_norm", y)

        y, routes = feed_forward(model, prefix, norm(model, prefix + "ffn_norm", x)), None
        if model.experts:
            mixed, routes = experts(model, prefix, x)
            y = norm(model, prefix + "post_ffw_norm_1", y) + norm(model, prefix + "post_ffw_norm_2", mixed)
        x = x + norm(model, prefix + "post_ffw_norm", y)
        if inputs is not None:
            y = linear(model, prefix + "proj", act(model, linear(model, prefix + "inp_gate", x)) * inputs[i])
            x = x + norm(model, prefix + "post_norm", y)
        x = x * model.tensors[prefix + "layer_output_scale.weight"]
        cache.append((*own, routes))
    return x, cache


def attention_steps(model, i):
    prefix, layer, source = f"blk.{i}.", model.layers[i], key_source(model, i)
    key_heads = len(model.tensors[f"blk.{source}.attn_k.weight"].data) // head_dim(layer)
    found = head_facts(model, layer, key_heads, head_dim(layer))
    found |= {2: bits(model.epsilon), 36: f"blk.{source}.attn_v.weight" not in model.tensors}
    if source == i:
        return [*named(prefix, "attn_q", "attn_k", "attn_v", "attn_q_norm", "attn_k_norm"), found | {37: 1}]
    return [*named(prefix, "attn_q", "attn_q_norm"), found | {38: source + 1}]


def mixture_steps(model, prefix):
    yield from norm_steps(model, prefix + "post_ffw_norm_1")
    yield from [
        {2: bits(model.epsilon)},
        {33: model.tensors[EMBEDDING].columns},
        {3: multiplier(1 / model.embedding_scale)},
    ]
    yield from named(prefix, "router_scales", "ffn_gate_inp")
    yield from norm_steps(model, prefix + "pre_ffw_norm_2")
    yield from [prefix + "expert_scales", *expert_matrices(model, prefix), routing_facts(model, GELU)]
    yield from norm_steps(model, prefix + "post_ffw_norm_2")


def steps(model):
    if width := model.config["hidden_size_per_layer_input"]:
        yield from ["per_layer_model_proj", {3: multiplier(1 / model.embedding_scale)}]
        yield from ["per_layer_proj_norm", {2: bits(model.epsilon), 30: width}]
        yield from ["per_layer_token_embd", {3: multiplier(np.sqrt(F(width)))}, {3: bits(np.sqrt(F(0.5)))}]
    for i in range(len(model.layers)):
        prefix = f"blk.{i}."
        yield from norm_steps(model, prefix + "attn_norm")
        yield from [*attention_steps(model, i), prefix + "attn_output"]
        yield from norm_steps(model, prefix + "post_attention_norm")
        yield from [*norm_steps(model, prefix + "ffn_norm"), *block_steps(prefix, GELU)]
        if model.experts:
            yield from mixture_steps(model, prefix)
        yield from norm_steps(model, prefix + "post_ffw_norm")
        if width:
            yield from [{31: i * width, 32: 1}, prefix + "inp_gate", {4: GELU}, prefix + "proj"]
            yield from norm_steps(model, prefix + "post_norm")
        yield from [prefix + "layer_output_scale", {33: 1}]

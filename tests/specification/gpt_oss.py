"""numerics.md, "gpt-oss", for a folder with MXFP4 experts."""

import math
import sys

import numpy as np
from gguf import MODEL_ARCH

from . import rope, vocabulary
from .arithmetic import F, exp
from .checkpoint import EMBEDDING, Layer, Model, renamed, stored_bytes, stored_floats
from .facts import BLOCK_ORDER, bits, head_facts, named, norm_steps, routing_facts
from .forward import attend, clamp, linear, mixture, norm
from .weights import Matrix, from_mxfp4


def read_experts(stored, stem, count):
    """Each expert's matrix and bias."""
    stack = from_mxfp4(stored_bytes(stored[f"{stem}_blocks"]), stored_bytes(stored[f"{stem}_scales"]))
    return enumerate(zip(stack.split(count), stored_floats(stored[f"{stem}_bias"]), strict=True))


def read_folder(folder, config, stored):
    tensors, experts = renamed(MODEL_ARCH.GPT_OSS, stored, config), config["num_local_experts"]
    rotation, layers = rope.from_folder(config, config["head_dim"]), range(config["num_hidden_layers"])
    for i in layers:
        tensors[f"blk.{i}.attn_sinks.weight"] = stored_floats(stored[f"model.layers.{i}.self_attn.sinks"])
        for stem, parts in (("gate_up_proj", ("ffn_gate", "ffn_up")), ("down_proj", ("ffn_down",))):
            for e, (matrix, bias) in read_experts(stored, f"model.layers.{i}.mlp.experts.{stem}", experts):
                for first, part in enumerate(parts):
                    rows = slice(first, None, len(parts))
                    tensors[f"blk.{i}.{e}.{part}.weight"] = Matrix(matrix.kind, matrix.data[rows])
                    tensors[f"blk.{i}.{e}.{part}.bias"] = bias[rows]
    return Model(
        "gpt_oss",
        tensors,
        vocabulary.from_folder(folder, config),
        [Layer(0 if i % 2 else config["sliding_window"], rotation) for i in layers],
        config["num_attention_heads"],
        key_heads=config["num_key_value_heads"],
        epsilon=F(config["rms_norm_eps"]),
        scale=F(1 / math.sqrt(config["head_dim"])),
        cap=F(0),
        experts=experts,
        chosen=config["num_experts_per_tok"],
        family=sys.modules[__name__],
        config=config,
    )


def expert(model, prefix, h):
    limit = F(model.config["swiglu_limit"])
    g = clamp(linear(model, prefix + "ffn_gate", h), -np.inf, limit)
    u = clamp(linear(model, prefix + "ffn_up", h), -limit, limit, 1)
    return linear(model, prefix + "ffn_down", g / (1 + exp(-(g * F(1.702)))) * u)


def forward(model, ids):
    x, cache = model.tensors[EMBEDDING].rows(ids), []
    for i, layer in enumerate(model.layers):
        prefix = f"blk.{i}."
        y, state = attend(model, prefix, layer, norm(model, prefix + "attn_norm", x))
        x = x + y
        y, routes = mixture(model, prefix, norm(model, prefix + "post_attention_norm", x), expert)
        x = x + y
        cache.append((*state, routes))
    return x, cache


def steps(model):
    for i, layer in enumerate(model.layers):
        prefix = f"blk.{i}."
        yield from norm_steps(model, prefix + "attn_norm")
        yield from named(prefix, "attn_q", "attn_k", "attn_v", "attn_sinks", "attn_output")
        yield head_facts(model, layer, model.key_heads, model.config["head_dim"])
        yield from norm_steps(model, prefix + "post_attention_norm")
        yield prefix + "ffn_gate_inp"
        for e in range(model.experts):
            yield from named(f"{prefix}{e}.", *BLOCK_ORDER, *(f"{name}.bias" for name in BLOCK_ORDER))
        yield routing_facts(model, 6) | {49: bits(F(model.config["swiglu_limit"])), 50: bits(F(1))}

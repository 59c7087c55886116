"""Loads a model. GGUF files and Llama's and Phi's folders are read here, unless a family has a reader."""

import math
import re

import numpy as np
from gguf import MODEL_ARCH

from . import deepseek_v3, deepseek_v4, gemma4, gpt_oss, rope, vocabulary
from .arithmetic import F
from .checkpoint import (
    EMBEDDING,
    HEAD,
    POSITIONS,
    Layer,
    Model,
    Recurrence,
    open_folder,
    open_gguf,
    part_experts,
    renamed,
    widened,
)
from .weights import Matrix, Type, widen

GGUF_READERS = {"gemma4": gemma4.read_gguf, "deepseek2": deepseek_v3.read_gguf}
FOLDER_READERS = {
    "gpt_oss": gpt_oss.read_folder,
    "deepseek_v3": deepseek_v3.read_folder,
    "deepseek_v4": deepseek_v4.read_folder,
}
UNROUNDED = "gate_inp|ssm_alpha|ssm_beta|_fn|weights_proj"


def read_recurrence(config, tensors):
    """Also gives Qwen3.5's tensors the names and shapes that the forward pass uses."""
    heads, values = config["ssm.time_step_rank"], config["ssm.inner_size"]
    merged = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate", -values),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha", heads),
    }
    for name in list(tensors):
        block, _, role = name.removesuffix(".weight").rpartition(".")
        if role in merged:
            *parts, cut = merged[role]
            both = tensors.pop(name)
            for part, rows in zip(parts, np.split(both.data, [cut]), strict=True):
                tensors[f"{block}.{part}.weight"] = Matrix(both.kind, rows)
        elif role in ("ssm_a", "post_attention_norm"):
            tensors[f"{block}.{role.replace('post_attention', 'ffn')}.weight"] = tensors.pop(name)
        elif role == "ssm_conv1d":
            tensors[name] = widen(tensors[name].kind, tensors[name].data).T.copy()
    for name in [name for name in tensors if "ssm_alpha" in name or "ssm_beta" in name]:
        tensors[name] = widened(tensors[name])
    return Recurrence(config["ssm.group_count"], heads, config["ssm.state_size"], values // heads)


def unpaired(weights, head_dim):
    if isinstance(weights, Matrix):
        return Matrix(weights.kind, unpaired(weights.data, head_dim))
    order = np.arange(len(weights)).reshape(-1, head_dim // 2, 2).swapaxes(1, 2)
    return weights[order.ravel()]


def read_gguf(config, tensors):
    architecture = config["general.architecture"]
    heads = config["attention.head_count"]
    head_dim = config.get("attention.key_length", config["embedding_length"] // heads)

    is_hybrid = architecture.startswith("qwen35")

    def layer(i):
        if is_hybrid and (i + 1) % config["full_attention_interval"]:
            return Layer(0, None, recurs=True)
        if architecture == "gpt2" or (architecture == "smollm3" and not config["attention.rope_pattern"][i]):
            return Layer(0, None)
        if architecture == "gemma3" and i % 6 != 5:
            f = 1 / rope.powers(config["rope.freq_base_swa"], head_dim)
            return Layer(config["attention.sliding_window"], rope.Rope(f))
        return Layer(0, rope.from_gguf(config, tensors, head_dim))

    growth_rate = F(config.get("attention.temperature_scale", 0))
    gemma_scale = np.sqrt(F(config["embedding_length"])) if architecture == "gemma3" else 1
    if architecture in ("llama", "smollm3", "granite", "granitemoe", "mistral3"):
        tensors |= {n: unpaired(t, head_dim) for n, t in tensors.items() if "attn_q." in n or "attn_k." in n}
    part_experts(tensors, config.get("expert_count"))
    epsilon = "layer_norm_epsilon" if architecture == "gpt2" else "layer_norm_rms_epsilon"
    return Model(
        architecture,
        tensors,
        vocabulary.from_gguf(config),
        [layer(i) for i in range(config["block_count"] - config.get("nextn_predict_layers", 0))],
        heads,
        key_heads=config.get("attention.head_count_kv", heads),
        epsilon=F(config[f"attention.{epsilon}"]),
        scale=F(config.get("attention.scale", 1 / math.sqrt(head_dim))),
        cap=F(config.get("final_logit_softcapping", 0)),
        embedding_scale=F(config.get("embedding_scale", gemma_scale)),
        residual_scale=F(config.get("residual_scale", 1)),
        logit_scale=1 / F(config.get("logit_scale", 1)),
        growth_rate=growth_rate,
        growth_period=config["rope.scaling.original_context_length"] if growth_rate else 0,
        experts=config.get("expert_count", 0),
        chosen=config.get("expert_used_count", 0),
        normalises=architecture != "qwen2moe",
        recurrence=read_recurrence(config, tensors) if is_hybrid else None,
    )


def part_gate_and_up(tensors):
    for name in [name for name in tensors if "ffn_up" in name]:
        both = tensors[name]
        gate, up = (Matrix(both.kind, half) for half in np.split(both.data, 2))
        tensors |= {name.replace("ffn_up", "ffn_gate"): gate, name: up}


def read_folder(folder, config, stored):
    tensors = renamed(MODEL_ARCH[config["model_type"].upper()], stored, config)
    window = 0
    if config["model_type"] == "phi3":
        part_gate_and_up(tensors)
        window = (
            config["sliding_window"] if config["sliding_window"] < config["max_position_embeddings"] else 0
        )
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim", config["hidden_size"] // heads)
    return Model(
        config["model_type"],
        tensors,
        vocabulary.from_folder(folder, config),
        [Layer(window, rope.from_folder(config, head_dim))] * config["num_hidden_layers"],
        heads,
        key_heads=config["num_key_value_heads"],
        epsilon=F(config["rms_norm_eps"]),
        scale=F(1 / math.sqrt(head_dim)),
        cap=F(0),
    )


def read(path):
    if path.is_dir():
        config, stored = open_folder(path)
        return FOLDER_READERS.get(config["model_type"], read_folder)(path, config, stored)
    config, tensors = open_gguf(path)
    return GGUF_READERS.get(config["general.architecture"], read_gguf)(config, tensors)


@np.errstate(all="ignore")
def load(path, quant=None, kv="f16"):
    model = read(path)
    model.kv = kv
    tensors = model.tensors
    head, embedding = tensors.get(HEAD), tensors[EMBEDDING]
    if head and head.kind == embedding.kind and np.array_equal(head.data, embedding.data):
        del tensors[HEAD]
    for name, weights in tensors.items():
        if not isinstance(weights, Matrix) or name == POSITIONS:
            continue
        if re.search(UNROUNDED, name):
            tensors[name] = widened(weights)
        elif quant:
            tensors[name] = weights.quantised(Type.Q8_0 if name in (EMBEDDING, HEAD) else Type[quant.upper()])
    return model

"""A model as loaded from a GGUF file, or a Llama or Phi folder. Tensors have GGUF's names."""

import json
import math
import re
from dataclasses import dataclass

import numpy as np
import safetensors
from gguf import MODEL_ARCH, GGUFReader, TensorNameMap

from . import rope, vocabulary
from .arithmetic import F
from .weights import FLOATS, Matrix, Type, decode_fp8, widen

EMBEDDING, POSITIONS, HEAD = "token_embd.weight", "position_embd.weight", "output.weight"
UNROUNDED = "gate_inp|ssm_alpha|ssm_beta"
ZERO, ONE = F(0), F(1)


@dataclass
class Layer:
    window: int
    rope: rope.Rope | None
    recurs: bool = False


@dataclass
class Recurrence:
    key_heads: int
    value_heads: int
    key_width: int
    value_width: int


@dataclass
class Model:
    architecture: str
    tensors: dict[str, Matrix | np.ndarray]
    vocabulary: vocabulary.Vocabulary
    layers: list[Layer]
    heads: int
    key_heads: int
    epsilon: F
    scale: F
    cap: F
    embedding_scale: F = ONE
    residual_scale: F = ONE
    logit_scale: F = ONE
    growth_rate: F = ZERO
    growth_period: int = 0
    experts: int = 0
    chosen: int = 0
    normalises: bool = True
    recurrence: Recurrence | None = None
    loras: dict | None = None

    @property
    def long_from(self):
        return max(layer.rope.long_from if layer.rope else 0 for layer in self.layers)


def tensor(kind, shape, data):
    data = np.frombuffer(data, np.uint8)
    return widen(kind, data) if len(shape) == 1 else Matrix(kind, data.reshape(math.prod(shape[:-1]), -1))


def part_experts(tensors, count):
    """Expert e's matrices become those of a feed-forward block called blk.N.e."""
    for name in [name for name in tensors if "_exps." in name]:
        stack = tensors.pop(name)
        for e, rows in enumerate(np.split(stack.data, count)):
            tensors[name.replace("ffn_", f"{e}.ffn_").replace("_exps", "")] = Matrix(stack.kind, rows)
    for name in [name for name in tensors if "_shexp." in name]:
        if "gate_inp" in name:
            tensors[name] = Matrix(Type.F32, tensors[name].view(np.uint8)[None])
        else:
            tensors[name.replace("ffn_", "shared.ffn_").replace("_shexp", "")] = tensors.pop(name)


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
        if tensors[name].kind in FLOATS:
            tensors[name] = Matrix(Type.F32, widen(tensors[name].kind, tensors[name].data).view(np.uint8))
    return Recurrence(config["ssm.group_count"], heads, config["ssm.state_size"], values // heads)


def unpaired(weights, head_dim):
    if isinstance(weights, Matrix):
        return Matrix(weights.kind, unpaired(weights.data, head_dim))
    order = np.arange(len(weights)).reshape(-1, head_dim // 2, 2).swapaxes(1, 2)
    return weights[order.ravel()]


def read_gguf(path):
    reader = GGUFReader(path)
    keys = {name: field.contents() for name, field in reader.fields.items()}
    architecture = keys["general.architecture"]
    config = {name.removeprefix(f"{architecture}."): value for name, value in keys.items()}
    tensors = {t.name: tensor(t.tensor_type, t.shape[::-1], t.data.tobytes()) for t in reader.tensors}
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
        vocabulary.from_gguf(keys),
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


def folder_tensor(name, stored, config):
    t = stored[name]
    if t["dtype"] != "F8_E4M3":
        return tensor(Type[t["dtype"]], t["shape"], t["data"])
    s = stored[f"{name}_scale_inv"]
    scales = widen(Type[s["dtype"]], np.frombuffer(s["data"], np.uint8)).reshape(s["shape"])
    codes = np.frombuffer(t["data"], np.uint8).reshape(t["shape"])
    return decode_fp8(codes, scales, config["quantization_config"]["weight_block_size"])


def part_gate_and_up(tensors):
    for name in [name for name in tensors if "ffn_up" in name]:
        both = tensors[name]
        gate, up = (Matrix(both.kind, half) for half in np.split(both.data, 2))
        tensors |= {name.replace("ffn_up", "ffn_gate"): gate, name: up}


def read_folder(folder):
    config = json.loads((folder / "config.json").read_bytes())
    names = TensorNameMap(MODEL_ARCH[config["model_type"].upper()], config["num_hidden_layers"])
    stored = dict(safetensors.deserialize((folder / "model.safetensors").read_bytes()))
    tensors = {
        names.get_name(name, (".weight", ".bias")): folder_tensor(name, stored, config)
        for name in stored
        if name.endswith((".weight", ".bias"))
    }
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


@np.errstate(all="ignore")
def load(path, quant=None):
    model = read_folder(path) if path.is_dir() else read_gguf(path)
    tensors = model.tensors
    head, embedding = tensors.get(HEAD), tensors[EMBEDDING]
    if head and head.kind == embedding.kind and np.array_equal(head.data, embedding.data):
        del tensors[HEAD]
    for name, weights in tensors.items():
        if quant and isinstance(weights, Matrix) and name != POSITIONS and not re.search(UNROUNDED, name):
            tensors[name] = weights.quantised(Type.Q8_0 if name in (EMBEDDING, HEAD) else Type[quant.upper()])
    return model

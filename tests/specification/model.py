"""A model as loaded from a GGUF file or a Llama folder. Tensors have GGUF's names."""

import json
import math
from dataclasses import dataclass

import numpy as np
import safetensors
from gguf import MODEL_ARCH, GGUFReader, TensorNameMap

from . import vocabulary
from .arithmetic import F
from .weights import Matrix, Type, widen

EMBEDDING, POSITIONS, HEAD = "token_embd.weight", "position_embd.weight", "output.weight"


@dataclass
class Layer:
    window: int
    frequencies: np.ndarray | None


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


def power(b, e):
    result = 1.0
    for _ in range(64):
        if e >= 1:
            result, e = result * b, e - 1
        e, b = e * 2, math.sqrt(b)
    return result


def unscaled_frequencies(base, head_dim):
    powers = [power(float(F(base)), float(F(2 * i / head_dim))) for i in range(head_dim // 2)]
    return 1 / np.array(powers, F)


def llama3_divisors(f, scaling):
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    turns = scaling["original_max_position_embeddings"] * f.astype(np.float64) / (2 * math.pi)
    blend = np.where(turns <= low, 0, (turns - low) / (high - low))
    return np.where(turns >= high, 1, 1 / ((1 - blend) / scaling["factor"] + blend)).astype(F)


def tensor(kind, shape, data):
    data = np.frombuffer(data, np.uint8)
    return widen(kind, data) if len(shape) == 1 else Matrix(kind, data.reshape(shape[0], -1))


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

    def layer(i):
        if architecture == "gpt2":
            return Layer(0, None)
        if architecture == "gemma3" and i % 6 != 5:
            f = unscaled_frequencies(config["rope.freq_base_swa"], head_dim)
            return Layer(config["attention.sliding_window"], f)
        f = unscaled_frequencies(config["rope.freq_base"], head_dim)
        return Layer(0, f / tensors.get("rope_freqs.weight", F(1)) / F(config.get("rope.scaling.factor", 1)))

    if architecture == "llama":
        tensors |= {n: unpaired(t, head_dim) for n, t in tensors.items() if "attn_q." in n or "attn_k." in n}
    epsilon = "layer_norm_epsilon" if architecture == "gpt2" else "layer_norm_rms_epsilon"
    return Model(
        architecture,
        tensors,
        vocabulary.from_gguf(keys),
        [layer(i) for i in range(config["block_count"])],
        heads,
        key_heads=config.get("attention.head_count_kv", heads),
        epsilon=F(config[f"attention.{epsilon}"]),
        scale=F(1 / math.sqrt(head_dim)),
        cap=F(config.get("final_logit_softcapping", 0)),
    )


def read_folder(folder):
    config = json.loads((folder / "config.json").read_bytes())
    names = TensorNameMap(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = {
        names.get_name(name, (".weight", ".bias")): tensor(Type[t["dtype"]], t["shape"], t["data"])
        for name, t in safetensors.deserialize((folder / "model.safetensors").read_bytes())
    }
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim", config["hidden_size"] // heads)
    f = unscaled_frequencies(config["rope_theta"], head_dim)
    if config["rope_scaling"]:
        f = f / llama3_divisors(f, config["rope_scaling"])
    return Model(
        config["model_type"],
        tensors,
        vocabulary.from_folder(folder, config),
        [Layer(0, f)] * config["num_hidden_layers"],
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
        if quant and isinstance(weights, Matrix) and name != POSITIONS:
            tensors[name] = weights.quantised(Type.Q8_0 if name in (EMBEDDING, HEAD) else Type[quant.upper()])
    return model

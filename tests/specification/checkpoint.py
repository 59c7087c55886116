"""A model as loaded, and what the readers of its families share. Tensors have GGUF's names."""

import json
import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import safetensors
from gguf import GGUFReader, TensorNameMap

from . import rope, vocabulary
from .arithmetic import F
from .weights import FLOATS, Matrix, Type, decode_fp8, widen

EMBEDDING, POSITIONS, HEAD = "token_embd.weight", "position_embd.weight", "output.weight"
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
    kv: str = "f16"
    loras: dict | None = None
    family: ModuleType | None = None  # which has the `forward` and the `steps` of a model with its own
    config: dict | None = None  # for that module, under a folder's names

    @property
    def long_from(self):
        return max(layer.rope.long_from if layer.rope else 0 for layer in self.layers)


def tensor(kind, shape, data):
    data = np.frombuffer(data, np.uint8)
    return widen(kind, data) if len(shape) == 1 else Matrix(kind, data.reshape(math.prod(shape[:-1]), -1))


def widened(matrix):
    return (
        Matrix(Type.F32, widen(matrix.kind, matrix.data).view(np.uint8)) if matrix.kind in FLOATS else matrix
    )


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


def open_gguf(path):
    """Its keys, without the architecture's prefix, and its tensors."""
    reader = GGUFReader(path)
    keys = {name: field.contents() for name, field in reader.fields.items()}
    config = {name.removeprefix(keys["general.architecture"] + "."): value for name, value in keys.items()}
    return config, {t.name: tensor(t.tensor_type, t.shape[::-1], t.data.tobytes()) for t in reader.tensors}


def stored_bytes(t):
    return np.frombuffer(t["data"], np.uint8).reshape(*t["shape"][:-1], -1)


def stored_floats(t):
    if t["dtype"] == "F8_E8M0":
        return np.ldexp(F(1), stored_bytes(t).astype(np.int32) - 127)
    return widen(Type[t["dtype"]], stored_bytes(t))


def folder_tensor(name, stored, config):
    t = stored[name]
    if t["dtype"] != "F8_E4M3":
        return tensor(Type[t["dtype"]], t["shape"], t["data"])
    scales = stored.get(f"{name}_scale_inv") or stored[name.removesuffix("weight") + "scale"]
    return decode_fp8(
        stored_bytes(t), stored_floats(scales), config["quantization_config"]["weight_block_size"]
    )


def open_folder(folder):
    config = json.loads((folder / "config.json").read_bytes())
    return config, dict(safetensors.deserialize((folder / "model.safetensors").read_bytes()))


def renamed(architecture, stored, config):
    """The weights and biases of a folder that GGUF has a name for."""
    names = TensorNameMap(architecture, config["num_hidden_layers"])
    pairs = [(name, names.get_name(name, (".weight", ".bias"))) for name in stored]
    return {
        new: folder_tensor(old, stored, config)
        for old, new in pairs
        if new and old.endswith((".weight", ".bias"))
    }

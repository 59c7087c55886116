"""numerics.md, "Adapters", and formats.md on their fingerprint, for a folder of the Llama family."""

import json
import math
import re
from dataclasses import dataclass, replace

import numpy as np
from gguf import MODEL_ARCH, TensorNameMap
from safetensors.numpy import load_file
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from .arithmetic import F, chain

IN_ORDER_OF_USE = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def rounded(matrix):
    exponent = math.frexp(np.abs(matrix).max())[1] - 15
    return np.ldexp(matrix.astype(np.float64), -exponent).astype(F).astype(np.float16), exponent


def thin_product(matrix, x):
    columns, inputs = matrix.T[:, None, :], x.T[:, :, None]
    return chain(columns[0::2], inputs[0::2]) + chain(columns[1::2], inputs[1::2])


@dataclass
class Lora:
    down: np.ndarray
    up: np.ndarray
    scale: F

    def addition(self, x):
        return thin_product(self.up, thin_product(self.down, x) * self.scale)

    @property
    def facts(self):
        return [
            *(xxh3_64_intdigest(m.tobytes()) for m in (self.down, self.up)),
            int(self.scale.view(np.uint32)),
        ]


def adapted(model, folder):
    config = json.loads((folder / "adapter_config.json").read_text())
    state, loras = load_file(folder / "adapter_model.safetensors"), {}
    names = TensorNameMap(MODEL_ARCH.LLAMA, len(model.layers))
    for key in (key for key in state if ".lora_A." in key):
        module = key.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
        (down, first), (up, second) = rounded(state[key]), rounded(state[key.replace("_A.", "_B.")])
        alphas = [
            alpha for end, alpha in config["alpha_pattern"].items() if re.search(rf"(^|\.){end}$", module)
        ]
        scaling = [*alphas, config["lora_alpha"]][0] / (
            math.sqrt(len(down)) if config["use_rslora"] else len(down)
        )
        loras[names.get_name(module)] = Lora(down, up, F(math.ldexp(scaling, first + second)))
    return replace(model, loras=loras)


def adapted_fingerprint(model, base):
    linears = [f"blk.{layer}.{name}" for layer in range(len(model.layers)) for name in IN_ORDER_OF_USE]
    facts = [model.loras[name].facts if name in model.loras else [0, 0, 0] for name in linears]
    return xxh3_128_hexdigest((base + xxh3_128_hexdigest(np.array(facts, "<u8").tobytes())).encode())

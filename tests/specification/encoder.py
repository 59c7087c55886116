"""numerics.md, "Encoders and embeddings", for a BERT folder."""

import json
import math

import numpy as np
import safetensors

from .arithmetic import F, constants, exp, lane_sum, poly, tanh
from .checkpoint import tensor
from .forward import rms
from .weights import Matrix, Type

PROBIT = constants(
    "0x1.97c972p-29 -0x1.0266ap-22 0x1.fb1f06p-18 -0x1.c513d4p-14 -0x1.337034p-14 0x1.29ae92p-4 0x1.98842ap0"
)


def gelu(x):
    return x / (1 + exp(-(x * poly(PROBIT, np.minimum(x * x, F(32))))))


def in_floats(rows):
    return Matrix(Type.F32, np.ascontiguousarray(rows).view(np.uint8))


def attention(q, k, v):
    """For one head."""
    s = in_floats(k).product(q) * F(1 / math.sqrt(q.shape[1]))
    p = exp(s - s.max(-1, keepdims=True))
    return in_floats(v.T).product(p) / lane_sum(p)[:, None]


class Encoder:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_bytes())
        stored = safetensors.deserialize((folder / "model.safetensors").read_bytes())
        self.tensors = {
            n.removeprefix("bert."): tensor(Type[t["dtype"]], t["shape"], t["data"]) for n, t in stored
        }

    def norm(self, name, x):
        centred = x - (lane_sum(x) / x.shape[-1])[..., None]
        return (
            rms(centred, self.tensors[f"{name}.weight"], F(self.config["layer_norm_eps"]))
            + self.tensors[f"{name}.bias"]
        )

    def linear(self, name, x):
        return self.tensors[f"{name}.weight"].product(x) + self.tensors[f"{name}.bias"]

    def layer(self, prefix, x):
        heads = self.config["num_attention_heads"]
        parts = (
            np.split(self.linear(f"{prefix}attention.self.{name}", x), heads, 1)
            for name in ("query", "key", "value")
        )
        mixed = np.hstack([attention(*head) for head in zip(*parts, strict=True)])
        x = self.norm(
            prefix + "attention.output.LayerNorm", x + self.linear(prefix + "attention.output.dense", mixed)
        )
        inner = gelu(self.linear(prefix + "intermediate.dense", x))
        return self.norm(prefix + "output.LayerNorm", x + self.linear(prefix + "output.dense", inner))

    @np.errstate(all="ignore")
    def states(self, ids, types):
        def rows(table, which):
            return self.tensors[f"embeddings.{table}_embeddings.weight"].rows(which)

        x = rows("word", ids) + rows("position", np.arange(len(ids))) + rows("token_type", types)
        x = self.norm("embeddings.LayerNorm", x)
        for i in range(self.config["num_hidden_layers"]):
            x = self.layer(f"encoder.layer.{i}.", x)
        return x

    def embed(self, ids):
        """By the mean, and normalised."""
        mean = sum(self.states(ids, np.zeros(len(ids), int))) / F(len(ids))
        wide = mean.astype(np.float64)
        return (wide / max(math.sqrt(np.cumsum(wide * wide)[-1]), 1e-12)).astype(F)

    def score(self, ids):
        """Through the sigmoid."""
        first = self.states(ids, (np.arange(len(ids)) > ids.index(ids[-1])).astype(int))[:1]
        return 1 / (1 + exp(-self.linear("classifier", tanh(self.linear("pooler.dense", first)))[0]))

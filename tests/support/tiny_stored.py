"""What the models of `tiny.PUBLISHED` share: seeded tensors in their publishers' types, and their folder.

A family's file has one function that draws every tensor which a config.json implies. So the same function
serves a tiny model and a real configuration that has been cut down.
"""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from support.tiny_folder import Json, write_tokenizer
from support.tiny_random import Floats, random_bytes, random_floats
from support.tiny_variants import BOS_ID, EOS_ID, TOKENS

TOKEN_KEYS = {"bos_token_id": BOS_ID, "eos_token_id": EOS_ID, "vocab_size": len(TOKENS)}
FP8_BLOCK, MXFP4_BLOCK = 128, 32
FP8_SETTINGS = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "quant_method": "fp8",
    "weight_block_size": [FP8_BLOCK, FP8_BLOCK],
}

# The values of the codes without a sign, which is the next bit up in both types.
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_E4M3 = np.array([math.ldexp(code % 8 + 8 * (code > 7), max(code // 8, 1) - 10) for code in range(127)])


class Stored(NamedTuple):
    dtype: str  # as safetensors spells it
    values: NDArray[Any]  # float32 for BF16, and the codes for the types of one byte

    def data(self) -> bytes:
        if self.dtype == "BF16":
            return (self.values.view("<u4") >> 16).astype("<u2").tobytes()
        return self.values.tobytes()


def _floats(dtype: str, values: Floats) -> Stored:
    if dtype not in ("BF16", "F32"):
        raise ValueError(f"these models store floats as BF16 or F32, not as {dtype}")
    return Stored(dtype, values)


class Tensors:
    """`stored` is what the folder holds. `decoded` is the same model with floats for its packed matrices."""

    def __init__(self, seed: str, dtype: str = "BF16") -> None:
        self.seed = seed
        self.dtype = dtype
        self.stored: dict[str, Stored] = {}
        self.decoded: dict[str, Stored] = {}

    def put(self, name: str, tensor: Stored) -> None:
        self.stored[name] = tensor
        self.decoded[name] = tensor

    def draw(
        self, name: str, shape: tuple[int, ...], std: float, mean: float = 0.0, dtype: str | None = None
    ) -> None:
        self.put(name, _floats(dtype or self.dtype, random_floats(f"{self.seed} {name}", shape, std, mean)))

    def norm(self, module: str, size: int, gain: float = 1.0) -> None:
        self.draw(f"{module}.weight", (size,), 0.2 * gain, gain)

    def linear(self, module: str, outputs: int, inputs: int, gain: float = 1.0, bias: float = 0.0) -> None:
        self.draw(f"{module}.weight", (outputs, inputs), gain / math.sqrt(inputs))
        if bias:
            self.draw(f"{module}.bias", (outputs,), bias)

    def fp8(self, module: str, outputs: int, inputs: int, gain: float) -> NDArray[np.int32]:
        """Adds `module.weight`, and returns the exponents of its blocks' scales, which the caller stores.

        The scales differ from block to block while the weights' spread does not, so a wrong one shows.
        """
        std, name = gain / math.sqrt(inputs), f"{module}.weight"
        grid = (-(-outputs // FP8_BLOCK), -(-inputs // FP8_BLOCK))
        steps = random_bytes(f"{self.seed} {name} scales", 1)[0] % 3 + np.add.outer(*map(np.arange, grid))
        exponents: NDArray[np.int32] = (math.frexp(std)[1] - 7 + steps % 3).astype(np.int32)
        spread = exponents.repeat(FP8_BLOCK, 0).repeat(FP8_BLOCK, 1)[:outputs, :inputs]
        wanted = np.ldexp(random_floats(f"{self.seed} {name}", (outputs, inputs), std), -spread)
        codes = np.searchsorted((_E4M3[:-1] + _E4M3[1:]) / 2, np.abs(wanted))
        self.stored[name] = Stored("F8_E4M3", (codes + 128 * (wanted < 0)).astype(np.uint8))
        exact = np.ldexp(np.copysign(_E4M3[codes], wanted), spread).astype(np.float32)
        self.decoded[name] = _floats(self.dtype, exact)
        return exponents

    def mxfp4(
        self, name: str, shape: tuple[int, ...], gain: float
    ) -> tuple[NDArray[np.uint8], NDArray[np.uint8], Floats]:
        """The codes, two neighbours to a byte, the blocks' E8M0 scales, and the values. It adds no tensor."""
        *rows, inputs = shape
        pairs = random_bytes(f"{self.seed} {name}", math.prod(shape) // 2).reshape(*rows, -1)
        steps = random_bytes(f"{self.seed} {name} scales", math.prod(shape) // MXFP4_BLOCK).reshape(*rows, -1)
        # The codes deviate by 2.9, and scales of 1 and 2 raise that to 4.6. frexp rounds up, by 1.4 or so.
        exponents = math.frexp(gain / math.sqrt(inputs) / 6.5)[1] + (steps % 2).astype(np.int32)
        codes = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(shape)
        values = np.ldexp(np.concatenate([_E2M1, -_E2M1])[codes], exponents.repeat(MXFP4_BLOCK, -1))
        return pairs, (exponents + 127).astype(np.uint8), values.astype(np.float32)


def _write_safetensors(path: Path, tensors: dict[str, Stored]) -> int:
    """Returns the size of the data. The widest types come first, so that every tensor is aligned."""
    header: Json = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    parts = {name: tensor.data() for name, tensor in tensors.items()}
    for name in sorted(tensors, key=lambda name: (-len(parts[name]) // tensors[name].values.size, name)):
        span = [len(data), len(data) + len(parts[name])]
        header[name] = {
            "dtype": tensors[name].dtype,
            "shape": tensors[name].values.shape,
            "data_offsets": span,
        }
        data += parts[name]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return len(data)


class Model(NamedTuple):
    seed: str
    config: Json
    family: Callable[[Tensors, Json], None]
    length: int = 200  # of its sequence

    def tensors(self, dtype: str = "BF16") -> Tensors:
        tensors = Tensors(self.seed, dtype)
        self.family(tensors, self.config)
        return tensors

    def fingerprint(self) -> str:
        """Changes when the weights or the configuration do."""
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for name, tensor in sorted(self.tensors().stored.items()):
            digest.update(f"{name} {tensor.dtype} {tensor.values.shape}".encode() + tensor.data())
        return digest.hexdigest()[:16]

    def write(self, folder: Path, dtype: str = "BF16", shards: int = 1, decoded: bool = False) -> Path:
        """Creates and returns `folder`. `dtype` replaces BF16, and `decoded` unpacks FP8 and MXFP4."""
        drawn = self.tensors(dtype)
        tensors = drawn.decoded if decoded else drawn.stored
        dropped = ("quantization_config", "expert_dtype") if decoded else ()
        config = {key: value for key, value in self.config.items() if key not in dropped}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        write_tokenizer(folder)
        if shards == 1:
            _write_safetensors(folder / "model.safetensors", tensors)
            return folder
        # Dealing the tensors out in turn parts matrices from their scales.
        files = [f"model-{shard + 1:05}-of-{shards:05}.safetensors" for shard in range(shards)]
        homes = {name: files[index % shards] for index, name in enumerate(tensors)}
        size = 0
        for file in files:
            size += _write_safetensors(folder / file, {n: t for n, t in tensors.items() if homes[n] == file})
        index = {"metadata": {"total_size": size}, "weight_map": homes}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
        return folder

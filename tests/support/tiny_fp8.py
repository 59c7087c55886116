"""Rewrites a tiny model's folder with FP8 matrices, in the layouts that are published."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from support.tiny_folder import edit_json, write_safetensors
from support.tiny_random import Floats, random_bytes, random_floats

WHOLE = 1 << 30  # as the length of a block


class Layout(NamedTuple):
    settings: dict[str, Any]  # the quantization_config
    block: tuple[int, int]
    scale: str = "weight_scale_inv"
    spare: str | None = None  # the activations' scale


def blocks(rows: int, columns: int) -> Layout:
    settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic"}
    return Layout(settings | {"weight_block_size": [rows, columns]}, (rows, columns))


def _compressed(block: tuple[int, int], **strategy: Any) -> Layout:
    weights = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": False} | strategy
    settings = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }
    return Layout(settings, block, "weight_scale")


_STATIC = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
LAYOUTS = {
    "qwen": blocks(128, 128),
    "oblong": blocks(8, 32),
    "mistral": Layout(_STATIC, (WHOLE, WHOLE), spare="activation_scale"),
    "autofp8": Layout(_STATIC, (WHOLE, WHOLE), "weight_scale", "input_scale"),
    "compressed-rows": _compressed((1, WHOLE), strategy="channel"),
    "compressed-blocks": _compressed((8, 32), strategy="block", block_structure=[8, 32]),
}


def random_matrix(
    seed: str, shape: tuple[int, ...], block: tuple[int, int]
) -> tuple[NDArray[np.uint8], Floats]:
    """Every code but NaN, and scales that keep a product near its input's size."""
    codes = random_bytes(seed, shape[0] * shape[1]).reshape(shape).copy()
    codes[codes & 127 == 127] -= 1
    grid = tuple(-(-n // size) for n, size in zip(shape, block, strict=True))
    return codes, random_floats(f"{seed} scales", grid, 0.2, 1) / np.float32(100 * shape[1] ** 0.5)


def rewrite(folder: Path, layout: Layout, scale_type: str = "F32") -> dict[str, NDArray[Any]]:
    """Makes the layers' matrices of an unsharded F32 folder random FP8 ones. Returns all of its tensors.

    The others become BF16, as they are in published folders.
    """
    tensors: dict[str, NDArray[Any]] = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        module = name.removesuffix("weight")
        tensors[name], scales = random_matrix(name, tensors[name].shape, layout.block)
        tensors[module + layout.scale] = scales.reshape(()) if layout.block[0] == WHOLE else scales
        if layout.spare:
            tensors[module + layout.spare] = np.array(0.5, np.float32)
    write_safetensors(folder / "model.safetensors", dict(sorted(tensors.items())), "BF16", scale_type)
    edit_json(folder / "config.json", quantization_config=layout.settings)
    return tensors

"""What llama.cpp's converter does to Qwen3.5. test_hybrid_files.py holds this to the converter itself."""

import gguf
import numpy as np

from support.tiny_experts import Tensors
from support.tiny_random import Floats
from support.tiny_variants import Variant, recurs

_RECURRENT = {
    "in_proj_qkv.weight": "attn_qkv.weight",
    "in_proj_z.weight": "attn_gate.weight",
    "in_proj_b.weight": "ssm_beta.weight",
    "in_proj_a.weight": "ssm_alpha.weight",
    "conv1d.weight": "ssm_conv1d.weight",
    "A_log": "ssm_a",
    "dt_bias": "ssm_dt.bias",
    "norm.weight": "ssm_norm.weight",
    "out_proj.weight": "ssm_out.weight",
}
_MTP = {
    "fc": "eh_proj",
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "norm": "shared_head_norm",
}


def add_keys(writer: gguf.GGUFWriter, v: Variant) -> None:
    writer.add_rope_dimension_count(int(v.rotated * v.head_dim))
    writer.add_rope_dimension_sections([3, 3, 2, 0])
    writer.add_ssm_conv_kernel(v.taps)
    writer.add_ssm_state_size(v.key_dim)
    writer.add_ssm_group_count(v.key_heads)
    writer.add_ssm_time_step_rank(v.value_heads)
    writer.add_ssm_inner_size(v.value_heads * v.value_dim)
    writer.add_full_attention_interval(v.interval)
    if v.mtp:
        writer.add_nextn_predict_layers(1)
        flags = [recurs(v, layer) for layer in range(v.layers)]
        writer.add_array(f"{writer.arch}.attention.recurrent_layers", [*flags, False])


def tiled(v: Variant, values: Floats, first: int) -> Floats:
    """The rows from `first` on, with each key head's first value head first, then each one's second."""
    grouped = np.arange(first, len(values)).reshape(v.key_heads, v.value_heads // v.key_heads, -1)
    return values[[*range(first), *grouped.swapaxes(0, 1).ravel()]]


def _recurrent(v: Variant, part: str, values: Floats) -> Floats:
    if part == "norm.weight":
        return values
    if part == "out_proj.weight":
        return np.ascontiguousarray(tiled(v, values.T, 0).T)
    has_keys = part in ("in_proj_qkv.weight", "conv1d.weight")
    values = tiled(v, values, 2 * v.key_heads * v.key_dim if has_keys else 0)
    if part == "A_log":
        return -np.exp(values.astype(np.float64)).astype(np.float32)
    return values[:, 0] if part == "conv1d.weight" else values


def converted(v: Variant, tensors: Tensors) -> tuple[Tensors, Tensors]:
    """Those that the gguf package can name, and the others under their names in a GGUF."""
    usual, named = {}, {}
    for source, values in tensors.items():
        name = source.replace("mtp.layers.0.", f"layers.{v.layers}.")
        layer, _, part = name.removeprefix("layers.").partition(".linear_attn.")
        if not part and "norm" in name.split(".")[-2]:
            values = values + np.float32(1)
        if part:
            named[f"blk.{layer}.{_RECURRENT[part]}"] = _recurrent(v, part, values)
        elif name.startswith("mtp."):
            named[f"blk.{v.layers}.nextn.{_MTP[name.split('.')[1]]}.weight"] = values
        else:
            usual[name] = values
    return usual, named


def merge_inputs(writer: gguf.GGUFWriter) -> None:
    """An edit that gives a file of floats the newer layout."""
    tensors = writer.tensors[0]
    pairs = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}
    for block in [name.removesuffix("ssm_a") for name in tensors if name.endswith(".ssm_a")]:
        for merged, parts in pairs.items():
            both = np.vstack([tensors.pop(f"{block}{part}.weight").tensor for part in parts])
            writer.add_tensor(f"{block}{merged}.weight", both)

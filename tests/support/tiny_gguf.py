"""Writes a tiny model as GGUF, with the keys, names and layouts that llama.cpp's converter gives it."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from support.tiny_random import BLOCKS, Floats, random_blocks
from support.tiny_variants import (
    BOS_ID,
    CHAT_TEMPLATE,
    EOS_ID,
    MERGES,
    SPECIAL_TOKENS,
    TOKENS,
    VARIANTS,
    Variant,
    weights,
)


def _architecture(v: Variant) -> str:
    return "llama" if v.family == "mistral" else v.family


def _file_type(kind: str) -> gguf.LlamaFileType:
    labels = {"F32": "ALL_F32", "Q4_K": "MOSTLY_Q4_K_S", "Q5_K": "MOSTLY_Q5_K_S"}
    labels |= {"Q3_K": "MOSTLY_Q3_K_S", "MXFP4": "MOSTLY_MXFP4_MOE"}
    return gguf.LlamaFileType[labels.get(kind, f"MOSTLY_{kind}")]


def _add_dimensions(writer: gguf.GGUFWriter, v: Variant) -> None:
    writer.add_block_count(v.layers)
    writer.add_context_length(v.context)
    writer.add_embedding_length(v.hidden)
    writer.add_feed_forward_length(v.intermediate)
    writer.add_head_count(v.heads)
    if v.family == "gpt2":
        writer.add_layer_norm_eps(v.epsilon)
        return
    writer.add_head_count_kv(v.kv_heads)
    writer.add_layer_norm_rms_eps(v.epsilon)
    writer.add_rope_freq_base(v.rope_base)
    if v.family != "qwen2":
        writer.add_key_length(v.head_dim)
        writer.add_value_length(v.head_dim)
    if v.rope_scaling and v.rope_scaling["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(v.rope_scaling["factor"])
    if _architecture(v) == "llama":
        writer.add_vocab_size(v.vocab)
        writer.add_rope_dimension_count(v.head_dim)
    if v.family == "gemma3" and v.window:
        writer.add_sliding_window(v.window)
        if not v.multimodal:  # older files lack this key, and mean 10000
            writer.add_rope_freq_base_swa(v.local_rope_base)


def _add_tokenizer(writer: gguf.GGUFWriter, v: Variant) -> None:
    padding = [f"[PAD{index}]" for index in range(len(TOKENS), v.vocab)]
    types = [gguf.TokenType.CONTROL if token in SPECIAL_TOKENS else gguf.TokenType.NORMAL for token in TOKENS]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(TOKENS + padding)
    writer.add_token_types(types + [gguf.TokenType.UNUSED] * len(padding))
    writer.add_token_merges(MERGES)
    writer.add_bos_token_id(BOS_ID)
    writer.add_eos_token_id(EOS_ID)
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)


def _llama3_divisors(v: Variant, scaling: dict[str, Any]) -> Floats:
    """1 for a frequency that turns often within the original context, `factor` for one that seldom does."""
    frequencies = v.rope_base ** (-np.arange(0, v.head_dim, 2) / v.head_dim)
    turns = scaling["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    bounds = [scaling["low_freq_factor"], scaling["high_freq_factor"]]
    divisors: Floats = (1 / np.interp(turns, bounds, [1 / scaling["factor"], 1])).astype(np.float32)
    return divisors


def _pair_rows(values: Floats, head_dim: int) -> Floats:
    """Within each head, row 2i + j takes row j * head_dim / 2 + i, so that RoPE rotates neighbours."""
    return values[np.arange(len(values)).reshape(-1, 2, head_dim // 2).transpose(0, 2, 1).ravel()]


def _tensors(name: str) -> Iterator[tuple[str, Floats]]:
    v = VARIANTS[name]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[_architecture(v).upper()], v.layers)
    if v.rope_scaling and v.rope_scaling["rope_type"] == "llama3":
        yield "rope_freqs.weight", _llama3_divisors(v, v.rope_scaling)
    for source, values in weights(name).items():
        module, part = source.rsplit(".", 1)
        target = names.get_name(module if v.family == "gpt2" or module == "lm_head" else f"model.{module}")
        assert target is not None, source
        if _architecture(v) == "llama" and module.endswith(("q_proj", "k_proj")):
            values = _pair_rows(values, v.head_dim)
        elif v.family == "gemma3" and module.endswith("norm"):
            values = values + np.float32(1)
        elif module.endswith(("c_attn", "c_proj", "c_fc")):
            values = np.ascontiguousarray(values.T)
        yield f"{target}.{part}", values


def _encode(values: Floats, kind: str, seed: str | None) -> NDArray[Any]:
    if seed is not None and kind in BLOCKS:
        rows, columns = values.shape
        std = round(float(values.std(dtype=np.float64)), 3)
        return random_blocks(kind, rows, columns, seed, std)
    return gguf.quants.quantize(values, gguf.GGMLQuantizationType[kind])


def write_gguf(
    name: str,
    path: Path,
    kind: str = "F32",
    *,
    kinds: dict[str, str] | None = None,
    random: bool = False,
    twin: bool = False,
    shards: int = 1,
    edit: Callable[[gguf.GGUFWriter], object] | None = None,
) -> Path:
    """Returns the file to open: `path`, or the first shard beside it.

    kind:   the type of the matrices. F32, F16 and BF16 all hold the variant's weights exactly.
    kinds:  exceptions, such as {"output": "Q6_K", "ffn_down": "Q4_1"}.
    random: quantised matrices are random blocks and not the variant's weights, rounded. The K-quants and
            the IQ types need this, as the gguf package can only decode them.
    twin:   store, as F32, what the matrices of that same file decode to.
    edit:   changes the writer's keys and tensors before they are written.
    """
    v = VARIANTS[name]
    if v.not_in_gguf:
        raise ValueError(f"{name} has no GGUF form: {v.not_in_gguf}")
    tensors = dict(_tensors(name))
    roles = {tensor: tensor.split(".")[-2] for tensor in tensors}
    if unknown := set(kinds or {}) - set(roles.values()):
        raise ValueError(f"{name} has no tensor called {min(unknown)}")

    per_shard = math.ceil(len(tensors) / shards) if shards > 1 else 0
    writer = gguf.GGUFWriter(path, _architecture(v), split_max_tensors=per_shard)
    writer.add_name(f"tiny {name}")
    writer.add_type(gguf.GGUFType.MODEL)
    writer.add_file_type(_file_type("F32" if twin else kind))
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_dimensions(writer, v)
    _add_tokenizer(writer, v)
    for tensor, values in tensors.items():
        always_f32 = values.ndim == 1 or roles[tensor] == "position_embd"
        own_kind = "F32" if always_f32 else (kinds or {}).get(roles[tensor], kind)
        data = _encode(values, own_kind, f"{name} {tensor}" if random else None)
        if twin:
            writer.add_tensor(tensor, gguf.quants.dequantize(data, gguf.GGMLQuantizationType[own_kind]))
        else:
            writer.add_tensor(tensor, data, raw_dtype=gguf.GGMLQuantizationType[own_kind])
    if edit:
        edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]

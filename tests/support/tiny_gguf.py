"""Writes a tiny model as GGUF, with the keys, names and layouts that llama.cpp's converter gives it."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from support import tiny_hybrid
from support.tiny_experts import stacked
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
    return {"mistral": "llama", "mixtral": "llama", "ministral3": "mistral3"}.get(
        v.family, v.family.replace("_", "")
    )


def _is_converted_as_llama(v: Variant) -> bool:
    return _architecture(v) in ("llama", "smollm3", "granite", "granitemoe", "mistral3")


def _file_type(kind: str) -> gguf.LlamaFileType:
    labels = {"F32": "ALL_F32", "Q4_K": "MOSTLY_Q4_K_S", "Q5_K": "MOSTLY_Q5_K_S"}
    labels |= {"Q3_K": "MOSTLY_Q3_K_S", "MXFP4": "MOSTLY_MXFP4_MOE"}
    return gguf.LlamaFileType[labels.get(kind, f"MOSTLY_{kind}")]


def _add_yarn(writer: gguf.GGUFWriter, scaling: dict[str, Any]) -> None:
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(scaling["factor"])
    writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
    writer.add_rope_scaling_yarn_beta_fast(scaling["beta_fast"])
    writer.add_rope_scaling_yarn_beta_slow(scaling["beta_slow"])
    if "truncate" in scaling:
        writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", scaling["truncate"])
    if writer.arch == "mistral3":
        writer.add_rope_scaling_yarn_log_mul(scaling["mscale_all_dim"])
        writer.add_attn_temperature_scale(scaling["llama_4_scaling_beta"])


def _add_phi_keys(writer: gguf.GGUFWriter, v: Variant) -> None:
    original = (v.rope_scaling or {}).get("original_max_position_embeddings", v.context)
    writer.add_rope_scaling_orig_ctx_len(original)
    writer.add_rope_dimension_count(int(v.rotated * v.head_dim))
    writer.add_sliding_window(v.window or 0)
    if v.rope_scaling:
        writer.add_rope_scaling_attn_factors(
            math.sqrt(1 + math.log(v.context / original) / math.log(original))
        )


def _add_own_keys(writer: gguf.GGUFWriter, v: Variant) -> None:
    if v.family == "phi3":
        _add_phi_keys(writer, v)
    elif v.interval:
        tiny_hybrid.add_keys(writer, v)
    elif v.family == "smollm3":
        writer.add_array("smollm3.attention.rope_pattern", [bool(x) for x in v.own_keys["no_rope_layers"]])
    elif v.family in ("granite", "granitemoe"):
        writer.add_attention_scale(v.own_keys["attention_multiplier"])
        writer.add_embedding_scale(v.own_keys["embedding_multiplier"])
        writer.add_residual_scale(v.own_keys["residual_multiplier"])
        writer.add_logit_scale(v.own_keys["logits_scaling"])


def _add_mixture(writer: gguf.GGUFWriter, v: Variant) -> None:
    writer.add_expert_count(v.experts)
    writer.add_expert_used_count(v.chosen)
    if v.expert_inner:
        writer.add_expert_feed_forward_length(v.expert_inner)
    if v.shared_inner:
        writer.add_expert_shared_feed_forward_length(v.shared_inner)


def _add_dimensions(writer: gguf.GGUFWriter, v: Variant) -> None:
    writer.add_block_count(v.layers + v.mtp)
    writer.add_context_length(v.context)
    writer.add_embedding_length(v.hidden)
    if v.family != "qwen3_5_moe":
        writer.add_feed_forward_length(v.intermediate)
    writer.add_head_count(v.heads)
    if v.family == "gpt2":
        writer.add_layer_norm_eps(v.epsilon)
        return
    writer.add_head_count_kv(v.kv_heads)
    writer.add_layer_norm_rms_eps(v.epsilon)
    writer.add_rope_freq_base(v.rope_base)
    if v.family not in ("qwen2", "qwen2_moe", "smollm3", "granite", "granitemoe", "phi3"):
        writer.add_key_length(v.head_dim)
        writer.add_value_length(v.head_dim)
    if v.rope_scaling and v.rope_scaling["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(v.rope_scaling["factor"])
    if v.rope_scaling and v.rope_scaling["rope_type"] == "yarn":
        _add_yarn(writer, v.rope_scaling)
    if _is_converted_as_llama(v):
        writer.add_vocab_size(v.vocab)
        writer.add_rope_dimension_count(v.head_dim)
    if v.family == "gemma3" and v.window:
        writer.add_sliding_window(v.window)
        if not v.multimodal:  # older files lack this key, and mean 10000
            writer.add_rope_freq_base_swa(v.local_rope_base)


def add_tokenizer(writer: gguf.GGUFWriter, rows: int) -> None:
    padding = [f"[PAD{index}]" for index in range(len(TOKENS), rows)]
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
    (number,) = (number for number, text in gguf.MODEL_ARCH_NAMES.items() if text == _architecture(v))
    names = gguf.get_tensor_name_map(number, v.layers + v.mtp)
    if v.rope_scaling and v.rope_scaling["rope_type"] == "llama3":
        yield "rope_freqs.weight", _llama3_divisors(v, v.rope_scaling)
    if v.rope_scaling and v.rope_scaling["rope_type"] == "longrope":
        for length in ("long", "short"):
            yield f"rope_factors_{length}.weight", np.array(v.rope_scaling[f"{length}_factor"], np.float32)
    sources = stacked(weights(name))
    if v.interval:
        sources, named = tiny_hybrid.converted(v, sources)
        yield from named.items()
    for source, values in sources.items():
        module, part = source.rsplit(".", 1)
        target = names.get_name(module if v.family == "gpt2" or module == "lm_head" else f"model.{module}")
        assert target is not None, source
        if _is_converted_as_llama(v) and module.endswith(("q_proj", "k_proj")):
            values = _pair_rows(values, v.head_dim)
        elif v.family == "gemma3" and module.endswith("norm"):
            values = values + np.float32(1)
        elif module.endswith(("c_attn", "c_proj", "c_fc")):
            values = np.ascontiguousarray(values.T)
        elif module.endswith("shared_expert_gate"):
            values = values[0]
        yield f"{target}.{part}", values


def _encode(values: Floats, kind: str, seed: str | None) -> NDArray[Any]:
    if seed is not None and kind in BLOCKS:
        *rows, columns = values.shape
        std = round(float(values.std(dtype=np.float64)), 3)
        return random_blocks(kind, math.prod(rows), columns, seed, std).reshape(*rows, -1)
    return gguf.quants.quantize(values, gguf.GGMLQuantizationType[kind])


def with_keys(keys: dict[str, Any]) -> Callable[[gguf.GGUFWriter], None]:
    """An edit that sets GGUF keys, or removes those set to None."""

    def edit(writer: gguf.GGUFWriter) -> None:
        for key, value in keys.items():
            writer.kv_data[0].pop(key, None)
            if isinstance(value, list):
                writer.add_array(key, value)
            elif value is not None:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    return edit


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
    roles = {
        tensor: tensor.removesuffix(".weight").removesuffix(".bias").split(".")[-1] for tensor in tensors
    }
    if unknown := set(kinds or {}) - set(roles.values()):
        raise ValueError(f"{name} has no tensor called {min(unknown)}")

    per_shard = math.ceil(len(tensors) / shards) if shards > 1 else 0
    writer = gguf.GGUFWriter(path, _architecture(v), split_max_tensors=per_shard)
    writer.add_name(f"tiny {name}")
    writer.add_type(gguf.GGUFType.MODEL)
    writer.add_file_type(_file_type("F32" if twin else kind))
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_dimensions(writer, v)
    if v.experts:
        _add_mixture(writer, v)
    _add_own_keys(writer, v)
    add_tokenizer(writer, v.vocab)
    for tensor, values in tensors.items():
        always_f32 = values.ndim == 1 or roles[tensor] in ("position_embd", "ffn_gate_inp", "ssm_conv1d")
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

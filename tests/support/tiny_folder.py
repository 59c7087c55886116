"""Writes a tiny model as a Hugging Face folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.tiny_experts import as_published, fused
from support.tiny_random import Floats, random_floats
from support.tiny_variants import (
    BOS_ID,
    CHAT_TEMPLATE,
    EOS_ID,
    MERGES,
    SPECIAL_TOKENS,
    TOKENS,
    VARIANTS,
    Variant,
    recurs,
    weights,
)

Json = dict[str, Any]

SPELLINGS = ("old", "new")  # of config.json and of experts: transformers 4's and 5's
DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_CLASSES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gemma3": "Gemma3ForCausalLM",
    "gpt2": "GPT2LMHeadModel",
    "smollm3": "SmolLM3ForCausalLM",
    "granite": "GraniteForCausalLM",
    "ministral3": "Ministral3ForCausalLM",
    "phi3": "Phi3ForCausalLM",
    "mixtral": "MixtralForCausalLM",
    "qwen2_moe": "Qwen2MoeForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "granitemoe": "GraniteMoeForCausalLM",
    "qwen3_5": "Qwen3_5ForCausalLM",
    "qwen3_5_moe": "Qwen3_5MoeForCausalLM",
}


def _gpt2_config(v: Variant) -> Json:
    return {
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "layer_norm_epsilon": v.epsilon,
        "n_ctx": v.context,
        "n_positions": v.context,
        "n_embd": v.hidden,
        "n_head": v.heads,
        "n_layer": v.layers,
        "vocab_size": v.vocab,
    }


def _rope(base: float, scaling: Json | None) -> Json:
    return {"rope_type": "default", "rope_theta": base} | (scaling or {})


def _mixture_keys(v: Variant) -> Json:
    keys = {
        "num_experts" if v.family.startswith("qwen") else "num_local_experts": v.experts,
        "num_experts_per_tok": v.chosen,
        "moe_intermediate_size": v.expert_inner,
        "shared_expert_intermediate_size": v.shared_inner,
    }
    return {key: value for key, value in keys.items() if value}


def _llama_config(v: Variant, new: bool) -> Json:
    config: Json = {
        "model_type": v.family,
        "hidden_act": "silu",
        "hidden_size": v.hidden,
        "intermediate_size": v.intermediate,
        "num_hidden_layers": v.layers,
        "num_attention_heads": v.heads,
        "num_key_value_heads": v.kv_heads,
        "max_position_embeddings": v.context,
        "rms_norm_eps": v.epsilon,
        "tie_word_embeddings": v.tied,
        "vocab_size": v.vocab,
    }
    if v.family == "smollm3":
        config["pad_token_id"] = BOS_ID  # its default lies past this vocabulary
    if v.family == "ministral3" or v.head_dim * v.heads != v.hidden:
        config["head_dim"] = v.head_dim
    if new or v.family == "ministral3":  # which transformers 4 never had
        config["rope_parameters"] = _rope(v.rope_base, v.rope_scaling)
    else:
        config |= {"rope_theta": v.rope_base, "rope_scaling": v.rope_scaling}

    if v.family in ("llama", "granite", "granitemoe"):
        config |= {"attention_bias": v.biases, "mlp_bias": v.biases}
    elif v.family.startswith("qwen"):
        # Published Qwen configurations name a window that they do not use.
        config |= {"use_sliding_window": False, "sliding_window": None if new else 16, "max_window_layers": 1}
        if new:
            config["layer_types"] = ["full_attention"] * v.layers
    else:
        config["sliding_window"] = v.window
    return config | _mixture_keys(v) | v.own_keys


def _phi_config(v: Variant, new: bool) -> Json:
    """The original context stands beside RoPE's object, and published files have it only there."""
    scaling = dict(v.rope_scaling or {})
    original = scaling.pop("original_max_position_embeddings", v.context)
    config = _llama_config(v, new) | {"original_max_position_embeddings": original, "pad_token_id": BOS_ID}
    if new:
        config["rope_parameters"]["partial_rotary_factor"] = v.rotated
        return config
    if scaling:
        scaling["type"] = scaling.pop("rope_type")
    return config | {"rope_scaling": scaling or None, "partial_rotary_factor": v.rotated}


def _hybrid_config(v: Variant, new: bool) -> Json:
    """Published files have the new spelling. The old one leaves out what has transformers' default."""
    config = _llama_config(v, new=True) | {
        "model_type": f"{v.family}_text",
        "head_dim": v.head_dim,
        "full_attention_interval": v.interval,
        "layer_types": ["linear_attention" if recurs(v, i) else "full_attention" for i in range(v.layers)],
        "linear_conv_kernel_dim": v.taps,
        "linear_num_key_heads": v.key_heads,
        "linear_num_value_heads": v.value_heads,
        "linear_key_head_dim": v.key_dim,
        "linear_value_head_dim": v.value_dim,
        "mtp_num_hidden_layers": int(v.mtp),
        "eos_token_id": EOS_ID,
    }
    unused = ["use_sliding_window", "sliding_window", "max_window_layers"]
    if new:
        sections = {"mrope_interleaved": True, "mrope_section": [3, 3, 2]}
        config["rope_parameters"] |= sections | {"partial_rotary_factor": v.rotated}
    for key in unused + ["intermediate_size"] * bool(v.experts) + ["layer_types"] * (not new):
        del config[key]
    if not v.multimodal:
        return config
    return {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": v.family,
        "tie_word_embeddings": v.tied,
        "text_config": config,
        "vision_config": {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1},
    }


def wrapped_as_mistral3(text_config: Json) -> Json:
    vision = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "head_dim": 8}
    return {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "tie_word_embeddings": text_config["tie_word_embeddings"],
        "text_config": {key: value for key, value in text_config.items() if key != "architectures"},
        "vision_config": vision | {"num_hidden_layers": 1, "num_attention_heads": 1},
    }


def _gemma_config(v: Variant, new: bool) -> Json:
    config = _llama_config(v, new) | {
        "model_type": "gemma3_text",
        "hidden_activation": "gelu_pytorch_tanh",
        "head_dim": v.head_dim,
        "query_pre_attn_scalar": v.query_scalar,
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
    }
    del config["hidden_act"], config["tie_word_embeddings"]  # tied is Gemma's default
    if not new:
        return config | {
            "rope_local_base_freq": v.local_rope_base,
            "sliding_window_pattern": v.window_pattern,
        }
    return config | {
        "layer_types": [
            "sliding_attention" if (layer + 1) % v.window_pattern else "full_attention"
            for layer in range(v.layers)
        ],
        "rope_parameters": {
            "full_attention": config["rope_parameters"],
            "sliding_attention": _rope(v.local_rope_base, None),
        },
    }


def _multimodal_config(v: Variant, new: bool) -> Json:
    stated = {"model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size"}
    stated |= {"sliding_window", "rope_scaling", "rope_parameters", "layer_types"}
    return {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "mm_tokens_per_image": 1,
        "text_config": {key: value for key, value in _gemma_config(v, new).items() if key in stated},
        "vision_config": {
            "model_type": "siglip_vision_model",
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "image_size": 2,
            "patch_size": 2,
            "vision_use_head": False,
        },
    }


def config(name: str, spelling: str = "old", dtype: str = "F32") -> Json:
    """The contents of config.json."""
    if spelling not in SPELLINGS:
        raise ValueError(f"spelling must be one of {SPELLINGS}, not {spelling!r}")
    v, new = VARIANTS[name], spelling == "new"
    if v.family == "gpt2":
        specific = _gpt2_config(v)
    elif v.family == "gemma3":
        specific = _multimodal_config(v, new) if v.multimodal else _gemma_config(v, new)
    elif v.family == "phi3":
        specific = _phi_config(v, new)
    elif v.interval:
        specific = _hybrid_config(v, new)
    else:
        specific = _llama_config(v, new)
    ids = {"bos_token_id": BOS_ID, "eos_token_id": EOS_ID}
    if v.family == "ministral3" and v.multimodal:
        specific = wrapped_as_mistral3(specific | ids)
    return {
        "architectures": [_CLASSES[v.family]],
        **ids,
        "dtype" if new else "torch_dtype": DTYPES[dtype],
    } | specific


def _unused_tensors(v: Variant) -> dict[str, Floats]:
    """A sample of what published files hold beside the language model's weights."""
    if v.family == "gpt2":
        mask = np.tri(v.context, dtype=np.float32)[None, None]
        return {f"{v.prefix}h.{layer}.attn.bias": mask for layer in range(v.layers)}
    if v.multimodal and v.family == "ministral3":
        return {
            "vision_tower.ln_pre.weight": random_floats(0, (8,), 1),
            "multi_modal_projector.norm.weight": random_floats(1, (8,), 1),
        }
    if v.multimodal and v.interval:
        return {"model.visual.merger.norm.weight": random_floats(0, (8,), 1)}
    if v.multimodal:
        return {
            "vision_tower.vision_model.embeddings.patch_embedding.weight": random_floats(0, (8, 3, 2, 2), 1),
            "multi_modal_projector.mm_input_projection_weight": random_floats(1, (8, v.hidden), 1),
        }
    return {}


def write_safetensors(
    path: Path, tensors: Mapping[str, NDArray[Any]], dtype: str, scale_type: str = "F32"
) -> None:
    """By hand, since the safetensors package cannot write BF16 from NumPy. Bytes are the codes of FP8."""
    header: Json = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, values in tensors.items():
        start = len(data)
        if values.dtype == np.uint8:
            own = "F8_E4M3"
            data += values.tobytes()
        else:
            own = scale_type if "_scale" in name else dtype
            data += gguf.quants.quantize(np.atleast_1d(values), gguf.GGMLQuantizationType[own]).tobytes()
        header[name] = {"dtype": own, "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def _write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def _write_weights(folder: Path, tensors: dict[str, Floats], dtype: str, shards: int) -> None:
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, dtype)
        return
    files = [f"model-{shard + 1:05}-of-{shards:05}.safetensors" for shard in range(shards)]
    homes = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        write_safetensors(folder / file, {n: t for n, t in tensors.items() if homes[n] == file}, dtype)
    size = sum(t.size for t in tensors.values()) * (4 if dtype == "F32" else 2)
    _write_json(
        folder / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": homes}
    )


def write_tokenizer(folder: Path) -> None:
    vocab = {token: index for index, token in enumerate(TOKENS) if token not in SPECIAL_TOKENS}
    tokenizer = Tokenizer(models.BPE(vocab, [(left, right) for left, right in map(str.split, MERGES)]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    _write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "add_bos_token": False,
            "bos_token": TOKENS[BOS_ID],
            "eos_token": TOKENS[EOS_ID],
            "chat_template": CHAT_TEMPLATE,
        },
    )


def edit_json(path: Path, **changes: Any) -> None:
    """Sets keys of a JSON file, which need not exist."""
    _write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | changes)


@contextmanager
def edited_weights(folder: Path) -> Iterator[dict[str, Floats]]:
    """Lends the tensors of an unsharded F32 folder, and writes them back."""
    tensors = {name: values.copy() for name, values in load_file(folder / "model.safetensors").items()}
    yield tensors
    _write_weights(folder, tensors, "F32", 1)


def write_folder(name: str, folder: Path, dtype: str = "F32", shards: int = 1, spelling: str = "old") -> Path:
    """Creates and returns `folder`. Every dtype, shard count and spelling describes the same model."""
    v = VARIANTS[name]
    head = "language_model." if v.prefix.startswith("language_model.") else ""
    fuses = spelling == "new" and v.family != "granitemoe"
    laid_out = fused(weights(name)) if fuses else as_published(v.family, weights(name))
    tensors = {(head if n.startswith(("lm_head.", "mtp.")) else v.prefix) + n: t for n, t in laid_out.items()}
    folder.mkdir(parents=True, exist_ok=True)
    _write_json(folder / "config.json", config(name, spelling, dtype))
    _write_weights(folder, tensors | _unused_tensors(v), dtype, shards)
    write_tokenizer(folder)
    return folder

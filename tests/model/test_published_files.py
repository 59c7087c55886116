"""Files with the keys, tensor names and types of real published ones, and random values, load and generate.

Every file keeps its heads' widths, its window and its context. A deep one has all of the real layers, but
few heads and experts. A wide one has all of the real heads and experts, but few layers.
"""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
from support import cli, published_ggufs, tiny, tiny_deepseek, tiny_gemma4, tiny_gpt_oss
from support.published_configs import CONFIGS
from support.tiny_stored import TOKEN_KEYS, Model

FAMILIES = {
    "gemma4": tiny_gemma4.draw,
    "gemma4_unified": tiny_gemma4.draw,
    "gpt_oss": tiny_gpt_oss.draw,
    "deepseek_v3": tiny_deepseek.draw_v3,
    "glm4_moe_lite": tiny_deepseek.draw_v3,
    "deepseek_v4": tiny_deepseek.draw_v4,
}
CUTS = ["deep", pytest.param("wide", marks=pytest.mark.full)]
INNER = ("intermediate_size", "moe_intermediate_size", "q_lora_rank", "o_lora_rank")
FEW = {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 1,
    "o_groups": 2,
    "index_n_heads": 2,
    "num_experts": 16,
    "num_local_experts": 8,
    "n_routed_experts": 16,
}


def few_layers(c):
    """The fewest that have one of each kind."""
    if "num_kv_shared_layers" in c:
        period = c["layer_types"].index("full_attention") + 1
        shared = period if c["num_kv_shared_layers"] else 0
        layers = period + shared
        return {
            "num_hidden_layers": layers,
            "layer_types": c["layer_types"][:layers],
            "num_kv_shared_layers": shared,
        }
    if "layer_types" in c:
        return {"num_hidden_layers": 2, "layer_types": c["layer_types"][:2]}
    if "compress_ratios" in c:
        return {"num_hidden_layers": 4, "compress_ratios": [*c["compress_ratios"][:4], 0]}
    return {"num_hidden_layers": 2, "first_k_dense_replace": 1}


def cut_down(config, cut, width):
    """`width` is that of the residual and the inner layers."""
    if "text_config" in config:
        return config | {"text_config": cut_down(config["text_config"], cut, width), "eos_token_id": [1, 106]}
    limits = dict.fromkeys(("hidden_size", *INNER), width) | {"vocab_size_per_layer_input": len(tiny.TOKENS)}
    limits |= FEW if cut == "deep" else {}
    smaller = {key: min(config[key], limit) for key, limit in limits.items() if config.get(key)}
    return config | TOKEN_KEYS | smaller | (few_layers(config) if cut == "wide" else {})


def assert_generates(model):
    record = cli.record(
        model, "--prompt-ids", json.dumps(tiny.sequence("llama", 9)), "-n", 4, "--ignore-eos", "--logprobs"
    )
    assert len(record["ids"]) == len(record["logprobs"]) == 4
    assert all(-math.inf < logprob <= 0 for logprob in record["logprobs"])


def folder_model(name, cut, **changes):
    config = cut_down(CONFIGS[name], cut, 32) | changes
    return Model(name, config, FAMILIES[config["model_type"]])


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("name", CONFIGS)
def test_folder(name, cut, tmp_path):
    assert_generates(folder_model(name, cut).write(tmp_path, shards=2))


@pytest.mark.full
def test_folder_with_every_tensor_of_deepseek_v4_flash(tmp_path):
    """A public summary of the real index counts 69,187 tensors in 46 shards."""
    folder = folder_model("deepseek-v4-flash", "deep", n_routed_experts=256).write(tmp_path, shards=46)
    assert len(json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]) == 69187
    assert_generates(folder)


class File(NamedTuple):
    model: str
    layout: Callable
    kinds: dict[str, str]  # by a part of the name. A load log gives only the count of each type.
    tensors: int | None = None  # as a load log counts them


Q8_0 = {"gate_inp": "F32", "": "Q8_0"}
Q4_K_M = {"gate_inp": "F32", "ffn_down": "Q6_K", "attn_v.": "Q6_K", "attn_k_b": "Q5_0", "": "Q4_K"}
GEMMA_E = {"inp_gate": "F32", ".proj": "F32", "model_proj": "BF16", "per_layer_token": "Q5_K"} | Q4_K_M
V4 = {"_exps": "MXFP4", "_fn": "F32", "_ape": "F32", "compressor": "BF16", "indexer.proj": "BF16"}
V4 |= {"gate_inp": "BF16", "token_embd": "BF16", "output.": "BF16", "": "Q8_0"}
EARLY_V4 = dict.fromkeys(("_fn", "compressor", "indexer", "gate_inp", "token_embd"), "F16")
EARLY_V4 |= {"down_exps": "Q2_K", "_exps": "IQ2_XXS", "": "Q8_0"}
FILES = {
    "gemma-4-e2b": File("gemma-4-e2b", published_ggufs.gemma4, GEMMA_E, 601),
    "gemma-4-e4b-qat": File("gemma-4-e4b", partial(published_ggufs.gemma4, dead_keys=False), {"": "Q4_0"}),
    "gemma-4-12b": File("gemma-4-12b", published_ggufs.gemma4, Q4_K_M),
    "gemma-4-26b-a4b": File("gemma-4-26b-a4b", published_ggufs.gemma4, {"gate_up_exps": "Q5_K"} | Q8_0, 658),
    "gemma-4-31b": File("gemma-4-31b", published_ggufs.gemma4, Q8_0, 833),  # ggml-org/llama.cpp#21760
    "gpt-oss-20b": File("gpt-oss-20b", published_ggufs.gpt_oss, {"_exps": "MXFP4"} | Q8_0, 459),
    "deepseek-v3-whole": File(
        "deepseek-v3.1", partial(published_ggufs.deepseek2, form="whole"), Q4_K_M, 1025
    ),
    "deepseek-v3-both": File("deepseek-v3.1", partial(published_ggufs.deepseek2, form="both"), Q4_K_M, 1147),
    "deepseek-v3-split": File("deepseek-v3.1", published_ggufs.deepseek2, Q4_K_M, 1086),
    "glm-4.7-flash": File("glm-4.7-flash", published_ggufs.deepseek2, Q4_K_M),
    "deepseek-v4-flash": File("deepseek-v4-flash", published_ggufs.deepseek4, V4),
    "deepseek-v4-flash-requantised": File(
        "deepseek-v4-flash", published_ggufs.deepseek4, V4 | {"_ape": "Q4_K"}
    ),
    "deepseek-v4-flash-early": File(
        "deepseek-v4-flash", partial(published_ggufs.deepseek4, early=True), EARLY_V4
    ),
}


@pytest.mark.parametrize("name", [name for name, file in FILES.items() if file.tensors])
def test_tensor_list_is_as_long_as_the_real_one(name):
    file = FILES[name]
    assert len(file.layout(CONFIGS[file.model]).tensors) == file.tensors


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("name", FILES)
def test_gguf(name, cut, tmp_path):
    file = FILES[name]
    layout = file.layout(cut_down(CONFIGS[file.model], cut, 256))  # a block of the K-quants
    path = published_ggufs.write(layout, tmp_path / "model.gguf", file.kinds)
    assert_generates(path)
    config = cut_down(CONFIGS[file.model], cut, 256)
    assert cli.info(path)["layers"] == config.get("text_config", config)["num_hidden_layers"]
    path.unlink()  # pytest keeps its folders, and these are large

"""A folder with FP8 matrices is the model that they decode to in BF16."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from specification.weights import Type, decode_fp8, widen
from support import cli, tiny, tiny_fp8
from support.tiny_folder import write_safetensors
from support.tiny_fp8 import LAYOUTS

WEIGHT = "model.layers.1.mlp.up_proj.weight"
SCALES = f"{WEIGHT}_scale_inv"


def fingerprints(folder):
    return [cli.info(folder, "--quant", quant)["fingerprint"] for quant in ("none", "q4_0")]


def write_twin(name, folder, layout, tensors):
    """The same folder, with each FP8 matrix as the specification decodes it."""
    file = tiny.write_folder(name, folder) / "model.safetensors"
    plain = load_file(file)
    for tensor in [tensor for tensor in plain if tensors[tensor].dtype == np.uint8]:
        scales = np.atleast_2d(tensors[tensor.removesuffix("weight") + layout.scale])
        plain[tensor] = widen(Type.BF16, decode_fp8(tensors[tensor], scales, layout.block).data)
    write_safetensors(file, plain, "BF16")
    return folder


@pytest.mark.parametrize(("name", "layout"), [*(("llama", layout) for layout in LAYOUTS), ("phi3", "qwen")])
def test_it_equals_its_decoded_twin(name, layout, tmp_path):
    """Blocks of 128 overhang these matrices, and one holds both gate and up rows of Phi's."""
    folder = tiny.write_folder(name, tmp_path / "fp8")
    tensors = tiny_fp8.rewrite(folder, LAYOUTS[layout])
    assert fingerprints(folder) == fingerprints(write_twin(name, tmp_path / "twin", LAYOUTS[layout], tensors))


@pytest.mark.full
@pytest.mark.parametrize("layout", ["qwen", "oblong", "mistral"])
@pytest.mark.parametrize("scales", ["F32", "BF16"])
def test_it_decodes_as_transformers_does(layout, scales, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    folder = tiny.write_folder("wide", tmp_path / "fp8")
    tiny_fp8.rewrite(folder, LAYOUTS[layout], scales)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    decoded = {name: values.float().numpy() for name, values in model.state_dict().items()}
    twin = tiny.write_folder("wide", tmp_path / "twin")
    write_safetensors(twin / "model.safetensors", decoded, "BF16")
    assert fingerprints(folder) == fingerprints(twin)


def test_a_weight_that_is_no_number_fails_the_request(tmp_path):
    tensors = tiny_fp8.rewrite(tiny.write_folder("qwen3", tmp_path), LAYOUTS["qwen"])
    tensors[WEIGHT][3, 5] = 0xFF
    write_safetensors(tmp_path / "model.safetensors", tensors, "F32")
    done = cli.call("run", tmp_path, "-p", "hi", "-n", 1)
    assert done.returncode != 0 and b"NaN" in done.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({SCALES: None}, [SCALES, "missing"]),
        ({SCALES: np.ones((3, 1), np.float32)}, [SCALES, "128 x 128"]),
        ({SCALES: np.ones(160, np.float32)}, [SCALES, "for each row"]),
        ({SCALES: np.ones((2, 1), np.uint8)}, [SCALES, "F8_E4M3"]),
        ({WEIGHT: np.ones((160, 96), np.float32)}, [SCALES, "no place"]),
        ({f"{WEIGHT}_zero_point": np.ones(1, np.float32)}, ["zero_point", "no place"]),
        ({"model.norm.weight": np.ones(96, np.uint8)}, ["model.norm.weight", "quantised vector"]),
    ],
)
def test_refused_tensors(change, words, tmp_path):
    tensors = tiny_fp8.rewrite(tiny.write_folder("qwen3", tmp_path), LAYOUTS["qwen"]) | change
    write_safetensors(
        tmp_path / "model.safetensors", {n: t for n, t in tensors.items() if t is not None}, "F32"
    )
    message = cli.refusal("info", tmp_path)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("layout", "change", "words"),
    [
        ("qwen", {"weight_block_size": [128, 0]}, "weight_block_size"),
        ("qwen", {"weight_block_size": [128]}, "weight_block_size"),
        ("compressed-rows", {"format": "pack-quantized"}, "compressed-tensors"),
        ("compressed-rows", {"transform_config": {"config_groups": {}}}, "compressed-tensors"),
    ],
)
def test_refused_settings(layout, change, words, tmp_path):
    tiny_fp8.rewrite(tiny.write_folder("qwen3", tmp_path), LAYOUTS[layout])
    tiny.edit_json(tmp_path / "config.json", quantization_config=LAYOUTS[layout].settings | change)
    assert words in cli.refusal("info", tmp_path)


def test_a_matrix_with_too_few_bytes(tmp_path):
    tiny_fp8.rewrite(tiny.write_folder("qwen3", tmp_path), LAYOUTS["qwen"])
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b"[160, 96]", b"[161, 96]", 1))
    assert "its shape needs 15456" in cli.refusal("info", tmp_path)

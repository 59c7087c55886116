"""Updates of a loaded model. tests/drivers/drive_updates.c compares each reply with a fresh load's."""

import subprocess

import numpy as np
import pytest
from support import tiny
from support.paths import BUILD, FUZZ_BUILD, TSAN_BUILD, driver


def trained(name, folder):
    """The same model after a step of training."""
    random = np.random.default_rng(1)
    with tiny.edited_weights(tiny.write_folder(name, folder)) as tensors:
        for _, values in sorted(tensors.items()):
            values *= random.uniform(0.5, 1.5, values.shape).astype(np.float32)
    return folder


def drive(mode, first, second, folder, quant="none", build=BUILD):
    program = driver("drive_updates", build)
    assert program.exists(), f"{program} is not built; run `make test`"
    words = [program, mode, first, second, quant, folder / "snapshots"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return tiny.write_folder("qwen2", folder / "first"), trained("qwen2", folder / "second")


@pytest.mark.parametrize(
    ("name", "dtype", "quant"),
    [
        ("llama", "F32", "none"),
        ("llama3", "BF16", "none"),
        ("qwen2", "F16", "q4_0"),
        ("qwen3", "BF16", "q8_0"),
        ("gemma3-scalar", "F32", "q8_0"),
        ("gpt2", "F16", "none"),
        ("phi4-mini", "BF16", "q8_0"),
        ("qwen35", "BF16", "q8_0"),
    ],
)
def test_an_update_equals_a_fresh_load(name, dtype, quant, tmp_path):
    first = tiny.write_folder(name, tmp_path / "first", dtype)
    drive("sources", first, trained(name, tmp_path / "second"), tmp_path, quant)


@pytest.mark.parametrize("factor", [1, 2], ids=["copy", "untied"])
def test_a_tied_model_takes_a_head(factor, tmp_path):
    second = trained("llama-tied", tmp_path / "second")
    with tiny.edited_weights(second) as tensors:
        tensors["lm_head.weight"] = factor * tensors["model.embed_tokens.weight"]
    drive("sources", tiny.write_folder("llama-tied", tmp_path / "first"), second, tmp_path)


@pytest.mark.parametrize(
    "build", [BUILD, pytest.param(FUZZ_BUILD, marks=pytest.mark.full)], ids=["plain", "address"]
)
def test_nothing_cached_outlives_its_weights(build, pair, tmp_path):
    drive("caches", *pair, tmp_path, "q8_0", build)


@pytest.mark.parametrize("build", [BUILD, FUZZ_BUILD, TSAN_BUILD], ids=["plain", "address", "thread"])
def test_updates_beside_running_replies(build, pair, tmp_path):
    drive("threads", *pair, tmp_path, "q8_0", build)


def test_bad_tensors_are_named_and_change_nothing(pair, tmp_path):
    lines = drive("refusals", *pair, tmp_path, build=FUZZ_BUILD).splitlines()
    messages = dict(line.split("\t") for line in lines)
    tensor = "tensor 'model.layers.1.mlp.up_proj.weight'"
    expected = {
        "missing": f"the new weights: {tensor} is missing",
        "duplicate": f"{tensor} occurs twice",
        "extra": "tensor 'v_head.weight' has no place",
        "none": "tensor 'model.embed_tokens.weight' is missing",
        "null": "tensors is NULL",
        "transposed": f"{tensor} is 224 x 160, but the configuration needs 160 x 224",
        "flat": f"{tensor} is 1 x 35840",
        "stacked": f"{tensor} is 2 x 160 x 224",
        "five dimensions": f"{tensor} has 5 dimensions",
        "quantised": f"{tensor} is not F32, F16 or BF16",
        "no data": f"{tensor} has no data",
        "no name": "has no name",
    }
    assert messages.keys() == expected.keys()
    for kind, words in expected.items():
        assert words in messages[kind]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rope_theta": 123.0}, "RoPE"),
        ({"rms_norm_eps": 0.5}, "the norm's epsilon"),
        ({"num_hidden_layers": 1}, "the number of layers"),
        ({"model_type": "llama"}, "the architecture"),
        ({"use_sliding_window": True}, "the sliding window"),
    ],
)
def test_a_folder_that_computes_something_else(change, words, pair, tmp_path):
    other = tiny.write_folder("qwen2", tmp_path / "other")
    tiny.edit_json(other / "config.json", **change)
    assert f"config.json: differs from the model's in {words}" in drive("path", pair[0], other, tmp_path)


def test_other_refusals(pair, tmp_path):
    first, second = pair
    gguf = tiny.write_gguf("qwen2", tmp_path / "model.gguf", "F32")
    cut = tmp_path / "cut.safetensors"
    cut.write_bytes((second / "model.safetensors").read_bytes()[:-1])
    assert "loaded from GGUF cannot be updated" in drive("path", gguf, second, tmp_path)
    assert "loaded without its weights" in drive("text-only", first, second, tmp_path)
    assert "is GGUF; give a safetensors file" in drive("path", first, gguf, tmp_path)
    assert "ends past the end of the file" in drive("path", first, cut, tmp_path)
    assert "is not a safetensors file" in drive("path", first, second / "config.json", tmp_path)
    assert "absent" in drive("path", first, tmp_path / "absent", tmp_path)
    assert "is empty" in drive("path", first, "", tmp_path)

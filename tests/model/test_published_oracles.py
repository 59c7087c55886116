"""Checks the oracles of tiny.PUBLISHED: the unpacking, the chosen ids, and what llama.cpp makes of them."""

import gguf
import numpy as np
import pytest
from support import cli, llama_cpp, references, tiny

pytestmark = pytest.mark.full

# The mean and the worst error that llama.cpp may have. It rounds the inputs of MXFP4 products to 8 bits.
# Its converter turns V4's FP8 into Q8_0, and that rounding, imitated in transformers, costs as much.
FLOATS = (0.006, 0.05)
TOLERANCES = {"gpt-oss": (0.05, 1.0), "deepseek-v4": (0.13, 1.5)}


@pytest.fixture(scope="module")
def recorder():
    pytest.importorskip("torch", reason="recording references needs torch")
    import record_references

    return record_references


def logprobs_with(recorder, name, folder, **changes):
    """Those of transformers, after changes to config.json."""
    tiny.edit_json(tiny.write_folder(name, folder, decoded=True) / "config.json", **changes)
    return np.array(recorder.record_folder(folder, tiny.sequence(name), "")["logprobs"])


def assert_llama_cpp_gives(expected, file, name):
    errors = np.abs(llama_cpp.logprobs(file, tiny.sequence(name)) - expected)
    mean, worst = TOLERANCES.get(name, FLOATS)
    assert errors.mean() < mean and errors.max() < worst


@pytest.mark.parametrize("name", ["gpt-oss", "deepseek-v3", "deepseek-v4"])
def test_decoded_weights_are_what_transformers_unpacks(recorder, name, tmp_path):
    import torch
    from safetensors.torch import load_file
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    stored = load_file(tiny.write_folder(name, tmp_path / "stored") / "model.safetensors")
    decoded = load_file(tiny.write_folder(name, tmp_path / "decoded", decoded=True) / "model.safetensors")

    def unpacked(tensor):
        if f"{tensor}_blocks" in stored:
            return convert_moe_packed_tensors(stored.pop(f"{tensor}_blocks"), stored.pop(f"{tensor}_scales"))
        values = stored.pop(tensor)
        if values.element_size() > 1:
            return values
        scales = stored.pop(tensor + "_scale_inv" if name == "deepseek-v3" else tensor[:-6] + "scale").float()
        if values.dtype == torch.int8:
            return Fp8Dequantize(None)._dequantize_one(values, scales)
        # transformers takes only whole blocks
        spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return values.float() * spread[: values.shape[0], : values.shape[1]]

    assert len(stored) > len(decoded)
    for tensor, values in decoded.items():
        assert torch.equal(unpacked(tensor).double(), values.double()), tensor
    assert not stored


@pytest.mark.parametrize(
    "name", [name for name in tiny.PUBLISHED if name not in ("gemma4-e", "gemma4-dense")]
)
def test_the_sequence_meets_no_near_tie(recorder, name, tmp_path):
    import torch
    from support import routers

    model = recorder.float32_model(tiny.write_folder(name, tmp_path, decoded=True))
    with routers.watched_leads(model) as leads:
        model(torch.tensor([tiny.sequence(name)]))
    assert np.min(leads) > references.CLEAR_LEAD, "run scripts/choose_ids.py"


@pytest.mark.parametrize(
    "name", ["gemma4-e", "gemma4-dense", "gemma4-moe", "deepseek-v3", "deepseek-v4", "deepseek-v4-float"]
)
def test_llama_cpp_reads_the_converters_file_as_the_same_model(name, tmp_path):
    assert_llama_cpp_gives(references.load(name).logprobs, llama_cpp.converted_tiny(name, tmp_path), name)


@pytest.mark.parametrize("name", ["gpt-oss", "gpt-oss-float"])
def test_llama_cpp_agrees_on_gpt_oss_but_truncates_yarns_ramp(recorder, name, tmp_path):
    """The converter writes rope.scaling.yarn_truncate, and the library does not read it."""
    scaling = tiny.PUBLISHED_MODELS[name].config["rope_scaling"] | {"truncate": True}
    truncated = logprobs_with(recorder, name, tmp_path / "truncated", rope_scaling=scaling)
    assert np.abs(truncated - references.load(name).logprobs).mean() > 0.2
    assert_llama_cpp_gives(truncated, llama_cpp.converted_tiny(name, tmp_path), name)


def test_llama_cpp_agrees_on_glm_once_the_file_names_its_sigmoid(tmp_path):
    """Without expert_gating_func it takes a softmax, unless the file has the real GLM's sizes."""
    name = "glm4-moe-lite"
    file = llama_cpp.converted_tiny(name, tmp_path, scoring_func="sigmoid")
    assert_llama_cpp_gives(references.load(name).logprobs, file, name)


def test_llama_cpp_cannot_run_the_plain_deepseek_v3(tmp_path):
    """It takes queries without a low rank only at 26 or 27 layers, and no key records rope_interleave."""
    file = llama_cpp.converted_tiny("deepseek-v3-plain", tmp_path)
    assert not [key for key in gguf.GGUFReader(file).fields if "interleave" in key]
    with pytest.raises(
        llama_cpp.PeerError, match=r"key not found in model: deepseek2\.attention\.q_lora_rank"
    ):
        llama_cpp.logprobs(file, [1, 2])


V4_YARN = tiny.PUBLISHED_MODELS["deepseek-v4-float"].config["rope_scaling"]
V4_MAIN = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.25}


@pytest.mark.parametrize(
    ("name", "scaling"),
    [
        ("deepseek-v4-float", V4_YARN | {"attention_factor": 1.3}),
        ("deepseek-v4-float", V4_YARN | {"rope_theta": 10000}),
        ("deepseek-v4-float", {"main": V4_MAIN, "compress": V4_MAIN | V4_YARN | {"rope_type": "yarn"}}),
        ("deepseek-v3", {"type": "linear", "factor": 4.0, "mscale_all_dim": 1.0}),
    ],
)
def test_unusual_keys_of_rope_mean_what_they_do_in_transformers(recorder, name, scaling, tmp_path):
    wanted = logprobs_with(recorder, name, tmp_path, rope_scaling=scaling)
    found = cli.score(tmp_path, tiny.sequence(name))["prompt_logprobs"][1:]
    assert np.median(np.abs(found - wanted)) < 0.005

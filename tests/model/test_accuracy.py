"""Logprobs against transformers, and weight types against the gguf package."""

import re
import subprocess

import gguf
import numpy as np
import pytest
from support import cli, references, tiny
from support.paths import ROOT, driver
from support.tiny_random import random_floats

MEAN, WORST = 0.005, 0.1  # from transformers in float32, in nats


def logprobs(model, ids, *args):
    return np.array(cli.score(model, ids, *args)["prompt_logprobs"][1:])


def answer(model, name, *args):
    """The fingerprint, and all that scoring the variant's sequence gives."""
    record = cli.score(model, tiny.sequence(name), *args)
    return record["model"], record["prompt_logprobs"], record["prompt_top_logprobs"]


def assert_matches_reference(model, name):
    reference = references.load(name, padding=True)
    record = cli.score(model, reference.ids)
    errors = np.abs(np.array(record["prompt_logprobs"][1:]) - reference.logprobs)
    print(f"{name}: {len(errors)} positions, mean {errors.mean():.2g}, worst {errors.max():.2g}")
    assert errors.mean() <= MEAN and errors.max() <= WORST

    drawable = references.load(name)
    best = np.array([top[0][0] for top in record["prompt_top_logprobs"][1:]])
    clear = drawable.margin > WORST
    assert clear.mean() > 0.7 and np.array_equal(best[clear], drawable.argmax[clear])


def test_smollm2(smol):
    assert_matches_reference(smol, "smollm2-135m")


@pytest.mark.full
def test_distilgpt2():
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        references.REAL_MODELS["distilgpt2"], allow_patterns=["*.json", "model.safetensors"]
    )
    assert_matches_reference(folder, "distilgpt2")


@pytest.mark.parametrize("quant", ["none", "q4_0"])
def test_real_model_answers_sensibly(smol, quant):
    record = cli.record(smol, "-p", "What is the capital of France?", "--temp", 0, "-n", 12, "--quant", quant)
    assert "Paris" in record["text"]


@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_folder(name, tmp_path):
    plain = tiny.write_folder(name, tmp_path / "plain")
    assert_matches_reference(plain, name)
    other = tiny.write_folder(name, tmp_path / "other", shards=3, spelling="new")
    assert answer(other, name) == answer(plain, name)


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_half_precision_folder(name, dtype, tmp_path):
    assert_matches_reference(tiny.write_folder(name, tmp_path, dtype), name)


@pytest.mark.parametrize("name", tiny.GGUF_VARIANTS)
def test_gguf(name, tmp_path):
    whole = tiny.write_gguf(name, tmp_path / "whole.gguf")
    assert_matches_reference(whole, name)
    expected = answer(whole, name)
    assert answer(tiny.write_gguf(name, tmp_path / "split.gguf", shards=3), name) == expected
    # These hold RoPE's divisors, or rates of decay, as their converter rounded them.
    if name not in ("llama3", *tiny.HYBRIDS):
        assert answer(tiny.write_folder(name, tmp_path / "folder"), name) == expected


@pytest.mark.full
@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_configuration_as_transformers_saves_it(name, tmp_path):
    """With every default spelt out, as in a fine-tuned model's folder."""
    from transformers import AutoConfig

    folder = tiny.write_folder(name, tmp_path)
    expected = cli.info(folder)
    config = AutoConfig.from_pretrained(folder)
    config.get_text_config().eos_token_id = tiny.EOS_ID  # the default is that of the real Gemma
    config.to_json_file(folder / "config.json", use_diff=False)
    got = cli.info(folder)
    assert (got["fingerprint"], got["model_context"]) == (expected["fingerprint"], expected["model_context"])


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qwen2", {"use_sliding_window": True}),
        ("qwen3", {"use_sliding_window": True}),
        ("gemma3", {"final_logit_softcapping": 3.0}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}}),
    ],
)
def test_rare_setting_against_transformers(name, change, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    tiny.edit_json(tiny.write_folder(name, tmp_path) / "config.json", **change)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32, attn_implementation="eager")
    ids = tiny.sequence(name)
    rows = model(torch.tensor([ids])).logits[0].log_softmax(-1).detach().numpy()
    expected = rows[range(len(ids) - 1), ids[1:]]
    errors = np.abs(logprobs(tmp_path, ids) - expected)
    assert errors.mean() <= MEAN and errors.max() <= WORST
    assert np.abs(references.load(name, padding=True).logprobs - expected).mean() > WORST


def test_fingerprint_follows_what_changes_a_reply(tmp_path):
    folder = tiny.write_folder("mistral-window", tmp_path)
    seen = [cli.info(folder, "--quant", quant)["fingerprint"] for quant in ("none", "q8_0", "q4_0")]
    for change in ({"rope_theta": 5001}, {"rms_norm_eps": 0.02}, {"sliding_window": 46}, {"eos_token_id": 5}):
        tiny.edit_json(folder / "config.json", **change)
        seen.append(cli.info(folder)["fingerprint"])
    for tensor in ("model.norm.weight", "model.layers.1.mlp.up_proj.weight"):
        with tiny.edited_weights(folder) as tensors:
            tensors[tensor][[0, 1]] = tensors[tensor][[1, 0]]
        seen.append(cli.info(folder)["fingerprint"])
    assert len(set(seen)) == len(seen)


# ---- Weight types ----


def convert(action, kind, shape, data):
    command = [driver("drive_weights"), action, *map(str, (gguf.GGMLQuantizationType[kind].value, *shape))]
    return subprocess.run(command, input=data.tobytes(), capture_output=True, check=True).stdout


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_type_decodes_as_the_gguf_package(kind):
    number = gguf.GGMLQuantizationType[kind]
    block = gguf.GGML_QUANT_SIZES[number][0]
    for shape in [(1, block), (16, 3 * block), (37, 9 * block), (17, 768)]:
        if kind in tiny.BLOCKS:
            data = tiny.random_blocks(kind, *shape)
        else:
            data = gguf.quants.quantize(random_floats(0, shape, 1) / np.float32(3), number)
        got = np.frombuffer(convert("decode", kind, shape, data), np.float32).reshape(shape)
        assert np.array_equal(got, gguf.quants.dequantize(data, number))


@pytest.mark.parametrize("kind", tiny.BLOCKS)
def test_extreme_blocks_decode_as_the_gguf_package(kind):
    """Each byte value fills a block, and replaces each byte of a random one. That gives every exponent of a
    scale, with its denormals, infinities and NaNs, and every entry of a table."""
    number = gguf.GGMLQuantizationType[kind]
    width, size = gguf.GGML_QUANT_SIZES[number]
    blocks = tiny.random_blocks(kind, (size + 1) * 256, width).reshape(size + 1, 256, size)
    for place in range(size):
        blocks[place, :, place] = np.arange(256)
    blocks[size] = np.arange(256)[:, None]
    data = blocks.reshape(-1, size)
    got = np.frombuffer(convert("decode", kind, (len(data), width), data), np.float32).reshape(-1, width)
    with np.errstate(all="ignore"):
        assert np.array_equal(got, gguf.quants.dequantize(data, number), equal_nan=True)


def test_every_public_type_is_tested():
    header = (ROOT / "include" / "eadem" / "common.h").read_text()
    listed = re.findall(r"EAD_(\w+) = (\d+)", re.search(r"\{([^}]*)\} ead_type;", header)[1])
    assert dict(listed) == {kind: str(gguf.GGMLQuantizationType[kind].value) for kind in tiny.KINDS}


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_quantiser_equals_the_gguf_package(kind):
    rng = np.random.default_rng(1)
    scaled = rng.standard_normal((4000, 32)) * 10 ** rng.uniform(-9, 4, (4000, 1))
    ties = rng.integers(-254, 255, (200, 32)) / 2
    ties[:, 0] = 127
    opposed = rng.integers(-8, 9, (200, 32))
    values = np.concatenate([scaled, ties, opposed, np.zeros((1, 32)), np.ones((1, 32))]).astype(np.float32)
    expected = gguf.quants.quantize(values, gguf.GGMLQuantizationType[kind])
    got = np.frombuffer(convert("quantise", kind, values.shape, values), np.uint8).reshape(expected.shape)
    assert np.array_equal(got, expected)


def assert_near_twin(name, folder, kind, **options):
    """A file and its float twin have equal weights, so only the rounding of activations to eight bits parts
    them. Rounding the twin's weights to eight bits instead, by the gguf package, shows what that may cost."""

    def round_weights(writer):
        for tensor, info in writer.tensors[0].items():
            if info.tensor.ndim == 2 and tensor != "position_embd.weight":
                # Shifted, because blocks that came from a quantised type could round to themselves.
                blocks = gguf.quants.quantize(
                    np.roll(info.tensor, 16, axis=1), gguf.GGMLQuantizationType.Q8_0
                )
                info.tensor = np.roll(
                    gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType.Q8_0), -16, axis=1
                )

    quantised, twin, rounded = (
        logprobs(tiny.write_gguf(name, folder / f"{i}.gguf", kind, **options, **more), tiny.sequence(name))
        for i, more in enumerate([{}, {"twin": True}, {"twin": True, "edit": round_weights}])
    )
    errors, yardstick = np.abs(quantised - twin), np.abs(rounded - twin)
    print(f"mean {errors.mean():.2g} and worst {errors.max():.2g}, against {yardstick.mean():.2g}")
    assert yardstick.mean() < twin.std() / 20
    assert 0 < errors.mean() < 2 * yardstick.mean() and errors.max() < 3 * yardstick.max()


@pytest.mark.parametrize("kind", tiny.BLOCKS)
def test_quantised_gguf_is_near_its_float_twin(kind, tmp_path):
    assert_near_twin("wide", tmp_path, kind, random=True)


def test_mixed_types_in_one_layer(tmp_path):
    kinds = {"attn_k": "Q5_0", "attn_v": "Q6_K", "ffn_gate": "F16", "ffn_down": "Q4_1", "output": "Q6_K"}
    assert_near_twin("wide", tmp_path, "Q4_K", kinds=kinds, random=True)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("llama", "BF16"), ("qwen3", "F16"), ("gemma3", "BF16"), ("gpt2", "F32"), ("phi4-mini", "BF16")],
)
def test_quant_flag_equals_a_file_that_the_gguf_package_quantised(name, dtype, kind, tmp_path):
    tables = dict.fromkeys(["token_embd"] if tiny.VARIANTS[name].tied else ["token_embd", "output"], "Q8_0")
    expected = answer(tiny.write_gguf(name, tmp_path / "quantised", kind, kinds=tables), name)
    assert answer(tiny.write_folder(name, tmp_path / "folder", dtype), name, "--quant", kind) == expected
    assert answer(tiny.write_gguf(name, tmp_path / "float", dtype), name, "--quant", kind) == expected
    assert_near_twin(name, tmp_path, kind, kinds=tables)

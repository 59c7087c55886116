"""Checks the oracles themselves: the tiny models' files, and the references recorded from transformers."""

import hashlib
import json
from contextlib import closing

import gguf
import numpy as np
import pytest
from support import references, tiny
from tokenizers import Tokenizer

NOISE = 1e-3  # between two float32 runs of transformers, perhaps on different processors


def decoded_tensors(*paths):
    tensors = [tensor for path in paths for tensor in gguf.GGUFReader(path).tensors]
    return {tensor.name: gguf.quants.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}


def assert_same_tensors(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert np.array_equal(got[name], want[name]), name


@pytest.mark.parametrize("name", [*tiny.VARIANTS, *tiny.PUBLISHED])
def test_reference_is_of_todays_tiny_model(name):
    reference = references.load(name)
    assert reference.weights == tiny.fingerprint(name), "run scripts/record_references.py"
    assert reference.ids == tiny.sequence(name)
    assert len(reference.logprobs) == len(reference.argmax) == len(reference.margin) == len(reference.ids) - 1
    assert reference.logprobs.std() > 2, "flat logits would hide a fault"


def test_reference_is_of_the_downloaded_model(smol):
    reference = references.load("smollm2-135m")
    with (smol / "model.safetensors").open("rb") as file:
        assert reference.weights == hashlib.file_digest(file, "sha256").hexdigest()
    assert len(reference.logprobs) >= 600
    text = Tokenizer.from_file(str(smol / "tokenizer.json")).decode(reference.ids)
    assert references.PROSE.read_text("utf-8").startswith(text)


def test_padding_takes_probability_only_when_admitted():
    without, admitted = references.load("qwen2"), references.load("qwen2", padding=True)
    assert without.argmax.max() < len(tiny.TOKENS) <= admitted.argmax.max()
    assert (admitted.logprobs < without.logprobs).all()


@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_weights_are_exact_in_both_half_types(name):
    for tensor, values in tiny.weights(name).items():
        assert np.array_equal(values.astype(np.float16), values), tensor
        assert not (values.view(np.uint32) & 0xFFFF).any(), tensor


def test_shards_hold_the_weights(tmp_path):
    from safetensors.numpy import load_file

    folder = tiny.write_folder("llama3", tmp_path, "F16", shards=3)
    homes = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(homes.values())) == 3
    stored = {name.removeprefix("model."): load_file(folder / file)[name] for name, file in homes.items()}
    assert_same_tensors(stored, tiny.weights("llama3"))


def test_split_gguf_holds_what_one_file_does(tmp_path):
    first = tiny.write_gguf("qwen3", tmp_path / "split.gguf", "BF16", shards=3)
    assert first == tmp_path / "split-00001-of-00003.gguf"
    whole = tiny.write_gguf("qwen3", tmp_path / "whole.gguf")
    assert_same_tensors(decoded_tensors(*tmp_path.glob("split-*")), decoded_tensors(whole))


@pytest.mark.parametrize("kind", tiny.BLOCKS)
def test_random_blocks_have_the_spread_asked_for(kind):
    values = gguf.quants.dequantize(
        tiny.random_blocks(kind, 64, 1024, std=0.05), gguf.GGMLQuantizationType[kind]
    )
    assert values.shape == (64, 1024)
    assert values.std() == pytest.approx(0.05, rel=0.15)
    assert abs(values.mean()) < 0.005


def test_twin_is_the_quantised_file_decoded(tmp_path):
    mix = {"kinds": {"output": "Q6_K", "attn_v": "F16"}, "random": True}
    quantised = tiny.write_gguf("wide", tmp_path / "quantised.gguf", "Q4_K", **mix)
    twin = tiny.write_gguf("wide", tmp_path / "twin.gguf", "Q4_K", twin=True, **mix)
    assert {t.tensor_type.name for t in gguf.GGUFReader(quantised).tensors} == {"F32", "F16", "Q4_K", "Q6_K"}
    assert {t.tensor_type.name for t in gguf.GGUFReader(twin).tensors} == {"F32"}
    assert_same_tensors(decoded_tensors(twin), decoded_tensors(quantised))


@pytest.fixture(scope="module")
def recorder():
    pytest.importorskip("torch", reason="recording references needs torch")
    import record_references

    return record_references


def assert_matches(record, reference):
    assert (record["weights"], record["ids"]) == (reference.weights, reference.ids)
    np.testing.assert_allclose(record["logprobs"], reference.logprobs, rtol=0, atol=NOISE)
    np.testing.assert_allclose(record["margin"], reference.margin, rtol=0, atol=3 * NOISE)
    assert ((record["argmax"] == reference.argmax) | (reference.margin <= NOISE)).all()


@pytest.mark.full
@pytest.mark.parametrize("name", [*tiny.VARIANTS, *tiny.PUBLISHED, *references.REAL_MODELS])
def test_reference_is_what_transformers_gives_now(recorder, name):
    record = recorder.record_model(name)
    assert_matches(record, references.load(name))
    padded = {
        key.removeprefix("padded_"): value for key, value in record.items() if key.startswith("padded_")
    }
    assert_matches(record | padded, references.load(name, padding=True))


@pytest.mark.full
@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_new_spelling_in_bf16_shards_is_the_same_model(recorder, name, tmp_path):
    folder = tiny.write_folder(name, tmp_path, "BF16", shards=2, spelling="new")
    record = recorder.record_folder(folder, tiny.sequence(name), tiny.fingerprint(name))
    assert_matches(record, references.load(name))


# llama.cpp reads neither YaRN's betas from a file nor Phi's sliding window.
BEYOND_LLAMA_CPP = ("qwen2-yarn", "phi3")


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in tiny.GGUF_VARIANTS if name not in BEYOND_LLAMA_CPP])
def test_llama_cpp_reads_the_gguf_as_the_same_model(name, tmp_path):
    llama_cpp = pytest.importorskip("llama_cpp", reason="llama-cpp-python is an optional peer")
    reference = references.load(name, padding=True)
    path, ids = tiny.write_gguf(name, tmp_path / "model.gguf"), reference.ids[:-1]
    with closing(
        llama_cpp.Llama(str(path), n_ctx=len(ids), logits_all=True, n_threads=1, verbose=False)
    ) as peer:
        peer.eval(ids)
        logits = np.array(peer.scores[: len(ids)], np.float64)
    logprobs = logits[np.arange(len(ids)), reference.ids[1:]] - np.logaddexp.reduce(logits, axis=1)
    errors = np.abs(logprobs - reference.logprobs)
    if name == "phi4-mini":  # llama.cpp takes the long factors from the first position on
        errors = errors[tiny.VARIANTS[name].rope_scaling["original_max_position_embeddings"] :]
    assert errors.mean() < 0.005
    assert errors.max() < 0.1

"""The files that people have: they load, or one line says why not and what to do."""

import json
import math
import os
import resource
import struct
from pathlib import Path

import eadem
import gguf
import numpy as np
import pytest
from support import cli, tiny
from support.paths import ROOT
from support.tiny_gguf import with_keys

NAME = "qwen3"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


@pytest.fixture
def folder(tmp_path):
    return tiny.write_folder(NAME, tmp_path / "model")


def assert_refused(model, *words, **options):
    message = cli.refusal("run", model, "-p", "hi", "-n", 1, **options)
    for word in words:
        assert word in message


def fingerprint(model):
    return cli.info(model)["fingerprint"]


# ---- Damaged and mislabelled files ----


def assert_cuts_refused(model, file, header):
    whole = file.read_bytes()
    sizes = {*range(26), *range(26, header, header // 60), header, len(whole) // 2, len(whole) - 33}
    for size in sorted(sizes, reverse=True):
        os.truncate(file, size)
        assert_refused(model, file.name, "download it again")


def test_truncated_gguf(tmp_path):
    file = tiny.write_gguf(NAME, tmp_path / "model.gguf")
    assert_cuts_refused(file, file, int(gguf.GGUFReader(file).data_offset))


def test_truncated_safetensors(folder):
    file = folder / "model.safetensors"
    assert_cuts_refused(folder, file, 8 + int.from_bytes(file.read_bytes()[:8], "little"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (LFS, ["Git LFS pointer", "git lfs pull"]),
        (b"<!DOCTYPE html>\n<html>", ["web page", "resolve"]),
        (b"PK\3\4" + bytes(99), ["PyTorch", "safetensors"]),
        (b"tjgg" + bytes(99), ["GGML", "get a GGUF"]),
        (b"Entry not found", ["not a GGUF file"]),
        (b"\2" + bytes(7) + b"{}", ["give the folder"]),
        (b"GGUF" + struct.pack(">IQQ", 3, 1, 1), ["big-endian"]),
        (b"GGUF" + struct.pack("<IQQ", 1, 1, 1), ["version 1"]),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), ["damaged"]),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**63), ["download it again"]),
    ],
)
def test_mislabelled_gguf(content, words, tmp_path):
    (tmp_path / "model.gguf").write_bytes(content)
    assert_refused(tmp_path / "model.gguf", "model.gguf", *words)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_bad_file_in_a_folder(folder, name):
    (folder / name).write_bytes(LFS)
    assert_refused(folder, name, "git lfs pull")
    (folder / name).write_bytes(b"{")
    assert_refused(folder, name)
    (folder / name).unlink()
    assert_refused(folder, name)


def test_wrong_thing_named(folder, tmp_path):
    assert_refused(tmp_path / "absent.gguf", "absent.gguf", "no such file")
    assert_refused(folder / "config.json", "give the folder")
    assert_refused(folder / "model.safetensors", "give the folder")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")
    file = tiny.write_gguf(NAME, tmp_path / "only.gguf")
    assert_refused(tmp_path, "give the path of the file", "only.gguf")
    file.replace(folder / "model.safetensors")
    assert_refused(folder, "but GGUF")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(folder, "pytorch_model.bin", "save the model with safetensors")


def test_missing_shard(tmp_path):
    tiny.write_folder(NAME, tmp_path, shards=3)
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    assert_refused(tmp_path, "model-00002-of-00003.safetensors", "missing", "download")


def test_parts_of_a_split_gguf(tmp_path):
    tiny.write_gguf(NAME, tmp_path / "m.gguf", shards=3)
    first, second, third = sorted(tmp_path.iterdir())
    assert_refused(second, "give the first part")
    third.replace(second)
    assert_refused(first, second.name, "not the part that its name says")
    second.unlink()
    assert_refused(first, second.name, "missing", "download")
    assert_refused(first.rename(tmp_path / "renamed.gguf"), "must end in -00001-of-00003.gguf")


# ---- Files that change while they load ----


def overwrite(file: Path) -> None:
    with file.open("r+b") as opened:
        opened.seek(-64, os.SEEK_END)
        opened.write(bytes(64))


def overwrite_and_keep_the_time(file: Path) -> None:
    before = file.stat()
    overwrite(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(file: Path) -> None:
    other = file.with_name("other")
    other.write_bytes(file.read_bytes())
    overwrite(other)
    other.replace(file)


def load_meanwhile(model, change, file):
    """Loads the model, and changes the file once the first tensor is in."""
    pending = [change]

    def progress(*_):
        if pending:
            pending.pop()(file)

    with eadem.Engine(model, threads=1, progress=progress) as engine:
        assert not pending
        return engine.info.fingerprint


@pytest.mark.parametrize(
    "change", [overwrite, overwrite_and_keep_the_time, lambda file: file.write_bytes(b"")]
)
@pytest.mark.parametrize("form", ["folder", "shards", "gguf"])
def test_weights_that_are_overwritten_while_they_load(form, change, tmp_path):
    if form == "gguf":
        model = file = tiny.write_gguf(NAME, tmp_path / "m.gguf")
    else:
        model = tiny.write_folder(NAME, tmp_path, shards=3 if form == "shards" else 1)
        file = max(model.glob("*.safetensors"))
    with pytest.raises(eadem.Error, match=f"{file.name}: .* while it was being read"):
        load_meanwhile(model, change, file)


@pytest.mark.parametrize("change", [replace, Path.unlink])
def test_a_file_that_loses_its_name_while_it_loads_is_still_whole(folder, change):
    wanted = fingerprint(folder)
    assert load_meanwhile(folder, change, folder / "model.safetensors") == wanted


def test_a_shard_that_is_replaced_while_it_loads(tmp_path):
    model = tiny.write_folder(NAME, tmp_path, shards=3)
    with pytest.raises(eadem.Error, match="changed while it was being read"):
        load_meanwhile(model, replace, max(model.glob("*.safetensors")))


# ---- Mistyped markers ----

MISTYPED_RECORDS = ROOT / "tests/data/release-1/mistyped-markers.jsonl"
END_OF_TURN = tiny.TOKENS.index("<|im_start|>")


def write_with_end_of_turn(path: Path, token_type: gguf.TokenType) -> Path:
    def edit(writer: gguf.GGUFWriter) -> None:
        writer.kv_data[0]["tokenizer.ggml.tokens"].value[END_OF_TURN] = "<end_of_turn>"
        writer.kv_data[0]["tokenizer.ggml.token_type"].value[END_OF_TURN] = token_type

    return tiny.write_gguf("gemma3", path, edit=edit)


def test_a_mistyped_marker_ends_a_reply(tmp_path):
    right = write_with_end_of_turn(tmp_path / "right.gguf", gguf.TokenType.CONTROL)
    mistyped = write_with_end_of_turn(tmp_path / "mistyped.gguf", gguf.TokenType.NORMAL)
    record = cli.record(mistyped, "-p", "a", "-n", 9, "--logit-bias", f"{END_OF_TURN}=100")
    assert (record["ids"], record["finish_reason"], record["text"]) == ([END_OF_TURN], "stop", "")
    assert record["model"] == fingerprint(right)


def test_release_1_records_of_a_mistyped_file_verify(tmp_path):
    """They go on past the marker, and have it in their text."""
    mistyped = write_with_end_of_turn(tmp_path / "mistyped.gguf", gguf.TokenType.NORMAL)
    old = [json.loads(line) for line in MISTYPED_RECORDS.read_text().splitlines()]
    assert all(END_OF_TURN in record["ids"][:-1] and "<end_of_turn>" in record["text"] for record in old)
    new = cli.record(mistyped, "-p", "a", "-n", 9)
    cli.output("verify", mistyped, cli.write_lines(tmp_path / "mixed", [old[0], new, *old[1:]]))
    old[0]["ids"][-1] += 1
    done = cli.call("verify", mistyped, cli.write_lines(tmp_path / "edited", old[:1]))
    assert done.returncode == 1 and b"differs" in done.stdout + done.stderr


# ---- Models that we cannot run ----


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "jamba"}, ["'jamba' is not supported", "use one of", "llama"]),
        ({"model_type": None}, ["'model_type' is missing"]),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, ["'mistral4' is not"]),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 0.5}}, ["YaRN's factor is 0.5"]),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 1e300}}, ["factor is inf"]),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4, "beta_slow": 99}}, ["out of range"]),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4, "attention_factor": 0}}, ["out of range"]),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}, "rope_theta": 1}, ["out of range"]),
        ({"rope_scaling": {"rope_type": "longrope"}}, ["'short_factor'", "list of 64"]),
        ({"rope_scaling": {"type": "su", "short_factor": [1] * 64, "long_factor": [1]}}, ["'long_factor'"]),
        ({"rope_scaling": {"type": "su", "short_factor": [0] * 64}}, ["'short_factor' holds 0"]),
        ({"model_type": "phi3", "partial_rotary_factor": 0.01}, ["cannot rotate 1.28 values"]),
        ({"model_type": "phi3", "partial_rotary_factor": 2}, ["cannot rotate 256 values"]),
        ({"model_type": "granite", "logits_scaling": 0}, ["the logits' scale is inf"]),
        ({"model_type": "smollm3", "no_rope_layers": 4}, ["no_rope_layers"]),
        (
            {"rope_scaling": {"type": "dynamic", "factor": 4.0}},
            ["'dynamic'", "yarn, longrope or proportional"],
        ),
        ({"rope_scaling": {"factor": 4.0}}, ["'rope_type' is missing"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"hidden_act": "relu"}, ["hidden_act"]),
        ({"attn_logit_softcapping": 50.0}, ["attn_logit_softcapping"]),
        ({"layer_types": ["linear_attention"] * 2}, ["layer_types"]),
        ({"quantization_config": {"quant_method": "awq"}}, ["awq", "GGUF"]),
        ({"intermediate_size": 128}, ["gate_proj", "160 x 96", "128 x 96"]),
        ({"num_hidden_layers": 3}, ["layers.2.", "missing"]),
        ({"num_hidden_layers": 1}, ["layers.1.", "no place"]),
        ({"tie_word_embeddings": False}, ["lm_head.weight", "missing"]),
        ({"num_key_value_heads": 3}, ["4 query heads", "3 key heads"]),
        ({"head_dim": 24}, ["width 24"]),
        ({"num_attention_heads": 0}, ["num_attention_heads"]),
        ({"hidden_size": "96"}, ["hidden_size"]),
        ({"hidden_size": 10**30}, ["hidden_size"]),
        ({"rms_norm_eps": None}, ["'rms_norm_eps' is not a number"]),
        ({"rope_theta": None}, ["'rope_theta' is not a number"]),
        ({"rope_theta": -1}, ["RoPE base"]),
    ],
)
def test_refused_configuration(folder, change, words):
    tiny.edit_json(folder / "config.json", **change)
    assert_refused(folder, str(folder), *words)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"general.architecture": "mamba"}, ["'mamba' is not supported", "use one of", "llama"]),
        ({"qwen3.rope.scaling.type": "novel", "qwen3.rope.scaling.factor": 4.0}, ["'novel'"]),
        ({"qwen3.rope.scaling.type": "longrope"}, ["rope_factors_short", "missing"]),
        ({"qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.yarn_ext_factor": 0.5}, ["ext_factor"]),
        ({"qwen3.expert_count": 8}, ["'qwen3.expert_used_count' is missing"]),
        ({"qwen3.pooling_type": 4}, ["qwen3.pooling_type", "not supported"]),
        ({"qwen3.rope.dimension_count": 64}, ["dimension_count", "only 128"]),
        ({"qwen3.block_count": None}, ["qwen3.block_count", "missing"]),
        ({"qwen3.attention.head_count_kv": [2, 1]}, ["head_count_kv", "one integer"]),
        ({"qwen3.feed_forward_length": 128}, ["ffn_gate", "160 x 96", "128 x 96"]),
        ({"tokenizer.ggml.pre": "novel"}, ["novel"]),
    ],
)
def test_refused_gguf_keys(keys, words, tmp_path):
    assert_refused(tiny.write_gguf(NAME, tmp_path / "m.gguf", edit=with_keys(keys)), "m.gguf", *words)


@pytest.mark.parametrize(("number", "name"), [(34, "TQ1_0"), (40, "NVFP4"), (4, "#4"), (999, "#999")])
def test_unknown_gguf_type(number, name, tmp_path):
    def retype(writer):
        writer.tensors[0]["blk.1.ffn_up.weight"].dtype = number

    assert_refused(tiny.write_gguf(NAME, tmp_path / "m", edit=retype), "blk.1.ffn_up", name, *tiny.KINDS)


def test_unknown_safetensors_type(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b'"F32"', b'"I32"', 1))
    assert_refused(folder, "embed_tokens", "I32", "not supported")


@pytest.mark.parametrize("divisor", [0, -1, 1e-9, np.nan])
@pytest.mark.parametrize(("name", "table"), [("llama3", "rope_freqs"), ("phi4-mini", "rope_factors_long")])
def test_impossible_rope_table(name, table, divisor, tmp_path):
    def spoil(writer):
        writer.tensors[0][f"{table}.weight"].tensor[3] = divisor

    assert_refused(tiny.write_gguf(name, tmp_path / "m", edit=spoil), table)


def test_tokenizer_of_another_model(folder):
    tiny.edit_json(folder / "config.json", vocab_size=256)
    with tiny.edited_weights(folder) as tensors:
        tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"][:256]
    assert_refused(folder, "301 tokens", "256", "not of one model")


def test_quantising_twice(tmp_path):
    file = tiny.write_gguf(NAME, tmp_path / "m", "Q8_0")
    assert "leave out the option 'quant'" in cli.refusal("info", file, "--quant", "q4_0")


def test_too_little_memory(smol):
    """At every limit the run ends cleanly, whichever allocation is the one that fails."""
    messages = []
    for megabytes in range(150, 4000, 90):
        limit = (megabytes << 20,) * 2
        options = {"preexec_fn": lambda limit=limit: resource.setrlimit(resource.RLIMIT_AS, limit)}
        done = cli.call("run", smol, "--raw", "-p", "Hi", "-n", 1, "--cache-mb", 8, **options)
        if done.returncode == 0:
            break
        message = done.stderr.decode()
        assert done.returncode == 1 and message.count("\n") == 1, message
        assert "memory" in message and "; " in message
        messages.append(message)
    assert done.returncode == 0 and any("the weights need 0.27 GB" in message for message in messages)


# ---- What publishers and their converters write beside the essentials ----


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        (
            "llama3",
            {"llama.expert_count": 0, "llama.expert_used_count": 0, "llama.tensor_data_layout": "Meta AI"},
        ),
        ("llama", {"llama.attention.key_length": None, "llama.attention.value_length": None}),
        ("llama", {"llama.attention.layer_norm_epsilon": 0.5}),
        ("llama", {"llama.rope.scaling.type": "none", "llama.rope.scaling.factor": 0.0}),
        (
            "qwen2",
            {"qwen2.vocab_size": 333, "general.tags": ["chat"], "quantize.imatrix.file": "imatrix.dat"},
        ),
        ("gemma3", {"gemma3.attention.sliding_window_pattern": 6, "gemma3.final_logit_softcapping": 0.0}),
        ("gemma3", {"gemma3.attention.sliding_window_pattern": [True] * 5 + [False, True]}),
        ("smollm3", {"smollm3.attention.rope_pattern": None}),
        ("granite", {"granite.rope.scaling.finetuned": True}),
        ("phi4-mini", {"phi3.attention.sliding_window": None, "phi3.rope.scaling.type": "longrope"}),
        ("qwen2-yarn", {"qwen2.rope.scaling.yarn_attn_factor": 1 / (1 + 0.1 * math.log(16))}),
        ("gemma3", {"gemma3.vision.block_count": 27, "gemma3.mm.tokens_per_image": 256}),
    ],
)
def test_harmless_gguf_keys(name, keys, tmp_path):
    edited = tiny.write_gguf(name, tmp_path / "edited", edit=with_keys(keys))
    assert fingerprint(edited) == fingerprint(tiny.write_gguf(name, tmp_path / "plain"))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (
            "llama",
            {"pretraining_tp": 1, "is_llama_config": True, "rope_interleaved": False, "head_dim": None},
        ),
        ("llama", {"sliding_window": 8, "quantization_config": None}),
        ("qwen2", {"attention_bias": True, "use_mrope": False}),
        ("gemma3", {"cache_implementation": "hybrid", "use_bidirectional_attention": False}),
        ("gemma3", {"sliding_window_pattern": None, "_sliding_window_pattern": 6}),
        ("smollm3", {"no_rope_layers": None, "sliding_window": 8}),
        ("granite", {"sliding_window": 8}),
        ("phi3", {"max_window_layers": 1, "attention_bias": True}),
        ("phi4-mini", {"sliding_window": None, "full_attn_mod": 1, "interpolate_factor": 1}),
        ("gpt2", {"n_inner": None, "reorder_and_upcast_attn": False, "scale_attn_weights": True}),
    ],
)
def test_harmless_configuration(name, change, tmp_path):
    expected = fingerprint(tiny.write_folder(name, tmp_path))
    tiny.edit_json(tmp_path / "config.json", **change)
    assert fingerprint(tmp_path) == expected


def test_spare_tensors_are_not_loaded(folder):
    expected = cli.info(folder)
    with tiny.edited_weights(folder) as tensors:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(64, np.float32)
    got = cli.info(folder)
    assert (got["fingerprint"], got["weight_bytes"]) == (expected["fingerprint"], expected["weight_bytes"])


def test_vocabulary_only_gguf(tmp_path):
    file = tiny.write_gguf(NAME, tmp_path / "m", edit=lambda writer: writer.tensors[0].clear())
    assert json.loads(cli.output("tokenize", file, "-p", " the")) == [tiny.TOKENS.index("Ġthe")]
    assert_refused(file, "no weights", "tokenize")


# ---- However an editor saved it ----


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_saved_by_another_editor(encoding, tmp_path):
    folder, prompt = tiny.write_folder(NAME, tmp_path / "model", shards=2), tmp_path / "prompt.txt"
    tiny.edit_json(folder / "generation_config.json", do_sample=True, temperature=0.5)
    text = "café\n\U0001f600 two"
    request = ("--seed", 1, "-n", 4)
    expected = cli.record(folder, "-p", text, *request)
    for file in folder.glob("*.json"):
        file.write_bytes(ENCODINGS[encoding](file.read_text("utf-8")))
    prompt.write_bytes(ENCODINGS[encoding](text + "\n"))
    assert cli.record(folder, "-f", prompt, *request) == expected
    assert cli.record(folder, *request, stdin=prompt.read_bytes()) == expected


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le", "utf-16-be", "utf-32"])
def test_prompt_in_an_encoding_that_would_be_a_guess(folder, encoding):
    text = "café" if encoding == "latin-1" else "cafe"
    assert "save the text as UTF-8" in cli.refusal("run", folder, stdin=text.encode(encoding))


@pytest.mark.parametrize(
    ("settings", "word"),
    [({"do_sample": "true"}, "do_sample"), ({"top_p": "0.9"}, "top_p"), ({"top_p": 7}, "recommends")],
)
def test_bad_generation_config(folder, settings, word):
    tiny.edit_json(folder / "generation_config.json", **settings)
    assert_refused(folder, word)

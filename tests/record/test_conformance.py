"""What release 1.0.0 stored still verifies and opens, and `eadem selftest` can tell when it would not."""

import hashlib
import json
import re
import shutil
import struct

import pytest
from support import cli, conformance
from support.conformance import FOLDER
from support.paths import EADEM, ROOT, driver


@pytest.mark.parametrize("example", conformance.SMALL, ids=lambda example: example.name)
def test_records_verify(example):
    conformance.assert_holds(example, cli.call("verify", example.model, example.file, *example.flags))


@pytest.mark.parametrize("example", conformance.REAL, ids=lambda example: example.name)
def test_records_of_real_weights_verify(example, smol):
    conformance.assert_holds(example, cli.call("verify", smol, example.file, *example.flags))


@pytest.mark.parametrize("row", conformance.FUNCTIONS, ids=lambda row: "-".join(row[:2]))
def test_functions_keep_their_bits(row):
    assert cli.output(*row[:4], program=[driver("drive_function_sums")]).split() == row[4:]


def test_the_examples_are_those_of_the_release():
    """Making them again would hide the very change that they are kept to find."""
    files = sorted(path for path in FOLDER.rglob("*") if path.is_file() and path.name != "README.md")
    files = [path for path in files if not path.is_relative_to(conformance.RELEASE_2)]
    assert (
        hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16] == "b25d2368cd9a414c"
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def draw_last_record(name, folder):
    """Returns how many positions came from the folder."""
    example = conformance.named(name)
    stored = example.records[-1]
    request = ("--prompt-ids", json.dumps(stored["prompt_ids"]), "--temp", 0, "--seed", 1, "-n", 4)
    fresh = cli.record(
        example.model, *example.flags, *request, "--ignore-eos", "--logprobs", "--cache-dir", folder
    )
    assert fresh["settings"]["logit_bias"] is None  # which release 1 spelt as {}
    fresh["settings"]["logit_bias"] = {} if example.file.parent == FOLDER else None
    assert fresh | {"stats": None} == stored | {"stats": None}
    return fresh["stats"]["cached"]


def test_snapshots_open(tmp_path):
    folder = shutil.copytree(FOLDER / "snapshots", tmp_path / "snapshots")
    assert [draw_last_record(name, folder) for name in ("llama", "gpt2")] == [128, 128]


def test_snapshots_are_still_written_so(tmp_path):
    assert [draw_last_record(name, tmp_path) for name in ("llama", "gpt2")] == [0, 0]
    assert contents(tmp_path) == contents(FOLDER / "snapshots")


def test_snapshots_in_q8_open_and_are_still_written_so(tmp_path):
    stored = conformance.RELEASE_2 / "q8"
    assert draw_last_record("llama-kv8", shutil.copytree(stored, tmp_path / "old")) == 128
    assert draw_last_record("llama-kv8", tmp_path / "new") == 0
    assert contents(tmp_path / "new") == contents(stored)


def test_snapshots_of_the_other_cache_type_are_left_alone(tmp_path):
    folder = shutil.copytree(FOLDER / "snapshots", tmp_path / "both")
    assert [draw_last_record(name, folder) for name in ("llama-kv8", "llama", "llama-kv8")] == [0, 128, 128]


def draw_with_windows(folder):
    example = conformance.named("gemma3")
    request = ("--prompt-ids", example.records[0]["prompt_ids"] * 2, "--seed", 1, "-n", 4, "--logprobs")
    fresh = cli.record(example.model, *request, "--cache-dir", folder)
    assert fresh | {"stats": None} == cli.record(example.model, *request) | {"stats": None}
    return fresh["stats"]["cached"]


def test_snapshots_of_format_2_open_and_are_still_written_so(tmp_path):
    stored = conformance.RELEASE_2 / "snapshots"
    assert draw_with_windows(shutil.copytree(stored, tmp_path / "old")) == 192
    assert draw_with_windows(tmp_path / "new") == 0
    assert contents(tmp_path / "new") == contents(stored)


def test_snapshots_with_recurrent_state_open_and_are_still_written_so(tmp_path):
    example, stored = conformance.named("qwen35moe"), conformance.RELEASE_2 / "states"
    request = (example.model, "--prompt-ids", example.records[0]["prompt_ids"] * 4, "--seed", 1, "-n", 4)
    restored = cli.record(*request, "--logprobs", "--cache-dir", shutil.copytree(stored, tmp_path / "old"))
    fresh = cli.record(*request, "--logprobs", "--cache-dir", tmp_path / "new")
    assert restored["stats"]["cached"] == 128 and restored["logprobs"] == fresh["logprobs"]
    assert contents(tmp_path / "new") == contents(stored)


@pytest.mark.parametrize("cached", [64, 128])
def test_snapshots_with_entries_open(cached, tmp_path):
    """At 64 a group of 128 is half made."""
    example = conformance.named("deepseek4")
    stored = example.records[0]
    for name, data in contents(conformance.RELEASE_2 / "entries").items():
        if struct.unpack_from("<Q", data, 48)[0] <= cached:
            (tmp_path / name).write_bytes(data)
    request = ("--prompt-ids", stored["prompt_ids"], "--temp", 0, "-n", len(stored["ids"]), "--ignore-eos")
    fresh = cli.record(example.model, *request, "--logprobs", "--cache-dir", tmp_path)
    assert (fresh["stats"]["cached"], fresh["logprobs"]) == (cached, stored["logprobs"])


def test_snapshots_with_entries_are_still_written_so(tmp_path):
    example = conformance.named("deepseek4")
    for length in (70, 140):
        ids = example.records[0]["prompt_ids"][:length]
        cli.record(example.model, "--prompt-ids", ids, "-n", 1, "--cache-dir", tmp_path)
    assert contents(tmp_path) == contents(conformance.RELEASE_2 / "entries")


def test_a_rollout_resumes(tmp_path):
    whole = (FOLDER / "rollout" / "output.jsonl").read_bytes()
    begun = b"".join(whole.splitlines(keepends=True)[:3])
    output = tmp_path / "output.jsonl"
    output.write_bytes(begun)
    flags = ("-o", output, "--samples", 2, "-n", 6, "--logprobs")  # the seed comes from the file
    cli.output("rollout", FOLDER / "llama3", FOLDER / "rollout" / "prompts.jsonl", *flags)
    assert output.read_bytes().startswith(begun)
    assert cli.replies(output.read_bytes()) == cli.replies(whole)


def test_a_rollout_of_grammar_1_resumes_by_its_own_rules(tmp_path):
    stored = ROOT / "tests" / "data" / "release-1"
    whole = (stored / "grammar-rollout.jsonl").read_bytes()
    (begun := tmp_path / "begun.jsonl").write_bytes(whole.splitlines(keepends=True)[0])
    command = ("rollout", FOLDER / "llama3", stored / "grammar-prompts.jsonl", "-n", 40, "-s", 1, "--temp", 2)
    cli.output(*command, "-o", begun)
    assert cli.replies(begun.read_bytes()) == cli.replies(whole)
    fresh = cli.replies(cli.output(*command, "-o", "-").encode())
    assert [reply["ids"] for reply in fresh] != [reply["ids"] for reply in cli.replies(whole)]


# ---- eadem selftest ----


def verdicts(output):
    return dict(re.findall(r"(?m)^(\S+) +(ok|FAILED): ", output))


def test_selftest_needs_no_file_and_tries_every_instruction_set(tmp_path):
    nowhere = {"HOME": "/nonexistent", "TMPDIR": "/nonexistent", "HF_HUB_OFFLINE": "1"}
    found = verdicts(cli.output("selftest", "--device", "cpu", cwd=tmp_path, env=nowhere))
    assert {"scalar", cli.info(FOLDER / "gpt2.gguf")["isa"]} <= found.keys()
    assert set(found.values()) == {"ok"}


@pytest.mark.full
def test_selftest_tries_the_devices(opencl):
    assert verdicts(cli.output("selftest"))["opencl:0"] == "ok"


def test_selftest_finds_one_wrong_bit_in_a_constant(tmp_path):
    term = struct.pack("<f", float.fromhex("0x1.fffffcp-2"))  # of exp's polynomial
    assert term in EADEM.read_bytes()
    program = tmp_path / "eadem"
    program.write_bytes(EADEM.read_bytes().replace(term, bytes([term[0] ^ 1]) + term[1:]))
    program.chmod(0o755)
    done = cli.call("selftest", "--device", "cpu", program=[program])
    assert (done.returncode, verdicts(done.stdout.decode())["scalar"]) == (1, "FAILED")
    assert re.search(rb"record \d of \S+, in chunks of 256: position \d+ differs", done.stdout)
    assert b"--isa or --device" in done.stderr


def test_selftest_takes_one_choice():
    assert verdicts(cli.output("selftest", "--isa", "scalar", "--threads", 3)) == {"scalar": "ok"}
    absent = "avx2" if cli.info(FOLDER / "gpt2.gguf")["isa"] in ("neon", "i8mm") else "neon"
    assert f"no {absent} kernels" in cli.refusal("selftest", "--isa", absent)
    assert "'tpu'" in cli.refusal("selftest", "--device", "tpu")
    assert "is for the CPU" in cli.refusal("selftest", "--device", "opencl", "--isa", "scalar")
    assert "unexpected argument" in cli.refusal("selftest", "model.gguf")

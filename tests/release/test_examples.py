"""Runs the programs in examples/."""

import math
import subprocess
from itertools import pairwise

import eadem
import numpy as np
import pytest
from support import cli, tiny, tiny_embedders
from support.paths import BUILD


def run(*command, check=True):
    return subprocess.run(command, capture_output=True, check=check, timeout=120)


def test_foreign_loop_follows_its_model_and_its_rule():
    output = run(BUILD / "examples" / "foreign_loop").stdout
    ids, logprobs = zip(*((int(i), float(p)) for i, p in map(bytes.split, output.splitlines())), strict=True)
    assert len(ids) == 32
    assert {(b - a) % 64 for a, b in pairwise((1, *ids))} == {1, 2, 3}
    assert 13 not in ids and 20 in ids
    assert logprobs == pytest.approx([8 - math.log(3 * math.exp(8) + 61)] * 32, abs=1e-4)
    assert run(BUILD / "examples" / "foreign_loop").stdout == output


def test_generate_prints_what_the_command_line_does(tmp_path):
    model = tiny.write_gguf("llama-tied", tmp_path / "model.gguf")
    text = cli.record(model, "-p", "the cat", "--raw", "-n", 32, "--temp", 0.7, "--seed", 1)["text"]
    assert len(text) > 8
    assert run(BUILD / "examples" / "generate", model, "the cat").stdout.decode() == text + "\n"


def test_generate_reports_a_missing_model(tmp_path):
    done = run(BUILD / "examples" / "generate", tmp_path / "absent.gguf", "text", check=False)
    assert done.returncode == 1
    assert b"absent.gguf" in done.stderr and done.stderr.count(b"\n") == 1


def test_embed_prints_the_packages_embedding(tmp_path):
    model = tiny_embedders.write("bert-mean", tmp_path)
    printed = run(BUILD / "examples" / "embed", model, "the cat").stdout.split()
    assert np.array_equal(np.float32(printed), eadem.Engine(model).embed("the cat"))

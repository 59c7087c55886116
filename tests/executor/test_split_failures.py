"""A split whose ranks disagree, die or fall silent ends with a message, and gives no wrong token."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from support import cli, mpi, tiny
from support.paths import BUILD, FUZZ_BUILD, driver
from support.served import eventually

PROMPTS = [{"prompt_ids": [5, 6, index]} for index in range(150)]
FLAGS = ("-n", 100, "--ignore-eos", "--seed", 1, "--logprobs", "--cache-mb", 32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("gemma3-scalar", tmp_path_factory.mktemp("model"))


@pytest.fixture
def job(tmp_path):
    return mpi.Launcher(tmp_path)


def test_other_weights_are_refused_by_name(job, model, tmp_path):
    other = tiny.write_folder("gemma3-scalar", tmp_path / "other")
    with tiny.edited_weights(other) as tensors:
        tensors["model.layers.2.mlp.up_proj.weight"][0, 50] += 0.001
    message = job.refusal(("info",), (model,), (model,), (other,))
    assert "rank 2 on" in message and "rank 0's in tensor 'model.layers.2.mlp.up_proj.weight'" in message


def test_the_fingerprint_is_of_the_weights_that_the_ranks_hold(job, model, tmp_path):
    """No other rank reads this row of the matrix."""
    other = tiny.write_folder("gemma3-scalar", tmp_path / "other")
    with tiny.edited_weights(other) as tensors:
        tensors["model.layers.2.mlp.up_proj.weight"][100, 50] += 0.001
    split = json.loads(job.output(("info", "--json"), (model,), (model,), (other,)))
    assert split["fingerprint"] == cli.info(other)["fingerprint"] != cli.info(model)["fingerprint"]


def test_another_configuration_is_refused(job, model, tmp_path):
    other = tiny.write_folder("gemma3-scalar", tmp_path / "other")
    tiny.edit_json(other / "config.json", rms_norm_eps=0.02)
    assert "the configuration or the vocabulary differs" in job.refusal(("info",), (model,), (other,))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((), ("--quant", "q8_0"), "the same model, 'quant' and 'kv'"),
        (("--layers", "1,3"), (), "give every rank the same 'layers'"),
        (("--layers", "2,3"), ("--layers", "2,3"), "add up to 5, but the model has 4"),
        (("--layers", "1,1,2"), (), "--layers has 3 numbers, but the job has 2 ranks"),
        ((), ("--isa", "neon" if os.uname().machine == "x86_64" else "avx2"), "this build has no"),
    ],
    ids=["quant", "layers", "sum", "count", "isa"],
)
def test_flags_that_disagree(job, model, first, second, message):
    assert message in job.refusal(("info", model), first, second)


def test_more_ranks_than_layers(job, tmp_path):
    model = tiny.write_folder("gpt2", tmp_path / "model")
    assert "3 ranks, but the model has only 2 layers" in job.refusal(("info", model), (), (), ())


@pytest.mark.parametrize("layers", ["", "0,4", "2,", "2;2", "-1,5", ",".join("1" * 513)])
def test_a_bad_list_of_layers(model, layers):
    assert "--layers must be a number from 1 for each rank" in cli.refusal("info", model, "--layers", layers)


@pytest.mark.full
@pytest.mark.parametrize("build", [BUILD, FUZZ_BUILD], ids=["plain", "address"])
def test_damaged_messages(build, model, tmp_path):
    done = subprocess.run(
        [driver("drive_split", build), model, tmp_path], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-4000:]
    for message in (
        *("one engine at a time", "cannot be updated", "rank 0 starts an engine", "the link is cut"),
        *("is no greeting", "has numerics version", "has protocol version", "greeting has a wrong size"),
        *("does not start an engine", "from rank 0 has a wrong size", "from rank 2 has a wrong size"),
        *("no known kind", "page that does not exist", "token that does not exist", "past the context"),
        "wrong number of rows",
    ):
        assert message in done.stdout


@contextmanager
def interrupted_rollout(job, model, folder):
    """Yields a running job that has written a record. Afterwards it must have failed, and must resume."""
    out = folder / "out"
    words = ("rollout", model, cli.write_lines(folder / "in", PROMPTS), "-o", out, *FLAGS)
    with job.start((*words, "--parallel", 1, "--rank-timeout", 2), (), ()) as process:
        eventually(lambda: process.poll() is not None or (out.exists() and b"\n" in out.read_bytes()))
        yield process
        assert process.wait(60) != 0
    eventually(lambda: not mpi.is_alive(job.pid(0)) and not mpi.is_alive(job.pid(1)))
    kept = out.read_bytes().rpartition(b"\n")[0]
    assert kept.count(b"\n") + 1 < len(PROMPTS)
    mpi.Launcher(folder).output(words, (), (), ())
    assert out.read_bytes().startswith(kept)
    assert cli.replies(out.read_bytes()) == cli.rollout(model, PROMPTS, *FLAGS)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank(job, model, rank, tmp_path):
    with interrupted_rollout(job, model, tmp_path) as process:
        os.kill(job.pid(rank), signal.SIGKILL)
        said = b"".join(process.communicate(timeout=60)).decode()
        assert "signal 9" in said, said


def test_a_stopped_rank(job, model, tmp_path):
    with interrupted_rollout(job, model, tmp_path) as process:
        os.kill(job.pid(1), signal.SIGSTOP)
        assert b"rank 1 has been silent for 2 s" in process.communicate(timeout=60)[1]


@pytest.mark.full
def test_a_pulled_cable(job, model, tmp_path):
    with (
        mpi.two_machines() as machines,
        interrupted_rollout(machines.launcher(tmp_path), model, tmp_path) as process,
    ):
        machines.run(1, "ip link set cable down")
        for line in process.stderr:
            if b"rank 1 has been silent for 2 s" in line:
                break
        else:
            pytest.fail("rank 0 did not say why it ended")
        eventually(lambda: not mpi.is_alive(job.pid(0)) and not mpi.is_alive(job.pid(1)))
        machines.run(1, "ip link set cable up")  # the launcher waits for its own helper on that machine

"""eadem-mpi gives the bits of one process, at every cut and on every path."""

import json
import os
import shutil
import signal
import subprocess
import tempfile

import pytest
from support import cli, mpi, references, tiny
from support.paths import BUILD, EADEM, ROOT
from support.served import Server, eventually

LONG = tiny.sequence("split", 300)
PROMPTS = [
    {"prompt_ids": LONG, "temperature": 0},
    {"prompt_ids": LONG[:150], "logit_bias": {"5": 3, "6": -100}, "top_p": 0.9, "frequency_penalty": 0.5},
    {"prompt_ids": [7, 8, 9] * 20, "temperature": 0, "logit_bias": {"7": 100}},  # drafts hold
    {"prompt_ids": [3], "json_schema": {"const": {"name": "the café"}}},
]
FLAGS = ("--samples", 3, "-n", 24, "--seed", 1, "--logprobs", "--top-logprobs", 2, "--cache-mb", 32)
REQUEST = ("--prompt-ids", json.dumps(LONG), "--seed", 1, "-n", 8, "--ignore-eos", "--logprobs", "--json")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Four layers, with and without a window."""
    return tiny.write_folder("gemma3-scalar", tmp_path_factory.mktemp("model"))


@pytest.fixture
def job(tmp_path):
    return mpi.Launcher(tmp_path)


def assert_equal_rollouts(job, model, *ranks, flags=()):
    data = "\n".join(map(json.dumps, PROMPTS)).encode()
    done = job.call(("rollout", model, "-", "-o", "-", *FLAGS, *flags), *ranks, stdin=data)
    assert done.returncode == 0, done.stderr.decode()
    alone = cli.rollout(model, PROMPTS, *FLAGS, *flags, "--draft", "off")
    assert cli.replies(done.stdout) == alone and len(alone) == 3 * len(PROMPTS)
    return done


@pytest.mark.parametrize("layers", ["1,3", "2,2", "3,1", "1,1,2", "1,2,1", "2,1,1"])
def test_every_cut(job, model, layers):
    isas = ["auto", "scalar"] if layers[0] == "2" else ["scalar", "auto"]
    counts = layers.split(",")
    ranks = [("--layers", layers, "--isa", isas[i % 2], "-t", 1 + i % 2) for i in range(len(counts))]
    done = assert_equal_rollouts(job, model, *ranks)
    stats = [json.loads(line)["stats"] for line in done.stdout.splitlines()]
    assert any(one["accepted"] for one in stats) and any(one["cached"] for one in stats)
    said = done.stderr.decode()
    assert f"layers 1 to {counts[1]} of 4, with {'scalar' if isas[1] == 'scalar' else ''}" in said
    assert f"layers {5 - int(counts[0])} to 4 of 4 and the head" in said


@pytest.mark.parametrize("name", ["gpt2", "qwen2", "qwen3", "phi4-mini"])
def test_architectures_with_prompt_scores(job, name, tmp_path):
    model = tiny.write_folder(name, tmp_path / "model")
    assert_equal_rollouts(job, model, (), (), flags=("--prompt-logprobs", "--quant", "q8_0"))


def test_no_cut_parts_shared_keys(job, tmp_path):
    """Of its nine layers, the last three read the keys of the two before them."""
    model = tiny.write_folder("gemma4-e", tmp_path / "model")
    assert b"layers 5 to 9 of 9 and the head" in assert_equal_rollouts(job, model, (), (), ()).stderr
    assert "the last 5 share their keys" in job.refusal(("run", model, *REQUEST, "--layers", "4,5"), (), ())


def test_only_ids_leave_the_last_rank_of_deepseek_v4(job, tmp_path):
    """Rank 0 holds the last layers, so what it sends is all that leaves them."""
    model = tiny.write_folder("deepseek-v4", tmp_path / "model")
    assert_equal_rollouts(job, model, ("--chunk", 50), (), flags=("--prompt-logprobs",))
    work = ("--prefill", 512, "--decode", 0, "--chunk", 128)
    report = json.loads(job.output(("bench", model, "--json", "--repeat", 1, *work), (), ()))
    streams = 4 * 4 * cli.info(model)["hidden"]
    header = (12 + 24 + 84 + 2 * 8) / 32  # of a slice of 32 rows, with its state and two links
    assert 4 < report["sent_bytes"] < 4 + header and 0 < report["received_bytes"] - streams - 4 < header


def test_a_draft_model_and_small_chunks(job, model):
    assert_equal_rollouts(job, model, ("--draft", model, "--draft-quant", "q4_0", "--chunk", 7), (), ())


def test_a_folder_and_a_gguf_of_one_model_work_together(job, tmp_path):
    folder, gguf = (
        tiny.write_folder("llama", tmp_path / "m"),
        tiny.write_gguf("llama", tmp_path / "m.gguf", "F32"),
    )
    split = json.loads(job.output(("run", *REQUEST), (folder,), (gguf,)))
    assert split | {"stats": None} == cli.record(folder, *REQUEST) | {"stats": None}


@pytest.mark.full
def test_the_real_model_and_its_record(job, smol):
    request = ("--prompt-ids", json.dumps(references.load("smollm2-135m").ids), *REQUEST[2:])
    record = cli.record(smol, *request, "--quant", "q8_0")
    verdict = job.output(("verify", smol, "-", "--quant", "q8_0"), (), (), stdin=json.dumps(record).encode())
    assert verdict == b"1 record holds\n"


def test_snapshots_do_not_depend_on_the_split(job, model, tmp_path):
    def run(folder, *ranks):
        record = json.loads(job.output(("run", model, *REQUEST, "--cache-dir", tmp_path / folder), *ranks))
        return record.pop("stats")["cached"], record

    alone = cli.record(model, *REQUEST, "--cache-dir", tmp_path / "alone")
    del alone["stats"]
    assert run("split", (), (), ()) == (0, alone)
    assert run("alone", (), ()) == (256, alone)
    files = [
        {p.name: p.read_bytes() for p in (tmp_path / name).glob("*.snapshot")} for name in ("alone", "split")
    ]
    assert files[0] == files[1] and len(files[0]) == 4


def test_only_ids_leave_the_head(job, model):
    def sizes(*work):
        report = json.loads(job.output(("bench", model, "--json", "--repeat", 1, *work), (), ()))
        return report["sent_bytes"], report["received_bytes"]

    header, row = 12 + 24, 4 * tiny.VARIANTS["gemma3-scalar"].hidden
    sent, received = sizes("--prefill", 0, "--decode", 60)
    assert (sent, received) == (header + 4, header + 4 + row)
    sent, received = sizes("--prefill", 512, "--decode", 0)
    assert 4 < sent < 5 and row + 4 < received < row + 5
    assert sizes("--prefill", 0, "--decode", 60, "--depth", 900)[0] < header + 5  # whatever the context


def test_one_rank_is_one_process(job, model):
    split = json.loads(job.output(("run", model, *REQUEST), ()))
    assert split | {"stats": None} == cli.record(model, *REQUEST) | {"stats": None}
    ids = job.output(("tokenize", model, "-p", "the café"), ("--no-bos",), ("--no-bos",))
    assert ids.decode() == cli.output("tokenize", model, "-p", "the café", "--no-bos")


def test_the_plain_program_has_no_mpi(model):
    assert b"libmpi" not in subprocess.check_output(["ldd", EADEM])
    assert "are for eadem-mpi" in cli.refusal("info", model, "--layers", "2,2")


def test_the_server(job, model):
    body = {"prompt": LONG, "seed": 1, "max_tokens": 8, "ignore_eos": True, "stream": True}
    endless = body | {"prompt": [1], "max_tokens": 1000, "n": 16}
    with (
        tempfile.TemporaryFile() as log,
        job.start(("serve", model, "--port", 0), (), (), stderr=log) as process,
    ):
        server = Server(process, log)
        eventually(server.is_ready)
        connection = server.send(endless)
        connection.getresponse().read(1)
        connection.close()
        assert server.choice(body)["token_ids"] == cli.record(model, *REQUEST)["ids"]
        server.client.close()
        os.kill(job.pid(0), signal.SIGTERM)
        assert process.wait(60) == 0, server.log()


def test_over_tcp(model, tmp_path):
    with mpi.two_machines() as machines:
        done = assert_equal_rollouts(machines.launcher(tmp_path), model, (), ())
        assert b"rank 1 on machine1: layers 1 to 2" in done.stderr
        assert machines.bytes_to_first() > len(LONG) * 4 * tiny.VARIANTS["gemma3-scalar"].hidden


@pytest.mark.full
def test_mpich(model, tmp_path):
    if not shutil.which("mpicc.mpich"):
        pytest.skip("needs the packages mpich and libmpich-dev; `scripts/packages.sh full` installs them")
    build = BUILD / "mpich"
    options = ("-DMPI_C_COMPILER=mpicc.mpich", "-DEADEM_CUDA=OFF")
    subprocess.run([ROOT / "scripts" / "build.sh", build, "eadem-mpi", *options], check=True)
    job = mpi.Launcher(tmp_path, ("mpiexec.hydra",), build)
    assert_equal_rollouts(job, model, (), (), ())
    assert "differ from rank 0's" in job.refusal(("info", model), (), ("--quant", "q8_0"))

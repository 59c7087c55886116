"""Runs the scripts in bench/ against stand-ins for the programs that they drive."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import gguf
import make_model
import pytest
from support import cli, tiny
from support.paths import BUILD, ROOT

# Logs each call, and answers the nth with the nth reply.
STAND_IN = """
if sys.argv[1:] == ["--help"]:
    print({help!r})
    sys.exit()
with open({log!r}, "a+") as log:
    log.seek(0)
    calls = sum(line.startswith({name!r}) for line in log)
    print({name!r}, *sys.argv[1:], file=log)
print({replies!r}[calls])
"""


def write_program(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!{sys.executable}\nimport sys\n{source}")
    path.chmod(0o755)


def run_script(name, *args):
    return subprocess.run([sys.executable, ROOT / "bench" / name, *args], capture_output=True, text=True)


def ours(prefill, decode, digest="abc"):
    rates = {"prefill_tps": prefill, "decode_tps": decode, "decode_gbps": 20, "prefill_gmacs": 90}
    return json.dumps(rates | {"digest": digest, "isa": "avx2", "threads": 2})


def theirs(*tests):
    """Each test is (prompt tokens, generated tokens, rate). A slow first repetition precedes the rate."""
    records = [{"n_prompt": p, "n_gen": n, "samples_ts": [1, rate]} for p, n, rate in tests]
    return "[note] repacked\n" + json.dumps(records, indent=2)


class Bench:
    """A build folder and a peer, all stand-ins."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "model.gguf").touch()
        self.answer("bench/machine", ['{"read_gbps": 35, "int8_gmacs": 200, "f32_gmacs": 100}'] * 3)
        self.answer("eadem", [ours(200, 40), ours(100, 60), ours(300, 50)])

    def answer(self, name, replies, help=""):
        log = str(self.folder / "log")
        write_program(self.folder / name, STAND_IN.format(name=name, replies=replies, help=help, log=log))

    def compare(self, *args):
        peer = ["--peer", f"ik={self.folder}/peer -rtr 1", "--no-python-peer"]
        return run_script("compare.py", self.folder / "model.gguf", "--build", self.folder, *peer, *args)

    def calls(self):
        return (self.folder / "log").read_text().replace(f"{self.folder}/", "").splitlines()


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_ratios_are_taken_within_rounds_of_alternating_order(bench):
    bench.answer("peer", [theirs((512, 0, rate), (0, 64, 50)) for rate in (100, 25, 300)])
    report = json.loads(bench.compare("--rounds", "3", "--json").stdout)
    assert report["engines"]["ik"]["prefill_ratio"] == {"median": 2, "min": 1, "max": 4}
    assert report["engines"]["ik"]["decode_ratio"] == {"median": 1, "min": 0.8, "max": 1.2}
    assert report["machine"]["read_gbps"]["median"] == 35
    turn = [
        "bench/machine --threads 2",
        "eadem bench model.gguf --prefill 512 --decode 64 --depth 0 "
        "--streams 1 --screen off --threads 2 --repeat 1 --json",
        "peer -rtr 1 -m model.gguf -t 2 -p 512 -n 64 -r 2 -o json",
    ]
    assert bench.calls() == turn + turn[::-1] + turn


@pytest.mark.parametrize(
    ("help", "reply", "flags"),
    [
        ("-d, --n-depth <n>", theirs((512, 0, 100), (0, 64, 10)), "-p 512 -n 64 -d 1024"),
        (
            "--sweep-stride N",
            "| 512 | 64 | 0 | 1 | 7 | 1 | 7 |\n| 512 | 64 | 1024 | 5.12 | 100 | 6.4 | 10 |",
            "-c 1536 -ub 512 -n 64 --sweep-stride 2",
        ),
    ],
    ids=["llama-bench", "llama-sweep-bench"],
)
def test_depth_is_asked_for_in_each_peers_way(bench, help, reply, flags):
    bench.answer("peer", [reply], help)
    printed = bench.compare("--rounds", "1", "--depth", "1024").stdout
    assert flags in bench.calls()[-1]
    row = "ik 100.0 (100.0-100.0) 2.00 (2.00-2.00) 10.0 (10.0-10.0) 4.00 (4.00-4.00)"
    assert row.split() in [line.split() for line in printed.splitlines()]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot run"),
        ("sys.exit('loading\\nno such type')", "failed with status 1: no such type"),
        ("print('| a table |')", "printed no JSON"),
        (f"print({theirs((0, 64, 1), (0, 64, 2))!r})", "ran several settings"),
    ],
    ids=["missing", "failing", "foreign", "sweeping"],
)
def test_a_bad_peer_gets_one_line(bench, source, message):
    if source:
        write_program(bench.folder / "peer", source)
    done = bench.compare("--rounds", "1")
    assert (done.returncode, done.stdout) == (1, "")
    _progress, line = done.stderr.splitlines()
    assert message in line


def test_streams_are_timed_by_a_batched_peer(bench):
    rows = (f"| 1 | 64 | 16 | 1040 | 0.1 | 160.0 | 9.0 | {rate} | 9.1 | 114.0 |" for rate in (1, 25))
    bench.answer("peer", ["\n".join(rows)])
    report = json.loads(bench.compare("--rounds", "1", "--prefill", "0", "--streams", "16", "--json").stdout)
    assert report["engines"]["ik"]["decode_ratio"]["median"] == 1.6
    assert bench.calls()[-1].endswith("-c 1040 -npp 1 -ntg 64 -npl 16,16")


def test_a_report_becomes_a_table(bench):
    bench.answer("eadem", [ours(200, 40), ours(0, 50)])
    bench.answer("peer", [theirs((512, 0, 100), (0, 64, 25))])
    report = json.loads(bench.compare("--rounds", "1", "--screen", "--json").stdout)
    assert "--prefill 0 --decode 64 --depth 0 --streams 1 --screen on" in bench.calls()[2]
    path = bench.folder / "report.json"
    path.write_text(json.dumps(report | {"model": "a/tiny-1.5.Q8_0.gguf"}))
    head, _, row = run_script("table.py", path).stdout.splitlines()[2:5]
    assert head == "| Model | Weights | Prefill | × ik | Decode | × ik | Bandwidth, % | Screen on, × |"
    assert row.split(" | ")[:4] == ["| tiny-1.5", "Q8_0", "200", "2.00 (2.00–2.00)"]
    assert row.split(" | ")[4:] == ["40.0", "1.60 (1.60–1.60)", "57 (57–57)", "1.25 (1.25–1.25) |"]
    assert "is not what" in run_script("table.py", bench.folder / "model.gguf").stderr


def test_phases_timed_apart_share_a_row(bench):
    bench.answer("eadem", [ours(0, 40), ours(200, 0)])
    bench.answer("peer", [theirs((0, 64, 25)), theirs((512, 0, 100))])
    decode, prefill = bench.folder / "decode.json", bench.folder / "prefill.json"
    decode.write_text(bench.compare("--rounds", "1", "--prefill", "0", "--json").stdout)
    prefill.write_text(bench.compare("--rounds", "1", "--decode", "0", "--json").stdout)
    head, _, row = run_script("table.py", decode, prefill).stdout.strip().splitlines()[2:]
    assert head == "| Model | Weights | Prefill | × ik | Decode | × ik | Bandwidth, % |"
    assert row.split(" | ")[2:6] == ["200", "2.00 (2.00–2.00)", "40.0", "1.60 (1.60–1.60)"]
    assert "two reports time the decode" in run_script("table.py", decode, prefill, decode).stderr


def test_a_changing_digest_is_an_error(bench):
    bench.answer("eadem", [ours(1, 1, "abc"), ours(1, 1, "abd")])
    bench.answer("peer", [theirs((0, 64, 1))] * 2)
    done = bench.compare("--rounds", "2")
    assert done.returncode == 1
    assert "digest changed between rounds (abc, abd)" in done.stderr


@pytest.mark.parametrize(
    ("name", "parameters"), [("qwen3-0.6b", 596_049_920), ("llama-3.2-1b", 1_235_814_400)]
)
def test_shapes_have_the_published_parameter_counts(name, parameters):
    assert sum(math.prod(dims) for _, dims in make_model.tensor_shapes(make_model.SHAPES[name])) == parameters


@pytest.mark.parametrize(
    ("name", "billions", "tensors"), [("gemma-4-e2b", 4.65, 601), ("gpt-oss-20b", 20.91, 459)]
)
def test_shapes_have_the_sizes_that_load_logs_show(name, billions, tensors):
    sizes = [math.prod(dims) for _, dims in make_model.tensor_shapes(make_model.SHAPES[name])]
    assert (round(sum(sizes) / 1e9, 2), len(sizes)) == (billions, tensors)


@pytest.mark.parametrize(
    ("name", "layers", "kind"), [("gemma-4-e2b", 10, "Q8_0"), ("gpt-oss-20b", 2, "MXFP4")]
)
def test_some_layers_of_a_shape_run(name, layers, kind, tmp_path):
    shape = replace(make_model.SHAPES[name], vocabulary=6000, hidden=64, intermediate=32)
    make_model.write_model(name, make_model.with_layers(shape, layers), tmp_path / "model.gguf", "Q8_0")
    tensors = gguf.GGUFReader(tmp_path / "model.gguf").tensors
    downs = [t.tensor_type.name for t in tensors if "ffn_down" in t.name and t.name.endswith("weight")]
    assert downs == [kind] * layers
    record = cli.record(
        tmp_path / "model.gguf", "--prompt-ids", "[1, 2, 3]", "-n", 2, "--ignore-eos", "--logprobs"
    )
    assert len(record["logprobs"]) == 2 and all(map(math.isfinite, record["logprobs"]))


@pytest.mark.parametrize(
    ("layers", "words"), [(0, "from 1 to 35"), (40, "from 1 to 35"), (7, "multiple of 5")]
)
def test_an_impossible_number_of_layers_is_refused(layers, words):
    with pytest.raises(ValueError, match=words):
        make_model.with_layers(make_model.SHAPES["gemma-4-e2b"], layers)


def test_made_model_reads_back(tmp_path):
    shape = make_model.Shape("qwen3", "qwen2", 1000, 64, 96, 2, 4, 2, 32, 128, 1e6, 1e-6)
    make_model.write_model("small", shape, tmp_path / "model.gguf")
    reader = gguf.GGUFReader(tmp_path / "model.gguf")
    tokens = reader.fields["tokenizer.ggml.tokens"].contents()
    assert len(set(tokens)) == 1000
    assert sorted(tokens[:256]) == tiny.TOKENS[:256]
    for merge in reader.fields["tokenizer.ggml.merges"].contents():
        assert {*merge.split(), merge.replace(" ", "")} <= set(tokens)
    values = {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in reader.tensors}
    assert {name: tensor.shape for name, tensor in values.items()} == dict(make_model.tensor_shapes(shape))
    assert values["blk.1.ffn_down.weight"].std() == pytest.approx(0.02, rel=0.1)


def test_the_simulation_finds_threads_idle_when_there_are_too_many(tmp_path):
    model = tiny.write_folder("qwen2", tmp_path / "model")
    lines = cli.output(model, "streams", 1, 1024, program=(BUILD / "bench" / "many_cores",)).splitlines()
    alone, crowd = (float(line.split()[-1].rstrip("%")) for line in lines[1:])
    assert alone < crowd and crowd > 90

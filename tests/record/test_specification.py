"""The docs suffice: an implementation that follows only them reproduces conformance/ bit for bit."""

import base64
import io
import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from specification.adapter import adapted, adapted_fingerprint
from specification.arithmetic import exp, fma, log, sin_cos, tanh
from specification.encoder import Encoder
from specification.formats import fingerprint, snapshots
from specification.forward import routes
from specification.head import noise
from specification.model import load
from specification.reply import replay
from support import cli
from support.conformance import FUNCTIONS, named

EXAMPLES = Path(__file__).parents[2] / "conformance"
REAL = sorted(path.name for path in EXAMPLES.glob("smollm2-*.jsonl"))
SMALL = sorted({path.name for path in EXAMPLES.glob("*.jsonl")} - {*REAL, "llama3-grammar.jsonl"})
SMALL += sorted(str(path.relative_to(EXAMPLES)) for path in EXAMPLES.glob("release-2/*.jsonl"))
SMALL.remove("release-2/llama3-grammar2.jsonl")
LONG = ("gemma3", *(f"release-2/{name}" for name in ("gemma4", "gptoss", "deepseek", "glm", "llama-kv8")))
ROLLOUT = "rollout/output.jsonl"
SCORES = ("logprobs", "top_logprobs", "prompt_logprobs", "prompt_top_logprobs")


def records(name):
    return [json.loads(line) for line in (EXAMPLES / name).read_bytes().splitlines()]


def quant_of(name):
    return next((quant for quant in ("q8_0", "q4_0") if name.endswith(f"-{quant}.jsonl")), None)


@cache
def small_model(name):
    example = named("llama3" if name == ROLLOUT else Path(name).stem)
    return load(example.model, example.quant, example.kv)


def exact(value):
    """Spells out each float32, so that the sign of a zero counts too."""
    if isinstance(value, list):
        return [exact(item) for item in value]
    if isinstance(value, float | np.float32):
        return float(np.float32(max(value, np.finfo(np.float32).min))).hex()
    return value


def check(model, record):
    # A record does not say how long a top list was asked for.
    lists = record.get("top_logprobs", []) + record.get("prompt_top_logprobs", [])
    top = max((len(entry) for entry in lists if entry), default=0)
    request = record["prompt_ids"], record["settings"], record["index"]
    made = replay(model, *request, record["ids"], top, score_prompt="prompt_logprobs" in record)
    for field in ("ids", "text", "finish_reason", "digest", *(name for name in SCORES if name in record)):
        assert exact(made[field]) == exact(record[field]), field
    if "routed_experts" in record:
        stored = np.load(io.BytesIO(base64.b64decode(record["routed_experts"])))
        assert np.array_equal(stored, routes(model, record["prompt_ids"] + record["ids"]))


@pytest.mark.parametrize("name", [*SMALL, ROLLOUT, "llama3-grammar.jsonl"])
def test_fingerprint(name):
    assert {record["model"] for record in records(name)} == {fingerprint(small_model(name))}


def small_cases():
    """Long prompts are slow. Snapshots cover several tiles, and those of LONG cover windows and entries."""
    for name in [*SMALL, ROLLOUT]:
        for line, record in enumerate(records(name), 1):
            slow = len(record["prompt_ids"]) > 64 and not name.startswith(LONG)
            yield pytest.param(name, line, marks=[pytest.mark.full] if slow else [])


@pytest.mark.parametrize(("name", "line"), list(small_cases()))
def test_record(name, line):
    check(small_model(name), records(name)[line - 1])


@pytest.mark.parametrize(("name", "compute"), [("bert", Encoder.embed), ("bert-reranker", Encoder.score)])
def test_embeddings(name, compute):
    encoder = Encoder(EXAMPLES / "release-2" / name)
    for example in json.loads((EXAMPLES / "release-2/embeddings.json").read_text())[name]["inputs"]:
        assert compute(encoder, example["ids"]).tobytes() == np.float32(example["values"]).tobytes()


def test_an_adapter():
    base = small_model("llama3.jsonl")
    model = adapted(base, EXAMPLES / "release-2/lora")
    for record in records("release-2/lora/records.jsonl"):
        assert record["model"] == adapted_fingerprint(model, fingerprint(base))
        check(model, record)


def test_snapshots():
    made = {}
    for name in ("llama.jsonl", "gpt2.jsonl"):
        made |= snapshots(small_model(name), records(name)[-1]["prompt_ids"])
    assert made == {path.name: path.read_bytes() for path in (EXAMPLES / "snapshots").iterdir()}


def test_snapshots_with_windows():
    made = snapshots(small_model("gemma3.jsonl"), records("gemma3.jsonl")[0]["prompt_ids"] * 2)
    assert made == {path.name: path.read_bytes() for path in (EXAMPLES / "release-2/snapshots").iterdir()}


def test_snapshots_in_q8():
    name = "release-2/llama-kv8.jsonl"
    made = snapshots(small_model(name), records(name)[-1]["prompt_ids"])
    assert made == {path.name: path.read_bytes() for path in (EXAMPLES / "release-2/q8").iterdir()}


def test_snapshots_with_routes():
    name = "release-2/qwen2moe.jsonl"
    made = snapshots(small_model(name), records(name)[0]["prompt_ids"] * 2)
    assert made == {path.name: path.read_bytes() for path in (EXAMPLES / "release-2/routes").iterdir()}


def test_snapshots_with_recurrent_state():
    name = "release-2/qwen35moe.jsonl"
    made = snapshots(small_model(name), records(name)[0]["prompt_ids"] * 4, saved=[128])
    assert made == {path.name: path.read_bytes() for path in (EXAMPLES / "release-2/states").iterdir()}


def test_snapshots_with_entries():
    name = "release-2/deepseek4.jsonl"
    made = snapshots(small_model(name), records(name)[0]["prompt_ids"][:128], saved=[64, 128])
    assert made == {path.name: path.read_bytes() for path in (EXAMPLES / "release-2/entries").iterdir()}


@pytest.mark.parametrize("name", ["gemma4", "gemma4moe", "gptoss", "deepseek3", "glm"])
def test_snapshots_that_have_no_stored_example(name, tmp_path):
    example = named(name)
    ids = example.records[0]["prompt_ids"]
    cli.record(example.model, "--prompt-ids", ids, "-n", 1, "--cache-dir", tmp_path)
    made = snapshots(small_model(f"release-2/{name}.jsonl"), ids)
    assert made == {path.name: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.full
@pytest.mark.parametrize("name", REAL)
def test_real_weights(name, smol):
    model = load(smol, quant_of(name))
    assert {record["model"] for record in records(name)} == {fingerprint(model)}
    if quant_of(name):  # float weights need 32 times as many fused steps, which takes minutes
        for record in records(name):
            check(model, record)


@pytest.mark.parametrize("row", FUNCTIONS, ids=lambda row: "-".join(row[:2]))
def test_function(row):
    first, step, count, total = (int(word, 0) for word in row[1:])
    x = (first + step * np.arange(count, dtype=np.uint32)).view(np.float32)
    values = {
        "exp": lambda: exp(x),
        "log": lambda: log(x),
        "tanh": lambda: tanh(x),
        "sin": lambda: sin_cos(x)[0],
        "cos": lambda: sin_cos(x)[1],
        "noise": lambda: noise([first << 32 | step], count)[0],
    }[row[0]]()
    assert (values.view(np.uint32) * np.arange(1, count + 1, dtype=np.uint64)).sum() == total


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("odd", "step"), [(1 + 2**-23, 2**-23), (2**-127 + 2**-149, 2**-149)])
def test_fma_rounds_once(odd, step, sign):
    """The product is a hair under half a step, so the sum stays. Rounded twice, it would go to even."""
    a = np.float32([sign * 2**-41 * (1 + 2**-23)])
    b = np.float32([2**40 * step * (1 - 2**-23)])
    c = np.float32([odd])
    assert np.float32(a.astype(np.float64) * b + c) != c
    assert fma(a, b, c) == c

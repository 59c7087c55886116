"""Input at each stated limit, just past it and far past it, where no other test goes.

Programs run under caps on memory and CPU time. Those are generous: they stop a runaway, and time nothing.
"""

import json
import resource
import struct
from pathlib import Path

import eadem
import pytest
from support import cli, tiny
from support.served import serve

MB = 1 << 20
CONTEXT = 8192
LETTER = tiny.TOKENS.index("a")
full = pytest.mark.full


def cap(pid=0, megabytes=2048):
    resource.prlimit(pid, resource.RLIMIT_AS, (megabytes * MB,) * 2)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (64 * MB,) * 2)
    resource.prlimit(pid, resource.RLIMIT_CPU, (30, 30))


def call(*args, status=0):
    """The last line on standard error."""
    done = cli.call(*args, preexec_fn=cap)
    assert done.returncode == status, done.stderr
    return done.stderr.decode().strip().rpartition("\n")[2]


def peak(server):
    return 1024 * int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.write_folder("llama-tied", tmp_path_factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=CONTEXT)
    return folder


@pytest.fixture
def server(model):
    with serve(model, "--max-body-mb", 1, "--cache-mb", 16) as running:
        cap(running.process.pid)
        yield running


@pytest.fixture(scope="module")
def engine(model):
    with eadem.Engine(model, threads=1, cache_bytes=16 * MB) as running:
        yield running


# ---- The command line ----


@pytest.mark.parametrize(
    ("flag", "most", "words"),
    [
        ("--chunk", 65536, "from 1 to 65536"),
        ("--parallel", 4096, "from 1 to 4096"),
        ("--context", CONTEXT, "limit is 8192"),
        ("--top-logprobs", 256, "at most 256"),
        ("--index", 2**32 - 2, "below 2^32 - 1"),
        ("--top-k", 2**32 - 2, "below 2^32 - 1"),
        ("--seed", 2**63 - 1, "below 2^63"),
    ],
)
def test_flags(model, flag, most, words):
    work = ("run", model, "-p", "a", "-n", 1, "--cache-mb", 16, flag)
    call(*work, most)
    assert words in call(*work, most + 1, status=2)
    assert "below 2^" in call(*work, 2**64, status=2)


def test_threads(model):
    for count in (1025, 2**31 - 1):
        assert "the most is 1024" in call("run", model, "-p", "a", "--threads", count, status=2)


@full
def test_samples(model, tmp_path):
    prompts = cli.write_lines(tmp_path / "prompts", [{"prompt": "a"}])
    work = ("rollout", model, prompts, "-o", tmp_path / "out", "-n", 1, "--cache-mb", 16, "--samples")
    call(*work, 4096)
    assert len((tmp_path / "out").read_bytes().splitlines()) == 4096
    for count in (4097, 2**63):
        assert "from 1 to 4096" in call(*work, count, status=2)


@pytest.mark.parametrize("command", [["verify"], ["rollout", "-o", "-"]], ids=["verify", "rollout"])
def test_a_line_that_nests_deeply(model, tmp_path, command):
    (tmp_path / "deep").write_text('{"a":' + "[" * 10**5 + "]" * 10**5 + "}")
    assert "nests too deep" in call(*command, model, tmp_path / "deep", "--cache-mb", 16, status=2)


@pytest.mark.parametrize(
    ("flags", "most"),
    [
        (["-p", "a", "--json-schema"], 4),
        (["-p", "a", "--chat-template-file"], 4),
        pytest.param(["-f"], 256, marks=full),
    ],
)
def test_a_file_with_no_end(model, flags, most):
    assert f"/dev/zero is larger than {most} MiB" in call("run", model, *flags, "/dev/zero", status=2)


def test_prompts_with_no_end_fill_no_disk(model):
    assert "not a JSON object" in call("rollout", model, "/dev/zero", "-o", "-", "--cache-mb", 16, status=2)


@full
def test_a_record_with_no_end(model, tmp_path):
    with (tmp_path / "records").open("wb") as file:
        file.write(b'{"text": "')
        file.truncate(1 << 40)
    done = cli.call("verify", model, tmp_path / "records", "--cache-mb", 16, preexec_fn=lambda: cap(0, 4096))
    assert done.returncode == 2 and b"longer than 1 GiB" in done.stderr


def test_a_far_too_long_file_is_judged_by_its_beginning(model, tmp_path):
    prompts = cli.write_lines(tmp_path / "prompts", [{"prompt": "€" * 10**5}])
    for work in (["run", model, "-f"], ["run", model, "--raw", "-f"], ["rollout", model, "-o", "-"]):
        assert "the prompt's first 13107" in call(*work, prompts, "--cache-mb", 16, status=2)


def test_white_space_that_a_template_trims_is_not_held_against_a_prompt(model, tmp_path):
    (tmp_path / "template").write_text("{{ messages[0].content | trim }}")
    flags = ("--chat-template-file", tmp_path / "template", "-n", 1, "--cache-mb", 16)
    for text in ("\n" * MB + "a", "a" + "\n" * MB):
        (tmp_path / "prompt").write_text(text)
        assert cli.record(model, "-f", tmp_path / "prompt", *flags)["prompt_ids"] == [LETTER]


def test_samples_that_may_each_fill_the_context(model, tmp_path):
    prompts = cli.write_lines(tmp_path / "prompts", [{"prompt": "a"}])
    work = ("rollout", model, prompts, "-o", "-", "--samples", 4096, "--top-logprobs", 20, "--cache-mb", 16)
    assert "4096 choices of up to 8192 tokens reserve" in call(*work, status=1)


# ---- Models' files ----


@pytest.mark.parametrize(
    ("key", "most", "step"),
    [("num_hidden_layers", 512, 1), ("head_dim", 512, 16), ("intermediate_size", 2**22, 1)],
)
def test_a_configuration(tmp_path, key, most, step):
    folder = tiny.write_folder("llama-tied", tmp_path)
    tiny.edit_json(folder / "config.json", **{key: most})
    assert "tensor" in call("info", folder, status=2)  # which the file has in another shape, or not at all
    for value in (most + step, 1000 * most):
        tiny.edit_json(folder / "config.json", **{key: value})
        assert str(most) in call("info", folder, status=2).partition("config.json")[2]


def test_a_safetensors_header(tmp_path):
    folder = tiny.write_folder("llama-tied", tmp_path)
    for size in (10**8 + 1, 2**63):
        with (folder / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", size) + b"{")
            file.truncate(200 * MB)
        assert "header" in call("info", folder, status=2)


# ---- Requests ----


def padded(size, prefix='{"type": "null", "title": "', suffix='"}'):
    return prefix + "x" * (size - len(prefix) - len(suffix)) + suffix


def tool(name):
    return {"tools": [{"type": "function", "function": {"name": name}}], "tool_format": "hermes"}


# The options for a size, the largest size, one far past it, and what a refusal says.
REQUESTS = {
    "prompt": (lambda n: {"prompt": [5] * n, "max_tokens": 0}, CONTEXT, 10**5, "the context holds 8192"),
    "stops": (lambda n: {"stop": [f"s{i}" for i in range(n)]}, 256, 25600, "at most 256"),
    "stop ids": (lambda n: {"stop_token_ids": [5] * n}, 256, 25600, "at most 256"),
    "stop": (lambda n: {"stop": "s" * n}, 1024, MB, "1 to 1024 bytes"),
    "schema": (lambda n: {"json_schema": padded(n)}, MB, 2 * MB, "more than 1048576 bytes"),
    "alternatives": (
        lambda n: {"json_schema": {"anyOf": [{"const": i} for i in range(n)]}},
        1024,
        10240,
        "1024 alternatives",
    ),
    "patterns": (
        lambda n: {"json_schema": {"anyOf": [{"type": "string", "pattern": f"^a{i}$"} for i in range(n)]}},
        32,
        1000,
        "32 patterns",
    ),
    "multiple": (lambda n: {"json_schema": {"const": 0, "multipleOf": n}}, 10**18 - 1, 2**62, "18 digits"),
    "pattern": (lambda n: {"regex": padded(n, "[", "]")}, 65536, MB, "more than 65536 bytes"),
    "groups": (lambda n: {"regex": "(" * n + "a" + ")" * n}, 64, 30000, "more than 64 deep"),
    "count": (lambda n: {"regex": f"(a{{{n}}})?"}, 100_000, 2**64, "100000"),
    "tool name": (lambda n: tool("t" * n), 64, 64000, "64"),
}


@full
@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(engine, name):
    options, most, far, words = REQUESTS[name]
    engine.generate({"prompt": "a", "max_tokens": 1} | options(most))
    for size in (most + 1, far):
        with pytest.raises(eadem.Error, match=words):
            engine.generate({"prompt": "a", "max_tokens": 1} | options(size))


def test_choices(engine):
    for count in (4097, 2**31 - 1):
        with pytest.raises(eadem.ArgumentError, match="from 1 to 4096"):
            engine.rollout(["a"], count)


def test_a_far_too_long_text_is_judged_by_its_beginning(engine):
    with pytest.raises(eadem.TooLongError, match=r"first 131072 bytes .* holds 8192"):
        engine.generate("the" * 10**6)
    assert len(engine.generate("<|endoftext|>" * CONTEXT, max_tokens=0).prompt_ids) == CONTEXT


@full
def test_the_size_of_a_text(engine):
    piece = "<|endoftext|>"
    text = (piece * (256 * MB // len(piece))).ljust(256 * MB)
    assert engine.tokenize(text)
    with pytest.raises(eadem.ArgumentError, match="the limit is 268435456"):
        engine.tokenize(text + " ")


# ---- The server ----


def test_a_mass_of_empty_objects_in_a_body(server):
    assert server.choice({"prompt": "a", "metadata": [{}] * 100_000})
    assert "too many small values" in server.refusal({"prompt": "a", "metadata": [{}] * 250_000})["message"]


@pytest.mark.parametrize(
    "arguments", [json.dumps({"a": [{}] * 240_000}), "[" * 65 + "]" * 65], ids=["wide", "deep"]
)
def test_arguments_past_the_limits_of_json_stay_text(server, arguments):
    calls = [{"function": {"name": "f", "arguments": arguments}}]
    ids = server.json("/tokenize", {"messages": [{"role": "assistant", "tool_calls": calls}]})["tokens"]
    assert arguments[:200] in server.json("/detokenize", {"tokens": ids[:400]})["prompt"]


@full
def test_the_text_of_ids(server):
    count, rest = divmod(MB, len(tiny.TOKENS[tiny.BOS_ID]))
    ids = [tiny.BOS_ID] * count + [LETTER] * rest
    assert len(server.json("/detokenize", {"tokens": ids})["content"]) == MB
    assert "larger than 1 MiB" in server.refusal({"tokens": [*ids, LETTER]}, "/detokenize")["message"]


@full
def test_the_settings_of_a_batch(server):
    around = len(json.dumps({"max_tokens": 0, "json_schema": {"title": ""}}, separators=(",", ":")))
    body = {"max_tokens": 0, "json_schema": {"title": "x" * (MB // 2 - around)}}
    assert len(server.choices(body | {"prompt": ["a"] * 64})) == 64
    for count in (65, 1024):
        assert "more than 32 MiB" in server.refusal(body | {"prompt": ["a"] * count})["message"]


def test_a_batch_keeps_only_the_usable_part_of_a_prediction(server):
    """A copy for each prompt would come to 200 MB."""
    prediction = {"type": "content", "content": "z" * 100_000}
    assert len(server.choices({"prompt": ["a"] * 512, "max_tokens": 1, "prediction": prediction})) == 512
    assert peak(server) < 100 * MB


@full
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_response_takes_memory_like_its_text(server, stream):
    """A tree of JSON values would take many times that."""
    body = {"prompt": [5] * 100, "n": 16, "echo": True, "logprobs": 20, "max_tokens": 0, "stream": stream}
    assert server.choices(body | {"n": 1})
    before = peak(server)
    size = len(server.request("/v1/completions", body).data)
    assert size > MB / 2 and peak(server) - before < 4 * size


@full
def test_stops_that_almost_match_hold_up_no_step(server):
    """Comparing each stop from each place in the held text would take minutes."""
    stops = [f"{i:03}".rjust(1024, "a") for i in range(256)]
    body = {"prompt": "a", "max_tokens": 3000, "logit_bias": {LETTER: 100}, "stop": stops}
    assert server.choice(body)["text"] == "a" * 3000

"""Downloads by name: against a mock hub, against huggingface_hub's view of the cache, and once for real."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.mock_hub import REPO, MockHub, blob_id, cut, refuse, stall
from support.paths import SMOL, driver

ARG, NOT_FOUND, FORMAT, UNSUPPORTED, IO, CANCELLED = 101, 102, 103, 104, 105, 109

WEIGHTS = "model.safetensors"
DATA = random.Random(1).randbytes(300_000)
TEXT_FILES = {
    name: json.dumps({"name": name}).encode()
    for name in [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "chat_template.jinja",
        "chat_template.json",
        "additional_chat_templates/tool use #1 é?.jinja",
    ]
}
MODEL = {**TEXT_FILES, WEIGHTS: DATA}
CLUTTER = {
    name: name.encode() for name in ["README.md", "pytorch_model.bin", "onnx/config.json", "vocab.json"]
}


def sharded(*shards):
    index = {"weight_map": {f"w{i}": shard for i, shard in enumerate(shards * 2)}}
    return {**TEXT_FILES, "model.safetensors.index.json": json.dumps(index).encode()}


def named(names):
    return {name: name.encode() for name in names.split()}


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if not p.is_dir()}


class Client:
    """The driver, in an environment that names nothing but the mock hub and an empty home."""

    def __init__(self, hub, home):
        self.hub = hub
        self.env = {"HF_ENDPOINT": hub.url, "HOME": str(home)}
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--org--model"
        self.blob = self.repo / "blobs" / blob_id(WEIGHTS, DATA)
        self.partial = self.blob.with_suffix(".incomplete")

    def start(self, name=REPO, *flags, **env):
        pipe = subprocess.PIPE
        command = [driver("drive_hub"), name, *flags]
        return subprocess.Popen(command, env=self.env | env, stdout=pipe, stderr=pipe, encoding="utf-8")

    def finish(self, process):
        try:
            out, self.message = process.communicate(timeout=60)
        finally:
            process.kill()
        self.lines = out.splitlines()
        return process.returncode

    def path(self, process):
        assert (self.finish(process), self.message) == (0, "")
        return Path(self.lines[-1].removeprefix("path "))

    def fetch(self, *args, **env):
        return self.path(self.start(*args, **env))

    def fetch_cached(self, *args, **env):
        self.hub.requests.clear()
        path = self.fetch(*args, **env)
        assert self.hub.requests == []
        assert len(self.lines) == 1, "nothing to report progress on"
        return path

    def fails(self, status, *args, **env):
        assert self.finish(self.start(*args, **env)) == status, self.message
        assert self.message.count("\n") == 1
        return self.message

    def waits(self):
        """The length of each wait that the last run saw through, in seconds."""
        reports = [line.split()[1:3] for line in self.lines if " waiting for " in line]
        return [int(total) for done, total in reports if done == total]

    def python(self, code, **env):
        """Runs huggingface_hub in a process of its own, since it reads the environment on import."""
        env = self.env | {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"} | env
        command = [sys.executable, "-c", f"import huggingface_hub as hf\n{code}"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()


def wait_for_weights(process):
    """Returns once the process reports some of the weights."""
    for line in process.stdout:
        if line.endswith(f" {WEIGHTS}\n") and int(line.split()[1]) > 0:
            return
    pytest.fail(f"ended early: {process.stderr.read()}")


@pytest.fixture
def hub():
    hub = MockHub()
    hub.publish(MODEL | CLUTTER)
    yield hub
    hub.close()


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path)


@pytest.fixture
def dead_endpoint():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


# What is fetched


def test_names(client):
    good = ["a/b", "Qwen/Qwen2.5-0.5B", "a_/_b:Q4_K_M", "a/b:dir/x.gguf", "a/" + "b" * 96]
    bad = ["", "a", "a/", "/b", "a/b/c", "./b", "../b", "a/..", "a--b/c", "a/b..c", "-a/b", "a/b.", "a/b:"]
    bad += ["a/b:c:d", "a/b c", "a/b:#", "é/b", "a/" + "b" * 97]
    assert client.finish(client.start("--is-name", *good, *bad)) == 0
    assert client.lines == ["yes"] * len(good) + ["no"] * len(bad)
    assert "org/repo:quant" in client.fails(ARG, "../b")


def test_fetches_what_is_needed_and_then_needs_no_network(client, hub):
    path = client.fetch()
    assert path == client.repo / "snapshots" / hub.main
    assert contents(path) == MODEL
    assert contents(client.repo / "blobs") == {blob_id(*item): item[1] for item in MODEL.items()}
    for name, data in MODEL.items():
        reports = [line.split()[1:3] for line in client.lines if line.split(" ", 3)[3:] == [name]]
        done = [int(done) for done, _ in reports]
        assert done == sorted(done) and done[-1] == len(data)
        assert {int(total) for _, total in reports} == {len(data)}
    hub.publish(MODEL | {WEIGHTS: b"newer"})
    assert client.fetch_cached() == path


def test_tokenizer_alone_is_not_taken_for_the_model(client, hub):
    assert contents(client.fetch(REPO, "--no-weights")) == TEXT_FILES
    client.fetch_cached(REPO, "--no-weights")
    message = client.fails(NOT_FOUND, HF_HUB_OFFLINE="1")
    assert WEIGHTS in message and "HF_HUB_OFFLINE" in message
    assert contents(client.fetch()) == MODEL
    assert {r.name for r in hub.requests} == {"info", "tree", WEIGHTS}


def test_shards_come_from_the_index(client, hub):
    files = sharded("a.safetensors", "sub/b.safetensors") | named("a.safetensors sub/b.safetensors")
    hub.publish(files | named("consolidated.safetensors"))
    path = client.fetch()
    assert contents(path) == files
    (path / "a.safetensors").resolve().unlink()
    assert "a.safetensors" in client.fails(NOT_FOUND, HF_HUB_OFFLINE="1")
    assert contents(client.fetch()) == files


def test_empty_and_identical_files(client, hub):
    files = MODEL | {"chat_template.jinja": b"", "chat_template.json": MODEL["config.json"]}
    hub.publish(files)
    assert contents(client.fetch()) == files


def test_all_files_come_from_one_commit(client, hub):
    def push_meanwhile(handler, body):
        hub.publish({name: b"newer" for name in MODEL})
        handler.send(200, body)

    hub.faults["info"] = [push_meanwhile]
    assert contents(client.fetch()) == MODEL


def test_an_update_takes_effect_only_when_whole(client, hub):
    old = client.fetch(REPO, "--no-weights")
    newer = MODEL | {"config.json": b"newer"}
    hub.publish(newer)
    hub.faults[WEIGHTS] = [stall(1000)]
    client.fails(CANCELLED, REPO, "--cancel-at", "1000")
    assert client.fetch_cached(REPO, "--no-weights") == old
    assert contents(client.fetch()) == newer
    assert {r.name for r in hub.requests} == {"info", "tree", WEIGHTS}


QUANTS = """m-Q4_0.gguf m-Q4_0_4_4.gguf m-BF16.gguf m.f16.gguf mmproj-m-F16.gguf m-mmproj-f32.gguf
    mtp-other-Q4_0.gguf m-Q4_K_M.gguf m-Q2_K.gguf m-UD-Q2_K.gguf m-UD-Q4_K_XL.gguf m_iq4_nl.gguf imatrix.gguf
    Q8_0/m-00002-of-00002.gguf Q8_0/m-00001-of-00002.gguf m-q5_0-00001-of-00002.gguf m-q5_0.gguf
    m-q5_0-00002-of-00002.gguf big-Q6_K.gguf small-Q6_K-imat.gguf"""


@pytest.mark.parametrize(
    ("files", "label", "want"),
    [
        (QUANTS, ":q4_0", "m-Q4_0.gguf"),
        (QUANTS, ":Q4_0_4_4", "m-Q4_0_4_4.gguf"),
        (QUANTS, ":F16", "m.f16.gguf"),
        (QUANTS, ":bf16", "m-BF16.gguf"),
        (QUANTS, ":IQ4_NL", "m_iq4_nl.gguf"),
        (QUANTS, ":Q2_K", "m-Q2_K.gguf"),
        (QUANTS, ":ud-q2_k", "m-UD-Q2_K.gguf"),
        (QUANTS, ":Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        (QUANTS, ":Q8_0", "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf"),
        (QUANTS, ":Q5_0", "m-q5_0.gguf"),
        (QUANTS, ":big-Q6_K", "big-Q6_K.gguf"),
        (QUANTS, ":small-Q6_K-imat.gguf", "small-Q6_K-imat.gguf"),
        (QUANTS, "", "m-Q4_K_M.gguf"),
        ("m-Q4_0.gguf m-Q8_0.gguf config.json", "", "m-Q8_0.gguf"),
        ("m-F16.gguf m-Q4_0.gguf", "", "m-Q4_0.gguf"),
        ("mmproj-Q8_0.gguf m.gguf m.imatrix.gguf", "", "m.gguf"),
        ("m-Q4_K_M.gguf mtp-m-BF16.gguf mtp-m-Q8_0.gguf", "", "m-Q4_K_M.gguf mtp-m-Q8_0.gguf"),
        ("m-Q8_0.gguf mtp-m-Q4_0.gguf mtp-m-Q8_0.gguf", "", "m-Q8_0.gguf mtp-m-Q8_0.gguf"),
        ("m-Q8_0.gguf model.safetensors", ":Q8_0", "m-Q8_0.gguf"),
    ],
    ids=lambda value: "many" if value is QUANTS else None,
)
def test_gguf_choice(client, hub, files, label, want):
    hub.publish(named(files))
    snapshot = client.repo / "snapshots" / hub.main
    assert client.fetch(REPO + label) == snapshot / want.split()[0]
    assert contents(snapshot) == named(want)
    assert client.fetch_cached(REPO + label) == snapshot / want.split()[0]


def test_vocabulary_needs_only_the_first_split(client, hub):
    hub.publish(named(QUANTS))
    first = client.fetch(REPO + ":Q8_0", "--no-weights")
    assert list(first.parent.iterdir()) == [first]
    assert "00002-of" in client.fails(NOT_FOUND, REPO + ":Q8_0", HF_HUB_OFFLINE="1")


def test_safetensors_come_before_gguf(client, hub):
    hub.publish(MODEL | named("m-Q4_K_M.gguf"))
    assert contents(client.fetch()) == MODEL


ALL_LABELS = (
    "Q4_0, Q4_0_4_4, BF16, f16, Q4_K_M, Q2_K, UD-Q2_K, UD-Q4_K_XL, iq4_nl, Q8_0, q5_0, big-Q6_K, small"
)


@pytest.mark.parametrize(
    ("files", "label", "status", "words"),
    [
        (named(QUANTS), ":Q4", NOT_FOUND, f"labelled Q4; after a colon, name one of: {ALL_LABELS}"),
        (named(QUANTS), ":F32", NOT_FOUND, "no GGUF file is labelled F32"),
        (named(QUANTS), ":Q6_K", NOT_FOUND, "one of: big-Q6_K, small-Q6_K-imat\n"),
        (named("m-BF16.gguf m-Q4_0_4_4.gguf"), "", NOT_FOUND, "one of: BF16, Q4_0_4_4\n"),
        (named("m-BF16.gguf"), ":F16", NOT_FOUND, "one of: BF16\n"),
        ({f"m-Q2_{i}.gguf": b"x" for i in range(99)}, "", NOT_FOUND, ", ...\n"),
        (named("m-Q8_0-00001-of-00002.gguf"), "", NOT_FOUND, "lacks m-Q8_0-00002-of-00002.gguf"),
        (MODEL, ":Q8_0", NOT_FOUND, "the option 'quant' to q8_0"),
        (TEXT_FILES | CLUTTER, "", UNSUPPORTED, "neither model.safetensors nor a GGUF"),
        (named("config.json model.safetensors"), "", NOT_FOUND, "lacks tokenizer.json"),
        (sharded("gone.safetensors"), "", NOT_FOUND, "lacks gone.safetensors"),
        (sharded(), "", FORMAT, "weight_map"),
        (sharded(7), "", FORMAT, "weight_map"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_unsuitable_repository(client, hub, files, label, status, words):
    hub.publish(files)
    assert words in client.fails(status, REPO + label)
    assert not any(r.at_cdn for r in hub.requests), "no weights are fetched in vain"


# The cache, shared with huggingface_hub


def test_huggingface_hub_finds_our_download_offline(client, hub):
    path = client.fetch()
    code = f"""
print(hf.snapshot_download({REPO!r}, ignore_patterns={list(CLUTTER)!r}))
print(hf.hf_hub_download({REPO!r}, {WEIGHTS!r}))
cache = hf.scan_cache_dir()
print(cache.warnings, cache.size_on_disk)"""
    size = sum(map(len, MODEL.values()))
    assert client.python(code, HF_HUB_OFFLINE="1") == [str(path), str(path / WEIGHTS), f"[] {size}"]


def test_we_use_the_download_of_huggingface_hub(client, hub):
    [theirs] = client.python(f"print(hf.snapshot_download({REPO!r}))")
    assert client.fetch_cached() == Path(theirs)
    listing = client.repo / "trees" / f"{hub.main}.json"
    their_listing = json.loads(listing.read_text())
    shutil.rmtree(client.repo)
    client.fetch()
    assert json.loads(listing.read_text()) == their_listing


OPTIONAL = [
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
]


def fetch_one_by_one(client, names):
    """As transformers does, which leaves no listing and notes each file that it asked for in vain."""
    client.python(f"""
import contextlib
from huggingface_hub.errors import EntryNotFoundError
for name in {names!r}:
    with contextlib.suppress(EntryNotFoundError):
        hf.hf_hub_download({REPO!r}, name)""")
    shutil.rmtree(client.repo / "trees", ignore_errors=True)


def test_snapshot_without_a_listing(client, hub, dead_endpoint):
    needed = ["config.json", "tokenizer.json", WEIGHTS, *OPTIONAL]
    fetch_one_by_one(client, needed)
    path = client.fetch_cached(HF_HUB_OFFLINE="1")
    assert client.fetch(HF_ENDPOINT=dead_endpoint) == path
    for name in needed:
        (path / name).rename(path / "aside")
        offline = client.fails(NOT_FOUND, HF_HUB_OFFLINE="1")
        unreachable = client.fails(IO, HF_ENDPOINT=dead_endpoint)
        if name in OPTIONAL:
            assert f"lacks {name}" in offline and f"lacks {name}" in unreachable
        (path / "aside").rename(path / name)
    assert contents(client.fetch()) == MODEL
    assert hub.ranges(WEIGHTS) == []


def test_files_that_are_known_to_be_absent(client, hub):
    files = {name: MODEL[name] for name in ["config.json", "tokenizer.json", WEIGHTS]}
    hub.publish(files)
    fetch_one_by_one(client, [*files, *OPTIONAL])
    path = client.fetch_cached(HF_HUB_OFFLINE="1")
    assert contents(path) == files
    (path / "config.json").write_text('{"text_config": {}}')  # such a model may keep its template elsewhere
    assert "lacks chat_template.json" in client.fails(NOT_FOUND, HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("listed", [True, False])
def test_snapshot_made_with_patterns(client, hub, listed):
    patterns = ["config.json", "tokenizer*", "special*", "*.safetensors"]
    client.python(f"hf.snapshot_download({REPO!r}, allow_patterns={patterns!r})")
    if not listed:
        shutil.rmtree(client.repo / "trees")
    assert "lacks generation_config.json" in client.fails(NOT_FOUND, HF_HUB_OFFLINE="1")
    hub.faults["tree"] = [refuse(503)]
    assert contents(client.fetch()) == MODEL


def test_a_listing_that_cannot_be_saved_leaves_what_is_absent(client, hub):
    files = {name: MODEL[name] for name in ["config.json", "tokenizer.json", WEIGHTS]}
    hub.publish(files | CLUTTER)
    hub.edit_entry = lambda entry: entry | {"oid": "*"} if entry["path"] == "README.md" else entry
    path = client.fetch()
    assert not (client.repo / "trees").exists()
    assert client.fetch_cached(HF_HUB_OFFLINE="1") == path


def test_whole_snapshot_without_a_listing_is_not_updated(client, hub):
    path = client.fetch()
    (client.repo / "trees" / f"{hub.main}.json").write_text("{")
    hub.publish(MODEL | {WEIGHTS: b"newer"})
    assert client.fetch() == path
    assert client.fetch_cached() == path


def test_labelled_gguf_needs_no_listing(client, hub):
    hub.publish(named(QUANTS))
    path = client.fetch(REPO + ":Q8_0")
    shutil.rmtree(client.repo / "trees")
    assert client.fetch_cached(REPO + ":Q8_0") == path
    assert client.fetch().name == "m-Q4_K_M.gguf"


def test_snapshot_of_plain_files(client):
    """As on a file system without links."""
    path = client.fetch()
    for name in MODEL:
        (path / name).resolve().replace(path / name)
    assert client.fetch_cached() == path


@pytest.mark.parametrize("damage", ["short blob", "no blob", "no link", "short copy", "bad ref"])
def test_damage_is_repaired(client, damage):
    link = client.fetch() / WEIGHTS
    if damage == "short blob":
        client.blob.write_bytes(DATA[:9])
    elif damage == "bad ref":
        (client.repo / "refs/main").write_text("../..")
    else:
        (client.blob if damage == "no blob" else link).unlink()
    if damage == "short copy":
        link.write_bytes(DATA[:9])
    assert contents(client.fetch()) == MODEL
    client.fetch_cached()


def test_cache_location(client, tmp_path):
    env = {"HF_HUB_CACHE": ""}
    for variable, value, want in [
        ("XDG_CACHE_HOME", f"{tmp_path}/a", "a/huggingface/hub"),
        ("HF_HOME", "~/b", "b/hub"),
        ("HUGGINGFACE_HUB_CACHE", f"{tmp_path}/c/", "c"),
        ("HF_HUB_CACHE", f"{tmp_path}/d e", "d e"),
    ]:
        env[variable] = value
        assert client.fetch(**env).parents[2] == tmp_path / want


# Tokens


def test_token_sources(client, hub, tmp_path):
    def sent(**env):
        shutil.rmtree(client.repo, ignore_errors=True)
        hub.requests.clear()
        client.fetch(**env)
        [header] = {r.authorization for r in hub.requests if not r.at_cdn}
        return header

    assert sent() is None
    (client.cache.parent / "token").write_text("")
    assert sent() is None
    (client.cache.parent / "token").write_text("stored\n")
    assert sent() == "Bearer stored"
    (tmp_path / "other").write_bytes(b"\xef\xbb\xbfother\r\n")
    env = {"HF_TOKEN_PATH": str(tmp_path / "other")}
    assert sent(**env) == "Bearer other"
    assert sent(**env, HUGGING_FACE_HUB_TOKEN="old") == "Bearer old"
    assert sent(**env, HUGGING_FACE_HUB_TOKEN="old", HF_TOKEN=" new ") == "Bearer new"
    assert sent(HF_TOKEN="new", HF_HUB_DISABLE_IMPLICIT_TOKEN="yes") is None


def test_token_stays_with_the_hub(client, hub):
    hub.pages_url = hub.cdn_url
    assert contents(client.fetch(HF_TOKEN="secret")) == MODEL
    elsewhere = {(r.name, r.authorization) for r in hub.requests if r.at_cdn}
    assert elsewhere == {("tree", None), (WEIGHTS, None)}


def test_an_expired_token_is_no_bar_to_a_public_repository(client, hub):
    hub.expired_token = "secret"
    assert contents(client.fetch(HF_TOKEN="secret")) == MODEL
    assert [r.authorization for r in hub.requests if r.authorization] == ["Bearer secret"]
    assert client.waits() == []


@pytest.mark.parametrize(
    ("name", "fault"), [("info", refuse(401)), ("config.json", refuse(401, {"X-Error-Code": "GatedRepo"}))]
)
def test_an_expired_token_is_blamed_where_one_is_needed(client, hub, name, fault):
    hub.expired_token = "secret"
    hub.faults[name] = [fault]
    message = client.fails(ARG, HF_TOKEN="secret")
    assert "rejects the token in HF_TOKEN" in message and "secret" not in message


# Faults that pass


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([cut(1000)] * 6, [1000, 2000, 3000, 4000, 5000, 6000]),
        ([cut(1000, {"Content-Length": None})], [1000]),
        ([cut(1000), lambda handler, body: handler.send(200, body)], [1000]),
        ([cut(1000), refuse(416)], [1000, 0]),
        ([cut(1000), refuse(206, {"Content-Range": "bytes 7-9/300000"}, b"xyz")], [1000, 0]),
        ([cut(1000), refuse(503, text=b"busy")], [1000, 1000]),
        ([refuse(429, {"Retry-After": 1})], [0]),
        ([stall(1000)], [1000]),
    ],
    ids=["cuts", "silent cut", "range ignored", "range refused", "wrong range", "busy", "limited", "stall"],
)
def test_download_recovers(client, hub, faults, ranges):
    hub.faults[WEIGHTS] = list(faults)
    assert contents(client.fetch(HF_HUB_DOWNLOAD_TIMEOUT="2")) == MODEL
    assert hub.ranges(WEIGHTS) == [None] + [f"bytes={start}-" if start else None for start in ranges]


@pytest.mark.parametrize("name", ["info", "tree", "config.json", WEIGHTS])
@pytest.mark.parametrize(
    ("faults", "waits"),
    [
        ([refuse(503)] * 5, [1, 2, 4, 8, 8]),
        ([refuse(429, {"Retry-After": 30}), refuse(429)], [31, 2]),
        ([refuse(429, {"RateLimit": '"api";r=0;t=12', "Retry-After": 3})], [13]),
        ([refuse(429, {"RateLimit": '"api";r=7;t=200'})], [1]),
    ],
    ids=["busy", "retry-after", "limit reached", "limit not reached"],
)
def test_waits_are_those_of_huggingface_hub(client, hub, name, faults, waits):
    hub.faults[name] = list(faults)
    assert contents(client.fetch()) == MODEL
    assert client.waits() == waits


def test_huggingface_hub_still_waits_so(client, hub):
    hub.faults["info"] = [refuse(503)] * 4 + [refuse(429, {"RateLimit": '"api";r=0;t=12', "Retry-After": 3})]
    code = f"""
import time
from huggingface_hub.utils import http_backoff
time.sleep = lambda seconds: print(int(seconds))
http_backoff("GET", "{hub.url}/api/models/{REPO}").raise_for_status()"""
    assert client.python(code) == ["1", "2", "4", "8", "13"]


def test_a_wait_can_be_stopped(client, hub):
    hub.faults["info"] = [refuse(429, {"Retry-After": 10**30})]
    client.fails(CANCELLED, REPO, "--cancel-at", "2")
    assert client.lines[-1].endswith("after HTTP 429") and len(hub.requests) == 1


def test_listing_recovers(client, hub):
    hub.faults["info"] = [refuse(502)]
    hub.faults["tree"] = [cut(20)]
    assert contents(client.fetch()) == MODEL


def test_resumes_after_a_kill(client, hub):
    hub.faults[WEIGHTS] = [stall(1000)]
    process = client.start()
    wait_for_weights(process)
    process.kill()
    client.finish(process)
    assert not client.blob.exists()
    assert contents(client.fetch()) == MODEL
    assert hub.ranges(WEIGHTS) == [None, "bytes=1000-"]


def test_resumes_after_cancelling(client, hub):
    hub.faults[WEIGHTS] = [stall(1000)]
    client.fails(CANCELLED, REPO, "--cancel-at", "1000")
    assert contents(client.fetch()) == MODEL
    assert hub.ranges(WEIGHTS) == [None, "bytes=1000-"]


@pytest.mark.parametrize(
    ("kept", "ranges"),
    [(DATA, []), (b"junk", ["bytes=4-", None]), (DATA + b"more", [None])],
    ids=["all", "wrong", "too long"],
)
def test_bytes_kept_from_before(client, hub, kept, ranges):
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(kept)
    assert contents(client.fetch()) == MODEL
    assert hub.ranges(WEIGHTS) == ranges
    assert not client.partial.exists()


def test_two_processes_download_once(client, hub):
    hub.faults[WEIGHTS] = [stall(1000)]
    processes = [client.start(HF_HUB_DOWNLOAD_TIMEOUT="60") for _ in range(2)]
    for process in processes:
        wait_for_weights(process)
    hub.release.set()
    assert [contents(client.path(process)) for process in processes] == [MODEL, MODEL]
    assert [hub.ranges(name) for name in MODEL] == [[None]] * len(MODEL)


def test_waits_for_the_lock_of_huggingface_hub(client, hub):
    from huggingface_hub.utils import WeakFileLock

    lock = client.cache / ".locks" / client.repo.name / f"{client.blob.name}.lock"
    lock.parent.mkdir(parents=True)
    client.partial.parent.mkdir(parents=True)
    client.partial.write_bytes(DATA[:1000])
    with WeakFileLock(lock):
        process = client.start()
        wait_for_weights(process)
        client.blob.write_bytes(DATA)
    assert contents(client.path(process)) == MODEL
    assert hub.ranges(WEIGHTS) == []


# Faults that do not

GATED = {"X-Error-Code": "GatedRepo"}
TEXT = {"Content-Type": "text/plain"}


@pytest.mark.parametrize(
    ("name", "fault", "token", "status", "words"),
    [
        ("config.json", refuse(401, GATED), "", NOT_FOUND, "org/model, then set HF_TOKEN"),
        ("config.json", refuse(403, GATED), "secret", NOT_FOUND, "gated; accept its terms"),
        ("info", refuse(401), "", NOT_FOUND, "no such repository"),
        ("info", refuse(404, {"X-Error-Code": "RepoNotFound"}), "secret", NOT_FOUND, "no such repository"),
        ("info", refuse(403, TEXT, b"not \x1bhere\nmore"), "", NOT_FOUND, "(not ?here); check the name"),
        ("info", refuse(200, text=b"<html>Sign in</html>"), "", IO, "does not answer like a model hub"),
        ("tree", refuse(200, text=b"{}"), "", IO, "does not answer like a model hub"),
        ("info", refuse(200, text=b'{"sha": "../.."}'), "", FORMAT, "no valid commit"),
        (WEIGHTS, refuse(401), "secret", IO, "file server answered HTTP 401"),
    ],
)
def test_refusal_is_explained_and_not_retried(client, hub, name, fault, token, status, words):
    hub.faults[name] = [fault]
    message = client.fails(status, HF_TOKEN=token)
    assert message.startswith(f"{REPO}: ") and words in message and "secret" not in message


def test_gated_repository_hides_its_checksums(client, hub):
    hub.edit_entry = lambda e: e | {"lfs": e["lfs"] | {"oid": "*" * 64}} if "lfs" in e else e
    assert "gated" in client.fails(NOT_FOUND)
    client.fetch(REPO, "--no-weights")
    assert not (client.repo / "trees").exists()


@pytest.mark.parametrize(("code", "words"), [(503, "HTTP 503"), (429, "set HF_TOKEN for a higher limit")])
def test_retries_end(client, hub, code, words):
    hub.faults["info"] = [refuse(code)] * 9
    assert words in client.fails(IO)
    assert len(hub.requests) == 6


def test_redirects_are_bounded(client, hub, tmp_path):
    hub.faults["info"] = [refuse(302, {"Location": f"/api/models/{REPO}"})] * 11
    assert "redirects without end" in client.fails(IO)
    (tmp_path / "local").write_bytes(DATA)
    hub.faults[WEIGHTS] = [refuse(302, {"Location": (tmp_path / "local").as_uri()})]
    assert "not HTTPS" in client.fails(IO)


def test_no_network(client, dead_endpoint):
    message = client.fails(IO, HF_ENDPOINT=dead_endpoint.replace("//", "//me:secret@"))
    assert "cannot reach 127.0.0.1" in message and "secret" not in message


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ({"HF_HUB_OFFLINE": "1"}, NOT_FOUND, "HF_HUB_OFFLINE is set"),
        ({"TRANSFORMERS_OFFLINE": "True"}, NOT_FOUND, "TRANSFORMERS_OFFLINE is set"),
        ({"HF_ENDPOINT": "127.0.0.1"}, ARG, "HF_ENDPOINT must be a URL"),
        ({"HF_TOKEN": "a\r\nX-More: b"}, ARG, "HF_TOKEN holds more than a token"),
        ({"HF_HUB_ETAG_TIMEOUT": "soon"}, ARG, "whole number of seconds"),
        ({"HOME": ""}, ARG, "set HF_HOME"),
    ],
)
def test_settings_that_forbid_a_download(client, hub, env, status, words):
    assert words in client.fails(status, **env)
    assert hub.requests == []


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
@pytest.mark.parametrize(
    "spoil", [lambda body: body[::-1], lambda body: body + b"!"], ids=["changed", "longer"]
)
def test_wrong_checksum(client, hub, name, spoil):
    hub.faults[name] = [lambda handler, body: handler.send(200, spoil(body))]
    assert f"{name} arrived with a wrong checksum" in client.fails(FORMAT)
    assert not list(client.repo.glob(f"blobs/{blob_id(name, MODEL[name])}*"))
    assert not os.path.lexists(client.repo / "snapshots" / hub.main / name)
    assert contents(client.fetch()) == MODEL


@pytest.mark.parametrize("folder", ["../..", "/tmp", "a//b", "a/./b", "a\\b", "a\x1b[2J", "a\x9b"])
def test_unsafe_names_are_refused(client, hub, folder):
    shard = f"{folder}/m.safetensors"
    for files in [
        {f"{folder}/m.gguf": b"x"},
        MODEL | {f"additional_chat_templates/{folder}/t.jinja": b"x"},
        sharded(shard) | {shard: b"x"},
    ]:
        hub.publish(files)
        assert "unsafe name" in client.fails(FORMAT)
    assert not any(folder in r.name for r in hub.requests)


@pytest.mark.parametrize("field", [{"oid": "../" * 13 + "x"}, {"oid": None}, {"size": -1}, {"path": 1}])
def test_bad_entries_are_refused(client, hub, field):
    hub.edit_entry = lambda entry: entry | field
    client.fails(FORMAT)
    assert {r.kind for r in hub.requests} == {"api"}


def test_space_is_checked_first(client, hub):
    hub.edit_entry = lambda entry: entry | {"size": 9 * 10**15} if entry["path"] == WEIGHTS else entry
    assert "the disk is too full: the download needs 9000000000 MB" in client.fails(IO)
    assert {r.kind for r in hub.requests} == {"api"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_disk_fills_up(client):
    client.partial.parent.mkdir(parents=True)
    client.partial.symlink_to("/dev/full")
    assert "the disk is full" in client.fails(IO)


def test_cache_cannot_be_written(client, tmp_path):
    (tmp_path / "file").touch()
    assert "a folder that you can write to" in client.fails(IO, HF_HOME=str(tmp_path / "file"))


def test_real_hub(smol, tmp_path):
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        pytest.skip("HF_HUB_OFFLINE is set")
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    command = [driver("drive_hub"), SMOL, "--no-weights"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    names = ["config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"]
    want = {f"{name}.json": (smol / f"{name}.json").read_bytes() for name in names}
    assert contents(done.stdout.splitlines()[-1].removeprefix("path ")) == want

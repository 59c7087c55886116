"""Each allocation and each file operation of the library fails in turn. The result is the undisturbed one, or
an error names the cause; nothing leaks, and nothing stored is lost."""

import json
import os
import shutil

import pytest
from support import cli, conformance, faults, tiny, tiny_embedders
from support.faults import IO, NOMEM, NONE, OK
from support.mock_hub import REPO, MockHub, blob_id
from tokenizers import Tokenizer

pytestmark = faults.needs_glibc
sweep = faults.sweep

LONG_TOKEN = "a token that outgrows the room for its text"
LONG_ID = len(tiny.TOKENS)
TEMPLATE = (
    "{{ bos_token }}{{ pad_token }}{{ greeting }}{{ tools | tojson }}{# </think> #}{% for m in messages %}"
    "{% for call in m.tool_calls or [] %}"
    '{"name": "{{ call.function.name }}", "parameters": {{ call.function.arguments | tojson }}}'
    "{% endfor %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
)


def write_folder(folder, name="mistral-window", shards=1):
    """Each optional file changes the model, so that passing over one shows."""
    tiny.write_folder(name, folder, "BF16", shards)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tiny.edit_json(folder / "special_tokens_map.json", pad_token="<|im_start|>")
    tiny.edit_json(
        folder / "generation_config.json", do_sample=True, temperature=0.6, eos_token_id=[7, tiny.EOS_ID]
    )
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("model"))


def checker(run, before=lambda: None, after=lambda fault, outcome: None):
    """An attempt for `sweep`, which compares with an undisturbed run."""
    for _ in range(2):  # the C library keeps what its first calls take
        before()
        wanted = run(NONE)
    assert (wanted.status, wanted.leaked, wanted.log) == (OK, False, ""), wanted

    def attempt(fault):
        before()
        got = run(fault)
        assert not got.leaked, got
        if got.status != OK:
            assert got.failed and fault.kind not in ("short", "signal"), got
            assert got.status == (NOMEM if fault.kind == "memory" else IO) and fault.is_named_in(
                got.message
            ), got
        else:
            assert got.result == wanted.result, got
        assert all(map(fault.is_named_in, got.log.split("~")[:-1])), got
        after(fault, got)
        return got.failed

    attempt.wanted = wanted
    return attempt


# ---- Loading ----


@pytest.mark.parametrize(
    "form",
    [
        "folder",
        "shards",
        "q8_0",
        "text_only",
        "own template",
        "gguf",
        "gguf parts",
        "encoder",
        "mxfp4",
        "latent",
    ],
)
def test_loading(form, folder, tmp_path, sweep):
    words = {
        "folder": lambda: [folder],
        "shards": lambda: [write_folder(tmp_path, "gpt2", shards=2)],
        "q8_0": lambda: [tiny.write_gguf("llama-tied", tmp_path / "m.gguf", "BF16"), "q8_0"],
        "text_only": lambda: [folder, "text_only"],
        "own template": lambda: [tiny.write_gguf("llama-tied", tmp_path / "m.gguf", "Q8_0"), TEMPLATE],
        "gguf": lambda: [tiny.write_gguf("llama-tied", tmp_path / "m.gguf", "Q4_0")],
        "gguf parts": lambda: [tiny.write_gguf("llama-tied", tmp_path / "m.gguf", "Q4_0", shards=2)],
        "mxfp4": lambda: [conformance.named("deepseek4").model],
        "latent": lambda: [conformance.named("deepseek3").model],
        "encoder": lambda: [tiny_embedders.write("bert-mean", tmp_path)],
    }[form]()
    reaches = "malloc, lstat, open, fstat, close" + ", mmap, pread" * (form != "text_only")
    with faults.library("load", *words) as run:
        thin = 1 if form == "text_only" else 3
        sweep(
            checker(run),
            reaches + ", pthread_create" * (form == "q8_0"),
            memory=61 * thin,
            file=thin * 2 - 1,
            short=29,
            signal=29,
        )


@pytest.mark.parametrize("source", ["memory", "path"])
def test_an_update_that_fails_leaves_the_model_as_it_was(source, folder, tmp_path, sweep):
    with tiny.edited_weights(tiny.write_folder("mistral-window", tmp_path)) as tensors:
        tensors["model.norm.weight"] *= 2
    with faults.library("update", folder, tmp_path, source) as run:
        sweep(checker(run), "mmap", memory=1 if source == "memory" else 61, file=5, short=17, signal=17)


# ---- Requests ----


def test_text_and_chats(folder, sweep):
    with faults.library("text", folder) as run:
        sweep(checker(run), "malloc")


NUMBER = {"type": "integer", "minimum": 0, "maximum": 99}
SCHEMA = {"properties": {"a key of more than 16 bytes": NUMBER}, "required": ["a key of more than 16 bytes"]}
TOOLS = [{"type": "function", "function": {"name": "move", "parameters": SCHEMA}}]
SETTINGS = {
    "laden": {"stop": ["never", "<|im_start|>"], "stop_token_ids": [9], "logit_bias": {"5": 3, "2": -100}}
    | {"repetition_penalty": 1.2, "frequency_penalty": 0.1, "top_k": 9, "min_tokens": 2},
    "schema": {"json_schema": SCHEMA | {"type": "object"}},
    "regex": {"regex": r"[a-f]{2}the \d+"},
    "choice": {"choice": ["the thing", "another"]},
    "tools": {"tools": TOOLS, "tool_choice": "required"},
}


@pytest.mark.parametrize("name", [*SETTINGS, "draft"])
def test_a_request_from_its_settings_to_its_records(name, folder, sweep):
    settings = {"seed": 1, "max_tokens": 4} | SETTINGS.get(name, {})
    with faults.library("reply", folder, json.dumps(settings), name) as run:
        attempt = checker(run)

        def served_again(fault, got):
            assert got.result in ("", attempt.wanted.result), got

        reaches = "pthread_create" + ", malloc (background)" * (name != "draft")
        sweep(checker(run, after=served_again), reaches, memory=23, file=17, short=17, signal=17)


@pytest.mark.parametrize("start", ["first", "second"])
def test_experts_on_disk(start, tmp_path, sweep, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def before():
        if start == "first":
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)

    with faults.library("experts", conformance.named("qwen2moe").model, 24_000) as run:
        attempt = checker(run, before)
        sweep(attempt, "pread (background)", memory=37, file=5, short=29, signal=29)


def test_a_text_that_outgrows_its_room(tmp_path, sweep):
    tokenizer = Tokenizer.from_file(str(tiny.write_folder("qwen2", tmp_path, "BF16") / "tokenizer.json"))
    tokenizer.add_tokens([LONG_TOKEN])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    settings = {"seed": 1, "max_tokens": 48, "logit_bias": {LONG_ID: 100}}
    with faults.library("reply", tmp_path, json.dumps(settings)) as run:
        attempt = checker(run)
        assert LONG_TOKEN * 48 in attempt.wanted.result
        sweep(attempt, "malloc (background)", memory=11, file=17, short=17, signal=17)


def test_verifying(folder, sweep):
    flags = (
        "--prompt-ids",
        "[40,41]",
        "-n",
        3,
        "--seed",
        1,
        "--logprobs",
        "--top-logprobs",
        1,
        "--stop",
        "never",
    )
    with faults.library("verify", folder, json.dumps(cli.record(folder, *flags))) as run:
        sweep(checker(run), "malloc", memory=23, file=17, short=17, signal=17)


# ---- Snapshots ----


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()
    }


def refill(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    for age, (name, data) in enumerate(files.items()):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        os.utime(folder / name, (age, age))


@pytest.mark.parametrize("case", ["store", "restore", "evict"])
def test_snapshots(case, folder, tmp_path, sweep):
    place, budget = tmp_path / "new" / "snapshots", 40_000  # two of them fit
    made = []
    for first_id in (40, 50):
        with faults.library("snapshots", folder, place, budget, first_id) as run:
            run(NONE)
        made.append(contents(place))
        refill(place, {})
    ours, others = made
    assert len(ours) == len(others) == 2
    start = {"store": {}, "restore": ours, "evict": others}[case]

    def check(fault, got):
        found = contents(place)
        whole = {name: data for name, data in found.items() if name.endswith(".snapshot")}
        assert whole.items() <= (ours | start).items(), got
        assert found == whole or (fault.kind, fault.span) == ("file", "lasting"), got  # then unlink fails too
        assert sum(map(len, whole.values())) <= budget, got
        if case == "restore" or not got.failed or fault.kind in ("short", "signal"):
            assert whole == ours, got
        if case == "store" and got.status == OK and whole != ours:
            assert got.log, got

    reaches = {"store": "mkdir, write, renameat", "restore": "pread, utimensat", "evict": "readdir, unlinkat"}
    with faults.library("snapshots", folder, place, budget, 40) as run:
        attempt = checker(run, lambda: refill(place, start), check)
        sweep(attempt, reaches[case], memory=17, file=3, short=17, signal=17, torn=3)


def test_a_snapshot_survives_a_rewrite_that_fails(folder, tmp_path):
    """Scoring a prompt computes its pages again, and so writes them again."""
    place, log = tmp_path / "snapshots", tmp_path / "log"
    words = (
        "run",
        folder,
        "--prompt-ids",
        tiny.sequence("kept", 70),
        "-n",
        1,
        "--cache-dir",
        place,
        "--json",
    )
    cli.output(*words)
    stored = contents(place)
    got = faults.command(faults.Fault("torn", 0, "lasting"), log, *words, "--prompt-logprobs")
    assert "it was not stored" in got.message
    assert len(stored) == 1 and contents(place) == stored


# ---- The hub ----


@pytest.fixture
def hub():
    hub = MockHub()
    yield hub
    hub.close()


def hub_env(hub, home, **more):
    return {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), **more}


@pytest.mark.parametrize("case", ["listed", "unlisted", "unlisted gguf"])
def test_loading_a_name_from_the_cache(case, folder, hub, tmp_path, sweep):
    """The hub has moved on, and a fault must not move the name."""
    gguf = {f"m-{kind}.gguf": kind.encode() for kind in ("Q4_K_M", "Q8_0")}
    commit = hub.publish(gguf if "gguf" in case else contents(folder))
    repo = tmp_path / "hub" / "models--org--model"
    with faults.library("fetch", REPO, env=hub_env(hub, tmp_path)) as run:
        assert run(NONE).status == OK
    if "gguf" in case:
        (repo / "snapshots" / commit / "m-Q8_0.gguf").write_bytes(gguf["m-Q8_0.gguf"])
    if case != "listed":
        shutil.rmtree(repo / "trees")
    hub.publish({"other-Q4_K_M.gguf": b"newer"})
    hub.requests.clear()
    stored = contents(repo)
    env = hub_env(hub, tmp_path, HF_HUB_OFFLINE="0" if case == "listed" else "1")
    with faults.library("load" if case == "listed" else "fetch", REPO, env=env) as run:
        sweep(
            checker(run),
            "stat" if case == "listed" else "readdir",
            memory=181,
            file=7 if case == "listed" else 1,
            short=29,
            signal=29,
        )
    assert not hub.requests and contents(repo) == stored


@pytest.mark.parametrize("case", ["fresh", "resumed"])
def test_downloading(case, hub, tmp_path, sweep):
    weights = bytes(range(256)) * 20
    files = {"config.json": b"{}", "tokenizer.json": b"{ }", "model.safetensors": weights}
    commit = hub.publish(files)
    repo = tmp_path / "hub" / "models--org--model"
    partial = repo / "blobs" / f"{blob_id('model.safetensors', weights)}.incomplete"
    blobs = {blob_id(name, data): data for name, data in files.items()}
    (tmp_path / "token").write_text("hf_for_the_mock")

    def start():
        shutil.rmtree(tmp_path / "hub", ignore_errors=True)
        hub.requests.clear()
        if case == "resumed":
            partial.parent.mkdir(parents=True)
            partial.write_bytes(weights[:1000])

    def check(fault, got):
        assert all(r.authorization or r.at_cdn for r in hub.requests), got
        kept = {name: data for name, data in contents(repo / "blobs").items() if name in blobs}
        assert kept.items() <= blobs.items(), got
        assert contents(repo / "snapshots" / commit).items() <= files.items(), got
        if case == "resumed" and partial.stem not in kept and got.failed != "fsync":  # it is not trusted then
            assert partial.read_bytes().startswith(weights[:1000]), got
        stray = (fault.kind, fault.span) == ("file", "lasting")  # then unlink fails too
        if not stray:
            assert {path.name.removesuffix(".incomplete") for path in repo.glob("blobs/*")} <= set(blobs), got
        state = frozenset(contents(repo).items())
        if state not in recovered:
            assert run(NONE).status == OK, got
            kept = {name: data for name, data in contents(repo).items() if name in finished or not stray}
            assert kept == finished, got
            recovered.add(state)

    recovered = set()
    with faults.library("fetch", REPO, env=hub_env(hub, tmp_path)) as run:

        def excusing(fault):
            """libcurl and OpenSSL each keep a block when they go on past one failed allocation. A lasting
            fault takes our code down the same paths, and is not excused."""
            got = run(fault)
            return got._replace(leaked=False) if (fault.kind, fault.span) == ("memory", "once") else got

        attempt = checker(excusing, start, check)
        finished = contents(repo)
        assert contents(repo / "snapshots" / commit) == files
        sweep(
            attempt,
            "mkdir, flock, pwrite, write, fsync, rename, symlink",
            memory=307,
            file=23,
            short=5,
            signal=5,
            torn=2,
        )

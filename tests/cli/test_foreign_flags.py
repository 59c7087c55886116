"""`eadem serve` on the command lines of llama-server and `vllm serve`."""

import json
import re
import shlex
from contextlib import closing
from pathlib import Path

import pytest
from support import adapters, cli, faults, tiny
from support.command_lines import REFUSED, USUAL
from support.mock_hub import REPO, MockHub
from support.served import serve

TEMPLATE = "{{ messages[0].content }}{{ 'No' if enable_thinking is false else 'Yes' }}"
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1, "max_tokens": 12, "logprobs": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.write_folder("qwen3", tmp_path_factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=2048)
    recommended = {"do_sample": True, "temperature": 0.3, "top_k": 3, "top_p": 0.5, "repetition_penalty": 1.1}
    (folder / "generation_config.json").write_text(json.dumps(recommended))
    (folder / "template").write_text(TEMPLATE)
    return folder


def split(line, model):
    return shlex.split(line.replace("MODEL", str(model)).replace("TEMPLATE", str(model / "template")))


def behaviour(server):
    (listed,) = server.json("/v1/models")["data"]
    record = server.choice(CHAT | {"return_record": True})["record"]
    return listed["id"], listed["max_model_len"], record | {"stats": None}


def flags_in(message):
    return re.findall(r"(?:: |, |of )(-[^ ,\n]+)", re.sub(r" \(.*?\)", "", message))


@pytest.mark.parametrize(("theirs", "ours", "unneeded"), USUAL, ids=range(len(USUAL)))
def test_a_usual_line_means_what_our_flags_do(model, theirs, ours, unneeded):
    with serve(None, *split(theirs, model)) as server:
        got = behaviour(server)
        (line,) = (line for line in server.log().splitlines() if "not needed" in line)
        assert f"a page at {server.url}/\n" in server.log()
    assert flags_in(line) == unneeded.split()
    with serve(model, *split(ours, model)) as server:
        assert got == behaviour(server) and "not needed" not in server.log()
    with serve(model) as server:
        assert got != behaviour(server)


def test_the_rest_are_named_at_once(tmp_path):
    """The model is absent, so nothing has been loaded by then."""
    words = [word for flag in REFUSED for word in shlex.split(flag)]
    message = cli.refusal("serve", "absent.gguf", "--jinja", *words, "--bogus", "-5", "secret", cwd=tmp_path)
    assert sorted(flags_in(message)) == sorted([flag.split()[0] for flag in REFUSED] + ["--bogus"])
    assert "secret" not in message and "k.pem" not in message
    assert "--kv-cache-dtype fp8 (the smaller cache here is --kv q8)" in message


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-ctk q8_0", "-ctk q8_0 alone"),
        ("-ctk f16 -ctv q8_0", "-ctv q8_0 alone"),
        ("--served-model-name a b", "--served-model-name b (give one name)"),
        ("--max-model-len 1e3", "--max-model-len must be a whole number"),
        ("--max-num-seqs many", "--max-num-seqs must be a whole number"),
        ("-ngl --api-key=secret", "-ngl needs a value"),
        ("-ngl", "-ngl needs a value"),
        ("--api-key --host 127.0.0.1", "--api-key needs a value"),  # as after $KEY that is not set
        ("--api-key --jinja", "--api-key needs a value"),
        ("--alias --api-key=secret", "--alias needs a value"),
        ("--seed 7 -s -1", "-s -1 (it undoes an earlier value"),
        ("-n 5 --n-predict -1", "--n-predict -1 (it undoes an earlier value"),
        ("-ctk q8_0 -ctv q8_0 -ctk f16 -ctv f16", "-ctv f16 (it undoes an earlier value"),
        ("--enable-prefix-caching=false", "takes no value"),
        ("-m other", "-m names a second model"),
        ("-hff m.gguf", "it is for a name on the hub"),
        ("--device CUDA7", "cuda"),
    ],
)
def test_a_slip_is_named(model, line, words):
    done = cli.call("serve", model, "--port", 0, *line.split(), timeout=60)
    assert done.returncode == 2 and words in done.stderr.decode()


def test_a_ceiling_and_a_seed_for_requests_without_them(model):
    with serve(None, "-m", model, "-n", 20, "--seed", 3407) as server:

        def settings(request):
            record = server.choice(request | {"return_record": True})["record"]
            return record["settings"]["max_tokens"], record["settings"]["seed"]

        for request in ({"prompt": "Hi"}, {"messages": CHAT["messages"]}):
            assert settings(request) == (20, 3407)
            assert settings(request | {"max_tokens": 30, "seed": 1}) == (30, 1)
            assert settings(request | {"seed": -1})[1] != 3407


def test_llama_servers_word_for_no_seed(model):
    with serve(None, "-m", model, "--seed", 2**32 - 1) as server:
        request = {"prompt": "Hi", "max_tokens": 1, "return_record": True}
        assert len({server.choice(request)["record"]["settings"]["seed"] for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("flags", "effort"),
    [
        ("--reasoning-effort high --reasoning on", "high"),
        ("--reasoning off --reasoning-effort high", "none"),
        ("--reasoning-budget 0 --reasoning on", "none"),
        ("--reasoning off --reasoning on", "auto"),
    ],
)
def test_the_flags_for_reasoning_in_any_order(model, tmp_path, flags, effort):
    (tmp_path / "template").write_text(
        "{{ messages[0].content }} {{ enable_thinking }} {{ reasoning_effort }}"
    )
    template = ("--chat-template-file", tmp_path / "template")
    wanted = cli.output("tokenize", model, "--chat", "-p", "Hi", *template, "--reasoning-effort", effort)
    with serve(model, *template, *flags.split()) as server:
        assert server.json("/tokenize", {"messages": CHAT["messages"]})["tokens"] == json.loads(wanted)


def test_keys_and_origins(model):
    flags = (
        "--api-key",
        "first-key",
        "second-key",
        "--allowed-origins",
        '["http://a.test", "http://b.test"]',
    )
    with serve(model, *flags, "--hf-token", "hub-token") as server:
        for key, origin, status in [
            ("first-key", "http://a.test", 200),
            ("second-key", "http://b.test", 200),
            ("third-key", "http://a.test", 401),
            ("first-key", "http://c.test", 403),
        ]:
            assert server.request("/v1/models", headers={"X-Api-Key": key, "Origin": origin}).status == status
        shown = Path(f"/proc/{server.process.pid}/cmdline").read_text() + server.log()
        assert not re.search("first-key|second-key|hub-token", shown)
    with serve(None, "--api-key", "-key", model) as server:  # the model is no second key
        assert server.request("/v1/models", headers={"X-Api-Key": "-key"}).status == 200


@pytest.mark.parametrize("variable", ["VLLM_API_KEY", "LLAMA_ARG_API_KEY_FILE"])
def test_a_key_in_the_environment_is_not_lost(model, tmp_path, variable):
    (tmp_path / "keys").write_text("key\n")
    with serve(model, env={variable: str(tmp_path / "keys") if "FILE" in variable else "key"}) as server:
        assert [server.request("/v1/models", headers={"X-Api-Key": k}).status for k in ("key", "no")] == [
            200,
            401,
        ]


def test_vllms_one_key_does_not_become_two(model):
    assert "VLLM_API_KEY has a comma" in cli.refusal("serve", model, "--port", 0, env={"VLLM_API_KEY": "a,b"})


def test_adapters_and_embeddings(model, tmp_path):
    lora = adapters.write(model, tmp_path / "lora")
    second = json.dumps({"name": "b", "path": str(lora), "base_model_name": "x"})
    with serve(model, "--enable-lora", "--lora-modules", f"a={lora}", second) as server:
        assert {item["id"] for item in server.json("/v1/models")["data"]} == {model.name, "a", "b"}
    with serve(model, "--embeddings", "--pooling", "last", "-ub", 512) as server:
        assert server.json("/v1/embeddings", {"input": "Hi"})["data"][0]["embedding"]
        assert server.request("/v1/chat/completions", CHAT).status == 400


def test_the_hubs_flags(tmp_path):
    files = {
        f"m-{kind}.gguf": tiny.write_gguf("qwen3", tmp_path / kind, kind).read_bytes()
        for kind in ("Q4_0", "Q8_0")
    }
    with closing(MockHub()) as hub:
        old = hub.publish(files)
        hub.publish({"m-Q4_0.gguf": b"newer"})
        env = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "*",
        }
        flags = ("-hf", f"hf.co/{REPO}:Q8_0", "-hff", "m-Q4_0.gguf", "--revision", old)
        flags += ("--download-dir", tmp_path / "cache")
        refused = cli.call("serve", "--port", 0, *flags, "--offline", env=env, timeout=60)
        assert b"HF_HUB_OFFLINE is set" in refused.stderr and hub.requests == []
        with serve(None, *flags, "-hft", "token", env=env) as server:
            request = {"prompt": "a", "max_tokens": 1, "return_record": True, "model": REPO}
            source = server.choice(request)["record"]["stats"]["source"]
    assert (source["hub"], source["commit"]) == (f"{REPO}:m-Q4_0.gguf", old)
    assert hub.requests[0].authorization == "Bearer token"
    assert (tmp_path / "cache" / "models--org--model").exists() and not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("flags", "drafts"), [("--spec-type none", False), ("""-sc '{"method": "ngram"}'""", True)]
)
def test_drafts(model, flags, drafts):
    with serve(model, *shlex.split(flags)) as server:
        request = {
            "prompt": "q" * 40,
            "logit_bias": {str(tiny.TOKENS.index("q")): 100},
            "return_record": True,
        }
        assert bool(server.choice(request)["record"]["stats"]["drafted"]) == drafts


@faults.needs_glibc
@pytest.mark.full
def test_no_flag_is_lost_with_an_allocation(model, tmp_path):
    words = split(USUAL[-1][0] + """ --api-key a b --allowed-origins '["a"]' --ssl-keyfile k""", model)
    wanted = faults.command(faults.NONE, tmp_path / "log", "serve", *words)
    assert wanted.status == 2
    for at in range(1000):
        got = faults.command(faults.Fault("memory", at, "once"), tmp_path / "log", "serve", *words)
        assert (got.status, got.message) == (2, wanted.message) or (
            got.status == 1 and "out of memory" in got.message
        ), got
        assert got.leaked in (wanted.leaked, None), got
        if not got.failed:
            break
    assert 20 < at < 999

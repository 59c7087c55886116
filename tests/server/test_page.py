"""What the server does for its page: the files, who may ask for them, and the fields that the page needs."""

import json
import os
import re
from itertools import accumulate

import pytest
from support import cli, tiny
from support.paths import ROOT
from support.seeds_host import OTHER_HOSTS, OWN_HOSTS
from support.served import eventually, parse, serve
from support.served_tiny import END_THINK, TALKATIVE, THINK, serve_tiny
from support.templates import TOOLS

FOLDER = ROOT / "apps" / "server" / "page"
CHATS = "/v1/chat/completions"
CHAT = {"messages": [{"role": "user", "content": "the cat"}], "max_tokens": 12, "seed": 1}
DETAILED = {"logprobs": True, "top_logprobs": 3, "return_token_details": True, "return_record": True}
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    with serve_tiny(tmp_path_factory, "qwen3", markers=True) as running:
        yield running


def code(response):
    return response.status, parse(response.data)["error"]["code"]


# ---- The files ----


def test_each_file_is_served_as_it_is_under_a_strict_policy(server):
    for file in FOLDER.iterdir():
        response = server.request("/" if file.name == "index.html" else f"/page/{file.name}")
        assert (response.status, response.data) == (200, file.read_bytes())
        assert response.headers["Content-Type"] == f"{TYPES[file.suffix]}; charset=utf-8"
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        policy = dict(part.split(" ", 1) for part in response.headers["Content-Security-Policy"].split("; "))
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert {policy[name] for name in ("default-src", "frame-ancestors", "trusted-types")} == {"'none'"}


def test_the_files_name_each_other_and_nothing_else():
    texts = "".join(file.read_text() for file in FOLDER.iterdir())
    named = set(re.findall(r'(?:href="|src="|from ")(?:page/|\./)?([^"#]+)"', texts))
    assert named == {file.name for file in FOLDER.iterdir()} - {"index.html"}
    assert re.findall(r"https?://[^\s\"]*", texts) == ["http://www.w3.org/2000/svg"]


def test_other_paths_and_methods(server):
    assert server.request("/?a=1", method="HEAD").status == 200
    assert code(server.request("/", {})) == (405, "method_not_allowed")
    for path in ("/page", "/page/", "/page/none.js", "/page/../page/main.js", "/page/main.js/", "/v1/"):
        assert code(server.request(path)) == (404, "not_found")


def test_the_page_is_served_while_the_model_loads(folder, tmp_path):
    """The server waits for its template, which is a pipe."""
    os.mkfifo(tmp_path / "template")
    with serve(folder, "--chat-template-file", tmp_path / "template", ready=False) as server:
        assert (server.request("/").status, server.request("/v1/models").status) == (200, 503)
        (tmp_path / "template").write_text("{{ messages[0].content }}")
        eventually(server.is_ready)


# ---- Who may ask ----


def as_page(host, scheme="http"):
    return {"Host": host, "Origin": f"{scheme}://{host}"}


@pytest.mark.parametrize("host", OWN_HOSTS)
def test_the_servers_own_origin_is_allowed(server, host):
    assert server.request("/", headers={"Host": host}).status == 200
    response = server.request(CHATS, CHAT, as_page(host))
    assert response.status == 200 and "Access-Control-Allow-Origin" not in response.headers


def test_a_rebound_name_gets_no_page_and_runs_nothing(server):
    steps = server.metrics()["steps_total"]
    for host in OTHER_HOSTS:
        for path in ("/", "/page/main.js"):
            assert code(server.request(path, headers={"Host": host})) == (403, "host_not_allowed")
        for method, body in [("POST", CHAT), ("OPTIONS", None), ("DELETE", None)]:
            assert code(server.request(CHATS, body, as_page(host), method)) == (403, "origin_not_allowed")
    assert server.metrics()["steps_total"] == steps
    assert b"--cors-origin http://box:80 " in server.request("/", headers={"Host": "box:80"}).data


@pytest.mark.parametrize(
    "origin",
    [
        *("http://127.0.0.1:81", "http://127.0.0.1:800", "http://127.0.0.1:8", "https://127.0.0.1:80"),
        *("http://localhost:80", "http://192.0.2.7:80", "http://127.0.0.1:80.example", "null", "http://", ""),
    ],
)
def test_no_other_origin_is(server, origin):
    response = server.request(CHATS, CHAT, {"Host": "127.0.0.1:80", "Origin": origin})
    assert code(response) == (403, "origin_not_allowed")


def test_a_rebound_name_reads_nothing(server):
    for host in OTHER_HOSTS:
        for path in ("/v1/models", "/metrics", "/tokenizer_info", "/v1/responses/resp_1"):
            assert code(server.request(path, headers={"Host": host})) == (403, "host_not_allowed")
            assert server.request(path, headers={"Host": host}, method="HEAD").status == 403
        assert server.request("/health", headers={"Host": host}).status == 200
        assert server.request(CHATS, CHAT, {"Host": host}).status == 200  # a browser would add Origin
    for host in OWN_HOSTS:
        assert server.request("/v1/models", headers={"Host": host}).status == 200


@pytest.mark.parametrize(
    "flags",
    [("--api-key", "k"), ("--host", "0.0.0.0"), ("--cors-origin", "http://box:8080,https://llm.example")],
)
def test_programs_may_use_other_names(folder, flags):
    """Node's fetch sends Sec-Fetch-Mode, and some programs call themselves Mozilla."""
    headers = {"Authorization": "Bearer k", "Sec-Fetch-Mode": "cors", "User-Agent": "Mozilla/5.0"}
    with serve(folder, *flags) as server:
        for host in ("box:8080", "llm.example"):
            for path, body in [(CHATS, CHAT), ("/v1/models", None), ("/health", None), ("/metrics", None)]:
                assert server.request(path, body, headers | {"Host": host}).status == 200


def test_a_listed_name_gets_the_page_and_only_the_page_needs_no_key(folder):
    with serve(folder, "--cors-origin", "http://box:8080,https://llm.example", "--api-key", "k") as server:
        for page in (as_page("box:8080"), as_page("llm.example", "https"), as_page("localhost")):
            for path in ("/", "/page/main.js"):
                assert server.request(path, headers={"Host": page["Host"]}).status == 200
            for path, body in [(CHATS, CHAT), ("/v1/models", None), ("/page/none.js", None)]:
                assert code(server.request(path, body, page)) == (401, "invalid_api_key")
            assert server.request(CHATS, CHAT, page | {"Authorization": "Bearer k"}).status == 200
        assert server.request("/", headers={"Host": "box:8081"}).status == 403
        assert server.request(CHATS, CHAT, as_page("llm.example") | {"X-Api-Key": "k"}).status == 403


# ---- The fields ----


@pytest.mark.parametrize("stream", [False, True])
def test_details_name_each_token_and_change_no_record(server, stream):
    body = CHAT | DETAILED | {"n": 2, "stream": stream}
    plain = server.choices(body | {"return_token_details": False})
    for choice, other in zip(server.choices(body), plain, strict=True):
        entries, record = choice["logprobs"]["content"], choice["record"]
        assert [entry["id"] for entry in entries] == record["ids"]
        tops = [[[top["id"], top["logprob"]] for top in entry["top_logprobs"]] for entry in entries]
        assert tops == record["top_logprobs"]
        assert sum(entry["drafted"] for entry in entries) == record["stats"]["accepted"]
        assert record | {"stats": None} == other["record"] | {"stats": None}
        assert other["logprobs"]["content"][0].keys() == {"token", "logprob", "bytes", "top_logprobs"}


def test_the_tokens_that_a_draft_supplied(server):
    """The prediction is right for four tokens."""
    z = tiny.TOKENS.index("z")
    body = CHAT | DETAILED | {"logit_bias": {z: 100}, "max_tokens": 7, "draft": False}
    assert server.json("/tokenize", {"content": "zzzzq"})["tokens"][:4] == [z] * 4
    for fields, expected in [({}, 0), ({"prediction": {"type": "content", "content": "zzzzq"}}, 4)]:
        drafted = [entry["drafted"] for entry in server.choice(body | fields)["logprobs"]["content"]]
        assert drafted == [True] * expected + [False] * (7 - expected)


@pytest.mark.parametrize(("tool_choice", "answer"), [("none", "content"), ("required", "call")])
def test_the_part_that_each_token_added_to(thinker, tool_choice, answer):
    """The closing marker may be one token or spelt out, so it is found in the bytes."""
    body = CHAT | DETAILED | TALKATIVE | {"tools": TOOLS[:1], "tool_choice": tool_choice}
    for choice in thinker.choices(body | {"max_tokens": 80, "n": 3}):
        entries = choice["logprobs"]["content"]
        closed = b"".join(bytes(entry["bytes"]) for entry in entries).index(b"</think>")
        starts = accumulate((len(entry["bytes"]) for entry in entries), initial=0)
        parts = [(start, entry["part"]) for start, entry in zip(starts, entries, strict=False)]
        assert (entries[0]["id"], entries[0]["part"]) == (THINK, None)
        assert {part for start, part in parts if start < closed} == {None, "reasoning"}
        assert {part for start, part in parts if start >= closed} == {None, answer}
        assert dict(parts)[closed] is None


def test_a_chat_goes_on_from_ids_as_it_would_have(thinker):
    body = CHAT | DETAILED | {"logit_bias": {THINK: 12}, "max_tokens": 10}
    whole = thinker.choice(body)
    ids = whole["token_ids"]
    assert ids[0] == THINK and END_THINK not in ids
    given = {"messages": None, "input_ids": whole["prompt_token_ids"] + ids[:4], "max_tokens": 6}
    rest = thinker.choice(body | given)
    assert rest["token_ids"] == ids[4:] and rest["record"]["logprobs"] == whole["record"]["logprobs"][4:]
    assert rest["message"]["reasoning_content"] and not rest["message"]["content"]


def test_ids_take_the_place_of_the_template(server, folder):
    body = CHAT | {"input_ids": [5, 6], "date": "today", "return_record": True}
    response = server.request(CHATS, body)
    assert response.headers["X-Eadem-Ignored"] == "messages, date"
    record = parse(response.data)["choices"][0]["record"]
    assert record["prompt_ids"] == [5, 6]
    assert cli.output("verify", folder, "-", stdin=json.dumps(record).encode()) == "1 record holds\n"


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        *((CHATS, {"input_ids": ids}, "input_ids") for ids in ("a", [], [-1], [10**6], [[5]], [5] * 10**5)),
        (CHATS, CHAT | {"return_token_details": True}, "return_token_details"),
        ("/v1/completions", {"prompt": "a", "input_ids": [5]}, "input_ids"),
        ("/v1/responses", {"input": "a", "input_ids": [5]}, "input_ids"),
        ("/v1/responses", {"input": "a", "return_token_details": True}, "return_token_details"),
        ("/detokenize", {"tokens": [5], "with_pieces": 1}, "with_pieces"),
    ],
)
def test_refusals(server, path, body, param):
    assert server.refusal(body, path)["param"] == param


def test_pieces_are_spelt_as_logprobs_spell_them(server):
    entries = server.choice(CHAT | DETAILED | {"top_logprobs": 256})["logprobs"]["content"][0]["top_logprobs"]
    ids = [entry["id"] for entry in entries]
    pieces = server.json("/detokenize", {"tokens": ids + ids, "with_pieces": True})["pieces"]
    assert pieces == [{name: entry[name] for name in ("id", "token", "bytes")} for entry in entries]
    assert server.json("/detokenize", {"tokens": [], "with_pieces": True})["pieces"] == []

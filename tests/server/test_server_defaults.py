"""Requests as agents send them, and what one client can learn of another."""

from pathlib import Path

import pytest
from support import cli, tiny
from support.served import parse, serve
from support.templates import TOOLS, says, trl_template

CHAT = {"messages": [says("user", "the cat")], "max_tokens": 24}
PUBLISHED = {"temperature": 0.6, "top_k": 5, "top_p": 0.9}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.write_folder("llama", tmp_path_factory.mktemp("models") / "Tiny-Llama")
    tiny.edit_json(folder / "config.json", max_position_embeddings=4096)
    tiny.edit_json(folder / "tokenizer_config.json", chat_template=trl_template("qwen3"))
    (folder / "generation_config.json").write_text("{}")
    tiny.edit_json(folder / "generation_config.json", do_sample=True, **PUBLISHED)
    return folder


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "--alias", "team/main") as running:
        yield running


def ids(server, body):
    return [choice["token_ids"] for choice in server.choices(body)]


# ---- Sampling ----


def test_a_chat_that_names_no_sampling_setting_starts_from_the_publishers(server, model):
    seeded = CHAT | {"seed": 1}
    neutral = {"temperature": 1, "top_k": 0, "top_p": 1}
    assert ids(server, seeded) == ids(server, seeded | PUBLISHED) != ids(server, seeded | neutral)
    assert ids(server, seeded) == [cli.record(model, "-p", "the cat", "--seed", 1, "-n", 24)["ids"]]
    for named in ({"temperature": 1}, {"top_k": -1}, {"presence_penalty": 0}, {"repeat_penalty": 1}):
        assert ids(server, seeded | named) == ids(server, seeded | neutral)
    text = {"prompt": "the cat", "seed": 1}
    assert ids(server, text) == ids(server, text | neutral)


def test_a_seed_or_several_choices_ask_a_greedy_model_for_a_draw(tmp_path):
    folder = tiny.write_folder("llama", tmp_path)
    (folder / "generation_config.json").write_text('{"do_sample": false}')
    with serve(folder) as own:
        assert ids(own, CHAT) == ids(own, CHAT | {"seed": -1}) == ids(own, CHAT | {"temperature": 0})
        assert ids(own, CHAT | {"seed": 1}) == ids(own, CHAT | {"seed": 1, "temperature": 1})
        first, second = ids(own, CHAT | {"n": 2})
        assert first != second


def test_the_flags_are_the_defaults_of_every_request(server, model):
    seeded = CHAT | {"seed": 1}
    with serve(model, "--temp", 2, "--min-p", 0.01, "--reasoning-effort", "none") as own:
        flags = {"temperature": 2, "min_p": 0.01, "enable_thinking": False}
        assert ids(own, seeded) == ids(server, seeded | PUBLISHED | flags)
        assert ids(own, seeded | {"min_p": 0.2}) == ids(server, seeded | flags | {"min_p": 0.2})
        assert ids(own, seeded | {"enable_thinking": True}) == ids(
            server, seeded | PUBLISHED | flags | {"enable_thinking": True}
        )


def test_a_prompt_that_is_repeated_gets_a_sample_of_its_own(server):
    body = {"prompt": ["the sea", "the sea"], "temperature": 1, "ignore_eos": True}
    response = server.json("/v1/completions", body | {"return_token_ids": True})
    first, second = response["choices"]
    assert first["token_ids"] != second["token_ids"]
    for choice in (first, second):
        assert ids(server, body | {"seed": choice.get("seed", response["seed"])}) == [choice["token_ids"]] * 2


# ---- Fields ----


def test_max_tokens_is_a_ceiling(server):
    choice = server.choice({"prompt": [5] * 4090, "max_tokens": 32000, "ignore_eos": True})
    assert (len(choice["token_ids"]), choice["finish_reason"]) == (7, "length")


@pytest.mark.parametrize(
    ("on", "off"),
    [
        ({"enable_thinking": True}, {"enable_thinking": False}),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"thinking": {"type": "disabled"}}),
        ({"reasoning": {"effort": "high"}}, {"reasoning": {"enabled": False}}),
        ({"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
        ({"think": True}, {"think": False}),
        (
            {"chat_template_kwargs": {"thinking": True}},
            {"enable_thinking": False, "reasoning_effort": "medium"},
        ),
    ],
)
def test_the_spellings_of_the_thinking_switch(server, model, on, off):
    def prompt(where, fields):
        return where.choice(CHAT | fields)["prompt_token_ids"]

    thinking, plain = (
        prompt(server, {"chat_template_kwargs": {"enable_thinking": flag}}) for flag in (True, False)
    )
    assert (prompt(server, on), prompt(server, off)) == (thinking, plain) and thinking != plain
    with serve(model, "--chat-template-kwargs", '{"enable_thinking": false}') as own:
        assert (prompt(own, on), prompt(own, {})) == (thinking, plain)


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "lots"},
        {"thinking": "yes"},
        {"reasoning": 1},
        {"enable_thinking": 0},
        {"date": "2025-02-30"},
        {"cache_salt": 5},
        {"enable_thinking": False, "thinking": True},
    ],
)
def test_a_bad_chat_field_is_refused_by_name(server, fields):
    assert server.refusal(CHAT | fields)["param"] == next(iter(fields))


def test_hints_pass_and_are_named(server, tmp_path):
    seeded = CHAT | {"seed": 1}
    for stop in ("", [""], ["", "never said"]):
        assert ids(server, seeded | {"stop": stop}) == ids(server, seeded)
    with serve(tiny.write_folder("llama", tmp_path)) as own:
        hints = {
            "verbosity": "low",
            "reasoning_effort": "low",
            "thinking": {"type": "enabled", "budget_tokens": 9},
        }
        response = own.request("/v1/chat/completions", seeded | hints)
        assert response.headers["X-Eadem-Ignored"] == ", ".join(hints)
        assert parse(response.data)["choices"] == own.json("/v1/chat/completions", seeded)["choices"]


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool["function"]["name"])
def test_allowed_tools_narrow_the_calls_and_keep_the_prompt(server, tool):
    name = tool["function"]["name"]
    body = CHAT | {"tools": TOOLS, "max_tokens": 160, "enable_thinking": False, "n": 4, "seed": 1}
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
    for choice in server.choices(body | {"tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}):
        assert choice["message"]["tool_calls"][0]["function"]["name"] == name
        assert choice["prompt_token_ids"] == server.choices(body)[0]["prompt_token_ids"]
    unknown = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "other"}]}
    assert server.refusal(body | {"tool_choice": unknown})["param"] == "tool_choice"


def test_another_models_name_is_not_found(server, model):
    for name in ("any", "gpt-4o", "llama3.2:1b", "", "team/main", "TEAM/Main", str(model), "org/Tiny-Llama"):
        assert server.choice(CHAT | {"model": name})
    for name in ("org/another-model", "other.gguf", "/models/other", "team/main:Q4_0"):
        for path in ("/v1/chat/completions", "/tokenize"):
            error = server.refusal(CHAT | {"model": name}, path, 404)
            assert (error["code"], error["param"]) == ("model_not_found", "model") and "team/main" in error[
                "message"
            ]


# ---- Keys ----


def usage(server, key, **fields):
    body = {"prompt": [*range(5, 205)], "max_tokens": 1} | fields
    response = server.request("/v1/completions", body, {"Authorization": f"Bearer {key}"})
    return response.status == 200 and parse(response.data)["usage"]["prompt_tokens_details"]


def test_keys_and_salts_share_no_cache(model):
    with serve(model, "--api-key", "a,b") as own:
        askers = [
            ("a", {}),
            ("b", {}),
            ("a", {"cache_salt": "s"}),
            ("b", {"cache_salt": "s"}),
            ("b", {"cache_salt": "a"}),
        ]
        assert [usage(own, key, **salt)["cached_tokens"] for key, salt in askers] == [0] * 5
        assert all(usage(own, key, **salt)["cached_tokens"] > 100 for key, salt in askers)


@pytest.mark.parametrize("flag", [("--api-key", "secret-1"), ("--api-key=secret-1",)])
def test_keys_stay_out_of_the_process_list(model, tmp_path, flag):
    (path := tmp_path / "keys").write_bytes(b"\xef\xbb\xbf# The team\r\n secret-2 \r\n\r\nsecret-3")
    with serve(model, *flag, "--api-key-file", path) as own:
        assert b"ecret-1" not in Path(f"/proc/{own.process.pid}/cmdline").read_bytes()
        assert [bool(usage(own, f"secret-{i}")) for i in range(5)] == [False, True, True, True, False]


@pytest.mark.parametrize(("text", "cause"), [("# none yet\n\n", "holds no API key"), ("long,x\n", "comma")])
def test_a_bad_file_of_keys_does_not_open_the_server(model, tmp_path, text, cause):
    (path := tmp_path / "keys").write_text(text)
    assert cause in cli.refusal("serve", model, "--port", 0, "--api-key-file", path)

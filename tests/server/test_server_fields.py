"""Every field is applied, refused by name, or named as unknown."""

import inspect
import json
import re

import pytest
from support import cli, tiny
from support.paths import ROOT
from support.served import parse, route, serve

HELLO = [{"role": "user", "content": "the cat"}]
CHAT = {"messages": HELLO, "max_tokens": 8, "seed": 1}
TEXT = {"prompt": "the cat", "max_tokens": 8, "seed": 1}
VOCAB = len(tiny.TOKENS)
TABLE = (ROOT / "apps" / "server" / "fields.c").read_text()
LACKING = {
    name: [] if neutral == "NULL" else json.loads(json.loads(neutral))
    for name, neutral in re.findall(r'^ +LACKING\("(\w+)", (.*)\),$', TABLE, re.MULTILINE)
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its head has more rows than its tokenizer has tokens."""
    assert tiny.VARIANTS["qwen2"].vocab > VOCAB
    return tiny.write_folder("qwen2", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with serve(model) as running:
        yield running


def changes_nothing(server, body, fields):
    response = server.request(route(body), body | fields)
    assert response.status == 200, response.data
    assert "X-Eadem-Ignored" not in response.headers
    return parse(response.data)["choices"] == server.json(route(body), body)["choices"]


# ---- logit_bias ----


@pytest.mark.parametrize(
    ("bias", "entry"),
    [
        *(
            (f'{{"1": 1, "{key}": 1}}', f"'{key}'")
            for key in ("", "cat", "-1", "+2", " 2", "2 ", "2.0", "0x2")
        ),
        *((f'{{"1": 1, "{key}": 1}}', f"'{key}'") for key in ("2e1", "٢", "4294967298", "9" * 25)),
        (f'{{"{VOCAB}": 1}}', f"token {VOCAB}"),
        ('{"2\\u0000": 1}', "'2\\u0000'"),
        *((f'{{"1": 1, "7": {value}}}', "'7'") for value in ("100.001", "-101", "1e39", "1e999", "9" * 25)),
        *((f'{{"1": 1, "7": {value}}}', "'7'") for value in ("NaN", "Infinity", "-Infinity")),
        *((f'{{"1": 1, "7": {value}}}', "'7'") for value in ('"5"', "true", "false", "null", "[1]", "{}")),
        ('{"7": 1, "8": 1, "7": 1}', "'7'"),
        ('{"7": 1, "8": 1, "007": 2}', "token 7 twice"),
        ('{"7": 1, "\\u0037": 2}', "'\\u0037'"),
        pytest.param(json.dumps(dict.fromkeys(range(301), 0)), "301 entries", id="301"),
        *((value, "an object") for value in ("[[7, 1]]", '"7"', "7", "true")),
    ],
)
def test_a_bad_bias_is_refused_with_its_entry(server, bias, entry):
    for body in (CHAT, TEXT | {"stream": True}):
        text = f'{json.dumps(body)[:-1]}, "logit_bias": {bias}}}'
        error = server.refusal(text.encode(), route(body))
        assert (error["type"], error["param"]) == ("invalid_request_error", "logit_bias")
        assert "logit_bias" in error["message"] and entry in error["message"]


def test_the_edges_of_a_good_bias(server):
    assert changes_nothing(server, TEXT, {"logit_bias": dict.fromkeys(range(300), 0)})
    assert server.choice(TEXT | {"logit_bias": {"0": -100, "007": 1e2}})["token_ids"] == [7] * 8
    assert server.choice(TEXT | {"logit_bias": {VOCAB - 1: 100}})["token_ids"] == [VOCAB - 1]


def test_a_flag_raises_the_limit_but_one_token_must_stay(model):
    with serve(model, "--max-logit-bias", VOCAB) as server:
        bans = dict.fromkeys(range(VOCAB), -100)
        assert server.choice(TEXT | {"logit_bias": bans | {9: -99.9}})["token_ids"] == [9] * 8
        only_an_end = {"logit_bias": bans | {tiny.EOS_ID: 0}}
        assert server.choice(TEXT | only_an_end)["token_ids"] == [tiny.EOS_ID]
        error = server.refusal(TEXT | {"logit_bias": bans, "stream": True})
        assert error["param"] == "logit_bias" and "every token" in error["message"]
        error = server.refusal(TEXT | only_an_end | {"min_tokens": 1})
        assert error["param"] == "logit_bias" and "no token" in error["message"]


# ---- Capabilities ----

# Of a model that thinks and calls tools.
TEMPLATE = """{{ tools | tojson }}{% for m in messages %}{{ m.content.split('</think>')[-1] }}
{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}
{% endfor %}<think>"""
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}

# The first field of each is the one to be named.
NEEDS = {
    "logit_bias": [{"logit_bias": {5: 1}}, {"logit_bias": {5: 0, 6: 0}}],
    "penalties": [{"presence_penalty": 1}, {"frequency_penalty": 1}, {"repeat_penalty": 2}],
    "filters": [{"top_k": 5}, {"top_p": 0.5}, {"min_p": 0.1}],
    "logprobs": [{"logprobs": True}, {"logprobs": 0, "prompt": "a"}],
    "prompt_logprobs": [{"echo": True, "logprobs": 0, "prompt": "ab"}],
    "n": [{"n": 2}],
    "stop": [{"stop": "x"}, {"stop_token_ids": [1]}],
    "prediction": [{"prediction": {"type": "content", "content": "x"}}],
    "min_tokens": [{"min_tokens": 1}],
    "json_schema": [{"response_format": {"type": "json_object"}}, {"guided_json": {"type": "integer"}}],
    "regex": [{"regex": "a"}, {"structured_outputs": {"regex": "a"}}],
    "choice": [{"choice": ["a"]}],
    "tools": [{"tools": [TOOL]}],
    "thinking_budget": [{"thinking_budget": 1}],
    "routed_experts": [{"return_routed_experts": True}],
}
NEUTRAL = {
    **{"logit_bias": {}, "presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1, "top_k": -1},
    **{"top_p": 1, "min_p": 0, "logprobs": False, "n": 1, "stop": [], "stop_token_ids": [], "min_tokens": 0},
    **{"response_format": {"type": "text"}, "tools": [], "tool_choice": "auto", "thinking_budget": -1},
}


@pytest.fixture(scope="module")
def able(tmp_path_factory):
    folder = tiny.write_folder("mixtral", tmp_path_factory.mktemp("able"))
    tiny.edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    return folder


TASKS = {"generation": True, "embeddings": False, "rerank": False}


def capabilities(server):
    return server.json("/v1/models")["data"][0]["capabilities"]


@pytest.mark.parametrize("name", NEEDS)
def test_a_denied_capability_is_published_and_refused(able, name):
    with serve(able, "--deny", name) as server:
        assert capabilities(server) == {other: other != name for other in NEEDS} | TASKS
        for fields in NEEDS[name]:
            error = server.refusal((TEXT if "prompt" in fields else CHAT) | fields)
            assert (error["param"], error["code"]) == (next(iter(fields)), "unsupported_parameter")
            assert name in error["message"]


def test_neutral_values_need_no_capability(able):
    first, *rest = NEEDS
    with serve(able, "--deny", first, "--deny", ",".join(rest)) as server:
        assert capabilities(server) == dict.fromkeys(NEEDS, False) | TASKS
        for body in (CHAT, TEXT):
            assert changes_nothing(server, body, NEUTRAL)
            assert changes_nothing(server, body, dict.fromkeys(NEUTRAL))
    assert "among logit_bias, penalties" in cli.refusal("serve", able, "--deny", "bias")


def test_what_the_template_lacks_is_published_and_refused(server):
    lacking = [name for name, offered in capabilities(server).items() if not offered]
    assert lacking == ["tools", "thinking_budget", "routed_experts", "embeddings", "rerank"]
    for name in lacking[:3]:
        assert [server.refusal(CHAT | NEEDS[name][0])["param"]] == list(NEEDS[name][0])


# ---- The table ----


def test_a_lacking_field_passes_only_at_its_neutral_value(server):
    assert {"best_of", "suffix", "functions", "typical_p", "mirostat", "bad_words"} <= LACKING.keys()
    assert len(LACKING) == TABLE.count('LACKING("')
    for body in (CHAT, TEXT):
        for name, neutral in LACKING.items():
            for value in (0.5, "x", ["x"], {"x": 1}, *(not v for v in neutral if isinstance(v, bool))):
                error = server.refusal(body | {name: value})
                assert (error["param"], error["code"]) == (name, "unsupported_parameter")
                assert name in error["message"]
        for pick in (0, -1):
            neutral = {name: values[pick] if values else None for name, values in LACKING.items()}
            assert changes_nothing(server, body, neutral)


def test_no_parameter_of_the_openai_package_is_unknown(server):
    client = server.client
    for create, body in [(client.chat.completions.create, CHAT), (client.completions.create, TEXT)]:
        names = [name for name in inspect.signature(create).parameters if not name.startswith("extra_")]
        names.remove("timeout")
        assert len(names) > 15 and changes_nothing(server, body, dict.fromkeys(names) | body)


def test_null_is_the_default_of_every_field(server):
    names = re.findall(r'^ +(?:[A-Z]+\(|\{)"(\w+)"', TABLE, re.MULTILINE)
    assert len(names) == len(set(names)) > 100
    for body in (CHAT, TEXT):
        assert changes_nothing(server, body, dict.fromkeys(names) | body)


def test_harmless_fields_pass(server):
    fields = {"model": "gpt-4o", "user": "u", "metadata": {"a": "b"}, "store": True, "service_tier": "auto"}
    assert changes_nothing(server, CHAT, fields | {"stream_options": {"include_obfuscation": False}})


@pytest.mark.parametrize(
    ("name", "alias", "value"),
    [
        ("max_tokens", "max_completion_tokens", 3),
        ("max_tokens", "max_new_tokens", 3),
        ("max_tokens", "n_predict", 3.0),
        ("min_tokens", "min_new_tokens", 20),
        ("repetition_penalty", "repeat_penalty", 50),
        ("include_stop_str_in_output", "no_stop_trim", True),
    ],
)
def test_another_servers_spelling(server, name, alias, value):
    body = {"prompt": "the cat", "seed": 1, "logit_bias": {tiny.TOKENS.index("a"): 30}, "stop": "a" * 5}
    assert server.choice(body | {alias: value}) == server.choice(body | {name: value}) != server.choice(body)
    assert changes_nothing(server, body | {name: value}, {alias: value})
    assert "disagree" in server.refusal(body | {name: value, alias: 1})["message"]
    assert server.refusal(body | {alias: "x"})["param"] == alias


def test_unknown_fields_are_named_in_a_header_and_once_in_the_log(model):
    unknown = {"flavour": 1, "a b\r\nX: é": 2, "": 3, "stream_options": {"more": 4}}
    names = ["flavour", "a%20b%0D%0AX%3A%20%C3%A9", '""', "stream_options.more"]
    with serve(model) as server:
        for body in (CHAT, TEXT, TEXT | {"stream": True}):
            response = server.request(route(body), body | unknown)
            assert (response.status, response.headers["X-Eadem-Ignored"]) == (200, ", ".join(names))
        assert re.findall("unknown field (.*)", server.log()) == names
        response = server.request("/v1/completions", TEXT | {f"{i}{'x' * 99}": 0 for i in range(1000)})
        assert response.status == 200 and response.headers["X-Eadem-Ignored"].endswith(", ...")
        assert server.log().count("unknown field") == 256


def says(content, **more):
    return {"messages": [*HELLO, {"role": "user", "content": content} | more]}


@pytest.mark.parametrize(
    ("body", "fields", "param"),
    [
        *(
            (TEXT, {name: value}, name)
            for name, values in {
                "prompt": [None, "", [], [[]], 5, {}, [-1], [VOCAB], [1.5], ["a", 5], [5, "a"], [[[5]]]],
                "temperature": [-0.1, "1", True, 1e300],
                "top_p": [1.1, -0.1],
                "min_p": [2],
                "top_k": [-2, 1.5, 2**32],
                "repetition_penalty": [0],
                "presence_penalty": [101],
                "frequency_penalty": [-101],
                "seed": [1.5, "1", 2**63],
                "max_tokens": [-2, 1.5, "1"],
                "min_tokens": [-1, 9],
                "n": [0, 129, "2"],
                "stop": [5, [5], ["a"] * 257, "a\0"],
                "stop_token_ids": [5, [VOCAB], [1] * 257],
                "logprobs": [True, -1, 257],
                "echo": [1],
                "stream": ["true"],
                "stream_options": [True, {"include_usage": 1}],
                "prediction": ["a", {"type": "content"}, {"type": "content", "content": [5]}],
                "response_format": ["json", {}, {"type": "xml"}, {"type": "json_schema"}],
                "messages": [HELLO],
                "top_logprobs": [1],
                "tools": [[TOOL]],
            }.items()
            for value in values
        ),
        *((CHAT, {name: 1}, name) for name in ("logprobs", "top_logprobs", "chat_template_kwargs", "draft")),
        *((CHAT, {name: True}, name) for name in ("echo", "add_special_tokens", "prompt")),
        *((CHAT, {"messages": value}, "messages") for value in (None, [], "hi")),
        *((CHAT, {"messages": value}, "messages[0]") for value in (["hi"], [{"content": "a"}])),
        (CHAT, {"logprobs": True, "top_logprobs": 257}, "top_logprobs"),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "add_generation_prompt"),
        (CHAT, says(5), "messages[1]"),
        (CHAT, says([{"type": "image_url", "image_url": {"url": "data:,"}}]), "messages[1]"),
        (CHAT, says([5]), "messages[1]"),
        (CHAT, says("a", function_call={"arguments": "{}"}), "messages[1]"),
        (CHAT, says("a", tool_calls=[{"function": {"arguments": "{}"}}]), "messages[1]"),
    ],
    ids=lambda value: "" if value in (CHAT, TEXT) else str(value)[:40],
)
def test_a_bad_value_is_refused_by_name(server, body, fields, param):
    assert server.refusal(body | fields, route(body))["param"] == param


@pytest.mark.parametrize("text", [b"", b"[]", b"null", b"{", b"{} {}", b"\x1f\x8b\x08", b'{"n": 1, "n": 1}'])
def test_a_body_that_is_no_json_object(server, text):
    assert "JSON" in server.refusal(text, "/v1/completions")["message"]


def test_a_body_as_an_editor_saves_it(server):
    text = "\ufeff" + json.dumps(TEXT, indent=1).replace("\n", "\r\n") + "\r\n"
    assert server.json("/v1/completions", text.encode())["choices"][0]["text"] == server.choice(TEXT)["text"]

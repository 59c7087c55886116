"""What Chat Completions, Responses and Messages share: one conversation gives the same by each."""

import json
import operator
from itertools import takewhile

import pytest
from support.protocols import (
    CHAT,
    LENGTH,
    MESSAGES,
    POINT,
    REQUIRED,
    RESPONSES,
    TOOL,
    conversation,
    greeting,
    ids_of,
    parts_of,
    text,
)
from support.served import leave, parse, typed_events
from support.served_tiny import TALKATIVE, serve_tiny

OTHERS = [RESPONSES, MESSAGES]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_tiny(tmp_path_factory, "qwen3", "--timeout", 2, markers=True) as running:
        yield running


def ask(server, route, body, length=80, **more):
    return server.json(route, body | {LENGTH[route]: length, "seed": 1, "return_token_ids": True} | more)


def loaded(arguments):
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


@pytest.mark.parametrize("route", OTHERS)
def test_the_same_reply_by_any_route(server, route):
    seen = set()
    for seed in range(16):
        answers = {
            r: ask(server, r, conversation(r) | TALKATIVE, 10 * seed, seed=seed) for r in (CHAT, route)
        }
        assert ids_of(answers[route]) == ids_of(answers[CHAT])
        expected, found = (
            (*parts[:2], [(*c[:2], loaded(c[2])) for c in parts[2]])
            for parts in map(parts_of, answers, answers.values())
        )
        assert found == expected
        seen |= {kind for kind, part in zip("RTC", found, strict=True) if part}
    assert seen == set("RTC")


@pytest.mark.parametrize("name", ["llama3_1", "gemma4", "gptoss", "qwen3_6", "glm5", "mistral_large_4"])
def test_the_same_prompt_under_any_template(name, tmp_path_factory):
    with serve_tiny(tmp_path_factory, name, markers=False) as server:
        chat, *others = (ids_of(ask(server, r, conversation(r), 0))[0] for r in (CHAT, *OTHERS))
        counts = [
            server.json(f"{r}/{leaf}", conversation(r) | {"seed": 1})
            for r, leaf in zip(OTHERS, ("input_tokens", "count_tokens"), strict=True)
        ]
    assert others == [chat, chat]
    assert [count["input_tokens"] for count in counts] == [len(chat)] * 2


@pytest.mark.parametrize(
    ("route", "own", "in_a_chat"),
    [
        (
            RESPONSES,
            {"text": {"format": {"type": "json_schema", "name": "p", "schema": POINT}}},
            {"json_schema": POINT},
        ),
        (
            RESPONSES,
            {"text": {"format": {"type": "json_object"}}},
            {"response_format": {"type": "json_object"}},
        ),
        (RESPONSES, {"reasoning": {"effort": "none"}}, {"reasoning_effort": "none"}),
        (RESPONSES, {"temperature": 0.3, "top_p": 0.5}, {"temperature": 0.3, "top_p": 0.5}),
        (
            MESSAGES,
            {"output_config": {"format": {"type": "json_schema", "schema": POINT}}},
            {"json_schema": POINT},
        ),
        (MESSAGES, {"output_config": {"effort": "none"}}, {"reasoning_effort": "none"}),
        (MESSAGES, {"thinking": {"type": "disabled"}}, {"reasoning_effort": "none"}),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 2}}, {"thinking_budget": 2}),
        (MESSAGES, {"stop_sequences": ["e", "t"], "top_k": 40}, {"stop": ["e", "t"], "top_k": 40}),
    ],
)
def test_each_field_means_what_a_chats_does(server, route, own, in_a_chat):
    bias = {"logit_bias": TALKATIVE["logit_bias"]} if "thinking" in own else {}
    plain, expected = (
        ids_of(ask(server, CHAT, greeting(CHAT) | bias | fields)) for fields in ({}, in_a_chat)
    )
    assert ids_of(ask(server, route, greeting(route) | bias | own)) == expected != plain


@pytest.mark.parametrize(
    ("route", "choice", "in_a_chat"),
    [
        *((route, {"tool_choice": REQUIRED[route]}, {"tool_choice": "required"}) for route in OTHERS),
        (RESPONSES, {"tool_choice": {"type": "function", "name": "move"}}, {"tool_choice": TOOL[CHAT]}),
        (
            RESPONSES,
            {
                "tool_choice": {
                    "type": "allowed_tools",
                    "mode": "required",
                    "tools": [TOOL[RESPONSES], {"type": "web_search"}],
                }
            },
            {"tool_choice": "required"},
        ),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "move"}}, {"tool_choice": TOOL[CHAT]}),
        (
            MESSAGES,
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
    ],
)
def test_a_forced_call(server, route, choice, in_a_chat):
    found = ask(server, route, greeting(route) | choice | TALKATIVE, 200, tools=[TOOL[route]])
    assert ids_of(found) == ids_of(
        ask(server, CHAT, greeting(CHAT) | in_a_chat | TALKATIVE, 200, tools=[TOOL[CHAT]])
    )
    assert parts_of(route, found)[2][0][1] == "move"


@pytest.mark.parametrize(
    ("route", "tool", "forced"),
    [
        (RESPONSES, {"type": "web_search"}, {"type": "web_search"}),
        (
            MESSAGES,
            {"type": "web_search_20250305", "name": "web_search"},
            {"type": "tool", "name": "web_search"},
        ),
    ],
)
def test_a_built_in_tool_is_left_out_unless_it_is_forced(server, route, tool, forced):
    body = greeting(route) | {
        "tools": [tool, TOOL[route]],
        LENGTH[route]: 4,
        "seed": 1,
        "return_token_ids": True,
    }
    response = server.request(route, body)
    assert response.headers["X-Eadem-Ignored"] == f"tools.{tool['type']}"
    assert ids_of(parse(response.data)) == ids_of(server.json(route, body | {"tools": [TOOL[route]]}))
    assert (
        "'web_search' is forced"
        in server.json(route, body | {"tool_choice": forced}, 400)["error"]["message"]
    )
    alone = body | {"tools": [tool], "tool_choice": REQUIRED[route]}
    assert server.json(route, alone, 400)["error"]["param"] == "tool_choice"


IMAGE = {"type": "image", "source": {"type": "base64", "data": "AA=="}}
USER = {"role": "user", "content": "a"}


@pytest.mark.parametrize(
    ("route", "fields", "param", "words"),
    [
        *((route, {"n": 2}, "n", "belongs to /v1/chat") for route in OTHERS),
        *((route, {"logprobs": True}, "logprobs", "belongs to /v1/chat") for route in OTHERS),
        *((route, {"typical_p": 0.5}, "typical_p", "not supported") for route in OTHERS),
        *((route, {"temperature": -1}, "temperature", "temperature") for route in OTHERS),
        (
            RESPONSES,
            {"input": [USER, {"role": "user", "content": [{"type": "input_image"}]}]},
            "input[1]",
            "'input_image'",
        ),
        (RESPONSES, {"input": [{"type": "web_search_call"}]}, "input[0]", "'web_search_call'"),
        (
            RESPONSES,
            {"instructions": "a", "input": [{"role": "critic", "content": "b"}, USER]},
            "input[0]",
            "input[0]",
        ),
        (RESPONSES, {"input": [USER, {"type": "function_call", "name": "f"}]}, "input[1]", "call_id"),
        (RESPONSES, {"input": conversation(CHAT)["messages"]}, "input[4]", "'tool_calls'"),
        (RESPONSES, {"input": [USER | {"images": ["AA=="]}]}, "input[0]", "'images'"),
        (MESSAGES, {"messages": [USER | {"images": ["AA=="]}]}, "messages[0]", "'images'"),
        (
            MESSAGES,
            {
                "messages": [USER, {"role": "assistant", "content": "{"}],
                "output_format": {"type": "json_schema", "schema": POINT},
            },
            "messages[1]",
            "a format is of a whole reply",
        ),
        (RESPONSES, {"input": []}, "input", "at least one"),
        (RESPONSES, {"input": "a " * 5000}, "input", "maximum context length"),
        (RESPONSES, {"messages": [USER]}, "messages", "belongs to /v1/chat"),
        (RESPONSES, {"max_output_tokens": "a"}, "max_output_tokens", "max_output_tokens"),
        (RESPONSES, {"max_output_tokens": 1, "max_tokens": 2}, "max_output_tokens", "disagree"),
        (RESPONSES, {"background": True}, "background", "not supported"),
        (RESPONSES, {"conversation": "conv_1"}, "conversation", "not supported"),
        (RESPONSES, {"tools": [TOOL[CHAT]]}, "tools[0]", "needs a name"),
        (RESPONSES, {"text": {"format": {"type": "grammar"}}}, "text.format", "'text.format' must"),
        (MESSAGES, {"messages": [{"role": "user", "content": [text("a"), IMAGE]}]}, "messages[0]", "'image'"),
        (MESSAGES, {"messages": [{"role": "tool", "content": "a"}]}, "messages[0]", "role"),
        (MESSAGES, {"system": [IMAGE]}, "system", "'image'"),
        (
            MESSAGES,
            {"messages": conversation(MESSAGES)["messages"][:-1]},
            "messages[3]",
            "tool_result must follow",
        ),
        (
            MESSAGES,
            {"messages": [{"role": "user", "content": "a " * 5000}]},
            "messages",
            "prompt is too long",
        ),
        (MESSAGES, {"stop_sequences": [1]}, "stop_sequences", "stop_sequences"),
        (MESSAGES, {"mcp_servers": [{}]}, "mcp_servers", "not supported"),
        (MESSAGES, {"tool_choice": "any"}, "tool_choice", "must be an object"),
    ],
)
def test_a_refusal_is_in_the_requests_own_words(server, route, fields, param, words):
    answer = server.json(route, greeting(route) | fields | {"stream": True}, 400)
    assert answer.get("type") == ("error" if route == MESSAGES else None)
    assert (answer["error"]["type"], answer["error"]["param"]) == ("invalid_request_error", param)
    assert words in answer["error"]["message"]


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        (
            RESPONSES,
            {"flavour": 1, "truncation": "auto", "reasoning": {"summary": "auto"}},
            {"flavour", "truncation", "reasoning.summary"},
        ),
        (
            RESPONSES,
            {"text": {"verbosity": "low"}, "include": ["a.b"], "background": False},
            {"text.verbosity", "include.a%2Eb"},
        ),
        (
            MESSAGES,
            {"context_management": {"edits": []}, "metadata": {"user_id": "a"}},
            {"context_management"},
        ),
        (MESSAGES, {"messages": [USER | {"mood": 1}] * 3}, {"messages.mood"}),
        (MESSAGES, {"system": [text("a") | {"mood": 1}]}, {"content.mood"}),
        (
            RESPONSES,
            {"input": [USER | {"name": "a"}, {"type": "reasoning", "id": "rs_0_0"}]},
            {"input.name", "input.reasoning"},
        ),
    ],
)
def test_what_has_no_effect_is_named_once(server, route, fields, named):
    response = server.request(route, greeting(route) | fields | {LENGTH[route]: 1})
    assert response.status == 200 and sorted(response.headers["X-Eadem-Ignored"].split(", ")) == sorted(named)


@pytest.mark.parametrize(("route", "ping"), [(RESPONSES, "response.in_progress"), (MESSAGES, "ping")])
def test_a_silent_stream_has_events_and_a_client_may_leave(route, ping, tmp_path_factory):
    """The first request takes the only place, so the second waits."""
    with serve_tiny(tmp_path_factory, "qwen3", "--timeout", 1, "-np", 1, markers=True) as server:
        busy = server.send({"prompt": "a", "n": 128, "max_tokens": 4000, "ignore_eos": True})
        server.wait_for("running_choices", 1)
        waiting = server.connect()
        waiting.request("POST", route, json.dumps(greeting(route) | {"stream": True}))
        stream, data = waiting.getresponse(), b""
        while data.count(b"\n\n") < 3:
            data += stream.readline()
        assert typed_events(data)[-1]["type"] == ping
        leave(waiting)
        leave(busy)
        server.wait_for("responses_total:499", 2)


def shared_length(one, other):
    return sum(1 for _ in takewhile(bool, map(operator.eq, one, other)))


def agents_turns(route, tools):
    """As coding agents send them: long instructions, more of them later, and then rounds of calls."""
    rules, place = "Follow the rules. " * 40, "You are in /home. " * 10
    if route == MESSAGES:
        later, whole = {"role": "system", "content": place}, conversation(route)["messages"]
        turns = [whole[2], later, *whole[3:], *whole[3:], whole[1], whole[0]]
        for end in (2, 4, 6, 8):
            billing = text(f"x-anthropic-billing-header: cc_version=2.1.{end}; cc_entrypoint=cli;")
            yield {"system": [billing, text(rules)], "messages": turns[:end], "tools": tools}
        return
    whole = conversation(route)["input"]
    turns = [
        {"role": "developer", "content": rules},
        {"role": "developer", "content": place},
        whole[0],
        whole[2],
    ]
    for more in ([], whole[3:], whole[3:], [whole[1], whole[0]]):
        turns = turns + more
        yield {"input": turns, "tools": tools}


@pytest.mark.parametrize("name", ["qwen3_6", "gemma4", "gptoss", "glm5", "llama3_1", "deepseekv4_1_flash"])
def test_an_agents_prompt_stays_cached(name, tmp_path_factory):
    """A template may end a prompt in a cue, and rewrite the replies since the last question once
    another comes."""
    with serve_tiny(tmp_path_factory, name, markers=False) as server:
        for route in OTHERS:
            first, *later = (
                ids_of(ask(server, route, body, 0))[0] for body in agents_turns(route, [TOOL[route]])
            )
            kept = [shared_length(*pair) for pair in zip([first, *later], later, strict=False)]
            assert min(kept) >= len(first) - 32 and kept[1] >= len(later[0]) - 32

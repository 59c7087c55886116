"""Messages through Anthropic's package, which checks every object and event against its types."""

import json

import anthropic
import pytest
from support import tiny
from support.protocols import CHAT, IDS, MESSAGES, TOOL, conversation, greeting, ids_of, text
from support.served_tiny import TALKATIVE, serve_tiny

HELLO = greeting(MESSAGES) | {"model": "any", "max_tokens": 200}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_tiny(tmp_path_factory, "qwen3", markers=True) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.strict_clients()[1]


def gist(message):
    """The package reads what it can of arguments that were cut."""
    whole = message.content[:-1] if message.stop_reason == "max_tokens" else message.content
    blocks = [{k: v for k, v in block.to_dict().items() if v is not None} for block in whole]
    used = message.usage
    return (
        blocks,
        len(message.content),
        message.stop_reason,
        message.stop_sequence,
        used.input_tokens + used.cache_read_input_tokens,
        used.output_tokens,
    )


def both_ways(client, **request):
    plain = client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        kinds = [event.type for event in stream if event.type.endswith(("_start", "_stop"))]
        assert gist(stream.get_final_message()) == gist(plain)
    assert kinds == [
        "message_start",
        *["content_block_start", "content_block_stop"] * len(plain.content),
        "message_stop",
    ]
    return plain


def test_a_stream_adds_up_to_the_plain_message(client):
    seen = set()
    for seed in range(16):
        message = both_ways(
            client,
            **conversation(MESSAGES),
            model="any",
            max_tokens=12 * seed,
            extra_body=TALKATIVE | {"seed": seed},
        )
        seen |= {message.stop_reason, *(block.type for block in message.content)}
    assert seen >= {"thinking", "text", "tool_use", "max_tokens"}


def test_each_reason_to_stop(client):
    def ending(**fields):
        message = both_ways(client, **HELLO | fields, thinking={"type": "disabled"})
        return message.stop_reason, message.stop_sequence

    fixed, forced = (
        {"regex": "abcd", "seed": 1},
        {"tools": [TOOL[MESSAGES]], "tool_choice": {"type": "tool", "name": "move"}},
    )
    assert ending(extra_body=fixed) == ("end_turn", None)
    assert ending(extra_body=fixed, stop_sequences=["z", "cd", "bc"]) == ("stop_sequence", "bc")
    assert ending(extra_body=fixed, stop_sequences=["<|im_end|>"]) == ("stop_sequence", "<|im_end|>")
    assert ending(extra_body=fixed, max_tokens=2) == ("max_tokens", None)
    assert ending(extra_body={"seed": 1}, **forced) == ("tool_use", None)


def test_a_call_that_is_cut_keeps_its_text(client):
    request = HELLO | {
        "tools": [TOOL[MESSAGES]],
        "tool_choice": {"type": "tool", "name": "move"},
        "thinking": {"type": "disabled"},
    }
    whole = client.messages.create(**request, extra_body=IDS)
    inside = whole.token_ids.index(tiny.TOKENS.index("}")) - 2
    (cut,) = client.messages.create(**request | {"max_tokens": inside}, extra_body=IDS).content
    assert (
        cut.input == {}
        and len(cut.partial_json) > 5
        and cut.partial_json[:4] == json.dumps(whole.content[0].input)[:4]
    )


def test_a_final_assistant_message_is_continued(server):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "It is"}]
    body = {"messages": messages, "max_tokens": 9} | IDS
    found = server.json(MESSAGES, body)
    assert ids_of(found) == ids_of(server.json(CHAT, body | {"continue_final_message": True}))
    assert server.json("/detokenize", {"tokens": found["prompt_token_ids"]})["prompt"].endswith("It is")


def test_counting_and_the_cache(client):
    request = conversation(MESSAGES) | {"model": "any", "extra_body": {"cache_salt": "counting"}}
    count = client.messages.count_tokens(**request).input_tokens
    first, second = (client.beta.messages.create(**request, max_tokens=1).usage for _ in range(2))
    assert [(u.input_tokens, u.cache_read_input_tokens) for u in (first, second)] == [
        (count, 0),
        (1, count - 1),
    ]


def test_a_deferred_tool_is_defined_where_it_is_found(server):
    search = {"name": "search", "description": "Finds tools.", "input_schema": {"type": "object"}}
    deferred = TOOL[MESSAGES] | {"defer_loading": True}
    found = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "search", "input": {}}]},
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "1",
                    "content": [{"type": "tool_reference", "tool_name": "move"}],
                }
            ],
        },
    ]

    def prompt(messages, *tools):
        ids, _ = ids_of(server.json(MESSAGES, {"messages": messages, "tools": tools, "max_tokens": 0} | IDS))
        return server.json("/detokenize", {"tokens": ids})["prompt"]

    before, after = prompt(found[:1], search), prompt(found, search, deferred)
    assert (
        prompt(found[:1], search, deferred) == before
        and after.startswith(before)
        and "Moves the cat." in after
    )
    assert "Moves the cat." in prompt(
        found[:1], {"type": "tool_search_tool_regex_20251119", "name": "s"}, deferred
    )
    body = {
        "messages": found,
        "tools": [search, deferred],
        "tool_choice": {"type": "any"},
        "thinking": {"type": "disabled"},
        "max_tokens": 120,
    }
    assert "move" in {
        server.json(MESSAGES, body | {"seed": seed})["content"][0]["name"] for seed in range(12)
    }


def test_only_the_billing_line_of_a_system_prompt_is_left_out(server):
    def prompt(*texts):
        return ids_of(
            server.json(MESSAGES, HELLO | IDS | {"system": [text(t) for t in texts], "max_tokens": 0})
        )[0]

    assert prompt("x-anthropic-billing-header: cch=1;", "Rules") == prompt("Rules")
    assert len(prompt("x-anthropic-billing-header: cch=1;\nMore", "Rules")) > len(prompt("More", "Rules"))


def test_errors_are_anthropics(tmp_path_factory):
    with serve_tiny(tmp_path_factory, "qwen3", "--api-key", "right", markers=True) as server:
        wrong, right = (server.strict_clients(key)[1] for key in ("wrong", "right"))
        stuck = {"regex": "ab", "reasoning_effort": "none", "logit_bias": {tiny.TOKENS.index("b"): -100}}
        for kind, call in {
            "authentication_error": lambda: wrong.messages.create(**HELLO),
            "not_found_error": lambda: right.messages.create(**HELLO | {"model": "other/model"}),
            "invalid_request_error": lambda: list(
                right.messages.create(**HELLO, stream=True, extra_body=stuck)
            ),
        }.items():
            with pytest.raises(anthropic.APIStatusError) as caught:
                call()
            assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", kind)
        assert caught.value.status_code == 200
        assert right.with_options(base_url=f"{server.url}/v1").messages.create(**HELLO).role == "assistant"


def test_the_list_of_models(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id) == model and model.max_input_tokens > 0


def test_assistant_messages_in_a_row_are_one_turn(server):
    whole = conversation(MESSAGES) | {"max_tokens": 1, "return_token_ids": True, "seed": 1}
    *before, reply, results = whole["messages"]
    parted = [*before, *(reply | {"content": [block]} for block in reply["content"]), results]
    assert ids_of(server.json(MESSAGES, whole | {"messages": parted})) == ids_of(server.json(MESSAGES, whole))

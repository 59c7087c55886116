"""Responses through OpenAI's package, which checks every object and event against its types."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest
from support import tiny
from support.protocols import CHAT, IDS, RESPONSES, TOOL, conversation, greeting, ids_of
from support.served import leave, parse, serve, typed_events
from support.served_tiny import TALKATIVE, serve_tiny
from support.templates import trl_template

EVERYTHING = ["message.output_text.logprobs", "reasoning.encrypted_content"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_tiny(tmp_path_factory, "qwen3", markers=True) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return server.strict_clients()[0]


def without_ids(items):
    return [item.to_dict() | {"id": None} for item in items]


def replay(stream):
    """The items that the events add up to, which must be those that they also give whole; and the
    response."""
    created, progress, *events, last = stream
    assert (created.type, progress.type) == ("response.created", "response.in_progress")
    assert [event.sequence_number for event in (created, progress, *events, last)] == list(
        range(len(events) + 3)
    )
    done, grown, logprobs = [], None, []
    for event in events:
        assert event.output_index == len(done)
        if event.type == "response.output_item.added":
            assert grown is None and event.item.status == "in_progress"
            grown, logprobs, item_id = "", [], event.item.id
        elif event.type == "response.output_item.done":
            item = event.item
            whole = (
                item.content[0].text
                if item.type in ("message", "reasoning")
                else getattr(item, "arguments", None)
            )
            assert item.id == item_id and grown == (item.input if item.type == "custom_tool_call" else whole)
            assert logprobs == (
                [e.logprob for e in item.content[0].logprobs] if item.type == "message" else []
            )
            done.append(item)
            grown = None
        else:
            assert event.item_id == item_id
            grown += getattr(event, "delta", "")
            logprobs += (
                [e.logprob for e in event.logprobs] if event.type == "response.output_text.delta" else []
            )
    assert last.type == f"response.{last.response.status}" and done == last.response.output
    return last.response


def test_a_stream_adds_up_to_the_plain_response(client):
    seen = set()
    for seed in range(16):
        request = conversation(RESPONSES) | {
            "model": "any",
            "max_output_tokens": 12 * seed,
            "include": EVERYTHING,
        }
        request["extra_body"] = TALKATIVE | {"seed": seed}
        plain, streamed = (
            client.responses.create(**request),
            replay(client.responses.create(**request, stream=True)),
        )
        assert without_ids(streamed.output) == without_ids(plain.output)
        assert (streamed.status, streamed.usage.total_tokens) == (plain.status, plain.usage.total_tokens)
        assert (plain.status == "incomplete") == (plain.incomplete_details is not None)
        seen |= {(item.type, item.status) for item in plain.output}
    assert seen >= {(kind, "completed") for kind in ("reasoning", "message", "function_call")} | {
        ("message", "incomplete")
    }


def test_the_packages_own_helpers(client):
    class Mood(pydantic.BaseModel):
        happy: bool

    request = {"model": "any", "input": "Hello", "text_format": Mood, "extra_body": TALKATIVE | IDS}
    with client.responses.stream(**request) as stream:
        streamed = stream.get_final_response()
    plain = client.responses.parse(**request)
    assert isinstance(plain.output_parsed, Mood) and streamed.output_parsed == plain.output_parsed
    assert plain.usage.output_tokens_details.reasoning_tokens > 0
    assert (
        client.responses.create(
            model="any", input="Hello", max_output_tokens=1
        ).usage.input_tokens_details.cached_tokens
        == plain.usage.input_tokens - 1
    )


def test_logprobs_are_the_chats_for_the_messages_tokens(server, client):
    fields = TALKATIVE | {"regex": "[a-z]{9}", "seed": 2}
    chat = server.json(CHAT, greeting(CHAT) | fields | {"logprobs": True, "top_logprobs": 2})["choices"][0]
    _, message = client.responses.create(model="any", input="Hello", top_logprobs=2, extra_body=fields).output
    entries = [entry.to_dict() for entry in message.content[0].logprobs]
    assert entries == chat["logprobs"]["content"][-len(entries) - 1 : -1]
    assert (
        "".join(entry["token"] for entry in entries).split("</think>")[1].strip() == message.content[0].text
    )


def test_a_reply_of_nothing_is_an_empty_message(client):
    request = {"model": "any", "input": "Hello", "extra_body": {"logit_bias": {tiny.EOS_ID: 100}}}
    for response in (
        client.responses.create(**request),
        replay(client.responses.create(**request, stream=True)),
    ):
        assert [(item.type, item.content[0].text) for item in response.output] == [("message", "")]


def test_a_custom_tool_in_a_namespace(server, client):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: WORD"}
    tools = [
        {
            "type": "namespace",
            "name": "shell",
            "description": "",
            "tools": [{"type": "custom", "name": "run", "format": grammar}],
        }
    ]
    bias = {"logit_bias": {tiny.TOKENS.index("\\"): 3}, "reasoning_effort": "none"}
    request = {
        "model": "any",
        "input": "Hello",
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "extra_body": bias | IDS,
    }
    plain = client.responses.create(**request, tools=tools)
    (call,) = plain.output
    assert (call.type, call.namespace, call.name, call.status) == (
        "custom_tool_call",
        "shell",
        "run",
        "completed",
    )
    added = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"role": "user", "content": "Hello"},
    ]
    assert without_ids(
        replay(client.responses.create(**request | {"input": added}, stream=True)).output
    ) == without_ids([call])

    written = server.json("/detokenize", {"tokens": plain.token_ids})["prompt"]
    assert (
        call.input
        and {"input": call.input} in json.JSONDecoder().raw_decode(written, written.index("{"))[0].values()
    )
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "ran"}
    after = server.json(
        RESPONSES,
        {"previous_response_id": plain.id, "input": [result], "tools": tools, "max_output_tokens": 0} | IDS,
    )
    prompt = server.json("/detokenize", {"tokens": after["prompt_token_ids"]})["prompt"]
    assert (
        "start: WORD" in prompt
        and json.dumps({"name": "shell.run", "arguments": {"input": call.input}}, ensure_ascii=False)
        in prompt
    )


# ---- The store ----


def test_every_way_to_send_the_past_gives_one_prompt(server):
    usual = (
        {"tools": [TOOL[RESPONSES]], "include": EVERYTHING, "parallel_tool_calls": False} | TALKATIVE | IDS
    )
    asked = {"role": "user", "content": "Hello"}
    first = server.json(
        RESPONSES, usual | {"instructions": "Old.", "input": [asked], "tool_choice": "required"}
    )
    reasoning, call = first["output"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "done"}
    references = [{"type": "item_reference", "id": reasoning["id"]}, {"id": call["id"]}]
    ways = [
        {"input": [asked, reasoning, call, result]},
        {"input": [asked, reasoning | {"content": None}, call, result]},
        {"input": [asked, *references, result]},
        {"input": [asked, {"type": "reasoning", "id": reasoning["id"], "summary": []}, call, result]},
        {"input": [asked, {"type": "reasoning", "content": reasoning["content"][0]["text"]}, call, result]},
        {"input": [{"type": "additional_tools", "tools": usual["tools"]}, asked, reasoning, call, result]},
        {"input": [result], "previous_response_id": first["id"]},
    ]
    answers = [
        server.json(RESPONSES, usual | way | {"instructions": "New.", "max_output_tokens": 9}) for way in ways
    ]
    assert all(ids_of(answer) == ids_of(answers[0]) for answer in answers)
    prompt = server.json("/detokenize", {"tokens": answers[0]["prompt_token_ids"]})["prompt"]
    assert "New." in prompt and "Old." not in prompt and reasoning["content"][0]["text"] in prompt

    third = [
        {"input": "More", "previous_response_id": answer["id"], "max_output_tokens": 0} for answer in answers
    ]
    assert len({tuple(ids_of(server.json(RESPONSES, usual | body))[0]) for body in third}) == 1


def assert_gone(client, response):
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(response.id)
    with pytest.raises(openai.BadRequestError) as caught:
        client.responses.create(model="any", input="a", previous_response_id=response.id)
    assert (caught.value.code, caught.value.param) == ("previous_response_not_found", "previous_response_id")
    with pytest.raises(openai.NotFoundError):
        client.responses.create(model="any", input=[{"type": "item_reference", "id": response.output[0].id}])


def test_retrieving_and_deleting(client):
    request = {
        "model": "any",
        "input": "Hello",
        "max_output_tokens": 5,
        "metadata": {"a": "b"},
        "extra_body": IDS,
    }
    streamed = replay(client.responses.create(**request, stream=True))
    assert client.responses.retrieve(streamed.id) == streamed and streamed.metadata == {"a": "b"}
    for refused in (
        lambda: client.responses.retrieve(streamed.id, stream=True),
        lambda: client.responses.input_items.list(streamed.id),
        lambda: client.responses.compact(model="any"),
    ):
        with pytest.raises(openai.APIStatusError, match=r"cannot be streamed|is not supported"):
            refused()
    client.responses.delete(streamed.id)
    assert_gone(client, streamed)
    assert_gone(client, client.responses.create(**request, store=False))


def test_the_store_is_bounded_and_each_key_has_its_own(tmp_path_factory):
    with serve_tiny(
        tmp_path_factory, "qwen3", "--api-key", "a,b", "--max-stored-mb", 1, markers=True
    ) as server:
        ours, theirs = (server.strict_clients(key)[0] for key in "ab")

        def store(client, size=100_000):
            return client.responses.create(
                model="any", input="Hello", max_output_tokens=3, user="u" * size, extra_body=IDS
            )

        kept, first, used = store(theirs), store(ours), store(ours)
        assert_gone(ours, kept)
        with pytest.raises(openai.NotFoundError):
            ours.responses.delete(kept.id)
        for _ in range(12):
            latest = store(ours)
            assert ours.responses.retrieve(used.id) == used
        assert_gone(ours, first)
        large = store(ours, 600_000)
        assert_gone(ours, large)
        assert (latest.store, large.store) == (True, False)
        assert (theirs.responses.retrieve(kept.id), ours.responses.retrieve(latest.id)) == (kept, latest)


def test_what_comes_from_the_store_is_held_to_a_bodys_limit(tmp_path_factory):
    """Logprobs do not count. Requests that outgrow their room all at once do not wait for each other
    for ever."""
    with serve_tiny(tmp_path_factory, "qwen3", "--max-body-mb", 1, markers=True) as server:
        first = server.json(
            RESPONSES,
            {
                "input": "a",
                "max_output_tokens": 1500,
                "top_logprobs": 20,
                "regex": "a{3000}",
                "reasoning_effort": "none",
            },
        )
        assert len(json.dumps(first)) > 1 << 20
        assert (
            server.request(f"{RESPONSES}/input_tokens", {"previous_response_id": first["id"]}).status == 200
        )
        body = json.dumps({"input": [{"id": first["output"][0]["id"]}] * 1000}).encode().ljust(600_000)
        with ThreadPoolExecutor(8) as pool:
            for error in pool.map(lambda _: server.refusal(body, RESPONSES), range(16)):
                assert error["param"].startswith("input[") and "--max-body-mb" in error["message"]


def test_a_custom_call_that_makes_no_events_still_pings(tmp_path_factory):
    """Its text is sent only at its end, and this one would take hours."""
    folder = tiny.write_folder("llama-tied", tmp_path_factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=1 << 18)
    tiny.edit_json(folder / "tokenizer_config.json", chat_template=trl_template("qwen3"))
    body = {
        "input": "a",
        "tools": [{"type": "custom", "name": "p"}],
        "tool_choice": "required",
        "stream": True,
    }
    body |= {"logit_bias": {tiny.TOKENS.index("a"): 100}, "reasoning_effort": "none", "seed": 1}
    with serve(folder, "--timeout", 1) as server:
        connection = server.connect()
        connection.request("POST", RESPONSES, json.dumps(body))
        stream = connection.getresponse()
        assert b"event: response.output_item.added\n" in stream
        assert next(line for line in stream if line.startswith(b"event")) == b"event: response.in_progress\n"
        leave(connection)


def test_a_failure_midway(server):
    body = {
        "input": "Hello",
        "regex": "ab",
        "reasoning_effort": "none",
        "logit_bias": {tiny.TOKENS.index("b"): -100},
    }
    *_, last = typed_events(server.request(RESPONSES, body | {"stream": True}).data)
    failed = openai.types.responses.ResponseFailedEvent.model_validate(last).response
    assert failed.error.message == parse(server.request(RESPONSES, body).data)["error"]["message"]

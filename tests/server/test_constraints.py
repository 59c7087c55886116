"""Schemas, reasoning and tools through the server. Random weights show that the form is not the model's."""

import json
import re

import jsonschema
import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from support import formats, tiny
from support.paths import SMOL
from support.schemas import SCHEMAS, record, whole
from support.served import serve
from support.served_tiny import CALL, END_THINK, THINK, serve_tiny, template

HELLO = [{"role": "user", "content": "Hello"}]
POINT = {
    "type": "object",
    "properties": {"x": {"type": "integer", "minimum": 0, "maximum": 99}, "up": {"type": "boolean"}},
    "required": ["x", "up"],
    "additionalProperties": False,
}
NOTE = {
    "type": "object",
    "properties": {"text": {"type": "string", "maxLength": 6}},
    "required": ["text"],
    "additionalProperties": False,
}
PARAMETERS = {"move": POINT, "move_note": NOTE}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": p}} for n, p in PARAMETERS.items()]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with serve(tiny.write_folder("llama-tied", tmp_path_factory.mktemp("model"))) as server:
        yield server


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    with serve_tiny(tmp_path_factory, "qwen3", markers=True) as server:
        yield server


@pytest.fixture(scope="module")
def spelt(tmp_path_factory):
    """Its prompts end inside reasoning."""
    with serve_tiny(tmp_path_factory, "qwen3_thinking_2507", markers=False) as server:
        yield server


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with serve_tiny(tmp_path_factory, "llama3_1", markers=False) as server:
        yield server


def held_to(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def chat(server, status=200, **fields):
    usual = {"messages": HELLO, "seed": 1, "max_tokens": 200, "logprobs": True, "return_token_ids": True}
    return server.json("/v1/chat/completions", usual | fields, status)


def both_ways(server, **fields):
    """The choices, which must not depend on drafts, and the counts of the drafts."""
    drafted, undrafted = (
        chat(server, **fields),
        chat(server, **(fields | {"draft": False, "prediction": None})),
    )
    assert drafted["choices"] == undrafted["choices"]
    unused = undrafted["usage"]["completion_tokens_details"]
    assert unused["accepted_prediction_tokens"] == unused["rejected_prediction_tokens"] == 0
    return drafted["choices"], drafted["usage"]["completion_tokens_details"]


def validate(text, schema):
    checker = formats.checker_of(jsonschema.Draft202012Validator)
    jsonschema.validate(json.loads(text), schema, format_checker=checker)


def favour(text, value):
    return {str(tiny.TOKENS.index(character)): value for character in text}


# ---- Answers ----


def generate_for_each_schema(server, samples, **fields):
    """Returns how many replies ended by themselves, for each schema."""
    ended, accepted, rejected = {}, 0, 0
    for seed, (name, schema) in enumerate(SCHEMAS.items()):
        choices, drafts = both_ways(server, response_format=held_to(schema), n=samples, seed=seed, **fields)
        complete = [choice["message"]["content"] for choice in choices if choice["finish_reason"] == "stop"]
        for text in complete:
            validate(text, schema)
        ended[name] = len(complete)
        accepted += drafts["accepted_prediction_tokens"]
        rejected += drafts["rejected_prediction_tokens"]
    assert accepted and rejected
    return ended


def test_a_thousand_hot_generations_validate_and_do_not_depend_on_drafts(plain):
    assert len(SCHEMAS) >= 30
    samples = -(-1000 // len(SCHEMAS))
    ended = generate_for_each_schema(plain, samples, temperature=2, logit_bias=favour('"]}', 5))
    assert all(ended.values()) and sum(ended.values()) >= 800, ended


@pytest.mark.full
def test_the_same_holds_with_real_weights():
    with serve(SMOL, "--quant", "q8_0", "--threads", 2) as server:
        samples = -(-1000 // len(SCHEMAS))
        ended = generate_for_each_schema(server, samples, temperature=1.5, max_tokens=96)
    assert sum(ended.values()) >= 300, ended


def test_a_draft_is_cut_at_its_first_illegal_token(plain):
    schema = {"type": "object", "properties": {"a": whole(-999, 999)}, "required": ["a"]}
    fields = {
        "messages": [{"role": "user", "content": '{"a": "x"}' * 20}],
        "response_format": held_to(schema),
    }
    choices, _ = both_ways(plain, **fields)
    validate(choices[0]["message"]["content"], schema)
    predicted, drafts = both_ways(plain, prediction={"type": "content", "content": '{"a": "x"}'}, **fields)
    assert predicted == choices
    assert drafts["accepted_prediction_tokens"] >= len('{"a":')


def test_forced_text_takes_few_steps(plain):
    word = "0123456789" * 4
    choices, drafts = both_ways(plain, choice=[word], cache_prompt=False)
    assert choices[0]["message"]["content"] == word
    assert drafts["accepted_prediction_tokens"] >= len(word) - 3


def test_choice_and_regex(plain):
    words = ["yes", "yes, é", 'no "x"']
    choices, _ = both_ways(plain, choice=words, n=32, temperature=3)
    assert {choice["message"]["content"] for choice in choices} == set(words)
    pattern = r"[A-F]{2}-\d{1,3}(\.é)?"
    choices, _ = both_ways(plain, regex=pattern, n=16)
    assert all(re.fullmatch(pattern, choice["message"]["content"]) for choice in choices)


def test_bans_combine_with_the_mask(plain):
    choices, _ = both_ways(plain, regex="[12]{8}", logit_bias=favour("1", -100))
    assert choices[0]["message"]["content"] == "2" * 8
    fields = {"regex": "33[12]", "logit_bias": favour("12", -100)}
    assert "no token" in chat(plain, 400, **fields)["error"]["message"]
    text = ""
    with pytest.raises(openai.APIError, match="no token"):
        for chunk in plain.client.chat.completions.create(
            model="", messages=HELLO, stream=True, extra_body=fields
        ):
            text += chunk.choices[0].delta.content or ""
    assert "33".startswith(text)


def test_too_many_open_branches_fail_the_request(plain):
    strings = [record(a={"type": "string", "maxLength": 4, "pattern": f"{n}$"}) for n in range(33)]
    counts = [
        record(a={"anyOf": [{"type": "string", "maxLength": n} for n in range(at, at + 600)]})
        for at in (0, 600)
    ]
    for branches in (strings, counts):
        for draft in (True, False, True):
            error = chat(plain, 400, response_format=held_to({"anyOf": branches}), draft=draft)["error"]
            assert "more than 32 patterns or 1024 alternatives" in error["message"]
    [choice], _ = both_ways(plain, response_format=held_to({"anyOf": strings[:32]}))
    validate(choice["message"]["content"], {"anyOf": strings[:32]})


def test_min_tokens_holds_off_the_end(plain):
    eager = {str(tiny.EOS_ID): 50}
    assert both_ways(plain, logit_bias=eager)[0][0]["token_ids"] == [tiny.EOS_ID]
    assert both_ways(plain, logit_bias=eager, min_tokens=5)[0][0]["token_ids"].index(tiny.EOS_ID) == 5
    assert (
        len(both_ways(plain, logit_bias=eager, min_tokens=5, regex=r"\d+")[0][0]["message"]["content"]) == 5
    )


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        (
            {"response_format": held_to({"properties": {"a": {"extends": {}}}})},
            "response_format",
            "properties/a",
        ),
        ({"response_format": {"type": "json_schema"}}, "response_format", "schema"),
        ({"response_format": {"type": "json_object"}, "regex": "a"}, "regex", "only one"),
        ({"guided_regex": r"(a)\1"}, "guided_regex", "regex"),
        ({"choice": []}, "choice", "one or more"),
        ({"tools": TOOLS}, "tools", "chat template has no tools"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        ({"thinking_budget": 5}, "thinking_budget", "<think>"),
        ({"regex": "a", "ignore_eos": True}, "ignore_eos", "constraint"),
    ],
)
def test_what_cannot_be_enforced_is_refused(plain, fields, param, words):
    error = chat(plain, 400, stream=True, **fields)["error"]
    assert error["param"] == param and words in error["message"], error


def test_capabilities_follow_the_template(plain, qwen, llama):
    tables = [server.json("/v1/models")["data"][0]["capabilities"] for server in (plain, qwen, llama)]
    assert [(t["tools"], t["thinking_budget"]) for t in tables] == [
        (False, False),
        (True, True),
        (True, False),
    ]


# ---- Reasoning ----

# It opens its reasoning once, and then writes digits, which have only one spelling in tokens.
THINKING = {
    "logit_bias": favour("0123456789", 40) | {str(THINK): 100, str(END_THINK): 35},
    "presence_penalty": 100,
}


def streamed(server, **fields):
    """The choice as the openai package puts it together from a stream."""
    tools = {"tools": fields.pop("tools")} if "tools" in fields else {}
    state = ChatCompletionStreamState()
    for chunk in server.client.chat.completions.create(
        model="", messages=HELLO, seed=1, max_tokens=200, stream=True, extra_body=fields, **tools
    ):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices


def summary(choice):
    choice = choice if isinstance(choice, dict) else choice.model_dump()
    message = choice["message"]
    calls = [
        (c["id"], c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or []
    ]
    return message.get("reasoning_content") or "", message["content"] or "", calls, choice["finish_reason"]


def every_way(server, **fields):
    """Each choice's reasoning, content, calls and finish reason: drafted or not, and streamed or not."""
    whole = [summary(choice) for choice in both_ways(server, **fields)[0]]
    assert [summary(choice) for choice in streamed(server, **fields)] == whole
    return whole


def test_the_constraint_starts_where_the_reasoning_ends(qwen):
    for reasoning, content, _, finish in every_way(qwen, response_format=held_to(POINT), n=4, **THINKING):
        assert reasoning.isdigit() and finish == "stop"
        validate(content, POINT)


def test_json_object_on_a_thinking_model(qwen):
    fields = THINKING | {"logit_bias": THINKING["logit_bias"] | favour("}", 20)}
    [(reasoning, content, _, _)] = every_way(qwen, response_format={"type": "json_object"}, **fields)
    assert reasoning.isdigit() and isinstance(json.loads(content), dict)


def test_reasoning_that_ends_in_the_middle_of_a_draft(qwen):
    [(reasoning, _, _, _)] = every_way(qwen, **THINKING)
    prediction = {"type": "content", "content": f"<think>{reasoning}</think>123456"}
    choices, drafts = both_ways(qwen, response_format=held_to(POINT), prediction=prediction, **THINKING)
    assert choices[0]["message"]["reasoning_content"] == reasoning
    assert drafts["accepted_prediction_tokens"] >= len(reasoning) + 2
    assert drafts["reasoning_tokens"] == len(reasoning) + 1
    validate(choices[0]["message"]["content"], POINT)


def test_without_thinking_the_constraint_holds_from_the_start(qwen):
    for switch in ({"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}):
        [(reasoning, content, _, _)] = every_way(qwen, response_format=held_to(POINT), **THINKING, **switch)
        assert not reasoning
        validate(content, POINT)


@pytest.mark.parametrize("budget", [0, 1, 7])
def test_a_budget_ends_the_reasoning(spelt, budget):
    fields = {"response_format": held_to(POINT), "logit_bias": favour("0123456789", 40), "n": 2}
    for reasoning, content, _, _ in every_way(spelt, thinking_budget=budget, **fields):
        assert len(reasoning) == budget
        validate(content, POINT)


# ---- Tools ----


def check_calls(calls):
    assert calls and len({id for id, _, _ in calls}) == len(calls)
    for _, name, arguments in calls:
        validate(arguments, PARAMETERS[name])
    return [name for _, name, _ in calls]


@pytest.fixture(params=["qwen", "spelt", "llama"])
def caller(request):
    """A server, and the fields that keep its reasoning short."""
    extra = {"qwen": {"reasoning_effort": "none"}, "spelt": {"thinking_budget": 2}, "llama": {}}
    return request.getfixturevalue(request.param), {"tools": TOOLS, "temperature": 2} | extra[request.param]


def test_a_required_call_fits_its_tool(caller):
    server, fields = caller
    names = []
    for _, content, calls, finish in every_way(
        server, tool_choice="required", parallel_tool_calls=False, n=64, **fields
    ):
        assert (content, len(calls), finish) == ("", 1, "tool_calls")
        names += check_calls(calls)
    assert set(names) == set(PARAMETERS)


def test_a_named_tool_is_called_once(caller):
    server, fields = caller
    named = {"type": "function", "function": {"name": "move"}}
    for _, _, calls, _ in every_way(server, tool_choice=named, n=4, **fields):
        assert check_calls(calls) == ["move"]
    named["function"]["name"] = "jump"
    assert "jump" in chat(server, 400, tool_choice=named, **fields)["error"]["message"]


def test_a_call_that_is_cut_short_says_so(caller):
    server, fields = caller
    [choice] = chat(server, tool_choice="required", parallel_tool_calls=False, **fields)["choices"]
    [cut] = chat(server, tool_choice="required", max_tokens=len(choice["token_ids"]) - 5, **fields)["choices"]
    assert cut["finish_reason"] == "length"


def test_the_model_may_call_several_tools_or_none(qwen):
    eager = {"tools": TOOLS, "reasoning_effort": "none", "n": 8, "temperature": 2}
    eager["logit_bias"] = {str(CALL): 12, str(tiny.EOS_ID): 4, str(tiny.TOKENS.index("Ċ")): 4}
    ended = [calls for _, _, calls, finish in every_way(qwen, **eager) if finish == "tool_calls"]
    assert max(len(check_calls(calls)) for calls in ended) > 1
    assert {len(calls) for _, _, calls, _ in every_way(qwen, parallel_tool_calls=False, **eager)} <= {0, 1}
    for _, content, calls, _ in every_way(qwen, tool_choice="none", **eager):
        assert not calls and "<tool_call>" not in content


def test_tools_and_their_results_are_rendered_as_transformers_does(qwen, tmp_path):
    from transformers import PreTrainedTokenizerFast

    tools = [
        {"type": "function", "function": {"parameters": POINT, "name": "move", "description": "a < b & é"}}
    ]
    arguments = {"x": 1, "up": True}

    def conversation(arguments):
        call = {"id": "1", "type": "function", "function": {"name": "move", "arguments": arguments}}
        return [
            *HELLO,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "done"},
        ]

    messages = conversation(json.dumps(arguments, separators=(",", ":")))
    messages[1]["content"] = None
    ids = chat(qwen, messages=messages, tools=tools, max_tokens=1)["choices"][0]["prompt_token_ids"]
    oracle = PreTrainedTokenizerFast.from_pretrained(tiny.write_folder("qwen3", tmp_path))
    assert qwen.json("/detokenize", {"tokens": ids})["prompt"] == oracle.apply_chat_template(
        conversation(arguments),
        tools=tools,
        chat_template=template("qwen3").read_text(),
        tokenize=False,
        add_generation_prompt=True,
    )


# ---- Real weights ----


class Person(pydantic.BaseModel):
    name: str
    age: int


class Weather(pydantic.BaseModel):
    """Get the current temperature in a city."""

    city: str


def test_parse_with_a_pydantic_model(smol):
    question = "Give the name and age as JSON. Maria is 31 years old."
    with serve(smol, "--quant", "q8_0") as server:
        reply = server.client.chat.completions.parse(
            model="", messages=[{"role": "user", "content": question}], response_format=Person, temperature=0
        )
    assert reply.choices[0].message.parsed == Person(name="Maria", age=31)


@pytest.mark.full
def test_a_tool_loop_of_two_turns():
    model = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    messages = [{"role": "user", "content": "What is the temperature in Oslo right now?"}]
    tools = [openai.pydantic_function_tool(Weather, name="get_temperature")]
    fields = {"model": "", "tools": tools, "temperature": 0, "max_tokens": 80}
    with serve(model, "--quant", "q8_0", "-t", 2, "--chat-template-file", template("qwen2_5")) as server:
        first = server.client.chat.completions.parse(messages=messages, **fields).choices[0]
        assert first.finish_reason == "tool_calls", first.message
        [call] = first.message.tool_calls
        assert call.function.parsed_arguments == Weather(city="Oslo")
        messages += [
            first.message,
            {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees in Oslo."},
        ]
        second = server.client.chat.completions.create(messages=messages, **fields).choices[0]
    assert second.finish_reason == "stop" and "17" in second.message.content, second.message


def test_a_ban_that_leaves_no_token_is_named(plain):
    body = {"messages": HELLO, "max_tokens": 4, "structured_outputs": {"json": POINT}}
    (brace,) = plain.json("/tokenize", {"content": "{"})["tokens"]
    error = plain.refusal(body | {"logit_bias": {brace: -100}}, "/v1/chat/completions")
    assert "the bans and the mask leave no token to draw" in error["message"]
    assert plain.choice(body | {"logit_bias": {brace: -99}})["message"]["content"].startswith("{")

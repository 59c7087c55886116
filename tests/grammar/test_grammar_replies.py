"""Reasoning and calls of tools around an answer, and masks over real vocabularies."""

import itertools
import json
import re

import jsonschema
import masks
import pytest
from programs import BenchError
from support import tokenizer_styles as styles
from support.grammar_driver import (
    ALLOWED,
    AUTO,
    HERMES,
    LLAMA3,
    NONE,
    OPEN,
    REQUIRED,
    Grammars,
    Refused,
    write_folder,
    write_vocabulary,
)
from support.paths import BUILD
from support.schemas import BOOLEAN, SCHEMAS, record, text

PARAMETERS = {"get": record(city=text(4)), "get.all": SCHEMAS["zod_tree"], "now": None}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": p}} for n, p in PARAMETERS.items()]
GET = '<tool_call>\n{"name": "get", "arguments": {"city": "Oslo"}}\n</tool_call>'
NOW = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
LLAMA_GET = '{"name": "get", "parameters": {"city": "Oslo"}}'
LLAMA = {"tools": TOOLS, "tool_format": LLAMA3}


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_vocabulary(tmp_path_factory.mktemp("vocabulary"))) as driver:
        yield driver


@pytest.mark.parametrize(
    ("constraint", "good", "bad"),
    [
        (
            {"reasoning": OPEN, "json_schema": BOOLEAN},
            ["</think>true", "a <</th</think>\n\ntrue", ["<|im_start|>", "</think>", "\n\n", "true"]],
            [
                "true",
                "hm",
                "</think>",
                "</think>\n\n\ntrue",
                "</think> true",
                ["</think>", "<|im_start|>", "true"],
            ],
        ),
        (
            {"reasoning": ALLOWED, "json_schema": BOOLEAN},
            [
                "true",
                "<think>true</think>\nfalse",
                ["<t", "h", "i", "n", "k>", "</", "think", ">\n\n", "true"],
            ],
            ["<think>true", " true", "\n<think></think>true", "true<think></think>"],
        ),
        (
            {"reasoning": ALLOWED, "regex": r"[^!]+"},
            ["<thin", "<think>!</think>a", " <think>!</think>a", "a<think>"],
            ["<think>a", " <think>a", "<think></think>\n", "<think></think>!"],
        ),
        ({"reasoning": OPEN}, ["", "hm", "</think>  x"], [b"\xc3", b"\xff", b"\xc3</think>"]),
        (
            {"tools": TOOLS},
            ["", "Hi <tool_cal", GET, "Wait. <" + NOW, "</tool_call>"],
            [
                "<tool_call>",
                GET + "\n",
                f"{GET}\n{NOW}",
                GET.replace("Oslo", "Paris"),
                NOW.replace("now", "no"),
            ],
        ),
        (
            {"tools": TOOLS, "parallel_tool_calls": True},
            [f"{GET}\n{NOW}\n{GET}"],
            [GET + NOW, f"{GET}\nDone", NOW.replace("{}", '{"a": 1}')],
        ),
        ({"tools": TOOLS, "tool_choice": NONE}, ["Hi", "<tool_call"], [GET, ["a", "<tool_call>"]]),
        ({"tools": TOOLS, "tool_choice": REQUIRED}, [GET, NOW], ["", "Hi", "Hi" + GET]),
        (
            {"tools": TOOLS, "tool_choice": REQUIRED, "tool_name": "now", "parallel_tool_calls": True},
            [NOW],
            [GET, f"{NOW}\n{NOW}"],
        ),
        ({"tools": TOOLS, "json_schema": BOOLEAN}, ["true", GET], ["Hi", "true" + GET]),
        ({"tools": TOOLS, "json_schema": BOOLEAN, "tool_choice": REQUIRED}, [GET], ["true"]),
        ({"tools": TOOLS, "json_schema": BOOLEAN, "tool_choice": NONE}, ["true"], [GET]),
        ({"tools": TOOLS, "regex": ".*"}, ["<tool", "a<tool_call>", GET], ["<tool_call>a"]),
        (
            {"tools": TOOLS, "reasoning": OPEN, "regex": r"\s+yes"},
            ["</think> yes", "</think>\n\n\nyes", "</think>\n\n" + GET],
            ["</think> " + GET, "</think>\n\n\n" + GET],
        ),
        ({**LLAMA, "reasoning": OPEN, "choices": [" a"]}, ["</think> a"], ["</think> " + LLAMA_GET]),
        (
            {"tools": TOOLS, "reasoning": ALLOWED},
            ["<think><tool_call></think>\n\n" + GET, "<t" + GET, " " + GET, "<think>"],
            ["<think></think><tool_call>", " <tool_call>"],
        ),
        (
            LLAMA,
            ["Hi", LLAMA_GET, '{"name": "other", "parameters": 1', 'a{"name": "get", "parameters": 1'],
            [LLAMA_GET[:-1], LLAMA_GET + "\n", '{"name": "get", "parameters": 1}'],
        ),
        ({**LLAMA, "tool_choice": NONE}, ['{"name": "get"}'], [LLAMA_GET]),
        ({**LLAMA, "tool_choice": REQUIRED}, [LLAMA_GET], ["Hi", '{"name": "get"}']),
        (
            {**LLAMA, "json_schema": {"type": "object"}},
            [LLAMA_GET, '{"name": "get"}', '{"name": "other", "parameters": 1}'],
            ['{"name": "get", "parameters": 1}', "Hi"],
        ),
        ({**LLAMA, "reasoning": OPEN}, ["</think> \n" + LLAMA_GET], ["</think> \n" + LLAMA_GET[:-1]]),
    ],
)
def test_outline(grammars, constraint, good, bad):
    """Grammar 2 differs only in allowing more spellings of a call."""
    assert grammars.accepted(good + bad, **constraint, grammar=1) == good
    spelt_otherwise = [GET + "\n", LLAMA_GET + "\n"] + [GET + NOW] * ("parallel_tool_calls" in constraint)
    assert grammars.accepted(good + bad, **constraint) == good + [t for t in bad if t in spelt_otherwise]


def test_thinking_budget(grammars):
    limited = {"reasoning": ALLOWED, "thinking_budget": 2, "choices": ["yes"]}
    assert grammars.forced(["<think>", "the"], **limited) == ("", False)
    assert grammars.forced(["<think>", "the", "<|im_start|>"], **limited) == ("\n</think>", False)
    assert grammars.forced(["<think>", "the", "</think>", "\n\n"], **limited) == ("yes", True)
    cut = ["<think>", "the", b"\xe6\x97"]
    texts = [[*cut, b"\xa5", "\n", "</think>"], [*cut, "\n"], [*cut, b"\xa5", "a"]]
    assert grammars.accepted(texts, complete=False, **limited) == texts[:1]
    assert grammars.forced("", reasoning=OPEN, thinking_budget=0) == ("\n</think>", False)


def test_a_named_call_is_drafted_whole(grammars):
    named = {"tools": TOOLS, "tool_choice": REQUIRED, "tool_name": "now"}
    assert grammars.forced("", **named, grammar=1) == (NOW, True)
    assert grammars.usual("", **named) == NOW


def calls_in(answer, tool_format):
    if tool_format == LLAMA3:
        is_call = re.match(r'\{"name": "(get|get\.all|now)", "parameters": ', answer)
        return [json.loads(answer)] if is_call else []
    calls = answer[answer.index("<tool_call>") :] + "\n" if "<tool_call>" in answer else ""
    assert re.fullmatch(r"(<tool_call>\n.*\n</tool_call>\n)*", calls)
    return [json.loads(line) for line in calls.split("\n")[1::3]]


@pytest.mark.parametrize("tool_format", [HERMES, LLAMA3])
@pytest.mark.parametrize("tool_choice", [AUTO, NONE, REQUIRED])
def test_random_replies_of_grammar_1(grammars, tool_format, tool_choice):
    forms = [{}, {"json_schema": record(name=text(3))}, {"regex": r"[\s\S]{0,9}"}]
    called = 0
    for form, reasoning in itertools.product(forms, [0, ALLOWED, OPEN]):
        constraint = {"tools": TOOLS, "tool_format": tool_format, "tool_choice": tool_choice, **form}
        constraint |= {
            "reasoning": reasoning,
            "thinking_budget": 5,
            "parallel_tool_calls": True,
            "grammar": 1,
        }
        before = ["", "<think></think>", "</think>"][max(reasoning - 1, 0)]
        starts = ["", before + "<tool_call", before + '{"name": "get", "parameters"']
        for start in grammars.accepted(starts, complete=False, **constraint | {"thinking_budget": 99}):
            budget = {"thinking_budget": 99} if start else {}
            for reply in grammars.replies(3, start, thorough=True, most=60, **constraint | budget):
                thinks = reasoning == OPEN or (reasoning and reply.lstrip(" \n\t\r").startswith("<think>"))
                answer = reply.partition("</think>")[2].lstrip(" \n\t\r") if thinks else reply
                is_content = form and (tool_choice == NONE or (answer[:1] != "<" and tool_format == HERMES))
                calls = [] if is_content else calls_in(answer, tool_format)
                assert bool(calls) == (tool_choice == REQUIRED) or tool_choice == AUTO, reply
                for call in calls:
                    arguments = call["arguments" if tool_format == HERMES else "parameters"]
                    jsonschema.validate(arguments, PARAMETERS[call["name"]] or {"const": {}})
                if "json_schema" in form and not calls:
                    jsonschema.validate(json.loads(answer), form["json_schema"])
                called += len(calls)
    assert (called > 0) == (tool_choice != NONE)


def tool(**function):
    return {"type": "function", "function": function}


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([], "an array of one or more functions"),
        ([tool(name="a"), "b"], '#/1: must be {"type": "function"'),
        ([{"type": "search", "function": {"name": "a"}}], "#/0: must be"),
        ([tool(name="a b")], "#/0/function/name: must be 1 to 64 of"),
        ([tool(name="a" * 65)], "#/0/function/name: must be 1 to 64 of"),
        ([tool()], "#/0/function/name: must be 1 to 64 of"),
        ([tool(name="a"), tool(name="a")], "#/1/function/name: two tools are named 'a'"),
        ([tool(name="a", parameters=[])], "#/0/function/parameters: must be an object"),
        ([tool(name="a", parameters=BOOLEAN, strict=True)], "#/0/function/parameters: allows no value"),
        (
            [tool(name="a", parameters=record(x={"unevaluatedItems": {}}), strict=True)],
            "#/0/function/parameters/properties/x/unevaluatedItems",
        ),
    ],
)
def test_bad_tools(grammars, tools, message):
    with pytest.raises(Refused) as refusal:
        grammars.ask(tools=tools)
    assert message in str(refusal.value)
    assert refusal.value.field == "tools"


def test_an_unknown_tool(grammars):
    with pytest.raises(Refused, match="no tool is named 'put'") as refusal:
        grammars.ask(tools=TOOLS, tool_choice=REQUIRED, tool_name="put")
    assert refusal.value.field == "tool_choice"


# ---- Whole slices of a vocabulary, against its tokens one by one ----

STRINGS = [
    {},
    {"maxLength": 50},
    {"maxLength": 12},
    {"pattern": "^[a-z ]{1,14}$"},
    {"pattern": "^[A-Z][a-z]+( [A-Z][a-z]+)*$", "minLength": 4, "maxLength": 20},
    {"pattern": r"^[\p{L}_]+$", "maxLength": 9},
    {"pattern": "^[^,]*$"},
    {"pattern": "ing$", "maxLength": 10},
    {"format": "email"},
    {"pattern": "^[^.]{2,45}$"},
    {"pattern": "^[a -]{0,44}!!!$", "maxLength": 46},
]


def assert_masks_are_plain(folder, most):
    with Grammars(folder) as driver:
        for string in STRINGS:
            driver.replies(1, '["', True, most, json_schema={"items": {"type": "string", **string}})
        driver.replies(1, '{"', True, most, json_schema=SCHEMAS["open_object"])
        driver.replies(1, "", True, most, regex=r"[^\n]{0,30}")
        driver.replies(1, "a <tool", True, most, tools=TOOLS)
        driver.replies(1, GET[:-20], True, most, tools=TOOLS)
        driver.replies(1, '{"name": "', True, most, json_schema={"type": "object"}, **LLAMA)


@pytest.mark.parametrize(
    "string", [{"maxLength": 70}, {"pattern": "^a{0,70}$"}, {"pattern": "^a*!{6}$", "maxLength": 76}]
)
def test_masks_near_a_bound(tmp_path, string):
    """Places far from the bound share a kept mask. Tokens of every length show where that must stop."""
    tokens = [bytes([byte]) for byte in range(256)] + [
        b"a" * n + end for n in range(2, 40) for end in (b"", b'"')
    ]
    filler = [bytes(letters) + b'"' for letters in itertools.product(b'a\\"', repeat=7)]  # worth keeping
    with Grammars(write_vocabulary(tmp_path, tokens + filler)) as driver:
        texts = [driver.spell('"' + "a" * 70)]
        answer = driver.ask(texts=texts, thorough=True, json_schema={"type": "string", **string})
    assert answer["texts"][0]["taken"] == 71


def test_masks_of_a_real_vocabulary(smol):
    assert_masks_are_plain(smol, 6)


def test_masks_of_a_vocabulary_with_byte_fallback(tmp_path):
    assert_masks_are_plain(write_folder(styles.build("llama2"), tmp_path), 20)


@pytest.mark.full
def test_masks_of_a_large_vocabulary(tmp_path):
    try:
        tokens = masks.qwen_tokens()
    except BenchError as error:
        pytest.skip(str(error))
    assert_masks_are_plain(write_vocabulary(tmp_path, tokens), 40)


def test_the_benchmark_runs(tmp_path):
    rows = masks.measure(BUILD, [bytes([byte]) for byte in range(256)], tmp_path)
    assert [len(row.first) for row in rows] == [len(reply.encode()) + 1 for *_, reply in masks.CASES]

"""A lenient schema never fails: what cannot be enforced is left free, and named."""

import json
import random

import pytest
from support.grammar_driver import REQUIRED, Grammars, Refused, write_vocabulary
from support.random_schemas import odd_schema
from support.schemas import BOOLEAN, array, record, text, whole
from support.validation import CALL, END_OF_CALL, accepted_arguments, dumps, tool

BACKREFERENCE = r"^(a)\1$"
V = "#/0/function/parameters/properties/v"


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_vocabulary(tmp_path_factory.mktemp("vocabulary"))) as driver:
        yield driver


def tagged(values):
    return {"anyOf": [record(tag={"const": n}, a=value) for n, value in enumerate(values)]}


@pytest.mark.parametrize(
    ("schema", "paths", "good", "bad"),
    [
        (text(3, pattern=BACKREFERENCE), ["/pattern"], ["aa"], ["aaaa", 1]),
        (text(50, pattern="a.{40}$"), ["/pattern"], ["a" * 41], [1]),
        ({"type": "string", "format": "regex"}, ["/format"], ["a+"], [1]),
        ({"type": "string", "minLength": 10**9}, ["/minLength"], ["a"], [1]),
        ({"type": "file", "maxLength": 1}, ["/type"], [1, "a"], ["aa"]),
        (text(-1, minLength="one"), ["/maxLength", "/minLength"], [""], [1]),
        (whole(0, 9) | {"multipleOf": 0}, ["/multipleOf"], [3], [10]),
        (array(record(a=BOOLEAN), 3, uniqueItems=True), ["/uniqueItems"], [[{"a": True}]], [[{}]]),
        (record(a="string", b=BOOLEAN), ["/properties/a"], [{"a": 1, "b": True}], [{"a": 1, "b": 1}]),
        ({"$ref": "https://x.org/s", "properties": {"a": BOOLEAN}}, ["/$ref"], [{"b": 1}], [{"a": 1}]),
        ({"$ref": V.replace("/0/function/parameters", ""), "type": "null"}, ["/$ref"], [None], [1]),
        (
            record(a=BOOLEAN) | {"patternProperties": {"(": True}},
            ["/additionalProperties", "/patternProperties"],
            [{"a": True, "(": 1}],
            [{"a": 1}],
        ),
        (record(**{"é/b": {"extends": {}}}), ["/properties/é~1b/extends"], [{"é/b": 1}], [{}]),
        # These allow no value.
        (whole(3, 2), [""], [7], ["a"]),
        ({"type": "string", "enum": [1]}, [""], ["a"], [None]),
        (record(a=BOOLEAN) | {"required": ["b"]}, ["/required"], [{"a": True}], [{"a": 1}]),
        ({"oneOf": [BOOLEAN, BOOLEAN]}, ["/oneOf"], [True], [1]),
        # What is left free under a negation must not count as a match.
        (text(2) | {"not": {"pattern": BACKREFERENCE}}, ["/not/pattern"], ["b"], [1]),
        (
            {"oneOf": [text(2), text(3, pattern=BACKREFERENCE)]},
            ["/oneOf/1/pattern"],
            ["b"],
            [1, "aaaa"],
        ),
        (
            {"if": {"$ref": "#/gone"}, "then": BOOLEAN, "else": {"type": "null"}},
            ["/if/$ref"],
            [True, None],
            [1],
        ),
        (
            {"not": {"properties": {"a": {"type": "text"}}}, "type": "object"},
            ["/not/properties/a/type"],
            [{"a": 1}],
            [{}],
        ),
        # These are too broad.
        ({"type": "integer", "anyOf": [{"const": n} for n in range(1025)]}, ["/anyOf"], [1024], ["a"]),
        (
            record(**{f"k{n}": BOOLEAN for n in range(24)}, optional=[f"k{n}" for n in range(24)])
            | {"dependentRequired": {f"k{n}": [f"k{n + 12}"] for n in range(12)}},
            ["/dependentRequired"],
            [{"k0": True, "k12": True}],
            [{"k0": 1}],
        ),
    ],
)
def test_what_cannot_be_enforced_is_left_free(grammars, schema, paths, good, bad):
    parameters = record(v=schema, ok=BOOLEAN)
    with pytest.raises(Refused):
        grammars.ask(**tool(parameters))
    assert grammars.ask(**tool(parameters, strict=False))["unenforced"] == ", ".join(
        V + path for path in paths
    )
    values = [{"ok": True, "v": value} for value in good + bad] + [{"ok": 1, "v": good[0]}]
    assert accepted_arguments(grammars, values, parameters, strict=False) == values[: len(good)]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "array", "items": {"type": "string"}, "enum": ["a", "b"]}, ["a"], [1]),
        ({"type": "integer", "enum": ["1", "2"]}, 1, "1"),
    ],
)
def test_a_misfit_enum_does_not_lose_an_optional_argument(grammars, schema, good, bad):
    parameters = record(v=schema, optional=["v"])
    assert grammars.ask(**tool(parameters, strict=False))["unenforced"] == V + "/enum"
    values = [{}, {"v": good}, {"v": bad}]
    assert accepted_arguments(grammars, values, parameters, strict=False) == values[:2]
    assert accepted_arguments(grammars, values, parameters) == values[:1]


@pytest.mark.parametrize(
    ("values", "path"),
    [
        ([text(4, pattern=f"{n}$") for n in range(33)], "#/anyOf/32/properties/a/pattern"),
        ([{"anyOf": [text(n) for n in range(at, at + 600)]} for at in (0, 600)], "#/anyOf"),
    ],
)
def test_no_mask_is_too_broad(grammars, values, path):
    schema = {"anyOf": [record(a=value) for value in values]}
    assert grammars.replies(4, '{"a": "', json_schema=schema) == []
    assert grammars.replies(4, '{"a": "', json_schema=schema, lenient=True)
    assert grammars.ask(json_schema=schema, lenient=True)["unenforced"].endswith(path)


def test_patterns_that_are_never_open_together_stay(grammars):
    schema = record(**{f"k{n}": text(4, pattern=f"{n}$") for n in range(40)})
    assert grammars.ask(json_schema=schema, lenient=True)["unenforced"] == ""


@pytest.mark.parametrize(
    ("schema", "unenforced", "good", "bad"),
    [
        ('{"type": "null", "maximum": 1e1, "type": "integer", "maximum": 2.5}', "#", "2", "3"),
        ('{"items": ' * 300 + '{"type": "null"}' + "}" * 300, "", "[" * 300 + "null" + "]" * 300, "[" * 301),
        (dumps({"title": "x" * 2**21, **BOOLEAN}), "", "true", "1"),
        ("false", "#", "1", "}"),
        (dumps({"allOf": [{"anyOf": [{}, {}]}] * 40 + [{"enum": []}]}), None, "1", "}"),
    ],
    ids=["repeated", "deep", "long", "false", "endless"],
)
def test_limits_on_the_document(grammars, schema, unenforced, good, bad):
    assert grammars.accepted([good, bad], json_schema=schema, lenient=True) == [good]
    named = grammars.ask(json_schema=schema, lenient=True)["unenforced"]
    assert named == unenforced or (unenforced is None and named.startswith("#"))


def test_lenient_tools_take_nothing_from_a_strict_one(grammars):
    def function(name, parameters, **more):
        return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}

    tools = [function(f"t{n}", record(a=text(50, pattern=f"a.{{4{n}}}$"))) for n in range(9)]
    tools += [function("twice", {"title": "?"}), function("f", record(a=whole(1, 2)), strict=True)]
    constraint = {"tools": json.dumps(tools).replace('"title": "?"', '"title": "a", "title": "b"')}
    calls = [CALL + dumps({"a": n}) + END_OF_CALL for n in (2, 3)]
    answer = grammars.ask(texts=list(map(grammars.spell, calls)), tool_choice=REQUIRED, **constraint)
    assert [text["taken"] == len(call) for text, call in zip(answer["texts"], calls, strict=True)] == [
        True,
        False,
    ]
    assert [path.split("/")[1] for path in answer["unenforced"].split(", ")] == list(map(str, range(10)))


def damaged(value, dice):
    if dice.random() < 0.08:
        return dice.choice([None, -1, 0.5, "x", "#/x", [], ["x"], [[]], {"x": 1}, {"$ref": "#"}, False])
    if isinstance(value, dict):
        return {key: damaged(part, dice) for key, part in value.items()}
    return [damaged(part, dice) for part in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(300, 6000), marks=pytest.mark.full)])
def test_damaged_schemas_are_served(grammars, seeds):
    for seed in seeds:
        dice = random.Random(seed)
        schema = {"type": dice.choice(["object", "array"]), "allOf": [damaged(odd_schema(dice, 3), dice)]}
        for reply in grammars.replies(3, most=40, json_schema=schema, lenient=True):
            json.loads(reply)

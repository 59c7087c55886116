"""The rule of masks: every valid value can be reached, no invalid one can, and there is no dead end."""

import json
import random

import hypothesis.configuration
import hypothesis_jsonschema
import jsonschema
import maskbench
import pydantic
import pytest
from support.grammar_driver import Grammars, Refused, write_vocabulary
from support.paths import BUILD
from support.random_schemas import VALUES, explicit, odd_schema, random_value, tool_schema
from support.schemas import BOOLEAN, array, record, text, whole
from support.validation import accepted_arguments, assert_valid, dumps, shuffled, validator_of

hypothesis.configuration.set_hypothesis_home_dir(BUILD / "hypothesis")

DRAFT_7 = jsonschema.Draft7Validator
BEYOND = ("can be enforced only", "cannot be enforced", "are sought", "1024 alternatives", "32 patterns")


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_vocabulary(tmp_path_factory.mktemp("vocabulary"))) as driver:
        yield driver


def walks(grammars, schema, thorough=False):
    """The driver checks each step for a dead end and, if thorough, each mask against every token."""
    replies = grammars.replies(8, most=60, thorough=thorough, json_schema=schema)
    for start in grammars.accepted(["{", "["], complete=False, json_schema=schema):
        replies += grammars.replies(4, start, most=60, thorough=thorough, json_schema=schema)
    return replies


# ---- Seeded schemas ----


def instances_of(schema, seed, count):
    found = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(hypothesis_jsonschema.from_schema(schema))
    def collect(instance):
        found.append(instance)

    collect()
    return found


def in_format_order(value, schema, dice):
    """Shuffles the keys, and then puts the required ones back in the schema's order."""
    schema = schema.get("anyOf", [schema])[0]
    if isinstance(value, list):
        return [in_format_order(item, schema["items"], dice) for item in value]
    if not isinstance(value, dict):
        return value
    required = (name for name in schema["properties"] if name in schema["required"])
    keys = [next(required) if key in schema["required"] else key for key in shuffled(value, dice)]
    return {key: in_format_order(value[key], schema["properties"].get(key, {}), dice) for key in keys}


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 120), marks=pytest.mark.full)])
def test_generated_instances_are_accepted(grammars, seeds):
    for seed in seeds:
        dice = random.Random(seed)
        schema = tool_schema(dice)
        instances = list({dumps(value): value for value in instances_of(schema, seed, 12)}.values())
        assert instances
        arguments = [shuffled(instance, dice) for instance in instances]
        silent = json.loads(json.dumps(schema).replace(', "additionalProperties": false', ""))
        for parameters in (schema, silent):
            accepted = accepted_arguments(grammars, arguments, parameters)
            assert [value for value in arguments if value not in accepted] == [], parameters
        answers = [dumps(in_format_order(instance, schema, dice)) for instance in instances]
        assert grammars.accepted(answers, json_schema=schema) == answers, schema
        assert_valid(grammars.replies(10, json_schema=silent), silent, default=DRAFT_7)


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(300, 12000), marks=pytest.mark.full)])
def test_odd_schemas_allow_just_their_valid_values(grammars, seeds):
    compiled = 0
    for seed in seeds:
        dice = random.Random(seed)
        schema = odd_schema(dice, root="#/$defs/all")
        whole_schema = {"$ref": "#/$defs/all", "$defs": {"all": schema}}
        parameters = record(v={"$ref": "#/$defs/all"}, optional=["v"]) | {"$defs": {"all": explicit(schema)}}
        values = list({dumps(v): {"v": v} for v in VALUES + [random_value(dice) for _ in range(60)]}.values())
        valid = list(filter(validator_of(parameters).is_valid, values))
        try:
            accepted = accepted_arguments(grammars, values, parameters)
        except Refused as refusal:
            assert any(why in str(refusal) for why in BEYOND), (seed, schema)
            accepted = accepted_arguments(grammars, values, parameters, strict=False)
            assert set(map(dumps, valid)) <= set(map(dumps, accepted)), (seed, schema)
            continue
        assert list(map(dumps, accepted)) == list(map(dumps, valid)), (seed, schema)
        compiled += 1
        try:
            assert_valid(walks(grammars, whole_schema, thorough=seed % 16 == 0), whole_schema)
        except Refused as refusal:
            assert any(why in str(refusal) for why in ("allows no value", *BEYOND)), (seed, schema)
    assert compiled > 0.85 * len(seeds)


# ---- Keys ----

ISSUE = record(body=text(9), owner=text(9), repo=text(9), title=text(9), optional=["body"])


def test_a_format_orders_only_its_required_keys(grammars):
    def answer(*keys):
        return dumps(dict.fromkeys(keys, ""))

    good = [answer("owner", "repo", "title", "body"), answer("owner", "body", "repo", "title")]
    bad = [answer("repo", "owner", "title"), answer("owner", "repo", "body")]
    bad += ['{"body": "", "owner": "", "body": "", "repo": "", "title": ""}']
    assert grammars.accepted(good + bad, json_schema=ISSUE) == good
    assert grammars.forced('{"owner": "", "body": "', json_schema=ISSUE) == ("", False)
    assert grammars.forced('{"body": "", "owner": ""', json_schema=ISSUE) == (', "repo": "', False)


def test_hundreds_of_keys_come_in_any_order(grammars):
    schema = record(**{f"key{n}": BOOLEAN for n in range(700)})
    arguments = shuffled(dict.fromkeys(schema["properties"], True), random.Random(0))
    lacking = {key: True for key in arguments if key != "key650"}
    assert accepted_arguments(grammars, [arguments, lacking], schema) == [arguments]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"const": {"a": 1, "b": {"c": 2, "d": 3}}}, ['{"b": {"d": 3, "c": 2}, "a": 1}'], ['{"a": 1}']),
        (
            {"patternProperties": {"^a": {"minimum": 1}, "b$": {"maximum": 2}}},
            ['{"ab": 1, "a": 3, "b": 0}'],
            ['{"ab": 0}', '{"ab": 3}', '{"c": 1}'],
        ),
        (
            {"type": "object", "minProperties": 2},
            ['{"": 1, "a": {"a": 1, "": 2}}', r'{"😀": 1, "\ud83d\ude01": 1}'],
            ['{"a": 1}', '{"": 1, "": 1}', r'{"é": 1, "\u00e9": 1}', r'{"😀": 1, "\ud83d\ude00": 1}'],
        ),
        ({"properties": {"a": BOOLEAN}, "minProperties": 2}, ['{"x": 1, "a": true}'], ['{"a": true}']),
        ({"properties": {}}, ['{"x": 1}'], []),
        (
            {"properties": {"a": BOOLEAN}, "if": {"required": ["b"]}, "then": {"required": ["a"]}},
            ["{}", '{"b": 1, "a": true}'],
            ['{"b": 1}', '{"c": 1}'],
        ),
        (
            {"oneOf": [{"type": "integer"}, {"type": "number"}]},
            ["0.5", "-2.25", "1e-7", "0.30000000000000004"],
            ["1", "1.0", "1.00000000000000000001", "0.99999999999999999999", "1.5e1"],
        ),
        (
            {"oneOf": [array(BOOLEAN, 9), array({"type": "null"}, 9)]},
            ["[true, false]", "[null]"],
            ["[]", "[true, null]"],
        ),
        (
            array({"type": "number"}, 9, uniqueItems=True),
            ["[1, 1.5, 10, -1]", "[1.0, 2.50]", f"[{2**60}, {2**60 + 1}]"],
            ["[1, 1.0]", "[100, 1e2]", "[0, -0.0]", "[0.1, 0.10000000000000000001]", f"[{2**60}, {2**60}]"],
        ),
        (
            array({"type": ["string", "integer", "boolean"]}, 9, uniqueItems=True),
            ['[1, "1", true, "true"]'],
            [],
        ),
        (
            {"anyOf": [array(text(1), 3, uniqueItems=True), array({"const": "a"}, 2)]},
            ['["a", "a"]', '["a", "b", "c"]'],
            ['["b", "b"]', '["a", "a", "b"]', '["a", "b", "a"]'],
        ),
    ],
)
def test_values(grammars, schema, good, bad):
    assert grammars.accepted(good + bad, json_schema=schema) == good
    assert_valid(good + walks(grammars, schema, thorough=True), schema)


def test_a_tool_without_properties_takes_no_arguments(grammars):
    assert accepted_arguments(grammars, [{}, {"a": 1}], {"type": "object", "properties": {}}) == [{}]


# ---- Running out of values ----


@pytest.mark.parametrize(
    ("items", "count"),
    [
        ({"enum": ["a", "ab", "abab", "é", "\n", 1, 12, None]}, 8),
        ({"anyOf": [{"const": "a"}, {"const": "b"}, {"enum": ["b", "c"]}]}, 3),
        ({"type": "string", "pattern": "^[ab]{0,2}$"}, 7),
        ({"type": "string", "pattern": "^(é|😀|ü)+$", "maxLength": 2, "minLength": 2}, 9),
        (whole(-2, 11), 14),
        ({"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.25}, 5),
        ({"type": "number", "minimum": 2, "maximum": 2}, 1),
        ({"type": ["boolean", "null"]}, 3),
    ],
)
def test_a_set_can_use_up_its_values(grammars, items, count):
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": count}
    replies = grammars.replies(20, json_schema=schema) + grammars.replies(
        3, thorough=True, json_schema=schema
    )
    assert len(replies) > 15
    assert_valid(replies, schema)
    assert grammars.accepted([replies[0][:-1] + ","], complete=False, json_schema=schema) == []
    with pytest.raises(Refused, match="allows no value"):
        grammars.ask(json_schema=schema | {"minItems": count + 1})


def test_an_object_can_use_up_its_keys(grammars):
    schema = {"type": "object", "patternProperties": {"^[ab]{1,2}$": BOOLEAN}, "minProperties": 6}
    replies = grammars.replies(20, thorough=True, json_schema=schema)
    assert len(replies) == 20
    assert_valid(replies, schema)
    assert grammars.forced('{"a": true, "aa": true, "a', json_schema=schema) == ('b": ', False)


@pytest.mark.parametrize("start", ['["a", "b", "', '["ab", "é", "😀", "'])
def test_masks_of_strings_that_would_repeat(grammars, start):
    for longest in (1, 2, 50):
        schema = array(text(longest), 9, uniqueItems=True)
        if grammars.accepted([start], complete=False, json_schema=schema):
            replies = grammars.replies(10, start, thorough=True, json_schema=schema)
            assert replies
            assert_valid(replies, schema)


def test_pydantic_reads_sets_with_nothing_lost(grammars):
    class Post(pydantic.BaseModel):
        tags: set[str]
        scores: frozenset[float]

    replies = grammars.replies(60, '{"tags": ["", "a"', json_schema=Post.model_json_schema())
    assert len(replies) > 30
    for reply in replies:
        assert len(Post.model_validate_json(reply).tags) == len(json.loads(reply)["tags"])


def test_conditions_on_one_tag_do_not_multiply(grammars):
    schema = record(kind={"enum": list(range(40))}, size=whole(0, 99), optional=["kind"])
    cases = [({"kind": {"const": n}}, {"size": {"minimum": n}}) for n in range(40)]
    schema["allOf"] = [{"if": {"properties": test}, "then": {"properties": then}} for test, then in cases]
    good, bad = [{"size": 7, "kind": 7}, {"size": 39}], [{"size": 7, "kind": 8}, {"size": 38}]
    assert accepted_arguments(grammars, good + bad, schema) == good


# ---- Dialects ----

PET = {
    "type": "object",
    "properties": {"name": {"type": "string", "required": True}, "age": {"required": False}},
}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "nullable": True, "enum": ["a"]}, [None, "a"], ["b", 1]),
        ({"nullable": True, "$ref": "#/components/schemas/Pet"}, [None, {"name": ""}], [{"age": 1}, 1]),
        ({"not": {"type": "string", "nullable": True}}, [1], [None, ""]),
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, [2], [1]),
        ({"type": "ARRAY", "items": {"type": "INTEGER"}, "minItems": "1"}, [[1]], [[], [""], {}]),
        ({"type": "dict", "properties": {"x": {"type": "float"}}}, [{"x": 0.5}], [{"x": ""}, []]),
        ({"type": "tuple", "items": {"type": "any"}}, [[1, "", {}]], [1]),
        ({"type": "str", "enum": None, "pattern": None}, ["a"], [None]),
        ({"$ref": "#word", "$defs": {"w": {"$anchor": "word", "type": "string"}}}, ["a"], [1]),
        ({"$ref": "#word", "definitions": {"w": {"id": "#word", "type": "string"}}}, ["a"], [1]),
        ({"$id": "list.json", "type": "array", "items": {"$ref": "#"}}, [[[], [[]]]], [[{}], [1]]),
        (
            {
                "$id": "https://x.org/a/b.json",
                "$ref": "../c.json",
                "$defs": {"c": {"$id": "/c.json", **BOOLEAN}},
            },
            [True],
            [1],
        ),
        ({"id": "http://x.org/v", "items": {"$ref": "#/components/schemas/Pet"}}, [[{"name": ""}]], [[{}]]),
    ],
)
def test_dialects(grammars, schema, good, bad):
    parameters = record(v=schema) | {"components": {"schemas": {"Pet": PET}}}
    accepted = accepted_arguments(grammars, [{"v": value} for value in good + bad], parameters)
    assert [arguments["v"] for arguments in accepted] == good


# ---- The benchmark ----


def test_maskbench_gives_each_verdict(tmp_path):
    cases = {
        maskbench.PASSED: (ISSUE, [(dict.fromkeys(ISSUE["properties"], ""), True), ({}, False)]),
        maskbench.REFUSED: (False, []),
        maskbench.VALID_REFUSED: ({"const": 12}, [(1, True)]),
        maskbench.INVALID_ACCEPTED: ({"const": 12}, [(1, False)]),
    }
    for verdict, (schema, tests) in cases.items():
        case = {"schema": schema, "tests": [{"data": data, "valid": valid} for data, valid in tests]}
        (tmp_path / verdict).write_text(json.dumps(case))
    command = [BUILD / "bench" / "maskbench", write_vocabulary(tmp_path), "strict", "masks"]
    score = maskbench.measure(command, [tmp_path / verdict for verdict in cases])
    assert [score.names[verdict][0].partition(":")[0] for verdict in cases] == list(cases)
    assert len(score.compiles) == 3 and score.masks

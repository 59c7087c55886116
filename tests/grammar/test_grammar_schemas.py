"""JSON Schemas, against the jsonschema package and the standard's own test suite."""

import datetime
import itertools
import json
from pathlib import Path

import jsonschema
import pydantic
import pytest
from support import formats, schemas
from support.grammar_driver import Grammars, Refused, write_vocabulary
from support.schemas import BOOLEAN, SCHEMAS, array, record, text, whole
from support.validation import assert_valid, dumps

SUITE = Path("/usr/share/json-schema-test-suite/tests")


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_vocabulary(tmp_path_factory.mktemp("vocabulary"))) as driver:
        yield driver


@pytest.mark.parametrize("name", SCHEMAS)
def test_random_replies_are_valid(grammars, name):
    replies = grammars.replies(60, json_schema=SCHEMAS[name])
    assert len(replies) >= 50
    assert_valid(replies + grammars.replies(6, thorough=True, json_schema=SCHEMAS[name]), SCHEMAS[name])


@pytest.mark.parametrize(
    "model", [schemas.Person, schemas.Order, schemas.Owner, schemas.Meeting, schemas.Tally]
)
def test_pydantic_reads_the_replies(grammars, model):
    replies = grammars.replies(100, json_schema=model.model_json_schema())
    assert len(replies) > 90
    for reply in itertools.filterfalse(formats.is_past_python, replies):
        model.model_validate_json(reply)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("duration", datetime.timedelta), ("ipvanyaddress", pydantic.IPvAnyAddress)]
    + [(f"uuid{n}", getattr(pydantic, f"UUID{n}")) for n in (1, 3, 4, 5, 6, 7, 8)],
)
def test_formats_that_jsonschema_does_not_check(grammars, name, kind):
    replies = grammars.replies(100, most=400, json_schema={"type": "string", "format": name})
    assert len(replies) > 30
    for reply in itertools.filterfalse(formats.is_past_python, replies):
        pydantic.TypeAdapter(kind).validate_json(reply)


@pytest.mark.parametrize(
    ("draft", "expected"),
    [("draft4", (138, 137)), ("draft6", (153, 170)), ("draft7", (156, 176))],
)
def test_the_standard_suite(grammars, draft, expected):
    """No invalid instance is accepted. The valid ones that are not have forms that the docs list."""
    if not SUITE.exists():
        pytest.skip("needs Debian's json-schema-test-suite")
    kind = getattr(jsonschema, f"{draft.title()}Validator")
    counts = dict.fromkeys(["refused", "invalid", "accepted", "not generated"], 0)
    for path in sorted((SUITE / draft).rglob("*.json")):
        if path.stem == "content":  # an annotation from draft 2019 on
            continue
        for group in json.loads(path.read_text()):
            cases = {dumps(case["data"]): case["valid"] for case in group["tests"]}
            try:
                accepted = grammars.accepted(list(cases), json_schema=group["schema"])
            except Refused as refusal:
                assert refusal.unsupported or not any(cases.values()) or "optional" in path.parts, refusal
                counts["refused"] += len(cases)
                continue
            for instance, valid in cases.items():
                assert valid or instance not in accepted, (path, group["description"], instance)
                counts["accepted" if instance in accepted else "not generated" if valid else "invalid"] += 1
            assert_valid(grammars.replies(4, json_schema=group["schema"]), group["schema"], default=kind)
    # A later release of the suite has more cases.
    assert counts["invalid"] >= expected[0] and counts["accepted"] >= expected[1], counts


# ---- Numbers and dates ----


def test_bounds_past_what_a_double_holds(grammars):
    schema = whole(-(2**63), 2**64 - 1)
    numerals = [str(2**63), str(-(2**63) - 1), "-9000000000000000000"]
    assert grammars.accepted(numerals, json_schema=schema) == [numerals[0], numerals[2]]
    assert grammars.accepted([str(2**62), str(2**62 + 1)], json_schema={"const": 2**62 + 1}) == [
        str(2**62 + 1)
    ]


def test_every_date_of_four_centuries(grammars):
    def exists(date):
        try:
            return bool(datetime.date.fromisoformat(json.loads(date)))
        except ValueError:
            return False

    dates = [f'"{year:04}-02-29"' for year in range(1800, 2201)]
    dates += [f'"2023-{month:02}-{day:02}"' for month in range(14) for day in range(33)]
    assert grammars.accepted(dates, json_schema=SCHEMAS["date"]) == list(filter(exists, dates))


# ---- Spelling ----


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            text(1),
            ['""', '"é"', r'"\u00E9"', r'"\ud83d\ude00"', '"😀"', r'"\/"', r'"\u0000"', '"\x7f"'],
            [
                '"ab"',
                r'"\ud83d"',
                r'"\ude00"',
                r'"\ud83d\u0041"',
                '"\n"',
                r'"\x41"',
                b'"\xc3"',
                b'"\xed\xa0\x80"',
            ],
        ),
        (text(9), [], [b'"\xc0\x80"', b'"\xe0\x9f\xbf"', b'"\xf4\x90\x80\x80"', b'"\x80"', b'"\xff"']),
        ({"enum": ["é/\n\x01"]}, [r'"é/\n\u0001"'], [r'"\u00e9/\n\u0001"', r'"é\/\n\u0001"']),
        (
            {"properties": {"id": BOOLEAN}, "additionalProperties": {"type": "null"}},
            ['{"id": true, "i": null, "idd": null}', '{"x": null}', '{"x": null, "id": true}'],
            ['{"id": null}', '{"id": true, "id": null}', r'{"\u0069d": null}', '{"x": null, "x": null}'],
        ),
        (
            {"type": "object"},
            ["{}", '{"a": [1, {"b": null}, -5e-1], "": "x"}'],
            [
                "{ }",
                '{"a":1}',
                '{"a": 1,}',
                '{"a": [1,2]}',
                '{"a": 01}',
                '{"a": 1.}',
                "{}\n",
                " {}",
                "[]",
                "{]",
            ],
        ),
        ({"properties": {"a": BOOLEAN}}, ["{}", '{"a": true}', "1"], ['{"b": true}', "1,", "1]"]),
        (record(a=BOOLEAN, b=False, optional=["b"]), ['{"a": true}'], ['{"a": true, "b": true}']),
        ({"type": "integer", "format": "int32"}, ["2147483647", "-2147483648"], ["2147483648", "1.0"]),
    ],
)
def test_spelling(grammars, schema, good, bad):
    assert grammars.accepted(good + bad, json_schema=schema) == good


def test_forced_text(grammars):
    schema = record(name=text(3), kind={"enum": ["élan", "élite"]}, ok={"const": True})
    assert grammars.forced("", json_schema=schema) == ('{"name": "', False)
    assert grammars.forced('{"name": "abc', json_schema=schema) == ('", "kind": "él', False)
    assert grammars.forced('{"name": "", "kind": "éli', json_schema=schema) == ('te", "ok": true}', True)
    assert grammars.forced("", json_schema={"enum": [1, 12]}) == ("1", False)
    assert grammars.forced("", json_schema={"const": "x" * 300}) == ('"' + "x" * 255, False)


def test_alike_branches_do_not_multiply(grammars):
    deep = '{"of": ' * 200 + "1" + ', "op": "negate"}, "op": "double"}' * 100
    assert grammars.accepted([deep, deep[:-1]], json_schema=SCHEMAS["expression"]) == [deep]


def test_a_large_schema(grammars):
    branches = [
        record(tag={"const": f"t{i}"}, **{f"field{j}": whole(0, i + j) for j in range(10)})
        for i in range(150)
    ]
    schema = record(word={"enum": [f"word {i}" for i in range(20_000)]}, item={"oneOf": branches})
    replies = grammars.replies(3, most=400, json_schema=schema)
    assert len(replies) == 3
    assert_valid(replies, schema)


# ---- Refusals ----


def patterns(count):
    return [text(4, pattern=f"{n}$") for n in range(count)]


def test_only_patterns_that_are_open_together_count(grammars):
    tagged = [record(tag={"const": n}, a=pattern) for n, pattern in enumerate(patterns(40))]
    listed = [{"const": f"word {n}"} for n in range(100)]
    for branches in (tagged, listed, patterns(32) * 2):
        replies = grammars.replies(5, json_schema={"anyOf": branches})
        assert len(replies) == 5
        assert_valid(replies, {"anyOf": branches})


def nested(depth):
    return '{"items": ' * depth + "true" + "}" * depth


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (
            record(a=array(record(), 3, uniqueItems=True)),
            "#/properties/a/uniqueItems: can be enforced only for",
        ),
        (
            array(BOOLEAN, 3, prefixItems=[BOOLEAN, {"const": True}], minItems=2, uniqueItems=True),
            "#/uniqueItems: cannot be enforced in a tuple",
        ),
        (array(BOOLEAN, 9, minItems=3, uniqueItems=True), "#: allows no value"),
        (
            record(**{"a/b~": {"unevaluatedItems": False}}),
            "#/properties/a~1b~0/unevaluatedItems: this keyword",
        ),
        ({"contains": BOOLEAN, "minContains": 2}, "#/minContains: this keyword cannot be enforced"),
        (
            {"maxItems": 9, "allOf": [{"contains": {"const": n}} for n in (1, 2)]},
            "/contains: cannot be enforced",
        ),
        ({"not": {"uniqueItems": True}}, "#/not/uniqueItems: this keyword cannot be enforced under not"),
        (
            {"not": {"additionalProperties": BOOLEAN}, "maxProperties": 2},
            "#/not/additionalProperties: its fail",
        ),
        ({"oneOf": [BOOLEAN, BOOLEAN]}, "#: allows no value"),
        ({"items": {"pattern": r"(a)\1"}}, "#/items/pattern: a backreference"),
        ({"patternProperties": {"(": True}}, "#/patternProperties/(: a ( has no )"),
        ({"$ref": "other.json"}, "#/$ref: 'other.json' cannot be followed"),
        ({"$ref": "#/$defs/gone"}, "#/$ref: '#/$defs/gone' points to no schema"),
        ({"$ref": "#"}, "#/$ref: $ref and allOf go round in a circle"),
        ({"anyOf": [{"$ref": "#"}]}, "#: anyOf, oneOf and conditions go round in a circle"),
        ({"items": {"$id": "inner.json", "items": {"$dynamicRef": "#"}}}, "an inner schema has an $id"),
        ({"type": "text"}, "#/type: must be a type's name"),
        ({"maxLength": -1}, "#/maxLength: must be a whole number from 0 up"),
        ({"properties": {"a": "string"}}, "#/properties: must be an object whose values are schemas"),
        ({"required": "a"}, "#/required: must be an array of strings"),
        (False, "#: allows no value"),
        (record(a=BOOLEAN, b=whole(3, 2)), "#/properties/b: allows no value"),
        (record(a=text(3, minLength=3, pattern="^(aa)*$")), "#/properties/a: allows no value"),
        (record(a={"$ref": "#"}), "#: allows no value"),
        ({"enum": []}, "#/enum: allows no value"),
        ("[]", "a schema is an object, true or false"),
        ("", "invalid JSON at line 1"),
        ('{"type": "null", "type": "string"}', "duplicate object key"),
        pytest.param(nested(129), "the JSON nests more than 128 deep", id="deep"),
        pytest.param({"title": "x" * 2**20}, "the JSON has more than 1048576 bytes", id="long"),
        ({"anyOf": [{"const": n} for n in range(1025)]}, "#: one value has more than 1024 alternatives"),
        (record(a={"anyOf": patterns(33)}), "#/properties/a: one string has more than 32 patterns"),
        (
            {"patternProperties": {f"k{n}$": True for n in range(33)}},
            "#/patternProperties: one key has more than 32 patterns",
        ),
        ({"minLength": 10**9}, "#/minLength: too complex"),
        ({"pattern": "a.{40}$"}, "#/pattern: too complex"),
        ({"allOf": [{"anyOf": [{}, {}]}] * 40 + [{"enum": []}]}, "too complex: compiling takes more than"),
    ],
)
def test_refusals(grammars, schema, message):
    with pytest.raises(Refused) as refusal:
        grammars.ask(json_schema=schema)
    assert message in str(refusal.value)
    assert refusal.value.field == "json_schema"


def test_annotations_and_unused_definitions_pass(grammars):
    schema = {"title": "T", "default": 3, "x-tag": {"not": 1}, "$defs": {"unused": {"if": True}}, **BOOLEAN}
    assert grammars.accepted(["true", "3"], json_schema=schema) == ["true"]
    assert grammars.accepted(["[[]]"], json_schema=nested(128)) == ["[[]]"]

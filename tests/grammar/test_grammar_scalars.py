"""Formats and numbers: every valid value can be written, and no other."""

import base64
import decimal
import hashlib
import ipaddress
import itertools
import json
import math
import random
import re
import sys
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import jsonschema
import pydantic
import pytest
from support import formats
from support.grammar_driver import REQUIRED, Grammars, Refused, write_vocabulary
from support.schemas import BOOLEAN, SCHEMAS

SUITE = Path("/usr/share/json-schema-test-suite/tests/draft7/optional/format")


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_vocabulary(tmp_path_factory.mktemp("vocabulary"))) as driver:
        yield driver


def allowed(grammars, name, texts, **constraint):
    spelt = [json.dumps(text, ensure_ascii=False) for text in texts]
    schema = {"type": "string", "format": name}
    return list(map(json.loads, grammars.accepted(spelt, json_schema=schema, **constraint)))


# ---- Formats ----

# For each format, valid texts and then invalid ones.
EXAMPLES = {
    "date": (["0000-02-29", "2024-02-29", "9999-12-31"], ["1900-02-29", "2023-04-31", "2023-4-01"]),
    "time": (
        ["10:00:00.0123456789012z", "23:59:60Z", "05:29:60.5+05:30", "18:59:60-05:00", "23:59:60-00:00"],
        ["10:00:00", "23:58:60Z", "05:29:60-05:30", "24:00:00Z", "10:00:00.Z"],
    ),
    "date-time": (
        [
            "2024-05-06t07:08:09.1234567890z",
            "2016-12-31T23:59:60Z",
            "2017-01-01T08:59:60+09:00",
            "2015-06-30T16:59:60.25-07:00",
            "2023-02-28T23:59:60+00:00",
        ],
        ["2016-12-30T23:59:60Z", "2016-12-31T08:59:60+09:00", "2024-02-28T23:59:60Z", "2024-05-06 07:08:09Z"],
    ),
    "duration": (["P12345678D", "P1Y2M3DT4H5M6S", "PT90M", "P3W"], ["P", "PT", "P1W1D", "PT1.5S", "P1Y1D"]),
    "email": (
        [
            "o'hara+tag@localhost",
            "a=b{c}@xn--bcher-kva.example",
            '"a \\" b"@example.org',
            "root@[10.0.0.01]",
            "root@[IPv6:2001:db8::1]",
            "root@[ipv6:1:2:3:4::1.2.3.4]",
        ],
        ["a@", "a..b@c", "a@b-", "a@b..c", "é@b.c", "a@[10.0.0.256]", "a@[::1]", "a@[IPv6:1:2:3:4:5:6::7]"],
    ),
    "idn-email": (["zoë@bücher.example", "用户@例子.中国", "डाक@डाटा.भारत"], ["zoë", "a@☃.net", "a@\u0301a"]),
    "hostname": (
        ["xn--bcher-kva.example", "r3---sn.example", "3com", "a" * 63, ".".join(["a" * 63] * 4)[:253]],
        ["", "a_b", "a.", "-a", "a" * 64, ".".join(["a" * 63] * 4)[:254]],
    ),
    "ipv4": (["0.0.0.0", "255.255.255.255", "192.0.2.19"], ["1.2.3", "01.2.3.4", "1.2.3.256"]),
    "ipv6": (
        ["::", "::ffff:192.0.2.1", "1:2:3:4:5:6:7::", "1:2:3:4:5:6:1.2.3.4", "a:B:c:D:1:22:333:4444"],
        [":::", "1::2::3", "1:2:3:4:5:6:7::8", "::1%eth0", "::1.2.3.04"],
    ),
    "uri": (
        [
            "http://localhost:11434/api",
            "postgres://me:p%40ss@db_1:65535/shop?ssl=on#top",
            "HTTP://[2001:db8::7]:80/",
            "x://[v1F.a:b]",
            "file:///etc/hosts",
            "s3://bucket/key",
            "data:text/plain;base64,SGk=",
            "about:",
        ],
        ["/a", "//host", "http://a b", "http://host:port", "http://a/%2", "http://é.org", "a:b#c#d"],
    ),
    "uri-reference": (["", "../a:b?c#d", "//host:1", "urn:a:b", "?a:b"], ["1a:b", "a b", "//a@b@c", ":"]),
    "iri": (["https://例子.中国/路径?\ue000#é"], ["路径", "a:\ue000", "a:\ufffe", "é:a"]),
    "iri-reference": (["路径/é", "//例子"], ["é:a", "\\é"]),
    "uri-template": (["/users/{id}{?a,b*}{/x.y:30}", "é%20"], ["{", "{}", "{a:0}", "{a b}", "a}", "%"]),
    "json-pointer": (["", "/", "/a~0~1/0/é \n"], ["a", "/~", "/~2", "#/a"]),
    "relative-json-pointer": (["0", "10#", "2/a~1b"], ["", "01", "-1", "1#/a", "/a"]),
    "uuid": (["00000000-0000-0000-0000-00000000000F"], ["0" * 32]),
    "byte": (["", "QQ==", "QUI=", "+/+/QUJD"], ["Q", "QQ", "QQ=", "QQ==QQ==", "-_-_"]),
    "base64url": (["QQ", "QQ==", "QUI", "-_-_"], ["Q", "QQ=", "+/+/"]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_of_a_format(grammars, name):
    good, bad = EXAMPLES[name]
    assert allowed(grammars, name, good + bad) == good
    start = json.dumps(good[-1], ensure_ascii=False)[:-2]
    assert grammars.replies(4, start, thorough=True, json_schema={"type": "string", "format": name})


def is_base64(text):
    try:
        return len(base64.b64encode(base64.b64decode(text, validate=True))) == len(text)
    except ValueError:
        return False


ORACLES = {
    "date": formats.is_date,
    "time": formats.is_time,
    "date-time": formats.is_date_time,
    "hostname": formats.is_hostname,
    "ipv4": lambda text: formats.is_address(text, ipaddress.IPv4Address),
    "ipv6": formats.is_ipv6,
    "uri": lambda text: formats.is_uri_reference(text, absolute=True),
    "uri-reference": formats.is_uri_reference,
    "byte": is_base64,
}


@pytest.mark.parametrize("name", ORACLES)
def test_a_format_agrees_with_its_oracle(grammars, name):
    """Random replies and the examples are tried as they are, and with small changes."""
    dice = random.Random(name)
    replies = grammars.replies(60, json_schema={"type": "string", "format": name})
    seeds = [*map(json.loads, replies), *itertools.chain(*EXAMPLES[name] * 4)]
    alphabet = sorted(set("".join(seeds)))
    texts = list(seeds)
    for _ in range(1500):
        text = dice.choice(seeds)
        at = dice.randint(0, len(text))
        texts.append(text[:at] + dice.choice(["", *alphabet]) + text[at + dice.randint(0, 2) :])
    wanted = list(filter(ORACLES[name], texts))
    assert 100 < len(wanted) < len(texts) - 100
    assert allowed(grammars, name, texts) == wanted


def test_each_leap_second_has_its_own_offset(grammars):
    clocks = [f"{minute // 60:02}:{minute % 60:02}" for minute in range(1440)]
    times = [
        f"{clock}:60{sign}{clocks[offset % 1440]}"
        for minute, clock in enumerate(clocks)
        for sign, offset in [("+", minute + 1), ("-", -minute - 1), ("+-"[minute % 2], minute * 7)]
    ]
    wanted = list(filter(formats.is_time, times))
    assert len(wanted) >= 2880
    assert allowed(grammars, "time", times) == wanted
    stamps = [f"{day}T{time}" for day in ("2016-12-31", "2017-01-01", "2017-01-02") for time in times[::7]]
    assert allowed(grammars, "date-time", stamps) == list(filter(formats.is_date_time, stamps))


@pytest.mark.skipif(not SUITE.exists(), reason="needs Debian's json-schema-test-suite")
def test_the_standard_suite_of_formats(grammars):
    paths = [path for path in SUITE.glob("*.json") if path.stem not in ("regex", "idn-hostname")]
    assert len(paths) >= 15
    for path in paths:
        cases = [case for group in json.loads(path.read_text()) for case in group["tests"]]
        cases = [case for case in cases if isinstance(case["data"], str)]
        cases = [case for case in cases if case["valid"] or "xn--" not in case["data"].lower()]  # not decoded
        wanted = [case["data"] for case in cases if case["valid"]]
        assert allowed(grammars, path.stem, [case["data"] for case in cases]) == wanted, path.stem


@pytest.mark.parametrize("name", ["json", "file-path", "url", "int32", "jwt", ""])
def test_an_unknown_format_is_an_annotation(grammars, name):
    assert allowed(grammars, name, ["", "any text\n"]) == ["", "any text\n"]


@pytest.mark.parametrize("name", ["regex", "idn-hostname"])
def test_a_format_that_no_automaton_holds_is_refused(grammars, name):
    with pytest.raises(Refused, match=f"#/format: the format '{name}' cannot be enforced"):
        grammars.ask(json_schema={"format": name})


def test_a_strict_tool_from_pydantic(grammars):
    class Invoice(pydantic.BaseModel):
        total: Annotated[float, pydantic.Field(gt=0, multiple_of=0.01)]
        scan: pydantic.FilePath
        server: pydantic.AnyUrl
        year: Annotated[str, pydantic.Field(pattern=r"\b\d{4}\b")]

    def call(**changes):
        right = {"total": 19.99, "scan": __file__, "server": "http://localhost:11434/v1", "year": "in 1999."}
        Invoice.model_validate(right)
        return f"<tool_call>\n{json.dumps({'name': 'pay', 'arguments': right | changes})}\n</tool_call>"

    function = {"name": "pay", "strict": True, "parameters": Invoice.model_json_schema()}
    calls = [call(), call(total=19.999), call(server="localhost"), call(year="in 19999.")]
    tools = [{"type": "function", "function": function}]
    assert grammars.accepted(calls, tools=tools, tool_choice=REQUIRED) == calls[:1]


# ---- Numbers ----

BOUNDS = [0, 1, -1, 7, 10, 99, 100, -250, 0.5, 0.1, -0.001, 1.25, 12.5, 999.99, 1e-7, 2.5e-30, 1e15, -3e40]
BOUNDS += [1e-300, 2**53 + 1, -(2**63), 2**64 - 1, 10**30 + 7, 1e300]
EXACT = decimal.Context(prec=1000)


def exact(number):
    return decimal.Decimal(repr(number))


def numerals_near(bound):
    near = [bound, math.nextafter(bound, math.inf), math.nextafter(bound, -math.inf), bound * 10, bound / 10]
    for value in [*near, bound + 1, bound - 1, -bound]:
        number = exact(value)
        yield from (
            repr(value),
            f"{number:f}",
            f"{number:e}",
            f"{number:.3E}",
            f"{number:.20f}",
            str(int(value)),
        )
    yield from (f"{EXACT.add(exact(bound), decimal.Decimal(step)):f}" for step in ("1e-40", "-1e-40"))


def is_spelt_so(numeral, schema):
    """The documented limits on spelling."""
    mantissa, _, exponent = numeral.lower().lstrip("-").partition("e")
    if not decimal.Decimal(numeral) and numeral.startswith("-"):
        return False  # it is allowed only among negative numbers
    if schema["type"] == "integer":
        return numeral.lstrip("-").isdigit()
    return not exponent or (re.fullmatch(r"[1-9](\.\d{1,20})?", mantissa) and -324 <= int(exponent) <= 308)


@pytest.mark.parametrize("kind", ["integer", "number"])
@pytest.mark.parametrize("exclusive", [False, True])
def test_numeric_bounds(grammars, kind, exclusive):
    """A valid numeral is left out only within one double of a bound that rounding could break."""
    names = ["exclusiveMinimum", "exclusiveMaximum"] if exclusive else ["minimum", "maximum"]
    pairs = list(itertools.combinations(sorted(BOUNDS), 2))
    for low, high in [*itertools.pairwise(sorted(BOUNDS)), *random.Random(1).sample(pairs, 50)]:
        schema = {"type": kind, names[0]: low, names[1]: high}
        least, most = exact(low), exact(high)
        inner = [
            exact(math.nextafter(bound, towards) if exclusive or float(bound) != bound else bound)
            for bound, towards in [(low, math.inf), (high, -math.inf)]
        ]
        numerals = {
            numeral: decimal.Decimal(numeral) for numeral in [*numerals_near(low), *numerals_near(high)]
        }
        valid = {n for n, x in numerals.items() if (least < x < most if exclusive else least <= x <= most)}
        wanted = {
            numeral
            for numeral in valid
            if is_spelt_so(numeral, schema)
            and (numeral.lstrip("-").isdigit() or inner[0] <= numerals[numeral] <= inner[1])
        }
        try:
            accepted = grammars.accepted(list(numerals), json_schema=schema)
        except Refused:
            assert kind == "integer" and not wanted, schema
            continue
        assert wanted <= set(accepted) <= valid, schema
        validator = jsonschema.Draft202012Validator(schema)
        for numeral in accepted + grammars.replies(4, json_schema=schema):
            assert least <= decimal.Decimal(numeral) <= most, schema
            assert numeral.lstrip("-").isdigit() or validator.is_valid(json.loads(numeral)), (numeral, schema)


@pytest.mark.parametrize(
    "step",
    ["0.01", "0.5", "0.001", "2.5", "0.125", "0.07", "1e-8", "3", "1024", "3600", "86400", "1e6", "1009"],
)
def test_multiples(grammars, step):
    dice, unit = random.Random(step), decimal.Decimal(step)
    values = [unit * dice.randint(-(10**size), 10**size) for size in range(1, 16) for _ in range(4)]
    values += [unit * n / 10 for n in range(-30, 130)] + [value + unit / 4 for value in values]
    numerals = [f"{value.normalize():f}" for value in values]
    for kind, bounds in itertools.product(["number", "integer"], [None, (-unit * 2, unit * 1001)]):
        limits = f', "minimum": {bounds[0]}, "maximum": {bounds[1]}' if bounds else ""
        schema = f'{{"type": "{kind}", "multipleOf": {step}{limits}}}'
        replies = grammars.replies(10, json_schema=schema)
        wanted = [
            numeral
            for numeral in numerals + replies
            if Fraction(numeral) % Fraction(step) == 0
            and (kind == "number" or "." not in numeral)
            and (not bounds or bounds[0] <= decimal.Decimal(numeral) <= bounds[1])
        ]
        assert grammars.accepted(numerals + replies, json_schema=schema) == wanted, schema


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"type": "number"},
            [
                "1e-300",
                "1e-07",
                "5e-324",
                repr(sys.float_info.max),
                "-0.0",
                "9" * 400,
                "0." + "0" * 400 + "1",
            ],
            ["1e309", "1.8e308", "12e3", "01", "1.", "1e", "+1"],
        ),
        ({"type": "integer"}, [str(2**200), str(-(10**19))], ["1.0", "1e2", "-0", "1.5"]),
        ({"type": "number", "multipleOf": 5}, ["10", "10.0", "10.00", "0.0"], ["10.5", "10.000", "12"]),
        ({"multipleOf": 3}, ["3" * 15 + ".0", "3" * 17], ["3" * 17 + ".0"]),
        ({"multipleOf": 0.5}, ["1.5", "1.50", "-0.5"], ["1.55", "1.25"]),
        ({"allOf": [{"multipleOf": 0.4}, {"multipleOf": 0.06}]}, ["1.2", "6"], ["0.4", "0.6", "0.12"]),
        ({"type": "integer", "multipleOf": 1e-300}, ["7"], ["0.5"]),
        ({"multipleOf": 2**30, "minimum": 0, "maximum": 2**40}, [str(3 * 2**30)], [str(2**29), str(2**41)]),
        ({"multipleOf": 0.123456789, "minimum": 0, "maximum": 100}, ["1.23456789"], ["1.23456788"]),
        ({"enum": [0.07, 0.075, 3], "multipleOf": 0.01}, ["0.07", "3"], ["0.075"]),
        ({"const": 2**64 + 1}, [str(2**64 + 1)], [str(2**64), repr(2.0**64)]),
        (
            {"enum": [2**64, 2**64 + 1, 5], "allOf": [{"enum": [2**64 + 1, 5.0]}]},
            [str(2**64 + 1), "5"],
            [str(2**64)],
        ),
        ({"enum": [2**70, 2**70 + 1], "exclusiveMinimum": 2**70}, [str(2**70 + 1)], [str(2**70)]),
        (
            {"enum": [1e-7, 2.0, 1e22]},
            ["1e-07", "1e-7", "0.0000001", "2", "2.0", "1e+22", "1e22"],
            ["1", "2.5"],
        ),
        ({"type": "number", "enum": [0, -20]}, ["0", "0.0", "-20.0"], ["-2"]),
        ({"type": "integer", "enum": [2.0, 1e22]}, ["2", str(10**22)], ["2.0", "1e22"]),
        ('{"const": 0.12345678901234567890123}', ["0.12345678901234567890123"], ["0.12345678901234568"]),
        ('{"minimum": 1e-400, "maximum": 1e400}', [str(10**400)], ["0", str(10**400 + 1)]),
        ({"minimum": 5, "exclusiveMinimum": True}, ["5.5"], ["5", "5.0"]),
        (
            {"type": "integer", "format": "int64"},
            [str(2**63 - 1), str(-(2**63))],
            [str(2**63), str(-(2**63) - 1)],
        ),
        ({"type": "integer", "format": "uint8"}, ["0", "255"], ["-1", "256"]),
        ({"type": "number", "format": "float"}, ["3.4e38", "1e-50"], ["3.5e38"]),
        ({"type": "number", "format": "double"}, [repr(-sys.float_info.max), "0.1"], [str(10**309)]),
    ],
)
def test_numerals(grammars, schema, good, bad):
    assert grammars.accepted(good + bad, json_schema=schema) == good


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"multipleOf": 0}, "#/multipleOf: must be above 0"),
        ({"multipleOf": 10**18 + 1}, "#/multipleOf: a multiple of more than 18 digits"),
        ({"multipleOf": 123456789}, "#/multipleOf: too complex"),
        (
            '{"maximum": 1e99999999999999999999}',
            "#/maximum: a number has more than 320 significant digits, or",
        ),
        ({"const": 10**320 + 1}, "#/const: a number has more than 320 significant digits"),
        ({"type": "number", "multipleOf": 0.3, "minimum": 0.4, "maximum": 0.5}, "allows no value"),
    ],
)
def test_refusals(grammars, schema, message):
    with pytest.raises(Refused, match=message):
        grammars.ask(json_schema=schema)


# ---- Grammar 1 ----


def digest_of_walks(grammars, schema):
    walks = grammars.ask(json_schema=schema, texts=[[]], walks=40, most=120, grammar=1)["walks"]
    return hashlib.sha256(" ".join(walk["text"] for walk in walks).encode()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("schema", "digest"),
    [
        ({"type": "string", "format": "date-time"}, "f15fa6662fac"),
        ({"type": "string", "format": "duration"}, "7b39e3fefc7b"),
        ({"type": "string", "format": "email"}, "93f8f2fb4a27"),
        ({"type": "string", "format": "hostname"}, "7a1afa4c3c66"),
        ({"type": "string", "format": "ipvanyaddress"}, "1eca13c9376e"),
        ({"type": "string", "format": "uri"}, "6a19be1ffc9a"),
        ({"type": "string", "format": "byte", "pattern": "^.{3}$"}, "1b119119db5f"),
        ({"type": "string", "pattern": "^\\W\\D\\S[^\\w]{1,40}$"}, "fe435a3f9cc9"),
        (
            {
                "type": "object",
                "patternProperties": {"^\\w$": False},
                "additionalProperties": {"type": "null"},
            },
            "be9ac4da2dec",
        ),
        ({"type": "number"}, "69c4ee953aed"),
        ({"type": "number", "multipleOf": 6, "format": "uint8"}, "7d3cb4d9e02a"),
        (
            {"type": "integer", "minimum": 9223372036854775799, "maximum": 18446744073709551616},
            "cb0832dc0de0",
        ),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 12.5}, "6cf5ae41f54f"),
        ({"enum": [1.0, 1e-07, 4611686018427387905, 1e22]}, "1b59c34382eb"),
        (SCHEMAS["all_optional"], "7c85f823387e"),
        (SCHEMAS["open_object"], "bec12e8d4d2b"),
        (SCHEMAS["keyed_by_pattern"], "095b34002f42"),
        (SCHEMAS["constant"], "d4a22192998e"),
        (SCHEMAS["merged"], "b1ed4d132fd5"),
        (SCHEMAS["pydantic_owner"], "c6792efef411"),
        ({"type": "object", "properties": {}}, "8e25cb037f2c"),
        (
            {"type": "object", "propertyNames": {"maxLength": 0}, "additionalProperties": BOOLEAN},
            "810ffae49bef",
        ),
        (
            {
                "type": "object",
                "patternProperties": {"^a": BOOLEAN, "b$": BOOLEAN},
                "propertyNames": {"pattern": "^[ab]{2}$"},
            },
            "7145e52ebcd0",
        ),
        ({"type": "boolean", "nullable": True}, "783142793e60"),
    ],
)
def test_grammar_1_walks_as_release_1_did(grammars, schema, digest):
    """Each draw depends on the whole mask. The digests are from release 1's drive_grammar."""
    assert digest_of_walks(grammars, schema) == digest


def test_grammar_1_keeps_its_narrower_formats(grammars):
    texts = ["http://localhost:1143/api", "http://localhost:11434/api", "file:///etc/hosts"]
    assert allowed(grammars, "uri", texts, grammar=1) == texts[:1]
    assert allowed(grammars, "time", ["23:59:59Z", "23:59:60Z", "23:59:59z"], grammar=1) == ["23:59:59Z"]

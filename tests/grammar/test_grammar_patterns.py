"""Regular expressions and choices, against Python's re."""

import itertools
import json
import random
import re
import unicodedata

import pytest
from support.grammar_driver import Grammars, Refused, write_vocabulary
from support.paths import ROOT

TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("ab1", repeat=size)]
ODD_TEXTS = ["\n", "a\n", "\r", " ", "é", "٣", "a٣", "\x1c", "\u2028", "\ufeff", "😀", "éa", "a b", "a\nb"]


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_vocabulary(tmp_path_factory.mktemp("vocabulary"))) as driver:
        yield driver


def as_ecmascript(pattern):
    """With re.ASCII, for the classes that random_pattern uses."""
    space = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
    return pattern.replace(r"\S", r"[^\s]").replace(r"\s", space).replace(".", r"[^\n\r\u2028\u2029]")


def random_pattern(dice, depth=2):
    def term():
        if dice.random() < 0.1:
            return dice.choice("^$")
        if depth and dice.random() < 0.15:
            return f"(?{dice.choice('=!')}{random_pattern(dice, depth - 1)})"
        if depth and dice.random() < 0.3:
            atom = f"({dice.choice(['', '?:'])}{random_pattern(dice, depth - 1)})"
        else:
            atom = dice.choice(
                [*"aab1.", "[ab]", "[^a]", r"\d", r"\D", r"\w", r"\W", r"\S", r"[^\s\d]", "[1-a]"]
            )
        return atom + dice.choice(["", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,}"])

    return "|".join("".join(term() for _ in range(dice.randint(0, 3))) for _ in range(dice.randint(1, 2)))


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(300, 10_000), marks=pytest.mark.full)])
def test_random_patterns(grammars, seeds):
    for seed in seeds:
        pattern = random_pattern(random.Random(seed))
        if seed % 2:
            matches, constraint, write, read = re.fullmatch, {"regex": pattern}, str, str
        else:
            schema = {"type": "string", "pattern": pattern, "maxLength": 8}
            matches, constraint, read = re.search, {"json_schema": schema}, json.loads
            write = json.JSONEncoder(ensure_ascii=False).encode
        wanted = [write(text) for text in TEXTS if matches(pattern, text)]
        try:
            assert grammars.accepted(list(map(write, TEXTS)), **constraint) == wanted, pattern
        except Refused as refusal:
            assert refusal.unsupported or not wanted, pattern
            assert not refusal.unsupported or len(pattern) > 60, pattern
            continue
        others = grammars.accepted(list(map(write, ODD_TEXTS)), **constraint)
        for reply in others + grammars.replies(4, most=8, thorough=seed % 8 < 2, **constraint):
            if len(reply) < 16:  # re backtracks
                assert matches(pattern, read(reply)) and matches(
                    as_ecmascript(pattern), read(reply), re.ASCII
                ), (
                    pattern,
                    reply,
                )


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\x41\u00e9\u{1F600}\ud83d\ude00\U0001F600\0", ["Aé😀😀😀\0"], ["A"]),
        (r"[\t\b\]\-\\]\.\/", ["\t./", "\b./", "]./", "-./", "\\./"], ["b./"]),
        (r"[a-]{2}[+--]", ["a-,"], ["ab,"]),
        (r"a{b}{1,x", ["a{b}{1,x"], ["a"]),
        (r"(?<year>\d{4})-(?P<month>\d\d)", ["2024-01"], ["٢٠٢٤-01"]),
        (r"\Aa\Z|b\z", ["a", "b"], ["a\n"]),
        (r"[\s\S]", ["\n", "\x1c", "\ufeff", "é"], [""]),
        (r"[\w\W][\d\D]\w", ["é٣a", "!aa"], ["é٣é"]),
        (r"\D\W", ["é!"], ["٣!", "aé", "aⒶ", "a\u200d"]),
        (r"((?!ab).)*", ["", "ba", "aa"], ["ab", "bab"]),
        (r"(?=.*\d)(?=.*[A-Z]).{4,}", ["abC1"], ["abc1", "C1"]),
    ],
)
def test_syntax(grammars, pattern, good, bad):
    assert grammars.accepted(good + bad, regex=pattern) == good


@pytest.mark.parametrize("name", ["L", "Lu", "Nd", "P"])
def test_general_categories(grammars, name):
    known = [c for c in map(chr, range(0, 0x20000, 37)) if unicodedata.category(c) not in ("Cn", "Cs")]
    known = grammars.accepted(known, regex=r"\p{L}|\P{L}")  # Python's Unicode may be a later one
    assert len(known) > 2000
    inside = [c for c in known if unicodedata.category(c).startswith(name)]
    assert grammars.accepted(known, regex=rf"\p{{{name}}}") == inside
    assert grammars.accepted(known, regex=rf"[^\P{{{name}}}]") == inside


def test_categories_do_not_follow_the_installed_unicode(grammars):
    """A digit and a letter of Unicode 15, a letter of 16, one that 17 moved, and a noncharacter."""
    unsure = ["\U00011f50", "\U00031350", "\u1c89", "\u0295", "\uffff"]
    for pattern in (r"\p{L}", r"\P{L}", r"\p{Nd}", r"\p{C}", r"\D", r"\W", r"[^\w]", r"(?!\p{N})."):
        assert grammars.accepted(unsure, regex=pattern) == [], pattern
    for pattern in (".", r"\S", r"[\w\W]", r"[\d\D]", "[^a]"):
        assert grammars.accepted(unsure, regex=pattern) == unsure, pattern


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="needs the Unicode 14 of Python 3.11")
def test_the_table_of_categories():
    table = (ROOT / "src/grammar/categories.inc").read_text().partition("*/")[2]
    ours = [name for name, count in re.findall(r"([A-Z][a-z])(\d+)", table) for _ in range(int(count))]
    assert len(ours) == 0x110000
    assert [c for c, name in enumerate(ours) if name != unicodedata.category(chr(c))] == [0x295, 0x1171E]


def test_choices(grammars):
    choices = ["yes", "yes, but", "", "né\n", "a.c", "yes"]
    assert set(grammars.replies(100, thorough=True, choices=choices)) == set(choices)
    assert grammars.accepted(["abc", "ye", "yes,"], choices=choices) == []
    assert grammars.forced("y", choices=choices) == ("es", False)
    assert grammars.forced("n", choices=choices) == ("é\n", True)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"a\b", "a word boundary cannot be enforced, at byte 1"),
        ("(?<=a)b", "a lookbehind"),
        ("(?i)a", "give both cases instead"),
        ("(?s)a", "a flag"),
        ("[a-z&&[^b]]", "&&, ~~ or -- in a class"),
        ("[a-c~~b]", "&&, ~~ or -- in a class"),
        (r"[\w--a]", "&&, ~~ or -- in a class"),
        ("[!--a]", "&&, ~~ or -- in a class"),
        ("a++", "a possessive quantifier"),
        ("a{,3}", "a count with no minimum"),
        ("[]a]", "a class that begins with ]"),
        ("[[:alpha:]]", "a POSIX class"),
        (r"\p{Greek}", "a property other than a general category"),
        (r"\q", "an unknown escape"),
        (r"\x4", "a bad hexadecimal escape"),
        ("[b-a]", "a range runs backwards"),
        ("a{3,2}", "maximum is below its minimum"),
        ("a**", "nothing to repeat"),
        ("a)", "a ) has no ("),
        ("[a", "the end comes too soon"),
        ("a\\", "the end comes too soon"),
        ("a^b", "matches no text"),
        (r"\ud800", "matches no text"),
        ("a{100001}", "is above 100000"),
        ("((a{1000}){1000}){1000}", "too complex"),
        pytest.param("(" * 65 + ")" * 65, "nest more than 64 deep", id="deep"),
        pytest.param("a" * 65537, "more than 65536 bytes", id="long"),
    ],
)
def test_refusals(grammars, pattern, message):
    with pytest.raises(Refused) as refusal:
        grammars.ask(regex=pattern)
    assert message in str(refusal.value)
    assert refusal.value.field == "regex"

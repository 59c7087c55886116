"""Regular expressions and choices, against the regex package, and against Node where it is installed."""

import itertools
import json
import random
import re
import shutil
import subprocess
import unicodedata

import pytest
import regex
from support.grammar_driver import Grammars, Refused, write_vocabulary
from support.paths import ROOT

TEXTS = ["".join(letters) for size in range(5) for letters in itertools.product("ab1", repeat=size)]
TEXTS += ["a-", "-a", "a-b", "--", "1-1a", "aaaaaa", "ababab"]
ODD_TEXTS = ["\n", "a\n", "\r", " ", "é", "٣", "a٣", "\x1c", "\u2028", "\ufeff", "😀", "éa", "a b", "a\nb"]


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    with Grammars(write_vocabulary(tmp_path_factory.mktemp("vocabulary"))) as driver:
        yield driver


def as_ecmascript(pattern):
    """For the regex package, with the classes that random_pattern uses."""
    space = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
    pattern = pattern.replace(r"\S", r"[^\s]").replace(r"\s", space).replace(".", r"[^\n\r\u2028\u2029]")
    return regex.compile(pattern.replace("$", r"\Z"), regex.ASCII)


def random_pattern(dice, depth=2):
    def term():
        if dice.random() < 0.12:
            return dice.choice(["^", "$", r"\b", r"\B"])
        if depth and dice.random() < 0.2:
            return f"(?{dice.choice(['=', '!', '<=', '<!'])}{random_pattern(dice, depth - 1)})"
        if depth and dice.random() < 0.3:
            atom = f"({dice.choice(['', '?:'])}{random_pattern(dice, depth - 1)})"
        else:
            atom = dice.choice(
                [*"aab1.", "[ab]", "[^a]", r"\d", r"\D", r"\w", r"\W", r"\S", r"[^\s\d]", "[1-a]"]
            )
        return atom + dice.choice(["", "", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,3}", "{2,}"])

    return "|".join("".join(term() for _ in range(dice.randint(0, 3))) for _ in range(dice.randint(1, 2)))


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(300, 10_000), marks=pytest.mark.full)])
def test_random_patterns(grammars, seeds):
    for seed in seeds:
        pattern = random_pattern(random.Random(seed))
        oracle = as_ecmascript(pattern)
        if seed % 2:
            matches, constraint, write, read = oracle.fullmatch, {"regex": pattern}, str, str
        else:
            schema = {"type": "string", "pattern": pattern, "maxLength": 8}
            matches, constraint, read = oracle.search, {"json_schema": schema}, json.loads
            write = json.JSONEncoder(ensure_ascii=False).encode
        wanted = [write(text) for text in TEXTS + ODD_TEXTS if matches(text)]
        try:
            assert grammars.accepted(list(map(write, TEXTS + ODD_TEXTS)), **constraint) == wanted, pattern
        except Refused as refusal:
            assert refusal.unsupported or not wanted, pattern
            assert not refusal.unsupported or len(pattern) > 60, pattern
            continue
        for reply in grammars.replies(4, most=8, thorough=seed % 8 < 2, **constraint):
            assert len(reply) >= 16 or matches(read(reply)), (pattern, reply)  # the oracle backtracks


NODE = """
const [patterns, texts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
const matching = ([flags, source]) => texts.filter(text => new RegExp(source, "u" + flags).test(text));
console.log(JSON.stringify(patterns.map(matching)));
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 3000), marks=pytest.mark.full)])
def test_flags_and_properties_as_in_node(grammars, seeds):
    texts = TEXTS[:40] + ODD_TEXTS[:10] + ["A", "aB", "1\nA", "a\r\nb", "a b", *"ſKkßẞσςΣǅİıⒶⓐ語のー€_"]
    patterns = [(["i", "m", "s", "ims"][seed % 4], random_pattern(random.Random(seed), 1)) for seed in seeds]
    patterns += [("i", f"^{atom}$") for atom in [*"skßσǆiⓐ", "[^k]", "[α-ω]", r"\p{Lu}", r"[^\W]", r"\b.\b"]]
    names = [
        "Letter",
        "gc=Lu",
        "LC",
        "Script=Greek",
        "sc=Hani",
        "sc=Zyyy",
        "Alphabetic",
        "White_Space",
        "ASCII",
    ]
    patterns += [("", rf"^\{p}{{{name}}}+$") for name in [*names, "Emoji", "Lowercase", "Any"] for p in "pP"]
    answer = subprocess.run(
        ["node", "-e", NODE], input=json.dumps([patterns, texts]).encode(), capture_output=True
    )
    for (flags, pattern), wanted in zip(patterns, json.loads(answer.stdout), strict=True):
        either = rf"(?s:.*)(?{flags}:{pattern})(?s:.*)|!"  # the ! is for a pattern that matches nothing
        assert grammars.accepted(texts, regex=either) == wanted, (flags, pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        "^[ab]{33,40}$",
        r"^a([ab]{3,36})\B1$",
        "^(a[ab]){17,34}b$",
        "^(ab|ba){33,}$",
        "^(?=.{35,38}$)(?!.*1)a+b*$",
        "^(?=.{35,38})a+b*$",
        "^a{35}b{0,34}$",
        "^a{0,35}$|b{40}$",
        "^[ab]{0,1000000}$",
        "a.{0,60}$",
        "a.{40,}$",
        "^(a{1,9}b?){1,7}$",
        r"^[a1]{1,256}a[ab]{1,30}\b",
    ],
)
def test_large_counts(grammars, pattern):
    texts = [unit * n for unit in ("a", "b", "ab", "aaab") for n in range(72)]
    texts = [*texts, *(text + end for text in texts for end in "b1"), *("a" + "b" * n for n in range(72))]
    texts = [
        text for text in texts if len(text) < 12 or "{1,9}" not in pattern or text in ("a" * 63, "ab" * 8)
    ]
    schema = {"type": "string", "pattern": pattern}
    oracle = re.compile(schema["pattern"])
    wanted = [json.dumps(text) for text in texts if oracle.search(text)]
    assert 0 < len(wanted) < len(texts)
    assert grammars.accepted(list(map(json.dumps, texts)), json_schema=schema) == wanted
    for reply in grammars.replies(2, most=50, thorough=True, json_schema=schema):
        assert "\\" in reply or oracle.search(json.loads(reply))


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
        (r"\D\W", ["é!", "٣é", "aⒶ"], ["3!", "a_"]),
        (r"\s\S", ["\ufeff\x85"], ["\x85a", " \ufeff"]),
        (r".*\b\d{4}\b.*", ["1999", "in 1999.", "é1999"], ["19999", "a1999"]),
        (r"(?i)yes|no", ["YES", "No"], ["maybe"]),
        (r"a(?i:b(?-i:c))d(e(?i)f)g", ["aBcdeFg"], ["Abcdefg", "abCdefg", "abcDefg", "abcdEfg", "abcdefG"]),
        ("(?x) a + [ ] \\# # a comment\n b(?#another)?", ["aa #b", "a #"], ["a + #b"]),
        (r"\w+(?<!\.tmp|_)(?<=\b[a-z]+\d?)", ["ab", "ab1"], ["ab_", "ab12", "1ab"]),
        (r"a{,2}b{,}", ["", "aabbb"], ["aaa", "a{,2}"]),
        (r"[[:alpha:]_][[:^digit:]]\p{XDigit}[[:]", ["a-f:", "_éA["], ["a1f:", "é-f:"]),
        (r"[\w-.][a-\d][!--][a&&b]", ["--,&", ".5!b"], ["-b,&"]),
        (r"[]a][^]b]|[^]x|[]", ["]a", "\nx"], ["a]", ""]),
        (r"\cJ\012\a\e\x{e9}", ["\n\n\a\x1bé"], [""]),
        (r"a*+[ab]\d{1,2}+\d?x?+x", ["aab123xx", "b1xx"], ["aa1xx", "b1x"]),
        (r"\p{Greek}\p{IsLatin}\p{Extended_Pictographic}", ["λé😀"], ["lé😀"]),
        (r"[a-z]{40,50}", ["a" * 40, "a" * 50], ["a" * 39, "a" * 51]),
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
    for pattern in (r"\p{L}", r"\P{L}", r"\p{Nd}", r"\p{C}", r"\P{Han}", r"(?!\p{N})."):
        assert grammars.accepted(unsure, regex=pattern) == [], pattern
    for pattern in (".", r"\S", r"\W", r"\D", r"\P{ASCII}", "[^a]"):
        assert grammars.accepted(unsure, regex=pattern) == unsure, pattern


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="needs the Unicode 14 of Python 3.11")
def test_the_table_of_categories():
    table = (ROOT / "src/grammar/categories.inc").read_text().partition("*/")[2]
    ours = [name for name, count in re.findall(r"([A-Z][a-z])(\d+)", table) for _ in range(int(count))]
    assert len(ours) == 0x110000
    assert [c for c, name in enumerate(ours) if name != unicodedata.category(chr(c))] == [0x295, 0x1171E]


def test_the_table_of_properties():
    """The regex package has a later Unicode, which has given a few of the old characters new properties."""
    lines = re.findall('^"(.*)",$', (ROOT / "src/grammar/properties.inc").read_text(), re.MULTILINE)
    known = "".join(c for c in map(chr, range(0x20100)) if unicodedata.ucd_3_2_0.category(c) != "Cn")
    properties = re.findall(r"(\w+).*:(.*)", "\n".join(lines).replace("\n ", " "))
    assert len(properties) == 177
    for name, ranges in properties:
        members = re.sub("[0-9A-F]+", lambda code: rf"\U{code[0]:0>8}", ranges).replace(" ", "")
        ours, theirs = set(re.findall(f"[{members}]", known)), set(regex.findall(rf"\p{{{name}}}", known))
        assert name == "Extended_Pictographic" or len(ours ^ theirs) <= len(theirs) // 200, name


def test_choices(grammars):
    choices = ["yes", "yes, but", "", "né\n", "a.c", "yes"]
    assert set(grammars.replies(100, thorough=True, choices=choices)) == set(choices)
    assert grammars.accepted(["abc", "ye", "yes,"], choices=choices) == []
    assert grammars.forced("y", choices=choices) == ("es", False)
    assert grammars.forced("n", choices=choices) == ("é\n", True)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "a backreference cannot be enforced, at byte 4"),
        ("(?a)a", "a flag other than i, m, s, u and x"),
        ("(?>a)", "a group of this kind"),
        ("(?i", "a flag other than"),
        ("(?i)*", "nothing to repeat"),
        ("(?#a", "the end comes too soon"),
        ("[a-z&&[^b]]", "an operation on sets"),
        (r"[\w--a]", "an operation on sets"),
        ("(ab)++", "a possessive quantifier on a group"),
        ("[[:letter:]]", "an unknown POSIX class"),
        (r"\p{Klingon}", "this property cannot be enforced"),
        (r"\c1", "has no letter"),
        ("(?=.{50}$)a{40}", "matches no text"),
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
        ("(a{100001})?", "is above 100000"),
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

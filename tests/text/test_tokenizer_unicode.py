"""The table of characters and the engine for patterns, against `tokenizers` and Python."""

import itertools
import random
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import pytest
from support import templates
from support.tokenizer_driver import assert_ids, oracle_ids, request, run
from support.tokenizer_styles import write_folder
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

EVERY = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
# Letters, digits and marks of Unicode 10 to 17, and characters that a version has moved.
RECENT = "\u07fd\u0870\u088f\u0897\u1c89\u0295\u019b\u180e\u017f\u212a\ua7cb\U00010d40\U0001171e\U00011938"
RECENT += "\U00011de0\U00011f50\U00016ff4\U0001e4ec\U0002ebf0\U00031350\U0010ffff"
SAMPLE = [*EVERY[:0x100], *EVERY[0x100:0x20000:41], *EVERY[0x20000::9973], *RECENT]

CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co Cn"
CLASSES = [rf"\p{{{name}}}" for name in [*CATEGORIES.split(), *"LMNPSZC"]]
CLASSES += [r"\s", r"\S", r"[^\S]", r"\d", r"[\D]", r"\P{L}", ".", "(?i:[a-z])"]

over_characters = pytest.mark.parametrize(
    "characters", [pytest.param(SAMPLE, id="sample"), pytest.param(EVERY, id="all", marks=pytest.mark.full)]
)


def of_bytes(*steps: pre.PreTokenizer) -> Tokenizer:
    """A token for each byte, and a space before each word, so that the ids show every cut."""
    vocab = {spelling: index for index, spelling in enumerate(sorted(pre.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocab, []))
    tokenizer.pre_tokenizer = pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=True, use_regex=False)])
    return tokenizer


def batches(parts: list[str], size: int = 256) -> list[str]:
    return ["".join(parts[at : at + size]) for at in range(0, len(parts), size)]


def assert_like_oracle(tokenizer: Tokenizer, folder: Path, cases: list[str]) -> None:
    for at in range(0, len(cases), 500):
        some = cases[at : at + 500]
        assert_ids(write_folder(tokenizer, folder), some, oracle_ids(tokenizer, some))


@over_characters
def test_classes(characters: list[str], tmp_path: Path) -> None:
    for pattern in CLASSES:
        only_members = pre.Split(Regex(pattern + "+"), "removed", invert=True)
        assert_like_oracle(of_bytes(only_members), tmp_path, batches(characters))


@over_characters
def test_digits(characters: list[str], tmp_path: Path) -> None:
    assert_like_oracle(of_bytes(pre.Digits(individual_digits=True)), tmp_path, batches(characters))


@over_characters
def test_words_and_spaces_beside_added_tokens(characters: list[str], tmp_path: Path) -> None:
    tokenizer = of_bytes()
    tokenizer.add_tokens([AddedToken("<w>", single_word=True), AddedToken("<s>", rstrip=True)])
    assert_like_oracle(tokenizer, tmp_path, batches([f"<s>{c}<w>" for c in characters]))


@over_characters
def test_nfc(characters: list[str], tmp_path: Path) -> None:
    """Each character alone, in parts, and between the marks of the highest and the lowest class."""
    tokenizer = of_bytes()
    tokenizer.normalizer = normalizers.NFC()
    parts = [f"{c} {unicodedata.normalize('NFD', c)} a\u0345{c}\u0334 " for c in characters]
    assert_like_oracle(tokenizer, tmp_path, batches(parts))


def test_nfc_of_mixtures(tmp_path: Path) -> None:
    rng, tokenizer = random.Random(1), of_bytes()
    tokenizer.normalizer = normalizers.NFC()
    whole = [c for c in EVERY[:0x12000] if unicodedata.normalize("NFD", c) != c and not "각" < c <= "힣"]
    marks = [c for c in EVERY[:0x20000] if unicodedata.combining(c)]

    def mixture() -> str:
        """The parts of a character, among others and in any order."""
        character = rng.choice(whole)
        pool = [
            character,
            *unicodedata.normalize("NFD", character) * 3,
            *rng.sample(marks, 2),
            *"\u0323\u11a7",
        ]
        return "".join(rng.choices(pool, k=rng.randint(2, 6)))

    later = ["\U000105d2\u0307", "\U00011935\U00011930", "\U0001611e\U0001611e"]  # composed after Unicode 9
    assert_like_oracle(tokenizer, tmp_path, batches([mixture() for _ in range(20_000)] + later))


@over_characters
def test_templates_change_case_as_python_does(characters: list[str]) -> None:
    """Every character that both this Python and Unicode 16 have, but for those that differ between them."""
    changed = "\u019b\u0264\u0295\u10fc\ua7d3\ua7d5\ua7f2\ua7f3\ua7f4\uab69\U0001171e"
    version = tuple(map(int, unicodedata.unidata_version.split(".")))
    if version != (16, 0, 0):
        known = unicodedata if version < (16,) else unicodedata.ucd_3_2_0
        characters = [c for c in characters if known.category(c) not in ("Cn", "Co") and c not in changed]
    source = (
        "{% for c in all %}{{ [c, c.upper(), c.lower(), c.title(), c.isalpha(), c.isalnum(), c.isdigit(),"
        " c.islower(), c.isupper(), c.isspace(), (c + 'a').title(), ('aΣ' + c + 'a').lower()] }}"
        "\n{% endfor %}"
    )
    for batch in batches(characters, 2000):
        [answer] = templates.drive([{"source": source, "marked": {"all": batch}}])
        [expected] = templates.jinja([source], {"all": batch})
        assert answer["text"].split("\n") == expected.split("\n")


def random_patterns(rng: random.Random) -> Iterator[str]:
    """Each group takes some text, since an empty match and an empty loop are refused."""
    atoms = [
        "a",
        "b",
        "é",
        "世",
        " ",
        r"\n",
        ".",
        r"\s",
        r"\S",
        r"\p{L}",
        r"\P{Ll}",
        "[ab]",
        "[^aé]",
        "(?i:s)",
    ]
    needed = ["", "", "", "+", "+?", "++", "{2}", "{1,2}", "{2,}", "{1,3}?"]
    optional = ["?", "*", "??", "*?", "?+", "*+", "{0,2}"]

    def atom(depth: int) -> str:
        if depth and rng.random() < 0.3:
            return rng.choice(["(", "(?:", "(?>"]) + alternatives(depth - 1) + ")"
        return rng.choice(atoms)

    def extra(depth: int) -> str:
        plain = atoms[:-1]
        behind = rng.choice(["(?<=", "(?<!"]) + "{}|{}{})".format(*rng.choices(plain, k=3))
        ahead = rng.choice(["(?=", "(?!"]) + atom(depth) + rng.choice(needed) + ")"
        repeated = atom(depth) + rng.choice(optional + needed)
        return rng.choice([repeated] * 5 + [ahead, behind, rng.choice("^$")])

    def sequence(depth: int) -> str:
        parts = [atom(depth) + rng.choice(needed), *(extra(depth) for _ in range(rng.randrange(3)))]
        return "".join(rng.sample(parts, len(parts)))

    def alternatives(depth: int) -> str:
        return "|".join(sequence(depth) for _ in range(rng.randint(1, 3)))

    while True:
        pattern = alternatives(rng.randrange(3))
        if not pattern.startswith("$.*"):  # Oniguruma wrongly tries these only where a line starts
            yield pattern


@pytest.mark.parametrize(("seed", "count"), [(1, 150), pytest.param(2, 4000, marks=pytest.mark.full)])
def test_random_patterns_match_as_in_oniguruma(seed: int, count: int, tmp_path: Path) -> None:
    rng = random.Random(seed)
    cases = ["".join(rng.choices("aaabbé世 \nSſ🦙", k=rng.randint(1, 8))) for _ in range(100)]
    exploded = 0
    for pattern in itertools.islice(random_patterns(rng), count):
        tokenizer = of_bytes(pre.Split(Regex(pattern), "isolated"))
        done = run(write_folder(tokenizer, tmp_path), "encode", b"".join(map(request, cases)))
        if b"backtracks too much" in done.stderr:
            exploded += 1
            continue
        ids = [list(map(int, line.split())) for line in done.stdout.splitlines()]
        assert (done.stderr, ids) == (b"", oracle_ids(tokenizer, cases)), pattern
    assert exploded <= count // 1000

"""Seeded texts that mix scripts, numbers, white space and the places where tokenizers cut."""

import random
from functools import cache

WORDS = """the of and to in is that for it with as was on be tokenizer engine Hello world HTTPServer camelCase
snake_case naïve café Führer straße İstanbul Ǆungla ǅak ſ ﬁn Привет мир нещо Ελληνικά λόγος שלום مرحبا
नमस्ते ภาษาไทย កាន់តែ 你好 世界 日本語 ひらがな カタカナ 한국어 Tiếng Việt def return x=1 a.b(c) http://a.b/c/""".split()  # noqa: SIM905
MARKS = [
    *("'s", "'S", "'t", "'re", "'RE", "'ve", "'m", "'ll", "'Ll", "'d", "'ſ", "’s", "'", "''"),
    *(".", ",", "!", "?!", "...", "--", "/", "//\n", "<", ">", "<|", "|>", "_", "\\", '"', "▁", "Ġ"),
    *("0", "7", "42", "123", "1234567", "3.14", "½", "²", "٣٤", "Ⅷ", "〇"),
    *("🦙", "👩\u200d🚀", "🇩🇪", "❤\ufe0f", "\ufffd", "\ufeff", "\0", "\x04", "\x1c", "\x7f", "\xad"),
    # NFC: composition, reordering, singletons, exclusions and Hangul.
    *("e\u0301", "o\u0302\u0323", "\u0338", "\u212b", "\u0958", "\u0344", "\u1112\u1161\u11ab", "가\u11a7"),
]
SPACES = [" "] * 14 + ["  ", "   ", " " * 9, "\n", "\n\n", "\r\n", "\r", "\t", " \n ", "\x0b", "\x0c"]
SPACES += ["\x85", "\xa0", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000"]

# Blocks that have not changed since Unicode 9, the oldest version in any library on either side.
BLOCKS = [
    (0x00, 0x7F),
    (0x20, 0x7E),
    (0x80, 0x2FF),
    (0x300, 0x36F),
    (0x370, 0x52F),
    (0x591, 0x5EA),
    (0x620, 0x6FF),
    (0x900, 0x97F),
    (0xE01, 0xE5B),
    (0x1100, 0x11FF),
    (0x1E00, 0x1FFF),
    (0x2000, 0x209C),
    (0x2100, 0x24FF),
    (0x3000, 0x30FF),
    (0x4E00, 0x9FA5),
    (0xAC00, 0xD7A3),
    (0xE000, 0xFA2D),
    (0xFF01, 0xFFEE),
    (0x1D400, 0x1D7FF),
    (0x1F300, 0x1F64F),
    (0x20000, 0x2A6D6),
]


def _fragment(rng, extras):
    kind = rng.random()
    if kind < 0.3:
        return rng.choice([str, str, str, str.upper, str.title])(rng.choice(WORDS))
    if kind < 0.58:
        return rng.choice(SPACES)
    if kind < 0.75:
        return rng.choice(MARKS)
    if kind < 0.755:
        return rng.choice(WORDS + MARKS + SPACES) * rng.randrange(2, 40)
    if kind < 0.82 and extras:
        extra = rng.choice(extras)
        return extra if rng.random() < 0.8 else extra[: rng.randrange(len(extra))]
    low, high = rng.choice(BLOCKS)
    return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 3)))


@cache
def texts(count, extras=(), seed=0):
    """`extras` are further fragments, such as added tokens; they occur whole and cut short."""
    rng = random.Random(seed)
    return ["".join(_fragment(rng, extras) for _ in range(rng.randrange(14))) for _ in range(count)]

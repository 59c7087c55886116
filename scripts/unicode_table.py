"""Writes src/text/characters.inc from the Unicode Character Database in Python 3.14.

    python3.14 scripts/unicode_table.py > src/text/characters.inc

The table decides which ids a text gets. tests/text/test_tokenizer_unicode.py compares it with `tokenizers`.
"""

import sys
import textwrap
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

VERSION = "16.0.0"  # that of the regular expressions in `tokenizers`
CODES = range(0x110000)
LEAF, BRANCH = 16, 32  # as in src/text/characters.h

# NFC in `tokenizers` has the data of Unicode 9.0. These are the marks and the composites added since, which
# it leaves alone. Models were trained on what it gives.
AFTER_UNICODE_9 = """
    7FD 897-89F 8CA-8D3 9FE C3C D3B-D3C EBA 1715 1ABF-1ACE 1DF6-1DFA A82C 105C9 105E4 10D24-10D27 10D69-10D6D
    10EAB-10EAC 10EFD-10EFF 10F46-10F50 10F82-10F85 11070 1133B 11383 11385 1138E 11391 113C5 113C7-113C8
    113CE-113D0 1145E 11839-1183A 11938 1193D-1193E 11943 119E0 11A34 11A47 11A99 11D42 11D44-11D45 11D97
    11F41-11F42 16121-16128 1612F 16D68-16D6A 16FF0-16FF1 1E08F 1E130-1E136 1E2AE 1E2EC-1E2EF 1E4EC-1E4EF
    1E5EE-1E5EF"""
UNNORMALISED = {
    code
    for ends in (word.split("-") for word in AFTER_UNICODE_9.split())
    for code in range(int(ends[0], 16), int(ends[-1], 16) + 1)
}
HANGUL_VOWELS_AND_FINALS = {*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)}

Item = TypeVar("Item", bound=Hashable)


def canonical_decompositions() -> dict[int, list[int]]:
    """One step of each. Hangul syllables are left out, since they follow a formula."""
    found = {}
    for code in CODES:
        parts = unicodedata.decomposition(chr(code)).split()
        if parts and parts[0][0] != "<" and code not in UNNORMALISED and not 0xAC00 <= code <= 0xD7A3:
            found[code] = [int(part, 16) for part in parts]
    return found


def is_case_ignorable(character: str) -> bool:
    """Python shows this property only in that a sigma looks past the character for the end of its word."""
    return f"aΣ{character}".lower()[1] == "ς" and f"aΣ{character}a".lower()[1] == "σ"


def describe(code: int, decomposes: bool, excluded: bool, composes: bool) -> str:
    character = chr(code)
    flags = {
        "LOWERCASE": character.islower(),
        "UPPERCASE": character.isupper(),
        "CASE_IGNORABLE": is_case_ignorable(character),
        "DIGIT": character.isdigit(),
        "DECOMPOSES": decomposes,
        "NOT_IN_NFC": excluded,
        "COMPOSES": composes,
    }
    names = "|".join(f"EAD_CHAR_{name}" for name, holds in flags.items() if holds) or "0"
    combining_class = 0 if code in UNNORMALISED else unicodedata.combining(character)
    return f"{{EAD_{unicodedata.category(character).upper()},{combining_class},{names}}}"


def number(items: Iterable[Item]) -> tuple[list[Item], list[int]]:
    """The distinct items, and the place of each item among them."""
    places: dict[Item, int] = {}
    numbered = [places.setdefault(item, len(places)) for item in items]
    return list(places), numbered


def blocks(values: Sequence[int], size: int) -> list[tuple[int, ...]]:
    return [tuple(values[at : at + size]) for at in range(0, len(values), size)]


def case_runs(change: Callable[[str], str], otherwise: Callable[[str], str]) -> list[tuple[int, ...]]:
    """Runs of codes at equal steps whose first result moves with them: first, last, step and the results."""
    runs: list[list[int]] = []
    for code in CODES:
        if change(chr(code)) == otherwise(chr(code)):
            continue
        result = [*map(ord, change(chr(code))), 0, 0][:3]
        if runs:
            first, last, step, head, *tail = runs[-1]
            in_step = code - last == step or (first == last and code - last == 2)
            if in_step and result == [head + code - first, *tail]:
                runs[-1][1:3] = code, code - last
                continue
        runs.append([code, code, 1, *result])
    return [tuple(run) for run in runs]


def braces(values: Iterable[int]) -> str:
    return "{" + ",".join(map(str, values)) + "}"


def write_array(declaration: str, items: Iterable[object]) -> None:
    lines = textwrap.wrap(" ".join(f"{item}," for item in items), 109, break_long_words=False)
    print(f"\n{declaration} = {{", *lines, "};", sep="\n")


def main() -> None:
    if unicodedata.unidata_version != VERSION:
        sys.exit(f"this Python has Unicode {unicodedata.unidata_version}; the table needs {VERSION}")
    parts = canonical_decompositions()
    composites = {code for code in parts if unicodedata.is_normalized("NFC", chr(code))}
    seconds = {parts[code][1] for code in composites} | HANGUL_VOWELS_AND_FINALS
    excluded = parts.keys() - composites

    kinds, of_code = number(describe(c, c in parts, c in excluded, c in seconds) for c in CODES)
    leaves, of_leaf = number(blocks(of_code, LEAF))
    branches, of_branch = number(blocks(of_leaf, BRANCH))
    assert len(kinds) <= 256 and len(branches) <= 256

    print(f"/* Unicode {VERSION}, written by scripts/unicode_table.py. A change here changes ids. */")
    write_array("const ead_character ead_character_kinds[]", kinds)
    write_array("const uint8_t ead_character_leaves[][EAD_CHARACTER_LEAF]", map(braces, leaves))
    write_array("const uint16_t ead_character_branches[][EAD_CHARACTER_BRANCH]", map(braces, branches))
    write_array("const uint8_t ead_character_root[]", of_branch)

    write_array("static const case_run lower_runs[]", map(braces, case_runs(str.lower, str)))
    write_array("static const case_run upper_runs[]", map(braces, case_runs(str.upper, str)))
    write_array("static const case_run title_runs[]", map(braces, case_runs(str.title, str.upper)))

    rows = [(code, *parts[code], 0)[:3] for code in parts]
    by_parts = sorted(
        (at for at, row in enumerate(rows) if row[0] in composites), key=lambda at: rows[at][1:]
    )
    write_array("static const decomposition decompositions[]", map(braces, rows))
    write_array("static const uint16_t compositions[]", by_parts)


if __name__ == "__main__":
    main()

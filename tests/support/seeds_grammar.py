"""Seeds for fuzz_grammar: a letter, then a schema, a regex or tools."""

import json
import random
from pathlib import Path

from support.random_schemas import odd_schema, tool_schema
from support.schemas import SCHEMAS, ZOD_EMAIL

PATTERNS = [
    ZOD_EMAIL,
    r"(a|b*?c){2,5}[^\W\d]\.\x41$",
    r"(?<n>\p{Lu}|\u{1F600})(?=\s).\S\Z",
    r"((?!ab)[\t-b])+",
    r"(?im)^\b[[:alpha:]]{,40}+(?<![]\p{Han}]\B)(?x: \cJ #)\n)(?#)$",
]
NUMBERS = {"anyOf": [{"multipleOf": 0.25, "exclusiveMaximum": 2**64}, {"enum": [1e-7, 2.0, -(2**70)]}]}
QUICK = {name: schema for name, schema in SCHEMAS.items() if "format" not in json.dumps(schema)}


def write_seeds(folder):
    tools = [
        {"type": "function", "function": {"name": n, "parameters": QUICK[n]}} for n in ("merged", "odd_keys")
    ]
    seeds = ["s" + json.dumps(schema) for schema in [*QUICK.values(), SCHEMAS["date"], NUMBERS]]
    seeds += ["sl"[n % 2] + json.dumps(odd_schema(random.Random(n))) for n in range(40)]
    seeds += ["l" + json.dumps(tool_schema(random.Random(n))) for n in range(3)]
    seeds += ["r" + pattern for pattern in PATTERNS] + [letter + json.dumps(tools) for letter in "DEJYu"]
    for index, seed in enumerate(seeds):
        (Path(folder) / f"grammar-{index}").write_text(seed)

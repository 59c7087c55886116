"""Judges replies with the jsonschema package, and tries a schema as a format or as a tool's argument."""

import json

import jsonschema

from support import formats
from support.grammar_driver import REQUIRED

CALL, END_OF_CALL = '<tool_call>\n{"name": "f", "arguments": ', "}\n</tool_call>"


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key comes twice in {pairs}"
    return dict(pairs)


def validator_of(schema, default=jsonschema.Draft202012Validator):
    kind = jsonschema.validators.validator_for(schema, default)
    return kind(schema, format_checker=formats.checker_of(kind))


def assert_valid(replies, schema, **options):
    validator = validator_of(schema, **options)
    for reply in replies:
        assert validator.is_valid(json.loads(reply, object_pairs_hook=without_repeats)), (
            f"{reply} under {schema}"
        )


def tool(parameters, strict=True):
    """The constraint for one call of a tool."""
    function = {"name": "f", "parameters": parameters, "strict": strict}
    return {"tools": [{"type": "function", "function": function}], "tool_choice": REQUIRED}


def accepted_arguments(grammars, values, parameters, strict=True):
    calls = {CALL + dumps(value) + END_OF_CALL: value for value in values}
    return [calls[call] for call in grammars.accepted(list(calls), **tool(parameters, strict))]


def shuffled(value, dice):
    """The same value with its keys in a random order, at any depth."""
    if isinstance(value, dict):
        return {key: shuffled(value[key], dice) for key in dice.sample(sorted(value), len(value))}
    return [shuffled(item, dice) for item in value] if isinstance(value, list) else value

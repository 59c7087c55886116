"""A constraint must not change what a real model meant to call."""

import json
import re

import eadem
import jsonschema
import pytest
from support.real_tools import CASES
from support.templates import calls, returns, says, tool, trl_template

pytestmark = pytest.mark.full

# One earlier call shows the model the convention of a template that is not its own.
CLOCK = tool("get_time", "Gives the time.", {"zone": {"type": "string"}}, ["zone"])
EARLIER = [
    says("user", "What time is it in Tokyo?"),
    says("assistant", "", tool_calls=[calls(0, "get_time", {"zone": "Asia/Tokyo"})]),
    returns(0, "get_time", "09:00"),
    says("assistant", "It is 09:00."),
]


def valid_call(text, name, schema):
    """The first call's arguments, or None. A key that the schema does not declare counts as invalid."""
    found = re.search(r"<tool_call>\s*(\{.*?\})\s*</tool_call>", text, re.DOTALL)
    try:
        call = json.loads(found[1] if found else "")
        closed = schema | {"additionalProperties": False}
        jsonschema.validate(call["arguments"], closed, format_checker=jsonschema.FormatChecker())
    except (ValueError, KeyError, jsonschema.ValidationError):
        return None
    return call["arguments"] if call.get("name") == name else None


def test_a_valid_greedy_call_keeps_its_values():
    valid, changed = 0, []
    options = {"quant": "q8_0", "chat_template": trl_template("qwen2_5")}
    with eadem.Engine("HuggingFaceTB/SmolLM2-1.7B-Instruct", **options) as engine:
        for name, description, schema, request in CASES:
            function = {"name": name, "description": description, "parameters": schema}
            tools = [CLOCK, {"type": "function", "function": function}]
            held = engine.chat([*EARLIER, says("user", request)], tools=tools, temperature=0, max_tokens=120)
            free = engine.generate(held.prompt_ids, temperature=0, max_tokens=120, prediction=held.ids)
            if (meant := valid_call(free.text, name, schema)) is None:
                continue
            valid += 1
            if [(call.name, json.loads(call.arguments)) for call in held.tool_calls[:1]] != [(name, meant)]:
                changed.append((free.text, held.text))
    print(f"{valid} of {len(CASES)} unconstrained calls are valid")
    assert changed == [] and valid >= 20

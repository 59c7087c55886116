"""Constraints from the command line, in run and in rollout."""

import json
import re

import jsonschema
import pytest
from support import cli, tiny

ENDING = ("--logit-bias", f"{tiny.EOS_ID}=100")  # the reply ends as soon as it may
HI = [{"role": "user", "content": "hi"}]
SCHEMA = {
    "type": "object",
    "properties": {"größe": {"type": "integer", "minimum": 1, "maximum": 99}, "ok": {"type": "boolean"}},
    "required": ["größe", "ok"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "measure", "parameters": SCHEMA}}]
THINKING = "{# </think> #}{{ messages[0].content }}<|im_start|>assistant\n<think>"
CALLING = (
    "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
    '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}{% endfor %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("mistral", tmp_path_factory.mktemp("model"))


def template(folder, source):
    (folder / "template").write_text(source)
    return "--chat-template-file", folder / "template"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_schema(model, tmp_path, encoding):
    (tmp_path / "schema").write_text(
        json.dumps(SCHEMA, indent=1, ensure_ascii=False), encoding, newline="\r\n"
    )
    record = cli.record(model, "-p", "hi", "-s", 1, "--json-schema", tmp_path / "schema")
    jsonschema.validate(json.loads(record["text"]), SCHEMA)
    assert (record["finish_reason"], record["grammar"]) == ("stop", 2)
    assert cli.output("verify", model, "-", stdin=json.dumps(record).encode()) == "1 record holds\n"


NAMED = {"name": "answer", "strict": True, "schema": SCHEMA}
WRAPPERS = [
    NAMED,
    {"type": "json_schema", "json_schema": NAMED},
    {"response_format": {"type": "json_schema", "json_schema": NAMED | {"description": None}}},
    {"type": "json_schema", **NAMED},
    {"type": "json_object", "schema": SCHEMA},
    TOOLS[0]["function"],
]


def test_a_schema_is_taken_out_of_its_wrapper(model, tmp_path):
    forms = [SCHEMA, *WRAPPERS, *map(json.dumps, WRAPPERS)]
    plain, *others = cli.rollout(model, [{"prompt": "a", "seed": 1, "json_schema": form} for form in forms])
    jsonschema.validate(json.loads(plain["text"]), SCHEMA)
    assert all((one["ids"], one["settings"]) == (plain["ids"], plain["settings"]) for one in others)
    (tmp_path / "schema").write_text(json.dumps(NAMED))
    alone = cli.record(model, "--raw", "-p", "a", "-s", 1, "--json-schema", tmp_path / "schema")
    assert (alone["ids"], alone["settings"]) == (plain["ids"], plain["settings"])


def test_what_only_looks_like_a_wrapper_is_a_schema(model):
    schema = {"type": "object", "properties": {"schema": {"const": 1}}, "required": ["schema"], "schema": {}}
    forms = [schema, {"title": "any"}, {"type": "json_object"}]
    records = cli.rollout(model, [{"prompt": "a", "json_schema": form} for form in forms], "-n", 1)
    assert [json.loads(r["settings"]["json_schema"]) for r in records] == [*forms[:2], {"type": "object"}]
    line = json.dumps({"prompt": "a", "json_schema": {"name": "answer", "strict": True}}).encode()
    assert "has no 'schema' in it" in cli.refusal("rollout", model, "-", "-o", "-", stdin=line)


def test_a_record_of_a_wrapper_that_constrained_nothing_holds(model):
    """Release 1 took the wrapper for a schema with no keywords."""
    (record,) = cli.rollout(model, [{"prompt": "a", "json_schema": {}}], "-s", 1, "-n", 20, "--logprobs")
    record["settings"]["json_schema"] = json.dumps(NAMED)
    assert cli.output("verify", model, "-", stdin=json.dumps(record).encode()) == "1 record holds\n"


def test_regex_and_choice(model):
    assert re.fullmatch(
        r"\d{3}-[a-f]{2}\n", cli.output("run", model, "-p", "hi", "--regex", r"\d{3}-[a-f]{2}")
    )
    choices = ("--choice", "yes", "--choice", "né")
    records = cli.rollout(model, [{"prompt": "a"}, {"messages": HI}], "-s", 1, "--samples", 32, *choices)
    assert {record["text"] for record in records} == {"yes", "né"}


def test_min_tokens(model):
    ids = cli.record(model, "-p", "hi", "--min-tokens", 5, *ENDING)["ids"]
    assert ids.index(tiny.EOS_ID) == 5 == len(ids) - 1


def test_the_answer_follows_the_reasoning_which_a_budget_ends(model, tmp_path):
    flags = (*template(tmp_path, THINKING), "--thinking-budget", 4, "--choice", "yes")
    (record,) = cli.rollout(model, [{"messages": HI}], "-s", 1, *flags)
    assert re.fullmatch(r"(?s).+</think>\s*yes", record["text"]) and len(record["ids"]) < 30
    assert (record["settings"]["reasoning_mode"], record["settings"]["thinking_budget"]) == ("open", 4)
    alone = cli.record(model, "-p", "hi", "-s", record["settings"]["seed"], "--temp", 1, *flags)
    assert alone["ids"] == record["ids"]


def test_info_follows_the_template_file(model, tmp_path):
    assert not {"thinking_budget", "tools"} & {*cli.info(model)["capabilities"]}
    assert "thinking_budget" in cli.info(model, *template(tmp_path, THINKING))["capabilities"]
    assert "tools" in cli.info(model, *template(tmp_path, CALLING))["capabilities"]


def test_a_rollout_with_a_constraint_for_each_line_resumes_and_verifies(model, tmp_path):
    lines = [
        {"prompt": "a", "json_schema": SCHEMA},
        {"messages": HI, "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
        {"prompt": "a", "regex": "x{2,4}"},
    ]
    out = tmp_path / "out"
    command = ("rollout", model, cli.write_lines(tmp_path / "in", lines), "-o", out, "-s", 1, "-n", 200)
    command += template(tmp_path, CALLING)
    cli.output(*command)
    whole = out.read_bytes()
    shaped, call, matching = cli.replies(whole)
    jsonschema.validate(json.loads(shaped["text"]), SCHEMA)
    arguments, _ = json.JSONDecoder().raw_decode(re.split(r'"(?:arguments|parameters)":\s*', call["text"])[1])
    jsonschema.validate(arguments, SCHEMA)
    assert "measure" in "".join(tiny.TOKENS[token] for token in call["prompt_ids"])
    assert re.fullmatch("x{2,4}", matching["text"])
    for cut in (40, len(whole) - 9):
        out.write_bytes(whole[:cut])
        cli.output(*command)
        assert cli.replies(out.read_bytes()) == [shaped, call, matching]
    assert cli.output("verify", model, out) == "3 records hold\n"


def test_bad_constraints(model, tmp_path):
    def refusal(*args):
        return cli.refusal("run", model, "-p", "hi", *args)

    schema = tmp_path / "schema"
    assert "No such file" in refusal("--json-schema", schema)
    for text, words in [
        ("{\n,}", "schema, line 2: it is not valid JSON"),
        ("{}  \0 x", "NUL"),
        ('{"type": "text"}', "type"),
    ]:
        schema.write_text(text)
        assert words in refusal("--json-schema", schema)
    assert "only one of" in refusal("--regex", "a", "--choice", "a")
    assert "no <think>" in refusal("--thinking-budget", 5)
    assert "for a chat" in refusal("--raw", "--thinking-budget", 5)
    assert "ignore_eos" in refusal("--choice", "a", "--ignore-eos")
    assert "min_tokens is 5" in refusal("--min-tokens", 5, "-n", 4)
    lines = b'{"prompt": "a"}\n{"prompt": "a", "regex": "(a"}'
    assert "line 2: " in cli.refusal("rollout", model, "-", "-o", "-", stdin=lines)

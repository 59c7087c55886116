"""Each convention of calls and reasoning: its real template, its models' variants, and random replies."""

import itertools
import json

import eadem
import jsonschema
import pytest
from support import cli, tiny
from support.grammar_driver import (
    ALLOWED,
    AUTO,
    CONVENTIONS,
    NONE,
    OPEN,
    PIECES,
    REQUIRED,
    Grammars,
    write_vocabulary,
)
from support.schemas import record, text
from support.served import events, serve
from support.templates import (
    apply_chat_template,
    bare_tokenizer,
    calls,
    returns,
    says,
    tool,
    trl_template,
)
from tokenizers import Tokenizer

# In the order of their names, which is Gemma 4's.
ARGUMENTS = {
    "code": " if a < b:\n\tprint(\"é\\n\", '</')\n",
    "count": 12,
    "empty": "",
    "flag": True,
    "nested": {"list": [1.5, "a, b}", False, {"x": "<b>"}], "none": None},
    "nothing": None,
    "zip": "01234",
}
TYPES = {"code": "string", "count": "integer", "empty": "string", "flag": "boolean", "nested": "object"}
TYPES |= {"nothing": ["string", "null"], "zip": "string"}
TOOLS = [
    tool(
        "run",
        "Runs it.",
        {name: {"type": kind, "description": name} for name, kind in TYPES.items()},
        ["code"],
    ),
    tool("run_all", "Runs all.", {}, []),
]
CALLS = [("run", ARGUMENTS), ("run_all", {})]
QUESTION = [says("user", "Go.")]

# A template's convention, and what ends its turn.
TEMPLATES = {
    "qwen2_5": ("hermes", "<|im_end|>"),
    "qwen3": ("hermes", "<|im_end|>"),
    "llama3_1": ("llama3", "<|eot_id|>"),
    "qwen3_5_think": ("qwen-xml", "<|im_end|>"),
    "qwen3_8": ("qwen-xml", "<|im_end|>"),
    "qwen3_coder": ("qwen-xml", "<|im_end|>"),
    "nemotron_3_nano": ("qwen-xml", "<|im_end|>"),
    "gemma4": ("gemma4", "<|tool_response>"),
    "gemma4_v10": ("gemma4", "<|tool_response>"),
    "gptoss": ("harmony", "<|call|>"),
    "deepseekv4_1_flash": ("deepseek-v4.1", "<｜end▁of▁sentence｜>"),
    "glm4moe": ("glm", "<|observation|>"),
    "glm5": ("glm", "<|observation|>"),
    "mistral_medium_3_5": ("mistral", "</s>"),
}
MARKERS = {
    "gemma4": ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>", "<|tool_response>"],
    "harmony": ["<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>", "<|call|>"],
    "glm": ["<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
    "mistral": ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"],
    "deepseek-v4.1": ["｜DSML｜"],
}


@pytest.fixture(scope="module")
def grammars(tmp_path_factory):
    """Its tokens cross the boundaries of every convention's markers."""
    pieces = [
        *PIECES,
        *itertools.chain(*MARKERS.values()),
        "\n</",
        "</parameter>",
        ">\n<",
        "parameter",
        '<|"',
        "|>,",
    ]
    pieces += [
        "</function>",
        "\n<parameter=",
        "｜",
        '">\n',
        "True",
        "None",
        ":<",
        "}<",
        "1\n",
        "\n  ",
        "\n}",
        "<|",
    ]
    tokens = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in pieces]
    special = (b"<tool_call>", b"</tool_call>")
    folder = write_vocabulary(tmp_path_factory.mktemp("vocabulary"), [t for t in tokens if t not in special])
    with Grammars(folder) as driver:
        yield driver


def under(convention, tools=TOOLS, **more):
    return {"tools": tools, "tool_format": CONVENTIONS.index(convention), "parallel_tool_calls": True} | more


def write_model(folder, template):
    """A tiny model with the template, whose markers are special tokens."""
    tiny.write_folder("qwen2", folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(MARKERS.get(TEMPLATES.get(template, "  ")[0], []))
    tokenizer.save(str(folder / "tokenizer.json"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=8192)
    tiny.edit_json(folder / "tokenizer_config.json", chat_template=trl_template(template))
    return folder


# ---- Real templates ----


def turn_of(template, message, results, end):
    """What the template writes for the assistant's message, after the prompt that asks for it."""
    variables = {"enable_thinking": True, "reasoning_effort": "high" if "mistral" in template else None}
    request = {"tools": TOOLS, "variables": {name: value for name, value in variables.items() if value}}
    source = trl_template(template)
    prompt = apply_chat_template(
        bare_tokenizer(), request | {"messages": QUESTION, "add_generation_prompt": True}, source
    )
    whole = apply_chat_template(
        bare_tokenizer(), request | {"messages": [*QUESTION, message, *results]}, source
    )
    assert whole.startswith(prompt)
    return whole[len(prompt) :].partition(end)[0], prompt.rstrip().endswith("<think>")


@pytest.mark.parametrize("template", TEMPLATES)
def test_what_a_real_template_writes_is_allowed_and_read_back(grammars, tmp_path, template):
    convention, end = TEMPLATES[template]
    single = convention in ("llama3", "harmony")
    thinks = template not in ("qwen2_5", "llama3_1", "qwen3_coder")
    content = "" if single or convention == "gemma4" else "One moment."
    made = CALLS[: 1 if single else 2]
    listed = [calls(i, *call) for i, call in enumerate(made)]
    message = says(
        "assistant", content, tool_calls=listed, **{"reasoning_content": "Hm <b>."} if thinks else {}
    )
    turn, opened = turn_of(
        template, message, [returns(i, name, "ok") for i, (name, _) in enumerate(made)], end
    )
    mode = OPEN if opened else ALLOWED if thinks else 0

    constraint = under(convention, reasoning=mode)
    assert grammars.accepted([turn], **constraint) == [turn]
    assert grammars.read(turn, **constraint) == ("Hm <b>." * thinks, content, made)
    with eadem.Engine(write_model(tmp_path, template), threads=1) as engine:
        settings = engine.chat(QUESTION, tools=TOOLS, reasoning_effort="high", max_tokens=0).record[
            "settings"
        ]
    assert settings["tool_format"] == convention
    assert settings.get("reasoning_mode", "off") == ["off", "auto", "allowed", "open"][mode]


@pytest.mark.parametrize(
    "template",
    ["qwen3", "llama3_1", "qwen3_8", "gemma4", "gptoss", "deepseekv4_1_flash", "glm5", "mistral_medium_3_5"],
)
def test_a_model_calls_in_its_convention_with_and_without_drafts(tmp_path, template):
    schema = record(
        city=text(4), days={"type": "integer", "minimum": 1, "maximum": 9}, tags={"enum": [[], ["a"]]}
    )
    tools = [
        {"type": "function", "function": {"name": "get", "description": "Gets it.", "parameters": schema}}
    ]
    body = {"messages": QUESTION, "tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    body |= {
        "seed": 1,
        "n": 3,
        "max_tokens": 500,
        "logprobs": True,
        "stop": ["city", "}"],
        "reasoning_effort": "high",
    }
    body |= {} if template == "llama3_1" else {"thinking_budget": 3}
    with serve(write_model(tmp_path, template)) as server:
        choices = server.choices(body)
        assert server.metrics()["accepted_tokens_total"] > 0
        assert choices == server.choices(body | {"draft": False})
        chunks = events(server.request("/v1/chat/completions", body | {"stream": True}).data)
        for choice in choices:
            (call,) = choice["message"]["tool_calls"]
            assert (choice["finish_reason"], call["function"]["name"]) == ("tool_calls", "get")
            jsonschema.validate(json.loads(call["function"]["arguments"]), schema)
            deltas = [
                part["delta"]
                for chunk in chunks
                for part in chunk["choices"]
                if part["index"] == choice["index"]
            ]
            streamed = [
                piece["function"]["arguments"] for delta in deltas for piece in delta.get("tool_calls", [])
            ]
            assert "".join(streamed) == call["function"]["arguments"]
            history = [
                *QUESTION,
                choice["message"],
                {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
            ]
            assert server.json("/tokenize", {"messages": history, "tools": tools})["count"]


def test_a_tool_needs_no_description_where_the_template_does(tmp_path):
    with serve(write_model(tmp_path, "gptoss")) as server:
        bare, complete = (
            server.json("/tokenize", {"messages": QUESTION, "tools": [{"type": "function", "function": f}]})
            for f in ({"name": "now"}, tool("now", "", {}, [])["function"])
        )
        assert bare == complete


def test_a_record_verifies_without_its_template(tmp_path):
    model = write_model(tmp_path / "model", "gptoss")
    (tmp_path / "record").write_text(
        cli.output(
            "run", model, "-p", "Hi", "--json", "-s", 1, "-n", 60, "--choice", "yes", "--thinking-budget", 2
        )
    )
    made = json.loads((tmp_path / "record").read_text())
    assert made["grammar"] == 2 and made["settings"]["tool_format"] == "harmony"
    tiny.edit_json(model / "tokenizer_config.json", chat_template=None)
    assert "1 record holds" in cli.output("verify", model, tmp_path / "record")


# ---- What real models write besides ----

CALL = '{"name": "run", "arguments": {"code": "a"}}'
RUN = [("run", {"code": "a"})]
DSML = "｜DSML｜"


@pytest.mark.parametrize(
    ("convention", "reply", "made"),
    [
        ("hermes", '<tool_call>{"name":"run","arguments":{"code":"a"}}</tool_call>', RUN),
        (
            "hermes",
            '<tool_call>\n{\n  "name": "run",\n  "parameters": {\n    "code": "a"\n  }\n}\n</tool_call>\n',
            RUN,
        ),
        (
            "hermes",
            f"<tool_call>[{CALL}, {CALL}]</tool_call>",
            RUN * 2,
        ),
        ("hermes", '\n{"name": "run", "arguments": {"code": "a"}}', RUN),
        ("hermes", '```json\n{\n  "name": "run",\n  "arguments": {"code": "a"}\n}\n```', RUN),
        (
            "hermes",
            '<tool_call>\n{"name": "run", "arguments": {"code": "a", "flag": True}}\n</tool_call>',
            [("run", {"code": "a", "flag": True})],
        ),
        ("llama3", '{"type": "function", "name": "run", "parameters": {"code": "a"}}', RUN),
        (
            "llama3",
            '{\n    "type": "function",\n    "name": "run",\n'
            '    "parameters": {\n        "code": "a"\n    }\n}',
            RUN,
        ),
        ("llama3", '{"type": "function", "function": {"name": "run", "arguments": {"code": "a"}}}', RUN),
        ("llama3", '{"type": "function", "function": "run", "parameters": {"code": "a"}}', RUN),
        (
            "llama3",
            '{"name": "run", "parameters": {"code": "a"}}; {"name": "run", "parameters": {"code": "a"}}',
            RUN * 2,
        ),
        ("llama3", '<function=run>{"code": "a"}</function>', RUN),
        ("qwen-xml", "<tool_call><function=run><parameter=code>\na</parameter></function></tool_call>", RUN),
        ("qwen-xml", "<function=run>\n<parameter=code>\na\n</parameter>\n</function>\n</tool_call>", RUN),
        ("gemma4", '<|tool_call>call:run{<|"|>code<|"|>:<|"|>a<|"|>}<tool_call|>', RUN),
        ("harmony", '<|channel|>commentary to=functions.run <|constrain|>json<|message|>{"code":"a"}', RUN),
        ("harmony", '<|channel|>analysis to=functions.run<|message|>{\n  "code": "a"\n}', RUN),
        (
            "deepseek-v4",
            f'<{DSML}tool_calls>\n<{DSML}invoke name="run">\n'
            f'<{DSML}parameter name="code" string="true">a</{DSML}parameter>\n'
            f'</{DSML}invoke>\n<{DSML}invoke name="run_all">\n</{DSML}invoke>\n</{DSML}tool_calls>',
            [*RUN, ("run_all", {})],
        ),
        ("mistral", '[TOOL_CALLS]run[CALL_ID]a1B2c3D4e[ARGS]{"code": "a"}', RUN),
        (
            "mistral",
            f'[TOOL_CALLS] [{CALL[:-1]}, "id": "call00001"}}, {CALL}]',
            RUN * 2,
        ),
        ("granite", '<|tool_call|>[{"name": "run", "arguments": {"code": "a"}}]', RUN),
    ],
)
def test_a_variant_is_a_call(grammars, convention, reply, made):
    constraint = under(convention, reasoning=ALLOWED)
    assert grammars.accepted([reply], **constraint) == [reply]
    assert grammars.read(reply, **constraint) == ("", "", made)


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "run", "age": 3}',
        '{"name": "other", "arguments": {}}',
        'So: {"name": "run", "arguments": {}}',
        "```json\n[1]\n```",
        " <tool> ",
    ],
)
def test_what_only_looks_like_a_call_is_content(grammars, reply):
    assert grammars.accepted([reply], **under("hermes")) == [reply]
    assert grammars.read(reply, **under("hermes")) == ("", reply, [])


TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
XML = "<function=run>\n<parameter=code>\na\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("convention", "reply"),
    [
        ("hermes", f"{TAGGED}\n\n"),
        ("hermes", f"{CALL}\n"),
        ("hermes", f"{CALL}\n\n"),
        ("hermes", f"{CALL}\n</tool_call>"),
        ("hermes", f"```json\n{CALL}\n```\n\n"),
        ("llama3", f"{CALL}\n"),
        ("llama3", f"{CALL};"),
        ("llama3", '<function=run>{"code": "a"}</function>\n'),
        ("qwen-xml", f"<tool_call>\n{XML}\n\n"),
        ("qwen-xml", f"{XML}\n"),
        ("gemma4", '<|tool_call>call:run{code:<|"|>a<|"|>}<tool_call|>\n'),
    ],
)
def test_a_new_line_after_a_call_does_not_force_another(grammars, convention, reply):
    assert grammars.accepted([reply], **under(convention)) == [reply]
    assert grammars.read(reply, **under(convention)) == ("", "", RUN)


def test_qwen_may_go_straight_from_reasoning_to_a_call(grammars):
    reply = "Hm.\n<tool_call>\n<function=run_all>\n</function>\n</tool_call>"
    assert grammars.read(reply, **under("qwen-xml", reasoning=OPEN)) == ("Hm.", "", [("run_all", {})])


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "123", "123"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, '"a"', '"a"'),
        ({"type": "string"}, "\na\n", "\na\n"),
        ({"type": "string"}, "a\n</param", "a\n</param"),
        ({"const": "a\n</parameter>b"}, "a\n</parameter>b", "a\n</parameter>b"),
        ({"type": "number"}, "123", 123),
        ({"type": "array"}, '[\n  "</parameter>",\n  None\n]', ["</parameter>", None]),
        ({"type": ["string", "integer"]}, "123", 123),
        ({"type": ["string", "integer"]}, "123 Main St", "123 Main St"),
        ({"anyOf": [{"type": "string"}, {"type": "integer", "maximum": 99}]}, "123", "123"),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "Nonesuch", "Nonesuch"),
        ({"enum": ["None", "Low", None]}, "None", "None"),
        ({"enum": ["None", "Low", None]}, "null", None),
        ({}, '{"a": [1]}', {"a": [1]}),
        ({}, '{"a": [1]', '{"a": [1]'),
    ],
)
def test_the_schema_types_a_bare_value(grammars, schema, written, value):
    constraint = under("qwen-xml", [tool("f", "", {"x": schema}, ["x"])])
    reply = f"<tool_call>\n<function=f>\n<parameter=x>\n{written}\n</parameter>\n</function>\n</tool_call>"
    assert grammars.accepted([reply], **constraint) == [reply]
    assert grammars.read(reply, **constraint) == ("", "", [("f", {"x": value})])


@pytest.mark.parametrize(
    ("convention", "opening", "tag"),
    [
        ("gemma4", '<|tool_call>call:f{long:<|"|>a', '<|"|>'),
        ("gemma4", '<|tool_call>call:f{set:[<|"|>a<|"|>,<|"|>a', '<|"|>'),
        ("glm", "<tool_call>f<arg_key>long</arg_key><arg_value>", "</arg_value>"),
        ("qwen-xml", "<tool_call>\n<function=f>\n<parameter=long>\na", "\n</parameter>"),
    ],
)
def test_a_string_that_cannot_end_yet_does_not_swallow_its_tag(grammars, convention, opening, tag):
    unique = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    tools = [tool("f", "", {"long": {"type": "string", "minLength": 2}, "set": unique}, [])]
    starts = [opening + tag, opening + "bc" + tag]
    assert grammars.accepted(starts, complete=False, **under(convention, tools)) == starts[1:]


@pytest.mark.parametrize(
    ("convention", "opening"),
    [
        ("llama3", '{"name": "run", "parameters": {"code": "'),
        ("qwen-xml", "<tool_call>\n<function=run>\n<parameter=code>\n"),
        ("gemma4", '<|tool_call>call:run{code:<|"|>'),
        (
            "deepseek-v4",
            f'<{DSML}tool_calls>\n<{DSML}invoke name="run">\n<{DSML}parameter name="code" string="true">',
        ),
        ("glm", "<tool_call>run<arg_key>code</arg_key><arg_value>"),
        ("mistral", '[TOOL_CALLS]run[ARGS]{"code": "'),
    ],
)
def test_the_usual_spelling_is_drafted(grammars, convention, opening):
    tools = [tool("run", "", {"code": {"type": "string"}}, ["code"])]
    assert grammars.usual("", **under(convention, tools, tool_choice=REQUIRED)) == opening


# ---- Random replies ----

SCHEMAS = {
    "get": record(city=text(3), n={"type": ["string", "integer", "null"], "maxLength": 2, "maximum": 50}),
    "get.all": {
        "type": "object",
        "additionalProperties": {"enum": ["a<", "\n", 1, [True]]},
        "propertyNames": {"enum": ["k>", "a:b"]},
    },
    "put": record(any={}, tree=record(list={"type": "array", "items": text(1), "maxItems": 2})),
    "now": {"const": {}},
}
RANDOM_TOOLS = [{"type": "function", "function": {"name": n, "parameters": p}} for n, p in SCHEMAS.items()]


@pytest.mark.parametrize("convention", CONVENTIONS[1:])
@pytest.mark.parametrize("walks", [2, pytest.param(30, marks=pytest.mark.full)])
def test_random_replies_have_no_dead_end_and_read_as_valid_calls(grammars, convention, walks):
    """The driver also checks each mask against trying each token by itself."""
    called = 0
    form = record(name=text(3))
    for choice, answer, reasoning in itertools.product(
        [AUTO, NONE, REQUIRED], [None, form], [0, ALLOWED, OPEN]
    ):
        constraint = under(
            convention, RANDOM_TOOLS, tool_choice=choice, reasoning=reasoning, thinking_budget=3
        )
        constraint |= {"json_schema": answer} if answer else {}
        count = walks * (3 if choice == REQUIRED else 1)
        for reply in grammars.replies(
            count, thorough=True, most=250 if choice == REQUIRED or answer else 20, **constraint
        ):
            _, content, made = grammars.read(reply, **constraint)
            assert choice == AUTO or bool(made) == (choice == REQUIRED), reply
            for name, arguments in made:
                jsonschema.validate(arguments, SCHEMAS[name])
            if answer and not made:
                jsonschema.validate(json.loads(content), form)
            called += len(made)
    assert called


# ---- A template without tools ----


def test_a_forced_call_works_on_a_template_without_tools(tmp_path):
    tools = [
        tool("Person", "A person.", {"age": {"type": "integer", "minimum": 1, "maximum": 9}}, ["age"]),
        *TOOLS,
    ]
    named = {"type": "function", "function": {"name": "Person"}}
    body = {
        "messages": [says("system", "Be brief."), *QUESTION],
        "tools": tools,
        "seed": 1,
        "max_tokens": 200,
    }
    with serve(write_model(tmp_path, "smollm2")) as server:
        choice = server.choice(body | {"tool_choice": named})
        prompt = server.json("/detokenize", {"tokens": choice["prompt_token_ids"]})["prompt"]
        assert (
            prompt.startswith("<|im_start|>system\nBe brief.\n\n")
            and json.dumps(tools[0]["function"]) in prompt
        )
        assert "Runs it." not in prompt
        (call,) = choice["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"])["age"] in range(1, 10)
        retry = [*body["messages"], choice["message"], says("tool", "Wrong.", tool_call_id=call["id"])]
        assert server.choice(body | {"messages": retry, "tool_choice": "required"})["message"]["tool_calls"]
        assert "tool_choice" in server.refusal(body)["message"]


def test_a_header_names_what_is_not_enforced(tmp_path):
    schema = record(**{"é": {"type": "string", "maxLength": 2, "pattern": r"(a)\1"}})
    form = {"type": "json_schema", "json_schema": {"name": "f", "schema": schema}}
    lenient = form | {"json_schema": form["json_schema"] | {"strict": False}}
    function = {"name": "f", "parameters": schema}
    body = {"messages": QUESTION, "max_tokens": 100, "seed": 1}
    with serve(write_model(tmp_path, "qwen2_5")) as server:
        for fields in ({"response_format": lenient}, {"tools": [{"type": "function", "function": function}]}):
            response = server.request("/v1/chat/completions", body | fields)
            assert response.status == 200, response.data
            assert response.headers["X-Eadem-Unenforced"].endswith("/properties/%C3%A9/pattern")
        for fields in ({"response_format": form}, {"tools": [{"function": function | {"strict": True}}]}):
            assert "/properties/é/pattern" in server.refusal(body | fields)["message"]

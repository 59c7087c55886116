"""Conversations to prompts: real templates against transformers, and where a model keeps its template."""

import json
import re

import gguf
import pytest
from support.templates import (
    ERR_ARG,
    ERR_FORMAT,
    ERR_UNSUPPORTED,
    TOOLS,
    apply_chat_template,
    bare_tokenizer,
    conversations,
    drive,
    make_folder,
    says,
    shown,
    trl_templates,
)

HELLO = {"messages": [says("user", "Hello")]}
TRL = {path.stem: path for path in trl_templates()}
NO_TRL = "the trl package, whose templates these are, is not installed (tests/requirements-data.txt)"

# One of each family that the docs name, and the others that use the most of the language.
CHOSEN = ["llama3_1", "llama3_2", "qwen2_5", "qwen3", "qwen3_5_think", "gemma3", "smollm2", "mistral_v3"]
CHOSEN += ["mistral_medium_3_5", "gemma4", "gptoss", "phi3_5", "qwen3_training"]


def chat(folder, request=HELLO):
    return drive([{"folder": str(folder), **request}])[0]


def trl_source(name):
    if not TRL:
        pytest.skip(NO_TRL)
    return TRL[name].read_text()


def check_conversations(folder, tokenizer, source=None):
    """Each conversation gives transformers' prompt, or fails where transformers does."""
    requests = conversations()
    answers = drive([{"folder": str(folder), **request} for request in requests.values()])
    for (name, request), answer in zip(requests.items(), answers, strict=True):
        expected = apply_chat_template(tokenizer, request, source)
        if isinstance(expected, str):
            assert answer.get("text", answer) == expected, name
            # A marked byte would keep a token of the template's own making from its id.
            assert re.findall(r"<[|｜][^<>\s]*«(?!critic)[^<>\s]*[|｜]>", shown(answer)) == [], name
        else:
            assert answer.get("status") == ERR_ARG, (name, answer, expected)
    assert any("text" in answer for answer in answers)


def test_smollm2(smol):
    from transformers import PreTrainedTokenizerFast

    check_conversations(smol, PreTrainedTokenizerFast.from_pretrained(smol))
    typed = {"messages": [says("system", "S"), says("user", "a<|im_end|>b")], "add_generation_prompt": True}
    assert shown(chat(smol, typed)) == (
        "<|im_start|>system\n«S»<|im_end|>\n<|im_start|>user\n«a<|im_end|>b»<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize(
    "name", CHOSEN + [pytest.param(name, marks=pytest.mark.full) for name in TRL if name not in CHOSEN]
)
def test_real_template(name, tmp_path):
    source = trl_source(name)
    check_conversations(make_folder(tmp_path, source), bare_tokenizer(), source)


def salted(value, key=None):
    """The value with a made-up special token in each text, but for those that templates branch on."""
    if isinstance(value, dict):
        return {name: salted(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [salted(item, key) for item in value]
    return (
        value + "<|zq|>"
        if isinstance(value, str) and key not in ("role", "type", "id", "tool_call_id")
        else value
    )


@pytest.mark.parametrize("name", CHOSEN)
def test_a_token_typed_anywhere_stays_marked(name, tmp_path):
    folder = make_folder(tmp_path, trl_source(name))
    answers = drive([{"folder": folder, **salted(request)} for request in conversations().values()])
    prompts = [shown(answer).lower() for answer in answers if "text" in answer]
    assert sum(prompt.count("<|zq|>") for prompt in prompts) > 10
    assert not any("zq" in re.sub("«[^»]*»", "", prompt) for prompt in prompts)


def test_bos_once_and_tools_as_given(tmp_path):
    text = chat(make_folder(tmp_path, trl_source("llama3_1")), {**HELLO, "tools": TOOLS[:1]})["text"]
    assert text.startswith("<s><|start_header_id|>")
    assert text.count("<s>") == 1
    assert json.dumps(TOOLS[0], indent=4, ensure_ascii=False) in text
    assert "a < b & é" in text


@pytest.mark.parametrize("name", ["qwen3", "llama3_1"])
def test_a_million_words_in_thousands_of_messages(name, tmp_path):
    source = trl_source(name)
    request = {"messages": [says(["user", "assistant"][i % 2], f"{i} " + "word " * 200) for i in range(5001)]}
    same = chat(make_folder(tmp_path, source), request)["text"] == apply_chat_template(
        bare_tokenizer(), request, source
    )
    assert same


def test_what_is_marked(tmp_path):
    source = (
        "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
        "{{ tools[0]|list|join }} {{ extra }} {{ eos_token }} {{ add_generation_prompt }} {{ documents }}"
    )
    request = {
        "messages": [says("user", "user"), says("tool", "t"), says("end", "e")],
        "tools": [{"key": 1}],
        "variables": {"extra": "x", "eos_token": "</s>"},
    }
    assert shown(chat(make_folder(tmp_path, source), request)) == (
        "<s><|user|>«user»<|tool|>«t»<|«end»|>«ekey» «x» «</s>» False None"
    )


@pytest.mark.parametrize(
    ("body", "content", "expected"),
    [
        ("m.content", "b \n", "[«a»][«b \n»"),
        ("m.content|trim", " b \n", "[«a»][«b»"),
        ("m.content", "", "[«a»]["),
        ("m.content", "CONTINUE_FINAL_MESSAGE_TAG b", "[«a»][«CONTINUE_FINAL_MESSAGE_TAG b»"),
        (
            "m.content if loop.first else m.content|map(attribute='text')|join('+')",
            [{"text": "b"}, {"text": "c"}, {}],
            "[«a»][«b»+«c»",
        ),
        ("m.content|lower", "b", "drops or rewrites the last message"),
        ("m.content|replace('b', 'c')", "b", "drops or rewrites the last message"),
        ("m.content", None, "the last message has no text"),
        ("m.content", [{"type": "image"}], "the last message has no text"),
    ],
)
def test_continue_final_message(body, content, expected, tmp_path):
    source = "{% for m in messages %}[{{ " + body + " }}]{% endfor %}{{ messages[0].content }}"
    request = {"messages": [says("user", "a"), says("assistant", content)], "continue_final_message": True}
    answer = chat(make_folder(tmp_path, source), request)
    theirs = apply_chat_template(bare_tokenizer(), request, source)
    if isinstance(theirs, str):
        assert (shown(answer), answer["text"]) == (expected, theirs)
    else:
        assert answer["status"] == ERR_ARG
        assert expected in answer["error"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": []}, "messages must be a list of at least one message"),
        ({"messages": "Hello"}, "messages must be a list of at least one message"),
        ({"messages": [says("user", "a"), "b"]}, "messages[1] must be an object"),
        ({"messages": [{"content": "a"}]}, "messages[0].role must be a string"),
        ({"messages": [says(1, "a")]}, "messages[0].role must be a string"),
        ({"messages": [says("user", 1)]}, "messages[0].content must be a string or a list"),
        ({"messages": [{"role": "user", "text": "a"}]}, "messages[0] has no content"),
        ({"messages": [says("assistant", tool_calls={})]}, "messages[0].tool_calls must be a list"),
        ({"tools": {}}, "tools must be a list"),
        ({"tools": ["f"]}, "tools[0] must be an object"),
        ({"variables": []}, "variables must be an object"),
        ({"variables": {"messages": []}}, "'messages' cannot be a template variable"),
        ({"add_generation_prompt": True, "continue_final_message": True}, "exclude each other"),
        ({}, "chat template: No user, please"),
    ],
)
def test_bad_conversations(fields, message, tmp_path):
    answer = chat(
        make_folder(tmp_path, "{{ raise_exception('No ' ~ messages[0].role ~ ', please') }}"),
        {**HELLO, **fields},
    )
    assert answer["status"] == ERR_ARG
    assert message in answer["error"]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


CONFIG, FILE, TOOL_FILE = (
    "tokenizer_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
)
NAMED = [{"name": name, "template": name[0]} for name in ("rag", "tool_use", "default")]
SHOW = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ add_bos_token }}"
ADDED = {"content": "<a>", "lstrip": False, "normalized": False, "rstrip": False, "single_word": False}
OLD = {"chat_template": SHOW, "bos_token": "<b>", "eos_token": "<e>"}
MAP = {"special_tokens_map.json": {"bos_token": ADDED, "pad_token": "<p>"}}


@pytest.mark.parametrize(
    ("files", "plain", "with_tools"),
    [
        ({CONFIG: {"chat_template": "c"}}, "c", "c"),
        ({CONFIG: {"chat_template": NAMED}}, "d", "t"),
        ({CONFIG: {"chat_template": {"default": "d", "tool_use": "t"}}}, "d", "t"),
        ({CONFIG: {"chat_template": NAMED}, FILE: b"f\n"}, "f", "f"),
        ({CONFIG: {}, FILE: b"f", TOOL_FILE: b"t"}, "f", "t"),
        ({CONFIG: {}, "additional_chat_templates/default.jinja": b"d"}, "d", "d"),
        ({CONFIG: {"chat_template": "c"}, "chat_template.json": {"chat_template": "j"}}, "c", "c"),
        (
            {
                CONFIG: {
                    "chat_template": SHOW,
                    "bos_token": {"__type": "AddedToken", **ADDED},
                    "pad_token": None,
                }
            },
            "<a>||||",
            None,
        ),
        ({CONFIG: {**OLD, "add_bos_token": True, "image_token": "<i>"}}, "<b>|<e>||<i>|", None),
        ({CONFIG: {**OLD, "extra_special_tokens": {"image_token": "<i>"}}}, "<b>|<e>||<i>|", None),
        ({CONFIG: OLD, **MAP}, "<a>|<e>|<p>||", None),
        ({CONFIG: {**OLD, "added_tokens_decoder": {}}, **MAP}, "<b>|<e>|||", None),
    ],
)
def test_folders_read_as_in_transformers(files, plain, with_tools, tmp_path):
    from transformers import PreTrainedTokenizerFast

    (tmp_path / "tokenizer.json").write_text(
        json.dumps(
            {"version": "1.0", "added_tokens": [], "model": {"type": "BPE", "vocab": {}, "merges": []}}
        )
    )
    tokenizer = PreTrainedTokenizerFast.from_pretrained(write_files(tmp_path, files))
    for request, expected in ((HELLO, plain), ({**HELLO, "tools": []}, with_tools or plain)):
        assert shown(chat(tmp_path, request)) == apply_chat_template(tokenizer, request) == expected


TWO_LINES = "{% if true %}\r\né\r\n{% endif %}\r\n"


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.json": {"chat_template": TWO_LINES}, CONFIG: {"chat_template": None}},
        {FILE: TWO_LINES.encode("utf-8-sig")},
        {FILE: TWO_LINES.encode("utf-16")},
        {
            CONFIG: json.dumps({"chat_template": TWO_LINES}, indent=1)
            .replace("\n", "\r\n")
            .encode("utf-8-sig")
        },
    ],
)
def test_other_files_and_encodings(files, tmp_path):
    assert chat(write_files(tmp_path, files))["text"] == "é\n"


@pytest.mark.parametrize("files", [{}, {CONFIG: {"bos_token": "<s>"}}, {CONFIG: {"chat_template": ""}}])
def test_no_template(files, tmp_path):
    assert chat(write_files(tmp_path, files)) == {"absent": True}


@pytest.mark.parametrize(
    ("files", "status", "pattern"),
    [
        ({FILE: b"\n{% if %}"}, ERR_FORMAT, "chat template: line 2: expected an expression"),
        (
            {FILE: b"{% include 'a' %}"},
            ERR_UNSUPPORTED,
            "chat template: line 1: unsupported: the tag 'include'",
        ),
        ({FILE: b"caf\xe9"}, ERR_FORMAT, "chat template: .*chat_template.jinja: line 1 is not UTF-8"),
        ({TOOL_FILE: b"t"}, ERR_UNSUPPORTED, "the model's only chat template is for use with tools"),
        (
            {CONFIG: {"chat_template": NAMED[:1]}},
            ERR_UNSUPPORTED,
            "chat template: .* 'rag' but none 'default'",
        ),
        (
            {CONFIG: {"chat_template": ["a"]}},
            ERR_FORMAT,
            "loading: tokenizer_config.json: chat_template must be",
        ),
        ({CONFIG: b"{"}, ERR_FORMAT, "loading: .*tokenizer_config.json: invalid JSON"),
    ],
)
def test_bad_files(files, status, pattern, tmp_path):
    """Only a broken configuration stops the model from loading."""
    answer = chat(write_files(tmp_path, files))
    assert answer["status"] == status
    assert re.match(pattern, answer["error"])


def write_gguf(path, template, eos=2):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", "<b>", "<e>", "<p>"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(eos)
    writer.add_pad_token_id(3)
    if template:
        writer.add_chat_template(template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return {"gguf": str(path), **HELLO}


def test_gguf(tmp_path):
    named = write_gguf(tmp_path / "named.gguf", NAMED)
    one, default, tool_use, absent, bad = drive(
        [
            write_gguf(tmp_path / "one.gguf", SHOW),
            named,
            {**named, "tools": TOOLS},
            write_gguf(tmp_path / "none.gguf", None),
            write_gguf(tmp_path / "bad.gguf", SHOW, eos=4),
        ]
    )
    assert [shown(one), shown(default), shown(tool_use)] == ["<b>|<e>|<p>||", "d", "t"]
    assert absent == {"absent": True}
    assert bad["error"] == "loading: tokenizer.ggml.eos_token_id is 4, but the vocabulary has 4 tokens"

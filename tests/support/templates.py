"""Our template driver, transformers as its oracle, and conversations to give both."""

import contextlib
import copy
import datetime
import functools
import importlib.util
import json
import subprocess
import warnings
from pathlib import Path
from unittest import mock

from support.paths import driver

ERR_ARG, ERR_FORMAT, ERR_UNSUPPORTED = 1, 3, 4
NOW = 1709623629  # Tuesday 5 March 2024, 07:27:09 UTC
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def drive(requests):
    """The driver's answer to each request."""
    lines = "".join(json.dumps({"now": NOW, **request}) + "\n" for request in requests)
    done = subprocess.run([driver("drive_template")], input=lines.encode(), capture_output=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stderr.decode()[:4000]
    assert len(answers) == len(requests)
    return answers


def shown(answer):
    """An answer's text, with «» around each marked span."""
    assert "text" in answer, answer
    text, parts, done = answer["text"].encode(), [], 0
    for begin, end in answer["spans"]:
        assert done <= begin < end <= len(text)
        parts += [text[done:begin].decode(), "«", text[begin:end].decode(), "»"]
        done = end
    return "".join(parts) + text[done:].decode()


@contextlib.contextmanager
def oracle():
    """transformers' template module, with its clock stopped at NOW."""
    from transformers.utils import chat_template_utils

    moment = datetime.datetime.fromtimestamp(NOW, datetime.UTC).replace(tzinfo=None)
    clock = type("Clock", (), {"now": staticmethod(lambda: moment)})
    with mock.patch.object(chat_template_utils, "datetime", clock), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python's remarks on the code that Jinja2 generates
        yield chat_template_utils


def jinja(sources, variables):
    """What Jinja2 gives for each source under transformers' settings: a text or an exception."""
    results = []
    with oracle() as module:
        environment = module._compile_jinja_template("").environment
        environment = environment.overlay(optimized=False)  # folding constants hides some errors
        for source in sources:
            try:
                # A copy, because a failing `list|indent` changes the list.
                results.append(environment.from_string(source).render(copy.deepcopy(variables)))
            except Exception as error:
                results.append(error)
    return results


@functools.cache
def bare_tokenizer():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)


def apply_chat_template(tokenizer, request, source=None):
    """transformers' prompt for a request in the driver's form, or its exception."""
    options = {key: value for key, value in request.items() if key not in ("messages", "variables")}
    with oracle():
        try:
            return tokenizer.apply_chat_template(
                request["messages"],
                chat_template=source,
                tokenize=False,
                **options,
                **request.get("variables", {}),
            )
        except Exception as error:
            return error


def make_folder(folder, source):
    """A model folder that has only a template and TOKENS."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer_config.json").write_text(json.dumps({**TOKENS, "chat_template": source}))
    return str(folder)


def trl_templates():
    """The template files of the installed trl package, found without importing it."""
    spec = importlib.util.find_spec("trl")
    return sorted(Path(spec.origin).parent.glob("chat_templates/*.jinja")) if spec else []


def trl_template(name):
    return next(path for path in trl_templates() if path.stem == name).read_text()


def says(role, content=None, **more):
    return {"role": role, "content": content, **more}


def calls(number, name, arguments):
    return {"id": f"call{number:05}", "type": "function", "function": {"name": name, "arguments": arguments}}


def returns(number, name, content):
    return says("tool", content, name=name, tool_call_id=f"call{number:05}")


def tool(name, description, properties, required):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    tool(
        "weather",
        "a < b & é",
        {
            "zone": {"type": "string", "description": 'Where\'s "it"?\nSay 東京.'},
            "Unit": {"type": "string", "enum": ["°C", "°F"], "description": "The scale", "default": "°C"},
            "days": {"type": "integer", "description": "How far ahead", "minimum": 0, "nullable": True},
        },
        ["zone"],
    ),
    tool(
        "plot",
        "Draws points.",
        {
            "points": {
                "type": "array",
                "description": "In order",
                "items": {
                    "type": "object",
                    "properties": {
                        "y": {"type": "number", "maximum": 1e21},
                        "x": {"type": ["number", "null"]},
                    },
                    "required": ["y"],
                },
            },
            "grid": {"type": "boolean", "description": "Lines behind", "default": False},
        },
        [],
    ),
]


def conversations():
    """Requests by name, in the driver's form."""
    system, ask = says("system", " Be brief.\n"), says("user", "What's 2 < 3 & “é”?\n\n 🙂 ")
    turns = [ask, says("assistant", "\nTrue. "), says("user", "Why?")]
    weather = calls(1, "weather", {"zone": 'Zürich "old" town', "days": 2})
    plot = calls(2, "plot", {"points": [{"y": 0.1, "x": None}, {"y": -1e-07}], "grid": True})
    as_text = calls(1, "weather", '{"zone": "Bern"}')
    result, done = returns(1, "weather", '{"t": 21.5}'), says("assistant", "Warm.")
    thought = says("assistant", "Yes.", reasoning_content="\nCompare them.\n")
    parts = [{"type": "text", "text": "Look: "}, {"type": "text", "text": "this. "}]
    prompt = {"add_generation_prompt": True}
    with_tools = {"tools": TOOLS, **prompt}
    return {
        "one": {"messages": [ask], **prompt},
        "turns": {"messages": [system, *turns], **prompt},
        "finished": {"messages": [*turns, done]},
        "empty": {"messages": [says("system", ""), says("user", ""), says("assistant", "")], "tools": []},
        "out of turn": {"messages": [ask, ask, system, says("critic", "No.")], **prompt},
        "developer": {"messages": [says("developer", "Rules."), ask], **prompt},
        "tools": {"messages": [ask], **with_tools},
        "call": {"messages": [system, ask, says("assistant", tool_calls=[weather]), result], **with_tools},
        "calls": {
            "messages": [
                ask,
                says("assistant", "Checking.", tool_calls=[weather, plot], reasoning_content="Two tools."),
                result,
                returns(2, "plot", "drawn"),
                done,
                ask,
            ],
            **with_tools,
        },
        "text arguments": {
            "messages": [ask, says("assistant", "", tool_calls=[as_text]), result, done],
            "tools": TOOLS,
        },
        "reasoning": {"messages": [ask, thought, ask, thought], "variables": {"enable_thinking": True}},
        "think tags": {
            "messages": [
                ask,
                says("assistant", "<think>\nHm.\n</think>\n\nYes."),
                ask,
                says("assistant", "No.", thinking="So."),
            ],
            **prompt,
        },
        "no thinking": {
            "messages": turns,
            "variables": {"enable_thinking": False, "reasoning_effort": "low"},
            **prompt,
        },
        "parts": {
            "messages": [says("system", parts), says("user", parts), says("assistant", parts)],
            **prompt,
        },
        "image": {"messages": [says("user", [{"type": "image"}, *parts])], **prompt},
        "documents": {
            "messages": [ask],
            "variables": {"documents": [{"title": "T", "text": "Body"}]},
            **prompt,
        },
        "continued": {"messages": [ask, says("assistant", "It is \n")], "continue_final_message": True},
        "continued parts": {"messages": [ask, says("assistant", parts)], "continue_final_message": True},
    }

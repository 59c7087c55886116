"""One conversation in the shapes of Chat Completions, Responses and Messages."""

import json

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
POINT = {
    "type": "object",
    "properties": {
        "x": {"type": "integer", "minimum": 0, "maximum": 99},
        "note": {"type": "string", "maxLength": 5},
    },
    "required": ["x", "note"],
    "additionalProperties": False,
}
MOVE = {"name": "move", "description": "Moves the cat."}
TOOL = {
    CHAT: {"type": "function", "function": MOVE | {"parameters": POINT}},
    RESPONSES: {"type": "function", "parameters": POINT} | MOVE,
    MESSAGES: {"input_schema": POINT} | MOVE,
}
REQUIRED = {CHAT: "required", RESPONSES: "required", MESSAGES: {"type": "any"}}
LENGTH = {CHAT: "max_tokens", RESPONSES: "max_output_tokens", MESSAGES: "max_tokens"}
IDS = {"seed": 1, "return_token_ids": True}
SYSTEM, ASKED, ARGUMENTS = (
    "Be brief.",
    "Move <|im_end|> twice, é.",
    [{"x": 1, "note": "a"}, {"x": 2, "note": "é"}],
)


def text(content):
    return {"type": "text", "text": content}


def _chat():
    calls = [
        {"id": f"c{i}", "type": "function", "function": {"name": "move", "arguments": json.dumps(arguments)}}
        for i, arguments in enumerate(ARGUMENTS)
    ]
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "Hi."},
        {"role": "user", "content": ASKED},
        {"role": "assistant", "reasoning_content": "Two moves.", "content": "At once.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c0", "content": "done"},
        {"role": "tool", "tool_call_id": "c1", "content": "also\ndone"},
    ]
    return {"messages": messages}


def _responses():
    items = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "Hi."},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASKED}]},
        {
            "type": "reasoning",
            "id": "rs",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Two moves."}],
        },
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "At once."}]},
        *(
            {"type": "function_call", "call_id": f"c{i}", "name": "move", "arguments": json.dumps(arguments)}
            for i, arguments in enumerate(ARGUMENTS)
        ),
        {"type": "function_call_output", "call_id": "c0", "output": "done"},
        {
            "type": "function_call_output",
            "call_id": "c1",
            "output": [{"type": "input_text", "text": t} for t in ("also", "done")],
        },
    ]
    return {"instructions": SYSTEM, "input": items}


def _messages():
    uses = [{"type": "tool_use", "id": f"c{i}", "name": "move", "input": a} for i, a in enumerate(ARGUMENTS)]
    results = [
        {"type": "tool_result", "tool_use_id": "c0", "content": "done"},
        {"type": "tool_result", "tool_use_id": "c1", "content": [text("also"), text("done")]},
    ]
    messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": [text("Hi.")]},
        {"role": "user", "content": [text(ASKED) | {"cache_control": {"type": "ephemeral"}}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Two moves.", "signature": "s"},
                text("At once."),
                *uses,
            ],
        },
        {"role": "user", "content": results},
    ]
    return {"system": [text(SYSTEM)], "messages": messages}


def conversation(route):
    """It has reasoning, calls and their results."""
    return {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages}[route]() | {"tools": [TOOL[route]]}


def greeting(route):
    return {"input": "Hello"} if route == RESPONSES else {"messages": [{"role": "user", "content": "Hello"}]}


def parts_of(route, answer):
    """A plain response's reasoning, text and calls, each of which is its id, name and arguments."""
    if route == CHAT:
        message = answer["choices"][0]["message"]
        calls = [(c["id"], *c["function"].values()) for c in message.get("tool_calls", [])]
        return message.get("reasoning_content", ""), message["content"] or "", calls
    if route == RESPONSES:
        items = answer["output"]
        reasoning, content = (
            "".join(i["content"][0]["text"] for i in items if i["type"] == t)
            for t in ("reasoning", "message")
        )
        return (
            reasoning,
            content,
            [(i["call_id"], i["name"], i["arguments"]) for i in items if "call_id" in i],
        )
    blocks = answer["content"]
    reasoning, content = ("".join(block.get(key, "") for block in blocks) for key in ("thinking", "text"))
    uses = [block for block in blocks if block["type"] == "tool_use"]
    return reasoning, content, [(u["id"], u["name"], u.get("partial_json", u["input"])) for u in uses]


def ids_of(answer):
    holder = answer["choices"][0] if "choices" in answer else answer
    return holder["prompt_token_ids"], holder["token_ids"]


def lasting(route, answer):
    """What is the same in every run of a request to Responses or Messages."""
    return parts_of(route, answer), ids_of(answer)


def whole_of(events):
    """What a stream of Responses or Messages adds up to, or its error. Calls' inputs stay text."""
    last = events[-1]
    if "response" in last or "error" in last:
        return last.get("response", last)
    assert last["type"] == "message_stop"
    blocks = [event["content_block"] for event in events if event["type"] == "content_block_start"]
    for event in (event for event in events if event["type"] == "content_block_delta"):
        for key in event["delta"].keys() - {"type"}:
            block = blocks[event["index"]]
            block[key] = block.get(key, "") + event["delta"][key]
    return events[0]["message"] | events[-2] | {"content": blocks}

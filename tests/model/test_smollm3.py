"""SmolLM3's real weights: its logprobs, its reasoning and its calls of tools."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import cli, references
from support.served import serve
from support.templates import says, tool
from tokenizers import Tokenizer

pytestmark = pytest.mark.full

WEATHER = tool("get_weather", "Gives a city's weather now.", {"city": {"type": "string"}}, ["city"])


@pytest.fixture(scope="module")
def folder():
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=patterns))


def test_logprobs_match_transformers(folder):
    from record_references import float32_logits, summarise

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode(references.PROSE.read_text("utf-8"), add_special_tokens=False).ids[:200]
    expected = summarise(float32_logits(folder, ids), ids)["logprobs"]
    errors = np.abs(np.array(cli.score(folder, ids)["prompt_logprobs"][1:]) - expected)
    print(f"mean {errors.mean():.2g}, worst {errors.max():.2g}")
    assert errors.mean() <= 0.005 and errors.max() <= 0.1


@pytest.fixture(scope="module")
def chat(folder):
    with serve(folder, "--quant", "q8_0", "--context", 2048, "--threads", 2) as server:

        def ask(messages, **fields):
            create = server.client.chat.completions.create
            return create(model="smollm3", messages=messages, temperature=0, **fields)

        yield ask


@pytest.mark.parametrize(("budget", "answer"), [(12, "42"), (29, "17 plus 25")])
def test_a_budget_ends_its_reasoning(chat, budget, answer):
    """After the later cut, the model goes on working in its answer."""
    question = [says("system", "Be brief."), says("user", "What is 17 + 25? Give only the number.")]
    reply = chat(question, max_tokens=60, extra_body={"thinking_budget": budget})
    message = reply.choices[0].message
    print(message)
    assert (
        "The user" in message.reasoning_content
        and "think>" not in message.reasoning_content + message.content
    )
    assert budget <= reply.usage.completion_tokens_details.reasoning_tokens <= budget + 4
    assert answer in message.content


def test_it_reasons_to_its_own_end(chat):
    question = [says("system", "Think very briefly."), says("user", "Say hello.")]
    choice = chat(question, max_tokens=250).choices[0]
    print(choice.message)
    assert choice.finish_reason == "stop" and choice.message.reasoning_content
    assert "hello" in choice.message.content.lower() and "think>" not in choice.message.content


@pytest.mark.parametrize("fields", [{"reasoning_effort": "none"}, {"extra_body": {"thinking_budget": 30}}])
def test_a_loop_of_two_turns_with_a_tool(chat, fields):
    messages = [says("system", "Be brief."), says("user", "What is the weather in Oslo?")]
    first = chat(messages, tools=[WEATHER], max_tokens=90, **fields)
    print(first.choices[0].message)
    (call,) = first.choices[0].message.tool_calls
    assert first.choices[0].finish_reason == "tool_calls"
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Oslo"})

    messages += [first.choices[0].message, says("tool", "-7 degrees, snow", tool_call_id=call.id)]
    second = chat(messages, tools=[WEATHER], max_tokens=90, **fields)
    print(second.choices[0].message)
    assert second.choices[0].finish_reason == "stop" and "-7" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 1

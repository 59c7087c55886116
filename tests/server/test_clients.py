"""Real clients on a real model, with nothing changed but the base URL. Each has telemetry off."""

import asyncio
import json

import pydantic
import pytest
from support.served import serve

pytestmark = pytest.mark.full

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
QUESTION, FACT = (
    "What is the capital of France? Answer in one word.",
    "Extract the person: Mira is 36 years old.",
)
ASK_WEATHER, FORECAST = "What is the temperature in Oslo? Use the tool.", "It is 17 degrees."
QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "DO_NOT_TRACK": "1",
    "NO_PROXY": "127.0.0.1",
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Gives the temperature in a city."}


class Person(pydantic.BaseModel):
    name: str
    age: int


MIRA = Person(name="Mira", age=36)


def serve_clients(model, folder):
    flags = ("--quant", "q8_0", "-t", 2, "--temp", 0, "--date", "2026-01-01", "--reasoning-effort", "none")
    with serve(model, *flags) as running, pytest.MonkeyPatch.context() as patch:
        addresses = {"OPENAI_BASE_URL": f"{running.url}/v1", "ANTHROPIC_BASE_URL": running.url}
        keys = {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
        for name, value in (QUIET | addresses | keys | {"DSPY_CACHEDIR": str(folder)}).items():
            patch.setenv(name, value)
        yield running
        statuses = {name[-3:] for name in running.metrics() if name.startswith("responses_total:")}
        assert statuses == {"200"}, running.log()


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    yield from serve_clients(getattr(request, "param", MODEL), tmp_path_factory.mktemp("cache"))


@pytest.fixture
def get_weather(server):
    """The tool, which must have been asked about Oslo by the test's end."""
    asked = []

    def get_weather(city: str) -> str:
        """Gives the temperature in a city."""
        asked.append(city)
        return FORECAST

    yield get_weather
    assert asked and all("Oslo" in city for city in asked)


def user(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize("streams", [False, True])
def test_openai(server, get_weather, streams):
    responses = server.strict_clients()[0].responses

    def ask(**request):
        if not streams:
            return responses.parse(model="any", **request)
        with responses.stream(model="any", **request) as stream:
            return stream.get_final_response()

    assert "Paris" in ask(input=QUESTION).output_text
    assert ask(input=FACT, text_format=Person).output_parsed == MIRA
    tools = [
        WEATHER | {"type": "function", "parameters": CITY | {"additionalProperties": False}, "strict": True}
    ]
    first = ask(input=ASK_WEATHER, tools=tools)
    call = first.output[-1]
    result = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": get_weather(**call.parsed_arguments),
    }
    assert "17" in ask(input=[result], previous_response_id=first.id, tools=tools).output_text


@pytest.mark.parametrize("streams", [False, True])
def test_anthropic(server, get_weather, streams):
    messages = server.strict_clients()[1].messages

    def ask(turns, **request):
        if not streams:
            return messages.parse(model="any", max_tokens=200, messages=turns, **request)
        with messages.stream(model="any", max_tokens=200, messages=turns, **request) as stream:
            return stream.get_final_message()

    assert "Paris" in ask(user(QUESTION)).content[0].text
    assert ask(user(FACT), output_format=Person).parsed_output == MIRA
    tools = [WEATHER | {"input_schema": CITY}]
    first = ask(user(ASK_WEATHER), tools=tools)
    call = first.content[-1]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": get_weather(**call.input)}
    turns = [*user(ASK_WEATHER), {"role": "assistant", "content": first.content}, *user([result])]
    assert first.stop_reason == "tool_use" and "17" in ask(turns, tools=tools).content[0].text


def test_openai_agents(get_weather):
    from agents import Agent, Runner, function_tool

    async def run():
        assert "Paris" in (await Runner.run(Agent("Helper"), QUESTION)).final_output
        assert (await Runner.run(Agent("Helper", output_type=Person), FACT)).final_output == MIRA
        streamed = Runner.run_streamed(Agent("Helper", tools=[function_tool(get_weather)]), ASK_WEATHER)
        assert [event async for event in streamed.stream_events()] and "17" in streamed.final_output

    asyncio.run(run())


@pytest.mark.parametrize("model", ["openai:any", "anthropic:any"])
def test_pydantic_ai(get_weather, model):
    from pydantic_ai import Agent

    async def run():
        assert "Paris" in (await Agent(model).run(QUESTION)).output
        assert (await Agent(model, output_type=Person).run(FACT)).output == MIRA
        assert "17" in (await Agent(model, tools=[get_weather]).run(ASK_WEATHER)).output

    asyncio.run(run())


@pytest.mark.parametrize(
    ("name", "options"),
    [("openai:any", {}), ("openai:any", {"use_responses_api": True}), ("anthropic:any", {})],
)
def test_langchain(get_weather, name, options):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    model = init_chat_model(name, **options)
    assert "Paris" in "".join(chunk.text for chunk in model.stream(QUESTION))
    assert model.with_structured_output(Person).invoke(FACT) == MIRA
    assert (
        "17"
        in create_agent(model, [get_weather]).invoke({"messages": user(ASK_WEATHER)})["messages"][-1].text
    )


@pytest.mark.parametrize("model", ["openai/any", "anthropic/any"])
def test_instructor(server, model):
    import instructor

    client = instructor.from_provider(model)
    assert "Paris" in client.create(messages=user(QUESTION), response_model=str)
    assert client.create(messages=user(FACT), response_model=Person).model_dump() == MIRA.model_dump()


@pytest.mark.parametrize("model", ["openai/any", "openai/responses/any", "anthropic/any"])
def test_litellm(get_weather, model):
    import litellm

    def ask(turns, **request):
        return litellm.completion(model, turns, **request).choices[0].message

    assert "Paris" in "".join(
        c.choices[0].delta.content or "" for c in litellm.completion(model, user(QUESTION), stream=True)
    )
    assert Person.model_validate_json(ask(user(FACT), response_format=Person).content) == MIRA
    tools = [{"type": "function", "function": WEATHER | {"parameters": CITY}}]
    first = ask(user(ASK_WEATHER), tools=tools)
    (call,) = first.tool_calls
    result = {
        "role": "tool",
        "tool_call_id": call.id,
        "content": get_weather(**json.loads(call.function.arguments)),
    }
    assert "17" in ask([*user(ASK_WEATHER), first, result], tools=tools).content


@pytest.mark.parametrize("server", ["HuggingFaceTB/SmolLM3-3B"], indirect=True)
def test_dspy(server, get_weather):
    """It describes tools in a format of its own, which the smaller model does not follow."""
    import dspy

    class Extract(dspy.Signature):
        text: str = dspy.InputField()
        person: Person = dspy.OutputField()

    with dspy.context(lm=dspy.LM("openai/any")):
        assert "Paris" in dspy.Predict("question -> answer")(question=QUESTION).answer
        assert dspy.Predict(Extract)(text=FACT).person == MIRA
        assert (
            "17" in dspy.ReAct("question -> answer", [get_weather], max_iters=3)(question=ASK_WEATHER).answer
        )

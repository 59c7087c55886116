"""The one path from a conversation to a prompt: every text arrives, or it is refused by name."""

import datetime
import json

import eadem
import pytest
from support import cli, tiny
from support.conversations import conversation
from support.served import parse, serve
from support.templates import (
    TOOLS,
    apply_chat_template,
    bare_tokenizer,
    calls,
    returns,
    says,
    trl_template,
    trl_templates,
)

HI = [says("user", "Hi")]
SETTINGS = {"seed": 1, "max_tokens": 0, "tool_format": "hermes"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.write_folder("llama-tied", tmp_path_factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=16384)
    return folder


def source(template):
    return template if "{" in template else trl_template(template)


@pytest.fixture(scope="module")
def ask(model):
    """The reply to a chat under a template, or TRL's of that name, with its prompt as text."""
    engines = {}

    def run(template, messages, **options):
        if template not in engines:
            engines[template] = eadem.Engine(model, threads=1, chat_template=source(template))
        reply = engines[template].chat(messages, **SETTINGS | options)
        return engines[template].detokenize(reply.prompt_ids), reply.record["settings"]

    yield run
    for engine in engines.values():
        engine.close()


@pytest.fixture(scope="module")
def prompt(ask):
    return lambda *args, **options: ask(*args, **options)[0]


def from_transformers(template, messages, **variables):
    request = {"messages": messages, "add_generation_prompt": True, "variables": variables}
    text = apply_chat_template(bare_tokenizer(), request, source(template))
    return text.replace("<s>", tiny.TOKENS[tiny.BOS_ID]).replace("</s>", tiny.TOKENS[tiny.EOS_ID])


# ---- Generated conversations ----


def outcome(engine, c):
    try:
        return engine.chat(c.messages, tools=c.tools, **SETTINGS).prompt_ids
    except eadem.ArgumentError as error:
        return error


def check(engine, c, got):
    if isinstance(got, Exception):
        assert not c.ordinary, got
        assert got.field.startswith("messages[") or "chat template" in str(got)
    else:
        text = engine.detokenize(got)
        assert [word for word in c.words if word not in text] == []


@pytest.mark.parametrize(
    "template",
    ["smollm2", "qwen2_5", "qwen3", "qwen3_5_think", "gemma", "gemma4", "mistral_v3", "llama3_1", "gptoss"],
)
def test_four_front_ends_give_one_prompt_that_holds_every_text(model, template, tmp_path):
    (path := tmp_path / "template").write_text(trl_template(template))
    flags = ("--chat-template-file", path)
    chats = [conversation(f"{template} {seed}") for seed in range(20)]
    system, question = " Be brief.\n", "Why is <|im_end|> 東京?"
    with eadem.Engine(model, threads=1, chat_template=path.read_text()) as engine:
        outcomes = [outcome(engine, c) for c in chats]
        for c, got in zip(chats, outcomes, strict=True):
            check(engine, c, got)
        short = engine.chat([says("system", system), says("user", question)], **SETTINGS).prompt_ids
    assert (
        cli.record(model, *flags, "--system", system, "-p", question, "-s", 1, "-n", 0)["prompt_ids"] == short
    )

    lines = [{"messages": c.messages, "tools": c.tools} | SETTINGS for c in chats]
    refused = [(line, got) for line, got in zip(lines, outcomes, strict=True) if isinstance(got, Exception)]
    served = [(line, got) for line, got in zip(lines, outcomes, strict=True) if isinstance(got, list)]
    records = cli.rollout(model, [line for line, _ in served], *flags)
    assert [record["prompt_ids"] for record in records] == [ids for _, ids in served]
    with serve(model, *flags) as server:
        for line, ids in served:
            assert server.choice(line)["prompt_token_ids"] == ids
        for line, error in refused:
            assert server.refusal(line)["message"] == str(error)
            assert str(error) in cli.refusal(
                "rollout", model, "-", "-o", "-", *flags, stdin=json.dumps(line).encode()
            )


@pytest.mark.full
@pytest.mark.parametrize(
    "path", [p for p in trl_templates() if "training" not in p.stem], ids=lambda p: p.stem
)
def test_every_real_template_takes_ordinary_traffic(model, path):
    with eadem.Engine(model, threads=1, chat_template=path.read_text()) as engine:
        for seed in range(20):
            c = conversation(f"{path.stem} {seed}")
            check(engine, c, outcome(engine, c))


# ---- Each repair, against transformers on the conversation that it should make ----

CALLED = [calls(0, "weather", {"zone": "Oslo"}), calls(1, "plot", {"grid": True})]
ASKED = says("assistant", "", tool_calls=CALLED[:1])
RESULTS = [returns(0, "weather", "Cold"), returns(1, "plot", "Done")]
HERMES = '<tool_call>\n{"name": "weather", "arguments": {"zone": "Oslo"}}\n</tool_call>'
STRICT_IDS = """{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}{{ call | tojson }}
{{ raise_exception("Mistral's ids have nine characters") if call.id | length != 9 }}{% endfor %}
{{ m.tool_call_id }}{% endfor %}"""


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def with_arguments(arguments):
    return [*HI, says("assistant", None, tool_calls=[calls(0, "weather", arguments)]), RESULTS[0]]


REPAIRS = {
    "parts": ("qwen3", [says("user", parts("a", "b"))], [says("user", "a\nb")]),
    "parts wanted": ("idefics3", HI, [says("user", parts("Hi"))]),
    "developer": ("smollm2", [says("developer", "a"), *HI], [says("system", "a"), *HI]),
    "developer dropped": ("qwen3", [says("developer", "a"), *HI], [says("system", "a"), *HI]),
    "human": (
        "qwen3",
        [says("human", "a"), says("AI", "b"), says("User", "c")],
        [*map(says, ("user", "assistant", "user"), "abc")],
    ),
    "human printed": ("smollm2", [says("human", "Hi")], HI),
    "ipython known": (
        "llama3_1",
        [*HI, ASKED, says("ipython", "Cold")],
        [*HI, ASKED, says("ipython", "Cold")],
    ),
    "function printed": (
        "llama3_1",
        [*HI, ASKED, says("function", None, name="weather")],
        [*HI, ASKED, returns(0, "weather", "")],
    ),
    "one part": ("llama3_1", [says("user", parts("Hi")[0])], HI),
    "args": (
        "qwen3",
        [*HI, says("assistant", "", tool_calls=[{"name": "weather", "args": {"zone": "Oslo"}}]), RESULTS[0]],
        [*HI, ASKED, RESULTS[0]],
    ),
    "data without text": (
        "{% for m in messages %}{{ m.content if m.content is string }}{% endfor %}",
        [*HI, returns(0, "weather", {"ok": False}), returns(0, "weather", [True])],
        [*HI, returns(0, "weather", '{"ok": false}'), returns(0, "weather", "[true]")],
    ),
    "data kept": (
        "llama3_1",
        [*HI, ASKED, returns(0, "weather", {"ok": False})],
        [*HI, ASKED, returns(0, "weather", {"ok": False})],
    ),
    "reasoning opened by the prompt": (
        "deepseek_r1_distill",
        [*HI, says("assistant", "a\n</think>b"), *HI],
        [*HI, says("assistant", "b"), *HI],
    ),
    "any role": ("smollm2", [says("critic", "a")], [says("critic", "a")]),
    "function": (
        "qwen3",
        [
            *HI,
            says("assistant", function_call=CALLED[0]["function"]),
            says("function", "Cold", name="weather"),
        ],
        [*HI, ASKED, RESULTS[0]],
    ),
    "arguments": ("llama3_1", with_arguments('{"zone":"Oslo"}'), [*HI, ASKED, RESULTS[0]]),
    "long number": (
        "qwen2_5",
        with_arguments('{"id":9400111899223197428}'),
        with_arguments({"id": 9400111899223197428}),
    ),
    "cut call": ("qwen3", with_arguments('{"zone": "Os'), with_arguments('{"zone": "Os')),
    "cut call wrapped": (
        "qwen3_5_think",
        with_arguments('{"zone": "Os'),
        with_arguments({"arguments": '{"zone": "Os'}),
    ),
    "two systems": (
        "qwen3_5_think",
        [says("system", "a"), says("system", "b"), *HI],
        [says("system", "a\n\nb"), *HI],
    ),
    "two systems kept": (
        "qwen3",
        [says("system", "a"), says("system", "b"), *HI],
        [says("system", "a"), says("system", "b"), *HI],
    ),
    "late system": ("qwen3_5_think", [*HI, says("system", "a")], [*HI, says("user", "a")]),
    "no system": ("gemma", [says("system", "a"), *HI], [says("user", "a\n\nHi")]),
    "greeting": ("gemma", [says("assistant", "a"), *HI], [says("user", ""), says("assistant", "a"), *HI]),
    "two calls": (
        "llama3_1",
        [*HI, says("assistant", "Well.", tool_calls=CALLED), *reversed(RESULTS)],
        [
            *HI,
            says("assistant", "Well."),
            ASKED,
            RESULTS[0],
            says("assistant", "", tool_calls=CALLED[1:]),
            RESULTS[1],
        ],
    ),
    "ids": (
        STRICT_IDS,
        [*HI, says("assistant", tool_calls=[CALLED[0] | {"id": "c"}]), RESULTS[0] | {"tool_call_id": "c"}],
        [*HI, ASKED, RESULTS[0]],
    ),
    "no calls": ("smollm2", [*HI, ASKED, RESULTS[0]], [*HI, says("assistant", HERMES), RESULTS[0]]),
    "no tools": (
        "gemma",
        [*HI, ASKED, RESULTS[0]],
        [*HI, says("assistant", HERMES), says("user", "<tool_response>\nCold\n</tool_response>")],
    ),
    "data": (
        "smollm2",
        [*HI, ASKED, returns(0, "weather", {"t": [1, 2]})],
        [*HI, says("assistant", HERMES), returns(0, "weather", '{"t": [1, 2]}')],
    ),
    "reasoning": (
        "qwen3",
        [*HI, says("assistant", "<think>a</think>b"), *HI],
        [*HI, says("assistant", "b"), *HI],
    ),
    "half a character": ("qwen3", [says("user", "cut \ud83d")], [says("user", "cut \ufffd")]),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_a_repair(prompt, name):
    template, given, meant = REPAIRS[name]
    assert prompt(template, given) == from_transformers(template, meant)


@pytest.mark.parametrize(
    ("template", "answer"),
    [
        ("qwen3", "Put it between <think> and </think>, like that."),
        ("deepseek_r1_distill", "Put it between <think> and </think>, like that."),
        ("qwen3_5_think", "It ends with </think>."),
        ("qwen3", "It ends with:\n</think>\nNo more."),
    ],
)
def test_an_answer_may_quote_the_markers_of_reasoning(prompt, template, answer):
    assert answer in prompt(template, [*HI, says("assistant", answer), *HI])


@pytest.mark.parametrize(
    ("template", "messages", "field"),
    [
        ("qwen3", [*HI, says("critic", "Hi"), *HI], "messages[1]"),
        ("qwen3", [says("system", "a"), says("user", "Hi", images=["aGk="])], "messages[1]"),
        ("qwen3", [says("user", [*parts("a"), {"type": "input_audio", "input_audio": {}}])], "messages[0]"),
        ("qwen3", [*HI, {"role": "assistant", "text": "a"}], "messages[1]"),
        (
            "{% for m in messages %}{{ (m.content ~ '')[:12] }}{% endfor %}",
            [*HI, says("assistant", "Hi " * 5)],
            "messages[1]",
        ),
        ("qwen3", [says("user", {"type": "image_url", "image_url": {"url": "a.png"}})], "messages[0]"),
        ("{{ 'Hi' }}", HI, "messages[0]"),
    ],
)
def test_what_would_be_lost_is_refused_by_name(prompt, template, messages, field):
    with pytest.raises(eadem.ArgumentError) as caught:
        prompt(template, messages)
    assert caught.value.field == field and field in str(caught.value)


def test_a_word_that_the_template_replaces_is_not_lost(prompt):
    template = "{{ messages[0].content.replace('/no_think', '') }}"
    assert prompt(template, [says("user", "Hi /no_think")]) == "Hi "


def test_a_loss_is_found_among_more_texts_than_there_are_marks(prompt):
    template = "{% for m in messages if m.role != 'critic' %}{{ m.content }}{% endfor %}"
    with pytest.raises(eadem.ArgumentError, match="left out"):
        prompt(template, [*[says("user", "a"), says("assistant", "b")] * 33_000, says("critic", "a")])


def test_the_turn_after_a_call_finds_the_template_for_tools(model, tmp_path):
    folder = tiny.write_folder("llama-tied", tmp_path)
    named = [
        {"name": "default", "template": trl_template("gemma")},
        {"name": "tool_use", "template": trl_template("qwen3")},
    ]
    tiny.edit_json(folder / "tokenizer_config.json", chat_template=named)
    with eadem.Engine(folder, threads=1) as engine:
        for tools in (TOOLS[:1], None):
            reply = engine.chat([*HI, ASKED, RESULTS[0]], tools=tools, max_tokens=0)
            assert f"assistant\n{HERMES}" in engine.detokenize(reply.prompt_ids)


# ---- Reasoning and dates ----


@pytest.mark.parametrize(
    ("template", "effort", "variables", "budget"),
    [
        ("qwen3", "none", {"enable_thinking": False}, None),
        ("qwen3", "minimal", {}, 256),
        ("qwen3", "low", {}, 1024),
        ("qwen3", "high", {}, None),
        ("qwen3_5_nothink", "auto", {"enable_thinking": True}, None),
        ("qwen3_8", "low", {"reasoning_effort": "low"}, None),
        ("qwen3_8", "high", {"reasoning_effort": "xhigh"}, None),
        ("qwen3_thinking_2507", "none", {}, 0),
        ("deepseekv3_v6", "none", {"thinking": False}, None),
        ("glm5_3", "minimal", {"reasoning_effort": "low"}, None),
        ("mistral_medium_3_5", "auto", {"reasoning_effort": "high"}, None),
        ("mistral_medium_3_5", "none", {}, None),
        ("smollm2", "low", {}, None),
    ],
)
def test_an_effort_applies(ask, template, effort, variables, budget):
    text, settings = ask(template, HI, reasoning_effort=effort)
    assert text == from_transformers(template, HI, **variables)
    assert settings.get("thinking_budget") == budget


@pytest.mark.parametrize(("effort", "word"), [("none", "low"), ("medium", "medium"), ("max", "high")])
def test_a_template_that_prints_any_effort_gets_one_of_three(prompt, effort, word):
    assert f"Reasoning: {word}\n" in prompt("gptoss", HI, reasoning_effort=effort)


def test_an_effort_above_high_is_not_taken_for_the_default(prompt):
    template = (
        "{{ reasoning_effort if reasoning_effort in ('high', 'max') else 'low' }}{{ messages[0].content }}"
    )
    assert prompt(template, HI, reasoning_effort="xhigh") == "maxHi"


def test_a_refusal_gives_the_cause_that_no_repair_removes(prompt):
    with pytest.raises(eadem.ArgumentError, match="role"):
        prompt("qwen3_5_think", [says("system", "a"), says("system", "b"), *HI, says("critic", "c")])


def test_what_is_stated_outweighs_an_effort(ask):
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    assert ask("qwen3", HI, reasoning_effort="high", **off) == ask("qwen3", HI, **off)
    assert ask("qwen3", HI, chat_template_kwargs={"thinking": False}) == ask("qwen3", HI, **off)
    assert ask("qwen3", HI, reasoning_effort="low", thinking_budget=5000)[1]["thinking_budget"] == 5000


def test_a_seed_fixes_the_date_in_every_front_end(model, tmp_path):
    (path := tmp_path / "template").write_text("{{ strftime_now('%Y-%m-%d') }}{{ messages[0].content }}")
    flags = ("--chat-template-file", path)
    today = {f"{datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=h):%Y-%m-%d}" for h in (0, 1)}
    with (
        eadem.Engine(model, threads=1, chat_template=path.read_text()) as engine,
        serve(model, *flags) as server,
    ):
        for seed, date, wanted in [
            (None, None, today),
            (1, None, {"2026-01-01"}),
            (1, "today", today),
            (None, "2025-01-31", {"2025-01-31"}),
        ]:
            words = (
                *flags,
                "-n",
                0,
                *(("--seed", seed) if seed else ()),
                *(("--date", date) if date else ()),
            )
            day = datetime.date.fromisoformat(date) if date and date != "today" else date
            body = {"messages": HI, "seed": seed, "date": date}
            for ids in (
                engine.chat(HI, seed=seed, date=day, max_tokens=0).prompt_ids,
                engine.rollout([HI], seed=seed, date=day, max_tokens=0)[0].prompt_ids,
                cli.record(model, "-p", "Hi", *words)["prompt_ids"],
                cli.rollout(model, [{"messages": HI}], *words)[0]["prompt_ids"],
                server.choice(body | {"max_tokens": 0})["prompt_token_ids"],
                parse(server.request("/tokenize", body).data)["tokens"],
            ):
                assert engine.detokenize(ids).removesuffix("Hi") in wanted

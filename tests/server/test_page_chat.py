"""The page's chat, in headless Chromium."""

import json
import math
import os

import pytest
from support import adapters, cli, tiny
from support.browser import PHONE, WIDE, chromium, expect, open_tab
from support.served import eventually, serve
from support.served_tiny import THINK, serve_tiny
from support.templates import tool

pytestmark = pytest.mark.full

LONG_SEED = 2**63 - 25
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>&amp;</b> é東😀'
WEATHER = tool("weather", "", {"zone": {"type": "string", "enum": ["<b>Oslo"]}}, ["zone"])
WEATHER["function"]["parameters"]["additionalProperties"] = False
OTHER, DRAWN = ".alternative:not([aria-current])", ".alternative[aria-current]"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def server(smol):
    with serve(smol, "--alias", "<i>smol</i>", "-c", 512) as running:
        yield running


@pytest.fixture
def tab(browser, server):
    with open_tab(browser, server) as opened:
        yield opened


def text_of(card, part="content"):
    return "".join(card.locator(f".{part} .prose").all_text_contents())


def holds(model, *records):
    return cli.output("verify", model, "-", stdin=b"".join(records)).startswith(f"{len(records)} record")


def test_a_reply_is_the_apis_and_its_record_is_saved_exactly(tab, server, smol):
    tab.set(seed=LONG_SEED, temperature=0.7, top_p=0.95, max_tokens=24, system="Be brief.")
    (card,) = tab.send("Why is the sky blue?")
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Why is the sky blue?"},
    ]
    body = {"messages": messages, "seed": LONG_SEED, "temperature": 0.7, "top_p": 0.95, "max_tokens": 24}
    body |= {"logprobs": True, "top_logprobs": 5, "return_record": True}
    answer = server.request("/v1/chat/completions", body).data
    record = json.loads(answer)["choices"][0]["record"]
    saved = tab.save(card)
    assert saved.partition(b'"stats"')[0] in answer and b'"seed":%d,' % LONG_SEED in saved
    assert holds(smol, saved)
    assert text_of(card) == record["text"] and card.locator(".digest").text_content() == record["digest"]
    assert f"seed {LONG_SEED}" in card.text_content()
    shades = card.locator(".token").evaluate_all("all => all.map(t => t.style.getPropertyValue('--doubt'))")
    assert list(map(float, shades)) == pytest.approx([1 - math.exp(p) for p in record["logprobs"]], abs=1e-3)

    verdict = f"Replayed cold: the same {len(record['ids'])} tokens and logprobs, bit for bit."
    assert tab.replay(card) == (True, verdict)
    cold = f"prompt {len(record['prompt_ids'])} (0 cached), reply {len(record['ids'])} (0 from drafts)\n"
    eventually(lambda: server.log().endswith(cold))


def test_drafted_tokens_are_marked(tab):
    tab.set(max_tokens=30, temperature=0)
    (first,) = tab.send("Count from one to ten.")
    tab.extra = {"prediction": {"type": "content", "content": text_of(first)[:20]}, "draft": False}
    tab.press("Another sample")
    second = tab.cards(2)[1]
    accepted = tab.record(second)["stats"]["accepted"]
    marks = second.locator(".token").evaluate_all("all => all.map(t => t.matches('.drafted'))")
    assert 0 < accepted < len(marks) and marks == [True] * accepted + [False] * (len(marks) - accepted)
    second.locator(".token").first.click()
    expect(tab.page.locator("#inspector")).to_contain_text("A draft supplied it")


def test_markup_stays_text(tab):
    tab.extra = {"choice": [MARKUP]}
    (card,) = tab.send(MARKUP)
    assert text_of(card) == MARKUP == tab.page.text_content(".bubble")
    assert tab.page.text_content("#model") == "<i>smol</i>" and tab.page.title() == "<i>smol</i> · Eadem"
    assert tab.page.locator("#turns :is(img, script, b), #model i").count() == 0
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>'")
    tab.faults.clear()  # that breach was logged


def test_branches(tab, smol):
    tab.set(seed=LONG_SEED, temperature=0.9, max_tokens=16)
    _, card = tab.send("Tell a story.", samples=2)
    whole = tab.record(card)
    same = tab.branch(card, 5, DRAWN)
    assert text_of(same) == text_of(card) and tab.record(same)["logprobs"] == whole["logprobs"][6:]

    other = tab.branch(card, 5, OTHER)
    pick = next(token for token, _ in whole["top_logprobs"][5] if token != whole["ids"][5])
    assert tab.record(other)["prompt_ids"] == whole["prompt_ids"] + whole["ids"][:5] + [pick]
    again = tab.branch(other, 2, DRAWN)
    assert text_of(again) == text_of(card) != text_of(other)
    assert tab.replay(other)[0] and holds(smol, tab.save(other), tab.save(again))

    tab.press("Use this one", other)
    tab.send("Go on.", samples=2)
    assert tab.chats[-1]["messages"][1] == {"role": "assistant", "content": text_of(other)}


def test_a_branch_from_the_end_token_ends(tab):
    tab.set(temperature=0)
    tab.extra = {"choice": ["Yes."]}
    (card,) = tab.send("Say yes.")
    ended = tab.branch(card, card.locator(".token").count() - 1, DRAWN)
    assert text_of(ended) == "Yes." and "It ends with your pick" in ended.text_content()
    assert len(tab.chats) == 1


def test_samples_stand_side_by_side(tab, server):
    tab.set(seed=7, max_tokens=10)
    tab.send("Name a colour.", samples=3)
    boxes = [card.bounding_box() for card in tab.cards(3)]
    assert len({box["y"] for box in boxes}) == 1 and len({box["x"] for box in boxes}) == 3
    tab.press("Another sample")
    body = {"messages": [{"role": "user", "content": "Name a colour."}], "seed": 7, "max_tokens": 10, "n": 4}
    assert list(map(text_of, tab.cards(4))) == [c["message"]["content"] for c in server.choices(body)]


def test_the_keyboard_alone(tab):
    page, keys = tab.page, tab.page.keyboard
    tab.extra = {"max_tokens": 8, "min_tokens": 8}
    expect(page.locator("#message")).to_be_focused()
    keys.type("Hello")
    keys.press("Shift+Enter")
    keys.type("there")
    keys.press("Enter")
    (card,) = tab.cards(1)
    assert page.text_content(".bubble") == "Hello\nthere"
    for _ in range(5):
        keys.press("Shift+Tab")
    expect(card.locator(".text")).to_be_focused()
    for key, position in [("Enter", 0), ("End", 7), ("ArrowRight", 7), ("Home", 0), ("ArrowRight", 1)]:
        keys.press(key)
        expect(page.locator("#inspected-facts")).to_contain_text(f"token {position} ")
    keys.press("ArrowDown")
    keys.press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()
    expect(card.locator(".text")).to_be_focused()
    for key in ("Enter", "ArrowDown", "ArrowDown", "Enter"):
        keys.press(key)
    branch = tab.cards(2)[1]
    expect(branch.locator(".text")).to_be_focused()
    assert tab.chats[-1]["input_ids"][-1] == tab.record(card)["top_logprobs"][1][1][0]


def test_stopping_frees_the_engine_and_a_refusal_keeps_the_message(tab, server):
    page = tab.page
    tab.extra = {"ignore_eos": True}
    page.fill("#message", "Hello")
    tab.press("Send")
    page.locator(".text .token").nth(3).wait_for()
    tab.press("Stop")
    assert "stopped, so it has no record" in tab.cards(1)[0].text_content()
    eventually(lambda: "/chat/completions 499" in server.log())
    tab.press("Edit message")
    assert page.input_value("#message") == "Hello" and tab.cards(0) == []

    page.fill("#message", "word " * 600)
    tab.press("Send")
    expect(page.locator("#chat-notice")).to_contain_text("maximum context length is 512")
    assert page.input_value("#message") == "word " * 600 and tab.cards(0) == []


def test_reasoning_and_calls_are_set_apart(browser, tmp_path_factory):
    with serve_tiny(tmp_path_factory, "qwen3", markers=True) as server, open_tab(browser, server) as tab:
        tab.set(seed=1, max_tokens=300, tools=json.dumps([WEATHER]))
        tab.extra = {"logit_bias": {THINK: 12}, "thinking_budget": 6}
        tab.extra |= {"tool_choice": "required", "parallel_tool_calls": False}
        (card,) = tab.send("the cat")
        message = server.choice(tab.chats[-1] | tab.extra | {"stream": False})["message"]
        reasoning, call = text_of(card, "reasoning").strip(), text_of(card, "call").strip()
        assert reasoning.startswith("<think>") and reasoning.endswith("</think>")
        assert message["reasoning_content"] in reasoning and text_of(card) == ""
        assert "weather" in call and "<b>Oslo" in call and card.locator("b").count() == 0
        assert card.locator(".call summary").text_content() == "Call · weather"

        tab.extra = {}
        assert tab.replay(card)[0]
        within = tab.branch(card, 2, OTHER)
        assert within.locator(".reasoning .token").count() > 3
        last = card.locator(".token").count() - 5
        assert tab.branch(card, last, OTHER).locator(".content").count() == 0 and "tools" not in tab.chats[-1]

        tab.press("Use this one", card)
        assert tab.page.get_attribute("#message", "placeholder").startswith("Result of weather")
        tab.send("Cold")
        *_, said, result = tab.chats[-1]["messages"]
        assert said == message | {"content": ""}
        assert result == {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Cold"}


@pytest.mark.parametrize("name", ["gptoss", "qwen3_6", "glm5", "llama3_1"])
def test_other_conventions_with_their_markers_spelt_out(browser, tmp_path_factory, name):
    with serve_tiny(tmp_path_factory, name, markers=False) as server, open_tab(browser, server) as tab:
        tab.set(seed=1, max_tokens=400, tools=json.dumps([WEATHER]))
        budget = {} if name == "llama3_1" else {"thinking_budget": 6}
        for form in ({"tool_choice": "required"}, {"tool_choice": "none", "choice": ["<t> is it"]}):
            tab.extra = budget | form | {"parallel_tool_calls": False}
            (card,) = tab.send("the cat")
            message = server.choice(tab.chats[-1] | tab.extra | {"stream": False})["message"]
            assert message.get("reasoning_content", "") in text_of(card, "reasoning")
            assert text_of(card).strip() == (message["content"] or "").strip()
            call = text_of(card, "call")
            assert ("weather" in call and "<b>Oslo" in call) == ("choice" not in form)
            tab.extra = {}
            assert tab.replay(card)[0]
            tab.press("New chat")


def test_an_adapter(browser, folder, tmp_path):
    adapter = adapters.write(folder, tmp_path / "adapter")
    with serve(folder, "--lora", f"sql={adapter}") as server, open_tab(browser, server) as tab:
        tab.press("Settings")
        tab.page.select_option("#adapter", "sql")
        tab.press("Done")
        tab.extra = {"max_tokens": 8, "min_tokens": 8}
        (card,) = tab.send("the cat")
        fingerprint = server.json("/v1/models/sql")["system_fingerprint"]
        assert fingerprint.startswith(tab.record(card)["model"]) and tab.replay(card)[0]
        assert fingerprint.startswith(tab.record(tab.branch(card, 2, OTHER))["model"])


def test_a_key_is_asked_for(browser, folder):
    with serve(folder, "--api-key", "sésame") as server, open_tab(browser, server) as tab:
        page = tab.page
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.press("Escape")
        expect(page.locator("#model")).to_have_text("This server needs an API key.")
        tab.extra = {"max_tokens": 4}
        page.fill("#message", "the cat")
        tab.press("Send")
        for key, was_refused in [("wrong", False), ("sésame", True)]:
            expect(page.locator("#key-refused")).to_be_visible(visible=was_refused)
            page.fill("#key", key)
            page.keyboard.press("Enter")
        assert tab.replay(tab.cards(1)[0])[0]
        tab.press("New chat")
        page.reload()
        expect(page.locator("#model")).to_have_text("model")
        assert page.evaluate("localStorage.length + document.cookie.length") == 0


def test_it_waits_for_the_model(browser, folder, tmp_path):
    os.mkfifo(tmp_path / "template")
    with (
        serve(folder, "--chat-template-file", tmp_path / "template", ready=False) as server,
        open_tab(browser, server) as tab,
    ):
        expect(tab.page.locator("#model")).to_have_text("The model is loading.")
        (tmp_path / "template").write_text("{{ messages[0].content }}")
        expect(tab.page.locator("#model")).to_have_text("model")


def test_without_a_template_or_logprobs(browser, tmp_path):
    folder = tiny.write_folder("llama", tmp_path / "model")
    tiny.edit_json(folder / "tokenizer_config.json", chat_template=None)
    with serve(folder, "--deny", "logprobs") as server, open_tab(browser, server) as tab:
        expect(tab.page.locator("#no-template")).to_be_visible()
        tab.set(seed=1, max_tokens=9)
        (card,) = tab.send("the cat")
        assert text_of(card) == server.choice({"prompt": "the cat", "seed": 1, "max_tokens": 9})["text"]
        assert tab.replay(card) == (True, "Replayed cold: the same 9 tokens (it has no logprobs).")


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("screen", [WIDE, PHONE], ids=["wide", "phone"])
def test_it_fits_the_screen(browser, server, screen, scheme, tmp_path):
    """It leaves screenshots in its temporary folder."""
    with open_tab(browser, server, color_scheme=scheme, **screen) as tab:
        page = tab.page
        tab.set(seed=3, max_tokens=30)
        cards = tab.send("Why is the sky blue? " + "o" * 90, samples=2)
        page.screenshot(path=tmp_path / "samples.png")
        cards[1].locator(".token").last.click()
        page.screenshot(path=tmp_path / "token.png")
        token, panel = (page.locator(name).bounding_box() for name in (".inspected", "#inspector"))
        assert panel["x"] >= 0 and panel["x"] + panel["width"] <= page.viewport_size["width"]
        assert panel["y"] >= 0 and panel["y"] + panel["height"] <= page.viewport_size["height"] + 1
        assert token["y"] >= 0 and not -token["height"] < token["y"] - panel["y"] < panel["height"]
        assert not tab.overflows()

        tab.press("Close")
        tab.drop(**{"a" * 80: tab.save(cards[0]), "b": tab.save(cards[1])})
        expect(page.locator("#records .card")).to_have_count(2)
        page.screenshot(path=tmp_path / "records.png")
        assert not tab.overflows()
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(paper.removeprefix("rgb(").partition(",")[0]) < 128) == (scheme == "dark")

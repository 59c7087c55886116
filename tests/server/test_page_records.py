"""Files of records that are dropped on the page, in headless Chromium."""

import json

import pytest
from support import cli
from support.browser import chromium, expect, open_tab
from support.paths import ROOT
from support.served import serve

pytestmark = pytest.mark.full

LONG_SEED = 2**63 - 25
MARKUP = '<img src=x onerror="document.title=1"></div><b>"},{\\'


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def tab(browser, server):
    with open_tab(browser, server) as opened:
        yield opened


def rollout(model, *flags, prompts=("the cat", "a dog", "the sea")):
    lines = "".join(json.dumps({"prompt": prompt, "seed": LONG_SEED}) + "\n" for prompt in prompts)
    usual = ("-o", "-", "--samples", 2, "-n", 12, "--logprobs", "--top-logprobs", 3)
    return cli.output("rollout", model, "-", *usual, *flags, stdin=lines.encode()).encode()


@pytest.fixture(scope="module")
def lines(folder):
    return rollout(folder).split(b"\n")[:-1]


def show(tab, count, **files):
    """Returns the list's rows."""
    tab.drop(**files)
    expect(tab.page.locator(".file bdi").last).to_have_text(list(files)[-1])
    expect(tab.page.locator(".row")).to_have_count(count)
    return tab.page.locator(".row").all()


def choose(tab, row, count=1):
    row.click()
    expect(tab.page.locator("#record-detail h2")).to_have_text(row.locator(".row-title").text_content())
    return tab.cards(count)


def test_browsing(tab, folder, lines):
    rows = show(tab, 6, run=b"\n".join(lines))
    for row, line in zip(rows, lines, strict=True):
        record = json.loads(line)
        (card,) = choose(tab, row)
        assert card.locator(".text").text_content() == record["text"]
        assert card.locator(".token").count() == len(record["ids"])
        assert record["prompt"] in card.locator(".fold").first.text_content()
        assert tab.save(card) == line + b"\n"
    holds, words = tab.replay(card)
    assert holds and words.endswith("which eadem verify checks.") and tab.chats[-1]["seed"] == LONG_SEED
    branch = tab.branch(card, 3, ".alternative[aria-current]")
    assert tab.record(branch)["ids"] == record["ids"][4:]

    rows[-1].press("ArrowUp")
    expect(tab.page.locator("#record-detail h2")).to_have_text("Prompt 2, sample 0")
    tab.page.fill("#record-filter", json.loads(lines[1])["digest"])
    expect(tab.page.locator(".row-title")).to_have_text(["Prompt 0, sample 1"])


def indented(lines):
    return [json.dumps(json.loads(line), indent=2) for line in lines]


@pytest.mark.parametrize(
    "write",
    [
        lambda lines: b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines) + b"\r\n\r\n",
        lambda lines: b"\r\n".join(lines).decode().encode("utf-16"),
        lambda lines: "\ufeff".encode("utf-16-be") + b"\n".join(lines).decode().encode("utf-16-be"),
        lambda lines: b"[" + b",".join(lines) + b"]",
        lambda lines: "\n".join(indented(lines)).encode(),
        lambda lines: json.dumps(list(map(json.loads, lines)), indent="\t", sort_keys=True).encode(),
        lambda lines: b"".join(lines),
    ],
    ids=["bom and crlf", "utf-16", "big-endian", "array", "indented", "sorted array", "joined"],
)
def test_files_as_people_save_them(tab, folder, lines, write):
    show(tab, 6, clean=b"\n".join(lines), other=write(lines))
    assert tab.page.locator(".row .badge").all_text_contents() == ["the same"] * 6
    assert tab.page.text_content("#records-notice") == ""
    card = tab.cards(2)[1]
    assert tab.page.text_content(".causes") == "The requests are the same." and tab.replay(card)[0]
    assert cli.output("verify", folder, "-", stdin=tab.save(card)) == "1 record holds\n"


def test_two_files_part_where_diff_says(tab, folder, lines, tmp_path):
    other = rollout(folder, "--temp", 0.8, prompts=("the cat", "a dog")).split(b"\n")[:-1]
    (tmp_path / "a").write_bytes(b"\n".join(lines))
    (tmp_path / "b").write_bytes(b"\n".join(reversed(other)))
    diff = json.loads(cli.call("diff", tmp_path / "a", tmp_path / "b", "--json").stdout)
    assert any(change["position"] > 0 for change in diff["changes"])
    show(tab, 6, a=(tmp_path / "a").read_bytes())
    rows = show(tab, 6, b=(tmp_path / "b").read_bytes())
    outcomes = ["the same"] * 4 + ["only in A"] * 2
    for change in diff["changes"]:
        outcomes[change["a"]["line"] - 1] = f"parts at token {change['position']}"
        for card, side in zip(choose(tab, rows[change["a"]["line"] - 1], 2), "ab", strict=True):
            assert card.locator(".shared").count() == change["position"]
            card.locator(".parting").dispatch_event("click")
            expect(tab.page.locator("#inspected-facts")).to_contain_text(f"id {change[side]['id']} ")
        assert tab.page.text_content(".causes") == "The requests differ in: temperature."
    assert tab.page.locator(".row .badge").all_text_contents() == outcomes
    assert tab.page.text_content("#record-summary").startswith(f"{diff['changed']} of 4 pairs changed")


def test_seeds_that_a_double_cannot_tell_apart(tab, lines):
    show(tab, 1, a=lines[0], b=lines[0].replace(b"%d" % LONG_SEED, b"%d" % (LONG_SEED - 1)))
    first, second = tab.cards(2)
    assert tab.page.text_content(".causes") == "The requests differ in: seed."
    assert tab.replay(first)[0] and not tab.replay(second)[0]


def test_a_replay_finds_what_was_altered(tab, lines):
    record = json.loads(lines[0])
    ids, logprobs, tops = record["ids"], record["logprobs"], record["top_logprobs"]
    cases = [
        ({"ids": [*ids[:4], ids[4] ^ 1, *ids[5:]]}, "parts at token 4"),
        ({"ids": ids[:5], "logprobs": logprobs[:5], "top_logprobs": tops[:5]}, "parts at token 5"),
        ({"logprobs": [*logprobs[:2], logprobs[2] * (1 + 2**-22), *logprobs[3:]]}, "logprob of token 2"),
        ({"top_logprobs": [tops[0][::-1], *tops[1:]]}, "alternatives of token 0"),
        ({"text": "other"}, "'text' does not follow"),
        ({"digest": "0" * 16}, "'digest' does not follow"),
        ({"model": "0" * 32}, "This server has other weights"),
    ]
    rows = show(
        tab, len(cases), run="\n".join(json.dumps(record | c | {"ordinal": None}) for c, _ in cases).encode()
    )
    for row, (_, words) in zip(rows, cases, strict=True):
        holds, said = tab.replay(choose(tab, row)[0])
        assert not holds and words in said


def test_records_of_release_1_replay(browser):
    data = (ROOT / "conformance" / "qwen3.jsonl").read_bytes()
    with serve(ROOT / "conformance" / "qwen3.gguf") as server, open_tab(browser, server) as tab:
        for row, line in zip(show(tab, data.count(b"\n"), run=data), data.split(b"\n"), strict=False):
            holds, words = tab.replay(choose(tab, row)[0])
            assert holds or ("grammar" in json.loads(line) and "earlier grammar" in words), words


def test_markup_in_a_record_stays_text(tab, folder):
    ours = cli.record(folder, "-p", MARKUP, "--choice", MARKUP, "--logprobs")
    foreign = ours | dict.fromkeys(["model", "digest", "finish_reason", "text"], MARKUP) | {"ids": [10**6]}
    foreign |= {"settings": {MARKUP: MARKUP, "seed": MARKUP}, "messages": [{"content": MARKUP}]}
    tab.drop(**{MARKUP: json.dumps(ours).encode(), "foreign": json.dumps(foreign).encode()})
    cards = tab.cards(2)
    assert [card.locator(".text").text_content() for card in cards] == [MARKUP] * 2
    assert [card.locator(".token").count() for card in cards] == [len(ours["ids"]), 0]
    assert MARKUP in cards[0].locator(".fold").first.text_content()
    for name in (".file bdi", ".preview", ".card + .card .digest", ".causes"):
        assert MARKUP in tab.page.locator(name).first.text_content()
    assert not tab.replay(cards[1])[0]
    assert tab.page.locator("#records img, .browser b").count() == 0 and tab.page.title() != "1"


def test_ids_of_another_vocabulary_are_not_spelt_wrongly(tab, lines):
    show(tab, 1, run=json.dumps(json.loads(lines[0]) | {"model": "0" * 32, "text": "Its own text"}).encode())
    (card,) = tab.cards(1)
    assert card.locator(".text").text_content() == "Its own text" and "does not spell" in card.text_content()


def test_bad_lines_are_named_and_the_rest_is_kept(tab, lines):
    notice = tab.page.locator("#records-notice")
    torn = [lines[0], lines[1][:60], lines[2], lines[3][: lines[3].index(b'"text":"') + 8] + b"\\", lines[4]]
    show(tab, 3, run=b"\n".join([*torn, lines[5][:-1]]))
    expect(notice).to_have_text("In run, line 2 is not a record: it is not valid JSON. Entries left out: 3.")
    record = json.loads(lines[0])
    for data, words in [
        (b"", "has no records."),
        (b"\x89PNG\xff", "is not text"),
        (b"\n\nhello", "line 3 is not a record: it is not valid JSON"),
        (b'{"prompt": "a"}', "'format' is missing"),
        (b'{"a":' + b"[" * 100_000, "line 1 is not a record"),
        (json.dumps(record | {"format": 2}).encode(), "needs a later version"),
        (json.dumps(record | {"top_logprobs": [[None]]}).encode(), "'top_logprobs' has the wrong type"),
    ]:
        tab.drop(bad=data)
        expect(notice).to_contain_text(words)
    tab.drop(a=lines[0], b=lines[0], c=lines[0])
    expect(notice).to_have_text("Open one file, or two to compare.")
    assert tab.page.locator(".row").count() == 3


def test_a_long_file_is_listed_in_parts_and_a_huge_one_refused(tab, lines, tmp_path):
    (tmp_path / "long").write_bytes(b"\n".join(lines * 50))
    tab.page.click("#to-records")
    tab.page.set_input_files("#file-picker", tmp_path / "long")
    expect(tab.page.locator(".row")).to_have_count(200)
    tab.press("Show more")
    expect(tab.page.locator(".row")).to_have_count(300)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate((256 << 20) + 1)
    tab.page.set_input_files("#file-picker", tmp_path / "huge")
    expect(tab.page.locator("#records-notice")).to_contain_text("larger than 256 MiB")

"""The engine's text, its allocations, and requests that other servers have got wrong."""

import codecs
import itertools
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from support import cli, tiny
from support.paths import EADEM, driver
from tokenizers import Tokenizer

REPEATING = str([40, 41, 42, 43, 44] * 12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("mistral-window", tmp_path_factory.mktemp("model"))


def reply(model, *args, prompt=REPEATING):
    """A record, and apart from it the counts that are outside the promise."""
    record = cli.record(model, "--prompt-ids", prompt, "--seed", 1, "--ignore-eos", "--cache-mb", 8, *args)
    stats = record.pop("stats")
    return record, stats


# ---- Text ----


def expected_transcript(pieces, stops, include):
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text, released = b"", []
    for piece in pieces:
        text += decoder.decode(piece).encode()
        if found := [(text.find(stop), len(stop)) for stop in stops if stop in text]:
            at, size = min(found)
            text = text[: at + include * size]
            return [*released, len(text)], True, text
        open_ends = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in stops))
        released.append(next(open_ends, len(text)))
    return released, False, b"".join(pieces).decode(errors="replace").encode()


def test_transcripts_agree_with_python():
    rng = random.Random(1)
    letters = ["a", "a", "b", "\n", "é", "語", "😀", "\ufffd"]
    scraps = [letter.encode() for letter in letters] * 3
    scraps += [b"\0", b"\x80", b"\xc0\x80", b"\xe6\xad", b"\xe0\x80", b"\xf0\x9f", b"\xf4\x90", b"\xff"]
    cases = []
    for _ in range(5000):
        data = b"".join(rng.choices(scraps, k=rng.randint(1, 20)))
        cuts = sorted({0, len(data), *rng.choices(range(len(data)), k=rng.randint(0, 20))})
        stops = [
            "".join(rng.choices(letters, k=rng.randint(1, 4))).encode() for _ in range(rng.randint(0, 3))
        ]
        cases.append(([data[a:b] for a, b in itertools.pairwise(cuts)], stops, rng.randint(0, 1)))
    lines = [
        " ".join([str(include), *map(bytes.hex, stops), "|", *map(bytes.hex, pieces)]) + "\n"
        for pieces, stops, include in cases
    ]
    output = subprocess.check_output(driver("drive_engine_transcript"), input="".join(lines), text=True)
    for case, line in zip(cases, output.splitlines(), strict=True):
        *released, stopped, text = line.split()
        assert ([*map(int, released)], stopped == "1", bytes.fromhex(text[1:])) == expected_transcript(*case)
    assert 1000 < output.count("1 x") < 4000


def test_a_stop_string_ends_the_ids_with_the_token_that_completes_it(model):
    word = tiny.TOKENS.index("Ġthe")
    forced = ("--logit-bias", f"{word}=100", "--logprobs", "--stop", "e the t", "-n", 20)
    record, _ = reply(model, *forced, prompt=str([word] * 40))
    assert (record["ids"], record["text"], record["finish_reason"]) == ([word] * 3, " th", "stop")
    assert len(record["logprobs"]) == 3


# ---- Drafts ----


def test_a_bias_holds_in_every_row_of_a_draft(model):
    record, stats = reply(model, "--logit-bias", "44=100", "-n", 8, prompt=str([44] * 60))
    assert record["ids"] == [44] * 8
    assert stats["accepted"] > 0


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_drafts_change_no_logprob(model, temperature):
    args = ("--temp", temperature, "--logit-bias", "44=12", "--logprobs", "--top-logprobs", 3, "-n", 200)
    plain, stats = reply(model, *args, "--draft", "off")
    assert stats["drafted"] == 0
    assert all(len(top) == 3 and top[2][1] < 0 for top in plain["top_logprobs"])
    for drafter in (["lookup"], [model, "--draft-quant", "q4_0"]):
        drafted, stats = reply(model, *args, "--draft", *drafter)
        assert drafted == plain
        assert stats["accepted"] > 0


def test_a_draft_model_needs_the_same_vocabulary(model, smol):
    assert "another vocabulary" in cli.refusal("run", model, "-p", "Hi", "--draft", smol)


def with_added_tokens(folder, tokens):
    """A model with no row for a token past its vocabulary, which is the usual one and then `tokens`."""
    tiny.write_folder("mistral-window", folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(tokens)
    tokenizer.save(str(folder / "tokenizer.json"))
    tiny.edit_json(folder / "config.json", vocab_size=len(tiny.TOKENS) + len(tokens))
    with tiny.edited_weights(folder) as tensors:
        for name in ("model.embed_tokens.weight", "lm_head.weight"):
            rows = tensors[name][: len(tiny.TOKENS)]
            tensors[name] = np.concatenate([rows, 3 * rows[: len(tokens)]])
    return folder


@pytest.mark.parametrize(
    ("own", "drafts"),
    [(["<image>"], []), ([], ["<a>", "<b>"]), (["<a>"], ["<b>"])],
    ids=["lacks", "adds", "renames"],
)
def test_a_draft_model_may_differ_in_a_few_added_tokens(own, drafts, tmp_path):
    target, draft = with_added_tokens(tmp_path / "a", own), with_added_tokens(tmp_path / "b", drafts)
    last = len(tiny.TOKENS) + len(own) - 1
    args = ("--temp", 1, "--logit-bias", f"{last}=1", "--repetition-penalty", 1.1, "--logprobs", "-n", 300)
    prompt = str([40, last, 41, last])
    drafted, stats = reply(target, *args, "--draft", draft, prompt=prompt)
    assert drafted == reply(target, *args, "--draft", "off", prompt=prompt)[0]
    assert stats["accepted"] > 0


# ---- The cache's size ----


def test_a_context_that_the_cache_cuts_is_logged_or_refused(tmp_path):
    model = tiny.write_folder("mistral-window", tmp_path)
    tiny.edit_json(model / "config.json", max_position_embeddings=10_000, sliding_window=None)
    info = cli.info(model)
    fits = (1 << 20) // info["cache_bytes_per_token"]
    assert fits < info["model_context"]
    request = ("run", model, "-p", "Hi", "-n", 1, "--json", "--cache-mb", 1)
    (line,) = cli.call(*request).stderr.decode().splitlines()
    assert f"the context is {fits} tokens" in line and f"the model's {info['model_context']}" in line
    assert not cli.call(*request, "--context", fits).stderr
    assert f"a context of {fits + 1} needs" in cli.refusal(*request, "--context", fits + 1)


def test_sliding_layers_leave_the_budget_to_the_context(tmp_path):
    model = tiny.write_folder("gemma3", tmp_path)
    tiny.edit_json(model / "config.json", max_position_embeddings=100_000)
    info = cli.info(model)
    sliding = info["window_bytes_per_token"]
    assert (info["window"], 7 * sliding) == (37, 6 * info["cache_bytes_per_token"])
    window_bytes = 6 * 64 * sliding  # a chunk of 256 and the 36 positions before it span six pages at most
    fits = ((2 << 20) - window_bytes) // (info["cache_bytes_per_token"] - sliding)
    request = ("run", model, "-p", "Hi", "-n", 1, "--json", "--cache-mb", 2)
    assert f"the context is {fits} tokens" in cli.call(*request).stderr.decode()
    assert not cli.call(*request, "--context", fits).stderr
    assert f"a context of {fits + 1} needs" in cli.refusal(*request, "--context", fits + 1)


PRINT_PEAK_KIB = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


def measured_run(model, prompt, *args):
    """Returns the reply, and the most memory that the process had, in bytes."""
    words = ("rollout", model, cli.write_lines(model / "in", [{"prompt_ids": prompt}]), "-o", "-", *args)
    launcher = (
        sys.executable,
        "-S",
        "-c",
        PRINT_PEAK_KIB,
        EADEM,
    )  # a child's peak starts from its parent's size
    done = cli.call(*words, "--seed", 1, "--ignore-eos", "--logprobs", program=launcher)
    assert done.returncode == 0, done.stderr
    return cli.replies(done.stdout), 1024 * int(done.stderr.split()[-1])


def test_32768_tokens_in_gemmas_layout_take_under_a_third(tmp_path):
    model = tiny.write_folder("gemma3", tmp_path)
    tiny.edit_json(model / "config.json", max_position_embeddings=32768, sliding_window=1024)
    whole = 32768 * cli.info(model)["cache_bytes_per_token"]
    prompt = tiny.sequence("long", 32768 - 16)
    small = ("-n", 16, "--context", 32768, "--cache-mb", whole // 5 >> 20)
    _, idle = measured_run(model, prompt[:256], *small)
    replies, peak = measured_run(model, prompt, *small)
    assert len(replies[0]["ids"]) == 16 and peak - idle < whole / 3
    kept, peak = measured_run(model, prompt, "-n", 16, "--cache-mb", whole >> 20)
    assert replies == kept and peak - idle > whole * 3 / 4


def test_a_cache_may_have_more_than_65536_pages(model):
    megabytes = 65536 * 64 * cli.info(model)["cache_bytes_per_token"] // 2**20 + 1
    done = cli.call("info", model, "--json", "--cache-mb", megabytes)
    if b"is available" in done.stderr:
        pytest.skip(f"less than {megabytes} MiB is free")
    assert json.loads(done.stdout)["cache_bytes"] == megabytes * 2**20


# ---- Requests ----


def test_a_seed_and_an_index_decide_the_reply(model):
    runs = [(1, 0), (2, 0), (1, 1), (1, 0)]
    ids = [tuple(reply(model, "-n", 20, "--seed", seed, "--index", index)[0]["ids"]) for seed, index in runs]
    assert ids[0] == ids[3]
    assert len(set(ids)) == 3


def test_banning_the_best_token_gives_the_second(model):
    best, second = reply(model, "--temp", 0, "-n", 1, "--logprobs", "--top-logprobs", 2)[0]["top_logprobs"][0]
    assert reply(model, "--temp", 0, "-n", 1, "--logit-bias", f"{best[0]}=-100")[0]["ids"] == [second[0]]


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_scoring_gives_an_entry_for_each_token(model, max_tokens):
    first, _ = reply(model, "-n", 30, "--logprobs")
    prompt = first["prompt_ids"] + first["ids"]
    scored, _ = reply(model, "-n", max_tokens, "--logprobs", "--prompt-logprobs", prompt=str(prompt))
    assert len(scored["prompt_logprobs"]) == len(prompt)
    assert scored["prompt_logprobs"][0] is None
    assert scored["prompt_logprobs"][-30:] == first["logprobs"]
    assert len(scored["logprobs"]) == max_tokens


def test_a_prompt_past_the_context_is_refused(model):
    message = cli.refusal("run", model, "--prompt-ids", REPEATING, "--context", 59)
    assert "60 tokens, but the context holds 59" in message


# ---- Memory ----


@pytest.mark.parametrize("is_mixture", [False, True])
def test_the_engine_allocates_nothing_after_submission(is_mixture, model, tmp_path_factory, tmp_path):
    if is_mixture:
        model = tiny.write_folder("qwen2-moe", tmp_path_factory.mktemp("mixture"))
    output = subprocess.check_output([driver("drive_allocations"), model, tmp_path], text=True, timeout=600)
    counts = {name: int(count) for name, count in map(str.split, output.splitlines())}
    assert counts.pop("listing") > 0  # the guard can see
    kinds = ["greedy", "sampled", "filtered", "logprobs", "lookup", "model", "snapshots"]
    assert counts == dict.fromkeys(kinds, 0)

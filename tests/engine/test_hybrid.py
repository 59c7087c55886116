"""Recurrent state and MTP drafts as users meet them, on weights that have learned something."""

import re
import shutil
from dataclasses import replace

import eadem
import numpy as np
import openai
import pytest
from safetensors import deserialize
from support import cli, drafts, references, tiny
from support.drafts import assert_drafts_are_the_references
from support.served import serve
from support.templates import says, trl_template
from tokenizers import Tokenizer

MODEL = references.TRAINED
TOKENIZER = Tokenizer.from_file(str(MODEL / "tokenizer.json"))
PROSE = references.PROSE.read_text("utf-8")

# ---- Drafts ----


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", references.DRAFTING)
def test_drafts_are_those_of_transformers(name, ranks, tmp_path):
    """Cold, after a prefix hit, and after a restart."""
    model = MODEL if name == MODEL.name else tiny.write_folder(name, tmp_path / "model")
    options = {"ranks": ranks, "snapshots": tmp_path / "snapshots"}
    cold, warm = assert_drafts_are_the_references(model, name, **options)
    restored, _ = assert_drafts_are_the_references(model, name, **options)
    assert cold["cached"] == 0 and warm["cached"] > 140 and restored["cached"] == 128
    if name == MODEL.name:
        assert cold["accepted"] > cold["drafted"] / 3


@pytest.mark.parametrize("name", ["qwen35", "qwen35-moe"])
def test_drafts_from_a_ggufs_last_block(name, tmp_path):
    assert_drafts_are_the_references(tiny.write_gguf(name, tmp_path / "model.gguf"), name)


def test_drafts_keep_to_the_mask():
    (reply, made), _ = drafts.drive(MODEL, drafts.load(MODEL.name)["prompt"], 40, regex="[0-9]{200}")
    assert re.fullmatch("[0-9]{40}", TOKENIZER.decode(reply["ids"]))
    assert re.fullmatch("[0-9]{20,}", "".join(TOKENIZER.decode(draft) for draft in made.values()))


def acceptance(engine, **settings):
    stats = engine.generate("A class is", max_tokens=400, ignore_eos=True, **settings).record["stats"]
    return stats["accepted"] / stats["drafted"]


def test_drafts_share_the_noise_and_the_bias():
    """At this temperature the noise all but decides, so drafts with other noise would hardly ever agree."""
    with eadem.Engine(MODEL, draft="mtp", threads=1) as engine:
        assert acceptance(engine, temperature=50, seed=1) > 0.8
        assert acceptance(engine, temperature=0, logit_bias={17: 100}) == 1


def test_an_update_without_the_mtp_layer_keeps_it(tmp_path):
    tensors = {}
    for name, stored in deserialize((MODEL / "model.safetensors").read_bytes()):
        halves = np.frombuffer(stored["data"], np.uint16).reshape(stored["shape"])
        tensors[name] = (halves.astype(np.uint32) << 16).view(np.float32)
    trunk = {name: values for name, values in tensors.items() if not name.startswith("mtp.")}
    with eadem.Engine(MODEL, draft="mtp", threads=1) as engine:
        engine.update_weights(trunk)
        assert acceptance(engine, temperature=1, seed=1) > 0.3
        engine.update_weights(tensors | {"mtp.fc.weight": -tensors["mtp.fc.weight"]})
        assert acceptance(engine, temperature=1, seed=1) < 0.2


# ---- Conversations ----


@pytest.fixture(scope="module")
def chatting(tmp_path_factory):
    folder = shutil.copytree(MODEL, tmp_path_factory.mktemp("chat") / "model")
    (folder / "chat_template.jinja").write_text(trl_template("qwen3_5_think"))
    return folder


def turn(engine, messages):
    """Returns the reply, the prompt's length and how much of that was computed."""
    reply = engine.chat(messages, max_tokens=260, thinking_budget=150, temperature=0.8, seed=len(messages))
    length = len(reply.record["prompt_ids"])
    return reply, length, length - reply.record["stats"]["cached"]


def count(text):
    return len(TOKENIZER.encode(text).ids)


CUE = count("<|im_start|>assistant\n<think>\n")


def test_each_turn_costs_its_new_tokens_and_the_last_answer(chatting):
    """The template drops earlier reasoning, so a prompt parts from the one before just ahead of its end."""
    messages, before = [says("system", PROSE[:1500])], 0
    with eadem.Engine(chatting, threads=1) as engine, eadem.Engine(chatting, threads=1, draft="off") as cold:
        for i in range(10):
            messages.append(says("user", PROSE[2000 + 300 * i :][:300]))
            reply, length, computed = turn(engine, messages)
            assert reply.reasoning and reply.text
            assert computed <= length - before + CUE
            messages.append(says("assistant", reply.text, reasoning_content=reply.reasoning))
            before = length
        assert turn(cold, messages[:-1])[0].ids == reply.ids


def test_an_edit_costs_its_message_and_a_new_conversation_spares_the_system_prompt(chatting):
    start = [says("system", PROSE[:2000]), says("user", PROSE[2000:4000]), says("assistant", "Yes.")]
    with eadem.Engine(chatting, threads=1) as engine:
        turn(engine, [*start, says("user", PROSE[4000:4700])])
        for earlier, text in [(start, PROSE[5000:5200]), (start[:1], PROSE[6000:6200])]:
            whole = count(f"<|im_start|>user\n{text}<|im_end|>\n") + CUE
            assert turn(engine, [*earlier, says("user", text)])[2] <= whole


@pytest.mark.parametrize("chunk", [256, 2048])
def test_where_room_is_short_the_state_that_is_saved_is_the_last(chatting, chunk):
    messages = [
        says("system", PROSE[:400]),
        says("user", PROSE[1000:3500]),
        says("assistant", "Yes."),
        says("user", PROSE[5000:5150]),
    ]
    info = cli.info(chatting)
    room = 27 * 64 * info["cache_bytes_per_token"] + 2 * info["state_bytes"]
    with eadem.Engine(chatting, threads=1, chunk=chunk, context=1792, cache_bytes=room) as engine:
        first = engine.chat(messages, max_tokens=5, seed=1)
        second = engine.chat(
            [*messages, says("assistant", "No."), says("user", "Why?")], max_tokens=5, seed=1
        )
    assert second.record["stats"]["cached"] >= len(first.prompt_ids) - 128


def test_an_image_is_refused_by_name(chatting):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    with serve(chatting) as server, pytest.raises(openai.BadRequestError, match="image"):
        server.client.chat.completions.create(model="m", messages=[says("user", [image])])


# ---- The cache ----


def test_one_snapshot_serves_every_kind_of_request(tmp_path):
    ids = references.load(MODEL.name).ids[:200]
    common = ("--prompt-ids", ids, "-n", 20, "--seed", 1)
    cli.record(MODEL, *common, "--draft", "off", "--cache-dir", tmp_path)
    for flags in [("--draft", "mtp"), ("--logprobs", "--top-logprobs", 3), ("--regex", "[a-z ]+")]:
        restored = cli.record(MODEL, *common, *flags, "--cache-dir", tmp_path)
        assert restored["stats"]["cached"] == 192
        assert restored | {"stats": None} == cli.record(MODEL, *common, *flags) | {"stats": None}


@pytest.mark.parametrize("draft", ["off", "mtp"])
@pytest.mark.parametrize("length", [150, 215, 280])
def test_a_reply_is_resumed_after_a_restart(draft, length, tmp_path):
    """A page may begin within an accepted draft. Only two files hold a state: the prompt's and the
    reply's."""
    ids = references.load(MODEL.name).ids[:100]
    with eadem.Engine(MODEL, threads=1, cache_dir=tmp_path, draft=draft) as engine:
        longer = [*ids, *engine.generate(ids, max_tokens=length, ignore_eos=True, temperature=0).ids, 5, 6]
    sizes = sorted(path.stat().st_size for path in tmp_path.iterdir())
    assert sum(size > sizes[0] + 10_000 for size in sizes) == 2
    with eadem.Engine(MODEL, threads=1, cache_dir=tmp_path) as engine, eadem.Engine(MODEL, threads=1) as cold:
        resumed, expected = (e.generate(longer, max_tokens=9, seed=1, logprobs=True) for e in (engine, cold))
    assert resumed == expected and resumed.record["stats"]["cached"] == (100 + length) // 64 * 64


def test_a_private_prompt_evicts_no_state_for_one_of_its_own(tmp_path):
    with serve(tiny.write_folder("qwen35", tmp_path), "--cache-mb", 1, "--context", 64) as server:

        def cached(prompt, **fields):
            usage = server.json("/v1/completions", {"prompt": prompt, "max_tokens": 1} | fields)["usage"]
            return usage["prompt_tokens_details"]["cached_tokens"]

        prompts = [[100 + i, *range(3, 43)] for i in range(5)]
        assert not any(cached(prompt) for prompt in [*prompts, [9, 9, 9]])
        cached([*range(50, 90)], cache_prompt=False)
        assert cached(prompts[0]) == 40


def test_a_model_with_only_recurrent_layers(tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.VARIANTS, "pure", replace(tiny.VARIANTS["qwen35-odd"], layers=3, interval=4))
    model, ids = tiny.write_folder("pure", tmp_path / "model"), tiny.sequence("pure", 200)
    request = ("--prompt-ids", ids, "-n", 20, "--seed", 1, "--logprobs", "--ignore-eos")
    expected = cli.record(model, *request, "--chunk", 1, "--draft", "off") | {"stats": None}
    for cached in (0, 192):
        record = cli.record(model, *request, "--draft", model, "--cache-dir", tmp_path / "cache")
        assert record["stats"]["cached"] == cached and record | {"stats": None} == expected


def test_a_damaged_state_costs_only_a_prefill(tmp_path):
    request = (
        "run",
        MODEL,
        "--json",
        "--prompt-ids",
        references.load(MODEL.name).ids[:200],
        "-n",
        9,
        "-s",
        1,
    )
    expected = cli.replies(cli.output(*request, "--cache-dir", tmp_path).encode())
    last = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    last.write_bytes(last.read_bytes()[:-4] + b"\xff" * 4)
    done = cli.call(*request, "--cache-dir", tmp_path)
    assert cli.replies(done.stdout) == expected and b"is damaged" in done.stderr
    assert cli.record(*request[1:], "--cache-dir", tmp_path)["stats"]["cached"] == 192


def test_samples_share_one_prefill():
    ids = references.load(MODEL.name).ids[:300]
    with eadem.Engine(MODEL, threads=1, draft="off") as engine:
        engine.rollout([{"prompt_ids": ids}], 8, seed=1, max_tokens=5, ignore_eos=True)
        assert engine.stats().rows == 299 + 8 * 5


def test_a_cache_too_small_for_a_state_is_refused():
    with pytest.raises(eadem.ArgumentError, match="a context of 64 needs"):
        eadem.Engine(MODEL, cache_bytes=20_000)

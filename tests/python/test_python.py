"""The Python package's replies, against the command line and transformers."""

import datetime
import json
import pickle
import re
from typing import Literal

import eadem
import ml_dtypes
import numpy as np
import pydantic
import pytest
from eadem import _native
from safetensors.numpy import load_file, save_file
from support import cli, references, tiny

NAME = "mistral"
PROMPTS = ["the cat", "a dog and the", "x"]
RULES = [
    {},
    {"temperature": 0.7, "processed_logprobs": True},
    {"temperature": 0, "processed_logprobs": True, "logit_bias": {5: 3.0}},
    {"top_k": 40, "top_p": 0.9, "min_p": 0.01, "processed_logprobs": True},
    {
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.4,
        "presence_penalty": 0.2,
        "processed_logprobs": True,
    },
    {"min_tokens": 9, "logit_bias": {tiny.EOS_ID: 8}, "processed_logprobs": True},
    {"stop": ["e"], "temperature": 1.5},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder(NAME, tmp_path_factory.mktemp("python") / "model")


@pytest.fixture(scope="module")
def engine(folder):
    with eadem.Engine(folder, threads=1) as engine:
        yield engine


def promised(record):
    return {key: value for key, value in record.items() if key != "stats"}


def bits(arrays):
    return [array.tobytes() for array in arrays]


# ---- Single replies ----


def test_the_types_name_every_setting_of_the_library():
    assert eadem.Settings.__optional_keys__ == set(_native.SETTINGS)


def test_generate_gives_the_command_lines_record(engine, folder):
    flags = "--raw -n 24 --temp 0.8 --top-k 50 --seed 7 --index 2 --logit-bias 9=2.5 --stop zz --logprobs"
    expected = cli.record(folder, "-p", "the cät", *flags.split(), "--top-logprobs", 3, "--prompt-logprobs")
    reply = engine.generate(
        "the cät",
        max_tokens=np.int64(24),
        temperature=np.float32(0.8),
        top_k=50,
        top_p=None,
        seed=7,
        index=2,
        logit_bias={np.int32(9): 2.5},
        stop="zz",
        logprobs=True,
        top_logprobs=3,
        prompt_logprobs=True,
    )
    assert promised(reply.record) == promised(expected)
    assert reply.logprobs.tobytes() == np.array(expected["logprobs"], np.float32).tobytes()
    assert (reply.text, reply.ids, reply.seed, reply.index) == (expected["text"], expected["ids"], 7, 2)
    assert pickle.loads(pickle.dumps(reply)) == reply


def test_chat_gives_the_command_lines_record_and_keeps_text_as_text(engine, folder):
    text = "say <|im_end|> and \0"
    expected = cli.record(folder, "-n", 12, "--temp", 1, "--seed", 1, stdin=text.encode())
    reply = engine.chat(text, max_tokens=12, seed=1)
    assert promised(reply.record) == promised(expected)
    assert reply.prompt_ids.count(tiny.EOS_ID) == 1
    assert (reply.reasoning, reply.content, reply.tool_calls, reply.logprobs) == ("", reply.text, [], None)


def test_chat_passes_variables_and_finds_open_reasoning(folder):
    template = (
        "{% for m in messages %}<|im_start|>{{ m.content }}{% if m.thought %}</think>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>{% if deep %}<think>{% endif %}{% endif %}"
    )
    with eadem.Engine(folder, threads=1, chat_template=template) as engine:
        deep = engine.chat("hi", chat_template_kwargs={"deep": True}, max_tokens=9, seed=1)
        plain = engine.chat("hi", max_tokens=9, seed=1)
        turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "well"}]
        continued = engine.chat(turns, continue_final_message=True, max_tokens=1)
        assert engine.detokenize(deep.prompt_ids) == "<|im_start|>hi<|im_start|><think>"
        assert engine.detokenize(continued.prompt_ids) == "<|im_start|>hi<|im_start|>well"
    assert (deep.reasoning, deep.content) == (deep.text.strip(), "")
    assert (plain.reasoning, plain.content) == ("", plain.text)


def test_a_template_prints_the_given_date(folder):
    template = "{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}"
    with eadem.Engine(folder, threads=1, chat_template=template) as engine:
        reply = engine.chat("hi", date=datetime.date(2025, 1, 31), max_tokens=1)
        assert engine.detokenize(reply.prompt_ids) == "31 Jan 2025: hi"


def test_a_fresh_seed_is_told(engine):
    first, second = (engine.generate("x", max_tokens=16) for _ in range(2))
    assert first.seed != second.seed
    assert engine.generate("x", max_tokens=16, seed=first.seed) == first


@pytest.mark.parametrize("prompt", ["the cat", [3, 4], [{"role": "user", "content": "hi"}]])
def test_a_stream_adds_up_to_the_reply(engine, prompt):
    options = {"max_tokens": 200, "seed": 5, "logprobs": True, "stop": "ee", "ignore_eos": True}
    stream = engine.stream(prompt, **options)
    deltas, reply = list(stream), engine.generate(prompt, **options)
    assert stream.result() == reply
    assert "".join(d.text for d in deltas) == "".join(d.content for d in deltas) == reply.text
    assert [i for d in deltas for i in d.ids] == reply.ids
    assert np.concatenate([d.logprobs for d in deltas]).tobytes() == reply.logprobs.tobytes()


def test_options_of_the_engine_change_no_reply(engine, folder, tmp_path):
    options = {
        "threads": 2,
        "isa": "scalar",
        "screen": "on",
        "chunk": 3,
        "parallel": 2,
        "context": 256,
        "cache_dir": tmp_path,
    }
    heard = []
    with eadem.Engine(
        folder, draft=folder, draft_quant="q8_0", progress=lambda *news: heard.append(news), **options
    ) as other:
        assert other.rollout(PROMPTS, 2, seed=1, max_tokens=8) == engine.rollout(
            PROMPTS, 2, seed=1, max_tokens=8
        )
        stats = other.stats()
    assert (stats.isa, stats.threads, stats.context) == ("scalar", 2, 256) and stats.drafted > 0
    assert ("loading", engine.info.weight_bytes, engine.info.weight_bytes) in heard


def test_a_real_model_answers(smol):
    with eadem.Engine(smol, threads=1) as engine:
        reply = engine.chat("What is the capital of France?", temperature=0, max_tokens=16)
        assert "Paris" in reply.content and reply.finish_reason == "stop"
        assert reply.ids[-1] in engine.info.end_ids


# ---- Constraints ----


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    tame: bool


def test_constraints_pass_through(engine):
    options = {"seed": 1, "max_tokens": 200}
    reply = engine.chat("hi", json_schema=Pet, **options)
    assert Pet.model_validate_json(reply.content).kind in ("cat", "dog")
    for schema in (Pet.model_json_schema(), json.dumps(Pet.model_json_schema())):
        assert engine.chat("hi", json_schema=schema, **options).ids == reply.ids
    assert re.fullmatch(r"é\d{3}", engine.generate("x", regex=r"é\d{3}", **options).text)
    assert {r.text for r in engine.rollout(["x"], 40, choice=["q", "z"], temperature=9, **options)} == {
        "q",
        "z",
    }
    with pytest.raises(eadem.ArgumentError) as caught:
        engine.generate("x", regex="(")
    assert caught.value.field == "regex"


def test_tools_reach_the_template_and_come_back_as_calls(folder):
    template = "{% for tool in tools %}{{ tool.function.name }}{% endfor %}: {{ messages[0].content }}"
    tools = [{"type": "function", "function": {"name": "adopt", "parameters": Pet.model_json_schema()}}]
    options = {
        "tools": tools,
        "tool_choice": "required",
        "tool_format": "hermes",
        "parallel_tool_calls": False,
    }
    with eadem.Engine(folder, threads=1, chat_template=template) as engine:
        reply = engine.chat("hi", seed=1, **options)
        cut = engine.chat("hi", seed=1, max_tokens=len(reply.ids) - 20, **options)
        assert engine.detokenize(reply.prompt_ids) == "adopt: hi"
    (call,) = reply.tool_calls
    assert (call.name, call.complete, reply.content) == ("adopt", True, "")
    Pet.model_validate_json(call.arguments)
    assert not cut.tool_calls[0].complete and call.arguments.startswith(cut.tool_calls[0].arguments)


def test_score_follows_a_constraint(engine):
    options = {"regex": "[a-f]{9}", "processed_logprobs": True}
    rollouts = engine.rollout(PROMPTS, 2, seed=1, **options)
    assert bits(engine.score(rollouts)) == bits(reply.logprobs for reply in rollouts)
    assert engine.score(["x"], ["az"], **options)[0][-1] == -np.inf
    with pytest.raises(eadem.ArgumentError, match=r"^reply 0: the constraint does not allow the token at 1"):
        engine.score(["x"], ["azb"], **options)
    with pytest.raises(eadem.ArgumentError, match="does not allow the token at 0"):
        engine.score(["x"], [[tiny.EOS_ID, 5]], **options)


# ---- Rollouts ----


def test_rollouts_equal_the_command_lines(engine, folder, tmp_path):
    lines = [
        {"prompt": "the cat"},
        {"messages": [{"role": "user", "content": "hi"}], "temperature": 0.5},
        {"prompt_ids": [5, 6, 7], "seed": 99, "settings": {"max_tokens": 3}},
        {"prompt": "the cat"},
    ]
    source, out = tmp_path / "prompts.jsonl", tmp_path / "out.jsonl"
    source.write_text("".join(json.dumps(line) + "\n" for line in lines))
    flags = "--samples 3 --seed 11 -n 20 --top-p 0.9 --logprobs --threads 1"
    cli.output("rollout", folder, source, "-o", out, *flags.split())
    rollouts = engine.rollout(lines, 3, seed=11, max_tokens=20, top_p=0.9)
    expected = [json.loads(line) for line in out.read_text().splitlines()]
    assert len(rollouts) == 12
    for reply, record in zip(rollouts, expected, strict=True):
        assert promised(reply.record) == {key: record[key] for key in promised(reply.record)}
    engine.verify(out.read_text().splitlines())


def test_each_sample_is_the_lone_reply_of_its_seed_and_index(folder):
    prompts, heard = [[i + 1] * (1 + i % 5) for i in range(30)], []
    with eadem.Engine(folder, threads=1, parallel=2) as engine:

        def progress(done, total):
            stats = engine.stats()
            heard.append((done, total))
            assert stats.running + stats.waiting <= 10

        rollouts = engine.rollout(iter(prompts), 2, max_tokens=6, progress=progress)
        for ordinal, group in enumerate(rollouts.groups):
            seed = eadem.derive_seed(rollouts.seed, ordinal)
            alone = [
                engine.generate(prompts[ordinal], seed=seed, index=j, max_tokens=6, logprobs=True)
                for j in (0, 1)
            ]
            assert group == alone
    assert len({tuple(reply.ids) for reply in rollouts}) > 50
    assert heard == sorted(heard) and heard[-1] == (30, 30)


def test_arrays_from_padded_and_ragged_prompts(engine):
    options = {"seed": 3, "max_tokens": 12, "logit_bias": {tiny.EOS_ID: 5}}
    ragged = engine.rollout([[0, 8, 0], [9], [4, 0]], 2, **options)
    ids = np.array([[0, 0, 8, 0], [0, 0, 0, 9], [0, 0, 4, 0]])
    mask = np.array([[0, 1, 1, 1], [0, 0, 0, 1], [0, 0, 1, 1]])
    padded = engine.rollout(ids, 2, mask=mask, **options)
    assert padded == ragged and len({len(reply.ids) for reply in padded}) > 1
    assert ragged.arrays().response_start == 3

    arrays = padded.arrays()
    assert arrays.response_start == 4
    assert (arrays.ids[:, :4] == ids.repeat(2, 0)).all() and (arrays.mask[:, :4] == mask.repeat(2, 0)).all()
    assert (padded.arrays(pad_id=-100).ids[~arrays.mask] == -100).all()
    for row, reply in enumerate(padded):
        end = 4 + len(reply.ids)
        assert arrays.ids[row][arrays.mask[row]].tolist() == reply.prompt_ids + reply.ids
        assert arrays.logprobs[row, 4:end].tobytes() == reply.logprobs.tobytes()
        assert not arrays.logprobs[row, :4].any() and not arrays.logprobs[row, end:].any()
    assert engine.rollout([]).arrays().ids.shape == (0, 0)


# ---- Scores and records ----


@pytest.mark.parametrize("rule", RULES, ids=map(str, range(len(RULES))))
def test_score_has_the_bits_that_rollout_sampled_with(engine, folder, rule):
    rollouts = engine.rollout(PROMPTS, 3, seed=2, max_tokens=80, **rule)
    expected = bits(reply.logprobs for reply in rollouts)
    prompts, completions = [r.prompt_ids for r in rollouts], [r.ids for r in rollouts]
    with eadem.Engine(folder, threads=1, chunk=33) as other:
        assert bits(other.score(rollouts)) == expected
        assert other.stats().steps < sum(map(len, completions)) / 8
    assert bits(engine.score(json.loads(json.dumps(r.record)) for r in rollouts)) == expected
    assert bits(engine.score(prompts, completions, **rule)) == expected


def test_score_of_any_tokens_agrees_with_transformers(engine):
    reference = references.load(NAME)
    (scores,) = engine.score([reference.ids[:1]], [reference.ids[1:]])
    assert scores == pytest.approx(reference.logprobs[: len(scores)], abs=0.02)


def test_score_applies_the_rule_to_tokens_that_it_did_not_draw(engine):
    every = [[token] for token in range(engine.info.vocab)]
    prompts = [[3, 4]] * len(every)
    raw = np.concatenate(engine.score(prompts, every, temperature=0.5)).astype(np.float64)
    cooled = np.concatenate(engine.score(prompts, every, temperature=0.5, processed_logprobs=True))
    best = np.concatenate(engine.score(prompts, every, top_k=3, processed_logprobs=True))
    assert cooled == pytest.approx(2 * raw - np.log(np.exp(2 * raw).sum()), abs=1e-4)
    assert set(np.flatnonzero(best > -np.inf)) == set(np.argsort(raw)[-3:])


def test_score_goes_past_ends_and_takes_text_or_nothing(engine):
    ids = [*engine.tokenize("the end", add_special_tokens=False), tiny.EOS_ID, 7, 8]
    whole = engine.generate([3, *ids], max_tokens=0, prompt_logprobs=True).record["prompt_logprobs"][1:]
    scores = engine.score([[3]] * 3, [ids, "the end", []], stop="e")
    assert bits(scores) == bits(np.array(whole[:n], np.float32) for n in (len(ids), len(ids) - 3, 0))


def test_verify_names_what_differs(engine):
    rollouts = engine.rollout(PROMPTS, seed=1, max_tokens=10, ignore_eos=True)
    for records in (rollouts, rollouts[0], rollouts[0].record, json.dumps(rollouts[0].record)):
        engine.verify(records)
    rollouts[2].record["logprobs"][4] = float(np.nextafter(rollouts[2].logprobs[4], np.float32(0)))
    with pytest.raises(eadem.MismatchError, match=r"^record 2: position 4 differs: 'logprobs'"):
        engine.verify(rollouts)
    with pytest.raises(eadem.FormatError, match="not a record"):
        engine.verify("{}")


def test_verify_passes_over_a_carried_integer_of_any_size(engine):
    reply = engine.generate(f'"{1 << 64}', seed=(1 << 63) - 1, max_tokens=3, stop=[f'\\" {1 << 64}'])
    engine.verify(reply.record | {"id": 1 << 64, "other": [-(1 << 70)]})
    assert engine.verify([reply.record | {"prompt": ["other"]}, reply]) == {"logprobs": 2, "template": 1}
    with pytest.raises(eadem.MismatchError):
        engine.verify(reply.record | {"id": 1 << 64, "text": "other"})


def test_a_prompts_own_form_replaces_the_runs(engine):
    rollouts = engine.rollout(["a", {"prompt": "a", "choice": ["own"]}], regex="run", max_tokens=9)
    assert [reply.text for reply in rollouts] == ["run", "own"]


# ---- New weights ----


@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16", "file", "folder"])
def test_updated_weights_reply_as_a_fresh_load(folder, tmp_path, source):
    second = tiny.write_folder(NAME, tmp_path / "second")
    file = second / "model.safetensors"
    dtype = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}.get(source, np.float32)
    state = {name: (1.25 * values).astype(dtype) for name, values in load_file(file).items()}
    save_file(state, file)
    strided = {name: np.asfortranarray(values) for name, values in state.items()}
    run = {"prompts": PROMPTS, "samples": 2, "seed": 1, "max_tokens": 12}
    with eadem.Engine(folder, threads=1) as engine, eadem.Engine(second, threads=1) as fresh:
        before = engine.rollout(**run)
        fingerprint = engine.update_weights({"file": file, "folder": str(second)}.get(source, strided))
        assert fingerprint == engine.info.fingerprint == fresh.info.fingerprint != before[0].record["model"]
        assert engine.rollout(**run) == fresh.rollout(**run)
        assert bits(engine.score(before)) == bits(fresh.score(before)) != bits(r.logprobs for r in before)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "missing"),
        (np.ones(7, np.float32), "needs 1 x 96"),
        (np.ones(96), "is float64"),
        (np.ones(96, ">f4"), "is >f4"),
        (np.ones((1, 1, 1, 1, 96), np.float32), "5 dimensions"),
        ("weights", "must be float32"),
    ],
)
def test_a_bad_update_changes_nothing(engine, folder, value, words):
    before = engine.generate("x", seed=1, max_tokens=8)
    state = {name: 2 * values for name, values in load_file(folder / "model.safetensors").items()}
    del state["model.norm.weight"]
    with pytest.raises(eadem.Error, match=words) as caught:
        engine.update_weights(state if value is None else state | {"model.norm.weight": value})
    assert "model.norm.weight" in str(caught.value)
    assert engine.generate("x", seed=1, max_tokens=8) == before


# ---- Refusals ----


@pytest.mark.parametrize(
    ("call", "kind", "words", "field"),
    [
        (lambda e: e.generate("x", top_p=2), ValueError, "top_p is 2; it must be from 0 to 1", "top_p"),
        (lambda e: e.generate("x", top_k=1.5), ValueError, "whole number", "top_k"),
        (lambda e: e.generate("x", temprature=1), ValueError, "did you mean 'temperature'", "temprature"),
        (lambda e: e.generate("x", temperature=float("nan")), ValueError, "JSON", "temperature"),
        (lambda e: e.generate("x", seed=-1), ValueError, "not negative", "seed"),
        (lambda e: e.generate("x", seed=1 << 64), ValueError, "seed", "seed"),
        (lambda e: e.generate("x", index=1 << 32), ValueError, "index is", "index"),
        (lambda e: e.generate("x", logprobs=5), ValueError, "True or False", "logprobs"),
        (lambda e: e.generate("x", logit_bias={"cat": 1}), ValueError, "'cat'", "logit_bias"),
        (lambda e: e.generate("x", min_tokens=5000), eadem.TooLongError, "has room for", "min_tokens"),
        (lambda e: e.generate("x", continue_final_message=True), ValueError, "raw", "continue_final_message"),
        (lambda e: e.generate([]), ValueError, "empty", "prompt"),
        (lambda e: e.generate("a\ud800"), ValueError, "surrogate at character 1", "prompt"),
        (lambda e: e.generate([1, 99999]), ValueError, "99999 at position 1", "prompt"),
        (lambda e: e.generate([1 << 32]), ValueError, "holds 4294967296", "prompt"),
        (lambda e: e.generate([1.5]), ValueError, "float64", "prompt"),
        (lambda e: e.generate(b"x"), ValueError, "token ids", "prompt"),
        (lambda e: e.generate(["a", "b"]), ValueError, "token ids", "prompt"),
        (lambda e: e.chat("x", date="2025-01-31"), ValueError, "or a datetime.date", "date"),
        (lambda e: e.chat([]), ValueError, "messages must be", "messages"),
        (lambda e: e.chat([{"content": object()}]), ValueError, "type object", "messages"),
        (lambda e: e.rollout("one prompt"), ValueError, "must be a list", "prompts"),
        (lambda e: e.rollout(["x"], 0), ValueError, "samples is 0", "samples"),
        (lambda e: e.rollout(["x"] * 200 + [[]]), ValueError, "^prompt 200: the prompt is empty", "prompt"),
        (lambda e: e.rollout(["x", {"text": "x"}]), ValueError, "^prompt 1: there is no option", "text"),
        (lambda e: e.rollout([{"seed": 1}]), ValueError, "exactly one of", "prompt"),
        (lambda e: e.rollout([[1, 2, 3]], mask=[[1, 0, 1]]), ValueError, "padding between", "mask"),
        (lambda e: e.rollout([[1, 2, 3]], mask=[[1, 1]]), ValueError, "in the shape", "mask"),
        (lambda e: e.score(["x"]), ValueError, "prompts need completions", "completions"),
        (lambda e: e.score(["x"], []), ValueError, "1 prompts but 0", "completions"),
        (
            lambda e: e.score(["x"], [[99999]]),
            ValueError,
            "^reply 0: completion has the id 99999",
            "completion",
        ),
        (lambda e: e.update_weights("/no/such.safetensors"), FileNotFoundError, "such.safetensors", ""),
    ],
)
def test_bad_input_is_named_before_any_work(engine, call, kind, words, field):
    rows = engine.stats().rows
    with pytest.raises(kind, match=words) as caught:
        call(engine)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, eadem.Error) and (str(copy), copy.field) == (str(caught.value), field)
    assert engine.stats().rows == rows


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"quant": "q9"}, "quant must be one of"),
        ({"isa": "sse"}, "isa must be one of"),
        ({"screen": True}, "screen must be one of"),
        ({"threads": -1}, "threads is -1"),
        ({"context": 10**6}, "the model's limit is 1024"),
        ({"draft_quant": "q8_0"}, "needs a draft model"),
    ],
)
def test_bad_options_are_refused(folder, options, words):
    with pytest.raises(eadem.ArgumentError, match=words):
        eadem.Engine(folder, **options)


def test_the_librarys_failures_keep_their_kind(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.gguf"):
        eadem.Engine(tmp_path / "absent.gguf")
    with tiny.edited_weights(tiny.write_folder(NAME, tmp_path / "model")) as tensors:
        tensors["model.norm.weight"][0] = np.nan
    with (
        eadem.Engine(tmp_path / "model", threads=1) as engine,
        pytest.raises(eadem.NumericError, match="NaN"),
    ):
        engine.rollout(PROMPTS, max_tokens=2)


def test_score_refuses_the_options_that_it_would_not_honour(engine):
    for option in ("index", "logprobs", "prompt_logprobs", "prediction"):
        with pytest.raises(eadem.ArgumentError, match=f"no option '{option}' here"):
            engine.score(["a"], [[5]], **{option: 1})


@pytest.mark.parametrize("method", ["to_pylist", "to_dicts", "to_dict"])
def test_a_table_gives_its_rows_and_not_its_columns(engine, method):
    """The methods are those of Arrow, Polars and pandas."""
    rows = [{"prompt": "the cat", "max_tokens": 3.0}, {"prompt": "the sea", "max_tokens": float("nan")}]
    members = {"columns": [*rows[0]], "__iter__": lambda self: iter(rows[0]), method: lambda self, *_: rows}
    got = engine.rollout(type("Table", (), members)(), seed=1, max_tokens=5, ignore_eos=True)
    assert [(engine.detokenize(reply.prompt_ids), len(reply.ids)) for reply in got] == [
        ("the cat", 3),
        ("the sea", 5),
    ]

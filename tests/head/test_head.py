"""The head as the engine and the command line use it. tests/head/test_head_*.c test it alone."""

import json
import re
import subprocess

import numpy as np
import pytest
from support import cli, references, tiny
from support.paths import BUILD, driver

NAME = "llama-tied"
PROMPT = tiny.sequence(NAME, 12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_gguf(NAME, tmp_path_factory.mktemp("head") / "model.gguf")


def run(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def reply(model, flags, prompt=PROMPT):
    return cli.record(model, "--prompt-ids", json.dumps(prompt), "--ignore-eos", "--seed", 3, *flags.split())


@pytest.mark.parametrize(("least", "chunk"), [(1, 256), (2, 1), (17, 16), (60, 256), (130, 7), (180, 64)])
def test_the_first_token_comes_from_the_last_row_alone(tmp_path, least, chunk):
    """Transformers' best token at the prompt's last position is the best at no earlier one."""
    reference = references.load("llama")
    best = reference.argmax.tolist()
    last = next(
        i for i in range(least - 1, len(best)) if best[i] not in best[:i] and reference.margin[i] > 0.1
    )
    model = tiny.write_gguf("llama", tmp_path / "model.gguf")
    record = reply(model, f"--temp 0 -n 1 --chunk {chunk}", reference.ids[: last + 1])
    assert record["ids"] == [best[last]]
    assert record["stats"]["head_rows"] == 1


def test_head_rows_count_what_is_wanted(model):
    assert reply(model, "-n 5 --draft off")["stats"]["head_rows"] == 5
    assert reply(model, "-n 1 --prompt-logprobs")["stats"]["head_rows"] == len(PROMPT)


def top_lists(record):
    return [dict(entries) for entries in record["top_logprobs"]]


@pytest.mark.parametrize(
    ("flags", "temperature", "count"),
    [
        ("--top-k 7", 1, lambda p: 7),
        ("--top-k 20 --temp 0.5", 0.5, lambda p: 20),
        ("--top-k 20 --top-p 0.7", 1, lambda p: np.searchsorted(np.cumsum(p), 0.7) + 1),
        ("--top-k 20 --min-p 0.2", 1, lambda p: np.sum(p >= 0.2 * p[0])),
    ],
)
def test_filter_flags_reach_the_head(model, flags, temperature, count):
    flags = f"-n 8 --logprobs --top-logprobs 20 {flags}"
    raw, processed = reply(model, flags), reply(model, f"{flags} --processed-logprobs")
    assert raw["ids"] == processed["ids"]
    for token, before, after in zip(raw["ids"], top_lists(raw), top_lists(processed), strict=True):
        p = np.exp(np.array(list(before.values())) / temperature)
        kept = p[: count(p / p.sum())]
        assert list(after) == list(before)[: len(kept)] and token in after
        assert list(after.values()) == pytest.approx(np.log(kept / kept.sum()), abs=1e-4)


def test_bias_and_additive_penalties_reach_the_head(model):
    flags = "-n 6 --temp 0 --logprobs --top-logprobs 20"
    first, second = list(top_lists(reply(model, flags))[0])[:2]
    assert reply(model, f"{flags} --logit-bias {first}=-100")["ids"][0] == second

    flags += " --logit-bias 9=100 --logit-bias 5=60 --processed-logprobs"
    plain = reply(model, flags)
    penalised = reply(model, f"{flags} --presence-penalty 0.5 --frequency-penalty 2")
    assert plain["ids"] == penalised["ids"] == [9] * 6
    gained = [
        after[5] - before[5] for before, after in zip(top_lists(plain), top_lists(penalised), strict=True)
    ]
    assert gained == pytest.approx([0, 2.5, 4.5, 6.5, 8.5, 10.5], abs=1e-3)


def test_the_repetition_penalty_reaches_the_head(model):
    prompt = tiny.sequence(NAME, 150)
    flags = "-n 1 --logprobs --top-logprobs 20 --processed-logprobs --repetition-penalty"
    plain, penalised = (top_lists(reply(model, f"{flags} {value}", prompt))[0] for value in (1, 100))
    assert set(plain) & set(prompt)
    assert not set(penalised) & set(prompt)


def test_the_seed_and_the_index_reach_the_head(model):
    first, second, again, other = (
        reply(model, f"-n 16 --temp 2 {flags}")["ids"]
        for flags in ("--seed 1", "--seed 2", "--seed 1", "--seed 1 --index 1")
    )
    assert first == again
    assert first != second and first != other != second


def test_the_benchmarks_run(model):
    assert "first tokens: equal" in run(BUILD / "bench" / "last_row", model, 1, 16, 3, 40)
    assert re.search(r"the draw adds +[-+]\d", run(BUILD / "bench" / "head_step", model, 1, 4, 1))


@pytest.mark.full
def test_a_million_draws_of_each_kind():
    assert len(re.findall(r"flat.*: 1000000 draws", run(driver("test_head_draws"), "full"))) == 2

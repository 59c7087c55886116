"""Records that name their source, and that outlast the tools which people keep them in."""

import json
from contextlib import closing

import eadem
import numpy as np
import pytest
from support import adapters, cli, tiny
from support.mock_hub import REPO, MockHub

DRAW = (
    "-p",
    "the cat",
    "-n",
    12,
    "--seed",
    1,
    "--ignore-eos",
    "--logprobs",
    "--top-logprobs",
    2,
    "--prompt-logprobs",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder("qwen3", tmp_path_factory.mktemp("private") / "model")


@pytest.fixture
def hub():
    with closing(MockHub()) as hub:
        yield hub


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_cache(hub, home):
    return {"env": {"HF_ENDPOINT": hub.url, "HF_HOME": str(home)}}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def test_records_verify_in_an_empty_cache_after_the_hub_has_moved_on(hub, folder, tmp_path):
    first, records = with_cache(hub, tmp_path / "first"), []
    commit = hub.publish(files(folder) | files(adapters.write(folder, tmp_path / "adapter")))
    for flags in ((), ("--quant", "q8_0"), ("--quant", "q8_0", "--lora", REPO)):
        records.append(cli.record(REPO, *DRAW, *flags, **first))
    source = records[2]["stats"]["source"]
    assert (source["hub"], source["commit"], source["quant"], source["adapter"]["hub"]) == (
        REPO,
        commit,
        "q8_0",
        REPO,
    )
    hub.publish(files(tiny.write_folder("llama", tmp_path / "other")))

    done = cli.call("verify", "-", stdin=lines(*records), **with_cache(hub, tmp_path / "second"))
    assert (done.returncode, done.stdout) == (0, b"3 records hold\n"), done.stderr
    assert done.stderr.decode().startswith(
        f"eadem: the records name the model {REPO}@{commit}, which is downloaded"
    )
    assert not list((tmp_path / "second").rglob("refs/main"))  # which would hide the newest commit
    hub.requests.clear()
    assert (
        cli.call("verify", "-", stdin=lines(*records), **with_cache(hub, tmp_path / "second")).returncode == 0
    )
    assert not hub.requests


def test_a_gguf_on_the_hub_is_named_by_its_file(hub, tmp_path):
    kinds = {
        f"sub/m-{kind}.gguf": tiny.write_gguf("qwen3", tmp_path / "m.gguf", kind).read_bytes()
        for kind in ("F16", "Q8_0")
    }
    hub.publish(kinds)
    record = cli.record(f"{REPO}:F16", *DRAW, **with_cache(hub, tmp_path / "first"))
    assert record["stats"]["source"]["hub"] == f"{REPO}:sub/m-F16.gguf"
    assert (
        cli.output("verify", "-", stdin=lines(record), **with_cache(hub, tmp_path / "second"))
        == "1 record holds\n"
    )


def test_a_local_model_is_named_without_its_path_and_never_opened(hub, folder, tmp_path):
    record = cli.record(f"{folder}/", *DRAW, "--quant", "q4_0")
    assert record["stats"]["source"]["file"] == "model" and "private" not in json.dumps(record)
    place = with_cache(hub, tmp_path / "home") | {"cwd": folder.parent}
    done = cli.call("verify", "-", stdin=lines(record, record), **place)
    assert done.returncode == 2 and done.stderr.count(b"eadem verify MODEL RECORDS --quant q4_0") == 1
    for name in (str(folder), f"{folder.parent.name}/model", "./model"):
        record["stats"]["source"] |= {"hub": name, "commit": "0" * 40}
        done = cli.call("verify", "-", stdin=lines(record), **place | {"cwd": folder.parent.parent})
        assert done.returncode == 2 and b"could not be loaded" in done.stderr
    assert "does not say where" in cli.refusal("verify", "-", stdin=lines(record | {"stats": None}), **place)


def test_a_mismatch_says_what_differs(folder, tmp_path):
    plain = cli.record(folder, *DRAW)
    adapted = cli.record(folder, *DRAW, "--lora", adapters.write(folder, tmp_path / "tuned"))
    trained, edited = (tiny.write_folder("qwen3", tmp_path / name) for name in ("trained", "model"))
    with tiny.edited_weights(trained) as tensors:
        tensors["model.norm.weight"][0] += 1
    tiny.edit_json(edited / "config.json", rms_norm_eps=0.0123)
    for record, model, flags, cause in (
        (plain, folder, ("--quant", "q8_0"), "it had no 'quant', and these have 'quant' q8_0"),
        (plain, trained, (), "the tensors differ; it came from 'model', and these from 'trained'"),
        (plain, edited, (), "but the configuration or the end tokens differ"),
        (adapted, folder, (), "it had the adapter from 'tuned'"),
        (plain | {"stats": None}, trained, (), "check the model and 'quant'"),
    ):
        assert cause in cli.refusal("verify", model, "-", *flags, stdin=lines(record), status=1)


def test_the_source_follows_the_template_and_an_update(folder):
    sources = []
    for template in (None, "{{ messages[0].content }}"):
        with eadem.Engine(folder, chat_template=template, threads=1) as engine:
            sources.append(engine.generate([5], max_tokens=1).record["stats"]["source"])
            engine.update_weights(adapters.merge(folder, {}))
            assert "file" not in engine.generate([5], max_tokens=1).record["stats"]["source"]
    assert sources[0]["template"] != sources[1]["template"] and sources[0]["tensors"] == sources[1]["tensors"]


def rounded(value, change):
    if isinstance(value, list):
        return [rounded(item, change) for item in value]
    return change(value) if isinstance(value, float) else value


@pytest.mark.parametrize(
    "change",
    [
        lambda x: round(x, 4),
        lambda x: round(float(np.float32(x)), 6),
        lambda x: float(f"{x:.5g}"),
        lambda x: round(x, 2),
        lambda x: float(np.float32(round(x, 4))),
        lambda x: float(np.nextafter(round(x, 5), 0)),
    ],
)
def test_rounded_logprobs_are_told_from_wrong_ones(folder, change):
    exact = cli.record(folder, *DRAW)
    record = {name: rounded(value, change) if "logprobs" in name else value for name, value in exact.items()}
    done = cli.call("verify", folder, "-", stdin=lines(record))
    assert done.returncode == 0 and b"logprobs that were rounded" in done.stderr
    record["logprobs"][5] = change(exact["logprobs"][5] - 0.011)
    assert "position 5 differs" in cli.refusal("verify", folder, "-", stdin=lines(record), status=1)


def test_one_short_logprob_or_too_few_digits_is_no_rounding(folder):
    record = cli.record(folder, *DRAW[:-3])
    one = record | {"logprobs": [round(x, 3) if i == 4 else x for i, x in enumerate(record["logprobs"])]}
    assert "position 4 differs" in cli.refusal("verify", folder, "-", stdin=lines(one), status=1)
    short = cli.record(folder, *DRAW[:-3], "-n", 1, "--processed-logprobs", "--temp", 1e6, "--top-k", 2)
    assert cli.call("verify", folder, "-", stdin=lines(short | {"logprobs": [-0.69]})).returncode == 0
    assert cli.call("verify", folder, "-", stdin=lines(short | {"logprobs": [-0.7]})).returncode == 1
    coarse = record | {"logprobs": [round(x) for x in record["logprobs"]]}
    assert "position 0 differs" in cli.refusal("verify", folder, "-", stdin=lines(coarse), status=1)


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [[{}], [{}, {"logit_bias": {"5": 1}}, {"logit_bias": {"9": 2}, "regex": "a+", "min_tokens": 2}]],
)
def test_records_survive_parquet(folder, tmp_path, settings):
    import datasets
    import pandas
    import pyarrow.json
    import pyarrow.parquet

    chat = [{"role": "user", "content": "the cat"}]
    prompts = cli.write_lines(
        tmp_path / "in.jsonl", [{"messages": chat, "answer": 1} | own for own in settings]
    )
    out, stored = tmp_path / "out.jsonl", tmp_path / "out.parquet"
    cli.output("rollout", folder, prompts, "-o", out, *DRAW[2:6], *DRAW[7:], "--samples", 2)
    records = [json.loads(line) for line in out.read_bytes().splitlines()]
    for write in (
        lambda: pandas.DataFrame(records).to_parquet(stored),
        lambda: pyarrow.parquet.write_table(pyarrow.json.read_json(out), stored),
        lambda: datasets.Dataset.from_list(records).to_parquet(stored),
    ):
        write()
        table = pandas.read_parquet(stored)
        with eadem.Engine(folder, threads=1) as engine:
            assert engine.verify(table) == engine.verify(pyarrow.parquet.read_table(stored)) == {}
            assert [list(row) for row in engine.score(table)] == [
                list(np.float32(one["logprobs"])) for one in records
            ]
        table.to_json(tmp_path / "back.jsonl", orient="records", lines=True)
        assert cli.output("verify", folder, tmp_path / "back.jsonl") == f"{len(records)} records hold\n"
        assert "requests differ" not in cli.output("diff", out, tmp_path / "back.jsonl")
    assert b"it is Parquet" in cli.call("verify", folder, stored).stderr

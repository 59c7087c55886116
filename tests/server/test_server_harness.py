"""lm-evaluation-harness and Inspect, unmodified, against the server."""

import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys

import eadem
import numpy as np
import pytest
from support import cli
from support.paths import ROOT, SMOL
from support.served import serve

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not importlib.util.find_spec("lm_eval"), reason="needs lm-eval"),
]

# The first of each list is right.
QUESTIONS = [
    ("What is the capital of France?", ["Paris", "Rome", "a café"]),
    ("What is 12 plus 30?", ["42", "1230", "18"]),
    ("Which planet do we live on?", ["Earth", "Mars", "the Moon"]),
    ("What do bees make?", ["Honey", "Milk", "🍯 and steel"]),
    ("How many days are in a week?", ["7", "365", "twelve"]),
    ("What colour is grass?", ["Green", "Purple", "Noir, bien sûr"]),
    ("In which year did the Second World War end?", ["1945", "1066", "2001"]),
    ("What is frozen water called?", ["Ice", "Steam", "Sand"]),
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_target": "{{choices[0]}}",
        "generation_kwargs": {"until": ["\n", "."], "max_gen_toks": 10, "do_sample": False},
        "metric_list": [{"metric": "exact_match", "regexes_to_ignore": ["^ "]}],
    },
}


def write_tasks(folder):
    """JSON is YAML too."""
    folder.mkdir()
    lines = [json.dumps({"question": question, "choices": choices}) for question, choices in QUESTIONS]
    (folder / "data.jsonl").write_text("\n".join(lines))
    for name, task in TASKS.items():
        data = {
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(folder / "data.jsonl")}},
        }
        text = {"task": name, "test_split": "test", "doc_to_text": "Question: {{question}}\nAnswer:"}
        (folder / f"{name}.yaml").write_text(json.dumps(data | text | task))


def documented(server, concurrent):
    """The arguments of the command in the docs."""
    page = (ROOT / "docs" / "evaluation.md").read_text().replace("\\\n", "")
    command = re.search(r"^    lm_eval (.*)", page, re.MULTILINE)[1]
    assert "http://127.0.0.1:8080/" in command and "num_concurrent=8" in command
    command = command.replace("http://127.0.0.1:8080", server.url).replace("TASK", ",".join(TASKS))
    return shlex.split(command.replace("num_concurrent=8", f"num_concurrent={concurrent}"))


def evaluate(folder, name, *args):
    """The scores, each choice's logprob with whether it is the greedy one, and the texts."""
    out = folder / name
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "cache"), "no_proxy": "*"}
    env["OMP_NUM_THREADS"] = "1"  # torch's threads crawl on a busy machine
    command = [sys.executable, "-m", "lm_eval", *args, "--include_path", folder / "tasks"]
    done = subprocess.run([*command, "--log_samples", "--output_path", out], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-4000:]

    def answers(task):
        lines = next(out.rglob(f"samples_{task}_*")).read_text().splitlines()
        samples = sorted(map(json.loads, lines), key=lambda sample: sample["doc_id"])
        return [answer for sample in samples for answer in sample["filtered_resps"]]

    results = json.loads(next(out.rglob("results_*")).read_text())["results"]
    return results, [(float(logprob), greedy) for logprob, greedy in answers("choose")], answers("write")


def test_the_harness(smol, tmp_path):
    write_tasks(tmp_path / "tasks")
    with serve(smol) as server:
        scores, logprobs, texts = together = evaluate(tmp_path, "8", *documented(server, 8))
        assert evaluate(tmp_path, "1", *documented(server, 1)) == together
        assert evaluate(tmp_path, "batched", *documented(server, 8), "--batch_size", "4") == together
    assert (len(logprobs), len(texts)) == (24, 8) and scores["choose"]["acc,none"] > 0.5

    # Given the model's folder, AutoTokenizer would drop the step of tokenizer.json that splits digits.
    (tmp_path / "tokenizer").mkdir()
    (tmp_path / "tokenizer" / "tokenizer.json").symlink_to(smol / "tokenizer.json")
    config = json.loads((smol / "tokenizer_config.json").read_text())
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (tmp_path / "tokenizer" / "tokenizer_config.json").write_text(json.dumps(config))
    model = f"pretrained={smol},tokenizer={tmp_path / 'tokenizer'},dtype=float32"
    their_scores, their_logprobs, their_texts = evaluate(
        tmp_path, "hf", "--model", "hf", "--model_args", model, "--device", "cpu", "--tasks", ",".join(TASKS)
    )
    furthest = max(
        abs(ours - theirs) for (ours, _), (theirs, _) in zip(logprobs, their_logprobs, strict=True)
    )
    print(scores, texts, f"the furthest logprob is {furthest:.5f} off")
    assert (scores, texts) == (their_scores, their_texts)
    assert [greedy for _, greedy in logprobs] == [greedy for _, greedy in their_logprobs]
    assert furthest < 0.02  # keys and values are F16 here, and F32 there


def assert_verified_in_an_empty_cache(records, tmp_path, count):
    home = tmp_path / "empty"
    done = cli.call("verify", records, "--threads", 2, env=os.environ | {"HF_HOME": str(home)})
    assert (done.returncode, done.stdout) == (0, b"%d records hold\n" % count), done.stderr
    assert f"{SMOL}@".encode() in done.stderr.splitlines()[0] and list(home.rglob("model.safetensors"))


def test_the_harness_leaves_records_and_each_index_is_a_sample(smol, tmp_path):
    write_tasks(tmp_path / "tasks")
    with serve(SMOL, "--quant", "q8_0", "--records", tmp_path / "run.jsonl") as server:
        texts = [
            evaluate(
                tmp_path, str(run), *documented(server, 8), "--gen_kwargs", f"temperature=0.8,index={index}"
            )[2]
            for run, index in enumerate((0, 1, 1))
        ]
    assert texts[0] != texts[1] == texts[2]
    assert_verified_in_an_empty_cache(tmp_path / "run.jsonl", tmp_path, 3 * 32)


def test_inspect_scores_perplexity_and_repeats_its_pass_at_k(smol, tmp_path, monkeypatch):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes, perplexity
    from inspect_ai.solver import generate

    manual = {}
    exec(
        re.search(r"```python\n(from inspect_ai.*?)```", (ROOT / "docs" / "evaluation.md").read_text(), re.S)[
            1
        ],
        manual,
    )
    samples = [Sample(question, target=choices[0]) for question, choices in QUESTIONS[:3]]

    def run(solver, scorer, **options):
        task = inspect_ai.Task(samples, solver=solver, scorer=scorer)
        (log,) = inspect_ai.eval(task, "vllm/any", log_dir=str(tmp_path / "logs"), display="none", **options)
        assert log.status == "success", log.error
        return sorted(log.samples, key=lambda sample: (sample.id, sample.epoch))

    with serve(SMOL, "--records", tmp_path / "run.jsonl") as server:
        monkeypatch.setenv("VLLM_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("VLLM_API_KEY", "none")
        scored = run(generate(), perplexity(), prompt_logprobs=1, max_tokens=1)
        options = {"epochs": inspect_ai.Epochs(3, "pass_at_3"), "max_tokens": 24}
        first, second = (
            [one.output.completion for one in run(manual["sample_of_epoch"](), includes(), **options)]
            for _ in range(2)
        )
    assert first == second and len(set(first)) > 6
    with eadem.Engine(smol) as engine:
        for sample in scored:
            logprobs = engine.chat(sample.input, max_tokens=0, prompt_logprobs=True).record[
                "prompt_logprobs"
            ][1:]
            assert sample.scores["perplexity"].metadata["perplexity"] == pytest.approx(
                np.exp(-np.mean(logprobs))
            )
    assert_verified_in_an_empty_cache(tmp_path / "run.jsonl", tmp_path, 3 + 2 * 9)

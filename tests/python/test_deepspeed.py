"""The rollout engine inside real DeepSpeed."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import eadem
import numpy as np
import pytest
from support import tiny
from support.paths import ROOT

pytestmark = [
    pytest.mark.full,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]


def run_example(*flags):
    environment = os.environ | {"PYTHONPATH": str(Path(eadem.__file__).parents[1]), "DS_ACCELERATOR": "cpu"}
    command = [sys.executable, ROOT / "examples" / "deepspeed_reinforce.py", *map(str, flags)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"seconds"')))


def test_greedy_batches_equal_the_hybrid_engines(tmp_path):
    import torch
    from deepspeed.runtime.rollout import HybridEngineRollout, RolloutRequest, SamplingConfig
    from eadem.deepspeed import EademRollout
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = tiny.write_folder("mistral", tmp_path)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    request = RolloutRequest(
        torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]]), torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]])
    )
    request.prompt_ids[0, :2] = (
        tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    )
    sampling = SamplingConfig(max_new_tokens=8, temperature=0, n_samples_per_prompt=2)
    engine = SimpleNamespace(module=model)
    ours = EademRollout(engine, tokenizer)
    model.generation_config.eos_token_id = [
        tiny.EOS_ID,
        int(ours.generate(request, sampling).input_ids[0, 6]),
    ]
    found, expected = (
        rollout.generate(request, sampling) for rollout in (ours, HybridEngineRollout(engine, tokenizer))
    )
    assert not found.attention_mask[0, -1]
    for name, value in vars(expected).items():
        assert torch.equal(getattr(found, name), value) and getattr(found, name).dtype == value.dtype, name
    ours.shutdown()


@pytest.mark.parametrize("zero", [2, 3])
def test_each_step_samples_from_the_present_weights(tmp_path, zero):
    result = run_example(
        "--model", tiny.write_folder("mistral", tmp_path), "--zero", zero, "--rate", 0.01, "--steps", 3
    )
    assert max(result["logprob_differences"]) < 0.05


def test_the_example_raises_a_real_models_reward(smol):
    result = run_example("--model", smol, "--compare", 1)
    print(result)
    assert max(result["logprob_differences"]) < 0.02 and all(result["seconds"].values())
    assert np.mean(result["rewards"][-2:]) > result["rewards"][0] + 0.05

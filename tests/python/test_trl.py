"""The rollout function inside real TRL, with PyTorch as the oracle."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import eadem
import numpy as np
import pytest
from support import tiny
from support.paths import ROOT
from support.served import serve

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]

TEMPERATURE = 0.7
DIFFERENCE = "sampling/sampling_logp_difference/mean"
CHATS = [[{"role": "user", "content": f"the cat {i}"}] for i in range(8)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder("mistral", tmp_path_factory.mktemp("trl") / "model")


@pytest.fixture
def engine(folder):
    with eadem.Engine(folder, threads=1) as engine:
        yield engine


def load(folder, dtype="float32"):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def make_trainer(folder, out, function, prompts=CHATS, peft=None, **config):
    from datasets import Dataset
    from transformers import PreTrainedTokenizerFast
    from trl import GRPOConfig, GRPOTrainer

    def low_ids(completion_ids, **_):
        return [-float(np.mean(ids)) for ids in completion_ids]

    data = Dataset.from_dict({"prompt": prompts})
    usual = {"max_steps": 3, "num_generations": 4, "max_completion_length": 16, "temperature": TEMPERATURE}
    usual |= {
        "per_device_train_batch_size": 8,
        "learning_rate": 0.01,
        "save_strategy": "no",
        "logging_steps": 1,
    }
    args = GRPOConfig(out, use_cpu=True, bf16=False, report_to="none", disable_tqdm=True, **usual | config)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, padding_side="left")
    return GRPOTrainer(
        load(folder), low_ids, args, data, data, tokenizer, peft_config=peft, rollout_func=function
    )


def torch_logprobs(model, prompt, completion, temperature=TEMPERATURE):
    import torch

    with torch.no_grad():
        logits = model(torch.tensor([prompt + completion]), use_cache=False).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(completion)), completion].tolist()


class Watched:
    """Keeps the rollouts of each call, and counts the pushes."""

    def __init__(self, engine, check=None, **settings):
        from eadem.trl import RolloutFunc

        self.function, self.check, self.calls, self.pushes = RolloutFunc(engine, **settings), check, [], 0
        update = engine.update_weights

        def counted(weights):
            self.pushes += 1
            return update(weights)

        engine.update_weights = counted

    def __call__(self, prompts, trainer):
        out = self.function(prompts, trainer)
        self.calls.append((trainer.model.training, self.function.last))
        if self.check:
            self.check(prompts, trainer, out)
        return out

    def training(self):
        return [rollouts for training, rollouts in self.calls if training]


@pytest.mark.parametrize("kind", ["chats", "text", "lora", "dora"])
def test_each_step_samples_from_the_trainers_present_policy(engine, folder, tmp_path, kind):
    from peft import LoraConfig

    first, drift = load(folder), []

    def check(prompts, trainer, out):
        assert out["prompt_ids"] == trainer._tokenize_prompts(prompts)[0]
        for prompt, ids, logprobs in zip(*out.values(), strict=True):
            assert logprobs == pytest.approx(torch_logprobs(trainer.model, prompt, ids), abs=0.05)
            drift.append(np.abs(np.subtract(logprobs, torch_logprobs(first, prompt, ids))).max())

    watched = Watched(engine, check)
    prompts = [f"the cat {i}" for i in range(8)] if kind == "text" else CHATS
    peft = LoraConfig(r=4, target_modules="all-linear", use_dora=kind == "dora") if "ora" in kind else None
    trainer = make_trainer(folder, tmp_path, watched, prompts, peft)
    trainer.train()
    assert all(0 < step[DIFFERENCE] < 0.005 for step in trainer.state.log_history[:3])
    assert max(drift[:8]) < 0.05 and max(drift[-8:]) > 0.5
    assert watched.pushes == (1 if kind == "lora" else 3)  # of all the weights
    assert len({rollouts[0].record["model"] for rollouts in watched.training()}) == 3
    assert len({(reply.seed, reply.index) for rollouts in watched.training() for reply in rollouts}) == 24
    assert [len({tuple(reply.ids) for reply in group}) for group in watched.training()[0].groups] == [4, 4]
    engine.verify(watched.function.last)


def test_an_adapter_trains_on_a_gguf_base_and_the_log_shows_its_distance(tmp_path):
    from peft import LoraConfig

    folder = tiny.write_folder("wide", tmp_path / "model")
    with eadem.Engine(tiny.write_gguf("wide", tmp_path / "m.gguf", "Q4_0"), threads=1) as engine:
        watched = Watched(engine)
        trainer = make_trainer(folder, tmp_path / "out", watched, peft=LoraConfig(r=4), max_steps=2)
        trainer.train()
    assert watched.pushes == 0 and len({run[0].record["model"] for run in watched.training()}) == 2
    assert trainer.state.log_history[0][DIFFERENCE] > 0.02


def test_completions_keep_their_end_token(engine, folder, tmp_path):
    watched = Watched(engine, logit_bias={tiny.EOS_ID: 100})
    trainer = make_trainer(folder, tmp_path, watched, max_steps=1, generation_kwargs={"min_new_tokens": 3})
    trainer.train()
    assert [reply.ids[3:] for reply in watched.function.last] == [[tiny.EOS_ID]] * 8
    assert trainer.state.log_history[0]["completions/clipped_ratio"] == 0


def test_evaluating_and_resuming_change_no_seed(folder, tmp_path):
    def train(out, resume=None, **config):
        with eadem.Engine(folder, threads=1) as engine:
            watched = Watched(engine)
            make_trainer(folder, tmp_path / out, watched, **config).train(resume)
        return watched

    plain = train("plain", save_strategy="steps", save_steps=1)
    evaluated = train("evaluated", eval_strategy="steps", eval_steps=1, per_device_eval_batch_size=16)
    resumed = train("resumed", str(tmp_path / "plain" / "checkpoint-1"))
    # Evaluating changes the last bits of the weights that TRL trains, so there only the seeds can agree.
    assert [run.seed for run in evaluated.training()] == [run.seed for run in plain.training()]
    assert resumed.training() == plain.training()[1:]
    assert len({rollouts.seed for _, rollouts in evaluated.calls}) == len(evaluated.calls) == 9
    assert evaluated.pushes == 4


def test_seeds_differ_by_rank_and_loaded_weights_are_pushed(engine, folder, tmp_path, monkeypatch):
    from eadem.trl import RolloutFunc

    trainer = make_trainer(folder, tmp_path, None)

    def first_call():
        return RolloutFunc(engine)(CHATS[:1] * 4, trainer)["completion_ids"]

    mine = first_call()
    assert first_call() == mine
    monkeypatch.setattr(type(trainer.accelerator), "process_index", 1)
    assert not any(ids in mine for ids in first_call())

    function, old = RolloutFunc(engine), engine.info.fingerprint
    function(CHATS[:1], trainer)
    trainer.model.load_state_dict({name: 1.5 * t for name, t in trainer.model.state_dict().items()})
    function(CHATS[:1], trainer)
    assert engine.info.fingerprint != old


def test_what_cannot_be_honoured_is_refused(engine, folder, tmp_path):
    from eadem.trl import RolloutFunc

    trainer = make_trainer(folder, tmp_path, None, generation_kwargs={"num_beams": 2})
    with pytest.raises(eadem.ArgumentError, match="generation_kwargs: there is no option 'num_beams'"):
        RolloutFunc(engine)(CHATS, trainer)
    trainer.tools = [len]
    with pytest.raises(eadem.UnsupportedError, match="tool call"):
        RolloutFunc(engine)(CHATS, trainer)


@pytest.mark.parametrize(
    "options",
    [{}, {"use_dora": True}, {"modules_to_save": ["lm_head", "norm"]}, {"target_modules": ["embed_tokens"]}],
    ids=["lora", "dora", "saved", "embedding"],
)
def test_adapters_are_merged_and_the_model_is_untouched(tmp_path, options):
    import torch
    from eadem.trl import merged_state_dict
    from peft import LoraConfig, get_peft_model

    folder = tiny.write_folder("llama-tied", tmp_path / "model")  # whose head an adapter can untie
    engine = eadem.Engine(folder, threads=1)
    torch.manual_seed(1)
    model = get_peft_model(load(folder), LoraConfig(r=4, **{"target_modules": "all-linear"} | options)).eval()
    with torch.no_grad():
        for parameter in filter(lambda p: p.requires_grad, model.parameters()):
            parameter += 0.05 * torch.randn_like(parameter)
    before, ids = copy.deepcopy(model.state_dict()), tiny.sequence("mistral", 40)
    expected = pytest.approx(torch_logprobs(model, ids[:1], ids[1:], 1), abs=0.03)
    assert engine.score([ids[:1]], [ids[1:]])[0] != expected
    engine.update_weights(merged_state_dict(model))
    assert engine.score([ids[:1]], [ids[1:]])[0] == expected
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_of_pytorch_are_taken_everywhere(engine, folder, tmp_path, dtype):
    import torch

    model = load(folder, dtype)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 1.1
    model.save_pretrained(tmp_path)
    with eadem.Engine(folder, threads=1) as other:
        assert engine.update_weights(dict(model.named_parameters())) == other.update_weights(tmp_path)
    with pytest.raises(eadem.ArgumentError, match="'weight' cannot be read"):
        engine.update_weights({"weight": torch.ones(2, device="meta")})

    ids, mask = torch.tensor([[0, 5], [6, 7]]), torch.tensor([[0, 1], [1, 1]])
    assert engine.rollout(ids, mask=mask, seed=1, max_tokens=4) == engine.rollout(
        [[5], [6, 7]], seed=1, max_tokens=4
    )
    head, logits = eadem.Head(3, threads=1), torch.tensor([[1, 3, 2]] * 2, dtype=getattr(torch, dtype))
    head.adjust(logits, ids, logit_bias={1: -2})
    assert logits.tolist() == [[1, 1, 2]] * 2
    assert head.from_logits(logits, ids, temperature=0).ids.tolist() == [2, 2]


def test_the_example_raises_a_real_models_reward(smol):
    environment = os.environ | {"PYTHONPATH": str(Path(eadem.__file__).parents[1])}
    command = [sys.executable, ROOT / "examples" / "grpo.py", "--model", smol]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stderr
    rewards = json.loads(done.stdout.splitlines()[-1])["rewards"]
    print(rewards)
    assert np.mean(rewards[-6:]) > np.mean(rewards[:3]) + 0.25


# ---- The asynchronous trainer's side of HTTP. Its own steps need a GPU. ----


def odd_ids(completion_ids, **_):
    return [float(sum(ids) % 7) for ids in completion_ids]


@pytest.mark.parametrize("filters", [{}, {"top_k": 20, "top_p": 0.95}], ids=["completions", "generate"])
def test_trls_worker_samples_loads_an_adapter_and_samples_again(folder, tmp_path, filters):
    import torch
    from accelerate import Accelerator
    from datasets import Dataset
    from peft import LoraConfig, get_peft_model
    from transformers import PreTrainedTokenizerFast
    from trl import AsyncGRPOConfig
    from trl.generation.async_vllm_client import AsyncVLLMClient
    from trl.trainer.async_grpo_trainer import AsyncRolloutWorker, save_lora_adapter, select_adapter_sync

    model = get_peft_model(load(folder), LoraConfig(r=4, target_modules="all-linear"))

    def publish(client, version):
        client.pause()
        save_lora_adapter(model, Accelerator(cpu=True), "default", str(tmp_path / str(version)))
        client.load_lora_adapter(f"policy-v{version}", str(tmp_path / str(version)))
        client.resume()

    def distance(sample):
        """From the present policy, within the set that the filters kept."""
        drawn = torch.tensor(sample.completion_mask[1:], dtype=torch.bool)
        ids = torch.tensor(sample.input_ids)
        with torch.no_grad():
            logits = model(ids[None]).logits[0, :-1][drawn, : len(tiny.TOKENS)] / TEMPERATURE
        if filters:
            kept = torch.tensor(sample.sampling_mask).split(
                [count for count in sample.sampling_mask_counts if count]
            )
            logits = logits + torch.stack(
                [torch.full_like(logits[0], -torch.inf).index_fill(0, row.long(), 0) for row in kept]
            )
        theirs = logits.log_softmax(-1).gather(1, ids[1:][drawn, None])[:, 0]
        return (theirs - torch.tensor(sample.old_log_probs[1:])[drawn]).abs().mean().item()

    def next_sample(worker):
        """The buffer also holds the number of each group that the worker has dropped."""
        while isinstance(item := worker.rollout_buffer.get(timeout=120), int):
            pass
        return item

    with serve(folder, "--trainer-dir", tmp_path, "--processed-logprobs", "--return-sampling-mask") as server:
        sampling = {"temperature": TEMPERATURE, "num_generations": 4, "max_completion_length": 12} | filters
        config = AsyncGRPOConfig(
            str(tmp_path / "out"),
            use_cpu=True,
            bf16=False,
            report_to="none",
            vllm_server_base_url=server.url,
            **sampling,
        )
        Accelerator(cpu=True)  # whose state TRL's logging needs
        client = AsyncVLLMClient(server.url)
        client.wait_for_server_ready()
        assert select_adapter_sync(client.get_server_info(), model, config) and client.get_max_model_len() > 0
        publish(client, 0)
        worker = AsyncRolloutWorker(
            config,
            model_name=str(folder),
            lora_name="policy",
            dataset=Dataset.from_dict({"prompt": CHATS}),
            reward_funcs=[odd_ids],
            processing_class=PreTrainedTokenizerFast.from_pretrained(folder),
            eos_token_ids=[tiny.EOS_ID],
        )
        worker.start()
        try:
            before = next_sample(worker)
            assert distance(before) < 0.01
            for name, parameter in model.named_parameters():
                if "lora_B" in name:
                    parameter.data.normal_(0, 0.2)
            publish(client, 1)
            worker.update_model_version(1)
            while (after := next_sample(worker)).model_version < 1:
                pass
        finally:
            worker.stop()
        client.unload_lora_adapter("policy-v0")
        assert [one["id"] for one in server.json("/v1/models")["data"]] == ["model", "policy-v1"]
    assert distance(after) < 0.01 and distance(before) > 0.1

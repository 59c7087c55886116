"""REINFORCE under DeepSpeed on a CPU, with Eadem in the place of HybridEngineRollout.

The reward is the share of a reply's tokens that hold a digit. The last line is JSON. It needs `deepspeed`.

    python examples/deepspeed_reinforce.py --compare 3
"""

import argparse
import json
import os
import socket
import statistics
import time
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.rollout import HybridEngineRollout, RolloutBatch, RolloutRequest, SamplingConfig
from eadem.deepspeed import EademRollout
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTIONS = ["How far away is the Moon?", "Tell me how old the oldest tree is."]
SAMPLING = SamplingConfig(max_new_tokens=24, n_samples_per_prompt=8)


def start_deepspeed(model: Any, zero: int, rate: float) -> Any:
    """As a launcher would, for one process."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    for name, value in {
        "RANK": 0,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": 1,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
    }.items():
        os.environ.setdefault(name, str(value))
    config = {
        "train_micro_batch_size_per_gpu": len(QUESTIONS) * SAMPLING.n_samples_per_prompt,
        "zero_optimization": {"stage": zero},
    }
    return deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters(), rate), config=config
    )[0]


def reply_logprobs(engine: Any, batch: RolloutBatch) -> Any:
    start, ids, mask = int(batch.response_start_idx[0]), batch.input_ids, batch.attention_mask
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    logits = engine(input_ids=ids, attention_mask=mask, position_ids=positions, use_cache=False).logits[
        :, start - 1 : -1
    ]
    return logits.log_softmax(-1).gather(2, ids[:, start:, None])[..., 0] * mask[:, start:]


def train(engine: Any, rollout: EademRollout, request: RolloutRequest, steps: int) -> dict[str, list[float]]:
    history: dict[str, list[float]] = {"rewards": [], "logprob_differences": []}
    for step in range(steps):
        batch = rollout.generate(request, SAMPLING)
        assert rollout.last is not None
        texts = [rollout.tokenizer.convert_ids_to_tokens(reply.ids) for reply in rollout.last]
        rewards = torch.tensor(
            [statistics.mean(float(any(map(str.isdigit, token or ""))) for token in text) for text in texts]
        )
        groups = rewards.view(len(QUESTIONS), -1)
        advantages = (
            (groups - groups.mean(1, keepdim=True)) / (groups.std(1, keepdim=True) + 1e-4)
        ).flatten()
        logprobs = reply_logprobs(engine, batch)
        engine.backward(-(advantages * logprobs.mean(1)).mean())
        engine.step()
        rollout.sync_weights(step)

        arrays = rollout.last.arrays()
        drawn = torch.from_numpy(arrays.logprobs[:, arrays.response_start :])
        history["rewards"].append(rewards.mean().item())
        history["logprob_differences"].append((drawn - logprobs).abs().max().item())
    return history


def time_in_turns(rollouts: dict[str, Any], request: RolloutRequest, turns: int) -> dict[str, list[float]]:
    """Each turn includes a push of all the weights."""
    seconds: dict[str, list[float]] = {name: [] for name in rollouts}
    for turn in range(turns):
        for name, rollout in rollouts.items():
            start = time.perf_counter()
            rollout.sync_weights(turn)
            rollout.generate(request, SAMPLING)
            seconds[name].append(round(time.perf_counter() - start, 2))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rate", type=float, default=2e-5, help="the learning rate")
    parser.add_argument("--zero", type=int, default=0, help="ZeRO's stage")
    parser.add_argument(
        "--compare", type=int, default=0, metavar="TURNS", help="first time DeepSpeed's own rollout too"
    )
    args = parser.parse_args()

    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    engine = start_deepspeed(
        AutoModelForCausalLM.from_pretrained(args.model, dtype="float32"), args.zero, args.rate
    )
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    request = RolloutRequest(prompts["input_ids"], prompts["attention_mask"])

    rollout = EademRollout(engine, tokenizer)
    both = {"deepspeed": HybridEngineRollout(engine, tokenizer), "eadem": rollout}
    seconds = time_in_turns(both, request, args.compare)
    print(json.dumps({"seconds": seconds} | train(engine, rollout, request, args.steps)))
    rollout.shutdown()


if __name__ == "__main__":
    main()

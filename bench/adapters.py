"""Times a batch whose streams each have their own LoRA adapter, in turns with the same batch on the base.

    PYTHONPATH=build/python:tests python bench/adapters.py HuggingFaceTB/SmolLM2-135M-Instruct --quant q8_0

The adapters are random, and cover every projection unless --targets says otherwise. Each stream's
reply is also
checked against its run alone.
"""

import argparse
import statistics
import time
from typing import Any

import eadem
from programs import BenchError, at_least, run_main
from support import adapters


def timed(engine: eadem.Engine, prompts: list[dict[str, Any]], tokens: int) -> tuple[float, eadem.Rollouts]:
    start = time.perf_counter()
    replies = engine.rollout(prompts, seed=1, max_tokens=tokens, ignore_eos=True, logprobs=False)
    return time.perf_counter() - start, replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("--quant", choices=("q8_0", "q4_0"))
    parser.add_argument("--rank", type=at_least(1), default=16, help="(%(default)s)")
    parser.add_argument("--targets", default="", help="a pattern of modules, such as 'q_proj|v_proj'")
    parser.add_argument("--streams", type=at_least(1), default=8, help="(%(default)s)")
    parser.add_argument("--prompt", type=at_least(1), default=1, help="tokens in each prompt (%(default)s)")
    parser.add_argument("--tokens", type=at_least(1), default=64, help="in each reply (%(default)s)")
    parser.add_argument("--rounds", type=at_least(1), default=7, help="(%(default)s)")
    args = parser.parse_args()

    with eadem.Engine(args.model, quant=args.quant, draft="off") as engine:
        for i in range(args.streams):
            state = adapters.state_dict(engine.info.path, i, args.rank, args.targets, 0.03)
            engine.load_lora(str(i), state, adapters.config(state))
        ratios, rates = [], []
        for turn in range(args.rounds + 1):
            plain = [
                {"prompt_ids": [100 + i] * args.prompt, "seed": i, "cache_salt": str(turn)}
                for i in range(args.streams)
            ]
            adapted = [prompt | {"lora": str(i)} for i, prompt in enumerate(plain)]
            base_seconds, _ = timed(engine, plain, args.tokens)
            seconds, replies = timed(engine, adapted, args.tokens)
            ratios.append(base_seconds / seconds)
            rates.append(args.streams * args.tokens / base_seconds)
        if any(
            timed(engine, [one], args.tokens)[1][0] != reply
            for one, reply in zip(adapted, replies, strict=True)
        ):
            raise BenchError("a reply differs from its run alone")
    ratios = ratios[1:]  # the first turn warms up
    share = f"{statistics.median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})"
    print(f"base {statistics.median(rates):.0f} tokens/s; with adapters {share} of that")


if __name__ == "__main__":
    run_main(main)

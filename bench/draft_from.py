"""Times a rollout from a slightly trained checkpoint, with and without the first model's replies as drafts.

    PYTHONPATH=build/python python bench/draft_from.py HuggingFaceTB/SmolLM2-135M-Instruct

The checkpoint is the model after a few steps of Adam on the tests' prose. One stream runs at a time.
Needs torch.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from programs import BUILD, BenchError, at_least, run, run_main

PROSE = Path(__file__).resolve().parents[1] / "tests" / "data" / "opticks.txt"
TOPICS = ["rainbows", "tides", "bread", "chess", "volcanoes", "bicycles", "bees", "maps"]


def train(name: str, out: Path, steps: int, rate: float) -> None:
    """Both checkpoints are float32, which keeps so small a change."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
        AutoTokenizer.from_pretrained(name),
    )
    ids = tokenizer(PROSE.read_text("utf-8"), return_tensors="pt").input_ids
    optimiser = torch.optim.Adam(model.parameters(), rate)
    for folder, count in (("old", 0), ("new", steps)):
        for step in range(count):
            batch = ids[:, 256 * step : 256 * (step + 1)]
            model(batch, labels=batch).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        model.save_pretrained(out / folder)
        tokenizer.save_pretrained(out / folder)


def roll_out(folder: Path, model: str, *flags: str | Path) -> tuple[float, list[dict[str, Any]]]:
    """The time includes loading."""
    start = time.perf_counter()
    out = folder / f"{model}.jsonl"
    run(
        [
            BUILD / "eadem",
            "rollout",
            folder / model,
            folder / "prompts.jsonl",
            "-o",
            out,
            "--overwrite",
            *flags,
        ]
    )
    return time.perf_counter() - start, [
        json.loads(line) | {"stats": None} for line in out.read_bytes().splitlines()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("--steps", type=at_least(1), default=1, help="of training, up to 10 (%(default)s)")
    parser.add_argument("--rate", type=float, default=1e-6, help="the learning rate (%(default)s)")
    parser.add_argument("--temp", default="0", help="(%(default)s)")
    parser.add_argument("--tokens", default="96", help="the most in a reply (%(default)s)")
    parser.add_argument("--rounds", type=at_least(1), default=3, help="(%(default)s)")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        train(args.model, folder, args.steps, args.rate)
        (folder / "prompts.jsonl").write_text(
            "".join(json.dumps({"prompt": f"Tell me about {topic}."}) + "\n" for topic in TOPICS)
        )
        flags = ("--chat", "--seed", "1", "--parallel", "1", "-n", args.tokens, "--temp", args.temp)
        old, ratios = roll_out(folder, "old", *flags)[1], []
        for _ in range(args.rounds):
            plain_seconds, plain = roll_out(folder, "new", *flags)
            seconds, drafted = roll_out(folder, "new", *flags, "--draft-from", folder / "old.jsonl")
            if drafted != plain:
                raise BenchError("the drafts changed a record")
            ratios.append(plain_seconds / seconds)
    unchanged = sum(a["ids"] == b["ids"] for a, b in zip(old, plain, strict=True))
    speed = f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
    print(f"{unchanged} of {len(old)} replies are unchanged; {speed}")


if __name__ == "__main__":
    run_main(main)

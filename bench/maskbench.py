"""Scores the schema compiler on MaskBench, and times its masks.

    git clone https://github.com/guidance-ai/jsonschemabench
    python bench/maskbench.py jsonschemabench/maskbench/data TOKENIZER_FOLDER

As in MaskBench, an instance is written by json.dumps, in its own key order, and is fed token by token. A
schema passes if it compiles, every valid instance is accepted, and every invalid one has a token that is
refused. Unlike MaskBench, this also asks that a valid instance can end. A token's time is the processor's,
for its mask and for taking it. Each schema is a strict response format, unless --lenient is given.
"""

import argparse
import collections
import json
import math
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from programs import BUILD, BenchError, at_least, run_main

PASSED, REFUSED = "passed", "schema refused"
VALID_REFUSED, INVALID_ACCEPTED = "valid instance refused", "invalid instance accepted"


@dataclass
class Score:
    """Times are in microseconds."""

    names: dict[str, list[str]] = field(default_factory=lambda: collections.defaultdict(list))  # by verdict
    compiles: list[float] = field(default_factory=list)
    masks: list[float] = field(default_factory=list)


def judge(tests: list[dict[str, Any]], answer: dict[str, Any]) -> tuple[str, str]:
    """The verdict, and its cause."""
    if "error" in answer:
        return REFUSED, answer["error"]
    outcomes = list(enumerate(zip(tests, answer["outcomes"], strict=True)))
    accepted = [at for at, (test, outcome) in outcomes if not test["valid"] and outcome != "refused"]
    refused = [at for at, (test, outcome) in outcomes if test["valid"] and outcome != "accepted"]
    verdict = INVALID_ACCEPTED if accepted else VALID_REFUSED if refused else PASSED
    return verdict, f"tests {accepted or refused} {answer['unenforced']}"


def measure(command: list[Any], files: list[Path]) -> Score:
    score = Score()
    try:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
    except OSError as error:
        raise BenchError(
            f"cannot run {command[0]}: {error.strerror}; build it or correct its path"
        ) from error
    assert process.stdin and process.stdout
    with process:
        for path in files:
            case = json.loads(path.read_bytes())
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in case["tests"]]
            print(json.dumps([json.dumps(case["schema"]), *texts]), file=process.stdin, flush=True)
            line = process.stdout.readline()
            if not line:
                raise BenchError(f"{command[0]} failed on {path}")
            answer = json.loads(line)
            verdict, cause = judge(case["tests"], answer)
            score.names[verdict].append(f"{path.name}: {cause}")
            score.compiles += [answer["compile"]] if "compile" in answer else []
            score.masks += answer.get("masks", [])
    return score


def percentiles(times: list[float]) -> str:
    ranked = sorted(times)
    cells = [f"{ranked[math.ceil(share * len(ranked)) - 1]:,.0f}" for share in (0.5, 0.9, 0.99, 0.999, 1)]
    return " | ".join([f"{len(ranked):,}", *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="MaskBench's folder of cases")
    parser.add_argument("tokenizer", type=Path, help="a model's folder, of which only the tokenizer is read")
    parser.add_argument("--lenient", action="store_true", help='compile as with "strict": false')
    parser.add_argument("--no-masks", action="store_true", help="only score, which is quicker")
    parser.add_argument("--every", type=at_least(1), default=1, help="take only each so many-th case")
    parser.add_argument("--failures", action="store_true", help="list each schema that does not pass")
    parser.add_argument("--build", type=Path, default=BUILD, help="Eadem's build folder")
    args = parser.parse_args()

    files = sorted(args.data.glob("*.json"))[:: args.every]
    if not files:
        raise BenchError(f"{args.data} has no .json files")
    modes = ["lenient" if args.lenient else "strict", "none" if args.no_masks else "masks"]
    score = measure([args.build / "bench" / "maskbench", args.tokenizer, *modes], files)
    for verdict in (REFUSED, VALID_REFUSED, INVALID_ACCEPTED) if args.failures else ():
        print("".join(f"{verdict}: {name}\n" for name in score.names[verdict]), end="")
    print("| Schemas | Count | Share |\n|---|--:|--:|")
    for verdict in (PASSED, REFUSED, VALID_REFUSED, INVALID_ACCEPTED):
        count = len(score.names[verdict])
        print(f"| {verdict} | {count:,} | {count / len(files):.1%} |")
    print("\n| µs | Count | Median | 90th | 99th | 99.9th | Most |\n|---|" + "--:|" * 6)
    for name, times in (("compiling", score.compiles), ("masks", score.masks)):
        if times:
            print(f"| {name} | {percentiles(times)} |")


if __name__ == "__main__":
    run_main(main)

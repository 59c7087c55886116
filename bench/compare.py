"""Times Eadem and its peers in turns on one GGUF, and prints how many times as fast Eadem is.

    python bench/compare.py model.gguf --threads 2 --peer 'ik=/path/to/llama-bench -rtr 1'

A peer is the llama-bench of llama.cpp or of ik_llama.cpp, with any flags. With --streams it is a
llama-batched-bench instead, and with --depth ik_llama.cpp's is llama-sweep-bench. llama-cpp-python joins in
if it is installed, and openvino_peer.py stands in for a llama-bench.

Ratios are taken within a round and the order reverses every round, so that a machine
whose speed drifts treats all alike. Eadem's head is not screened, unless --screen adds a run in which it is.
"""

import argparse
import importlib.util
import json
import shlex
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from peers import Figures, Work, measure_program, measure_python_peer, run_json
from programs import BUILD, BenchError, at_least, existing_file, run_main

US, SCREENED, MACHINE, PYTHON_PEER = "eadem", "eadem, screened", "machine", "llama-cpp-python"
PHASES = ("prefill", "decode")

Round = dict[str, Figures]


def measure_eadem(build: Path, work: Work, screen: str) -> Figures:
    sizes = ["--prefill", work.prefill, "--decode", work.decode, "--depth", work.depth]
    manner = [
        "--streams",
        work.streams,
        "--screen",
        screen,
        "--threads",
        work.threads,
        "--repeat",
        1,
        "--json",
    ]
    return dict(run_json([build / "eadem", "bench", work.model, *sizes, *manner]))


def measure_machine(build: Path, work: Work) -> Figures:
    return dict(run_json([build / "bench" / "machine", "--threads", work.threads]))


def run_rounds(contenders: dict[str, Callable[[], Figures]], count: int) -> list[Round]:
    rounds = []
    for index in range(count):
        print(f"round {index + 1} of {count}", file=sys.stderr)
        order = reversed(contenders) if index % 2 else contenders
        rounds.append({name: contenders[name]() for name in order})
    return rounds


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def summarise(work: Work, rounds: list[Round]) -> dict[str, Any]:
    digests = {each[name]["digest"] for each in rounds for name in (US, SCREENED) if name in each}
    if len(digests) > 1:
        raise BenchError(
            f"Eadem's digest changed between rounds ({', '.join(sorted(digests))}); report this bug"
        )

    def over_rounds(name: str, key: str) -> dict[str, float]:
        return spread([each[name][key] for each in rounds])

    engines: dict[str, dict[str, Any]] = {name: {} for name in rounds[0] if name != MACHINE}
    for name, summary in engines.items():
        for phase in PHASES:
            key = f"{phase}_tps"
            if rounds[0][name].get(key):
                summary[key] = over_rounds(name, key)
                if name != US:
                    summary[f"{phase}_ratio"] = spread([each[US][key] / each[name][key] for each in rounds])
    for phase, key in ("prefill", "prefill_gmacs"), ("decode", "decode_gbps"):
        if getattr(work, phase):
            engines[US][key] = over_rounds(US, key)
    return asdict(work) | {
        "isa": rounds[0][US]["isa"],
        "digest": digests.pop(),
        "engines": engines,
        "machine": {key: over_rounds(MACHINE, key) for key in ("read_gbps", "int8_gmacs", "f32_gmacs")},
        "rounds": rounds,
    }


def cell(figures: Figures, key: str, digits: int = 1) -> str:
    if key not in figures:
        return "-"
    return "{median:.{0}f} ({min:.{0}f}-{max:.{0}f})".format(digits, **figures[key])


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def print_report(report: dict[str, Any]) -> None:
    print(
        "{model}: prefill {prefill}, decode {decode} x {streams}, depth {depth}, {threads} threads".format(
            **report
        )
    )
    print(f"median (range) of {len(report['rounds'])} rounds; {report['isa']}; digest {report['digest']}\n")
    rows = [["", "prefill tokens/s", "eadem / peer", "decode tokens/s", "eadem / peer"]]
    for name, figures in report["engines"].items():
        pairs = [(cell(figures, f"{phase}_tps"), cell(figures, f"{phase}_ratio", 2)) for phase in PHASES]
        rows.append([name, *pairs[0], *pairs[1]])
    print_table(rows)
    ours, machine = report["engines"][US], report["machine"]
    print(
        f"\nread GB/s:       eadem's decode {cell(ours, 'decode_gbps')}; machine {cell(machine, 'read_gbps')}"
    )
    print(
        f"multiply GMAC/s: eadem's prefill {cell(ours, 'prefill_gmacs')}; "
        f"machine int8 {cell(machine, 'int8_gmacs')}, f32 {cell(machine, 'f32_gmacs')}"
    )


def peer(text: str) -> tuple[str, list[str]]:
    name, _, command = text.partition("=")
    if not name or not command.strip():
        raise argparse.ArgumentTypeError("write it as 'NAME=/path/to/program FLAGS'")
    return name, shlex.split(command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=existing_file, help="a GGUF file")
    parser.add_argument(
        "--peer", type=peer, action="append", default=[], metavar="NAME=COMMAND", help="repeats"
    )
    parser.add_argument("--no-python-peer", action="store_true", help=f"leave out {PYTHON_PEER}")
    parser.add_argument("--prefill", type=at_least(0), default=512, help="tokens; 0 skips it (%(default)s)")
    parser.add_argument("--decode", type=at_least(0), default=64, help="tokens; 0 skips it (%(default)s)")
    parser.add_argument(
        "--depth", type=at_least(0), default=0, help="tokens already in context (%(default)s)"
    )
    parser.add_argument("--streams", type=at_least(1), default=1, help="that decode together (%(default)s)")
    parser.add_argument("--screen", action="store_true", help="also decode with the screen on")
    parser.add_argument("--threads", type=at_least(1), default=2, help="for every engine (%(default)s)")
    parser.add_argument("--rounds", type=at_least(1), default=5, help="runs of each engine (%(default)s)")
    parser.add_argument("--build", type=Path, default=BUILD, help="Eadem's build folder")
    parser.add_argument("--json", action="store_true", help="print the summary and every round as JSON")
    args = parser.parse_args()
    if not args.prefill and not args.decode:
        parser.error("--prefill and --decode are both 0, which leaves nothing to time")

    work = Work(str(args.model), args.prefill, args.decode, args.depth, args.threads, args.streams)
    contenders: dict[str, Callable[[], Figures]] = {
        MACHINE: partial(measure_machine, args.build, work),
        US: partial(measure_eadem, args.build, work, "off"),
    }
    if args.screen and args.decode:
        contenders[SCREENED] = partial(measure_eadem, args.build, replace(work, prefill=0), "on")
    for name, command in args.peer:
        if name in contenders or name == PYTHON_PEER:
            parser.error(f"the name {name} is taken; give that peer another")
        contenders[name] = partial(measure_program, command, work)
    if not args.no_python_peer and importlib.util.find_spec("llama_cpp"):
        contenders[PYTHON_PEER] = partial(measure_python_peer, work)

    report = summarise(work, run_rounds(contenders, args.rounds))
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        print_report(report)


if __name__ == "__main__":
    run_main(main)

"""Times a model on two one-thread ranks against one one-thread process, in turns.

    python bench/split.py model.gguf [--mpirun 'mpirun --bind-to none']

One process on two threads runs too, to show what the second core is worth.
It also gives the bytes that cross each link, each rank's peak memory, and what idle ranks use of a core.
"""

import argparse
import os
import shlex
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from compare import cell, print_table, run_rounds, spread
from peers import Figures, run_json
from programs import BUILD, BenchError, at_least, run_main

MB = 1e6
NOTE_PID = ["sh", "-c", 'echo $$ > "$0"; exec "$@"']


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def watch_server(launcher: list[str], ranks: int, program: Path, model: str) -> list[tuple[int, float]]:
    """For each rank of a server that has loaded the model: peak memory, and its share of a core."""
    with tempfile.TemporaryDirectory() as folder:
        notes = [Path(folder, str(rank)) for rank in range(ranks)]
        command = list(launcher)
        for rank, note in enumerate(notes):
            command += [*[":"][:rank], *(["-n", "1"] if launcher else []), *NOTE_PID, str(note), str(program)]
            command += ["serve", model, "--port", "0", "--threads", "1"]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as server:
            assert server.stderr
            if not any("serving" in line for line in server.stderr):
                raise BenchError(f"{shlex.join(command)} did not start")
            pids = [int(note.read_text()) for note in notes]
            time.sleep(1)
            before = [processor_seconds(pid) for pid in pids]
            time.sleep(5)
            found = [
                (peak_bytes(p), (processor_seconds(p) - t) / 5) for p, t in zip(pids, before, strict=True)
            ]
            server.terminate()
            server.communicate()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--mpirun", type=shlex.split, default="mpirun --bind-to none", help="(%(default)s)")
    parser.add_argument("--prefill", type=at_least(1), default=1024, help="tokens (%(default)s)")
    parser.add_argument("--rounds", type=at_least(1), default=5, help="(%(default)s)")
    parser.add_argument("--build", type=Path, default=BUILD, help="Eadem's build folder")
    args = parser.parse_args()
    eadem, eadem_mpi = args.build / "eadem", args.build / "eadem-mpi"
    info = run_json([eadem, "info", args.model, "--json"])

    def measure(start: list[object], threads: int, sizes: list[object]) -> Figures:
        manner = ["--threads", threads, "--repeat", 1, "--json"]
        return dict(run_json([*start, "bench", args.model, *sizes, *manner]))

    sides = {
        "one": partial(measure, [eadem], 1),
        "ranks": partial(measure, [*args.mpirun, "-n", 2, eadem_mpi], 1),
        "threads": partial(measure, [eadem], 2),
    }
    works: list[tuple[str, str, list[object]]] = [
        (f"prefill {args.prefill}", "prefill_tps", ["--prefill", args.prefill, "--decode", 0]),
        ("decode", "decode_tps", ["--prefill", 0, "--decode", 32]),
        ("decode, 32 streams", "decode_tps", ["--prefill", 0, "--decode", 8, "--streams", 32]),
    ]
    rows = [["", "tokens/s", "two ranks, x", "two threads, x", "bytes a token to rank 1", "to rank 0"]]
    for name, key, sizes in works:
        rounds = run_rounds({side: partial(run, sizes) for side, run in sides.items()}, args.rounds)
        if len({side["digest"] for each in rounds for side in each.values()}) > 1:
            raise BenchError("the split gave other tokens; report this bug")
        figures = {side: spread([each[side][key] / each["one"][key] for each in rounds]) for side in sides}
        figures["one"] = spread([each["one"][key] for each in rounds])
        ratios = [cell(figures, side, 2) for side in ("ranks", "threads")]
        links = [str(rounds[-1]["ranks"][way]) for way in ("sent_bytes", "received_bytes")]
        rows.append([name, cell(figures, "one"), *ratios, *links])
    print_table(rows)
    logits, weights = 4 * info["vocabulary"], info["weight_bytes"]
    print(f"\na row of logits has {logits} bytes, and the weights {weights / MB:.0f} MB")
    found = watch_server([], 1, eadem, args.model) + watch_server(args.mpirun, 2, eadem_mpi, args.model)
    for name, (peak, share) in zip(["one process", "rank 0", "rank 1"], found, strict=True):
        print(f"{name}: {peak / MB:.0f} MB once loaded, and {share:.1%} of a core when idle")


if __name__ == "__main__":
    run_main(main)

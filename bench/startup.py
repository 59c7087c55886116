"""Measures the time from starting `eadem run` to its first token, and its peak memory.

    python bench/startup.py model.gguf [--quant q8_0] [--threads 2]

Memory is set against the weights as loaded plus the cache in use. A first run, which is not counted, brings
the files into the system's cache. Options that are not listed here go to eadem.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

from programs import BUILD, BenchError, at_least, run, run_main

MB = 1e6


def measure(command: list[str]) -> tuple[float, int]:
    """Seconds to the first line of output, and peak resident bytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        process.stdout.readline()
        seconds = time.perf_counter() - start
        process.stdout.read()
        errors = process.stderr.read().decode(errors="replace")
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise BenchError(f"{command[0]} failed with status {process.returncode}: {errors.strip()}")
    return seconds, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("model")
    parser.add_argument("--prefill", type=at_least(1), default=16, help="prompt tokens (%(default)s)")
    parser.add_argument("--decode", type=at_least(1), default=16, help="reply tokens (%(default)s)")
    parser.add_argument("--repeat", type=at_least(1), default=5, help="timed runs (%(default)s)")
    parser.add_argument("--build", type=Path, default=BUILD, help="Eadem's build folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args, flags = parser.parse_known_args()

    eadem = str(args.build / "eadem")
    info = json.loads(run([eadem, "info", args.model, "--json", *flags]))
    prompt = json.dumps([i % info["vocabulary"] for i in range(args.prefill)], separators=(",", ":"))
    request = ["--prompt-ids", prompt, "-n", str(args.decode), "--temp", "0", "--ignore-eos", "--logprobs"]
    runs = [measure([eadem, "run", args.model, *request, *flags]) for _ in range(args.repeat + 1)][1:]

    times, peak = [seconds for seconds, _ in runs], max(size for _, size in runs)
    weights, cache = info["weight_bytes"], (args.prefill + args.decode) * info["cache_bytes_per_token"]
    if args.json:
        sizes = {"peak_bytes": peak, "weight_bytes": weights, "cache_bytes": cache}
        print(json.dumps({"first_token_seconds": statistics.median(times)} | sizes))
        return
    print(f"first token  {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
    print(
        f"peak memory  {peak / MB:.0f} MB = weights {weights / MB:.0f} + cache in use {cache / MB:.0f}"
        f" + other {(peak - weights - cache) / MB:.0f}"
    )


if __name__ == "__main__":
    run_main(main)

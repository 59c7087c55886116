"""Runs each kind of job at its usual size and at ten times that, and compares CPU time and peak memory.

    PYTHONPATH=tests python bench/scaling.py [--only WORD] [--rounds 3]

The models are so small that arithmetic hides none of the engine's own costs, and the one that runs has a
sliding window, so that attention is linear too. Everything runs on one thread.
Times leave out that of a run with one token, which is the start, and each is the least of its rounds.
"""

import argparse
import http.client
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from make_model import Shape, write_model
from programs import BUILD, BenchError, at_least, run, run_main
from support import tiny

SHAPE = Shape("llama", "qwen2", 32768, 32, 32, 1, 1, 1, 32, 1024, 1e4, 1e-5)
ENGINE = ["--threads", "1", "--cache-mb", "16"]
ENDLESS = {"ignore_eos": True, "seed": 1}

# A child's peak memory starts from its parent's, so a bare interpreter stands in between.
LAUNCHER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def prose(size: int, seed: int = 0) -> str:
    dice = random.Random(seed)
    return "".join(dice.choices("etaoinshrdlu  ", k=size))


def post(port: int, path: str, body: object) -> int:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        response = connection.getresponse()
        response.read()
        return response.status
    finally:
        connection.close()


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid names a process's clock


class Jobs:
    """Each job takes a size and returns its cost."""

    def __init__(self, eadem: Path, folder: Path) -> None:
        self.eadem, self.folder, self.model = (
            eadem,
            folder,
            tiny.write_folder("mistral-window", folder / "tiny"),
        )
        tiny.edit_json(self.model / "config.json", max_position_embeddings=1 << 16)
        self.start = 0.0
        self.start = min(self.reply(1).seconds for _ in range(3))

    def command(self, name: str, *args: object, model: Path | None = None) -> Cost:
        flags = ENGINE[:2] if name == "tokenize" else ENGINE
        words = [self.eadem, name, model or self.model, *flags, *args]
        seconds, kibibytes = run([sys.executable, "-ISc", LAUNCHER, *words]).split()
        return Cost(float(seconds) - self.start, int(kibibytes) * 1024 / 1e6)

    def served(self, path: str, bodies: Sequence[object]) -> Cost:
        """Of a fresh server that is sent all the bodies at once."""
        command = [str(word) for word in (self.eadem, "serve", self.model, "--port", 0, *ENGINE)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                port = int(server.stdout.readline().rpartition(b":")[2])
                while post(port, "/health", None) != 200:
                    time.sleep(0.01)
                start = cpu_seconds(server.pid)
                with ThreadPoolExecutor(len(bodies)) as clients:
                    statuses = set(clients.map(partial(post, port, path), bodies))
                if statuses != {200}:
                    raise BenchError(f"{path} answered {sorted(statuses)}")
                peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
                return Cost(cpu_seconds(server.pid) - start, int(peak) * 1024 / 1e6)
            finally:
                server.kill()

    def file(self, lines: Iterable[str]) -> Path:
        (self.folder / "input").write_text("\n".join(lines))
        return self.folder / "input"

    def gguf(self, shape: Shape) -> Path:
        path = self.folder / f"{shape.hidden}-{shape.layers}.gguf"
        if not path.exists():
            write_model(path.stem, shape, path)
        return path

    def text(self, size: int, space: str = " ") -> Cost:
        file = self.file([prose(1000).replace(" ", space) * (size // 1000)])
        return self.command("tokenize", "-f", file, model=self.gguf(SHAPE))

    def chat(self, turns: int) -> Cost:
        messages = [{"role": ("user", "assistant")[i % 2], "content": prose(100, i)} for i in range(turns)]
        return self.served("/tokenize", [{"messages": messages}])

    def prompt(self, tokens: int) -> Cost:
        line = json.dumps({"prompt_ids": random.Random(1).choices(range(256), k=tokens)})
        return self.command("rollout", self.file([line]), "-o", "-", "-n", 1)

    def reply(self, tokens: int, *flags: object, draft: str = "off") -> Cost:
        ending = [] if "--json-schema" in flags else ["--ignore-eos"]
        work = ["--raw", "-p", "a", "--seed", 1, "-n", tokens, "--draft", draft]
        return self.command("run", *work, *ending, *flags)

    def schema(self, tokens: int) -> Cost:
        schema = {"type": "array", "items": {"type": "string", "maxLength": 20}, "minItems": 100_000}
        return self.reply(tokens, "--json-schema", self.file([json.dumps(schema)]))

    def answer(self, tokens: int, **fields: object) -> Cost:
        body = {"messages": [{"role": "user", "content": "a"}], "max_tokens": tokens, **ENDLESS, **fields}
        return self.served("/v1/chat/completions", [body])

    def choices(self, count: int) -> Cost:
        work = ["--samples", count, "-n", 64, "--ignore-eos", "--seed", 1]
        return self.command("rollout", self.file(['{"prompt": "a"}']), "-o", "-", *work)

    def requests(self, count: int) -> Cost:
        bodies = [{"prompt": prose(200, i), "max_tokens": 128, **ENDLESS} for i in range(count)]
        return self.served("/v1/completions", bodies)

    def rollout(self, prompts: int, *flags: object) -> Cost:
        file = self.file(json.dumps({"prompt": prose(100, i)}) for i in range(prompts))
        return self.command("rollout", file, "-o", self.folder / "out", "-n", 8, "--seed", 1, *flags)

    def resume(self, prompts: int) -> Cost:
        self.rollout(prompts, "--overwrite")
        return self.rollout(prompts)

    def verify(self, records: int) -> Cost:
        self.rollout(records, "--overwrite", "--logprobs")
        return self.command("verify", self.folder / "out")

    def load(self, layers: int) -> Cost:
        model = self.gguf(replace(SHAPE, vocabulary=512, hidden=1024, intermediate=2048, layers=layers))
        return self.command("run", "--raw", "-p", "a", "-n", 1, model=model)

    def snapshots(self, count: int) -> Cost:
        """Fills a folder with a page for each prompt."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            return self.rollout(count, "--overwrite", "--cache-dir", folder)

    def table(self) -> list[tuple[str, int, Callable[[int], Cost]]]:
        penalties = ["--repetition-penalty", 1.1, "--frequency-penalty", 0.1]
        stops = [f"--stop=stop {i}" for i in range(16)]
        return [
            ("tokenize, bytes", 400_000, self.text),
            ("tokenize, bytes with no space", 200_000, partial(self.text, space="e")),
            ("chat, turns", 2000, self.chat),
            ("prompt, tokens", 2000, self.prompt),
            ("reply, tokens", 1000, self.reply),
            ("reply with penalties", 1000, lambda tokens: self.reply(tokens, *penalties)),
            ("reply with 16 stops", 1000, lambda tokens: self.reply(tokens, *stops)),
            ("reply with lookup", 1000, partial(self.reply, draft="lookup")),
            ("reply with a schema", 1000, self.schema),
            ("reply, streamed", 1000, partial(self.answer, stream=True)),
            ("reply, served with 20 top logprobs", 400, partial(self.answer, logprobs=True, top_logprobs=20)),
            ("choices", 400, self.choices),
            ("concurrent requests", 25, self.requests),
            ("rollout, prompts", 300, lambda prompts: self.rollout(prompts, "--overwrite")),
            ("rollout resumed, prompts", 300, self.resume),
            ("verify, records", 300, self.verify),
            ("model file, layers of 13 MB", 3, self.load),
            ("snapshot folder, files", 300, self.snapshots),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", metavar="WORD", help="the jobs whose names hold this")
    parser.add_argument("--rounds", type=at_least(1), default=3, help="at each size (%(default)s)")
    parser.add_argument("--build", type=Path, default=BUILD, help="Eadem's build folder")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        chosen = [job for job in Jobs(args.build / "eadem", Path(folder)).table() if args.only in job[0]]
        if not chosen:
            raise BenchError(f"no job's name holds '{args.only}'")
        print("| Job | Size | CPU, s | At 10× | Ratio | Peak, MB | At 10× | Ratio |\n|---|" + "--:|" * 7)
        for name, size, job in chosen:
            rounds = [(job(size), job(10 * size)) for _ in range(args.rounds)]
            usual, large = (min(costs) for costs in zip(*rounds, strict=True))
            print(
                f"| {name} | {size:,} | {usual.seconds:.3f} | {large.seconds:.2f}"
                f" | {large.seconds / usual.seconds:.1f} | {usual.megabytes:.0f} | {large.megabytes:.0f}"
                f" | {large.megabytes / usual.megabytes:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    run_main(main)

"""Runs the command line as a user would, on one thread unless told otherwise."""

import json
import subprocess

from support.paths import EADEM

_THREADED = ("run", "rollout", "bench", "info", "verify", "perplexity")


def call(*args, stdin=b"", program=(EADEM,), **options):
    """Returns the finished process, with bytes for output. `options` go to subprocess.run."""
    words = [str(arg) for arg in args]
    if words and words[0] in _THREADED and "--threads" not in words:
        words[1:1] = ["--threads", "1"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 600} | options
    return subprocess.run([*program, *words], input=stdin, check=False, **options)


def output(*args, **options):
    """Standard output of a command that must succeed."""
    done = call(*args, **options)
    assert done.returncode == 0, f"exit {done.returncode}: {done.stderr.decode(errors='replace')}"
    return done.stdout.decode()


def refusal(*args, status=2, **options):
    """The message of a command that must fail with one line, and print no result."""
    done = call(*args, **options)
    message = done.stderr.decode()
    assert done.returncode == status, f"exit {done.returncode}: {message}"
    assert message.startswith("eadem: ") and message.endswith("\n") and message.count("\n") == 1, message
    assert not done.stdout
    return message


def record(model, *args, **options):
    """The record of one reply."""
    return json.loads(output("run", model, "--json", *args, **options))


def score(model, ids, *args, **options):
    """The record of scoring `ids` as a prompt, with the likeliest token at each position."""
    scoring = ("--prompt-ids", json.dumps(ids), "--prompt-logprobs", "--top-logprobs", 1, "-n", 0)
    return record(model, *scoring, *args, **options)


def info(model, *args, **options):
    return json.loads(output("info", model, "--json", *args, **options))


def write_lines(path, objects):
    path.write_text("".join(json.dumps(one, ensure_ascii=False) + "\n" for one in objects), encoding="utf-8")
    return path


def replies(lines):
    """The records of a rollout's output, as bytes, without what may differ between runs."""
    assert not lines or lines.endswith(b"\n")
    return [json.loads(line) | {"stats": None} for line in lines.split(b"\n")[:-1]]


def rollout(model, prompts, *args, **options):
    """The replies to a list of prompts, by way of standard input and output."""
    data = prompts if isinstance(prompts, bytes) else "\n".join(map(json.dumps, prompts)).encode()
    return replies(output("rollout", model, "-", "-o", "-", *args, stdin=data, **options).encode())

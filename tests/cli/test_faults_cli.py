"""Each allocation and each file operation of a command fails in turn. It gives the undisturbed output, or
exit code 1 and the cause; and a rollout that failed goes on to the file of an undisturbed one."""

import os

import pytest
from support import adapters, cli, faults, tiny
from support.faults import NONE

pytestmark = faults.needs_glibc
sweep = faults.sweep

PROMPTS = [
    {"prompt": "A prompt of more than 32 bytes, for the parser", "a carried field": 1234567890.1234},
    {"messages": [{"role": "user", "content": "Hi"}], "chat_template_kwargs": {"some variable": 1}},
]
FLAGS = ("--seed", 1, "-n", 2, "--context", 64, "--parallel", 2, "--chunk", 64)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_gguf("llama-tied", tmp_path_factory.mktemp("model") / "m.gguf", "Q4_0")


def checker(log, *words, read, before=lambda: None, after=lambda got: None, failure=1, **options):
    """An attempt for `sweep`. `read` gives what the command made."""
    before()
    wanted = faults.command(NONE, log, *words, **options)
    assert wanted.status == 0 and wanted.leaked, wanted
    made = read(wanted)

    def attempt(fault):
        before()
        got = faults.command(fault, log, *words, **options)
        if got.status == 0:
            assert read(got) == made, got
        else:
            assert got.failed and got.status == failure and fault.is_named_in(got.message), got
        assert got.leaked == wanted.leaked or (not got.leaked and fault.kind == "memory"), (
            got,
            wanted.leaked,
        )
        if (fault.kind, fault.span) != ("file", "lasting"):  # then unlink fails too
            assert not list(log.parent.glob("eadem-*")), got
        after(got)
        return got.failed

    return attempt


@pytest.mark.parametrize("case", ["fresh", "resumed"])
def test_a_rollout(case, model, tmp_path, sweep):
    prompts, out = cli.write_lines(tmp_path / "prompts.jsonl", PROMPTS), tmp_path / "out.jsonl"
    source = "-" if case == "fresh" else prompts
    words = ("rollout", model, source, "-o", out, *FLAGS, "--samples", 2, "--chat", "--system", "Be brief.")
    stdin = prompts.read_bytes()
    cli.output(*words, stdin=stdin)
    lines = out.read_bytes().splitlines(keepends=True)
    whole = cli.replies(b"".join(lines))
    earlier = b"" if case == "fresh" else lines[0]
    recovered = set()

    def start():
        for path in [out, *tmp_path.glob("eadem-*")]:
            path.unlink(missing_ok=True)
        if earlier:
            out.write_bytes(earlier + lines[1][:150])

    def check(got):
        left = out.read_bytes() if out.exists() else b""
        assert left.startswith(earlier), got
        end = left.rfind(b"\n") + 1
        records = cli.replies(left[:end])
        assert records == whole[: len(records)], got
        if (len(records), left[end:]) not in recovered:
            cli.output(*words, stdin=stdin)
            assert out.read_bytes().startswith(left[:end]) and cli.replies(out.read_bytes()) == whole, got
            recovered.add((len(records), left[end:]))

    def read(_):
        return cli.replies(out.read_bytes())

    attempt = checker(tmp_path / "log", *words, read=read, before=start, after=check, stdin=stdin)
    reaches = "flock, read, write, fdatasync, dup" + ", ftruncate" * (case == "resumed")
    sweep(attempt, reaches, memory=199, file=47, short=997, signal=997)


def test_a_reply(model, tmp_path, sweep):
    (tmp_path / "prompt").write_text("A prompt of more than 32 bytes, for the parser")
    words = ("run", model, "-f", tmp_path / "prompt", *FLAGS, "--system", "Be brief.", "--logprobs")
    attempt = checker(tmp_path / "log", *words, read=lambda got: got.result)
    sweep(attempt, "read, write", memory=199, file=83, short=997, signal=997)


def test_verifying(model, tmp_path, sweep):
    records = cli.write_lines(
        tmp_path / "records.jsonl", cli.rollout(model, PROMPTS[1:], *FLAGS, "--system", "A")
    )
    attempt = checker(
        tmp_path / "log", "verify", model, records, "--context", 64, read=lambda got: got.result
    )
    sweep(attempt, "read, write", memory=199, file=83, short=997, signal=997)


@pytest.mark.parametrize("command", ["adapter", "batch", "diff", "perplexity"])
def test_evaluating(command, model, tmp_path, sweep):
    folder = tiny.write_folder("llama-tied", tmp_path / "folder")
    lora = adapters.write(folder, tmp_path / "lora", targets="0.self_attn.[qv]")
    old, new = (
        cli.write_lines(tmp_path / name, cli.rollout(model, PROMPTS, *FLAGS, "--top-logprobs", 2, *more))
        for name, more in (("old.jsonl", ()), ("new.jsonl", ("--chunk", 7)))
    )
    line = {"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "Hi", "n": 2, "logprobs": 1}}
    batch = cli.write_lines(tmp_path / "batch.jsonl", [line])
    (text := tmp_path / "text").write_text("the cat sat")
    words = {
        "adapter": ("run", model, "--lora", lora, "--prompt-ids", "[40]", *FLAGS, "--logprobs"),
        "batch": ("rollout", model, batch, "-o", "-", *FLAGS, "--draft-from", old),
        "diff": ("diff", old, new, "--json"),
        "perplexity": ("perplexity", model, "--reference", model, "-f", text, "--context", 64),
    }[command]
    read = (lambda got: cli.replies(got.result)) if command == "batch" else (lambda got: got.result)
    attempt = checker(tmp_path / "log", *words, read=read, failure=2 if command == "diff" else 1)
    sweep(attempt, "write", memory=29 if command == "diff" else 199, file=83, short=997, signal=997)


@pytest.mark.parametrize("state", ["full", "closed"])
@pytest.mark.parametrize("command", ["run", "verify", "rollout"])
def test_a_standard_output_that_takes_nothing(command, state, model, tmp_path):
    """A file that is opened later must not stand in for a closed one."""
    records = cli.write_lines(tmp_path / "records.jsonl", [cli.record(model, "--prompt-ids", "[40]", *FLAGS)])
    words = {"run": ["-p", "Hi", *FLAGS], "verify": [records], "rollout": ["-", "-o", "-", *FLAGS]}[command]
    with open("/dev/full", "wb") as full:
        options = {"stdout": full} if state == "full" else {"preexec_fn": lambda: os.close(1)}
        done = cli.call(command, model, *words, stdin=records.read_bytes(), **options)
    assert done.returncode == 1, done.stderr
    assert ("the disk is full" if state == "full" else "Bad file descriptor") in done.stderr.decode()

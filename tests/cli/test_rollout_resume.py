"""eadem rollout and its output: resuming, refusing what is another run's, signals and a full disk."""

import json
import os
import re
import resource
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest
from eadem import _native
from support import cli, tiny
from support.paths import EADEM, FUZZ_BUILD

PATIENCE = 60  # seconds; only a failing test waits this long
FLAGS = ("--samples", 3, "-n", 5, "--cache-mb", 8, "--context", 4096)
PROMPTS = [
    {"prompt": "the café", "id": 10**25, "text": "x"},
    {"messages": [{"role": "user", "content": "hi"}], "temperature": 0.5},
    {"prompt_ids": [5, 6, 7], "seed": 4},
]
ENDLESS = {"prompt": "a", "ignore_eos": True, "max_tokens": 200_000}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.write_folder("mistral", tmp_path_factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=1 << 18)
    return folder


class Run:
    """A file of prompts and an output, and the command that joins them."""

    def __init__(self, model, folder):
        self.prompts, self.out = cli.write_lines(folder / "in", PROMPTS), folder / "out"
        self.words = ("rollout", model, self.prompts, "-o", self.out)

    def finish(self, *args, **options):
        cli.output(*self.words, *args, **options)
        return self.out.read_bytes()

    def refusal(self, *args):
        before = self.out.read_bytes()
        message = cli.refusal(*self.words, *args)
        assert self.out.read_bytes() == before
        return message

    @contextmanager
    def stuck(self, records):
        """Has written so many records, and is busy with the next."""
        command = [EADEM, *map(str, self.words), "-t", "1", "-s", "1", "--samples", "2", "-n", "5"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                deadline = time.monotonic() + PATIENCE
                while not self.out.exists() or self.out.read_bytes().count(b"\n") < records:
                    assert process.poll() is None and time.monotonic() < deadline
                    time.sleep(0.005)
                yield process
            finally:
                process.kill()


@pytest.fixture
def run(model, tmp_path):
    return Run(model, tmp_path)


def resume_from(run, whole, cuts, *args):
    for cut in cuts:
        run.out.write_bytes(whole[:cut])
        again = run.finish(*args, "--parallel", 1 + cut % 4)
        assert cli.replies(again) == cli.replies(whole), cut
        assert again.startswith(whole[: whole.rfind(b"\n", 0, cut) + 1]), cut


def test_a_cut_anywhere_is_resumed(run, model):
    args = (*FLAGS, "--seed", 1, "--logprobs", "--prompt-logprobs")
    whole = run.finish(*args)
    ends = [at + 1 for at, byte in enumerate(whole) if byte == ord("\n")]
    inside = [0, 1, 20, 50, 300, whole.index("é".encode()) + 1, ends[3] + 1, ends[4] + 400]
    resume_from(run, whole, [*inside, *ends, *(end - 1 for end in ends[::2]), ends[2] - 2], *args)
    assert cli.output("verify", model, run.out) == "9 records hold\n"


@pytest.mark.full
def test_a_cut_at_every_byte_is_resumed(run):
    cli.write_lines(run.prompts, PROMPTS[:2])
    args = (*FLAGS, "--seed", 1, "--samples", 2)
    whole = run.finish(*args)
    resume_from(run, whole, range(len(whole)), *args)


def test_zeros_that_a_power_cut_left_are_dropped(run):
    whole = run.finish(*FLAGS)
    for cut in (whole.index(b"\n") + 1, len(whole) - 200):
        run.out.write_bytes(whole[:cut].ljust(len(whole), b"\0"))
        assert cli.replies(run.finish(*FLAGS, program=[FUZZ_BUILD / "eadem"])) == cli.replies(whole)


def test_a_fresh_seed_is_recovered(run):
    whole = run.finish(*FLAGS)
    resume_from(run, whole, [whole.index(b"\n") + 9], *FLAGS)


def test_a_shard_is_resumed(run):
    args = (*FLAGS, "--seed", 1, "--shard", "0/2")
    whole = run.finish(*args)
    resume_from(run, whole, [len(whole) // 4, len(whole) - 9], *args)


def test_a_finished_output_is_not_touched(run):
    run.finish(*FLAGS)
    os.utime(run.out, ns=(0, 0))
    assert b"has 9 of the 9 records" in cli.call(*run.words, *FLAGS).stderr
    assert run.out.stat().st_mtime_ns == 0


def test_prompts_that_were_added_are_run(run, model):
    run.finish(*FLAGS, "--seed", 1)
    cli.write_lines(run.prompts, PROMPTS * 2)
    assert cli.replies(run.finish(*FLAGS, "--seed", 1)) == cli.rollout(
        model, PROMPTS * 2, *FLAGS, "--seed", 1
    )


def test_the_date_of_the_first_run_is_kept(run, tmp_path):
    (tmp_path / "template").write_text("{{ strftime_now('%Y-%m-%d') }}{{ messages[0].content }}")
    args = (*FLAGS, "--chat-template-file", tmp_path / "template")
    whole = run.finish(*args, "--date", "2001-02-03")
    assert "another prompt or chat template" in run.refusal(*args, "--date", "2001-02-04")
    resume_from(run, whole, [whole.index(b"\n") + 1], *args)


def test_the_context_of_the_first_run_is_kept(run):
    """As if more memory were free the second time."""
    whole = run.finish("--ignore-eos", "--context", 70)
    assert "max_tokens or --context" in run.refusal("--ignore-eos", "--context", 71)
    resume_from(run, whole, [whole.index(b"\n") + 1], "--ignore-eos")


def test_a_ceiling_above_the_context_is_resumed_in_that_context(run):
    args = ("--ignore-eos", "-n", 100)
    whole = run.finish(*args, "--context", 70)
    assert {len(r["prompt_ids"]) + len(r["ids"]) for r in cli.replies(whole)} == {71}
    assert "max_tokens or --context" in run.refusal(*args, "--context", 500)
    resume_from(run, whole, [whole.index(b"\n") + 1], *args)


def test_a_context_that_bounds_no_reply_may_change(run):
    whole = run.finish(*FLAGS, "--context", 500)
    resume_from(run, whole, [whole.index(b"\n") + 1], *FLAGS, "--context", 70)


def test_the_dates_of_a_run_without_a_seed_are_kept(run, tmp_path):
    """As if it had begun on another day. Release 1 gave a line with its own seed the run's date too."""
    (tmp_path / "template").write_text("{{ strftime_now('%Y-%m-%d') }}{{ messages[0].content }}")
    args = (*FLAGS, "--chat-template-file", tmp_path / "template")
    cli.write_lines(run.prompts, [PROMPTS[1], PROMPTS[1] | {"seed": 4}])
    whole = run.finish(*args)
    resume_from(run, whole, [whole.index(b"\n") + 1], *args)
    whole = run.finish(*args, "--overwrite", "--date", "2001-02-03").replace(b":981158400", b":981159999")
    for more in ((), ("--date", "today")):
        resume_from(run, whole, [whole.index(b"\n") + 1], *args, *more)


# ---- Outputs of other runs ----


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--seed 2", "another --seed"),
        ("--samples 4", "another --samples"),
        ("--quant q8_0", "another model or --quant"),
        ("--shard 0/2", "another --shard"),
        ("--logprobs", "flags for logprobs"),
        ("--prompt-logprobs", "flags for logprobs"),
        ("--chat", "another prompt"),
        ("--temp 0.9", "value of temperature"),
    ],
)
def test_other_flags_are_refused(run, args, words):
    whole = run.finish(*FLAGS, "--seed", 1)
    first = whole.index(b"\n")
    for part in (whole, whole[: first + 50], whole[:first]):
        run.out.write_bytes(part)
        message = run.refusal(*FLAGS, "--seed", 1, *args.split())
        assert words in message and "name another output, since --overwrite would erase this one" in message


def test_another_number_of_top_logprobs_is_refused(run):
    run.finish(*FLAGS, "--top-logprobs", 2)
    assert "flags for logprobs" in run.refusal(*FLAGS, "--top-logprobs", 3)


OTHER_SETTINGS = {
    "seed": 1,
    "max_tokens": 4,
    "temperature": 0.5,
    "top_k": 1,
    "top_p": 0.5,
    "min_p": 0.5,
    "repetition_penalty": 2,
    "presence_penalty": 1,
    "frequency_penalty": 1,
    "logit_bias": {"1": 1},
    "stop": ["x"],
    "stop_token_ids": [1],
    "include_stop_str_in_output": True,
    "ignore_eos": True,
    "processed_logprobs": True,
    "min_tokens": 1,
    "json_schema": "{}",
    "regex": "a",
    "choice": ["a"],
    "tools": "[{}]",
    "tool_choice": "none",
    "parallel_tool_calls": False,
    "tool_format": "hermes",
    "reasoning_mode": "open",
    "thinking_budget": 1,
    "lenient_schema": True,
}


def test_every_setting_is_compared(run):
    names = _native.SETTINGS
    first = json.loads(run.finish(*FLAGS).split(b"\n")[0])
    for name in names:
        cli.write_lines(run.out, [first | {"settings": first["settings"] | {name: OTHER_SETTINGS[name]}}])
        assert f"another value of {name};" in run.refusal(*FLAGS)


def test_a_setting_that_the_engine_chooses_is_compared(run, tmp_path):
    (tmp_path / "template").write_text(
        "{# </think> #}{{ messages[0].content }}<|im_start|>assistant\n<think>"
    )
    args = (*FLAGS, "--chat-template-file", tmp_path / "template")
    cli.write_lines(run.prompts, [PROMPTS[1] | {"reasoning_mode": "off"}])
    run.finish(*args)
    cli.write_lines(run.prompts, [PROMPTS[1]])
    assert "another value of reasoning_mode" in run.refusal(*args)


@pytest.mark.parametrize(
    ("prompts", "words"),
    [
        ([*PROMPTS[:2], {"prompt_ids": [5, 6, 8], "seed": 4}], "line 7 of {} was made from another prompt"),
        (
            [PROMPTS[0] | {"id": 10**25 + 1}, *PROMPTS[1:]],
            "line 1 of {} was made from a line with other fields",
        ),
        ([PROMPTS[0], PROMPTS[1] | {"top_k": 2}], "line 4 of {} was made with another value of top_k"),
        (PROMPTS[:2], "line 7 of {} comes after the last record"),
    ],
)
def test_other_prompts_are_refused(run, prompts, words):
    run.finish(*FLAGS)
    cli.write_lines(run.prompts, prompts)
    assert words.format(run.out) in run.refusal(*FLAGS)


def test_an_output_that_was_edited_is_refused(run):
    lines = run.finish(*FLAGS).splitlines(keepends=True)
    for edited, words in [
        (lines[:1] + lines[2:], "line 2 of .* is out of order"),
        ([lines[0], lines[1][:99] + b"\n", lines[2]], "line 2 of .* is not a record"),
        ([lines[0], b"a note"], "line 2 of .* is not a record"),
        ([lines[0].replace(b'"numerics":1', b'"numerics":2')], "another version"),
    ]:
        run.out.write_bytes(b"".join(edited))
        assert re.search(words, run.refusal(*FLAGS))


@pytest.mark.parametrize("content", [b"notes", b"notes\n", b"\n", b"\0\0", b'{"format":1}', b"[1]\n"])
def test_any_other_file_is_replaced_only_when_asked(run, content):
    run.out.write_bytes(content)
    assert "not a record of a rollout" in run.refusal(*FLAGS)
    assert "top_p" in run.refusal(*FLAGS, "--overwrite", "--top-p", 2)
    assert len(cli.replies(run.finish(*FLAGS, "--overwrite"))) == 9


def test_the_input_is_no_output(run):
    for link in (os.link, os.symlink):
        link(run.prompts, run.out)
        assert "is the file of prompts" in run.refusal(*FLAGS, "--overwrite")
        run.out.unlink()


# ---- Running ----


def test_two_runs_exclude_each_other(run):
    cli.write_lines(run.prompts, [PROMPTS[0], ENDLESS])
    with run.stuck(2):
        assert "another run is writing" in run.refusal(*FLAGS, "--overwrite")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_an_output_that_resumes(run, model, number):
    cli.write_lines(run.prompts, [*PROMPTS, ENDLESS, *PROMPTS])
    with run.stuck(6) as process:
        process.send_signal(number)
        errors = process.communicate(timeout=PATIENCE)[1]
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert errors.endswith("stopped with 6 of 14 records written; the same command resumes\n")
    prompts, args = [*PROMPTS, ENDLESS | {"max_tokens": 3}, *PROMPTS], ("-s", 1, "--samples", 2, "-n", 5)
    cli.write_lines(run.prompts, prompts)
    assert cli.replies(run.finish(*args)) == cli.rollout(model, prompts, *args)


def replace(path):
    path.with_suffix(".new").write_bytes(path.read_bytes())
    path.with_suffix(".new").rename(path)


MISHAPS = {
    "removed": lambda path: path.unlink(),
    "replaced": replace,
    "emptied": lambda path: path.write_bytes(b""),
    "written to": lambda path: path.write_bytes(path.read_bytes() + b"a note\n"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_an_output_that_is_lost_meanwhile_ends_the_run(run, mishap):
    """The prompts are a pipe, which holds the run back until the mishap has happened."""
    earlier = b"".join(run.finish(*FLAGS).splitlines(keepends=True)[:2])
    run.out.write_bytes(earlier)
    command = [EADEM, *map(str, (*run.words[:2], "-", *run.words[3:], *FLAGS)), "-t", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(run.prompts.read_bytes() + b" " * (1 << 20))
        process.stdin.flush()
        MISHAPS[mishap](run.out)
        left = run.out.exists() and run.out.read_bytes()
        errors = process.communicate(timeout=PATIENCE)[1].decode()
    assert process.returncode == 1 and f"out was {mishap}" in errors and "wrote" not in errors
    assert (run.out.exists() and run.out.read_bytes()) == left


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("ending", ["the next record", "a signal"])
def test_records_that_were_lost_after_writing_are_not_reported(run, mishap, ending):
    slow = [{"prompt": "a", "ignore_eos": True, "max_tokens": 50}] * 2000
    cli.write_lines(run.prompts, [PROMPTS[0], ENDLESS] if ending == "a signal" else slow)
    with run.stuck(2) as process:
        MISHAPS[mishap](run.out)
        if ending == "a signal":
            process.terminate()
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == (143 if ending == "a signal" else 1)
    assert "during the run" in errors and "wrote" not in errors and "records written" not in errors


def test_an_input_that_changes_meanwhile_is_reported(run):
    """The output is a pipe that nobody reads yet, which keeps the run from ending."""
    cli.write_lines(run.prompts, [{"prompt": "a", "filler": "x" * (1 << 21)}])
    command = [EADEM, *run.words[:3], "-o", "-", "-t", "1", "-n", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        os.utime(run.prompts, ns=(0, 0))
        errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1 and b"changed during the run" in errors


@pytest.mark.parametrize("flags", [(), ("--overwrite",)])
def test_a_write_that_fails_keeps_the_whole_records(run, flags):
    whole = run.finish(*FLAGS, "--seed", 1)
    limit = sum(map(len, whole.splitlines(keepends=True)[:4])) + 300
    run.out.unlink()
    done = cli.call(
        *run.words,
        *FLAGS,
        *flags,
        "-s",
        1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.returncode == 1 and b"File too large; its whole records are kept" in done.stderr
    assert done.stderr.endswith(b"the same command%s resumes\n" % (b" without --overwrite" if flags else b""))
    assert cli.replies(run.out.read_bytes()) == cli.replies(whole)[:4]
    assert cli.replies(run.finish(*FLAGS, "--seed", 1)) == cli.replies(whole)


def test_with_standard_error_closed_no_message_gets_into_the_output(run, model):
    script = ("sh", "-c", 'exec "$@" < "$0" 2>&-', run.prompts, EADEM)
    cli.output("rollout", model, "-", "-o", run.out, *FLAGS, program=script)
    assert len(cli.replies(run.out.read_bytes())) == 9


def test_a_full_disk_is_named(run):
    done = cli.call(*run.words[:3], "-o", "/dev/full", *FLAGS)
    assert done.returncode == 1 and done.stderr.endswith(b"cannot write /dev/full: the disk is full\n")

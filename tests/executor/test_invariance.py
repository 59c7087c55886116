"""Ids and logprob bits do not depend on the instruction set, the threads, the chunk or the compiler."""

import json
import re
import subprocess

import pytest
from support import cli, references, tiny
from support.paths import BUILD, FUZZ_BUILD, ROOT

CLANG = BUILD / "clang" / "eadem"
PROMPT, REPLY = 70, 12  # a page holds 64 positions, and the windows 37, 45 and 75
SUBJECTS = [(name, None) for name in (*tiny.VARIANTS, *tiny.PUBLISHED)] + [
    ("wide", kind) for kind in tiny.KINDS
]
IN_Q8 = ["qwen2", "gemma3-scalar", "gpt2", "phi4-mini", "gemma4-moe", "gpt-oss", "qwen35-odd"]
SUBJECTS += [(name, "q8") for name in IN_Q8]
PROMISED = ("model", "ids", "text", "logprobs", "top_logprobs", "prompt_logprobs", "prompt_top_logprobs")


class Subject:
    def __init__(self, model, ids, n_reply, *flags):
        self.model, self.ids, self.flags = model, ids, flags
        self.request = ("--prompt-ids", json.dumps(ids), "-n", n_reply, "--seed", 7, "--ignore-eos")
        self.expected = self.run("--chunk", 512, "--draft", "off")
        assert len(self.expected["ids"]) == n_reply

    def run(self, *args, **options):
        """Floats are printed so that they read back exactly, so equal records have equal bits."""
        scores = ("--logprobs", "--prompt-logprobs", "--top-logprobs", 3)
        record = cli.record(self.model, *self.flags, *self.request, *scores, *args, **options)
        return {key: record[key] for key in PROMISED}

    def assert_same(self, *args, **options):
        assert self.run(*args, **options) == self.expected, args

    def assert_scoring_equals_generating(self):
        scored = cli.score(self.model, self.ids + self.expected["ids"], *self.flags)["prompt_logprobs"]
        assert scored == self.expected["prompt_logprobs"] + self.expected["logprobs"]


@pytest.fixture(scope="module", params=SUBJECTS, ids=lambda pair: "-".join(filter(None, pair)))
def subject(request, tmp_path_factory):
    name, kind = request.param
    place = tmp_path_factory.mktemp(name) / "model"
    if kind == "q8":
        return Subject(tiny.write_folder(name, place), tiny.sequence(name, PROMPT), REPLY, "--kv", "q8")
    model = tiny.write_gguf(name, place, kind, random=True) if kind else tiny.write_folder(name, place)
    return Subject(model, tiny.sequence(name, PROMPT), REPLY)


@pytest.fixture(scope="module")
def real(smol):
    return Subject(smol, references.load("smollm2-135m").ids[:62], 5, "--quant", "q8_0")


@pytest.fixture(scope="module")
def clang():
    if not CLANG.exists():
        pytest.skip(f"{CLANG} is not built; `make test-full` builds it")
    return (CLANG,)


def test_scalar(subject):
    subject.assert_same("--isa", "scalar")


def test_threads_and_chunks(subject):
    for threads, chunk in [(1, 1), (2, 7), (3, 512), (8, 2)]:  # 8 outnumber the key heads
        subject.assert_same("--threads", threads, "--chunk", chunk)


@pytest.mark.parametrize("kv", ["f16", "q8"])
@pytest.mark.parametrize("name", ["qwen2", "gemma3-scalar", "gpt-oss", "qwen35-odd"])
def test_a_context_that_threads_divide(name, kv, tmp_path):
    """One thread walks it whole. A chunk of 16 has so many queries that their results take several rounds."""
    model = tiny.write_folder(name, tmp_path / "model")
    config = model / "config.json"
    config.write_text(re.sub(r'(?<="max_position_embeddings": )\d+', "4096", config.read_text()))
    whole = Subject(model, tiny.sequence(name, 3000), REPLY, "--kv", kv)
    for threads, chunk in [(1, 512), (3, 16), (5, 1), (16, 100)]:
        whole.assert_same("--threads", threads, "--chunk", chunk)


def test_scoring_equals_generating(subject):
    subject.assert_scoring_equals_generating()


@pytest.mark.full
def test_clang_with_sanitizers(subject):
    subject.assert_same(program=(FUZZ_BUILD / "eadem",))


@pytest.mark.full
def test_clang(subject, clang):
    subject.assert_same(program=clang)


def test_real_model(real):
    real.assert_same("--threads", 2, "--chunk", 1)
    real.assert_same("--threads", 3, "--chunk", 7)
    real.assert_same("--threads", 6)
    real.assert_scoring_equals_generating()


@pytest.mark.parametrize(
    "rule", [("--temp", 0), ("--temp", 1), ("--temp", 0.8, "--top-k", 20, "--top-p", 0.95)], ids=str
)
def test_the_screen_changes_no_reply(smol, rule):
    request = ("-p", "Name some rivers.", "-n", 16, "--seed", 1, "--quant", "q8_0", *rule)
    on, off = (cli.record(smol, *request, "--screen", mode)["ids"] for mode in ("on", "off"))
    assert on == off


@pytest.mark.full
def test_the_screen_changes_no_draw_at_100000_real_positions(smol):
    texts = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("src/*/*.c"))]
    command = [BUILD / "bench" / "screen", smol, "q8_0", "100000", *texts]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.endswith("100000 positions gave the same draws\n"), done.stderr


@pytest.mark.full
def test_real_model_with_clang(real, clang):
    real.assert_same(program=clang)


@pytest.mark.full
def test_real_model_on_scalar(real):
    real.assert_same("--isa", "scalar")


@pytest.mark.full
def test_clang_scalar(subject, clang):
    subject.assert_same("--isa", "scalar", program=clang)

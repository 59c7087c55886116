"""Runs drive_tokenizer on a folder or a GGUF file, and compares it with an oracle."""

import subprocess
from dataclasses import dataclass

from support.paths import driver

HANG = 120  # seconds; a quadratic pass over a megabyte takes hours


def run(model, command, requests=b""):
    arguments = [driver("drive_tokenizer"), model, command]
    return subprocess.run(arguments, input=requests, capture_output=True, timeout=HANG)


def output(model, command, requests=b""):
    done = run(model, command, requests)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode().splitlines()


def request(text, add_bos=False):
    """`text` is a string, bytes, or a list that takes turns between a template's text and a message's."""
    data, spans = b"", []
    for index, part in enumerate(text if isinstance(text, list) else [text]):
        begin = len(data)
        data += part if isinstance(part, bytes) else part.encode()
        if index % 2 and part:
            spans += [begin, len(data)]
    return " ".join(map(str, [int(add_bos), len(data), len(spans) // 2, *spans])).encode() + b"\n" + data


def encode(model, texts, add_bos=False):
    lines = output(model, "encode", b"".join(request(text, add_bos) for text in texts))
    return [list(map(int, line.split())) for line in lines]


def refusal(model, text=""):
    """The one line with which loading the model, or encoding the text, fails."""
    done = run(model, "encode", request(text))
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.decode().splitlines()
    return line


@dataclass
class Info:
    bos: int
    eos: int
    hash: int
    ends: list[int]
    special: set[int]
    pieces: list[bytes]
    first_pieces: list[bytes]

    def decode(self, ids):
        return b"".join((self.pieces if at else self.first_pieces)[token] for at, token in enumerate(ids))


def info(model):
    head, *lines = output(model, "info")
    bos, eos, digest, *ends = map(int, head.split())
    rows = [line.split(" ") for line in lines]
    special = {token for token, row in enumerate(rows) if row[0] == "1"}
    pieces, first_pieces = ([bytes.fromhex(row[column]) for row in rows] for column in (1, 2))
    return Info(bos, eos, digest, ends, special, pieces, first_pieces)


def oracle_ids(tokenizer, texts, add_bos=False):
    """The ids that a tokenizers.Tokenizer gives."""
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=add_bos)]


def assert_ids(model, texts, expected, add_bos=False):
    """Reports the shortest text that differs."""
    results = zip(texts, encode(model, texts, add_bos), expected, strict=True)
    wrong = [(text, got, wanted) for text, got, wanted in results if got != wanted]
    if wrong:
        text, got, wanted = min(wrong, key=lambda case: len(case[2]))
        raise AssertionError(f"{len(wrong)} differ; {ascii(text)[:300]}: {got[:60]}, not {wanted[:60]}")

"""The stored examples in conformance/."""

import json
from pathlib import Path
from typing import NamedTuple

from support.paths import ROOT

FOLDER = ROOT / "conformance"


class Example(NamedTuple):
    file: Path  # of records

    @property
    def name(self):
        return self.file.stem

    @property
    def quant(self):
        return next((quant for quant in ("q8_0", "q4_0") if self.name.endswith(quant)), None)

    @property
    def flags(self):
        return ("--quant", self.quant) if self.quant else ()

    @property
    def model(self):
        (path,) = (
            path
            for path in FOLDER.iterdir()
            if path.suffix != ".jsonl" and path.stem == self.name.partition("-")[0]
        )
        return path

    @property
    def records(self):
        return [json.loads(line) for line in self.file.read_bytes().splitlines()]


REAL = [Example(path) for path in sorted(FOLDER.glob("smollm2*.jsonl"))]
SMALL = [Example(path) for path in sorted(FOLDER.glob("*.jsonl")) if Example(path) not in REAL]

FUNCTIONS = [line.split() for line in (FOLDER / "functions.txt").read_text().splitlines() if line[0] != "#"]


def named(name):
    return Example(FOLDER / f"{name}.jsonl")


def assert_holds(example, done):
    """`done` is the process of `eadem verify`."""
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.startswith(b"%d record" % len(example.records))

"""The stored examples in conformance/."""

import json
from pathlib import Path
from typing import NamedTuple

from support.paths import ROOT

FOLDER = ROOT / "conformance"
RELEASE_2 = FOLDER / "release-2"  # the examples of what that release added


class Example(NamedTuple):
    file: Path  # of records

    @property
    def name(self):
        return self.file.stem

    @property
    def quant(self):
        return next((quant for quant in ("q8_0", "q4_0") if self.name.endswith(quant)), None)

    @property
    def kv(self):
        return "q8" if self.name.endswith("-kv8") else "f16"

    @property
    def flags(self):
        return (
            *(("--quant", self.quant) if self.quant else ()),
            *(("--kv", "q8") if self.kv == "q8" else ()),
        )

    @property
    def model(self):
        (path,) = (
            path
            for folder in {self.file.parent, FOLDER}
            for path in folder.iterdir()
            if path.suffix != ".jsonl" and path.stem == self.name.partition("-")[0]
        )
        return path

    @property
    def records(self):
        return [json.loads(line) for line in self.file.read_bytes().splitlines()]


ALL = [Example(path) for folder in (FOLDER, RELEASE_2) for path in sorted(folder.glob("*.jsonl"))]
REAL = [example for example in ALL if example.name.startswith("smollm2")]
SMALL = [example for example in ALL if example not in REAL]

FUNCTIONS = [line.split() for line in (FOLDER / "functions.txt").read_text().splitlines() if line[0] != "#"]


def named(name):
    (example,) = (example for example in ALL if example.name == name)
    return example


def assert_holds(example, done):
    """`done` is the process of `eadem verify`."""
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.startswith(b"%d record" % len(example.records))

"""Runs each tests/fuzz/fuzz_NAME.c under the sanitizers, from the seeds of tests/support/seeds_NAME.py."""

import importlib
import os
import re
import subprocess

import pytest
from support.paths import FUZZ_BUILD, ROOT

SECONDS = int(os.environ.get("EADEM_FUZZ_SECONDS", "3"))
NAMES = sorted(path.stem.removeprefix("fuzz_") for path in (ROOT / "tests" / "fuzz").glob("fuzz_*.c"))


@pytest.mark.parametrize("name", NAMES)
def test_fuzz(name, tmp_path):
    assert SECONDS > 0, "EADEM_FUZZ_SECONDS must be positive; libFuzzer takes 0 for no limit"
    target = FUZZ_BUILD / "tests" / f"fuzz_{name}"
    assert target.exists(), f"{target} is not built; run `make test`"
    seeds = tmp_path / "seeds"
    seeds.mkdir()
    importlib.import_module(f"support.seeds_{name}").write_seeds(seeds)
    assert any(seeds.iterdir()), "write_seeds wrote nothing"

    findings = FUZZ_BUILD / "findings"  # outlives the test, so that a crash can be replayed
    findings.mkdir(exist_ok=True)
    options = ["-seed=1", f"-max_total_time={SECONDS}", "-timeout=25", f"-artifact_prefix={findings}/{name}-"]
    done = subprocess.run(
        [target, *options, seeds],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=SECONDS + 300,
    )
    report = re.sub(r"(?m)^#\d+\t.*\n", "", done.stdout)[-12_000:]  # without the lines of progress
    if done.returncode != 0:
        pytest.fail(f"fuzz_{name} ended with status {done.returncode}:\n{report}", pytrace=False)
    assert re.search(r"(?m)^Done [1-9]\d* runs", done.stdout), report

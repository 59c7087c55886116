"""Where the programs under test are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("EADEM_BUILD", ROOT / "build")).resolve()
FUZZ_BUILD = Path(os.environ.get("EADEM_FUZZ_BUILD", ROOT / "build" / "fuzz")).resolve()
TSAN_BUILD = Path(os.environ.get("EADEM_TSAN_BUILD", ROOT / "build" / "tsan")).resolve()
EADEM = BUILD / "eadem"

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def driver(name, build=BUILD):
    """The program built from tests/drivers/<name>.c."""
    return build / "tests" / name

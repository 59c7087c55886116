"""The devices that tests use: PoCL or another OpenCL one, and a stand-in for CUDA's driver."""

import json
import os
import re

import pytest

from support.paths import BUILD

CHECK = BUILD / "check_device"
CUDA_BUILD = BUILD / "device"


def need_cuda_build():
    if not (CUDA_BUILD / "kernels.fatbin").exists():
        pytest.skip("nvcc was not found, so this build has no CUDA kernels")


def nvcc():
    return re.search(r"^NVCC:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


class FakeCuda:
    """`settings` are those of tests/executor/device/fake_cuda/driver.cpp, without their prefix."""

    def __init__(self, folder, **settings):
        need_cuda_build()
        self.file = folder / "cuda-report.json"
        self.env = os.environ | {
            "LD_LIBRARY_PATH": str(BUILD / "tests" / "executor" / "device" / "fake_cuda")
        }
        self.env |= {f"FAKE_CUDA_{k}": str(v) for k, v in (settings | {"REPORT": self.file}).items()}

    def report(self):
        """What the driver saw of the last process."""
        return json.loads(self.file.read_text())

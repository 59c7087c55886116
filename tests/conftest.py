import os
from pathlib import Path

import pytest
from support import cli
from support.paths import SMOL

# Otherwise PoCL compiles each kernel twice, for few work-groups and for many.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left alone at the end. The two for devices lie
    apart, so that PoCL compiles the kernels once."""
    first = ["test_device_kernels", "test_workloads", "test_processors", "test_invariance", "test_trl"]
    first += ["test_faults_cli", "test_packaging", "test_split_failures", "test_accuracy", "test_tokenizer"]
    first += ["test_updates", "test_split"]
    items.sort(key=lambda item: [*first, item.path.stem].index(item.path.stem))


@pytest.fixture(scope="session")
def opencl():
    if "opencl:0" not in cli.output("info"):
        pytest.skip("there is no OpenCL device; `scripts/packages.sh test` installs PoCL")


@pytest.fixture(scope="session")
def smol():
    """The folder of the real test model."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))

from pathlib import Path

import pytest
from support.paths import SMOL


@pytest.fixture(scope="session")
def smol():
    """The folder of the real test model."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"]))

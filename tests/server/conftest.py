import pytest
from support import tiny
from support.served import serve


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder("llama", tmp_path_factory.mktemp("served") / "model")


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder) as running:
        yield running

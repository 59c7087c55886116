"""Whole models by name, through the command line and a mock hub: what is asked for, and what is spared."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
from support import cli, tiny
from support.mock_hub import REPO, Handler, MockHub, refuse

NAME = "qwen3"


@pytest.fixture
def hub() -> Iterator[MockHub]:
    with closing(MockHub()) as hub:
        yield hub


@pytest.fixture
def place(hub: MockHub, tmp_path: Path) -> dict[str, Any]:
    """Where a command runs: an empty folder, an empty cache and the mock hub."""
    (tmp_path / "work").mkdir()
    return {"cwd": tmp_path / "work", "env": {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}}


def files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_gguf(folder: Path, kind: str = "F32", **options: Any) -> Path:
    folder.mkdir(exist_ok=True)
    return tiny.write_gguf(NAME, folder / "m.gguf", kind, **options)


def weights_asked_for(hub: MockHub) -> set[str]:
    return {request.name for request in hub.requests if request.at_cdn}


def never_ending(handler: Handler, body: bytes) -> None:
    """Sends all but the last byte, and keeps the connection open."""
    handler.send(200, body, stop_after=len(body) - 1)
    handler.server.hub.release.wait(60)


# Names


@pytest.mark.parametrize("name", [f"{REPO}:m.gguf", f"hf://{REPO}:m.gguf", f"hf://{REPO}"])
def test_a_name_may_end_in_a_file(name: str, hub: MockHub, place: dict[str, Any], tmp_path: Path) -> None:
    file = write_gguf(tmp_path / "source")
    hub.publish(files(file.parent))
    assert cli.info(name, **place)["fingerprint"] == cli.info(file)["fingerprint"]


@pytest.mark.parametrize("kind", ["folder", "dangling link"])
def test_a_mistyped_path_is_not_sent(kind: str, hub: MockHub, place: dict[str, Any]) -> None:
    folder = place["cwd"] / "org"
    if kind == "folder":
        folder.mkdir()
    else:
        folder.symlink_to("unmounted")
    message = cli.refusal("info", REPO, **place)
    assert "no such file or folder in org/" in message and f"hf://{REPO}" in message
    assert hub.requests == []


def test_a_folder_named_like_an_organisation(hub: MockHub, place: dict[str, Any], tmp_path: Path) -> None:
    hub.publish(files(tiny.write_folder(NAME, tmp_path / "source")))
    (place["cwd"] / "org").mkdir()
    downloaded = cli.info(f"hf://{REPO}", **place)
    assert cli.info(REPO, **place) == downloaded
    tiny.write_folder("llama", place["cwd"] / REPO)
    assert cli.info(REPO, **place)["architecture"] == "llama"
    assert cli.info(f"hf://{REPO}", **place) == downloaded


def test_a_file_named_like_an_organisation(hub: MockHub, place: dict[str, Any], tmp_path: Path) -> None:
    hub.publish(files(tiny.write_folder(NAME, tmp_path / "source")))
    (place["cwd"] / "org").touch()
    assert cli.info(REPO, **place)["architecture"] == NAME


# What can be refused is, before the weights


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("config.json", {"model_type": "rwkv"}, "'rwkv' is not supported"),
        ("config.json", {"vocab_size": 8}, "not of one model"),
        ("tokenizer.json", {"normalizer": {"type": "Nmt"}}, "'Nmt' is not supported"),
        ("tokenizer_config.json", {"chat_template": 7}, "chat_template must be"),
        ("generation_config.json", {"top_k": "many"}, "'top_k' in generation_config.json"),
    ],
)
def test_small_files_are_judged_first(
    file: str,
    change: dict[str, Any],
    words: str,
    shards: int,
    hub: MockHub,
    place: dict[str, Any],
    tmp_path: Path,
) -> None:
    published = files(tiny.write_folder(NAME, tmp_path / "source", shards=shards))
    published[file] = json.dumps(json.loads(published.get(file, "{}")) | change).encode()
    hub.publish(published)
    for _ in range(2):  # the second time, the small files are in the cache
        assert words in cli.refusal("info", REPO, **place)
    assert weights_asked_for(hub) == set()


def unknown_architecture(writer: gguf.GGUFWriter) -> None:
    writer.kv_data[0]["general.architecture"].value = "rwkv6"


def long_header(writer: gguf.GGUFWriter) -> None:
    writer.add_description("x" * 700_000)


def long_header_and_a_stray_tensor(writer: gguf.GGUFWriter) -> None:
    long_header(writer)
    writer.add_tensor("stray", np.zeros(1 << 20, np.float32))


@pytest.mark.parametrize(
    ("edit", "words"), [(unknown_architecture, "'rwkv6'"), (long_header_and_a_stray_tensor, "'stray'")]
)
def test_a_gguf_is_judged_by_its_header(
    edit: Callable[[gguf.GGUFWriter], None], words: str, hub: MockHub, place: dict[str, Any], tmp_path: Path
) -> None:
    hub.publish(files(write_gguf(tmp_path / "source", edit=edit).parent))
    hub.faults["m.gguf"] = [never_ending]
    message = cli.refusal("info", REPO, **place)
    assert words in message and "m.gguf" in message
    assert hub.ranges("m.gguf") == [None]


def test_later_parts_of_a_refused_gguf_are_spared(
    hub: MockHub, place: dict[str, Any], tmp_path: Path
) -> None:
    first = write_gguf(tmp_path / "source", "Q4_0", shards=9, edit=unknown_architecture)
    hub.publish(files(first.parent))
    assert "'rwkv6'" in cli.refusal("info", REPO, **place)
    assert weights_asked_for(hub) == {first.name}


@pytest.mark.parametrize("options", [{"shards": 3}, {"edit": long_header}], ids=["split", "long header"])
def test_a_good_gguf_passes(
    options: dict[str, Any], hub: MockHub, place: dict[str, Any], tmp_path: Path
) -> None:
    file = write_gguf(tmp_path / "source", **options)
    hub.publish(files(file.parent))
    assert cli.info(REPO, **place)["fingerprint"] == cli.info(file)["fingerprint"]
    assert hub.ranges(file.name) == [None]


def test_a_wait_is_told_once(hub: MockHub, place: dict[str, Any], tmp_path: Path) -> None:
    hub.publish(files(tiny.write_folder(NAME, tmp_path / "source")))
    hub.faults["info"] = [refuse(503)]
    done = cli.call("info", REPO, **place)
    host = hub.url.removeprefix("http://")
    assert done.returncode == 0
    assert done.stderr.decode() == f"eadem: waiting for {host} after HTTP 503; trying again in 1 s\n"

"""Snapshots under --cache-dir. Whatever happens to them, a reply stays what it is without them."""

import fcntl
import hashlib
import json
import os
import resource
import shutil
import signal
import stat
import struct
import subprocess

import pytest
from support import cli, conformance, tiny
from support.paths import ROOT, driver

PAGE = 64
PAGE_BYTES = PAGE * 2 * 2 * 32 * 2  # layers, keys and values, the head's width, F16
HEADER = struct.Struct("<8sII32sQQQ")
PROMPT = tiny.sequence("snapshots", 3 * PAGE + 8)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.write_folder("mistral-window", tmp_path_factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", sliding_window=None)
    return folder


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new" / "snapshots"


def call(model, *args, prompt=PROMPT, **options):
    request = ("--prompt-ids", prompt, "--seed", 1, "-n", 8, "--ignore-eos", "--logprobs", "--json")
    return cli.call("run", model, *request, "--cache-mb", 8, *args, **options)


def run(model, folder, *args, megabytes=8192, prompt=PROMPT, **options):
    """Checks the reply against one with no snapshots. Returns the positions restored, and the log."""
    done = call(model, "--cache-dir", folder, "--cache-dir-mb", megabytes, *args, prompt=prompt, **options)
    assert done.returncode == 0, done.stderr
    record, plain = json.loads(done.stdout), json.loads(call(model, *args, prompt=prompt).stdout)
    cached = record.pop("stats")["cached"]
    del plain["stats"]
    assert record == plain
    return cached, done.stderr.decode().splitlines()


def snapshots(folder):
    """For one sequence, they come in order."""
    return sorted(folder.glob("*.snapshot"), key=lambda path: path.stat().st_size)


def test_they_outlive_a_restart_and_serve_any_request(model, folder):
    assert run(model, folder, "--temp", 0) == (0, [])
    assert run(model, folder, "--temp", 0) == (3 * PAGE, [])
    assert run(model, folder, "--logit-bias", "7=5", "--isa", "scalar", "--chunk", 3) == (3 * PAGE, [])
    assert run(model, folder, prompt=[*PROMPT[:100], *PROMPT]) == (PAGE, [])
    assert run(model, folder, prompt=PROMPT[: 3 * PAGE]) == (2 * PAGE, [])
    assert run(model, folder, "--prompt-logprobs") == (0, [])


def test_they_hold_generated_tokens(model, folder):
    ids = json.loads(call(model, "--cache-dir", folder, "-n", 130).stdout)["ids"]
    assert run(model, folder, prompt=PROMPT + ids) == (5 * PAGE, [])


def test_they_are_private_and_laid_out_as_documented(model, folder):
    run(model, folder, umask=0)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert len(list(folder.iterdir())) == len(snapshots(folder)) == 3
    fingerprint = json.loads(call(model).stdout)["model"].encode()
    for n_ids, path in zip((64, 128, 192), snapshots(folder), strict=True):
        data = path.read_bytes()
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert HEADER.unpack_from(data)[:-1] == (b"EADSNAP\0", 1, 1, fingerprint, n_ids, PAGE_BYTES)
        assert list(struct.unpack_from(f"<{n_ids}i", data, HEADER.size)) == PROMPT[:n_ids]
        assert len(data) == HEADER.size + 4 * n_ids + PAGE_BYTES


def test_models_share_a_folder_and_no_snapshot(model, folder):
    run(model, folder)
    assert run(model, folder, "--quant", "q8_0") == (0, [])
    assert run(model, folder) == (3 * PAGE, [])


def restored_under(salt, model, folder):
    words = [driver("drive_salted"), model, folder, salt]
    return int(subprocess.run(words, capture_output=True, check=True).stdout)


def test_only_equal_salts_share_them(model, folder):
    salts = ["secret-key-1", "secret-key-2", ""]
    assert [restored_under(salt, model, folder) for salt in salts] == [0, 0, 0]
    assert [restored_under(salt, model, folder) for salt in salts] == [3 * PAGE] * 3
    stored = [path.read_bytes() for path in snapshots(folder)]
    fingerprints = {HEADER.unpack_from(data)[3] for data in stored}
    assert len(stored) == 9 and len(fingerprints) == 3
    assert cli.info(model)["fingerprint"].encode() in fingerprints
    digest = hashlib.sha256(salts[0].encode()).digest()
    assert not any(b"secret" in data or digest[:8] in data for data in stored)


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 0x10]) + data[at:][1:]


DAMAGE = {
    "magic": (flip(0), "is damaged"),
    "format": (flip(8), "another format or numerics version"),
    "numerics": (flip(12), "another format or numerics version"),
    "fingerprint": (flip(30), "another model"),
    "count of ids": (flip(48), "is damaged"),
    "size of page": (flip(56), "is damaged"),
    "checksum": (flip(70), "is damaged"),
    "ids": (flip(HEADER.size + 5), "is damaged"),
    "keys": (flip(HEADER.size + 8 * PAGE), "is damaged"),
    "last value": (flip(-1), "is damaged"),
    "emptied": (lambda data: b"", "is damaged"),
    "cut in the header": (lambda data: data[:40], "is damaged"),
    "cut in the page": (lambda data: data[:-1], "is damaged"),
    "lengthened": (lambda data: data + b"\0", "is damaged"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_costs_one_line_and_is_repaired(model, folder, kind):
    change, words = DAMAGE[kind]
    call(model, "--cache-dir", folder)
    path = snapshots(folder)[1]
    whole = path.read_bytes()
    path.write_bytes(change(whole))
    cached, (line,) = run(model, folder)
    assert cached == PAGE
    assert path.name in line and words in line
    assert path.read_bytes() == whole


def test_a_whole_snapshot_of_other_ids_is_not_used(model, folder, tmp_path):
    run(model, folder)
    run(model, tmp_path / "other", prompt=PROMPT[1:])
    snapshots(tmp_path / "other")[0].replace(snapshots(folder)[0])
    cached, (line,) = run(model, folder)
    assert cached == 0 and "is damaged" in line


def test_a_kill_during_a_write_changes_no_later_reply(model, folder):
    def die_at_the_first_write():
        watch = os.open(folder, os.O_RDONLY)
        os.set_inheritable(watch, True)
        fcntl.fcntl(watch, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(watch, fcntl.F_NOTIFY, fcntl.DN_MODIFY)

    folder.mkdir(parents=True)
    killed = call(model, "--cache-dir", folder, preexec_fn=die_at_the_first_write, close_fds=False)
    assert killed.returncode == -signal.SIGKILL
    (partial,) = folder.iterdir()
    assert 0 < partial.stat().st_size < PAGE_BYTES
    assert run(model, folder) == (0, [])
    assert partial.exists()  # its writer might still be alive
    os.utime(partial, (0, 0))
    assert run(model, folder) == (3 * PAGE, [])
    assert not partial.exists()


def test_failing_writes_cost_one_line_and_leave_nothing(model, folder):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    _, (line,) = run(model, folder, preexec_fn=fill_the_disk, restore_signals=False)
    assert "it was not stored" in line
    assert not list(folder.iterdir())


def test_the_budget_keeps_what_was_used_last(model, folder):
    def run_long(index):
        cached, log = run(model, folder, megabytes=1, prompt=tiny.sequence(str(index), 1000))
        assert not log
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
        return cached

    assert [run_long(index) for index in (0, 1, 2, 0, 3, 4)] == [0, 0, 0, 15 * PAGE, 0, 0]
    assert run_long(0) == 15 * PAGE
    assert run_long(1) == 0


def test_other_files_are_never_touched(model, folder):
    folder.mkdir(parents=True)
    like = "0123456789abcdef" * 2 + ".snapshot"
    names = ["notes.txt", "mine.snapshot", like + ".bak", like + "s", like + "." + "a" * 17]
    for name in names:
        (folder / name).write_bytes(b"x" * 600_000)
        os.utime(folder / name, (0, 0))
    run(model, folder, megabytes=1)
    assert run(model, folder, megabytes=1) == (3 * PAGE, [])
    assert all((folder / name).read_bytes() == b"x" * 600_000 for name in names)


def test_a_folder_that_cannot_be_made_is_refused(model, tmp_path):
    (tmp_path / "file").touch()
    message = cli.refusal("run", model, "-p", "Hi", "--cache-dir", tmp_path / "file" / "below")
    assert "cannot keep snapshots in" in message


# ---- Models with sliding windows ----

DIRECTORY = struct.Struct("<8Q")
LONG_PROMPT = tiny.sequence("windows", 900)


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """Its window is 37, in six layers of seven."""
    return tiny.write_folder("gemma3", tmp_path_factory.mktemp("gemma"))


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    """Its window is 45, in every layer."""
    return tiny.write_folder("mistral-window", tmp_path_factory.mktemp("mistral"))


def kinds_held(folder):
    """For each file's number of ids, whether it has paged and windowed state."""
    found = {}
    for path in folder.glob("*.snapshot"):
        data = path.read_bytes()
        _, version, _, _, n_ids, _, _ = HEADER.unpack_from(data)
        assert version == 2
        sizes = DIRECTORY.unpack_from(data, HEADER.size + 4 * n_ids)[::2]
        assert len(data) == HEADER.size + 4 * n_ids + DIRECTORY.size + sum(sizes)
        found[n_ids] = (sizes[0] > 0, sizes[1] > 0)
    return found


@pytest.mark.parametrize("name", ["gemma", "mistral"])
def test_windows_outlive_a_restart(name, folder, request):
    model = request.getfixturevalue(name)
    assert run(model, folder) == (0, [])
    assert kinds_held(folder) == dict.fromkeys((64, 128, 192), (name == "gemma", True))
    assert run(model, folder) == (3 * PAGE, [])
    assert run(model, folder, prompt=[*PROMPT[:100], *PROMPT]) == (PAGE, [])


def test_a_small_cache_stores_the_windows_that_it_still_has(gemma, folder):
    small = ("--cache-mb", 1, "--chunk", 16, "--context", 960)
    assert run(gemma, folder, *small, prompt=LONG_PROMPT) == (0, [])
    held = kinds_held(folder)
    assert len(held) == 14 and held[128] == (True, False) and held[896] == (True, True)
    assert run(gemma, folder, *small, prompt=LONG_PROMPT) == (896, [])

    # A fork has no window at first, and the files gain it.
    fork = [*LONG_PROMPT[:130], 7, 7]
    assert run(gemma, folder, prompt=fork) == (0, [])
    assert run(gemma, folder, prompt=fork) == (128, [])

    # A process that has lost that window leaves the files as they are.
    run(gemma, folder, *small, "--prompt-logprobs", prompt=LONG_PROMPT)
    assert kinds_held(folder)[128] == (True, True)


def test_without_paged_state_only_the_window_is_needed(mistral, folder):
    run(mistral, folder)
    for path in snapshots(folder)[:2]:
        path.unlink()
    assert run(mistral, folder) == (3 * PAGE, [])


IN_BODY = HEADER.size + 4 * 3 * PAGE
WINDOW_DAMAGE = {"size": IN_BODY + 16, "checksum": IN_BODY + 24, "paged": IN_BODY + 64, "windowed": -1}


@pytest.mark.parametrize("part", WINDOW_DAMAGE)
def test_damage_to_each_part_costs_one_line_and_is_repaired(gemma, folder, part):
    call(gemma, "--cache-dir", folder)
    path = snapshots(folder)[2]
    whole = path.read_bytes()
    path.write_bytes(flip(WINDOW_DAMAGE[part])(whole))
    cached, (line,) = run(gemma, folder)
    assert cached == 2 * PAGE and path.name in line and "is damaged" in line
    assert path.read_bytes() == whole


def test_those_of_release_1_still_serve_windows(mistral, folder):
    shutil.copytree(ROOT / "tests" / "data" / "release-1" / "snapshots", folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for model in (conformance.named("gemma3").model, mistral):
        assert run(model, folder, prompt=list(range(5, 135))) == (2 * PAGE, [])
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_window_that_spans_the_context_changes_no_format(folder, tmp_path):
    model = tiny.write_folder("mistral-window", tmp_path / "model")
    tiny.edit_json(model / "config.json", sliding_window=cli.info(model)["model_context"])
    run(model, folder)
    assert {HEADER.unpack_from(path.read_bytes())[1] for path in snapshots(folder)} == {1}

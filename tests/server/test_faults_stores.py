"""Each allocation and each file operation fails in turn while the server writes a record, or reads an adapter
or new weights. A failure names its cause, and nothing is ever left half done."""

import json

import pytest
from support import adapters, cli, faults, tiny
from support.faults import NONE
from support.served import eventually, parse, receive, serve
from test_faults_server import Victim

pytestmark = faults.needs_glibc
sweep = faults.sweep

COMPLETION = {"prompt": [5, 6], "n": 2, "max_tokens": 2, "seed": 1, "logprobs": 1, "return_record": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("trainer")
    for seed, name in enumerate(("old", "new")):
        model = tiny.write_folder("llama-tied", made / name)
        with tiny.edited_weights(model) as tensors:
            tensors["model.norm.weight"] *= 1 + seed
        adapters.write(model, made / f"{name}-lora", seed, targets="0.self_attn.[qv]")
    return made


@pytest.fixture(scope="module")
def victim(folder):
    log = folder / "faults"
    env = {"LD_PRELOAD": str(faults.LIBRARY), "EADEM_FAULT": str(NONE), "EADEM_FAULT_LOG": str(log)}
    with serve(folder / "old", "--trainer-dir", folder, "--records", folder / "records", env=env) as server:
        running = Victim(server, log)
        yield running
        running.connection.close()
        running.log.close()


def post(victim, path, body, fault=NONE):
    """Returns the call that failed, and the answer if the request succeeded."""
    victim.switch(fault)
    victim.connection.request("POST", path, json.dumps(body).encode())
    response = receive(victim.connection)
    failed, _ = victim.switch(NONE)
    if response.status == 200:
        return failed, parse(response.data) if response.data.startswith(b"{") else response.data
    assert failed and response.status >= 500 and fault.is_named_in(response.data.decode()), response.data
    return failed, None


def assert_holds_no_more(victim, held):
    def blocks_and_descriptors(text):
        return [int(count) for count in text.split()[::2]]

    most = blocks_and_descriptors(held)
    eventually(lambda: all(map(int.__le__, blocks_and_descriptors(victim.switch(NONE)[1]), most)), seconds=10)


def test_a_reply_is_recorded_whole_or_fails(victim, folder, sweep):
    path = folder / "records"
    path.write_bytes(b"")
    post(victim, "/v1/completions", COMPLETION)
    earlier, held = path.read_bytes(), victim.switch(NONE)[1]

    def attempt(fault):
        path.write_bytes(earlier)
        failed, answer = post(victim, "/v1/completions", COMPLETION, fault)
        now = path.read_bytes()
        assert now.startswith(earlier)
        if answer:
            assert cli.replies(now) == cli.replies(earlier) * 2
        elif (fault.kind, fault.span) != ("file", "lasting"):  # then ftruncate fails too
            assert cli.replies(now) in (cli.replies(earlier), cli.replies(earlier) * 2), (failed, now)
        return failed

    sweep(attempt, "open, flock, fstat, pread, write, close", memory=17)
    assert_holds_no_more(victim, held)


@pytest.mark.parametrize("kind", ["adapter", "weights"])
def test_a_load_is_all_or_nothing(kind, victim, sweep):
    def load(name, fault=NONE):
        if kind == "weights":
            return post(victim, "/update_weights_from_disk", {"model_path": name}, fault)
        body = {"lora_name": "policy", "lora_path": f"{name}-lora", "load_inplace": True}
        return post(victim, "/v1/load_lora_adapter", body, fault)

    def reply():
        body = COMPLETION | ({"model": "policy"} if kind == "adapter" else {})
        return post(victim, "/v1/completions", body)[1]["choices"][0]["record"] | {"stats": None}

    replies = {name: load(name) and reply() for name in ("new", "old")}
    assert replies["new"]["logprobs"] != replies["old"]["logprobs"]
    held = victim.switch(NONE)[1]

    def attempt(fault):
        failed, answer = load("new", fault)
        assert reply() == replies["new" if answer else "old"]
        load("old")
        return failed

    sweep(attempt, "open, pread", memory=61, file=5, short=17, signal=17)
    assert reply() == replies["old"]
    assert_holds_no_more(victim, held)


def test_the_status_says_whether_a_route_took_effect(victim):
    """Every allocation fails, so some do after the change, while the answer is written."""
    adapter = {"lora_name": "passing", "lora_path": "new-lora", "load_inplace": True}
    answers = []

    def unload(fault):
        post(victim, "/v1/load_lora_adapter", adapter)
        failed, answer = post(victim, "/v1/unload_lora_adapter", {"lora_name": "passing"}, fault)
        names = [model["id"] for model in victim.server.json("/v1/models")["data"]]
        assert ("passing" in names) == (answer is None)
        answers.append(answer)
        return failed

    def pause(fault):
        failed, answer = post(victim, "/pause", {}, fault)
        assert victim.server.json("/is_paused")["is_paused"] == (answer is not None)
        post(victim, "/resume", {})
        answers.append(answer)
        return failed

    for attempt in (unload, pause):
        answers.clear()
        faults.fail_in_turn(attempt, {})
        assert None in answers and {"success": True} in answers

"""Adapters over HTTP, and the routes by which a trainer steers the server."""

import signal

import pytest
from support import adapters, cli, tiny
from support.served import events, eventually, parse, receive, serve

ASK = {"prompt": list(range(5, 85)), "max_tokens": 6, "seed": 1, "logprobs": 0}
ENDLESS = {"prompt": [5], "max_tokens": 4000, "ignore_eos": True, "n": 16, "draft": False}
LOAD, UNLOAD, GENERATE = "/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/inference/v1/generate"


def write_model(path):
    folder = tiny.write_folder("qwen3", path)
    tiny.edit_json(folder / "config.json", max_position_embeddings=4096)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("trainer") / "model")


@pytest.fixture
def server(folder, tmp_path):
    (tmp_path / "shared").mkdir()
    with serve(folder, "--trainer-dir", tmp_path / "shared", "--return-sampling-mask") as server:
        yield server


def post(server, path, status=200):
    return server.json(path, b"", status)


def expected(folder, *flags):
    record = cli.record(folder, "--prompt-ids", ASK["prompt"], "-n", 6, "--seed", 1, "--logprobs", *flags)
    return f"{record['model']}-numerics1", record["logprobs"]


def served(server, **body):
    answer = server.json("/v1/completions", ASK | body)
    return answer["system_fingerprint"], answer["choices"][0]["logprobs"]["token_logprobs"]


def test_the_routes_are_off_without_a_folder(folder):
    with serve(folder) as server:
        for path in (
            LOAD,
            UNLOAD,
            GENERATE,
            "/pause",
            "/resume",
            "/reset_prefix_cache",
            "/update_weights_from_disk",
        ):
            assert "--trainer-dir" in server.refusal({}, path, 404)["message"]


def test_a_request_names_its_adapter(folder, tmp_path):
    first, second = (adapters.write(folder, tmp_path / name, ord(name)) for name in "xy")
    with serve(folder, "--lora", f"org/sql={first}", "--lora", f"chat={second}") as server:
        assert served(server, model="org/sql") == expected(folder, "--lora", first)
        assert served(server, model="model") == served(server) == expected(folder)
        listed = server.json("/v1/models")["data"]
        assert [(model["id"], model.get("parent")) for model in listed] == [
            ("model", None),
            ("org/sql", "model"),
            ("chat", "model"),
        ]
        assert server.json("/v1/models/chat")["system_fingerprint"] == expected(folder, "--lora", second)[0]
        assert server.refusal(ASK | {"model": "chta"}, status=404)["code"] == "model_not_found"
        for path, body in (
            ("/v1/responses", {"input": "a", "max_output_tokens": 16}),
            ("/v1/messages", {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}),
        ):
            answer = server.json(path, body | {"model": "chat"})
            assert (answer["model"], answer["system_fingerprint"]) == (
                "chat",
                listed[2]["system_fingerprint"],
            )
    with serve(folder, "--lora", first) as server:
        assert served(server, model="gpt-4o") == expected(folder, "--lora", first)


def test_adapters_come_and_go(server, folder, tmp_path):
    first, second = (adapters.write(folder, tmp_path / "shared" / name, ord(name)) for name in "xy")
    assert server.request(LOAD, {"lora_name": "p", "lora_path": str(first)}).data.startswith(b"Success")
    assert served(server, model="p") == expected(folder, "--lora", first)
    assert "load_inplace" in server.refusal({"lora_name": "p", "lora_path": "y"}, LOAD)["message"]
    assert server.request(LOAD, {"lora_name": "p", "lora_path": "y", "load_inplace": True}).status == 200
    assert served(server, model="p") == expected(folder, "--lora", second)
    assert server.refusal({"lora_name": "model", "lora_path": "y"}, LOAD)["param"] == "lora_name"
    assert server.request(UNLOAD, {"lora_name": "p"}).status == 200
    server.refusal({"lora_name": "p"}, UNLOAD, 404)
    server.refusal(ASK | {"model": "p"}, status=404)


def test_nothing_outside_the_folder_is_read(server, folder, tmp_path):
    shared, outside = tmp_path / "shared", adapters.write(folder, tmp_path / "shared-not")
    (shared / "link").symlink_to(outside)
    inside = adapters.write(folder, shared / "half")
    (inside / "adapter_config.json").unlink()
    (inside / "adapter_config.json").symlink_to(outside / "adapter_config.json")
    paths = [outside, "../shared-not", "link", tmp_path / "none", "org/repo", f"{outside}/../shared/half"]
    messages = {server.refusal({"lora_name": "p", "lora_path": str(path)}, LOAD)["message"] for path in paths}
    assert messages == {"'lora_path' names nothing in the server's --trainer-dir"}
    assert (
        "adapter_config.json is a link"
        in server.refusal({"lora_name": "p", "lora_path": "half"}, LOAD)["message"]
    )
    assert server.json("/update_weights_from_disk", {"model_path": str(folder)}, 400)["success"] is False


def test_new_weights_come_from_disk(server, folder, tmp_path):
    trained = write_model(tmp_path / "shared" / "step-1")
    with tiny.edited_weights(trained) as tensors:
        tensors["model.norm.weight"] *= 1.5
    assert served(server) == expected(folder)
    assert server.json("/update_weights_from_disk", {"model_path": str(trained), "flush_cache": True})[
        "success"
    ]
    assert served(server) == expected(trained) != expected(folder)
    assert server.json("/v1/models")["data"][0]["system_fingerprint"] == expected(trained)[0]


def test_a_reset_forgets_the_prefixes(server):
    def cached():
        return server.json("/v1/completions", ASK)["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached(), cached()] == [0, 79]
    assert post(server, "/reset_prefix_cache") == {"success": True}
    assert [cached(), cached()] == [0, 79]


def test_ids_go_in_and_ids_come_out(server):
    params = {"seed": 1, "max_tokens": 6, "top_k": 5, "temperature": 0.8, "logprobs": 2, "n": 2}
    body = {
        "token_ids": [5, 6],
        "sampling_params": params | {"skip_special_tokens": False},
        "request_id": "mine",
    }
    response = server.request(GENERATE, body)
    answer, plain = (
        parse(response.data),
        server.choices({"prompt": [5, 6], "return_sampling_mask": True} | params),
    )
    assert answer["request_id"] == "mine" and response.getheader("X-Eadem-Ignored") is None
    for choice, other in zip(answer["choices"], plain, strict=True):
        assert all(choice[name] == other[name] for name in ("token_ids", "sampling_mask", "finish_reason"))
        content = choice["logprobs"]["content"]
        assert [entry["logprob"] for entry in content] == other["logprobs"]["token_logprobs"]
        assert [entry["top_logprobs"][0]["token_id"] for entry in content] == choice["token_ids"]
    chunks = events(server.request(GENERATE, body | {"stream": True}).data)
    assert [
        t for chunk in chunks for c in chunk["choices"] if c["index"] == 1 for t in c["token_ids"]
    ] == plain[1]["token_ids"]
    long = server.json(
        GENERATE, {"token_ids": [5] * 4060, "sampling_params": {"ignore_eos": True}, "prompt_logprobs": 0}
    )
    assert len(long["choices"][0]["token_ids"]) == 37 and len(long["prompt_logprobs"]) == 4060
    for change, param in (
        ({"token_ids": []}, "token_ids"),
        ({"token_ids": [10**6]}, "token_ids"),
        ({"sampling_params": {"top_p": 2}}, "top_p"),
    ):
        assert server.refusal(body | change, GENERATE)["param"] == param


def begin_endless(server):
    connection = server.send(ENDLESS)
    eventually(lambda: server.metrics()["generated_tokens_total"] > 0)
    return connection


def test_a_pause_that_keeps_freezes_replies_and_holds_requests_for_the_new_adapter(server, folder, tmp_path):
    adapter = adapters.write(folder, tmp_path / "shared" / "x")
    running = begin_endless(server)
    assert post(server, "/pause?mode=keep&clear_cache=false") == {"status": "paused"}
    held = server.send(ASK | {"model": "p"})
    assert server.request(LOAD, {"lora_name": "p", "lora_path": "x"}).status == 200
    eventually(lambda: len({server.metrics()["generated_tokens_total"] for _ in range(30)}) == 1)
    assert (
        server.json("/is_paused") == {"is_paused": True}
        and server.metrics()["generated_tokens_total"] < 64000
    )
    running.close()
    post(server, "/resume")
    assert (
        parse(receive(held).data)["choices"][0]["logprobs"]["token_logprobs"]
        == expected(folder, "--lora", adapter)[1]
    )


def test_a_pause_that_aborts_returns_what_was_drawn(server):
    running = begin_endless(server)
    post(server, "/pause")
    assert {choice["finish_reason"] for choice in parse(receive(running).data)["choices"]} == {"abort"}
    assert server.refusal(ASK, status=503)["code"] == "paused"
    assert post(server, "/pause?mode=soon", 400)["error"]["param"] == "mode"
    post(server, "/resume")
    assert server.choice(ASK)["finish_reason"] in ("stop", "length")


def test_a_pause_that_waits_lets_replies_finish(server):
    running = server.send(ENDLESS | {"n": 1, "max_tokens": 1500})
    eventually(lambda: server.metrics()["generated_tokens_total"] > 0)
    post(server, "/pause?mode=wait")
    assert server.metrics()["generated_tokens_total"] == 1500
    assert parse(receive(running).data)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("stops", [False, True])
def test_held_requests_block_neither_resuming_nor_stopping(folder, tmp_path, stops):
    with serve(folder, "--trainer-dir", tmp_path, "--max-connections", 3) as server:
        post(server, "/pause?mode=keep")
        held = []
        while len(held) < 6 or server.request("/v1/models").status != 429:
            held.append(server.send(ASK))
        if stops:
            server.process.send_signal(signal.SIGTERM)
        else:
            post(server, "/resume")
        assert 200 in {receive(connection).status for connection in held}
        assert not stops or server.process.wait(60) == 0

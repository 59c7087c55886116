"""The limits on adapters, stored responses, evidence and embeddings, under the caps of test_limits.py."""

import json

import pytest
from support import adapters, cli, tiny, tiny_embedders
from support.protocols import RESPONSES
from support.served import serve
from test_limits import MB, call, cap, full, peak

pytestmark = full

TARGET = "0.self_attn.q_proj"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny.write_folder("llama-tied", tmp_path_factory.mktemp("model"))
    tiny.edit_json(folder / "config.json", max_position_embeddings=8192)
    return folder


def test_an_adapters_rank_and_name(model, tmp_path):
    work = ("run", model, "-p", "a", "-n", 1, "--cache-mb", 16, "--lora")
    call(*work, adapters.write(model, tmp_path / "most", rank=512, targets=TARGET))
    for rank in (513, 8192):
        assert "512" in call(
            *work, adapters.write(model, tmp_path / "past", rank=rank, targets=TARGET), status=2
        )
    call(*work, f"{'n' * 255}={tmp_path / 'most'}")
    for size in (256, 100_000):
        assert "255" in call(*work, f"{'n' * size}={tmp_path / 'most'}", status=2)


def test_an_adapters_pattern_that_backtracks(model, tmp_path):
    """It matches no module, which a naive matcher takes exponential time to find."""
    state = adapters.state_dict(model, 0, targets=TARGET)
    slow = adapters.save(state, tmp_path / "slow", alpha_pattern={"(.|.|.)+(.|.)+z": 1})
    done = cli.call("run", model, "-p", "a", "-n", 1, "--cache-mb", 16, "--lora", slow, preexec_fn=cap)
    assert done.returncode == 0 or (done.returncode == 2 and b"alpha_pattern" in done.stderr), done


def test_the_number_of_adapters(model, tmp_path):
    adapters.write(model, tmp_path / "lora", targets=TARGET)
    with serve(model, "--trainer-dir", tmp_path, "--cache-mb", 16) as server:
        cap(server.process.pid)

        def load(name, **more):
            return server.request("/v1/load_lora_adapter", {"lora_name": name, "lora_path": "lora"} | more)

        assert {load(f"v{i}").status for i in range(256)} == {200}
        assert b"limit of 256 adapters" in load("more").data
        assert load("v0", load_inplace=True).status == 200
        assert server.request("/v1/unload_lora_adapter", {"lora_name": "v0"}).status == 200
        assert load("more").status == 200 and server.choice({"model": "more", "prompt": "a"})


def test_a_hundred_times_what_the_store_holds(model):
    body = {"input": "a", "max_output_tokens": 1, "metadata": {"note": "x" * 100_000}}
    with serve(model, "--max-stored-mb", 1, "--cache-mb", 16) as server:
        cap(server.process.pid)
        first = server.json(RESPONSES, body)
        assert len(json.dumps(server.json(f"{RESPONSES}/{first['id']}"))) > 100_000
        before = peak(server)
        ids = [server.json(RESPONSES, body)["id"] for _ in range(1000)]
        assert peak(server) - before < 16 * MB
        assert [server.request(f"{RESPONSES}/{name}").status for name in (ids[0], ids[-1])] == [404, 200]


def test_the_size_of_a_sampling_mask(model, tmp_path):
    """A filter that keeps nearly all of the vocabulary."""
    prompts = cli.write_lines(tmp_path / "prompts", [{"prompt": "a"}])
    work = ("rollout", model, prompts, "-o", "-", "--samples", 4096, "--cache-mb", 16, "--ignore-eos")
    work += ("--top-k", 256, "--return-sampling-mask", "-n")
    done = cli.call(*work, 33, preexec_fn=cap)
    assert done.returncode and b"sampling mask holds more than 8192 ids" in done.stderr, done.stderr


def test_the_routes_of_a_batch(tmp_path):
    folder = tiny.write_folder("qwen3-moe", tmp_path)
    tiny.edit_json(folder / "config.json", max_position_embeddings=1 << 17)
    body = {"prompt": [[5] * 100_000] * 8, "n": 128, "max_tokens": 1, "return_routed_experts": True}
    with serve(folder) as server:
        cap(server.process.pid, 4096)
        assert "more than 256 million routed experts" in server.refusal(body)["message"]


def test_the_texts_of_a_request(tmp_path):
    reranker = tiny_embedders.write_bert(tmp_path, scores=True)
    with serve(reranker, "--max-queue", 4, "--max-body-mb", 1) as server:
        cap(server.process.pid)
        assert len(server.json("/v1/rerank", {"query": "a", "documents": ["a"] * 64})["results"]) == 64
        for count in (65, 100_000):
            body = {"query": "a", "documents": ["a"] * count}
            assert "from 1 to 64 texts" in server.refusal(body, "/v1/rerank")["message"]
        body = {"query": "a " * (MB // 32), "documents": ["a"] * 64, "truncate": True}
        assert len(server.json("/v1/rerank", body)["results"]) == 64
        body["query"] += "a"
        assert "more than 4 MiB" in server.refusal(body, "/v1/rerank")["message"]


def test_the_values_of_a_request(tmp_path):
    """With so long a queue, it is the embeddings' size that limits their number."""
    most = 2**24 // tiny_embedders.HIDDEN
    with serve(tiny_embedders.write("bert-mean", tmp_path), "--max-queue", most) as server:
        cap(server.process.pid, 4096)
        body = {"input": ["a"] * most, "encoding_format": "base64"}
        data = server.json("/v1/embeddings", body)["data"]
        assert len(data) == most and len({item["embedding"] for item in data}) == 1
        body["input"].append("a")
        assert f"from 1 to {most} texts" in server.refusal(body, "/v1/embeddings")["message"]


@pytest.mark.parametrize("command", ["diff", "drafts", "perplexity"])
def test_a_file_with_no_end(model, command, tmp_path):
    prompts = cli.write_lines(tmp_path / "prompts", [{"prompt": "a"}])
    words = {
        "diff": ("diff", "/dev/zero", "/dev/zero"),
        "drafts": ("rollout", model, prompts, "-o", "-", "--cache-mb", 16, "--draft-from", "/dev/zero"),
        "perplexity": ("perplexity", model, "--cache-mb", 16, "-f", "/dev/zero"),
    }[command]
    assert "/dev/zero" in call(*words, status=2)


@pytest.mark.parametrize("depth", [600, 2000, 100_000])
def test_a_lenient_schema_that_nests_deeply(model, depth, tmp_path):
    schema = '{"type": "array", "items": ' * depth + "{}" + "}" * depth
    line = {"prompt": "a", "json_schema": schema, "lenient_schema": True}
    work = (
        "rollout",
        model,
        cli.write_lines(tmp_path / "prompts", [line]),
        "-o",
        "-",
        "-n",
        2,
        "--cache-mb",
        16,
    )
    if depth <= 2048:
        call(*work)
    else:
        assert "deep" in call(*work, status=2)

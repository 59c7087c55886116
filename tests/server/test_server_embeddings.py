"""Embeddings and reranking over HTTP give the library's bits."""

import json

import eadem
import numpy as np
import pytest
from support import mpi, tiny
from support import tiny_embedders as embedders
from support.served import Server, eventually, leave, parse, serve
from support.tiny_embedders import QUERY, RERANKER, TEXTS

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"


def served_with_engine(name, factory):
    folder = embedders.write(name, factory.mktemp(name))
    with serve(folder, "--max-queue", 64, "--max-body-mb", 1) as server:
        server.engine = eadem.Engine(folder)
        yield server


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    yield from served_with_engine("bert-mean", tmp_path_factory)


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    yield from served_with_engine(RERANKER, tmp_path_factory)


def embed(server, given, **fields):
    data = server.json(EMBEDDINGS, {"input": given} | fields)["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return np.float32([item["embedding"] for item in data])


def test_openais_package(bert):
    expected = bert.engine.embed(TEXTS)
    packed = bert.client.embeddings.create(model="text-embedding-3-small", input=TEXTS)
    listed = bert.strict_clients()[0].embeddings.create(model="any", input=TEXTS, encoding_format="float")
    for answer in (packed, listed):
        assert np.float32([item.embedding for item in answer.data]).tobytes() == expected.tobytes()
        assert answer.usage.total_tokens == sum(len(bert.engine.tokenize(text)) for text in TEXTS)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"dimensions": 7}, {"dimensions": 7}),
        ({"normalize": False}, {"normalize": False}),
        ({"prompt_name": "query"}, {"prompt_name": "query"}),
        ({"input_type": "search_query"}, {"prompt_name": "query"}),
        ({"truncate": True}, {"truncate": True}),
    ],
)
def test_each_field(bert, fields, options):
    text = "cat " * (999 if "truncate" in fields else 9)
    assert np.array_equal(embed(bert, text, **fields), bert.engine.embed([text], **options))


def test_ids_must_be_this_tokenizers(bert):
    ids = [bert.engine.tokenize(text) for text in TEXTS]
    assert np.array_equal(embed(bert, ids), embed(bert, TEXTS)) and np.array_equal(
        embed(bert, ids[0]), embed(bert, TEXTS[0])
    )
    for foreign in ([7, 8], [7, 99999], ids[0][1:], ids[0][:-1]):
        assert "check_embedding_ctx_length" in bert.refusal({"input": [foreign]}, EMBEDDINGS)["message"]


def test_ranking(reranker):
    documents, scores = [*TEXTS, TEXTS[0]], reranker.engine.rerank(QUERY, [*TEXTS, TEXTS[0]])
    best = np.argsort(-scores, kind="stable").tolist()
    results = reranker.json(RERANK, {"query": QUERY, "documents": documents})["results"]
    assert [(r["index"], np.float32(r["relevance_score"])) for r in results] == [(i, scores[i]) for i in best]
    body = {
        "query": QUERY,
        "documents": [{"text": d} for d in documents],
        "top_n": 2,
        "return_documents": True,
    }
    assert reranker.json("/v2/rerank", body)["results"] == [
        r | {"document": {"text": documents[r["index"]]}} for r in results[:2]
    ]


@pytest.mark.parametrize(
    ("path", "body", "param", "words"),
    [
        (
            EMBEDDINGS,
            {"input": ["a", "cat " * 299]},
            "input",
            '301 tokens, but the context holds 300 (in input[1]); split the text, or send "truncate"',
        ),
        (EMBEDDINGS, {"input": "cat " * 299}, "input", "maximum context length is 300"),
        (EMBEDDINGS, {"input": []}, "input", "from 1 to 1024"),
        (EMBEDDINGS, {"input": ["a"] * 1025}, "input", "from 1 to 1024"),
        (EMBEDDINGS, {"input": ["a", None]}, "input", "input[1] must be a string"),
        (EMBEDDINGS, {"input": "a", "dimensions": 49}, "dimensions", "from 1 to 48"),
        (EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        (EMBEDDINGS, {"input": "a", "prompt_name": "b"}, "prompt_name", "no prompt named 'b'"),
        (EMBEDDINGS, {"input": "a", "truncate_prompt_tokens": 5}, "truncate_prompt_tokens", "not supported"),
        (RERANK, {"documents": ["a"]}, "query", "must be a string"),
        (RERANK, {"query": "a", "documents": ["b", "cat " * 317]}, "documents", "(in documents[1])"),
        (
            RERANK,
            {"query": "a " * 9000, "documents": ["b"] * 300, "truncate": True},
            "query",
            "split the request",
        ),
    ],
)
def test_refusals(bert, reranker, path, body, param, words):
    error = (bert if path == EMBEDDINGS else reranker).refusal(body, path)
    assert error["param"] == param and words in error["message"]


def test_each_model_serves_only_its_routes(bert, reranker):
    assert "no reranker" in bert.refusal({"query": "a", "documents": ["b"]}, RERANK)["message"]
    assert "only reranks" in reranker.refusal({"input": "a"}, EMBEDDINGS)["message"]
    assert "/v1/embeddings" in bert.refusal({"messages": [{"role": "user", "content": "a"}]})["message"]
    assert "only embeds" in bert.refusal({"prompt": "a"})["message"]


def test_a_chat_model_embeds_only_if_it_is_told_how(tmp_path):
    folder = tiny.write_folder("llama", tmp_path)
    for flags, words in [
        ((), "name no pooling"),
        (("--pooling", "last", "--deny", "embeddings"), "started without"),
    ]:
        with serve(folder, *flags) as server:
            assert words in server.refusal({"input": "a"}, EMBEDDINGS)["message"]
    with serve(folder, "--pooling", "last") as server:
        assert np.array_equal(embed(server, TEXTS), eadem.Engine(folder, pooling="last").embed(TEXTS))


def test_the_queue_is_bounded_and_a_client_may_leave(tmp_path):
    with serve(embedders.write("bert-mean", tmp_path), "--max-queue", 512, "--isa", "scalar") as server:
        busy = server.connect()
        busy.request("POST", EMBEDDINGS, json.dumps({"input": ["a " * 290] * 8192}))
        eventually(lambda: server.metrics()["running_choices"])
        response = server.request(EMBEDDINGS, {"input": "a"})
        assert (response.status, parse(response.data)["error"]["code"]) == (429, "queue_full")
        leave(busy)
        server.wait_for("responses_total:499", 1)
        assert embed(server, "a").shape == (1, 48) and server.metrics()["rows_total"] < 290 * 4096


@pytest.mark.parametrize("name", ["bert-mean", RERANKER, "llama-mean", "qwen35-last"])
def test_two_ranks_give_the_same_bits(name, tmp_path):
    folder = embedders.write(name, tmp_path / "model")
    engine, texts = eadem.Engine(folder), TEXTS * 8
    with (
        (tmp_path / "log").open("w+b") as log,
        mpi.Launcher(tmp_path).start(("serve", folder, "--port", 0), (), (), stderr=log) as process,
    ):
        server = Server(process, log)
        eventually(server.is_ready)
        if name == RERANKER:
            results = sorted(
                server.json(RERANK, {"query": QUERY, "documents": texts})["results"], key=lambda r: r["index"]
            )
            assert np.array_equal(
                np.float32([r["relevance_score"] for r in results]), engine.rerank(QUERY, texts)
            )
        else:
            assert np.array_equal(embed(server, texts), engine.embed(texts))

"""Records from the server, and vLLM's fields for evaluation."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor

import eadem
import numpy as np
import pytest
from support import cli
from support.served import events, serve

CHAT = {"messages": [{"role": "user", "content": "the cat"}], "max_tokens": 6, "seed": 1}
COMPLETION = {"prompt": [5, 6, 7, 8], "max_tokens": 6, "seed": 1}


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("body", [CHAT, COMPLETION])
def test_each_choice_has_a_record_that_holds(server, folder, body, stream):
    choices = server.choices(body | {"n": 2, "index": 3, "return_record": True, "stream": stream})
    records = [choice["record"] for choice in choices]
    assert [(record["index"], record["ids"]) for record in records] == [
        (3 + i, c["token_ids"]) for i, c in enumerate(choices)
    ]
    assert server.choices(body | {"n": 5})[4]["token_ids"] == records[1]["ids"] != records[0]["ids"]
    assert cli.output("verify", folder, "-", stdin=json.dumps(records).encode()) == "2 records hold\n"


def test_every_protocol_appends_whole_records(folder, tmp_path):
    path = tmp_path / "records.jsonl"
    asked = [
        ("/v1/chat/completions", CHAT | {"n": 3}),
        (
            "/v1/completions",
            COMPLETION | {"prompt": [[5], [6, 7]], "echo": True, "logprobs": 1, "stream": True},
        ),
        ("/v1/responses", {"input": "the cat", "max_output_tokens": 16}),
        ("/v1/messages", {"messages": CHAT["messages"], "max_tokens": 4, "stream": True}),
    ]
    with serve(folder, "--records", path) as server, ThreadPoolExecutor(8) as pool:
        assert {response.status for response in pool.map(lambda pair: server.request(*pair), asked * 4)} == {
            200
        }
        server.refusal(CHAT | {"top_p": 7})
        assert cli.output("verify", folder, path) == "28 records hold\n"
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        path.rename(tmp_path / "rotated")
        path.write_text('{"torn":')
        answer = server.json("/v1/completions", COMPLETION)
        assert json.loads(path.read_bytes().splitlines()[1])["stats"]["response"] == answer["id"]

        path.unlink()
        path.mkdir()
        assert server.refusal(COMPLETION, status=500)["code"] == "not_recorded"
        assert events(server.request("/v1/completions", COMPLETION | {"stream": True}).data)[-1]["error"]
    for other, cause in (
        (tmp_path / "none" / "r", "No such"),
        (folder / "model.safetensors", "not a file of records"),
    ):
        assert cause.lower() in cli.refusal("serve", folder, "--port", 0, "--records", other).lower()


def test_prompt_logprobs_have_vllms_shape_and_true_ranks(server, folder):
    prompt = COMPLETION["prompt"]
    choice = server.choice(COMPLETION | {"prompt_logprobs": 3, "logprobs": 1})
    assert choice["prompt_logprobs"][0] is None and max(map(len, choice["logprobs"]["top_logprobs"])) <= 2
    with eadem.Engine(folder, threads=1) as engine:
        vocab = engine.info.vocab
        for at, entries in enumerate(choice["prompt_logprobs"][1:], 1):
            every = np.concatenate(engine.score([prompt[:at]] * vocab, [[token] for token in range(vocab)]))
            order = np.argsort(-every, kind="stable").tolist()
            assert list(map(int, entries)) == list(dict.fromkeys([prompt[at], *order[:3]]))
            for token, entry in entries.items():
                assert (np.float32(entry["logprob"]), entry["rank"]) == (
                    every[int(token)],
                    order.index(int(token)) + 1,
                )
    assert max(entry["rank"] for entries in choice["prompt_logprobs"][1:] for entry in entries.values()) > 4
    chat = server.json("/v1/chat/completions", CHAT | {"prompt_logprobs": 0})
    assert [len(entries) for entries in chat["prompt_logprobs"][1:]] == [1] * (
        chat["usage"]["prompt_tokens"] - 1
    )
    assert server.refusal(COMPLETION | {"prompt_logprobs": 1, "stream": True})["param"] == "prompt_logprobs"
    assert server.refusal({"input": "a", "prompt_logprobs": 1}, "/v1/responses")["param"] == "prompt_logprobs"


def test_tokens_can_be_spelt_as_ids(server):
    choice = server.choice(COMPLETION | {"logprobs": 256, "return_tokens_as_token_ids": True})
    assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in choice["token_ids"]]
    assert {len(top) for top in choice["logprobs"]["top_logprobs"]} <= {256, 257}
    choice = server.choice(CHAT | {"logprobs": True, "return_tokens_as_token_ids": True})
    assert [entry["token"] for entry in choice["logprobs"]["content"]] == [
        f"token_id:{t}" for t in choice["token_ids"]
    ]


def test_the_sampling_mask_is_returned(server):
    choice = server.choice(CHAT | {"top_k": 4, "return_sampling_mask": True})
    assert all(
        token in kept and len(kept) == 4
        for token, kept in zip(choice["token_ids"], choice["sampling_mask"], strict=True)
    )
    assert server.refusal(COMPLETION | {"return_sampling_mask": True})["param"] == "return_sampling_mask"

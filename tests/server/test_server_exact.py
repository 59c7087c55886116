"""Served ids and logprob bits, and the cases that other servers got wrong."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import openai
import pytest
from support import cli, tiny, tokenizer_styles
from support.served import events, leave, parse, receive, serve
from tokenizers import Tokenizer, processors

PROMPT = {"prompt": "the cat", "max_tokens": 24, "ignore_eos": True, "logprobs": 3}
GREEDY = PROMPT | {"temperature": 0}
REPEATING = {"prompt": [44, 45, 46] * 20, "seed": 1, "logprobs": 3, "ignore_eos": True}
HELLO = [{"role": "user", "content": "hi"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("mistral", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with serve(model) as running:
        yield running


@pytest.fixture
def own(tmp_path):
    """A copy that the test may change."""
    return tiny.write_folder("mistral", tmp_path / "model")


def bits(logprobs):
    return np.array(logprobs, np.float32).view(np.uint32).tolist()


def with_accepted(server, body):
    """The choice, and how many of its tokens were drafts."""
    answer = server.json("/v1/completions", body | {"return_token_ids": True})
    return answer["choices"][0], answer["usage"]["completion_tokens_details"]["accepted_prediction_tokens"]


# ---- Bits ----


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"temperature": 0},
        {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "min_p": 0.05},
        {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.6},
    ],
    ids=json.dumps,
)
def test_no_bias_equals_the_library(server, model, fields):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
    flags += ["--seed", 9, "--index", 1, "-n", 40, "--top-logprobs", 2]
    record = cli.record(model, "-p", "hi", *flags)
    body = {"messages": HELLO, "seed": 9, "n": 2, "max_tokens": 40, "logprobs": True, "top_logprobs": 2}
    for bias in ({}, {"logit_bias": None}, {"logit_bias": {}}, {"logit_bias": {5: 0, 6: -0.0}}):
        choice = server.choices(body | fields | bias)[1]
        entries = choice["logprobs"]["content"]
        assert (choice["prompt_token_ids"], choice["token_ids"]) == (record["prompt_ids"], record["ids"])
        assert choice["message"]["content"] == record["text"]
        assert bits([entry["logprob"] for entry in entries]) == bits(record["logprobs"])
        assert bits([[top["logprob"] for top in entry["top_logprobs"]] for entry in entries]) == bits(
            [[logprob for _, logprob in top] for top in record["top_logprobs"]]
        )


@pytest.mark.parametrize("temperature", [0, 1, 1000])
def test_a_banned_token_never_appears(server, temperature):
    body = REPEATING | {"max_tokens": 100, "n": 2, "temperature": temperature, "logprobs": None}
    banned = {id for choice in server.choices(body) for id in choice["token_ids"]}
    for choice in server.choices(body | {"logit_bias": dict.fromkeys(banned, -100)}):
        assert len(choice["token_ids"]) == 100 and not banned & set(choice["token_ids"])
    all_but_one = dict.fromkeys(range(1, len(tiny.TOKENS)), -100)
    assert server.choices(body | {"logit_bias": all_but_one})[0]["token_ids"] == [0] * 100


def test_a_ban_of_the_first_token_gives_the_runner_up(server):
    plain = server.choice(GREEDY)
    banned = server.choice(GREEDY | {"logit_bias": {plain["token_ids"][0]: -100}})["logprobs"]
    runner_up = list(plain["logprobs"]["top_logprobs"][0].items())[1]
    assert (banned["tokens"][0], banned["token_logprobs"][0]) == runner_up


def test_a_bias_holds_through_a_draft(server):
    choice, accepted = with_accepted(server, {"prompt": [44] * 60, "logit_bias": {44: 100}, "max_tokens": 8})
    assert choice["token_ids"] == [44] * 8 and accepted > 0


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_biased_and_drafted_equals_undrafted(server, temperature):
    body = REPEATING | {"max_tokens": 200, "temperature": temperature, "logit_bias": {44: 12, 45: -100}}
    body["frequency_penalty"] = 0.1  # so that drafts of 44 come to fail
    plain, accepted = with_accepted(server, body | {"draft": False})
    assert accepted == 0 and len(set(plain["token_ids"])) > 1
    assert all(len(top) >= 3 and max(top.values()) < 0 for top in plain["logprobs"]["top_logprobs"])
    drafted, accepted = with_accepted(server, body)
    assert drafted == plain and accepted > 0


def test_a_prediction_changes_only_the_speed(server):
    letters = {tiny.TOKENS.index(letter): 50 for letter in "xyzq"}
    body = PROMPT | {"seed": 1, "logit_bias": letters}
    plain, _ = with_accepted(server, body | {"draft": False})
    for guess, least in [(plain["text"], 20), ([{"type": "text", "text": plain["text"][:9] + "!"}], 9)]:
        choice, accepted = with_accepted(server, body | {"prediction": {"type": "content", "content": guess}})
        assert choice == plain and accepted >= least


def test_concurrent_equals_solo(own):
    """Half have a bias, so each of the others is an unbiased neighbour. An endless one is beside them all."""
    bodies = [
        PROMPT
        | {"prompt": tiny.sequence("shared", 5 + 17 * i), "seed": i, "max_tokens": 40, "stream": i % 3 == 0}
        | {"echo": i % 4 == 0, "logit_bias": {44: 9, i: -100} if i % 2 else None}
        for i in range(16)
    ]
    tiny.edit_json(own / "config.json", max_position_embeddings=1 << 18)
    with serve(own, "--draft", "off") as alone:
        expected = [alone.choice(body | {"cache_prompt": False, "stream": False}) for body in bodies]
    with serve(own, "--threads", 2, "--chunk", 32) as crowded, ThreadPoolExecutor(16) as pool:
        neighbour = crowded.send({"prompt": [1], "max_tokens": -1, "draft": False, "logit_bias": {44: 100}})
        crowded.wait_for("running_choices", 1)
        assert list(pool.map(crowded.choice, bodies)) == expected
        leave(neighbour)


def test_scoring_a_reply_gives_the_bits_that_it_was_drawn_with(server):
    drawn = server.choice(REPEATING | {"max_tokens": 80, "temperature": 0.7, "logit_bias": {44: 9}})
    start = len(drawn["prompt_token_ids"])
    body = {"prompt": drawn["prompt_token_ids"] + drawn["token_ids"], "echo": True, "logprobs": 3}
    scored = server.choice(body | {"max_tokens": 0})["logprobs"]
    assert bits(scored["token_logprobs"][start:]) == bits(drawn["logprobs"]["token_logprobs"])
    assert scored["top_logprobs"][start:] == drawn["logprobs"]["top_logprobs"]


def test_seeds_1_2_1(server):
    first, second, third = (server.choice(PROMPT | {"seed": seed}) for seed in (1, 2, 1))
    assert first == third and first["token_ids"] != second["token_ids"]


@pytest.mark.parametrize("length", [1, 64, 65, 200])
def test_a_wholly_cached_prompt(server, length):
    body = GREEDY | {"prompt": tiny.sequence(f"cached {length}", length)}
    first, second = (server.json("/v1/completions", body) for _ in range(2))
    assert first["choices"] == second["choices"] and first["choices"][0]["text"]
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] == length - 1


@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("length", [1, 70])
def test_echo_has_an_entry_for_each_token(server, length, max_tokens):
    """The second time the prompt is cached, and the reply is an end token, which still counts."""
    body = {"prompt": [tiny.sequence("echo", length)], "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    for _ in range(2):
        logprobs = server.choice(body | {"logit_bias": {tiny.EOS_ID: 100}})["logprobs"]
        assert {len(column) for column in logprobs.values()} == {length + max_tokens}
        assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
        assert all(logprob < 0 for logprob in logprobs["token_logprobs"][1:])


# ---- Text ----


def test_a_stop_string_inside_a_token(own):
    file = own / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    token = tokenizer["model"]["vocab"]["?Ċ"] = tokenizer["model"]["vocab"].pop("Ã©")
    tokenizer["model"]["merges"][-1] = ["?", "Ċ"]
    file.write_text(json.dumps(tokenizer))
    with serve(own) as server:
        for stream in (False, True):
            body = {"stop": "\n", "logit_bias": {token: 100}, "stream": stream}
            choice = server.choice(body | {"prompt": "a"})
            assert (choice["text"], choice["token_ids"], choice["finish_reason"]) == ("?", [token], "stop")
            assert server.choice(body | {"messages": HELLO})["message"]["content"] == "?"


def test_an_emoji_that_spans_tokens(server):
    """A falling bias and a presence penalty make the model write four tokens in order."""
    ids = server.json("/tokenize", {"content": "😀"})["tokens"]
    body = {"messages": HELLO, "max_tokens": 4, "presence_penalty": 100, "logprobs": True}
    body |= {"logit_bias": dict(zip(ids, (100, 80, 60, 40), strict=True)), "temperature": 0}
    for stream in (False, True):
        choice = server.choice(body | {"stream": stream})
        entries = choice["logprobs"]["content"]
        assert bytes(byte for entry in entries for byte in entry["bytes"]).decode() == "😀"
        assert (choice["message"]["content"], entries[0]["token"]) == ("😀", r"bytes:\xf0")
    assert server.choice(body | {"max_tokens": 3, "stream": True})["message"]["content"] == "\ufffd"


def test_half_a_surrogate_pair_is_the_replacement_character(server):
    assert server.json("/tokenize", rb'{"prompt": "a\ud83d"}') == server.json(
        "/tokenize", {"prompt": "a\ufffd"}
    )


def test_bytes_that_are_no_text(server):
    for path in ("/tokenize", "/v1/completions"):
        error = server.refusal(b'{"prompt": "\xe6\xad"}', path)
        assert error["param"] == "prompt" and "not valid JSON" in error["message"]


def test_one_bos(own):
    tokenizer, bos = Tokenizer.from_file(str(own / "tokenizer.json")), tiny.TOKENS[tiny.BOS_ID]
    tokenizer.post_processor = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, tiny.BOS_ID)])
    tokenizer.save(str(own / "tokenizer.json"))
    template = "{{ bos_token }}{{ messages[0].content }}"
    tiny.edit_json(own / "tokenizer_config.json", add_bos_token=True, chat_template=template)
    first, *rest = whole = tokenizer.encode("hi").ids
    assert first == tiny.BOS_ID not in rest
    bare = {"prompt": "hi", "add_special_tokens": False}
    with serve(own) as server:
        for body, ids in [({"messages": HELLO}, whole), ({"prompt": "hi"}, whole), (bare, rest)]:
            assert server.choice(body | {"max_tokens": 1})["prompt_token_ids"] == ids
            assert server.json("/tokenize", body)["tokens"] == ids
        assert server.choice({"prompt": rest})["prompt_token_ids"] == rest
        assert server.json("/tokenize", {"content": "hi"})["tokens"] == rest
        assert server.json("/tokenize", {"content": "hi", "add_special": True})["tokens"] == whole


def test_a_tool_reaches_the_template_as_it_was_sent(own):
    """test_template_chat.py holds `tojson` to transformers', which is json.dumps."""
    tiny.edit_json(
        own / "tokenizer_config.json", chat_template="{{ tools | tojson }}{{ messages[0].content }}"
    )
    schema = {"type": "object", "properties": {"z": {"default": 0.1}, "a": {"maximum": 1.0, "minimum": 1}}}
    tools = [
        {"type": "function", "function": {"parameters": schema, "description": "a < b & é", "name": "f"}}
    ]
    with serve(own) as server:
        ids = server.json("/tokenize", {"messages": HELLO, "tools": tools})["tokens"]
        assert (
            server.json("/detokenize", {"tokens": ids})["prompt"]
            == json.dumps(tools, ensure_ascii=False) + HELLO[0]["content"]
        )


@pytest.mark.parametrize("style", ["llama2", "mistral"])
def test_sentencepiece_around_special_tokens(tmp_path, style):
    tokenizer = tokenizer_styles.build(style, 400)
    with mock.patch.dict(tiny.VARIANTS, {"roomy": replace(tiny.VARIANTS["mistral"], vocab=800)}):
        folder = tiny.write_folder("roomy", tmp_path)
    tokenizer_styles.write_folder(
        tokenizer, folder, tokenizer_config={"bos_token": "<s>", "eos_token": "</s>"}
    )
    with serve(folder) as server:
        for text in ("a</s> b", "<s>G"):
            choice = server.choice({"prompt": text, "echo": True, "logprobs": 0, "max_tokens": 0})
            assert (choice["prompt_token_ids"], choice["text"]) == (tokenizer.encode(text).ids, text)
            offsets = choice["logprobs"]["text_offset"]
            assert offsets[0] == 0 and text[offsets[-1] :].strip() == text[-1]
            assert server.json("/tokenize", {"prompt": text})["tokens"] == choice["prompt_token_ids"]


# ---- Unusual models ----


def test_equal_head_rows_give_the_lower_id(server, own):
    best = server.choice(GREEDY)["token_ids"][0]
    assert best > 2
    with tiny.edited_weights(own) as tensors:
        tensors["lm_head.weight"][[2, 297]] = tensors["lm_head.weight"][best]
    for threads in (1, 2, 3):
        with serve(own, "--threads", threads) as tied:
            for body in (GREEDY, PROMPT | {"top_k": 1}):
                assert tied.choice(body | {"max_tokens": 1})["token_ids"] == [2]


def test_a_nan_fails_the_request_and_nothing_else(own):
    with tiny.edited_weights(own) as tensors:
        tensors["model.norm.weight"][5] = np.nan
    with serve(own) as server:
        for body in (GREEDY, PROMPT | {"n": 3}, PROMPT | {"echo": True, "max_tokens": 0}):
            response = server.request("/v1/completions", body)
            error = parse(response.data)["error"]
            assert (response.status, response.headers["X-Should-Retry"]) == (500, "false")
            assert error["code"] == "not_finite" and "NaN" in error["message"]
            assert events(server.request("/v1/completions", body | {"stream": True}).data) == [
                {"error": error}
            ]
        with pytest.raises(openai.APIError, match="NaN"):
            list(server.client.chat.completions.create(model="any", messages=HELLO, stream=True))
        server.wait_for("responses_total:500", 7)
        assert server.is_ready()


def test_an_end_token_listed_only_in_generation_config(server, own):
    ids = server.choice(GREEDY)["token_ids"]
    tiny.edit_json(own / "generation_config.json", eos_token_id=[tiny.EOS_ID, ids[4]], temperature=0.1)
    with serve(own) as edited:
        choice = edited.choice(GREEDY | {"ignore_eos": False})
        assert (choice["token_ids"], choice["finish_reason"]) == (ids[: ids.index(ids[4]) + 1], "stop")
        assert edited.choice(PROMPT | {"seed": 1}) == server.choice(PROMPT | {"seed": 1})  # still neutral


def test_a_refusal_leaves_its_connection_usable(server):
    good, connection = json.dumps(GREEDY).encode(), server.connect()
    connection.connect()
    first_socket = connection.sock
    for path, body, headers, status in [
        ("/v1/completions", b'{"prompt": ', {}, 400),
        ("/v1/completions", b'{"prompt": "a", "best_of": 2, "stream": true}', {}, 400),
        ("/v1/nowhere", good * 1000, {}, 404),
        ("/health", good, {}, 405),
        ("/v1/completions", good, {"Origin": "null"}, 403),
        ("/v1/completions", good.ljust(9 << 20), {}, 413),
    ]:
        connection.request("POST", path, body, headers)
        assert receive(connection).status == status
        connection.request("POST", "/v1/completions", good)
        assert parse(receive(connection).data)["choices"][0]["text"] == server.choice(GREEDY)["text"]
    assert connection.sock is first_socket
    connection.close()

"""A crowd of clients, and thousands of bodies with wrong values, against plain and sanitized builds."""

import copy
import json
import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import adapters, tiny, tiny_embedders
from support.paths import BUILD, FUZZ_BUILD, ROOT, TSAN_BUILD
from support.protocols import LENGTH, MESSAGES, RESPONSES, conversation, lasting, whole_of
from support.served import events, eventually, join, leave, parse, receive, route, serve, typed_events

pytestmark = pytest.mark.full

SECONDS = int(os.environ.get("EADEM_SOAK_SECONDS", "120"))
CLIENTS = 64
HELLO = [{"role": "user", "content": "the cat"}]
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
GENERATE, LOAD = "/inference/v1/generate", "/v1/load_lora_adapter"
POLICY = {"lora_name": "policy", "lora_path": "lora", "load_inplace": True}
SANITIZERS = {"UBSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=1"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It lies in a trainer's folder, beside an adapter."""
    folder = tiny.write_folder("llama-tied", tmp_path_factory.mktemp("trainer") / "model")
    adapters.write(folder, folder.parent / "lora")
    return folder


def program(build):
    if not (build / "eadem").exists():
        pytest.skip(f"{build / 'eadem'} is not built")
    return build / "eadem"


def good_request(dice):
    """A route and a body."""
    ids = tiny.sequence(f"prefix {dice.randrange(4)}", dice.randrange(1, 150))
    turns = [{"role": "user", "content": "the cat " * len(ids)}]
    path, body = dice.choice(
        [
            (None, {"messages": turns, "logprobs": True}),
            (None, {"messages": turns, "input_ids": ids, "logprobs": True}),
            (None, {"model": "policy", "prompt": ids, "logprobs": 1}),
            (None, {"prompt": ids, "logprobs": 2, "echo": dice.random() < 0.3}),
            (None, {"prompt": [ids, ids[::-1]], "logprobs": 0}),
            (RESPONSES, {"input": turns, "top_logprobs": 1}),
            (MESSAGES, {"messages": turns}),
            (EMBEDDINGS, {"input": ["the cat " * n for n in ids[: dice.randrange(1, 4)] if n < 150] or "a"}),
        ]
    )
    if path == EMBEDDINGS:
        return path, body
    bias = {44: 12} | {dice.randrange(45, 298): dice.choice([-100, 3]) for _ in range(20)}
    for fields in (
        {} if path else {"n": 2},
        {"logit_bias": bias},
        {"stop": "e"},
        {"top_p": 0.8},
        {"temperature": 0},
    ):
        body |= fields if dice.random() < 0.3 else {}
    length = {LENGTH.get(path, "max_tokens"): dice.randrange(1, 32)}
    return path or route(body), body | length | {"seed": dice.randrange(99), "return_token_ids": True}


def outcome(path, body, response):
    """What must be the same in every run, streamed or not."""
    assert response.status == 200, response.data
    if path in (RESPONSES, MESSAGES):
        return lasting(
            path, whole_of(typed_events(response.data)) if body.get("stream") else parse(response.data)
        )
    if path == EMBEDDINGS:
        return parse(response.data)["data"]
    return join(events(response.data)) if body.get("stream") else parse(response.data)["choices"]


BAD = [
    (b'{"prompt": ', 400),
    (b'{"prompt": "a", "logit_bias": {"1": 1, "01": 1}}', 400),
    (b'{"prompt": ["a", "b"], "max_tokens": 99999, "min_tokens": 99999, "stream": true}', 400),
    (b'{"prompt": "a", "typical_p": 0.5}', 400),
    (b"[" * 100_000, 400),
    (b" " * ((1 << 20) + 1), 413),
]


def be_a_client(server, seed, cases, deadline):
    """Keeps its connection from one request to the next, unless it leaves. Returns what it did."""
    dice, done = random.Random(seed), Counter()
    with closing(server.connect()) as connection:
        while time.monotonic() < deadline:
            (path, body, expected), luck = dice.choice(cases), dice.random()
            stream = path != EMBEDDINGS and dice.random() < 0.5
            body = body | {"stream": stream, "cache_prompt": dice.random() < 0.8}
            if luck < 0.1:
                data, status = dice.choice(BAD)
                connection.request("POST", "/v1/completions", data)
                assert receive(connection).status == status
                done["bad"] += 1
            elif luck < 0.3:
                data = json.dumps(body | {LENGTH.get(path, "max_tokens"): 500, "ignore_eos": True}).encode()
                sent = data if dice.random() < 0.8 else data[:20]
                connection.request("POST", path, sent, {"Content-Length": len(data)})
                if stream and sent is data and dice.random() < 0.5:
                    response = connection.getresponse()
                    assert response.status == 200 and response.read(600)
                else:
                    time.sleep(dice.random() / 10)
                leave(connection)
                done["left"] += 1
            else:
                connection.request("POST", path, json.dumps(body).encode())
                response = receive(connection)
                assert outcome(path, body, response) == expected, (body, response.data)
                done["good"] += 1
    return done


def be_a_trainer(server, deadline):
    """What it loads is what was there, so no reply may change. Returns how many rounds it made."""
    sample = {"token_ids": [5, 6], "sampling_params": {"seed": 1, "max_tokens": 4, "logprobs": 1}}
    expected, rounds = server.json(GENERATE, sample)["choices"], 0
    while time.monotonic() < deadline:
        for path, body in [
            ("/update_weights_from_disk", {"model_path": "model"}),
            (LOAD, POLICY | {"lora_name": "passing"}),
            ("/pause", {"mode": "keep"}),
            (LOAD, POLICY),
            ("/resume", {}),
            ("/v1/unload_lora_adapter", {"lora_name": "passing"}),
            ("/reset_prefix_cache", {}),
            ("/", None),
        ]:
            assert server.request(path, body).status == 200, path
        assert server.json(GENERATE, sample)["choices"] == expected
        rounds += 1
        time.sleep(1)
    return rounds


def resident_mb(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def handles(process):
    return [len(os.listdir(f"/proc/{process.pid}/{kind}")) for kind in ("fd", "task")]


@pytest.mark.parametrize("build", [BUILD, FUZZ_BUILD, TSAN_BUILD], ids=["plain", "address", "thread"])
def test_soak(model, build):
    """A sanitizer's finding changes the exit status, which `serve` checks. It also holds on to freed memory,
    so only the plain build's must be flat. The cache is small, so that it fills and choices are preempted."""
    dice = random.Random(0)
    both = ("--pooling", "mean", "--trainer-dir", model.parent)
    with serve(model, "--draft", "off", *both) as alone:
        assert alone.request(LOAD, POLICY).status == 200
        requests = [good_request(dice) for _ in range(300)]
        cases = [
            (path, body, outcome(path, body, alone.request(path, body | {"cache_prompt": False})))
            for path, body in requests
        ]
    flags = ("--threads", 2, "--cache-mb", 2, "--max-body-mb", 1, "--max-stored-mb", 1, *both)
    with serve(model, *flags, program=program(build), env=SANITIZERS) as server:
        assert server.request(LOAD, POLICY).status == 200
        server.wait_for("connections", 1)
        at_rest, deadline, memory = handles(server.process), time.monotonic() + SECONDS, []
        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            trainer = pool.submit(be_a_trainer, server, deadline)
            clients = [pool.submit(be_a_client, server, seed, cases, deadline) for seed in range(CLIENTS)]
            for _ in range(40):
                time.sleep(SECONDS / 40)
                memory.append(resident_mb(server.process))
            done = sum((client.result() for client in clients), Counter())
            assert trainer.result() > 0
        eventually(
            lambda: all(now <= then for now, then in zip(handles(server.process), at_rest, strict=True))
        )
        server.wait_for("running_choices", 0)
        metrics = server.metrics()
    statuses = {name[-3:]: count for name, count in metrics.items() if name.startswith("responses_total")}
    early, late = max(memory[10:20]), max(memory[30:])
    print(
        dict(done), statuses, f"{metrics['preemptions_total']} preempted, {early:.1f} MB then {late:.1f} MB"
    )
    assert statuses.keys() == {"200", "400", "413", "499"} and done["good"] >= CLIENTS
    assert statuses["400"] + statuses["413"] == done["bad"] and metrics["waiting_choices"] == 0
    assert build != BUILD or late <= 1.1 * early


# ---- Wrong values ----

CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{{ m.tool_calls | default }}{% endfor %}"
)
COMMON = {
    "max_tokens": 2,
    "logit_bias": {"1": 2},
    "stop": ["a", "<|im_end|>"],
    "stop_token_ids": [3],
    "stream_options": {"include_usage": True},
    "prediction": {"type": "content", "content": [{"type": "text", "text": "a"}]},
    "response_format": {"type": "text", "json_schema": {"name": "a", "schema": None}},
    "structured_outputs": {"json": None, "regex": None, "choice": None, "json_object": False},
    "return_token_ids": True,
}
TURNS = [
    {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "refusal", "refusal": "b"}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "c", "tool_call_id": "1"},
]
RESPONSE_FIELDS = {
    "max_output_tokens": 2,
    "previous_response_id": None,
    "include": ["message.output_text.logprobs", "reasoning.encrypted_content"],
    "text": {"format": {"type": "text", "schema": None}, "verbosity": "low"},
    "tool_choice": "required",
    "reasoning": {"effort": "low"},
    "store": True,
}
NAMESPACE = {
    "type": "namespace",
    "name": "n",
    "tools": [{"type": "custom", "name": "f", "format": {"definition": "a"}}],
}
CUSTOM_ITEMS = [
    {"type": "additional_tools", "tools": [{"type": "function", "name": "g"}]},
    {"id": "msg_1_0", "role": "user", "content": "a"},
    {"type": "reasoning", "encrypted_content": "eadem:b"},
    {"type": "custom_tool_call", "call_id": "1", "namespace": "n", "name": "f", "input": "c"},
    {"type": "custom_tool_call_output", "call_id": "1", "output": "d"},
]
MESSAGE_FIELDS = {
    "max_tokens": 2,
    "stop_sequences": ["a"],
    "tool_choice": {"type": "any", "name": "f", "disable_parallel_tool_use": True},
    "thinking": {"type": "disabled"},
    "output_config": {"effort": None, "format": None},
}
FOUND = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "f"}]}
SEARCH = [
    *HELLO,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "g", "input": {}}]},
    {"role": "user", "content": [FOUND]},
]
SEEDS = [
    ("/v1/completions", COMMON | {"prompt": [[1, 2], "é"], "echo": True, "logprobs": 2}),
    ("/v1/completions", COMMON | {"prompt": [1, 200], "stream": True, "logprobs": 0}),
    ("/v1/chat/completions", COMMON | {"messages": TURNS, "chat_template_kwargs": {"a": 1}}),
    ("/v1/chat/completions", COMMON | {"messages": HELLO, "stream": True, "logprobs": True}),
    ("/tokenize", {"messages": TURNS, "tools": [{"function": {"name": "f"}}], "add_special": False}),
    ("/tokenize", {"prompt": "a", "content": None, "add_special": True, "parse_special": True}),
    ("/detokenize", {"tokens": [1, 200], "with_pieces": True}),
    (
        "/v1/chat/completions",
        {"input_ids": [1, 2], "max_tokens": 2, "logprobs": True, "return_token_details": True},
    ),
    (RESPONSES, conversation(RESPONSES) | RESPONSE_FIELDS),
    (
        RESPONSES,
        RESPONSE_FIELDS
        | {"input": CUSTOM_ITEMS, "tools": [NAMESPACE, {"type": "web_search"}], "stream": True},
    ),
    (MESSAGES, conversation(MESSAGES) | MESSAGE_FIELDS),
    (
        MESSAGES,
        MESSAGE_FIELDS
        | {"messages": SEARCH, "tools": [{"name": "f", "defer_loading": True}], "stream": True},
    ),
    (EMBEDDINGS, {"input": ["a", [1, 2]], "encoding_format": "base64", "dimensions": 3, "normalize": True}),
    (
        EMBEDDINGS,
        {"input": "a", "truncate": True, "prompt_name": "query", "input_type": None, "cache_salt": "s"},
    ),
]
TRAINER_SEEDS = [
    (GENERATE, {"token_ids": [1, 2], "sampling_params": {"max_tokens": 2, "logprobs": 1}, "stream": False}),
    (LOAD, POLICY),
    ("/update_weights_from_disk", {"model_path": "model", "flush_cache": True, "abort_all_requests": False}),
]
RERANK_SEED = {
    "query": "a",
    "documents": ["b", {"text": "c"}],
    "top_n": 1,
    "return_documents": True,
    "truncate": True,
}
WRONG = [
    *(None, True, False, 0, 1, -1, 0.5, -0.0, 21, 2**31, 2**32, 2**63 - 1, -(2**63), 1e308, 1e-320),
    *("", "a", "none", "\0", "%s%n", "é" * 500, "[" * 2040 + "]" * 2040),
    *([], [None], [[]], [""], [1, "a"], [{}], {}, {"": None}, {"1": {}}, {"type": "é" * 99}),
]


def places(value, path=()):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield (*path, key)
        yield from places(member, (*path, key))


def with_value(body, path, value):
    holder = body = copy.deepcopy(body)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return body


def wrong_bodies(seeds):
    """Each wrong value in each place of each seed and in each known field, and then damaged bytes."""
    table = (ROOT / "apps" / "server" / "fields.c").read_text()
    names = re.findall(r'^ +(?:[A-Z]+\(|\{)"(\w+)"', table, re.MULTILINE)
    dice = random.Random(0)
    for index, (path, seed) in enumerate(seeds):
        for place in [*places(seed), *((name,) for name in names if index in (0, 3) and name not in seed)]:
            yield from ((path, json.dumps(with_value(seed, place, value)).encode()) for value in WRONG)
        for _ in range(200):
            data = bytearray(json.dumps(seed).encode())
            at = dice.randrange(len(data))
            data[at : at + dice.choice([0, 1, 9, 9999])] = dice.choice(
                [b"", b"\\", b'"', b"[", b"}", b"\xff"]
            )
            yield path, bytes(data)


def values_of(path, response):
    if path == LOAD and response.status == 200:  # a sentence
        return [{}]
    if response.headers["Content-Type"] != "text/event-stream":
        return [parse(response.data)]
    return typed_events(response.data) if path in (RESPONSES, MESSAGES) else events(response.data)


def send_wrong_bodies(seeds, model, *flags):
    """Returns how many got each status. Only an item's reference, or a trainer's `model`, can get 404."""
    statuses = Counter()
    with (
        serve(model, *flags, program=program(FUZZ_BUILD), env=SANITIZERS) as server,
        closing(server.connect()) as connection,
    ):
        for path, seed in seeds:
            response = server.request(path, seed)
            assert response.status == 200, response.data
        for path, data in wrong_bodies(seeds):
            connection.request("POST", path, data)
            try:
                response = receive(connection)
            except ConnectionError:
                pytest.fail(f"{data!r}\n{server.log()[-4000:]}")
            statuses[response.status] += 1
            allowed = [
                (200, False),
                (400, True),
                *[(404, True)] * (path == RESPONSES or (path == GENERATE and b'"model"' in data)),
            ]
            for answer in values_of(path, response):
                has_error = bool(answer.get("response", answer).get("error"))
                assert (response.status, has_error) in allowed, (data, answer)
    print(dict(statuses))
    return statuses


def test_wrong_values_in_every_field(model, tmp_path):
    (tmp_path / "template").write_text(TEMPLATE)
    flags = ("-c", 1024, "--chat-template-file", tmp_path / "template", "--pooling", "mean")
    statuses = send_wrong_bodies(SEEDS, model, *flags)
    assert min(statuses[200], statuses[400]) > 1000


def test_wrong_values_from_a_trainer(model):
    statuses = send_wrong_bodies(TRAINER_SEEDS, model, "-c", 1024, "--trainer-dir", model.parent)
    assert min(statuses[200], statuses[400]) > 100


def test_wrong_values_for_a_reranker(tmp_path):
    statuses = send_wrong_bodies(
        [(RERANK, RERANK_SEED)], tiny_embedders.write(tiny_embedders.RERANKER, tmp_path)
    )
    assert min(statuses[200], statuses[400]) > 100

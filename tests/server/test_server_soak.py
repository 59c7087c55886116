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
from support import tiny
from support.paths import BUILD, FUZZ_BUILD, ROOT, TSAN_BUILD
from support.served import events, eventually, join, leave, parse, receive, route, serve

pytestmark = pytest.mark.full

SECONDS = int(os.environ.get("EADEM_SOAK_SECONDS", "120"))
CLIENTS = 64
HELLO = [{"role": "user", "content": "the cat"}]
SANITIZERS = {"UBSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=1"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.write_folder("llama-tied", tmp_path_factory.mktemp("model"))


def program(build):
    if not (build / "eadem").exists():
        pytest.skip(f"{build / 'eadem'} is not built")
    return build / "eadem"


def good_request(dice):
    ids = tiny.sequence(f"prefix {dice.randrange(4)}", dice.randrange(1, 150))
    body = dice.choice(
        [
            {"messages": [{"role": "user", "content": "the cat " * len(ids)}], "logprobs": True},
            {"prompt": ids, "logprobs": 2, "echo": dice.random() < 0.3},
            {"prompt": [ids, ids[::-1]], "logprobs": 0},
        ]
    )
    bias = {44: 12} | {dice.randrange(45, 298): dice.choice([-100, 3]) for _ in range(20)}
    for fields in ({"n": 2}, {"logit_bias": bias}, {"stop": "e"}, {"top_p": 0.8}, {"temperature": 0}):
        body |= fields if dice.random() < 0.3 else {}
    return body | {"seed": dice.randrange(99), "max_tokens": dice.randrange(1, 32), "return_token_ids": True}


BAD = [
    (b'{"prompt": ', 400),
    (b'{"prompt": "a", "logit_bias": {"1": 1, "01": 1}}', 400),
    (b'{"prompt": ["a", "b"], "max_tokens": 99999, "stream": true}', 400),
    (b'{"prompt": "a", "typical_p": 0.5}', 400),
    (b"[" * 100_000, 400),
    (b" " * ((1 << 20) + 1), 413),
]


def be_a_client(server, seed, cases, deadline):
    """Keeps its connection from one request to the next, unless it leaves. Returns what it did."""
    dice, done = random.Random(seed), Counter()
    with closing(server.connect()) as connection:
        while time.monotonic() < deadline:
            (body, expected), luck, stream = dice.choice(cases), dice.random(), dice.random() < 0.5
            body = body | {"stream": stream, "cache_prompt": dice.random() < 0.8}
            if luck < 0.1:
                data, status = dice.choice(BAD)
                connection.request("POST", "/v1/completions", data)
                assert receive(connection).status == status
                done["bad"] += 1
            elif luck < 0.3:
                data = json.dumps(body | {"max_tokens": 500, "ignore_eos": True}).encode()
                sent = data if dice.random() < 0.8 else data[:20]
                connection.request("POST", route(body), sent, {"Content-Length": len(data)})
                if stream and sent is data and dice.random() < 0.5:
                    response = connection.getresponse()
                    assert response.status == 200 and response.read(600)
                else:
                    time.sleep(dice.random() / 10)
                leave(connection)
                done["left"] += 1
            else:
                connection.request("POST", route(body), json.dumps(body).encode())
                response = receive(connection)
                assert response.status == 200, response.data
                assert (
                    join(events(response.data)) if stream else parse(response.data)["choices"]
                ) == expected
                done["good"] += 1
    return done


def resident_mb(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def handles(process):
    return [len(os.listdir(f"/proc/{process.pid}/{kind}")) for kind in ("fd", "task")]


@pytest.mark.parametrize("build", [BUILD, FUZZ_BUILD, TSAN_BUILD], ids=["plain", "address", "thread"])
def test_soak(model, build):
    """A sanitizer's finding changes the exit status, which `serve` checks. It also holds on to freed memory,
    so only the plain build's must be flat. The cache is small, so that it fills and choices are preempted."""
    dice = random.Random(0)
    with serve(model, "--draft", "off") as alone:
        bodies = [good_request(dice) for _ in range(200)]
        cases = [(body, alone.choices(body | {"cache_prompt": False})) for body in bodies]
    flags = ("--threads", 2, "--cache-mb", 2, "--max-body-mb", 1)
    with serve(model, *flags, program=program(build), env=SANITIZERS) as server:
        server.wait_for("connections", 1)
        at_rest, deadline, memory = handles(server.process), time.monotonic() + SECONDS, []
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(be_a_client, server, seed, cases, deadline) for seed in range(CLIENTS)]
            for _ in range(40):
                time.sleep(SECONDS / 40)
                memory.append(resident_mb(server.process))
            done = sum((client.result() for client in clients), Counter())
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
MESSAGES = [
    {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "refusal", "refusal": "b"}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "c", "tool_call_id": "1"},
]
SEEDS = [
    ("/v1/completions", COMMON | {"prompt": [[1, 2], "é"], "echo": True, "logprobs": 2}),
    ("/v1/completions", COMMON | {"prompt": [1, 200], "stream": True, "logprobs": 0}),
    ("/v1/chat/completions", COMMON | {"messages": MESSAGES, "chat_template_kwargs": {"a": 1}}),
    ("/v1/chat/completions", COMMON | {"messages": HELLO, "stream": True, "logprobs": True}),
    ("/tokenize", {"messages": MESSAGES, "tools": [{"function": {"name": "f"}}], "add_special": False}),
    ("/tokenize", {"prompt": "a", "content": None, "add_special": True, "parse_special": True}),
    ("/detokenize", {"tokens": [1, 200]}),
]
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


def wrong_bodies():
    """Each wrong value in each place of each seed and in each known field, and then damaged bytes."""
    table = (ROOT / "apps" / "server" / "fields.c").read_text()
    names = re.findall(r'^ +(?:[A-Z]+\(|\{)"(\w+)"', table, re.MULTILINE)
    dice = random.Random(0)
    for index, (path, seed) in enumerate(SEEDS):
        for place in [*places(seed), *((name,) for name in names if index in (0, 3) and name not in seed)]:
            yield from ((path, json.dumps(with_value(seed, place, value)).encode()) for value in WRONG)
        for _ in range(200):
            data = bytearray(json.dumps(seed).encode())
            at = dice.randrange(len(data))
            data[at : at + dice.choice([0, 1, 9, 9999])] = dice.choice(
                [b"", b"\\", b'"', b"[", b"}", b"\xff"]
            )
            yield path, bytes(data)


def test_wrong_values_in_every_field(model, tmp_path):
    (tmp_path / "template").write_text(TEMPLATE)
    flags, statuses = ("-c", 128, "--chat-template-file", tmp_path / "template"), Counter()
    with (
        serve(model, *flags, program=program(FUZZ_BUILD), env=SANITIZERS) as server,
        closing(server.connect()) as connection,
    ):
        assert all(server.request(path, seed).status == 200 for path, seed in SEEDS)
        for path, data in wrong_bodies():
            connection.request("POST", path, data)
            try:
                response = receive(connection)
            except ConnectionError:
                pytest.fail(f"{data!r}\n{server.log()[-4000:]}")
            statuses[response.status] += 1
            streamed = response.headers["Content-Type"] == "text/event-stream"
            for answer in events(response.data) if streamed else [parse(response.data)]:
                assert (response.status, "error" in answer) in [(200, False), (400, True)], (data, answer)
    print(dict(statuses))
    assert min(statuses[200], statuses[400]) > 1000

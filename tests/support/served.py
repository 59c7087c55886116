"""Runs `eadem serve` on a free loopback port.

with serve(model, "--deny", "logit_bias") as server:
    server.client.chat.completions.create(...)
"""

import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import openai
from prometheus_client.parser import text_string_to_metric_families

from support.paths import EADEM


def eventually(condition, seconds=120, pause=0.005):
    """Returns the condition's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


def parse(data):
    """JSON that must be valid UTF-8, and hold only finite numbers."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(data.decode(), parse_constant=refuse)


def events(data):
    """The values in a whole stream."""
    *blocks, done, rest = (block for block in data.split(b"\n\n") if not block.startswith(b":"))
    assert (done, rest) == (b"data: [DONE]", b"")
    assert all(block.startswith(b"data: ") for block in blocks)
    return [parse(block.removeprefix(b"data: ")) for block in blocks]


def typed_events(data):
    """The values in a whole stream of Responses or Messages."""
    *blocks, rest = data.split(b"\n\n")
    values = [parse(block.partition(b"\ndata: ")[2]) for block in blocks]
    names = [block.partition(b"\n")[0].decode() for block in blocks]
    assert rest == b"" and names == [f"event: {value.get('type', 'error')}" for value in values]
    return values


def _extend(whole, part):
    for key, value in part.items():
        if isinstance(value, dict):
            whole[key] = _extend(whole.get(key) or {}, value)
        elif whole.get(key) is None or key == "index":
            whole[key] = value
        elif value is not None:
            whole[key] = whole[key] + value
    return whole


def join(chunks):
    """A stream's choices, in the shape that a plain response gives them."""
    choices = {}
    for part in (part for chunk in chunks for part in chunk["choices"]):
        whole = choices.setdefault(part["index"], {})
        assert not whole.get("finish_reason"), "a chunk follows the last"
        _extend(whole, {"message" if key == "delta" else key: value for key, value in part.items()})
    return [choices[index] for index in sorted(choices)]


def route(body):
    return "/v1/chat/completions" if "messages" in body else "/v1/completions"


def receive(connection):
    """The response, with its bytes in `data`."""
    response = connection.getresponse()
    response.data = response.read()
    return response


def leave(connection):
    """Hangs up, though a response may still hold the socket."""
    connection.sock.shutdown(socket.SHUT_RDWR)
    connection.close()


class Server:
    def __init__(self, process, log):
        self.process, self._log = process, log
        self.url = process.stdout.readline().decode().strip()
        assert self.url, self.log()
        self.port = urlsplit(self.url).port
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key="none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def strict_clients(self, key="none"):
        """OpenAI's and Anthropic's, which check each response against their types."""
        import anthropic

        usual = {"api_key": key, "max_retries": 0, "_strict_response_validation": True}
        url = f"http://127.0.0.1:{self.port}"
        return (
            openai.OpenAI(
                base_url=f"{url}/v1", http_client=openai.DefaultHttpxClient(trust_env=False), **usual
            ),
            anthropic.Anthropic(
                base_url=url, http_client=anthropic.DefaultHttpxClient(trust_env=False), **usual
            ),
        )

    def log(self):
        return os.pread(self._log.fileno(), 1 << 26, 0).decode()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)

    def request(self, path, body=None, headers=None, method=None):
        """The response, with its bytes in `data`. A body that is not bytes is sent as JSON."""
        connection = self.connect()
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            return receive(connection)
        finally:
            connection.close()

    def json(self, path, body=None, status=200):
        response = self.request(path, body)
        assert response.status == status, response.data
        return parse(response.data)

    def send(self, body):
        """Sends a request to generate, and returns its connection."""
        connection = self.connect()
        connection.request("POST", route(body), json.dumps(body).encode())
        return connection

    def choices(self, body):
        """Of a chat or a completion, streamed or not, with their ids."""
        response = self.request(route(body), {"return_token_ids": True} | body)
        assert response.status == 200, response.data
        return join(events(response.data)) if body.get("stream") else parse(response.data)["choices"]

    def choice(self, body):
        (only,) = self.choices(body)
        return only

    def refusal(self, body, path=None, status=400):
        """The error, which must have OpenAI's shape."""
        error = self.json(path or route(body), body, status)["error"]
        assert error.keys() == {"message", "type", "param", "code"} and error["message"]
        return error

    def metrics(self):
        """Each sample by its name, less eadem_ and with its label: responses_total:200."""
        page = self.request("/metrics").data.decode()
        return defaultdict(
            int,
            {
                ":".join([sample.name.removeprefix("eadem_"), *sample.labels.values()]): sample.value
                for family in text_string_to_metric_families(page)
                for sample in family.samples
            },
        )

    def wait_for(self, name, value):
        eventually(lambda: self.metrics()[name] == value)

    def is_ready(self):
        assert self.process.poll() is None, self.log()
        return self.request("/health").status == 200


@contextmanager
def serve(model, *args, program=EADEM, ready=True, env=None):
    """On one thread unless told otherwise. A server that is still running must stop cleanly."""
    words = [str(arg) for arg in (*([model] if model else []), *args)]
    if not {"--threads", "-t"} & set(words):
        words += ["--threads", "1"]
    clean = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [program, "serve", "--port", "0", *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=clean | (env or {}),
        )
        try:
            server = Server(process, log)
            if ready:
                eventually(server.is_ready)
            yield server
            server.client.close()
            if process.returncode is None:
                process.send_signal(signal.SIGTERM)
                assert process.wait(120) == 0, server.log()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            process.wait()
            process.stdin.close()
            process.stdout.close()

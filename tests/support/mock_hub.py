"""A model hub on 127.0.0.1, with a second port as its CDN, and faults on demand."""

import hashlib
import json
import re
import threading
from collections import defaultdict, namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "org/model"
PAGE = 4

Request = namedtuple("Request", "at_cdn kind name range authorization")


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def is_large(path):
    return path.endswith((".safetensors", ".gguf", ".bin"))


def blob_id(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_sha1(data)


def tree_entry(path, data):
    entry = {"type": "file", "path": path, "size": len(data), "oid": git_sha1(data)}
    if is_large(path):
        entry["oid"] = git_sha1(b"a pointer to " + data)
        entry["lfs"] = {"oid": blob_id(path, data), "size": len(data), "pointerSize": 134}
    return entry


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def send(self, code, body=b"", headers=(), stop_after=None):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stop_after])
        self.close_connection = stop_after is not None

    def send_range(self, data, headers=(), stop_after=None):
        start = int(re.match(r"bytes=(\d+)-$", self.headers.get("Range", "bytes=0-"))[1])
        headers = dict(headers)
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self.send(206 if start else 200, data[start:], headers, stop_after)

    def do_GET(self):
        self.server.hub.answer(self)

    do_HEAD = do_GET


class MockHub:
    """Serves REPO. `faults[name]` holds functions of (handler, body), each of which answers one request in
    the hub's place; a name is "info", "tree" or a file's path."""

    def __init__(self):
        self.commits, self.main = {}, None
        self.requests = []
        self.faults = defaultdict(list)
        self.edit_entry = lambda entry: entry
        self.expired_token = None
        self.release = threading.Event()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.cdn_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        self.pages_url = self.url
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()

    def close(self):
        self.release.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files):
        self.main = git_sha1(b"commit %d" % len(self.commits))
        self.commits[self.main] = dict(files)
        return self.main

    def ranges(self, path):
        """The Range header of each request for a file's content."""
        return [r.range for r in self.requests if r.kind == "content" and r.name == path]

    def answer(self, handler):
        url = urlsplit(handler.path)
        path = unquote(url.path)
        at_cdn = handler.server is self.servers[1]

        def reply(kind, name, body, usual):
            get = handler.headers.get
            self.requests.append(Request(at_cdn, kind, name, get("Range"), get("Authorization")))
            if self.expired_token and get("Authorization") == f"Bearer {self.expired_token}":
                return handler.send(401, headers={"X-Error-Message": 'User Access Token "old" is expired'})
            faulty = kind != "redirect" and self.faults[name]
            return self.faults[name].pop(0)(handler, body) if faulty else usual()

        if re.fullmatch(f"/api/models/{REPO}(/revision/main)?", path):
            info = {"id": REPO, "sha": self.main, "config": {"model_max_length": 10**30}}
            body = json.dumps(info).encode()
            return reply("api", "info", body, lambda: handler.send(200, body))

        match = re.fullmatch(f"(?:/api/models|/store)?/{REPO}/(tree|resolve)/(\\w+)/?(.*)", path)
        if not match:
            return handler.send(401, headers={"X-Error-Message": "Invalid username or password."})
        route, commit, name = match.groups()
        commit = self.main if commit == "main" else commit
        if commit not in self.commits:
            return handler.send(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = self.commits[commit]

        if route == "tree":
            query = parse_qs(url.query.lower())
            listed = [p for p in files if "/" not in p or query.get("recursive") == ["true"]]
            folders = sorted({p.rpartition("/")[0] for p in files} - {""})
            entries = [{"type": "directory", "path": p, "size": 0, "oid": "0" * 40} for p in folders]
            entries += [self.edit_entry(tree_entry(p, files[p])) for p in listed]
            start = int(query.get("cursor", [0])[0])
            link = f'<{self.pages_url}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
            headers = {"Link": link if start + PAGE < len(entries) else None}
            body = json.dumps(entries[start : start + PAGE]).encode()
            return reply("api", "tree", body, lambda: handler.send(200, body, headers))

        if name not in files:
            return handler.send(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        data = files[name]
        etag = f'"{blob_id(name, data)}"'
        if path.startswith("/store/"):
            headers = {"ETag": '"opaque"'} if at_cdn else {"ETag": etag, "X-Repo-Commit": commit}
            return reply("content", name, data, lambda: handler.send_range(data, headers))
        # As on the real hub: a large file is on another host, and a small one behind a relative redirect.
        headers = {
            "Location": f"{self.cdn_url * is_large(name)}/store/{REPO}/resolve/{commit}/{quote(name)}",
            "X-Repo-Commit": commit,
            "X-Linked-Etag": etag,
            "X-Linked-Size": len(data),
        }
        code = 302 if is_large(name) else 307
        return reply("redirect", name, data, lambda: handler.send(code, b"Redirecting", headers))


def refuse(code, headers=(), text=b""):
    return lambda handler, _: handler.send(code, text, headers)


def cut(size, headers=()):
    return lambda handler, body: handler.send_range(body, headers, stop_after=size)


def stall(size):
    """Sends `size` bytes, and the rest once the hub's `release` is set."""

    def fault(handler, body):
        handler.send(200, body, stop_after=size)
        handler.server.hub.release.wait(60)
        handler.wfile.write(body[size:])

    return fault

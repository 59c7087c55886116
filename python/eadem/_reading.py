"""Reads the library's replies into plain data, whole or as they grow."""

from __future__ import annotations

import json
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from eadem import _native
from eadem._errors import CancelledError, ClosedError
from eadem._replies import Delta, Reply, Scores, ToolCall
from eadem._requests import Request

POLL_SECONDS = 0.05  # the longest that Ctrl-C waits


class ReadLine(NamedTuple):
    """A line of a rollout, which the library has read."""

    handle: _native._Line
    samples: int
    unread: list[str]
    carries: bool


class _Choice(NamedTuple):
    ids: bytes
    logprobs: bytes | None
    text: str
    reasoning: str
    content: str
    calls: list[tuple[str, str, bool]]


def _read(handle: _native._Reply, index: int) -> _Choice:
    choice = _native.read(handle, index)
    if choice[0]:  # nothing else cancels a reply that is still being read
        raise ClosedError("the engine was closed while it was replying")
    return _Choice(*choice[1:])


def _floats(data: bytes | None) -> NDArray[np.float32] | None:
    return None if data is None else np.frombuffer(data, np.float32).copy()


def take_reply(handle: _native._Reply, index: int, *line: _native._Line) -> Reply:
    choice = _read(handle, index)
    calls = [ToolCall(name=name, arguments=text, complete=complete) for name, text, complete in choice.calls]
    record = json.loads(_native.record(handle, index, *line))
    return Reply(
        record=record,
        reasoning=choice.reasoning,
        content=choice.content,
        tool_calls=calls,
        logprobs=_floats(choice.logprobs),
    )


def take_one(handle: _native._Reply, request: Request) -> Reply:
    return take_reply(handle, 0)


def take_group(handle: _native._Reply, line: ReadLine) -> list[Reply]:
    carried = [line.handle] if line.carries else []
    return [take_reply(handle, index, *carried) for index in range(line.samples)]


def take_scores(handle: _native._Reply, request: Request) -> NDArray[np.float32]:
    return np.frombuffer(_read(handle, 0).logprobs or b"", np.float32).copy()


def take_top_scores(handle: _native._Reply, request: Request) -> Scores:
    logprobs = take_scores(handle, request)
    pairs = np.frombuffer(
        _native.top_lists(handle, request.n_top), [("id", np.int32), ("logprob", np.float32)]
    )
    pairs = pairs.reshape(len(logprobs), request.n_top)
    return Scores(
        logprobs, pairs["id"].copy(), np.where(pairs["id"] < 0, np.float32("-inf"), pairs["logprob"])
    )


def take_embedding(handle: _native._Reply, request: Request) -> bytes:
    _read(handle, 0)  # which raises its failure
    return _native.embedding(handle)


class Stream:
    """An iterator of Deltas. Closing it or dropping it cancels the reply."""

    def __init__(self, engine: object, handle: _native._Reply) -> None:
        self._engine = engine  # which must outlive the work
        self._handle: _native._Reply | None = handle
        self._seen = _Choice(b"", None, "", "", "", [])
        self._reply: Reply | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        try:
            while (handle := self._handle) is not None:
                finished = _native.wait(handle, POLL_SECONDS, False)
                if self._handle is None:
                    break
                old, new = self._seen, _read(handle, 0)
                self._seen = new
                if finished:
                    self._reply, self._handle = take_reply(handle, 0), None
                if new != old:
                    return Delta(
                        text=new.text[len(old.text) :],
                        reasoning=new.reasoning[len(old.reasoning) :],
                        content=new.content[len(old.content) :],
                        ids=np.frombuffer(new.ids[len(old.ids) :], np.int32).tolist(),
                        logprobs=_floats(new.logprobs and new.logprobs[len(old.ids) :]),
                    )
        except BaseException:
            self.close()
            raise
        raise StopIteration

    def result(self) -> Reply:
        """Waits for the end, and returns the whole reply."""
        for _ in self:
            pass
        if self._reply is None:
            raise CancelledError("the stream was closed before its reply ended")
        return self._reply

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            _native.cancel(handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

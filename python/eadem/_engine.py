"""A model with an engine on it."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eadem import _native
from eadem._errors import ArgumentError, CancelledError, ClosedError, Error, TooLongError
from eadem._replies import Delta, Reply, Rollouts, ToolCall
from eadem._requests import (
    Conversation,
    Messages,
    Options,
    Prompt,
    Request,
    Rule,
    ScoreOptions,
    Task,
    given,
    make_request,
    merge,
    one_request,
    plan_run,
    pooled_request,
    rows_of,
)
from eadem._values import Isa, Screen, c_string, flag, to_ids, to_json, to_tensors, utf8, whole

Path: TypeAlias = str | os.PathLike[str]
Quant: TypeAlias = Literal["q8_0", "q4_0"]
Pooling: TypeAlias = Literal["auto", "mean", "cls", "last"]
Progress: TypeAlias = Callable[[int, int], object]
_Result = TypeVar("_Result")

_POLL_SECONDS = 0.05  # the longest that Ctrl-C waits
_QUEUE_STEPS = 3  # so many times `parallel` sequences are submitted at once, which bounds their memory
_UNCHECKED = ("logprobs", "end", "template", "message")  # the bits of ead_unchecked
_SAMPLED_PER_POSITION = 16  # characters: several times what a token usually holds


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    path: str  # the file or folder that was loaded
    architecture: str
    fingerprint: str  # of the weights now in use, the configuration and the vocabulary
    weight_types: str
    parameters: int
    weight_bytes: int
    resident_bytes: int  # less than that where experts stay on disk
    vocab: int
    end_ids: list[int]
    chat_template: str | None
    pooling: str | None  # None if it only generates
    dimensions: int  # of an embedding
    recommended: Rule  # the publisher's sampling settings


@dataclass(frozen=True, kw_only=True)
class Stats:
    device: str
    isa: str
    threads: int
    context: int
    cache_bytes: int
    running: int  # sequences, now
    waiting: int
    steps: int  # this and the rest count from the engine's start
    rows: int
    generated: int
    cached: int
    drafted: int
    accepted: int
    preempted: int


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


def _take_reply(handle: _native._Reply, index: int) -> Reply:
    choice = _read(handle, index)
    calls = [ToolCall(name=name, arguments=text, complete=complete) for name, text, complete in choice.calls]
    record = json.loads(_native.record(handle, index))
    return Reply(
        record=record,
        reasoning=choice.reasoning,
        content=choice.content,
        tool_calls=calls,
        logprobs=_floats(choice.logprobs),
    )


def _take_group(handle: _native._Reply, request: Request) -> list[Reply]:
    return [_take_reply(handle, index) for index in range(request.samples)]


def _take_scores(handle: _native._Reply, request: Request) -> NDArray[np.float32]:
    return np.frombuffer(_read(handle, 0).logprobs or b"", np.float32).copy()


def _take_embedding(handle: _native._Reply, request: Request) -> bytes:
    _read(handle, 0)  # which raises its failure
    return _native.embedding(handle)


@contextmanager
def _blaming(noun: str | None, ordinal: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if noun and not isinstance(error, ClosedError):
            error._prefix(f"{noun} {ordinal}")
        raise


class Engine:
    """Loads a GGUF file, a Hugging Face folder or a hub name org/repo[:quant], and serves it.

    Any number of threads may call it, and their requests share steps. Only `quant` and `chat_template` can
    change a reply, and `context` its greatest length. `draft` is "auto", "off", "lookup", "mtp" or a
    smaller model. `mtp` names a GGUF model's separate MTP layer, or is "off". `pooling` says how
    hidden states become
    an embedding, where the model's files do not.
    `device` is "cpu", "opencl" or "cuda", or one such as "cuda:1".
    `progress` hears of downloading and loading, as (what, bytes done, bytes in all).
    """

    def __init__(
        self,
        model: Path,
        *,
        quant: Quant | None = None,
        chat_template: str | None = None,
        pooling: Pooling = "auto",
        device: str = "cpu",
        threads: int | None = None,
        isa: Isa = "auto",
        screen: Screen = "auto",
        chunk: int | None = None,
        parallel: int | None = None,
        context: int | None = None,
        cache_bytes: int | None = None,
        expert_bytes: int | None = None,
        cache_dir: Path | None = None,
        cache_dir_bytes: int | None = None,
        draft: Path = "auto",
        draft_quant: Quant | None = None,
        mtp: Path | None = None,
        progress: Callable[[str, int, int], object] | None = None,
    ) -> None:
        def size(name: str, value: int | None) -> int | None:
            return None if value is None else whole(name, value)

        def load(
            name: Path,
            quant: Quant | None,
            pooling: Pooling,
            template: str | None,
            experts: int | None,
            mtp: Path | None,
        ) -> _native._Model:
            layer = None if mtp is None else os.fsencode(mtp)
            return _native.load(
                os.fsencode(name),
                quant or "none",
                pooling,
                threads or 0,
                experts or 0,
                template,
                layer,
                progress,
            )

        threads = size("threads", threads)
        options = (
            device,
            isa,
            screen,
            threads,
            size("chunk", chunk),
            size("parallel", parallel),
            size("context", context),
            size("cache_bytes", cache_bytes),
            None if cache_dir is None else os.fsencode(cache_dir),
            size("cache_dir_bytes", cache_dir_bytes),
        )
        method = draft if isinstance(draft, str) and draft in ("auto", "off", "lookup", "mtp") else None
        if draft_quant and method:
            raise ArgumentError("draft_quant needs a draft model", "draft_quant")
        loaded = load(model, quant, pooling, chat_template, size("expert_bytes", expert_bytes), mtp)
        drafter = method or load(draft, draft_quant, "auto", None, None, None)
        engine, self._parallel = _native.start(loaded, drafter, *options)

        # No local may keep a handle: a traceback could hold it, and with it the weights, past close().
        self._handles: tuple[_native._Model, _native._Engine] | None = (loaded, engine)
        self._updating = threading.Lock()
        self.info = ModelInfo(**_native.model_info(loaded))
        self._context = self.stats().context

    def _open(self) -> tuple[_native._Model, _native._Engine]:
        if (handles := self._handles) is None:
            raise ClosedError("the engine is closed")
        return handles

    @property
    def _model(self) -> _native._Model:
        return self._open()[0]

    @property
    def _engine(self) -> _native._Engine:
        return self._open()[1]

    def close(self) -> None:
        """Frees the weights and the cache. Calls that other threads have under way raise ClosedError."""
        self._handles = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def stats(self) -> Stats:
        return Stats(**_native.engine_info(self._engine))

    # ---- Text ----

    def tokenize(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """Special tokens that are spelt out get their ids. The flag adds the tokenizer's own, such as BOS."""
        return _native.tokenize(self._model, utf8("text", text), add_special_tokens)

    def detokenize(self, ids: ArrayLike) -> str:
        """Keeps special tokens."""
        return _native.detokenize(self._model, to_ids("ids", ids).tobytes())

    def _refuse_far_too_long(self, text: str) -> None:
        """Judges a long text by its beginning, since tokenizing all of it could take gigabytes."""
        text = text.strip()  # as a template may
        size = _SAMPLED_PER_POSITION * self._context
        count = len(self.tokenize(text[:size])) if len(text) > 2 * size else 0
        if count > 2 * self._context:  # what follows can change only the last few of them
            beginning = f"the prompt's first {size} characters have {count} tokens"
            raise TooLongError(f"{beginning}, but the context holds {self._context}", "prompt")

    def _encode(self, request: Request) -> Request:
        prompt = request.prompt
        if isinstance(prompt, bytes):
            return request
        if isinstance(prompt, Conversation):
            ids, budget = _native.tokenize_chat(self._model, *prompt, request.settings)
            if budget is not None:
                settings = json.loads(request.settings) | {"thinking_budget": budget}
                request = request._replace(settings=json.dumps(settings))
        else:
            self._refuse_far_too_long(prompt)
            ids = self.tokenize(prompt)
        return request._replace(prompt=np.array(ids, np.int32).tobytes())

    # ---- Running requests ----

    def _check(self, requests: Iterable[Request], noun: str, first: int = 0) -> list[Request]:
        """Tokenizes them, and finds a bad one before any time is spent on the others."""
        checked = []
        for ordinal, request in enumerate(requests, first):
            with _blaming(noun, ordinal):
                checked.append(self._encode(request))
                _native.submit(self._engine, checked[-1], False)
        return checked

    def _run(
        self,
        requests: Sequence[Request],
        take: Callable[[_native._Reply, Request], _Result],
        progress: Progress | None = None,
        noun: str | None = None,
        first: int = 0,
    ) -> list[_Result]:
        results: dict[int, _Result] = {}
        live: dict[int, _native._Reply] = {}
        sent, room = 0, _QUEUE_STEPS * self._parallel
        try:
            while len(results) < len(requests):
                while sent < len(requests) and (room > 0 or len(live) < 2):
                    with _blaming(noun, first + sent):
                        live[sent] = _native.submit(self._engine, requests[sent], True)
                    room -= requests[sent].samples
                    sent += 1
                _native.wait(next(iter(live.values())), _POLL_SECONDS, True)
                for i in [i for i in live if _native.wait(live[i], 0, True)]:
                    with _blaming(noun, first + i):
                        results[i] = take(live.pop(i), requests[i])
                    room += requests[i].samples
                if progress:
                    progress(len(results), len(requests))
        finally:
            live.clear()  # which cancels them
        return [results[i] for i in range(len(requests))]

    def _roll(
        self, requests: Sequence[Request], progress: Progress | None, first: int = 0
    ) -> list[list[Reply]]:
        return self._run(requests, _take_group, progress, "prompt", first)

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        """Continues raw text or ids. Only messages go through the chat template."""
        return self._run([self._encode(one_request(prompt, options))], _take_group)[0][0]

    def chat(self, messages: str | Messages, **options: Unpack[Options]) -> Reply:
        """Writes the assistant's next turn. A string is a user's message."""
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.generate({"messages": turns}, **options)

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """Starts a reply to raw text, ids or messages, and yields it as it grows."""
        return Stream(self, _native.submit(self._engine, self._encode(one_request(prompt, options)), True))

    def rollout(
        self,
        prompts: Iterable[Prompt] | ArrayLike,
        samples: int = 1,
        *,
        mask: ArrayLike | None = None,
        progress: Progress | None = None,
        **options: Unpack[Options],
    ) -> Rollouts:
        """Draws `samples` replies to each prompt, with logprobs.

        `seed` is the run's: a prompt with no seed of its own gets derive_seed(seed, its ordinal). `mask`
        marks the tokens of padded ids. `progress` is called often with (prompts done, prompts in all), and
        cancels the run if it raises.
        """
        run = plan_run(prompts, mask, samples, options)
        return Rollouts(self._roll(self._check(run.requests, "prompt"), progress), run.seed, run.width)

    # ---- Embeddings ----

    def _documents(
        self,
        request: Request,
        texts: Iterable[str],
        query: bytes | None,
        prompt_name: str | None,
        truncate: bool,
    ) -> Iterator[Request]:
        name, most = c_string("prompt_name", prompt_name), self._context if flag("truncate", truncate) else 0
        for i, text in enumerate(texts):
            with _blaming("text", i):
                ids = _native.tokenize_document(self._model, utf8("it", text), query, name, most)
            yield request._replace(prompt=np.array(ids, np.int32).tobytes())

    def _pool(self, requests: Iterable[Request], progress: Progress | None) -> NDArray[np.float32]:
        rows = self._run(self._check(requests, "text"), _take_embedding, progress, "text")
        return np.frombuffer(bytearray().join(rows), np.float32)

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
        progress: Progress | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text, or for a single string, one vector.

        `prompt_name` picks one of the publisher's prompts, such as "query". `dimensions` keeps the first so
        many. `normalize` overrides the publisher's choice. A text that is too long is refused, unless
        `truncate` allows cutting its end.
        """
        request = pooled_request(Task.EMBED, normalize, dimensions)
        rows = [texts] if isinstance(texts, str) else rows_of("texts", texts)
        values = self._pool(self._documents(request, rows, None, prompt_name, truncate), progress)
        return (
            values
            if isinstance(texts, str)
            else values.reshape(len(rows), dimensions or self.info.dimensions)
        )

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
        progress: Progress | None = None,
    ) -> NDArray[np.float32]:
        """A cross-encoder's score for each document, in their order. `normalize` means the sigmoid."""
        request = pooled_request(Task.RERANK, normalize, None)
        rows = rows_of("documents", documents)
        return self._pool(
            self._documents(request, rows, utf8("query", query), prompt_name, truncate), progress
        )

    # ---- Checking replies ----

    def _continuation(self, prompt: bytes, text: str) -> NDArray[np.int32]:
        ids, last = (
            self.tokenize(text, add_special_tokens=False),
            np.frombuffer(prompt, np.int32)[-1:].tolist(),
        )
        if self.detokenize(last + ids) != self.detokenize(last) + text:
            raise ArgumentError(
                "the tokenizer changes this text when it stands alone; give ids", "completions"
            )
        return np.array(ids, np.int32)

    def _scoring(self, prompt: Any, completion: Any, options: dict[str, Any]) -> Request:
        request = self._encode(make_request(prompt, options))
        assert isinstance(request.prompt, bytes)
        text = isinstance(completion, str)
        ids = self._continuation(request.prompt, completion) if text else to_ids("completion", completion)
        for at in np.flatnonzero((ids < 0) | (ids >= self.info.vocab)):
            place = f"at position {at}, but the vocabulary ends at {self.info.vocab - 1}"
            raise ArgumentError(f"completion has the id {ids[at]} {place}", "completion")
        least = whole("min_tokens", options.get("min_tokens", 0))
        lengths = {"max_tokens": len(ids), "min_tokens": min(least, len(ids))}
        settings = json.dumps(json.loads(request.settings) | lengths)
        return Request(request.prompt, settings, 1, 0, 0, True, False, ids.tobytes(), forced=True)

    def score(
        self,
        prompts: Iterable[Reply] | Iterable[Prompt] | ArrayLike,
        completions: Iterable[str | ArrayLike] | None = None,
        *,
        mask: ArrayLike | None = None,
        **options: Unpack[ScoreOptions],
    ) -> list[NDArray[np.float32]]:
        """The logprob of each token of each completion, under the present weights, at prefill speed.

        Give prompts with their completions, or replies or records alone: those bring their own settings,
        which `options` override. The bits are those of a draw of the same tokens with the same settings.
        """
        rows, shared = rows_of("prompts", prompts, mask), given(options, ScoreOptions.__optional_keys__)
        tails = None if completions is None else rows_of("completions", completions)
        if tails is not None and len(tails) != len(rows):
            raise ArgumentError(f"there are {len(rows)} prompts but {len(tails)} completions", "completions")
        requests = []
        for i, row in enumerate(rows):
            with _blaming("reply", i):
                if tails is None:
                    line, tail = _recorded(row, shared)
                    prompt, merged = merge(line, {})
                else:
                    (prompt, merged), tail = merge(row, shared), tails[i]
                requests.append(self._scoring(prompt, tail, merged))
        return self._run(self._check(requests, "reply"), _take_scores, noun="reply")

    def verify(
        self, records: Reply | Mapping[str, Any] | str | Iterable[Reply | Mapping[str, Any] | str]
    ) -> dict[str, int]:
        """Replays one record or many, and raises MismatchError at the first position that differs.

        A record is a reply, a dict or a line of JSON. Returns how many left each thing unchecked.
        """
        unchecked: Counter[str] = Counter()
        many = not isinstance(records, Reply | Mapping | str)
        for i, record in enumerate(rows_of("records", records) if many else [records]):
            with _blaming("record" if many else None, i):
                value = record.record if isinstance(record, Reply) else record
                text = value if isinstance(value, str) else to_json("the record", value)
                bits = _native.verify(self._engine, utf8("the record", text), lambda *counts: self._open())
            unchecked.update(name for bit, name in enumerate(_UNCHECKED) if bits >> bit & 1)
        return dict(unchecked)

    def update_weights(self, weights: Mapping[str, Any] | Path) -> str:
        """Replaces all of the weights or none, and returns the new fingerprint.

        Takes a state dict of PyTorch tensors or NumPy arrays, a safetensors file or a Hugging Face folder.
        Replies under way finish with the weights that they began with.
        """
        self.stats()  # refuses a forked child, where the lock may be held for ever
        with self._updating:
            try:
                if isinstance(weights, str | os.PathLike):
                    _native.update_from_path(self._model, os.fsencode(weights))
                else:
                    tensors = tuple(
                        (k, t.dtype, t.bits.shape, t.bits) for k, t in to_tensors(weights).items()
                    )
                    _native.update(self._model, tensors)
            finally:  # Ctrl-C arrives once the weights have changed
                self.info = ModelInfo(**_native.model_info(self._model))
            return self.info.fingerprint


def _recorded(reply: Any, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """A reply's prompt with its settings, and its ids."""
    record = reply.record if isinstance(reply, Reply) else reply
    if not (isinstance(record, Mapping) and isinstance(record.get("settings"), Mapping) and "ids" in record):
        raise ArgumentError("it is neither a reply nor a record; prompts need completions", "completions")
    return {"prompt_ids": record.get("prompt_ids"), **record["settings"], **overrides}, record["ids"]


class Stream:
    """An iterator of Deltas. Closing it or dropping it cancels the reply."""

    def __init__(self, engine: Engine, handle: _native._Reply) -> None:
        self._engine = engine  # which must outlive the work
        self._handle: _native._Reply | None = handle
        self._seen = _Choice(b"", None, "", "", "", [])
        self._reply: Reply | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delta:
        try:
            while (handle := self._handle) is not None:
                finished = _native.wait(handle, _POLL_SECONDS, False)
                if self._handle is None:
                    break
                old, new = self._seen, _read(handle, 0)
                self._seen = new
                if finished:
                    self._reply, self._handle = _take_reply(handle, 0), None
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

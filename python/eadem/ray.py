"""Rollouts over a Ray cluster, with one engine for each actor.

The driver settles every seed, and a reply depends on nothing but its request and the weights. So any actor
may take any batch, and the batch of one that died is run again. Each task names the weights that it needs,
which is how both an update and a replaced actor catch up.
"""

from __future__ import annotations

import json
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, Unpack

import ray
from numpy.typing import ArrayLike

from eadem._engine import Engine, ModelInfo, Path, Progress, Stats
from eadem._errors import ArgumentError, CancelledError, ClosedError, Error, MismatchError, NotFoundError
from eadem._replies import Reply, Rollouts
from eadem._requests import Options, Prompt
from eadem._rollouts import Line, Plan, Run, plan_run, warn_of_misspellings
from eadem._values import lora_config, to_tensors, whole

_IN_FLIGHT = 2  # batches for each actor, so that its steps stay full while one ends
_BATCH_SEQUENCES = 32
_DEATHS = 3  # for each actor, with no task done in between, before a call gives up


class _Adapter(NamedTuple):
    fingerprint: str
    source: Any  # a path, or a reference to tensors
    config: Any


class _Weights(NamedTuple):
    fingerprint: str
    source: Any  # a path, a reference to tensors, or None for the model's own
    adapters: dict[str, _Adapter]


class _Batch(NamedTuple):
    plan: Plan
    lines: list[Line]
    carries: bool


def _share(weights: Mapping[str, Any] | Path) -> Any:
    """A name that is no path is left for each actor to find on the hub."""
    if not isinstance(weights, str | os.PathLike):
        return ray.put(to_tensors(weights))
    return os.path.abspath(weights) if os.path.exists(weights) else os.fspath(weights)


def _fetch(source: Any) -> Any:
    return source if isinstance(source, str) else ray.get(source)


def _check_same(found: str, expected: str) -> None:
    if found != expected:
        raise MismatchError(
            f"an actor read the weights {found}, but the cluster has {expected}; "
            "the files must be the same on every machine, and stay so"
        )


class _Worker:
    def __init__(self, model: Path, options: dict[str, Any]) -> None:
        self._model, self._options = model, options
        self._engine: Engine | None = None
        self._changing = threading.Lock()
        self._cancelled = 0  # calls up to this one

    def _loaded(self) -> Engine:
        self._engine = self._engine or Engine(self._model, **self._options)
        return self._engine

    def _with(self, weights: _Weights) -> Engine:
        with self._changing:
            if self._loaded().info.fingerprint != weights.fingerprint:
                if weights.source is None:  # an update got this far and was then abandoned
                    self._loaded().close()
                    self._engine = None
                else:
                    self._take(weights.source)
            _check_same(self._loaded().info.fingerprint, weights.fingerprint)
            loaded = self._loaded().loras
            for name in loaded.keys() - weights.adapters.keys():
                self._loaded().unload_lora(name)
            for name, adapter in weights.adapters.items():
                if loaded.get(name) != adapter.fingerprint:
                    _check_same(self._take_adapter(name, adapter), adapter.fingerprint)
            return self._loaded()

    def _take_adapter(self, name: str, adapter: _Adapter) -> str:
        return self._loaded().load_lora(name, _fetch(adapter.source), adapter.config)

    def _take(self, source: Any) -> None:
        self._loaded().update_weights(_fetch(source))

    def start(self) -> None:
        with self._changing:
            self._loaded()

    def describe(self, call: int, sources: list[Any]) -> ModelInfo:
        with self._changing:
            for source in sources:
                self._take(source)
            return self._loaded().info

    def try_adapter(self, call: int, named: tuple[str, _Adapter]) -> str:
        with self._changing:
            return self._take_adapter(*named)

    def check(self, call: int, batch: _Batch, weights: _Weights) -> set[str]:
        """Returns the names of the fields that are only carried."""
        return {name for line in self._with(weights)._read_lines(*batch) for name in line.unread}

    def roll(self, call: int, batch: _Batch, weights: _Weights) -> list[list[Reply]]:
        def watch(done: int, total: int) -> None:
            if call <= self._cancelled:
                raise CancelledError("the driver gave up")

        engine = self._with(weights)
        return engine._roll(engine._read_lines(*batch), watch, batch.lines[0].ordinal)

    def cancel(self, call: int) -> None:
        self._cancelled = max(self._cancelled, call)

    def stats(self) -> Stats:
        self.start()
        return self._loaded().stats()


def _get(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None


@dataclass(eq=False)
class _Actor:
    handle: Any
    starting: Any  # until this is None it gets no work, which would wait with it for a machine


def _batches(run: Run, actors: int) -> list[_Batch]:
    """Small runs are cut finer, so that every actor has a share."""
    most = min(_BATCH_SEQUENCES, -(-sum(line.request.samples for line in run.lines) // actors))
    batches: list[_Batch] = []
    size = most
    for line in run.lines:
        if size >= most:
            batches.append(_Batch(run.plan, [], run.carries))
            size = 0
        batches[-1].lines.append(line)
        size += line.request.samples
    return batches


class Cluster:
    """Starts `actors` engines of `threads` CPUs each on the Ray cluster that this process has joined.

    `options` are Engine's, and `actor_options` are Ray's. Work begins as soon as one actor is ready.
    """

    def __init__(
        self,
        model: Path,
        actors: int,
        *,
        threads: int = 1,
        actor_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not ray.is_initialized():
            raise ArgumentError("call ray.init() first")
        count, cpus = whole("actors", actors, 1), whole("threads", threads, 1)
        placing = {"num_cpus": cpus, **(actor_options or {}), "max_concurrency": _IN_FLIGHT + 2}
        self._class = ray.remote(_Worker).options(**placing)
        self._arguments = (
            os.path.abspath(model) if os.path.exists(model) else model,
            options | {"threads": cpus},
        )
        self._process, self._calling, self._calls = os.getpid(), threading.RLock(), 0
        self._actors = [self._spawn() for _ in range(count)]
        try:
            self.info: ModelInfo = self._map("describe", [[]])[0]
        except BaseException:
            self.close()
            raise
        self._weights = _Weights(self.info.fingerprint, None, {})

    def _spawn(self) -> _Actor:
        handle = self._class.remote(*self._arguments)
        return _Actor(handle, handle.start.remote())

    def _open(self) -> list[_Actor]:
        if self._process != os.getpid():
            raise ClosedError("the cluster was made before a fork; use it in the parent")
        if not (actors := self._actors):
            raise ClosedError("the cluster is closed")
        return actors

    @property
    def actors(self) -> list[Any]:
        """Ray's handles. A dead actor is replaced during the next call."""
        return [actor.handle for actor in self._open()]

    def stats(self) -> list[Stats]:
        """Of each actor's engine. It waits for all of them to start."""
        return [_get(handle.stats.remote()) for handle in self.actors]

    def close(self) -> None:
        actors, self._actors = self._actors, []
        for actor in actors if self._process == os.getpid() and ray.is_initialized() else ():
            ray.kill(actor.handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _map(
        self,
        method: str,
        items: Sequence[Any],
        *more: Any,
        watch: Callable[[Iterable[int]], object] | None = None,
    ) -> list[Any]:
        """Calls a worker's method on each item, wherever there is room. `watch` hears which are done."""
        results: dict[int, Any] = {}
        queue = deque(range(len(items)))
        flying: dict[Any, tuple[_Actor, int]] = {}
        deaths = 0
        self._calls += 1

        def load(actor: _Actor) -> int:
            return sum(owner is actor for owner, _ in flying.values())

        try:
            while len(results) < len(items):
                actors = self._open()
                ready = [actor for actor in actors if actor.starting is None]
                while queue and ready and load(actor := min(ready, key=load)) < _IN_FLIGHT:
                    i = queue.popleft()
                    flying[getattr(actor.handle, method).remote(self._calls, items[i], *more)] = actor, i
                starting = {actor.starting: actor for actor in actors if actor.starting is not None}
                for reference in ray.wait([*starting, *flying], timeout=0.05)[0]:
                    actor = starting.get(reference) or flying[reference][0]
                    try:
                        value = _get(reference)
                    except ray.exceptions.RayError as cause:
                        lost = [task for task in flying if flying[task][0] is actor]
                        queue.extendleft(flying.pop(task)[1] for task in lost)
                        self._replace(actor)
                        if (deaths := deaths + 1) >= _DEATHS * len(actors):
                            raise Error(f"{deaths} actors died with no work done in between") from cause
                        continue
                    actor.starting = None
                    if reference in flying:
                        results[flying.pop(reference)[1]], deaths = value, 0
                if watch:
                    watch(results)
        finally:
            for actor in {actor for actor, _ in flying.values()}:
                actor.handle.cancel.remote(self._calls)
        return [results[i] for i in range(len(items))]

    def _replace(self, actor: _Actor) -> None:
        actors = self._open()
        ray.kill(actor.handle)  # it may only be out of reach
        actors[actors.index(actor)] = self._spawn()

    def rollout(
        self,
        prompts: Iterable[Prompt] | ArrayLike,
        samples: int = 1,
        *,
        mask: ArrayLike | None = None,
        prompt_field: str | None = None,
        chat: bool = False,
        progress: Progress | None = None,
        **options: Unpack[Options],
    ) -> Rollouts:
        """As Engine.rollout, and with the same replies."""
        run = plan_run(prompts, mask, samples, prompt_field, chat, options)
        batches = _batches(run, len(self._open()))

        def watch(done: Iterable[int]) -> None:
            if progress:
                progress(sum(len(batches[i].lines) for i in done), len(run.lines))

        with self._calling:
            warn_of_misspellings(set().union(*self._map("check", batches, self._weights)))
            parts = self._map("roll", batches, self._weights, watch=watch)
        return Rollouts([group for part in parts for group in part], run.plan.seed, run.width)

    def update_weights(self, weights: Mapping[str, Any] | Path) -> str:
        """As Engine.update_weights. One actor takes them now, and each other before its next batch.

        A state dict is copied to Ray's object store. A path must stay readable on every machine.
        """
        self._open()
        source = _share(weights)
        with self._calling:
            info: ModelInfo = self._map("describe", [[source]])[0]
            self.info, self._weights = info, _Weights(info.fingerprint, source, self._weights.adapters)
        return info.fingerprint

    def load_lora(self, name: str, adapter: Mapping[str, Any] | Path, config: Any = None) -> str:
        """As Engine.load_lora, and shared as update_weights shares weights."""
        self._open()
        shared = _Adapter("", _share(adapter), None if config is None else json.loads(lora_config(config)))
        with self._calling:
            fingerprint: str = self._map("try_adapter", [(name, shared)])[0]
            adapters = self._weights.adapters | {name: shared._replace(fingerprint=fingerprint)}
            self._weights = self._weights._replace(adapters=adapters)
        return fingerprint

    def unload_lora(self, name: str) -> None:
        with self._calling:
            if name not in self._weights.adapters:
                raise NotFoundError(f"no adapter is named {name!r}")
            kept = {other: adapter for other, adapter in self._weights.adapters.items() if other != name}
            self._weights = self._weights._replace(adapters=kept)

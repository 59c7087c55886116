"""The head alone, for another engine's decode loop: from logits or hidden states to tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eadem import _native
from eadem._errors import ArgumentError, Error
from eadem._requests import Rule, given, settings_json
from eadem._tables import rows_of
from eadem._values import Floats, Isa, Screen, flag, is_tensor, to_array, to_floats, to_ids, whole


class Rows(Rule, total=False):
    """A rule for all rows, and what tells them apart. Where one number is allowed, it serves every row."""

    rules: Sequence[Rule] | None  # over the common one
    n_prompt: int | Sequence[int] | None  # how many of a row's ids are its prompt; the default is all
    index: int | Sequence[int] | None  # which sample under the seed
    allowed: ArrayLike | None  # [rows][vocab] booleans
    drafted: Sequence[bool] | None  # the last id is a draft, which stands if the row before yields it
    draft_probs: ArrayLike | None  # [rows][vocab]: from which the next row's draft was drawn


@dataclass(frozen=True, kw_only=True, eq=False)
class Picks:
    ids: NDArray[np.int32]  # -1 after a rejected draft
    logprobs: NDArray[np.float32] | None
    top_ids: NDArray[np.int32]  # [rows][top_logprobs], best first; -1 where too few tokens are left
    top_logprobs: NDArray[np.float32]


class Wants(Rows, total=False):
    logprobs: bool | None
    top_logprobs: int | None
    targets: ArrayLike | None  # ids to score, in place of draws
    check: bool | None  # False: a row that fails has a negative id, and raises nothing


def _each(name: str, value: Any, default: Sequence[Any]) -> Sequence[Any]:
    if value is None:
        return default
    values = [value] * len(default) if np.isscalar(value) else rows_of(name, value)
    if len(values) != len(default):
        raise ArgumentError(f"{name} has {len(values)} entries, but there are {len(default)} rows", name)
    return values


def _matrix(name: str, value: Any, columns: int) -> Floats:
    floats = to_floats(name, value)
    if floats.bits.ndim != 2 or floats.bits.shape[1] != columns:
        raise ArgumentError(f"{name} has the shape {floats.bits.shape}; it must be (rows, {columns})", name)
    return floats


class Head:
    """Takes the number of logits, or the [n_logits][hidden] weights, which it copies.

    Ids from `vocab` on are padding, and never drawn. A logit is cap * tanh(logit * scale / cap). Arrays may
    be NumPy's or PyTorch's. Each call takes `ids`: for each row, all the ids before it. They key the noise.
    """

    def __init__(
        self,
        weights: int | ArrayLike,
        *,
        vocab: int | None = None,
        scale: float = 1.0,
        cap: float = 0.0,
        threads: int | None = None,
        isa: Isa = "auto",
        screen: Screen = "auto",
    ) -> None:
        if np.isscalar(weights):
            dtype, bits = "float32", np.empty((whole("n_logits", weights, 1, 31), 0), np.int32)
        else:
            dtype, bits = to_floats("weights", weights)
        if bits.ndim != 2:
            raise ArgumentError(f"weights has the shape {bits.shape}; it must be (n_logits, hidden)")
        self.n_logits: int = bits.shape[0]
        self.hidden: int = bits.shape[1]
        self.vocab = self.n_logits if vocab is None else whole("vocab", vocab, 1)
        threads = whole("threads", threads or 0)
        self._handle = _native.head_create(
            self.n_logits, self.hidden, self.vocab, scale, cap, threads, isa, screen, dtype, bits
        )

    def from_logits(
        self, logits: ArrayLike, ids: ArrayLike | Sequence[ArrayLike], **wants: Unpack[Wants]
    ) -> Picks:
        """From [rows][n_logits] in float32, float16 or bfloat16."""
        return self._pick("from_logits", _matrix("logits", logits, self.n_logits), ids, wants)

    def from_hidden(
        self, hidden: ArrayLike, ids: ArrayLike | Sequence[ArrayLike], **wants: Unpack[Wants]
    ) -> Picks:
        """From [rows][hidden] in float32, after the final norm. No row of logits is built."""
        return self._pick("from_hidden", self._states(hidden), ids, wants)

    def logits(self, hidden: ArrayLike) -> NDArray[np.float32]:
        """The logits that from_hidden draws from, after the scale and the cap."""
        states = self._states(hidden)
        out = np.empty((len(states.bits), self.n_logits), np.float32)
        self._call("from_hidden", states, "logits", [[]] * len(out), {}, logits=out)
        return out

    def adjust(self, logits: Any, ids: ArrayLike | Sequence[ArrayLike], **rows: Unpack[Rows]) -> None:
        """Applies penalties, bias, bans and `allowed` in place, for a caller with its own sampler."""
        floats = _matrix("logits", logits, self.n_logits)
        own = (
            logits.ctypes.data if isinstance(logits, np.ndarray) else is_tensor(logits) and logits.data_ptr()
        )
        if floats.bits.size and not (floats.bits.flags.writeable and floats.bits.ctypes.data == own):
            raise ArgumentError("logits must be a writable, contiguous array on the CPU", "logits")
        self._call("adjust", floats, "token", ids, given(rows, Rows.__optional_keys__))

    def _states(self, hidden: ArrayLike) -> Floats:
        if not self.hidden:
            raise ArgumentError("this head has no weights, so it takes only logits")
        states = _matrix("hidden", hidden, self.hidden)
        if states.dtype != "float32":
            raise ArgumentError(f"hidden is {states.dtype}; it must be float32", "hidden")
        return states

    def _pick(self, operation: str, values: Floats, ids: Any, wants: Mapping[str, Any]) -> Picks:
        options = given(wants, Wants.__optional_keys__)
        n_top = whole("top_logprobs", options.pop("top_logprobs", 0))
        if n_top > _native.MAX_TOP:
            raise ArgumentError(f"top_logprobs may be at most {_native.MAX_TOP}", "top_logprobs")
        logprobs = flag("logprobs", options.pop("logprobs", n_top > 0))
        want = "score" if "targets" in options else "logprob" if logprobs else "token"
        check = flag("check", options.pop("check", True))
        picks = self._call(operation, values, want, ids, options, n_top)
        for row in np.flatnonzero(picks.ids < 0) if check else ():
            try:
                _native.check_id(picks.ids[row])
            except Error as error:
                error._prefix(f"row {row}")
                raise
        return replace(picks, logprobs=None) if want == "token" else picks

    def _per_token(self, name: str, value: Any, count: int) -> Sequence[bytes | None]:
        if value is None:
            return [None] * count
        array = to_array(name, value)
        if array.shape != (count, self.vocab) or array.dtype.kind != ("b" if name == "allowed" else "f"):
            kind = "booleans" if name == "allowed" else "floats"
            raise ArgumentError(f"{name} must be {kind} of the shape {(count, self.vocab)}", name)
        if name != "allowed":
            return [row.astype(np.float32).tobytes() for row in array]
        words = (self.vocab + 31) // 32
        return [np.packbits(row, bitorder="little").tobytes().ljust(4 * words, b"\0") for row in array]

    def _call(
        self,
        operation: str,
        values: Floats,
        want: str,
        ids: Any,
        options: dict[str, Any],
        n_top: int = 0,
        logits: NDArray[np.float32] | None = None,
    ) -> Picks:
        count = len(values.bits)
        zeros = [0] * count
        history = [to_ids("a row of ids", row) for row in _each("ids", rows_of("ids", ids), zeros)]
        n_prompt = _each("n_prompt", options.pop("n_prompt", None), [len(row) for row in history])
        index = _each("index", options.pop("index", None), zeros)
        drafted = _each("drafted", options.pop("drafted", None), zeros)
        targets = _each("targets", to_ids("targets", options.pop("targets", zeros)), zeros)
        allowed = self._per_token("allowed", options.pop("allowed", None), count)
        draft_probs = self._per_token("draft_probs", options.pop("draft_probs", None), count)
        own = _each("rules", options.pop("rules"), zeros) if "rules" in options else [{}]
        if not all(isinstance(rule, Mapping) for rule in own):
            raise ArgumentError("rules must hold a dict for each row", "rules")
        rules = tuple(settings_json(options | given(rule, Rule.__optional_keys__)) for rule in own)
        rows = tuple(
            (
                want,
                min(i, len(rules) - 1),
                whole("index", index[i], 0, 32),
                history[i].tobytes(),
                whole("n_prompt", n_prompt[i]),
                allowed[i],
                bool(drafted[i]),
                draft_probs[i],
                int(targets[i]),
            )
            for i in range(count)
        )
        out = (
            np.empty(count, np.int32),
            np.empty(count, np.float32),
            np.empty((count, n_top), np.int32),
            np.empty((count, n_top), np.float32),
        )
        wanted = np.empty(0, np.float32) if logits is None else logits
        _native.head_run(self._handle, operation, *values, rules, rows, n_top, *out, wanted)
        return Picks(ids=out[0], logprobs=out[1], top_ids=out[2], top_logprobs=out[3])


def verify_prefix(draft: ArrayLike, target: ArrayLike, bonus: ArrayLike) -> NDArray[np.int32]:
    """For ids that you drew yourself: draft[n][k], target[n][k] and bonus[n] give [n][k + 1].

    A row holds the target's ids through the first mismatch, the bonus if all match, and then -1.
    """
    drafts, targets, bonuses = to_ids("draft", draft, 2), to_ids("target", target, 2), to_ids("bonus", bonus)
    n, k = drafts.shape
    if targets.shape != (n, k) or bonuses.shape != (n,):
        raise ArgumentError(f"beside a draft of {(n, k)}, target must be the same, and bonus {(n,)}")
    out = _native.verify_prefix(drafts.tobytes(), targets.tobytes(), bonuses.tobytes())
    return np.frombuffer(out, np.int32).reshape(n, k + 1)

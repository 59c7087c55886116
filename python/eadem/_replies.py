"""What calls return. It is all plain data, which outlives its engine and can be pickled."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast, overload

import numpy as np
from numpy.typing import NDArray

from eadem._errors import ArgumentError
from eadem._values import whole


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    name: str
    arguments: str  # JSON, or its beginning
    complete: bool  # false where the reply ran out of tokens


@dataclass(frozen=True, kw_only=True, eq=False)
class Delta:
    """What a streamed reply has gained. Text that might yet become a stop string or a marker is held back."""

    text: str
    reasoning: str
    content: str
    ids: list[int]
    logprobs: NDArray[np.float32] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Reply:
    """A finished choice. Two are equal if their records are, apart from how they ran."""

    record: dict[str, Any]  # what `eadem run --json` prints, and `verify` takes
    reasoning: str  # these three are `text` as a chat message
    content: str
    tool_calls: list[ToolCall]
    logprobs: NDArray[np.float32] | None

    @property
    def text(self) -> str:
        return cast(str, self.record["text"])

    @property
    def ids(self) -> list[int]:
        """All that were drawn, an end token included."""
        return cast(list[int], self.record["ids"])

    @property
    def prompt_ids(self) -> list[int]:
        return cast(list[int], self.record["prompt_ids"])

    @property
    def finish_reason(self) -> str:
        """Either "stop" or "length"."""
        return cast(str, self.record["finish_reason"])

    @property
    def seed(self) -> int:
        return cast(int, self.record["settings"]["seed"])

    @property
    def index(self) -> int:
        return cast(int, self.record["index"])

    @property
    def routed_experts(self) -> NDArray[np.uint8 | np.uint16] | None:
        """[position][layer][rank], for the prompt and all of the reply but its last token, if asked for."""
        text = self.record.get("routed_experts")
        return None if text is None else np.load(io.BytesIO(base64.b64decode(text)))

    @property
    def sampling_mask(self) -> list[list[int]] | None:
        """For each id, those that the filters left to draw from, if asked for."""
        return self.record.get("sampling_mask")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Reply):
            return NotImplemented
        return {**self.record, "stats": None} == {**other.record, "stats": None}

    def __repr__(self) -> str:
        return f"Reply({self.text!r}, finish={self.finish_reason!r}, seed={self.seed}, index={self.index})"


class Scores(NamedTuple):
    logprobs: NDArray[np.float32]  # [tokens]
    top_ids: NDArray[np.int32]  # [tokens][top], best first; -1 where the filters left too few
    top_logprobs: NDArray[np.float32]  # minus infinity there


@dataclass(frozen=True, kw_only=True)
class Perplexity:
    tokens: int
    perplexity: float
    perplexity_error: float  # the standard error
    nll: float
    reference_perplexity: float | None = None  # this and the rest need a reference
    kl: float | None = None  # KL(reference || model), in nats
    kl_error: float | None = None
    largest_kl: float | None = None
    top_agreement: float | None = None


class Episode(NamedTuple):
    """Several turns as one sequence, under the names that TRL's `rollout_func` returns."""

    prompt_ids: list[int]
    completion_ids: list[int]  # every reply, and the messages between them
    logprobs: list[float]  # 0 for those messages
    env_mask: list[int]  # 1 for a token that the model drew

    @classmethod
    def of(cls, replies: Sequence[Reply]) -> "Episode":
        """Each reply after the first must be to a prompt that Engine.extend made of the one before."""
        if not replies:
            raise ArgumentError("an episode needs a reply", "replies")
        episode = cls(list(replies[0].prompt_ids), [], [], [])
        for turn, reply in enumerate(replies):
            past = episode.prompt_ids + episode.completion_ids
            if reply.prompt_ids[: len(past)] != past:
                raise ArgumentError(f"reply {turn} does not go on from the one before it", "replies")
            if reply.logprobs is None:
                raise ArgumentError(f"reply {turn} has no logprobs; ask for them", "logprobs")
            between = reply.prompt_ids[len(past) :]
            episode.completion_ids.extend(between + reply.ids)
            episode.logprobs.extend([0.0] * len(between) + reply.logprobs.tolist())
            episode.env_mask.extend([0] * len(between) + [1] * len(reply.ids))
        return episode


class Arrays(NamedTuple):
    """Prompts are padded on the left and replies on the right, so every reply starts in one column."""

    ids: NDArray[np.int64]  # [replies][columns]
    mask: NDArray[np.bool_]  # true for a token, false for padding
    logprobs: NDArray[np.float32]  # of the id in the same place; 0 outside the replies
    response_start: int


class Rollouts(Sequence[Reply]):
    """Every sample of the first prompt, then those of the second, and so on."""

    def __init__(self, groups: list[list[Reply]], seed: int, width: int = 0) -> None:
        self.groups = groups  # the same replies, in a list for each prompt
        self.seed = seed  # of the run
        self._width = width
        self._replies = [reply for group in groups for reply in group]

    @overload
    def __getitem__(self, index: int) -> Reply: ...
    @overload
    def __getitem__(self, index: slice) -> list[Reply]: ...
    def __getitem__(self, index: int | slice) -> Reply | list[Reply]:
        return self._replies[index]

    def __len__(self) -> int:
        return len(self._replies)

    def __eq__(self, other: object) -> bool:
        return self.groups == other.groups if isinstance(other, Rollouts) else NotImplemented

    def __repr__(self) -> str:
        return f"Rollouts({len(self)} replies to {len(self.groups)} prompts, seed={self.seed})"

    def to_pandas(self) -> Any:
        """A DataFrame of the records, each with its prompt's ordinal and any columns that it carries."""
        import pandas

        return pandas.DataFrame(
            [{**reply.record, "ordinal": i} for i, group in enumerate(self.groups) for reply in group]
        )

    def arrays(self, pad_id: int = 0) -> Arrays:
        """Prompts that came padded keep their width. Tell padding by the mask: `pad_id` may be a token."""
        start = max([self._width, *(len(reply.prompt_ids) for reply in self)])
        shape = len(self), start + max((len(reply.ids) for reply in self), default=0)
        ids = np.full(shape, whole("pad_id", pad_id, -(1 << 31)), np.int64)
        mask, logprobs = np.zeros(shape, np.bool_), np.zeros(shape, np.float32)
        for row, reply in enumerate(self):
            if reply.logprobs is None:
                raise ArgumentError("arrays need logprobs, which this rollout turned off", "logprobs")
            first, end = start - len(reply.prompt_ids), start + len(reply.ids)
            ids[row, first:end] = reply.prompt_ids + reply.ids
            mask[row, first:end] = True
            logprobs[row, start:end] = reply.logprobs
        return Arrays(ids, mask, logprobs, start)

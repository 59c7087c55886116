"""From prompts and keyword arguments to requests: plain data that needs no model, and can cross processes."""

import calendar
import datetime
import difflib
import enum
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from eadem import _native
from eadem._errors import ArgumentError
from eadem._values import c_string, flag, to_ids, to_json, utf8, whole

Messages: TypeAlias = Sequence[Mapping[str, Any]]

# Raw text, token ids, a conversation, or a mapping with one of those and options of its own.
Prompt: TypeAlias = str | ArrayLike | Messages | Mapping[str, Any]


class Rule(TypedDict, total=False):
    """How a token is drawn. None means the default, which is neutral."""

    seed: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    processed_logprobs: bool | None


class Settings(Rule, total=False):
    """All that decides a reply, beside the model, the prompt and the index, under a record's names."""

    max_tokens: int | None
    min_tokens: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    include_stop_str_in_output: bool | None
    ignore_eos: bool | None
    json_schema: Mapping[str, Any] | str | type | None  # the type is a Pydantic model
    lenient_schema: bool | None  # what the schema says that cannot be enforced is left free
    regex: str | None
    choice: Sequence[str] | None
    tools: Sequence[Mapping[str, Any]] | str | None
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    tool_format: str | None  # a convention, such as "hermes"; the default is the template's
    reasoning_mode: Literal["off", "auto", "allowed", "open"] | None
    thinking_budget: int | None


class ScoreOptions(Settings, total=False):
    """The settings, what the chat template takes, and the adapter."""

    chat_template_kwargs: Mapping[str, Any] | None
    continue_final_message: bool | None
    reasoning_effort: Literal["none", "auto", "minimal", "low", "medium", "high", "xhigh", "max"] | None
    date: datetime.date | Literal["today"] | None  # for templates that print one; with a seed, 2026-01-01
    lora: str | None  # the name of an adapter that the engine has loaded


class Options(ScoreOptions, total=False):
    """Those, and the rest of a request."""

    index: int | None  # which sample under the seed; in a rollout, the first
    logprobs: bool | None
    top_logprobs: int | None
    prompt_logprobs: bool | None
    return_routed_experts: bool | None
    return_sampling_mask: bool | None  # the tokens that the filters kept, for each that was drawn
    prediction: ArrayLike | None  # ids: a guess at the reply, which changes only the speed
    cache_salt: str | None  # only requests with equal salts share what is cached


_OPTIONS = frozenset({*Options.__optional_keys__, *_native.SETTINGS})
_FORMS = frozenset({"json_schema", "regex", "choice"})  # a reply has one
_PROMPT_KEYS = ("prompt", "messages", "prompt_ids")


class Conversation(NamedTuple):
    messages: str  # these three are JSON
    tools: str | None
    variables: str | None
    effort: str | None
    continues: bool
    time: int  # in seconds since 1970; 0 leaves it to the library


class Task(enum.IntEnum):
    GENERATE = 0
    EMBED = 1
    RERANK = 2


class Finishing(enum.IntEnum):
    AS_PUBLISHED = 0
    UNNORMALISED = 1
    NORMALISED = 2


class Request(NamedTuple):
    """In the order in which native/engine.c reads it, once the prompt is ids."""

    prompt: str | bytes | Conversation
    settings: str
    samples: int
    first_index: int
    n_top: int
    logprobs: bool
    prompt_logprobs: bool
    prediction: bytes | None
    forced: bool = False
    cache_salt: str | None = None
    routed_experts: bool = False
    task: Task = Task.GENERATE
    finishing: Finishing = Finishing.AS_PUBLISHED
    dimensions: int = 0
    lora: str | None = None
    sampling_mask: bool = False


def pooled_request(task: Task, normalize: bool | None, dimensions: int | None) -> Request:
    """One that embeds or reranks, with no prompt yet."""
    finishing = Finishing.AS_PUBLISHED
    if normalize is not None:
        finishing = Finishing.NORMALISED if flag("normalize", normalize) else Finishing.UNNORMALISED
    width = 0 if dimensions is None else whole("dimensions", dimensions, 1)
    return Request(b"", "{}", 1, 0, 0, False, False, None, task=task, finishing=finishing, dimensions=width)


def derive_seed(seed: int, ordinal: int) -> int:
    """The seed that a run gives to the prompt with this ordinal, counted from 0."""
    return _native.derive_seed(whole("seed", seed), whole("ordinal", ordinal))


def given(options: Mapping[str, Any], known: Collection[str] = _OPTIONS) -> dict[str, Any]:
    """Leaves out what is None, and refuses what is unknown."""
    for name in options:
        if name not in known:
            near = difflib.get_close_matches(str(name), known, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ArgumentError(f"there is no option {name!r} here{hint}", str(name))
    return {name: value for name, value in options.items() if value is not None}


def settings_json(settings: Mapping[str, Any]) -> str:
    """The library checks the values."""
    members = []
    for name, value in settings.items():
        if name == "json_schema" and isinstance(value, type) and hasattr(value, "model_json_schema"):
            value = value.model_json_schema()
        elif name == "logit_bias" and isinstance(value, Mapping):
            value = {operator.index(k) if hasattr(k, "dtype") and k == int(k) else k: value[k] for k in value}
        members.append(f'"{name}":{to_json(name, value)}')
    return "{" + ",".join(members) + "}"


def is_conversation(prompt: Any) -> bool:
    return isinstance(prompt, Sequence) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def _unpack(line: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    options = given(line, {*_OPTIONS, *_PROMPT_KEYS, "samples", "settings"})
    if not isinstance(nested := options.pop("settings", {}), Mapping):
        raise ArgumentError("settings must be a dict", "settings")
    for name, value in given(nested, _native.SETTINGS).items():
        if options.setdefault(name, value) is not value:
            raise ArgumentError(f"{name} is given both in settings and beside them", name)
    keys = [key for key in _PROMPT_KEYS if key in options]
    if len(keys) != 1:
        raise ArgumentError("give exactly one of 'prompt', 'messages' and 'prompt_ids'", "prompt")
    prompt = options.pop(keys[0])
    if keys[0] == "messages" and not is_conversation(prompt):
        raise ArgumentError('messages must be a list such as [{"role": "user", "content": "Hi"}]', "messages")
    return to_ids("prompt_ids", prompt) if keys[0] == "prompt_ids" else prompt, options


def _seconds(date: Any) -> int:
    """Templates print UTC, so a date or a time is taken as it reads, whatever its zone."""
    if isinstance(date, str) and date == "today":
        date = datetime.datetime.now(datetime.UTC)
    if not isinstance(date, datetime.date) or (seconds := calendar.timegm(date.timetuple())) <= 0:
        raise ArgumentError(
            f"date is {date!r}; it must be 'today', or a datetime.date after 1970-01-01", "date"
        )
    return seconds


def take_template_options(options: dict[str, Any]) -> tuple[str | None, str | None, bool, int]:
    """The last four fields of a Conversation."""
    time = _seconds(options.pop("date")) if "date" in options else 0
    variables = options.pop("chat_template_kwargs", None)
    effort = c_string("reasoning_effort", options.pop("reasoning_effort", None))
    continues = flag("continue_final_message", options.pop("continue_final_message", False))
    is_given = variables is not None and variables != {}
    return to_json("chat_template_kwargs", variables) if is_given else None, effort, continues, time


def _take_prompt(prompt: Any, options: dict[str, Any]) -> str | bytes | Conversation:
    variables, effort, continues, time = take_template_options(options)
    if is_conversation(prompt):
        options.setdefault("reasoning_mode", "auto")
        tools = options.get("tools") or None
        return Conversation(
            to_json("messages", prompt),
            tools if tools is None or isinstance(tools, str) else to_json("tools", tools),
            variables,
            effort,
            continues,
            time,
        )
    if variables or continues or effort:
        name = (
            "continue_final_message"
            if continues
            else "reasoning_effort"
            if effort
            else "chat_template_kwargs"
        )
        raise ArgumentError(f"{name} needs messages, and this prompt is raw", name)
    if isinstance(prompt, str):
        utf8("prompt", prompt)
        return prompt
    return to_ids("prompt", prompt).tobytes()


def merge(prompt: Prompt, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The bare prompt, and its own options over the others."""
    bare, own = _unpack(prompt) if isinstance(prompt, Mapping) else (prompt, {})
    replaced = _FORMS if _FORMS & own.keys() else ()
    return bare, {name: value for name, value in options.items() if name not in replaced} | own


def make_request(prompt: Any, merged: Mapping[str, Any]) -> Request:
    options = dict(merged)
    form = _take_prompt(prompt, options)
    samples = whole("samples", options.pop("samples", 1), 1, 31)
    index = whole("index", options.pop("index", 0), 0, 32)
    n_top = whole("top_logprobs", options.pop("top_logprobs", 0))
    of_prompt = flag("prompt_logprobs", options.pop("prompt_logprobs", False))
    logprobs = flag("logprobs", options.pop("logprobs", n_top > 0 and not of_prompt))
    guess = to_ids("prediction", options.pop("prediction")).tobytes() if "prediction" in options else None
    salt = c_string("cache_salt", options.pop("cache_salt", None))
    routed = flag("return_routed_experts", options.pop("return_routed_experts", False))
    masked = flag("return_sampling_mask", options.pop("return_sampling_mask", False))
    lora = c_string("lora", options.pop("lora", None))
    settings = settings_json(options)
    return Request(
        form,
        settings,
        samples,
        index,
        n_top,
        logprobs,
        of_prompt,
        guess,
        cache_salt=salt,
        routed_experts=routed,
        lora=lora,
        sampling_mask=masked,
    )


def one_request(prompt: Prompt, options: Mapping[str, Any]) -> Request:
    request = make_request(*merge(prompt, given(options)))
    if request.samples > 1:
        raise ArgumentError("this call gives one reply; use rollout for more samples", "samples")
    return request

"""From prompts or a table to the lines of a rollout, which the library reads as it does the command's."""

import datetime
import difflib
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from eadem import _native
from eadem._errors import ArgumentError, blaming
from eadem._requests import Request, given, is_conversation, make_request, merge, take_template_options
from eadem._tables import is_table, rows_of
from eadem._values import c_string, flag, to_array, to_ids, to_json, whole


class Plan(NamedTuple):
    """What holds for a whole run. This and Line are in the order in which native/rollout.c reads them."""

    seed: int
    time: int
    seeded_time: int
    prompt_field: str | None
    chat: bool


class Line(NamedTuple):
    json: bytes
    ordinal: int
    request: Request  # what it starts from
    variables: str | None
    effort: str | None
    continues: bool
    time: int


class Run(NamedTuple):
    plan: Plan
    lines: list[Line]
    carries: bool  # the lines are a table's rows, whose other fields go into their records
    width: int  # of padded prompts; 0 for ragged ones


def _line(members: Iterable[str], ordinal: int, options: dict[str, Any], now: datetime.datetime) -> Line:
    if isinstance(options.get("date"), str) and options["date"] == "today":
        options["date"] = now
    template = take_template_options(options)
    return Line(f"{{{','.join(members)}}}".encode(), ordinal, make_request([], options), *template)


def _row_line(
    row: Mapping[str, Any], ordinal: int, shared: Mapping[str, Any], now: datetime.datetime
) -> Line:
    members = (f"{to_json('a column', str(name))}:{to_json(str(name), value)}" for name, value in row.items())
    return _line(members, ordinal, dict(shared), now)


def _prompt_line(
    prompt: Any, ordinal: int, shared: Mapping[str, Any], now: datetime.datetime, chat: bool
) -> Line:
    bare, options = merge(prompt, shared)
    if chat and isinstance(bare, str):
        bare = [{"role": "user", "content": bare}]
    settings = make_request(bare, options).settings  # which also refuses what does not suit the prompt
    if is_conversation(bare):
        member = f'"messages":{to_json("messages", bare)}'
    elif isinstance(bare, str):
        member = f'"prompt":{to_json("prompt", bare)}'
    else:
        member = f'"prompt_ids":{to_ids("prompt", bare).tolist()}'
    rest = {name: value for name, value in options.items() if name not in _native.SETTINGS}
    return _line([member, f'"settings":{settings}'], ordinal, rest, now)


def plan_run(
    prompts: Any,
    mask: ArrayLike | None,
    samples: int,
    prompt_field: str | None,
    chat: bool,
    options: Mapping[str, Any],
) -> Run:
    """The seed and the date are settled here, so nothing later depends on where or when a line runs."""
    now = datetime.datetime.now(datetime.UTC)
    shared = {"logprobs": True, **given(options), "samples": whole("samples", samples, 1, 31)}
    seed = whole("seed", shared.pop("seed")) if "seed" in shared else None
    plan = Plan(*_native.settle(seed), c_string("prompt_field", prompt_field), flag("chat", chat))
    carries = is_table(prompts)
    if prompt_field is not None and not carries:
        raise ArgumentError("prompt_field names a column, but the prompts are not a table", "prompt_field")
    lines = []
    for ordinal, row in enumerate(rows_of("prompts", prompts, mask)):
        with blaming("prompt", ordinal):
            lines.append(
                _row_line(row, ordinal, shared, now)
                if carries
                else _prompt_line(row, ordinal, shared, now, chat)
            )
    return Run(plan, lines, carries, 0 if mask is None else to_array("mask", mask).shape[1])


def warn_of_misspellings(unread: Iterable[str]) -> None:
    """Any column is carried, so one that was meant as a setting would otherwise go unnoticed."""
    for name in sorted(unread):
        if name == "lora":
            warnings.warn("the column 'lora' is only carried, since no adapter is loaded", stacklevel=3)
        elif near := difflib.get_close_matches(name.lower(), [*_native.SETTINGS, "samples"], 1, 0.85):
            meant = "give it as an argument" if near[0] == "samples" else f"did you mean {near[0]!r}?"
            warnings.warn(f"the column {name!r} is only carried; {meant}", stacklevel=3)

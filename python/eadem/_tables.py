"""Batches as lists of rows: from lists, padded arrays, data frames and data sets. No table library is
imported."""

import datetime
import math
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from eadem._errors import ArgumentError
from eadem._values import to_array, to_ids


def is_table(value: Any) -> bool:
    return not isinstance(value, Mapping) and (hasattr(value, "columns") or hasattr(value, "column_names"))


def plain(value: Any) -> Any:
    """A cell as JSON has it. Tables mark a gap with NaN or a value of their own, and keep a list as an
    array."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _rows_of_table(name: str, table: Any) -> Iterable[Mapping[str, Any]]:
    """Iterating over a data frame, or a table of Arrow, would give its columns."""
    rows: Iterable[Mapping[str, Any]]
    if hasattr(table, "to_pylist"):  # Arrow
        rows = table.to_pylist()
    elif hasattr(table, "to_dicts"):  # Polars
        rows = table.to_dicts()
    elif hasattr(table, "with_format"):  # Hugging Face's data sets
        rows = table.with_format(None)
    elif hasattr(table, "to_dict"):  # pandas
        rows = table.to_dict("records")
    else:
        raise ArgumentError(f"{name} is a table of an unknown kind; give a list of its rows", name)
    return list(rows)


def rows_of(name: str, rows: Any, mask: ArrayLike | None = None) -> list[Any]:
    """A batch as a list, without the padding that `mask` marks with 0."""
    if is_table(rows):
        rows = [plain(row) for row in _rows_of_table(name, rows)]
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise ArgumentError(f"{name} must be a list, not {type(rows).__name__}", name)
    if mask is None:
        return list(rows)
    ids, kept = to_ids(name, rows, 2), to_array("mask", mask)
    if kept.shape != ids.shape or not ((kept == 0) | (kept == 1)).all():
        raise ArgumentError(f"mask must hold 0 or 1 for each id, in the shape {ids.shape}", "mask")
    for i, row in enumerate(kept):
        (places,) = row.nonzero()
        if len(places) and places[-1] - places[0] >= len(places):
            raise ArgumentError(f"row {i} of mask has padding between its tokens", "mask")
    return [row[keep != 0] for row, keep in zip(ids, kept, strict=True)]

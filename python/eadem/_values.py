"""Checks Python values, and puts them in the forms that the extension takes. PyTorch is never imported."""

import json
import operator
import sys
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eadem._errors import ArgumentError

Isa: TypeAlias = Literal["auto", "scalar", "avx2", "avxvnni", "avx512", "avx512vnni", "neon", "i8mm"]
Screen: TypeAlias = Literal["auto", "on", "off"]

FLOAT_TYPES = ("float32", "float16", "bfloat16")


def whole(name: str, value: Any, least: int = 0, bits: int = 63) -> int:
    """`value` as an int from `least` to below 2 ** `bits`."""
    try:
        if not isinstance(value, bool) and least <= operator.index(value) < 1 << bits:
            return operator.index(value)
    except TypeError:
        pass
    raise ArgumentError(f"{name} is {value!r}; it must be a whole number from {least} to 2^{bits} - 1", name)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} is {value!r}; it must be True or False", name)
    return bool(value)


def utf8(name: str, text: Any) -> bytes:
    if not isinstance(text, str):
        raise ArgumentError(f"{name} must be a str, not {type(text).__name__}", name)
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{name} has a lone surrogate at character {error.start}", name) from None


def c_string(name: str, text: Any) -> str | None:
    if text is not None and b"\0" in utf8(name, text):
        raise ArgumentError(f"{name} holds a NUL", name)
    return None if text is None else str(text)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # arrays, tensors and their scalars
        return value.tolist()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def to_json(name: str, value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=_plain)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} cannot be written as JSON: {error}", name) from None


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_array(name: str, value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value.detach().cpu() if is_tensor(value) else value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} is not an array: {error}", name) from None


def to_ids(name: str, value: Any, dimensions: int = 1) -> NDArray[np.int32]:
    """The library checks ids against the vocabulary; this makes sure that they reach it unchanged."""
    array = to_array(name, value)
    if array.ndim != dimensions or (array.size and array.dtype.kind not in "iu"):
        raise ArgumentError(
            f"{name} must be a {dimensions}-D array or list of token ids, "
            f"not {array.dtype.name} of shape {array.shape}",
            name,
        )
    ids = array.astype(np.int32)
    if (ids != array).any():
        raise ArgumentError(f"{name} holds {array[ids != array][0]}, which is not a token id", name)
    return ids


class Floats(NamedTuple):
    dtype: str  # one of FLOAT_TYPES
    bits: NDArray[Any]  # as integers, since NumPy has no bfloat16 of its own; a view where that can be


def to_floats(name: str, value: Any) -> Floats:
    if isinstance(value, Floats):
        return value
    tensor = is_tensor(value)
    if not tensor:
        value = to_array(name, value)
    dtype = str(value.dtype).removeprefix("torch.")  # another byte order reads as ">f4"
    if dtype not in FLOAT_TYPES:
        raise ArgumentError(f"{name} is {dtype}; it must be float32, float16 or bfloat16")
    integer = "int32" if dtype == "float32" else "int16"
    if not tensor:
        return Floats(dtype, np.require(value.view(integer), requirements=["C", "A"]))
    try:
        bits = value.detach().cpu().view(getattr(sys.modules["torch"], integer)).numpy()
    except (RuntimeError, TypeError) as error:  # sharded, sparse, or on the meta device
        raise ArgumentError(f"{name} cannot be read: {error}") from None
    return Floats(dtype, np.require(bits, requirements=["C", "A"]))


def to_tensors(state: Any) -> dict[str, Floats]:
    if not isinstance(state, Mapping):
        raise ArgumentError(f"the weights must be a state dict or a path, not {type(state).__name__}")
    for name in state:
        utf8("a tensor's name", name)
    return {name: to_floats(f"the tensor '{name}'", value) for name, value in state.items()}


def lora_config(config: Any) -> str:
    """PEFT's configuration as its file has it. In memory it holds sets and objects, which choose modules."""
    if not isinstance(config := config.to_dict() if hasattr(config, "to_dict") else config, Mapping):
        raise ArgumentError("a state dict needs its config: a LoraConfig, or a dict of its fields", "config")
    return json.dumps(
        dict(config), default=lambda value: sorted(value) if isinstance(value, set) else str(value)
    )

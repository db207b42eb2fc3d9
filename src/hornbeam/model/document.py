"""The parsed form of a model file, common to JSON and UBJSON, and checked access to it.

A document is made of dicts, lists, strings, numbers and NumPy arrays. Its list of trees is left to kernels:
it is `TreeFields` when read, and `TreesToWrite` when written.
"""

import reprlib
from array import array
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError

Kind = TypeVar("Kind")
_KIND_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


def invalid(problem: str) -> XGBoostError:
    return XGBoostError(f"Invalid model: {problem}.")


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise invalid(problem)


def member(parent: dict[str, Any], name: str, kind: type[Kind], default: Kind | None = None) -> Kind:
    value = parent.get(name, default)
    if not isinstance(value, kind):
        raise invalid(f"{name} is absent" if value is None else f"{name} must be {_KIND_NAMES[kind]}")
    return value


def integer(parent: dict[str, Any], name: str, low: int, high: int, default: int | None = None) -> int:
    """An integer, possibly written as a string, from `low` to `high` inclusive."""
    value = parent.get(name, default)
    if value is None:
        raise invalid(f"{name} is absent")
    if isinstance(value, str) and len(value) < 20 and value.isascii() and value.isdigit():
        value = int(value)
    if type(value) is not int or not low <= value <= high:
        raise invalid(f"{name} must be an integer from {low} to {high}, not {reprlib.repr(value)}")
    return value


def integers(values: Any, name: str) -> list[int]:
    """A short list or array of the document as a list."""
    if type(values) is list and set(map(type, values)) <= {int}:
        return values
    return _typed(values, name, False).tolist()


def _typed(values: Any, name: str, wants_floats: bool) -> NDArray[Any]:
    if isinstance(values, list):
        code = "d" if wants_floats else "q"
        try:  # unlike NumPy, `array` refuses strings and nested lists
            return np.frombuffer(array(code, values), code)
        except (TypeError, OverflowError):
            pass
    elif isinstance(values, np.ndarray) and (wants_floats or values.dtype.kind != "f"):
        return values
    raise invalid(f"{name} must be a list of {'numbers' if wants_floats else 'integers'}")


def numbers(values: Any, name: str, dtype: Any) -> NDArray[Any]:
    """A list or array of the document as an array of `dtype`, perhaps a read-only view of it."""
    if type(values) is list and not values:
        return np.empty(0, dtype)
    if type(values) is np.ndarray and values.dtype.type is dtype:  # in either byte order
        return values.astype(dtype, copy=False)
    kind = np.dtype(dtype).kind
    typed = _typed(values, name, kind == "f")
    if not typed.size or np.can_cast(typed.dtype, dtype):
        return typed.astype(dtype, copy=False)
    if kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            return typed.astype(dtype)
    narrow = typed.astype(dtype)
    require(not np.count_nonzero(narrow != typed), f"{name} has a value out of range")
    return narrow

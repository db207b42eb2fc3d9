"""The parsed form of a model file, common to JSON and UBJSON, and checked access to it.

A document is made of dicts, lists, strings, numbers and NumPy arrays. Its list of trees may be `Records`,
which holds each field of all the trees together, so that nothing has to be done tree by tree.
"""

import reprlib
from array import array
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import starts_of
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import I64

Kind = TypeVar("Kind")
_KIND_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


@dataclass(eq=False)
class Ragged:
    """Arrays of numbers, end to end."""

    values: NDArray[Any]
    sizes: I64
    is_spare: bool = False  # whether an encoder may overwrite the values

    @cached_property
    def starts(self) -> I64:
        return starts_of(self.sizes)


@dataclass(frozen=True, eq=False)
class Records:
    """A list of objects with the same keys. A field is `Ragged`, `Records`, or a list of their values."""

    count: int
    fields: dict[str, Any]

    @classmethod
    def of(cls, objects: Any, name: str, optional: str | None = None) -> "Records":
        """`optional` names an array that is taken as empty where only some objects have it."""
        if isinstance(objects, Records):
            return objects
        require(
            isinstance(objects, list) and all(isinstance(each, dict) for each in objects),
            f"{name} must be a list of objects",
        )
        if any(optional in each for each in objects):
            objects = [{optional: [], **each} for each in objects]
        keys = objects[0].keys() if objects else ()
        require(all(each.keys() == keys for each in objects), f"the fields of {name} differ between trees")
        return cls(len(objects), {key: [each[key] for each in objects] for key in keys})

    def column(self, name: str) -> Any:
        if name not in self.fields:
            raise invalid(f"{name} is absent from the trees")
        return self.fields[name]

    def ragged(self, name: str, dtype: Any) -> Ragged:
        column = self.column(name)
        if isinstance(column, Ragged):
            return (
                column
                if column.values.dtype == dtype
                else Ragged(numbers(column.values, name, dtype), column.sizes)
            )
        require(isinstance(column, list), f"{name} must be a list of numbers")
        if set(map(type, column)) == {list}:  # as in JSON
            values = numbers(list(chain.from_iterable(column)), name, dtype)
            return Ragged(values, np.array(list(map(len, column)), np.int64))
        parts = [_typed(each, name, dtype) for each in column]
        sizes = np.array([len(part) for part in parts], np.int64)
        return Ragged(numbers(np.concatenate(parts), name, dtype), sizes)

    def integers(self, name: str) -> I64:
        """A field that is one integer in each object, possibly written as a string."""
        column = self.column(name)
        if isinstance(column, np.ndarray):
            return column
        try:
            return np.array(list(map(int, column)), np.int64)
        except (TypeError, ValueError, OverflowError):
            raise invalid(f"{name} must be an integer") from None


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


def strings(parent: dict[str, Any], name: str) -> list[str]:
    values = member(parent, name, list, [])
    require(set(map(type, values)) <= {str}, f"{name} must be a list of strings")
    return values


def _typed(values: Any, name: str, dtype: Any) -> NDArray[Any]:
    wants_floats = np.dtype(dtype).kind == "f"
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
    typed, kind = _typed(values, name, dtype), np.dtype(dtype).kind
    if not typed.size or np.can_cast(typed.dtype, dtype):
        return typed.astype(dtype, copy=False)
    if kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            return typed.astype(dtype)
    narrow = typed.astype(dtype)
    require(not np.count_nonzero(narrow != typed), f"{name} has a value out of range")
    return narrow

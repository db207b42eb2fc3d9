"""The values that a categorical feature's codes stand for."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.packed_strings import pack_arrow_strings, pack_strings, unpack_strings
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32, I32

MAX_CATEGORIES = 2**24  # float32 holds every code below this
MANY_CATEGORIES = 10_000  # from here on, strings are read straight from Arrow's buffers
INTEGER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


class PackedValues(NamedTuple):
    """Categories as a model file holds them."""

    items: NDArray[Any]  # the integers, or the strings' UTF-8 as int8
    offsets: I32 | None  # of the strings in `items`, and then their end
    order: I32  # the codes by ascending value. XGBoost orders strings by their signed bytes

    def unpack(self) -> tuple[Any, ...]:
        if self.offsets is None:
            return tuple(self.items.tolist())
        return unpack_strings(self.items, self.offsets)


@dataclass(frozen=True)
class Categories:
    """Code i stands for `values[i]`. The values are all integers or all strings.

    `dtype` is one of `INTEGER_TYPES`, "string", or "other" for values such as intervals, kept as text.
    `declared` is true if the order comes from the caller's column type, such as a pandas categorical, so that
    the caller knows the codes. Otherwise the values are sorted.
    """

    values: tuple[Any, ...]
    dtype: str = "string"
    declared: bool = True
    is_text: bool = field(default=False, compare=False)  # a plain text column; this is not saved

    def __post_init__(self) -> None:
        if len(self.values) > MAX_CATEGORIES:
            raise XGBoostError(f"A feature may have at most {MAX_CATEGORIES} categories.")
        if self.dtype not in (*INTEGER_TYPES, "string", "other"):
            raise XGBoostError(f"Categories cannot be of type {self.dtype!r}.")
        if not set(map(type, self.values)) <= {int if self.are_integers else str}:
            raise XGBoostError(f"Categories of type {self.dtype} hold a value of another type.")
        if len(set(self.values)) != len(self.values):
            repeated = Counter(self.values).most_common(1)[0][0]
            raise XGBoostError(
                f"A feature's categories must be distinct, but two are written {repeated!r}. If a column "
                "mixes types, such as numbers and text, give it one."
            )
        if self.are_integers and self.values:
            limits = np.iinfo(self.dtype)
            if min(self.values) < limits.min or max(self.values) > limits.max:
                raise XGBoostError(f"A category does not fit its type, {self.dtype}.")

    @classmethod
    def from_packed(cls, packed: PackedValues, dtype: str, declared: bool = True) -> "Categories":
        """Categories whose values, which must have been checked, are unpacked only when first used."""
        categories = object.__new__(cls)
        vars(categories).update(packed=packed, dtype=dtype, declared=declared, is_text=False)
        return categories

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "values" or "packed" not in vars(self):
                raise AttributeError(f"Categories has no attribute {name!r}")
            return vars(self).setdefault(name, self.packed.unpack())

    @cached_property
    def packed(self) -> PackedValues:
        if self.are_integers:
            items = np.array(self.values, self.dtype)
            return PackedValues(items, None, items.argsort().astype(np.int32))
        return PackedValues(*pack_strings(self.values))

    @property
    def count(self) -> int:
        return len(self.values if "values" in vars(self) else self.packed.order)

    @property
    def are_integers(self) -> bool:
        return self.dtype in INTEGER_TYPES

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {str(value): code for code, value in enumerate(self.values)}
        for code, value in enumerate(self.values if self.dtype == "other" else ()):
            for spelling in _float32_spellings(value):
                codes.setdefault(spelling, code)
        return codes

    @cached_property
    def beyond_codes(self) -> frozenset[float]:
        """The categories that are numbers but not valid codes, rounded to float32."""
        try:
            with np.errstate(over="ignore"):
                numbers = np.array([float(value) for value in self.values]).astype(np.float32)
        except ValueError:
            return frozenset()
        return frozenset(numbers.tolist()).difference(range(len(numbers)))

    def known_code(self, value: Any) -> int | None:
        """The code of a value that has the categories' own type and is among them."""
        return self._codes.get(str(value)) if type(value) is (int if self.are_integers else str) else None

    def codes_of(self, values: Iterable[Any]) -> F32:
        """The code of each value, or NaN. An extra NaN at the end lets -1 index a missing value."""
        find = self._codes.get
        return np.array([*(find(str(value), np.nan) for value in values), np.nan], np.float32)

    def recoding(self, other: "Categories") -> F32 | None:
        """`codes_of(other.values)`, or None if the codes already agree."""
        remembered = self.__dict__.get("_last_recoding")
        if remembered is None or remembered[0] is not other:
            agree = self.has_values_of(other) or other.values == self.values[: len(other.values)]
            remembered = other, None if agree else self.codes_of(other.values)
            self.__dict__["_last_recoding"] = remembered
        return remembered[1]

    def has_values_of(self, other: "Categories") -> bool:
        """Whether the values are equal. Two that are both packed are not unpacked."""
        own, theirs = vars(self).get("packed"), vars(other).get("packed")
        if own is None or theirs is None or own.offsets is None or theirs.offsets is None:
            return (own is not None and own is theirs) or self.values == other.values
        return own is theirs or all(map(np.array_equal, own[:2], theirs[:2]))

    def contradicts(self, other: "Categories") -> bool:
        """Whether one holds strings and the other integers."""
        comparable = self.count and other.count and "other" not in (self.dtype, other.dtype)
        return bool(comparable) and self.are_integers != other.are_integers


def _float32_spellings(text: str) -> tuple[str, ...]:
    """0.1 is one category whether or not it has been through float32, which makes it 0.10000000149011612."""
    try:
        number = float(text)
    except ValueError:
        return ()
    if number.is_integer() or not math.isfinite(number):
        return ()
    return str(float(str(np.float32(number)))), str(float(np.float32(number)))


def _plain(value: Any) -> int | str:
    """The canonical form of a category.

    1, 1.0 and True are one category, since a missing value turns a pandas column of integers into floats.
    An instant is also the same category in every library and time zone.
    """
    if isinstance(value, _NUMBERS) and float(value).is_integer() and -(2**63) <= int(value) < 2**64:
        return int(value)
    if isinstance(value, datetime.datetime):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value
    elif isinstance(value, datetime.date):
        value = datetime.datetime.combine(value, datetime.time())
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def make_categories(values: Sequence[Any], dtype: str = "") -> Categories:
    """Categories in the order given. `dtype` is kept if it names an integer type."""
    if set(map(type, values)) <= {str}:
        return Categories(tuple(values))
    plain = tuple(map(_plain, values))
    if set(map(type, plain)) == {int}:
        widest = "int64" if max(map(int, plain)) < 2**63 else "uint64"
        return Categories(plain, dtype if dtype in INTEGER_TYPES else widest)
    is_text = all(isinstance(value, str | bytes) for value in values)
    return Categories(tuple(map(str, plain)), "string" if is_text else "other")


def arrow_categories(strings: Any) -> Categories | None:
    """Very many distinct strings of an Arrow array, in the order given, without a Python object for each."""
    is_text = str(strings.type) in ("string", "large_string")
    packed = (
        pack_arrow_strings(strings) if is_text and MANY_CATEGORIES <= len(strings) <= MAX_CATEGORIES else None
    )
    return packed and Categories.from_packed(PackedValues(*packed), "string")


def sort_categories(values: Sequence[Any], is_text: bool = False) -> tuple[Categories, F32]:
    """Sorted categories of distinct values that came in no meaningful order, and each value's code."""
    found = make_categories(values)
    ordered = Categories(tuple(sorted(found.values)), found.dtype, declared=False, is_text=is_text)
    return ordered, ordered.codes_of(found.values)


def merge_categories(parts: Sequence[Categories]) -> Categories:
    """Categories that cover every part: the order they all declare, or else sorted."""
    parts = [part for part in parts if part.values] or parts
    if all(part == parts[0] for part in parts):
        return parts[0]
    if any(parts[0].contradicts(part) for part in parts):
        raise XGBoostError("The data type of a feature's categories changes between batches.")
    distinct = {str(value): value for part in parts for value in part.values}
    return sort_categories(list(distinct.values()), any(part.is_text for part in parts))[0]

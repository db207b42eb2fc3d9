"""Columns of any type as NumPy arrays, and their assembly into a table."""

import datetime
import math
import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import Categories, make_categories, sort_categories
from hornbeam.data.reading import (
    Reading,
    Request,
    check_shape,
    is_finer_than_float32,
    round_into,
    run_steps,
)
from hornbeam.data.schema import CATEGORY, DURATION, NAIVE, NUMBER, TIME, Schema, TimeKind
from hornbeam.data.table import DenseTable
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32

_TYPE_LABELS = {"b": "i", "i": "int", "u": "int", "f": "float"}
_NUMBERS = (numbers.Real, np.bool_, Decimal)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_SMALL_FRAME = 2**12


@dataclass(slots=True)
class Column:
    """One column, or several numeric ones of one type as the rows of `values`."""

    values: NDArray[Any]  # numbers, seconds or codes; the code of a missing value is -1
    kind: int = NUMBER
    categories: Categories | None = None
    mask: NDArray[np.bool_] | None = None  # true where a value is missing
    # Delays a copy of the numbers, so that not all columns' copies are held at once. `values` is then empty.
    fetch: Callable[[], NDArray[Any]] | None = None
    time_kind: TimeKind | None = None

    def fetched(self) -> NDArray[Any]:
        return self.fetch() if self.fetch else self.values

    @property
    def label(self) -> str:
        """XGBoost's feature type."""
        return "c" if self.kind == CATEGORY else _TYPE_LABELS[self.values.dtype.kind]


def from_numpy(values: NDArray[Any], name: Any) -> Column:
    kind = values.dtype.kind
    if kind in "biuf":
        return Column(values)
    if kind in "Mm":
        return from_times(values, NAIVE if kind == "M" else DURATION)
    if kind in "OUST":
        return from_objects(values.tolist(), name)
    raise unsupported(name, values.dtype)


def from_times(times: NDArray[Any], kind: TimeKind) -> Column:
    """A column of `datetime64`, in UTC if it is zoned, or of `timedelta64`."""
    seconds = _seconds(times)
    is_empty = not len(seconds) or (math.isnan(seconds[0]) and np.isnan(seconds).all())
    return Column(seconds, TIME, time_kind=None if is_empty else kind)


def from_periods(periods: Any) -> Column:
    """A column of pandas periods, each of which counts as its start."""
    return from_times(np.asarray(periods.to_timestamp()), TimeKind("period", periods.freqstr))


def _common_time_kind(times: list[Any], name: Any) -> TimeKind | None:
    forms = {(type(each), id(getattr(each, "tzinfo", None))): each for each in times if not is_missing(each)}
    kinds = sorted(set(map(_time_kind_of, forms.values())))
    if not kinds:
        return None
    if not kinds[0].matches(kinds[-1]):
        raise XGBoostError(f"Column {name!r} mixes {kinds[0]} with {kinds[-1]}. Give it one type.")
    return reduce(TimeKind.merged, kinds)


def _time_kind_of(time: Any) -> TimeKind:
    if isinstance(time, datetime.time | datetime.timedelta | np.timedelta64):
        return DURATION
    return TimeKind.in_zone(getattr(time, "tzinfo", None))


def from_objects(values: list[Any], name: Any) -> Column:
    """A column of Python objects: all numbers, all times or all strings, apart from missing values."""
    all_types = set(map(type, values))
    types = {each for each in all_types if each.__name__ not in _MISSING_TYPES}
    if any(issubclass(each, (str, bytes, *_TIMES)) for each in types):
        if _are_all(values, types, _TIMES):
            return Column(_moments(values), TIME, time_kind=_common_time_kind(values, name))
        if not _are_all(values, types, (str, bytes)):
            raise XGBoostError(f"Column {name!r} mixes text or dates with other values. Give it one type.")
        return from_labels(values, is_text=True)
    if (pandas := sys.modules.get("pandas")) and pandas.Period in types:
        frequencies = {getattr(each, "freqstr", None) for each in values if not is_missing(each)}
        if len(frequencies) > 1:
            raise XGBoostError(
                f"Column {name!r} mixes periods with other values or frequencies. Give it one type."
            )
        return from_periods(pandas.PeriodIndex(values))
    if others := [each for each in types if not issubclass(each, _NUMBERS)]:
        raise TypeError(
            f"Column {name!r} holds a {others[0].__name__}, but each argument must be a string, a date or a "
            "real number."
        )
    mask = None
    if types != all_types:
        mask = np.array([type(value) not in types for value in values], bool)
        values = [value if type(value) in types else False for value in values]
    array = np.array(values)
    if array.dtype.kind == "O":  # decimals, fractions, or integers beyond 64 bits
        array = np.array([_nearest_number(value) for value in values])
    return Column(array, mask=mask)


def _are_all(values: list[Any], types: set[type], wanted: tuple[type, ...]) -> bool:
    """Whether every value that is not missing has a wanted type. `types` are the values' types."""
    others = {each for each in types if not issubclass(each, wanted)}
    return not others or all(is_missing(value) for value in values if type(value) in others)


def _nearest_number(value: Any) -> int | float:
    """An integer if int64 holds the value, since identifiers often come as decimals."""
    try:
        number = float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    return int(value) if abs(number) < 2**63 and value == int(value) else number


def from_labels(values: list[Any], is_text: bool = False) -> Column:
    """A categorical column of any hashable values."""
    if any(each.__name__ in _MISSING_TYPES for each in set(map(type, values)) - {type(None)}):
        values = [None if is_missing(value) else value for value in values]  # pandas.NA cannot be compared
    labels = [value for value in dict.fromkeys(values) if not is_missing(value)]
    code_of = {label: code for code, label in enumerate(labels)}
    return from_unordered_codes(
        np.array([code_of.get(value, -1) for value in values], np.int32), labels, is_text
    )


def from_codes(codes: NDArray[Any], values: list[Any], dtype: str = "") -> Column:
    return Column(codes, CATEGORY, make_categories(values, dtype))


def from_unordered_codes(codes: NDArray[Any], values: list[Any], is_text: bool = True) -> Column:
    """A categorical column from codes in no meaningful order, such as that of first appearance."""
    categories, new_codes = sort_categories(values, is_text)
    return Column(np.fmax(new_codes, -1).astype(np.int32).take(codes, mode="wrap"), CATEGORY, categories)


def unsupported(name: Any, dtype: Any) -> XGBoostError:
    return XGBoostError(
        f"Column {name!r} has the type {dtype}, which is not supported. DataFrame.dtypes for data must be "
        "int, float, bool, category, string, date or duration."
    )


def is_missing(value: Any) -> bool:
    return type(value).__name__ in _MISSING_TYPES or value != value


def _seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    """Seconds since 1970, or elapsed. The same time gives the same float in every unit."""
    if np.datetime_data(times.dtype)[0] in ("Y", "M", "generic"):
        times = times.astype(f"{times.dtype.kind}8[s]")
    elapsed = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    whole = elapsed.astype("m8[s]")
    second = np.timedelta64(1, "s")
    return whole / second + (elapsed - whole) / second


def _moments(values: list[Any]) -> NDArray[np.float64]:
    """`_seconds` for objects. NumPy's are converted unit by unit, since a common unit could overflow."""
    seconds, by_unit = np.full(len(values), np.nan), dict[Any, dict[int, Any]]()
    for row, value in enumerate(values):
        if is_missing(value):
            continue
        if _is_plain_timestamp(value):
            value = value.to_pydatetime()  # far quicker than NumPy's arithmetic on one value
        elif hasattr(value, "to_numpy"):  # pandas keeps nanoseconds
            value = value.to_numpy()
        if isinstance(value, np.generic):
            by_unit.setdefault(value.dtype, {})[row] = value
        else:
            seconds[row] = _moment(value)
    for unit, times in by_unit.items():
        seconds[list(times)] = _seconds(np.array(list(times.values()), unit))
    return seconds


def naive_seconds(value: Any) -> float | None:
    """The seconds of one date, or of a time without a zone, if it has one of the usual types."""
    if type(value) is datetime.date or (type(value) is datetime.datetime and value.tzinfo is None):
        return _moment(value)
    return _moment(value.to_pydatetime()) if _is_plain_timestamp(value) else None


def _is_plain_timestamp(value: Any) -> bool:
    """Whether this is a pandas timestamp without a zone that a `datetime` holds exactly."""
    is_timestamp = hasattr(value, "to_pydatetime") and isinstance(value, datetime.datetime)
    return is_timestamp and not value.nanosecond and value.tzinfo is None and 0 < value.year <= 9999


def _moment(value: Any) -> float:
    if isinstance(value, datetime.datetime):
        value = value - (_EPOCH if value.tzinfo else _NAIVE_EPOCH)
    elif isinstance(value, datetime.time):
        value = datetime.datetime.combine(_EPOCH, value, datetime.UTC) - _EPOCH
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    return value.days * 86400 + value.seconds + value.microseconds / 1e6


def _write(target: F32, column: Column, missing: float) -> None:
    if column.kind == CATEGORY:
        target[...] = column.values
        target[column.values < 0] = np.nan
    else:
        round_into(target, column.fetched(), missing if column.kind == NUMBER else math.nan)
    if column.mask is not None:
        target[column.mask] = np.nan


def _write_small_block(by_column: F32, positions: Any, block: NDArray[Any], missing: float) -> None:
    rounded = np.empty(block.shape, np.float32)
    round_into(rounded, block, missing)
    by_column[positions] = rounded


def assemble(
    parts: Sequence[tuple[Any, Column]],
    shape: tuple[int, int],
    names: tuple[str, ...] | None,
    request: Request,
) -> Reading:
    """Join columns into a table. Each comes with its position, or with an array of positions if 2-D."""
    check_shape(*shape)
    by_column = np.empty(shape[::-1], np.float32)
    kinds, labels, categories = np.zeros(shape[1], np.uint8), np.empty(shape[1], object), {}
    time_kinds = {}
    steps: list[Callable[[], None]] = []
    for position, column in parts:
        labels[position] = column.label
        if column.kind != NUMBER:
            kinds[position] = column.kind
            if column.time_kind:
                time_kinds[position] = column.time_kind
        if column.categories is not None:
            categories[position] = column.categories
        if column.values.ndim == 1:
            steps.append(partial(_write, by_column[position], column, request.missing))
        elif column.values.size < _SMALL_FRAME:
            steps.append(partial(_write_small_block, by_column, position, column.values, request.missing))
        else:
            steps += _block_steps(by_column, position, column.values, request.missing)
    run_steps(steps, by_column.size, request.nthread)

    def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
        found, chosen = {}, set(wanted)
        for position, column in parts if chosen else ():
            features = np.atleast_1d(position).tolist()
            is_fine = column.kind != CATEGORY and is_finer_than_float32(column.values.dtype)
            if is_fine and not chosen.isdisjoint(features):
                each = zip(features, np.atleast_2d(column.fetched()), strict=True)
                found.update({feature: values.copy() for feature, values in each if feature in chosen})
        return found

    schema = Schema(
        kinds,
        names,
        tuple(labels.tolist()) or None,
        categories,
        missing=request.missing,
        time_kinds=time_kinds,
        had_float64=any(column.values.dtype == np.float64 for _, column in parts),
    )
    return Reading(DenseTable(by_column.T), check_names(schema, request), True, exact)


def check_names(schema: Schema, request: Request) -> Schema:
    """Check that the column names are unique, unless they are exactly the model's."""
    is_known_good = request.model is not None and schema.names == request.model.names
    return schema if is_known_good else schema.with_names(schema.names)


def _block_steps(
    by_column: F32, positions: Any, block: NDArray[Any], missing: float
) -> list[Callable[[], None]]:
    """Steps that copy tiles of neighbouring columns, so that a row-major block is read in cache lines."""
    breaks = [0, *(np.flatnonzero(np.diff(positions) != 1) + 1).tolist(), len(positions)]
    steps: list[Callable[[], None]] = []
    for first, end in pairwise(breaks):
        source, target = block[first:end], by_column[positions[first] : positions[first] + end - first]
        length = max(2**17 // len(source), 2**10 if source.strides[0] < source.strides[1] else 2**14)
        steps += [
            partial(round_into, target[:, start : start + length], source[:, start : start + length], missing)
            for start in range(0, block.shape[1], length)
        ]
    return steps

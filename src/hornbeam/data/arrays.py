"""Reading NumPy arrays, lists of rows, and rows that carry their features' names."""

import contextlib
import itertools
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import columns
from hornbeam.data.columns import Column
from hornbeam.data.reading import Reading, Request, check_shape, is_finer_than_float32, rounded
from hornbeam.data.schema import CATEGORY, NAIVE, NUMBER, Schema, list_briefly
from hornbeam.data.sparse import is_scipy_sparse
from hornbeam.data.table import DenseTable
from hornbeam.errors import XGBoostError

_PLAIN_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32}
_PLAIN_ROWS = {list, tuple, np.ndarray, *_PLAIN_NUMBERS}


def read_array_like(data: Any, request: Request) -> Reading:
    """Read an object of another library through NumPy. When scoring, its column names count."""
    reading = read_array(data, request)
    if request.model and request.model.names and (names := _column_names(data)):
        reading.schema = reading.schema.with_names(names)
    return reading


def _column_names(data: Any) -> list[str] | None:
    """The names in an xarray, or in a data frame of a library that offers nothing but `__array__`."""
    if hasattr(data, "dims") and hasattr(data, "indexes"):
        labels = data.indexes.get(data.dims[-1], ())
    else:
        labels = getattr(data, "columns", ())
    are_names = isinstance(labels, Collection) and set(map(type, labels)) <= {str, np.str_}
    return list(labels) if are_names else None


def read_array(data: Any, request: Request) -> Reading:
    """Read an array or a list of rows. Columns have names only in a structured array."""
    array, mask = _as_array(data)
    if array.dtype.names and array.ndim <= 1:
        return _read_records(array.reshape(-1), None if mask is None else mask.reshape(-1), request)
    if array.ndim == 1 and request.model is not None and request.model.n_features == 1:
        array, mask = array[:, None], None if mask is None else mask.reshape(-1, 1)
    if array.ndim != 2:
        raise XGBoostError(
            f"data has the shape {array.shape}. Please reshape the input data into a 2-dimensional matrix."
        )
    check_shape(*array.shape)
    if mask is not None and not mask.any():
        mask = None
    if array.dtype.kind == "c":
        raise XGBoostError("Complex data not supported.")
    if mask is not None and array.dtype.kind in "OUST":
        array, mask = _with_none_at(mask, array), None
    if array.dtype.kind == "O":
        array = _as_floats(array)
    if array.dtype.kind not in "biuf":
        return _read_by_column(array, mask, request)
    values = rounded(array, request if mask is None else replace(request, must_copy=True))
    if mask is not None:
        values[mask] = np.nan

    is_finer = is_finer_than_float32(array.dtype)

    def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
        if not is_finer or not len(wanted):
            return {}
        if len(array) < len(wanted):  # many short columns are quicker to copy together
            return dict(zip(wanted, np.ascontiguousarray(array.T[list(wanted)]), strict=True))
        return {each: array[:, each].copy() for each in wanted}

    kinds = np.zeros(array.shape[1], np.uint8)
    schema = Schema(kinds, missing=request.missing, had_float64=array.dtype == np.float64)
    return Reading(DenseTable(values), schema, values is not array, exact, is_finer)


def as_named_rows(data: Any, model: Schema | None) -> tuple[tuple[str, ...], list[Sequence[Any]]] | None:
    """The names and each row's values in their order, if `data` is one named row or a list of them."""
    if type(data) is not list and (row := _named_row(data, model)):
        return tuple(map(str, row[0])), [row[1]]
    if not isinstance(data, list | tuple) or _PLAIN_ROWS.issuperset(map(type, data)):
        return None
    found = [_named_row(each, model) for each in data]
    if not (rows := list(filter(None, found))):
        return None
    if len(rows) < len(found):
        raise XGBoostError(f"Row {found.index(None)} of data has no feature names, but others have.")
    labels = rows[0][0]
    values = [each if own == labels else _reordered(own, each, labels) for own, each in rows]
    return tuple(map(str, labels)), values


def _named_row(row: Any, model: Schema | None) -> tuple[tuple[Any, ...], Sequence[Any]] | None:
    """The labels and values of a mapping, a pandas series or a named tuple."""
    names = model.names if model else None
    if type(row) is dict or (isinstance(row, Mapping) and not is_scipy_sparse(row)):  # DOK is a dict
        if model and not names:
            raise XGBoostError("data can be a dict only if the model has feature names.")
        return tuple(row), list(row.values())
    if (pandas := sys.modules.get("pandas")) and isinstance(row, pandas.Series):
        labels = tuple(row.index.tolist())
        if labels == tuple(range(len(labels))) and set(names or ()) != set(map(str, labels)):
            return None  # the default index names nothing
        if row.index.nlevels > 1:
            labels = tuple(" ".join(map(str, each)) for each in labels)
        return labels, row.tolist()
    if not isinstance(row, Sequence) or not (fields := _fields_of(row)):
        return None
    if names and len(names) == len(fields):  # `itertuples` renames a column such as "a b" to "_0"
        is_lost = [each == f"_{at}" and each not in names for at, each in enumerate(fields)]
        fields = [names[at] if is_lost[at] else each for at, each in enumerate(fields)]
    return tuple(fields), row


def _fields_of(row: Any) -> Sequence[str] | None:
    """The field names of a named tuple, a Spark row or a database row."""
    fields = getattr(row, "_fields", None) or getattr(row, "__fields__", None)
    return fields or (list(row.keys()) if hasattr(row, "keys") else None)


def _reordered(labels: tuple[Any, ...], values: Sequence[Any], wanted: tuple[Any, ...]) -> list[Any]:
    by_label = dict(zip(labels, values, strict=True))
    if by_label.keys() != set(wanted) or len(labels) != len(wanted):
        differing = list_briefly(sorted(map(repr, by_label.keys() ^ set(wanted)))) or "repeated names"
        raise XGBoostError(
            f"Every row of data must have the same feature names, but they differ in {differing}. Give None "
            "for a missing value."
        )
    return [by_label[label] for label in wanted]


def read_plain_dict(row: dict[Any, Any], model: Schema) -> NDArray[np.float64] | None:
    """The quick path for a dict of numbers, known categories and naive times. Others give None."""
    if row.keys() != model.positions.keys() or not model.names:
        return None
    values = list(map(row.__getitem__, model.names))
    for feature, categories in model.categories.items():
        values[feature] = categories.known_code(values[feature])
    for feature in model.times:
        is_naive = model.time_kinds.get(feature) == NAIVE
        values[feature] = columns.naive_seconds(values[feature]) if is_naive else None
    return np.array([values], np.float64) if _PLAIN_NUMBERS.issuperset(map(type, values)) else None


def read_named_rows(names: tuple[str, ...], rows: list[Sequence[Any]], request: Request) -> Reading:
    """Read the result of `as_named_rows`. A category is given by its value, even where that is a number."""
    plain, parts = dict(enumerate(zip(*rows, strict=True))), []
    for position, is_category in _special_columns(names, plain, request.model).items():
        values = np.fromiter(plain.pop(position), object)
        if is_category and np.ndim(values[0]) == 0:
            parts.append((position, columns.from_labels(values.tolist())))
        else:
            parts.append((position, columns.from_numpy(_parse_numbers(values), names[position])))
    block = Column(np.array(list(plain.values()), np.float64).reshape(-1, len(rows)))
    everything = [*parts, (np.array(list(plain), np.intp), block)]
    return columns.assemble(everything, (len(rows), len(names)), names, request)


def _special_columns(
    names: tuple[str, ...], by_position: dict[int, tuple[Any, ...]], model: Schema | None
) -> dict[int, bool]:
    """The columns that cannot simply be cast to float64, each with whether it is categorical."""
    if model is None:
        return dict.fromkeys(by_position, False)
    special = {}
    if types := set(map(type, itertools.chain.from_iterable(by_position.values()))) - _PLAIN_NUMBERS:
        special = {at: False for at, values in by_position.items() if not types.isdisjoint(map(type, values))}
    for position, name in enumerate(names) if model.categories or model.offsets else ():
        feature = model.positions.get(name, position)
        if feature in model.categories or feature in model.offsets:  # with an offset, integers stay exact
            special[position] = feature in model.categories
    return special


def _as_array(data: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """The array, and the mask of its missing values if it is a masked one."""
    is_list = isinstance(data, list | tuple)
    try:
        if is_list and any(map(_is_masked, set(map(type, data)))):
            data = np.ma.array(data)  # of masked rows
        array = np.asarray(data)
    except ValueError as error:
        raise XGBoostError(f"data must have rows of equal length: {error}") from None
    mask = np.ma.getmaskarray(data) if _is_masked(type(data)) else None
    if array.dtype.kind in "US" and is_list:  # NumPy has made text of the numbers too
        return np.asarray(data, object), mask
    return array, mask


def _is_masked(kind: type) -> bool:
    """Whether this is a masked array's type. Naming `np.ma` would import that module."""
    return issubclass(kind, np.ndarray) and hasattr(kind, "mask")


def _as_floats(objects: NDArray[Any]) -> NDArray[Any]:
    """Convert an array of objects to float64 in one step if that loses nothing, or else return it."""
    types = set(map(type, objects.ravel("K").flat))
    if types <= {*_PLAIN_NUMBERS, type(None)}:
        with contextlib.suppress(OverflowError):
            floats = objects.astype(np.float64)
            if types.isdisjoint((int, np.int64)) or not (np.abs(floats) >= 2**53).any():
                return floats
    return objects


def _column(values: NDArray[Any], mask: Any, name: Any) -> Column:
    if mask is not None and values.dtype.kind in "OUST":
        return columns.from_numpy(_with_none_at(mask, values), name)
    column = columns.from_numpy(values, name)
    return column if mask is None else replace(column, mask=mask)


def _with_none_at(mask: NDArray[np.bool_], values: NDArray[Any]) -> NDArray[Any]:
    objects = values.astype(object)
    objects[mask] = None
    return objects


def _read_records(records: NDArray[Any], mask: Any, request: Request) -> Reading:
    names = records.dtype.names or ()
    parts = []
    for position, name in enumerate(names):
        if records[name].ndim != 1:
            raise columns.unsupported(name, records.dtype[name])
        parts.append((position, _column(records[name], None if mask is None else mask[name], name)))
    return columns.assemble(parts, (len(records), len(names)), names, request)


def _read_by_column(array: NDArray[Any], mask: Any, request: Request) -> Reading:
    known = request.model.categories if request.model else {}
    parts = []
    for position in range(array.shape[1]):
        values = array[:, position]
        if values.dtype.kind in "OUST" and position not in known:
            values = _parse_numbers(values)
        parts.append((position, _column(values, None if mask is None else mask[:, position], position)))
    if any(column.kind == CATEGORY for _, column in parts):  # so these are values, not codes
        for position, column in parts:
            if column.kind == NUMBER and position in known:
                parts[position] = position, columns.from_labels(array[:, position].tolist())
    reading = columns.assemble(parts, array.shape, None, request)
    if (reading.schema.kinds == NUMBER).all():  # as for any array of numbers, which may be codes
        reading.schema = replace(reading.schema, feature_types=None)
    return reading


def _parse_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Convert a column of text if it all parses as numbers. Blank cells become missing values."""
    if values.dtype.kind != "O" or str in set(map(type, values)):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return values.astype(np.float64)
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return np.array([np.nan if _is_blank(each) else float(each) for each in values.tolist()])
    return values


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str | bytes) else columns.is_missing(value)

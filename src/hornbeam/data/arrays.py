"""Reading NumPy arrays, lists of rows, and one row given as a dict."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import columns
from hornbeam.data.columns import Column
from hornbeam.data.reading import Reading, Request, check_shape, is_finer_than_float32, rounded
from hornbeam.data.schema import CATEGORY, NUMBER, Schema
from hornbeam.data.table import DenseTable
from hornbeam.errors import XGBoostError

_PLAIN_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32}


def read_array(data: Any, request: Request) -> Reading:
    array, gaps = _as_array(data)
    if array.dtype.names and array.ndim == 1:
        return _read_records(array, gaps, request)
    if array.ndim == 1 and request.model is not None and request.model.n_features == 1:
        array, gaps = array[:, None], None if gaps is None else gaps.reshape(-1, 1)
    if array.ndim != 2:
        raise XGBoostError(
            f"data has the shape {array.shape}. Please reshape the input data into a 2-dimensional matrix."
        )
    check_shape(*array.shape)
    if gaps is not None and not gaps.any():
        gaps = None
    if array.dtype.kind == "c":
        raise XGBoostError("Complex data not supported.")
    if gaps is not None and array.dtype.kind in "OUST":
        array, gaps = _with_none_at(gaps, array), None
    if array.dtype.kind == "O":
        array = _as_floats(array)
    if array.dtype.kind not in "biuf":
        return _read_by_column(array, gaps, request)
    values = rounded(array, request if gaps is None else replace(request, must_copy=True))
    if gaps is not None:
        values[gaps] = np.nan

    def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
        return {each: array[:, each].copy() for each in wanted} if is_finer_than_float32(array.dtype) else {}

    schema = Schema(np.zeros(array.shape[1], np.uint8), missing=request.missing)
    return Reading(DenseTable(values), schema, values is not array, exact)


def read_row(row: dict[Any, Any], request: Request) -> Reading:
    """One row, by feature name. A category is given by its value, even where that is a number."""
    model = request.model
    assert model is not None
    if model.names is None:
        raise XGBoostError("data can be a dict only if the model has feature names.")
    plain, parts = {}, []
    for position, (name, value) in enumerate(row.items()):
        if model.categories and model.positions.get(str(name)) in model.categories and np.ndim(value) == 0:
            parts.append((position, columns.from_labels([value])))
        elif type(value) in _PLAIN_NUMBERS and not model.offsets:
            plain[position] = value
        else:
            parts.append((position, columns.from_objects([value], name)))
    block = Column(np.array(list(plain.values()), np.float64).reshape(-1, 1))
    everything = [*parts, (np.array(list(plain), np.intp), block)]
    return columns.assemble(everything, (1, len(row)), tuple(map(str, row)), request)


def _as_array(data: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """With its mask, if it has one."""
    is_list = isinstance(data, list | tuple)
    try:
        if is_list and any(map(_is_masked, set(map(type, data)))):
            data = np.ma.array(data)  # of masked rows
        array = np.asarray(data)
    except ValueError as error:
        raise XGBoostError(f"data must have rows of equal length: {error}") from None
    gaps = np.ma.getmaskarray(data) if _is_masked(type(data)) else None
    if array.dtype.kind in "US" and is_list:  # NumPy has made text of the numbers too
        return np.asarray(data, object), gaps
    return array, gaps


def _is_masked(kind: type) -> bool:
    """Naming `np.ma` would import it."""
    return issubclass(kind, np.ndarray) and hasattr(kind, "mask")


def _as_floats(objects: NDArray[Any]) -> NDArray[Any]:
    """All at once, if that loses nothing, as with `frame.to_numpy()` of flags and floats. Else as given."""
    types = set(map(type, objects.ravel("K").flat))
    if types <= {*_PLAIN_NUMBERS, type(None)}:
        with contextlib.suppress(OverflowError):
            floats = objects.astype(np.float64)
            if types.isdisjoint((int, np.int64)) or not (np.abs(floats) >= 2**53).any():
                return floats
    return objects


def _column(values: NDArray[Any], gaps: Any, name: Any) -> Column:
    if gaps is not None and values.dtype.kind in "OUST":
        return columns.from_numpy(_with_none_at(gaps, values), name)
    column = columns.from_numpy(values, name)
    return column if gaps is None else replace(column, gaps=gaps)


def _with_none_at(gaps: NDArray[np.bool_], values: NDArray[Any]) -> NDArray[Any]:
    objects = values.astype(object)
    objects[gaps] = None
    return objects


def _read_records(records: NDArray[Any], gaps: Any, request: Request) -> Reading:
    names = records.dtype.names or ()
    parts = []
    for position, name in enumerate(names):
        if records[name].ndim != 1:
            raise columns.unsupported(name, records.dtype[name])
        parts.append((position, _column(records[name], None if gaps is None else gaps[name], name)))
    return columns.assemble(parts, (len(records), len(names)), names, request)


def _read_by_column(array: NDArray[Any], gaps: Any, request: Request) -> Reading:
    known = request.model.categories if request.model else {}
    parts = []
    for position in range(array.shape[1]):
        values = array[:, position]
        if values.dtype.kind in "OUST" and position not in known:
            values = _parse_numbers(values)
        parts.append((position, _column(values, None if gaps is None else gaps[:, position], position)))
    if any(column.kind == CATEGORY for _, column in parts):  # so these are values, not codes
        for position, column in parts:
            if column.kind == NUMBER and position in known:
                parts[position] = position, columns.from_labels(array[:, position].tolist())
    reading = columns.assemble(parts, array.shape, None, request)
    if (reading.schema.kinds == NUMBER).all():  # as for any array of numbers, which may be codes
        reading.schema = replace(reading.schema, feature_types=None)
    return reading


def _parse_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """An array has one type for all its columns, so text in it may well be numbers, and blanks their gaps."""
    if values.dtype.kind != "O" or str in set(map(type, values)):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return values.astype(np.float64)
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return np.array([np.nan if _is_blank(each) else float(each) for each in values.tolist()])
    return values


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str | bytes) else columns.is_gap(value)

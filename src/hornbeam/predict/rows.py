"""Tables and margins as the scoring kernels see them, and the checks of shape that those kernels rely on."""

import numpy as np

from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import XGBoostError
from hornbeam.predict.splits import (
    CATEGORY,
    HIGHEST_KEY,
    KEYS,
    LOWEST_KEY,
    MISSING_LEFT,
    MISSING_RIGHT,
    Splits,
    category_key,
)
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.sorting import ordered_bits
from hornbeam.runtime.spans import F32, I32, I64, Span
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import convert, where


class Rows(Struct):
    """A matrix of float32. It is sparse if it has `row_starts`."""

    n_rows: int
    n_columns: int
    values: F32
    row_stride: int = 0
    column_stride: int = 0
    row_starts: I64 = EMPTY
    columns: I32 = EMPTY
    absent: F32 = EMPTY


def check_width(table: Table, n_features: int) -> int:
    """Raise unless the table has a column for each feature. Return its number of rows."""
    if table.n_columns != n_features:
        raise XGBoostError(f"Feature shape mismatch, expected: {n_features}, got {table.n_columns}.")
    return table.n_rows


def check_background(background: Table, n_features: int) -> None:
    if not check_width(background, n_features):
        raise XGBoostError("X_background must have at least one row.")


def check_margins(margins: F32, n_rows: int, n_outputs: int) -> None:
    if margins.shape != (n_rows, n_outputs) or margins.dtype != np.float32 or not margins.flags.writeable:
        raise XGBoostError(
            f"margins must be writable float32 of shape {(n_rows, n_outputs)}, "
            f"not {margins.dtype} of shape {margins.shape}."
        )


def dense_rows(values: F32) -> Rows:
    """A view of a matrix that is contiguous in C or Fortran order."""
    n_rows, n_columns = values.shape
    if values.flags.c_contiguous:
        return Rows(n_rows=n_rows, n_columns=n_columns, values=values, row_stride=n_columns, column_stride=1)
    return Rows(n_rows=n_rows, n_columns=n_columns, values=values.T, row_stride=1, column_stride=n_rows)


def rows_of(table: Table) -> Rows:
    if isinstance(table, DenseTable):
        return dense_rows(table.values)
    return Rows(
        n_rows=table.n_rows,
        n_columns=table.n_columns,
        values=table.values,
        row_starts=table.row_starts,
        columns=table.columns,
        absent=table.absent,
    )


@inline
def _put_keys(keys: Span, place: int, stride: int, shift: int, value: np.float32) -> None:
    key, is_present = convert(ordered_bits(value), np.int64), value == value
    keys[(KEYS * place + MISSING_RIGHT) * stride] = where(is_present, key, HIGHEST_KEY) << shift
    keys[(KEYS * place + MISSING_LEFT) * stride] = where(is_present, key, LOWEST_KEY) << shift
    if shift == 0:
        keys[(KEYS * place + CATEGORY) * stride] = category_key(value)


@kernel
def load_keys(rows: Rows, row: int, held_row: int, splits: Splits, keys: I32, stride: int) -> None:
    """Write a row's keys to `keys[key_index * stride]`.

    `held_row` is the row whose keys are there now, or -1. Given one, a sparse row costs only its own cells.
    """
    load_shifted_keys(rows, row, held_row, splits, keys, stride, 0)


@inline
def load_shifted_keys(
    rows: Rows, row: int, held_row: int, splits: Splits, keys: Span, stride: int, shift: int
) -> None:
    """`load_keys`, with each key shifted left. With a `shift`, those for categories are left out."""
    features, places, values = splits.features, splits.places, rows.values
    row_starts, columns, absent = rows.row_starts, rows.columns, rows.absent
    is_dense = len(row_starts) == 0
    if is_dense or held_row < 0:
        source = values[row * rows.row_stride :] if is_dense else absent
        step = rows.column_stride if is_dense else 1
        for place in range(len(features)):
            _put_keys(keys, place, stride, shift, source[features[place] * step])
    if is_dense:
        return
    if held_row >= 0:
        for cell in range(row_starts[held_row], row_starts[held_row + 1]):
            column = columns[cell]
            if column < len(places) and places[column] >= 0:
                _put_keys(keys, places[column], stride, shift, absent[column])
    for cell in range(row_starts[row], row_starts[row + 1]):
        column = columns[cell]
        if column < len(places) and places[column] >= 0:
            _put_keys(keys, places[column], stride, shift, values[cell])

"""Reading SciPy's sparse matrices and arrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.reading import Reading, Request, check_shape, is_finer_than_float32, rounded
from hornbeam.data.schema import Schema
from hornbeam.data.table import SparseTable, locate_cells
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32


def is_scipy_sparse(data: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def sparse_table(matrix: Any, request: Request, absent: F32) -> tuple[SparseTable, NDArray[Any]]:
    """A checked table of a matrix that has a column for each of `absent`, and its values before rounding."""
    if matrix.dtype.kind not in "biuf":
        raise XGBoostError(f"data of type {matrix.dtype} is not supported.")
    check_shape(*matrix.shape)
    row_starts, columns, source = _canonical_rows(matrix)
    row_starts = row_starts.astype(np.int64, "C", copy=request.must_copy or not row_starts.flags.aligned)
    columns = columns.astype(np.int32, "C", copy=request.must_copy or not columns.flags.aligned)
    return SparseTable(row_starts, columns, rounded(source, request), absent), source


def read_sparse(matrix: Any, request: Request) -> Reading:
    if matrix.ndim != 2:
        raise XGBoostError(f"data must be a 2-dimensional matrix, but its shape is {matrix.shape}.")
    check_shape(*matrix.shape)
    kinds = np.zeros(matrix.shape[1], np.uint8)
    schema = Schema(kinds, missing=request.missing, had_float64=matrix.dtype == np.float64)
    table, source = sparse_table(matrix, request, schema.absent)
    is_finer = is_finer_than_float32(source.dtype)

    def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
        found = {}
        if is_finer:
            for column, (index, rows) in locate_cells(table, wanted).items():
                found[column] = np.zeros(table.n_rows, source.dtype)
                found[column][rows] = source[index]
        return found

    return Reading(table, schema, table.values is not source, exact, is_finer)


def checked_csr(matrix: Any, name: str) -> Any:
    """`matrix.tocsr()`, with the invariants of its format checked first: SciPy's C++ code trusts them."""
    try:
        rows = _checked(matrix).tocsr()
        if rows is not matrix:  # converting a list of lists checks no index
            _checked(rows)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise XGBoostError(f"{name} is a malformed sparse matrix: {error}") from None
    return rows


def _checked(matrix: Any) -> Any:
    """`matrix` or an equal one, whose arrays agree with each other and with its shape."""
    n_rows, n_columns = matrix.shape if matrix.ndim == 2 else (1, *matrix.shape)
    if matrix.format not in ("lil", "dok"):
        dimensions = {"bsr": 3, "dia": 2}.get(matrix.format, 1)
        _require(matrix.data.ndim == dimensions, "its values have the wrong shape")
    if matrix.format in ("csr", "csc", "bsr"):
        height, width = matrix.data.shape[1:] or (1, 1)
        fits = height and width and n_rows % height == n_columns % width == 0
        _require(fits, "its shape is not a multiple of its block size")
        shape = (n_columns, n_rows) if matrix.format == "csc" else (n_rows // height, n_columns // width)
        check_compressed(matrix.indptr, matrix.indices, len(matrix.data), *shape)
    elif matrix.format == "coo":
        for indices, size in zip(matrix.coords, matrix.shape, strict=True):
            _check_indices(indices, size)
            _require(indices.shape == matrix.data.shape, "it has unequal numbers of indices and values")
    elif matrix.format == "lil":
        lengths = [list(map(len, each)) for each in (matrix.rows, matrix.data)]
        _require(lengths[0] == lengths[1] and len(lengths[0]) == n_rows, "its rows are inconsistent")
    elif matrix.format == "dia":
        offsets = matrix.offsets
        _require(offsets.dtype.kind in "iu", "its offsets are not integers")
        _require(offsets.shape == matrix.data.shape[:1], "it has unequal numbers of offsets and diagonals")
        # A diagonal outside the matrix is legal and empty, but its offset could overflow the index type.
        inside = (offsets > -n_rows) & (offsets < n_columns)
        return type(matrix)((matrix.data[inside], offsets[inside]), shape=matrix.shape)
    return matrix


def _canonical_rows(matrix: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Row starts, ascending columns, and values with duplicates summed. The input is left as it is."""
    rows = checked_csr(matrix, "data")
    row_starts, columns, values = rows.indptr, rows.indices[: rows.indptr[-1]], rows.data[: rows.indptr[-1]]
    if not is_ascending(row_starts, columns):
        rows = type(rows)((values, columns, row_starts), shape=rows.shape, copy=True)
        rows.sum_duplicates()
        return rows.indptr, rows.indices, rows.data
    return row_starts, columns, values


def check_compressed(
    starts: NDArray[Any], indices: NDArray[Any], n_values: int, n_lines: int, length: int
) -> None:
    """Raise unless these are the `indptr` and `indices` of `n_lines` rows or columns of this length."""
    _require(
        starts.shape == (n_lines + 1,) and starts.dtype.kind in "iu", "indptr has the wrong size or type"
    )
    _require(starts[0] == 0 and (starts[1:] >= starts[:-1]).all(), "indptr does not ascend from 0")
    _require(indices.shape == (n_values,), "it has unequal numbers of indices and values")
    _require(starts[-1] <= n_values, "indptr points past the last value")
    _check_indices(indices[: starts[-1]], length)


def is_ascending(row_starts: NDArray[Any], columns: NDArray[Any]) -> bool:
    """Whether each row's columns ascend. SciPy caches `has_canonical_format`, so that can be stale."""
    rises = np.ones(len(columns) + 1, bool)
    np.greater(columns[1:], columns[:-1], out=rises[1:-1])
    rises[row_starts] = True
    return bool(rises.all())


def _check_indices(indices: NDArray[Any], size: int) -> None:
    _require(indices.dtype.kind in "iu", "its indices are not integers")
    _require(
        not indices.size or (indices.min() >= 0 and indices.max() < size), "an index is outside its shape"
    )


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise XGBoostError(f"{problem}.")

"""Reading SciPy's sparse matrices and arrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import cells
from hornbeam.data.reading import Reading, Request, check_shape, is_finer_than_float32, rounded
from hornbeam.data.schema import Schema
from hornbeam.data.table import SparseTable
from hornbeam.errors import XGBoostError


def is_scipy_sparse(data: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def read_sparse(matrix: Any, request: Request) -> Reading:
    if matrix.ndim != 2:
        raise XGBoostError(f"data must be a 2-dimensional matrix, but its shape is {matrix.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise XGBoostError(f"data of type {matrix.dtype} is not supported.")
    check_shape(*matrix.shape)
    row_starts, columns, source = _canonical_rows(matrix)
    copy = True if request.must_copy else None
    schema = Schema(np.zeros(matrix.shape[1], np.uint8), missing=request.missing)
    table = SparseTable(
        np.require(np.array(row_starts, np.int64, copy=copy), requirements=["C", "A"]),
        np.require(np.array(columns, np.int32, copy=copy), requirements=["C", "A"]),
        rounded(source, request),
        schema.absent,
    )

    def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
        found = {}
        if is_finer_than_float32(source.dtype):
            for column, (index, rows) in cells.locate(table, wanted).items():
                found[column] = np.zeros(table.n_rows, source.dtype)
                found[column][rows] = source[index]
        return found

    return Reading(table, schema, table.values is not source, exact)


def _canonical_rows(matrix: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Row starts, ascending columns, and values with duplicates summed. The input is left as it is."""
    # SciPy's own conversions trust the indices, so they are checked first.
    if matrix.format in ("csr", "csc", "bsr"):
        _check_matrix(matrix)
    elif matrix.format == "coo":
        for indices, size in zip(matrix.coords, matrix.shape, strict=True):
            _check_indices(indices, size)
            _require(indices.shape == matrix.data.shape, "it has unequal numbers of indices and values")
    elif matrix.format == "lil":
        lengths = [list(map(len, each)) for each in (matrix.rows, matrix.data)]
        _require(lengths[0] == lengths[1] and len(lengths[0]) == matrix.shape[0], "its rows are inconsistent")
    rows = matrix.tocsr()
    if rows is not matrix:
        _check_matrix(rows)
    row_starts, columns, values = rows.indptr, rows.indices[: rows.indptr[-1]], rows.data[: rows.indptr[-1]]
    if not is_ascending(row_starts, columns):
        rows = type(rows)((values, columns, row_starts), shape=rows.shape, copy=True)
        rows.sum_duplicates()
        return rows.indptr, rows.indices, rows.data
    return row_starts, columns, values


def _check_matrix(matrix: Any) -> None:
    n_lines, length = matrix.shape[::-1] if matrix.format == "csc" else matrix.shape
    if matrix.format == "bsr":
        n_lines, length = n_lines // matrix.blocksize[0], length // matrix.blocksize[1]
    _require(matrix.data.ndim == (3 if matrix.format == "bsr" else 1), "its values have the wrong shape")
    check_compressed(matrix.indptr, matrix.indices, len(matrix.data), n_lines, length)


def check_compressed(
    starts: NDArray[Any], indices: NDArray[Any], n_values: int, n_lines: int, length: int
) -> None:
    _require(
        starts.shape == (n_lines + 1,) and starts.dtype.kind in "iu", "indptr has the wrong size or type"
    )
    _require(starts[0] == 0 and (starts[1:] >= starts[:-1]).all(), "indptr does not ascend from 0")
    _require(indices.shape == (n_values,), "it has unequal numbers of indices and values")
    _require(starts[-1] <= n_values, "indptr points past the last value")
    _check_indices(indices[: starts[-1]], length)


def is_ascending(row_starts: NDArray[Any], columns: NDArray[Any]) -> bool:
    """SciPy's `has_canonical_format` is remembered, so it is wrong once the arrays have been edited."""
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
        raise XGBoostError(f"data is a malformed sparse matrix: {problem}.")

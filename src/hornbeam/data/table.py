"""The dense and sparse tables in which feature values reach kernels, and operations on both.

Values are float32, and NaN is a missing value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.kernels import task
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32, I32, I64, copy
from hornbeam.runtime.structs import Struct

_ALL = slice(None)
_COUNTED_AT_ONCE = 1 << 20


@dataclass(eq=False, slots=True)  # not frozen, which would triple the cost of making one
class DenseTable:
    """Rows by columns, contiguous in C or Fortran order. It may be the caller's own array."""

    values: F32

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]


class OnDevice(DenseTable):
    """The interface of a table on a GPU, for code that must not import `data/cuda/table.py`."""

    device: Any

    @property
    def flags(self) -> I32:
        raise NotImplementedError

    def may_hold_other_than_codes(self, columns: list[int]) -> bool:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class SparseTable:
    """Compressed sparse rows (CSR). Each row's column numbers are valid, distinct and ascending."""

    row_starts: I64
    columns: I32
    values: F32
    absent: F32  # per column, what a cell that is not stored means: NaN or 0

    @property
    def n_rows(self) -> int:
        return len(self.row_starts) - 1

    @property
    def n_columns(self) -> int:
        return len(self.absent)


Table = DenseTable | SparseTable


def with_own_values(table: Table) -> Table:
    """The table with a copy of its values, which may be overwritten."""
    values = table.values.copy(order="K")
    return DenseTable(values) if isinstance(table, DenseTable) else replace(table, values=values)


def ragged_positions(starts: I64, counts: I64) -> I64:
    """The concatenation of `range(start, start + count)` for each start and count."""
    shifts = (starts - np.add.accumulate(counts, dtype=np.int64) + counts).repeat(counts)
    return shifts + np.arange(len(shifts))


def starts_of(counts: Any) -> I64:
    """The offsets of consecutive runs of these lengths, followed by their total."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=starts[1:])
    return starts


def lengths_of(starts: I64) -> I64:
    """The inverse of `starts_of`. On a short array, `np.diff` takes five times as long."""
    return starts[1:] - starts[:-1]


def locate_cells(table: Table, columns: Sequence[int]) -> dict[int, tuple[Any, Any]]:
    """For each column, the index of its cells in `table.values`, and the index of their rows."""
    if isinstance(table, DenseTable) or not columns:
        return {column: ((_ALL, column), _ALL) for column in columns}
    positions = np.flatnonzero(column_mask(table, columns)[table.columns])
    positions = positions[np.argsort(table.columns[positions], kind="stable")]
    rows = np.searchsorted(table.row_starts, positions, side="right") - 1
    found = table.columns[positions]
    starts, stops = np.searchsorted(found, columns), np.searchsorted(found, columns, side="right")
    return {
        column: (positions[start:stop], rows[start:stop])
        for column, start, stop in zip(columns, starts, stops, strict=True)
    }


def column_mask(table: Table, columns: Sequence[int] | I64) -> NDArray[np.bool_]:
    mask = np.zeros(table.n_columns, bool)
    mask[columns] = True
    return mask


def count_stored(table: SparseTable) -> I64:
    """The number of stored cells in each column."""
    counts, step = np.zeros(table.n_columns, np.int64), max(_COUNTED_AT_ONCE, table.n_columns)
    for start in range(0, len(table.columns), step):  # bincount copies its input to int64
        counts += np.bincount(table.columns[start : start + step], minlength=table.n_columns)
    return counts


def from_scipy(matrix: Any, absent: F32 | None = None) -> SparseTable:
    """Wrap a valid, canonical CSR matrix. Only arrays of another type or layout are copied."""
    return SparseTable(
        np.require(matrix.indptr, np.int64, ["C", "A"]),
        np.require(matrix.indices, np.int32, ["C", "A"]),
        np.require(matrix.data, np.float32, ["C", "A"]),
        np.full(matrix.shape[1], np.nan, np.float32) if absent is None else absent,
    )


def _as_scipy(table: SparseTable) -> Any:
    with needs("A sparse matrix"):
        from scipy.sparse import csr_matrix

    return csr_matrix((table.values, table.columns, table.row_starts), shape=(table.n_rows, table.n_columns))


def without_missing(table: Table) -> SparseTable:
    """A sparse copy that stores only the values that are not missing."""
    present = ~np.isnan(table.values)
    if isinstance(table, DenseTable) and present.all():
        columns = np.tile(np.arange(table.n_columns, dtype=np.int32), table.n_rows)
        row_starts = np.arange(table.n_rows + 1, dtype=np.int64) * table.n_columns
        return SparseTable(
            row_starts, columns, table.values.flatten(), np.full(table.n_columns, np.nan, np.float32)
        )
    if isinstance(table, DenseTable):
        row_starts = starts_of(present.sum(axis=1))
        columns = np.broadcast_to(np.arange(table.n_columns, dtype=np.int32), present.shape)
        absent = np.full(table.n_columns, np.nan, np.float32)
    else:
        row_starts = table.row_starts - np.searchsorted(np.flatnonzero(~present), table.row_starts)
        columns, absent = table.columns, table.absent
    return SparseTable(row_starts.astype(np.int64), columns[present], table.values[present], absent)


def with_stored_zeros(table: SparseTable, columns: Sequence[int]) -> SparseTable:
    """A copy in which the absent cells of these columns are stored as zeros."""
    old = _as_scipy(table).tocoo()
    rows = np.concatenate([old.row, np.repeat(np.arange(table.n_rows), len(columns))])
    positions = np.concatenate([old.col, np.tile(columns, table.n_rows)])
    values = np.pad(old.data, (0, len(rows) - old.nnz))
    return from_scipy(type(old)((values, (rows, positions)), shape=old.shape).tocsr(), table.absent)


def to_scipy(table: Table) -> Any:
    """A new CSR matrix of the values that are not missing."""
    return _as_scipy(without_missing(table))


class _Runs(Struct):
    starts: I64
    columns: I32
    values: F32
    new_starts: I64
    new_columns: I32
    new_values: F32


@task
def _take_runs(job: _Runs, index: int, worker: int) -> None:
    for row in range(len(job.starts)):
        start, new_start = job.starts[row], job.new_starts[row]
        stop = start + job.new_starts[row + 1] - new_start
        copy(job.columns[start:stop], job.new_columns[new_start:])
        copy(job.values[start:stop], job.new_values[new_start:])


def select_rows(table: Table, rows: I64) -> Table:
    if isinstance(table, DenseTable):
        return DenseTable(np.ascontiguousarray(table.values[rows]))
    starts = table.row_starts[:-1][rows]
    row_starts = starts_of(table.row_starts[1:][rows] - starts)
    taken = SparseTable(
        row_starts, np.empty(row_starts[-1], np.int32), np.empty(row_starts[-1], np.float32), table.absent
    )
    _take_runs(
        _Runs(
            starts=starts,
            columns=table.columns,
            values=table.values,
            new_starts=row_starts,
            new_columns=taken.columns,
            new_values=taken.values,
        )
    )
    return taken


def stack_rows(top: Table, bottom: Table) -> Table:
    """The rows of both, in the form of `top`."""
    if isinstance(top, DenseTable):
        return DenseTable(np.vstack([top.values, dense_values(bottom)]))
    if not (isinstance(bottom, SparseTable) and np.array_equal(top.absent, bottom.absent, equal_nan=True)):
        values = dense_values(bottom)
        is_stored = np.where(np.isnan(top.absent), ~np.isnan(values), values != top.absent)
        columns = np.nonzero(is_stored)[1].astype(np.int32)
        bottom = SparseTable(starts_of(is_stored.sum(axis=1)), columns, values[is_stored], top.absent)
    row_starts = np.append(top.row_starts, top.row_starts[-1] + bottom.row_starts[1:])
    return SparseTable(
        row_starts, np.append(top.columns, bottom.columns), np.append(top.values, bottom.values), top.absent
    )


def dense_values(table: Table) -> F32:
    if isinstance(table, DenseTable):
        return table.values
    values = np.tile(table.absent, (table.n_rows, 1))
    values[np.repeat(np.arange(table.n_rows), lengths_of(table.row_starts)), table.columns] = table.values
    return values


def slice_rows(table: Table, start: int, stop: int) -> Table:
    if isinstance(table, DenseTable):
        return DenseTable(table.values[start:stop].copy(order="K"))
    starts = table.row_starts[start : stop + 1]
    stored = slice(starts[0], starts[-1])
    return SparseTable(starts - starts[0], table.columns[stored], table.values[stored], table.absent)


def sample_rows(table: Table, rows: Any) -> tuple[F32, I64]:
    """The chosen rows as a dense array with 0 for absent cells, and the columns that this array holds."""
    if isinstance(table, DenseTable):
        return table.values[rows], np.arange(table.n_columns)
    starts = table.row_starts[:-1][rows]
    counts = table.row_starts[1:][rows] - starts
    positions = ragged_positions(starts, counts)
    columns, places = np.unique(table.columns[positions], return_inverse=True)
    sample = np.zeros((len(starts), len(columns)), np.float32)
    sample[np.repeat(np.arange(len(starts)), counts), places] = table.values[positions]
    return sample, columns.astype(np.int64)


def select_columns(table: Table, columns: I64) -> Table:
    if isinstance(table, DenseTable):
        return DenseTable(np.asfortranarray(table.values[:, columns]))
    return from_scipy(_as_scipy(table)[:, columns].sorted_indices(), table.absent[columns])

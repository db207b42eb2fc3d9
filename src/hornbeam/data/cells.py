"""Operations on either form of table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.binning.cuts import ragged_positions, starts_of
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.runtime.spans import F32, I64

_ALL = slice(None)
_COUNTED_AT_ONCE = 1 << 20


def locate(table: Table, columns: Sequence[int]) -> dict[int, tuple[Any, Any]]:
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


def column_mask(table: Table, columns: Sequence[int] | I64) -> Any:
    mask = np.zeros(table.n_columns, bool)
    mask[columns] = True
    return mask


def count_stored(table: SparseTable) -> I64:
    counts, step = np.zeros(table.n_columns, np.int64), max(_COUNTED_AT_ONCE, table.n_columns)
    for start in range(0, len(table.columns), step):  # NumPy widens what it counts
        counts += np.bincount(table.columns[start : start + step], minlength=table.n_columns)
    return counts


def from_scipy(matrix: Any, absent: F32 | None = None) -> SparseTable:
    """A table that shares what it can with a valid CSR matrix in canonical form."""
    return SparseTable(
        np.require(matrix.indptr, np.int64, ["C", "A"]),
        np.require(matrix.indices, np.int32, ["C", "A"]),
        np.require(matrix.data, np.float32, ["C", "A"]),
        np.full(matrix.shape[1], np.nan, np.float32) if absent is None else absent,
    )


def _as_scipy(table: SparseTable) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix((table.values, table.columns, table.row_starts), shape=(table.n_rows, table.n_columns))


def without_gaps(table: Table) -> SparseTable:
    """A copy that stores the cells that are present, and no others."""
    present = ~np.isnan(table.values)
    if isinstance(table, DenseTable):
        row_starts = starts_of(present.sum(axis=1))
        columns = np.broadcast_to(np.arange(table.n_columns, dtype=np.int32), present.shape)
        absent = np.full(table.n_columns, np.nan, np.float32)
    else:
        row_starts = table.row_starts - np.searchsorted(np.flatnonzero(~present), table.row_starts)
        columns, absent = table.columns, table.absent
    return SparseTable(row_starts.astype(np.int64), columns[present], table.values[present], absent)


def with_stored_zeros(table: SparseTable, columns: Sequence[int]) -> SparseTable:
    """A copy in which these columns have a cell in every row."""
    from scipy.sparse import coo_matrix

    old = _as_scipy(table).tocoo()
    rows = np.concatenate([old.row, np.repeat(np.arange(table.n_rows), len(columns))])
    positions = np.concatenate([old.col, np.tile(columns, table.n_rows)])
    values = np.pad(old.data, (0, len(rows) - old.nnz))
    return from_scipy(coo_matrix((values, (rows, positions)), shape=old.shape).tocsr(), table.absent)


def to_scipy(table: Table) -> Any:
    """A new CSR matrix of the cells that are present."""
    return _as_scipy(without_gaps(table))


def take_rows(table: Table, rows: I64) -> Table:
    if isinstance(table, DenseTable):
        return DenseTable(np.ascontiguousarray(table.values[rows]))
    return from_scipy(_as_scipy(table)[rows], table.absent)


def slice_rows(table: Table, start: int, stop: int) -> Table:
    if isinstance(table, DenseTable):
        return DenseTable(table.values[start:stop].copy(order="K"))
    starts = table.row_starts[start : stop + 1]
    stored = slice(starts[0], starts[-1])
    return SparseTable(starts - starts[0], table.columns[stored], table.values[stored], table.absent)


def sample_rows(table: Table, rows: Any) -> tuple[F32, I64]:
    """The rows of an index, dense and with 0 for absent cells, and the columns in which they store any."""
    if isinstance(table, DenseTable):
        return table.values[rows], np.arange(table.n_columns)
    starts = table.row_starts[:-1][rows]
    counts = table.row_starts[1:][rows] - starts
    positions = ragged_positions(starts, counts)
    columns, places = np.unique(table.columns[positions], return_inverse=True)
    sample = np.zeros((len(starts), len(columns)), np.float32)
    sample[np.repeat(np.arange(len(starts)), counts), places] = table.values[positions]
    return sample, columns.astype(np.int64)


def take_columns(table: Table, columns: I64) -> Table:
    if isinstance(table, DenseTable):
        return DenseTable(np.asfortranarray(table.values[:, columns]))
    return from_scipy(_as_scipy(table)[:, columns].sorted_indices(), table.absent[columns])

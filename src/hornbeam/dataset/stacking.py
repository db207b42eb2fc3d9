"""Concatenating tables by rows, into memory or files that are allocated in advance."""

import numpy as np

from hornbeam.binning.column_blocks import transpose_into
from hornbeam.data.space import Space
from hornbeam.data.table import DenseTable, SparseTable, Table, without_missing
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool


class DenseStack:
    """A dense table that is filled from the top."""

    def __init__(self, n_rows: int, n_columns: int, space: Space, is_for_binning: bool = True) -> None:
        self._n_written = 0
        if is_for_binning:  # which reads by column
            self._values = space.zeros((n_columns, n_rows), np.float32).T
        else:
            self._values = space.zeros((n_rows, n_columns), np.float32)

    def add(self, table: Table, thread_pool: ThreadPool) -> None:
        if table.values.flags.c_contiguous and not self._values.flags.c_contiguous:
            transpose_into(table.values, 0, self._values.T, self._n_written, thread_pool)
        else:
            self._values[self._n_written : self._n_written + table.n_rows] = table.values
        self._n_written += table.n_rows

    def finish(self) -> Table:
        return DenseTable(self._values)


class SparseStack:
    """A sparse table that is filled from the top. Of a dense table it stores all but the missing values."""

    def __init__(self, n_rows: int, most_cells: int, absent: F32, space: Space) -> None:
        self._n_written, self._absent = 0, absent
        self._row_starts = space.zeros(n_rows + 1, np.int64)
        self._columns, self._values = space.zeros(most_cells, np.int32), space.zeros(most_cells, np.float32)

    def add(self, table: Table, thread_pool: ThreadPool) -> None:
        table = table if isinstance(table, SparseTable) else without_missing(table)
        starts = self._row_starts[self._n_written : self._n_written + table.n_rows + 1]
        starts[:] = table.row_starts + starts[0]
        self._columns[starts[0] : starts[-1]] = table.columns
        self._values[starts[0] : starts[-1]] = table.values
        self._n_written += table.n_rows

    def finish(self) -> Table:
        n_cells = self._row_starts[-1]
        return SparseTable(self._row_starts, self._columns[:n_cells], self._values[:n_cells], self._absent)


class LoneTable:
    """In place of a stack that would hold one table, which is then not copied."""

    def add(self, table: Table, thread_pool: ThreadPool) -> None:
        self._table = table

    def finish(self) -> Table:
        return self._table


Stack = DenseStack | SparseStack | LoneTable

"""Reading a table by columns, a bounded number at a time."""

from collections.abc import Iterator

import numpy as np

from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.runtime.compiler import task
from hornbeam.runtime.intrinsics import prefetch
from hornbeam.runtime.spans import F32, I32, I64, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.team import Team
from hornbeam.runtime.vectors import minimum

_CACHED_CELLS = 1 << 21  # a wave of this size is still in the last-level cache when it is read
_INTERRUPTIBLE_CELLS = 1 << 25  # Ctrl-C is noticed between waves
_LINE_CELLS = 16
_BLOCK_ROWS = 256
_TASK_CELLS = 1 << 15


class Wave(Struct):
    """Consecutive columns. Column `first + c` has the values `values[starts[c] : starts[c + 1]]`."""

    first: int
    n_rows: int
    starts: I64
    values: F32
    is_sparse: bool = False
    rows: I32 = EMPTY  # if sparse, each value's row, ascending within a column
    absent: F32 = EMPTY  # if sparse, what each column's other cells hold


class _Transposition(Struct):
    source: F32
    n_columns: int
    task_rows: int
    wave: Wave


@task
def _transpose(job: _Transposition, index: int, worker: int) -> None:
    source, stride, wave = job.source, job.n_columns, job.wave
    width = len(wave.starts) - 1
    task_stop = minimum((index + 1) * job.task_rows, wave.n_rows)
    for start in range(index * job.task_rows, task_stop, _BLOCK_ROWS):
        count = minimum(_BLOCK_ROWS, task_stop - start)
        for column in range(width):
            target = part(wave.values, column, wave.n_rows)[start:]
            corner = start * stride + wave.first + column
            if column % _LINE_CELLS == 0:
                for row in range(count):
                    prefetch(source, corner + (_BLOCK_ROWS + row) * stride)
            for row in range(count):
                target[row] = source[corner + row * stride]


def _dense_waves(table: DenseTable, team: Team) -> Iterator[Wave]:
    n_rows, n_columns = table.values.shape
    if table.values.flags.f_contiguous:
        width = max(_INTERRUPTIBLE_CELLS // max(n_rows, 1), 1)
        for first in range(0, max(n_columns, 1), width):
            columns = table.values.T[first : first + width]
            yield Wave(
                first=first, n_rows=n_rows, starts=np.arange(len(columns) + 1) * n_rows, values=columns
            )
        return
    # A whole cache line of each row where possible, but under a third of a large table.
    most = max(_CACHED_CELLS // n_rows, min(_LINE_CELLS, n_columns * 3 // 10), 1)
    width = -(-n_columns // -(-n_columns // most))
    values = np.empty(width * n_rows, np.float32)
    task_rows = -(-_TASK_CELLS // (width * _BLOCK_ROWS)) * _BLOCK_ROWS
    for first in range(0, n_columns, width):
        starts = np.arange(min(width, n_columns - first) + 1) * n_rows
        wave = Wave(first=first, n_rows=n_rows, starts=starts, values=values)
        job = _Transposition(source=table.values, n_columns=n_columns, task_rows=task_rows, wave=wave)
        team.run(_transpose, job, -(-n_rows // task_rows))
        yield wave


def _sparse_wave(table: SparseTable) -> Wave:
    from scipy.sparse import csr_array

    shape = (table.n_rows, table.n_columns)
    row_starts = table.row_starts.astype(np.int32) if len(table.values) < 2**31 else table.row_starts
    by_column = csr_array((table.values, table.columns, row_starts), shape=shape).tocsc()
    return Wave(
        first=0,
        n_rows=table.n_rows,
        starts=by_column.indptr.astype(np.int64),
        values=by_column.data,
        is_sparse=True,
        rows=by_column.indices.astype(np.int32, copy=False),
        absent=table.absent,
    )


def read_waves(table: Table, team: Team) -> Iterator[Wave]:
    """Every column once, in order. A wave is valid until the next is read."""
    return _dense_waves(table, team) if isinstance(table, DenseTable) else iter([_sparse_wave(table)])

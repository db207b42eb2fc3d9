"""Reading a table in blocks of consecutive columns, so that binning needs bounded extra memory."""

from collections.abc import Iterator

import numpy as np

from hornbeam.data.space import MEMORY, Space
from hornbeam.data.table import DenseTable, SparseTable, Table, count_stored, starts_of
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.intrinsics import prefetch
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, I32, I64
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import minimum

_CACHED_CELLS = 1 << 21  # a block of this size is still in the last-level cache when it is read
_INTERRUPTIBLE_CELLS = 1 << 25  # Ctrl-C is noticed between blocks
_FEW_CELLS = 1 << 14  # NumPy transposes these in less time than a job takes to describe
_LINE_CELLS = 16
_BLOCK_ROWS = 256
_TASK_CELLS = 1 << 15


class ColumnBlock(Struct):
    """Consecutive columns. Column `first + c` has the values `values[starts[c] : starts[c + 1]]`."""

    first: int
    n_rows: int
    starts: I64
    values: F32
    is_sparse: bool = False
    rows: I32 = EMPTY  # if sparse, each value's row, ascending within a column
    absent: F32 = EMPTY  # if sparse, what each column's other cells hold


class _Transposition(Struct):
    source: F32  # from its first wanted column on
    n_rows: int
    stride: int
    target: F32  # from the first row to be written on
    n_columns: int
    column_length: int
    task_rows: int


@task
def _transpose(job: _Transposition, index: int, worker: int) -> None:
    source, stride = job.source, job.stride
    task_stop = minimum((index + 1) * job.task_rows, job.n_rows)
    for start in range(index * job.task_rows, task_stop, _BLOCK_ROWS):
        count = minimum(_BLOCK_ROWS, task_stop - start)
        for column in range(job.n_columns):
            target, corner = job.target[column * job.column_length + start :], start * stride + column
            if column % _LINE_CELLS == 0:
                for row in range(count):
                    prefetch(source, corner + (_BLOCK_ROWS + row) * stride)
            for row in range(count):
                target[row] = source[corner + row * stride]


def transpose_into(
    rows: F32, first_column: int, columns: F32, first_row: int, thread_pool: ThreadPool
) -> None:
    """Copy `rows`, from `first_column` on, into every one of `columns`, from `first_row` on."""
    task_rows = -(-_TASK_CELLS // (len(columns) * _BLOCK_ROWS)) * _BLOCK_ROWS
    job = _Transposition(
        source=rows.reshape(-1)[first_column:],
        n_rows=len(rows),
        stride=rows.shape[1],
        target=columns.reshape(-1)[first_row:],
        n_columns=len(columns),
        column_length=columns.shape[1],
        task_rows=task_rows,
    )
    thread_pool.run(_transpose, job, -(-len(rows) // task_rows))


def _dense_blocks(
    table: DenseTable, thread_pool: ThreadPool, communicator: Communicator
) -> Iterator[ColumnBlock]:
    values = np.asfortranarray(table.values) if table.values.size <= _FEW_CELLS else table.values
    (n_rows, n_columns), is_by_column = values.shape, values.flags.f_contiguous
    if is_by_column:
        width = max(_INTERRUPTIBLE_CELLS // max(n_rows, 1), 1)
    else:
        # A whole cache line of each row where possible, but under a third of a large table.
        most = max(_CACHED_CELLS // n_rows, min(_LINE_CELLS, n_columns * 3 // 10), 1)
        width = -(-n_columns // -(-n_columns // most))
    width = int(communicator.min(width))
    buffer = np.empty((0 if is_by_column else width, n_rows), np.float32)
    for first in range(0, max(n_columns, 1), width):
        columns = values.T[first : first + width]
        if not is_by_column:
            columns = buffer[: len(columns)]
            transpose_into(values, first, columns, 0, thread_pool)
        yield ColumnBlock(
            first=first, n_rows=n_rows, starts=np.arange(len(columns) + 1) * n_rows, values=columns
        )


class _Regrouping(Struct):
    row_starts: I64
    columns: I32
    values: F32
    ends: I64  # where each column's next cell goes
    block: ColumnBlock


@task
def _regroup(job: _Regrouping, index: int, worker: int) -> None:
    """Convert compressed rows to compressed columns."""
    row_starts, columns, values, ends = job.row_starts, job.columns, job.values, job.ends
    new_rows, new_values = job.block.rows, job.block.values
    for row in range(len(row_starts) - 1):
        for cell in range(row_starts[row], row_starts[row + 1]):
            place = ends[columns[cell]]
            new_rows[place], new_values[place], ends[columns[cell]] = row, values[cell], place + 1


def _sparse_block(table: SparseTable, space: Space) -> ColumnBlock:
    starts = starts_of(count_stored(table))
    block = ColumnBlock(
        first=0,
        n_rows=table.n_rows,
        starts=starts,
        values=space.zeros(starts[-1], np.float32),
        is_sparse=True,
        rows=space.zeros(starts[-1], np.int32),
        absent=table.absent,
    )
    ends = starts[:-1].copy()
    _regroup(
        _Regrouping(
            row_starts=table.row_starts, columns=table.columns, values=table.values, ends=ends, block=block
        )
    )
    return block


def read_column_blocks(
    table: Table, thread_pool: ThreadPool, space: Space = MEMORY, communicator: Communicator = ALONE
) -> Iterator[ColumnBlock]:
    """Every column in order, in the same blocks in every process. A block is valid until the next is read."""
    if isinstance(table, DenseTable):
        return _dense_blocks(table, thread_pool, communicator)
    return iter([_sparse_block(table, space)])

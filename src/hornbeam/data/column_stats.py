"""One pass over a table, to see which features hold zeros, gaps or values too large for float32."""

from typing import Any

import numpy as np

from hornbeam.data import cells
from hornbeam.data.offsets import LARGE
from hornbeam.data.schema import ABSENT, ALL_SEEN, GAPS, NEGATIVE_INFINITY, ZEROS
from hornbeam.data.table import OnDevice, SparseTable, Table
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, I32, I64, U8
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool, thread_count
from hornbeam.runtime.vectors import minimum

TOO_LARGE = 16
_CELLS_PER_PART = 2**18
_LEAST_RUN = 1024  # narrow rows are scanned several at a time, so that the loop fills its vectors


class _Scan(Struct):
    """The values as runs of `width`. A worker's flags have an entry for each position in a run."""

    values: F32
    width: int
    part_size: int
    flags: U8


@inline
def flags_of(value: Any) -> Any:
    return (
        (value == 0) * ZEROS
        | (value != value) * GAPS
        | (value == np.float32(-np.inf)) * NEGATIVE_INFINITY
        | (abs(value) >= np.float32(LARGE)) * TOO_LARGE
    )


@task
def _scan(job: _Scan, part: int, worker: int) -> None:
    values, width = job.values, job.width
    flags = job.flags[worker * width : (worker + 1) * width]
    start = part * job.part_size
    stop = minimum(start + job.part_size, len(values))
    while start < stop:
        run = values[start : minimum(start + width, stop)]
        for position in range(len(run)):
            flags[position] |= flags_of(run[position])
        start += width


class _ColumnScan(Struct):
    values: F32
    n_rows: int
    parts_per_column: int
    parts_per_task: int
    flags: U8  # one for each part


@task
def _scan_columns(job: _ColumnScan, index: int, worker: int) -> None:
    n_rows, parts, flags = job.n_rows, job.parts_per_column, job.flags
    for part in range(index * job.parts_per_task, minimum((index + 1) * job.parts_per_task, len(flags))):
        run = job.values[n_rows * part // parts : n_rows * (part + 1) // parts]
        found = 0
        for position in range(len(run)):
            found |= flags_of(run[position])
        flags[part] = found


class _SparseScan(Struct):
    values: F32
    columns: I32
    flags: U8


@task
def _scan_sparse(job: _SparseScan, index: int, worker: int) -> None:
    values, columns, flags = job.values, job.columns, job.flags
    for cell in range(len(values)):
        flags[columns[cell]] |= flags_of(values[cell])


def survey(table: Table, nthread: int | None, communicator: Communicator = ALONE) -> tuple[U8, I64]:
    """Each feature's `Schema.seen`, and the features that hold a large value."""
    if isinstance(table, SparseTable):
        flags = _survey_sparse(table, communicator)
    elif isinstance(table, OnDevice):
        flags = table.flags.astype(np.uint8)
    elif table.values.size == 0:
        flags = np.zeros(table.n_columns, np.uint8)
    else:
        with ThreadPool(min(thread_count(nthread), table.values.size // _CELLS_PER_PART + 1)) as thread_pool:
            scan = _survey_rows if table.values.flags.c_contiguous else _survey_columns
            flags = scan(table.values, thread_pool)
    flags = communicator.union(flags)
    return flags & np.uint8(ALL_SEEN), np.flatnonzero(flags & TOO_LARGE)


def _survey_rows(values: F32, thread_pool: ThreadPool) -> U8:
    n_columns = values.shape[1]
    width = n_columns * -(-_LEAST_RUN // n_columns)
    part_size = width * -(-_CELLS_PER_PART // width)
    flags = np.zeros(thread_pool.size * width, np.uint8)
    job = _Scan(values=values, width=width, part_size=part_size, flags=flags)
    thread_pool.run(_scan, job, -(-values.size // part_size))
    return np.bitwise_or.reduce(flags.reshape(-1, n_columns), axis=0)


def _survey_columns(values: F32, thread_pool: ThreadPool) -> U8:
    n_rows, n_columns = values.shape
    parts, grouped = -(-n_rows // _CELLS_PER_PART), max(1, _CELLS_PER_PART // n_rows)
    flags = np.zeros((n_columns, parts), np.uint8)
    job = _ColumnScan(
        values=values.T, n_rows=n_rows, parts_per_column=parts, parts_per_task=grouped, flags=flags
    )
    thread_pool.run(_scan_columns, job, -(-flags.size // grouped))
    return np.bitwise_or.reduce(flags, axis=1)


def _survey_sparse(table: SparseTable, communicator: Communicator) -> U8:
    stored = np.zeros(table.n_columns, np.uint8)
    _scan_sparse(_SparseScan(values=table.values, columns=table.columns, flags=stored))
    flags = communicator.union(stored) | np.uint8(ABSENT)
    if not (flags & ZEROS).any():  # only otherwise does it matter whether a cell was really left out
        return flags & ~np.uint8(GAPS)
    is_full = communicator.sum(cells.count_stored(table)) == communicator.count_rows(table.n_rows)
    flags[is_full & (flags & ZEROS > 0)] ^= ABSENT  # such a column is dense in all but name
    flags[~is_full] |= GAPS
    return flags

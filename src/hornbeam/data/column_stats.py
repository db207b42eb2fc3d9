"""Column stats: one pass that finds which features hold zeros, missing values or very large values."""

from typing import Any

import numpy as np

from hornbeam.data.offsets import LARGE
from hornbeam.data.schema import ABSENT, ALL_SEEN, MISSING, NEGATIVE_INFINITY, ZEROS
from hornbeam.data.table import OnDevice, SparseTable, Table, count_stored
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, I32, I64, U8
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool, thread_count
from hornbeam.runtime.vectors import minimum

TOO_LARGE = 16
_CELLS_PER_PART = 2**18
_FEW_CELLS = 2**13  # scanning so few takes less time than making a thread pool
_SPARSE_RUN = 256
_LEAST_RUN = 1024  # narrow rows are scanned several at a time, so that the loop fills its vectors


class _Scan(Struct):
    """A row-major table, read in runs of `width` values. Each worker has a flag for each place in a run."""

    values: F32
    width: int
    part_size: int
    flags: U8


@inline
def flags_of(value: Any) -> Any:
    return (
        (value == 0) * ZEROS
        | (value != value) * MISSING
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
    for start in range(0, len(values), _SPARSE_RUN):
        run, found = values[start : minimum(start + _SPARSE_RUN, len(values))], 0
        for position in range(len(run)):
            found |= flags_of(run[position])
        for position in range(len(run) if found else 0):  # stored values rarely raise a flag
            flags[columns[start + position]] |= flags_of(run[position])


def column_stats(table: Table, nthread: int | None, communicator: Communicator = ALONE) -> tuple[U8, I64]:
    """Each feature's `Schema.seen`, and the features that hold a large value."""
    if isinstance(table, SparseTable):
        flags = _sparse_flags(table, communicator)
    elif isinstance(table, OnDevice):
        flags = table.flags.astype(np.uint8)
    elif table.values.size == 0:
        flags = np.zeros(table.n_columns, np.uint8)
    else:
        flags = _dense_flags(table.values, nthread)
    flags = communicator.union(flags)
    return flags & np.uint8(ALL_SEEN), (flags & TOO_LARGE).nonzero()[0]


def _dense_flags(values: F32, nthread: int | None) -> U8:
    if values.flags.c_contiguous and values.size <= _FEW_CELLS:
        flags = np.zeros(values.shape[1], np.uint8)
        _scan(_Scan(values=values, width=len(flags), part_size=values.size, flags=flags))
        return flags
    with ThreadPool(min(thread_count(nthread), values.size // _CELLS_PER_PART + 1)) as thread_pool:
        return (_flags_by_rows if values.flags.c_contiguous else _flags_by_columns)(values, thread_pool)


def _flags_by_rows(values: F32, thread_pool: ThreadPool) -> U8:
    n_columns = values.shape[1]
    width = n_columns * -(-_LEAST_RUN // n_columns)
    part_size = width * -(-_CELLS_PER_PART // width)
    flags = np.zeros(thread_pool.size * width, np.uint8)
    job = _Scan(values=values, width=width, part_size=part_size, flags=flags)
    thread_pool.run(_scan, job, -(-values.size // part_size))
    return np.bitwise_or.reduce(flags.reshape(-1, n_columns), axis=0)


def _flags_by_columns(values: F32, thread_pool: ThreadPool) -> U8:
    n_rows, n_columns = values.shape
    parts, grouped = -(-n_rows // _CELLS_PER_PART), max(1, _CELLS_PER_PART // n_rows)
    flags = np.zeros((n_columns, parts), np.uint8)
    job = _ColumnScan(
        values=values.T, n_rows=n_rows, parts_per_column=parts, parts_per_task=grouped, flags=flags
    )
    thread_pool.run(_scan_columns, job, -(-flags.size // grouped))
    return np.bitwise_or.reduce(flags, axis=1)


def _sparse_flags(table: SparseTable, communicator: Communicator) -> U8:
    stored = np.zeros(table.n_columns, np.uint8)
    _scan_sparse(_SparseScan(values=table.values, columns=table.columns, flags=stored))
    flags = communicator.union(stored) | np.uint8(ABSENT)
    if not (flags & ZEROS).any():  # without stored zeros, it does not matter which cells are absent
        return flags & ~np.uint8(MISSING)
    is_full = communicator.sum(count_stored(table)) == communicator.count_rows(table.n_rows)
    flags[is_full & (flags & ZEROS > 0)] ^= ABSENT  # such a column is dense in all but name
    flags[~is_full] |= MISSING
    return flags

"""A thread for each row walks every tree, in order, so the sums are the CPU's to the last bit."""

from typing import Any

import numpy as np

from hornbeam.data.cuda.table import DeviceTable
from hornbeam.predict.rows import Rows, load_keys
from hornbeam.predict.splits import KEY_INDEX, KEYS, LEFT, WORDS, Splits, side_taken
from hornbeam.runtime.cuda.device import Device, DeviceArray
from hornbeam.runtime.cuda.language import first_item, item_stride, load_aligned, n_threads
from hornbeam.runtime.cuda.tasks import DeviceTask, device_task
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import F32, I32, part
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import Vector, maximum, where

_SCRATCH_BYTES = 1 << 30
_THREADS_RESIDENT = 1024  # on a multiprocessor; more would push each other's keys out of its cache


class _Scoring(Struct):
    splits: Splits
    rows: Rows
    starts: F32  # the margins before any tree: one row for all, or one for each
    margins: F32  # rows by outputs
    n_outputs: int
    scratch: I32


def rows_on(table: DeviceTable) -> Rows:
    grid = table.grid
    strides: dict[str, Any] = {"row_stride": grid.row_stride, "column_stride": grid.column_stride}
    return Rows(n_rows=grid.n_rows, n_columns=grid.n_columns, values=table.cells, **strides)


def device_scratch(device: Device, work: DeviceTask, n_items: int, thread_words: int) -> tuple[int, Any]:
    """The blocks to launch and their scratch, in which the words of a block's threads alternate."""
    block_words = max(thread_words, 1) * work.threads
    most = min(
        _SCRATCH_BYTES // (4 * block_words), device.multiprocessors * _THREADS_RESIDENT // work.threads
    )
    n_blocks = min(device.blocks_for(work, n_items), max(most, 1))
    return n_blocks, device.empty(n_blocks * block_words, np.int32)


@inline
def side_at(record: Vector, sets: I32, keys: I32) -> int:
    """`side_taken`, for a split's words and keys that are a block's width apart."""
    key_index = maximum(record[KEY_INDEX], ~record[KEY_INDEX])
    return side_taken(record, sets, 0, keys, keys, key_index * (n_threads() - 1))


@inline
def _find_leaf(splits: Splits, tree: int, keys: I32) -> int:
    ref = splits.roots[tree]
    while ref >= 0:
        record = load_aligned(splits.records, WORDS * ref, WORDS)
        ref = where(side_at(record, splits.sets, keys) != 0, record[LEFT + 1], record[LEFT])
    return ~ref


@device_task(threads=128)
def _score_rows(job: _Scoring, block: int, thread: int) -> None:
    splits, n_outputs, width = job.splits, job.n_outputs, job.splits.leaf_width
    keys = job.scratch[block * KEYS * len(splits.features) * n_threads() + thread :]
    for row in range(first_item(block, thread), job.rows.n_rows, item_stride()):
        load_keys(job.rows, row, -1, splits, keys, n_threads())
        margins, starts = part(job.margins, row, n_outputs), job.starts[row * n_outputs % len(job.starts) :]
        if n_outputs == 1:  # the sum can stay in a register
            total = starts[0]
            for tree in range(len(splits.roots)):
                total += splits.leaf_values[_find_leaf(splits, tree, keys)]
            margins[0] = total
            continue
        for output in range(n_outputs):
            margins[output] = starts[output]
        for tree in range(len(splits.roots)):
            values = part(splits.leaf_values, _find_leaf(splits, tree, keys), width)
            for each in range(width):
                margins[splits.outputs[tree] + each] += values[each]


def score(splits: Splits, table: DeviceTable, starts: F32) -> DeviceArray:
    """Margins, rows by outputs, from `starts`, which has one row or as many as the table."""
    device, n_outputs = table.device, starts.shape[1]
    margins = device.empty((table.n_rows, n_outputs), np.float32)
    n_blocks, scratch = device_scratch(device, _score_rows, table.n_rows, KEYS * len(splits.features))
    job = _Scoring(
        splits=splits,
        rows=rows_on(table),
        starts=device.upload(starts),
        margins=margins,
        n_outputs=n_outputs,
        scratch=scratch,
    )
    device.run(_score_rows, job, n_blocks)
    device.wait()
    return margins

"""The plain engine: one row at a time, through many trees in lock-step."""

from functools import partial

import numpy as np

from hornbeam.data.table import Table
from hornbeam.predict.rows import Rows, dense_rows, load_keys, rows_of
from hornbeam.predict.sharing import Scratch, Threads, make_scratch, run_blocks, scratch_of
from hornbeam.predict.splits import KEYS, Splits, walk
from hornbeam.runtime.compiler import task
from hornbeam.runtime.spans import F32, I64, copy
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import minimum

_LANES = 128  # trees walked together
_BLOCK_WALKS = 40_000  # rows times trees in a block: enough to pay for waking a thread
_DESK_CELLS = 8192


class _Walk(Struct):
    splits: Splits
    rows: Rows
    out: Rows  # margins to add to or, given `node_starts`, a leaf id to write for each tree
    node_starts: I64 = EMPTY
    block_rows: int
    scratch: Scratch


@task
def _walk_block(job: _Walk, block: int, worker: int) -> None:
    splits, node_starts, scratch = job.splits, job.node_starts, scratch_of(job.scratch, worker)
    roots, outputs, values, width = splits.roots, splits.outputs, splits.leaf_values, splits.leaf_width
    walking, keys = scratch[_LANES : 2 * _LANES], scratch[2 * _LANES :]
    step, start = job.out.column_stride, block * job.block_rows
    for row in range(start, minimum(start + job.block_rows, job.rows.n_rows)):
        load_keys(job.rows, row, row - 1 if row > start else -1, splits, keys, 1)
        out = job.out.values[row * job.out.row_stride :]
        for first in range(0, len(roots), _LANES):
            count = minimum(_LANES, len(roots) - first)
            links = scratch[:count]
            copy(roots[first : first + count], links)
            walk(splits.steps, splits.sets, keys, keys, 0, links, walking)
            if len(node_starts):
                for lane in range(count):
                    out[first + lane] = ~links[lane] - node_starts[first + lane]
            elif job.out.n_columns == 1:  # the sum can stay in a register
                total = out[0]
                for lane in range(count):
                    total += values[~links[lane]]
                out[0] = total
            else:
                for lane in range(count):
                    for each in range(width):
                        out[(outputs[first + lane] + each) * step] += values[~links[lane] * width + each]


def _scratch_words(splits: Splits) -> int:
    return 2 * _LANES + KEYS * len(splits.features)


def _block_rows(splits: Splits) -> int:
    return max(_BLOCK_WALKS // (len(splits.roots) + len(splits.features) // 4 + 1), 1)


def walk_table(splits: Splits, table: Table, out: F32, threads: Threads, node_starts: I64 = EMPTY) -> None:
    """Add every tree's leaf to the margins in `out` or, given `node_starts`, write its id there."""
    block_rows = _block_rows(splits)
    job = partial(
        _Walk,
        splits=splits,
        rows=rows_of(table),
        out=dense_rows(out),
        node_starts=node_starts,
        block_rows=block_rows,
    )
    run_blocks(_walk_block, job, -(-table.n_rows // block_rows), _scratch_words(splits), threads)


def desk_capacity(splits: Splits, n_features: int) -> int:
    """How many dense rows a `Desk` takes."""
    return min(_DESK_CELLS // max(n_features, 1), _block_rows(splits), 64)


class Desk:
    """A ready job for a few dense rows: copying them in costs far less than describing them to a kernel.

    It serves one call at a time.
    """

    def __init__(self, splits: Splits, n_features: int, n_outputs: int) -> None:
        capacity = desk_capacity(splits, n_features)
        self._all_values = np.empty((capacity, n_features), np.float32)
        self._all_margins = np.empty((capacity, n_outputs), np.float32)
        self._job = _Walk(
            splits=splits,
            rows=dense_rows(self._all_values),
            out=dense_rows(self._all_margins),
            block_rows=capacity,
            scratch=make_scratch(_scratch_words(splits), 1),
        )
        self._values, self._margins = self._all_values, self._all_margins

    def add_margins(self, values: F32, margins: F32) -> None:
        n_rows = len(values)
        if n_rows != len(self._values):
            self._values, self._margins = self._all_values[:n_rows], self._all_margins[:n_rows]
            self._job.block_rows = n_rows
        self._values[...] = values
        self._margins[...] = margins
        _walk_block(self._job)
        margins[...] = self._margins

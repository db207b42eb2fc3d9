"""The engine for few rows: each row walks many trees in lock-step, so that their memory loads overlap."""

from functools import partial

import numpy as np

from hornbeam.data.table import Table
from hornbeam.predict.engine import Engine, Scratch, Threads, run_blocks, scratch_of
from hornbeam.predict.packed_nodes import PackedNodes, load_packed_keys, number_of, value_of, walk_packed
from hornbeam.predict.rows import Rows, dense_rows, load_keys, rows_of
from hornbeam.predict.splits import KEYS, Splits, walk, walk_words
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, I32, I64, copy, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import load, minimum, store

_LANES = 128  # trees walked together
_KEYS_START = _LANES + walk_words(_LANES)  # in scratch, after the lanes' refs and the walk's own
_BLOCK_WALKS = 2500  # rows times trees in a block: enough to pay for handing it to a thread
_PACKED_BLOCK_WALKS = 10_000
_NOT_PACKED = PackedNodes()


class _Walk(Struct):
    splits: Splits
    packed: PackedNodes
    rows: Rows
    out: Rows  # margins to add to or, given `node_starts`, a leaf id to write for each tree
    node_starts: I64 = EMPTY
    block_rows: int
    scratch: Scratch


@inline
def _put_leaves(job: _Walk, first_tree: int, refs: I32, out: F32) -> None:
    """Write a row's leaves in some trees, or add their values."""
    values, width, node_starts = job.splits.leaf_values, job.splits.leaf_width, job.node_starts
    outputs, stride = job.splits.outputs[first_tree:], job.out.column_stride
    if len(node_starts):
        for lane in range(len(refs)):
            out[first_tree + lane] = ~refs[lane] - node_starts[first_tree + lane]
    elif job.out.n_columns == 1:  # the sum can stay in a register
        total = out[0]
        for lane in range(len(refs)):
            total += values[~refs[lane]]
        out[0] = total
    elif width > 1 and stride == 1:  # vector leaves
        for lane in range(len(refs)):
            own = part(values, ~refs[lane], width)
            for each in range(0, width - 3, 4):
                store(out, each, load(out, each, 4) + load(own, each, 4))
            for each in range(width & -4, width):
                out[each] += own[each]
    else:
        for lane in range(len(refs)):
            for each in range(width):
                out[(outputs[lane] + each) * stride] += values[~refs[lane] * width + each]


@inline
def _walk_groups(job: _Walk, keys: I64, scratch: I32, out: F32) -> None:
    packed, stride = job.packed, job.out.column_stride
    for index in range(len(packed.groups)):
        group = packed.groups[index]
        leaves, refs = view(scratch[_LANES:], np.int64)[: group.n_trees], scratch[: group.n_trees]
        walk_packed(packed, group, keys, leaves)
        if len(job.node_starts) or job.splits.leaf_width > 1:
            for lane in range(len(leaves)):
                refs[lane] = ~(group.first_node + number_of(leaves[lane]))
            _put_leaves(job, group.first_tree, refs, out)
        elif job.out.n_columns == 1:
            total = out[0]
            for lane in range(len(leaves)):
                total += value_of(leaves[lane])
            out[0] = total
        else:
            outputs = job.splits.outputs[group.first_tree :]
            for lane in range(len(leaves)):
                out[outputs[lane] * stride] += value_of(leaves[lane])


@task
def _walk_block(job: _Walk, block: int, worker: int) -> None:
    splits, scratch, start = job.splits, scratch_of(job.scratch, worker), block * job.block_rows
    roots, walking, keys = splits.roots, scratch[_LANES:_KEYS_START], scratch[_KEYS_START:]
    for row in range(start, minimum(start + job.block_rows, job.rows.n_rows)):
        held_row, out = row - 1 if row > start else -1, job.out.values[row * job.out.row_stride :]
        if len(job.packed.nodes):
            load_packed_keys(job.rows, row, held_row, splits, view(keys, np.int64))
            _walk_groups(job, view(keys, np.int64), scratch, out)
            continue
        load_keys(job.rows, row, held_row, splits, keys, 1)
        for first in range(0, len(roots), _LANES):
            refs = scratch[: minimum(_LANES, len(roots) - first)]
            copy(roots[first : first + len(refs)], refs)
            walk(splits.records, splits.sets, keys, keys, 0, refs, walking)
            _put_leaves(job, first, refs, out)


class Walker(Engine):
    work = _walk_block

    def __init__(
        self, splits: Splits, n_features: int, n_outputs: int, packed: PackedNodes | None = None
    ) -> None:
        super().__init__(n_features, n_outputs)
        self._splits, self._packed = splits, packed or _NOT_PACKED
        n_walks = _PACKED_BLOCK_WALKS if packed else _BLOCK_WALKS
        self._block_rows = max(n_walks // (len(splits.roots) + len(splits.features) // 4 + 1), 1)

    def block_rows(self, n_rows: int, threads: Threads) -> int:
        return self._block_rows

    def scratch_words(self, block_rows: int) -> int:
        return _KEYS_START + 2 * (KEYS * len(self._splits.features) + 1)  # packed keys take two words

    def make_job(
        self, rows: Rows, margins: Rows, block_rows: int, scratch: Scratch, node_starts: I64 = EMPTY
    ) -> _Walk:
        return _Walk(
            splits=self._splits,
            packed=self._packed,
            rows=rows,
            out=margins,
            node_starts=node_starts,
            block_rows=block_rows,
            scratch=scratch,
        )

    def write_leaves(self, table: Table, out: F32, node_starts: I64, threads: Threads) -> None:
        """Rows by trees: the id of each leaf."""
        job = partial(
            self.make_job, rows_of(table), dense_rows(out), self._block_rows, node_starts=node_starts
        )
        run_blocks(self.work, job, -(-table.n_rows // self._block_rows), self.scratch_words(0), threads)

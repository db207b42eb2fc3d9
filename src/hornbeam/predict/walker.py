"""The engine for few rows: each row walks many trees in lock-step, so that their memory loads overlap."""

from functools import partial

from hornbeam.data.table import Table
from hornbeam.predict.engine import Engine, Scratch, Threads, run_blocks, scratch_of
from hornbeam.predict.packed_nodes import PackedNodes, walk_packed
from hornbeam.predict.rows import Rows, dense_rows, load_keys, rows_of
from hornbeam.predict.splits import KEYS, Splits, walk, walk_words
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, I64, copy
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import minimum

_LANES = 128  # trees walked together
_KEYS_START = _LANES + walk_words(_LANES)  # in scratch, after the lanes' refs and the walk's own
_BLOCK_WALKS = 2500  # rows times trees in a block: enough to pay for handing it to a thread
_PACKED_BLOCK_WALKS = 6000
_NOT_PACKED = PackedNodes()


class _Walk(Struct):
    splits: Splits
    packed: PackedNodes
    rows: Rows
    out: Rows  # margins to add to or, given `node_starts`, a leaf id to write for each tree
    node_starts: I64 = EMPTY
    block_rows: int
    scratch: Scratch


@task
def _walk_block(job: _Walk, block: int, worker: int) -> None:
    splits, node_starts, scratch = job.splits, job.node_starts, scratch_of(job.scratch, worker)
    roots, outputs, values, width = splits.roots, splits.outputs, splits.leaf_values, splits.leaf_width
    walking, keys = scratch[_LANES:_KEYS_START], scratch[_KEYS_START:]
    stride, start = job.out.column_stride, block * job.block_rows
    for row in range(start, minimum(start + job.block_rows, job.rows.n_rows)):
        load_keys(job.rows, row, row - 1 if row > start else -1, splits, keys, 1)
        out = job.out.values[row * job.out.row_stride :]
        for first in range(0, len(roots), _LANES):
            count = minimum(_LANES, len(roots) - first)
            refs = scratch[:count]
            if len(job.packed.nodes):
                walk_packed(job.packed, first, count, keys, scratch)
            else:
                copy(roots[first : first + count], refs)
                walk(splits.records, splits.sets, keys, keys, 0, refs, walking)
            if len(node_starts):
                for lane in range(count):
                    out[first + lane] = ~refs[lane] - node_starts[first + lane]
            elif job.out.n_columns == 1:  # the sum can stay in a register
                total = out[0]
                for lane in range(count):
                    total += values[~refs[lane]]
                out[0] = total
            else:
                for lane in range(count):
                    for each in range(width):
                        out[(outputs[first + lane] + each) * stride] += values[~refs[lane] * width + each]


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
        return _KEYS_START + KEYS * len(self._splits.features)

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

"""Finding the cuts of a block of columns in parallel, with the quantile sketch of `sketch.py`.

One thread sketches a short column from start to end, in its own sketch. The pieces of a long column are
counted separately and added to a shared sketch after each pass. In a cluster every column is treated as long,
and the processes add their sketches together after each pass too (an allreduce).
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.balance import MIN_PIECE_CELLS, Division, Pieces, balance
from hornbeam.binning.column_blocks import ColumnBlock
from hornbeam.binning.sketch import (
    IGNORED,
    MAX_BINS,
    Sketches,
    Tallies,
    add_to_tally,
    begin_sketch,
    bins_for_values,
    collect_leaves,
    count_chunk,
    empty_tallies,
    key_of,
    make_sketches,
    refine_or_cut,
    value_of,
)
from hornbeam.data.table import ragged_positions, starts_of
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.intrinsics import count_ones, prefetch
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import store_chosen
from hornbeam.runtime.sorting import vote
from hornbeam.runtime.spans import F32, I64, U32, lazy_zeros, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool, WorkQueue, call_task, lock, unlock
from hornbeam.runtime.vectors import (
    bits_to_mask,
    load,
    mask_to_bits,
    maximum,
    minimum,
)

_CHUNK = 512
_SHARED_BINS = 1 << 15  # of the columns whose sketches a cluster exchanges at once
FINDING = np.dtype(
    [
        ("wants_cuts", np.int32),
        ("n_cuts", np.int32),  # -1 until the column is finished
        ("has_missing", np.int32),
        ("minimum", np.float32),  # of the rows with weight
        ("maximum", np.float32),
    ]
)


@dataclass(frozen=True)
class Findings:
    """What sketching found out about each column of a block."""

    columns: NDArray[Any]  # of FINDING
    inner_cuts: F32  # of all columns, end to end


class Search(Struct):
    work_queue: WorkQueue
    block: ColumnBlock
    lengths: I64  # the cells in each column, over all processes
    total_rows: int
    weights: I64  # empty if rows count once each
    absent_weights: I64  # per sparse column, the weight of its absent cells if they are zeros
    max_bin: int
    pieces: Pieces
    task_starts: I64
    divided_columns: I64
    sketches: Sketches  # one for each worker, then one for each divided column
    locks: I64
    findings: Annotated[Any, FINDING]
    cut_starts: I64
    cuts: F32
    chunk_keys: U32
    chunk_weights: I64
    advance_address: int


@kernel
def _frequent_key(values: F32) -> int:
    """The majority key of a small sample if there is one, by the Boyer-Moore vote."""
    leader, lead = 0, 0
    for i in range(0, len(values), len(values) // 16 + 1):
        leader, lead = vote(leader, lead, key_of(values[i]))
    return leader


@kernel
def _keys_except(values: F32, left_out: int, keys: U32) -> U32:
    """The values' keys, without those equal to `left_out` unless that is negative."""
    count, n_whole = 0, len(values) & -16
    for i in range(0, n_whole, 16):
        prefetch(values, i + _CHUNK)
        strip = key_of(load(values, i, 16))
        kept = mask_to_bits(strip != left_out) if left_out >= 0 else 0xFFFF
        store_chosen(keys, count, strip, bits_to_mask(kept, 16))
        count += count_ones(kept)
    for i in range(n_whole, len(values)):
        keys[count] = key_of(values[i])
        count += keys[count] != left_out
    return keys[:count]


@kernel
def _count(job: Search, slot: int, column: int, start: int, stop: int, worker: int, out: Tallies) -> None:
    """One pass over a piece of a column: count its values into `out`, by the sketch in `slot`."""
    block, sketches, row_weights = job.block, job.sketches, job.weights
    scratch, weights = part(job.chunk_keys, worker, 2 * _CHUNK), part(job.chunk_weights, worker, _CHUNK)
    values, buckets = block.values[block.starts[column] :], scratch[_CHUNK:]
    empty_tallies(out)
    # Adding to one tally again and again is slow, so without weights a frequent value is only counted.
    frequent = -1 if len(row_weights) else _frequent_key(values[start:stop])
    n_frequent = 0
    for i in range(minimum(_CHUNK, stop - start)):
        weights[i] = 1
    for first in range(start, stop, _CHUNK):
        chunk = values[first : minimum(first + _CHUNK, stop)]
        if len(row_weights) and block.is_sparse:
            for i in range(len(chunk)):
                weights[i] = row_weights[block.rows[block.starts[column] + first + i]]
        keys = _keys_except(chunk, frequent, scratch)
        n_frequent += len(chunk) - len(keys)
        count_chunk(
            sketches,
            slot,
            keys,
            row_weights[first:] if len(row_weights) and not block.is_sparse else weights,
            len(row_weights) > 0,
            buckets,
            out,
        )
    if n_frequent:
        scratch[0], weights[0] = frequent, n_frequent
        count_chunk(sketches, slot, scratch[:1], weights, True, buckets, out)
    if start == 0 and len(job.absent_weights) and job.absent_weights[column] >= 0:
        scratch[0] = key_of(np.float32(0))
        count_chunk(sketches, slot, scratch[:1], job.absent_weights[column:], True, buckets, out)


@inline
def conclude_pass(
    sketches: Sketches, slot: int, finding: Any, lacks_cells: bool, max_bin: int, cuts: F32
) -> None:
    """After a pass, record the column's findings, or refine its sketch for another pass."""
    tallies, leaves = part(sketches.tallies, slot, sketches.capacity), collect_leaves(sketches, slot)
    finding.has_missing = tallies[IGNORED].low == 0 or lacks_cells
    highest = tallies[IGNORED].high
    if len(leaves):
        finding.minimum = value_of(tallies[leaves[0]].low)
        highest = maximum(highest, tallies[leaves[len(leaves) - 1]].high)
    if highest:
        finding.maximum = value_of(highest)
    n_bins = bins_for_values(max_bin, finding.has_missing)
    finding.n_cuts = refine_or_cut(sketches, slot, max_bin, n_bins, cuts) if finding.wants_cuts else 0


@task
def _advance(job: Search, column: int, slot: int) -> None:
    absent_is_missing = job.lengths[column] < job.total_rows and job.block.absent[column] != 0
    cuts = job.cuts[job.cut_starts[column] : job.cut_starts[column + 1]]
    conclude_pass(job.sketches, slot, job.findings[column], absent_is_missing, job.max_bin, cuts)


@task
def _sketch_pieces(job: Search, index: int, worker: int) -> None:
    sketches = job.sketches
    own = part(sketches.tallies, worker, sketches.capacity)
    for position in range(job.task_starts[index], job.task_starts[index + 1]):
        piece = job.pieces[position]
        finding, is_whole = job.findings[piece.column], piece.divided < 0
        slot = worker if is_whole else job.work_queue.size + piece.divided
        if is_whole and finding.n_cuts < 0:
            begin_sketch(sketches, slot, piece.stop, job.max_bin)
        while finding.n_cuts < 0:
            counted = own[: sketches.states[slot].n_buckets]
            _count(job, slot, piece.column, piece.start, piece.stop, worker, counted)
            if is_whole:
                call_task(job.advance_address, job, piece.column, slot)
                continue
            shared = part(sketches.tallies, slot, sketches.capacity)
            lock(job.work_queue, job.locks, piece.divided)
            for bucket in range(len(counted)):
                tally = counted[bucket]
                add_to_tally(shared[bucket], tally.weight, tally.low, tally.high)
            unlock(job.locks, piece.divided)
            break


@task
def _advance_divided(job: Search, index: int, worker: int) -> None:
    sketches, slot, column = job.sketches, job.work_queue.size + index, job.divided_columns[index]
    if sketches.states[slot].n_buckets == 0:
        begin_sketch(sketches, slot, job.lengths[column], job.max_bin)
    elif job.findings[column].n_cuts < 0:
        call_task(job.advance_address, job, column, slot)
    empty_tallies(part(sketches.tallies, slot, sketches.capacity)[: sketches.states[slot].n_buckets])


def _add_tallies(first: Tallies, second: Tallies) -> Tallies:
    total = np.empty_like(first)
    for name, combine in {"weight": np.add, "low": np.minimum, "high": np.maximum}.items():
        total[name] = combine(first[name], second[name])
    return total


def _columns_of(block: ColumnBlock, start: int, stop: int) -> ColumnBlock:
    return ColumnBlock(
        first=block.first + start,
        n_rows=block.n_rows,
        starts=block.starts[start : stop + 1],
        values=block.values,
        is_sparse=block.is_sparse,
        rows=block.rows,
        absent=block.absent[start:stop] if block.is_sparse else EMPTY,
    )


def usable_bins(max_bin: int, n_rows: int) -> int:
    """`max_bin`, lowered to what the rows can fill. That changes no cut, and keeps sketches small."""
    if min(max_bin, n_rows) > MAX_BINS:
        raise XGBoostError(f"With more than {MAX_BINS:,} rows, `max_bin` may be at most that number.")
    return min(max_bin, max(n_rows + 1, 256))


class QuantileFinder:
    """Finds cuts block by block, with scratch that all blocks share. `weights` come from `whole_weights`."""

    def __init__(
        self,
        n_rows: int,
        weights: I64 | None,
        max_bin: int,
        thread_pool: ThreadPool,
        communicator: Communicator,
    ) -> None:
        n_rows = communicator.count_rows(n_rows)
        self._weights = EMPTY if weights is None else weights
        self._max_bin = usable_bins(max_bin, n_rows)
        self._thread_pool, self._communicator = thread_pool, communicator
        self._most_divided = 2 * thread_pool.size if n_rows > MIN_PIECE_CELLS else 0
        if communicator:
            self._most_divided = max(_SHARED_BINS // max(self._max_bin, 256), 1)
        self._sketches = make_sketches(thread_pool.size + self._most_divided, self._max_bin)
        self._chunk_keys = lazy_zeros(thread_pool.size * 2 * _CHUNK, np.uint32)
        self._chunk_weights = lazy_zeros(thread_pool.size * _CHUNK, np.int64)

    def _absent_weights(self, block: ColumnBlock) -> I64:
        """Per column, the weight of absent cells that mean zero, or -1 if it has none."""
        if not block.is_sparse or np.isnan(block.absent).all():
            return EMPTY
        absent = counts = block.n_rows - np.diff(block.starts)
        if self._weights is not EMPTY:  # the running total may wrap; its differences are still right
            absent = self._weights.sum() - np.diff(starts_of(self._weights[block.rows])[block.starts])
        return np.where((block.absent == 0) & (counts > 0), absent, -1)

    def find(
        self, block: ColumnBlock, lengths: I64, division: Division, wants_cuts: NDArray[np.bool_]
    ) -> Findings:
        """Each column's range and, where wanted, its cuts apart from the closing one.

        `lengths` counts the cells of all processes.
        """
        absent_weights = self._absent_weights(block)
        if not self._communicator or not len(lengths):
            return self.findings_of(self.prepare(block, lengths, division, wants_cuts, absent_weights))
        found = []
        for start in range(0, len(lengths), self._most_divided):
            some = slice(start, start + self._most_divided)
            columns = _columns_of(block, some.start, some.stop)
            division = balance(np.diff(columns.starts), self._thread_pool.size).with_all_divided()
            weights = EMPTY if absent_weights is EMPTY else absent_weights[some]
            found.append(
                self.findings_of(self.prepare(columns, lengths[some], division, wants_cuts[some], weights))
            )
        return Findings(
            np.concatenate([each.columns for each in found]),
            np.concatenate([each.inner_cuts for each in found]),
        )

    def _allreduce_sketches(self, columns: I64) -> None:
        sketches, slots = self._sketches, self._thread_pool.size + columns
        buckets = ragged_positions(slots * sketches.capacity, sketches.states["n_buckets"][slots])
        sketches.tallies[buckets] = self._communicator.reduce(sketches.tallies[buckets], _add_tallies)

    def prepare(
        self,
        block: ColumnBlock,
        lengths: I64,
        division: Division,
        wants_cuts: NDArray[np.bool_],
        absent_weights: I64 = EMPTY,
    ) -> Search:
        """A job for `run`, which may be run again after the block has been overwritten."""
        thread_pool, divided = self._thread_pool, division.divided_columns
        findings = np.zeros(len(wants_cuts), FINDING)
        findings["wants_cuts"] = wants_cuts
        cut_starts = starts_of(np.minimum(lengths + 1, self._max_bin) * wants_cuts)
        return Search(
            work_queue=thread_pool.work_queue,
            block=block,
            lengths=lengths,
            total_rows=self._communicator.count_rows(block.n_rows),
            weights=self._weights,
            absent_weights=absent_weights,
            max_bin=self._max_bin,
            pieces=division.pieces,
            task_starts=division.task_starts,
            divided_columns=divided,
            sketches=self._sketches,
            locks=np.zeros(len(divided), np.int64),
            findings=findings,
            cut_starts=cut_starts,
            cuts=np.empty(cut_starts[-1], np.float32),
            chunk_keys=self._chunk_keys,
            chunk_weights=self._chunk_weights,
            advance_address=_advance.address,
        )

    def run(self, job: Search) -> None:
        """Fill in `job.findings`, and each column's cuts from its `job.cut_starts` on."""
        thread_pool, n_cuts, n_divided = self._thread_pool, job.findings["n_cuts"], len(job.divided_columns)
        n_cuts[:] = -1
        self._sketches.states["n_buckets"] = 0
        thread_pool.run(_advance_divided, job, n_divided)
        while True:
            thread_pool.run(_sketch_pieces, job, len(job.task_starts) - 1)
            if self._communicator:
                self._allreduce_sketches(np.flatnonzero(n_cuts < 0))
            thread_pool.run(_advance_divided, job, n_divided)
            if not n_divided or n_cuts.min() >= 0:
                return

    def findings_of(self, job: Search) -> Findings:
        """Run a job, and collect its cuts."""
        if len(job.findings):
            self.run(job)
        return Findings(job.findings, job.cuts[ragged_positions(job.cut_starts[:-1], job.findings["n_cuts"])])

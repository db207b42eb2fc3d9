"""Encoding: replacing the values in a block of columns by the codes of their bins."""

from typing import Annotated, Any

import numpy as np

from hornbeam.binning.balance import Pieces
from hornbeam.binning.binned import COLUMN, first_at_least
from hornbeam.binning.column_blocks import ColumnBlock
from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import look_up
from hornbeam.runtime.spans import F32, I32, I64, U8, copy, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import load, maximum, minimum, reinterpret, splat, store, where

_CHUNK = 1024
_STRIP = 64
_TREE_LEVELS = 9
# A worker's scratch: a chunk's codes, its values if they need padding, and the search tree.
SCRATCH_LENGTH = 2 * _CHUNK + (2 << _TREE_LEVELS)


class Encoding(Struct):
    block: ColumnBlock
    pieces: Pieces
    task_starts: I64
    columns: Annotated[Any, COLUMN]
    categorical: U8
    cut_starts: I64
    cuts: F32
    data: U8
    scratch: I32
    zero: F32


@kernel
def _build_search_tree(cuts: F32, tree: F32) -> None:
    """Store the top of a binary search tree over `cuts` in breadth-first (Eytzinger) order."""
    levels = bit_length(len(cuts))
    for level in range(minimum(levels, _TREE_LEVELS)):
        for node in range(1 << level):
            rank = ((2 * node + 1) << (levels - level - 1)) - 1
            tree[(1 << level) + node] = cuts[rank] if rank < len(cuts) else np.nan


@kernel
def _find_bins(cuts: F32, tree: F32, strips: F32, count: int, bins: I32) -> None:
    """Count the cuts at or below each value. All searches advance in step, the first levels in registers."""
    levels = bit_length(len(cuts))
    for start in range(0, count, _STRIP):
        strip, nodes = load(strips, start, _STRIP), splat(np.int32(0), _STRIP)
        for level in range(minimum(levels, _TREE_LEVELS)):
            cut = reinterpret(look_up(view(tree, np.int32), 1 << level, level, nodes), np.float32)
            nodes = where(strip >= cut, nodes + nodes + 1, nodes + nodes)
        store(bins, start, nodes << maximum(levels - _TREE_LEVELS, 0))
    for level in range(_TREE_LEVELS, levels):
        half = 1 << (levels - level - 1)
        for i in range(count):
            rank = minimum(bins[i] + half, len(cuts))
            bins[i] = where(cuts[rank - 1] <= strips[i], rank, bins[i])


@kernel
def _find_scattered_codes(limits: F32, other_bin: int, values: F32, bins: I32) -> None:
    """Find the bins of a categorical feature in which only some codes have one."""
    last = len(limits) - 1
    for i in range(len(values)):
        limit = where((values[i] >= 0) & (values[i] < limits[last]), int(values[i]) + 1, 0)
        position = first_at_least(limits, limit)
        bins[i] = where(limits[position] == limit, position, other_bin)


@inline
def category_bin(value: Any, last_bin: int) -> int:
    return where((value >= 0) & (value < last_bin), np.int32(value), last_bin)


@kernel
def _find_codes(job: Encoding, index: int, cuts: F32, values: F32, scratch: I32) -> I32:
    """The codes of at most `_CHUNK` values."""
    first_code, codes = job.columns[index].has_missing, scratch[: len(values)]
    if job.categorical[index]:
        last_bin = job.columns[index].n_codes - first_code - 1
        limits = job.cuts[job.cut_starts[index] : job.cut_starts[index + 1]]
        if limits[len(limits) - 1] > len(limits):
            _find_scattered_codes(limits, last_bin, values, codes)
        else:
            for i in range(len(values)):
                codes[i] = category_bin(values[i], last_bin)
    else:
        floats = view(scratch, np.float32)
        if len(values) % _STRIP:  # whole strips are read
            copy(values, floats[_CHUNK:])
        _find_bins(
            cuts,
            floats[2 * _CHUNK :],
            floats[_CHUNK:] if len(values) % _STRIP else values,
            len(values),
            scratch,
        )
    if first_code:
        for i in range(len(values)):
            codes[i] = where(values[i] == values[i], codes[i] + 1, 0)
    return codes


@inline
def _write(target: Any, start: int, rows: I32, codes: I32) -> None:
    if len(rows):
        for i in range(len(codes)):
            target[rows[i]] = codes[i]
    else:
        for i in range(len(codes)):
            target[start + i] = codes[i]


@task
def encode(job: Encoding, index: int, worker: int) -> None:
    block, scratch = job.block, part(job.scratch, worker, SCRATCH_LENGTH)
    for position in range(job.task_starts[index], job.task_starts[index + 1]):
        piece = job.pieces[position]
        column = job.columns[piece.column]
        target = job.data[column.offset :]
        n_cuts = 0 if job.categorical[piece.column] else column.n_codes - column.has_missing - 1
        cuts = job.cuts[job.cut_starts[piece.column] : job.cut_starts[piece.column] + n_cuts]
        _build_search_tree(cuts, view(scratch, np.float32)[2 * _CHUNK :])
        if piece.start == 0 and column.row_start >= 0 and block.absent[piece.column] == 0:
            column.absent_code = _find_codes(job, piece.column, cuts, job.zero, scratch)[0]
        for start in range(piece.start, piece.stop, _CHUNK):
            cell = block.starts[piece.column] + start
            values = block.values[cell : cell + minimum(_CHUNK, piece.stop - start)]
            codes = _find_codes(job, piece.column, cuts, values, scratch)
            # A sparse column that is stored in full is spread over its rows.
            rows = block.rows[cell:] if block.is_sparse and column.row_start < 0 else block.rows[:0]
            if column.width == 1:
                _write(target, start, rows, codes)
            elif column.width == 2:
                _write(view(target, np.uint16), start, rows, codes)
            else:
                _write(view(target, np.uint32), start, rows, codes)

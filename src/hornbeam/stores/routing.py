"""Sending rows down the tree being grown, and adding its leaves to their margins.

Rows are divided into *shards* small enough for the cache. Each shard keeps its row numbers ordered so that
every node's rows are one run, with the rows that the tree did not sample after them all.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from hornbeam.data.binned import Codes, cells_between, code_at
from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.intrinsics import count_ones, read_clock
from hornbeam.runtime.spans import F32, I32, I64, U8, U32, copy, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.timer import MARGINS, PARTITION
from hornbeam.runtime.vectors import Vector, call_llvm, convert, load, mask_to_bits, minimum, store, where
from hornbeam.tree.state import Growth, charge

MOST_SHARD_ROWS = 65536
ROUTING_WORDS = (MOST_SHARD_ROWS + 2048) // 2  # of scratch, for each worker
_BLOCK = 1024
_STACK = 64
_VECTOR = 16


class Routing(Struct):
    growth: Growth
    codes: Codes
    shard_starts: I64
    rows: U32
    runs: I32 = EMPTY  # shards by nodes by (start, stop) within the shard; empty if no rows are sampled
    margins: F32 = EMPTY  # outputs by rows
    first_output: int = 0
    tree_weight: float = 1.0
    scratch: I64
    scratch_words: int
    marks: U8  # a zero for each row of a shard, for each worker


@intrinsic
def compress(typing: Any, vector: Any, mask: Any) -> Any:
    """The chosen lanes, moved to the front."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = ir.Constant(args[0].type, ir.Undefined)
        return call_llvm(builder, "llvm.experimental.vector.compress.{}", args[0].type, [*args, rest])

    return vector(vector, mask), generate


@inline
def run_of(routing: Routing, shard: int, node: int) -> I32:
    return part(routing.runs, shard * len(routing.growth.nodes) + node, 2)


@inline
def shard_rows(routing: Routing, shard: int) -> U32:
    return routing.rows[routing.shard_starts[shard] : routing.shard_starts[shard + 1]]


@inline
def place_vector(numbers: Vector, goes_left: Vector, left: U32, n_left: int, right: U32, n_right: int) -> int:
    """Append sixteen row numbers to the two sides, and return how many went left."""
    store(left, n_left, compress(numbers, goes_left))
    store(right, n_right, compress(numbers, ~goes_left))
    return count_ones(mask_to_bits(goes_left))


@inline
def _gather(source: Any, first_row: int, rows: U32, codes: U32) -> None:
    for i in range(len(rows)):
        codes[i] = source[rows[i] - first_row]


@inline
def _left_codes(node: Any, column: Any) -> tuple[int, int]:
    """The first code that a numeric split sends left, and how many."""
    first = 0 if node.default_left else column.has_missing
    return first, node.last_left_bin + 1 + column.has_missing - first


@inline
def _set_bit(bits: I64, position: int) -> int:
    return bits[position >> 6] >> (position & 63) & 1


@kernel
def _goes_right(growth: Growth, node: Any, column: Any, code: int) -> int:
    if node.set_start >= 0:
        return _set_bit(growth.sets[node.set_start :], code + 1 - column.has_missing)
    first, count = _left_codes(node, column)
    return int((code < first) | (code >= first + count))


@kernel
def _toggle_marks(routing: Routing, node: Any, shard: int, marks: U8) -> None:
    """Flip the mark of each row that a split on a sparse column sends the other way than the absent ones."""
    codes, growth, first_row = routing.codes, routing.growth, routing.shard_starts[shard]
    column = codes.columns[node.feature]
    data, rows = codes.data[column.offset :], codes.rows[column.row_start :]
    usual = _goes_right(growth, node, column, column.absent_code)
    first, last = cells_between(codes, column, first_row, routing.shard_starts[shard + 1])
    for position in range(first, last):
        marks[rows[position] - first_row] ^= usual ^ _goes_right(
            growth, node, column, code_at(data, column.width, position)
        )


@kernel
def _divide(routing: Routing, node: Any, shard: int, rows: U32, worker: int) -> int:
    """Reorder `rows` so that those going left come first, keeping their order, and return how many do."""
    scratch = view(part(routing.scratch, worker, routing.scratch_words)[3 * _STACK :], np.uint32)
    codes, right = scratch[:_BLOCK], scratch[_BLOCK:]
    column, marks = routing.codes.columns[node.feature], part(routing.marks, worker, MOST_SHARD_ROWS)
    data, width, first_row = routing.codes.data[column.offset :], column.width, 0
    first, count = _left_codes(node, column)
    is_sparse, is_set = column.row_start >= 0, node.set_start >= 0
    if is_sparse:
        _toggle_marks(routing, node, shard, marks)
        data, width, first_row, is_set = marks, 1, routing.shard_starts[shard], False
        first, count = _goes_right(routing.growth, node, column, column.absent_code), 1
    elif is_set:
        first, count = 0, 1

    n_left = n_right = 0
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : minimum(start + _BLOCK, len(rows))]
        if width == 1:
            _gather(data, first_row, block, codes)
        elif width == 2:
            _gather(view(data, np.uint16), 0, block, codes)
        else:
            _gather(view(data, np.uint32), 0, block, codes)
        if is_set:
            bits, shift = routing.growth.sets[node.set_start :], 1 - column.has_missing
            for i in range(len(block)):
                codes[i] = _set_bit(bits, codes[i] + shift)
        # The left side is written in place: it never overtakes the rows being read.
        n_whole = len(block) & -_VECTOR
        for i in range(0, n_whole, _VECTOR):
            goes_left = load(codes, i, _VECTOR) - first < count
            added = place_vector(load(block, i, _VECTOR), goes_left, rows, n_left, right, n_right)
            n_left += added
            n_right += _VECTOR - added
        for i in range(n_whole, len(block)):
            rows[n_left] = right[n_right] = block[i]
            added = int((codes[i] >= first) & (codes[i] < first + count))
            n_left += added
            n_right += 1 - added
    copy(right[:n_right], rows[n_left:])
    if is_sparse:
        _toggle_marks(routing, node, shard, marks)
    return n_left


@task
def divide_rows(routing: Routing, shard: int, worker: int) -> None:
    """Divide one shard's rows of each node in the grower's batch."""
    growth, rows, since = routing.growth, shard_rows(routing, shard), read_clock()
    for position in range(growth.n_batch):
        node, run = growth.nodes[growth.batch[position]], run_of(routing, shard, growth.batch[position])
        left, right = run_of(routing, shard, node.left), run_of(routing, shard, node.left + 1)
        middle = run[0]
        if run[0] < run[1]:
            middle += _divide(routing, node, shard, rows[run[0] : run[1]], worker)
        left[0], left[1], right[0], right[1] = run[0], middle, middle, run[1]
    charge(growth, worker, PARTITION, since)


@kernel
def _add_leaf(routing: Routing, number: int, rows: U32) -> None:
    growth = routing.growth
    for output in range(growth.n_outputs):
        margins = part(routing.margins, routing.first_output + output, routing.codes.n_rows)
        value = growth.outputs[number * growth.n_outputs + output] * convert(routing.tree_weight, np.float32)
        for i in range(len(rows)):
            margins[rows[i]] += value


@kernel
def _descend(routing: Routing, shard: int, start: int, stop: int, are_sampled: bool, worker: int) -> None:
    """Take a run of rows from the root to the leaves. Sampled rows are mostly divided already."""
    nodes, rows = routing.growth.nodes, shard_rows(routing, shard)
    stack, depth, index = part(routing.scratch, worker, routing.scratch_words), 0, 0
    while True:
        node = nodes[index]
        if start < stop and node.is_committed:
            if are_sampled and node.is_partitioned:
                middle = run_of(routing, shard, node.left)[1]
            else:
                middle = start + _divide(routing, node, shard, rows[start:stop], worker)
            # Going on with the shorter run keeps the stack short.
            left_first = middle - start < stop - middle
            stack[3 * depth] = node.left + left_first
            stack[3 * depth + 1], stack[3 * depth + 2] = (
                where(left_first, middle, start),
                where(left_first, stop, middle),
            )
            index, start, stop = (
                node.left + 1 - left_first,
                where(left_first, start, middle),
                where(left_first, middle, stop),
            )
            depth += 1
            continue
        if start < stop:
            _add_leaf(routing, node.number, rows[start:stop])
        if depth == 0:
            return
        depth -= 1
        index, start, stop = stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2]


@kernel
def number_rows(routing: Routing, shard: int) -> None:
    rows, first_row = shard_rows(routing, shard), routing.shard_starts[shard]
    for i in range(len(rows)):
        rows[i] = first_row + i


@task
def add_tree(routing: Routing, shard: int, worker: int) -> None:
    """Add the finished tree to one shard's margins."""
    n_sampled, since = 0, read_clock()
    if len(routing.runs):
        n_sampled = run_of(routing, shard, 0)[1]
        _descend(routing, shard, 0, n_sampled, True, worker)
    else:
        number_rows(routing, shard)
    _descend(routing, shard, n_sampled, len(shard_rows(routing, shard)), False, worker)
    charge(routing.growth, worker, MARGINS, since)

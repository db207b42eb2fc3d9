"""Sending rows down the tree being grown, and adding its leaves to their margins.

Rows are divided into *shards* small enough for the cache. Each shard keeps its row numbers ordered so that
every node's rows are one run, with the rows that the tree did not sample after them all.
"""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.partition import partition, partition_words
from hornbeam.binning.binned import Codes
from hornbeam.runtime.intrinsics import read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import eight_from
from hornbeam.runtime.spans import F32, I32, I64, U32, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.timer import MARGINS, PARTITION
from hornbeam.runtime.vectors import where
from hornbeam.tree.state import GrowerState, charge, leaf_width

_STACK_WORDS = 3 * 32
_MANY_OUTPUTS = 16  # from here on, a shard's margins outgrow the cache


def routing_words(shard_rows: int) -> int:
    """The scratch that a worker needs."""
    return _STACK_WORDS + partition_words(shard_rows) + (shard_rows + 1) // 2


class Routing(Struct):
    state: GrowerState
    codes: Codes
    shard_starts: I64
    rows: U32
    runs: I32 = EMPTY  # shards by nodes by (start, stop) within the shard; empty if no rows are sampled
    margins: F32 = EMPTY  # outputs by rows
    first_output: int = 0
    scratch: I64
    scratch_words: int


@inline
def run_of(routing: Routing, shard: int, node: int) -> I32:
    return part(routing.runs, shard * len(routing.state.nodes) + node, 2)


@inline
def shard_rows(routing: Routing, shard: int) -> U32:
    return routing.rows[routing.shard_starts[shard] : routing.shard_starts[shard + 1]]


@inline
def _divide(routing: Routing, node: Any, rows: U32, worker: int) -> int:
    scratch = part(routing.scratch, worker, routing.scratch_words)[_STACK_WORDS:]
    return partition(routing.codes, node, routing.state.sets, rows, scratch)


@inline
def _leaves_of(routing: Routing, shard: int, worker: int) -> U32:
    """Room for the leaf of each of the shard's rows, at the end of the scratch."""
    scratch = view(part(routing.scratch, worker, routing.scratch_words), np.uint32)
    return scratch[len(scratch) - len(shard_rows(routing, shard)) :]


@task
def divide_rows(routing: Routing, shard: int, worker: int) -> None:
    """Partition one shard's rows of each node in the grower's batch."""
    state, rows, since = routing.state, shard_rows(routing, shard), read_clock()
    for position in range(state.n_batch):
        node, run = state.nodes[state.batch[position]], run_of(routing, shard, state.batch[position])
        left, right = run_of(routing, shard, node.left), run_of(routing, shard, node.left + 1)
        middle = run[0]
        if run[0] < run[1]:
            middle += _divide(routing, node, rows[run[0] : run[1]], worker)
        left[0], left[1], right[0], right[1] = run[0], middle, middle, run[1]
    charge(state, worker, PARTITION, since)


@kernel
def _add_leaf(routing: Routing, number: int, rows: U32) -> None:
    state = routing.state
    for output in range(leaf_width(state)):
        margins = part(routing.margins, routing.first_output + output, routing.codes.n_rows)
        value = state.outputs[number * leaf_width(state) + output]
        for start in range(0, len(rows) - 7, 8):
            for row in eight_from(rows, start):
                margins[row] += value
        for i in range(len(rows) & -8, len(rows)):
            margins[rows[i]] += value


@kernel
def _add_by_output(routing: Routing, shard: int, leaves: U32) -> None:
    """Add each row's leaf. Going leaf by leaf would fetch a cache line of margins for every value."""
    state, width = routing.state, leaf_width(routing.state)
    for output in range(width):
        margins = part(routing.margins, routing.first_output + output, routing.codes.n_rows)
        margins, values = margins[routing.shard_starts[shard] :], state.outputs[output:]
        for row in range(len(leaves)):
            margins[row] += values[leaves[row] * width]


@kernel
def _descend(routing: Routing, shard: int, start: int, stop: int, are_sampled: bool, worker: int) -> None:
    """Take a run of rows from the root to the leaves. Sampled rows are mostly divided already."""
    nodes, rows = routing.state.nodes, shard_rows(routing, shard)
    stack, depth, index = part(routing.scratch, worker, routing.scratch_words), 0, 0
    while True:
        node = nodes[index]
        if start < stop and node.is_committed:
            if are_sampled and node.is_partitioned:
                middle = run_of(routing, shard, node.left)[1]
            else:
                middle = start + _divide(routing, node, rows[start:stop], worker)
            # Going on with the shorter run keeps the stack short.
            is_left_shorter, later = middle - start < stop - middle, part(stack, depth, 3)
            later[0], index = node.left + is_left_shorter, node.left + 1 - is_left_shorter
            later[1], later[2] = where(is_left_shorter, middle, start), where(is_left_shorter, stop, middle)
            start, stop = where(is_left_shorter, start, middle), where(is_left_shorter, middle, stop)
            depth += 1
            continue
        if leaf_width(routing.state) >= _MANY_OUTPUTS:
            leaves = _leaves_of(routing, shard, worker)
            for i in range(start, stop):
                leaves[rows[i] - routing.shard_starts[shard]] = node.number
        elif start < stop:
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
    if leaf_width(routing.state) >= _MANY_OUTPUTS:
        _add_by_output(routing, shard, _leaves_of(routing, shard, worker))
    charge(routing.state, worker, MARGINS, since)

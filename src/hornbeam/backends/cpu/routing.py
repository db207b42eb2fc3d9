"""Sending rows down the tree being grown, and adding its leaves to their margins.

Rows are divided into *shards* small enough for the cache. Each shard keeps its row numbers ordered so that
every node's rows are one run, with the rows that the tree did not sample after them all.

Near the root, rows are routed by their tags instead (`tags.py`). Every node still has its run, but the run
is filled only if the node's histogram is built, or when partitioning becomes the cheaper way.
"""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.partition import partition, partition_words
from hornbeam.backends.cpu.tags import (
    N_TAGS,
    STEP_WORDS,
    STRIP,
    UNSAMPLED,
    add_by_tag,
    can_route,
    count_tagged,
    list_tagged,
    route,
)
from hornbeam.binning.binned import BinnedTable, Codes
from hornbeam.runtime.intrinsics import read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import eight_from
from hornbeam.runtime.spans import F32, I32, I64, U8, U32, clear, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.timer import MARGINS, PARTITION
from hornbeam.runtime.vectors import where
from hornbeam.tree.state import GrowerState, TreeParams, charge, leaf_width

_STACK_WORDS = 3 * 32
_MANY_OUTPUTS = 16  # from here on, a shard's margins outgrow the cache
# A worker's scratch while it routes by tags, in words: flags for the nodes, their values, and a step.
_VALUES, _STEP = N_TAGS // 8, N_TAGS // 8 + N_TAGS // 2
_FRESH_TAGS = _STEP + STEP_WORDS
_LEAST_TAGGED_ROWS = 2048  # fewer are partitioned before the tags' steps are planned
_MOST_TAGGED_DEPTH = 6  # so that every index is below `UNSAMPLED`
# Rough costs for a row, in cycles: of a batch and of each of its nodes by tags, and of a partition.
_BATCH_COST, _NODE_COST, _PARTITION_COST = 0.2, 0.13, 2.6

# `Routing.mode`: every run is filled; or the tags are up to date; or they are, but must now give way.
BY_RUNS, BY_TAGS, LEAVING_TAGS = range(3)


def routing_words(shard_rows: int) -> int:
    """The scratch that a worker needs."""
    return _STACK_WORDS + partition_words(shard_rows) + (shard_rows + 1) // 2


def tag_bytes(binned: BinnedTable, tree_params: TreeParams, n_shards: int) -> int:
    """The length of `Routing.tags`: 0 unless they can take every split and every node, a level at a time."""
    is_small = tree_params.max_depth <= _MOST_TAGGED_DEPTH and not tree_params.max_leaves
    is_plain = (binned.columns["width"] == 1) & (binned.columns["row_start"] < 0) & ~binned.cuts.categorical
    return (
        binned.n_rows + 2 * STRIP * n_shards
        if is_small and binned.n_rows >= _LEAST_TAGGED_ROWS and is_plain.all()
        else 0
    )


class Routing(Struct):
    state: GrowerState
    codes: Codes
    shard_starts: I64
    rows: U32
    runs: I32 = EMPTY  # shards by nodes by (start, stop) within the shard; empty if no rows are sampled
    tags: U8 = EMPTY  # empty if trees do not start with them
    mode: int = BY_RUNS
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
def _whole_strips(routing: Routing, shard: int) -> int:
    return (len(shard_rows(routing, shard)) + STRIP - 1) & -STRIP


@inline
def shard_tags(routing: Routing, shard: int) -> U8:
    start = (routing.shard_starts[shard] & -STRIP) + 2 * STRIP * shard
    return routing.tags[start : start + _whole_strips(routing, shard)] if len(routing.tags) else routing.tags


@kernel
def tag_root(routing: Routing, shard: int) -> None:
    tags, n_rows = shard_tags(routing, shard), len(shard_rows(routing, shard))
    clear(tags)
    for beyond in range(n_rows, len(tags)):
        tags[beyond] = UNSAMPLED


@kernel
def choose_mode(routing: Routing) -> None:
    """Decide whether the grower's batch is still routed by tags."""
    state, n_rows = routing.state, 0
    if routing.mode != BY_TAGS:
        routing.mode = BY_RUNS
        return
    for position in range(state.n_batch):
        n_rows += state.nodes[state.batch[position]].n_rows
    cost = (_BATCH_COST + _NODE_COST * state.n_batch) * routing.codes.n_rows
    if cost > _PARTITION_COST * n_rows:
        routing.mode = LEAVING_TAGS


@kernel
def _fill_runs(routing: Routing, shard: int, are_requested: bool, worker: int) -> None:
    """Fill the runs of the requested nodes, or else of all other nodes that the tags have reached."""
    state, scratch = routing.state, part(routing.scratch, worker, routing.scratch_words)
    nodes, ends = state.nodes, scratch[: state.n_nodes]
    for index in range(len(ends)):
        node = nodes[index]
        is_unfilled = index == 0 or (nodes[node.parent].is_partitioned and not node.is_built)
        is_wanted = is_unfilled and not node.is_partitioned and not are_requested
        ends[index] = run_of(routing, shard, index)[0] if is_wanted else -1
    for request in range(state.n_requests if are_requested else 0):
        ends[state.requests[request].built] = run_of(routing, shard, state.requests[request].built)[0]
    tags, rows = shard_tags(routing, shard), shard_rows(routing, shard)
    list_tagged(tags, ends, routing.shard_starts[shard], rows, scratch[UNSAMPLED:])


@task
def fill_requested_runs(routing: Routing, shard: int, worker: int) -> None:
    since = read_clock()
    _fill_runs(routing, shard, True, worker)
    charge(routing.state, worker, PARTITION, since)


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
    if routing.mode == LEAVING_TAGS:
        _fill_runs(routing, shard, False, worker)
    elif routing.mode == BY_TAGS:
        scratch, tags = part(routing.scratch, worker, routing.scratch_words), shard_tags(routing, shard)
        is_wanted, first_row = view(scratch, np.uint8)[: state.n_nodes], routing.shard_starts[shard]
        clear(is_wanted)
        for position in range(state.n_batch):
            is_wanted[state.batch[position]] = True
        route(routing.codes, state.nodes, is_wanted, first_row, UNSAMPLED - 1, tags, scratch[_STEP:])
    for position in range(state.n_batch):
        node, run = state.nodes[state.batch[position]], run_of(routing, shard, state.batch[position])
        left, right = run_of(routing, shard, node.left), run_of(routing, shard, node.left + 1)
        middle = run[0]
        if run[0] < run[1] and routing.mode == BY_TAGS:
            middle += count_tagged(shard_tags(routing, shard), node.left)
        elif run[0] < run[1]:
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


@inline
def count_up(first: int, numbers: U32) -> None:
    number = np.uint32(first)
    for i in range(len(numbers)):
        numbers[i] = number + np.uint32(i)


@kernel
def number_rows(routing: Routing, shard: int) -> None:
    count_up(routing.shard_starts[shard], shard_rows(routing, shard))


@inline
def _add_by_runs(routing: Routing, shard: int, worker: int) -> None:
    n_sampled = 0
    if len(routing.runs):
        n_sampled = run_of(routing, shard, 0)[1]
        _descend(routing, shard, 0, n_sampled, True, worker)
    else:
        number_rows(routing, shard)
    _descend(routing, shard, n_sampled, len(shard_rows(routing, shard)), False, worker)
    if leaf_width(routing.state) >= _MANY_OUTPUTS:
        _add_by_output(routing, shard, _leaves_of(routing, shard, worker))


@inline
def _suits_tags(routing: Routing) -> bool:
    """Whether the finished tree can be added by tags. With `max_leaves`, runs that exist are quicker."""
    state = routing.state
    if state.n_nodes > N_TAGS or (len(routing.runs) and state.tree_params.max_leaves):
        return False
    for index in range(state.n_nodes):
        if state.nodes[index].is_committed and not can_route(routing.codes, state.nodes[index]):
            return False
    return True


@inline
def _add_by_tags(routing: Routing, shard: int, worker: int) -> None:
    """Go on from the shard's tags if they are up to date, or else start at the root."""
    state, scratch = routing.state, part(routing.scratch, worker, routing.scratch_words)
    nodes, first_row, width = state.nodes[: state.n_nodes], routing.shard_starts[shard], leaf_width(state)
    goes_on = routing.mode == BY_TAGS
    if goes_on:
        tags, index_bits = shard_tags(routing, shard), UNSAMPLED - 1
    else:
        tags, index_bits = view(scratch[_FRESH_TAGS:], np.uint8)[: _whole_strips(routing, shard)], N_TAGS - 1
        clear(tags)
    is_wanted, values = view(scratch, np.uint8)[: len(nodes)], view(scratch[_VALUES:_STEP], np.float32)
    for index in range(len(nodes)):
        is_wanted[index] = nodes[index].is_committed and not (goes_on and nodes[index].is_partitioned)
    route(routing.codes, nodes, is_wanted, first_row, index_bits, tags, scratch[_STEP:])
    for output in range(width):
        for number in range(state.n_numbered):
            index = state.numbered[number]
            values[index] = values[index + UNSAMPLED * goes_on] = state.outputs[number * width + output]
        margins = part(routing.margins, routing.first_output + output, routing.codes.n_rows)
        add_by_tag(values, tags, margins[first_row : routing.shard_starts[shard + 1]])


@task
def add_tree(routing: Routing, shard: int, worker: int) -> None:
    """Add the finished tree to one shard's margins."""
    since = read_clock()
    if _suits_tags(routing):
        _add_by_tags(routing, shard, worker)
    else:
        _add_by_runs(routing, shard, worker)
    charge(routing.state, worker, MARGINS, since)

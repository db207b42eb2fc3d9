"""Sending rows down the tree being grown, on the device.

Rows never move. Each has a *place*: twice its node's index, plus one if the tree did not sample it. A batch
of splits is one sweep that updates the places, and a second that lists the rows of the nodes to be summed.
In both, a block has the same *range* of rows, so the first sweep's counts tell the second where to write.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.binning.binned import CODE_ALIGNMENT
from hornbeam.runtime.cuda.language import (
    add_to,
    barrier,
    clear_shared,
    first_item,
    item_stride,
    n_threads,
    read_record,
    shared,
)
from hornbeam.runtime.cuda.tasks import device_task
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import F32, I32, I64, U8, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import minimum, where

MOST_BATCH = 256
RANGE_THREADS, RANGES_RESIDENT = 256, 5

# A split, in the form that the device applies to rows.
STEP = np.dtype(
    [
        ("start", np.uint32),  # of its column's codes, in units of `CODE_ALIGNMENT`
        ("left", np.int32),  # 0 if rows stay here
        ("low", np.int32),  # the first code that goes left, a set's bit for code 0, or a leaf's number
        ("count", np.int16),  # of the codes that go left, or -1 for a set
        ("position", np.uint8),  # in the batch
        ("is_wide", np.uint8),  # codes have two bytes
    ]
)


class Routing(Struct):
    """A *counter* belongs to a child of the batch: twice its parent's position, plus one on the right."""

    n_rows: int
    codes: U8
    places: I32 = EMPTY  # if empty, every row is at the root
    steps: Annotated[Any, STEP] = EMPTY
    first_node: int = 0  # that `steps` or `node_counters` covers
    n_nodes: int = 0
    sets: I64 = EMPTY

    range_rows: int = 0
    n_counters: int = 0
    counts: I32 = EMPTY  # of sampled rows, by counter
    range_counts: I32 = EMPTY  # the same for each range
    node_counters: I32 = EMPTY  # by node, its counter if it is to be listed, or -1
    list_starts: I32 = EMPTY  # by counter
    rows: I32 = EMPTY

    outputs: F32 = EMPTY  # as in `GrowerState`
    n_outputs: int = 1
    margins: F32 = EMPTY  # outputs by rows
    first_output: int = 0


@inline
def rows_in_range(routing: Routing, block: int) -> tuple[int, int]:
    return block * routing.range_rows, minimum((block + 1) * routing.range_rows, routing.n_rows)


@inline
def _code_for(routing: Routing, step: Any, row: int) -> int:
    """Without a branch, so that several rows' reads can overlap. A row that stays reads a hot address."""
    byte = step.start * CODE_ALIGNMENT + where(step.left != 0, row << step.is_wide, 0)
    return view(routing.codes, np.uint16)[byte >> 1] >> 8 * (byte & 1) & where(
        step.is_wide != 0, 0xFFFF, 0xFF
    )


@inline
def _goes_right(routing: Routing, low: int, count: int, code: int) -> int:
    if count < 0:
        return routing.sets[(low + code) >> 6] >> ((low + code) & 63) & 1
    return int((code < low) | (code >= low + count))


@inline
def _fetch_step(routing: Routing, row: int, stop: int) -> Any:
    """A row's place, code and step. The step past the batch's last keeps rows where they are."""
    place = routing.places[minimum(row, stop - 1)]
    index = (place >> 1) - routing.first_node
    is_in_batch = (row < stop) & (index >= 0) & (index < routing.n_nodes)
    step = read_record(routing.steps, where(is_in_batch, index, routing.n_nodes))
    return place, _code_for(routing, step, row), step.left, step.low, step.count, step.position


@inline
def _move(routing: Routing, row: int, fetched: Any, counts: I32) -> None:
    place, code, left, low, count, position = fetched
    if left:
        side = _goes_right(routing, low, count, code)
        routing.places[row] = 2 * (left + side) + (place & 1)
        if place & 1 == 0:
            add_to(counts, 2 * position + side, 1)


@inline
def report_counts(routing: Routing, block: int, thread: int, counts: I32) -> None:
    barrier()
    for counter in range(thread, len(counts), n_threads()):
        routing.range_counts[block * len(counts) + counter] = counts[counter]
        if counts[counter]:
            add_to(routing.counts, counter, counts[counter])


@device_task(RANGE_THREADS, 8 * MOST_BATCH, RANGES_RESIDENT)
def divide_rows(routing: Routing, block: int, thread: int) -> None:
    counts, (start, stop) = shared(np.int32)[: routing.n_counters], rows_in_range(routing, block)
    gap = n_threads()
    clear_shared(counts, thread)
    for row in range(start + thread, stop, 4 * gap):
        first, second = _fetch_step(routing, row, stop), _fetch_step(routing, row + gap, stop)
        third, fourth = _fetch_step(routing, row + 2 * gap, stop), _fetch_step(routing, row + 3 * gap, stop)
        _move(routing, row, first, counts)
        _move(routing, row + gap, second, counts)
        _move(routing, row + 2 * gap, third, counts)
        _move(routing, row + 3 * gap, fourth, counts)
    report_counts(routing, block, thread, counts)


@inline
def _counter_to_list(routing: Routing, row: int, stop: int) -> int:
    place = routing.places[minimum(row, stop - 1)]
    index = (place >> 1) - routing.first_node
    is_in_batch = (row < stop) & (place & 1 == 0) & (index >= 0) & (index < routing.n_nodes)
    return routing.node_counters[where(is_in_batch, index, routing.n_nodes)]


@inline
def _append(routing: Routing, cursors: I32, counter: int, row: int) -> None:
    if counter >= 0:
        routing.rows[add_to(cursors, counter, 1)] = row


@device_task(RANGE_THREADS, 8 * MOST_BATCH, RANGES_RESIDENT)
def list_rows(routing: Routing, block: int, thread: int) -> None:
    """Ranges follow each other in every list, so that summing reads the rows roughly in order."""
    n_counters, (start, stop), gap = routing.n_counters, rows_in_range(routing, block), n_threads()
    cursors = shared(np.int32)[:n_counters]
    for counter in range(thread, n_counters, gap):
        cursors[counter] = routing.list_starts[counter]
    barrier()
    stride = where(gap > n_counters, gap // n_counters, 1)  # the threads that share a counter
    for item in range(thread, stride * n_counters, gap):
        turn, counter, before = item // n_counters, item % n_counters, 0
        if routing.list_starts[counter] >= 0:
            for earlier in range(turn, block, stride):
                before += routing.range_counts[earlier * n_counters + counter]
        add_to(cursors, counter, before)
    barrier()
    for row in range(start + thread, stop, 4 * gap):
        first, second = _counter_to_list(routing, row, stop), _counter_to_list(routing, row + gap, stop)
        third = _counter_to_list(routing, row + 2 * gap, stop)
        fourth = _counter_to_list(routing, row + 3 * gap, stop)
        _append(routing, cursors, first, row)
        _append(routing, cursors, second, row + gap)
        _append(routing, cursors, third, row + 2 * gap)
        _append(routing, cursors, fourth, row + 3 * gap)


@device_task(resident=8)
def add_tree(routing: Routing, block: int, thread: int) -> None:
    """Take each row on from its place to a leaf, and add that to its margins. `steps` has every node."""
    for row in range(first_item(block, thread), routing.n_rows, item_stride()):
        margins, index = routing.margins[routing.first_output * routing.n_rows + row :], 0
        if len(routing.places):
            index = routing.places[row] >> 1
        first_margin = margins[0]  # read early, beside the place
        while True:
            step = read_record(routing.steps, index)
            if step.left == 0:
                break
            index = step.left + _goes_right(routing, step.low, step.count, _code_for(routing, step, row))
        values = part(routing.outputs, step.low, routing.n_outputs)
        margins[0] = first_margin + values[0]
        for output in range(1, routing.n_outputs):
            margins[output * routing.n_rows] += values[output]

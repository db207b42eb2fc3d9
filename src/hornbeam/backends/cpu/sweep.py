"""Building the histograms of several nodes in one pass over a tall, narrow table.

Below the root, a node has a row or two in each cache line of slots and of gradients, so building one node
after another fetches most lines several times, and memory sets the pace. A *sweep* instead takes a *slab* of
rows that fits the cache, adds it to every node's sums, and meanwhile prefetches the next slab in order. Each
thread keeps to the shards that it also partitions.
"""

import numpy as np

from hornbeam.backends.cpu.accumulate import (
    BUFFER_WORDS,
    NARROW,
    NARROW_STATE,
    add_rounding,
    begin_sums,
    can_round_in_pass,
    finish_sums,
)
from hornbeam.backends.cpu.histograms import (
    SUMMED,
    TASKS_PER_WORKER,
    HistogramBuilder,
    least_chunk_costs,
    merge_cells,
)
from hornbeam.backends.cpu.plan import SCRATCH_CELLS, Plan
from hornbeam.backends.cpu.routing import run_of, shard_rows
from hornbeam.runtime.intrinsics import prefetch, read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I64, U32, clear, lazy_zeros, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import run_parallel
from hornbeam.runtime.timer import HISTOGRAMS, MERGING
from hornbeam.runtime.vectors import convert, lane_numbers, minimum, store
from hornbeam.tree.state import charge, histogram_of, is_small

MOST_NODES = 16
_SLAB_ROWS = 8192
_LEAST_TABLE_ROWS = 1 << 18  # fewer stay in the cache anyway
_MOST_ROW_BYTES = 16
_STRIDE, _NUMBERS_AHEAD = 8, 512  # in a run: the step by which a slab's end is sought, and the prefetching
_NODE_SPACING, _SWEEP_SPACING = 512, 6  # a node, and all together, must have one row in so many
# A worker's scratch, in words: each node's state, the slab's part of its run, and the rows to prefetch.
_BOUNDS = MOST_NODES * NARROW_STATE.itemsize // 8
_COMING = _BOUNDS + 2 * MOST_NODES
_SCRATCH_WORDS = _COMING + (_SLAB_ROWS + _STRIDE * MOST_NODES + 16) // 2


class Sweep(Struct):
    builder: HistogramBuilder
    requests: I64 = EMPTY  # room for `MOST_NODES`
    n_requests: int = 0
    n_turns: int = 0
    scratch: I64 = EMPTY  # `_SCRATCH_WORDS` for each worker
    turn_address: int = 0


def make_sweep(builder: HistogramBuilder, is_used: bool) -> Sweep:
    job = Sweep(builder=builder)
    if is_used:
        job.requests, job.turn_address = np.zeros(MOST_NODES, np.int64), sweep_turn.address
        job.scratch = lazy_zeros(builder.work_queue.size * _SCRATCH_WORDS, np.int64)
    return job


def may_sweep(plan: Plan, n_rows: int, n_outputs: int) -> bool:
    is_narrow = len(plan.tiles) == 1 and 0 < plan.tiles["stride"][0] <= _MOST_ROW_BYTES
    return is_narrow and n_rows >= _LEAST_TABLE_ROWS and n_outputs == 1


@inline
def _node_of(job: Sweep, position: int) -> int:
    return job.builder.state.requests[job.requests[position]].built


@inline
def _cells_of(job: Sweep, position: int, worker: int) -> tuple[I64, I64]:
    """A worker's own narrow and wide cells for one of the nodes."""
    accumulator, n_cells = job.builder.accumulator, job.builder.plan.tiles[0].n_cells
    narrow = part(accumulator.buffers, worker, BUFFER_WORDS)[NARROW:]
    wide = part(accumulator.routing.scratch, worker, accumulator.routing.scratch_words)
    return part(narrow, position, n_cells), part(wide, position, 2 * n_cells)


@kernel
def _add_slab(job: Sweep, shard: int, stop_row: int, worker: int) -> None:
    """Add the shard's rows from where the last slab ended."""
    accumulator, tile = job.builder.accumulator, job.builder.plan.tiles[0]
    routing, scratch = accumulator.routing, part(job.scratch, worker, _SCRATCH_WORDS)
    buffers, rows = part(accumulator.buffers, worker, BUFFER_WORDS), shard_rows(routing, shard)
    bounds, count = scratch[_BOUNDS:_COMING], 0
    for position in range(job.n_requests):
        run_stop = run_of(routing, shard, _node_of(job, position))[1]
        start = stop = bounds[2 * position + 1]
        while stop < run_stop and rows[stop] < stop_row:  # a few rows of the next slab do no harm
            prefetch(rows, stop + _NUMBERS_AHEAD)
            stop = minimum(stop + _STRIDE, run_stop)
        bounds[2 * position], bounds[2 * position + 1] = start, stop
        count += stop - start
    coming = view(scratch[_COMING:], np.uint32)
    _spread(stop_row, count, coming)
    for position in range(job.n_requests):
        own = rows[bounds[2 * position] : bounds[2 * position + 1]]
        sums = view(scratch, NARROW_STATE)[position]
        narrow, wide = _cells_of(job, position, worker)
        add_rounding(accumulator, tile, 0, own, coming, narrow, wide, sums, buffers)
        coming = coming[len(own) :]


@inline
def _spread(first_row: int, count: int, rows: U32) -> None:
    """Write at least `count` row numbers, spaced evenly over a slab."""
    step = (_SLAB_ROWS << 16) // (count + 1)
    places = convert(lane_numbers(16), np.uint32) * step
    for i in range(0, count, 16):
        store(rows, i, (places >> 16) + first_row)
        places += 16 * step


@task
def sweep_turn(job: Sweep, index: int, worker: int) -> None:
    """Sum a range of the shards, and merge the sums into the nodes' histograms."""
    builder, since = job.builder, read_clock()
    routing, state = builder.accumulator.routing, builder.state
    scratch, n_shards = part(job.scratch, worker, _SCRATCH_WORDS), len(routing.shard_starts) - 1
    states, bounds = view(scratch, NARROW_STATE), scratch[_BOUNDS:_COMING]
    can_round_in_pass(builder.accumulator, builder.plan.tiles[0], 0, worker)  # which plans this worker's pass
    for position in range(job.n_requests):
        begin_sums(states[position], True)
    for shard in range(n_shards * index // job.n_turns, n_shards * (index + 1) // job.n_turns):
        for position in range(job.n_requests):
            bounds[2 * position + 1] = run_of(routing, shard, _node_of(job, position))[0]
        shard_stop = routing.shard_starts[shard + 1]
        for first_row in range(routing.shard_starts[shard], shard_stop, _SLAB_ROWS):
            _add_slab(job, shard, minimum(first_row + _SLAB_ROWS, shard_stop), worker)
    since = charge(state, worker, HISTOGRAMS, since)
    for step in range(job.n_requests):
        position = (worker + step) % job.n_requests
        narrow, wide = _cells_of(job, position, worker)
        finish_sums(states[position], narrow, wide)
        merge_cells(builder, wide, histogram_of(state, _node_of(job, position), 0), position, 0, worker)
    charge(state, worker, MERGING, since)


@task
def sweep_batch(job: Sweep, index: int, worker: int) -> None:
    """Sweep as many of the grower's requests as is worth while, and mark them as summed."""
    builder = job.builder
    state, routing, tile = builder.state, builder.accumulator.routing, builder.plan.tiles[0]
    if state.n_requests < 2 or not can_round_in_pass(builder.accumulator, tile, 0, worker):
        return
    job.n_requests = n_rows = 0
    for request in range(state.n_requests):
        has_room = job.n_requests < MOST_NODES and (job.n_requests + 1) * tile.n_cells <= SCRATCH_CELLS
        is_dense = builder.request_rows[request] * _NODE_SPACING >= routing.codes.n_rows
        if has_room and is_dense and not is_small(state, state.requests[request].built):
            job.requests[job.n_requests] = request
            job.n_requests, n_rows = job.n_requests + 1, n_rows + builder.request_rows[request]
    # Every turn ends by merging every node.
    n_workers, least_fine = builder.work_queue.size, least_chunk_costs(builder, tile)[1]
    cost = n_rows * tile.cost / (n_workers * job.n_requests + 1e-9)
    if job.n_requests < 2 or n_rows * _SWEEP_SPACING < routing.codes.n_rows or cost < least_fine / 2:
        return
    most_turns = TASKS_PER_WORKER if n_workers > 1 else 1
    job.n_turns = n_workers * minimum(int(cost / least_fine / 2) + 1, most_turns)
    clear(builder.merges[: job.n_requests * builder.merge_words])
    run_parallel(builder.work_queue, job.turn_address, job, job.n_turns)
    for position in range(job.n_requests):
        builder.request_rows[job.requests[position]] = SUMMED

"""Building a batch's histograms on every thread.

A *chunk* is the work of one task: some of one node's rows, in one tile. A large node has several chunks.
Each merges its sums into the node's histogram, and the last to finish hands that block to the split search.
With many outputs, a node's chunks each take all of its rows and some of the outputs, and need no merge.
The paged back end instead adds one page after another, and finishes the blocks itself.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.backends.cpu.accumulate import Accumulator, sum_rows
from hornbeam.backends.cpu.plan import SCRATCH_CELLS, Plan
from hornbeam.runtime.intrinsics import atomic_add, atomic_read, read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I64, U8, clear, copy, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import WorkQueue, call_task, lock, unlock
from hornbeam.runtime.timer import HISTOGRAMS, MERGING
from hornbeam.runtime.vectors import load, maximum, minimum, splat, store
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.screening import SPARE_PLACES
from hornbeam.tree.state import GrowerState, charge, histogram_of, is_small, sums_of

CHUNK = np.dtype([(name, np.int32) for name in ("request", "tile", "turn", "n_turns", "merge", "place")])
BY_ROWS = -1  # as a chunk's place. One that takes some outputs has a spare place for its estimates
TASKS_PER_WORKER = 8
FEW_WORKERS = 8  # so many share a cache, and it does not matter which of them takes which rows
JOINT_OUTPUTS = 4  # that `build_jointly` takes at a time
SUMMED = -1  # in place of a request's rows, once a sweep has added them
_STRIPES = 8, 62  # the cells are locked in so many parts, at least and at most, so that threads merge at once
_STRIPE_BINS = 16  # fewer take less time to add than to lock
_LOCK_WORDS = 16
_WORKERS_PER_CACHE = 16
_LEAST_CHUNK_COST = (
    20_000.0  # in cell updates; above any small node's cost, as `build_small` takes whole nodes
)
_LEAST_COST_PER_MERGED_CELL = 8.0
_CELL_COST = 8.0  # of storing and screening one, beside joint updates


def merge_words(n_outputs: int) -> int:
    """A merge counts its finished chunks, and has for each output a bit for each stripe that is written."""
    return LANES + -(-n_outputs // LANES) * LANES


def lock_words(n_workers: int) -> int:
    """All merges share a table of locks, which have cache lines to themselves."""
    return max(4 * n_workers, 2 * _STRIPES[0]) * _LOCK_WORDS


class HistogramBuilder(Struct):
    work_queue: WorkQueue
    state: GrowerState
    plan: Plan
    accumulator: Accumulator
    chunks: Annotated[Any, CHUNK]
    unsorted_chunks: Annotated[Any, CHUNK]  # empty if the workers are few
    home_starts: I64  # scratch for sorting them
    merges: I64
    merge_words: int
    locks: I64
    root_sums: I64  # tiles by outputs by (g, h)
    evaluate_address: int
    small_address: int = 0  # of `build_small`, if any group is ever squeezed
    # For `build_jointly`, with vector leaves: which tiles it takes, and each worker's scratch.
    joint_address: int = 0
    joint_tiles: U8 = EMPTY
    joint_scratch: I64 = EMPTY
    request_rows: I64  # how many rows each request's node has here
    is_adding: bool = False  # add to the sums that are there already, and do not search the block


@inline
def least_chunk_costs(job: HistogramBuilder, tile: Any) -> tuple[float, float]:
    """What a chunk must cost to be worth a merge: so that a worker has any, and so that it has several."""
    least = maximum(_LEAST_CHUNK_COST, _LEAST_COST_PER_MERGED_CELL * tile.n_cells)
    # Between workers that share no cache a merge is slower, so many workers get fewer, longer chunks.
    return least, 5 * least * (1 + job.work_queue.size // _WORKERS_PER_CACHE)


@inline
def _home(job: HistogramBuilder, index: int, count: int) -> int:
    """The worker whose shards are in the middle of a chunk's rows. A whole node keeps its place."""
    chunk = job.unsorted_chunks[index]
    turn, n_turns = (int(chunk.turn), int(chunk.n_turns)) if chunk.n_turns > 1 else (index, count)
    return int((turn + 0.5) * job.work_queue.size / n_turns)


@kernel
def _sort_by_home(job: HistogramBuilder, count: int) -> None:
    """Order the chunks by their rows, so that a worker starts near the memory that it touched first."""
    starts = job.home_starts
    copy(job.chunks[:count], job.unsorted_chunks)
    clear(starts)
    for index in range(count):
        starts[_home(job, index, count) + 1] += 1
    for worker in range(1, len(starts)):
        starts[worker] += starts[worker - 1]
    for index in range(count):
        home = _home(job, index, count)
        copy(job.unsorted_chunks[index : index + 1], job.chunks[starts[home] :])
        starts[home] += 1


@kernel
def list_chunks(job: HistogramBuilder) -> int:
    """List the chunks for the grower's requests, and return how many there are."""
    state, tiles, n_workers = job.state, job.plan.tiles, job.work_queue.size
    total_rows, row_cost = 0, 0.0
    for request in range(state.n_requests):
        total_rows += job.request_rows[request]
    for tile in range(len(tiles)):
        row_cost += tiles[tile].cost
    worker_cost = total_rows * row_cost / n_workers

    count = n_merges = n_places = 0
    n_joins = (state.n_outputs + JOINT_OUTPUTS - 1) // JOINT_OUTPUTS
    whole_cost = total_rows * row_cost + _CELL_COST * state.layout.n_cells * state.n_requests
    for tile in range(len(tiles)):
        least, least_fine = least_chunk_costs(job, tiles[tile])
        coarse, fine = maximum(worker_cost / 2, least), maximum(worker_cost / TASKS_PER_WORKER, least_fine)
        most_turns = (
            TASKS_PER_WORKER * n_workers if n_workers > 1 and tiles[tile].n_cells <= SCRATCH_CELLS else 1
        )
        for request in range(state.n_requests):
            cost = job.request_rows[request] * tiles[tile].cost
            # Every chunk costs a merge, so there are more than workers only if they are long.
            n_turns = maximum(minimum(int(cost / coarse), n_workers), int(cost / fine + 1e-9))
            n_turns = minimum(maximum(n_turns, 1), most_turns)
            if n_turns > n_workers:
                n_turns -= n_turns % n_workers
            is_joint = job.joint_address != 0 and job.joint_tiles[tile] != 0
            by_outputs = is_joint and (n_turns == 1 or n_joins >= 2 * minimum(n_turns, n_workers))
            if by_outputs and not is_small(state, state.requests[request].built):
                share = (cost + _CELL_COST * tiles[tile].n_cells) / whole_cost if n_workers > 1 else 0.0
                n_turns = maximum(minimum(int(share * SPARE_PLACES * n_workers), n_joins // 2), 1)
            for turn in range(n_turns):
                chunk = job.chunks[count + turn]
                chunk.request, chunk.tile, chunk.turn = request, tile, turn
                chunk.n_turns, chunk.merge = n_turns, n_merges
                chunk.place = n_workers + n_places + turn if by_outputs else BY_ROWS
            count += n_turns
            n_places += n_turns if by_outputs and n_turns > 1 else 0
            n_merges += n_turns > 1
    clear(job.merges[: n_merges * job.merge_words])
    if n_merges and len(job.unsorted_chunks):
        _sort_by_home(job, count)
    return count


@kernel
def merge_cells(job: HistogramBuilder, own: I64, shared: I64, merge: int, output: int, worker: int) -> None:
    """Add a worker's cells to the node's. Each worker starts at a different stripe."""
    n_workers, n_bins = job.work_queue.size, len(own) // BIN_WORDS
    n_stripes = minimum(maximum(minimum(n_workers, n_bins // _STRIPE_BINS), _STRIPES[0]), _STRIPES[1])
    written, first_lock = merge * job.merge_words + LANES + output, (merge + output) * n_stripes
    for turn in range(n_stripes):
        stripe = (worker * n_stripes // n_workers + turn) % n_stripes
        start, stop = n_bins * stripe // n_stripes * BIN_WORDS, n_bins * (stripe + 1) // n_stripes * BIN_WORDS
        held = (first_lock + stripe) * _LOCK_WORDS % len(job.locks)
        lock(job.work_queue, job.locks, held)
        if job.is_adding or atomic_read(job.merges, written) >> stripe & 1:
            for word in range(start, stop, LANES):
                store(shared, word, load(shared, word, LANES) + load(own, word, LANES))
        else:
            copy(own[start:stop], shared[start:])
            atomic_add(job.merges, written, 1 << stripe)
        unlock(job.locks, held)


@kernel
def _unpack_bundles(plan: Plan, tile: Any, cells: I64) -> None:
    """Recover each bundled feature's cells by summing over the other members, in place."""
    for position in range(tile.first_slot, tile.first_slot + tile.n_slots):
        slot = plan.slots[position]
        if slot.n_members == 1:
            continue
        joint, size = cells[2 * (tile.first_cell + slot.cell) :], 1
        members = plan.members[slot.first_member : slot.first_member + slot.n_members]
        for member in range(len(members)):
            size *= plan.layout.features[members[member]].n_codes
        for member in range(len(members)):
            feature = plan.layout.features[members[member]]
            size //= feature.n_codes
            for code in range(feature.n_codes):
                total = splat(0, 2)
                for rest in range(size):
                    cell = load(joint, BIN_WORDS * (code * size + rest), 2)
                    total += cell
                    if code:  # fold this member away
                        store(joint, BIN_WORDS * rest, load(joint, BIN_WORDS * rest, 2) + cell)
                store(cells, 2 * (feature.first_cell + code * LANES), total)


@inline
def unpack_outputs(job: HistogramBuilder, request: int, block: int, first: int, stop: int) -> None:
    """Make some outputs of a block, which are wholly summed, ready for the grower."""
    state, plan = job.state, job.plan
    node, tile = state.requests[request].built, plan.tiles[block]
    if node == 0:  # every tile writes the same sums
        root_sums = part(job.root_sums, block, 2 * state.n_outputs)
        for word in range(2 * first, 2 * stop):
            sums_of(state, 0)[word], root_sums[word] = root_sums[word], 0
    if tile.stride and not is_small(state, node):
        for output in range(first, stop):
            _unpack_bundles(plan, tile, histogram_of(state, node, output))


@inline
def complete_block(job: HistogramBuilder, request: int, block: int, worker: int, since: int) -> None:
    """Unpack a block that is wholly summed, and have the grower search it."""
    unpack_outputs(job, request, block, 0, job.state.n_outputs)
    charge(job.state, worker, MERGING, since)
    call_task(job.evaluate_address, job.state, request * len(job.plan.tiles) + block, worker)


@task
def finish_block(job: HistogramBuilder, index: int, worker: int) -> None:
    """`index` is `request * n_blocks + block`."""
    request, block = divmod(index, len(job.plan.tiles))
    complete_block(job, request, block, worker, read_clock())


@inline
def chunk_rows(job: HistogramBuilder, chunk: Any) -> tuple[int, int]:
    """Where the chunk starts and stops among its node's rows."""
    n_rows = job.request_rows[chunk.request]
    if chunk.place != BY_ROWS:
        return 0, n_rows
    return n_rows * chunk.turn // chunk.n_turns, n_rows * (chunk.turn + 1) // chunk.n_turns


@inline
def is_last_chunk(job: HistogramBuilder, chunk: Any) -> bool:
    """Count the chunk as finished, and say whether its block is now wholly summed."""
    if job.is_adding:
        return False
    return chunk.n_turns == 1 or atomic_add(job.merges, chunk.merge * job.merge_words, 1) == chunk.n_turns - 1


@inline
def _sum_separately(job: HistogramBuilder, chunk: Any, worker: int) -> None:
    """Add a chunk's rows to its node's histogram, one output after another."""
    accumulator, state, tile, since = job.accumulator, job.state, job.plan.tiles[chunk.tile], read_clock()
    node, is_shared, (start, stop) = (
        state.requests[chunk.request].built,
        chunk.n_turns > 1,
        chunk_rows(job, chunk),
    )
    scratch = part(accumulator.routing.scratch, worker, accumulator.routing.scratch_words)
    root_sums = part(job.root_sums, chunk.tile, 2 * state.n_outputs)
    for output in range(state.n_outputs):
        cells = histogram_of(state, node, output)[2 * tile.first_cell : 2 * (tile.first_cell + tile.n_cells)]
        own = scratch[: len(cells)] if is_shared else cells
        total = sum_rows(
            accumulator, tile, node, output, start, stop, own, is_shared or not job.is_adding, worker
        )
        if node == 0:
            atomic_add(root_sums, 2 * output, total[0])
            atomic_add(root_sums, 2 * output + 1, total[1])
        since = charge(state, worker, HISTOGRAMS, since)
        if is_shared:
            merge_cells(job, own, cells, chunk.merge, output, worker)
            since = charge(state, worker, MERGING, since)


@task
def build_chunk(job: HistogramBuilder, index: int, worker: int) -> None:
    chunk, state = job.chunks[index], job.state
    if job.plan.tiles[chunk.tile].stride and is_small(state, state.requests[chunk.request].built):
        call_task(job.small_address, job, index, worker)
    elif job.joint_address and job.joint_tiles[chunk.tile]:
        call_task(job.joint_address, job, index, worker)
    else:
        if job.request_rows[chunk.request] != SUMMED:
            _sum_separately(job, chunk, worker)
        if is_last_chunk(job, chunk):
            complete_block(job, chunk.request, chunk.tile, worker, read_clock())

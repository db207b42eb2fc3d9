"""Summing some of a node's rows into one tile's cells.

Rows go in blocks. A block's gradients are rounded to fixed point and, if their sums are sure to fit, added
to narrow accumulators, which are emptied into the wide cells before either half can overflow. Any other block
is added to the wide cells directly. The integers are the same either way, so the result is too.
"""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.passes import MOST_PASSES, plan_passes
from hornbeam.backends.cpu.plan import SCRATCH_CELLS
from hornbeam.backends.cpu.routing import Routing, run_of, shard_rows
from hornbeam.backends.cpu.scatter import AHEAD, PASS_WORDS, add_narrow_pass, add_wide_pass
from hornbeam.backends.cpu.tiles import LIST_PADDING, Tiles
from hornbeam.runtime.intrinsics import prefetch
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.lookups import eight_from, gather
from hornbeam.runtime.spans import F32, I64, U32, clear, copy, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import (
    Vector,
    convert,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    sum_lanes,
    unzip_lanes,
    where,
    zip_lanes,
)
from hornbeam.tree.fixed_point import quantize
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.state import GrowerState

_BLOCK = 1024
_BURST = 12  # rows prefetched at a time
_CLOSE_BYTES = 24  # rows this close on average are fetched by the processor itself
_NARROW_LIMIT = 0.999 * 2.0**31  # the margin covers rounding in the float32 sums compared with it

# A worker's buffers, in words.
_PAIRS, _VALUES, _OFFSETS = 0, _BLOCK, 3 * _BLOCK
_ROWS = _OFFSETS + _BLOCK + AHEAD
_PASSES = _ROWS + _BLOCK
_PLANNED = _PASSES + MOST_PASSES * PASS_WORDS  # the tree and tile that the passes are for, and their words
_NARROW = _PLANNED + LANES
BUFFER_WORDS = _NARROW + SCRATCH_CELLS


class Accumulator(Struct):
    """What `sum_rows` reads. A narrow sum is `g << 32 | h` in one int64, and a wide one is two int64."""

    routing: Routing
    tiles: Tiles
    gradients: F32 = EMPTY  # outputs by rows by (g, h)
    gradient_start: int = 0  # the tree's first output
    first_shard: int = 0  # a node's rows are counted from here
    buffers: I64  # `BUFFER_WORDS` for each worker; the narrow accumulators are zero between uses


@kernel
def take_rows(routing: Routing, node: int, shard: int, skip: int, out: U32) -> tuple[int, int]:
    """Fill `out` with the node's rows, from `skip` rows into `shard`. Returns where the next rows start."""
    taken = 0
    while taken < len(out):
        run = run_of(routing, shard, node)
        available = run[1] - run[0] - skip
        if available > 0:
            count = minimum(available, len(out) - taken)
            copy(shard_rows(routing, shard)[run[0] + skip : run[0] + skip + count], out[taken:])
            taken += count
            skip += count
        else:
            shard, skip = shard + 1, -available
    return shard, skip


@inline
def gather_pairs(pairs: I64, rows: U32, out: I64) -> None:
    """Fill `out` with the rows' pairs and then zeros."""
    is_unbroken = rows[len(rows) - 1] - rows[0] == len(rows) - 1
    store(out, len(out) - 8, splat(0, 8))
    for i in range(0, len(rows) - 7, 8):
        store(out, i, load(pairs, rows[i], 8) if is_unbroken else gather(pairs, rows, i, 8))
    for i in range(len(rows) & -8, len(rows)):
        out[i] = pairs[rows[i]]


@inline
def pairs_of(job: Accumulator, output: int) -> I64:
    """Every row's float32 gradient and Hessian, as one word."""
    return part(view(job.gradients, np.int64), job.gradient_start + output, job.routing.codes.n_rows)


@inline
def scales_of(state: GrowerState, output: int) -> Vector:
    scale = state.gradient_scale[output]
    return convert(zip_lanes(splat(scale.per_g, 8), splat(scale.per_h, 8)), np.float32)


@inline
def _rounded(pairs: F32, word: int, scales: Vector) -> Vector:
    """Eight (g, h) pairs, rounded to the tree's fixed-point scale."""
    least = zip_lanes(splat(np.float32(0), 8), splat(np.float32(1), 8))
    return quantize(load(pairs, word, 16), scales, least)


@kernel
def _round_narrow(pairs: F32, scales: Vector, values: I64) -> float:
    """Write `g << 32 | h` for each pair. Returns a bound on either half's sums, infinite if any h < 0."""
    sizes = lowest = splat(np.float32(0), 16)
    for word in range(0, len(pairs), 16):
        rounded = _rounded(pairs, word, scales)
        sizes += abs(rounded)
        lowest = minimum(lowest, rounded)
        both = reinterpret(convert(rounded, np.int32), np.uint64)
        store(values, word >> 1, reinterpret(both << 32 | both >> 32, np.int64))
    g_sizes, h_sizes = unzip_lanes(sizes)
    return maximum(sum_lanes(g_sizes), sum_lanes(where(unzip_lanes(lowest)[1] < 0.0, np.inf, h_sizes)))


@kernel
def round_wide(pairs: F32, scales: Vector, values: I64) -> None:
    for word in range(0, len(pairs), 16):
        store(values, word, convert(_rounded(pairs, word, scales), np.int64))


@inline
def _widened(narrow: Vector) -> Vector:
    return zip_lanes(narrow >> 32, narrow & 0xFFFFFFFF)


@kernel
def _flush(narrow: I64, wide: I64, is_fresh: bool) -> None:
    """Move the narrow sums to the wide cells, which hold nothing yet if they are fresh."""
    for cell in range(0, len(narrow), LANES):
        sums = _widened(load(narrow, cell, LANES))
        store(wide, 2 * cell, sums if is_fresh else sums + load(wide, 2 * cell, BIN_WORDS))
        store(narrow, cell, splat(0, LANES))


@inline
def _passes_for(job: Accumulator, tile: Any, buffers: I64) -> I64:
    """The passes of `scatter.py` for a tile. A worker keeps them until the tree or the tile changes."""
    state, planned = job.routing.state, buffers[_PLANNED:_NARROW]
    if planned[0] != state.n_trees or planned[1] != tile.first_slot:
        is_narrow, room = state.gradient_scale[0].fits_narrow != 0, buffers[_PASSES:_PLANNED]
        planned[0], planned[1] = state.n_trees, tile.first_slot
        planned[2] = plan_passes(job.tiles.plan, state.tree_lanes, tile, is_narrow, room)
    return buffers[_PASSES : _PASSES + planned[2]]


@kernel
def _add_slots(
    job: Accumulator, tile: Any, rows: U32, coming: U32, pairs: I64, cells: I64, buffers: I64
) -> None:
    """Add a block of rows and prefetch the next: below the root, cache misses cost as much as the adding."""
    slot_bytes, stride = job.tiles.slot_bytes[tile.start :], tile.stride
    is_narrow = len(cells) == tile.n_cells
    passes, values = _passes_for(job, tile, buffers), buffers[_VALUES:_OFFSETS]
    offsets = buffers[_OFFSETS : _OFFSETS + len(rows)]
    for i in range(len(rows)):
        offsets[i] = rows[i] * (stride & 0xFF)  # the mask allows a 32-bit multiplication
    buffers[_OFFSETS + len(rows)] = 0  # a pass reads the codes of one row more than it adds
    if len(coming) and (coming[len(coming) - 1] - coming[0]) * stride < _CLOSE_BYTES * len(coming):
        coming = coming[:0]
    n_passes, fetched = len(passes) // PASS_WORDS, 0
    burst_rows = _BURST * n_passes if len(coming) else _BLOCK
    for turn in range(n_passes):
        plan = part(passes, turn, PASS_WORDS)
        for start in range(0, len(offsets), burst_rows):
            burst = offsets[start : minimum(start + burst_rows, len(offsets))]
            stop = (turn * len(offsets) + start + len(burst)) // n_passes
            for i in range(fetched, minimum(stop, len(coming))):
                prefetch(slot_bytes, coming[i] * stride)
                prefetch(pairs, coming[i])
            fetched = stop
            if is_narrow:
                add_narrow_pass(cells, slot_bytes, burst, values[start:], plan)
            else:
                add_wide_pass(cells, slot_bytes, burst, values[2 * start :], plan)


@inline
def add_pair(cells: I64, cell: int, pair: Vector) -> None:
    store(cells, 2 * cell, load(cells, 2 * cell, 2) + pair)


@kernel
def _add_listed(cells: I64, is_narrow: bool, places: U32, owners: U32, values: I64) -> None:
    for start in range(0, len(places) - 7, 8):
        eight = eight_from(places, start)
        if is_narrow:
            for lane in range(8):
                cells[eight[lane]] += values[owners[start + lane]]
        else:
            for lane in range(8):
                add_pair(cells, eight[lane], load(values, 2 * owners[start + lane], 2))
    for i in range(len(places) & -8, len(places)):
        if is_narrow:
            cells[places[i]] += values[owners[i]]
        else:
            add_pair(cells, places[i], load(values, 2 * owners[i], 2))


@kernel
def _add_lists(job: Accumulator, tile: Any, rows: U32, cells: I64, buffers: I64) -> None:
    """Rows' lists are first joined by vector copies: a loop over each would be mispredicted at every end."""
    starts, listed, last = job.tiles.row_starts[tile.start :], job.tiles.listed_cells, len(rows) - 1
    values, scratch = buffers[_VALUES:_OFFSETS], view(buffers[_OFFSETS:_ROWS], np.uint32)
    places, owners, count, is_narrow = scratch[:_BLOCK], scratch[_BLOCK:], 0, len(cells) == tile.n_cells
    for i in range(len(rows)):
        prefetch(starts, rows[minimum(i + 32, last)])
        prefetch(listed, starts[rows[minimum(i + 16, last)]])
        start, stop = starts[rows[i]], starts[rows[i] + 1]
        while True:
            store(places, count, load(listed, start, LIST_PADDING))
            store(owners, count, splat(np.uint32(i), LIST_PADDING))
            count += minimum(stop - start, LIST_PADDING)
            start += LIST_PADDING
            if count > _BLOCK - LIST_PADDING:
                _add_listed(cells, is_narrow, places[:count], owners, values)
                count = 0
            if start >= stop:
                break
    _add_listed(cells, is_narrow, places[:count], owners, values)


@kernel
def _block_total(values: I64, is_narrow: bool) -> Vector:
    total = splat(0, LANES)
    for word in range(0, len(values), LANES):
        total += load(values, word, LANES)
    g, h = unzip_lanes(total)
    if is_narrow:
        return _widened(splat(sum_lanes(total), 1))
    return zip_lanes(splat(sum_lanes(g), 1), splat(sum_lanes(h), 1))


@kernel
def sum_rows(
    job: Accumulator,
    tile: Any,
    node: int,
    output: int,
    start: int,
    stop: int,
    wide: I64,
    is_fresh: bool,
    worker: int,
) -> Vector:
    """Add a range of the node's rows to `wide`, overwriting it if fresh. For the root, return their total."""
    routing, buffers = job.routing, part(job.buffers, worker, BUFFER_WORDS)
    all_pairs, scales = pairs_of(job, output), scales_of(routing.state, output)
    gathered, values = buffers[_PAIRS:_VALUES], buffers[_VALUES:_OFFSETS]
    fits_narrow = routing.state.gradient_scale[output].fits_narrow
    is_worth_flushing = (stop - start) * tile.cost > tile.n_cells
    may_be_narrow = fits_narrow and is_worth_flushing and 0 < tile.n_cells <= SCRATCH_CELLS
    narrow = buffers[_NARROW : _NARROW + tile.n_cells * may_be_narrow]

    total, held = splat(0, 2), 0.0
    row_buffers, turn = view(buffers[_ROWS:_PASSES], np.uint32), 0
    coming = row_buffers[: minimum(_BLOCK, stop - start)]
    shard, skip = take_rows(routing, node, job.first_shard, start, coming)
    while len(coming):
        rows, start, turn = coming, start + len(coming), 1 - turn
        coming = part(row_buffers, turn, _BLOCK)[: minimum(_BLOCK, stop - start)]
        shard, skip = take_rows(routing, node, shard, skip, coming)
        padded = (len(rows) + 7) & -8
        gather_pairs(all_pairs, rows, gathered[:padded])
        pairs = view(gathered[:padded], np.float32)

        size = _round_narrow(pairs, scales, values) if may_be_narrow else np.inf
        is_narrow = size < _NARROW_LIMIT
        if is_narrow:
            if held + size >= _NARROW_LIMIT:
                _flush(narrow, wide, is_fresh)
                held, is_fresh = 0.0, False
            held += size + 1
        else:
            round_wide(pairs, scales, values)
            if is_fresh:
                clear(wide)
                is_fresh = False
        if node == 0:
            total += _block_total(values[: padded if is_narrow else 2 * padded], is_narrow)
        if tile.stride:
            next_rows, next_pairs = coming, all_pairs
            if len(coming) == 0 and output + 1 < routing.state.n_outputs:  # these rows come again
                next_rows, next_pairs = rows, pairs_of(job, output + 1)
            _add_slots(job, tile, rows, next_rows, next_pairs, narrow if is_narrow else wide, buffers)
        else:
            _add_lists(job, tile, rows, narrow if is_narrow else wide, buffers)
    if held:
        _flush(narrow, wide, is_fresh)
    elif is_fresh:
        clear(wide)
    return total

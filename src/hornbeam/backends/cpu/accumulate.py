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
from hornbeam.runtime.spans import CACHE_LINE, F32, I64, U32, clear, copy, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import (
    Vector,
    convert,
    load,
    max_lane,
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
_NARROW_LIMIT = 0.999 * 2.0**31  # the margin covers rounding in the float32 sums compared with it

# A worker's buffers, in words.
_VALUES, _OFFSETS = 0, 2 * _BLOCK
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
def prefetch_slots(tiles: Tiles, tile: Any, rows: U32) -> None:
    slot_bytes, stride = tiles.slot_bytes[tile.start :], tile.stride
    for i in range(len(rows)):
        prefetch(slot_bytes, rows[i] * stride)


@inline
def pairs_of(job: Accumulator, output: int) -> I64:
    """Every row's float32 gradient and Hessian, as one word."""
    return part(view(job.gradients, np.int64), job.gradient_start + output, job.routing.codes.n_rows)


@inline
def scales_of(state: GrowerState, output: int) -> Vector:
    scale = state.gradient_scale[output]
    return convert(zip_lanes(splat(scale.per_g, 8), splat(scale.per_h, 8)), np.float32)


@inline
def _rounded(pairs: Vector, scales: Vector) -> Vector:
    """Eight (g, h) pairs, rounded to the tree's fixed-point scale."""
    least = zip_lanes(splat(np.float32(0), 8), splat(np.float32(1), 8))
    return quantize(reinterpret(pairs, np.float32), scales, least)


@inline
def _swap_halves(vector: Vector) -> Vector:
    words = reinterpret(vector, np.uint64)
    return reinterpret(words << 32 | words >> 32, np.int64)


@inline
def _last_pairs(pairs: I64, rows: U32, scratch: I64) -> Vector:
    """The pairs of the rows that are left over from whole eights, and then zeros."""
    store(scratch, 0, splat(0, 8))
    for i in range(len(rows) & 7):
        scratch[i] = pairs[rows[(len(rows) & -8) + i]]
    return load(scratch, 0, 8)


@inline
def _store_narrow(eight: Vector, scales: Vector, values: I64, start: int, seen: Any) -> Any:
    rounded = _rounded(eight, scales)
    store(values, start, _swap_halves(convert(rounded, np.int32)))
    return seen[0] + abs(rounded), minimum(seen[1], rounded)


@kernel
def _round_narrow(pairs: I64, rows: U32, scales: Vector, values: I64) -> float:
    """Write `g << 32 | h` for each row. Returns a bound on either half's sums, infinite if any h < 0."""
    seen, n_whole = (splat(np.float32(0), 16), splat(np.float32(0), 16)), len(rows) & -8
    if rows[len(rows) - 1] - rows[0] == len(rows) - 1:
        unbroken = pairs[rows[0] :]
        for i in range(0, n_whole, 8):
            seen = _store_narrow(load(unbroken, i, 8), scales, values, i, seen)
    else:
        for i in range(0, n_whole, 8):
            seen = _store_narrow(gather(pairs, rows, i, 8), scales, values, i, seen)
    sizes, lowest = _store_narrow(_last_pairs(pairs, rows, values[n_whole:]), scales, values, n_whole, seen)
    g_sizes, h_sizes = unzip_lanes(sizes)
    return maximum(sum_lanes(g_sizes), sum_lanes(where(unzip_lanes(lowest)[1] < 0.0, np.inf, h_sizes)))


@kernel
def round_wide(pairs: I64, rows: U32, scales: Vector, values: I64) -> None:
    """Write (g, h) for each row, and then zeros up to a whole eight."""
    for i in range(0, len(rows), 8):
        eight = gather(pairs, rows, i, 8) if i + 8 <= len(rows) else _last_pairs(pairs, rows, values[2 * i :])
        store(values, 2 * i, convert(_rounded(eight, scales), np.int64))


@inline
def _widened(narrow: Vector) -> Vector:
    return convert(reinterpret(_swap_halves(narrow), np.int32), np.int64)


@kernel
def _flush(narrow: I64, wide: I64, is_fresh: bool) -> None:
    """Move the narrow sums to the wide cells, which hold nothing yet if they are fresh."""
    for cell in range(0, len(narrow), LANES):
        sums = _widened(load(narrow, cell, LANES))
        store(wide, 2 * cell, sums if is_fresh else sums + load(wide, 2 * cell, BIN_WORDS))
        store(narrow, cell, splat(0, LANES))


@kernel
def _largest_half(narrow: I64) -> int:
    """The largest magnitude that any narrow sum has reached."""
    halves, largest = view(narrow, np.int32), splat(np.int32(0), 16)
    for half in range(0, len(halves), 16):
        largest = maximum(largest, abs(load(halves, half, 16)))
    return max_lane(largest)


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
    n_passes, fetched, step = len(passes) // PASS_WORDS, 0, 1
    if len(coming):  # where rows are close, one in `step` is enough to fetch every cache line
        spanned_bytes = (coming[len(coming) - 1] - coming[0] + 1) * maximum(stride, 8)
        step = maximum(CACHE_LINE * len(coming) // spanned_bytes, 1)
    burst_rows = _BURST * step * n_passes if len(coming) else _BLOCK
    for turn in range(n_passes):
        plan = part(passes, turn, PASS_WORDS)
        for start in range(0, len(offsets), burst_rows):
            burst = offsets[start : minimum(start + burst_rows, len(offsets))]
            stop = minimum(fetched + _BURST * step, len(coming))
            while fetched < stop:
                prefetch(slot_bytes, coming[fetched] * stride)
                prefetch(pairs, coming[fetched])
                fetched += step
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
    values = buffers[_VALUES:_OFFSETS]
    fits_narrow = routing.state.gradient_scale[output].fits_narrow
    is_worth_flushing = (stop - start) * tile.cost > tile.n_cells
    may_be_narrow = fits_narrow and is_worth_flushing and 0 < tile.n_cells <= SCRATCH_CELLS
    narrow = buffers[_NARROW : _NARROW + tile.n_cells * may_be_narrow]

    total, is_spread = splat(0, 2), True
    held = last_seen = 0.0  # a bound on the narrow sums, and what it was when they were last looked at
    row_buffers, turn = view(buffers[_ROWS:_PASSES], np.uint32), 0
    coming = row_buffers[: minimum(_BLOCK, stop - start)]
    shard, skip = take_rows(routing, node, job.first_shard, start, coming)
    if node and output == 0 and tile.stride:  # each later block is fetched during the one before it
        prefetch_slots(job.tiles, tile, coming)
    while len(coming):
        rows, start, turn = coming, start + len(coming), 1 - turn
        coming = part(row_buffers, turn, _BLOCK)[: minimum(_BLOCK, stop - start)]
        shard, skip = take_rows(routing, node, shard, skip, coming)
        padded = (len(rows) + 7) & -8
        size = _round_narrow(all_pairs, rows, scales, values) if may_be_narrow else np.inf
        is_narrow = size < _NARROW_LIMIT
        if is_narrow:
            # Rows usually spread over many cells, and looking at those is quicker than emptying them.
            if held + size >= _NARROW_LIMIT and is_spread:
                was_held, held = held, _largest_half(narrow) + 1.0
                is_spread = held - last_seen < (was_held - last_seen) / 2
                last_seen = held
            if held + size >= _NARROW_LIMIT:
                _flush(narrow, wide, is_fresh)
                held, last_seen, is_fresh = 0.0, 0.0, False
            held += size + 1
        else:
            round_wide(all_pairs, rows, scales, values)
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

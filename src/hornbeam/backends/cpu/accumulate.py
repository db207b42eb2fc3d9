"""Summing some of a node's rows into one tile's cells.

Rows go in blocks. A block's gradients are rounded to fixed point and, if their sums are sure to fit, added
to narrow accumulators, which are emptied into the wide cells before either half can overflow. Any other block
is added to the wide cells directly. The integers are the same either way, so the result is too.
"""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.passes import MOST_PASSES, plan_passes, plan_rounding_pass
from hornbeam.backends.cpu.plan import SCRATCH_CELLS
from hornbeam.backends.cpu.routing import Routing, count_up, run_of, shard_rows
from hornbeam.backends.cpu.scatter import (
    AHEAD,
    COUNT,
    PASS_WORDS,
    add_narrow_pass,
    add_wide_pass,
    round_and_add,
)
from hornbeam.backends.cpu.tiles import LIST_PADDING, Tiles
from hornbeam.runtime.intrinsics import prefetch
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.lookups import REGISTER_BYTES, eight_from, gather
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
    rint,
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
NARROW_LIMIT = 0.999 * 2.0**31  # the margin covers rounding in the float32 sums compared with it
_CACHED_BYTES = 1 << 18  # of slots, which then need no prefetching
_SHARDS_AHEAD = 4
_FAR_AHEAD = 64  # rows prefetched, by a pass that rounds

# What is known of a tile's narrow sums: a bound on them, what that was when they were last looked at, and
# whether looking has paid; the rise in the bound for each row of late; and whether the wide cells are unset.
NARROW_STATE = np.dtype(
    [
        ("held", np.float64),
        ("last_seen", np.float64),
        ("is_spread", np.int64),
        ("row_size", np.float64),
        ("is_fresh", np.int64),
    ]
)

# A worker's buffers, in words.
_VALUES, _OFFSETS = 0, 2 * _BLOCK
_ROWS = _OFFSETS + _BLOCK + AHEAD
_STATE = _ROWS + _BLOCK + _FAR_AHEAD
_ROUNDING_PASS = _STATE + LANES
_PASSES = _ROUNDING_PASS + 2 * LANES
_PLANNED = _PASSES + MOST_PASSES * PASS_WORDS  # the tree and tile that the passes are for, and their words
NARROW = _PLANNED + LANES
BUFFER_WORDS = NARROW + SCRATCH_CELLS


class Accumulator(Struct):
    """What `sum_rows` reads. A narrow sum is `g << 32 | h` in one int64, and a wide one is two int64."""

    routing: Routing
    tiles: Tiles
    gradients: F32 = EMPTY  # outputs by rows by (g, h)
    gradient_start: int = 0  # the tree's first output
    first_shard: int = 0  # a node's rows are counted from here
    buffers: I64  # `BUFFER_WORDS` for each worker; the narrow accumulators are zero between uses


@inline
def _prefetch_runs(routing: Routing, node: int, shard: int, with_rows: bool) -> None:
    """A small node has a row or two in each of many shards, which other threads have just written."""
    prefetch(routing.runs, 2 * ((shard + 3 * _SHARDS_AHEAD) * len(routing.state.nodes) + node))
    later = shard + _SHARDS_AHEAD
    if with_rows and later < len(routing.shard_starts) - 1:
        prefetch(routing.rows, routing.shard_starts[later] + run_of(routing, later, node)[0])


@kernel
def take_rows(routing: Routing, node: int, shard: int, skip: int, out: U32) -> tuple[int, int]:
    """Fill `out` with the node's rows, from `skip` rows into `shard`. Returns where the next rows start."""
    taken = 0
    while taken < len(out):
        run = run_of(routing, shard, node)
        available = run[1] - run[0] - skip
        if available > 0:
            count = minimum(available, len(out) - taken)
            if node == 0 and run[1] == len(shard_rows(routing, shard)):  # every row, so none need be read
                count_up(routing.shard_starts[shard] + skip, out[taken : taken + count])
            else:
                copy(shard_rows(routing, shard)[run[0] + skip : run[0] + skip + count], out[taken:])
            taken += count
            skip += count
        else:
            shard, skip = shard + 1, -available
            _prefetch_runs(routing, node, shard, skip == 0)
    return shard, skip


@inline
def _are_cached(tiles: Tiles) -> bool:
    return len(tiles.slot_bytes) <= _CACHED_BYTES


@inline
def prefetch_slots(tiles: Tiles, tile: Any, rows: U32) -> None:
    slot_bytes, stride = tiles.slot_bytes[tile.start :], tile.stride
    for i in range(0 if _are_cached(tiles) else len(rows)):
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
def round_narrow(pairs: I64, rows: U32, scales: Vector, values: I64) -> float:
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


@inline
def _as_int64(whole: Vector) -> Vector:
    """Whole float32 numbers of at most `2**61`. Only AVX-512 converts a vector of them in one step."""
    if REGISTER_BYTES == 64:
        return convert(whole, np.int64)
    high = rint(whole * 2.0**-31)
    low = convert(whole - high * 2.0**31, np.int32)
    return (convert(convert(high, np.int32), np.int64) << 31) + convert(low, np.int64)


@kernel
def round_wide(pairs: I64, rows: U32, scales: Vector, values: I64) -> None:
    """Write (g, h) for each row, and then zeros up to a whole eight."""
    for i in range(0, len(rows), 8):
        eight = gather(pairs, rows, i, 8) if i + 8 <= len(rows) else _last_pairs(pairs, rows, values[2 * i :])
        store(values, 2 * i, _as_int64(_rounded(eight, scales)))


@inline
def widened(narrow: Vector) -> Vector:
    return convert(reinterpret(_swap_halves(narrow), np.int32), np.int64)


@kernel
def _flush(narrow: I64, wide: I64, is_fresh: bool) -> None:
    """Move the narrow sums to the wide cells, which hold nothing yet if they are fresh."""
    for cell in range(0, len(narrow), LANES):
        sums = widened(load(narrow, cell, LANES))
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
def begin_sums(sums: Any, is_fresh: bool) -> None:
    sums.held = sums.last_seen = sums.row_size = 0.0
    sums.is_spread, sums.is_fresh = True, is_fresh


@inline
def _make_room(sums: Any, size: float, narrow: I64, wide: I64) -> None:
    """See that the narrow sums can grow by `size`."""
    # Rows usually spread over many cells, and looking at those is quicker than emptying them.
    if sums.held + size >= NARROW_LIMIT and sums.is_spread:
        was_held, sums.held = sums.held, _largest_half(narrow) + 1.0
        sums.is_spread = sums.held - sums.last_seen < (was_held - sums.last_seen) / 2
        sums.last_seen = sums.held
    if sums.held + size >= NARROW_LIMIT:
        _flush(narrow, wide, sums.is_fresh != 0)
        sums.held, sums.last_seen, sums.is_fresh = 0.0, 0.0, False


@inline
def _set_wide(sums: Any, wide: I64) -> None:
    if sums.is_fresh:
        clear(wide)
        sums.is_fresh = False


@inline
def finish_sums(sums: Any, narrow: I64, wide: I64) -> None:
    """Leave all of the sums in the wide cells."""
    if sums.held:
        _flush(narrow, wide, sums.is_fresh != 0)
    else:
        _set_wide(sums, wide)


@inline
def _plan_tile(job: Accumulator, tile: Any, buffers: I64) -> None:
    """Plan the passes of `scatter.py` for a tile. A worker keeps them until the tree or the tile changes."""
    state, plan, planned = job.routing.state, job.tiles.plan, buffers[_PLANNED:NARROW]
    if planned[0] != state.n_trees or planned[1] != tile.first_slot:
        is_narrow, room = state.gradient_scale[0].fits_narrow != 0, buffers[_PASSES:_PLANNED]
        planned[0], planned[1] = state.n_trees, tile.first_slot
        planned[2] = plan_passes(plan, state.tree_lanes, tile, is_narrow, room)
        plan_rounding_pass(plan, state.tree_lanes, tile, buffers[_ROUNDING_PASS:_PASSES])


@kernel
def _add_slots(
    job: Accumulator, tile: Any, rows: U32, coming: U32, pairs: I64, cells: I64, buffers: I64
) -> None:
    """Add a block of rows and prefetch the next: below the root, cache misses cost as much as the adding."""
    slot_bytes, stride = job.tiles.slot_bytes[tile.start :], tile.stride
    is_narrow = len(cells) == tile.n_cells
    passes, values = buffers[_PASSES : _PASSES + buffers[_PLANNED + 2]], buffers[_VALUES:_OFFSETS]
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
def block_total(values: I64, is_narrow: bool) -> Vector:
    total = splat(0, LANES)
    for word in range(0, len(values), LANES):
        total += load(values, word, LANES)
    g, h = unzip_lanes(total)
    if is_narrow:
        return widened(splat(sum_lanes(total), 1))
    return zip_lanes(splat(sum_lanes(g), 1), splat(sum_lanes(h), 1))


@kernel
def can_round_in_pass(job: Accumulator, tile: Any, output: int, worker: int) -> bool:
    """Plan the worker's passes for a tile of slots, and say whether `add_rounding` may be used."""
    buffers, scale = part(job.buffers, worker, BUFFER_WORDS), job.routing.state.gradient_scale[output]
    _plan_tile(job, tile, buffers)
    fits_int32 = maximum(scale.largest_g * scale.per_g, scale.largest_h * scale.per_h) < NARROW_LIMIT
    return scale.fits_narrow != 0 and fits_int32 and buffers[_ROUNDING_PASS + COUNT] > 0


@kernel
def add_rounding(
    job: Accumulator,
    tile: Any,
    output: int,
    rows: U32,
    coming: U32,
    narrow: I64,
    wide: I64,
    sums: Any,
    buffers: I64,
) -> Vector:
    """Add rows by `round_and_add`, or to the wide cells from where that stops. Returns their total."""
    slot_bytes, pairs = job.tiles.slot_bytes[tile.start :], pairs_of(job, output)
    scales, total = scales_of(job.routing.state, output), splat(0, 2)
    for start in range(0, len(rows), _BLOCK):
        block, plan = rows[start : minimum(start + _BLOCK, len(rows))], buffers[_ROUNDING_PASS:]
        _make_room(sums, minimum(1.25 * sums.row_size * len(block), NARROW_LIMIT / 2), narrow, wide)
        n_added, bound, added = round_and_add(
            narrow, slot_bytes, block, coming[start:], pairs, plan, tile.stride, scales, int(sums.held)
        )
        sums.row_size, sums.held = (bound - sums.held) / (n_added + 1), bound
        total += widened(splat(added, 1))
        if n_added < len(block):
            rest, values = block[n_added:], buffers[_VALUES:_OFFSETS]
            round_wide(pairs, rest, scales, values)
            _set_wide(sums, wide)
            _add_slots(job, tile, rest, rest[:0], pairs, wide, buffers)
            total += block_total(values[: 2 * ((len(rest) + 7) & -8)], False)
    return total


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
    narrow, sums = (
        buffers[NARROW : NARROW + tile.n_cells * may_be_narrow],
        view(buffers[_STATE:], NARROW_STATE)[0],
    )
    pass_rounds = tile.stride > 0 and can_round_in_pass(job, tile, output, worker) and may_be_narrow
    begin_sums(sums, is_fresh)

    total, turn, row_buffers = splat(0, 2), 0, view(buffers[_ROWS:_STATE], np.uint32)
    coming = row_buffers[: minimum(_BLOCK, stop - start)]
    shard, skip = take_rows(routing, node, job.first_shard, start, coming)
    if node and output == 0 and tile.stride:  # each later block is fetched during the one before it
        prefetch_slots(job.tiles, tile, coming[: minimum(_FAR_AHEAD, len(coming))] if pass_rounds else coming)
    while len(coming):
        rows, with_room = coming, part(row_buffers, turn, _BLOCK + _FAR_AHEAD)
        start, turn = start + len(rows), 1 - turn
        coming = part(row_buffers, turn, _BLOCK + _FAR_AHEAD)[: minimum(_BLOCK, stop - start)]
        shard, skip = take_rows(routing, node, shard, skip, coming)
        if pass_rounds:
            copy(coming[: minimum(_FAR_AHEAD, len(coming))], with_room[len(rows) :])
            total += add_rounding(
                job, tile, output, rows, with_room[_FAR_AHEAD:], narrow, wide, sums, buffers
            )
            continue
        padded = (len(rows) + 7) & -8
        size = round_narrow(all_pairs, rows, scales, values) if may_be_narrow else np.inf
        is_narrow = size < NARROW_LIMIT
        if is_narrow:
            _make_room(sums, size, narrow, wide)
            sums.held += size + 1
        else:
            round_wide(all_pairs, rows, scales, values)
            _set_wide(sums, wide)
        if node == 0:
            total += block_total(values[: padded if is_narrow else 2 * padded], is_narrow)
        if tile.stride:
            next_rows, next_pairs = coming[:0] if _are_cached(job.tiles) else coming, all_pairs
            if len(coming) == 0 and output + 1 < routing.state.n_outputs:  # these rows come again
                next_rows, next_pairs = rows, pairs_of(job, output + 1)
            _add_slots(job, tile, rows, next_rows, next_pairs, narrow if is_narrow else wide, buffers)
        else:
            _add_lists(job, tile, rows, narrow if is_narrow else wide, buffers)
    finish_sums(sums, narrow, wide)
    return total

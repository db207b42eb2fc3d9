"""Summing several outputs of a vector leaf with each cell update.

A processor makes about one scattered store a cycle, whether of one word or of four. So a *joint* cell has
four words: the narrow sums of four outputs, or the wide sums of two. Four slots' joint cells fill the
first-level cache. They take a block of rows, and are then moved to the outputs' own cells.
"""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.accumulate import (
    NARROW_LIMIT,
    block_total,
    pairs_of,
    round_narrow,
    round_wide,
    scales_of,
    take_rows,
    widened,
)
from hornbeam.backends.cpu.histograms import (
    BY_ROWS,
    JOINT_OUTPUTS,
    HistogramBuilder,
    chunk_rows,
    complete_block,
    is_last_chunk,
    merge_cells,
    unpack_outputs,
)
from hornbeam.backends.cpu.passes import needed_lanes
from hornbeam.backends.cpu.plan import TILE_CELLS, Plan
from hornbeam.runtime.intrinsics import atomic_add, bit_length, prefetch, read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I64, U8, U32, clear, part, view
from hornbeam.runtime.threads import call_task
from hornbeam.runtime.timer import HISTOGRAMS, MERGING, SPLIT_SEARCH
from hornbeam.runtime.vectors import Vector, load, max_lane, minimum, splat, store, unzip_lanes, zip_lanes
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.screening import begin_screening, collect_estimates, mark_screened, screen_outputs
from hornbeam.tree.state import GrowerState, charge, histogram_of, histograms_from

_WORDS, _SLOTS = JOINT_OUTPUTS, 4  # of a joint cell, and of a pass
_BIN_WORDS, _PASS_WORDS = _WORDS * _SLOTS, 2 * _SLOTS  # of a pass's bin: joint, and in one output
_BLOCK, _PIECE = 4096, 256  # the most rows that are added at a time, and that are rounded
LEAST_OUTPUTS = 3

# A worker's scratch, in words. The joint cells are zero between uses.
_VALUES = 256 * _BIN_WORDS
_ROUNDED = _VALUES + _WORDS * (_BLOCK + LANES)
_ROUNDED_WORDS = 2 * (_PIECE + LANES)  # for each output
_CODES = _ROUNDED + _WORDS * _ROUNDED_WORDS
_ROWS = _CODES + _BLOCK // 2 + LANES
_SIZES = _ROWS + _BLOCK
_TOTALS = _SIZES + LANES
_OWN = _TOTALS + LANES
JOINT_WORDS = _OWN + _WORDS * 2 * TILE_CELLS


def joint_tiles(plan: Plan) -> U8:
    """A flag for each tile whose slots are all single bytes. Its widest come first."""
    tiles, flags = plan.tiles, np.zeros(len(plan.tiles), np.uint8)
    has_slots = (tiles["stride"] > 0) & (tiles["n_slots"] > 0)
    flags[has_slots] = plan.slots["width"][tiles["first_slot"][has_slots]] == 1
    return flags


@inline
def _are_narrow(state: GrowerState, first: int, stop: int) -> bool:
    """Whether these outputs should have one word each. Two are added as quickly with two."""
    are_narrow = stop - first > 2
    for output in range(first, stop):
        are_narrow &= state.gradient_scale[output].fits_narrow != 0
    return are_narrow


@kernel
def _round_piece(job: HistogramBuilder, outputs: Any, is_narrow: bool, rows: U32, scratch: I64) -> Vector:
    """Round each output into its own buffer. Returns the bounds on their narrow sums."""
    sizes, first = view(scratch[_SIZES:], np.float64), outputs[0]
    store(sizes, 0, splat(0.0, _WORDS))
    for turn in range(outputs[1] - first):
        pairs, scales = pairs_of(job.accumulator, first + turn), scales_of(job.state, first + turn)
        if is_narrow:
            sizes[turn] = (
                round_narrow(pairs, rows, scales, part(scratch[_ROUNDED:], turn, _ROUNDED_WORDS)) + 1
            )
        else:
            round_wide(pairs, rows, scales, part(scratch[_ROUNDED:], turn, _ROUNDED_WORDS))
    return load(sizes, 0, _WORDS)


@inline
def _join(rounded: I64, is_narrow: bool, values: I64) -> None:
    """Put the outputs' values side by side, row by row."""
    if is_narrow:
        for i in range((len(values) >> 2) // _WORDS):
            even = zip_lanes(load(rounded, 4 * i, 4), load(rounded, 4 * i + 2 * _ROUNDED_WORDS, 4))
            odd = zip_lanes(
                load(rounded, 4 * i + _ROUNDED_WORDS, 4), load(rounded, 4 * i + 3 * _ROUNDED_WORDS, 4)
            )
            store(values, 4 * _WORDS * i, zip_lanes(even, odd))
    else:
        for i in range(len(values) >> 2):
            store(values, _WORDS * i, load(rounded, 2 * i, 2))
            store(values, _WORDS * i + 2, load(rounded, 2 * i + _ROUNDED_WORDS, 2))


@inline
def _fetch_codes(slot_bytes: U8, stride: int, rows: U32, codes: U32) -> None:
    """Four slots of each row."""
    for i in range(len(rows)):
        codes[i] = view(slot_bytes[rows[i] * stride :], np.uint32)[0]


@inline
def _add_slots(
    joint: I64, n_slots: int, codes: U32, values: I64, coming: U32, pairs: I64, others: I64
) -> None:
    """Add rows to up to four slots, and prefetch two outputs' gradients for the `coming` rows."""
    following = codes[0]
    for i in range(len(codes) - 1):
        four_codes, following, value = following, codes[i + 1], load(values, _WORDS * i, _WORDS)
        prefetch(pairs, coming[i])
        prefetch(others, coming[i])
        for slot in range(n_slots):
            word = (four_codes >> 8 * slot & 255) * _BIN_WORDS + slot * _WORDS
            store(joint, word, load(joint, word, _WORDS) + value)


@inline
def _add_to(cells: I64, word: int, sums: Vector, is_fresh: bool) -> None:
    store(cells, word, sums if is_fresh else sums + load(cells, word, _PASS_WORDS))


@kernel
def _flush(joint: I64, is_narrow: bool, n_outputs: int, cells: I64, spacing: int, is_fresh: bool) -> None:
    """Move the joint cells to four lanes of each output's cells, which start `spacing` words apart."""
    for code in range(len(joint) // _BIN_WORDS):
        even, odd = unzip_lanes(load(joint, code * _BIN_WORDS, _BIN_WORDS))
        store(joint, code * _BIN_WORDS, splat(0, _BIN_WORDS))
        (first, third), (second, fourth), word = unzip_lanes(even), unzip_lanes(odd), code * BIN_WORDS
        if is_narrow:
            _add_to(cells, word, widened(first), is_fresh)
            _add_to(cells, word + spacing, widened(second), is_fresh)
            if n_outputs > 2:
                _add_to(cells, word + 2 * spacing, widened(third), is_fresh)
            if n_outputs > 3:
                _add_to(cells, word + 3 * spacing, widened(fourth), is_fresh)
        else:
            _add_to(cells, word, zip_lanes(first, second), is_fresh)
            if n_outputs > 1:
                _add_to(cells, word + spacing, zip_lanes(third, fourth), is_fresh)


@kernel
def _add_block(
    job: HistogramBuilder,
    tile: Any,
    outputs: Any,
    is_narrow: bool,
    rows: U32,
    coming: Any,
    target: Any,
    scratch: I64,
) -> None:
    """Add rows whose values have been joined. Lanes that the tree does not need may be left unset.

    `coming` is the rows and the first output to prefetch. `target` is the cells, their spacing from one
    output to the next, and whether they are fresh.
    """
    plan, tiles, last_output, n_passes = job.plan, job.accumulator.tiles, job.state.n_outputs - 1, 0
    codes = view(scratch[_CODES:], np.uint32)[: len(rows) + 1]
    for index in range(tile.first_pack, tile.first_pack + tile.n_packs):
        pack = plan.packs[index]
        for lane in range(0, pack.n_slots, _SLOTS):
            n_slots = bit_length(needed_lanes(plan, job.state.tree_lanes, pack) >> lane & (1 << _SLOTS) - 1)
            if n_slots == 0:
                continue
            slot, fetched = plan.slots[pack.first_slot + lane], coming[1] + 2 * (n_passes & is_narrow)
            pairs = pairs_of(job.accumulator, minimum(fetched, last_output))
            others = pairs_of(job.accumulator, minimum(fetched + 1, last_output))
            _fetch_codes(tiles.slot_bytes[tile.start + slot.offset :], tile.stride, rows, codes)
            joint, values = scratch[: pack.n_bins * _BIN_WORDS], scratch[_VALUES:_ROUNDED]
            if n_slots == _SLOTS:  # a constant, so that the loop is unrolled
                _add_slots(joint, _SLOTS, codes, values, coming[0], pairs, others)
            else:
                _add_slots(joint, n_slots, codes, values, coming[0], pairs, others)
            _flush(
                joint, is_narrow, outputs[1] - outputs[0], target[0][2 * slot.cell :], target[1], target[2]
            )
            n_passes += 1


@kernel
def _round_block(
    job: HistogramBuilder, node: int, outputs: Any, is_narrow: bool, rows: U32, scratch: I64
) -> int:
    """Round and join as many of the rows as the joint cells can hold, and return how many that is."""
    held, start = splat(0.0, _WORDS), 0
    while start < len(rows):
        piece = rows[start : minimum(start + _PIECE, len(rows))]
        sizes = _round_piece(job, outputs, is_narrow, piece, scratch)
        if max_lane(held + sizes) >= NARROW_LIMIT:
            return start
        held, padded = held + sizes, (len(piece) + 7) & -8
        _join(scratch[_ROUNDED:_CODES], is_narrow, scratch[_VALUES + _WORDS * start :][: _WORDS * padded])
        for turn in range(outputs[1] - outputs[0] if node == 0 else 0):
            rounded = part(scratch[_ROUNDED:], turn, _ROUNDED_WORDS)[: padded if is_narrow else 2 * padded]
            word = _TOTALS + 2 * ((outputs[0] + turn) % _WORDS)
            total = load(scratch, word, 2) + block_total(rounded, is_narrow)
            store(scratch, word, total)
        start += len(piece)
    return start


@inline
def _add_rows(
    job: HistogramBuilder,
    tile: Any,
    node: int,
    outputs: Any,
    rows: U32,
    coming: Any,
    target: Any,
    scratch: I64,
) -> int:
    """Add some of the rows for up to four outputs, and return how many. If need be, that takes two turns."""
    first, stop = outputs
    count = (
        _round_block(job, node, outputs, True, rows, scratch) if _are_narrow(job.state, first, stop) else 0
    )
    if count:
        _add_block(job, tile, outputs, True, rows[:count], coming, target, scratch)
        return count
    for skipped in range(0, stop - first, 2):
        two = first + skipped, minimum(first + skipped + 2, stop)
        _round_block(job, node, two, False, rows, scratch)
        own_target = target[0][skipped * target[1] :], target[1], target[2]
        _add_block(job, tile, two, False, rows, (coming[0], coming[1] + skipped), own_target, scratch)
    return len(rows)


@inline
def _sum_outputs(
    job: HistogramBuilder, chunk: Any, outputs: Any, cells: I64, spacing: int, is_fresh: bool, scratch: I64
) -> None:
    routing, tile = job.accumulator.routing, job.plan.tiles[chunk.tile]
    node, (start, stop) = job.state.requests[chunk.request].built, chunk_rows(job, chunk)
    row_buffers, turn = view(scratch[_ROWS:_SIZES], np.uint32), 0
    rows = row_buffers[: minimum(_BLOCK, stop - start)]
    shard, skip = take_rows(routing, node, job.accumulator.first_shard, start, rows)
    while True:
        start, turn = start + len(rows), 1 - turn
        later = part(row_buffers, turn, _BLOCK)[: minimum(_BLOCK, stop - start)]
        shard, skip = take_rows(routing, node, shard, skip, later)
        # After the last block come the next outputs.
        fetched, output = (part(row_buffers, turn, _BLOCK), outputs[0]) if len(later) else (rows, outputs[1])
        n_added = 0
        while n_added < len(rows) or is_fresh:
            coming, target = (fetched[n_added:], output), (cells, spacing, is_fresh)
            n_added += _add_rows(job, tile, node, outputs, rows[n_added:], coming, target, scratch)
            is_fresh = False
        if len(later) == 0:
            return
        rows = later


@inline
def _add_to_histogram(job: HistogramBuilder, chunk: Any, first: int, stop: int, worker: int) -> None:
    state, scratch, since = job.state, part(job.joint_scratch, worker, JOINT_WORDS), read_clock()
    tile, node = job.plan.tiles[chunk.tile], state.requests[chunk.request].built
    is_shared = chunk.n_turns > 1 and chunk.place == BY_ROWS
    cells = scratch[_OWN:] if is_shared else histograms_from(state, node, first)[2 * tile.first_cell :]
    spacing = 2 * (tile.n_cells if is_shared else state.layout.n_cells)
    clear(scratch[_TOTALS:_OWN])
    _sum_outputs(job, chunk, (first, stop), cells, spacing, is_shared or not job.is_adding, scratch)
    for word in range(2 * (stop - first) if node == 0 else 0):
        atomic_add(job.root_sums, 2 * (chunk.tile * state.n_outputs + first) + word, scratch[_TOTALS + word])
    since = charge(state, worker, HISTOGRAMS, since)
    for output in range(first, stop if is_shared else first):
        shared = histogram_of(state, node, output)[2 * tile.first_cell :]
        merge_cells(job, part(cells, output - first, spacing), shared, chunk.merge, output, worker)
    charge(state, worker, MERGING, since)


@task
def build_jointly(job: HistogramBuilder, index: int, worker: int) -> None:
    """In place of `build_chunk`. A chunk with all of a node's rows screens its sums while they are cached."""
    chunk, state = job.chunks[index], job.state
    block, n_joins = (
        chunk.request * len(job.plan.tiles) + chunk.tile,
        (state.n_outputs + _WORDS - 1) // _WORDS,
    )
    turn, n_turns = (0, 1) if chunk.place == BY_ROWS else (int(chunk.turn), int(chunk.n_turns))
    screens = chunk.place != BY_ROWS and state.screen_address != 0 and not job.is_adding
    place = int(chunk.place) if n_turns > 1 else worker
    unit = begin_screening(state, block, place) if screens else 0.0
    for join in range(n_joins * turn // n_turns, n_joins * (turn + 1) // n_turns):
        first, stop = _WORDS * join, minimum(_WORDS * (join + 1), state.n_outputs)
        _add_to_histogram(job, chunk, first, stop, worker)
        if screens:
            since = read_clock()
            unpack_outputs(job, chunk.request, chunk.tile, first, stop)
            screen_outputs(state, block, first, stop, unit, place)
            charge(state, worker, SPLIT_SEARCH, since)
    if not is_last_chunk(job, chunk):
        return
    if not screens:
        complete_block(job, chunk.request, chunk.tile, worker, read_clock())
        return
    if n_turns > 1:
        collect_estimates(state, place - turn, place - turn + n_turns, worker)
    mark_screened(state, worker)
    call_task(job.evaluate_address, state, block, worker)

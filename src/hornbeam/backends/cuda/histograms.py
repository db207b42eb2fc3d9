"""Summing histograms in shared memory.

A block sums one plane of one tile, for a *chunk* of one node's rows. Its sums lie code by code, with a bank
for each lane. Four threads take a row, eight lanes each, and the eight rows of a warp start at different
lanes. So the 32 threads of a warp always add to 32 different banks, whatever the data.

The sums have 32 bits and may wrap. A thread that wraps one adds the carry straight to the histogram.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.backends.cuda.rounding import Rounding
from hornbeam.backends.cuda.tiles import LANE_CODES, TILE_LANES, TILE_WORDS, WORD_LANES, Tiles
from hornbeam.runtime.cuda.language import (
    add_at_bytes,
    add_to,
    barrier,
    clear_shared,
    n_threads,
    shared,
    store_aligned,
)
from hornbeam.runtime.cuda.tasks import device_task
from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import I32, I64, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import (
    Vector,
    convert,
    lane_numbers,
    mask_to_bits,
    max_lane,
    maximum,
    min_lane,
    minimum,
    reinterpret,
    splat,
    unzip_lanes,
    where,
)
from hornbeam.tree.state import GrowerState

THREADS, RESIDENT = 256, 3
_CODE_WORDS = 2 * TILE_LANES  # a code's gradient sums, then its Hessian sums
_LARGEST = 2**31 - 1
CLEARED_WORDS = 8192  # by a block

# The chunks of a node take turns through its list, so all blocks move through the rows together and find
# their neighbours' reads in the cache.
CHUNK = np.dtype(
    [(name, np.int32) for name in ("histogram", "start", "stop", "turn", "n_turns")]  # `start` is in the list
)


class Accumulator(Struct):
    state: GrowerState
    tiles: Tiles
    rounding: Rounding
    chunks: Annotated[Any, CHUNK] = EMPTY
    is_listed: bool = False  # or else the list would be every row


@inline
def _fetch(job: Accumulator, words: I64, plane: I64, position: int, stop: int) -> tuple[int, int]:
    """Eight codes and a pair. Past the end, the pair is zero."""
    row = minimum(position, stop - 1)
    if job.is_listed:
        row = job.rounding.routing.rows[row]
    return words[row * job.tiles.n_tiles * TILE_WORDS], where(position < stop, plane[row], 0)


@inline
def _add_to_cell(target: Any, word: int, amount: int) -> None:
    """Add to the histogram cell that a word of the block's sums stands for."""
    lanes, cells, shift = target
    lane, code = lanes[word % TILE_LANES], word // _CODE_WORDS
    if code < lane.n_codes:
        add_to(cells, 2 * (lane.first_cell + code * lane.step) + word // TILE_LANES % 2, amount << shift)


@inline
def _may_wrap(olds: Vector, amount: Vector) -> Vector:
    return (_LARGEST - maximum(amount, 0) < max_lane(olds)) | (
        ~_LARGEST - minimum(amount, 0) > min_lane(olds)
    )


@inline
def _wrapped_lanes(olds: Vector, amount: int) -> int:
    news = olds + amount
    return mask_to_bits((news ^ olds) & (news ^ amount) < 0)


@inline
def _lane_of(thread: int, turn: Any) -> Any:
    return (turn + thread // TILE_WORDS & WORD_LANES - 1) + thread % TILE_WORDS * WORD_LANES


@inline
def _add_row(sums: I32, fetched: tuple[int, int], thread: int, lane_bytes: Vector, target: Any) -> None:
    word, (g, h) = splat(np.uint64(fetched[0]), 1), unzip_lanes(reinterpret(splat(fetched[1], 1), np.int32))
    shift = 8 * _lane_of(thread, 0) & 63
    codes = word >> shift | word << (64 - shift & 63)
    offsets = convert(reinterpret(codes, np.uint8), np.int32) * (4 * _CODE_WORDS) | lane_bytes
    old_g, old_h = add_at_bytes(sums, offsets, g[0]), add_at_bytes(sums[TILE_LANES:], offsets, h[0])
    if mask_to_bits(_may_wrap(old_g, g) | _may_wrap(old_h, h)):
        wrapped = _wrapped_lanes(old_g, g[0]) | _wrapped_lanes(old_h, h[0]) << WORD_LANES
        while wrapped:
            half, turn = divmod(lowest_bit(wrapped), WORD_LANES)
            wrapped &= wrapped - 1
            place = (codes[0] >> 8 * turn & 255) * _CODE_WORDS + half * TILE_LANES + _lane_of(thread, turn)
            _add_to_cell(target, place, where(where(half != 0, h[0], g[0]) > 0, 1 << 32, -(1 << 32)))


@device_task(THREADS, 4 * LANE_CODES * _CODE_WORDS, RESIDENT)
def sum_chunk(job: Accumulator, block: int, thread: int) -> None:
    """There is a block for each chunk, plane and tile, in that order."""
    state, tiles, limb_bits, sums = job.state, job.tiles, job.rounding.limb_bits, shared(np.int32)
    n_limbs = 2 if limb_bits else 1
    rest, tile = divmod(block, tiles.n_tiles)
    index, plane_number = divmod(rest, state.n_outputs * n_limbs)
    chunk, plane = job.chunks[index], part(job.rounding.planes, plane_number, tiles.n_rows)
    cells = part(
        state.pool, chunk.histogram * state.n_outputs + plane_number // n_limbs, 2 * state.layout.n_cells
    )
    target = part(tiles.lanes, tile, TILE_LANES), cells, where(plane_number % n_limbs == 0, limb_bits, 0)
    clear_shared(sums, thread)

    words, own_row = tiles.words[tile * TILE_WORDS + thread % TILE_WORDS :], thread // TILE_WORDS
    lane_bytes = convert(4 * _lane_of(thread, lane_numbers(WORD_LANES)), np.int32)
    gap, stop = n_threads() // TILE_WORDS, chunk.stop
    position, stride = chunk.start + 4 * gap * chunk.turn + own_row, 4 * gap * chunk.n_turns
    while position < stop:
        first = _fetch(job, words, plane, position, stop)
        second = _fetch(job, words, plane, position + gap, stop)
        third = _fetch(job, words, plane, position + 2 * gap, stop)
        fourth = _fetch(job, words, plane, position + 3 * gap, stop)
        _add_row(sums, first, thread, lane_bytes, target)
        _add_row(sums, second, thread, lane_bytes, target)
        _add_row(sums, third, thread, lane_bytes, target)
        _add_row(sums, fourth, thread, lane_bytes, target)
        position += stride
    barrier()

    for item in range(thread, len(sums), n_threads()):  # in the histogram's order: g and h side by side
        word = item - item % _CODE_WORDS + item % 2 * TILE_LANES + item % _CODE_WORDS // 2
        if sums[word]:
            _add_to_cell(target, word, sums[word])


@device_task()
def clear_histograms(state: GrowerState, block: int, thread: int) -> None:
    """There is a block for each request and stretch of `CLEARED_WORDS`."""
    n_words = 2 * state.n_outputs * state.layout.n_cells
    request, stretch = divmod(block, (n_words + CLEARED_WORDS - 1) // CLEARED_WORDS)
    cells = part(state.pool, state.nodes[state.requests[request].built].histogram, n_words)
    stop = minimum((stretch + 1) * CLEARED_WORDS, n_words)
    for word in range(stretch * CLEARED_WORDS + 2 * thread, stop, 2 * n_threads()):
        store_aligned(cells, word, splat(0, 2))

"""Reordering a run of a shard's rows so that those which a split sends left come first.

A vector of rows at a time is compressed to the two sides. Their directions are found in one of two ways. If
the run is dense or the column sparse, the directions of all rows in the run's span are first written as a
bitmap, and a vector's rows are looked up in one stretch of it. Otherwise each row's code is fetched.
"""

from typing import Any

import numpy as np

from hornbeam.binning.binned import Codes, cells_between, code_at
from hornbeam.runtime.intrinsics import bit_length, count_ones, prefetch
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.lookups import REGISTER_BYTES, gather, look_up, pick_bytes, store_chosen
from hornbeam.runtime.spans import CACHE_LINE, I32, I64, U32, clear, copy, view
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    convert,
    load,
    mask_to_bits,
    minimum,
    reinterpret,
    where,
)
from hornbeam.tree.state import SET_PADDING

# The rows in a vector. The bitmap is read through a window of `2**_WINDOW_BITS` words, and pays for itself if
# a run has over one in `_BITMAP_SPACING` of the rows that it spans.
VECTOR, _WINDOW_BITS, _BITMAP_SPACING = (16, 5, 38) if REGISTER_BYTES == 64 else (8, 3, 16)
_ALL_LANES = (1 << VECTOR) - 1
_WINDOW_ROWS = 32 << _WINDOW_BITS
_ROWS_AHEAD = 512  # prefetched; past a run's end come the next node's
_CELLS_PER_SEARCH = 6  # of a sparse column, that take as long to map as a row takes to seek


def partition_words(shard_rows: int) -> int:
    """The scratch needed: a bitmap that any window fits in, and room for the right side."""
    return (shard_rows + 2 * _WINDOW_ROWS) // 64 + shard_rows // 2 + VECTOR


@inline
def place_vector(numbers: Vector, goes_left: int, left: U32, n_left: int, right: U32, n_right: int) -> int:
    """Append a vector of row numbers to the two sides, by a bit for each, and return how many went left."""
    store_chosen(left, n_left, numbers, bits_to_mask(goes_left, VECTOR))
    store_chosen(right, n_right, numbers, bits_to_mask(~goes_left, VECTOR))
    return count_ones(goes_left)


@inline
def left_codes(node: Any, column: Any) -> tuple[int, int]:
    """The first code that a numeric split sends left, and how many."""
    first = 0 if node.default_left else column.has_missing
    return first, minimum(node.last_left_bin + 1 + column.has_missing, column.n_codes) - first


@inline
def _bit(bits: I64, position: int) -> int:
    return bits[position >> 6] >> (position & 63) & 1


@inline
def _goes_right(node: Any, sets: I64, column: Any, code: int) -> int:
    if node.set_start >= 0:
        return _bit(sets[node.set_start :], code + 1 - column.has_missing)
    first, count = left_codes(node, column)
    return int((code < first) | (code >= first + count))


@inline
def _seek_rows(listed: I32, rows: U32, found: I32) -> None:
    """Where each row is listed, if it is. The searches go in step, so that their loads overlap."""
    clear(found[: len(rows)])
    length = len(listed)
    while length > 1:
        half = length >> 1
        for i in range(len(rows)):
            found[i] += where(listed[found[i] + half] <= rows[i], half, 0)
        length -= half


@kernel
def _map_sparse(codes: Codes, node: Any, sets: I64, rows: U32, bitmap: I64, scratch: I32) -> None:
    """Fill the bitmap from a sparse column: from its cells or, if rows are far fewer, by seeking each row."""
    column, start, stop = codes.columns[node.feature], rows[0], rows[len(rows) - 1] + 1
    first, last = cells_between(codes, column, start, stop)
    data = codes.data[column.offset + first * column.width :]
    listed = codes.rows[column.row_start + first : column.row_start + last]
    usual = _goes_right(node, sets, column, column.absent_code)
    if len(listed) > _CELLS_PER_SEARCH * len(rows):
        _seek_rows(listed, rows, scratch)
        for i in range(len(rows)):
            code = code_at(data, column.width, scratch[i])
            side = where(listed[scratch[i]] == rows[i], _goes_right(node, sets, column, code), usual)
            bit = rows[i] - start
            bitmap[bit >> 6] ^= (_bit(bitmap, bit) ^ side) << (bit & 63)
        return
    for word in range((stop - start + 63) >> 6):
        bitmap[word] = -usual
    for position in range(len(listed)):
        differs = usual ^ _goes_right(node, sets, column, code_at(data, column.width, position))
        bitmap[(listed[position] - start) >> 6] ^= differs << ((listed[position] - start) & 63)


@kernel
def _map_bytes(codes: Codes, node: Any, sets: I64, start: int, stop: int, bitmap: I64) -> None:
    """Fill the bitmap from one-byte codes (under 128, for a set). Reading past the column is harmless."""
    column = codes.columns[node.feature]
    data, n_words = codes.data[column.offset + start :], (stop - start + 63) >> 6
    if node.set_start < 0:
        first, count = left_codes(node, column)
        for word in range(n_words):
            prefetch(data, 64 * word + 4 * _ROWS_AHEAD)
            signed = reinterpret(load(data, 64 * word, 64) - (first + 128), np.int8)  # as AVX2 compares
            bitmap[word] = mask_to_bits(signed > count - 129) if count else -1
        return
    powers = view(bitmap[n_words:], np.int32)
    powers[0], powers[1] = 0x08040201, 0x80402010
    for word in range(n_words):
        positions = load(data, 64 * word, 64) + (1 - column.has_missing)
        set_bytes = pick_bytes(view(sets, np.int32), 2 * node.set_start, positions >> 3 & 15)
        bitmap[word] = mask_to_bits(set_bytes & pick_bytes(powers, 0, positions & 7) != 0)


@inline
def _clear_bits(words: Vector, positions: Vector) -> int:
    """A bit for each lane, set if the word's bit at that position is not."""
    return mask_to_bits(words << (~positions & 31) < 0) ^ _ALL_LANES


@inline
def _left_by_bitmap(bitmap: I32, first_row: int, rows: U32, start: int) -> int:
    corner = (rows[start] - first_row) & -32
    if rows[start + VECTOR - 1] - first_row - corner < _WINDOW_ROWS:
        positions = reinterpret(load(rows, start, VECTOR), np.int32) - (first_row + corner)
        return _clear_bits(look_up(bitmap, corner >> 5, _WINDOW_BITS, positions >> 5), positions)
    bits = 0
    for lane in range(VECTOR):
        bits |= _bit(view(bitmap, np.int64), rows[start + lane] - first_row) << lane
    return bits ^ _ALL_LANES


@inline
def _left_by_codes(data: Any, node: Any, sets: I64, column: Any, rows: U32, start: int) -> int:
    if column.width <= 2 and (node.set_start < 0 or column.n_codes < 64 * SET_PADDING):
        if column.width == 1:
            codes = convert(gather(data, rows, start, VECTOR), np.uint32)
        else:
            codes = convert(gather(view(data, np.uint16), rows, start, VECTOR), np.uint32)
        if node.set_start < 0:
            first, count = left_codes(node, column)
            return mask_to_bits(codes - first < count)
        positions = reinterpret(codes, np.int32) + (1 - column.has_missing)
        words = look_up(
            view(sets, np.int32), 2 * node.set_start, bit_length(column.n_codes >> 5), positions >> 5
        )
        return _clear_bits(words, positions)
    bits = 0
    for lane in range(VECTOR):
        bits |= _goes_right(node, sets, column, code_at(data, column.width, rows[start + lane])) << lane
    return bits ^ _ALL_LANES


@kernel
def partition(codes: Codes, node: Any, sets: I64, rows: U32, scratch: I64) -> int:
    """Stably partition ascending rows of one shard by the node's split, and return how many go left."""
    column = codes.columns[node.feature]
    data, is_mapped = codes.data[column.offset :], True
    start, stop = rows[0], rows[len(rows) - 1] + 1
    n_words = (stop - start + 2 * _WINDOW_ROWS) // 64
    bitmap, right = scratch[:n_words], view(scratch[n_words:], np.uint32)
    is_mappable = column.width == 1 and (node.set_start < 0 or column.n_codes < 128)
    if column.row_start >= 0:
        _map_sparse(codes, node, sets, rows, bitmap, view(right, np.int32))
    elif is_mappable and len(rows) * _BITMAP_SPACING > stop - start:
        _map_bytes(codes, node, sets, start, stop, bitmap)
    else:
        is_mapped = False
        if CACHE_LINE * len(rows) < 2 * (stop - start):  # nearly every code is a cache miss of its own
            for i in range(len(rows)):
                prefetch(data, rows[i] * column.width)

    # The left side is written in place: it never overtakes the rows being read.
    n_left, n_whole = 0, len(rows) & -VECTOR
    if is_mapped:
        for i in range(0, n_whole, VECTOR):
            prefetch(rows, i + _ROWS_AHEAD)
            goes_left = _left_by_bitmap(view(bitmap, np.int32), start, rows, i)
            n_left += place_vector(load(rows, i, VECTOR), goes_left, rows, n_left, right, i - n_left)
    else:
        for i in range(0, n_whole, VECTOR):
            prefetch(rows, i + _ROWS_AHEAD)
            goes_left = _left_by_codes(data, node, sets, column, rows, i)
            n_left += place_vector(load(rows, i, VECTOR), goes_left, rows, n_left, right, i - n_left)
    for i in range(n_whole, len(rows)):
        rows[n_left] = right[i - n_left] = row = rows[i]
        if is_mapped:
            n_left += 1 - _bit(bitmap, row - start)
        else:
            n_left += 1 - _goes_right(node, sets, column, code_at(data, column.width, row))
    copy(right[: len(rows) - n_left], rows[n_left:])
    return n_left

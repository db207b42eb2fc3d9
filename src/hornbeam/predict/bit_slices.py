"""Applying the first levels of a tree to a tile by bit slicing: one register holds a bit for every row.

Bit `s` of a register's byte `i` stands for row `i` of strip `s`. For each column, a tile has the *masks* of
the rows whose bin's high four bits are at least 0, 1, ... 16, and likewise for its low four bits. Three of
them give the rows that go right at any threshold.

The levels are padded to a perfect tree, whose node `k` has the children `2k` and `2k + 1`. A row's exit is
its path, a bit for each level.
"""

from typing import Any

import numpy as np

from hornbeam.predict.tiles import I8, STRIP, TILE
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import U32, view
from hornbeam.runtime.vectors import Vector, load, splat, store

MIN_LEVELS, MAX_LEVELS = 3, 8

_WORDS = STRIP // 4  # of a mask
_WORD_BITS = _WORDS.bit_length() - 1
_HIGH, _NOBODY, _LOW, _COLUMN_WORDS = 0, 16 * _WORDS, 17 * _WORDS, 33 * _WORDS
MASK_BYTES = 4 * _COLUMN_WORDS  # for each column
_LOWEST_BITS, _ALL_BITS = 0x01010101, 0xFFFFFFFF
_TILE_WORDS = TILE // 4

SLICED_SPLIT = np.dtype([("high", np.int32), ("low", np.int32)])  # where its masks start


@inline
def put_sliced_split(split: Any, column: int, threshold: int) -> None:
    """A split that sends right the bytes from `threshold` up, in the column at that offset of the tile."""
    first, least = column // TILE * _COLUMN_WORDS, threshold + 128
    split.high, split.low = first + _HIGH + (least >> 4) * _WORDS, first + _LOW + (least & 15) * _WORDS


@inline
def put_padding(split: Any) -> None:
    """A split that sends every row left."""
    split.high, split.low = _NOBODY - _WORDS, _NOBODY


@inline
def _fill_nibble(column: U32, first_bit: int, out: U32) -> None:
    """Write the masks for four bits of the bins. Each bit doubles the table for those below it."""
    store(out, 0, splat(np.uint32(_ALL_BITS), _WORDS))
    for bit in range(4):
        rows = splat(np.uint32(0), _WORDS)
        for strip in range(8):
            rows |= ((load(column, strip * _WORDS, _WORDS) >> (first_bit + bit)) & _LOWEST_BITS) << strip
        if first_bit + bit == 7:  # bytes are signed
            rows = ~rows
        for least in range(1 << bit):
            below = load(out, least * _WORDS, _WORDS)
            store(out, ((1 << bit) + least) * _WORDS, rows & below)
            store(out, least * _WORDS, rows | below)


@kernel
def fill_masks(tile: I8, masks: U32) -> None:
    """Make the masks of the tile's first columns, for as many as `masks` has room."""
    for index in range(len(masks) // _COLUMN_WORDS):
        column, out = view(tile[index * TILE :], np.uint32), masks[index * _COLUMN_WORDS :]
        _fill_nibble(column, 4, out[_HIGH:])
        store(out, _NOBODY, splat(np.uint32(0), _WORDS))
        _fill_nibble(column, 0, out[_LOW:])


@inline
def right_mask(split: Any, masks: U32) -> Vector:
    at_least, above = load(masks, split.high, _WORDS), load(masks, split.high + _WORDS, _WORDS)
    return above | (at_least & load(masks, split.low, _WORDS))


@inline
def _choose(bits: Vector, if_clear: Vector, if_set: Vector) -> Vector:
    return (bits & if_set) | (~bits & if_clear)


@inline
def _exchange(low: Vector, high: Vector, shift: int, mask: int) -> tuple[Vector, Vector]:
    """Swap the bits of `high` that are in the mask with the others of `low`."""
    differences = ((low >> shift) ^ high) & mask
    return low ^ (differences << shift), high ^ differences


@inline
def _transpose_bits(planes: U32) -> None:
    """Transpose eight masks, so that bit `s` of mask `k` becomes bit `k` of strip `s` in each byte."""
    for turn in range(3):
        shift = 1 << turn
        mask = _ALL_BITS // ((1 << shift) + 1)  # 0x55555555, 0x33333333 and 0x0F0F0F0F
        for pair in range(4):
            first = (pair + (pair & -shift)) * _WORDS
            second = first + shift * _WORDS
            low, high = _exchange(load(planes, first, _WORDS), load(planes, second, _WORDS), shift, mask)
            store(planes, first, low)
            store(planes, second, high)


@inline
def _next_level(
    splits: Any, level: int, masks: U32, reaching: U32, earlier: Vector, latest: Vector, is_last: bool
) -> Vector:
    """The rows that go right two levels below `level`, given those that do at the two levels between."""
    a = b = c = d = splat(np.uint32(0), _WORDS)
    for node in range(1 << level, 2 << level):
        rows, below = load(reaching, node * _WORDS, _WORDS), splits[4 * node :]
        a |= rows & right_mask(below[0], masks)
        b |= rows & right_mask(below[1], masks)
        c |= rows & right_mask(below[2], masks)
        d |= rows & right_mask(below[3], masks)
        if not is_last:
            store(reaching, 2 * node * _WORDS, rows & ~earlier)
            store(reaching, (2 * node + 1) * _WORDS, rows & earlier)
    return _choose(earlier, _choose(latest, a, b), _choose(latest, c, d))


@kernel
def find_paths(splits: Any, n_levels: int, masks: U32, reaching: U32, out: I8) -> None:
    """Find the exits of a whole tile. `reaching` is scratch for the rows that reach each node.

    A level is gathered into four masks, one for each way down from a grandparent. The last two bits of a
    row's path then say which is its own.
    """
    planes = view(out, np.uint32)  # the rows that go right at each level, from the last
    store(planes, 0, splat(np.uint32(0), _TILE_WORDS))
    earlier = right_mask(splits[1], masks)
    latest = _choose(earlier, right_mask(splits[2], masks), right_mask(splits[3], masks))
    store(planes, (n_levels - 1) * _WORDS, earlier)
    store(planes, (n_levels - 2) * _WORDS, latest)
    store(reaching, _WORDS, splat(np.uint32(_ALL_BITS), _WORDS))
    for level in range(n_levels - 3):
        earlier, latest = latest, _next_level(splits, level, masks, reaching, earlier, latest, False)
        store(planes, (n_levels - 3 - level) * _WORDS, latest)
    store(planes, 0, _next_level(splits, n_levels - 3, masks, reaching, earlier, latest, True))
    _transpose_bits(planes)

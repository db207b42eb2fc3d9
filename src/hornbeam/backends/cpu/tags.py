"""Routing rows through the top of a tree without moving them.

A row's *tag* is a byte that holds the index of its node. A vector of tags goes down a level in a few
instructions, because byte shuffles look up the splits of sixteen nodes at once. That is several times quicker
than partitioning the rows' numbers, which are then listed only for the nodes whose histograms are built.

Tags come in whole *strips*. Those past a shard's last row, like those of rows that the tree did not sample,
have the bit `UNSAMPLED`. Such a row is routed like the others, but never counted or listed.
"""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.partition import VECTOR, left_codes, place_vector
from hornbeam.binning.binned import Codes
from hornbeam.runtime.intrinsics import bit_length, count_ones, prefetch
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.lookups import gather, pick_bytes, store_chosen
from hornbeam.runtime.spans import CACHE_LINE, F32, I32, I64, U8, U32, clear, copy, view
from hornbeam.runtime.vectors import (
    bits_to_mask,
    convert,
    lane_numbers,
    load,
    mask_to_bits,
    minimum,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)

STRIP = 64
UNSAMPLED = 128
N_TAGS = 256

_STEP_NODES = 16
_AHEAD = 32 * STRIP  # codes prefetched
# A step's tables, in bytes. For each of its nodes: which of the step's columns it splits on, the first code
# that goes left, how many more do, and the distance to its left child. Then each column's offset, in words.
_COLUMN, _FIRST, _MORE, _JUMP, _OFFSETS = 0, 16, 32, 48, 8
STEP_WORDS = _OFFSETS + _STEP_NODES
# While rows are listed, an *entry* is a tag above a position among so many rows.
_TAG_SHIFT, _LISTED_ROWS = 24, 16384
# The scratch for that, in words: the wanted nodes as bits and as a list, and where each one's entries start.
_WANTED, _BOUNDS, _ENTRIES = 8, 8 + UNSAMPLED, 16 + 2 * UNSAMPLED


@inline
def can_route(codes: Codes, node: Any) -> bool:
    """Whether the node's split is a threshold on a byte that every row has."""
    column = codes.columns[node.feature]
    return (node.set_start < 0) & (column.width == 1) & (column.row_start < 0)


@inline
def _plan_step(codes: Codes, nodes: Any, is_wanted: U8, base: int, step: I64) -> tuple[int, int]:
    """Fill the tables for the wanted nodes from `base` on. Returns where they end, and their columns."""
    tables, offsets, n_columns = view(step, np.uint8), step[_OFFSETS:], 0
    store(tables, 0, splat(np.uint8(0), 64))
    store(tables, _MORE, splat(np.uint8(255), _STEP_NODES))  # the other nodes' rows stay
    index, stop = base, minimum(base + _STEP_NODES, len(is_wanted))
    while index < stop:
        if is_wanted[index]:
            node, place = nodes[index], index - base
            column, number = codes.columns[node.feature], 0
            offsets[n_columns] = column.offset
            while offsets[number] != column.offset:
                number += 1
            n_columns += number == n_columns
            first, count = left_codes(node, column)
            tables[_COLUMN + place], tables[_FIRST + place] = number, first
            tables[_MORE + place], tables[_JUMP + place] = count - 1, node.left - index + (count == 0)
            stop = minimum(stop, node.left)  # a child's turn comes in a later step
        index += 1
    return stop, n_columns


@inline
def _take_step(data: U8, step: I64, n_columns: int, base: int, index_bits: int, tags: U8) -> None:
    tables, offsets = view(step, np.int32), step[_OFFSETS : _OFFSETS + n_columns]
    for start in range(0, len(tags), STRIP):
        old = load(tags, start, STRIP)
        places = (old & index_bits) - base
        within = places & (_STEP_NODES - 1)
        columns, codes = pick_bytes(tables, _COLUMN // 4, within), old
        for number in range(len(offsets)):
            prefetch(data, offsets[number] + start + _AHEAD)
            codes = where(columns == 0, load(data, offsets[number] + start, STRIP), codes)
            columns -= 1
        goes_left = codes - pick_bytes(tables, _FIRST // 4, within) <= pick_bytes(tables, _MORE // 4, within)
        new = old + pick_bytes(tables, _JUMP // 4, within) + convert(~goes_left, np.uint8)
        store(tags, start, where(places == within, new, old))


@kernel
def route(
    codes: Codes, nodes: Any, is_wanted: U8, first_row: int, index_bits: int, tags: U8, step: I64
) -> None:
    """Move the tags through the splits of the wanted nodes. `index_bits` masks a tag's index."""
    base = 0
    while base < len(is_wanted):
        if is_wanted[base]:
            stop, n_columns = _plan_step(codes, nodes, is_wanted, base, step)
            _take_step(codes.data[first_row:], step, n_columns, base, index_bits, tags)
            base = stop
        else:
            base += 1


@kernel
def count_tagged(tags: U8, node: int) -> int:
    count = 0
    for first in range(0, len(tags), 255 * STRIP):  # as many as a byte can count
        counts = splat(np.uint8(0), STRIP)
        for start in range(first, minimum(first + 255 * STRIP, len(tags)), STRIP):
            counts += convert(load(tags, start, STRIP) == node, np.uint8)
        count += sum_lanes(convert(counts, np.uint16))
    return count


@inline
def _find_wanted(bits: I32, tags: U8, entries: U32) -> U32:
    """An entry for each tag that is in the set `bits`, which is followed by the powers of two."""
    count, positions = 0, convert(lane_numbers(VECTOR), np.uint32)
    for start in range(0, len(tags), STRIP):
        strip = load(tags, start, STRIP)
        members = pick_bytes(bits, 0, strip >> 3 & 15) & pick_bytes(bits, 4, strip & 7)
        chosen = mask_to_bits((members != 0) & (strip < UNSAMPLED))
        for lane in range(0, STRIP, VECTOR):
            own = chosen >> lane & (1 << VECTOR) - 1
            tagged = convert(load(tags, start + lane, VECTOR), np.uint32) << _TAG_SHIFT | positions
            store_chosen(entries, count, tagged, bits_to_mask(own, VECTOR))
            count, positions = count + count_ones(own), positions + VECTOR
    return entries[:count]


@inline
def _split_entries(entries: U32, tag: int, higher: U32) -> int:
    """Stably move the entries with lower tags to the front, and return how many those are."""
    n_lower, n_whole, pivot = 0, len(entries) & -VECTOR, tag << _TAG_SHIFT
    for i in range(0, n_whole, VECTOR):
        vector = load(entries, i, VECTOR)
        are_lower = mask_to_bits(reinterpret(vector, np.int32) < pivot)
        n_lower += place_vector(vector, are_lower, entries, n_lower, higher, i - n_lower)
    for i in range(n_whole, len(entries)):
        entries[n_lower] = higher[i - n_lower] = entry = entries[i]
        n_lower += entry < pivot
    copy(higher[: len(entries) - n_lower], entries[n_lower:])
    return n_lower


@kernel
def list_tagged(tags: U8, ends: I64, first_row: int, rows: U32, scratch: I64) -> None:
    """Write the row numbers of each node whose entry in `ends` is not negative, from there on in `rows`.

    One pass picks out the rows of all those nodes, and then they are halved by tag until each is alone.
    """
    bits, wanted, bounds = view(scratch, np.int32), scratch[_WANTED:_BOUNDS], scratch[_BOUNDS:_ENTRIES]
    room, n_wanted = view(scratch[_ENTRIES:], np.uint32), 0
    clear(bits[:4])
    bits[4], bits[5] = 0x08040201, 0x80402010
    for node in range(len(ends)):
        if ends[node] >= 0:
            bits[node >> 5] |= 1 << (node & 31)
            wanted[n_wanted], n_wanted = node, n_wanted + 1
    for start in range(0, len(tags) if n_wanted else 0, _LISTED_ROWS):
        entries = _find_wanted(bits, tags[start : minimum(start + _LISTED_ROWS, len(tags))], room)
        bounds[0], bounds[n_wanted] = 0, len(entries)
        half = 1 << bit_length(n_wanted - 1) >> 1
        while half:
            for middle in range(half, n_wanted, 2 * half):
                first, stop = bounds[middle - half], bounds[minimum(middle + half, n_wanted)]
                n_lower = _split_entries(entries[first:stop], wanted[middle], room[len(entries) :])
                bounds[middle] = first + n_lower
            half >>= 1
        for turn in range(n_wanted):
            own, node = entries[bounds[turn] : bounds[turn + 1]], wanted[turn]
            target, difference = rows[ends[node] :], first_row + start - (node << _TAG_SHIFT)
            for i in range(len(own)):
                target[i] = own[i] + difference
            ends[node] += len(own)
            for i in range(0, len(own), CACHE_LINE // 4):  # the next block writes about as many
                prefetch(rows, ends[node] + i)


@kernel
def add_by_tag(values: F32, tags: U8, margins: F32) -> None:
    for start in range(0, len(margins) - 7, 8):
        store(margins, start, load(margins, start, 8) + gather(values, tags, start, 8))
    for row in range(len(margins) & -8, len(margins)):
        margins[row] += values[tags[row]]

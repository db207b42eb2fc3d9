"""The quantile sketch: a tree of buckets over the order-preserving integer keys of a column's values.

It is a multi-pass radix selection of many ranks at once. Each pass counts the column into the leaves. A leaf
is then divided only if a wanted rank falls inside it. Counts are integers and merge by addition, so unlike a
streaming sketch, it gives the same cuts however the rows are divided among threads or machines.
"""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.sorting import ordered_bits
from hornbeam.runtime.spans import F32, I32, I64, U32, copy, lazy_empty, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import (
    convert,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    repeat,
    store,
    where,
)

TALLY = np.dtype([("weight", np.int64), ("low", np.uint32), ("high", np.uint32)])
# A key in this bucket belongs to bucket `child + (key - low >> shift)`. A leaf leads to itself.
LINK = np.dtype([("child", np.int32), ("shift", np.int32), ("low", np.uint32), ("n_children", np.int32)])
STATE = np.dtype(
    [(name, np.int64) for name in ("n_buckets", "n_leaves", "depth", "root_shift", "most_bits")]
    + [("padding", "S24")]  # a cache line each
)
Tallies = Annotated[Any, TALLY]

IGNORED = 0  # the bucket of missing values, whose key is 0, and of rows without weight
ROOT = 1
MAX_BINS = 2**22  # so that buckets can be numbered in 32 bits
RANK_TOLERANCE = 0.2  # of a bin
_STRIP = 16  # keys
_ROOT_BITS = 12
_LARGEST_KEY = 0xFFFFFFFF


class Sketches(Struct):
    """Room for several sketches of `capacity` buckets each."""

    capacity: int
    states: Annotated[Any, STATE]
    tallies: Tallies
    links: Annotated[Any, LINK]
    leaves: I32  # those that hold any weight, in ascending order of value
    spare_leaves: I32
    are_sorted: bool = False  # whether keys are counted by `count_sorted`


def sketch_capacity(max_bin: int) -> int:
    """The most buckets in a sketch. A pass adds at most 28 for each bin, and 11 levels exhaust a key."""
    return (2 << _ROOT_BITS) + 28 * 16 * max_bin


def make_sketches(count: int, max_bin: int, allocate: Callable[[int, Any], Any] = lazy_empty) -> Sketches:
    capacity = sketch_capacity(max_bin)
    return Sketches(
        capacity=capacity,
        states=allocate(count, STATE),
        tallies=allocate(count * capacity, TALLY),
        links=allocate(count * capacity, LINK),
        leaves=allocate(count * capacity, np.int32),
        spare_leaves=allocate(count * capacity, np.int32),
    )


@inline
def key_of(value: Any) -> Any:
    """A uint32 that sorts as the float32 does, or 0 for NaN. It also works on vectors."""
    return convert(where(value == value, ordered_bits(value) ^ 0x80000000, 0), np.uint32)


@inline
def value_of(key: int) -> Any:
    """The inverse of `key_of`."""
    return reinterpret(convert(key ^ where(key >> 31, 0x80000000, _LARGEST_KEY), np.int32), np.float32)


@kernel
def empty_tallies(tallies: Tallies) -> None:
    for bucket in range(len(tallies)):
        tally = tallies[bucket]
        tally.weight, tally.low, tally.high = 0, _LARGEST_KEY, 0


@inline
def add_to_tally(tally: Any, weight: int, low: int, high: int) -> None:
    tally.weight += weight
    tally.low = minimum(tally.low, low)
    tally.high = maximum(tally.high, high)


@inline
def _make_leaf(link: Any, bucket: int) -> None:
    link.child, link.shift, link.low, link.n_children = bucket, 32, 0, 0


@kernel
def _divide(sketches: Sketches, slot: int, bucket: int, low: int, high: int, bits: int) -> None:
    """Give a bucket about `2**bits` children."""
    state, links = sketches.states[slot], part(sketches.links, slot, sketches.capacity)
    link = links[bucket]
    link.child, link.low, link.shift = state.n_buckets, low, maximum(bit_length(high - low) - bits, 0)
    link.n_children = ((high - low) >> link.shift) + 1
    state.n_buckets += link.n_children
    if not sketches.are_sorted:
        for child in range(link.child, state.n_buckets):
            _make_leaf(links[child], child)


@kernel
def begin_sketch(sketches: Sketches, slot: int, length: int, max_bin: int) -> None:
    state = sketches.states[slot]
    # A column too short to need quantiles gets a small tree. Otherwise length must not shape the tree, or
    # the cuts would differ between dense and sparse input.
    state.most_bits = bit_length(length) + 2 if length < max_bin else 32
    state.n_buckets, state.n_leaves, state.depth = ROOT + 1, 1, 0
    sketches.leaves[slot * sketches.capacity] = ROOT
    ignored = sketches.links[slot * sketches.capacity + IGNORED]
    ignored.child, ignored.shift, ignored.low = IGNORED, 32, 0
    _divide(sketches, slot, ROOT, 0, _LARGEST_KEY, minimum(state.most_bits - 2, _ROOT_BITS))
    state.root_shift = sketches.links[slot * sketches.capacity + ROOT].shift


@inline
def root_bucket(key: int, weight: int, root_shift: int) -> int:
    return where((key > 0) & (weight > 0), ROOT + 1 + (key >> root_shift), IGNORED)


@inline
def child_bucket(link: Any, key: int) -> int:
    return link.child + ((key - link.low) >> link.shift)


@kernel
def count_chunk(
    sketches: Sketches, slot: int, keys: U32, weights: I64, are_weighted: bool, buckets: U32, out: Tallies
) -> None:
    """Add keys to `out`, which has a tally for each of the sketch's buckets. `buckets` is scratch.

    Unless `are_weighted`, every weight is positive.
    """
    state, links = sketches.states[slot], part(sketches.links, slot, sketches.capacity)
    root_shift, words = state.root_shift, view(out, np.uint32)
    n_whole = 0 if are_weighted else len(keys) & -_STRIP
    for i in range(0, n_whole, _STRIP):
        strip = load(keys, i, _STRIP)
        store(buckets, i, where(strip != 0, (strip >> root_shift) + (ROOT + 1), IGNORED))
    for i in range(n_whole, len(keys)):
        buckets[i] = root_bucket(keys[i], weights[i], root_shift)
    for _ in range(state.depth):
        for i in range(len(keys)):
            buckets[i] = child_bucket(links[buckets[i]], keys[i])
    # `add_to_tally` with one store, as stores set the pace.
    lanes = lane_numbers(4)
    for i in range(len(keys)):
        word, key = 4 * buckets[i], load(keys, i, 1)
        tally = load(words, word, 4)
        added = reinterpret(reinterpret(tally, np.int64) + weights[i], np.uint32)
        store(
            words,
            word,
            where(
                lanes < 2,
                added,
                where(lanes == 2, minimum(tally, repeat(key, 4)), maximum(tally, repeat(key, 4))),
            ),
        )


@kernel
def collect_leaves(sketches: Sketches, slot: int) -> I32:
    """After a pass, replace each divided leaf by those of its children that hold any weight."""
    state, capacity = sketches.states[slot], sketches.capacity
    tallies, links = part(sketches.tallies, slot, capacity), part(sketches.links, slot, capacity)
    leaves, old_leaves = part(sketches.leaves, slot, capacity), part(sketches.spare_leaves, slot, capacity)
    copy(leaves[: state.n_leaves], old_leaves)
    count = 0
    for position in range(state.n_leaves):
        link = links[old_leaves[position]]
        for child in range(link.child, link.child + maximum(link.n_children, 1)):
            leaves[count] = child
            count += tallies[child].weight > 0
    state.n_leaves = count
    return leaves[:count]


@kernel
def count_sorted(sketches: Sketches, slot: int, keys: U32, weights: I64, buckets: U32) -> None:
    """A whole pass and `collect_leaves`, for ascending keys that all count. It visits no empty bucket.

    `buckets` holds each key's from the last pass, or `ROOT` before the first.
    """
    capacity = sketches.capacity
    tallies, links = part(sketches.tallies, slot, capacity), part(sketches.links, slot, capacity)
    leaves, count, previous, weight, low = part(sketches.leaves, slot, capacity), 0, ROOT, 0, 0
    for i in range(len(keys)):
        buckets[i] = child_bucket(links[buckets[i]], keys[i])
    for i in range(len(keys)):
        bucket, key = buckets[i], keys[i]
        is_new, previous = bucket != previous, bucket
        count, weight, low = count + is_new, where(is_new, 0, weight) + weights[i], where(is_new, key, low)
        tally, leaves[count - 1] = tallies[bucket], bucket
        tally.weight, tally.low, tally.high = weight, low, key
        _make_leaf(links[bucket], bucket)
    sketches.states[slot].n_leaves = count


@inline
def bins_for_values(max_bin: int, has_missing: int) -> int:
    """One bin less leaves a code for missing values within a byte."""
    return 255 if max_bin == 256 and has_missing else max_bin


@kernel
def place_cuts(tallies: Tallies, leaves: I32, step: float, n_steps: int, out: F32) -> int:
    """Cut at the leaf edge nearest to each multiple of `step` in rank, and return the number of cuts.

    With an empty `out`, only count, and assume that leaves of several values could be cut at every step.
    """
    count, before, last_bin, per_weight = 0, 0, 0, 1.0 / step
    for position in range(len(leaves)):
        tally = tallies[leaves[position]]
        this_bin = minimum(int((before + 0.5 * tally.weight) * per_weight), n_steps - 1)
        is_cut = (this_bin != last_bin) & (position > 0)
        if len(out) == 0:
            steps_inside = int((before + tally.weight) * per_weight) - int(before * per_weight)
            count += int(is_cut) + where(tally.low < tally.high, maximum(steps_inside - 1, 0), 0)
        elif is_cut:
            out[count] = value_of(tally.low)
            count += 1
        before += tally.weight
        last_bin = this_bin
    return count


@kernel
def refine_or_cut(sketches: Sketches, slot: int, max_bin: int, n_bins: int, out: F32) -> int:
    """Write the cuts and return their number, or divide leaves and return -1 to ask for another pass.

    Up to `max_bin` distinct values get a bin each. More are cut into at most `n_bins`.
    """
    state, capacity = sketches.states[slot], sketches.capacity
    tallies, leaves = part(sketches.tallies, slot, capacity), part(sketches.leaves, slot, capacity)
    leaves = leaves[: state.n_leaves]
    may_be_few = len(leaves) <= max_bin
    total = 0
    for position in range(len(leaves)):
        total += tallies[leaves[position]].weight

    # A frequent value covers many of the wanted ranks. Halving the step spends those cuts on the rest.
    n_steps = n_bins
    while not may_be_few and n_steps < 1 << 40:
        if place_cuts(tallies, leaves, total / (2 * n_steps), 2 * n_steps, out[:0]) >= n_bins:
            break
        n_steps *= 2

    buckets_before, before, per_weight = state.n_buckets, 0, n_steps / maximum(total, 1)
    for position in range(len(leaves)):
        tally = tallies[leaves[position]]
        first, last = before * per_weight, (before + tally.weight) * per_weight
        before += tally.weight
        hides_rank = int(last - RANK_TOLERANCE) > int(first + RANK_TOLERANCE)
        if (tally.low < tally.high) & (may_be_few | hides_rank):
            bits = maximum(minimum(bit_length(int(10 * (last - first))), state.most_bits), 3)
            if state.n_buckets + (1 << bits) <= capacity:
                _divide(sketches, slot, leaves[position], tally.low, tally.high, bits)
    if state.n_buckets > buckets_before:
        state.depth += 1
        return -1

    if not may_be_few:
        return place_cuts(tallies, leaves, total / n_steps, n_steps, out)
    for position in range(1, len(leaves)):
        out[position - 1] = value_of(tallies[leaves[position]].low)
    return maximum(len(leaves) - 1, 0)

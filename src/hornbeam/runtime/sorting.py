"""Sorting inside kernels."""

from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import count_ones
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import I64, copy
from hornbeam.runtime.vectors import (
    convert,
    load,
    mask_to_bits,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    where,
)

SORT_SCRATCH = 256
_SHORT = 64
_LANES = 8
_LARGEST = 2**63 - 1


@inline
def ordered_bits(value: Any) -> Any:
    """An int32 that orders as the float32 does, with both zeros equal. For scalars and vectors."""
    bits = reinterpret(value + np.float32(0), np.int32)  # the sum turns -0 into 0
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@inline
def vote(leader: int, lead: int, value: int) -> tuple[int, int]:
    """A step of Boyer and Moore's search for a majority, which starts from a lead of zero."""
    leader = where(lead == 0, value, leader)
    return leader, lead + where(value == leader, 1, -1)


@inline
def sort_key(value: Any, number: Any) -> Any:
    """An int64 that orders by `value` as a float32 and then by `number`, its low half. Also for vectors."""
    return convert(ordered_bits(convert(value, np.float32)), np.int64) << 32 | number


@kernel
def _sort_short(keys: I64, scratch: I64) -> None:
    """Put each key at its rank, found by counting: quadratic, but in vectors and without a branch."""
    copy(keys, scratch)
    store(scratch, len(keys), splat(_LARGEST, _LANES))
    for i in range(len(keys)):
        key, rank = scratch[i], 0
        for others in range(0, len(keys), _LANES):
            rank += count_ones(mask_to_bits(load(scratch, others, _LANES) < key))
        keys[rank] = key


@kernel
def _sort_places(keys: I64, first: int, last: int, n_highest: int, scratch: I64) -> None:
    """A quicksort that only settles the places from `first` to before `last`, and the `n_highest`."""
    pending, n_pending = scratch[_SHORT + _LANES :], 0
    start, stop = 0, len(keys)
    while True:
        if (start < last and stop > first) or stop > len(keys) - n_highest:
            if stop - start > _SHORT:
                quarter = (stop - start) >> 2
                a, b, c = keys[start + quarter], keys[start + 2 * quarter], keys[start + 3 * quarter]
                pivot, middle = maximum(minimum(a, b), minimum(maximum(a, b), c)), start
                for i in range(start, stop):
                    key = keys[i]
                    keys[i] = keys[middle]
                    keys[middle] = key
                    middle += key < pivot
                # Going on with the shorter side keeps the stack short.
                if middle - start < stop - middle:
                    pending[n_pending], stop = middle << 32 | stop, middle
                else:
                    pending[n_pending], start = start << 32 | middle, middle
                n_pending += 1
                continue
            _sort_short(keys[start:stop], scratch)
        if n_pending == 0:
            return
        n_pending -= 1
        start, stop = pending[n_pending] >> 32, pending[n_pending] & 0xFFFFFFFF


@inline
def sort_ends(keys: I64, count: int, scratch: I64) -> None:
    """Bring the `count` lowest and highest of distinct keys to their sorted places."""
    _sort_places(keys, 0, count, count, scratch)


@inline
def keep_lowest(keys: I64, count: int, scratch: I64) -> I64:
    """The `count` lowest of distinct keys, in no particular order."""
    _sort_places(keys, count - 1, count, 0, scratch)
    return keys[:count]

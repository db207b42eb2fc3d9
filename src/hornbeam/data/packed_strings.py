"""Strings as one run of UTF-8 with their offsets, and their order by signed bytes, which is XGBoost's."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from hornbeam.data.table import starts_of
from hornbeam.errors import XGBoostError
from hornbeam.runtime.intrinsics import lowest_bit, prefetch
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I32, clear, copy
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import load, mask_to_bits, maximum, minimum

Text = Annotated[Any, np.dtype(np.int8)]

_LANES = 16
_AHEAD = 16
_FEW = 24  # strings, which are sorted by insertion
_BUCKETS = 257  # for the strings that have ended, and then for each byte


class _Strings(Struct):
    text: Text
    offsets: I32
    order: I32
    are_in_order: bool = False
    scratch: I32 = EMPTY


@inline
def _precedes(text: Text, first: int, first_size: int, second: int, second_size: int) -> bool:
    shared, at = minimum(first_size, second_size), 0
    if first + _LANES <= len(text) and second + _LANES <= len(text):  # skip to the first difference
        at = lowest_bit(mask_to_bits(load(text, first, _LANES) != load(text, second, _LANES)) | 1 << _LANES)
    while at < shared and text[first + at] == text[second + at]:
        at += 1
    return text[first + at] < text[second + at] if at < shared else first_size < second_size


@task
def _check_order(job: _Strings, index: int, worker: int) -> None:
    text, offsets, order, before, before_size = job.text, job.offsets, job.order, 0, -1
    for rank in range(len(order)):
        if rank + 2 * _AHEAD < len(order):  # an unsorted list is read all over the place
            prefetch(offsets, minimum(maximum(order[rank + 2 * _AHEAD], 0), len(order)))
            prefetch(text, offsets[minimum(maximum(order[rank + _AHEAD], 0), len(order))])
        code = order[rank]
        if not 0 <= code < len(order) or not 0 <= offsets[code] <= offsets[code + 1] <= len(text):
            return
        start, size = offsets[code], offsets[code + 1] - offsets[code]
        if (size and text[start] & 0xC0 == 0x80) or not _precedes(text, before, before_size, start, size):
            return
        before, before_size = start, size
    job.are_in_order = True


def are_in_order(text: Text, offsets: I32, order: I32) -> bool:
    """Whether the offsets divide the text between characters, and `order` is strictly ascending.

    Nothing about the arrays need have been checked.
    """
    if len(offsets) != len(order) + 1:
        return False
    job = _Strings(text=text, offsets=offsets, order=order)
    _check_order(job)
    return bool(job.are_in_order)


@kernel
def _sort_few(job: _Strings, order: I32) -> None:
    text, offsets = job.text, job.offsets
    for rank in range(1, len(order)):
        code = order[rank]
        start, size = offsets[code], offsets[code + 1] - offsets[code]
        while rank:
            other = order[rank - 1]
            if not _precedes(text, start, size, offsets[other], offsets[other + 1] - offsets[other]):
                break
            order[rank], rank = other, rank - 1
        order[rank] = code


@task
def _sort(job: _Strings, index: int, worker: int) -> None:
    """A radix sort from the first byte on. Ranges that are still to be sorted wait on a stack."""
    text, offsets, count = job.text, job.offsets, len(job.order)
    ends, scratch = job.scratch[:_BUCKETS], job.scratch[_BUCKETS:]
    codes, buckets, stack = scratch[:count], scratch[count:], scratch[2 * count :]
    stack[0], stack[1], stack[2], top = 0, count, 0, 3
    while top:
        top -= 3
        first, depth, order = stack[top], stack[top + 2], job.order[stack[top] : stack[top + 1]]
        if len(order) <= _FEW:
            _sort_few(job, order)
            continue
        clear(ends)
        for rank in range(len(order)):
            at = offsets[order[rank]] + depth
            buckets[rank] = bucket = text[at] + 129 if at < offsets[order[rank] + 1] else 0
            ends[bucket] += 1
        total = 0
        for bucket in range(_BUCKETS):
            size, ends[bucket] = ends[bucket], total
            if size > 1 and bucket:
                stack[top], stack[top + 1], stack[top + 2] = first + total, first + total + size, depth + 1
                top += 3
            total += size
        copy(order, codes)
        for rank in range(len(order)):
            order[ends[buckets[rank]]] = codes[rank]
            ends[buckets[rank]] += 1


def pack_strings(values: Sequence[str]) -> tuple[Text, I32, I32]:
    """The text, the offsets and the order. Without strings there are no offsets either."""
    text = "".join(values).encode()
    sizes = map(len, values if text.isascii() else map(str.encode, values))
    offsets = starts_of(np.fromiter(sizes, np.int64, len(values))) if values else np.empty(0)
    if len(text) >= 2**31:
        raise XGBoostError("A model file cannot hold a feature whose categories have 2 GiB of text or more.")
    packed = np.frombuffer(text, np.int8), offsets.astype(np.int32)
    return *packed, _order_of(*packed)


def pack_arrow_strings(strings: Any) -> tuple[Text, I32, I32] | None:
    """`pack_strings` for an Arrow array. None if it has nulls, repeats or 2 GiB of text."""
    if strings.null_count or strings.nbytes >= 2**31:
        return None
    strings.validate(full=True)  # the sort trusts the offsets
    strings = strings.cast("string")
    _, offsets, text = strings.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
    text, offsets = np.frombuffer(text, np.int8)[offsets[0] : offsets[-1]].copy(), offsets - offsets[0]
    order = np.arange(len(strings), dtype=np.int32)
    if not are_in_order(text, offsets, order):
        order = _order_of(text, offsets)
        if not are_in_order(text, offsets, order):  # two are equal
            return None
    return text, offsets, order


def _order_of(text: Text, offsets: I32) -> I32:
    count = max(len(offsets) - 1, 0)
    job = _Strings(
        text=text,
        offsets=offsets,
        order=np.arange(count, dtype=np.int32),
        scratch=np.empty(_BUCKETS + 4 * count + 3, np.int32),  # waiting ranges have two strings or more
    )
    _sort(job)
    return job.order


def unpack_strings(text: Text, offsets: I32) -> tuple[str, ...]:
    content, bounds = text.tobytes(), offsets.tolist()
    if content.isascii():
        return tuple(map(content.decode().__getitem__, map(slice, bounds, bounds[1:])))
    return tuple(map(bytes.decode, map(content.__getitem__, map(slice, bounds, bounds[1:]))))

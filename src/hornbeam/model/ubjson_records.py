"""Reading a UBJSON list of objects that share one layout, as a model's trees do, in compiled code."""

import functools
from typing import Annotated, Any

import numpy as np

from hornbeam.model.document import Ragged, Records
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I64, U8, U32, copy, view
from hornbeam.runtime.structs import Struct

NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}

_MAX_FIELDS, _LEAST_OBJECT_BYTES, _MAX_DIGITS = 32, 64, 18
_OPEN, _CLOSE, _ARRAY, _TYPED, _COUNTED, _STRING, _INT64, _UINT8, _FLOAT32, _FLOAT64, _ZERO = b"{}[$#SLUdD0"
_SIZES = np.zeros(256, np.int64)  # of numbers, by marker
_SIZES[list(map(ord, NUMBERS))] = [np.dtype(code).itemsize for code in NUMBERS.values()]

# `kind` is the marker of an array's items, or `_OPEN` for an object, or `_STRING` for any single integer.
_FIELD = np.dtype([(name, np.int64) for name in ("key", "key_size", "depth", "kind", "start", "size")])


class _Scan(Struct):
    content: U8
    item_sizes: I64
    position: int  # negative once the layout has proved irregular
    count: int
    fields: Annotated[Any, _FIELD]
    n_fields: int = 0
    numbers: I64  # fields by objects: an integer's value, or an array's length
    starts: I64  # likewise, where an array's items start
    items: U8  # each field's items, end to end


@inline
def _take(job: _Scan, size: int) -> int:
    """The next bytes as a big-endian number, or 0 if they are not there."""
    at, number = job.position, 0
    if at < 0 or size > len(job.content) - at:
        job.position = -1
        return 0
    for index in range(size):
        number = number << 8 | job.content[at + index]
    job.position = at + size
    return number


@kernel
def _take_length(job: _Scan, item_size: int) -> int:
    """Read a length, and move past that many items."""
    marker, length = _take(job, 1), _take(job, 8)
    room = len(job.content) - job.position
    if job.position < 0 or marker != _INT64 or not 0 <= length <= room or length * item_size > room:
        job.position = -1
        return 0
    job.position += length * item_size
    return length


@kernel
def _take_value(job: _Scan, cell: int) -> int:
    """Read a value into `numbers[cell]` and `starts[cell]`. Return its kind, or 0 if it has none."""
    marker, number = _take(job, 1), 0
    if marker == _OPEN:
        return _OPEN
    if marker == _ARRAY:
        typed, kind, counted = _take(job, 1), _take(job, 1), _take(job, 1)
        job.numbers[cell] = length = _take_length(job, job.item_sizes[kind])
        job.starts[cell] = job.position - length * job.item_sizes[kind]
        return kind if typed == _TYPED and counted == _COUNTED and job.item_sizes[kind] else 0
    if marker == _STRING:
        length = _take_length(job, 1)
        if not 0 < length <= _MAX_DIGITS:
            return 0
        for at in range(job.position - length, job.position):
            if not _ZERO <= job.content[at] < _ZERO + 10:
                return 0
            number = 10 * number + job.content[at] - _ZERO
    else:
        size = job.item_sizes[marker]
        if size == 0 or marker == _FLOAT32 or marker == _FLOAT64:  # noqa: SIM109
            return 0
        number, spare_bits = _take(job, size), 0 if marker == _UINT8 else 64 - 8 * size
        number = number << spare_bits >> spare_bits  # extends the sign
    job.numbers[cell] = number
    return _STRING


@kernel
def _take_object(job: _Scan, index: int) -> bool:
    """Read an object, and say whether it is laid out like the first."""
    content, depth, n_fields = job.content, 1, 0
    if _take(job, 1) != _OPEN:
        return False
    while depth and 0 <= job.position < len(content):
        if content[job.position] == _CLOSE:
            job.position, depth = job.position + 1, depth - 1
            continue
        if n_fields == (job.n_fields if index else _MAX_FIELDS):
            return False
        field, size = job.fields[n_fields], _take_length(job, 1)
        key, kind = job.position - size, _take_value(job, n_fields * job.count + index)
        if index == 0:
            field.key, field.key_size, field.depth, field.kind = key, size, depth, kind
        if kind == 0 or field.key_size != size or field.depth != depth or field.kind != kind or depth > 2:
            return False
        for at in range(size):
            if content[key + at] != content[field.key + at]:
                return False
        n_fields, depth = n_fields + 1, depth + (kind == _OPEN)
    if index == 0:
        job.n_fields = n_fields
    return depth == 0 and n_fields == job.n_fields


@inline
def _swap_bytes(words: U32) -> None:
    for at in range(len(words)):
        word = words[at]
        words[at] = word << 24 | (word & 0xFF00) << 8 | (word >> 8) & 0xFF00 | word >> 24


class Words(Struct):
    words: U32


@task
def swap_bytes(job: Words, index: int, worker: int) -> None:
    """Change the byte order in place, several times as fast as NumPy does."""
    _swap_bytes(job.words)


@task
def _scan(job: _Scan, index: int, worker: int) -> None:
    for each in range(job.count):
        if not _take_object(job, each):
            job.position = -1
            return
    end = 0
    for number in range(job.n_fields):
        field = job.fields[number]
        field.start = end = (end + 7) & -8
        item_size = job.item_sizes[field.kind]
        for cell in range(number * job.count, (number + 1) * job.count if item_size else 0):
            size = job.numbers[cell] * item_size
            copy(job.content[job.starts[cell] :][:size], job.items[end:])
            end += size
        field.size = end - field.start
        if item_size == 4:  # nearly all are, so they are made native here
            _swap_bytes(view(job.items[field.start : end], np.uint32))


@functools.cache
def _item_type(marker: int) -> np.dtype[Any]:
    dtype = np.dtype(NUMBERS[bytes([marker])])
    return np.dtype(dtype.char) if dtype.itemsize == 4 else dtype


def read_records(content: bytes, start: int, count: int) -> tuple[Records, int] | None:
    """The `count` objects from `start` on, and where they end. Strings of digits come as integers.

    The result is None unless all have the same arrays and integers. Reading them one by one will then succeed
    or say what is wrong.
    """
    if count * _LEAST_OBJECT_BYTES > len(content):
        return None
    numbers, starts = np.empty((2, _MAX_FIELDS, count), np.int64)
    items = np.empty(len(content) - start, np.uint8)  # a field's key and length outweigh its padding
    job = _Scan(
        content=np.frombuffer(content, np.uint8),
        item_sizes=_SIZES,
        position=start,
        count=count,
        fields=np.empty(_MAX_FIELDS, _FIELD),
        numbers=numbers,
        starts=starts,
        items=items,
    )
    _scan(job)
    if job.position < 0:
        return None
    objects: list[dict[str, Any]] = [{}]  # by depth
    for number, (key, key_size, depth, kind, first, size) in enumerate(job.fields[: job.n_fields].tolist()):
        name, fields = content[key : key + key_size].decode(), objects[depth - 1]
        if name in fields:
            return None
        if kind == _OPEN:
            objects[depth:] = [{}]
            fields[name] = Records(count, objects[depth])
        elif kind == _STRING:
            fields[name] = numbers[number]
        else:
            fields[name] = Ragged(items[first : first + size].view(_item_type(kind)), numbers[number])
    return Records(count, objects[0]), job.position

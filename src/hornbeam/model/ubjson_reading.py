"""Reading UBJSON. A kernel checks it and rewrites it as MessagePack, from which msgspec builds the objects.

Typed arrays and the model's trees stay where they are. An extension type of MessagePack points to each.
No-ops, high-precision numbers, typed objects and typed arrays of anything but numbers are refused.
"""

import struct
from typing import Annotated, Any

import msgspec
import numpy as np

from hornbeam.model.digits import put_big_endian
from hornbeam.model.document import invalid, require
from hornbeam.model.limits import MAX_NESTING
from hornbeam.model.tree_fields import CELL, KEYS, LEAST_TREE_BYTES, N_FIELDS, Keys, TreeFields
from hornbeam.model.tree_scanning import take_byte, take_trees
from hornbeam.model.ubjson import TYPES
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import U8, copy
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import minimum, where

_STRING, _CHARACTER, _OBJECT, _OBJECT_END, _ARRAY, _ARRAY_END, _TYPED, _COUNTED = b"SC{}[]$#"
_INT8, _UINT8, _INT16, _INT32, _INT64, _FLOAT32, _FLOAT64, _NULL, _TRUE, _FALSE = b"iUIlLdDZTF"
_AS_MAP, _AS_ARRAY, _AS_STRING, _AS_INT64, _AS_FLOAT32, _AS_FLOAT64 = b"\xdf\xdd\xdb\xd3\xca\xcb"
_AS_NULL, _AS_FALSE, _AS_TRUE, _AS_EXTENSION = b"\xc0\xc2\xc3\xd8"
_TREES = int.from_bytes(b"trees")
_read_extension = struct.Struct(">qq").unpack  # a start and a count

_PROBLEMS = (
    "",
    "the UBJSON ends too early",
    "the UBJSON has a bad length before byte {}",
    "the UBJSON has a bad typed array before byte {}",
    "the UBJSON has an unknown marker before byte {}",
    "the UBJSON is nested too deeply",
    "there are bytes after the end of the UBJSON",
)
_TRUNCATED, _BAD_LENGTH, _BAD_TYPE, _BAD_MARKER, _TOO_DEEP, _TRAILING, _NO_ROOM, _NO_CELLS = range(1, 9)
_FIRST_BYTES, _FIRST_TREES, _ITEM_BYTES = 1 << 16, 128, 32  # the last is ample for all but a string's text

# An open object or array. `count` is -1 if it has an end marker instead. `key` is where its latest key is.
_LEVEL = np.dtype(
    [(name, np.int64) for name in ("is_object", "count", "n_items", "header", "key", "key_size")]
)


class _Rewriting(Struct):
    content: U8
    position: int = 0
    out: U8
    size: int = 0  # of the output so far
    levels: Annotated[Any, _LEVEL]
    depth: int = 0
    cells: Annotated[Any, CELL]
    keys: Keys = KEYS
    n_trees: int = 0
    n_keys: int = 0
    are_keys_sorted: bool = True  # which proves that none repeats
    problem: int = 0


@inline
def _fail(job: _Rewriting, problem: int) -> None:
    job.problem = job.problem or where(job.position < 0, _TRUNCATED, problem)


@inline
def _peek(job: _Rewriting) -> int:
    return job.content[job.position] if 0 <= job.position < len(job.content) else 0


@inline
def _number_bytes(marker: int) -> int:
    size = where((marker == _INT8) | (marker == _UINT8), 1, where(marker == _INT16, 2, 0))
    size = where((marker == _INT32) | (marker == _FLOAT32), 4, size)
    return where((marker == _INT64) | (marker == _FLOAT64), 8, size)


@kernel
def _take_number(job: _Rewriting, marker: int) -> int:
    """An integer, or the bits of a float."""
    number, size = 0, _number_bytes(marker)
    for _ in range(size):
        number = number << 8 | take_byte(job)
    spare_bits = where(marker == _UINT8, 0, 64 - 8 * size) & 63
    return number << spare_bits >> spare_bits  # extends the sign


@kernel
def _take_count(job: _Rewriting, item_bytes: int) -> int:
    """Read the number of items that follow. The result is 0 if there is a problem."""
    marker = take_byte(job)
    count, room = _take_number(job, marker), len(job.content) - job.position
    if _number_bytes(marker) == 0 or (marker == _FLOAT32) | (marker == _FLOAT64) or count < 0:
        _fail(job, _BAD_LENGTH)
    elif job.position < 0 or count > room or count * item_bytes > room:
        _fail(job, _TRUNCATED)
    elif count >> 32 and item_bytes == 0:
        _fail(job, _BAD_LENGTH)
    return 0 if job.problem else count


@kernel
def _put(job: _Rewriting, number: int, size: int) -> None:
    job.size = put_big_endian(job.out, job.size, number, size)


@kernel
def _move_string(job: _Rewriting, size: int) -> None:
    if job.position < 0 or size > len(job.content) - job.position:
        _fail(job, _TRUNCATED)
    elif size + _ITEM_BYTES > len(job.out) - job.size:
        _fail(job, _NO_ROOM)
    else:
        _put(job, _AS_STRING << 32 | size, 5)
        copy(job.content[job.position :][:size], job.out[job.size :])
        job.position, job.size = job.position + size, job.size + size


@kernel
def _move_key(job: _Rewriting, level: Any) -> bool:
    """Return whether the key is that of the trees."""
    size = _take_count(job, 0)
    key, content, at, letters = job.position, job.content, 0, 0
    _move_string(job, size)
    if job.problem:
        return False
    shared = minimum(size, level.key_size)
    while at < shared and content[key + at] == content[level.key + at]:
        at += 1
    if not (content[key + at] > content[level.key + at] if at < shared else size > level.key_size):
        job.are_keys_sorted = False
    level.key, level.key_size, job.n_keys = key, size, job.n_keys + 1
    for at in range(key, key + minimum(size, 6)):
        letters = letters << 8 | content[at]
    return size == 5 and letters == _TREES


@inline
def _put_extension(job: _Rewriting, marker: int, start: int, count: int) -> None:
    _put(job, _AS_EXTENSION << 8 | marker, 2)
    _put(job, start, 8)
    _put(job, count, 8)


@kernel
def _open(job: _Rewriting, is_object: bool, are_trees: bool) -> None:
    """Read the start of an object or an array, or all of a typed array or of the trees."""
    if job.depth == len(job.levels):
        return _fail(job, _TOO_DEEP)
    if not is_object and _peek(job) == _TYPED:
        job.position += 1
        marker = take_byte(job)
        if take_byte(job) != _COUNTED or _number_bytes(marker) == 0:
            return _fail(job, _BAD_TYPE)
        count = _take_count(job, _number_bytes(marker))
        _put_extension(job, marker, job.position, count)
        job.position += count * _number_bytes(marker)
        return None
    count = -1
    if _peek(job) == _COUNTED:
        job.position += 1
        count = _take_count(job, 0)
    if are_trees and not is_object and job.n_trees == 0 and 0 < count <= len(job.content) // LEAST_TREE_BYTES:
        job.n_trees, start = count, job.position
        if count * N_FIELDS > len(job.cells):
            return _fail(job, _NO_CELLS)
        if take_trees(job, job.cells[: count * N_FIELDS]):
            return _put_extension(job, _OBJECT, 0, count)
        job.position = start  # reading them as any other list will succeed, or say what is wrong
    level, job.depth = job.levels[job.depth], job.depth + 1
    level.is_object, level.count, level.n_items, level.header, level.key_size = (
        is_object,
        count,
        0,
        job.size,
        -1,
    )
    return _put(job, where(is_object, _AS_MAP, _AS_ARRAY) << 32, 5)


@kernel
def _move_value(job: _Rewriting, are_trees: bool) -> None:
    marker = take_byte(job)
    if (marker == _OBJECT) | (marker == _ARRAY):
        _open(job, marker == _OBJECT, are_trees)
    elif (marker == _STRING) | (marker == _CHARACTER):
        _move_string(job, _take_count(job, 0) if marker == _STRING else 1)
    elif _number_bytes(marker):
        _put(
            job, where(marker == _FLOAT32, _AS_FLOAT32, where(marker == _FLOAT64, _AS_FLOAT64, _AS_INT64)), 1
        )
        _put(job, _take_number(job, marker), where(marker == _FLOAT32, 4, 8))
    elif (marker == _NULL) | (marker == _TRUE) | (marker == _FALSE):
        _put(job, where(marker == _NULL, _AS_NULL, where(marker == _TRUE, _AS_TRUE, _AS_FALSE)), 1)
    else:
        _fail(job, _BAD_MARKER)


@task
def _rewrite(job: _Rewriting, index: int, worker: int) -> None:
    _move_value(job, False)
    while job.depth and not job.problem:
        level = job.levels[job.depth - 1]
        has_ended = level.count < 0 and _peek(job) == where(level.is_object != 0, _OBJECT_END, _ARRAY_END)
        if has_ended or level.n_items == level.count:
            put_big_endian(job.out, level.header + 1, level.n_items, 4)
            job.position, job.depth = job.position + has_ended, job.depth - 1
        elif len(job.out) - job.size < _ITEM_BYTES:
            _fail(job, _NO_ROOM)
        else:
            level.n_items += 1
            are_trees = _move_key(job, level) if level.is_object else False
            if not job.problem:
                _move_value(job, are_trees)
    if job.position != len(job.content):
        _fail(job, _TRAILING)


def decode(content: bytes | bytearray) -> Any:
    """The document. Its typed arrays and its trees are views of the content."""
    source, n_bytes, n_trees = np.frombuffer(content, np.uint8), _FIRST_BYTES, _FIRST_TREES
    while True:
        out, cells = np.empty(n_bytes, np.uint8), np.empty((n_trees, N_FIELDS), CELL)
        job = _Rewriting(content=source, out=out, levels=np.empty(MAX_NESTING, _LEVEL), cells=cells)
        _rewrite(job)
        if (problem := job.problem) < _NO_ROOM:
            break
        n_bytes, n_trees = 16 * n_bytes if problem == _NO_ROOM else n_bytes, max(n_trees, job.n_trees)
    if problem:
        raise invalid(_PROBLEMS[problem].format(job.position))

    def look_up(marker: int, extension: memoryview) -> Any:
        start, count = _read_extension(extension)
        if marker == _OBJECT:
            return TreeFields(source, cells[:count])
        return np.ndarray(count, TYPES[marker], source, start)

    try:
        document = msgspec.msgpack.decode(out.data[: job.size], ext_hook=look_up)
    except (UnicodeDecodeError, msgspec.DecodeError):
        raise invalid("a string is not UTF-8") from None
    require(job.are_keys_sorted or _count_keys(document) == job.n_keys, "the UBJSON repeats a key")
    return document


def _count_keys(value: Any) -> int:
    if isinstance(value, dict):
        return len(value) + sum(map(_count_keys, value.values()))
    return sum(map(_count_keys, value)) if isinstance(value, list) else 0

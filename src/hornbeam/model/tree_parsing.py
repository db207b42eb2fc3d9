"""Parsing a JSON model's trees in compiled code, if they are laid out as XGBoost and hornbeam write them.

The parser gives up at anything else, such as a space or a NaN, and leaves the file to a general one.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.model.digits import POWERS, Powers, nearest_float32, put_big_endian
from hornbeam.model.tree_fields import (
    CELL,
    FLOAT32,
    INTEGER,
    KEYS,
    LEAST_TREE_BYTES,
    N_FIELDS,
    OBJECT,
    TREE_PARAM,
    UINT8,
    Keys,
    TreeFields,
    find_field,
    item_bytes,
)
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import U8, clear
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import reinterpret, where

_OPEN, _CLOSE, _END, _COMMA, _QUOTE, _COLON, _MINUS, _PLUS, _POINT, _E, _ZERO = b'[]},":-+.e0'
_LOWER_CASE = 0x20
_MAX_DIGITS = 15  # so that they are exact in float64
_MARGIN = 64  # bytes. No number, or key with its punctuation, is read further than this


class _Parsing(Struct):
    content: U8  # a whole file, of which more than `_MARGIN` bytes follow the trees
    position: int  # negative once the parser has given up
    cells: Annotated[Any, CELL]
    n_trees: int = 0
    items: U8
    size: int = 1  # of the items so far. A field that starts at 0 is absent
    keys: Keys = KEYS
    powers: Powers = POWERS


@inline
def _read_digits(text: U8, at: int, number: int) -> tuple[int, int]:
    """Append digits to a number, up to one more than it can take. Return it, and the position after them."""
    stop = at + _MAX_DIGITS + 1
    while at < stop and 0 <= text[at] - _ZERO < 10:
        number, at = 10 * number + text[at] - _ZERO, at + 1
    return number, at


@inline
def _read_whole(text: U8, at: int) -> tuple[int, int]:
    """The digits that start a number, and the position after them, or -1 if JSON does not allow them."""
    number, stop = _read_digits(text, at, 0)
    return number, where((stop > at) & ((stop == at + 1) | (text[at] != _ZERO)), stop, -1)


@inline
def _read_float(text: U8, start: int, powers: Powers) -> tuple[Any, int]:
    """The bits of a float32 that has no sign, and the position after it, or -1."""
    digits, at = _read_whole(text, start)
    if at < 0:
        return 0, -1
    n_digits, exponent = at - start - (digits == 0), 0
    if text[at] == _POINT:
        digits, stop = _read_digits(text, at + 1, digits)
        if stop == at + 1:
            return 0, -1
        n_digits, exponent, at = n_digits + stop - at - 1, at + 1 - stop, stop
    if text[at] | _LOWER_CASE == _E:
        first = at + 1 + ((text[at + 1] == _MINUS) | (text[at + 1] == _PLUS))
        power, stop = _read_digits(text, first, 0)
        exponent, at = exponent + where(text[at + 1] == _MINUS, -power, power), where(stop > first, stop, -1)
    value = nearest_float32(digits, exponent, powers)
    return np.int64(reinterpret(value, np.int32)), where((n_digits <= _MAX_DIGITS) & (value == value), at, -1)


@kernel
def _take_items(job: _Parsing, kind: int) -> int:
    """Read an array from after its opening bracket, and return its length."""
    text, items, at, size, count = job.content, job.items, job.position, job.size, 0
    is_open = text[at] != _CLOSE
    at += not is_open
    while is_open:
        if len(text) - at < _MARGIN or len(items) - size < 8:
            return -1
        is_negative = where(text[at] == _MINUS, 1, 0)
        if kind == FLOAT32:
            bits, stop = _read_float(text, at + is_negative, job.powers)
            # Without a point or an exponent, -0 is an integer, and so 0.
            number = bits | where((bits == 0) & (stop == at + 2), 0, is_negative << 31)
        else:
            number, stop = _read_whole(text, at + is_negative)
            number = where(is_negative != 0, -number, number)
            fits = 0 <= number < 256 if kind == UINT8 else number == np.int32(number)
            stop = where(fits, stop, -1)
        if stop < 0 or (text[stop] != _COMMA and text[stop] != _CLOSE):
            return -1
        put_big_endian(items, size, number << 64 - 8 * item_bytes(kind), 8)
        is_open, at, size, count = text[stop] == _COMMA, stop + 1, size + item_bytes(kind), count + 1
    job.position, job.size = at, size
    return count


@inline
def _skip(job: _Parsing, byte: int) -> bool:
    is_there = len(job.content) - job.position > _MARGIN and job.content[job.position] == byte
    job.position += is_there
    return is_there


@kernel
def _take_integer(job: _Parsing) -> int:
    """Read a whole number, with or without quotes. Return -1 for anything else."""
    is_quoted = _skip(job, _QUOTE)
    number, stop = _read_whole(job.content, job.position)
    job.position = where(stop < 0, job.position, stop)
    return number if stop >= 0 and (not is_quoted or _skip(job, _QUOTE)) else -1


@kernel
def _take_tree(job: _Parsing, cells: Any) -> bool:
    """Read an object, and say whether it has only known fields of their usual kinds, in the usual order."""
    field, stop, separator = -1, TREE_PARAM + 1, OBJECT
    while _skip(job, separator):
        if not _skip(job, _QUOTE):
            return False
        size = 0
        while size < _MARGIN // 2 and job.content[job.position + size] != _QUOTE:
            size += 1
        field = find_field(job.keys, job.content[job.position :], size, field + 1, stop)
        job.position += size
        if field < 0 or not (_skip(job, _QUOTE) and _skip(job, _COLON)):
            return False
        cell, kind, separator = cells[field], job.keys.kinds[field], _COMMA
        cell.start = job.size
        if kind == OBJECT:
            separator, stop = OBJECT, N_FIELDS
        elif kind == INTEGER:
            cell.number = _take_integer(job)
        else:
            cell.number = _take_items(job, kind) if _skip(job, _OPEN) else -1
        if cell.number < 0:
            return False
    return field > TREE_PARAM and _skip(job, _END) and _skip(job, _END)


@task
def _parse(job: _Parsing, index: int, worker: int) -> None:
    separator = _OPEN
    while (job.n_trees + 1) * N_FIELDS <= len(job.cells) and _skip(job, separator):
        cells = job.cells[job.n_trees * N_FIELDS :][:N_FIELDS]
        clear(cells)
        if not _take_tree(job, cells):
            job.position = -1
            return
        separator, job.n_trees = _COMMA, job.n_trees + 1
    if not _skip(job, _CLOSE):
        job.position = -1


def parse_trees(content: bytes | bytearray, start: int) -> tuple[TreeFields, int] | None:
    """The list of trees at `start`, and where it ends, unless the parser gives up."""
    cells = np.empty((len(content) // LEAST_TREE_BYTES, N_FIELDS), CELL)
    items = np.empty(2 * len(content), np.uint8)  # pages that are not touched take no memory
    job = _Parsing(content=np.frombuffer(content, np.uint8), position=start, cells=cells, items=items)
    _parse(job)
    return (TreeFields(items, cells[: job.n_trees]), job.position) if job.position >= 0 else None

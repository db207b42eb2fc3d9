"""Model documents as JSON text.

XGBoost's dialect is read: it has bare NaN and Infinity, and few escapes. Strict JSON is written, unless the
model holds a NaN, which JSON cannot spell.
"""

import json
import math
import re
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hornbeam.model.document import Ragged, Records, invalid
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, F64, I64, U8, copy, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import reinterpret, rint, where

OVERFLOWING = 1e39  # a JSON number that every reader rounds to float32's infinity

_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|.)")
_UNREADABLE_TO_XGBOOST = {rb"\b": rb"\u0008", rb"\f": rb"\u000c"}
_BLOCK_VALUES = 8192  # these stay in the cache
_encode = msgspec.json.encode

_MOST_BYTES = 21  # of a number and its comma
_OPEN, _CLOSE, _COMMA, _MINUS, _POINT, _E, _ZERO = b"[],-.e0"
_WORDS = np.frombuffer(b"0.0 NaN 1e39", np.uint8)  # the last is `OVERFLOWING`
_ONE = 60
_POWERS = np.array([float(f"1e{exponent}") for exponent in range(-_ONE, _ONE)])


def decode(content: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(content)
        except msgspec.DecodeError:
            # The slower parser knows NaN. XGBoost does not escape a backslash before a u, as in C:\users.
            repaired = _ESCAPE.sub(lambda found: rb"\\u" if found[0] == rb"\u" else found[0], content)
            return json.loads(repaired.decode(), strict=False)
    except (ValueError, RecursionError) as error:
        raise invalid(f"the JSON cannot be parsed ({error})") from None


def encode(document: Any) -> bytearray:
    content = bytearray()
    msgspec.json.Encoder().encode_into(_plain(document), content)
    end = content.rfind(b"\\") + 2  # names come before the trees, which have no escapes
    head = bytes(content[:end])
    content[:end] = _ESCAPE.sub(lambda found: _UNREADABLE_TO_XGBOOST.get(found[0], found[0]), head)
    return content


def shortest_decimals(values: F32) -> F64:
    """The float64 numbers with the fewest digits that round to `values`, so that they print briefly."""
    result = np.empty(len(values))
    with np.errstate(all="ignore"):
        for start in range(0, len(values), _BLOCK_VALUES):
            result[start : start + _BLOCK_VALUES] = _shorten(values[start : start + _BLOCK_VALUES])
    return result


def _shorten(values: F32) -> F64:
    brief = wide = values.astype(np.float64)
    exponents = np.floor(np.log10(np.abs(wide)))
    scale = 10.0 ** np.where(np.isfinite(exponents), 8 - exponents, 0)
    for _ in range(4):  # nine digits always do, and six cover all that need fewer
        rounded = np.rint(wide * scale) / scale
        brief = np.where(rounded.astype(np.float32) == values, rounded, brief)
        scale /= 10
    return brief


def _number(value: float) -> float | msgspec.Raw:
    return msgspec.Raw(b"NaN") if math.isnan(value) else min(max(value, -OVERFLOWING), OVERFLOWING)


class _Printing(Struct):
    """Arrays of `floats` or else of `integers`, and their text."""

    floats: F32 = EMPTY
    integers: I64 = EMPTY
    sizes: I64
    powers: F64 = _POWERS
    words: U8 = _WORDS
    text: U8
    ends: I64


@inline
def _put_digits(text: U8, end: int, number: int, count: int) -> None:
    """Write the last `count` digits of a number so that they stop at `end`."""
    rest = np.uint64(number)
    for at in range(end - 1, end - 1 - count, -1):
        text[at], rest = _ZERO + np.int64(rest % np.uint64(10)), rest // np.uint64(10)


@inline
def _put_integer(text: U8, at: int, number: int) -> int:
    text[at] = _MINUS
    at, count, rest = at + (number < 0), 1, np.uint64(abs(number))
    while rest >= np.uint64(10):
        count, rest = count + 1, rest // np.uint64(10)
    _put_digits(text, at + count, abs(number), count)
    return at + count


@inline
def _shortest_digits(size: Any, powers: F64) -> tuple[int, int, int]:
    """For a positive float32: the fewest digits that name it, their number, and the first one's exponent."""
    wide = np.float64(size)
    exponent = ((reinterpret(wide, np.int64) >> 52) - 1023) * 1233 >> 12  # 1233 / 4096 is about log10(2)
    exponent += wide >= powers[_ONE + exponent + 1]
    digits, count = 0, 9
    for shown in range(9, 5, -1):  # nine digits always do, and six cover all that need fewer
        rounded = rint(wide * powers[_ONE + shown - 1 - exponent])
        back = rounded * powers[_ONE - shown + 1 + exponent]
        # The margin is wider than this arithmetic's error, so that any correct reader agrees.
        fits = (np.float32(back * (1 - 1e-15)) == size) & (np.float32(back * (1 + 1e-15)) == size)
        digits, count = where(fits | (shown == 9), np.int64(rounded), digits), where(fits, shown, count)
    if digits >= powers[_ONE + count]:  # rounding has carried
        count, exponent = count + 1, exponent + 1
    while np.uint64(digits) % np.uint64(10) == 0:
        digits, count = reinterpret(np.uint64(digits) // np.uint64(10), np.int64), count - 1
    return digits, count, exponent


@kernel
def _put_float(job: _Printing, at: int, value: Any) -> int:
    """Write a float as msgspec would write its shortest decimal, and return the position after it."""
    text, size = job.text, abs(value)
    text[at] = _MINUS
    at += (reinterpret(value, np.int32) < 0) & (value == value)
    if not 0 < size < np.inf:
        copy(part(job.words, where(size == 0, 0, where(value != value, 1, 2)), 4), text[at:])
        return at + 3 + (size == np.inf)
    digits, count, exponent = _shortest_digits(size, job.powers)
    is_plain = -5 <= exponent < 16
    if is_plain and exponent < 0:
        _put_digits(text, at + 1 - exponent + count, digits, 1 - exponent + count)
        text[at + 1] = _POINT
        return at + 1 - exponent + count
    n_whole = where(is_plain, exponent + 1, 1)
    while is_plain and count <= n_whole:
        digits, count = 10 * digits, count + 1
    _put_digits(text, at + 1 + count, digits, count)
    for index in range(at, at + n_whole):
        text[index] = text[index + 1]
    text[at + n_whole] = _POINT
    at += count + (count > n_whole)
    if is_plain:
        return at
    text[at] = _E
    return _put_integer(text, at + 1, exponent)


@task
def _print_arrays(job: _Printing, index: int, worker: int) -> None:
    text, floats, integers, at, first = job.text, job.floats, job.integers, 0, 0
    for array in range(len(job.sizes)):
        text[at], size = _OPEN, job.sizes[array]
        for item in range(first, first + size):
            at = (
                _put_float(job, at + 1, floats[item])
                if len(floats)
                else _put_integer(text, at + 1, integers[item])
            )
            text[at] = _COMMA
        at += size == 0
        text[at], job.ends[array] = _CLOSE, at + 1
        at, first = at + 1, first + size


def _arrays(values: NDArray[Any], sizes: I64) -> list[Any]:
    """The text of each array."""
    if not len(values):
        return [b"[]"] * len(sizes)
    text = np.empty(_MOST_BYTES * len(values) + 2 * len(sizes), np.uint8)
    job = _Printing(sizes=sizes, text=text, ends=np.empty(len(sizes), np.int64))
    if values.dtype.kind == "f":
        job.floats = np.ascontiguousarray(values, np.float32)
    else:
        job.integers = np.ascontiguousarray(values, np.int64)
    _print_arrays(job)
    content = text.data
    return [content[start:stop].tobytes() for start, stop in pairwise([0, *job.ends.tolist()])]


def _objects(records: Records) -> list[bytes]:
    """The text of each object."""
    keys, columns = [], []
    for key, column in sorted(records.fields.items()):
        keys.append(_encode(key) + b":%b")
        if isinstance(column, Records):
            columns.append(_objects(column))
        elif isinstance(column, Ragged):
            columns.append(_arrays(column.values, column.sizes))
        else:
            columns.append(list(map(_encode, column)))
    template = b"{" + b",".join(keys) + b"}"
    return [template % row for row in zip(*columns, strict=True)]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return value if set(map(type, value)) <= {int, str} else [_plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return msgspec.Raw(_arrays(value, np.array([len(value)], np.int64))[0])
    if isinstance(value, Records):
        return list(map(msgspec.Raw, _objects(value)))
    return _number(float(value)) if isinstance(value, float) else value

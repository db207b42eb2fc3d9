"""Compiled parsers for blocks of plain libsvm and CSV text. They give up on anything unusual."""

import functools
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F64, I32, I64, U8, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import load, mask_to_bits, minimum, reinterpret, where

PADDING = b"\n" * 48  # must end a block, so that a vector can be read from anywhere in it

_WINDOW = 32  # bytes, in which a number's digits must end
_MOST_EXPONENT = 200
_NEWLINE, _RETURN, _SPACE, _TAB, _HASH, _COLON, _POINT, _MINUS, _PLUS, _E, _ZERO = b"\n\r \t#:.-+e0"
_NAN, _NA, _INF, _QID = (int.from_bytes(word, "little") for word in (b"nan", b"NA", b"inf", b"qid:"))


class _Text(Struct):
    text: U8
    whole_powers: I64  # of ten, from 0 to 8
    powers: F64  # of ten, from -_MOST_EXPONENT on, each as a float and what that leaves out


@functools.cache
def _powers() -> dict[str, Any]:
    exact = [Fraction(10) ** each for each in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
    pairs = [(float(each), float(each - Fraction(float(each)))) for each in exact]
    return {"whole_powers": 10 ** np.arange(9, dtype=np.int64), "powers": np.array(pairs)}


@inline
def _eight_bytes(text: U8, at: int) -> int:
    return int(view(text[at:], np.int64)[0])


@inline
def _non_digits(text: U8, at: int) -> int:
    """A bit for each byte from `at` on that is no digit, and for those beyond the window."""
    window = load(text, at, _WINDOW)
    return mask_to_bits((window < _ZERO) | (window > _ZERO + 9)) | -1 << _WINDOW


@inline
def _value_of(text: U8, at: int, count: int) -> int:
    """The value of up to eight digits, which are handled side by side in one integer."""
    word = (_eight_bytes(text, at) & 0x0F0F0F0F0F0F0F0F) << 4 * (8 - count) << 4 * (8 - count)
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF
    return (word * 10000 + (word >> 32)) & 0xFFFFFFFF


@inline
def _digits(text: U8, at: int) -> tuple[int, int]:
    """The value of the first eight digits or fewer, and their number."""
    count = lowest_bit(_non_digits(text, at) | 1 << 8)
    return _value_of(text, at, count), count


@inline
def _halves(value: float) -> tuple[float, float]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


@inline
def _scaled(powers: F64, whole: int, fraction: float, exponent: int) -> float:
    """The float nearest to `(whole + fraction) * 10**exponent`, or NaN if that is too close to call.

    The product is taken in two floats (Dekker, 1971), which leaves an error below 2**-80 of it.
    """
    if abs(exponent) > _MOST_EXPONENT:
        return np.nan
    power, power_rest = powers[2 * (exponent + _MOST_EXPONENT)], powers[2 * (exponent + _MOST_EXPONENT) + 1]
    value = np.float64(whole)
    value_rest, product = (whole - np.int64(value)) + fraction, value * power
    (a, b), (c, d) = _halves(value), _halves(power)
    rest = (a * c - product + a * d + b * c + b * d) + (value * power_rest + value_rest * power)
    low, high = product + (rest - product * 2.0**-80), product + (rest + product * 2.0**-80)
    return low if low == high else np.nan


@inline
def _signed(size: float, sign_bit: int) -> float:
    """Choosing between two floats would compile to a branch, which signs make unpredictable."""
    return reinterpret(reinterpret(size, np.int64) | sign_bit, np.float64)


@inline
def _number(text: U8, whole_powers: I64, powers: F64, start: int) -> tuple[float, int]:
    """The number at `start`, correctly rounded, and where it ends. That is `start` if there is none.

    It stops in the middle of one with too many digits, which the caller finds by the byte that follows.
    """
    sign = int(text[start] == _MINUS) << 63
    first = start + ((text[start] == _MINUS) | (text[start] == _PLUS))
    non_digits = _non_digits(text, start) >> (first - start)
    n_before = lowest_bit(non_digits)
    after_point = first + n_before + (text[first + n_before] == _POINT)
    n_after = lowest_bit(non_digits >> (after_point - first))
    at = after_point + n_after
    if n_before + n_after == 0:
        word = (_eight_bytes(text, first) | 0x202020) & 0xFFFFFF  # in lower case
        return where(word == _INF, _signed(np.inf, sign), np.nan), first + 3 if word in (
            _NAN,
            _INF,
        ) else start
    # Up to 18 digits fit `whole`. Most come eight at a time, without a branch.
    n_quick = where(n_before > 8, 0, minimum(n_after, minimum(16, 18 - n_before)))
    whole = text[first] - _ZERO if n_before == 1 else _value_of(text, first, minimum(n_before, 8))
    whole = whole * whole_powers[minimum(n_quick, 8)] + _value_of(text, after_point, minimum(n_quick, 8))
    if n_quick > 8:
        whole = whole * whole_powers[n_quick - 8] + _value_of(text, after_point + 8, n_quick - 8)
    fraction, unit, exponent = 0.0, 1.0, -n_after
    for position in range(where(n_before > 8, first + 8, after_point + n_quick), at):
        if text[position] != _POINT and whole < 10**17:
            whole = 10 * whole + text[position] - _ZERO
        elif text[position] != _POINT:
            unit, exponent = unit / 10, exponent + 1
            fraction += (text[position] - _ZERO) * unit
    if text[at] | 0x20 == _E:
        first = at + 1 + ((text[at + 1] == _MINUS) | (text[at + 1] == _PLUS))
        digits, count = _digits(text, first)
        exponent, at = exponent + where(text[at + 1] == _MINUS, -digits, digits), first + count
        if not count:
            return np.nan, start
    if n_before + n_after <= 15 and -22 <= exponent <= 0:  # one rounding of exact operands
        return _signed(whole / powers[2 * (_MOST_EXPONENT - exponent)], sign), at
    value = _scaled(powers, whole, fraction, exponent)
    return _signed(value, sign), at if value == value else start


@inline
def _ends_line(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)


class _Csv(Struct):
    source: _Text
    delimiter: int
    width: int
    values: F64
    n_values: int = -1  # until all of the text is parsed


@task
def _parse_csv(job: _Csv, index: int, worker: int) -> None:
    text, whole_powers, powers = job.source.text, job.source.whole_powers, job.source.powers
    values, delimiter, width, at, count = job.values, job.delimiter, job.width, 0, 0
    while at < len(text):
        if _ends_line(text[at]):
            at += 1
            continue
        line_start = at
        for column in range(width):
            values[count], end = _number(text, whole_powers, powers, at)
            end += 2 * (end == at and _eight_bytes(text, at) & 0xFFFF == _NA)
            if not (text[end] == delimiter if column < width - 1 else _ends_line(text[end])):
                return
            at, count = end + 1, count + 1
        if at - line_start == width:  # only separators, which may or may not be a row
            return
    job.n_values = count


def parse_csv(block: bytes, delimiter: str, width: int) -> F64 | None:
    """Rows by columns, unless a line has another width or a cell is not a number, `NA` or empty."""
    source = _Text(text=np.frombuffer(block, np.uint8), **_powers())
    job = _Csv(source=source, delimiter=ord(delimiter), width=width, values=np.empty(len(block)))
    _parse_csv(job)
    return job.values[: job.n_values].reshape(-1, width).copy() if job.n_values >= 0 else None


class _Libsvm(Struct):
    source: _Text
    labels: F64
    weights: F64
    qids: I64
    lengths: I32
    indices: I32
    values: F64
    counts: I64  # of labels, weights, qids and values; they stay -1 unless all of the text is parsed


@task
def _parse_libsvm(job: _Libsvm, index: int, worker: int) -> None:
    text, whole_powers, powers = job.source.text, job.source.whole_powers, job.source.powers
    indices, values, is_label = job.indices, job.values, True
    at = n_labels = n_weights = n_qids = n_values = 0
    while at < len(text):
        byte = text[at]
        if byte == _HASH:
            while not _ends_line(text[at]):
                at += 1
            continue
        if _ends_line(byte) | (byte == _SPACE) | (byte == _TAB):
            at, is_label = at + 1, is_label | _ends_line(byte)
            continue
        if is_label:
            job.labels[n_labels], end = _number(text, whole_powers, powers, at)
            job.lengths[n_labels], n_labels, is_label = 0, n_labels + 1, False
            if end > at and text[end] == _COLON:
                at = end + 1
                job.weights[n_weights], end = _number(text, whole_powers, powers, at)
                n_weights += 1
        elif _eight_bytes(text, at) & 0xFFFFFFFF == _QID:
            job.qids[n_qids], count = _digits(text, at + 4)
            at, end, n_qids = at + 4, at + 4 + count, n_qids + 1
        else:
            indices[n_values], count = _digits(text, at)
            values[n_values], end = 1.0, at + count
            if count and text[end] == _COLON:
                at = end + 1
                values[n_values], end = _number(text, whole_powers, powers, at)
            job.lengths[n_labels - 1] += 1
            n_values += 1
        if end == at or not (text[end] <= _SPACE or text[end] == _HASH):
            return
        at = end + (text[end] == _SPACE)
    job.counts[0], job.counts[1], job.counts[2], job.counts[3] = n_labels, n_weights, n_qids, n_values


def parse_libsvm(block: bytes) -> list[NDArray[Any]] | None:
    """The labels, weights, query ids, lines' lengths, indices and values, unless a word is unusual."""
    most = len(block) // 2
    job = _Libsvm(
        source=_Text(text=np.frombuffer(block, np.uint8), **_powers()),
        labels=np.empty(most),
        weights=np.empty(most // 2),
        qids=np.empty(most // 2, np.int64),
        lengths=np.empty(most, np.int32),
        indices=np.empty(most, np.int32),
        values=np.empty(most),
        counts=np.full(4, -1, np.int64),
    )
    _parse_libsvm(job)
    fields: list[NDArray[Any]] = [job.labels, job.weights, job.qids, job.lengths, job.indices, job.values]
    counts = job.counts
    if counts[0] < 0:
        return None
    return [field[: counts[each]].copy() for field, each in zip(fields, (0, 1, 2, 0, 3, 3), strict=True)]

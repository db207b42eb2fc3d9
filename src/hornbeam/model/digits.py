"""Numbers as text or bytes, inside kernels. Each `put` function returns the position after what it wrote."""

import struct
from typing import Any

import numpy as np

from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import F64, U8
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import reinterpret, rint, where

OVERFLOWING = 1e39  # a JSON number that every reader rounds to float32's infinity
MOST_FLOAT_BYTES, MOST_INTEGER_BYTES = 20, 21  # with a comma

_MINUS, _PLUS, _POINT, _E, _ZERO = b"-+.e0"
_JSON_ZERO, _JSON_NAN, _JSON_INFINITY, _NAN, _INFINITY, _LONG_INFINITY = (
    int.from_bytes(word, "little") for word in (b"0.0", b"NaN", b"1e39", b"nan", b"inf", b"1e+39")
)
_MOST_EXACT = 22  # the highest power of ten that float64 holds exactly
_ONE = 60  # where the tables have the power 0


def _split_power(exponent: int) -> tuple[float, float, float]:
    """A power of ten; its first 29 bits, whose product with a float32 is exact; and the rest of it."""
    above, below = (10**exponent, 1) if exponent >= 0 else (1, 10**-exponent)
    high = struct.unpack(">d", struct.pack(">d", above / below)[:5] + bytes(3))[0]
    own_above, own_below = high.as_integer_ratio()
    return above / below, high, (above * own_below - own_above * below) / (below * own_below)


class Powers(Struct):
    nearest: F64
    high: F64
    low: F64


_TABLES = np.array([_split_power(exponent) for exponent in range(-_ONE, _ONE)]).T.copy()
POWERS = Powers(nearest=_TABLES[0], high=_TABLES[1], low=_TABLES[2])


@inline
def put_letters(text: U8, at: int, letters: int) -> int:
    """Write up to seven bytes, which are given as a little-endian number."""
    while letters:
        text[at], at, letters = letters & 0xFF, at + 1, letters >> 8
    return at


@inline
def put_big_endian(out: U8, at: int, number: int, size: int) -> int:
    """Write the last `size` bytes of a number."""
    for index in range(size):
        out[at + index] = number >> 8 * (size - 1 - index) & 0xFF
    return at + size


@inline
def _put_digits(text: U8, at: int, number: int, count: int) -> int:
    """Write the last `count` digits of a number."""
    rest = np.uint64(number)
    for place in range(at + count - 1, at - 1, -1):
        text[place], rest = _ZERO + np.int64(rest % np.uint64(10)), rest // np.uint64(10)
    return at + count


@kernel
def put_integer(text: U8, at: int, number: int) -> int:
    text[at] = _MINUS
    count, rest = 1, np.uint64(abs(number))
    while rest >= np.uint64(10):
        count, rest = count + 1, rest // np.uint64(10)
    return _put_digits(text, at + (number < 0), abs(number), count)


@inline
def _exponent_of(wide: float, powers: Powers) -> int:
    exponent = ((reinterpret(wide, np.int64) >> 52) - 1023) * 1233 >> 12  # 1233 / 4096 is about log10(2)
    return exponent + (wide >= powers.nearest[_ONE + exponent + 1])


@inline
def _tidied(digits: int, count: int, exponent: int, powers: Powers) -> tuple[int, int, int]:
    """Allow for a carry in rounding, and drop the zeros at the end."""
    if digits >= powers.nearest[_ONE + count]:
        count, exponent = count + 1, exponent + 1
    while np.uint64(digits) % np.uint64(10) == 0:
        digits, count = reinterpret(np.uint64(digits) // np.uint64(10), np.int64), count - 1
    return digits, count, exponent


@inline
def _surely_rounded(wide: float) -> Any:
    """The nearest float32, or NaN if an error in the last bits of `wide` could make it another."""
    low, high = np.float32(wide * (1 - 1e-15)), np.float32(wide * (1 + 1e-15))
    return where(low == high, low, np.float32(np.nan))


@inline
def nearest_float32(digits: int, exponent: int, powers: Powers) -> Any:
    """`digits * 10**exponent` as it comes out when read through float64, or NaN if that is in doubt."""
    if 0 <= exponent <= _MOST_EXACT:
        return np.float32(digits * powers.nearest[_ONE + exponent])
    if -_ONE <= exponent < _ONE:
        return _surely_rounded(digits * powers.nearest[_ONE + exponent])
    return np.float32(np.nan)


@inline
def _shortest_digits(size: Any, powers: Powers) -> tuple[int, int, int]:
    """For a positive float32: the fewest digits that name it, their number, and the first one's exponent."""
    wide, nearest = np.float64(size), powers.nearest
    digits, count, exponent = 0, 9, _exponent_of(wide, powers)
    for shown in range(9, 5, -1):  # nine digits always do, and six cover all that need fewer
        rounded = rint(wide * nearest[_ONE + shown - 1 - exponent])
        fits = _surely_rounded(rounded * nearest[_ONE - shown + 1 + exponent]) == size
        digits, count = where(fits | (shown == 9), np.int64(rounded), digits), where(fits, shown, count)
    return _tidied(digits, count, exponent, powers)


@inline
def _nine_digits(size: Any, powers: Powers) -> tuple[int, int, int]:
    """Likewise for nine digits, correctly rounded."""
    exponent = _exponent_of(np.float64(size), powers)
    high, low = size * powers.high[_ONE + 8 - exponent], size * powers.low[_ONE + 8 - exponent]
    even = 2 * rint(high / 2)  # so that a tie goes to the even neighbour
    return _tidied(int(even + rint(high - even + low)), 9, exponent, powers)


@inline
def _put_decimal(text: U8, at: int, digits: int, count: int, exponent: int, least_decimals: int) -> int:
    """Write digits with a point among them, unless that would come last."""
    if exponent < 0:
        stop = _put_digits(text, at, digits, 1 - exponent + count)
        text[at + 1] = _POINT
        return stop
    while count <= exponent + least_decimals:
        digits, count = 10 * digits, count + 1
    _put_digits(text, at + 1, digits, count)
    for index in range(at, at + exponent + 1):
        text[index] = text[index + 1]
    text[at + exponent + 1] = _POINT
    return at + count + (count > exponent + 1)


@inline
def _put_sign(text: U8, at: int, value: Any) -> int:
    text[at] = _MINUS
    return at + ((reinterpret(value, np.int32) < 0) & (value == value))


@kernel
def put_shortest(text: U8, at: int, value: Any, powers: Powers) -> int:
    """Write a float32 as msgspec would write its shortest decimal. Infinity is written as `OVERFLOWING`."""
    at, size = _put_sign(text, at, value), abs(value)
    if not 0 < size < np.inf:
        return put_letters(text, at, where(size == 0, _JSON_ZERO, where(size > 0, _JSON_INFINITY, _JSON_NAN)))
    digits, count, exponent = _shortest_digits(size, powers)
    if -5 <= exponent < 16:
        return _put_decimal(text, at, digits, count, exponent, 1)
    return put_integer(text, put_letters(text, _put_decimal(text, at, digits, count, 0, 0), _E), exponent)


@kernel
def put_nine_digits(text: U8, at: int, value: Any, powers: Powers, is_json: bool) -> int:
    """Write a float32 as the format "%.9g" does, but with JSON's spellings if it is not finite."""
    at, size = _put_sign(text, at, value), abs(value)
    if not 0 < size < np.inf:
        infinity, nan = where(is_json, _LONG_INFINITY, _INFINITY), where(is_json, _JSON_NAN, _NAN)
        return put_letters(text, at, where(size == 0, _ZERO, where(size > 0, infinity, nan)))
    digits, count, exponent = _nine_digits(size, powers)
    if -4 <= exponent < 9:
        return _put_decimal(text, at, digits, count, exponent, 0)
    at = _put_decimal(text, at, digits, count, 0, 0)
    text[at], text[at + 1] = _E, where(exponent < 0, _MINUS, _PLUS)
    return _put_digits(text, at + 2, abs(exponent), 2)

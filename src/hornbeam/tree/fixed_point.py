"""Choosing the gradient scale: the powers of two by which a tree's gradients and Hessians become integers.

Integer sums are exact, so a tree does not depend on the order of its rows. A *wide* scale is as fine as a
64-bit total allows. A *narrow* one gives a typical gradient about 18 bits, so that a gradient and a Hessian
can share one 64-bit accumulator for thousands of rows. Either way no total can overflow.

The choice rests on the *gradient stats*, an integer array that threads and workers can merge exactly. It has
one half for gradients and one for Hessians. Each half counts a fixed sample of the rows by float32 exponent,
and then holds the bits of the largest magnitude among all the rows.
"""

from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import F32, I32, I64, U32, part, view
from hornbeam.runtime.vectors import (
    load,
    max_lane,
    maximum,
    minimum,
    reinterpret,
    rint,
    splat,
    unzip_lanes,
    where,
)
from hornbeam.tree.state import GrowerState

AUTO, SINGLE, DOUBLE = range(3)
PRECISIONS = {"auto": AUTO, "single": SINGLE, "double": DOUBLE}

_LARGEST = 256  # where the largest magnitude is, after a count for each exponent
_HALF = 264  # padded to whole cache lines
STATS_WORDS = 2 * _HALF
LARGEST_WORDS = (_LARGEST, _HALF + _LARGEST)

_RUN, _PERIOD = 16, 16 * 13  # the sample is the first rows of each period
_TYPICAL_BITS = 18
# `auto` takes the narrow scale only if all of these hold:
_LEAST_ROWS = 8192
_COARSE_BITS, _COARSE_FRACTION = 4, 1 / 32  # at most this fraction of the rows keeps so few bits
_OUTLIER_RATIO = 1024.0  # nothing is so far above the mean that it may hide the others' differences


@inline
def quantize(value: Any, factor: Any, least: Any) -> Any:
    """A float32 scaled and rounded. If positive it becomes at least `least`, which is 1 for a Hessian."""
    rounded = rint(value * factor)
    return where(value > 0.0, maximum(rounded, least), rounded)


@inline
def _update_largest(bits: I32, stats: I64) -> None:
    n_rows = len(bits) >> 1
    largest = splat(np.int32(0), 16)
    for row in range(0, n_rows - 7, 8):
        largest = maximum(largest, load(bits, 2 * row, 16) & 0x7FFFFFFF)
    largest_g, largest_h = unzip_lanes(largest)
    stats[_LARGEST] = maximum(stats[_LARGEST], max_lane(largest_g))
    stats[_HALF + _LARGEST] = maximum(stats[_HALF + _LARGEST], max_lane(largest_h))
    for word in range(2 * (n_rows & ~7), len(bits)):
        position = (word & 1) * _HALF + _LARGEST
        stats[position] = maximum(stats[position], bits[word] & 0x7FFFFFFF)


@inline
def is_in_stats(row: int) -> Any:
    return np.uint32(row) % np.uint32(_PERIOD) < _RUN


@inline
def exponent_words(g_bits: int, h_bits: int) -> tuple[int, int]:
    """The two words of the stats in which a row is counted."""
    return g_bits >> 23 & 255, _HALF + (h_bits >> 23 & 255)


@inline
def _count_exponents(bits: I32, row: int, stats: I64) -> None:
    for_g, for_h = exponent_words(bits[2 * row], bits[2 * row + 1])
    stats[for_g] += 1
    stats[for_h] += 1


@kernel
def add_row_stats(pairs: F32, first_row: int, stats: I64) -> None:
    """Add the (g, h) pairs of the rows from `first_row` on."""
    bits, n_rows = view(pairs, np.int32), len(pairs) >> 1
    _update_largest(bits, stats)
    for start in range(-(first_row % _PERIOD), n_rows, _PERIOD):
        for row in range(maximum(start, 0), minimum(start + _RUN, n_rows)):
            _count_exponents(bits, row, stats)


def rows_in_stats(row_numbers: U32) -> U32:
    """The positions among `row_numbers` of the rows that the stats sample."""
    return np.flatnonzero(row_numbers % _PERIOD < _RUN).astype(np.uint32)


@kernel
def add_listed_stats(pairs: F32, start: int, stop: int, listed: U32, stats: I64) -> None:
    """Add a range of the pairs, whose `rows_in_stats` are `listed`."""
    bits = view(pairs, np.int32)
    _update_largest(bits[2 * start : 2 * stop], stats)
    for position in range(len(listed)):
        _count_exponents(bits, listed[position], stats)


@kernel
def merge_stats(source: I64, target: I64) -> None:
    for start in range(0, len(source), _HALF):
        for word in range(start, start + _LARGEST):
            target[word] += source[word]
        target[start + _LARGEST] = maximum(target[start + _LARGEST], source[start + _LARGEST])


@inline
def _power_of_two(exponent: int) -> float:
    return reinterpret((exponent + 1023) << 52, np.float64)


@inline
def _top(counts: I64) -> int:
    """Every magnitude is below two to this power."""
    return (counts[_LARGEST] >> 23) - 126


@kernel
def _scales(counts: I64, n_rows: int) -> tuple[int, int, bool]:
    """The wide and the narrow scale, as exponents, and whether the narrow one is accurate."""
    top = _top(counts)
    wide = minimum(62 - bit_length(n_rows) - top, 126)
    total, n_nonzero = 0.0, 0  # exponents are biased by 127, and a significand averages about 1.44
    for biased in range(1, minimum(top + 127, 255)):
        if counts[biased]:
            total += counts[biased] * 1.44 * _power_of_two(biased - 127)
            n_nonzero += counts[biased]
    mean = total / (n_nonzero + counts[0]) if n_nonzero else _power_of_two(top)
    narrow = maximum(minimum(_TYPICAL_BITS - ((reinterpret(mean, np.int64) >> 52) - 1023), wide), -126)
    n_coarse = 0
    for biased in range(1, minimum(127 + _COARSE_BITS - narrow, 255)):
        n_coarse += counts[biased]
    is_seen = n_nonzero > 0 or counts[_LARGEST] == 0  # the sample may have missed every nonzero row
    has_no_outlier = _power_of_two(top - 1) <= _OUTLIER_RATIO * mean
    return wide, narrow, is_seen & (n_coarse <= _COARSE_FRACTION * n_nonzero) & has_no_outlier


@kernel
def choose_gradient_scale(state: GrowerState, all_stats: I64, n_rows: int, precision: int) -> bool:
    """Set each output's gradient scale from its stats, and say whether every gradient is finite."""
    is_finite = True
    for output in range(state.n_outputs):
        stats, scale = part(all_stats, output, STATS_WORDS), state.gradient_scale[output]
        is_finite &= maximum(stats[_LARGEST], stats[_HALF + _LARGEST]) < 0x7F800000
        wide_g, narrow_g, is_g_accurate = _scales(stats, n_rows)
        wide_h, narrow_h, is_h_accurate = _scales(stats[_HALF:], n_rows)
        is_accurate = is_g_accurate & is_h_accurate & (n_rows >= _LEAST_ROWS)
        scale.fits_narrow = (precision == SINGLE) | ((precision == AUTO) & is_accurate)
        scale.largest_g, scale.largest_h = _power_of_two(_top(stats)), _power_of_two(_top(stats[_HALF:]))
        scale.g = _power_of_two(-(narrow_g if scale.fits_narrow else wide_g))
        scale.h = _power_of_two(-(narrow_h if scale.fits_narrow else wide_h))
        scale.per_g, scale.per_h = 1 / scale.g, 1 / scale.h
    return is_finite


@inline
def noise_scales(scale: Any, n_rows: int) -> tuple[float, float]:
    """The factors for `noise_terms`."""
    steps = float((1 << 62) >> bit_length(n_rows))
    return steps / (scale.largest_g * scale.largest_g), steps / scale.largest_h


@inline
def noise_terms(g: Any, h: Any, scales: tuple[float, float]) -> tuple[int, int]:
    """A row's squared gradient and its Hessian, as integers whose sums cannot overflow."""
    return int(scales[0] * g * g), int(scales[1] * abs(h))


@inline
def set_noise(scale: Any, sums: I64) -> None:
    """Set the squared gradient per unit of Hessian, from the sums of `noise_terms` over all rows."""
    scale.noise = (sums[0] + 1) * scale.largest_g**2 / ((sums[1] + 1) * scale.largest_h)

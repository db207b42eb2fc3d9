"""Choosing the integer units in which a tree's gradients are summed.

Integer sums are exact, so a tree does not depend on the order of its rows. *Wide* units are as fine as a
64-bit total allows. *Narrow* units give a typical gradient about 18 bits, so that a gradient and a Hessian
can share one 64-bit accumulator for thousands of rows. Either way no total can overflow.

The choice rests on a survey that merges by addition and maximum: for gradients and for Hessians, a count by
float32 exponent over a fixed sample of the rows, and then the largest magnitude of all, as bits.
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

_LARGEST = 256
_HALF = 264
SURVEY_WORDS = 2 * _HALF
LARGEST_WORDS = (_LARGEST, _HALF + _LARGEST)

_RUN, _PERIOD = 16, 16 * 13  # the sample is the first rows of each period
_TYPICAL_BITS = 18
# `auto` takes narrow units only if all of these hold:
_LEAST_ROWS = 8192
_COARSE_BITS, _COARSE_SHARE = 4, 1 / 32  # few rows are left with so few bits
_OUTLIER_RATIO = 1024.0  # nothing is so far above the mean that it may hide the others' differences


@inline
def whole_units(value: Any, per_unit: Any, least: Any) -> Any:
    """A float32 rounded to whole units, and to no less than `least` if it is positive: one for a Hessian."""
    rounded = rint(value * per_unit)
    return where(value > 0.0, maximum(rounded, least), rounded)


@inline
def _survey_largest(bits: I32, survey: I64) -> None:
    n_rows = len(bits) >> 1
    largest = splat(np.int32(0), 16)
    for row in range(0, n_rows - 7, 8):
        largest = maximum(largest, load(bits, 2 * row, 16) & 0x7FFFFFFF)
    largest_g, largest_h = unzip_lanes(largest)
    survey[_LARGEST] = maximum(survey[_LARGEST], max_lane(largest_g))
    survey[_HALF + _LARGEST] = maximum(survey[_HALF + _LARGEST], max_lane(largest_h))
    for word in range(2 * (n_rows & ~7), len(bits)):
        position = (word & 1) * _HALF + _LARGEST
        survey[position] = maximum(survey[position], bits[word] & 0x7FFFFFFF)


@inline
def is_surveyed(row: int) -> Any:
    return np.uint32(row) % np.uint32(_PERIOD) < _RUN


@inline
def exponent_words(g_bits: int, h_bits: int) -> tuple[int, int]:
    """Where a row counts in a survey."""
    return g_bits >> 23 & 255, _HALF + (h_bits >> 23 & 255)


@inline
def _count_exponents(bits: I32, row: int, survey: I64) -> None:
    for_g, for_h = exponent_words(bits[2 * row], bits[2 * row + 1])
    survey[for_g] += 1
    survey[for_h] += 1


@kernel
def survey_rows(pairs: F32, first_row: int, survey: I64) -> None:
    """Add the (g, h) pairs of the rows from `first_row` on."""
    bits, n_rows = view(pairs, np.int32), len(pairs) >> 1
    _survey_largest(bits, survey)
    for start in range(-(first_row % _PERIOD), n_rows, _PERIOD):
        for row in range(maximum(start, 0), minimum(start + _RUN, n_rows)):
            _count_exponents(bits, row, survey)


def surveyed_rows(row_numbers: U32) -> U32:
    """Which of the rows with these numbers are in the sample."""
    return np.flatnonzero(row_numbers % _PERIOD < _RUN).astype(np.uint32)


@kernel
def survey_listed(pairs: F32, start: int, stop: int, listed: U32, survey: I64) -> None:
    """Add a range of the pairs, whose `surveyed_rows` are `listed`."""
    bits = view(pairs, np.int32)
    _survey_largest(bits[2 * start : 2 * stop], survey)
    for position in range(len(listed)):
        _count_exponents(bits, listed[position], survey)


@kernel
def merge_survey(source: I64, target: I64) -> None:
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
    total, n_nonzero = 0.0, 0
    for biased in range(1, minimum(top + 127, 255)):
        if counts[biased]:
            total += counts[biased] * 1.44 * _power_of_two(biased - 127)
            n_nonzero += counts[biased]
    mean = total / (n_nonzero + counts[0]) if n_nonzero else _power_of_two(top)
    narrow = maximum(minimum(_TYPICAL_BITS - ((reinterpret(mean, np.int64) >> 52) - 1023), wide), -126)
    n_coarse = 0
    for biased in range(1, minimum(127 + _COARSE_BITS - narrow, 255)):
        n_coarse += counts[biased]
    is_seen = n_nonzero > 0 or counts[_LARGEST] == 0
    return (
        wide,
        narrow,
        is_seen & (n_coarse <= _COARSE_SHARE * n_nonzero) & (_power_of_two(top - 1) <= _OUTLIER_RATIO * mean),
    )


@kernel
def choose_units(state: GrowerState, surveys: I64, n_rows: int, precision: int) -> bool:
    """Set each output's units from its survey, and say whether every gradient is finite."""
    is_finite = True
    for output in range(state.n_outputs):
        survey, units = part(surveys, output, SURVEY_WORDS), state.units[output]
        is_finite &= maximum(survey[_LARGEST], survey[_HALF + _LARGEST]) < 0x7F800000
        wide_g, narrow_g, is_g_accurate = _scales(survey, n_rows)
        wide_h, narrow_h, is_h_accurate = _scales(survey[_HALF:], n_rows)
        is_accurate = is_g_accurate & is_h_accurate & (n_rows >= _LEAST_ROWS)
        units.fits_narrow = (precision == SINGLE) | ((precision == AUTO) & is_accurate)
        units.largest_g, units.largest_h = _power_of_two(_top(survey)), _power_of_two(_top(survey[_HALF:]))
        units.g = _power_of_two(-(narrow_g if units.fits_narrow else wide_g))
        units.h = _power_of_two(-(narrow_h if units.fits_narrow else wide_h))
        units.per_g, units.per_h = 1 / units.g, 1 / units.h
    return is_finite


@inline
def noise_scales(units: Any, n_rows: int) -> tuple[float, float]:
    steps = float((1 << 62) >> bit_length(n_rows))
    return steps / (units.largest_g * units.largest_g), steps / units.largest_h


@inline
def noise_terms(g: Any, h: Any, scales: tuple[float, float]) -> tuple[int, int]:
    """A row's squared gradient and its Hessian, as integers whose sums cannot overflow."""
    return int(scales[0] * g * g), int(scales[1] * abs(h))


@inline
def set_noise(units: Any, sums: I64) -> None:
    units.noise = (sums[0] + 1) * units.largest_g**2 / ((sums[1] + 1) * units.largest_h)

"""Offsets, which keep close values apart in float32: timestamps, identifiers, numeric dates, coordinates.

A column whose values cluster far from zero has its median subtracted before it is rounded.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import Table, sample_rows
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.spans import F32, I64

LARGE = 2.0**24  # from here on float32 skips integers

# Interquartile ranges, as fractions of the median.
_WIDEST_IF_LARGE = 2.0**-3
_WIDEST = 2.0**-15  # about as many float32 values as a feature has bins
_NARROWEST = 2.0**-40  # anything less is the rounding error of float64 arithmetic
_WIDEST_IN_SAMPLE = 2.0**-10  # generous, so that later rows of a feature with an offset qualify too

_SAMPLED_ROWS = 64
_LEAST_SAMPLED = 4
_DECIDING_VALUES = 1 << 18  # of a longer column, about so many choose its offset
_SHIFTED_AT_ONCE = 1 << 20


def subtract(exact: NDArray[Any], offset: float, like: F32 | None = None) -> F32:
    """`exact - offset`, rounded to float32 only at the end; NaN wherever `like` is."""
    shifted = np.empty(len(exact), np.float32)
    with np.errstate(over="ignore"):
        for start in range(0, len(exact), _SHIFTED_AT_ONCE):
            values, out = exact[start : start + _SHIFTED_AT_ONCE], shifted[start : start + _SHIFTED_AT_ONCE]
            if exact.dtype.kind in "iu" and exact.dtype.itemsize == 8 and offset:  # too wide even for float64
                low = values & 0xFFFFFFFF
                out[:] = ((values - low).astype(np.float64) - offset) + low
            else:
                out[:] = values - np.float64(offset) if offset else values
    if like is not None:
        shifted[np.isnan(like)] = np.nan
    return shifted


def _step(count: int, wanted: int) -> int:
    return -(-count // wanted) | 1  # odd, to keep out of step with alternating rows


def sample_step(n_rows: int) -> int:
    """The distance between the rows that `clustered_columns` samples."""
    return _step(n_rows, _SAMPLED_ROWS)


def _join_samples(first: tuple[F32, I64], second: tuple[F32, I64]) -> tuple[F32, I64]:
    columns = np.union1d(first[1], second[1])
    joined = np.zeros((len(first[0]) + len(second[0]), len(columns)), np.float32)
    for rows, (sample, own) in zip(np.split(joined, [len(first[0])]), (first, second), strict=True):
        rows[:, np.searchsorted(columns, own)] = sample
    return joined, columns


def clustered_columns(table: Table, communicator: Communicator) -> I64:
    """The columns that may have lost their differences to rounding, judged by a few rows."""
    step = sample_step(communicator.count_rows(table.n_rows))
    sample, columns = sample_rows(table, communicator.every(step))
    if communicator:  # each column is sorted before it is sent, so that no whole row leaves its process
        sample, columns = communicator.reduce((np.sort(sample, axis=0), columns), _join_samples)
    if len(sample) < 2:
        return columns[(np.abs(sample) > 0).any(axis=0)]
    ordered = np.sort(sample, axis=0)
    if np.isnan(ordered[-1]).any():
        counts: Any = np.count_nonzero(ordered == ordered, axis=0)
        lower, upper = (ordered[counts * quarter // 4, np.arange(len(counts))] for quarter in (1, 3))
    else:
        counts = len(ordered)
        lower, upper = ordered[counts // 4], ordered[counts * 3 // 4]
    with np.errstate(all="ignore"):
        is_narrow = upper - lower < np.abs(upper) * _WIDEST_IN_SAMPLE
    return columns[is_narrow & ((counts >= _LEAST_SAMPLED) | (step == 1))]


def deciding_values(exact: NDArray[Any], rows: Any, rounded: F32, communicator: Communicator) -> NDArray[Any]:
    """The values that choose a column's offset: all, or a sample. `rounded` is `exact[rows]` in float32."""
    is_kept = ~np.isnan(rounded)
    is_sampled = np.zeros(len(exact), np.bool_)
    is_sampled[
        communicator.every(_step(communicator.sum(int(np.count_nonzero(is_kept))), _DECIDING_VALUES))
    ] = True
    is_kept &= is_sampled[rows]
    return np.concatenate(communicator.gather(exact[rows][is_kept]))


def choose_offset(exact: NDArray[Any]) -> float:
    """The median of a column's values if subtracting it keeps more of them distinct, and otherwise 0.

    XGBoost cannot apply an offset, so a column gets one only if its values cluster far from zero.
    """
    exact = exact[np.isfinite(exact)]
    is_large = np.abs(exact.astype(np.float64)) >= LARGE
    middle = _middle(exact[is_large], 0.0, _WIDEST_IF_LARGE)
    # A minority sets the offset only if the rest are markers, such as -1 for "never", that stay apart.
    is_minority = 2 * np.count_nonzero(is_large) < len(exact)
    if is_minority and not (middle and _steps_gained(exact[~is_large], middle) >= 0):
        middle = _middle(exact, _NARROWEST, _WIDEST)
    return middle if middle and _steps_gained(exact, middle) > 0 else 0.0


def _middle(exact: NDArray[Any], narrowest: float, widest: float) -> float:
    """The median, if the interquartile range is within these fractions of it; else 0."""
    if len(exact) < 2:
        return 0.0
    quartiles = [len(exact) * quarter // 4 for quarter in (1, 2, 3)]
    lower, median, upper = map(float, np.sort(exact)[quartiles])
    return median if narrowest * abs(median) <= upper - lower <= widest * abs(median) else 0.0


def _steps_gained(exact: NDArray[Any], offset: float) -> int:
    """How many more distinct float32 values there are with the offset than without."""
    ordered = np.sort(exact)
    return _count_steps(subtract(ordered, offset)) - _count_steps(subtract(ordered, 0.0))


def _count_steps(ordered: F32) -> int:
    return int(np.count_nonzero(ordered[1:] != ordered[:-1]))

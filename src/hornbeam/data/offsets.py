"""Offsets that keep large, close values apart in float32: timestamps, identifiers, numeric dates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.spans import F32

LARGE = 2.0**24  # from here on float32 skips integers
_LEAST_GAIN = 8  # how many times finer a typical value must become


def subtract(exact: NDArray[Any], offset: float, like: F32 | None = None) -> F32:
    """`exact - offset`, rounded to float32 only at the end; NaN wherever `like` is."""
    with np.errstate(over="ignore"):
        if exact.dtype.kind in "iu" and exact.dtype.itemsize == 8 and offset:  # too wide even for float64
            low = exact & 0xFFFFFFFF
            shifted = (((exact - low).astype(np.float64) - offset) + low).astype(np.float32)
        else:
            shifted = (exact - np.float64(offset) if offset else exact).astype(np.float32)
    if like is not None:
        shifted[np.isnan(like)] = np.nan
    return shifted


def choose_offset(exact: NDArray[Any]) -> float:
    """The median of a column's present values, if taking it away keeps more of them distinct; else 0.

    XGBoost cannot apply an offset, so a column gets one only if its values huddle far from zero.
    """
    exact = exact[np.isfinite(exact)]
    if np.count_nonzero(np.abs(exact.astype(np.float64)) >= LARGE) * 2 < max(len(exact), 2):
        return 0.0
    ordered = np.sort(exact)
    large = ordered[np.abs(ordered.astype(np.float64)) >= LARGE]
    lower, median, upper = (float(large[len(large) * quarter // 4]) for quarter in (1, 2, 3))
    if (upper - lower) * _LEAST_GAIN > abs(median):
        return 0.0
    return median if _count_steps(subtract(ordered, median)) > _count_steps(subtract(ordered, 0.0)) else 0.0


def _count_steps(ordered: F32) -> int:
    return int(np.count_nonzero(ordered[1:] != ordered[:-1]))

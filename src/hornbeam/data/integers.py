"""Floats as integers, whose sums are the same in any order."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.space import MEMORY, Space
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.spans import I64

_SCALED_AT_ONCE = 1 << 16


def whole_scale(values: NDArray[Any], communicator: Communicator) -> float:
    """The largest power of two at which any sum of the values fits 64 bits; NaN unless all are finite."""
    largest = float(communicator.max(np.maximum(values.max(initial=0), -values.min(initial=0))))
    exponent = 62 - communicator.sum(len(values)).bit_length() - math.frexp(largest)[1]
    return 2.0**exponent if math.isfinite(largest) else math.nan


def whole_weights(weights: NDArray[Any], scale: float, space: Space = MEMORY) -> I64:
    """Rounded up, so that no positive weight becomes zero."""
    whole = space.zeros(len(weights), np.int64)
    for start in range(0, len(weights), _SCALED_AT_ONCE):
        rows = slice(start, start + _SCALED_AT_ONCE)
        whole[rows] = np.ceil(np.multiply(weights[rows], scale, dtype=np.float64))
    return whole

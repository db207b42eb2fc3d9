"""Reading a subscript of a booster as a range of rounds."""

import operator
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError


def rounds_of(key: Any, n_rounds: int) -> tuple[int, int, int]:
    """The start, stop and step."""
    parts: tuple[Any, Any, Any]
    if isinstance(key, int | np.integer):
        parts = key, key + 1, 1
    elif isinstance(key, slice) or key is ...:
        parts = (None, None, None) if key is ... else (key.start, key.stop, key.step)
    elif isinstance(key, tuple):
        raise XGBoostError(f"Invalid slice {key}: a booster only supports slicing through 1 dimension.")
    else:
        raise TypeError(f"Expecting <class 'int'> or <class 'slice'> to pick rounds. Got {type(key)}.")
    start, stop, step = (
        default if part is None or part is ... else operator.index(part)
        for part, default in zip(parts, (0, n_rounds, 1), strict=True)
    )
    if start < 0 or stop < 0 or step < 1:
        raise XGBoostError(f"Invalid slice {key}: begin >= 0, end >= 0 and step >= 1 are required.")
    if stop < start and parts[1] not in (None, ...):
        raise XGBoostError(f"Invalid slice {key}: it ends before it begins.")
    stop = stop or n_rounds  # as in `iteration_range`
    if stop > n_rounds or start > stop:
        raise IndexError(f"Layer index out of range: the model has {n_rounds} rounds.")
    if start == stop:
        raise XGBoostError(f"Empty slice is not allowed: {key}.")
    return start, stop, step

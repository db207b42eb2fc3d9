"""The parts of a date that repeat, which a tree cannot find in a count of seconds."""

import numpy as np

from hornbeam.runtime.spans import F32, F64

PARTS = ("hour", "weekday", "day of month", "day of year")

_DAY = 86_400
_FURTHEST = 1e15  # seconds; NumPy's calendar holds these


def calendar_parts(seconds: F64) -> F32:
    """Rows by `PARTS`, in UTC."""
    known = np.abs(seconds) < _FURTHEST
    whole, within = np.divmod(np.where(known, seconds, 0), _DAY)
    days = whole.astype(np.int64).view("M8[D]")
    since = [(days - days.astype(unit)).astype(np.int64) + 1 for unit in ("M8[M]", "M8[Y]")]
    parts = np.column_stack([within / 3600, (whole + 3) % 7, *since]).astype(np.float32)
    parts[~known] = np.nan
    return parts

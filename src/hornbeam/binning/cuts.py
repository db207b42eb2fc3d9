"""The boundaries between each feature's bins."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import lengths_of, starts_of
from hornbeam.runtime.spans import F32, I64

_LOWEST, _MARGIN = np.finfo(np.float32).min, np.float32(1e-5)


@dataclass(frozen=True, eq=False)
class Cuts:
    """Bin b of feature f holds the values below `values[starts[f] + b]` that no earlier bin holds.

    Every cut but a feature's last, the closing cut, is a value from the data. A categorical feature has a
    bin for each code, whose cut is that code plus one. If its codes are large and far apart, only those in
    the data have bins.
    """

    starts: I64
    values: F32
    minima: F32  # per feature, the value that stands for its first bin
    categorical: NDArray[np.bool_]
    max_bin: int

    @property
    def bin_counts(self) -> I64:
        return lengths_of(self.starts)

    def to_xgboost(self) -> tuple[NDArray[np.uint64], F32]:
        """The layout of `get_quantile_cut`: minus infinity and the cuts, or a categorical feature's codes."""
        numeric = ~self.categorical
        starts = self.starts + starts_of(numeric)
        values, is_cut = np.full(starts[-1], -np.inf, np.float32), np.ones(starts[-1], np.bool_)
        is_cut[starts[:-1][numeric]] = False
        values[is_cut] = (
            self.values if numeric.all() else self.values - self.categorical.repeat(self.bin_counts)
        )
        return starts.astype(np.uint64), values


@np.errstate(over="ignore")
def closing_cuts(maxima: F32) -> F32:
    """XGBoost's bound above a feature's largest value. It is infinite if float32 has no room for it."""
    largest = np.maximum(maxima, _LOWEST)
    return largest + (np.abs(largest) + _MARGIN)

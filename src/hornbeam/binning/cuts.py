"""The boundaries between each feature's bins."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import lengths_of
from hornbeam.runtime.spans import F32, I64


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
        values = self.values - np.repeat(self.categorical, self.bin_counts)
        starts = self.starts + np.concatenate([[0], np.cumsum(numeric)])
        return starts.astype(np.uint64), np.insert(values, self.starts[:-1][numeric], -np.inf)


def closing_cuts(maxima: F32) -> F32:
    """XGBoost's bound above a feature's largest value. It is infinite if float32 has no room for it."""
    with np.errstate(over="ignore"):
        largest = np.maximum(maxima, np.finfo(np.float32).min)
        return largest + (np.abs(largest) + np.float32(1e-5))

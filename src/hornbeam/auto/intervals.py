"""Conformal intervals, from the errors of predictions for rows that were held out."""

import math
import numbers
import warnings
from dataclasses import dataclass

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64

_MOST_SCORES = 10_000
_ROWS_PER_KNOT = 150
_MOST_KNOTS = 12
_LEAST_SCALE = 0.05  # of the mean error
# The same rows chose the rounds and the blend, so their errors are too small by about this many rows' worth.
_OPTIMISM = 3


@dataclass(frozen=True)
class Calibration:
    """Errors are measured against the usual error of predictions of that size: `scales` at `knots`."""

    knots: list[float]
    scales: list[float]
    scores: list[float]  # ascending

    def __post_init__(self) -> None:
        if not 0 < len(self.knots) == len(self.scales) or self.scores != sorted(self.scores):
            raise ValueError("the calibration of its intervals is inconsistent")

    def intervals(self, predictions: F64, coverage: float) -> F64:
        if not isinstance(coverage, numbers.Real) or not 0 < coverage < 1:
            raise XGBoostError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}.")
        rank = math.ceil(coverage * (len(self.scores) + 1))
        if rank > len(self.scores):
            message = f"{len(self.scores)} held-out rows cannot bound a coverage of {coverage}"
            warnings.warn(f"{message}, so the intervals are infinite.", stacklevel=3)
        score = self.scores[rank - 1] if rank <= len(self.scores) else math.inf
        reach = score * np.interp(predictions, self.knots, self.scales)
        return np.column_stack([predictions - reach, predictions + reach])


def calibrate(predictions: F64, labels: F64) -> Calibration:
    errors = np.abs(labels - predictions)
    if not errors.any():
        return Calibration([0.0], [1.0], _thinned(errors))
    n_knots = np.clip(len(errors) // _ROWS_PER_KNOT, 1, _MOST_KNOTS)
    edges = np.quantile(predictions, np.arange(1, n_knots) / n_knots)
    _, groups, sizes = np.unique(np.searchsorted(edges, predictions), return_inverse=True, return_counts=True)
    knots = np.bincount(groups, predictions) / sizes
    scales = np.maximum(np.bincount(groups, errors) / sizes, _LEAST_SCALE * errors.mean())
    scores = errors / np.interp(predictions, knots, scales) * (1 + _OPTIMISM / len(errors))
    return Calibration(knots.tolist(), scales.tolist(), _thinned(scores))


def _thinned(scores: F64) -> list[float]:
    """Evenly spaced in order, down from the largest, so that no quantile comes out lower."""
    return np.sort(scores)[:: -math.ceil(len(scores) / _MOST_SCORES)][::-1].tolist()

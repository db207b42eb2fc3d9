"""Conformal prediction intervals with normalised scores (Lei et al., 2018), from held-out errors."""

import math
import numbers
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32, F64, I64

_MOST_SCORES = 10_000
_ROWS_PER_KNOT = 150
_MOST_KNOTS = 12
_ROWS_FOR_TAILS = 200  # with fewer, one quantile of the absolute errors is steadier than two
_LEAST_SCALE = 0.05  # of the mean error
# The same rows chose the rounds and the blend, so their errors are too small by about this many rows' worth.
_OPTIMISM = 3
_LEAST_CORRELATION, _MOST_SLOPES = 0.5, 16
_THIN_END = 0.01  # the share of a column's values, at each end, over which trees are already about flat
_SPREAD_FACTORS = (1.0, 3.0)
_LEAST_INTERCEPT = 0.1  # of the mean error


@dataclass(frozen=True)
class Tails:
    """For counts and costs, whose errors are skewed, each bound is a quantile of its own.

    At a level `l`, the bounds leave a share of `(1 - l) / 2` of the `signed` scores on each side. But the
    lower one is 0 where more labels than that are 0, and neither passes the prediction. `levels` has the
    least level that holds each held-out row, and the conformal quantile of those is used.
    """

    signed: list[float]  # ascending
    levels: list[float]  # ascending
    zeros: list[float]  # their share of the labels at each knot


@dataclass(frozen=True)
class Calibration:
    """Errors are measured against the usual error of predictions of that size: `scales` at `knots`."""

    knots: list[float]
    scales: list[float]
    scores: list[float]  # ascending
    tails: Tails | None = None

    def __post_init__(self) -> None:
        is_sound = 0 < len(self.knots) == len(self.scales) and self.scores == sorted(self.scores)
        if tails := self.tails:
            is_sound &= len(tails.zeros) == len(self.knots) and len(tails.levels) == len(self.scores)
            is_sound &= all(each and each == sorted(each) for each in (tails.signed, tails.levels))
            is_sound &= all(0 <= each <= 1 for each in tails.levels)
        if not is_sound:
            raise ValueError("the calibration of its intervals is inconsistent")

    def reaches(self, predictions: F64, coverage: float) -> F64:
        """How far each interval reaches below its prediction, and above it, as two rows."""
        scales, tails = np.interp(predictions, self.knots, self.scales), self.tails
        (found,) = _quantiles([tails.levels if tails else self.scores], coverage, "held-out rows")
        if not tails or found == math.inf:
            return np.stack([found * scales] * 2)
        n_outside = int((1 - found) / 2 * (len(tails.signed) - 1))
        has_zeros = np.interp(predictions, self.knots, tails.zeros) >= (1 - found) / 2
        below = np.where(has_zeros, predictions, -tails.signed[n_outside] * scales)
        return np.stack([below, tails.signed[-1 - n_outside] * scales]).clip(0)


class Slope(NamedTuple):
    """How far the label moves with a column, which trees follow only from `low` to `high`."""

    column: int
    low: float
    high: float
    size: float


@dataclass(frozen=True)
class ForwardErrors:
    """The absolute errors of a backtest along a date column, in two forms. The wider interval is used.

    `errors` are as measured, over all horizons. `scores` are for horizons and trends beyond the measured
    ones: see `measure_forward`. Both ascend.
    """

    column: int
    first: float  # the range of the training dates, in seconds less the column's offset
    last: float
    growth: float  # errors are taken to be proportional to `1 + growth * horizon`
    errors: list[float]
    scores: list[float]
    calibrated: tuple[float, float] | None = None  # the range of the dates that the `Calibration` is from
    slopes: tuple[Slope, ...] = ()

    def __post_init__(self) -> None:
        are_sorted = self.errors == sorted(self.errors) and self.scores == sorted(self.scores)
        if not (
            self.first <= self.last
            and self.growth >= 0
            and are_sorted
            and len(self.errors) == len(self.scores)
        ):
            raise ValueError("its forward errors are inconsistent")

    def calibrated_on(self, times: F64) -> "ForwardErrors":
        """For intervals from the user's own rows, which speak for their dates better than a backtest does."""
        known = times[np.isfinite(times)]
        return replace(self, calibrated=(known.min().item(), known.max().item()) if len(known) else None)

    def half_widths(self, values: F32, coverage: float) -> F64:
        """Zero for rows within the training dates. Earlier rows are treated as later ones are.

        Trees are flat beyond a column's training range, so what its slope would add there is further error.
        """
        times = values[:, self.column].astype(np.float64)
        horizons = np.maximum(times - self.last, self.first - times)
        widths, is_beyond = np.zeros(len(times)), np.isfinite(horizons) & (horizons > 0)
        if self.calibrated:
            is_beyond &= (times < min(self.first, self.calibrated[0])) | (
                times > max(self.last, self.calibrated[1])
            )
        if is_beyond.any():
            error, score = _quantiles(
                [self.errors, self.scores], coverage, "rows predicted from earlier dates"
            )
            widths[is_beyond] = np.maximum(error, score * (1 + self.growth * horizons[is_beyond]))
            widths[is_beyond] += self._unseen_moves(values[is_beyond])
        return widths

    def _unseen_moves(self, values: F32) -> F64:
        moves = np.zeros(len(values))
        for column, low, high, size in self.slopes:
            own = values[:, column].astype(np.float64)
            own[~np.isfinite(own)] = low
            moves = np.maximum(moves, size * np.maximum(own - high, low - own))
        return moves


def _quantiles(samples: list[list[float]], coverage: float, source: str) -> list[float]:
    """The conformal quantile of each of some equally long samples. It is infinite if they are too short."""
    if not isinstance(coverage, numbers.Real) or not 0 < coverage < 1:
        raise XGBoostError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}.")
    size = len(samples[0])
    if (rank := math.ceil(coverage * (size + 1))) <= size:
        return [each[rank - 1] for each in samples]
    message = f"{size} {source} cannot bound a coverage of {coverage}, so the intervals are infinite."
    warnings.warn(message, stacklevel=4)
    return [math.inf] * len(samples)


def measure_forward(column: int, times: F64, labels: F64, backtests: list[tuple[I64, F64]]) -> ForwardErrors:
    """Summarise `backtests`: for each origin, the rows after it and their absolute errors.

    Under a trend the labels spread out as time passes, and errors grow with them. So an origin's errors are
    enlarged by the spread of all labels over that of the labels before it. A line through these, by horizon,
    gives `growth`, and what that line leaves unexplained gives the scores.
    """
    first, last = times[np.isfinite(times)].min().item(), times[np.isfinite(times)].max().item()
    if not backtests:  # there is only one date
        return ForwardErrors(column, first, last, 0.0, [], [])
    parts = []
    for later, errors in backtests:
        origin, spread = times[times < times[later].min()].max(), np.delete(labels, later).std()
        factor = np.clip(labels.std() / spread, *_SPREAD_FACTORS) if spread else 1.0
        parts.append([times[later] - origin, errors, factor * errors])
    horizons, errors, enlarged = np.hstack(parts)
    growth = 0.0
    if np.ptp(horizons) and (mean := enlarged.mean()):
        slope = max(((horizons - horizons.mean()) * enlarged).mean() / horizons.var(), 0)
        growth = float(np.float32(slope / max(mean - slope * horizons.mean(), _LEAST_INTERCEPT * mean)))
    return ForwardErrors(
        column, first, last, growth, _thinned(errors), _thinned(enlarged / (1 + growth * horizons))
    )


def measure_slopes(values: F32, columns: I64, labels: F64) -> tuple[Slope, ...]:
    """The least-squares slopes of the labels on each of the few `columns` that they follow most closely."""
    found = []
    for column in columns.tolist():
        is_known = np.isfinite(values[:, column])
        own, theirs = values[is_known, column].astype(np.float64), labels[is_known]
        if len(own) and own.min() < own.max() and theirs.std():
            size = abs(((own - own.mean()) * theirs).mean()) / own.var()
            if (correlation := size * own.std() / theirs.std()) > _LEAST_CORRELATION:
                low, high = np.quantile(own, [_THIN_END, 1 - _THIN_END]).tolist()
                found.append((-correlation, Slope(column, low, high, float(size))))
    return tuple(slope for _, slope in sorted(found)[:_MOST_SLOPES])


def calibrate(predictions: F64, labels: F64, is_skewed: bool, chose_the_model: bool = True) -> Calibration:
    errors = np.abs(labels - predictions)
    if not errors.any():
        return Calibration([0.0], [1.0], _thinned(errors))
    n_knots = np.clip(len(errors) // _ROWS_PER_KNOT, 1, _MOST_KNOTS)
    edges = np.quantile(predictions, np.arange(1, n_knots) / n_knots)
    _, groups, sizes = np.unique(np.searchsorted(edges, predictions), return_inverse=True, return_counts=True)
    knots = np.bincount(groups, predictions) / sizes
    scales = np.maximum(np.bincount(groups, errors) / sizes, _LEAST_SCALE * errors.mean())
    signed = (labels - predictions) / np.interp(predictions, knots, scales)
    signed, tails = signed * (1 + chose_the_model * _OPTIMISM / len(errors)), None
    if is_skewed and len(errors) >= _ROWS_FOR_TAILS:
        zeros = np.bincount(groups, labels == 0) / sizes
        ranks = np.argsort(np.argsort(signed, kind="stable")) / (len(signed) - 1)
        outside = np.where(signed < 0, np.maximum(ranks, np.interp(predictions, knots, zeros)), 1 - ranks)
        tails = Tails(_thinned(signed), _thinned((1 - 2 * outside).clip(0)), zeros.tolist())
    return Calibration(knots.tolist(), scales.tolist(), _thinned(np.abs(signed)), tails)


def _thinned(scores: F64) -> list[float]:
    """Sorted, and if there are many, every k-th down from the largest, so that no quantile gets lower."""
    return np.sort(scores)[:: -math.ceil(len(scores) / _MOST_SCORES)][::-1].tolist()

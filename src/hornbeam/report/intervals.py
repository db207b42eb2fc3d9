"""Whether an Auto regressor's intervals hold as many rows as they promise."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.auto.estimators import AutoRegressor
from hornbeam.report.axes import Axis
from hornbeam.report.charts import Plot
from hornbeam.report.diagnostics import grouped_means
from hornbeam.report.evaluation import Evaluation
from hornbeam.report.subjects import sample_rows, take_rows

_LEVELS, _MAIN_LEVEL = (0.5, 0.8, 0.9, 0.95), 0.9
_MOST_ROWS = 50_000  # which measure a coverage of 90% to a quarter of a point
_MOST_GROUPS, _ROWS_PER_GROUP = 10, 40
_SLACK = 0.01  # a shortfall that is not worth a warning, however sure


@dataclass(frozen=True)
class Level:
    promised: float
    observed: float
    noise: float  # twice the standard error of `observed`, if the promise holds
    mean_width: float

    @property
    def falls_short(self) -> bool:
        return self.observed < self.promised - max(self.noise, _SLACK)


@dataclass(frozen=True)
class Coverage:
    n_rows: int
    levels: list[Level]
    main: Level
    chart: Plot


def coverage_of(model: Any, X: Any, evaluation: Evaluation) -> Coverage | None:
    """Rows of any positive weight count alike, as they do when the intervals are calibrated."""
    if not isinstance(model, AutoRegressor) or model.fitted_model.validation.calibration is None:
        return None
    targets = evaluation.targets
    rows = np.arange(targets.n_rows) if targets.weights is None else np.flatnonzero(targets.weights)
    rows = rows[sample_rows(len(rows), _MOST_ROWS)]
    X, truth = take_rows(X, rows), evaluation.truth[rows, 0]
    offsets = None if targets.base_margin is None else targets.base_margin.T[rows]
    levels, are_inside = {}, {}
    for promised in _LEVELS:
        with warnings.catch_warnings():  # the page shows the infinite width
            warnings.filterwarnings("ignore", ".*intervals are infinite")
            lower, upper = model.predict_interval(X, promised, base_margin=offsets).T
        are_inside[promised] = (lower <= truth) & (truth <= upper)
        noise = 2 * (promised * (1 - promised) / len(rows)) ** 0.5
        levels[promised] = Level(promised, are_inside[promised].mean(), noise, (upper - lower).mean())
    chart = _by_prediction(evaluation.predictions[rows].mean(axis=1), are_inside[_MAIN_LEVEL])
    return Coverage(len(rows), list(levels.values()), levels[_MAIN_LEVEL], chart)


def _by_prediction(predictions: Any, is_inside: Any) -> Plot:
    n_groups = min(max(len(predictions) // _ROWS_PER_GROUP, 1), _MOST_GROUPS)
    across, shares = grouped_means(predictions, 100.0 * is_inside, np.ones(len(predictions)), n_groups)
    plot = Plot(
        f"Coverage of the {_MAIN_LEVEL:.0%} intervals, by prediction",
        Axis.around(across, "predicted"),
        Axis.around([*shares, 100 * _MAIN_LEVEL - 10, 100], "% of rows inside"),
        "Groups of equal size. The promise is for all rows together, not for each group.",
    )
    plot.line(across, shares, name="observed")
    plot.dots(across, shares, "first large")
    plot.level(100 * _MAIN_LEVEL, "promised")
    return plot

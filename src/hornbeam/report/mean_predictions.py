"""Partial dependence for the page: on a sample of the rows, with their weights and offsets."""

from typing import Any

import numpy as np

from hornbeam.api.grids import column_cells, default_axis
from hornbeam.api.interpret import ModelView
from hornbeam.data.meta_info import Targets
from hornbeam.data.schema import Schema
from hornbeam.report.axes import without_outliers
from hornbeam.report.baseline import variance_power
from hornbeam.report.subjects import Subject, sample_rows
from hornbeam.runtime.spans import F32, F64

_GRID_POINTS, _MOST_LEVELS = 40, 10
_MOST_ROWS, _FEWEST_ROWS = 20_000, 200
_ROWS_RESCORED = 2000  # derived features may have to be computed anew at each point
# Budgets in work for each column, so that the same call gives the same answer.
_NODE_VISITS, _CELLS = 2**29, 2**23


class MeanPredictions:
    """With offsets under a log link, they are for one unit of exposure, and rows count by their exposure."""

    def __init__(self, subject: Subject, X: Any, targets: Targets) -> None:
        learner, weights, offsets = subject.booster.learner, targets.row_weights(), targets.base_margin
        model = learner.model
        affordable = min(
            _NODE_VISITS // max(len(model.forest.flat.nodes), 1),
            _ROWS_RESCORED if model.n_derived_features else _MOST_ROWS,
            _CELLS // max(model.n_outputs * _GRID_POINTS, model.n_features),
        )
        rows = np.arange(targets.n_rows) if weights is None else np.flatnonzero(weights)
        rows = rows[sample_rows(len(rows), max(affordable, _FEWEST_ROWS))]
        self._weights = None if weights is None else weights[rows]
        self._offsets = None if offsets is None else offsets[:, rows]
        self.is_per_exposure = offsets is not None and variance_power(learner.objective) is not None
        if self.is_per_exposure and self._offsets is not None:
            if model.n_outputs == 1:
                sizes = np.exp(self._offsets[0] - self._offsets.max())
                self._weights = sizes if self._weights is None else sizes * self._weights
            self._offsets = np.zeros_like(self._offsets)
        self._view = ModelView(subject.model, None, None, True, X=X)
        self._table, self.n_rows = subject.table_of_rows(X, rows), len(rows)
        # A booster of log-odds is reported on as a classifier.
        is_classifier = subject.classes is not None
        self._link = learner.objective.probability_link if is_classifier else self._view.link
        self.title = (
            f"mean {'probability' if is_classifier else 'rate' if self.is_per_exposure else 'prediction'}"
        )
        self._curves: dict[int, tuple[F64, F64]] = {}

    def along(self, column: int) -> tuple[F64, F64]:
        """Values of the column, with NaN last if it has missing ones, and the means as values by outputs."""
        if column not in self._curves:
            schema = self._view.schema
            points = _grid(schema, column_cells(self._table, column), column)
            means = np.empty((0, self._view.snapshot.model.n_outputs))
            if len(points):
                means = self._view.average(
                    self._table, self._offsets, self._weights, [column], [points], self._link
                )
            self._curves[column] = points.astype(np.float64) + schema.offsets.get(column, 0), means
        return self._curves[column]


def _grid(schema: Schema, cells: F32, column: int) -> F32:
    missing = np.full(int(np.isnan(cells).any()), np.nan, np.float32)
    if not np.isfinite(cells).any():
        return missing
    if schema.categorical[column]:
        return np.concatenate([default_axis(schema, cells, column, _MOST_LEVELS).cells, missing])
    usual = without_outliers(cells.astype(np.float64))
    values = np.unique(usual)
    if len(values) > _GRID_POINTS:  # quantiles alone would draw a long tail as one straight line
        even = np.searchsorted(values, np.linspace(values[0], values[-1], _GRID_POINTS // 2))
        quantiles = default_axis(schema, usual.astype(np.float32), column, _GRID_POINTS // 2).cells
        values = np.union1d(quantiles, values.take(even, mode="clip"))
    return np.concatenate([values, missing], dtype=np.float32)

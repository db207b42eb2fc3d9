"""What a fit leaves behind, and how it scores and explains new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.auto.features import Features
from hornbeam.auto.intervals import Calibration
from hornbeam.data.ingest import read_for
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.runtime.spans import F32, F64


@dataclass(frozen=True)
class Validation:
    """What the held-out rows showed."""

    metric: str
    score: float
    curve: list[float]
    members: list[dict[str, Any]]
    calibration: Calibration | None


@dataclass(frozen=True, eq=False)
class Solution:
    booster: Booster
    intercept: F64  # the booster's, before rounding: in float32 a large one would swallow small leaves
    features: Features
    validation: Validation

    def _read(self, X: Any, nthread: int | None) -> Table:
        return self.features.extend(read_for(self.features.columns, X, nthread=nthread))

    def margins(self, X: Any, nthread: int | None) -> F64:
        return self.margins_of(read_for(self.features.columns, X, nthread=nthread), nthread)

    def margins_of(self, columns: Table, nthread: int | None) -> F64:
        table = self.features.extend(columns)
        margins = np.zeros((table.n_rows, len(self.intercept)), np.float32)
        self.booster._snapshot.predictor().add_margins(table, margins, nthread)
        return margins + self.intercept

    def shap_values(self, X: Any, background: Any, nthread: int | None) -> tuple[F32, F64]:
        reference = None if background is None else self._read(background, nthread)
        found = self.booster._snapshot.predictor().contributions(self._read(X, nthread), nthread, reference)
        values, bias = self.features.by_column(found[..., :-1]), found[..., -1] + self.intercept
        return (values, bias) if len(self.intercept) > 1 else (values[:, 0], bias[:, 0])

    def totals(self, importance_type: str) -> F64:
        """For each of the user's columns, its splits (`weight`), `total_gain` or `total_cover`."""
        found = self.booster.get_score(importance_type=importance_type)
        names = _names(self.booster._model.schema)
        return self.features.by_column(np.array([found.get(name, 0.0) for name in names]))

    def importances(self, importance_type: str) -> dict[str, float]:
        """By name, for the columns in use."""
        is_mean, splits = importance_type in ("gain", "cover"), self.totals("weight")
        totals = self.totals(f"total_{importance_type}" if is_mean else importance_type)
        found = zip(_names(self.features.columns), totals.tolist(), splits.tolist(), strict=True)
        return {name: total / count if is_mean else total for name, total, count in found if count}


def _names(schema: Schema) -> Sequence[str]:
    return schema.names or [f"f{feature}" for feature in range(schema.n_features)]

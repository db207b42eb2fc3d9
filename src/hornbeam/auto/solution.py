"""What a fit leaves behind, and its file: a booster with one more attribute."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from hornbeam.auto.features import Features
from hornbeam.auto.intervals import Calibration
from hornbeam.booster import Booster
from hornbeam.boosting import outputs
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.door import read_for
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.errors import XGBoostError
from hornbeam.estimators import saving
from hornbeam.runtime.spans import F32, F64

ATTRIBUTE = "hornbeam_auto"
_VERSION = 1


@dataclass(frozen=True)
class Validation:
    """What the held-out rows showed."""

    metric: str
    score: float
    curve: list[float]
    settings: list[dict[str, Any]] = field(default_factory=list)
    calibration: Calibration | None = None


@dataclass(frozen=True)
class _Stored:
    version: int
    columns: dict[str, Any]
    validation: Validation


@dataclass(frozen=True, eq=False)
class Solution:
    booster: Booster
    features: Features
    validation: Validation

    def _read(self, X: Any, nthread: int | None) -> Table:
        return self.features.extend(read_for(self.features.columns, X, None, True, nthread))

    def _snapshot(self, nthread: int | None) -> Snapshot:
        if self.booster._params.nthread != (nthread or 0):
            self.booster.set_param("nthread", nthread or 0)
        return self.booster._snapshot

    def predict(self, X: Any, output_margin: bool, nthread: int | None) -> F32:
        snapshot, table = self._snapshot(nthread), self._read(X, nthread)
        return outputs.scores(snapshot, snapshot.predictor(), table, None, output_margin, False)

    def shap_values(self, X: Any, background: Any, nthread: int | None) -> tuple[F32, F32]:
        snapshot, table = self._snapshot(nthread), self._read(X, nthread)
        reference = None if background is None else self._read(background, nthread)
        found = snapshot.predictor().contributions(table, nthread, reference)
        found[..., -1] += snapshot.intercept
        if found.shape[1] == 1:
            found = found[:, 0]
        return self.features.by_column(found[..., :-1]), found[..., -1]

    def total_gains(self) -> F64:
        model = self.booster._model
        splits = model.forest.flat.nodes[model.forest.flat.splits]
        gains = np.bincount(splits["feature"], splits["gain"], model.n_features).astype(np.float64)
        return self.features.by_column(gains)

    def described(self, estimator_type: str, params: dict[str, Any]) -> Booster:
        """A booster whose file holds all of this."""
        stored = _Stored(_VERSION, self.features.columns.to_json(), self.validation)
        booster = self.booster.copy()
        booster.set_attr(
            **{
                ATTRIBUTE: msgspec.json.encode(stored).decode(),
                saving.ATTRIBUTE: saving.describe(estimator_type, params),
            }
        )
        return booster

    @classmethod
    def read(cls, described: Booster) -> "Solution":
        try:
            document = msgspec.json.decode(described.attr(ATTRIBUTE) or "")
            if document["version"] > _VERSION:
                raise ValueError("a newer hornbeam saved it. Upgrade to load it")
            stored = msgspec.convert(document, _Stored)
            features = Features(Schema.from_json(stored.columns))
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise XGBoostError(f"The model's `{ATTRIBUTE}` attribute cannot be read: {error}.") from None
        booster = described.copy()
        booster.set_attr(**{ATTRIBUTE: None, saving.ATTRIBUTE: None})
        return cls(booster, features, stored.validation)

"""A fitted Auto model: how it scores and explains new rows, and how it is stored."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.auto.features import Features, leading_columns, names_of
from hornbeam.auto.generated import MOST_COLUMNS, Generated, Operation
from hornbeam.auto.intervals import Calibration, ForwardErrors
from hornbeam.auto.objectives import OWN_PARAMETERS, BuiltIn, Regression, regression_objective
from hornbeam.auto.target_encoding import TargetEncoding
from hornbeam.data.schema import NUMBER, Schema
from hornbeam.data.table import Table, slice_rows
from hornbeam.errors import XGBoostError
from hornbeam.model.model import Model
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32, F64

_ATTRIBUTE = "hornbeam_auto"
_VERSION = 3  # 1 had neither time zones nor forward errors, and 2 no generated features
_CELLS_AT_ONCE = 2**22  # of a table with its derived features


@dataclass(frozen=True)
class Validation:
    """What the held-out rows showed."""

    metric: str
    score: float
    curve: list[float]
    members: list[dict[str, Any]]
    calibration: Calibration | None
    forward_errors: tuple[ForwardErrors, ...] = ()
    baseline: float | None = None  # the score of the best constant


@dataclass(frozen=True, eq=False)
class AutoModel:
    booster: Booster
    intercept: F64  # the booster's, before rounding: in float32 a large one would swallow small leaves
    features: Features
    validation: Validation

    @cached_property
    def regression(self) -> Regression | BuiltIn:
        """A regressor's objective."""
        objective = self.booster.learner.objective
        own = [name for name, owner in OWN_PARAMETERS.items() if owner == objective.name]
        return regression_objective(objective.name, **{name: getattr(objective.params, name) for name in own})

    def central_predictions(self, margins: F64) -> F64:
        """A regressor's predictions or, of several quantiles, the one nearest to the median."""
        return self.regression.predictions(margins)[:, self.regression.central]

    def read(self, X: Any, nthread: int | None) -> Table:
        """The user's columns, without the derived features."""
        return self.features.read(X, nthread)

    def margins(self, columns: Table, nthread: int | None) -> F64:
        n_rows, predictor = columns.n_rows, self.booster.learner.snapshot.predictor()
        margins = np.zeros((n_rows, len(self.intercept)), np.float32)
        step = _CELLS_AT_ONCE // len(self.features) + 1 if self.features.generated else n_rows or 1
        for start in range(0, n_rows or 1, step):
            part = columns if n_rows <= step else slice_rows(columns, start, min(start + step, n_rows))
            predictor.add_margins(self.features.extend(part), margins[start : start + step], nthread)
        return margins + self.intercept

    def contributions(self, columns: Table, background: Table | None, nthread: int | None) -> tuple[F32, F64]:
        """SHAP values as rows by outputs by the user's columns, and their bias as rows by outputs."""
        reference = None if background is None else self.features.extend(background)
        predictor = self.booster.learner.snapshot.predictor()
        found = predictor.contributions(self.features.extend(columns), nthread, reference)
        return self.features.by_column(found[..., :-1], columns, background), found[..., -1] + self.intercept

    def totals(self, importance_type: str) -> F64:
        """For each of the user's columns, its splits (`weight`), `total_gain` or `total_cover`."""
        found = self.booster.get_score(importance_type=importance_type)
        names = names_of(self.booster.learner.model.schema)
        return self.features.by_column(np.array([found.get(name, 0.0) for name in names]))

    def importances(self, importance_type: str) -> dict[str, float]:
        """The importances of the columns in use, by name."""
        is_mean, splits = importance_type in ("gain", "cover"), self.totals("weight")
        totals = self.totals(f"total_{importance_type}" if is_mean else importance_type)
        found = zip(names_of(self.features.columns), totals.tolist(), splits.tolist(), strict=True)
        return {name: total / count if is_mean else total for name, total, count in found if count}


@dataclass(frozen=True)
class _StoredEncoding:
    columns: tuple[int, ...]
    keys: bytes
    table: bytes
    averaged: tuple[int, ...] = ()


@dataclass(frozen=True)
class _StoredGenerated:
    columns: list[int]
    centres: list[float]
    scales: list[float]
    operations: list[Operation]
    weights: bytes  # float32, which holds them exactly


@dataclass(frozen=True)
class _Stored:
    version: int
    n_columns: int
    intercept: list[float]
    statistics: list[_StoredEncoding]  # the name that files use
    validation: Validation
    generated: _StoredGenerated | None = None


def pack(model: AutoModel) -> Booster:
    """The booster, with all the rest in one versioned attribute."""
    encodings = [
        _StoredEncoding(
            each.columns, each.keys.astype("<i8").tobytes(), each.table.astype("<f4").tobytes(), each.averaged
        )
        for each in model.features.encodings
    ]
    n_columns, intercept = model.features.columns.n_features, model.intercept.tolist()
    generated = None
    if own := model.features.generated:
        generated = _StoredGenerated(
            own.columns.tolist(),
            own.centres.tolist(),
            own.scales.tolist(),
            list(own.operations),
            own.weights.astype("<f4").tobytes(),
        )
    stored = _Stored(_VERSION, n_columns, intercept, encodings, model.validation, generated)
    booster = model.booster.copy()
    booster.set_attr(**{_ATTRIBUTE: msgspec.json.encode(stored).decode()})
    return booster


def unpack(packed: Booster) -> AutoModel:
    try:
        document = msgspec.json.decode(packed.attr(_ATTRIBUTE) or "")
        if document["version"] > _VERSION:
            raise ValueError("a newer hornbeam saved it. Upgrade to load it")
        stored = msgspec.convert(document, _Stored)
        features = _checked_features(stored, packed.learner.model)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise XGBoostError(f"The model's `{_ATTRIBUTE}` attribute cannot be read: {error}.") from None
    booster = packed.copy()
    booster.set_attr(**{_ATTRIBUTE: None})
    booster.learner.change_model(n_derived_features=features.n_derived)  # version 1 did not record it
    return AutoModel(booster, np.array(stored.intercept), features, stored.validation)


def _checked_generated(stored: _StoredGenerated, schema: Schema) -> Generated:
    columns, flat = stored.columns, np.frombuffer(stored.weights, "<f4").astype(np.float64)
    weights = flat.reshape(len(columns), len(flat) // max(len(columns), 1))
    if not (
        0 < len(columns) == len(stored.centres) == len(stored.scales) <= MOST_COLUMNS
        and columns == sorted(set(columns) & set(np.flatnonzero(schema.kinds == NUMBER).tolist()))
        and all(each.left in columns and each.right in columns for each in stored.operations)
        and (np.abs(weights) <= 1).all()
        and weights.any(axis=0).all()
    ):
        raise ValueError("its generated features are damaged")
    return Generated(
        np.array(columns),
        np.array(stored.centres),
        np.array(stored.scales),
        tuple(stored.operations),
        weights,
    )


def _checked_features(stored: _Stored, model: Model) -> Features:
    columns, encodings = leading_columns(model.schema, stored.n_columns), []
    for each in stored.statistics:
        keys = np.frombuffer(each.keys, "<i8")
        table = np.frombuffer(each.table, "<f4").reshape(len(keys), -1)
        are_categories = len(each.columns) in (1, 2) and set(each.columns) <= columns.categories.keys()
        are_known = len(each.averaged) < table.shape[1] and all(
            0 <= at < stored.n_columns for at in each.averaged
        )
        if not (are_categories and are_known and table.size and (np.diff(keys) > 0).all()):
            raise ValueError("its target encodings are damaged")
        encodings.append(TargetEncoding(each.columns, keys, table, each.averaged))
    features = Features(
        columns, encodings, _checked_generated(stored.generated, columns) if stored.generated else None
    )
    if len(features) != model.n_features or len(stored.intercept) != model.n_outputs:
        raise ValueError("it does not fit the trees")
    ordered = set(np.flatnonzero(~columns.categorical).tolist())
    read = {
        at
        for each in stored.validation.forward_errors
        for at in (each.column, *(slope.column for slope in each.slopes))
    }
    if not read <= ordered:
        raise ValueError("its forward errors are not those of a time column")
    return features

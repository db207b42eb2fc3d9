"""Explaining a model's predictions."""

from typing import Any

from hornbeam.api.booster import Booster
from hornbeam.api.matrix import DMatrix
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.ingest import read_for
from hornbeam.data.table import Table
from hornbeam.runtime.spans import F32

__all__ = ["shap_values"]


def shap_values(
    model: object,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[F32, F32]:
    """Exact SHAP values for a booster or an estimator, and the bias that completes them to the margin.

    The values are rows by features, or rows by outputs by features. They explain the margin whatever
    `output_margin` says. A feature that is left out follows the training cover or, given `X_background`,
    takes its value from each of those rows in turn. An estimator supplies its own `missing` and, after early
    stopping, its best rounds.
    """
    if hasattr(model, "shap_values"):  # an Auto estimator, whose trees also read derived features
        if iteration_range is not None or missing is not None or not validate_features:
            raise ValueError(f"An {type(model).__name__} is explained by `X` and `X_background` alone.")
        return model.shap_values(X, X_background)
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(
            f"`model` must be a Booster or have get_booster(), but it is a {type(model).__name__}."
        )
    if missing is not None and isinstance(X, DMatrix):
        raise ValueError("`missing` must not be specified when `X` is a DMatrix, which has its own.")
    if missing is None:
        missing = getattr(model, "missing", None)
    if hasattr(model, "_rounds"):
        iteration_range = model._rounds(iteration_range)

    snapshot = booster._snapshot
    predictor = snapshot.predictor(iteration_range)
    table, base_margin = read_rows(snapshot, X, missing, validate_features)
    background = (
        None if X_background is None else read_rows(snapshot, X_background, missing, validate_features)[0]
    )
    found = predictor.contributions(table, snapshot.params.nthread, background)
    found[..., -1] += snapshot.starting_margins(table.n_rows, base_margin)
    if found.shape[1] == 1:
        found = found[:, 0]
    return found[..., :-1], found[..., -1]


def read_rows(
    snapshot: Snapshot, data: Any, missing: float | None, validate_features: bool
) -> tuple[Table, F32 | None]:
    """The rows as the model reads them, and their base margin."""
    schema = snapshot.model.schema
    if not isinstance(data, DMatrix):
        return read_for(schema, data, missing, validate_features, snapshot.params.nthread), None
    dataset = data._dataset.conformed(schema, validate_features)
    return dataset.whole_table(), dataset.targets.base_margin

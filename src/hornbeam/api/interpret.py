"""Explaining a model's predictions."""

from typing import Any

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.interop import real_xgboost_hint
from hornbeam.api.matrix import DMatrix
from hornbeam.boosting.outputs import in_callers_order, rows_for
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.ingest import read_for, read_input
from hornbeam.data.schema import Schema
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
    """Compute exact SHAP values: each feature's contribution to each row's margin.

    By default this is path-dependent TreeSHAP (Lundberg, Erion and Lee, 2018), in which an absent feature
    follows the training data down each split. With `X_background` it is interventional SHAP (Lundberg et
    al., 2020), in which an absent feature takes its value from each background row in turn.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to explain. An Auto estimator takes only `X` and `X_background`.
    X : array-like, sparse matrix, data frame or DMatrix
        The rows to explain. Named columns are matched to the model's by name.
    X_background : array-like, sparse matrix, data frame or DMatrix, optional
        Reference rows. Each one is used, so pass a sample.
    output_margin : bool, default=False
        Accepted as in XGBoost. The values always explain the margin.
    iteration_range : (int, int), optional
        The first round to explain and the one after the last. By default these are the rounds that the
        model predicts with: an estimator's end at its best round, and a booster's do not.
    missing : float, optional
        The value that marks a missing cell, besides NaN. By default it is the model's own.
    validate_features : bool, default=True
        Whether to raise if the columns have other names than the model's.

    Returns
    -------
    values : ndarray of shape (n_rows, n_features) or (n_rows, n_outputs, n_features)
        The contributions, in the order of the columns of `X`.
    bias : ndarray of shape (n_rows,) or (n_rows, n_outputs)
        The expected margin. A row's values and its bias add up to its margin.

    Examples
    --------
    >>> import hornbeam
    >>> X, y = [[0, 7], [0, 7], [1, 7], [1, 7]], [0, 0, 4, 4]
    >>> booster = hornbeam.train({"learning_rate": 1, "lambda": 0}, hornbeam.DMatrix(X, y), 1)
    >>> values, bias = hornbeam.interpret.shap_values(booster, [[1, 7]])
    >>> values.round(3).tolist(), bias.tolist()
    ([[2.0, 0.0]], [2.0])
    """
    for name, given in (("model", model), ("X", X), ("X_background", X_background)):
        if hint := real_xgboost_hint(given):
            raise TypeError(f"`{name}` cannot be used here.{hint}")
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
    if model is not booster:
        iteration_range = booster.learner.up_to_best(iteration_range)

    snapshot = booster.learner.snapshot
    predictor, schema = snapshot.predictor(iteration_range), snapshot.model.schema
    table, base_margin = read_rows(snapshot, X, missing, validate_features)
    background = (
        None if X_background is None else read_rows(snapshot, X_background, missing, validate_features)[0]
    )
    found = predictor.contributions(table, snapshot.params.nthread, background)
    found[..., -1] += snapshot.starting_margins(table.n_rows, base_margin)
    found = in_callers_order(found, column_names(schema, X), schema)
    if found.shape[1] == 1:
        found = found[:, 0]
    return found[..., :-1], found[..., -1]


def read_rows(
    snapshot: Snapshot, data: Any, missing: float | None, validate_features: bool
) -> tuple[Table, F32 | None]:
    """The rows as the model reads them, and their base margin."""
    if not isinstance(data, DMatrix):
        return read_for(
            snapshot.model.schema, data, missing, validate_features, snapshot.params.nthread
        ), None
    dataset = rows_for(snapshot, data.get_dataset(), validate_features)
    return dataset.whole_table(), dataset.targets.base_margin


def column_names(schema: Schema, data: Any) -> tuple[str, ...] | None:
    """The input's column names, if a model with this schema matches columns by them."""
    if schema.names is None or (type(data) is np.ndarray and data.dtype.kind in "fiub"):
        return None
    source = data.get_dataset() if isinstance(data, DMatrix) else read_input(schema, data, None, None)
    return source.schema.names

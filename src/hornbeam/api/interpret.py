"""Explaining a model's predictions."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.grids import column_cells, default_axis, read_axis, with_columns
from hornbeam.api.interop import real_xgboost_hint
from hornbeam.api.matrix import DMatrix
from hornbeam.boosting.checks import check_scored_margin
from hornbeam.boosting.outputs import in_callers_order, rows_for
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.ingest import read_for, read_input
from hornbeam.data.meta_info import Targets, index_of, read_base_margin, warn_if_misaligned
from hornbeam.data.schema import Schema, list_briefly
from hornbeam.data.table import DenseTable, Table, slice_rows
from hornbeam.objectives.links import Link
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.spans import F32, F64

__all__ = ["PartialDependence", "partial_dependence", "shap_interaction_values", "shap_values"]

_PAIRS_AT_ONCE = 2**24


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
        Reference rows. Each one is used. For very deep trees, pass a sample.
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
    subject = ModelView(model, iteration_range, missing, validate_features, X=X, X_background=X_background)
    return subject.explain(X, X_background, pairwise=False)


def shap_interaction_values(
    model: object,
    X: Any,
    *,
    X_background: Any = None,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[F32, F32]:
    """Compute exact SHAP interaction values: each SHAP value, divided among pairs of features.

    A pair's Shapley interaction index is shared equally between its two cells. The diagonal holds what is
    left of each feature's SHAP value, its main effect (Lundberg, Erion and Lee, 2018).

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to explain. An Auto estimator takes only `X` and `X_background`.
    X : array-like, sparse matrix, data frame or DMatrix
        The rows to explain. Named columns are matched to the model's by name.
    X_background : array-like, sparse matrix, data frame or DMatrix, optional
        Reference rows, as for `shap_values`.
    iteration_range : (int, int), optional
        The first round to explain and the one after the last. By default, those that the model predicts with.
    missing : float, optional
        The value that marks a missing cell, besides NaN. By default it is the model's own.
    validate_features : bool, default=True
        Whether to raise if the columns have other names than the model's.

    Returns
    -------
    values : ndarray of shape (n_rows, n_features, n_features) or (n_rows, n_outputs, n_features, n_features)
        Symmetric matrices, in the order of the columns of `X`. Their lines add up to `shap_values`.
    bias : ndarray of shape (n_rows,) or (n_rows, n_outputs)
        The expected margin. A row's matrix and its bias add up to its margin.

    Examples
    --------
    >>> import hornbeam
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8]
    >>> booster = hornbeam.train({"learning_rate": 1, "lambda": 0}, hornbeam.DMatrix(X, y), 1)
    >>> values, bias = hornbeam.interpret.shap_interaction_values(booster, [[1, 1]], X_background=X)
    >>> values.round(3).tolist(), bias.tolist()
    ([[[2.0, 1.0], [1.0, 2.0]]], [2.0])
    """
    subject = ModelView(model, iteration_range, missing, validate_features, X=X, X_background=X_background)
    return subject.explain(X, X_background, pairwise=True)


class PartialDependence(NamedTuple):
    """What `partial_dependence` returns.

    Parameters
    ----------
    grid : ndarray or tuple of ndarray
        The values tried: one array for one feature, and a tuple of arrays for a list of features.
    average : ndarray of shape (n_values,) or (n_values, n_values_of_second)
        The mean over the rows at each. A model of several outputs or classes has a last axis for them.
    scale : {'prediction', 'probability', 'margin'}
        What was averaged.
    """

    grid: Any
    average: F64
    scale: str


def partial_dependence(
    model: object,
    X: Any,
    features: str | int | Sequence[str | int],
    *,
    grid: Any = None,
    grid_resolution: int | None = None,
    sample_weight: Any = None,
    base_margin: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> PartialDependence:
    """Compute the mean prediction over all of `X` when a feature, or a pair, is set to each value of a grid.

    This is Friedman's (2001) partial dependence, without sampling or approximation. Each row's margin goes
    through the objective's link before the mean is taken. So a classifier gives mean probabilities: of the
    second class if there are two, and otherwise of each.

    Parameters
    ----------
    model : Booster or fitted estimator
        The model to explain. The features that an Auto estimator derives from a column change with it.
    X : array-like, sparse matrix, data frame or DMatrix
        The rows to average over.
    features : str, int or a list of one or two
        Columns of `X`, by name or by position.
    grid : array-like or a list of one for each of `features`, optional
        The values to try, written as in a column of `X`. None or NaN among them is a missing value. By
        default they are the column's distinct values or, if those are too many, evenly spaced quantiles or
        the most frequent categories.
    grid_resolution : int, optional
        The most values in a feature's default grid: 100 for one feature, and 25 for each of a pair.
    sample_weight : array-like, optional
        Each row's weight in the mean. By default all rows count alike, also those of a DMatrix with weights.
    base_margin : array-like, optional
        Each row's offset, for a model that was trained with one. By default it is a DMatrix's own.
    output_margin : bool, default=False
        Average the margins, the scale of SHAP values, in place of the predictions.
    iteration_range : (int, int), optional
        The first round to use and the one after the last. By default, those that the model predicts with.
    missing : float, optional
        The value that marks a missing cell, besides NaN. By default it is the model's own.
    validate_features : bool, default=True
        Whether to raise if the columns have other names than the model's.

    Returns
    -------
    PartialDependence
        The `grid`, the `average` at each of its points, and the `scale` of that.

    Examples
    --------
    >>> import hornbeam
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8]
    >>> booster = hornbeam.train({"learning_rate": 1, "lambda": 0}, hornbeam.DMatrix(X, y), 1)
    >>> found = hornbeam.interpret.partial_dependence(booster, X, 0)
    >>> found.grid.tolist(), found.average.tolist(), found.scale
    ([0.0, 1.0], [0.0, 4.0], 'prediction')
    """
    subject = ModelView(model, iteration_range, missing, validate_features, X=X)
    is_one = np.ndim(features) == 0
    wanted: list[Any] = [features] if is_one else list(features)  # type: ignore[arg-type]
    given = [grid] if is_one else [None] * len(wanted) if grid is None else list(grid)
    table, offsets = subject.read(X)
    warn_if_misaligned(index_of(X), {"sample_weight": sample_weight, "base_margin": base_margin})
    weights = None if sample_weight is None else _read_weights(sample_weight, table.n_rows)
    if base_margin is not None:
        offsets = read_base_margin(base_margin, table.n_rows)
    check_scored_margin(subject.snapshot.model, offsets)
    columns = subject.find_columns(X, wanted)
    if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
        raise ValueError(f"`features` must be one column or two different ones, not {features!r}.")
    if len(given) != len(columns):
        raise ValueError("When `features` is a list, `grid` must be a list with the values for each.")
    if not table.n_rows:
        raise ValueError("`X` must have at least one row.")
    size = (100 if len(columns) == 1 else 25) if grid_resolution is None else operator.index(grid_resolution)
    if size < 2:
        raise ValueError(f"`grid_resolution` must be at least 2, not {size}.")
    axes = [
        default_axis(subject.schema, column_cells(table, column), column, size)
        if values is None
        else read_axis(subject.schema, column, values, subject.missing)
        for column, values in zip(columns, given, strict=True)
    ]

    link, scale = (Link(), "margin") if output_margin else (subject.link, subject.scale)
    average = subject.average(table, offsets, weights, columns, [each.cells for each in axes], link)
    shown = tuple(each.shown for each in axes)
    return PartialDependence(
        shown[0] if is_one else shown, average[..., 0] if average.shape[-1] == 1 else average, scale
    )


def _read_weights(sample_weight: Any, n_rows: int) -> F32:
    targets = Targets(n_rows).with_fields({"weight": sample_weight})
    targets.check_sizes()
    if targets.weights is None or not targets.weights.any():
        raise ValueError("`sample_weight` must give some row a positive weight.")
    return targets.weights


class ModelView:
    """A booster, estimator or Auto estimator, seen through the user's own columns."""

    def __init__(
        self, model: Any, iteration_range: Any, missing: float | None, validate_features: bool, **inputs: Any
    ) -> None:
        for name, given in {"model": model, **inputs}.items():
            if hint := real_xgboost_hint(given):
                raise TypeError(f"`{name}` cannot be used here.{hint}")
        # The trees of an Auto estimator also read derived features.
        self._auto: Any = model.fitted_model if hasattr(model, "shap_values") else None
        if self._auto and (iteration_range is not None or missing is not None or not validate_features):
            raise ValueError(f"An {type(model).__name__} is explained by `X` and `X_background` alone.")
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        if not isinstance(booster, Booster):
            raise TypeError(
                f"`model` must be a Booster or have get_booster(), but it is a {type(model).__name__}."
            )
        if missing is not None and isinstance(inputs["X"], DMatrix):
            raise ValueError("`missing` must not be specified when `X` is a DMatrix, which has its own.")
        self.missing = getattr(model, "missing", None) if missing is None else missing
        if model is not booster:
            iteration_range = booster.learner.up_to_best(iteration_range)
        self.snapshot, self._validate_features = booster.learner.snapshot, validate_features
        self._predictor = self.snapshot.predictor(iteration_range)
        self.schema: Schema = self._auto.features.columns if self._auto else self.snapshot.model.schema
        self._threads = model.n_jobs if self._auto else self.snapshot.params.nthread
        # How margins become what the model predicts, and what that is.
        objective, is_classifier = self.snapshot.objective, hasattr(model, "predict_proba")
        self.link = objective.probability_link if is_classifier else objective.link
        gives_classes = is_classifier or objective.name.startswith(("binary:logistic", "multi:"))
        self.scale = "probability" if gives_classes else "prediction"

    def read(self, data: Any) -> tuple[Table, F32 | None]:
        """The user's columns in the model's order, and their base margin."""
        if self._auto:
            return self._auto.read(data, self._threads), None
        return read_rows(self.snapshot, data, self.missing, self._validate_features)

    def _extended(self, table: Table) -> Table:
        return self._auto.features.extend(table) if self._auto else table

    def _starts(self, n_rows: int, base_margin: F32 | None) -> Any:
        if not self._auto:
            return self.snapshot.starting_margins(n_rows, base_margin)
        starts = np.broadcast_to(self._auto.intercept, (n_rows, len(self._auto.intercept)))
        return starts if base_margin is None else starts + base_margin.T  # Auto keeps its intercept

    def explain(self, X: Any, X_background: Any, pairwise: bool) -> tuple[F32, F32]:
        table, base_margin = self.read(X)
        background = None if X_background is None else self.read(X_background)[0]
        # Pairs of an Auto model's many features would take far more memory than those of the user's columns.
        step = _PAIRS_AT_ONCE // (self.snapshot.model.n_outputs * self.snapshot.model.n_features**2 + 1) + 1
        if self._auto and pairwise and table.n_rows > step:
            starts = range(0, table.n_rows, step)
            parts = (slice_rows(table, at, min(at + step, table.n_rows)) for at in starts)
            found = [self._explain(each, background, pairwise) for each in parts]
            values, bias = map(np.concatenate, zip(*found, strict=True))
        else:
            values, bias = self._explain(table, background, pairwise)
        values = in_callers_order(
            values, self.schema.names and _column_names(self.schema, X), self.schema, pairwise
        )
        bias = bias + self._starts(table.n_rows, base_margin)
        return (values, bias) if values.shape[1] > 1 else (values[:, 0], bias[:, 0])

    def _explain(self, table: Table, background: Table | None, pairwise: bool) -> tuple[F32, F32]:
        explain = self._predictor.interactions if pairwise else self._predictor.contributions
        found = explain(
            self._extended(table), self._threads, background=background and self._extended(background)
        )
        values, bias = (
            (found[..., :-1, :-1], found[..., -1, -1]) if pairwise else (found[..., :-1], found[..., -1])
        )
        for _ in range(1 + pairwise if self._auto else 0):
            values = self._auto.features.by_column(values.swapaxes(2, -1), table, background)
        return values, bias

    def find_columns(self, X: Any, wanted: Sequence[Any]) -> list[int]:
        """The model's numbers for names, or for positions in `X`."""
        schema, columns = self.schema, []
        names = _column_names(schema, X) or schema.names or ()
        is_read_by_name = set(names) == schema.positions.keys() and bool(names)
        for each in wanted:
            if isinstance(each, str):
                if each not in names:
                    known = f"Its columns are {list_briefly(names)}" if names else "Its columns have no names"
                    raise ValueError(f"`X` has no column {each!r}. {known}.")
                position = names.index(each)
            elif isinstance(each, bool) or not isinstance(each, int | np.integer):
                raise TypeError(f"A feature is a column's name or position, not {each!r}.")
            elif not 0 <= (position := int(each)) < schema.n_features:
                raise ValueError(
                    f"`X` has no column {each}: positions run from 0 to {schema.n_features - 1}."
                )
            columns.append(schema.positions[names[position]] if is_read_by_name else position)
        return columns

    def average(
        self,
        table: Table,
        base_margin: F32 | None,
        weights: F32 | None,
        columns: list[int],
        axes: list[F32],
        link: Link,
    ) -> F64:
        """The mean of the linked margins at each point of the grid, with the outputs on a last axis."""
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        starts, predictor, varied = self._starts(table.n_rows, base_margin), self._predictor, columns
        is_separable = isinstance(predictor, Predictor)
        if self._auto and (n_derived := self._auto.features.n_derived):
            features, n_columns = self._auto.features, self.schema.n_features
            sources = features.by_column(np.eye(n_derived, len(features), n_columns)) != 0
            derived = np.flatnonzero(sources[:, columns].any(axis=1))
            varied = [*columns, *(derived + n_columns).tolist()]
            # A feature that comes from one of these columns and another differs from row to row.
            is_separable = not np.delete(sources[derived], columns, axis=1).any()
        if not is_separable:
            means = []
            for point in points.reshape(-1, len(columns)):
                margins = np.zeros(starts.shape, np.float32)
                predictor.add_margins(
                    self._extended(with_columns(table, columns, point)), margins, self._threads
                )
                linked = (
                    margins + starts
                    if type(link) is Link
                    else link.apply((margins + starts).astype(np.float32))
                )
                means.append(np.average(linked.astype(np.float64), axis=0, weights=weights))
            return np.reshape(means, (*points.shape[:-1], -1))
        assert isinstance(predictor, Predictor)
        if varied is not columns:
            rows = np.zeros((points[..., 0].size, self.schema.n_features), np.float32)
            rows[:, columns] = points.reshape(len(rows), -1)
            points = (
                self._auto.features.extend(DenseTable(rows)).values[:, varied].reshape(*points.shape[:-1], -1)
            )
        dependence = predictor.dependence(varied, points, self._threads)
        if type(link) is Link and weights is None:
            return dependence.mean_margins(self._extended(table)) + starts.mean(axis=0, dtype=np.float64)
        return dependence.mean_predictions(self._extended(table), starts, weights, link.bind)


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


def _column_names(schema: Schema, data: Any) -> tuple[str, ...] | None:
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return None
    source = data.get_dataset() if isinstance(data, DMatrix) else read_input(schema, data, None, None)
    return source.schema.names

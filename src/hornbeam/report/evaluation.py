"""A model's scores on held-out rows."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np

from hornbeam.api.matrix import DMatrix
from hornbeam.data.meta_info import Targets, as_array
from hornbeam.dataset import with_meta_info
from hornbeam.errors import XGBoostError
from hornbeam.estimators import labels, scoring
from hornbeam.metrics import score_predictions
from hornbeam.report.subjects import Subject, count_rows, subject_of
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32, F64, I64

Task = Literal["regression", "binary", "multiclass", "multilabel", "ranking", "survival"]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's scores on some rows. Printing it gives a table of them.

    Attributes
    ----------
    task : {'regression', 'binary', 'multiclass', 'multilabel', 'ranking', 'survival'}
        The kind of problem, which decides the metrics.
    metrics : dict
        The scores by name. One that the rows cannot define, such as `auc` with one class, is left out.
    truth : ndarray of shape (n_rows, n_label_columns)
        The labels, or for a classifier their positions in `classes_`.
    predictions : ndarray of shape (n_rows, n_outputs)
        The predictions, or for a classifier the probabilities.
    """

    __module__ = "hornbeam.report"

    task: Task
    metrics: dict[str, float]
    truth: F64 = field(repr=False)
    predictions: F32 = field(repr=False)
    targets: Targets = field(repr=False)

    @property
    def n_rows(self) -> int:
        """The number of rows that were scored."""
        return self.targets.n_rows

    def __str__(self) -> str:
        width = max(map(len, self.metrics))
        return "\n".join(f"{name:<{width}}  {value:.6g}" for name, value in self.metrics.items())

    def __getstate__(self) -> dict[str, Any]:
        """With plain arrays for the targets, whose class is internal."""
        names = {each.name for each in fields(Targets)} - {"communicator"}
        return vars(self) | {"targets": {name: getattr(self.targets, name) for name in sorted(names)}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        targets = state["targets"]
        vars(self).update(state, targets=Targets(**targets) if isinstance(targets, dict) else targets)


def evaluate(
    model: Any, X: Any, y: Any = None, *, sample_weight: Any = None, base_margin: Any = None, qid: Any = None
) -> Evaluation:
    """Score a model on rows that it was not trained on, with the usual metrics for its task.

    Parameters
    ----------
    model : estimator or Booster
        A fitted model. An estimator is scored with the rounds that it predicts with, and a booster with all.
    X : array-like, sparse matrix, data frame or DMatrix
        The rows. A `DMatrix` brings its own labels, weights, offsets and queries.
    y : array-like, optional
        Their labels. For `survival:aft`, the times, or two columns with their lower and upper bounds.
    sample_weight : array-like, optional
        Each row's weight, or for a ranker each query's.
    base_margin : array-like, optional
        The rows' offsets. Required if the model was trained with a `base_margin`.
    qid : array-like, optional
        Each row's query, for a ranker, unless `X` has a `qid` column.

    Returns
    -------
    Evaluation
        The scores, as `metrics`. A ranker's are those of its `eval_metric`.

    Examples
    --------
    >>> import hornbeam, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = X[:, 0] + X[:, 1]
    >>> model = hornbeam.XGBRegressor().fit(X[:300], y[:300])
    >>> list(hornbeam.evaluate(model, X[300:], y[300:]).metrics)
    ['rmse', 'mae', 'r2']
    """
    subject = subject_of(model)
    scoring.check_order(X, y=y, sample_weight=sample_weight, base_margin=base_margin, qid=qid)
    X, qid = subject.without_queries(X, qid)
    truth, targets = _read_targets(
        subject, X, y, {"weight": sample_weight, "base_margin": base_margin, "qid": qid}
    )
    task = _task_of(subject)
    predictions, metrics = subject.predict(X, targets)
    if task not in ("ranking", "survival"):
        weights = weights_of(targets)
        if task == "multiclass":
            metrics |= _class_metrics(truth[:, 0].astype(np.int64), predictions, weights)
        elif task != "regression":
            metrics |= _binary_metrics(truth, predictions.astype(np.float64), weights)
        elif truth.shape == predictions.shape:  # not several quantiles of one target
            metrics |= _regression_metrics(truth, predictions.astype(np.float64), weights)
    return Evaluation(
        task, {name: float(value) for name, value in metrics.items()}, truth, predictions, targets
    )


def _task_of(subject: Subject) -> Task:
    model = subject.booster.learner.model
    if subject.classes is not None:
        return "multiclass" if model.num_class > 1 else "multilabel" if model.n_outputs > 1 else "binary"
    if subject.is_ranker:
        return "ranking"
    return "survival" if subject.booster.learner.objective.task == "survival" else "regression"


def _read_targets(subject: Subject, X: Any, y: Any, information: dict[str, Any]) -> tuple[F64, Targets]:
    if not count_rows(X):
        raise XGBoostError("There are no rows to evaluate the model on.")
    if y is None and not isinstance(X, DMatrix):
        raise XGBoostError("Evaluating a model needs the true labels: pass `y`.")
    if y is not None and subject.classes is not None:
        y = information["label"] = labels.encode(labels.read_labels(y), subject.classes)
    elif y is not None:
        y = as_array(y, "y").astype(np.float64)
        centre = np.nan_to_num(y.ravel()[:1]).sum() if subject.centres_labels else 0
        information |= scoring.label_fields(subject.booster.learner.objective, y - centre)
    if isinstance(X, DMatrix):
        targets = with_meta_info(X.get_dataset(), information).targets
        targets.check_sizes()
    else:
        targets = scoring.read_targets(count_rows(X), **information)
    if targets.weights is not None and not targets.weights.any():
        raise XGBoostError("`sample_weight` is zero everywhere, so there is nothing to evaluate.")
    if subject.is_ranker and targets.query_starts is None:
        raise XGBoostError("Evaluating a ranker needs queries: pass `qid`, or a frame with a `qid` column.")
    if not subject.has_own_metric:  # which would check the labels itself
        _check_labels(subject, targets)
    if targets.labels is None:  # survival times between bounds
        return np.empty((targets.n_rows, 0)), targets
    return np.asarray(targets.labels.T if y is None else y, np.float64).reshape(targets.n_rows, -1), targets


def _check_labels(subject: Subject, targets: Targets) -> None:
    if targets.labels is None:
        raise XGBoostError("Evaluating a model needs the true labels, and these rows have none.")
    found, expected = targets.labels.T, subject.booster.learner.model.num_target
    if found.shape[1] != expected:
        raise XGBoostError(f"`y` has {found.shape[1]} columns, but the model was trained on {expected}.")
    if subject.classes is not None:  # a matrix's labels are codes already
        labels.encode(found, np.arange(len(subject.classes)))


def weights_of(targets: Targets) -> F64:
    weights = targets.row_weights()
    return np.ones(targets.n_rows) if weights is None else weights.astype(np.float64)


def _score(name: str, truth: Any, predictions: Any, weights: F64) -> float:
    """A built-in metric, for arrays that are rows, or rows by columns."""
    columns = np.array(np.transpose(truth), np.float32, order="C", ndmin=2)
    return score_predictions(name, Targets(len(weights), columns, weights.astype(np.float32)), predictions)


def _regression_metrics(truth: F64, predictions: F64, weights: F64) -> dict[str, float]:
    def size_of(errors: F64, name: str = "rmse") -> float:
        """Errors are taken in float64 first, since float32 might not tell the labels apart."""
        return _score(name, np.zeros_like(errors), errors, weights)

    errors = truth - predictions
    metrics = {"rmse": size_of(errors), "mae": size_of(errors, "mae")}
    if np.ptp(truth[weights > 0], axis=0).all() and np.isfinite(predictions).all():
        deviations = truth - np.average(truth, axis=0, weights=weights)
        ratios = [
            size_of(error) / size_of(deviation)
            for error, deviation in zip(errors.T, deviations.T, strict=True)
        ]
        metrics["r2"] = 1 - np.square(ratios).mean()
    return metrics


def _binary_metrics(truth: F64, probabilities: F64, weights: F64) -> dict[str, float]:
    """Several labels a row count as so many rows."""
    rows = is_positive, probabilities, weights = (
        truth.ravel() == 1,
        probabilities.ravel(),
        weights.repeat(truth.shape[1]),
    )
    metrics = {"logloss": _score("logloss", *rows), "accuracy": 1 - _score("error", *rows)}
    if weights[is_positive].any() and weights[~is_positive].any():
        with needs("Evaluating a binary classifier"):  # `aucpr` interpolates, and so is another number
            from sklearn.metrics import average_precision_score

        hits, actual, predicted = _class_totals(is_positive.astype(np.int64), probabilities > 0.5, weights, 2)
        metrics["auc"] = _score("auc", *rows)
        metrics["average_precision"] = average_precision_score(
            is_positive, probabilities, sample_weight=weights
        )
        metrics["f1"] = 2 * hits[1] / (actual[1] + predicted[1])
    return metrics | {"brier": _score("rmse", *rows) ** 2}


def _class_metrics(codes: I64, probabilities: F32, weights: F64) -> dict[str, float]:
    hits, actual, predicted = _class_totals(
        codes, probabilities.argmax(axis=1), weights, probabilities.shape[1]
    )
    either = actual + predicted
    return {
        "mlogloss": _score("mlogloss", codes, probabilities, weights),
        "accuracy": hits.sum() / actual.sum(),
        "balanced_accuracy": np.mean(hits[actual > 0] / actual[actual > 0]),
        "macro_f1": np.mean(2 * hits[either > 0] / either[either > 0]),
    }


def _class_totals(codes: I64, chosen: Any, weights: F64, n_classes: int) -> tuple[Any, Any, Any]:
    """Each class's weight of right predictions, of labels and of predictions, without a confusion matrix."""
    return (
        np.bincount(codes, weights * (chosen == codes), n_classes),
        np.bincount(codes, weights, n_classes),
        np.bincount(chosen, weights, n_classes),
    )

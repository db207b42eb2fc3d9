"""A model's scores on held-out rows."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from hornbeam.api.matrix import DMatrix
from hornbeam.data.dataset import Dataset
from hornbeam.data.meta_info import as_array, with_information
from hornbeam.data.targets import Targets
from hornbeam.errors import XGBoostError
from hornbeam.estimators import labels
from hornbeam.report.subjects import Subject, count_rows, subject_of
from hornbeam.runtime.spans import F32, F64, I64

Task = Literal["regression", "binary", "multiclass", "multilabel", "ranking", "survival"]

_LEAST_PROBABILITY = 1e-16  # as in the `logloss` metric


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`metrics` by name. One that the rows cannot define, such as `auc` with one class, is left out."""

    task: Task
    metrics: dict[str, float]
    truth: F64 = field(repr=False)  # rows by label columns; positions in `classes_` in a classifier
    predictions: F32 = field(repr=False)  # rows by outputs; probabilities in a classifier
    targets: Targets = field(repr=False)

    @property
    def n_rows(self) -> int:
        return self.targets.n_rows

    def __str__(self) -> str:
        width = max(map(len, self.metrics))
        return "\n".join(f"{name:<{width}}  {value:.6g}" for name, value in self.metrics.items())


def evaluate(
    model: Any, X: Any, y: Any = None, *, sample_weight: Any = None, base_margin: Any = None, qid: Any = None
) -> Evaluation:
    """Score a fitted estimator or booster on rows that it was not trained on.

    `X` is whatever the model predicts from. A `DMatrix` brings its own labels, weights and queries.
    """
    subject = subject_of(model)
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
    model = subject.booster._model
    if subject.classes is not None:
        return "multiclass" if model.num_class > 1 else "multilabel" if model.n_outputs > 1 else "binary"
    if subject.is_ranker:
        return "ranking"
    return "survival" if model.objective.startswith("survival:") else "regression"


def _read_targets(subject: Subject, X: Any, y: Any, information: dict[str, Any]) -> tuple[F64, Targets]:
    if not count_rows(X):
        raise XGBoostError("There are no rows to evaluate the model on.")
    if y is None and not isinstance(X, DMatrix):
        raise XGBoostError("Evaluating a model needs the true labels: pass `y`.")
    if y is not None and subject.classes is not None:
        y = information["label"] = labels.encode(labels.read_labels(y), subject.classes)
    elif y is not None:
        y = as_array(y, "y").astype(np.float64)
        information["label"] = y - np.nan_to_num(y.ravel()[:1]).sum() if subject.centres_labels else y
    dataset = X._dataset if isinstance(X, DMatrix) else Dataset(subject.schema, None, Targets(count_rows(X)))
    targets = with_information(dataset, information).targets
    targets.check_sizes()
    if targets.weights is not None and not targets.weights.any():
        raise XGBoostError("`sample_weight` is zero everywhere, so there is nothing to evaluate.")
    if subject.is_ranker and targets.query_starts is None:
        raise XGBoostError("Evaluating a ranker needs queries: pass `qid`, or a frame with a `qid` column.")
    if subject.own_metric is None:  # which would check the labels itself
        _check_labels(subject, targets)
    if targets.labels is None:  # survival times between bounds
        return np.empty((targets.n_rows, 0)), targets
    return np.asarray(targets.labels.T if y is None else y, np.float64).reshape(targets.n_rows, -1), targets


def _check_labels(subject: Subject, targets: Targets) -> None:
    if targets.labels is None:
        raise XGBoostError("Evaluating a model needs the true labels, and these rows have none.")
    found, expected = targets.labels.T, subject.booster._model.num_target
    if found.shape[1] != expected:
        raise XGBoostError(f"`y` has {found.shape[1]} columns, but the model was trained on {expected}.")
    if subject.classes is not None:  # a matrix's labels are codes already
        labels.encode(found, np.arange(len(subject.classes)))


def weights_of(targets: Targets) -> F64:
    weights = targets.row_weights()
    return np.ones(targets.n_rows) if weights is None else weights.astype(np.float64)


def _regression_metrics(truth: F64, predictions: F64, weights: F64) -> dict[str, float]:
    errors = truth - predictions
    metrics = {
        "rmse": np.sqrt(np.average(np.square(errors).mean(axis=1), weights=weights)),
        "mae": np.average(np.abs(errors).mean(axis=1), weights=weights),
    }
    if np.ptp(truth[weights > 0], axis=0).all() and np.isfinite(predictions).all():
        deviations = truth - np.average(truth, axis=0, weights=weights)
        metrics["r2"] = 1 - np.mean(weights @ np.square(errors) / (weights @ np.square(deviations)))
    return metrics


def _log_loss(probabilities_of_truth: F64, weights: F64) -> float:
    return np.average(-np.log(probabilities_of_truth.clip(_LEAST_PROBABILITY)), weights=weights)


def _binary_metrics(truth: F64, probabilities: F64, weights: F64) -> dict[str, float]:
    """Several labels a row count as so many rows."""
    weights = weights.repeat(truth.shape[1])
    is_positive, probabilities = truth.ravel() == 1, probabilities.ravel()
    metrics = {
        "logloss": _log_loss(np.where(is_positive, probabilities, 1 - probabilities), weights),
        "accuracy": np.average((probabilities > 0.5) == is_positive, weights=weights),
    }
    if weights[is_positive].any() and weights[~is_positive].any():
        from sklearn import metrics as scores  # slow to import, and `hornbeam predict` comes this way

        metrics["auc"] = scores.roc_auc_score(is_positive, probabilities, sample_weight=weights)
        metrics["average_precision"] = scores.average_precision_score(
            is_positive, probabilities, sample_weight=weights
        )
        metrics["f1"] = scores.f1_score(is_positive, probabilities > 0.5, sample_weight=weights)
    return metrics | {"brier": np.average(np.square(probabilities - is_positive), weights=weights)}


def _class_metrics(codes: I64, probabilities: F32, weights: F64) -> dict[str, float]:
    """Counted by class rather than from a confusion matrix, which grows as the square of their number."""
    chosen, n_classes = probabilities.argmax(axis=1), probabilities.shape[1]
    actual, predicted = np.bincount(codes, weights, n_classes), np.bincount(chosen, weights, n_classes)
    hits, either = np.bincount(codes, weights * (chosen == codes), n_classes), actual + predicted
    return {
        "mlogloss": _log_loss(probabilities[np.arange(len(codes)), codes].astype(np.float64), weights),
        "accuracy": hits.sum() / actual.sum(),
        "balanced_accuracy": np.mean(hits[actual > 0] / actual[actual > 0]),
        "macro_f1": np.mean(2 * hits[either > 0] / either[either > 0]),
    }

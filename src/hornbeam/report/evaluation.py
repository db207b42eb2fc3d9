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
from hornbeam.objectives import Objective
from hornbeam.objectives.links import EPSILON, Logit
from hornbeam.report import baseline
from hornbeam.report.amounts import Amounts
from hornbeam.report.subjects import BoosterSubject, Subject, count_rows, subject_of
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32, F64, I64

Task = Literal["regression", "binary", "multiclass", "multilabel", "ranking", "survival"]

MOST_TARGETS = 3  # that get charts
_SPIKE = 1 / 3  # the share of zeros from which a target is treated as a count or a cost, under any link
_ROUNDING = 1e-6  # a baseline nearer to zero than this, on a scale of 0 to 1, is zero


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's scores on some rows. Printing it gives a table of them.

    Attributes
    ----------
    task : {'regression', 'binary', 'multiclass', 'multilabel', 'ranking', 'survival'}
        The kind of problem, which decides the metrics.
    metrics : dict
        The scores by name. One that the rows cannot define, such as `auc` with one class, is left out.
    baselines : dict
        The same scores for the best constant prediction, added to any offsets. For a ranker they are those
        of a random order.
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
    baselines: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def n_rows(self) -> int:
        """The number of rows that were scored."""
        return self.targets.n_rows

    def __str__(self) -> str:
        width = max(map(len, self.metrics))
        beside = {name: f"  (baseline {value:.6g})" for name, value in self.baselines.items()}
        lines = (
            f"{name:<{width}}  {value:<11.6g}{beside.get(name, '')}" for name, value in self.metrics.items()
        )
        return "\n".join(map(str.rstrip, lines))

    def __getstate__(self) -> dict[str, Any]:
        """With plain arrays for the targets, whose class is internal."""
        names = {each.name for each in fields(Targets)} - {"communicator"}
        return vars(self) | {"targets": {name: getattr(self.targets, name) for name in sorted(names)}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        targets = state["targets"]
        vars(self).update(
            {"baselines": {}} | state, targets=Targets(**targets) if isinstance(targets, dict) else targets
        )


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
        The scores, as `metrics`, and a constant's, as `baselines`. A ranker's are those of its `eval_metric`.

    Examples
    --------
    >>> import hornbeam, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = X[:, 0] + X[:, 1]
    >>> model = hornbeam.XGBRegressor().fit(X[:300], y[:300])
    >>> list(hornbeam.evaluate(model, X[300:], y[300:]).metrics)
    ['rmse', 'mae', 'r2', 'deviance_explained']
    """
    return assess(subject_of(model), X, y, sample_weight, base_margin, qid)[0]


def assess(
    subject: Subject, X: Any, y: Any, sample_weight: Any, base_margin: Any, qid: Any
) -> tuple[Evaluation, dict[int, Amounts]]:
    """The evaluation, and the totals of any of the first few targets that is a count or a cost."""
    scoring.check_order(X, y=y, sample_weight=sample_weight, base_margin=base_margin, qid=qid)
    X, qid = subject.without_queries(X, qid)
    truth, targets = _read_targets(
        subject, X, y, {"weight": sample_weight, "base_margin": base_margin, "qid": qid}
    )
    task, weights, amounts = _task_of(subject), weights_of(targets), {}
    predictions, metrics = subject.predict(X, targets)
    constant, baselines = _baseline(subject, task, truth, targets, weights)
    metrics |= _usual_metrics(task, truth, predictions, weights)
    baselines |= _usual_metrics(task, truth, constant, weights)
    if task not in ("ranking", "survival"):
        objective = subject.booster.learner.objective
        _add_deviance(objective, task, truth, weights, (predictions, metrics), (constant, baselines))
    if task == "regression" and truth.shape == predictions.shape:
        amounts = _amounts(subject, X, truth, predictions, targets)
    if amounts and truth.shape[1] == 1:
        metrics |= amounts[0].metrics
        balance = (weights @ constant[:, 0]) / amounts[0].actual[-1]
        baselines |= {"balance": round(balance, 6), "lift": 1, "gini": 0, "normalized_gini": 0}
    if abs(baselines.get("r2", 1)) < _ROUNDING:
        baselines["r2"] = 0
    metrics = {name: float(value) for name, value in metrics.items()}
    baselines = {name: float(baselines[name]) for name in metrics if np.isfinite(baselines.get(name, np.nan))}
    return Evaluation(task, metrics, truth, predictions, targets, baselines), amounts


def _baseline(
    subject: Subject, task: Task, truth: F64, targets: Targets, weights: F64
) -> tuple[Any, dict[str, float]]:
    """What `Subject.predict` gives, for a model that knows no column."""
    learner = subject.booster.learner
    if task == "ranking":
        assert isinstance(subject, BoosterSubject)
        return None, baseline.shuffled_scores(subject, targets)
    if task == "multiclass":
        totals = np.bincount(truth[:, 0].astype(np.int64), weights, learner.model.n_outputs)
        return baseline.constant_probabilities(totals, targets, weights, are_exclusive=True), {}
    if subject.classes is not None:
        return baseline.constant_probabilities(weights @ truth, targets, weights, are_exclusive=False), {}
    margins = baseline.constant_margins(learner.objective, truth, targets, weights)
    return subject.score_margins(margins, targets)


def _usual_metrics(task: Task, truth: F64, predictions: Any, weights: F64) -> dict[str, float]:
    if task == "multiclass":
        return _class_metrics(truth[:, 0].astype(np.int64), predictions, weights)
    if task in ("binary", "multilabel"):
        return _binary_metrics(truth, predictions.astype(np.float64), weights)
    if task == "regression" and truth.shape == predictions.shape:  # not several quantiles of one target
        return _regression_metrics(truth, predictions.astype(np.float64), weights)
    return {}


def _add_deviance(
    objective: Objective, task: Task, truth: F64, weights: F64, *scored: tuple[Any, dict[str, float]]
) -> None:
    """Add to the metrics of the model and the baseline, which come with their predictions.

    The deviance is the loss above that of perfect predictions. The share of the baseline's that a model
    saves is D², which under squared error is R².
    """
    name, own = objective.default_metric, [metrics for _, metrics in scored]
    # The hinge loss gives no probabilities, and a log link no negative amounts.
    if name == "error" or (baseline.variance_power(objective) and (truth < 0).any()):
        return
    if task != "regression":
        losses = [each["mlogloss" if task == "multiclass" else "logloss"] for each in own]
    elif isinstance(objective.probability_link, Logit):
        least = _score("logloss", truth, truth, weights)
        losses = [_score("logloss", truth, predictions, weights) - least for predictions, _ in scored]
    elif objective.output_names or name not in own[0]:  # a density has no least loss
        return
    elif name == "gamma-deviance":  # which has no unit, but is smoothed in a way that suits only large labels
        unit = np.average(truth, axis=0, weights=weights).clip(np.finfo(np.float32).tiny) * EPSILON
        losses = [_score(name, truth / unit, predictions / unit, weights) for predictions, _ in scored]
    elif baseline.variance_power(objective):
        least = _least_loss(name, truth, weights)
        losses = [2 * (each[name] - least) for each in own]
        for metrics, loss in zip(own, losses, strict=True):
            metrics["deviance"] = loss
    else:
        losses = [each[name] ** (2 if name in ("rmse", "rmsle") else 1) for each in own]
    if np.ptp(truth[weights > 0], axis=0).any() and losses[1] > 0 and np.isfinite(losses).all():
        own[0]["deviance_explained"], own[1]["deviance_explained"] = 1 - losses[0] / losses[1], 0


def _least_loss(name: str, truth: F64, weights: F64) -> float:
    """The Poisson or Tweedie loss of perfect predictions. A zero, which has no logarithm, adds nothing."""
    rows, columns = np.nonzero((truth > 0) & (weights[:, None] > 0))
    share, labels = weights[rows].sum() / weights.sum() / truth.shape[1], truth[rows, columns]
    return share * _score(name, labels, labels, weights[rows]) if share else 0.0


def _amounts(subject: Subject, X: Any, truth: F64, predictions: Any, targets: Targets) -> dict[int, Amounts]:
    objective, weights = subject.booster.learner.objective, weights_of(targets)
    has_log_link = baseline.variance_power(objective) is not None
    is_mean = objective.default_metric == "rmse" and not isinstance(objective.link, Logit)
    columns = [
        at
        for at, each in enumerate(truth.T[:MOST_TARGETS])
        if (has_log_link or (is_mean and np.average(each == 0, weights=weights) >= _SPIKE))
        and each.min() >= 0
        and weights @ each > 0
        and np.isfinite(predictions[:, at]).all()
    ]
    rates, sizes = predictions, np.ones_like(truth)
    if columns and has_log_link and targets.base_margin is not None:
        # Dividing the predictions by the exposure would break ties at random, through rounding.
        rates = subject.margins(X, np.zeros_like(targets.base_margin))
        sizes = np.exp(targets.base_margin.T, dtype=np.float64)
    return {
        at: Amounts.of(truth[:, at], predictions[:, at], rates[:, at], weights, sizes[:, at])
        for at in columns
    }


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

        hits, actual, predicted = class_totals(is_positive.astype(np.int64), probabilities > 0.5, weights, 2)
        metrics["auc"] = _score("auc", *rows)
        metrics["average_precision"] = average_precision_score(
            is_positive, probabilities, sample_weight=weights
        )
        metrics["f1"] = 2 * hits[1] / (actual[1] + predicted[1])
    return metrics | {"brier": _score("rmse", *rows) ** 2}


def _class_metrics(codes: I64, probabilities: F32, weights: F64) -> dict[str, float]:
    hits, actual, predicted = class_totals(
        codes, probabilities.argmax(axis=1), weights, probabilities.shape[1]
    )
    either = actual + predicted
    return {
        "mlogloss": _score("mlogloss", codes, probabilities, weights),
        "accuracy": hits.sum() / actual.sum(),
        "balanced_accuracy": np.mean(hits[actual > 0] / actual[actual > 0]),
        "macro_f1": np.mean(2 * hits[either > 0] / either[either > 0]),
    }


def class_totals(codes: I64, chosen: Any, weights: F64, n_classes: int) -> tuple[Any, Any, Any]:
    """Each class's weight of right predictions, of labels and of predictions, without a confusion matrix."""
    return (
        np.bincount(codes, weights * (chosen == codes), n_classes),
        np.bincount(codes, weights, n_classes),
        np.bincount(chosen, weights, n_classes),
    )

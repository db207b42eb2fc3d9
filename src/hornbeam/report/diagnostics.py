"""Where the predictions go wrong: residuals for numbers, calibration and confusions for classes."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.report.axes import Axis, without_outliers
from hornbeam.report.charts import Plot, Swarms
from hornbeam.report.evaluation import MOST_TARGETS, Evaluation, class_totals, weights_of
from hornbeam.report.subjects import sample_rows
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F64

_MOST_DOTS = 2000
_ALL_CLASSES = 30  # up to here, every class is shown
_MOST_CLASSES, _MOST_GRADES, _MOST_MISTAKES = 10, 10, 8
_HISTOGRAM_BINS, _CALIBRATION_BINS, _ROWS_PER_BIN, _ROC_POINTS = 40, 10, 10, 300


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix: actual classes by predicted ones, counted in rows or their weights."""

    names: list[str]
    counts: F64
    note: str


@dataclass(frozen=True)
class ClassScores:
    name: str
    share: float  # of the rows
    precision: float  # NaN if the class is never predicted
    recall: float
    f1: float


def diagnostic_charts(
    evaluation: Evaluation, outputs: list[str], amounts: Container[int], is_rare: bool
) -> list[Plot | Swarms]:
    """`amounts` are the targets with charts of their own. `is_rare` is whether one of two classes is rare."""
    if evaluation.task == "survival":
        return []
    truth, predictions = evaluation.truth, evaluation.predictions
    weights = weights_of(evaluation.targets)
    if evaluation.task == "ranking":
        return [_scores_by_grade(truth[:, 0], predictions[:, 0].astype(np.float64))]
    if evaluation.task == "multiclass":
        is_right = predictions.argmax(axis=1) == truth[:, 0]
        titles = "probability of the predicted class", "share that is right"
        return [_calibration(predictions.max(axis=1), is_right, weights, *titles)]
    if evaluation.task == "regression":
        columns = np.broadcast_to(truth, predictions.shape)  # quantiles share one target
        return [
            plot
            for at, output in enumerate(outputs[: min(predictions.shape[1], MOST_TARGETS)])
            if at not in amounts
            for plot in _residuals(output, columns[:, at], predictions[:, at], weights)
        ]
    outcomes, probabilities, weights = truth.ravel(), predictions.ravel(), weights.repeat(len(outputs))
    event = f" of {outputs[0]}" if evaluation.task == "binary" else ""
    plots: list[Plot | Swarms] = [
        _calibration(
            probabilities, outcomes, weights, f"predicted probability{event}", "observed share", is_rare
        )
    ]
    return [*plots, _roc(outcomes, probabilities, weights)] if "auc" in evaluation.metrics else plots


def _residuals(output: str, truth: F64, predictions: Any, weights: F64) -> list[Plot]:
    suffix, residuals = f": {output}" if output else "", truth - predictions
    rows = sample_rows(len(truth), _MOST_DOTS)
    both = without_outliers(np.concatenate([truth[rows], predictions[rows]]))
    against = Plot(
        f"Actual against predicted{suffix}", Axis.around(both, "predicted"), Axis.around(both, "actual")
    )
    against.dots(predictions[rows], truth[rows])
    against.diagonal()

    across = Axis.around(without_outliers(predictions[rows]), "predicted")
    errors = Axis.around(np.append(without_outliers(residuals[rows]), [0]), "actual \N{MINUS SIGN} predicted")
    scatter = Plot(f"Residuals{suffix}", across, errors)
    scatter.dots(predictions[rows], residuals[rows])
    scatter.level(0)

    edges = np.linspace(errors.low, errors.high, min(_HISTOGRAM_BINS, 5 + len(truth) // _ROWS_PER_BIN) + 1)
    shares = (
        100 * np.histogram(residuals.clip(edges[0], edges[-1]), edges, weights=weights / weights.sum())[0]
    )
    histogram = Plot(f"Spread of residuals{suffix}", errors, Axis(0, 1.05 * shares.max() or 1, "% of rows"))
    histogram.bars(edges, shares)
    histogram.upright(0)
    return [against, scatter, histogram]


def grouped_means(
    scores: Any, outcomes: Any, weights: F64, n_groups: int, sizes: Any = None
) -> tuple[F64, F64]:
    """The mean score and the mean outcome, in groups by score that have as many rows, or equal `sizes`."""
    shares = np.arange(1, n_groups) / n_groups
    by_size = {} if sizes is None else {"weights": sizes, "method": "inverted_cdf"}
    groups = np.searchsorted(np.quantile(scores, shares, **by_size), scores)
    totals = np.bincount(groups, weights)
    predicted, observed = (
        np.bincount(groups, weights * each)[totals > 0] / totals[totals > 0] for each in (scores, outcomes)
    )
    return predicted, observed


def _calibration(
    probabilities: Any, outcomes: Any, weights: F64, across: str, up: str, is_rare: bool = False
) -> Plot:
    n_cases, sizes, groups = len(weights), None, "Groups of equal size."
    variances = weights * probabilities * (1 - probabilities)
    if is_rare and variances.any():  # nine equal groups of ten would lie in one corner
        n_cases, sizes = round(2 * variances.sum() / weights.mean()) + _ROWS_PER_BIN, variances
        groups = "Groups have fewer rows where the model is less sure."
    n_groups = min(max(n_cases // _ROWS_PER_BIN, 1), _CALIBRATION_BINS)
    predicted, observed = grouped_means(probabilities, outcomes, weights, n_groups, sizes)
    top = min(2 * max(predicted.max(), observed.max()), 1) or 1  # rare events get a closer look
    x, y = (Axis.around([0, top / 2, top], title) for title in (across, up))
    plot = Plot("Calibration", x, y, f"{groups} On the diagonal, probabilities can be trusted.")
    plot.diagonal()
    plot.line(predicted, observed)
    plot.dots(predicted, observed, "first large")
    return plot


def _roc(truth: F64, probabilities: Any, weights: F64) -> Plot:
    with needs("The ROC curve"):
        from sklearn.metrics import roc_curve

    false, true, _ = roc_curve(truth, probabilities, sample_weight=weights)
    kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, _ROC_POINTS)).clip(max=len(true) - 1))
    x, y = (Axis.around([0, 0.5, 1], f"{kind} positive rate") for kind in ("false", "true"))
    plot = Plot("ROC curve", x, y)
    plot.line(false[kept], true[kept], name="model")
    plot.diagonal("baseline")
    return plot


def _scores_by_grade(grades: F64, scores: F64) -> Swarms:
    rows = sample_rows(len(grades), _MOST_DOTS)
    grades, scores = grades[rows], scores[rows]
    swarms = Swarms("Scores by relevance", Axis.around(scores, "score"))
    levels = np.unique(grades)[::-1]
    for group in np.array_split(levels, min(len(levels), _MOST_GRADES)):
        name = f"{group[0]:g}" if len(group) == 1 else f"{group[-1]:g} to {group[0]:g}"
        swarms.add(name, scores[np.isin(grades, group)])
    return swarms


def commonest_classes(evaluation: Evaluation, n_classes: int, most: int) -> Any:
    """The codes of the `most` commonest classes, in ascending order."""
    counts = np.bincount(evaluation.truth[:, 0].astype(np.int64), minlength=n_classes)
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def confusion(evaluation: Evaluation, classes: np.ndarray, threshold: float | None = None) -> Confusion:
    """`threshold` is for a model with one probability."""
    predictions = evaluation.predictions
    chosen = predictions.argmax(axis=1) if threshold is None else predictions[:, 0] > np.float64(threshold)
    most = _ALL_CLASSES if len(classes) <= _ALL_CLASSES else _MOST_CLASSES
    shown = commonest_classes(evaluation, len(classes), most)
    names, n_others = [str(each) for each in classes[shown]], len(classes) - len(shown)
    if n_others:
        names.append(f"({n_others:,} more)")
    places = np.full(len(classes), len(shown))
    places[shown] = np.arange(len(shown))
    actual, predicted = (
        places.take(each.astype(np.int64), mode="clip") for each in (evaluation.truth[:, 0], chosen)
    )
    counts = np.bincount(actual * len(names) + predicted, weights_of(evaluation.targets), len(names) ** 2)
    note = "Actual classes down, predicted ones across."
    if threshold is not None:
        note += f" At a threshold of {threshold}."
    if evaluation.targets.weights is not None:
        note += " Rows count by their weights."
    return Confusion(names, counts.reshape(len(names), -1), note)


def scores_by_class(evaluation: Evaluation, names: list[str]) -> list[ClassScores]:
    """For each class or label that occurs or, if those are too many, for the ones with the lowest F1."""
    truth, predictions, weights = evaluation.truth, evaluation.predictions, weights_of(evaluation.targets)
    if evaluation.task == "multilabel":
        chosen = predictions > 0.5
        hits, actual, predicted = (weights @ each for each in (truth * chosen, truth, chosen))
    else:
        codes = truth[:, 0].astype(np.int64)
        hits, actual, predicted = class_totals(codes, predictions.argmax(axis=1), weights, len(names))
    with np.errstate(invalid="ignore"):
        scores = np.column_stack(
            [actual / weights.sum(), hits / predicted, hits / actual, 2 * hits / (actual + predicted)]
        )
    shown = np.flatnonzero(actual)
    if len(shown) > _ALL_CLASSES:
        shown = shown[np.argsort(scores[shown, -1], kind="stable")[:_ALL_CLASSES]]
    return [ClassScores(names[at], *scores[at].tolist()) for at in shown]


def commonest_mistakes(evaluation: Evaluation, names: list[str]) -> list[tuple[str, str, float]]:
    """Actual and predicted classes, with the share of all mistakes."""
    codes, chosen = evaluation.truth[:, 0].astype(np.int64), evaluation.predictions.argmax(axis=1)
    weights = weights_of(evaluation.targets)
    is_wrong = (codes != chosen) & (weights > 0)
    pairs, places = np.unique((codes * len(names) + chosen)[is_wrong], return_inverse=True)
    totals = np.bincount(places, weights[is_wrong])
    return [
        (names[pairs[at] // len(names)], names[pairs[at] % len(names)], totals[at] / totals.sum())
        for at in np.argsort(-totals, kind="stable")[:_MOST_MISTAKES]
    ]

"""Where the predictions go wrong: residuals for numbers, calibration and confusions for classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.report.axes import Axis, without_outliers
from hornbeam.report.charts import Plot, Swarms
from hornbeam.report.evaluation import Evaluation, weights_of
from hornbeam.report.subjects import sample_rows
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F64

_MOST_DOTS = 2000
_MOST_TARGETS, _MOST_CLASSES, _MOST_GRADES = 3, 10, 10
_HISTOGRAM_BINS, _CALIBRATION_BINS, _ROWS_PER_BIN, _ROC_POINTS = 40, 10, 10, 300


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix: actual classes by predicted ones, counted in rows or their weights."""

    names: list[str]
    counts: F64
    note: str


def diagnostic_charts(evaluation: Evaluation, outputs: list[str]) -> list[Plot | Swarms]:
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
            for at, output in enumerate(outputs[: min(predictions.shape[1], _MOST_TARGETS)])
            for plot in _residuals(output, columns[:, at], predictions[:, at], weights)
        ]
    outcomes, probabilities, weights = truth.ravel(), predictions.ravel(), weights.repeat(len(outputs))
    event = f" of {outputs[0]}" if evaluation.task == "binary" else ""
    plots: list[Plot | Swarms] = [
        _calibration(probabilities, outcomes, weights, f"predicted probability{event}", "observed share")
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


def reliability(probabilities: Any, outcomes: Any, weights: F64) -> tuple[F64, F64]:
    """The mean probability and the mean outcome, in groups of about as many rows each."""
    n_bins = min(max(len(weights) // _ROWS_PER_BIN, 1), _CALIBRATION_BINS)
    bins = np.searchsorted(np.quantile(probabilities, np.arange(1, n_bins) / n_bins), probabilities)
    totals = np.bincount(bins, weights)
    predicted, observed = (
        np.bincount(bins, weights * each)[totals > 0] / totals[totals > 0]
        for each in (probabilities, outcomes)
    )
    return predicted, observed


def _calibration(probabilities: Any, outcomes: Any, weights: F64, across: str, up: str) -> Plot:
    predicted, observed = reliability(probabilities, outcomes, weights)
    top = min(2 * max(predicted.max(), observed.max()), 1) or 1  # rare events get a closer look
    x, y = (Axis.around([0, top / 2, top], title) for title in (across, up))
    plot = Plot("Calibration", x, y, "Groups of equal size. On the diagonal, probabilities can be trusted.")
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
    plot.diagonal()
    plot.line(false[kept], true[kept])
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


def confusion(evaluation: Evaluation, classes: np.ndarray) -> Confusion:
    predictions = evaluation.predictions
    chosen = predictions.argmax(axis=1) if predictions.shape[1] > 1 else predictions[:, 0] > 0.5
    shown = commonest_classes(evaluation, len(classes), _MOST_CLASSES)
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
    if evaluation.targets.weights is not None:
        note += " Rows count by their weights."
    return Confusion(names, counts.reshape(len(names), -1), note)

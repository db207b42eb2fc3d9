"""Checking what custom objectives and custom metrics return."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.objectives import Objective
from hornbeam.runtime.spans import F32, aligned_zeros

CustomMetric = Callable[[Any, Any], Any]
Score = tuple[str, str, Any]  # data name, metric name, and a value or, in `cv`, (mean, deviation)


@dataclass(frozen=True, eq=False)
class Gradients:
    """Gradients that the caller computed. Both arrays are outputs by rows by (gradient, Hessian)."""

    pairs: F32
    for_splits: F32 | None = None  # from `split_grad`: fewer outputs, to choose vector-leaf splits


def read_pairs(grad: Any, hess: Any, n_rows: int, n_outputs: int | None) -> F32:
    """Checked pairs from two arrays of rows by outputs. With `n_outputs` None, there may be any number."""
    parts = {"grad": np.asarray(grad), "hess": np.asarray(hess)}
    n_outputs = n_outputs or max(parts["grad"].size // n_rows if n_rows else parts["grad"].shape[-1], 1)
    pairs = aligned_zeros(n_outputs * n_rows * 2, np.float32).reshape(n_outputs, n_rows, 2)
    for position, (name, part) in enumerate(parts.items()):
        if part.size != n_rows * n_outputs or (part.shape[:1] != (n_rows,) and part.size not in part.shape):
            raise XGBoostError(
                f"Mismatched size between the gradient and training data: {name} has the shape {part.shape}, "
                f"but the model needs {(n_rows, n_outputs)}, rows by outputs."
            )
        if n_outputs > 1 and part.shape[0] != n_rows:
            message = (
                f"The shape of the gradient and hessian should be (n_samples, n_targets): {name} is flat."
            )
            warnings.warn(message, FutureWarning, stacklevel=4)
        with np.errstate(over="ignore"):
            pairs[..., position] = part.reshape(n_rows, n_outputs).T
    if not (np.isfinite(pairs.min(initial=0)) and np.isfinite(pairs.max(initial=0))):
        raise XGBoostError(
            "The custom objective's grad or hess holds NaN, infinity or a value beyond float32."
        )
    return pairs


def custom_scores(metric: CustomMetric, predictions: Any, matrix: Any) -> list[tuple[str, float]]:
    """Call a custom metric, and return its (name, value) pairs."""
    result = metric(predictions, matrix)
    try:
        return [
            (str(name), float(value)) for name, value in (result if isinstance(result, list) else [result])
        ]
    except (TypeError, ValueError):
        raise TypeError(
            f"A custom metric must return (name, value) or a list of such pairs, not {result!r}."
        ) from None


def prefers_higher(
    metric: CustomMetric, name: str, matrix: Any, shape: tuple[int, ...], objective: Objective
) -> bool | None:
    """Whether `metric` scores the true labels above the same values in the worst order, if either."""
    # The matrix may have no labels, and a metric has every right to refuse made-up predictions.
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        for pair in _best_and_worst(objective.ideal_predictions(matrix.get_dataset().targets).T, shape):
            with contextlib.suppress(Exception):
                best, worst = (dict(custom_scores(metric, each, matrix))[name] for each in pair)
                if best > worst or best < worst:
                    return best > worst
    return None


def _best_and_worst(labels: Any, shape: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """Pairs of perfect predictions and their reverse ranking, in the shape that the metric expects."""
    labels = labels.reshape(shape[0], -1)
    order = np.argsort(labels, axis=0, kind="stable")
    opposite = np.empty_like(labels)
    np.put_along_axis(opposite, order, np.take_along_axis(labels, order[::-1], axis=0), axis=0)

    def as_predictions(values: Any) -> Any:
        return (
            np.broadcast_to(values, (shape[0], np.prod(shape[1:], dtype=int)))
            .reshape(shape)
            .astype(np.float32)
        )

    pair = [labels, opposite]
    if labels.shape[1] == 1 and len(shape) == 2 and np.isin(labels, np.arange(shape[1])).all():
        pair = [each == np.arange(shape[1]) for each in pair]
    best, worst = map(as_predictions, pair)
    yield best, worst
    # A second try, away from 0 and 1, for metrics that take logarithms.
    yield best + np.float32(0.01) * (0.5 - best), worst + np.float32(0.01) * (0.5 - worst)

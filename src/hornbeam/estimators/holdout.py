"""Setting rows aside for early stopping."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.api.folds import rows_of_queries, take_queries
from hornbeam.api.matrix import DMatrix
from hornbeam.data.targets import Targets
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import I64


def check_fraction(fraction: Any) -> float:
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) < 1:
        raise XGBoostError(f"validation_fraction must be a number above 0 and below 1, not {fraction!r}.")
    return float(fraction)


def hold_out(
    count: int,
    fraction: float,
    seed: int,
    classes: NDArray[Any] | None = None,
    weights: NDArray[Any] | None = None,
) -> tuple[I64, I64]:
    """The ascending numbers of the rows, or queries, to train on and of those to validate on.

    Each class gives its own share, but at least one row and never its last. Rows of zero weight, which could
    score nothing, are not drawn.
    """
    order = np.random.RandomState(seed % 2**32).permutation(count)  # the same in every version of NumPy
    if weights is not None:
        order = order[weights[order] > 0]
    sizes = np.array([len(order)])
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
        sizes = np.unique(classes[order], return_counts=True)[1]
    shares = np.minimum(np.maximum(np.rint(sizes * check_fraction(fraction)), 1), sizes - 1)
    is_held = np.zeros(count, bool)
    is_held[order] = np.arange(len(order)) < np.repeat(np.cumsum(sizes) - sizes + shares, sizes)
    if not is_held.any():
        raise XGBoostError(
            "validation_fraction has nothing to hold out: it needs two rows (of one class, or two whole "
            f"queries) of positive weight, and n_samples={count}."
        )
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _draw(targets: Targets, fraction: float, seed: int, stratified: bool) -> tuple[I64, I64]:
    """Queries if there are any, and otherwise rows."""
    if targets.query_starts is not None:
        has_rows = np.diff(targets.query_starts) > 0
        weights = has_rows if targets.weights is None else has_rows * targets.weights
        return hold_out(len(has_rows), fraction, seed, weights=weights)
    labels = targets.labels
    classes = labels[0] if stratified and labels is not None and len(labels) == 1 else None
    return hold_out(targets.n_rows, fraction, seed, classes, targets.weights)


def split_matrix(matrix: DMatrix, fraction: float, seed: int, stratified: bool) -> tuple[DMatrix, DMatrix]:
    """The training and validation parts, each with its weights, base margins and whole queries."""
    targets = matrix._dataset.targets
    kept, held = _draw(targets, fraction, seed, stratified)
    if targets.query_starts is None:
        return matrix.slice(kept), matrix.slice(held)
    return take_queries(matrix, kept), take_queries(matrix, held)


def rows_of_part(part: int, matrix: DMatrix, fraction: float, seed: int, stratified: bool) -> I64:
    """The rows of `split_matrix(...)[part]`. The matrix needs no features."""
    targets = matrix._dataset.targets
    drawn = _draw(targets, fraction, seed, stratified)[part]
    return drawn if targets.query_starts is None else rows_of_queries(matrix, drawn)

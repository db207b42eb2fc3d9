"""Dividing rows, or queries, into training and validation sets. The same seed always gives the same split."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64, I64

Split = tuple[I64, I64]  # what to train on, and what to validate on


def k_fold(count: int, n_folds: int, seed: int, shuffle: bool) -> list[Split]:
    """The folds of XGBoost's `cv`, which draws them with NumPy's legacy generator."""
    if not 2 <= n_folds <= count:
        raise XGBoostError(f"nfold must be from 2 to the number of rows or queries, {count}, not {n_folds}.")
    order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
    parts = np.array_split(order, n_folds)
    return [(np.concatenate(parts[:fold] + parts[fold + 1 :]), parts[fold]) for fold in range(n_folds)]


def stratified_folds(
    rows: I64, labels: F64, n_parts: int, n_folds: int, random: np.random.Generator
) -> list[I64]:
    """Deal shuffled `rows` into `n_parts` in the order of their labels, and return `n_folds` of the parts.

    Each part gets its share of every class, or of every range of a numeric label.
    """
    order = rows[np.argsort(labels[rows], kind="stable")]
    return [np.sort(order[part::n_parts]) for part in random.permutation(n_parts)[:n_folds]]


def forward_folds(times: F64, shares: list[float]) -> list[I64]:
    """For each share, the rows that are later than that share of the distinct times.

    Rows with one time stay together, rows without a time are never held out, and repeated folds are dropped.
    """
    distinct = np.unique(times[np.isfinite(times)])
    if len(distinct) < 2:
        return []
    ends = np.unique((np.array(shares) * len(distinct)).astype(np.intp).clip(1, len(distinct) - 1))
    return [np.flatnonzero(np.isfinite(times) & (times >= distinct[end])) for end in ends]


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
) -> Split:
    """One random split, with both parts in ascending order.

    Each class gives its own share, but at least one row and never its last. Rows of zero weight would not
    count in a metric, so they are not held out.
    """
    order = np.random.RandomState(seed % 2**32).permutation(count)  # the same in every version of NumPy
    if weights is not None:
        order = order[weights[order] > 0]
    sizes = np.array([len(order)])
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
        sizes = np.unique(classes[order], return_counts=True)[1]
    n_held = np.minimum(np.maximum(np.rint(sizes * check_fraction(fraction)), 1), sizes - 1)
    is_held = np.zeros(count, bool)
    is_held[order] = np.arange(len(order)) < np.repeat(np.cumsum(sizes) - sizes + n_held, sizes)
    if not is_held.any():
        raise XGBoostError(
            "validation_fraction has nothing to hold out: it needs two rows (of one class, or two whole "
            f"queries) of positive weight, and n_samples={count}."
        )
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def hold_out_targets(targets: Targets, fraction: float, seed: int, stratified: bool) -> Split:
    """`hold_out` for a matrix's queries if it has any, and otherwise for its rows."""
    if targets.query_starts is not None:
        has_rows = np.diff(targets.query_starts) > 0
        weights = has_rows if targets.weights is None else has_rows * targets.weights
        return hold_out(len(has_rows), fraction, seed, weights=weights)
    labels = targets.labels
    classes = labels[0] if stratified and labels is not None and len(labels) == 1 else None
    return hold_out(targets.n_rows, fraction, seed, classes, targets.weights)


def rows_of_queries(targets: Targets, queries: I64) -> I64:
    """The rows of the given queries, one query after another."""
    starts = targets.query_starts
    assert starts is not None
    sizes = np.diff(starts)[queries]
    rows = np.arange(sizes.sum()) + np.repeat(starts[queries] - (np.cumsum(sizes) - sizes), sizes)
    return rows if targets.query_rows is None else targets.query_rows[rows]

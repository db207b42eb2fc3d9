"""Dividing rows, or queries, into training and validation sets. The same seed always gives the same split."""

import itertools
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
    rows: I64, labels: F64 | I64, n_parts: int, n_folds: int, random: np.random.Generator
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


def with_the_rest(count: int, held: I64) -> Split:
    return np.delete(np.arange(count), held), held


def splits_apart(
    groups: I64 | None, times: F64 | None, n_folds: int, fraction: float | None, seed: int
) -> list[Split]:
    """Splits that hold out whole groups, later times, or with both the later rows of other groups.

    With a `fraction` there is one split, which holds out that share of the groups or of the distinct times.
    """
    by_group = [] if groups is None else _group_splits(groups, n_folds, fraction, seed)
    by_time = [] if times is None else _time_splits(times, n_folds, fraction)
    if not (by_group and by_time):
        return by_group or by_time
    both = [
        (np.intersect1d(earlier, others), np.intersect1d(later, held))
        for (earlier, later), (others, held) in zip(by_time, itertools.cycle(by_group))
    ]
    if not (both := [split for split in both if all(map(len, split))]):
        raise XGBoostError("There are too few groups to hold out some that are both new and later in time.")
    return both


def _group_splits(groups: I64, n_folds: int, fraction: float | None, seed: int) -> list[Split]:
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise XGBoostError("Holding out whole groups takes two of them, but all rows are in one group.")
    if fraction is not None:
        parts = [hold_out(len(sizes), fraction, seed)[1]]
    else:  # dealt by size, so that the folds have about as many rows each
        random, n_folds = np.random.default_rng(seed), min(n_folds, len(sizes))
        parts = stratified_folds(random.permutation(len(sizes)), sizes, n_folds, n_folds, random)
    return [with_the_rest(len(groups), np.flatnonzero(np.isin(groups, part))) for part in parts]


def _time_splits(times: F64, n_folds: int, fraction: float | None) -> list[Split]:
    """The later half of the times in consecutive periods, the latest first. Each trains on all before it."""
    shares = np.linspace(0.5, 1, n_folds + 1)[:-1] if fraction is None else [1 - check_fraction(fraction)]
    if not (later := forward_folds(times, list(shares))):
        raise XGBoostError("Holding out later rows takes two different times, but the time column has fewer.")
    periods = [*map(np.setdiff1d, later, later[1:]), later[-1]]
    return [
        (np.delete(np.arange(len(times)), rows), held) for rows, held in zip(later, periods, strict=True)
    ][::-1]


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

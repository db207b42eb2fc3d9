"""Dividing a matrix into folds."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from hornbeam.api.matrix import DMatrix
from hornbeam.binning.cuts import starts_of
from hornbeam.errors import XGBoostError


def _even_parts(count: int, nfold: int, seed: int, shuffle: bool) -> list[tuple[Any, Any]]:
    if not 2 <= nfold <= count:
        raise XGBoostError(f"nfold must be from 2 to the number of rows or queries, {count}, not {nfold}.")
    # The legacy generator gives XGBoost's folds.
    order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
    parts = np.array_split(order, nfold)
    return [(np.concatenate(parts[:fold] + parts[fold + 1 :]), parts[fold]) for fold in range(nfold)]


def rows_of_queries(matrix: DMatrix, queries: Any) -> Any:
    targets = matrix._dataset.targets
    starts = targets.query_starts
    assert starts is not None
    sizes = np.diff(starts)[queries]
    places = starts_of(sizes)
    rows = np.arange(places[-1]) + np.repeat(starts[queries] - places[:-1], sizes)
    return rows if targets.query_rows is None else targets.query_rows[rows]


def take_queries(matrix: DMatrix, queries: Any) -> DMatrix:
    targets = matrix._dataset.targets
    part = matrix.slice(rows_of_queries(matrix, queries), allow_groups=True)
    part.set_group(matrix.get_group()[queries])
    if targets.weights is not None:
        part.set_weight(targets.weights[queries])
    return part


def _given_parts(folds: Any, matrix: DMatrix) -> list[tuple[Any, Any]]:
    if hasattr(folds, "split"):
        labels = matrix.get_label()
        return list(folds.split(X=np.empty(matrix.num_row()), y=labels if labels.size else None))
    pairs = list(folds) if isinstance(folds, Iterable) else []
    if not pairs or not all(isinstance(pair, Sized) and len(pair) == 2 for pair in pairs):
        raise XGBoostError(
            "folds must be a scikit-learn splitter, or pairs of training and test row numbers."
        )
    return pairs


def split_folds(
    matrix: DMatrix, nfold: int, seed: int, stratified: bool, folds: Any, shuffle: bool
) -> list[tuple[DMatrix, DMatrix, Any]]:
    """Each fold's training matrix, test matrix and test row numbers."""
    query_starts = matrix._dataset.targets.query_starts
    if query_starts is not None:
        if folds is not None or stratified:
            raise XGBoostError(
                "`folds` and `stratified` divide rows, which does not support group structure. "
                "Without them, cv keeps each query whole."
            )
        return [
            (take_queries(matrix, kept), take_queries(matrix, held), rows_of_queries(matrix, held))
            for kept, held in _even_parts(len(query_starts) - 1, nfold, seed, shuffle)
        ]
    if folds is None and stratified:
        from sklearn.model_selection import StratifiedKFold

        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    parts = (
        _even_parts(matrix.num_row(), nfold, seed, shuffle) if folds is None else _given_parts(folds, matrix)
    )
    return [(matrix.slice(kept), matrix.slice(held), held) for kept, held in parts]

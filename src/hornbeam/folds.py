"""Dividing a matrix into folds."""

from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.matrix import DMatrix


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
    rows = np.concatenate([np.arange(starts[query], starts[query + 1]) for query in queries])
    return rows if targets.query_rows is None else targets.query_rows[rows]


def take_queries(matrix: DMatrix, queries: Any) -> DMatrix:
    targets = matrix._dataset.targets
    part = matrix.slice(rows_of_queries(matrix, queries), allow_groups=True)
    part.set_group(matrix.get_group()[queries])
    if targets.weights is not None:
        part.set_weight(targets.weights[queries])
    return part


def split_folds(
    matrix: DMatrix, nfold: int, seed: int, stratified: bool, folds: Any, shuffle: bool
) -> list[tuple[DMatrix, DMatrix, Any]]:
    """Each fold's training matrix, test matrix and test row numbers."""
    query_starts = matrix._dataset.targets.query_starts
    if folds is None and not stratified:
        if query_starts is not None:
            parts = _even_parts(len(query_starts) - 1, nfold, seed, shuffle)
            return [
                (take_queries(matrix, kept), take_queries(matrix, held), rows_of_queries(matrix, held))
                for kept, held in parts
            ]
        folds = _even_parts(matrix.num_row(), nfold, seed, shuffle)
    elif folds is None:
        from sklearn.model_selection import StratifiedKFold

        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    if hasattr(folds, "split"):
        folds = folds.split(X=np.empty(matrix.num_row()), y=matrix.get_label())
    try:
        pairs = [(kept, held) for kept, held in folds]
    except (TypeError, ValueError):
        pairs = []
    if not pairs:
        raise XGBoostError(
            "folds must be a scikit-learn splitter, or pairs of training and test row numbers."
        )
    return [(matrix.slice(kept), matrix.slice(held), held) for kept, held in pairs]

"""What drives a model: SHAP values by the user's columns, for a sample of the rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.report.subjects import Subject, count_rows, sample_rows, subject_of
from hornbeam.runtime.spans import F32, I64

_MOST_ROWS, _FEWEST_ROWS = 2000, 50
# Budgets in work rather than time, so that the same call gives the same answer.
_NODE_VISITS, _CELLS_COMPUTED, _CELLS_KEPT = 2**29, 2**29, 2**25
_CELLS_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Explanation:
    """The columns that affect any of the explained rows, the most important first.

    Attributes
    ----------
    importances : dict
        Each column's mean absolute SHAP value, summed over outputs, by name.
    gain_shares : dict
        Each column's share of the trees' total gain, by name.
    outputs : list of str
        What each output stands for: a class, a quantile or a target.
    rows : ndarray
        The positions in `X` of the explained rows.
    columns : ndarray
        The positions of the columns among those that the model was trained on.
    values : ndarray of shape (len(rows), len(outputs), len(columns))
        The SHAP values, in units of the margin.
    """

    __module__ = "hornbeam.report"

    importances: dict[str, float]
    gain_shares: dict[str, float] = field(repr=False)
    outputs: list[str] = field(repr=False)
    rows: I64 = field(repr=False)
    columns: I64 = field(repr=False)
    values: F32 = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(f"{value:>10.4g}  {name}" for name, value in self.importances.items())


def explain(model: Any, X: Any, *, max_rows: int | None = None) -> Explanation:
    """Rank a model's columns by their SHAP values on a fixed random sample of rows.

    `hornbeam.interpret.shap_values` gives the values of every row and column.

    Parameters
    ----------
    model : estimator or Booster
        A fitted model. An estimator is explained by the rounds that it predicts with, and a booster by all.
    X : array-like, sparse matrix, data frame or DMatrix
        The rows to sample. Columns that have names are matched by them.
    max_rows : int, optional
        The size of the sample. The default is 2,000, or as few as 50 for a very large model.

    Returns
    -------
    Explanation
        The importances, and the SHAP values behind them.

    Examples
    --------
    >>> import hornbeam, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = hornbeam.XGBRegressor(n_estimators=10).fit(X, X[:, 0] + 3 * X[:, 1])
    >>> list(hornbeam.explain(model, X).importances)
    ['f1', 'f0']
    """
    if max_rows is not None and not (isinstance(max_rows, int | np.integer) and max_rows > 0):
        raise XGBoostError(f"max_rows must be a positive whole number, not {max_rows!r}.")
    subject = subject_of(model)
    X = subject.without_queries(X)[0]
    if not count_rows(X):
        raise XGBoostError("There are no rows to explain the model on.")
    rows = sample_rows(count_rows(X), max_rows or _affordable_rows(subject))
    columns, values = _nonzero_columns(subject, X, rows)
    importances = np.abs(values).mean(axis=0, dtype=np.float64).sum(axis=0)
    order = np.argsort(-importances, kind="stable")
    names, gains = [subject.column_name(column) for column in columns[order]], subject.gains()
    return Explanation(
        dict(zip(names, importances[order].tolist(), strict=True)),
        dict(zip(names, (gains[columns[order]] / gains.sum()).tolist(), strict=True)) if gains.any() else {},
        subject.output_names(),
        rows,
        columns[order],
        values[..., order],
    )


def _affordable_rows(subject: Subject) -> int:
    model = subject.booster.learner.model
    n_nodes = max(len(model.forest.flat.nodes), 1)
    n_used = model.n_features if model.linear is not None else min(model.n_features, n_nodes)
    affordable = min(
        _NODE_VISITS // n_nodes,
        _CELLS_COMPUTED // (model.n_outputs * model.n_features),
        _CELLS_KEPT // (model.n_outputs * n_used),
    )
    return min(max(affordable, _FEWEST_ROWS), _MOST_ROWS)


def _nonzero_columns(subject: Subject, X: Any, rows: I64) -> tuple[I64, F32]:
    """The columns with any effect, and their values. In blocks, as a wide table's zeros would fill memory."""
    model = subject.booster.learner.model
    step = max(_CELLS_AT_ONCE // (model.n_outputs * model.n_features), 1)
    blocks = []
    for start in range(0, len(rows), step):
        taken = rows[start : start + step]
        block = subject.contributions(subject.table_of_rows(X, taken))
        nonzero = np.flatnonzero(block.any(axis=(0, 1)))
        blocks.append((start, nonzero, block[..., nonzero]))
    columns = np.unique(np.concatenate([nonzero for _, nonzero, _ in blocks]))
    values = np.zeros((len(rows), model.n_outputs, len(columns)), np.float32)
    for start, nonzero, block in blocks:
        values[start : start + step, :, np.searchsorted(columns, nonzero)] = block
    return columns, values

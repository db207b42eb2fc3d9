"""What drives a model: SHAP values by the user's columns, for as many rows as is prompt."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.report.subjects import Subject, count_rows, sample_rows, subject_of, take_rows
from hornbeam.runtime.spans import F32, I64

_MOST_ROWS, _FEWEST_ROWS = 2000, 50
# Budgets in work rather than time, so that the same call gives the same answer.
_NODE_VISITS, _CELLS_COMPUTED, _CELLS_KEPT = 2**29, 2**29, 2**25
_CELLS_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class Explanation:
    """The columns that move any of the explained rows, the most important first.

    `importances` is each one's mean absolute SHAP value, summed over outputs, and `gain_shares` its share of
    the trees' total gain. `values` is `rows` by `outputs` by those columns, in units of the margin.
    """

    importances: dict[str, float]
    gain_shares: dict[str, float] = field(repr=False)
    outputs: list[str] = field(repr=False)
    rows: I64 = field(repr=False)  # positions in X
    columns: I64 = field(repr=False)  # positions among the model's columns
    values: F32 = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(f"{value:>10.4g}  {name}" for name, value in self.importances.items())


def explain(model: Any, X: Any, *, max_rows: int | None = None) -> Explanation:
    """Explain a fitted estimator or booster on a fixed random sample of the rows of `X`.

    By default that is 2,000 rows, or fewer for a very large model. `hornbeam.interpret.shap_values` gives
    every row and column.
    """
    if max_rows is not None and not (isinstance(max_rows, int | np.integer) and max_rows > 0):
        raise XGBoostError(f"max_rows must be a positive whole number, not {max_rows!r}.")
    subject = subject_of(model)
    X = subject.without_queries(X)[0]
    if not count_rows(X):
        raise XGBoostError("There are no rows to explain the model on.")
    rows = sample_rows(count_rows(X), max_rows or _affordable_rows(subject))
    columns, values = _moving_columns(subject, X, rows)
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
    model = subject.booster._model
    n_nodes = max(len(model.forest.flat.nodes), 1)
    n_used = model.n_features if model.linear is not None else min(model.n_features, n_nodes)
    affordable = min(
        _NODE_VISITS // n_nodes,
        _CELLS_COMPUTED // (model.n_outputs * model.n_features),
        _CELLS_KEPT // (model.n_outputs * n_used),
    )
    return min(max(affordable, _FEWEST_ROWS), _MOST_ROWS)


def _moving_columns(subject: Subject, X: Any, rows: I64) -> tuple[I64, F32]:
    """Block by block, since a wide table's values are mostly zeros that would not fit in memory."""
    model = subject.booster._model
    step = max(_CELLS_AT_ONCE // (model.n_outputs * model.n_features), 1)
    blocks = []
    for start in range(0, len(rows), step):
        taken = rows[start : start + step]
        block = subject.shap_values(take_rows(X, taken)).reshape(len(taken), model.n_outputs, -1)
        moving = np.flatnonzero(block.any(axis=(0, 1)))
        blocks.append((start, moving, block[..., moving]))
    columns = np.unique(np.concatenate([moving for _, moving, _ in blocks]))
    values = np.zeros((len(rows), model.n_outputs, len(columns)), np.float32)
    for start, moving, block in blocks:
        values[start : start + step, :, np.searchsorted(columns, moving)] = block
    return columns, values

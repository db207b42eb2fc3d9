"""Inferring the task from the target column, and turning that column into labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hornbeam.cli.options import Task
from hornbeam.cli.readers.cells import has_value
from hornbeam.cli.readers.columns import Column, Kind
from hornbeam.cli.readers.spelling import show, show_all
from hornbeam.errors import XGBoostError

_MOST_NUMBERED_CLASSES = 20
_ROWS_PER_NUMBERED_CLASS = 5
_MOST_CLASSES = 1000
_LARGEST_EXACT = 2**53


@dataclass(frozen=True)
class Target:
    """`classes` are sorted, and None for regression."""

    classes: np.ndarray | None
    n_rows: int  # that have a value
    reason: str

    def describe(self) -> str:
        if self.classes is None:
            return f"regression ({self.reason})"
        return f"classification into {show_all(map(str, self.classes))} ({self.reason})"

    def labels(self, column: pa.ChunkedArray) -> np.ndarray:
        """Gaps are left out."""
        return as_labels(column, None if self.classes is None else self.classes.dtype)


def as_labels(column: pa.ChunkedArray, dtype: np.dtype | None) -> np.ndarray:
    values = column.filter(has_value(column)).combine_chunks()
    if pa.types.is_dictionary(values.type):
        return np.array(values.dictionary.to_pylist(), dtype)[values.indices.to_numpy()]
    return values.to_numpy().astype(dtype or np.float64)


def infer_target(
    column: Column, holds_truths: bool, parts: Iterable[pa.ChunkedArray], task: Task | None
) -> Target:
    name = show(column.name)
    if column.kind is Kind.DATE:
        raise XGBoostError(
            f"The target {name} holds dates. Predict a number instead, such as a count of days."
        )
    values, n_rows = _distinct_values(parts)
    if column.kind is Kind.NUMBER and not np.isfinite(values).all():
        raise XGBoostError(f"The target {name} has an infinite value. Mend it, or pass --na inf --na=-inf.")
    if len(values) < 2:
        raise XGBoostError(
            f"The target {name} has fewer than two different values, so there is nothing to learn."
        )
    inferred, reason = _infer_task(values, column.kind, n_rows)
    reason = "as asked" if task else f"inferred, as {name} {reason}; see --task"
    if (task or inferred) is Task.REGRESSION:
        if column.kind is Kind.CATEGORY:
            found = show_all(values.tolist(), 3)
            raise XGBoostError(f"Regression needs numbers, but the target {name} has {found}.")
        return Target(None, n_rows, reason)
    return Target(_as_classes(values, column, holds_truths), n_rows, reason)


def _infer_task(values: np.ndarray, kind: Kind, n_rows: int) -> tuple[Task, str]:
    """And what about the target decides it."""
    if kind is Kind.CATEGORY:
        return Task.CLASSIFICATION, "holds text"
    if (values % 1).any():
        return Task.REGRESSION, "holds fractions"
    if len(values) <= max(2, min(_MOST_NUMBERED_CLASSES, n_rows // _ROWS_PER_NUMBERED_CLASS)):
        return Task.CLASSIFICATION, f"has only {len(values)} values"
    return Task.REGRESSION, "has many different numbers"


def _as_classes(values: np.ndarray, column: Column, holds_truths: bool) -> np.ndarray:
    name = show(column.name)
    if len(values) > _MOST_CLASSES:
        raise XGBoostError(
            f"The target {name} has more than {_MOST_CLASSES:,} different values: too many classes."
        )
    if column.kind is Kind.CATEGORY:
        return values
    if (values % 1).any():
        raise XGBoostError(
            f"The target {name} holds fractions. To take them as classes, name it in --categorical."
        )
    if np.abs(values).max() > _LARGEST_EXACT:
        raise XGBoostError(
            f"The target {name} has very long numbers. Name it in --categorical, or see --task."
        )
    return values.astype(bool if holds_truths else np.int64)


def _distinct_values(parts: Iterable[pa.ChunkedArray]) -> tuple[np.ndarray, int]:
    """All of them sorted, or else more than there may be classes; and the number of cells with a value."""
    found: set[float | str] = set()
    n_rows = 0
    for part in parts:
        part = part.filter(has_value(part))
        n_rows += len(part)
        if len(found) <= _MOST_CLASSES:
            found.update(part.unique()[: _MOST_CLASSES + 1].to_pylist())
    return np.array(sorted(found)), n_rows

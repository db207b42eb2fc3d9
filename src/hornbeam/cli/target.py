"""Inferring the task from the target column, and turning that column into labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from hornbeam.cli.messages import show, show_all
from hornbeam.cli.readers.cells import has_value
from hornbeam.cli.readers.columns import Column, Kind
from hornbeam.errors import XGBoostError

Task = Literal["classification", "regression"]

_MOST_NUMBERED_CLASSES = 20
_ROWS_PER_NUMBERED_CLASS = 5
_MOST_CLASSES = 1000
_LARGEST_EXACT = 2**53


@dataclass(frozen=True)
class Target:
    """What `train` predicts. `classes` are sorted, and None for regression."""

    name: str
    weight_name: str | None
    classes: np.ndarray | None
    n_rows: int  # that have a value
    reason: str

    @property
    def column_names(self) -> list[str]:
        return [name for name in (self.name, self.weight_name) if name is not None]

    def describe(self) -> str:
        if self.classes is None:
            return f"regression ({self.reason})"
        return f"classification into {show_all(map(str, self.classes))} ({self.reason})"

    def labels(self, column: pa.ChunkedArray) -> np.ndarray:
        """The labels of the rows that have one."""
        return as_labels(column, None if self.classes is None else self.classes.dtype)

    def split(self, table: pa.Table) -> tuple[pa.Table, np.ndarray, np.ndarray | None]:
        """The features, labels and weights of the rows that have a target."""
        is_labelled = has_value(table[self.name]).combine_chunks()
        if is_labelled.false_count:
            table = table.filter(is_labelled)
        weights = table[self.weight_name].to_numpy() if self.weight_name else None
        if weights is not None and not (weights >= 0).all():
            raise XGBoostError(f"A weight in {show(self.weight_name or '')} is missing or negative.")
        return table.drop_columns(self.column_names), self.labels(table[self.name]), weights


def as_labels(column: pa.ChunkedArray, dtype: np.dtype | None) -> np.ndarray:
    values = column.filter(has_value(column)).combine_chunks()
    if pa.types.is_dictionary(values.type):
        return np.array(values.dictionary.to_pylist(), dtype)[values.indices.to_numpy()]
    return values.to_numpy().astype(dtype or np.float64)


def infer_target(
    column: Column,
    weight_name: str | None,
    holds_booleans: bool,
    parts: Iterable[pa.ChunkedArray],
    task: Task | None,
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
    if (task or inferred) == "regression":
        if column.kind is Kind.CATEGORY:
            found = show_all(values.tolist(), 3)
            raise XGBoostError(f"Regression needs numbers, but the target {name} has {found}.")
        return Target(column.name, weight_name, None, n_rows, reason)
    return Target(column.name, weight_name, _as_classes(values, column, holds_booleans), n_rows, reason)


def _infer_task(values: np.ndarray, kind: Kind, n_rows: int) -> tuple[Task, str]:
    """The task, and what about the target decides it."""
    if kind is Kind.CATEGORY:
        return "classification", "holds text"
    if (values % 1).any():
        return "regression", "holds fractions"
    if len(values) <= max(2, min(_MOST_NUMBERED_CLASSES, n_rows // _ROWS_PER_NUMBERED_CLASS)):
        return "classification", f"has only {len(values)} values"
    return "regression", "has many different numbers"


def _as_classes(values: np.ndarray, column: Column, holds_booleans: bool) -> np.ndarray:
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
    return values.astype(bool if holds_booleans else np.int64)


def _distinct_values(parts: Iterable[pa.ChunkedArray]) -> tuple[np.ndarray, int]:
    """The sorted values, up to more than there may be classes, and the number of cells with a value."""
    found: set[float | str] = set()
    n_rows = 0
    for part in parts:
        part = part.filter(has_value(part))
        n_rows += len(part)
        if len(found) <= _MOST_CLASSES:
            found.update(part.unique()[: _MOST_CLASSES + 1].to_pylist())
    return np.array(sorted(found)), n_rows

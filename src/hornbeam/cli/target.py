"""Inferring the task from the target column, and turning that column into labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from hornbeam.cli.messages import show, show_all
from hornbeam.cli.readers.cells import as_text, has_value
from hornbeam.cli.readers.columns import Column, Kind
from hornbeam.errors import XGBoostError

Task = Literal["classification", "regression"]

_MOST_NUMBERED_CLASSES = 20
_ROWS_PER_NUMBERED_CLASS = 5
_MOST_CLASSES = 1000
_LARGEST_EXACT = 2**53


@dataclass(frozen=True)
class Target:
    """What `train` predicts. `classes` are sorted, and None for regression.

    `extras` names the other columns that are no features, by the keywords of `fit`, such as `sample_weight`.
    """

    name: str
    extras: Mapping[str, str]
    classes: np.ndarray | None
    n_rows: int  # that have a value
    reason: str

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys([self.name, *self.extras.values()]))

    def describe(self) -> str:
        if "qid" in self.extras:
            return f"ranking within each {show(self.extras['qid'])}"
        if self.classes is None:
            return f"regression ({self.reason})"
        return f"classification into {show_all(map(str, self.classes))} ({self.reason})"

    def labels(self, column: pa.ChunkedArray) -> np.ndarray:
        """The labels of the rows that have one."""
        return as_labels(column, None if self.classes is None else self.classes.dtype)

    def labelled(self, table: pa.Table) -> pa.Table:
        is_labelled = has_value(table[self.name]).combine_chunks()
        return table.filter(is_labelled) if is_labelled.false_count else table

    def split(self, table: pa.Table, is_blind: bool = False) -> tuple[Any, np.ndarray, dict[str, Any]]:
        """The features, labels and extras of the rows that have a target.

        For a baseline, `is_blind` gives one useless feature. A ranker's is noise, or ties would keep the
        file's order.
        """
        table = self.labelled(table)
        extras = {
            keyword: read_extra(keyword, name, table[name])
            for keyword, name in self.extras.items()
            if name in table.column_names
        }
        features = table.drop_columns([name for name in self.column_names if name in table.column_names])
        if is_blind:
            features = np.random.default_rng(len(table)).random((len(table), 1)) * ("qid" in extras)
        return features, self.labels(table[self.name]), extras


def read_extra(keyword: str, name: str, column: pa.ChunkedArray) -> np.ndarray:
    """The checked values of the column `name`, for that keyword of `fit`."""
    if keyword in ("groups", "qid"):
        ids = as_text(column.combine_chunks())
        if ids.null_count:
            raise XGBoostError(f"An id in {show(name)} is missing, but every row needs one.")
        return ids.dictionary_encode().indices.to_numpy()
    values = column.to_numpy().astype(np.float64)
    if keyword == "sample_weight" and not (values >= 0).all():
        raise XGBoostError(f"A weight in {show(name)} is missing or negative.")
    if keyword == "base_margin" and not np.isfinite(values).all():
        raise XGBoostError(f"An offset in {show(name)} is missing or infinite.")
    return values


def as_labels(column: pa.ChunkedArray, dtype: np.dtype | None) -> np.ndarray:
    values = column.filter(has_value(column)).combine_chunks()
    if pa.types.is_dictionary(values.type):
        return np.array(values.dictionary.to_pylist(), dtype)[values.indices.to_numpy()]
    return values.to_numpy().astype(dtype or np.float64)


def infer_target(
    column: Column,
    extras: Mapping[str, str],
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
        return Target(column.name, extras, None, n_rows, reason)
    return Target(column.name, extras, _as_classes(values, column, holds_booleans), n_rows, reason)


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

"""The rows to learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.auto.copies import arrange
from hornbeam.auto.goals import Goal, Regression
from hornbeam.auto.numerics import settled
from hornbeam.data import cells, ingest
from hornbeam.data.dataset import Dataset
from hornbeam.data.meta_info import with_information
from hornbeam.data.reading import Request
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.data.text_dates import with_evident_dates
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64, I64

_LEAST_SPREAD = 1e-36


@dataclass(frozen=True, eq=False)
class Examples:
    """A user's label is `centre + scale * label`, and weights are positive and average 1."""

    goal: Goal
    schema: Schema
    table: Table
    labels: F64
    targets: F64
    weights: F64
    prior: F64
    centre: float
    scale: float
    of_user_rows: I64  # the example that each row became, or -1 for a row of no weight

    def __len__(self) -> int:
        return len(self.labels)

    def in_user_units(self, values: F64) -> F64:
        return self.centre + self.scale * values

    def mean_loss(self, rows: I64, margins: F64) -> float:
        return float(np.average(self.goal.losses(margins, self.targets[rows]), weights=self.weights[rows]))


def read_dataset(X: Any, weights: Any, nthread: int | None) -> Dataset:
    reading = with_evident_dates(ingest.read(X, Request(nthread=nthread)))
    if not (reading.table.n_rows and reading.table.n_columns):
        raise XGBoostError(
            f"There is nothing to learn from: `X` has {reading.table.n_rows} rows and "
            f"{reading.table.n_columns} columns."
        )
    dataset = with_information(ingest.to_dataset(reading, nthread), {"weight": weights})
    dataset.targets.check_sizes()
    return dataset


def make_examples(dataset: Dataset, labels: F64, goal: Goal) -> Examples:
    if len(labels) != dataset.n_rows:
        raise XGBoostError(f"`y` has {len(labels)} labels, and `X` has {dataset.n_rows} rows.")
    table, given = dataset.whole_table(), dataset.targets.weights
    used = np.arange(dataset.n_rows) if given is None else np.flatnonzero(given)
    if not len(used):
        raise XGBoostError("There is nothing to learn from: every sample weight is zero.")
    places = arrange(table, dataset.schema.categorical, labels, used)
    rows, of_user_rows = np.empty(places.max() + 1, np.int64), np.full(dataset.n_rows, -1)
    rows[places], of_user_rows[used] = used, places
    weights = np.bincount(places, None if given is None else given[used]).astype(np.float64)
    weights /= weights.mean()
    centre, scale = _centre_and_scale(labels[rows]) if isinstance(goal, Regression) else (0.0, 1.0)
    labels = (labels[rows] - centre) / scale
    targets = goal.targets(labels)
    prior = settled(goal.prior(targets, weights))
    table = cells.take_rows(table, rows)
    return Examples(goal, dataset.schema, table, labels, targets, weights, prior, centre, scale, of_user_rows)


def _centre_and_scale(labels: F64) -> tuple[float, float]:
    """The scale is a power of two, so that leaves can be scaled back exactly."""
    centre = float(np.median(labels))
    distances = np.abs(labels[labels != centre] - centre)
    if len(distances) and distances.max() < _LEAST_SPREAD:
        raise XGBoostError(
            f"The labels differ by less than {_LEAST_SPREAD}, which a model's float32 leaves cannot hold. "
            "Scale them up."
        )
    typical = max(np.median(distances), distances.max() * 2.0**-40) if len(distances) else 1.0
    return centre, 2.0 ** int(np.frexp(typical)[1] - 1)

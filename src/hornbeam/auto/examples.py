"""The training data as Auto learns from it: duplicates merged, and numeric labels standardised."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.auto.duplicates import assign_examples
from hornbeam.auto.numerics import coarsen
from hornbeam.auto.objectives import AutoObjective, Regression
from hornbeam.data import ingest
from hornbeam.data.notices import warn
from hornbeam.data.reading import Request
from hornbeam.data.schema import Schema, TimeKind
from hornbeam.data.table import Table, select_rows
from hornbeam.data.text_dates import with_evident_dates
from hornbeam.dataset import Dataset, make_dataset, with_meta_info
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64, I64

_LEAST_SPREAD = 1e-36


@dataclass(frozen=True, eq=False)
class Examples:
    """A user's label is `centre + scale * label`, and weights are positive and average 1."""

    objective: AutoObjective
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
        return float(
            np.average(self.objective.losses(margins, self.targets[rows]), weights=self.weights[rows])
        )


def read_dataset(X: Any, weights: Any, nthread: int | None) -> Dataset:
    reading = with_evident_dates(ingest.read(X, Request(nthread=nthread)))
    if not (reading.table.n_rows and reading.table.n_columns):
        raise XGBoostError(
            f"There is nothing to learn from: `X` has {reading.table.n_rows} rows and "
            f"{reading.table.n_columns} columns."
        )
    if unnamed := [at for at, kind in reading.schema.time_kinds.items() if kind == TimeKind("zoned")]:
        warn(
            f"Feature {reading.schema.describe(unnamed)} is in no single named time zone, so its hours and "
            "days are counted in UTC. Convert it to one, as with `.dt.tz_convert('Europe/Paris')`."
        )
    dataset = with_meta_info(make_dataset(reading, nthread), {"weight": weights})
    dataset.targets.check_sizes()
    dataset.check_trainable()
    return dataset


def make_examples(dataset: Dataset, labels: F64, objective: AutoObjective) -> Examples:
    if len(labels) != dataset.n_rows:
        raise XGBoostError(f"`y` has {len(labels)} labels, and `X` has {dataset.n_rows} rows.")
    table, given = dataset.whole_table(), dataset.targets.weights
    used = np.arange(dataset.n_rows) if given is None else np.flatnonzero(given)
    if not len(used):
        raise XGBoostError("There is nothing to learn from: every sample weight is zero.")
    places = assign_examples(table, dataset.schema.categorical, labels, used)
    rows, of_user_rows = np.empty(places.max() + 1, np.int64), np.full(dataset.n_rows, -1)
    rows[places], of_user_rows[used] = used, places
    weights = np.bincount(places, None if given is None else given[used]).astype(np.float64)
    weights /= weights.mean()
    centre, scale = _centre_and_scale(labels[rows]) if isinstance(objective, Regression) else (0.0, 1.0)
    labels = (labels[rows] - centre) / scale
    targets = objective.targets(labels)
    prior = coarsen(objective.prior(targets, weights))
    table = select_rows(table, rows)
    return Examples(
        objective, dataset.schema, table, labels, targets, weights, prior, centre, scale, of_user_rows
    )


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

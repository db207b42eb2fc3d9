"""The rows to learn from, and their division into folds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.auto.goals import Goal, Regression
from hornbeam.auto.numerics import settled
from hornbeam.data import cells, door
from hornbeam.data.dataset import Dataset
from hornbeam.data.information import with_information
from hornbeam.data.reading import Request
from hornbeam.data.schema import Schema
from hornbeam.data.table import SparseTable, Table
from hornbeam.data.text_dates import with_evident_dates
from hornbeam.errors import XGBoostError
from hornbeam.estimators.holdout import hold_out
from hornbeam.runtime.spans import F32, F64, I64

_MOST_FOLDS = 5
# In telling rows: what a fold should hold out, and what is enough for all folds together.
_HELD_BY_ONE, _HELD_BY_ALL = 300, 24_000
_PARTS_RANGE = (5, 10)

_LEAST_SPREAD = 1e-36

_CELLS_PER_BLOCK = 2**16
_MOST_COPIES = 8  # of an average row
_MOST_CONFLICTS = 0.01
_COLUMNS_INSPECTED = 64

Hashes = NDArray[np.uint64]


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
    reading = with_evident_dates(door.read(X, Request(nthread=nthread)))
    if not (reading.table.n_rows and reading.table.n_columns):
        raise XGBoostError(
            f"There is nothing to learn from: `X` has {reading.table.n_rows} rows and "
            f"{reading.table.n_columns} columns."
        )
    dataset = with_information(door.to_dataset(reading, nthread), {"weight": weights})
    dataset.targets.check_sizes()
    return dataset


def make_examples(dataset: Dataset, labels: F64, goal: Goal) -> Examples:
    if len(labels) != dataset.n_rows:
        raise XGBoostError(f"`y` has {len(labels)} labels, and `X` has {dataset.n_rows} rows.")
    table, given = dataset.whole_table(), dataset.targets.weights
    used = np.arange(dataset.n_rows) if given is None else np.flatnonzero(given)
    if not len(used):
        raise XGBoostError("There is nothing to learn from: every sample weight is zero.")
    places = _arrange(table, dataset.schema.categorical, labels, used)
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


def _arrange(table: Table, categorical: NDArray[np.bool_], labels: F64, used: I64) -> I64:
    """A place for each used row. It follows from the row's numbers, so that their order hardly matters.

    Copies of a row, as oversampling makes them, share a place. Otherwise a model would be validated on rows
    that it was trained on.
    """
    factors = np.random.default_rng(0).integers(2**64, size=table.n_columns, dtype=np.uint64) | np.uint64(1)
    order = features = _hash_rows(table, factors * ~categorical)[used]
    if categorical.any():  # their codes depend on the column's type, so they must not decide the order
        features = _hash_rows(table, factors)[used]
    first = copy_of = np.arange(len(used))
    if (n_distinct := len(np.unique(features))) < len(used):
        label_ranks = np.unique(labels[used], return_inverse=True)[1].astype(np.uint64)
        _, firsts, copies = np.unique(features + label_ranks, return_index=True, return_inverse=True)
        agree = len(firsts) <= n_distinct * (1 + _MOST_CONFLICTS)
        # Many repeats suggest a population that repeats, unless they are too even for chance.
        counts = np.bincount(copies)
        are_copies = counts.mean() <= _MOST_COPIES or counts.var() < counts.mean() / 4
        if agree and are_copies and not _may_coincide(table, len(used)):
            first, copy_of = firsts, copies
    return np.argsort(np.lexsort([first, order[first]]))[copy_of]


def _may_coincide(table: Table, n_rows: int) -> bool:
    """Whether the columns have so few values that different cases could well have equal rows."""
    combinations = 1
    for index, _ in cells.locate(table, range(min(table.n_columns, _COLUMNS_INSPECTED))).values():
        combinations *= len(np.unique(table.values[index])) + isinstance(table, SparseTable)
        if combinations > n_rows**2:
            return False
    return True


def _hash_rows(table: Table, factors: Hashes) -> Hashes:
    """A zero adds nothing, so dense and sparse rows hash alike."""
    if isinstance(table, SparseTable):
        running = np.pad(np.cumsum(_bits(table.values) * factors[table.columns]), (1, 0))
        return np.diff(running[table.row_starts])
    blocks = np.array_split(table.values, min(table.values.size // _CELLS_PER_BLOCK + 1, table.n_rows))
    return np.concatenate([np.einsum("ij,j", _bits(block), factors) for block in blocks])


def _bits(values: F32) -> Hashes:
    bits = np.where(np.isnan(values), np.float32(np.nan), values + np.float32(0)).view(np.uint32)
    return (bits ^ bits >> 16).astype(np.uint64)


def one_fold(examples: Examples, fraction: float, seed: int) -> list[I64]:
    """In place of `deal_folds`, for a `validation_fraction`."""
    classes = None if isinstance(examples.goal, Regression) else examples.labels
    return [hold_out(len(examples), fraction, seed, classes)[1]]


def deal_folds(examples: Examples, random: np.random.Generator) -> list[I64]:
    """The rows that each fold holds out. Each gets its share of every class, or size of label."""
    order = random.permutation(len(examples))
    order = order[np.argsort(examples.labels[order], kind="stable")]
    n_telling = len(order)
    if not isinstance(examples.goal, Regression):
        classes = examples.labels[order].astype(np.intp)
        sizes = np.bincount(classes)
        order = order[sizes[classes] > 1]  # a class's only row must be trained on
        n_telling = min(n_telling, 4 * int(n_telling - sizes.max()))  # a dominant class tells little
    if len(order) < 2:
        raise XGBoostError(
            "Too few rows to hold any out for validation: that takes two rows (in classification, of one "
            f"class), and n_samples={len(examples)}."
        )
    n_parts = min(int(np.clip(n_telling // _HELD_BY_ONE, *_PARTS_RANGE)), len(order))
    n_folds = min(math.ceil(_HELD_BY_ALL * n_parts / max(n_telling, 1)), _MOST_FOLDS, n_parts)
    return [np.sort(order[part::n_parts]) for part in random.permutation(n_parts)[:n_folds]]

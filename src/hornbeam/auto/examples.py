"""The training data as Auto learns from it: duplicates merged, and numeric labels standardised."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.auto.duplicates import assign_examples
from hornbeam.auto.numerics import coarsen
from hornbeam.auto.objectives import AutoObjective, BuiltIn, Classification
from hornbeam.data import ingest
from hornbeam.data.meta_info import Targets, as_array, read_base_margin
from hornbeam.data.notices import warn
from hornbeam.data.reading import Reading, Request
from hornbeam.data.schema import NUMBER, Schema, TimeKind
from hornbeam.data.table import Table, select_rows, stack_rows
from hornbeam.data.text_dates import with_evident_dates
from hornbeam.dataset import Dataset, make_dataset
from hornbeam.dataset.building import misread_text
from hornbeam.errors import XGBoostError
from hornbeam.estimators.scoring import read_targets
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F64, I64

_LEAST_SPREAD = 1e-36
_PRIOR_STEPS = 20
_OUTLYING = 8.0  # in typical distances from the median


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows as the user gave them, checked. Classes are codes."""

    table: Table
    labels: F64
    weights: F64
    offsets: F64 | None  # rows by outputs

    def take(self, rows: I64) -> "Rows":
        offsets = None if self.offsets is None else self.offsets[rows]
        return Rows(select_rows(self.table, rows), self.labels[rows], self.weights[rows], offsets)

    def followed_by(self, other: "Rows") -> "Rows":
        offsets = None if self.offsets is None or other.offsets is None else (self.offsets, other.offsets)
        return Rows(
            stack_rows(self.table, other.table),
            np.append(self.labels, other.labels),
            np.append(self.weights, other.weights),
            offsets and np.vstack(offsets),
        )


@dataclass(frozen=True, eq=False)
class Examples:
    """A user's label is `centre + scale * label`, and weights are positive and average 1.

    Margins never include the offsets. Under an additive objective, those are taken off the labels instead.
    """

    objective: AutoObjective
    schema: Schema
    table: Table
    labels: F64
    weights: F64
    offsets: F64 | None  # in the user's units
    groups: I64 | None  # of the first `n_learnt`
    centre: float
    scale: float
    n_learnt: int  # any further examples are those of `eval_set`
    of_user_rows: I64  # the example that each row became, or -1 for a row of no weight

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def quantities(self) -> I64:
        """The columns of plain numbers, which are neither categories nor times."""
        return np.flatnonzero(self.schema.kinds == NUMBER)

    @cached_property
    def targets(self) -> F64:
        return self.objective.targets(self.labels)

    @cached_property
    def prior(self) -> F64:
        return self.prior_of(np.arange(self.n_learnt))

    def prior_of(self, rows: I64) -> F64:
        """The best constant margins for these rows. Beside offsets, iterative scaling finds them."""
        objective, weights = self.objective, self.weights[rows]
        prior = wanted = objective.prior(self.targets[rows], weights)
        if self.offsets is not None and not objective.is_additive:
            prior = wanted - self.offsets[rows].mean(axis=0)
            for _ in range(_PRIOR_STEPS):
                prior += wanted - objective.prior(objective.predictions(prior + self.offsets[rows]), weights)
        return coarsen(prior)

    @cached_property
    def hessian(self) -> float:
        """That of an average row and output, before anything is learnt."""
        learnt = slice(self.n_learnt)
        prior = coarsen(self.objective.prior(self.targets[learnt], self.weights[learnt]))
        return float(np.float32(self.objective.hessian(prior)))  # without the last bits of `exp`

    @cached_property
    def signals(self) -> F64:
        """What the target encodings average and the linear model fits: the targets, net of any offsets."""
        objective, signals, learnt = self.objective, self.targets, slice(self.n_learnt)
        if self.offsets is not None and not objective.is_additive:
            signals = signals - objective.predictions(self.prior + self.offsets).astype(np.float32)
        if not isinstance(objective, BuiltIn):
            return signals
        if objective.is_additive:  # these losses are chosen for ignoring outliers
            return signals.clip(-_OUTLYING, _OUTLYING)
        return signals / (self.labels[learnt].mean() or 1)  # near the mean, that is the scale of margins

    def with_offsets(self, rows: I64, margins: F64) -> F64:
        """The margins from which these rows' `labels` are predicted."""
        return margins if self.offsets is None or self.objective.is_additive else margins + self.offsets[rows]

    def in_user_units(self, values: F64) -> F64:
        return self.centre + self.scale * values

    def user_margins(self, rows: I64, margins: F64) -> F64:
        return self.in_user_units(margins) + (0 if self.offsets is None else self.offsets[rows])

    def user_labels(self, rows: I64) -> F64:
        labels = self.in_user_units(self.labels[rows])
        return (
            labels + self.offsets[rows, 0]
            if self.offsets is not None and self.objective.is_additive
            else labels
        )

    def mean_loss(self, rows: I64, margins: F64) -> float:
        objective, targets, weights = self.objective, self.targets[rows], self.weights[rows]
        margins = self.with_offsets(rows, margins)
        if isinstance(objective, BuiltIn):
            return objective.loss_of(targets, weights)(margins)
        return float(np.average(objective.losses(margins, targets), weights=weights))

    def least_loss(self, rows: I64) -> float:
        if isinstance(self.objective, BuiltIn):
            return self.objective.least_loss(self.targets[rows], self.weights[rows])
        return 0.0


def read_dataset(X: Any, nthread: int | None) -> Dataset:
    reading = _with_identifiers(with_evident_dates(ingest.read(X, Request(nthread=nthread))))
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
    dataset = make_dataset(reading, nthread)
    dataset.check_trainable()
    return dataset


def _with_identifiers(reading: Reading) -> Reading:
    """Raw frames often have identifiers as text. So digits alone are labels here, and are not refused."""
    schema = reading.schema
    labels = {
        column: replace(each, is_text=False)
        for column, each in schema.categories.items()
        if misread_text(each, reading.table.n_rows) and all(value.isdigit() for value in each.values)
    }
    if not labels:
        return reading
    warn(
        f"Feature {schema.describe(list(labels))} is text of whole numbers that seldom repeat, so it "
        "is read as identifiers. If they are quantities, convert them, as with `pandas.to_numeric(column)`."
    )
    return replace(reading, schema=replace(schema, categories={**schema.categories, **labels}))


def read_rows(table: Table, labels: F64, weights: Any, base_margin: Any, objective: AutoObjective) -> Rows:
    if len(labels) != table.n_rows:
        raise XGBoostError(f"`y` has {len(labels)} labels, and `X` has {table.n_rows} rows.")
    if not len(labels):
        raise XGBoostError("There are no rows to measure errors on.")
    if isinstance(objective, BuiltIn):
        objective.check(labels)
    given = read_targets(table.n_rows, weight=weights).weights
    if given is not None and not given.any():
        raise XGBoostError("There is nothing to learn from: every sample weight is zero.")
    weights = np.ones(len(labels)) if given is None else given.astype(np.float64)
    n_offsets = objective.n_outputs if isinstance(objective, Classification) else 1
    offsets = None if base_margin is None else read_offsets(base_margin, table.n_rows, n_offsets)
    return Rows(table, labels, weights, offsets)


def read_offsets(base_margin: Any, n_rows: int, width: int) -> F64:
    """A checked `base_margin`, as rows by `width`. It stays in float64, as the labels do."""
    values = as_array(base_margin, "base_margin")
    if read_base_margin(values, n_rows).shape != (width, n_rows):
        expected = (n_rows, width) if width > 1 else (n_rows,)
        raise XGBoostError(f"Invalid shape of base_margin. Expected: {expected}, got {values.shape}.")
    return values.astype(np.float64).reshape(n_rows, width)


def read_groups(groups: Any, n_rows: int) -> I64 | None:
    """Each row's group as a number. Groups are read as a ranker's queries are."""
    if groups is None:
        return None
    try:
        queries = Targets(n_rows).with_fields({"qid": groups})
    except XGBoostError as error:
        raise XGBoostError(str(error).replace("qid", "groups").replace("query id", "id")) from None
    if queries.query_starts is None:
        raise XGBoostError("`groups` is empty. It needs an id for each row.")
    return queries.query_of_rows()


def make_examples(
    objective: AutoObjective,
    schema: Schema,
    given: Rows,
    groups: I64 | None,
    validation: Rows | None,
    roles: I64 | None,
) -> Examples:
    """Copies of a row are merged only if they share their group, their offsets and their `roles` in `cv`."""
    n_given, used = len(given.labels), np.flatnonzero(given.weights)
    apart = [each for each in (groups, given.offsets, roles) if each is not None]
    places = assign_examples(given.table, schema.categorical, given.labels, used, apart)
    firsts, of_user_rows = np.empty(places.max() + 1, np.int64), np.full(n_given, -1)
    firsts[places], of_user_rows[used] = used, places
    rows, weights = given.take(firsts), np.bincount(places, given.weights[used])
    weights /= weights.mean()
    if validation is not None:  # only its rows are ever held out, so the user's rows now mean these
        kept = np.flatnonzero(validation.weights)
        of_user_rows = np.where(
            validation.weights > 0, len(firsts) + np.cumsum(validation.weights > 0) - 1, -1
        )
        rows = rows.followed_by(validation := validation.take(kept))
        weights = np.append(weights, validation.weights / validation.weights.mean())
    labels, centre, scale = rows.labels, 0.0, 1.0
    if objective.is_additive:
        labels = labels if rows.offsets is None else labels - rows.offsets[:, 0]
        centre, scale = _centre_and_scale(labels[: len(firsts)])
    return Examples(
        objective,
        schema,
        rows.table,
        (labels - centre) / scale,
        weights,
        rows.offsets,
        None if groups is None else groups[firsts],
        centre,
        scale,
        len(firsts),
        of_user_rows,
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

"""The features that the trees see: the user's columns, parts of dates, encodings, and generated features."""

import datetime
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.auto.generated import Generated
from hornbeam.auto.target_encoding import TargetEncoding
from hornbeam.data.ingest import read_for, read_input, table_for
from hornbeam.data.schema import Schema
from hornbeam.data.table import DenseTable, Table, dense_values, to_scipy
from hornbeam.data.translation import match_columns
from hornbeam.data.zones import DAY, check_clocks, utc_offsets, with_fixed_offset, zone_of
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32, F64

PARTS = ("hour", "weekday", "day of month", "day of year")

FURTHEST = 1e15  # seconds; NumPy's calendar holds these


def calendar_parts(seconds: F64, zone: datetime.tzinfo | None = None) -> F32:
    """The parts of a date that repeat, which a tree cannot find in a count of seconds: rows by `PARTS`."""
    known = np.abs(seconds) < FURTHEST
    seconds = np.where(known, seconds, 0)
    whole, within = np.divmod(seconds if zone is None else seconds + utc_offsets(seconds, zone), DAY)
    days = whole.astype(np.int64).view("M8[D]")
    since = [(days - days.astype(unit)).astype(np.int64) + 1 for unit in ("M8[M]", "M8[Y]")]
    parts = np.column_stack([within / 3600, (whole + 3) % 7, *since]).astype(np.float32)
    parts[~known] = np.nan
    return parts


def names_of(schema: Schema) -> Sequence[str]:
    return schema.names or [f"f{feature}" for feature in range(schema.n_features)]


class Features:
    """Which features are derived from the user's `columns`, and how to compute them for any rows."""

    def __init__(
        self, columns: Schema, encodings: Sequence[TargetEncoding], generated: Generated | None = None
    ) -> None:
        self.columns, self.encodings, self.generated = columns, encodings, generated or None
        # For each part of a date and of an encoding, the columns that it comes from and its name's suffix.
        self._derived: list[tuple[tuple[int, ...], str]] = [
            ((column,), part) for column in columns.times for part in PARTS
        ]
        for each in encodings:
            n_targets = each.table.shape[1] - len(each.averaged) - 1
            means = [f"mean target {output}" for output in range(n_targets)]
            means += [f"mean {names_of(columns)[column]}" for column in each.averaged]
            self._derived += [(each.columns, meaning) for meaning in (*means, "rows")]
        self.n_derived = len(self._derived) + len(generated or ())

    def __len__(self) -> int:
        return self.columns.n_features + self.n_derived

    def derived_from(self, columns: Sequence[int]) -> list[int]:
        """The parts of dates and of encodings that depend on any of these columns."""
        numbered = enumerate(self._derived, self.columns.n_features)
        return [feature for feature, (sources, _) in numbered if set(sources) & set(columns)]

    def schema(self) -> Schema:
        own, n_derived = self.columns, self.n_derived
        return replace(
            own,
            kinds=np.pad(own.kinds, (0, n_derived)),
            names=own.names and self.names(),
            feature_types=own.feature_types and own.feature_types + ("float",) * n_derived,
            seen=None if own.seen is None else np.pad(own.seen, (0, n_derived)),
        )

    def names(self) -> tuple[str, ...]:
        given = names_of(self.columns)
        wanted = [
            f"{' & '.join(given[at] for at in sources)} ({meaning})" for sources, meaning in self._derived
        ]
        names = dict.fromkeys(given)
        for name in wanted + (self.generated.names(given) if self.generated else []):
            while name in names:
                name += "'"
            names[name] = None
        return tuple(names)

    def with_generated(self, generated: Generated | None) -> "Features":
        return Features(self.columns, self.encodings, generated)

    def read(self, X: Any, nthread: int | None) -> Table:
        """The user's columns, without the derived features."""
        if not self._with_fixed_offset:
            return read_for(self.columns, X, nthread=nthread)
        reading = read_input(self.columns, X, nthread=nthread)
        check_clocks(reading, self.columns)
        return table_for(self.columns, reading)

    @cached_property
    def _with_fixed_offset(self) -> list[int]:
        return with_fixed_offset(self.columns)

    def extend(self, table: Table, encoded: Sequence[F32] | None = None) -> Table:
        """Add the derived features to the user's columns. Training passes its out-of-fold `encoded` ones."""
        if not self.n_derived:
            return table
        if self._derived and not isinstance(table, DenseTable):
            raise XGBoostError("This model was fitted on categories or dates, so it cannot read sparse data.")
        values, offsets = dense_values(table), self.columns.offsets
        parts = [
            calendar_parts(values[:, at] + np.float64(offsets.get(at, 0)), zone_of(self.columns, at))
            for at in self.columns.times
        ]
        if encoded is None:
            encoded = [each.look_up(values) for each in self.encodings]
        generated = [self.generated.compute(values)] if self.generated else []
        return DenseTable(np.hstack([values, *parts, *encoded, *generated]))

    def by_column(
        self, values: NDArray[Any], table: Table | None = None, background: Table | None = None
    ) -> NDArray[Any]:
        """Credit what the last axis holds for each feature to the columns that the feature came from.

        For SHAP values, give the `table` whose rows are on the first axis, and any `background`.
        """
        n_columns = self.columns.n_features
        credited = values[..., :n_columns].copy()
        for feature, (sources, _) in enumerate(self._derived, n_columns):
            credited[..., sources] += values[..., feature, None] / len(sources)
        if generated := self.generated:
            own = values[..., -len(generated) :]
            if table is None:
                credited[..., generated.columns] += own @ generated.shares
            elif own.size:
                reference = None if background is None else dense_values(background)
                found = generated.credit(
                    own.reshape(len(own), -1, len(generated)), dense_values(table), reference
                )
                credited[..., generated.columns] += found.reshape(*own.shape[:-1], -1)
        return credited


def transformed(features: Features, X: Any, nthread: int | None) -> Any:
    """The columns and the derived features, in a form that the model's booster reads back exactly."""
    table, columns = features.extend(features.read(X, nthread)), features.columns
    if not isinstance(table, DenseTable):
        return to_scipy(table)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(X, pandas.DataFrame) and columns.names:
        derived = pandas.DataFrame(
            table.values[:, columns.n_features :], X.index, features.names()[columns.n_features :]
        )
        order = match_columns(read_input(columns, X[:1], nthread=nthread).schema, columns, True)
        own = (X if order is None else X.iloc[:, order]).set_axis(columns.names, axis=1)
        return pandas.concat([own, derived], axis=1)
    values = table.values.astype(np.float64)
    values[:, list(columns.offsets)] += list(columns.offsets.values())
    return values


def leading_columns(schema: Schema, count: int) -> Schema:
    """The inverse of `Features.schema`."""
    return replace(
        schema,
        kinds=schema.kinds[:count],
        names=schema.names and schema.names[:count],
        feature_types=schema.feature_types and schema.feature_types[:count],
        seen=None if schema.seen is None else schema.seen[:count],
    )

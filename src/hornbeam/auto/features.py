"""The features that the trees see: the user's columns, the parts of dates, and then target statistics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.auto import dates
from hornbeam.auto.target_encoding import Statistics
from hornbeam.data.schema import Schema
from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32


class Features:
    def __init__(self, columns: Schema, statistics: Sequence[Statistics]) -> None:
        self.columns, self.statistics = columns, statistics
        # Each derived feature's columns, and what it says of them.
        self._derived: list[tuple[tuple[int, ...], str]] = [
            ((column,), part) for column in columns.times for part in dates.PARTS
        ]
        for each in statistics:
            means = [f"mean target {output}" for output in range(each.table.shape[1] - 1)]
            self._derived += [(each.columns, meaning) for meaning in (*means, "rows")]

    def __len__(self) -> int:
        return self.columns.n_features + len(self._derived)

    def schema(self) -> Schema:
        own, n_derived = self.columns, len(self._derived)
        return replace(
            own,
            kinds=np.pad(own.kinds, (0, n_derived)),
            names=own.names and self._names(own.names),
            feature_types=own.feature_types and own.feature_types + ("float",) * n_derived,
            seen=None if own.seen is None else np.pad(own.seen, (0, n_derived)),
        )

    def _names(self, given: tuple[str, ...]) -> tuple[str, ...]:
        names = dict.fromkeys(given)
        for sources, meaning in self._derived:
            name = f"{' & '.join(given[column] for column in sources)} ({meaning})"
            while name in names:
                name += "'"
            names[name] = None
        return tuple(names)

    def extend(self, table: Table, statistics: Sequence[F32] | None = None) -> Table:
        """A table of the user's columns, with the others added. The `statistics` replace those looked up."""
        if not self._derived:
            return table
        if not isinstance(table, DenseTable):
            raise XGBoostError("This model was fitted on categories or dates, so it cannot read sparse data.")
        values, times, offsets = table.values, self.columns.times, self.columns.offsets
        parts = [dates.calendar_parts(values[:, at] + np.float64(offsets.get(at, 0))) for at in times]
        if statistics is None:
            statistics = [each.look_up(values) for each in self.statistics]
        return DenseTable(np.hstack([values, *parts, *statistics]))

    def by_column(self, values: NDArray[Any]) -> NDArray[Any]:
        """Credit what the last axis holds for each feature to the columns that the feature came from."""
        n_columns = self.columns.n_features
        credited = values[..., :n_columns].copy()
        for feature, (sources, _) in enumerate(self._derived, n_columns):
            credited[..., sources] += values[..., feature, None] / len(sources)
        return credited


def leading_columns(schema: Schema, count: int) -> Schema:
    """The inverse of `Features.schema`."""
    return replace(
        schema,
        kinds=schema.kinds[:count],
        names=schema.names and schema.names[:count],
        feature_types=schema.feature_types and schema.feature_types[:count],
        seen=None if schema.seen is None else schema.seen[:count],
    )

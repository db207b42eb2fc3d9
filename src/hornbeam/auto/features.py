"""The features that the trees see: the user's columns, then those derived from them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.auto import dates
from hornbeam.data.schema import TIME, Schema
from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import XGBoostError


class Features:
    def __init__(self, columns: Schema) -> None:
        self.columns = columns
        self._times = np.flatnonzero(columns.kinds == TIME).tolist()
        self._sources = [(column,) for column in self._times for _ in dates.PARTS]

    def schema(self) -> Schema:
        own, n_derived = self.columns, len(self._sources)
        names = own.names and (*own.names, *(f"derived {each}" for each in range(n_derived)))
        return replace(
            own,
            kinds=np.pad(own.kinds, (0, n_derived)),
            names=names,
            feature_types=own.feature_types and own.feature_types + ("float",) * n_derived,
            seen=None if own.seen is None else np.pad(own.seen, (0, n_derived)),
        )

    def extend(self, table: Table) -> Table:
        if not self._sources:
            return table
        if not isinstance(table, DenseTable):
            raise XGBoostError("This model was fitted on categories or dates, so it cannot read sparse data.")
        values, offsets = table.values, self.columns.offsets
        parts = [dates.calendar_parts(values[:, at] + np.float64(offsets.get(at, 0))) for at in self._times]
        return DenseTable(np.hstack([values, *parts]))

    def by_column(self, values: NDArray[Any]) -> NDArray[Any]:
        """Credit what the last axis holds for each feature to the columns that the feature came from."""
        n_columns = self.columns.n_features
        credited = values[..., :n_columns].copy()
        for feature, sources in enumerate(self._sources, n_columns):
            credited[..., sources] += values[..., feature, None] / len(sources)
        return credited

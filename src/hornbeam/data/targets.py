"""What is known about rows besides their features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.spans import F32, I64

ROW_FIELDS = ("labels", "label_lower_bound", "label_upper_bound", "base_margin")


@dataclass(frozen=True, eq=False)
class Targets:
    """Checked, contiguous arrays that nothing modifies: a change makes a new `Targets`.

    Rows always stay in the caller's order. If an unsorted `qid` scatters a query, `query_rows` is set, and
    query q is the rows `query_rows[query_starts[q] : query_starts[q + 1]]`.
    """

    n_rows: int
    labels: F32 | None = None  # label columns by rows
    weights: F32 | None = None  # one per row, or one per query if there are queries
    query_starts: I64 | None = None  # ends with the row count
    label_lower_bound: F32 | None = None
    label_upper_bound: F32 | None = None
    base_margin: F32 | None = None  # outputs by rows
    query_rows: I64 | None = None
    margin_is_transposed: bool = False  # it was given with a column for each row
    communicator: Communicator = ALONE  # who hold the table's other rows; a query is never divided among them

    @property
    def total_rows(self) -> int:
        return self.communicator.count_rows(self.n_rows)

    def check_row_count(self) -> None:
        if self.query_starts is not None and self.query_starts[-1] != self.n_rows:
            raise XGBoostError(
                f"Invalid group structure: the sizes in group add up to {self.query_starts[-1]}, and "
                f"data has {self.n_rows} rows."
            )
        if self.margin_is_transposed:
            raise XGBoostError(
                f"Invalid shape of base_margin: it needs a row for each of the {self.n_rows} rows of data, "
                "and has a column for each. Transpose it."
            )

    def check_sizes(self) -> None:
        """Fields may be set one at a time and in any order, so this check waits until the rows are used."""
        self.check_row_count()
        if self.weights is None:
            return
        found = len(self.weights)
        if self.query_starts is None and found != self.n_rows:
            raise XGBoostError(f"Size of weights must equal the number of rows, {self.n_rows}, not {found}.")
        if self.query_starts is not None and found != len(self.query_starts) - 1:
            raise XGBoostError(
                f"Size of weight must equal to the number of query groups, {len(self.query_starts) - 1}, "
                f"not {found}: with group or qid, a weight belongs to a whole query."
            )

    def query_of_rows(self) -> I64:
        """Each row's query number."""
        starts = np.array([0, self.n_rows]) if self.query_starts is None else self.query_starts
        queries = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        if self.query_rows is not None:
            queries[self.query_rows] = queries.copy()
        return queries

    def row_weights(self) -> F32 | None:
        """One weight per row, also where they were given per query."""
        if self.weights is None or self.query_starts is None:
            return self.weights
        return self.weights[self.query_of_rows()]

    def take(self, rows: I64) -> "Targets":
        """The given rows, without queries."""
        arrays = {name: getattr(self, name) for name in ROW_FIELDS} | {"weights": self.row_weights()}
        taken: dict[str, Any] = {name: a.take(rows, axis=-1) for name, a in arrays.items() if a is not None}
        return Targets(len(rows), **taken)

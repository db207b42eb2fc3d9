"""To be removed: import from `cross_validation` and `data.splitters`."""

from typing import Any

from hornbeam.api.cross_validation import take_queries  # noqa: F401
from hornbeam.data import splitters


def rows_of_queries(matrix: Any, queries: Any) -> Any:
    return splitters.rows_of_queries(matrix.get_dataset().targets, queries)

"""What is known about rows besides their features."""

from dataclasses import dataclass

from hornbeam.runtime.spans import F32, I64


@dataclass(frozen=True, eq=False)
class Targets:
    """Checked, contiguous arrays that nothing modifies: a change makes a new `Targets`."""

    n_rows: int
    labels: F32 | None = None  # label columns by rows
    weights: F32 | None = None  # one per row, or one per query if there are queries
    query_starts: I64 | None = None  # ends with the row count
    label_lower_bound: F32 | None = None
    label_upper_bound: F32 | None = None
    base_margin: F32 | None = None  # outputs by rows

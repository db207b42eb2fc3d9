"""The two forms in which feature values reach kernels. Values are float32 and NaN is missing."""

from dataclasses import dataclass, replace
from typing import Any

from hornbeam.runtime.spans import F32, I32, I64


@dataclass(eq=False, slots=True)  # not frozen, which would triple the cost of making one
class DenseTable:
    """Rows by columns, contiguous in C or Fortran order. It may be the caller's own array."""

    values: F32

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]


class OnDevice(DenseTable):
    """A table on a GPU, as far as code that works without one needs to know; see `data/cuda/table.py`."""

    device: Any

    @property
    def flags(self) -> I32:
        raise NotImplementedError

    def may_hold_other_than_codes(self, columns: list[int]) -> bool:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class SparseTable:
    """Compressed rows, with ascending, distinct and valid column numbers in each row."""

    row_starts: I64
    columns: I32
    values: F32
    absent: F32  # per column, what a cell that is not stored means: NaN or 0

    @property
    def n_rows(self) -> int:
        return len(self.row_starts) - 1

    @property
    def n_columns(self) -> int:
        return len(self.absent)


Table = DenseTable | SparseTable


def with_own_values(table: Table) -> Table:
    """A table whose values may be overwritten."""
    values = table.values.copy(order="K")
    return DenseTable(values) if isinstance(table, DenseTable) else replace(table, values=values)

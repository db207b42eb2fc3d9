"""A table whose values have been replaced by the numbers of their bins, stored by column."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from hornbeam.binning.cuts import Cuts
from hornbeam.data.space import MEMORY, Space
from hornbeam.data.table import DenseTable, Table, from_scipy
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64, U8, view
from hornbeam.runtime.structs import EMPTY, Struct

# A cell's code is its bin plus `has_missing`, and then code 0 is missing. Rows binned by another table's cuts
# can fall in one bin past the last: beyond the closing cut, or of an unknown category.
COLUMN = np.dtype(
    [
        ("offset", np.int64),  # of its codes, in bytes
        ("count", np.int64),  # of its codes
        ("row_start", np.int64),  # in `Codes.rows`, or -1 if the column has a code for every row
        ("width", np.int32),  # bytes a code: 1, 2 or 4
        ("n_codes", np.int32),
        ("has_missing", np.int32),
        ("absent_code", np.int32),  # of the rows that a sparse column leaves out
    ]
)
CODE_ALIGNMENT = 16  # of each column's offset
DATA_PADDING = 64  # bytes after the last column, so that any code can start a vector


class Codes(Struct):
    n_rows: int
    columns: Annotated[Any, COLUMN]
    data: U8
    rows: I32 = EMPTY


@inline
def code_at(data: U8, width: int, position: int) -> int:
    """The code at a position in a column whose codes are `width` bytes each."""
    if width == 1:
        return data[position]
    if width == 2:
        return view(data, np.uint16)[position]
    return view(data, np.uint32)[position]


@kernel
def first_at_least(ascending: Any, wanted: int) -> int:
    """The first position whose value is at least `wanted`, by binary search."""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def cells_between(codes: Codes, column: Any, start: int, stop: int) -> tuple[int, int]:
    """The positions of a column's codes for the rows from `start` to `stop`."""
    if column.row_start < 0:
        return start, stop
    rows = codes.rows[column.row_start : column.row_start + column.count]
    return first_at_least(rows, start), first_at_least(rows, stop)


@inline
def row_at(codes: Codes, column: Any, position: int) -> int:
    return position if column.row_start < 0 else codes.rows[column.row_start + position]


class _Decoding(Struct):
    codes: Codes
    cut_starts: I64
    cuts: F32
    minima: F32
    categorical: U8
    start: int
    stop: int
    counts: I64  # per column, of its cells among these rows
    values: F32 = EMPTY  # column after column; if empty, only count
    rows: I32 = EMPTY


@task
def _decode(job: _Decoding, index: int, worker: int) -> None:
    codes, values, rows, written = job.codes, job.values, job.rows, 0
    for feature in range(len(codes.columns)):
        column, cuts = codes.columns[feature], job.cuts[job.cut_starts[feature] : job.cut_starts[feature + 1]]
        first, last = cells_between(codes, column, job.start, job.stop)
        job.counts[feature] = last - first
        if len(values) == 0:
            continue
        for position in range(first, last):
            bin_number = code_at(codes.data[column.offset :], column.width, position) - column.has_missing
            lowest = job.minima[feature] if bin_number == 0 else np.float32(np.nan)
            values[written] = cuts[bin_number - 1] if bin_number > 0 else lowest
            if job.categorical[feature] and 0 <= bin_number < len(cuts):
                values[written] = cuts[bin_number] - 1
            if len(rows):
                rows[written] = row_at(codes, column, position) - job.start
            written += 1


@dataclass(frozen=True, eq=False)
class BinnedTable:
    """The cuts of every feature, and the code of every cell."""

    cuts: Cuts
    codes: Codes
    absent: F32 | None  # as in `SparseTable`, if the table was one
    space: Space = MEMORY
    communicator: Communicator = ALONE  # every process has the same columns, apart from offsets and counts
    derived: dict[Any, Any] = field(default_factory=dict)  # other arrangements of the codes, kept by backends

    @property
    def device(self) -> Any:
        """The GPU that made the codes, if one did."""
        return None

    @property
    def columns(self) -> Any:
        return self.codes.columns

    @property
    def n_rows(self) -> int:
        return self.codes.n_rows

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def max_bin(self) -> int:
        return self.cuts.max_bin

    def count_present(self) -> int:
        """The number of stored cells that are not missing."""
        columns = self.codes.columns
        present = int(columns["count"][columns["has_missing"] == 0].sum())
        with_missing = columns[columns["has_missing"] == 1]
        for offset, count, width in with_missing[["offset", "count", "width"]].tolist():
            codes = self.codes.data[offset : offset + count * width].view(f"u{width}")
            present += int(np.count_nonzero(codes))
        return present

    def decode(self, start: int, stop: int) -> Table:
        """These rows, with each bin's lowest value, which any split at a cut treats like the original."""
        counts = np.empty(self.n_columns, np.int64)
        cuts = self.cuts
        job = _Decoding(
            codes=self.codes,
            cut_starts=cuts.starts,
            cuts=cuts.values,
            minima=cuts.minima,
            categorical=cuts.categorical.view(np.uint8),
            start=start,
            stop=stop,
            counts=counts,
        )
        _decode(job)
        job.values = np.empty(counts.sum(), np.float32)
        if self.absent is None:
            _decode(job)
            return DenseTable(job.values.reshape(self.n_columns, stop - start).T)

        from scipy.sparse import csc_array

        job.rows = np.empty(len(job.values), np.int32)
        _decode(job)
        by_column = (job.values, job.rows, np.concatenate([[0], np.cumsum(counts)]))
        return from_scipy(csc_array(by_column, shape=(stop - start, self.n_columns)).tocsr(), self.absent)

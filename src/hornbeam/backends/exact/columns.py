"""Each column's values in ascending order."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.column_blocks import read_column_blocks
from hornbeam.data.table import Table
from hornbeam.runtime.spans import F32, I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool

ENTRY = np.dtype([("row", np.int32), ("value", np.float32)])
# A column lists neither its missing values nor, if it has none, its commonest value, the `usual` one.
SORTED_COLUMN = np.dtype(
    [
        ("start", np.int64),
        ("middle", np.int64),  # where the usual value would be
        ("stop", np.int64),
        ("usual", np.float32),
        ("has_missing", np.int32),
    ]
)


class SortedColumns(Struct):
    columns: Annotated[Any, SORTED_COLUMN]
    entries: Annotated[Any, ENTRY]


def _each_column(table: Table, thread_pool: ThreadPool) -> Iterator[tuple[NDArray[np.integer], F32]]:
    every_row = np.arange(table.n_rows, dtype=np.int32)
    for block in read_column_blocks(table, thread_pool):
        all_values, starts = block.values.reshape(-1), block.starts.tolist()
        for column in range(len(starts) - 1):
            cells = slice(starts[column], starts[column + 1])
            rows, values = block.rows[cells] if block.is_sparse else every_row, all_values[cells]
            if block.is_sparse and block.absent[column] == 0:
                filled = np.zeros(table.n_rows, np.float32)
                filled[rows] = values
                rows, values = every_row, filled
            yield rows, values


def _usual_value(values: F32) -> np.float32:
    distinct, counts = np.unique(values[:: len(values) // 1024 | 1], return_counts=True)
    return distinct[counts.argmax()]


def _in_order(rows: NDArray[np.integer], values: F32) -> I64:
    """Sorted `ENTRY`s, as int64. With its lower bits flipped, a negative float sorts like an integer too."""
    keys = (values + np.float32(0)).view(np.int32).astype(np.int64) << 32 | rows
    keys ^= keys >> 63 & 0x7FFFFFFF00000000
    keys.sort()
    return keys ^ (keys >> 63 & 0x7FFFFFFF00000000)


def sort_columns(table: Table, thread_pool: ThreadPool) -> SortedColumns:
    columns, entries, start = [], [], 0
    for rows, values in _each_column(table, thread_pool):
        listed = values == values
        has_missing = np.count_nonzero(listed) < table.n_rows
        usual = np.float32(np.nan) if has_missing else _usual_value(values)
        listed &= values != usual
        entries.append(_in_order(rows[listed], values[listed]))
        columns.append(
            (start, start + np.count_nonzero(values < usual), start + len(entries[-1]), usual, has_missing)
        )
        start += len(entries[-1])
    return SortedColumns(
        columns=np.array(columns, SORTED_COLUMN), entries=np.concatenate(entries).view(ENTRY)
    )

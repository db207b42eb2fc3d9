"""Each column's values in ascending order."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.column_blocks import ColumnBlock, read_column_blocks
from hornbeam.data.table import Table, lengths_of, ragged_positions, starts_of
from hornbeam.model.forest import owners_of
from hornbeam.runtime.spans import F32, I32, I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool

_SHORT_COLUMN = 256  # stored cells: under half of the sample that `_usual_value` takes of a long table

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


def _column_of(block: ColumnBlock, column: int, every_row: I32) -> tuple[I32, F32]:
    cells = slice(*block.starts[column : column + 2].tolist())
    values = block.values.reshape(-1)[cells]
    if not block.is_sparse:
        return every_row, values
    if block.absent[column] != 0:
        return block.rows[cells], values
    filled = np.zeros(block.n_rows, np.float32)
    filled[block.rows[cells]] = values
    return every_row, filled


def _usual_value(values: F32) -> np.float32:
    distinct, counts = np.unique(values[:: len(values) // 1024 | 1], return_counts=True)
    return distinct[counts.argmax()]


def _ordered_keys(keys: I64) -> I64:
    """With its lower bits flipped, a negative float sorts like an integer too. This is its own inverse."""
    return keys ^ (keys >> 63 & 0x7FFFFFFF00000000)


def _entries(rows: I32, values: F32) -> I64:
    """`ENTRY`s, as int64."""
    return (values + np.float32(0)).view(np.int32).astype(np.int64) << 32 | rows


def _sort_column(rows: I32, values: F32, n_rows: int) -> tuple[I64, tuple[Any, ...]]:
    """The entries, and a `SORTED_COLUMN` that counts from the first of them."""
    listed = values == values
    has_missing = np.count_nonzero(listed) < n_rows
    usual = np.float32(np.nan) if has_missing else _usual_value(values)
    listed &= values != usual
    keys = _ordered_keys(_entries(rows[listed], values[listed]))
    keys.sort()
    return _ordered_keys(keys), (0, np.count_nonzero(values < usual), len(keys), usual, has_missing)


def _sort_short_columns(block: ColumnBlock, columns: NDArray[Any]) -> tuple[NDArray[np.bool_], I64]:
    """`_sort_column` for all of a sparse block's short columns at once, whose usual value is the absent one.

    It fills in their records in `columns`, and returns which columns they are and their entries.
    """
    lengths = lengths_of(block.starts)
    is_short = lengths <= min(_SHORT_COLUMN, (block.n_rows - 1) // 2)
    lengths *= is_short
    owners, cells = owners_of(starts_of(lengths)), ragged_positions(block.starts[:-1], lengths)
    values, usual = block.values[cells], block.absent[owners]
    is_short[owners[np.isnan(values) & (usual == 0)]] = False  # such a column must list its zeros
    listed = is_short[owners] & (values == values) & (values != usual)
    columns["middle"] = np.bincount(owners[listed & (values < usual)], minlength=len(columns))
    columns["stop"] = np.bincount(owners[listed], minlength=len(columns))
    columns["usual"], columns["has_missing"] = block.absent, np.isnan(block.absent)
    entries = _entries(block.rows[cells[listed]], values[listed])
    by_column_and_value = (owners[listed] << 32) + (_ordered_keys(entries) >> 32)
    return is_short, entries[np.argsort(by_column_and_value, kind="stable")]


def _sort_dense_columns(block: ColumnBlock, columns: NDArray[Any]) -> I64:
    """`_sort_column` for all of a dense block at once, if its columns are too short to be sampled."""
    positions = np.arange(block.n_rows, dtype=np.int32)
    entries = _ordered_keys(np.sort(_ordered_keys(_entries(positions, block.values))))
    values = entries.view(ENTRY)["value"]
    run_starts = np.zeros(values.shape, np.int32)
    run_starts[:, 1:] = (values[:, 1:] != values[:, :-1]) * positions[1:]
    end_of_longest = (positions - np.maximum.accumulate(run_starts, axis=1)).argmax(axis=1, keepdims=True)
    columns["has_missing"] = has_missing = np.isnan(values).any(axis=1)
    usual = np.where(has_missing[:, None], np.float32(np.nan), np.take_along_axis(values, end_of_longest, 1))
    listed = (values == values) & (values != usual)
    columns["usual"], columns["stop"] = usual[:, 0], listed.sum(axis=1)
    columns["middle"] = (values < usual).sum(axis=1)
    return entries[listed]


def sort_columns(table: Table, thread_pool: ThreadPool) -> SortedColumns:
    columns, every_row = np.zeros(table.n_columns, SORTED_COLUMN), np.arange(table.n_rows, dtype=np.int32)
    is_short, short_entries, parts = np.zeros(len(columns), np.bool_), [np.empty(0, np.int64)], {}
    for block in read_column_blocks(table, thread_pool):
        span = slice(block.first, block.first + len(block.starts) - 1)
        if block.is_sparse:
            is_short[span], entries = _sort_short_columns(block, columns[span])
            short_entries.append(entries)
        elif block.n_rows <= 4 * _SHORT_COLUMN:
            is_short[span] = True
            short_entries.append(_sort_dense_columns(block, columns[span]))
        for own in np.flatnonzero(~is_short[span]).tolist():
            column = block.first + own
            parts[column], columns[column] = _sort_column(*_column_of(block, own, every_row), table.n_rows)
    starts = starts_of(columns["stop"])
    entries = np.empty(starts[-1], np.int64)
    entries[is_short.repeat(columns["stop"])] = np.concatenate(short_entries)
    for column, part in parts.items():
        entries[starts[column] : starts[column + 1]] = part
    for name in ("start", "middle", "stop"):
        columns[name] += starts[:-1]
    return SortedColumns(columns=columns, entries=entries.view(ENTRY))

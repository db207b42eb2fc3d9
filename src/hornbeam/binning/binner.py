"""Binning a table: for each block of columns, find the cuts and encode the values while they are cached."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.balance import Division, balance
from hornbeam.binning.binned import CODE_ALIGNMENT, COLUMN, DATA_PADDING, BinnedTable, Codes
from hornbeam.binning.column_blocks import ColumnBlock, read_column_blocks
from hornbeam.binning.cuts import Cuts, closing_cuts
from hornbeam.binning.encode import SCRATCH_LENGTH, Encoding, encode
from hornbeam.binning.quantiles import Findings, QuantileFinder
from hornbeam.data.meta_info import whole_scale, whole_weights
from hornbeam.data.space import MEMORY, Space
from hornbeam.data.table import DenseTable, Table, lengths_of, ragged_positions, starts_of
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.spans import F32, I64, lazy_zeros
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.threads import ThreadPool

_FULL_COLUMN_SHARE = 0.15  # a sparse column with more of its cells stored gets a code for every row
_MOST_IDLE_CODES = 1 << 16


def _padded(sizes: Any) -> Any:
    """Byte counts rounded up so that the next column's codes are aligned."""
    return -(-sizes // CODE_ALIGNMENT) * CODE_ALIGNMENT


def describe_columns(columns: NDArray[Any], n_bins: I64, has_missing: NDArray[np.int32], n_rows: int) -> None:
    """Fill in `COLUMN` records for dense columns, which have a code for every row."""
    n_codes = n_bins + has_missing
    columns["n_codes"], columns["has_missing"] = n_codes, has_missing
    columns["width"] = np.where(n_codes <= 1 << 8, 1, np.where(n_codes <= 1 << 16, 2, 4))
    columns["count"], columns["row_start"] = n_rows, -1


def place_columns(columns: NDArray[Any], start: int) -> int:
    """Set the columns' offsets so that their codes follow each other from `start`, and return the end."""
    offsets = start + starts_of(_padded(columns["count"] * columns["width"]))
    columns["offset"] = offsets[:-1]
    return offsets[-1]


class _CodeWriter:
    """Encodes one block of columns after another into a single buffer."""

    def __init__(
        self,
        table: Table,
        expected_widths: I64,
        thread_pool: ThreadPool,
        space: Space,
        communicator: Communicator,
    ) -> None:
        self._table, self._thread_pool = table, thread_pool
        self._space, self._communicator = space, communicator
        self._columns = np.zeros(table.n_columns, COLUMN)
        size = _padded(expected_widths * table.n_rows).sum() if isinstance(table, DenseTable) else 0
        self._data = space.zeros(size + DATA_PADDING, np.uint8)
        self._used = 0
        self._rows = EMPTY
        self._scratch = lazy_zeros(thread_pool.size * SCRATCH_LENGTH, np.int32)

    def _lay_out(
        self, block: ColumnBlock, lengths: I64, n_bins: I64, has_missing: NDArray[np.int32]
    ) -> NDArray[Any]:
        columns = self._columns[block.first : block.first + len(n_bins)]
        describe_columns(columns, n_bins, has_missing, block.n_rows)
        if block.is_sparse:
            n_rows, own_lengths = self._communicator.count_rows(block.n_rows), np.diff(block.starts)
            is_full = (lengths > _FULL_COLUMN_SHARE * n_rows) & np.isnan(block.absent)
            is_sparse = ~is_full & (lengths < n_rows)
            columns["count"][is_sparse] = own_lengths[is_sparse]
            if self._space.is_disk:  # the full columns' rows would take memory to drop, and are never read
                columns["row_start"][is_sparse], self._rows = block.starts[:-1][is_sparse], block.rows
            else:
                columns["row_start"][is_sparse] = starts_of(own_lengths[is_sparse])[:-1]
                self._rows = block.rows[np.repeat(is_sparse, own_lengths)]
        end = place_columns(columns, self._used)
        if end + DATA_PADDING > len(self._data):
            still_to_come = (len(self._columns) - block.first - len(columns)) * _padded(block.n_rows)
            larger = self._space.zeros(end + 2 * still_to_come + DATA_PADDING, np.uint8)
            larger[: self._used] = self._data[: self._used]
            self._data = larger
        self._used = end
        return columns

    def write(
        self,
        block: ColumnBlock,
        lengths: I64,
        division: Division,
        cuts: Cuts,
        n_bins: I64,
        findings: Findings,
    ) -> None:
        """`cuts` covers only this block's columns, and `lengths` counts the cells of all processes."""
        columns = self._lay_out(block, lengths, n_bins, findings.columns["has_missing"])
        job = Encoding(
            block=block,
            pieces=division.pieces,
            task_starts=division.task_starts,
            columns=columns,
            categorical=cuts.categorical.view(np.uint8),
            cut_starts=cuts.starts,
            cuts=cuts.values,
            data=self._data,
            scratch=self._scratch,
            zero=np.zeros(1, np.float32),
        )
        self._thread_pool.run(encode, job, division.n_tasks)

    def finish(self, cuts: Cuts) -> BinnedTable:
        table = self._table
        codes = Codes(n_rows=table.n_rows, columns=self._columns, data=self._data, rows=self._rows)
        absent = None if isinstance(table, DenseTable) else table.absent
        return BinnedTable(cuts, codes, absent, self._space, self._communicator)


def codes_with_bins(block: ColumnBlock, communicator: Communicator, column: int, n_codes: int) -> I64:
    """The category codes that get a bin: all, or only those that occur if they are few among very many."""
    if n_codes > _MOST_IDLE_CODES:
        values = block.values.reshape(-1)[block.starts[column] : block.starts[column + 1]]
        occurs = np.zeros(n_codes, np.bool_)
        occurs[values[values == values].astype(np.int32)] = True
        occurs[0] |= len(values) < block.n_rows and block.absent[column] == 0
        occurs = communicator.union(occurs)
        if 2 * np.count_nonzero(occurs) < n_codes:
            return np.flatnonzero(occurs)
    return np.arange(n_codes)


def complete_cuts(
    findings: Findings,
    categorical: NDArray[np.bool_],
    max_bin: int,
    codes_of: Callable[[int, int], I64],
) -> Cuts:
    """Add each numeric column's closing cut to those found, and make the categorical columns' cuts."""
    found, columns = findings.columns, categorical.nonzero()[0]
    codes = [codes_of(each, int(max(found["maximum"][each], 0)) + 1) for each in columns.tolist()]
    n_bins = found["n_cuts"].astype(np.int64) + 1
    if codes:
        n_bins[columns] = [len(each) for each in codes]
    starts = starts_of(n_bins)
    values = np.empty(starts[-1], np.float32)
    values[ragged_positions(starts[:-1], found["n_cuts"])] = findings.inner_cuts
    values[starts[1:] - 1] = closing_cuts(found["maximum"])
    if codes:
        values[ragged_positions(starts[columns], n_bins[columns])] = np.concatenate(codes) + 1
    return Cuts(starts, values, np.where(categorical, np.float32(0), found["minimum"]), categorical, max_bin)


def bin_table(
    table: Table,
    categorical: NDArray[np.bool_],
    weights: F32 | None,
    max_bin: int,
    thread_pool: ThreadPool,
    space: Space = MEMORY,
    communicator: Communicator = ALONE,
) -> BinnedTable:
    """Find each column's cuts and bin it. Categorical columns must hold valid codes."""
    categorical = np.ascontiguousarray(categorical, np.bool_)
    whole = None if weights is None else whole_weights(weights, whole_scale(weights, communicator), space)
    finder = QuantileFinder(table.n_rows, whole, max_bin, thread_pool, communicator)
    writer = _CodeWriter(
        table, np.where(categorical | (max_bin > 256), 2, 1), thread_pool, space, communicator
    )
    parts = []
    for block in read_column_blocks(table, thread_pool, space, communicator):
        own_lengths = lengths_of(block.starts)
        lengths, division = communicator.sum(own_lengths), balance(own_lengths, thread_pool.size)
        is_categorical = categorical[block.first : block.first + len(block.starts) - 1]
        findings = finder.find(block, lengths, division, ~is_categorical)
        parts.append(
            complete_cuts(findings, is_categorical, max_bin, partial(codes_with_bins, block, communicator))
        )
        writer.write(block, lengths, division, parts[-1], parts[-1].bin_counts, findings)
    if len(parts) == 1:
        return writer.finish(parts[0])
    starts = starts_of(np.concatenate([each.bin_counts for each in parts]))
    values = np.concatenate([each.values for each in parts])
    minima = np.concatenate([each.minima for each in parts])
    return writer.finish(Cuts(starts, values, minima, categorical, max_bin))


def bins_like(cuts: Cuts, findings: Findings) -> I64:
    """Each column's bin count under another table's cuts: one more if its values go beyond them."""
    found, closing = findings.columns, cuts.values[cuts.starts[1:] - 1]
    goes_beyond = (found["maximum"] >= closing) & np.isfinite(closing)
    goes_beyond |= cuts.categorical & ((found["minimum"] < 0) | (closing > cuts.bin_counts))
    return cuts.bin_counts + goes_beyond


def bin_like(
    table: Table,
    cuts: Cuts,
    thread_pool: ThreadPool,
    space: Space = MEMORY,
    communicator: Communicator = ALONE,
) -> BinnedTable:
    """Bin a table by another's cuts."""
    # This finds only each column's range, and whether it has missing values.
    finder = QuantileFinder(table.n_rows, None, min(cuts.max_bin, 256), thread_pool, communicator)
    writer = _CodeWriter(table, np.where(cuts.bin_counts > 255, 2, 1), thread_pool, space, communicator)
    for block in read_column_blocks(table, thread_pool, space, communicator):
        first, last = block.first, block.first + len(block.starts) - 1
        own = Cuts(
            cuts.starts[first : last + 1],
            cuts.values,
            cuts.minima[first:last],
            cuts.categorical[first:last],
            cuts.max_bin,
        )
        lengths = communicator.sum(lengths_of(block.starts))
        division = balance(lengths_of(block.starts), thread_pool.size)
        findings = finder.find(block, lengths, division, np.zeros(last - first, np.bool_))
        writer.write(block, lengths, division, own, bins_like(own, findings), findings)
    return writer.finish(cuts)

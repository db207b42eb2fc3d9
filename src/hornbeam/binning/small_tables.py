"""Binning small tables with jobs that are kept, since describing a job takes longer than running it.

Streams of batches, folds and searches bin many tables of one shape.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.balance import COLUMN_OVERHEAD_CELLS, MIN_PIECE_CELLS, balance
from hornbeam.binning.binned import COLUMN, DATA_PADDING, BinnedTable, Codes
from hornbeam.binning.binner import codes_with_bins, complete_cuts, describe_columns, place_columns
from hornbeam.binning.column_blocks import read_column_blocks
from hornbeam.binning.encode import SCRATCH_LENGTH, Encoding, encode
from hornbeam.binning.quantiles import QuantileFinder
from hornbeam.data.table import DenseTable, Table, lengths_of
from hornbeam.runtime.communicator import ALONE
from hornbeam.runtime.spans import F32, aligned_zeros
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.threads import ThreadPool

_MOST_BINS = 256  # the sketch for more is too large to keep
_MOST_KEPT = 4


class _SmallBinner:
    """Bins unweighted tables of one shape, one at a time, on the caller's thread."""

    def __init__(self, shape: tuple[int, ...], categorical: NDArray[np.bool_], max_bin: int) -> None:
        self._values, thread_pool = np.empty(shape, np.float32, "F"), ThreadPool(1)
        self._categorical, self._max_bin = categorical.copy(), max_bin
        (block,) = read_column_blocks(DenseTable(self._values), thread_pool)
        lengths = lengths_of(block.starts)
        division = balance(lengths, 1)
        self._finder = QuantileFinder(block.n_rows, None, max_bin, thread_pool, ALONE)
        self._search = self._finder.prepare(block, lengths, division, ~categorical)
        self._nothing_found = self._search.findings.tobytes()
        self._encoding = Encoding(
            block=block,
            pieces=division.pieces,
            task_starts=division.task_starts,
            columns=EMPTY,
            categorical=self._categorical.view(np.uint8),
            cut_starts=EMPTY,
            cuts=EMPTY,
            data=EMPTY,
            scratch=aligned_zeros(SCRATCH_LENGTH, np.int32),
            zero=np.zeros(1, np.float32),
        )
        self._layout: tuple[bytes, bytes, int] = b"", b"", 0  # its key, its columns and its size

    def bin(self, values: F32) -> BinnedTable:
        search, job = self._search, self._encoding
        self._values[...] = values
        search.findings.view(np.uint8).data[:] = self._nothing_found
        findings = self._finder.findings_of(search)
        cuts = complete_cuts(
            findings,
            self._categorical,
            self._max_bin,
            lambda *which: codes_with_bins(job.block, ALONE, *which),
        )
        has_missing = findings.columns["has_missing"]
        if (key := cuts.starts.tobytes() + has_missing.tobytes()) != self._layout[0]:
            columns = np.zeros(len(has_missing), COLUMN)
            describe_columns(columns, cuts.bin_counts, has_missing, len(values))
            size = place_columns(columns, 0)
            self._layout = key, columns.tobytes(), size + DATA_PADDING
        job.columns = columns = np.frombuffer(bytearray(self._layout[1]), COLUMN)
        job.data = data = aligned_zeros(self._layout[2], np.uint8)
        job.cut_starts, job.cuts = cuts.starts, cuts.values
        encode(job)
        return BinnedTable(cuts, Codes(n_rows=len(values), columns=columns, data=data), None)


# A call takes its binner out of here, which keeps it from other threads. The latest used comes last.
_idle: dict[Any, _SmallBinner] = {}


def bin_if_small(table: Table, categorical: NDArray[np.bool_], max_bin: int) -> BinnedTable | None:
    """What `bin_table` gives without weights, or None unless the table is dense and one task's work."""
    if not isinstance(table, DenseTable) or not table.values.size or max_bin > _MOST_BINS:
        return None
    if (table.n_rows + COLUMN_OVERHEAD_CELLS) * table.n_columns > MIN_PIECE_CELLS:
        return None
    key = table.values.shape, categorical.tobytes(), max_bin
    binner = _idle.pop(key, None) or _SmallBinner(table.values.shape, categorical, max_bin)
    binned = binner.bin(table.values)
    _idle[key] = binner
    for oldest in list(_idle.copy())[:-_MOST_KEPT]:
        _idle.pop(oldest, None)
    return binned

"""Binning one small table again and again under new weights, as `approx` does, without setting up anew."""

from dataclasses import replace

import numpy as np

from hornbeam.binning.balance import balance
from hornbeam.binning.binned import BinnedTable
from hornbeam.binning.column_blocks import read_column_blocks
from hornbeam.binning.cuts import Cuts
from hornbeam.binning.encode import SCRATCH_LENGTH, Encoding, encode
from hornbeam.binning.quantiles import QuantileFinder
from hornbeam.data.meta_info import whole_scale, whole_weights
from hornbeam.data.table import DenseTable, lengths_of, starts_of
from hornbeam.runtime.communicator import ALONE
from hornbeam.runtime.spans import F32, I64
from hornbeam.runtime.threads import ThreadPool


class Rebinner:
    """Rewrites `binned` in place. Its features have spare bins at the top, so that its shape never changes.

    A spare bin is empty and repeats the closing cut. The table must be small enough to be read as one block.
    `least_bins` is what the features of an earlier rebinner had.
    """

    def __init__(
        self, table: DenseTable, first: BinnedTable, least_bins: I64 | int, thread_pool: ThreadPool
    ) -> None:
        cuts, columns, counts = first.cuts, first.columns.copy(), first.cuts.bin_counts
        most = min(cuts.max_bin, table.n_rows)
        wanted = np.maximum(np.where(~cuts.categorical & (2 * counts > most), most, counts), least_bins)
        room = (1 << 8 * columns["width"].astype(np.int64)) - columns["has_missing"]
        self.bin_counts = np.minimum(wanted, room)
        columns["n_codes"] += self.bin_counts - counts
        starts = starts_of(self.bin_counts)
        features = np.arange(len(counts)).repeat(self.bin_counts)
        self._ranks = np.arange(starts[-1]) - starts[features]
        values = cuts.values[cuts.starts[features] + np.minimum(self._ranks, counts[features] - 1)]
        padded = replace(cuts, starts=starts, values=values)
        self.binned = BinnedTable(padded, first.codes.replaced(columns=columns), None)
        # Weights change neither a categorical feature's cuts nor a closing cut.
        self._fixed = np.where(cuts.categorical[features], values, values[starts[1:] - 1][features])
        self._fixed_counts = np.where(cuts.categorical, counts, 1)

        (block,) = read_column_blocks(table, thread_pool)
        lengths, self._thread_pool = lengths_of(block.starts), thread_pool
        self._division = division = balance(lengths, thread_pool.size)
        self._weights = np.empty(table.n_rows, np.int64)
        self._finder = QuantileFinder(table.n_rows, self._weights, cuts.max_bin, thread_pool, ALONE)
        self._search = self._finder.prepare(block, lengths, division, ~cuts.categorical)
        self._sources = self._search.cut_starts[features] + self._ranks
        self._encoding = Encoding(
            block=block,
            pieces=division.pieces,
            task_starts=division.task_starts,
            columns=columns.copy(),
            categorical=cuts.categorical.view(np.uint8),
            cut_starts=starts,
            cuts=values,
            data=first.codes.data,
            scratch=np.zeros(thread_pool.size * SCRATCH_LENGTH, np.int32),
            zero=np.zeros(1, np.float32),
        )

    def rebin(self, weights: F32) -> Cuts | None:
        """The cuts without the spare bins. If they do not fit, None, and `binned` stays as it was."""
        search, cuts, columns = self._search, self.binned.cuts, self._encoding.columns
        self._weights[:] = whole_weights(weights, whole_scale(weights, ALONE))
        self._finder.run(search)
        counts = search.findings["n_cuts"] + self._fixed_counts
        if (counts > self.bin_counts).any():
            return None
        self.binned.derived.clear()
        is_found = self._ranks < search.findings["n_cuts"].repeat(self.bin_counts)
        cuts.values[:] = self._fixed
        cuts.values[is_found] = search.cuts[self._sources[is_found]]
        columns["n_codes"] = counts + columns["has_missing"]
        self._thread_pool.run(encode, self._encoding, self._division.n_tasks)
        values = cuts.values[self._ranks < counts.repeat(self.bin_counts)]
        return Cuts(starts_of(counts), values, cuts.minima, cuts.categorical, cuts.max_bin)

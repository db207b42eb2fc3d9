"""Binning one small table again and again under new weights, as `approx` does, without setting up anew."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from hornbeam.binning.balance import balance
from hornbeam.binning.binned import COLUMN, BinnedTable
from hornbeam.binning.column_blocks import read_column_blocks
from hornbeam.binning.cuts import Cuts
from hornbeam.binning.encode import SCRATCH_LENGTH, Encoding, encode
from hornbeam.binning.quantiles import usable_bins
from hornbeam.binning.sketch import (
    ROOT,
    Sketches,
    begin_sketch,
    bins_for_values,
    count_sorted,
    key_of,
    make_sketches,
    refine_or_cut,
)
from hornbeam.data.meta_info import whole_scale, whole_weights
from hornbeam.data.table import DenseTable, lengths_of, starts_of
from hornbeam.runtime.communicator import ALONE
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, I32, I64, U8, U32, copy, lazy_empty, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool


class _Cutting(Struct):
    table: F32  # columns by rows
    order: I32  # the same shape: each column's rows, by ascending value
    weights: I64
    max_bin: int
    n_tasks: int
    sketches: Sketches  # these three are for each worker
    keys: U32  # and then their buckets
    key_weights: I64
    n_found: I64
    found: F32  # columns by `max_bin`
    categorical: U8  # weights change neither such a feature's cuts nor a closing cut
    padded_starts: I64
    padded: F32
    starts: I64  # these two are without the spare bins
    values: F32
    columns: Annotated[Any, COLUMN]  # to encode by
    fits: bool = False


@inline
def _find_column_cuts(job: _Cutting, feature: int, worker: int) -> int:
    n_rows, row_weights, count = len(job.weights), job.weights, 0
    values, order = part(job.table, feature, n_rows), part(job.order, feature, n_rows)
    keys, buckets = part(job.keys, 2 * worker, n_rows), part(job.keys, 2 * worker + 1, n_rows)
    weights, n_bins = (
        part(job.key_weights, worker, n_rows),
        bins_for_values(job.max_bin, job.columns[feature].has_missing),
    )
    for i in range(n_rows):
        key, weight = key_of(values[order[i]]), row_weights[order[i]]
        keys[count], weights[count], buckets[count] = key, weight, ROOT
        count += (key > 0) & (weight > 0)
    begin_sketch(job.sketches, worker, n_rows, job.max_bin)
    while True:
        count_sorted(job.sketches, worker, keys[:count], weights, buckets)
        n_cuts = refine_or_cut(
            job.sketches, worker, job.max_bin, n_bins, part(job.found, feature, job.max_bin)
        )
        if n_cuts >= 0:
            return n_cuts


@task
def _find_cuts(job: _Cutting, index: int, worker: int) -> None:
    for feature in range(index, len(job.columns), job.n_tasks):
        if not job.categorical[feature]:
            job.n_found[feature] = _find_column_cuts(job, feature, worker)


@task
def _write_cuts(job: _Cutting, index: int, worker: int) -> None:
    """Copy the cuts that were found, with and without spare bins, unless a feature has too few bins."""
    job.fits = False
    for feature in range(len(job.columns)):
        if job.n_found[feature] >= job.padded_starts[feature + 1] - job.padded_starts[feature]:
            return
    for feature in range(len(job.columns)):
        padded, column = (
            job.padded[job.padded_starts[feature] : job.padded_starts[feature + 1]],
            job.columns[feature],
        )
        if not job.categorical[feature]:
            found = part(job.found, feature, job.max_bin)[: job.n_found[feature]]
            copy(found, padded)
            for spare in range(len(found), len(padded)):
                padded[spare] = padded[len(padded) - 1]
            column.n_codes = len(found) + 1 + column.has_missing
        n_bins = column.n_codes - column.has_missing
        copy(padded[:n_bins], job.values[job.starts[feature] :])
        job.starts[feature + 1] = job.starts[feature] + n_bins
    job.fits = True


class Rebinner:
    """Rewrites `binned` in place. Its features have spare bins at the top, so that its shape never changes.

    A spare bin is empty and repeats the closing cut. The table must be small enough to be read as one block.
    Its columns are sorted once, which spares the sketch its empty buckets and gives the same cuts.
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
        ranks = np.arange(starts[-1]) - starts[features]
        values = cuts.values[cuts.starts[features] + np.minimum(ranks, counts[features] - 1)]
        padded = replace(cuts, starts=starts, values=values)
        self.binned = BinnedTable(padded, first.codes.replaced(columns=columns), None)

        (block,) = read_column_blocks(table, thread_pool)
        lengths, self._thread_pool = lengths_of(block.starts), thread_pool
        self._division = division = balance(lengths, thread_pool.size)
        max_bin, by_column = usable_bins(cuts.max_bin, table.n_rows), block.values.reshape(-1, table.n_rows)
        self._cutting = _Cutting(
            table=by_column,
            order=by_column.argsort(axis=1).astype(np.int32),
            weights=EMPTY,
            max_bin=max_bin,
            n_tasks=min(division.n_tasks, len(counts)),
            sketches=make_sketches(thread_pool.size, max_bin).replaced(are_sorted=True),
            keys=lazy_empty(2 * thread_pool.size * table.n_rows, np.uint32),
            key_weights=lazy_empty(thread_pool.size * table.n_rows, np.int64),
            n_found=np.zeros(len(counts), np.int64),
            found=lazy_empty(len(counts) * max_bin, np.float32),
            categorical=cuts.categorical.view(np.uint8),
            padded_starts=starts,
            padded=values,
            starts=np.zeros_like(starts),
            values=np.empty_like(values),
            columns=first.columns.copy(),
        )
        self._encoding = Encoding(
            block=block,
            pieces=division.pieces,
            task_starts=division.task_starts,
            columns=self._cutting.columns,
            categorical=cuts.categorical.view(np.uint8),
            cut_starts=starts,
            cuts=values,
            data=first.codes.data,
            scratch=np.zeros(thread_pool.size * SCRATCH_LENGTH, np.int32),
            zero=np.zeros(1, np.float32),
        )

    def rebin(self, weights: F32) -> Cuts | None:
        """The cuts without the spare bins. If they do not fit, None, and `binned` stays as it was."""
        job, cuts = self._cutting, self.binned.cuts
        job.weights = whole_weights(weights, whole_scale(weights, ALONE))
        self._thread_pool.run(_find_cuts, job, job.n_tasks)
        _write_cuts(job)
        if not job.fits:
            return None
        self.binned.derived.clear()
        self._thread_pool.run(encode, self._encoding, self._division.n_tasks)
        starts = job.starts.copy()
        return Cuts(starts, job.values[: starts[-1]].copy(), cuts.minima, cuts.categorical, cuts.max_bin)

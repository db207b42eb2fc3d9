"""The back end for rows that cannot be summed at once: pages on disk, or the partitions of a cluster.

A batch's histograms are summed page by page, so that each page is read once however many nodes there are.
On a cluster an allreduce then adds the workers' sums, so each searches the same totals and takes the same
splits.
"""

import itertools
import time
from typing import Any

import numpy as np

from hornbeam.backends.base import SteppingBackend, Training, TreeRequest, not_finite
from hornbeam.backends.cpu import driver
from hornbeam.backends.cpu.backend import CpuBackend
from hornbeam.backends.cpu.driver import (
    Driver,
    choose_scale,
    count_rows,
    gather_stats,
    request_children,
    split_batch,
    start_root,
)
from hornbeam.backends.cpu.histograms import finish_block, list_chunks
from hornbeam.binning.binned import BinnedTable
from hornbeam.data.space import read_ahead
from hornbeam.model.tree import Tree
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import I64, clear
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import run_parallel
from hornbeam.runtime.vectors import maximum, minimum
from hornbeam.tree.features import choose_for_search
from hornbeam.tree.fixed_point import STATS_WORDS, merge_stats, rows_in_stats
from hornbeam.tree.grower import POOL_BYTES
from hornbeam.tree.scoring import node_cover
from hornbeam.tree.state import histogram_of

PAGE_BYTES = 32 << 20  # of tiles and gradients


class _Step(Struct):
    driver: Driver
    is_distributed: bool
    n_sampled: int = 0
    stop_shard: int = 0  # of the page that starts at `Accumulator.first_shard`


@task
def _gather_stats(step: _Step, index: int, worker: int) -> None:
    routing = step.driver.routing
    gather_stats(step.driver)
    step.n_sampled = count_rows(routing, 0, 0, len(routing.shard_starts) - 1)


@task
def _choose_scale(step: _Step, index: int, worker: int) -> None:
    choose_scale(step.driver)


@task
def _start_root(step: _Step, index: int, worker: int) -> None:
    start_root(step.driver, step.n_sampled)


@task
def _clear(step: _Step, request: int, worker: int) -> None:
    state = step.driver.state
    for output in range(state.n_outputs):
        clear(histogram_of(state, state.requests[request].built, output))


@task
def _add_page(step: _Step, index: int, worker: int) -> None:
    job = step.driver
    for request in range(job.state.n_requests):
        node, first_shard = job.state.requests[request].built, job.accumulator.first_shard
        job.builder.request_rows[request] = count_rows(job.routing, node, first_shard, step.stop_shard)
    run_parallel(job.work_queue, job.build_address, job.builder, list_chunks(job.builder))


@task
def _split(step: _Step, index: int, worker: int) -> None:
    state = step.driver.state
    split_batch(step.driver)
    # Counting all workers' rows would take an allreduce of its own, so they are estimated from the Hessians.
    # That decides which child is built and which histogram is evicted, and neither changes the tree.
    if step.is_distributed:
        for position in range(state.n_batch):
            parent = state.nodes[state.batch[position]]
            left, right = abs(node_cover(state, parent.left)), abs(node_cover(state, parent.left + 1))
            fraction = minimum(left / maximum(left + right, 1e-300), 1.0)
            state.nodes[parent.left].n_rows = int(parent.n_rows * fraction)
            state.nodes[parent.left + 1].n_rows = parent.n_rows - state.nodes[parent.left].n_rows
    request_children(step.driver)


class _StatsPair(Struct):
    source: I64
    target: I64


@task
def _merge_stats(job: _StatsPair, index: int, worker: int) -> None:
    merge_stats(job.source, job.target)


def _add_stats(first: tuple[I64, int], second: tuple[I64, int]) -> tuple[I64, int]:
    """Combine two workers' gradient statistics and counts of sampled rows."""
    job = _StatsPair(source=first[0].copy(), target=second[0].copy())
    _merge_stats(job)
    return job.target, first[1] + second[1]


class PagedBackend(SteppingBackend, CpuBackend):
    """The CPU back end's data and steps, under the loop in Python."""

    # Every batch costs a pass over the pages or an allreduce. Workers must agree on its size.
    _batch_bytes = POOL_BYTES // 4
    _has_whole_nodes = False
    _resize = CpuBackend._resize

    def __init__(self, training: Training, binned: BinnedTable) -> None:
        super().__init__(training, binned)
        self._communicator = binned.communicator
        self._driver.builder.is_adding = True
        if (numbers := binned.communicator.row_numbers) is not None:
            self._driver.sampling.sample.numbers, self._driver.stats_rows = numbers, rows_in_stats(numbers)
        self._step = _Step(driver=self._driver, is_distributed=bool(binned.communicator))
        self._pages = self._cut_pages(binned.space.is_disk)
        tiles = self._accumulator.tiles.plan.tiles
        # Rows add only to these cells. Those of a bundle's members are worked out afterwards.
        self._summed = [
            slice(2 * first, 2 * (first + count))
            for first, count in tiles[["first_cell", "n_cells"]].tolist()
        ]

    def _cut_pages(self, is_on_disk: bool) -> list[tuple[int, int]]:
        """Each page's first shard, and the one after its last."""
        tiles, n_shards = self._accumulator.tiles, len(self._routing.shard_starts) - 1
        arrays: list[Any] = [tiles.slot_bytes, tiles.row_starts, tiles.listed_cells]
        size = sum(each.nbytes for each in arrays if each is not None)
        size += 8 * self._grower.state.n_outputs * self._routing.codes.n_rows
        count = min(size // PAGE_BYTES + 1, n_shards) if is_on_disk else 1
        return list(itertools.pairwise((np.arange(count + 1) * n_shards // count).tolist()))

    def _start_tree(self, request: TreeRequest) -> None:
        self._started = time.perf_counter()
        job, step, communicator, n_outputs = (
            self._driver,
            self._step,
            self._communicator,
            self._driver.state.n_outputs,
        )
        self._configure(request)
        self._thread_pool.lead(_gather_stats, step)
        stats = job.stats[: n_outputs * STATS_WORDS]
        stats[:], step.n_sampled = communicator.reduce((stats.copy(), step.n_sampled), _add_stats)
        self._thread_pool.lead(_choose_scale, step)
        if job.phase == driver.NOT_FINITE:
            raise not_finite()
        if job.noise_address:
            stats[: 2 * n_outputs] = communicator.sum(stats[: 2 * n_outputs].copy())
        _start_root(step)

    def _find_splits(self) -> None:
        job, thread_pool, n_requests = self._driver, self._thread_pool, self._grower.state.n_requests
        if job.search_features_address:
            thread_pool.run(choose_for_search, job.choice, 2 * n_requests)
        thread_pool.run(_clear, self._step, n_requests)
        self._pages.reverse()  # the pages read last are the likeliest to be still in memory
        for page, following in itertools.zip_longest(self._pages, self._pages[1:]):
            if following:
                self._read_ahead(*following)
            self._accumulator.first_shard, self._step.stop_shard = page
            thread_pool.lead(_add_page, self._step)
        if self._communicator:
            self._allreduce()
        thread_pool.run(finish_block, job.builder, n_requests * len(self._summed))

    def _apply_splits(self) -> None:
        self._thread_pool.lead(_split, self._step)

    def _finish_tree(self, tree: Tree, request: TreeRequest) -> Tree:
        self._add_tree([self._routing, *self._eval_sets])
        self._timer.in_trees += time.perf_counter() - self._started
        return tree

    def _read_ahead(self, first_shard: int, stop_shard: int) -> None:
        tiles, (start, stop) = self._accumulator.tiles, self._routing.shard_starts[[first_shard, stop_shard]]
        for first, stride in tiles.plan.tiles[["start", "stride"]].tolist():
            if stride:
                read_ahead(tiles.slot_bytes[first + start * stride : first + stop * stride])
            else:
                read_ahead(
                    tiles.listed_cells[tiles.row_starts[first + start] : tiles.row_starts[first + stop]]
                )

    def _allreduce(self) -> None:
        state = self._grower.state
        pool = state.pool.reshape(len(state.histogram_nodes), state.n_outputs, 2 * state.layout.n_cells)
        histograms = state.nodes["histogram"][state.requests["built"][: state.n_requests]]
        blocks = [pool[each, :, cells] for each in histograms.tolist() for cells in self._summed]
        blocks.append(self._driver.builder.root_sums)
        totals, start = self._communicator.sum(np.concatenate(blocks, axis=None)), 0
        for block in blocks:
            block[...] = totals[start : start + block.size].reshape(block.shape)
            start += block.size

"""Binned rows in several parts whose sums add: the pages of a table on disk, and the rows that peers hold.

A batch's histograms are summed page by page, so that each page is read once however many nodes there are.
Then the peers add theirs, and each searches the same totals and so takes the same splits.
"""

import itertools
from typing import Any

import numpy as np

from hornbeam.backends.cpu import driver
from hornbeam.backends.cpu.backend import CpuBackend
from hornbeam.backends.cpu.driver import (
    Driver,
    count_rows,
    divide_batch,
    plant_root,
    settle_units,
    survey_gradients,
)
from hornbeam.backends.cpu.histograms import finish_block, share_out
from hornbeam.backends.cpu.routing import add_tree
from hornbeam.binning.binned import BinnedTable
from hornbeam.data.space import read_ahead
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import I64, clear
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool, run_parallel
from hornbeam.runtime.vectors import maximum, minimum
from hornbeam.tree.export import export_tree
from hornbeam.tree.features import choose_for_search
from hornbeam.tree.fixed_point import SURVEY_WORDS, merge_survey, surveyed_rows
from hornbeam.tree.grower import POOL_BYTES
from hornbeam.tree.scoring import node_cover
from hornbeam.tree.state import histogram_of
from hornbeam.tree.steps import request_histograms

PAGE_BYTES = 32 << 20  # of tiles and gradients


class _Step(Struct):
    driver: Driver
    has_peers: bool
    n_sampled: int = 0
    stop_shard: int = 0  # of the page that starts at `Summing.first_shard`


@task
def _survey(step: _Step, index: int, worker: int) -> None:
    routing = step.driver.building.summing.routing
    survey_gradients(step.driver)
    step.n_sampled = count_rows(routing, 0, 0, len(routing.shard_starts) - 1)


@task
def _settle(step: _Step, index: int, worker: int) -> None:
    settle_units(step.driver)


@task
def _plant(step: _Step, index: int, worker: int) -> None:
    plant_root(step.driver, step.n_sampled)


@task
def _clear(step: _Step, request: int, worker: int) -> None:
    state = step.driver.building.summing.routing.state
    for output in range(state.n_outputs):
        clear(histogram_of(state, state.requests[request].built, output))


@task
def _add_page(step: _Step, index: int, worker: int) -> None:
    building, summing = step.driver.building, step.driver.building.summing
    for request in range(summing.routing.state.n_requests):
        node = summing.routing.state.requests[request].built
        building.request_rows[request] = count_rows(
            summing.routing, node, summing.first_shard, step.stop_shard
        )
    run_parallel(building.work_queue, step.driver.build_address, building, share_out(building))


@task
def _divide(step: _Step, index: int, worker: int) -> None:
    state = step.driver.building.summing.routing.state
    divide_batch(step.driver)
    # Counting the peers' rows would take an exchange of its own, so they are estimated from the Hessians.
    # That decides which child is built and which histogram is evicted, and neither changes the tree.
    for position in range(state.n_batch if step.has_peers else 0):
        parent = state.nodes[state.batch[position]]
        left, right = abs(node_cover(state, parent.left)), abs(node_cover(state, parent.left + 1))
        share = minimum(left / maximum(left + right, 1e-300), 1.0)
        state.nodes[parent.left].n_rows = int(parent.n_rows * share)
        state.nodes[parent.left + 1].n_rows = parent.n_rows - state.nodes[parent.left].n_rows
    request_histograms(state)


class _Surveys(Struct):
    source: I64
    target: I64


@task
def _merge_surveys(job: _Surveys, index: int, worker: int) -> None:
    merge_survey(job.source, job.target)


def _add_surveys(first: tuple[I64, int], second: tuple[I64, int]) -> tuple[I64, int]:
    """Each comes with its count of sampled rows."""
    job = _Surveys(source=first[0].copy(), target=second[0].copy())
    _merge_surveys(job)
    return job.target, first[1] + second[1]


class PagedBackend(CpuBackend):
    # Every batch costs a pass over the pages or an exchange. Peers must agree on it, whatever their threads.
    _batch_bytes = POOL_BYTES // 4
    _has_whole_nodes = False

    def __init__(self, binned: BinnedTable, *arguments: Any) -> None:
        super().__init__(binned, *arguments)
        self._communicator, self._is_on_disk = binned.communicator, binned.space.is_disk
        self._driver.building.is_adding = True
        if (numbers := binned.communicator.row_numbers) is not None:
            self._driver.sampling.sample.numbers, self._driver.surveyed = numbers, surveyed_rows(numbers)
        self._step = _Step(driver=self._driver, has_peers=bool(binned.communicator))
        self._pages = self._cut_pages()
        tiles = self._summing.tiles.plan.tiles
        # Rows add only to these. The cells of a bundle's members are worked out afterwards.
        self._summed = [
            slice(2 * first, 2 * (first + count))
            for first, count in tiles[["first_cell", "n_cells"]].tolist()
        ]

    def _cut_pages(self) -> list[tuple[int, int]]:
        """Each page's first shard, and the one after its last."""
        tiles, n_shards = self._summing.tiles, len(self._routing.shard_starts) - 1
        arrays: list[Any] = [tiles.slot_bytes, tiles.row_starts, tiles.listed_cells]
        size = sum(each.nbytes for each in arrays if each is not None)
        size += 8 * self.state.n_outputs * len(self._routing.rows)
        count = min(size // PAGE_BYTES + 1, n_shards) if self._is_on_disk else 1
        return list(itertools.pairwise((np.arange(count + 1) * n_shards // count).tolist()))

    def _take_steps(self, thread_pool: ThreadPool) -> None:
        job, step, state, communicator = self._driver, self._step, self.state, self._communicator
        thread_pool.lead(_survey, step)
        survey = job.surveys[: state.n_outputs * SURVEY_WORDS]
        survey[:], step.n_sampled = communicator.reduce((survey.copy(), step.n_sampled), _add_surveys)
        thread_pool.lead(_settle, step)
        if job.phase == driver.NOT_FINITE:
            return
        if job.noise_address:
            survey[: 2 * state.n_outputs] = communicator.sum(survey[: 2 * state.n_outputs].copy())
        _plant(step)
        while state.n_requests:
            self._grower.make_room()
            self._make_runs()
            if job.search_features_address:
                thread_pool.run(choose_for_search, job.choice, 2 * state.n_requests)
            self._sum_pages(thread_pool)
            if communicator:
                self._add_peers()
            thread_pool.run(finish_block, job.building, state.n_requests * len(self._summed))
            thread_pool.lead(_divide, step)
        export_tree(state)
        thread_pool.run(add_tree, self._routing, len(self._routing.shard_starts) - 1)

    def _sum_pages(self, thread_pool: ThreadPool) -> None:
        thread_pool.run(_clear, self._step, self.state.n_requests)
        self._pages.reverse()  # the pages read last are the likeliest to be still in memory
        for page, following in itertools.zip_longest(self._pages, self._pages[1:]):
            if following:
                self._read_ahead(*following)
            self._summing.first_shard, self._step.stop_shard = page
            thread_pool.lead(_add_page, self._step)

    def _read_ahead(self, first_shard: int, stop_shard: int) -> None:
        tiles, (start, stop) = self._summing.tiles, self._routing.shard_starts[[first_shard, stop_shard]]
        for first, stride in tiles.plan.tiles[["start", "stride"]].tolist():
            if stride:
                read_ahead(tiles.slot_bytes[first + start * stride : first + stop * stride])
            else:
                read_ahead(
                    tiles.listed_cells[tiles.row_starts[first + start] : tiles.row_starts[first + stop]]
                )

    def _add_peers(self) -> None:
        state = self.state
        pool = state.pool.reshape(len(state.slot_nodes), state.n_outputs, 2 * state.layout.n_cells)
        slots = state.nodes["slot"][state.requests["built"][: state.n_requests]]
        blocks = [pool[slot, :, cells] for slot in slots.tolist() for cells in self._summed]
        blocks.append(self._driver.building.root_sums)
        totals, start = self._communicator.sum(np.concatenate(blocks, axis=None)), 0
        for block in blocks:
            block[...] = totals[start : start + block.size].reshape(block.shape)
            start += block.size

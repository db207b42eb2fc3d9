"""Binned rows in this process's memory."""

import time

import numpy as np

from hornbeam.backends.base import TreeOrder, not_finite
from hornbeam.backends.cpu import driver
from hornbeam.backends.cpu.accumulate import BUFFER_WORDS, Summing
from hornbeam.backends.cpu.driver import Driver, grow_tree, measure_noise, prepare_shard
from hornbeam.backends.cpu.histograms import SHARE, TASKS_PER_WORKER, Building, build_share, meeting_words
from hornbeam.backends.cpu.plan import SCRATCH_CELLS, Plan
from hornbeam.backends.cpu.routing import Routing, add_tree, divide_rows, routing_words
from hornbeam.backends.cpu.sampling import RowSample, RowSampling, sample_rows
from hornbeam.backends.cpu.small_nodes import build_small, small_node_limits
from hornbeam.backends.cpu.tiles import tiles_of
from hornbeam.binning.binned import BinnedTable
from hornbeam.model.tree import Tree
from hornbeam.runtime.spans import F32, I64, aligned_zeros, lazy_zeros
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import BINNING, StageTimer
from hornbeam.tree.categorical_splits import MANY_LEVELS
from hornbeam.tree.evaluate import evaluate_block
from hornbeam.tree.export import export_tree
from hornbeam.tree.features import FeatureChoice, choose_for_search, choose_for_tree
from hornbeam.tree.fixed_point import PRECISIONS, SURVEY_WORDS
from hornbeam.tree.grower import FeatureRules, Grower
from hornbeam.tree.state import GrowerState, TreeParams
from hornbeam.tree.symmetric_splits import choose_level, search_level

_LEAST_SHARD_ROWS, _CACHED_SHARD_ROWS = 2048, 65536
_SHARD_ROWS_PER_LEAF = 32
_LEAST_SHARED_COST = 90_000  # of a tree, in cell updates: a smaller one is slowed by a second thread


def _most_shard_rows(n_rows: int, tree_params: TreeParams, n_workers: int) -> int:
    """Every node has a run in every shard, so trees that may have very many get fewer, longer shards."""
    most_leaves = min(tree_params.max_leaves or n_rows, 1 << min(tree_params.max_depth, 31))
    return max(_CACHED_SHARD_ROWS, min(_SHARD_ROWS_PER_LEAF * most_leaves, n_rows // (2 * n_workers) + 1))


def _tree_cost(plan: Plan, n_rows: int, tree_params: TreeParams) -> float:
    """Roughly, in cell updates."""
    depth = min(tree_params.max_depth, (tree_params.max_leaves or n_rows).bit_length())
    return depth * (n_rows * plan.tiles["cost"].sum() + 4 * plan.layout.n_cells)


def _shard_starts(n_rows: int, most_rows: int, n_workers: int) -> I64:
    turns = max(-(-n_rows // (most_rows * n_workers)), 1)
    count = max(min(turns * n_workers, n_rows // _LEAST_SHARD_ROWS), 1)
    return np.arange(count + 1) * n_rows // count


def _make_building(summing: Summing, thread_pool: ThreadPool) -> Building:
    state, n_tiles = summing.routing.state, len(summing.tiles.plan.tiles)
    n_requests, n_extra_shares = len(state.requests), TASKS_PER_WORKER * thread_pool.size + 1
    return Building(
        work_queue=thread_pool.work_queue,
        summing=summing,
        shares=np.zeros(n_requests * n_tiles + n_extra_shares, SHARE),
        meetings=aligned_zeros(n_extra_shares * meeting_words(state.n_outputs), np.int64),
        meeting_words=meeting_words(state.n_outputs),
        root_sums=np.zeros(n_tiles * 2 * state.n_outputs, np.int64),
        evaluate_address=evaluate_block.address,
        small_address=build_small.address if state.small_below else 0,
        request_rows=np.zeros(n_requests, np.int64),
    )


def _make_driver(
    building: Building, choice: FeatureChoice, feature_rules: FeatureRules, precision: str, total_rows: int
) -> Driver:
    routing, state = building.summing.routing, choice.state
    return Driver(
        building=building,
        sampling=RowSampling(routing=routing, sample=RowSample()),
        choice=choice,
        precision=PRECISIONS[precision],
        surveys=aligned_zeros(building.work_queue.size * state.n_outputs * SURVEY_WORDS, np.int64),
        total_rows=total_rows,
        prepare_address=prepare_shard.address,
        build_address=build_share.address,
        divide_address=divide_rows.address,
        export_address=export_tree.address,
        add_tree_address=add_tree.address,
        noise_address=measure_noise.address if state.layout.most_categories > MANY_LEVELS else 0,
        tree_features_address=choose_for_tree.address if feature_rules.tree_share < 1 else 0,
        search_features_address=choose_for_search.address if feature_rules.vary_by_node else 0,
        search_level_address=search_level.address if state.tree_params.is_symmetric else 0,
        choose_level_address=choose_level.address if state.tree_params.is_symmetric else 0,
    )


class CpuBackend:
    """Grows trees on one table, and adds each to that table's margins and its followers'."""

    _batch_bytes = 0  # see `Grower`
    _has_whole_nodes = True  # all of a node's rows are summed at once

    def __init__(
        self,
        binned: BinnedTable,
        margins: F32,
        tree_params: TreeParams,
        feature_rules: FeatureRules,
        precision: str,
        n_outputs: int,
        timer: StageTimer,
        thread_pool: ThreadPool,
    ) -> None:
        """`n_outputs` is that of one tree."""
        with timer.stage(BINNING):
            tiles = tiles_of(binned, thread_pool)
        self.cuts, self._n_workers, self._timer = binned.cuts, thread_pool.size, timer
        self._grower = Grower(
            tree_params,
            feature_rules,
            tiles.plan.layout,
            n_outputs,
            thread_pool.size,
            batch_bytes=self._batch_bytes,
        )
        self.state: GrowerState = self._grower.state
        if self._has_whole_nodes and not tree_params.is_symmetric:
            self.state.small_below, self.state.squeezed_below = small_node_limits(tiles.plan)
        timer.count_with(self.state.ticks)
        self._wants_help = _tree_cost(tiles.plan, binned.n_rows, tree_params) * n_outputs > _LEAST_SHARED_COST

        self._shard_rows = _most_shard_rows(binned.n_rows, tree_params, thread_pool.size)
        # Routing rows and summing them never run at the same time, so they share this.
        words = -(-max(routing_words(self._shard_rows), 2 * SCRATCH_CELLS) // 8) * 8
        self._scratch = lazy_zeros(thread_pool.size * words, np.int64)
        self._routing = self._make_routing(binned, margins)
        self._followers: list[Routing] = []
        self._make_runs()

        buffers = lazy_zeros(thread_pool.size * BUFFER_WORDS, np.int64)
        self._summing = Summing(routing=self._routing, tiles=tiles, buffers=buffers)
        building, total_rows = (
            _make_building(self._summing, thread_pool),
            binned.communicator.count_rows(binned.n_rows),
        )
        self._driver = _make_driver(building, self._grower.choice, feature_rules, precision, total_rows)

    def _make_routing(self, binned: BinnedTable, margins: F32) -> Routing:
        return Routing(
            state=self.state,
            codes=binned.codes,
            shard_starts=_shard_starts(binned.n_rows, self._shard_rows, self._n_workers),
            rows=binned.space.zeros(binned.n_rows, np.uint32),
            margins=margins,
            scratch=self._scratch,
            scratch_words=len(self._scratch) // self._n_workers,
        )

    def _make_runs(self) -> None:
        """Give every shard a run for each node that the grower has room for, keeping those it has."""
        routing, n_nodes = self._routing, len(self.state.nodes)
        if routing.runs is not EMPTY and routing.runs.shape[1] == n_nodes:
            return
        runs = np.zeros((len(routing.shard_starts) - 1, n_nodes, 2), np.int32)
        if routing.runs is not EMPTY:
            runs[:, : routing.runs.shape[1]] = routing.runs
        routing.runs = runs

    def follow(self, binned: BinnedTable, margins: F32) -> None:
        """Add later trees to the margins of other rows, binned by the same cuts."""
        self._followers.append(self._make_routing(binned, margins))

    def _take_steps(self, thread_pool: ThreadPool) -> None:
        """Grow the tree that the driver is set for, and add it to the training margins."""
        thread_pool.lead(grow_tree, self._driver, self._wants_help)
        while self._driver.phase == driver.PAUSED:
            self._grower.make_room()
            self._make_runs()
            thread_pool.lead(grow_tree, self._driver, self._wants_help)

    def grow(self, order: TreeOrder, thread_pool: ThreadPool) -> Tree:
        job, started = self._driver, time.perf_counter()
        if self._summing.gradients is not order.gradients:
            self._summing.gradients = order.gradients
        if job.building.work_queue is not thread_pool.work_queue:
            job.building.work_queue = thread_pool.work_queue
        self._summing.gradient_start = order.gradient_start
        job.sampling.sample.take(order)
        job.sample_address = sample_rows.address if order.share < 1 else 0
        self._grower.name_tree(order.name)
        for routing in (self._routing, *self._followers):
            routing.first_output = order.first_output

        job.phase = driver.NEW
        self._take_steps(thread_pool)
        if job.phase == driver.NOT_FINITE:
            raise not_finite()
        for routing in self._followers:
            thread_pool.run(add_tree, routing, len(routing.shard_starts) - 1)
        tree = self._grower.finished_tree()
        self._timer.in_trees += time.perf_counter() - started
        return tree

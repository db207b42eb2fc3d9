"""The back end for binned rows in this process's memory."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.backends.base import Backend, Training, TreeRequest, is_small, not_finite
from hornbeam.backends.cpu import driver, sweep
from hornbeam.backends.cpu.accumulate import BUFFER_WORDS, Accumulator
from hornbeam.backends.cpu.driver import Driver, grow_tree, measure_noise, prepare_shard
from hornbeam.backends.cpu.histograms import (
    CHUNK,
    FEW_WORKERS,
    TASKS_PER_WORKER,
    HistogramBuilder,
    build_chunk,
    lock_words,
    merge_words,
)
from hornbeam.backends.cpu.joint_outputs import JOINT_WORDS, LEAST_OUTPUTS, build_jointly, joint_tiles
from hornbeam.backends.cpu.plan import SCRATCH_CELLS, Plan
from hornbeam.backends.cpu.routing import (
    Routing,
    add_tree,
    divide_rows,
    fill_requested_runs,
    routing_words,
    tag_bytes,
)
from hornbeam.backends.cpu.sampling import RowSample, RowSampling, sample_rows
from hornbeam.backends.cpu.scatter import ROWS_PAST_END
from hornbeam.backends.cpu.small_nodes import build_small, small_node_limits
from hornbeam.backends.cpu.tiles import bind_refill, fill_tiles, shape_of, tiles_of, with_cuts
from hornbeam.binning.binned import BinnedTable
from hornbeam.model.tree import Tree
from hornbeam.runtime.spans import F32, I64, aligned_zeros, lazy_empty, lazy_zeros
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import BINNING
from hornbeam.tree.categorical_splits import MANY_LEVELS
from hornbeam.tree.evaluate import evaluate_block
from hornbeam.tree.export import export_tree
from hornbeam.tree.features import FeatureChoice, choose_for_search, choose_for_tree
from hornbeam.tree.fixed_point import PRECISIONS, STATS_WORDS
from hornbeam.tree.grower import Grower
from hornbeam.tree.screening import SPARE_PLACES
from hornbeam.tree.state import TreeParams
from hornbeam.tree.symmetric_splits import choose_level, search_level

_LEAST_SHARD_ROWS, _CACHED_SHARD_ROWS = 2048, 65536
_SHARD_ROWS_PER_LEAF = 32
_LEAST_SHARED_COST = 90_000  # of a tree, in cell updates: a smaller one is slowed by a second thread


def _most_shard_rows(n_rows: int, tree_params: TreeParams, n_workers: int) -> int:
    """Every node has a run in every shard, so trees that may have very many get fewer, longer shards."""
    most_leaves = min(tree_params.max_leaves or n_rows, 1 << min(tree_params.max_depth, 31))
    return max(_CACHED_SHARD_ROWS, min(_SHARD_ROWS_PER_LEAF * most_leaves, n_rows // (2 * n_workers) + 1))


def _tree_cost(plan: Plan, n_rows: int, tree_params: TreeParams) -> float:
    """A rough cost of growing one tree, in cell updates."""
    depth = min(tree_params.max_depth, (tree_params.max_leaves or n_rows).bit_length())
    return depth * (n_rows * plan.tiles["cost"].sum() + 4 * plan.layout.n_cells)


def _shard_starts(n_rows: int, most_rows: int, n_workers: int) -> I64:
    turns = max(-(-n_rows // (most_rows * n_workers)), 1)
    count = max(min(turns * n_workers, n_rows // _LEAST_SHARD_ROWS), 1)
    return np.arange(count + 1) * n_rows // count


def _make_builder(accumulator: Accumulator, thread_pool: ThreadPool) -> HistogramBuilder:
    state, plan = accumulator.routing.state, accumulator.tiles.plan
    n_requests, n_extra_chunks = len(state.requests), (TASKS_PER_WORKER + SPARE_PLACES) * thread_pool.size + 1
    n_chunks = n_requests * len(plan.tiles) + n_extra_chunks
    builder = HistogramBuilder(
        work_queue=thread_pool.work_queue,
        state=state,
        plan=plan,
        accumulator=accumulator,
        chunks=np.zeros(n_chunks, CHUNK),
        unsorted_chunks=np.zeros(n_chunks, CHUNK) if thread_pool.size > FEW_WORKERS else EMPTY,
        home_starts=np.zeros(thread_pool.size + 1, np.int64),
        merges=aligned_zeros(max(n_extra_chunks, sweep.MOST_NODES) * merge_words(state.n_outputs), np.int64),
        merge_words=merge_words(state.n_outputs),
        locks=aligned_zeros(lock_words(thread_pool.size), np.int64),
        root_sums=np.zeros(len(plan.tiles) * 2 * state.n_outputs, np.int64),
        evaluate_address=evaluate_block.address,
        small_address=build_small.address if state.small_below else 0,
        request_rows=np.zeros(n_requests, np.int64),
    )
    if state.n_outputs >= LEAST_OUTPUTS:
        builder.joint_address, builder.joint_tiles = build_jointly.address, joint_tiles(plan)
        builder.joint_scratch = lazy_zeros(thread_pool.size * JOINT_WORDS, np.int64)
    return builder


def _make_driver(
    training: Training, accumulator: Accumulator, choice: FeatureChoice, has_whole_nodes: bool
) -> Driver:
    routing, state, thread_pool = accumulator.routing, choice.state, training.thread_pool
    feature_params, builder = training.feature_params, _make_builder(accumulator, thread_pool)
    sweeps = has_whole_nodes and sweep.may_sweep(builder.plan, routing.codes.n_rows, state.n_outputs)
    return Driver(
        work_queue=thread_pool.work_queue,
        state=state,
        routing=routing,
        accumulator=accumulator,
        builder=builder,
        sweep=sweep.make_sweep(builder, sweeps),
        sampling=RowSampling(routing=routing, sample=RowSample()),
        choice=choice,
        precision=PRECISIONS[training.params.histogram_precision],
        stats=aligned_zeros(thread_pool.size * state.n_outputs * STATS_WORDS, np.int64),
        total_rows=training.dataset.total_rows,
        prepare_address=prepare_shard.address,
        collect_address=driver.collect_stats.address,
        build_address=build_chunk.address,
        divide_address=divide_rows.address,
        count_address=driver.count_children.address,
        fill_address=fill_requested_runs.address if len(routing.tags) else 0,
        sweep_address=sweep.sweep_batch.address if sweeps else 0,
        export_address=export_tree.address,
        add_tree_address=add_tree.address,
        noise_address=measure_noise.address if state.layout.most_categories > MANY_LEVELS else 0,
        tree_features_address=choose_for_tree.address if feature_params.tree_fraction < 1 else 0,
        search_features_address=choose_for_search.address if feature_params.vary_by_node else 0,
        search_level_address=search_level.address if state.tree_params.is_symmetric else 0,
        choose_level_address=choose_level.address if state.tree_params.is_symmetric else 0,
    )


def _purpose_of(training: Training, binned: BinnedTable) -> tuple[Any, ...] | None:
    """All that a back end is laid out for. None if it should not be used again for other rows."""
    if not is_small(training.dataset) or training.eval_sets or training.feature_params.weights is not None:
        return None
    return vars(training.params), training.thread_pool, training.tree_outputs, shape_of(binned)


class CpuBackend(Backend):
    """Grows a whole tree in one call to compiled code."""

    _batch_bytes = 0  # see `Grower`
    _has_whole_nodes = True  # all of a node's rows are summed at once
    _settings: tuple[int, int, float] | None = None  # of the last tree

    def __init__(self, training: Training, binned: BinnedTable) -> None:
        self._timer, self._thread_pool = timer, thread_pool = training.timer, training.thread_pool
        tree_params, n_outputs = training.tree_params, training.tree_outputs
        self._purpose = _purpose_of(training, binned)
        with timer.stage(BINNING):
            tiles = tiles_of(binned, thread_pool)
        self._grower = Grower(
            tree_params,
            training.feature_params,
            tiles.plan.layout,
            n_outputs,
            thread_pool.size,
            batch_bytes=self._batch_bytes,
        )
        state = self._grower.state
        if self._has_whole_nodes and not tree_params.is_symmetric:
            state.small_below, state.squeezed_below = small_node_limits(tiles.plan)
        timer.count_with(state.ticks)
        self._wants_help = _tree_cost(tiles.plan, binned.n_rows, tree_params) * n_outputs > _LEAST_SHARED_COST

        self._shard_rows = _most_shard_rows(binned.n_rows, tree_params, thread_pool.size)
        # Routing rows and summing them never run at the same time, so they share this.
        words = -(-max(routing_words(self._shard_rows), 2 * SCRATCH_CELLS) // 8) * 8
        self._scratch = lazy_empty(thread_pool.size * words, np.int64)
        self._routing = routing = self._make_routing(binned, training.margins)
        routing.tags = binned.space.zeros(
            tag_bytes(binned, tree_params, len(routing.shard_starts) - 1), np.uint8
        )
        self._resize()
        buffers = lazy_zeros(thread_pool.size * BUFFER_WORDS, np.int64)
        self._accumulator = Accumulator(routing=self._routing, tiles=tiles, buffers=buffers)
        self._driver = _make_driver(training, self._accumulator, self._grower.choice, self._has_whole_nodes)
        with timer.stage(BINNING):
            self._eval_sets = [
                self._make_routing(dataset.binned_like(binned.cuts, thread_pool), margins)
                for dataset, margins in training.eval_sets
            ]

    @property
    def _is_reusable(self) -> bool:
        # Lists are planned for the commonest codes, and the trust in many levels rests on the earlier trees.
        plan = self._accumulator.tiles.plan
        return (
            self._purpose is not None and not len(plan.listed) and plan.layout.most_categories <= MANY_LEVELS
        )

    def bind_reload(self, binned: BinnedTable) -> Callable[[], None] | None:
        return bind_refill(self._accumulator.tiles, binned, self._thread_pool) if self._is_reusable else None

    def take_over(self, training: Training, binned: BinnedTable) -> bool:
        state, plan = self._grower.state, self._accumulator.tiles.plan
        if not self._is_reusable or self._purpose != _purpose_of(training, binned):
            return False
        state.tree_params = training.tree_params
        if plan.layout.cuts is not binned.cuts.values:  # the plan may be in use elsewhere, so it is copied
            self._driver.builder.plan = plan = with_cuts(plan, binned.cuts.values)
            state.layout = plan.layout
        with training.timer.stage(BINNING):
            self._accumulator.tiles = fill_tiles(plan, binned, self._thread_pool)
        self._routing.codes, self._routing.margins = binned.codes, training.margins
        if training.timer is not self._timer:
            state.ticks[:], self._timer = 0, training.timer
            training.timer.count_with(state.ticks)
        return True

    def _make_routing(self, binned: BinnedTable, margins: F32) -> Routing:
        return Routing(
            state=self._grower.state,
            codes=binned.codes,
            shard_starts=_shard_starts(binned.n_rows, self._shard_rows, self._thread_pool.size),
            rows=binned.space.zeros(binned.n_rows + ROWS_PAST_END, np.uint32),
            margins=margins,
            scratch=self._scratch,
            scratch_words=len(self._scratch) // self._thread_pool.size,
        )

    def _resize(self) -> None:
        """Give every shard a run for each node that the grower has room for, keeping those it has."""
        routing, n_nodes = self._routing, len(self._grower.state.nodes)
        if routing.runs is not EMPTY and routing.runs.shape[1] == n_nodes:
            return
        runs = np.zeros((len(routing.shard_starts) - 1, n_nodes, 2), np.int32)
        if routing.runs is not EMPTY:
            runs[:, : routing.runs.shape[1]] = routing.runs
        routing.runs = runs

    def _configure(self, request: TreeRequest) -> None:
        job, accumulator = self._driver, self._accumulator
        if accumulator.gradients is not request.gradients:
            accumulator.gradients = request.gradients
        job.phase = driver.NEW
        settings = request.gradient_start, request.first_output, request.subsample
        if settings == self._settings and request.subsample == 1:  # a tiny tree would notice the time
            return
        self._settings, accumulator.gradient_start = settings, request.gradient_start
        job.sampling.sample.configure(request)
        job.sample_address = sample_rows.address if request.subsample < 1 else 0
        for routing in (self._routing, *self._eval_sets):
            routing.first_output = request.first_output

    def _add_tree(self, routings: list[Routing]) -> None:
        for routing in routings:
            self._thread_pool.run(add_tree, routing, len(routing.shard_starts) - 1)

    def grow(self, request: TreeRequest) -> Tree:
        job, grower, started = self._driver, self._grower, time.perf_counter()
        grower.prepare_tree(request.key)
        self._configure(request)
        self._thread_pool.lead(grow_tree, job, self._wants_help)
        while job.phase == driver.PAUSED:
            grower.make_room()
            self._resize()
            self._thread_pool.lead(grow_tree, job, self._wants_help)
        if job.phase == driver.NOT_FINITE:
            raise not_finite()
        self._add_tree(self._eval_sets)
        tree = grower.finished_tree()
        self._timer.in_trees += time.perf_counter() - started
        return tree

"""The exact greedy algorithm of Chen and Guestrin (2016), "XGBoost: A Scalable Tree Boosting System".

A tree grows a level at a time on presorted columns. The rows never move: each records its node.
"""

import time
from collections.abc import Callable

import numpy as np

from hornbeam.backends.base import SteppingBackend, Training, TreeRequest, add_by_prediction, not_finite
from hornbeam.backends.cpu.sampling import RowSample, is_sampled
from hornbeam.backends.exact.columns import SortedColumns, sort_columns
from hornbeam.backends.exact.scan import DIRECTIONS, PROGRESS, ROW, Scanning, search_block
from hornbeam.backends.walking import value_at
from hornbeam.model.tree import Tree
from hornbeam.predict.rows import Rows, rows_of
from hornbeam.runtime.intrinsics import atomic_add, read_clock
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, I32, I64, clear, lazy_zeros, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.timer import BINNING, PARTITION
from hornbeam.runtime.vectors import convert, minimum
from hornbeam.tree.features import choose_for_search, choose_for_tree
from hornbeam.tree.fixed_point import DOUBLE, STATS_WORDS, add_row_stats, choose_gradient_scale, quantize
from hornbeam.tree.grower import Grower
from hornbeam.tree.layout import FEATURE, GROUP, LANES, HistogramLayout
from hornbeam.tree.state import charge, searched_node, sums_of
from hornbeam.tree.steps import begin_tree, choose_batch, request_histograms

_TASK_ROWS = 8192
_MOST_BATCH = 1 << 14


class _Level(Struct):
    scanning: Scanning
    sample: RowSample
    gradients: F32 = EMPTY  # of the tree's output
    stats: I64
    is_finite: bool = True
    node_searches: I32 = EMPTY
    table: Rows


@task
def _begin(job: _Level, index: int, worker: int) -> None:
    state, n_rows = job.scanning.state, len(job.scanning.rows)
    clear(job.stats)
    add_row_stats(job.gradients, 0, job.stats)
    job.is_finite = choose_gradient_scale(state, job.stats, n_rows, DOUBLE)
    begin_tree(state, n_rows)
    clear(sums_of(state, 0))


@task
def _fill_root(job: _Level, index: int, worker: int) -> None:
    state, rows, total_g, total_h = job.scanning.state, job.scanning.rows, 0, 0
    per_g, per_h = (
        convert(state.gradient_scale[0].per_g, np.float32),
        convert(state.gradient_scale[0].per_h, np.float32),
    )
    for number in range(index * _TASK_ROWS, minimum((index + 1) * _TASK_ROWS, len(rows))):
        row, pair = rows[number], part(job.gradients, number, 2)
        row.node = row.search = -1
        if is_sampled(job.sample, number):
            row.g = quantize(pair[0], per_g, np.float32(0))
            row.h = quantize(pair[1], per_h, np.float32(1))
            row.node = row.search = 0
            total_g += int(row.g)
            total_h += int(row.h)
    atomic_add(state.sums, 0, total_g)
    atomic_add(state.sums, 1, total_h)


@task
def _choose(job: _Level, index: int, worker: int) -> None:
    state = job.scanning.state
    choose_batch(state)
    request_histograms(state)
    for node in range(state.n_nodes):
        job.node_searches[node] = -1
    for search in range(2 * state.n_requests):
        node = searched_node(state, search)
        if node >= 0 and state.nodes[node].is_open:
            job.node_searches[node] = search


@task
def _move_rows(job: _Level, index: int, worker: int) -> None:
    state, rows, since = job.scanning.state, job.scanning.rows, read_clock()
    for number in range(index * _TASK_ROWS, minimum((index + 1) * _TASK_ROWS, len(rows))):
        row = rows[number]
        if row.node < 0:
            continue
        node = state.nodes[row.node]
        if node.is_partitioned:
            value = value_at(job.table, number, node.feature)
            row.node = node.left + ((value >= node.threshold) | ((value != value) & (node.default_left == 0)))
        row.search = job.node_searches[row.node]
    charge(state, worker, PARTITION, since)


def _make_layout(columns: SortedColumns, n_workers: int) -> HistogramLayout:
    """A layout without cells: features only need lanes to be chosen by, and blocks of equal work."""
    numbers = np.arange(len(columns.columns))
    features = np.zeros(len(numbers), FEATURE)
    features["group"], features["lane"] = divmod(numbers, LANES)
    groups = np.zeros(-(-len(numbers) // LANES), GROUP)
    groups["numeric_lanes"] = 0xFF
    blocks = columns.columns["start"] * (8 * n_workers) // max(len(columns.entries), 1)
    block_starts = np.append(np.flatnonzero(np.diff(blocks, prepend=-1)), [len(numbers)])
    return HistogramLayout(
        n_cells=0,
        features=features,
        groups=groups,
        lane_features=EMPTY,
        omitted_bins=EMPTY,
        block_starts=block_starts,
    )


class ExactBackend(SteppingBackend):
    """`prune` is applied to each tree before it is added to the margins."""

    def __init__(self, training: Training, prune: Callable[[Tree], Tree]) -> None:
        table, tree_params, n_workers = (
            training.dataset.whole_table(),
            training.tree_params,
            training.thread_pool.size,
        )
        with training.timer.stage(BINNING):
            columns = sort_columns(table, training.thread_pool)
        widest_level = min(1 << min(tree_params.max_depth - 1, 30), table.n_rows, _MOST_BATCH)
        layout = _make_layout(columns, n_workers)
        self._grower = Grower(tree_params, training.feature_params, layout, 1, n_workers, widest_level)
        self._training, self._prune, state = training, prune, self._grower.state
        self._n_row_tasks = -(-table.n_rows // _TASK_ROWS)
        training.timer.count_with(state.ticks)
        scanning = Scanning(
            state=state,
            sorted=columns,
            rows=np.zeros(table.n_rows, ROW),
            default_direction=DIRECTIONS[training.params.default_direction],
            progress=lazy_zeros(n_workers * 4 * len(state.requests), PROGRESS),
        )
        stats = np.zeros(STATS_WORDS, np.int64)
        self._job = _Level(scanning=scanning, sample=RowSample(), stats=stats, table=rows_of(table))
        self._resize()

    def _start_tree(self, request: TreeRequest) -> None:
        job, self._started = self._job, time.perf_counter()
        job.gradients = request.gradients[request.gradient_start]
        job.sample.configure(request)
        _begin(job)
        if not job.is_finite:
            raise not_finite()
        self._training.thread_pool.run(_fill_root, job, self._n_row_tasks)
        if self._training.feature_params.tree_fraction < 1:
            choose_for_tree(self._grower.choice)

    def _find_splits(self) -> None:
        state, thread_pool = self._grower.state, self._training.thread_pool
        if self._training.feature_params.vary_by_node:
            thread_pool.run(choose_for_search, self._grower.choice, 2 * state.n_requests)
        thread_pool.run(search_block, self._job.scanning, len(state.layout.block_starts) - 1)

    def _resize(self) -> None:
        self._job.node_searches = np.empty(len(self._grower.state.nodes), np.int32)

    def _apply_splits(self) -> None:
        _choose(self._job)
        if self._grower.state.n_requests:
            self._training.thread_pool.run(_move_rows, self._job, self._n_row_tasks)

    def _finish_tree(self, tree: Tree, request: TreeRequest) -> Tree:
        training = self._training
        training.timer.in_trees += time.perf_counter() - self._started
        tree, sets = self._prune(tree), [(training.dataset, training.margins), *training.eval_sets]
        add_by_prediction(tree, request.first_output, sets, training)
        return tree

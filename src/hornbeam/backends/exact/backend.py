"""Growing a tree on sorted columns, a level at a time. The rows stay put, and each notes its node."""

import time

import numpy as np

from hornbeam.backends.base import TreeOrder, not_finite
from hornbeam.backends.cpu.sampling import RowSample, is_sampled
from hornbeam.backends.exact.columns import SortedColumns, sort_columns
from hornbeam.backends.exact.scan import DIRECTIONS, PROGRESS, ROW, Scanning, search_block
from hornbeam.binning.binned import first_at_least
from hornbeam.data.table import Table
from hornbeam.model.tree import Tree
from hornbeam.predict.rows import Rows, rows_of
from hornbeam.runtime.intrinsics import atomic_add, read_clock
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, I32, I64, clear, lazy_zeros, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import BINNING, PARTITION, StageTimer
from hornbeam.runtime.vectors import convert, minimum
from hornbeam.tree.export import export_tree
from hornbeam.tree.features import choose_for_search, choose_for_tree
from hornbeam.tree.fixed_point import DOUBLE, SURVEY_WORDS, choose_units, survey_rows, whole_units
from hornbeam.tree.grower import FeatureRules, Grower
from hornbeam.tree.layout import FEATURE, GROUP, LANES, HistogramLayout
from hornbeam.tree.state import TreeParams, charge, searched_node, sums_of
from hornbeam.tree.steps import begin_tree, choose_batch, request_histograms

_TASK_ROWS = 8192
_MOST_BATCH = 1 << 14


class _Moving(Struct):
    scanning: Scanning
    sample: RowSample
    gradients: F32 = EMPTY  # of the tree's output
    survey: I64
    is_finite: bool = True
    node_searches: I32 = EMPTY
    table: Rows


@task
def _begin(job: _Moving, index: int, worker: int) -> None:
    state, n_rows = job.scanning.state, len(job.scanning.rows)
    clear(job.survey)
    survey_rows(job.gradients, 0, job.survey)
    job.is_finite = choose_units(state, job.survey, n_rows, DOUBLE)
    begin_tree(state, n_rows)
    clear(sums_of(state, 0))


@task
def _fill_root(job: _Moving, index: int, worker: int) -> None:
    state, rows, total_g, total_h = job.scanning.state, job.scanning.rows, 0, 0
    per_g, per_h = convert(state.units[0].per_g, np.float32), convert(state.units[0].per_h, np.float32)
    for number in range(index * _TASK_ROWS, minimum((index + 1) * _TASK_ROWS, len(rows))):
        row, pair = rows[number], part(job.gradients, number, 2)
        row.node = row.search = -1
        if is_sampled(job.sample, number):
            row.g = whole_units(pair[0], per_g, np.float32(0))
            row.h = whole_units(pair[1], per_h, np.float32(1))
            row.node = row.search = 0
            total_g += int(row.g)
            total_h += int(row.h)
    atomic_add(state.sums, 0, total_g)
    atomic_add(state.sums, 1, total_h)


@task
def _choose(job: _Moving, index: int, worker: int) -> None:
    state = job.scanning.state
    choose_batch(state)
    request_histograms(state)
    for node in range(state.n_nodes):
        job.node_searches[node] = -1
    for search in range(2 * state.n_requests):
        node = searched_node(state, search)
        if node >= 0 and state.nodes[node].is_open:
            job.node_searches[node] = search


@inline
def _value_at(table: Rows, row: int, feature: int) -> float:
    if len(table.row_starts) == 0:
        return table.values[row * table.row_stride + feature * table.column_stride]
    start = table.row_starts[row]
    columns = table.columns[start : table.row_starts[row + 1]]
    position = first_at_least(columns, feature)
    is_stored = position < len(columns) and columns[position] == feature
    return table.values[start + position] if is_stored else table.absent[feature]


@task
def _move_rows(job: _Moving, index: int, worker: int) -> None:
    state, rows, since = job.scanning.state, job.scanning.rows, read_clock()
    for number in range(index * _TASK_ROWS, minimum((index + 1) * _TASK_ROWS, len(rows))):
        row = rows[number]
        if row.node < 0:
            continue
        node = state.nodes[row.node]
        if node.is_partitioned:
            value = _value_at(job.table, number, node.feature)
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
    shares = columns.columns["start"] * (8 * n_workers) // max(len(columns.entries), 1)
    block_starts = np.append(np.flatnonzero(np.diff(shares, prepend=-1)), len(numbers))
    return HistogramLayout(
        n_cells=0,
        features=features,
        groups=groups,
        lane_features=EMPTY,
        omitted_rows=EMPTY,
        block_starts=block_starts,
    )


class ExactBackend:
    def __init__(
        self,
        table: Table,
        tree_params: TreeParams,
        feature_rules: FeatureRules,
        default_direction: str,
        timer: StageTimer,
        thread_pool: ThreadPool,
    ) -> None:
        with timer.stage(BINNING):
            columns = sort_columns(table, thread_pool)
        widest_level = min(1 << min(tree_params.max_depth - 1, 30), table.n_rows, _MOST_BATCH)
        self._grower = Grower(
            tree_params,
            feature_rules,
            _make_layout(columns, thread_pool.size),
            1,
            thread_pool.size,
            widest_level,
        )
        self._feature_rules, self._timer, state = feature_rules, timer, self._grower.state
        timer.count_with(state.ticks)
        scanning = Scanning(
            state=state,
            sorted=columns,
            rows=np.zeros(table.n_rows, ROW),
            default_direction=DIRECTIONS[default_direction],
            progress=lazy_zeros(thread_pool.size * 4 * len(state.requests), PROGRESS),
        )
        survey = np.zeros(SURVEY_WORDS, np.int64)
        self._job = _Moving(scanning=scanning, sample=RowSample(), survey=survey, table=rows_of(table))

    def grow(self, order: TreeOrder, thread_pool: ThreadPool) -> Tree:
        job, grower, started = self._job, self._grower, time.perf_counter()
        state, n_row_tasks = grower.state, -(-len(job.scanning.rows) // _TASK_ROWS)
        job.gradients = order.gradients[order.gradient_start]
        job.sample.take(order)
        grower.name_tree(order.name)
        _begin(job)
        if not job.is_finite:
            raise not_finite()
        thread_pool.run(_fill_root, job, n_row_tasks)
        if self._feature_rules.tree_share < 1:
            choose_for_tree(grower.choice)
        while state.n_requests:
            if self._feature_rules.vary_by_node:
                thread_pool.run(choose_for_search, grower.choice, 2 * state.n_requests)
            thread_pool.run(search_block, job.scanning, len(state.layout.block_starts) - 1)
            grower.make_room()
            job.node_searches = np.empty(len(state.nodes), np.int32)
            _choose(job)
            thread_pool.run(_move_rows, job, n_row_tasks if state.n_requests else 0)
        export_tree(state)
        self._timer.in_trees += time.perf_counter() - started
        return grower.finished_tree()

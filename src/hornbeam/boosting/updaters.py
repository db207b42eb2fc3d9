"""Updating existing trees: `refresh` renews statistics and leaves, and `prune` undoes splits."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from hornbeam.backends.base import not_finite
from hornbeam.backends.walking import TreeWalker, add_leaves
from hornbeam.boosting.checks import check_monotone
from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.trainer import Trainer
from hornbeam.boosting.tree_params import make_tree_params, rate_of
from hornbeam.data.meta_info import scale_for
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.tree import NODE, Nodes, Tree
from hornbeam.objectives.blocks import LANES, load_rows
from hornbeam.params import Params, resolve_constraints
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, F64, I32, I64, clear, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import (
    convert,
    load,
    max_lane,
    maximum,
    minimum,
    reinterpret,
    rint,
    splat,
    store,
    unzip_lanes,
)
from hornbeam.tree.gain import Penalty, leaf_weight, score_at
from hornbeam.tree.state import TreeParams

Round = list[tuple[Tree, int]]  # each tree and its output
_CURE = "these updaters keep leaves that break it. End `updater` with `refresh`, and set `refresh_leaf`."


class TreeTrainer(Trainer):
    """A trainer that can take a round's trees through the updaters."""

    @cached_property
    def _tree_params(self) -> TreeParams:
        schema = self.margins.schema
        params = resolve_constraints(self.params, schema.names, schema.n_features)
        return make_tree_params(params, self.objective, self.margins.dataset)

    @cached_property
    def _refresher(self) -> "Refresher":
        return Refresher(self.margins.dataset, self._tree_params, self.thread_pool)

    def _apply_updaters(
        self, trees: Round, updaters: Sequence[str], snapshot: Snapshot, gradients: Gradients | None
    ) -> Round:
        for updater in updaters:
            if updater == "prune":
                trees = [(prune(tree, self.params), output) for tree, output in trees]
            else:
                trees = self._refresher.refresh(trees, self._gradient_pairs(snapshot, gradients), self.params)
        return trees


class TreeUpdater(TreeTrainer):
    """For `process_type="update"`: each round updates the next round of `originals`, and appends it."""

    def __init__(
        self, snapshot: Snapshot, margins: CachedMargins, thread_pool: ThreadPool, originals: Forest
    ) -> None:
        super().__init__(snapshot, margins, thread_pool)
        self._originals = originals

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        forest, originals = snapshot.model.forest, self._originals
        if forest.n_rounds >= originals.n_rounds:
            raise XGBoostError(
                f"No more tree left for updating: with process_type='update', boosting rounds can not exceed "
                f"the model's {originals.n_rounds}."
            )
        self.margins.check_bins(snapshot.model, originals)
        start, stop = originals.round_starts[forest.n_rounds : forest.n_rounds + 2].tolist()
        trees = list(zip(originals.trees[start:stop], originals.outputs[start:stop].tolist(), strict=True))
        margins, updaters = self.margins, self.params.updater
        # The leaves that `refresh` finds for its sums then serve to add the round to the margins.
        adds_to_margins = updaters[-1] == "refresh" and gradients is None and not originals.is_weighted
        trees = self._apply_updaters(trees, updaters[: -1 if adds_to_margins else None], snapshot, gradients)
        if adds_to_margins:
            pairs = self._gradient_pairs(snapshot, None)
            margins.lineage = None  # until the round is whole
            margins.take_back()
            trees = self._refresher.refresh(trees, pairs, self.params, margins.values)
        if self.params.monotone_constraints:
            check_monotone(snapshot, Forest().appended(trees), _CURE)
        forest = forest.appended(trees)
        if originals.is_weighted:
            forest = forest.reweighted(originals.weights[: forest.n_trees])
        if adds_to_margins:
            margins.lineage, margins.n_rounds = snapshot.lineage, forest.n_rounds
        return snapshot.extended(forest)


# One node's statistics for one output. `lowest` and `highest` bound its weight.
_CELL = np.dtype([(name, np.float64) for name in ("g", "h", "lowest", "highest", "score")])


class _Refreshing(Struct):
    """One tree, and the gradients of its round."""

    n_rows: int
    tree_params: TreeParams
    rate: float = 0.0
    refreshes_leaves: bool = True
    gradients: F32 = EMPTY  # all outputs by rows by (g, h)
    scales: F64 = EMPTY  # all outputs by (g, h)
    leaves: I32 = EMPTY  # the round's trees by rows
    margins: F32 = EMPTY  # if given, the refreshed tree is added to them
    tree: int = 0
    first_output: int = 0
    n_outputs: int = 1
    nodes: Nodes = EMPTY
    vectors: F32 = EMPTY
    sums: I64 = EMPTY  # the tree's outputs by nodes by (g, h)
    cells: Annotated[Any, _CELL] = EMPTY  # the tree's outputs by nodes


@task
def _find_largest(job: _Refreshing, output: int, worker: int) -> None:
    """Put the largest sizes in `scales`. Without their signs, floats order like their bits, with NaN last."""
    bits, largest = view(part(job.gradients, output, 2 * job.n_rows), np.int32), splat(np.int32(0), LANES)
    for start in range(0, len(bits), LANES):
        largest = maximum(largest, load_rows(bits, start) & 0x7FFFFFFF)
    g, h = unzip_lanes(largest)
    job.scales[2 * output] = reinterpret(convert(max_lane(g), np.int32), np.float32)
    job.scales[2 * output + 1] = reinterpret(convert(max_lane(h), np.int32), np.float32)


@task
def _sum_by_leaf(job: _Refreshing, own: int, worker: int) -> None:
    output, leaves = job.first_output + own, part(job.leaves, job.tree, job.n_rows)
    pairs, sums = part(job.gradients, output, 2 * job.n_rows), part(job.sums, own, 2 * len(job.nodes))
    scales = load(job.scales, 2 * output, 2)
    clear(sums)
    for row in range(len(leaves)):
        whole = rint(convert(load(pairs, 2 * row, 2), np.float64) * scales)
        store(sums, 2 * leaves[row], load(sums, 2 * leaves[row], 2) + convert(whole, np.int64))


@inline
def _bounded_weight(cell: Any, penalty: Penalty) -> float:
    return minimum(maximum(leaf_weight(cell.g, cell.h, penalty), cell.lowest), cell.highest)


@kernel
def _weigh(job: _Refreshing, own: int) -> None:
    """Sum from the leaves up, and weigh from the root down. A constrained split bounds both subtrees."""
    nodes, monotone = job.nodes, job.tree_params.monotone
    penalty = (job.tree_params.l2, job.tree_params.l1, job.tree_params.max_step)
    cells, sums = part(job.cells, own, len(nodes)), part(job.sums, own, 2 * len(nodes))
    scales = part(job.scales, job.first_output + own, 2)
    for number in range(len(nodes) - 1, -1, -1):
        cell, left = cells[number], nodes[number].left
        cell.lowest, cell.highest = -np.inf, np.inf
        if left < 0:
            cell.g, cell.h = sums[2 * number] / scales[0], sums[2 * number + 1] / scales[1]
        else:
            cell.g, cell.h = cells[left].g + cells[left + 1].g, cells[left].h + cells[left + 1].h
    for number in range(len(nodes)):
        node, cell = nodes[number], cells[number]
        weight, left = _bounded_weight(cell, penalty), node.left
        cell.score = score_at(weight, cell.g, cell.h, penalty)
        value = np.float32(weight) * np.float32(job.rate if left < 0 else 1.0)
        if own == 0:
            node.base_weight = weight
            node.value = value if left < 0 and job.refreshes_leaves else node.value
        if len(job.vectors) and (left >= 0 or job.refreshes_leaves):
            job.vectors[number * job.n_outputs + own] = value
        if left < 0:
            continue
        cells[left].lowest = cells[left + 1].lowest = cell.lowest
        cells[left].highest = cells[left + 1].highest = cell.highest
        if len(monotone) and monotone[node.feature]:
            is_rising = monotone[node.feature] > 0
            low, high = cells[left + (not is_rising)], cells[left + is_rising]
            below, above = _bounded_weight(low, penalty), _bounded_weight(high, penalty)
            # Children that are out of order meet at their parent's weight.
            low.highest = high.lowest = (below + above) / 2 if below <= above else weight


@task
def _rewrite_nodes(job: _Refreshing, index: int, worker: int) -> None:
    nodes, cells, n_rows = job.nodes, job.cells, job.n_rows
    for own in range(job.n_outputs):
        _weigh(job, own)
    for number in range(len(nodes) - 1, -1, -1):
        node, total = nodes[number], cells[number]  # the first output's cell takes the totals
        for own in range(1, job.n_outputs):
            total.h += cells[own * len(nodes) + number].h
            total.score += cells[own * len(nodes) + number].score
        node.cover = total.h
        if node.left >= 0:
            node.gain = cells[node.left].score + cells[node.left + 1].score - total.score
    if len(job.margins):
        leaves, margins = part(job.leaves, job.tree, n_rows), job.margins[job.first_output * n_rows :]
        add_leaves(nodes, job.vectors, 1.0, leaves, margins, n_rows)


class Refresher:
    """Gives trees the statistics and leaves that a dataset's gradients call for.

    Gradients are summed as integers, so that the result does not depend on how the rows are divided.
    """

    def __init__(self, dataset: Dataset, tree_params: TreeParams, thread_pool: ThreadPool) -> None:
        self._dataset, self._thread_pool = dataset, thread_pool
        self._job = _Refreshing(n_rows=dataset.n_rows, tree_params=tree_params)
        self._params: Params | None = None
        self._n_trees = self._n_cells = 0  # that there is room for

    def refresh(self, grown: Round, gradients: F32, params: Params, margins: F32 = EMPTY) -> Round:
        """One round's trees, refreshed. They are also added to `margins`, if those are given."""
        job, dataset = self._job, self._dataset
        if params is not self._params:
            self._params, job.rate, job.refreshes_leaves = params, rate_of(params), params.refresh_leaf
        if gradients is not job.gradients or margins is not job.margins:
            job.gradients, job.margins, job.scales = gradients, margins, np.empty(2 * len(gradients))
        if len(grown) > self._n_trees:
            job.leaves = dataset.space.zeros((len(grown), dataset.n_rows), np.int32)
            self._n_trees, self._walker = len(grown), TreeWalker(dataset, job.leaves)
        self._thread_pool.run(_find_largest, job, len(gradients))
        largest = dataset.targets.communicator.max(job.scales).tolist()
        if not math.isfinite(sum(largest)):
            raise not_finite()
        job.scales[:] = [scale_for(each, dataset.total_rows) for each in largest]
        self._walker.walk([(tree, index) for index, (tree, _) in enumerate(grown)], self._thread_pool)
        return [(self._refreshed(index, tree, output), output) for index, (tree, output) in enumerate(grown)]

    def _refreshed(self, index: int, tree: Tree, output: int) -> Tree:
        job, communicator = self._job, self._dataset.targets.communicator
        tree = _writable(tree)
        nodes, vectors = tree.nodes, tree.vectors
        job.nodes, job.vectors = nodes, EMPTY if vectors is None else vectors
        job.tree, job.first_output = index, output
        job.n_outputs = n_outputs = 1 if vectors is None else vectors.shape[1]
        n_cells = n_outputs * len(nodes)
        if n_cells > self._n_cells:
            job.sums, job.cells = np.empty(2 * n_cells, np.int64), np.empty(n_cells, _CELL)
            self._n_cells = n_cells
        self._thread_pool.run(_sum_by_leaf, job, n_outputs)
        if communicator:
            job.sums[: 2 * n_cells] = communicator.sum(job.sums[: 2 * n_cells])
        _rewrite_nodes(job)
        return tree


class _Pruning(Struct):
    nodes: Nodes
    vectors: F32
    depths: I32  # zeros
    gamma: float
    max_depth: int
    rate: float


@task
def _prune(job: _Pruning, index: int, worker: int) -> None:
    nodes, depths, rate = job.nodes, job.depths, np.float32(job.rate)
    for number in range(len(nodes)):
        left = nodes[number].left
        if left >= 0:
            depths[left] = depths[left + 1] = depths[number] + 1
    for number in range(len(nodes) - 1, -1, -1):
        node, vector = nodes[number], part(job.vectors, number, len(job.vectors) // len(nodes))
        is_weak, left = (node.gain < np.float32(job.gamma)) | (depths[number] >= job.max_depth), node.left
        if is_weak and left >= 0 and nodes[left].left < 0 and nodes[left + 1].left < 0:
            node.left = node.right = -1
            node.category_count, node.value = 0, node.base_weight * rate
            for output in range(len(vector)):
                vector[output] *= rate


def _writable(tree: Tree) -> Tree:
    nodes = np.frombuffer(bytearray(tree.nodes.tobytes()), NODE)  # `copy` would go field by field
    return Tree(nodes, tree.categories, None if tree.vectors is None else tree.vectors.copy())


def prune(tree: Tree, params: Params) -> Tree:
    """From the bottom up, undo splits that gain less than `gamma` or lie below `max_depth`."""
    tree, size = _writable(tree), len(tree.nodes)
    job = _Pruning(
        nodes=tree.nodes,
        vectors=EMPTY if tree.vectors is None else tree.vectors,
        depths=np.zeros(size, np.int32),
        gamma=params.gamma,
        max_depth=min(params.max_depth or size, size),
        rate=rate_of(params),
    )
    _prune(job)
    return tree

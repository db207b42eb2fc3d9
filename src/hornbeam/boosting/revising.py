"""Updating existing trees: `refresh` renews statistics and leaves, and `prune` undoes splits."""

from collections.abc import Sequence

import numpy as np

from hornbeam.backends.base import not_finite
from hornbeam.boosting.checks import check_monotone, splits_by_depth
from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.trainer import Trainer
from hornbeam.boosting.tree_params import make_tree_params, rate_of
from hornbeam.data.meta_info import whole_scale
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.params import Params, resolve_constraints
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, F64, I32, I64
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import maximum, minimum
from hornbeam.tree.gain import Penalty, leaf_weight, score_at
from hornbeam.tree.state import TreeParams

Round = list[tuple[Tree, int]]  # each tree and its output


class TreeTrainer(Trainer):
    """A trainer that can take a round's trees through the updaters."""

    @cached_property
    def _tree_params(self) -> TreeParams:
        schema = self.margins.schema
        params = resolve_constraints(self.params, schema.names, schema.n_features)
        return make_tree_params(params, self.objective, self.margins.dataset)

    def _apply_updaters(
        self, trees: Round, updaters: Sequence[str], snapshot: Snapshot, gradients: Gradients | None
    ) -> Round:
        for updater in updaters:
            if updater == "prune":
                trees = [(prune(tree, self.params), output) for tree, output in trees]
            else:
                dataset, pairs = self.margins.dataset, self._gradient_pairs(snapshot, gradients)
                trees = refresh(trees, dataset, pairs, self.params, self._tree_params, self.thread_pool)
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
        part = originals.sliced(forest.n_rounds, forest.n_rounds + 1)
        trees = list(zip(part.trees, part.outputs.tolist(), strict=True))
        trees = self._apply_updaters(trees, self.params.updater, snapshot, gradients)
        cure = (
            "these updaters keep leaves that break it. End `updater` with `refresh`, and set `refresh_leaf`."
        )
        check_monotone(snapshot, Forest().appended(trees), cure)
        forest = forest.appended(trees)
        if originals.is_weighted:
            forest = forest.reweighted(originals.weights[: forest.n_trees])
        return snapshot.extended(forest)


class _Weighing(Struct):
    """One tree. The float arrays are outputs by nodes."""

    left: I32
    directions: I32  # for each node, the monotone constraint on the feature that it splits
    gradients: F64
    hessians: F64
    lowest: F64  # the bounds on each weight, which start out infinite
    highest: F64
    weights: F64
    scores: F64
    tree_params: TreeParams


@inline
def _bounded_weight(job: _Weighing, cell: int, penalty: Penalty) -> float:
    weight = leaf_weight(job.gradients[cell], job.hessians[cell], penalty)
    return minimum(maximum(weight, job.lowest[cell]), job.highest[cell])


@task
def _weigh(job: _Weighing, index: int, worker: int) -> None:
    """Parents come before their children. As in growing, a constrained split bounds both of its subtrees."""
    penalty = (job.tree_params.l2, job.tree_params.l1, job.tree_params.max_step)
    for cell in range(len(job.weights)):
        node = cell % len(job.left)
        job.weights[cell] = weight = _bounded_weight(job, cell, penalty)
        job.scores[cell] = score_at(weight, job.gradients[cell], job.hessians[cell], penalty)
        if job.left[node] < 0:
            continue
        left, direction = cell - node + job.left[node], job.directions[node]
        job.lowest[left] = job.lowest[left + 1] = job.lowest[cell]
        job.highest[left] = job.highest[left + 1] = job.highest[cell]
        if direction:
            low, high = (left, left + 1) if direction > 0 else (left + 1, left)
            below, above = _bounded_weight(job, low, penalty), _bounded_weight(job, high, penalty)
            # Children that are out of order meet at their parent's weight.
            job.highest[low] = job.lowest[high] = (below + above) / 2 if below <= above else weight


def _splits_by_depth(tree: Tree) -> list[I64]:
    return splits_by_depth(tree.nodes["left"], np.zeros(1, np.int64))


def refresh(
    grown: Round,
    dataset: Dataset,
    gradients: F32,
    params: Params,
    tree_params: TreeParams,
    thread_pool: ThreadPool,
) -> Round:
    """One round's trees, with the statistics and leaves that these gradients give.

    Gradients are summed as integers, so that the result does not depend on how the rows are divided.
    """
    communicator = dataset.targets.communicator
    scales = np.array(
        [[whole_scale(pairs[:, part], communicator) for pairs in gradients] for part in range(2)]
    )
    if np.isnan(scales).any():
        raise not_finite()
    outputs = [slice(output, output + 1) if tree.vectors is None else slice(None) for tree, output in grown]
    sums = [
        np.zeros((2, len(gradients[own]), len(tree.nodes)), np.int64)
        for (tree, _), own in zip(grown, outputs, strict=True)
    ]
    predictor = Predictor(Forest().appended(grown), dataset.schema.n_features)
    for start, table in dataset.blocks():
        leaves = predictor.leaves(table, thread_pool).T.astype(np.intp, order="C")
        for nodes, totals, own in zip(leaves, sums, outputs, strict=True):
            for part, output in np.ndindex(totals.shape[:2]):
                addends = (
                    gradients[own][output, start : start + table.n_rows, part] * scales[part, own][output]
                )
                np.add.at(totals[part, output], nodes, np.rint(addends).astype(np.int64))
    return [
        (_with_sums(tree, communicator.sum(totals) / scales[:, own, None], params, tree_params), output)
        for (tree, output), totals, own in zip(grown, sums, outputs, strict=True)
    ]


def _with_sums(tree: Tree, sums: F64, params: Params, tree_params: TreeParams) -> Tree:
    """The refreshed tree. `sums` is (gradient, Hessian) by outputs by nodes, filled in only at the leaves."""
    nodes = tree.nodes.copy()
    left, right, is_leaf = nodes["left"], nodes["right"], nodes["left"] < 0
    levels = _splits_by_depth(tree)
    for level in reversed(levels):
        sums[..., level] = sums[..., left[level]] + sums[..., right[level]]
    weights, scores = np.empty_like(sums)
    directions = np.zeros(len(nodes), np.int32)
    if tree_params.monotone is not EMPTY:
        directions[~is_leaf] = tree_params.monotone[nodes["feature"][~is_leaf]]
    job = _Weighing(
        left=left.copy(),
        directions=directions,
        gradients=sums[0],
        hessians=sums[1],
        lowest=np.full_like(weights, -np.inf),
        highest=np.full_like(weights, np.inf),
        weights=weights,
        scores=scores,
        tree_params=tree_params,
    )
    _weigh(job)
    score = scores.sum(axis=0)
    for level in levels:
        nodes["gain"][level] = score[left[level]] + score[right[level]] - score[level]
    nodes["cover"], nodes["base_weight"] = sums[1].sum(axis=0), weights[0]
    vectors = weights.T.astype(np.float32, order="C")
    if params.refresh_leaf:
        vectors[is_leaf] *= rate_of(params)
        nodes["value"][is_leaf] = vectors[is_leaf, 0]
    elif tree.vectors is not None:
        vectors[is_leaf] = tree.vectors[is_leaf]
    return Tree(nodes, tree.categories, None if tree.vectors is None else vectors)


def prune(tree: Tree, params: Params) -> Tree:
    """From the bottom up, undo splits that gain less than `gamma` or lie below `max_depth`."""
    nodes, vectors = tree.nodes.copy(), None if tree.vectors is None else tree.vectors.copy()
    left, right = nodes["left"], nodes["right"]
    for depth, level in reversed(list(enumerate(_splits_by_depth(tree)))):
        is_weak = (nodes["gain"][level] < params.gamma) | (0 < params.max_depth <= depth)
        undone = level[is_weak & (left[left[level]] < 0) & (left[right[level]] < 0)]
        left[undone] = right[undone] = -1
        nodes["category_count"][undone] = 0
        nodes["value"][undone] = nodes["base_weight"][undone] * rate_of(params)
        if vectors is not None:
            vectors[undone] *= rate_of(params)
    return Tree(nodes, tree.categories, vectors)

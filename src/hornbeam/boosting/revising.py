"""Changing existing trees: `refresh` renews statistics and leaves, and `prune` removes weak splits."""

import numpy as np

from hornbeam.backends.base import not_finite
from hornbeam.boosting.tree_params import rate_of
from hornbeam.data.dataset import Dataset
from hornbeam.data.integers import whole_scale
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.params import Params
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.tree.gain import leaf_weight, score_at
from hornbeam.tree.state import TreeParams


class _Sums(Struct):
    gradients: F64
    hessians: F64
    weights: F64
    scores: F64
    tree_params: TreeParams


@task
def _weigh(job: _Sums, index: int, worker: int) -> None:
    penalty = (job.tree_params.l2, job.tree_params.l1, job.tree_params.max_step)
    for node in range(len(job.weights)):
        gradient, hessian = job.gradients[node], job.hessians[node]
        job.weights[node] = leaf_weight(gradient, hessian, penalty)
        job.scores[node] = score_at(job.weights[node], gradient, hessian, penalty)


def _splits_by_depth(tree: Tree) -> list[I64]:
    left, right = tree.nodes["left"], tree.nodes["right"]
    levels, level = [], np.zeros(1, np.int64)
    while len(level := level[left[level] >= 0]):
        levels.append(level)
        level = np.concatenate([left[level], right[level]])
    return levels


def refresh(
    grown: list[tuple[Tree, int]],
    dataset: Dataset,
    gradients: F32,
    params: Params,
    tree_params: TreeParams,
    thread_pool: ThreadPool,
) -> list[tuple[Tree, int]]:
    """One round's trees with statistics from these gradients. Vector leaves take all of their outputs."""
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
    """`sums` is (gradient, Hessian) by outputs by nodes, so far only at the leaves."""
    nodes = tree.nodes.copy()
    left, right, is_leaf = nodes["left"], nodes["right"], nodes["left"] < 0
    levels = _splits_by_depth(tree)
    for level in reversed(levels):
        sums[..., level] = sums[..., left[level]] + sums[..., right[level]]
    weights, scores = np.empty_like(sums)
    _weigh(
        _Sums(gradients=sums[0], hessians=sums[1], weights=weights, scores=scores, tree_params=tree_params)
    )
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

"""Scoring nodes and candidate splits from their integer sums.

`score_splits` takes any number of outputs, monotone constraints, smoothing and a least count of rows. The
*plain* case, one output with none of those, has quicker functions that give the same scores.
"""

from typing import Any

import numpy as np

from hornbeam.runtime.hashing import derive_key, random_bits
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import I64, part
from hornbeam.runtime.vectors import Vector, convert, load, maximum, minimum, splat, unzip_lanes, where
from hornbeam.tree.gain import Penalty, leaf_weight, pair_score, score_at, score_numerator
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.state import GrowerState, leaf_width, penalty_of, sums_of

NO_SCORE = -np.inf
_SPLIT_DRAW = 3  # 0 and 1 derive the keys of a node's children, and 2 that of its features


@inline
def load_cells(cells: I64, first: int) -> tuple[Vector, Vector]:
    """The gradient sums and the Hessian sums of eight cells."""
    return unzip_lanes(load(cells, 2 * first, BIN_WORDS))


@inline
def bounded(state: GrowerState, node: int, output: int, weight: Any) -> Any:
    """The weight, clipped to what monotone constraints allow in this node."""
    if len(state.bounds):
        bounds = part(state.bounds, node * state.n_outputs + output, 2)
        return minimum(maximum(weight, bounds[0]), bounds[1])
    return weight


@inline
def real_sums(state: GrowerState, node: int, output: int) -> tuple[float, float]:
    """The node's gradient and Hessian sums, with the gradient scale undone."""
    sums, scale = sums_of(state, node), state.gradient_scale[output]
    return sums[2 * output] * scale.g, sums[2 * output + 1] * scale.h


@inline
def node_count(state: GrowerState, node: int) -> float:
    """The node's rows, if they are counted."""
    return real_sums(state, node, state.n_outputs - 1)[1]


@inline
def least_count(state: GrowerState) -> float:
    """`min_child_samples` in the scale of the count's integer sums, or else more than any such sum."""
    least = state.tree_params.min_child_samples * state.gradient_scale[state.n_outputs - 1].per_h
    return minimum(least, 2.0**62)


@inline
def _smoothed(state: GrowerState, weight: Any, count: Any, parent_weight: float) -> Any:
    """The mean of the two weights, in which the parent's counts as `path_smooth` rows."""
    return parent_weight + (weight - parent_weight) * (count / (count + state.tree_params.path_smooth))


@kernel
def node_weight(state: GrowerState, node: int, output: int) -> float:
    g, h = real_sums(state, node, output)
    weight = leaf_weight(g, h, penalty_of(state.tree_params))
    if len(state.parent_weights) and node > 0:
        parent_weight = state.parent_weights[node * leaf_width(state) + output]
        weight = _smoothed(state, weight, node_count(state, node), parent_weight)
    return bounded(state, node, output, weight)


@kernel
def node_score(state: GrowerState, node: int) -> float:
    score = 0.0
    for output in range(leaf_width(state)):
        g, h = real_sums(state, node, output)
        score += score_at(node_weight(state, node, output), g, h, penalty_of(state.tree_params))
    return score


@kernel
def node_cover(state: GrowerState, node: int) -> float:
    """The node's Hessian sum over all outputs."""
    cover = 0.0
    for output in range(leaf_width(state)):
        cover += real_sums(state, node, output)[1]
    return cover


@inline
def pooled_weight(g: Any, h: Any, penalty: Penalty) -> Any:
    """The weight that two leaves take when they must be equal."""
    return leaf_weight(g, h, (2.0 * penalty[0], 2.0 * penalty[1], penalty[2]))


@inline
def score_splits(state: GrowerState, node: int, left_sums: I64, stride: int, direction: Vector) -> Vector:
    """The scores of eight splits, or `NO_SCORE` where a child is too small or a constraint is broken.

    Each output's eight left sums start `stride` cells after the last's. `direction` is each split's monotone
    constraint.
    """
    totals, penalty = sums_of(state, node), penalty_of(state.tree_params)
    least = state.tree_params.min_child_weight
    score = left_cover = right_cover = left_count = right_count = splat(0.0, LANES)
    if state.tree_params.counts_rows:
        last = state.n_outputs - 1
        left_count = (
            convert(load_cells(left_sums, last * stride)[1], np.float64) * state.gradient_scale[last].h
        )
        right_count = node_count(state, node) - left_count
    for output in range(leaf_width(state)):
        scale, (g, h) = state.gradient_scale[output], load_cells(left_sums, output * stride)
        left_g, left_h = convert(g, np.float64) * scale.g, convert(h, np.float64) * scale.h
        right_g = convert(totals[2 * output] - g, np.float64) * scale.g
        right_h = convert(totals[2 * output + 1] - h, np.float64) * scale.h
        left_cover += left_h
        right_cover += right_h
        if has_free_weights(state):
            left, right = score_numerator(left_g, left_h, penalty), score_numerator(right_g, right_h, penalty)
            if penalty[0] == 0:  # an output may have no Hessian on one side, which then scores nothing
                left, left_h = where(left_h > 0.0, left, 0.0), where(left_h > 0.0, left_h, 1.0)
                right, right_h = where(right_h > 0.0, right, 0.0), where(right_h > 0.0, right_h, 1.0)
            score += pair_score(left, left_h, right, right_h, penalty[0])
            continue
        left, right = leaf_weight(left_g, left_h, penalty), leaf_weight(right_g, right_h, penalty)
        if len(state.parent_weights):
            own = node_weight(state, node, output)
            left, right = _smoothed(state, left, left_count, own), _smoothed(state, right, right_count, own)
        left, right = bounded(state, node, output, left), bounded(state, node, output, right)
        is_broken = direction * (right - left) < 0.0
        if leaf_width(state) == 1:
            score = where(is_broken, NO_SCORE, score)
        else:
            shared = bounded(state, node, output, pooled_weight(left_g + right_g, left_h + right_h, penalty))
            left, right = where(is_broken, shared, left), where(is_broken, shared, right)
        score += score_at(left, left_g, left_h, penalty) + score_at(right, right_g, right_h, penalty)
    smaller = minimum(left_cover, right_cover)
    has_rows = minimum(left_count, right_count) >= float(state.tree_params.min_child_samples)
    return where((smaller > 0.0) & (smaller >= least * leaf_width(state)) & has_rows, score, NO_SCORE)


@inline
def has_free_weights(state: GrowerState) -> bool:
    """Whether a leaf's weights depend on its own sums alone."""
    return len(state.bounds) + len(state.parent_weights) == 0


@inline
def has_free_scalar_leaves(state: GrowerState) -> bool:
    return leaf_width(state) == 1 and has_free_weights(state)


@inline
def draw_split(key: int, feature: int, n_splits: int) -> int:
    """Which of a feature's splits `extra_trees` tries in the node that has this key."""
    return random_bits(derive_key(key, _SPLIT_DRAW), feature & 0xFFFFFFFF) * maximum(n_splits, 0) >> 32


@inline
def is_plain(state: GrowerState) -> bool:
    return state.n_outputs == 1 and len(state.bounds) == 0


@inline
def plain_terms(state: GrowerState, node: int) -> Any:
    """What `plain_score` needs of a node, with the penalties in the gradient scale."""
    tree_params, scale, totals = state.tree_params, state.gradient_scale[0], sums_of(state, node)
    least = maximum(tree_params.min_child_weight * scale.per_h, 1.0)
    penalty = (
        tree_params.l2 * scale.per_h,
        tree_params.l1 * scale.per_g,
        tree_params.max_step * scale.h * scale.per_g,
    )
    return totals[0], totals[1], least, penalty, tree_params.l1 == 0.0 and tree_params.max_step == np.inf


@inline
def plain_score(g: Any, h: Any, terms: Any) -> Any:
    """`score_splits` for one output without constraints, from the left side's sums. Also for scalars.

    The gradient scale is a power of two, so the scores are the same once multiplied by `plain_scale`.
    """
    total_g, total_h, least, penalty, only_l2 = terms
    left_g, left_h = convert(g, np.float64), convert(h, np.float64)
    right_g, right_h = convert(total_g - g, np.float64), convert(total_h - h, np.float64)
    if only_l2:
        left, right = left_g * left_g, right_g * right_g
    else:
        left, right = score_numerator(left_g, left_h, penalty), score_numerator(right_g, right_h, penalty)
    score = pair_score(left, left_h, right, right_h, penalty[0])
    return where(minimum(left_h, right_h) >= least, score, NO_SCORE)


@inline
def plain_scale(state: GrowerState) -> float:
    return state.gradient_scale[0].g * state.gradient_scale[0].g * state.gradient_scale[0].per_h


@inline
def beats(score: float, feature: int, candidate: Any) -> bool:
    """Equal scores go to the lower feature, whatever order the features are searched in."""
    return (score > candidate.score) | ((score == candidate.score) & (feature < candidate.feature))

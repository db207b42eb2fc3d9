"""Shapley values by cover for one row at a time, where a group of rows would leave most lanes idle.

It is the tour of `shapley` with the quadrature's points in the lanes, and gives the same bits.
"""

from typing import Any

import numpy as np

from hornbeam.predict.rows import load_keys
from hornbeam.predict.shapley import (
    EDGE,
    FACTORS,
    FAIL_CREDIT,
    FAIL_RATIO,
    MAX_POINTS,
    PASS_CREDIT,
    PASS_RATIO,
    POINT_LANES,
    Explanation,
    set_factors,
    set_root_factors,
)
from hornbeam.predict.sharing import scratch_of
from hornbeam.predict.splits import KEYS, LEFT, WORDS, place_of, side_taken
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, I32, clear, view
from hornbeam.runtime.vectors import load, splat, store, where

# An edge's level: its factors, then the product down to it, and the sum below it.
_PRODUCT, _SUM, _LEVEL = FACTORS, FACTORS + MAX_POINTS, FACTORS + 2 * MAX_POINTS
_EDGE = np.dtype([*EDGE.descr, ("taken", np.int32), ("passes", np.int32)])  # `taken` is the row's side
_EDGE_WORDS = _EDGE.itemsize // 4


def row_scratch_words(n_places: int, depth: int) -> int:
    return (KEYS + 1) * n_places + (depth + 1) * (_LEVEL + _EDGE_WORDS)


@inline
def _product(parent: F32, own: F32, at: int, passes: int, reaches: int, share: Any) -> Any:
    ratio = load(own, where(passes != 0, PASS_RATIO, FAIL_RATIO) + at, POINT_LANES)
    return load(parent, _PRODUCT + at, POINT_LANES) * where(reaches != 0, ratio, share)


@inline
def _ascend(parent: F32, own: F32, at: int, passes: int, reaches: int, below: Any, total: Any) -> Any:
    """Hand the sum `below` an edge up, and return `total` with the edge's credit."""
    store(parent, _SUM + at, load(parent, _SUM + at, POINT_LANES) + below)
    change = load(own, where(passes != 0, PASS_CREDIT, FAIL_CREDIT) + at, POINT_LANES)
    credit = below * where(reaches != 0, change, np.float32(0))
    for lane in range(POINT_LANES):
        total += np.float32(credit[lane])
    return total


@inline
def _tour(job: Explanation, tree: int, column: int, n_lanes: int, scratch: I32, out: F32) -> None:
    splits, n_points, n_places = job.splits, job.n_points[tree], len(job.splits.features)
    steps, points, shares = splits.steps, job.rules[2 * MAX_POINTS * n_points :], job.shares
    sets, features, values, width = splits.sets, splits.features, splits.leaf_values, splits.leaf_width
    keys, last_edges, spare = scratch, scratch[KEYS * n_places :], scratch[(KEYS + 1) * n_places :]
    levels, edges = view(spare, np.float32), view(spare[(job.depth + 1) * _LEVEL :], _EDGE)

    set_root_factors(levels)
    for point in range(n_lanes):
        levels[_PRODUCT + point] = where(point < n_points, points[MAX_POINTS + point], np.float32(0))
    edges[0].z, edges[0].passes, edges[1].split, edges[1].side = 1, 1, splits.roots[tree], 0
    depth, is_new = 1, True
    while depth:
        edge, parent, own = edges[depth], levels[(depth - 1) * _LEVEL :], levels[depth * _LEVEL :]
        split, side = edge.split, edge.side
        if is_new and side == 0:
            edge.place, edge.taken = place_of(steps, split), side_taken(steps, sets, split, keys, keys, 0)
            edge.earlier = last_edges[edge.place]
        place, earlier = edge.place, edge.earlier
        reaches = edges[earlier].passes
        passes, total = reaches & (edge.taken ^ side ^ 1), out[features[place]]
        if is_new:
            share, link = shares[2 * split + side], steps[WORDS * split + LEFT + side]
            z, scale = edges[earlier].z * share, values[~link * width + column] if link < 0 else np.float32(1)
            set_factors(own, levels[earlier * _LEVEL :], z, scale, points, n_lanes)
            if link >= 0:
                for at in range(0, n_lanes, POINT_LANES):
                    store(own, _PRODUCT + at, _product(parent, own, at, passes, reaches, share))
                    store(own, _SUM + at, splat(np.float32(0), POINT_LANES))
                edge.z, edge.passes, last_edges[place] = z, passes, depth
                depth += 1
                edges[depth].split, edges[depth].side = link, 0
                continue
            for at in range(0, n_lanes, POINT_LANES):
                below = _product(parent, own, at, passes, reaches, share * scale)
                total = _ascend(parent, own, at, passes, reaches, below, total)
        else:
            for at in range(0, n_lanes, POINT_LANES):
                total = _ascend(parent, own, at, passes, reaches, load(own, _SUM + at, POINT_LANES), total)
            last_edges[place] = earlier
        out[features[place]] = total
        is_new, edge.side = side == 0, 1
        depth -= side


@task
def explain_row(job: Explanation, block: int, worker: int) -> None:
    splits, scratch, output = job.splits, scratch_of(job.scratch, worker), block % job.n_outputs
    out = job.out[block * (job.rows.n_columns + 1) :]
    clear(scratch)
    load_keys(job.rows, block // job.n_outputs, -1, splits, scratch, 1)
    for tree in range(len(splits.roots)):
        column, n_lanes = output - splits.outputs[tree], (job.n_points[tree] + POINT_LANES - 1) & -POINT_LANES
        if 0 <= column < splits.leaf_width and splits.roots[tree] >= 0:
            if n_lanes == POINT_LANES:  # as a constant, it takes the innermost loops away
                _tour(job, tree, column, POINT_LANES, scratch, out)
            else:
                _tour(job, tree, column, n_lanes, scratch, out)

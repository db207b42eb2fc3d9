"""Exact Shapley values and interactions, by quadrature, for many rows at once.

On the path to a leaf, let each feature have `z`, the part of the cover that its splits let through, and `s`,
which is 1 if the row satisfies them all and otherwise 0. With `F = (1 - t) z + t s` and `c = (s - z) / F`,
the leaf gives feature `i` its value times the integral of `c[i] * product(F)` for `t` from 0 to 1, and gives a
pair half that of `c[i] * c[j] * product(F)`. These are polynomials, so a few Gauss-Legendre points are exact.

One tour of a tree serves every leaf. An edge multiplies the product by the change in its feature's `F` on the
way down. On the way up it credits the feature with the change in `c`, times the sum over the leaves below.

Against a background row, an edge's share of the cover is 1 if that row takes it and otherwise 0.
"""

from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from hornbeam.predict.rows import Rows, load_keys
from hornbeam.predict.sharing import Scratch, scratch_of
from hornbeam.predict.splits import (
    KEYS,
    LEFT,
    SLOT,
    THRESHOLD,
    WORDS,
    Splits,
    is_in_set,
    place_of,
    side_taken,
)
from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64, U16, clear, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import Vector, bits_to_mask, load, mask_to_bits, minimum, splat, store, where

LANES = 16  # rows in a group
MAX_POINTS = 32
_POINT_LANES = 4

# An edge's factors, each a run of `MAX_POINTS`. Rows that `pass` satisfy every split on its feature so far.
# Those that `fail` did until this edge. For the rest, F changes by the edge's share and c stays.
_INVERSE, _C, _PASS_RATIO, _FAIL_RATIO, _PASS_CREDIT, _FAIL_CREDIT, _FACTORS = range(
    0, 7 * MAX_POINTS, MAX_POINTS
)

# One edge of the current path. Edge 0 stands for the root, and for "no earlier edge on this feature".
_EDGE = np.dtype([*((name, np.int32) for name in ("split", "side", "place", "earlier")), ("z", np.float32)])
_EDGE_WORDS, _EDGE_TYPE = _EDGE.itemsize // 4, from_dtype(_EDGE)
_Edges = Annotated[Any, _EDGE]


class Explanation(Struct):
    """Block `b` explains output `b % n_outputs` for `width` rows."""

    splits: Splits
    shares: F32
    rules: F32  # per number of points: the points, then their weights, each padded to `MAX_POINTS`
    n_points: I64  # per tree
    most_points: int
    depth: int  # of the deepest tree
    rows: Rows
    background: Rows  # without rows when cover is to be used
    n_outputs: int
    width: int
    wants_pairs: bool
    out: F32  # zeros
    scratch: Scratch


def scratch_words(n_places: int, depth: int, n_points: int, width: int, wants_pairs: bool) -> int:
    per_row = (KEYS + 1) * n_places + (n_places * (n_places + 1) // 2 if wants_pairs else 0)
    per_edge = _FACTORS + _EDGE_WORDS + 2 * n_points * width + width // LANES
    return per_row * width + (depth + 1) * per_edge + (KEYS * LANES + 1) * n_places


@inline
def _pair_of(first: int, second: int) -> int:
    low = minimum(first, second)
    high = first + second - low
    return (high * (high + 1) >> 1) + low


@inline
def _going_right(splits: Splits, split: int, keys: I32, width: int, row: int) -> int:
    """A bit for each row of a group."""
    slot, threshold = splits.steps[WORDS * split + SLOT], splits.steps[WORDS * split + THRESHOLD]
    if slot >= 0:
        return mask_to_bits(load(keys, slot * width + row, LANES) >= threshold)
    bits = 0
    for lane in range(LANES):
        bits |= is_in_set(splits.sets, threshold, keys[~slot * width + row + lane]) << lane
    return bits


@inline
def _set_factors(own: F32, earlier: F32, share: Any, earlier_z: Any, points: F32, n_points: int) -> None:
    z, one = earlier_z * share, np.float32(1)
    for at in range(0, n_points, _POINT_LANES):
        t = load(points, at, _POINT_LANES)
        lost = (one - t) * z
        inverse, before = one / (lost + t), load(earlier, _INVERSE + at, _POINT_LANES)
        c, c_before = (one - z) * inverse, load(earlier, _C + at, _POINT_LANES)
        store(own, _INVERSE + at, inverse)
        store(own, _C + at, c)
        store(own, _PASS_RATIO + at, (lost + t) * before)
        store(own, _FAIL_RATIO + at, lost * before)
        store(own, _PASS_CREDIT + at, c - c_before)
        store(own, _FAIL_CREDIT + at, one / (t - one) - c_before)


@inline
def _by_case(passing: int, reaching: int, if_pass: Any, if_fail: Any, otherwise: Any) -> Vector:
    failed = where(bits_to_mask(reaching, LANES), if_fail, otherwise)
    return where(bits_to_mask(passing, LANES), if_pass, failed)


@inline
def _credit(factors: F32, point: int, passing: int, reaching: int) -> Vector:
    return _by_case(
        passing, reaching, factors[_PASS_CREDIT + point], factors[_FAIL_CREDIT + point], np.float32(0)
    )


@inline
def _ratio(factors: F32, point: int, passing: int, reaching: int, share: Any) -> Vector:
    return _by_case(passing, reaching, factors[_PASS_RATIO + point], factors[_FAIL_RATIO + point], share)


@kernel
def _credit_pairs(
    edges: _Edges, depth: int, factors: F32, masks: U16, below: F32, n_points: int, n_groups: int, pairs: F32
) -> None:
    """Pair the last edge with each edge above it. Overwrites `below`, the sums under that edge."""
    edge, own = edges[depth], factors[depth * _FACTORS :]
    for group in range(n_groups):
        passing, reaching = masks[depth * n_groups + group], masks[edge.earlier * n_groups + group]
        for point in range(n_points):
            at = (group * n_points + point) * LANES
            store(below, at, load(below, at, LANES) * _credit(own, point, passing, reaching))
    for level in range(1, depth):
        other, own = edges[level], factors[level * _FACTORS :]
        if other.place == edge.place:
            continue
        out = pairs[_pair_of(other.place, edge.place) * n_groups * LANES :]
        for group in range(n_groups):
            passing, reaching = masks[level * n_groups + group], masks[other.earlier * n_groups + group]
            total = splat(np.float32(0), LANES)
            for point in range(n_points):
                total += load(below, (group * n_points + point) * LANES, LANES) * _credit(
                    own, point, passing, reaching
                )
            store(out, group * LANES, load(out, group * LANES, LANES) + total)


@kernel
def _tour(job: Explanation, tree: int, column: int, width: int, keys: I32, credits: F32, spare: I32) -> None:
    """Add one tree's credits: a run of `width` per feature in use, then per pair of them."""
    splits, n_points, n_groups, n_edges = job.splits, job.n_points[tree], width // LANES, job.depth + 1
    steps, n_places, level_size = splits.steps, len(splits.features), n_points * width
    points = job.rules[2 * MAX_POINTS * n_points :]
    # Per edge and point: the product down to it, and the sum of leaf values times products below it.
    room = n_edges * job.most_points * width
    products, sums = view(spare, np.float32), view(spare[room:], np.float32)
    factors, rest = view(spare[2 * room :], np.float32), spare[2 * room + n_edges * _FACTORS :]
    edges, rest = view(rest, _EDGE_TYPE), rest[n_edges * _EDGE_WORDS :]
    masks, last_edges = view(rest, np.uint16), rest[n_edges * n_groups :]
    background = keys[KEYS * n_places * width :]

    edges[0].z = 1
    for point in range(MAX_POINTS):
        factors[_INVERSE + point], factors[_C + point] = 1, 0
    for group in range(n_groups):
        masks[group] = (1 << LANES) - 1
        for point in range(n_points):
            store(products, (group * n_points + point) * LANES, splat(points[MAX_POINTS + point], LANES))

    depth = 1
    edges[1].split, edges[1].side = splits.roots[tree], 0
    is_descending = True
    while depth:
        edge, own = edges[depth], factors[depth * _FACTORS :]
        split, side = np.int64(edge.split), np.int64(edge.side)
        above, below = sums[(depth - 1) * level_size :], sums[depth * level_size :]
        is_live = True
        if is_descending:
            place = place_of(steps, split)
            earlier, share = last_edges[place], job.shares[2 * split + side]
            if job.background.n_rows:
                share = np.float32(side_taken(steps, splits.sets, split, background, background, 0) == side)
            edge.place, edge.earlier, edge.z = place, earlier, edges[earlier].z * share
            any_passing = 0
            for group in range(n_groups):
                # The rows that pass the right edge are those that reached the left one and failed it.
                others = (
                    masks[depth * n_groups + group]
                    if side
                    else _going_right(splits, split, keys, width, group * LANES)
                )
                passing = masks[earlier * n_groups + group] & ~others
                masks[depth * n_groups + group] = passing
                any_passing |= passing
            is_live = any_passing != 0 or edge.z != 0
            link, parent = steps[WORDS * split + LEFT + side], products[(depth - 1) * level_size :]
            if is_live:
                _set_factors(own, factors[earlier * _FACTORS :], share, edges[earlier].z, points, n_points)
                is_leaf = link < 0
                scale = splits.leaf_values[~link * splits.leaf_width + column] if is_leaf else np.float32(1)
                target = below if is_leaf else products[depth * level_size :]
                for group in range(n_groups):
                    passing, reaching = masks[depth * n_groups + group], masks[earlier * n_groups + group]
                    for point in range(n_points):
                        at = (group * n_points + point) * LANES
                        store(below, at, splat(np.float32(0), LANES))
                        store(
                            target,
                            at,
                            load(parent, at, LANES) * _ratio(own, point, passing, reaching, share) * scale,
                        )
                if not is_leaf:
                    last_edges[place] = depth
                    depth += 1
                    edges[depth].split, edges[depth].side = link, 0
                    continue
        if is_live:
            earlier, out = np.int64(edge.earlier), credits[edge.place * width :]
            last_edges[edge.place] = earlier
            for group in range(n_groups):
                passing, reaching = masks[depth * n_groups + group], masks[earlier * n_groups + group]
                total = splat(np.float32(0), LANES)
                for point in range(n_points):
                    at = (group * n_points + point) * LANES
                    leaves = load(below, at, LANES)
                    store(above, at, load(above, at, LANES) + leaves)
                    total += leaves * _credit(own, point, passing, reaching)
                store(out, group * LANES, load(out, group * LANES, LANES) + total)
            if job.wants_pairs:
                _credit_pairs(
                    edges, depth, factors, masks, below, n_points, n_groups, credits[n_places * width :]
                )
        is_descending = side == 0
        edge.side = 1
        depth -= side


@kernel
def _write_row(job: Explanation, credits: F32, width: int, out: F32) -> None:
    features, size = job.splits.features, job.rows.n_columns + 1
    pairs = credits[minimum(len(features) * width, len(credits)) :]
    for place in range(len(features)):
        own = np.float64(credits[place * width]) / (job.background.n_rows or 1)
        if not job.wants_pairs:
            out[features[place]] = own
            continue
        line = out[features[place] * size :]
        for other in range(len(features)):
            half = pairs[_pair_of(place, other) * width] * np.float32(0.5)
            line[features[other]] = half
            own -= half
        line[features[place]] = own


@task
def explain_block(job: Explanation, block: int, worker: int) -> None:
    splits, scratch, output = job.splits, scratch_of(job.scratch, worker), block % job.n_outputs
    start, n_places, size = block // job.n_outputs * job.width, len(splits.features), job.rows.n_columns + 1
    count = minimum(job.width, job.rows.n_rows - start)
    width = (count + LANES - 1) // LANES * LANES
    n_credits = (n_places + (_pair_of(0, n_places) if job.wants_pairs else 0)) * width
    clear(scratch)
    n_keys = KEYS * n_places * (width + LANES)  # the last part is the background row's
    credits, keys = view(scratch[:n_credits], np.float32), scratch[n_credits : n_credits + n_keys]
    for row in range(count):
        load_keys(job.rows, start + row, -1, splits, keys[row:], width)
    for reference in range(job.background.n_rows or 1):
        if job.background.n_rows:
            load_keys(job.background, reference, reference - 1, splits, keys[KEYS * n_places * width :], 1)
        for tree in range(len(splits.roots)):
            column = output - splits.outputs[tree]
            if 0 <= column < splits.leaf_width and splits.roots[tree] >= 0:
                _tour(job, tree, column, width, keys, credits, scratch[n_credits + n_keys :])
    for row in range(count):
        first = ((start + row) * job.n_outputs + output) * (size * size if job.wants_pairs else size)
        _write_row(job, credits[row:], width, job.out[first:])

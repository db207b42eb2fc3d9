"""Exact SHAP values and interactions of trees, by quadrature.

The values are those of path-dependent TreeSHAP (Lundberg, Erion and Lee, 2018) or, given background rows, of
interventional SHAP (Lundberg et al., 2020). They are computed as integrals, following Owen (1972).

On the path to a leaf, let each feature have `z`, the fraction of the cover that its splits let through, and
`s`, which is 1 if the row satisfies them all and otherwise 0. Let `F = (1 - t) z + t s` and
`c = (s - z) / F`. The leaf gives feature `i` its value times the integral of `c[i] * product(F)` for `t` from
0 to 1, and gives a pair half that of `c[i] * c[j] * product(F)`. These are polynomials, so a few
Gauss-Legendre points are exact.

One depth-first traversal serves every leaf. On the way down, an edge multiplies the product by the change in
its feature's `F`. On the way up, it credits the feature with the change in `c`, times the sum over the leaves
below.

Against a background row, an edge's fraction of the cover is 1 if that row takes it and otherwise 0.
"""

from typing import Any

import numpy as np

from hornbeam.predict.engine import Scratch, scratch_of
from hornbeam.predict.rows import Rows, load_keys
from hornbeam.predict.splits import (
    KEY_INDEX,
    KEYS,
    LEFT,
    THRESHOLD,
    WORDS,
    Splits,
    is_in_set,
    place_of,
    side_taken,
)
from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import look_up
from hornbeam.runtime.spans import F32, I32, I64, U16, clear, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    load,
    mask_to_bits,
    maximum,
    minimum,
    splat,
    store,
    where,
)

LANES = 16  # rows in a group
MAX_POINTS = 32
POINT_LANES = 4
_CELL = 2 * LANES  # a group's products at one point, then its sums

# An edge's factors, each a run of `MAX_POINTS`. Rows that `pass` satisfy every split on its feature so far.
# Those that `fail` did until this edge. For the rest, F changes by the edge's fraction and c stays.
_INVERSE, _C, PASS_RATIO, FAIL_RATIO, PASS_CREDIT, FAIL_CREDIT, FACTORS = range(0, 7 * MAX_POINTS, MAX_POINTS)

# One edge of the current path. Edge 0 stands for the root, and for "no earlier edge on this feature".
EDGE = np.dtype([*((name, np.int32) for name in ("split", "side", "place", "earlier")), ("z", np.float32)])
_EDGE_WORDS = EDGE.itemsize // 4


class Explanation(Struct):
    """Block `b` explains output `b % n_outputs` for `width` rows."""

    splits: Splits
    fractions: F32
    rules: F32  # per number of points: the points, then their weights, each padded to `MAX_POINTS`
    n_points: I64  # per tree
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
    per_edge = FACTORS + _EDGE_WORDS + 2 * n_points * width + width // LANES
    return per_row * width + (depth + 1) * per_edge + (KEYS * LANES + 1) * n_places


@inline
def pair_of(first: int, second: int) -> int:
    """The index of an unordered pair in a triangular matrix."""
    low = minimum(first, second)
    high = first + second - low
    return (high * (high + 1) >> 1) + low


@inline
def going_right(splits: Splits, split: int, keys: I32, width: int, row: int) -> int:
    """A bit for each row of a group."""
    key_index = splits.records[WORDS * split + KEY_INDEX]
    threshold = splits.records[WORDS * split + THRESHOLD]
    if key_index >= 0:
        return mask_to_bits(load(keys, key_index * width + row, LANES) >= threshold)
    size = splits.sets[threshold]
    if size > 0:
        codes = load(keys, ~key_index * width + row, LANES)
        words = look_up(
            splits.sets, threshold + 1, bit_length((size - 1) >> 5), minimum(codes, size - 1) >> 5
        )
        return mask_to_bits((((words >> (codes & 31)) & 1) != 0) & (codes < size))
    bits = 0
    for lane in range(LANES):
        bits |= is_in_set(splits.sets, threshold, keys[~key_index * width + row + lane]) << lane
    return bits


@inline
def set_root_factors(factors: F32) -> None:
    for point in range(MAX_POINTS):
        factors[_INVERSE + point], factors[_C + point] = 1, 0


@inline
def set_factors(own: F32, earlier: F32, z: Any, scale: Any, points: F32, n_points: int) -> None:
    """`earlier` belongs to the last edge on the same feature. The ratios include `scale`."""
    one = np.float32(1)
    for at in range(0, n_points, POINT_LANES):
        t = load(points, at, POINT_LANES)
        lost = (one - t) * z
        inverse, before = one / (lost + t), load(earlier, _INVERSE + at, POINT_LANES) * scale
        c, c_before = (one - z) * inverse, load(earlier, _C + at, POINT_LANES)
        store(own, _INVERSE + at, inverse)
        store(own, _C + at, c)
        store(own, PASS_RATIO + at, (lost + t) * before)
        store(own, FAIL_RATIO + at, lost * before)
        store(own, PASS_CREDIT + at, c - c_before)
        store(own, FAIL_CREDIT + at, one / (t - one) - c_before)


@inline
def _by_case(passing: int, reaching: int, if_pass: Any, if_fail: Any, otherwise: Any) -> Vector:
    failed = where(bits_to_mask(reaching, LANES), if_fail, otherwise)
    return where(bits_to_mask(passing, LANES), if_pass, failed)


@inline
def _credit(factors: F32, point: int, passing: int, reaching: int) -> Vector:
    return _by_case(
        passing, reaching, factors[PASS_CREDIT + point], factors[FAIL_CREDIT + point], np.float32(0)
    )


@inline
def _ratio(factors: F32, point: int, passing: int, reaching: int, fraction: Any) -> Vector:
    return _by_case(passing, reaching, factors[PASS_RATIO + point], factors[FAIL_RATIO + point], fraction)


@inline
def _mask_edge(splits: Splits, edge: Any, keys: I32, reaching: U16, passing: U16) -> bool:
    """Find the rows that pass the edge, and say whether any does."""
    any_passing, width = 0, len(passing) * LANES
    for group in range(len(passing)):
        # The right edge follows the left, whose masks are still here.
        others = passing[group] if edge.side else going_right(splits, edge.split, keys, width, group * LANES)
        passing[group] = reaching[group] & ~others
        any_passing |= passing[group]
    return any_passing != 0


@inline
def _descend(
    factors: F32, fraction: Any, reaching: U16, passing: U16, parent: F32, level: F32, n_points: int
) -> None:
    """A level holds, per group and point, the product down to an edge and then the sum below it."""
    for group in range(len(passing)):
        passes, reaches = passing[group], reaching[group]
        for point in range(n_points):
            at = (group * n_points + point) * _CELL
            store(level, at, load(parent, at, LANES) * _ratio(factors, point, passes, reaches, fraction))
            store(level, at + LANES, splat(np.float32(0), LANES))


@inline
def _ascend(
    factors: F32,
    fraction: Any,
    reaching: U16,
    passing: U16,
    parent: F32,
    level: F32,
    n_points: int,
    is_leaf: bool,
    out: F32,
) -> None:
    """Credit the edge's feature. Each sum below the edge is replaced by its part of that credit."""
    for group in range(len(passing)):
        passes, reaches = passing[group], reaching[group]
        total = load(out, group * LANES, LANES)
        for point in range(n_points):
            at = (group * n_points + point) * _CELL
            if is_leaf:
                below = load(parent, at, LANES) * _ratio(factors, point, passes, reaches, fraction)
            else:
                below = load(level, at + LANES, LANES)
            credit = below * _credit(factors, point, passes, reaches)
            store(parent, at + LANES, load(parent, at + LANES, LANES) + below)
            store(level, at + LANES, credit)
            total += credit
        store(out, group * LANES, total)


@inline
def _credit_pair(factors: F32, reaching: U16, passing: U16, level: F32, n_points: int, out: F32) -> None:
    """Pair an edge with one further down, whose `level` has been through `_ascend`."""
    for group in range(len(passing)):
        passes, reaches = passing[group], reaching[group]
        total = load(out, group * LANES, LANES)
        for point in range(n_points):
            credit = load(level, (group * n_points + point) * _CELL + LANES, LANES)
            total += credit * _credit(factors, point, passes, reaches)
        store(out, group * LANES, total)


@inline
def _masks_of(masks: U16, edge: int, n_groups: int) -> U16:
    return masks[edge * n_groups :][:n_groups]


@inline
def _traverse(
    job: Explanation, tree: int, column: int, n_points: int, width: int, keys: I32, credits: F32, spare: I32
) -> None:
    """Add one tree's credits: a run of `width` per feature in use, then per pair of them."""
    splits, n_groups, n_edges = job.splits, width // LANES, job.depth + 1
    records, n_places, level_size = splits.records, len(splits.features), 2 * n_points * width
    points, background = job.rules[2 * MAX_POINTS * n_points :], keys[KEYS * n_places * width :]
    levels, spare = view(spare, np.float32), spare[n_edges * level_size :]
    factors, spare = view(spare, np.float32), spare[n_edges * FACTORS :]
    edges, spare = view(spare, EDGE), spare[n_edges * _EDGE_WORDS :]
    masks, last_edges = view(spare, np.uint16), spare[len(spare) - n_places :]

    set_root_factors(factors)
    for group in range(n_groups):
        masks[group] = (1 << LANES) - 1
        for point in range(n_points):
            store(levels, (group * n_points + point) * _CELL, splat(points[MAX_POINTS + point], LANES))
            store(levels, (group * n_points + point) * _CELL + LANES, splat(np.float32(0), LANES))
    edges[0].z, edges[1].split, edges[1].side = 1, splits.roots[tree], 0
    depth, is_descending = 1, True
    while depth:
        edge, own = edges[depth], factors[depth * FACTORS :]
        split, side = edge.split, edge.side
        if is_descending and side == 0:
            edge.place = place_of(records, split)
            edge.earlier = last_edges[edge.place]
        place, earlier = edge.place, edge.earlier
        reaching, passing = _masks_of(masks, earlier, n_groups), _masks_of(masks, depth, n_groups)
        parent, level = levels[(depth - 1) * level_size :], levels[depth * level_size :]
        out = credits[place * width :]
        fraction, is_live = job.fractions[2 * split + side], True
        if is_descending:
            if job.background.n_rows:
                fraction = np.float32(
                    side_taken(records, splits.sets, split, background, background, 0) == side
                )
            edge.z, ref = edges[earlier].z * fraction, records[WORDS * split + LEFT + side]
            # If no row passes and no cover gets through, everything below the edge is zero.
            is_live = _mask_edge(splits, edge, keys, reaching, passing) or edge.z != 0
            scale = splits.leaf_values[~ref * splits.leaf_width + column] if ref < 0 else np.float32(1)
            set_factors(own, factors[earlier * FACTORS :], edge.z, scale, points, n_points)
            if is_live and ref >= 0:
                _descend(own, fraction, reaching, passing, parent, level, n_points)
                last_edges[place] = depth
                depth += 1
                edges[depth].split, edges[depth].side = ref, 0
                continue
            if is_live:
                _ascend(own, fraction * scale, reaching, passing, parent, level, n_points, True, out)
        else:
            _ascend(own, fraction, reaching, passing, parent, level, n_points, False, out)
            last_edges[place] = earlier
        if job.wants_pairs and is_live:
            for above in range(1, depth):
                other = edges[above]
                if other.place != place:
                    reaching = _masks_of(masks, other.earlier, n_groups)
                    passing = _masks_of(masks, above, n_groups)
                    out = credits[(n_places + pair_of(other.place, place)) * width :]
                    _credit_pair(factors[above * FACTORS :], reaching, passing, level, n_points, out)
        # After a left edge comes its right sibling, and after a right edge its parent.
        is_descending, edge.side = side == 0, 1
        depth -= side


@kernel
def _explain_tree(
    job: Explanation, tree: int, column: int, width: int, keys: I32, credits: F32, spare: I32
) -> None:
    # A constant number of points lets the innermost loops unroll.
    n_points = job.n_points[tree]
    if n_points == 2:
        _traverse(job, tree, column, 2, width, keys, credits, spare)
    elif n_points == 3:
        _traverse(job, tree, column, 3, width, keys, credits, spare)
    elif n_points == 4:
        _traverse(job, tree, column, 4, width, keys, credits, spare)
    else:
        _traverse(job, tree, column, n_points, width, keys, credits, spare)


@kernel
def _write_row(job: Explanation, credits: F32, width: int, out: F32) -> None:
    features, size = job.splits.features, job.rows.n_columns + 1
    pairs = credits[minimum(len(features) * width, len(credits)) :]
    for place in range(len(features)):
        own = np.float64(credits[place * width]) / maximum(job.background.n_rows, 1)
        if not job.wants_pairs:
            out[features[place]] = own
            continue
        line = out[features[place] * size :]
        for other in range(len(features)):
            half = pairs[pair_of(place, other) * width] * np.float32(0.5 / maximum(job.background.n_rows, 1))
            line[features[other]] = half
            own -= half
        line[features[place]] = own


@task
def explain_block(job: Explanation, block: int, worker: int) -> None:
    splits, scratch, output = job.splits, scratch_of(job.scratch, worker), block % job.n_outputs
    start, n_places, size = block // job.n_outputs * job.width, len(splits.features), job.rows.n_columns + 1
    count = minimum(job.width, job.rows.n_rows - start)
    width = (count + LANES - 1) // LANES * LANES
    n_credits = (n_places + (pair_of(0, n_places) if job.wants_pairs else 0)) * width
    clear(scratch)
    n_keys = KEYS * n_places * (width + LANES)  # the last part is the background row's
    credits, keys = view(scratch[:n_credits], np.float32), scratch[n_credits : n_credits + n_keys]
    for row in range(count):
        load_keys(job.rows, start + row, -1, splits, keys[row:], width)
    for reference in range(maximum(job.background.n_rows, 1)):  # without a background, once
        if job.background.n_rows:
            load_keys(job.background, reference, reference - 1, splits, keys[KEYS * n_places * width :], 1)
        for tree in range(len(splits.roots)):
            column = output - splits.outputs[tree]
            if 0 <= column < splits.leaf_width and splits.roots[tree] >= 0:
                _explain_tree(job, tree, column, width, keys, credits, scratch[n_credits + n_keys :])
    for row in range(count):
        first = ((start + row) * job.n_outputs + output) * (size * size if job.wants_pairs else size)
        _write_row(job, credits[row:], width, job.out[first:])


# For one or two rows, a group would leave most lanes idle. The rest of this file makes the same traversal
# with the quadrature's points in the lanes instead. It takes no background, and gives the same bits.

# An edge's level: its factors, then the product down to it, and the sum below it.
_PRODUCT, _SUM, _LEVEL = FACTORS, FACTORS + MAX_POINTS, FACTORS + 2 * MAX_POINTS
_ROW_EDGE = np.dtype([*EDGE.descr, ("taken", np.int32), ("passes", np.int32)])  # `taken` is the row's side
_ROW_EDGE_WORDS = _ROW_EDGE.itemsize // 4


def row_scratch_words(n_places: int, depth: int) -> int:
    return (KEYS + 1) * n_places + (depth + 1) * (_LEVEL + _ROW_EDGE_WORDS)


@inline
def _row_product(parent: F32, own: F32, at: int, passes: int, reaches: int, fraction: Any) -> Any:
    ratio = load(own, where(passes != 0, PASS_RATIO, FAIL_RATIO) + at, POINT_LANES)
    return load(parent, _PRODUCT + at, POINT_LANES) * where(reaches != 0, ratio, fraction)


@inline
def _ascend_row(parent: F32, own: F32, at: int, passes: int, reaches: int, below: Any, total: Any) -> Any:
    """Hand the sum `below` an edge up, and return `total` with the edge's credit."""
    store(parent, _SUM + at, load(parent, _SUM + at, POINT_LANES) + below)
    change = load(own, where(passes != 0, PASS_CREDIT, FAIL_CREDIT) + at, POINT_LANES)
    credit = below * where(reaches != 0, change, np.float32(0))
    for lane in range(POINT_LANES):
        total += np.float32(credit[lane])
    return total


@inline
def _traverse_for_row(job: Explanation, tree: int, column: int, n_lanes: int, scratch: I32, out: F32) -> None:
    splits, n_points, n_places = job.splits, job.n_points[tree], len(job.splits.features)
    records, points, fractions = splits.records, job.rules[2 * MAX_POINTS * n_points :], job.fractions
    sets, features, values, width = splits.sets, splits.features, splits.leaf_values, splits.leaf_width
    keys, last_edges, spare = scratch, scratch[KEYS * n_places :], scratch[(KEYS + 1) * n_places :]
    levels, edges = view(spare, np.float32), view(spare[(job.depth + 1) * _LEVEL :], _ROW_EDGE)

    set_root_factors(levels)
    for point in range(n_lanes):
        levels[_PRODUCT + point] = where(point < n_points, points[MAX_POINTS + point], np.float32(0))
    edges[0].z, edges[0].passes, edges[1].split, edges[1].side = 1, 1, splits.roots[tree], 0
    depth, is_descending = 1, True
    while depth:
        edge, parent, own = edges[depth], levels[(depth - 1) * _LEVEL :], levels[depth * _LEVEL :]
        split, side = edge.split, edge.side
        if is_descending and side == 0:
            edge.place, edge.taken = place_of(records, split), side_taken(records, sets, split, keys, keys, 0)
            edge.earlier = last_edges[edge.place]
        place, earlier = edge.place, edge.earlier
        reaches = edges[earlier].passes
        passes, total = reaches & int(edge.taken == side), out[features[place]]
        if is_descending:
            fraction, ref = fractions[2 * split + side], records[WORDS * split + LEFT + side]
            z = edges[earlier].z * fraction
            scale = values[~ref * width + column] if ref < 0 else np.float32(1)
            set_factors(own, levels[earlier * _LEVEL :], z, scale, points, n_lanes)
            if ref >= 0:
                for at in range(0, n_lanes, POINT_LANES):
                    store(own, _PRODUCT + at, _row_product(parent, own, at, passes, reaches, fraction))
                    store(own, _SUM + at, splat(np.float32(0), POINT_LANES))
                edge.z, edge.passes, last_edges[place] = z, passes, depth
                depth += 1
                edges[depth].split, edges[depth].side = ref, 0
                continue
            for at in range(0, n_lanes, POINT_LANES):
                below = _row_product(parent, own, at, passes, reaches, fraction * scale)
                total = _ascend_row(parent, own, at, passes, reaches, below, total)
        else:
            for at in range(0, n_lanes, POINT_LANES):
                total = _ascend_row(
                    parent, own, at, passes, reaches, load(own, _SUM + at, POINT_LANES), total
                )
            last_edges[place] = earlier
        out[features[place]] = total
        is_descending, edge.side = side == 0, 1
        depth -= side


@task
def explain_row(job: Explanation, block: int, worker: int) -> None:
    splits, scratch, output = job.splits, scratch_of(job.scratch, worker), block % job.n_outputs
    out = job.out[block * (job.rows.n_columns + 1) :]
    clear(scratch)
    load_keys(job.rows, block // job.n_outputs, -1, splits, scratch, 1)
    for tree in range(len(splits.roots)):
        column = output - splits.outputs[tree]
        n_lanes = (job.n_points[tree] + POINT_LANES - 1) & -POINT_LANES  # rounded up to whole vectors
        if 0 <= column < splits.leaf_width and splits.roots[tree] >= 0:
            if n_lanes == POINT_LANES:  # as a constant, it takes the innermost loops away
                _traverse_for_row(job, tree, column, POINT_LANES, scratch, out)
            else:
                _traverse_for_row(job, tree, column, n_lanes, scratch, out)

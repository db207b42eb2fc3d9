"""Screening the splits of vector leaves in float32, so that only those near the best are scored exactly.

The estimates come with a bound on their error. A split is passed over only if it is sure to score less than
another, so screening never changes a tree.

Each left sum is cut to its top 30 bits, which moves it by less than one *unit*. With Hessians measured in
`l2`, a score's square root is the length of a vector of terms `g / sqrt(1 + h)`, two for each output. So the
cut moves that root by less than the length of the vector of gradient units. The Hessians' units and float32's
rounding add a relative error.
"""

import itertools
from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import bit_length, prefetch
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, clear, part, view
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    convert,
    load,
    mask_to_bits,
    max_lane,
    maximum,
    minimum,
    reinterpret,
    splat,
    sqrt,
    store,
    unzip_lanes,
    where,
    zip_lanes,
)
from hornbeam.tree.layout import BIN_WORDS, LANES, HistogramLayout
from hornbeam.tree.numeric_splits import bins_in_use, lanes_with_missing_rows, sums_before_first_bin
from hornbeam.tree.scoring import least_count, load_cells, node_cover
from hornbeam.tree.state import (
    GrowerState,
    TreeParams,
    histogram_of,
    lanes_of,
    leaf_width,
    searched_node,
    sums_of,
)

_KEPT_BITS = 30
_LARGEST_ERROR = 1 / 16  # relative; beyond it every split is scored exactly
_RULED_OUT = -1.0  # the estimate for a split with a child that is sure to be too small

# A worker's `estimates` start with the least that deserves an exact score, which is 0 or more unless all do,
# and the block's first cell as an int64. Three arrays as long as the block's cells follow.
_HEADER = 16
_MISSING_RIGHT, _MISSING_LEFT, _LEFT_COVERS = range(3)


def can_screen(tree_params: TreeParams, n_outputs: int) -> bool:
    """The bound holds for an L2 penalty alone. One output is scored exactly about as quickly."""
    is_l2 = tree_params.l2 > 0 and tree_params.l1 == 0 and tree_params.max_step == np.inf
    has_options = tree_params.monotone is not EMPTY or tree_params.path_smooth or tree_params.extra_trees
    return n_outputs > 1 and is_l2 and not has_options


def estimate_words(layout: HistogramLayout) -> int:
    """The length of a worker's part of `GrowerState.estimates`."""
    block_starts = np.append(layout.groups["first_cell"], layout.n_cells)[layout.block_starts].tolist()
    most_cells = max((stop - start for start, stop in itertools.pairwise(block_starts)), default=0)
    return _HEADER + 3 * -(-most_cells // _HEADER) * _HEADER


@inline
def _array_for(estimates: F32, group: Any, which: int) -> F32:
    cells = part(estimates[_HEADER:], which, (len(estimates) - _HEADER) // 3)
    return cells[group.first_cell - view(estimates, np.int64)[1] :][: LANES * group.n_bins]


@inline
def promising_lanes(state: GrowerState, group: Any, missing_left: bool, code: int, worker: int) -> int:
    """The lanes whose split after this bin may be the block's best, once `screen_block` has run."""
    estimates = part(state.estimates, worker, state.estimate_words)
    scores = load(_array_for(estimates, group, _MISSING_RIGHT + missing_left), code * LANES, LANES)
    return where(estimates[0] < 0, 255, mask_to_bits(scores >= estimates[0]))


@inline
def _shift(state: GrowerState, largest: float) -> int:
    """The low bits to cut from any sum of integers that are at most `largest`, which is a power of two."""
    bits = bit_length(state.nodes[0].n_rows) + maximum((reinterpret(largest, np.int64) >> 52) - 1023, 0)
    return maximum(bits - _KEPT_BITS, 0)


@inline
def _units(state: GrowerState, output: int) -> tuple[int, int, float, float]:
    """The shifts of an output's gradient and Hessian sums, and what 1 is then worth, the latter in `l2`."""
    scale = state.gradient_scale[output]
    g_shift, h_shift = (
        _shift(state, scale.largest_g * scale.per_g),
        _shift(state, scale.largest_h * scale.per_h),
    )
    return g_shift, h_shift, scale.g * (1 << g_shift), scale.h * (1 << h_shift) / state.tree_params.l2


@kernel
def _add_output(
    state: GrowerState,
    node: int,
    output: int,
    group: Any,
    lanes: int,
    missing_left: bool,
    largest_unit: float,
    scores: F32,
    covers: F32,
) -> bool:
    """Add one output's terms for each bin, and say whether no side had a negative Hessian."""
    g_shift, h_shift, g_unit, h_unit = _units(state, output)
    g_factor, h_factor = np.float32((g_unit / largest_unit) * (g_unit / largest_unit)), np.float32(h_unit)
    shifts = convert(zip_lanes(splat(g_shift, LANES), splat(h_shift, LANES)), np.uint64)
    total_g = splat(np.int32(sums_of(state, node)[2 * output] >> g_shift), LANES)
    total_h = splat(np.int32(sums_of(state, node)[2 * output + 1] >> h_shift), LANES)
    first_g, first_h = sums_before_first_bin(histogram_of(state, node, output), group, missing_left)
    bins = histogram_of(state, node, output)[2 * group.first_cell :]
    left, signs, to_next_output = zip_lanes(first_g, first_h), total_h, 2 * state.layout.n_cells
    for cell in range(0, len(scores), LANES):
        prefetch(bins, 2 * cell + to_next_output)
        prefetch(bins, 2 * cell + to_next_output + LANES)
        left += load(bins, 2 * cell, BIN_WORDS)
        # AVX2 cannot shift an int64 with its sign, but the low half is the same for a shift of up to 32.
        g, h = unzip_lanes(convert(reinterpret(left, np.uint64) >> shifts, np.int32))
        signs |= h | (total_h - h)
        left_g, right_g = convert(g, np.float32), convert(total_g - g, np.float32)
        cover = convert(h, np.float32) * h_factor
        left_h, right_h = cover + 1.0, convert(total_h - h, np.float32) * h_factor + 1.0
        score = (left_g * left_g * right_h + right_g * right_g * left_h) / (left_h * right_h)
        store(scores, cell, load(scores, cell, LANES) + score * g_factor)
        store(covers, cell, load(covers, cell, LANES) + cover)
    return mask_to_bits(signs < 0) & lanes == 0


@inline
def _rule_out_small(
    state: GrowerState, node: int, group: Any, missing_left: bool, slack: float, scores: F32, covers: F32
) -> Vector:
    """Mark the splits that are sure to be refused, and return each lane's best that is sure not to be."""
    tree_params, last = state.tree_params, state.n_outputs - 1
    total, least = node_cover(state, node), tree_params.min_child_weight * leaf_width(state)
    total, least = total / tree_params.l2, least / tree_params.l2
    counts, fewest = histogram_of(state, node, last), convert(least_count(state), np.int64)
    count, best = sums_before_first_bin(counts, group, missing_left)[1], splat(np.float32(0), LANES)
    for cell in range(0, len(scores), LANES):
        cover = convert(load(covers, cell, LANES), np.float64)
        smaller = minimum(cover, total - cover)
        if tree_params.counts_rows:
            count += load_cells(counts, group.first_cell + cell)[1]
            has_rows = minimum(count, sums_of(state, node)[2 * last + 1] - count) >= fewest
            smaller = where(has_rows, smaller, -np.inf)
        score = where(smaller >= least - slack, load(scores, cell, LANES), _RULED_OUT)
        store(scores, cell, score)
        best = where(smaller > least + slack, maximum(score, best), best)
    return best


@task
def screen_block(state: GrowerState, index: int, worker: int) -> None:
    """Estimate every score that the search for `state.candidates[index]` is about to ask for."""
    layout, estimates = state.layout, part(state.estimates, worker, state.estimate_words)
    search, block = divmod(index, len(layout.block_starts) - 1)
    node, width = searched_node(state, search), leaf_width(state)
    largest_unit = unit_squares = largest_h_unit = 0.0
    for output in range(width):
        _, _, g_unit, h_unit = _units(state, output)
        largest_unit, largest_h_unit = maximum(largest_unit, g_unit), maximum(largest_h_unit, h_unit)
        unit_squares += g_unit * g_unit
    rounding = (width + 16) * 2.0**-23
    relative_error, root_error = largest_h_unit + rounding, sqrt(2.0 * unit_squares) / largest_unit
    slack = width * largest_h_unit + rounding * node_cover(state, node) / state.tree_params.l2
    is_bounded, best = relative_error <= _LARGEST_ERROR, 0.0
    for position in range(layout.block_starts[block], layout.block_starts[block + 1]):
        group, n_cells = layout.groups[position], LANES * bins_in_use(state, node, position)
        view(estimates, np.int64)[1] = layout.groups[layout.block_starts[block]].first_cell
        lanes, missing_left = lanes_of(state, search)[position] & group.numeric_lanes, False
        while lanes and is_bounded:
            scores = _array_for(estimates, group, _MISSING_RIGHT + missing_left)[:n_cells]
            covers = _array_for(estimates, group, _LEFT_COVERS)[:n_cells]
            clear(scores)
            clear(covers)
            for output in range(width):
                is_bounded &= _add_output(
                    state, node, output, group, lanes, missing_left, largest_unit, scores, covers
                )
            by_lane = _rule_out_small(state, node, group, missing_left, slack, scores, covers)
            best = maximum(best, np.float64(max_lane(where(bits_to_mask(lanes, LANES), by_lane, 0.0))))
            if missing_left or group.missing_lanes == 0 or group.n_bins == 2:  # as in `make_search`
                break
            lanes, missing_left = lanes & lanes_with_missing_rows(state, node, group), True
    least_root = maximum(sqrt(best) * (1.0 - 2.0 * relative_error) - 2.0 * root_error, 0.0)
    estimates[0] = least_root * least_root if is_bounded else -1.0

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
from hornbeam.runtime.spans import F32, I64, clear, copy, part, view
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
from hornbeam.tree.evaluate import complete_group
from hornbeam.tree.layout import LANES, HistogramLayout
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
_HALF = LANES // 2
_LARGEST_ERROR = 1 / 16  # relative; beyond it every split is scored exactly
_RULED_OUT = -1.0  # the estimate for a split with a child that is sure to be too small

# A search's `estimates` are a header, and then three arrays as long as the block's cells. The header has the
# best estimate so far, which is infinite once the bound fails; the least that deserves an exact score; the
# block's first cell, as an int64; and the flag of `mark_screened`.
_BEST, _LEAST, _FIRST_CELL, _IS_SCREENED, _HEADER = 0, 1, 1, 4, 16
SPARE_PLACES = 4  # for each worker, so that a back end can divide a block's outputs among tasks
_MISSING_RIGHT, _MISSING_LEFT, _LEFT_COVERS = range(3)


def can_screen(tree_params: TreeParams, n_outputs: int) -> bool:
    """The bound holds for an L2 penalty alone. One output is scored exactly about as quickly."""
    is_l2 = tree_params.l2 > 0 and tree_params.l1 == 0 and tree_params.max_step == np.inf
    has_options = tree_params.monotone is not EMPTY or tree_params.path_smooth or tree_params.extra_trees
    return n_outputs > 1 and is_l2 and not has_options


def estimate_words(layout: HistogramLayout) -> int:
    """The length of one search's part of `GrowerState.estimates`."""
    block_starts = np.append(layout.groups["first_cell"], [layout.n_cells])[layout.block_starts].tolist()
    most_cells = max((stop - start for start, stop in itertools.pairwise(block_starts)), default=0)
    return _HEADER + 3 * -(-most_cells // _HEADER) * _HEADER


@inline
def _estimates_of(state: GrowerState, node: int, place: int) -> F32:
    """A *place* has room for two siblings, whose indices are neighbours. A worker's has its number."""
    return part(state.estimates, 2 * place + (node & 1), state.estimate_words)


@inline
def _array_for(estimates: F32, group: Any, which: int) -> F32:
    cells = part(estimates[_HEADER:], which, (len(estimates) - _HEADER) // 3)
    return cells[group.first_cell - view(estimates, np.int64)[_FIRST_CELL] :][: LANES * group.n_bins]


@inline
def promising_lanes(
    state: GrowerState, node: int, group: Any, missing_left: bool, code: int, worker: int
) -> int:
    """The lanes whose split after this bin may be the block's best, once `screen_block` has run."""
    estimates = _estimates_of(state, node, worker)
    scores = load(_array_for(estimates, group, _MISSING_RIGHT + missing_left), code * LANES, LANES)
    return where(estimates[_BEST] == np.inf, 255, mask_to_bits(scores >= estimates[_LEAST]))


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


@inline
def _lanes_to_screen(state: GrowerState, search: int, index: int) -> int:
    node = searched_node(state, search)
    is_searched = node >= 0 and state.nodes[node].is_open != 0
    return lanes_of(state, search)[index] & state.layout.groups[index].numeric_lanes if is_searched else 0


@inline
def _cancelling(cells: I64, lanes: int) -> Vector:
    """The negatives of four cells in these lanes, and zeros in the others."""
    chosen = where(bits_to_mask(lanes, _HALF), splat(-1, _HALF), 0)
    return -load(cells, 0, LANES) & zip_lanes(chosen, chosen)


@inline
def _top_bits(firsts: Vector, lasts: Vector, shifts: Vector) -> tuple[Vector, Vector]:
    """A bin's gradients and Hessians, shifted by up to 32 bits, as int32.

    Its first four lanes and its last four come out *interleaved*, which saves most of the shuffling.
    """
    low, high = reinterpret(firsts, np.uint64) >> shifts, reinterpret(lasts, np.uint64) << 32 - shifts
    g, h = unzip_lanes(low & 0xFFFFFFFF | high >> 32 << 32)
    return reinterpret(g, np.int32), reinterpret(h, np.int32)


@inline
def _put_in_order(interleaved: F32) -> None:
    for cell in range(0, len(interleaved), LANES):
        firsts, lasts = unzip_lanes(load(interleaved, cell, LANES))
        store(interleaved, cell, firsts)
        store(interleaved, cell + _HALF, lasts)


@inline
def _clear_group(state: GrowerState, node: int, index: int, missing_left: bool, place: int) -> None:
    estimates, group = _estimates_of(state, node, place), state.layout.groups[index]
    n_cells = LANES * bins_in_use(state, node, index)
    clear(_array_for(estimates, group, _MISSING_RIGHT + missing_left)[:n_cells])
    clear(_array_for(estimates, group, _LEFT_COVERS)[:n_cells])


@kernel
def _add_output(
    state: GrowerState,
    search: int,
    index: int,
    missing_left: bool,
    output: int,
    largest_unit: float,
    place: int,
) -> None:
    """Add one output's terms to a group's interleaved estimates. A negative Hessian sum voids the bound."""
    node, group = searched_node(state, search), state.layout.groups[index]
    estimates, n_cells = _estimates_of(state, node, place), LANES * bins_in_use(state, node, index)
    scores = _array_for(estimates, group, _MISSING_RIGHT + missing_left)[:n_cells]
    covers = _array_for(estimates, group, _LEFT_COVERS)[:n_cells]
    g_shift, h_shift, g_unit, h_unit = _units(state, output)
    g_factor, h_factor = np.float32((g_unit / largest_unit) * (g_unit / largest_unit)), np.float32(h_unit)
    shifts = convert(zip_lanes(splat(g_shift, _HALF), splat(h_shift, _HALF)), np.uint64)
    total_g = splat(np.int32(sums_of(state, node)[2 * output] >> g_shift), LANES)
    total_h = splat(np.int32(sums_of(state, node)[2 * output + 1] >> h_shift), LANES)
    bins = histogram_of(state, node, output)[2 * group.first_cell :]
    cancelled = 0 if missing_left else group.missing_lanes  # as in `sums_before_first_bin`
    firsts, lasts = _cancelling(bins, cancelled), _cancelling(bins[LANES:], cancelled >> _HALF)
    signs, to_next_output = total_h, 2 * state.layout.n_cells
    for cell in range(0, len(scores), LANES):
        prefetch(bins, 2 * cell + to_next_output)
        prefetch(bins, 2 * cell + to_next_output + LANES)
        firsts, lasts = firsts + load(bins, 2 * cell, LANES), lasts + load(bins, 2 * cell + LANES, LANES)
        g, h = _top_bits(firsts, lasts, shifts)
        signs |= h | (total_h - h)
        left_g, right_g = convert(g, np.float32), convert(total_g - g, np.float32)
        cover = convert(h, np.float32) * h_factor
        left_h, right_h = cover + 1.0, convert(total_h - h, np.float32) * h_factor + 1.0
        score = (left_g * left_g * right_h + right_g * right_g * left_h) / (left_h * right_h)
        store(scores, cell, load(scores, cell, LANES) + score * g_factor)
        store(covers, cell, load(covers, cell, LANES) + cover)
    first_signs, last_signs = unzip_lanes(signs)
    if (mask_to_bits(first_signs < 0) | mask_to_bits(last_signs < 0) << _HALF) & _lanes_to_screen(
        state, search, index
    ):
        estimates[_BEST] = np.inf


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


@inline
def _finish_group(state: GrowerState, search: int, index: int, errors: Any, worker: int) -> None:
    """Note the group's best estimate. If `make_search` will scan with missing on the left, do that too."""
    node, group = searched_node(state, search), state.layout.groups[index]
    estimates, n_cells = _estimates_of(state, node, worker), LANES * bins_in_use(state, node, index)
    largest_unit, h_error, rounding, _ = errors
    slack = leaf_width(state) * h_error + rounding * node_cover(state, node) / state.tree_params.l2
    lanes, missing_left = _lanes_to_screen(state, search, index), False
    while lanes:
        if missing_left:
            _clear_group(state, node, index, missing_left, worker)
            for output in range(leaf_width(state)):
                _add_output(state, search, index, missing_left, output, largest_unit, worker)
        scores = _array_for(estimates, group, _MISSING_RIGHT + missing_left)[:n_cells]
        covers = _array_for(estimates, group, _LEFT_COVERS)
        _put_in_order(scores)
        _put_in_order(covers[:n_cells])
        best = _rule_out_small(state, node, group, missing_left, slack, scores, covers)
        estimates[_BEST] = maximum(max_lane(where(bits_to_mask(lanes, LANES), best, 0.0)), estimates[_BEST])
        if missing_left or group.missing_lanes == 0 or group.n_bins == 2:
            break
        lanes, missing_left = lanes & lanes_with_missing_rows(state, node, group), True


@kernel
def _errors(state: GrowerState) -> tuple[float, float, float, float]:
    """The largest gradient unit, the relative errors from Hessians and from rounding, and the absolute one.

    Estimates are in squares of the first, and the errors are those of an estimate's square root.
    """
    largest_unit = h_error = unit_squares = 0.0
    for output in range(leaf_width(state)):
        _, _, g_unit, h_unit = _units(state, output)
        largest_unit, h_error = maximum(largest_unit, g_unit), maximum(h_error, h_unit)
        unit_squares += g_unit * g_unit
    return largest_unit, h_error, (leaf_width(state) + 16) * 2.0**-23, sqrt(2.0 * unit_squares) / largest_unit


@kernel
def begin_screening(state: GrowerState, index: int, place: int) -> float:
    """Start a block's estimates for both searches. Returns the unit to give to `screen_outputs`."""
    layout, (largest_unit, h_error, rounding, _) = state.layout, _errors(state)
    request, block = divmod(index, len(layout.block_starts) - 1)
    for sibling in range(2):
        estimates = _estimates_of(state, sibling, place)
        estimates[_BEST] = 0.0 if h_error + rounding <= _LARGEST_ERROR else np.inf
        view(estimates, np.int64)[_FIRST_CELL] = layout.groups[layout.block_starts[block]].first_cell
    for position in range(layout.block_starts[block], layout.block_starts[block + 1]):
        for search in range(2 * request, 2 * request + 2):
            if _lanes_to_screen(state, search, position):
                _clear_group(state, searched_node(state, search), position, False, place)
    return largest_unit


@kernel
def screen_outputs(state: GrowerState, index: int, first: int, stop: int, unit: float, place: int) -> None:
    """Complete some of a block's outputs, and add their terms to its estimates.

    The histograms are far larger than the cache, so each output is screened as soon as it is subtracted.
    """
    layout = state.layout
    request, block = divmod(index, len(layout.block_starts) - 1)
    for position in range(layout.block_starts[block], layout.block_starts[block + 1]):
        for output in range(first, stop):
            complete_group(state, state.requests[request], position, output)
            for search in range(2 * request, 2 * request + 2):
                if output < leaf_width(state) and _lanes_to_screen(state, search, position):
                    _add_output(state, search, position, False, output, unit, place)


@kernel
def collect_estimates(state: GrowerState, first_place: int, stop_place: int, worker: int) -> None:
    """Give the worker the sum of the estimates in these places, which are of different outputs."""
    for sibling in range(2):
        total = _estimates_of(state, sibling, worker)
        copy(_estimates_of(state, sibling, first_place), total)
        for place in range(first_place + 1, stop_place):
            terms = _estimates_of(state, sibling, place)
            total[_BEST] += terms[_BEST]
            for word in range(_HEADER, len(total), _HEADER):
                store(total, word, load(total, word, _HEADER) + load(terms, word, _HEADER))


@inline
def mark_screened(state: GrowerState, worker: int) -> None:
    """Tell the worker's next `screen_block` that it has the estimates of every output already."""
    _estimates_of(state, 0, worker)[_IS_SCREENED] = 1


@task
def screen_block(state: GrowerState, index: int, worker: int) -> None:
    """Complete a block, and estimate the scores of both searches. `index` is as in `evaluate_block`."""
    layout, errors = state.layout, _errors(state)
    request, block = divmod(index, len(layout.block_starts) - 1)
    start, stop = layout.block_starts[block], layout.block_starts[block + 1]
    if start == stop:
        return
    _, h_error, rounding, root_error = errors
    if not _estimates_of(state, 0, worker)[_IS_SCREENED]:
        screen_outputs(state, index, 0, state.n_outputs, begin_screening(state, index, worker), worker)
    _estimates_of(state, 0, worker)[_IS_SCREENED] = 0
    for position in range(start, stop):
        for search in range(2 * request, 2 * request + 2):
            if _lanes_to_screen(state, search, position):
                _finish_group(state, search, position, errors, worker)
    for sibling in range(2):
        estimates = _estimates_of(state, sibling, worker)
        least_root = (
            sqrt(np.float64(estimates[_BEST])) * (1.0 - 2.0 * (h_error + rounding)) - 2.0 * root_error
        )
        estimates[_LEAST] = maximum(least_root, 0.0) * least_root

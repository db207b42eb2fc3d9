"""The scan of numeric features that takes any number of outputs and every option.

With `extra_trees`, a node tries one threshold for each feature (Geurts, Ernst and Wehenkel, 2006). It is
drawn among the bins that the node's rows occupy, so it does not matter whether a back end keeps empty bins.
"""

from typing import Any

import numpy as np

from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import I64, part, view
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    convert,
    load,
    mask_to_bits,
    splat,
    store,
    unzip_lanes,
    where,
    zip_lanes,
)
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.numeric_splits import bins_in_use, keep_best, make_search, sums_before_first_bin
from hornbeam.tree.scoring import (
    NO_SCORE,
    draw_split,
    has_free_scalar_leaves,
    least_count,
    load_cells,
    plain_scale,
    plain_score,
    plain_terms,
    score_splits,
)
from hornbeam.tree.screening import promising_lanes
from hornbeam.tree.state import GrowerState, histogram_of, sums_of


@inline
def directions_of(state: GrowerState, index: int, scratch: I64) -> Vector:
    """The monotone constraint on each lane of a group."""
    monotone, directions = state.tree_params.monotone, view(scratch[:LANES], np.float64)
    for lane in range(LANES):
        feature = state.layout.lane_features[index * LANES + lane]
        directions[lane] = monotone[feature] if feature >= 0 and len(monotone) else 0
    return load(directions, 0, LANES)


@inline
def start_left_sums(state: GrowerState, node: int, group: Any, missing_left: bool, left_sums: I64) -> None:
    for output in range(state.n_outputs):
        g, h = sums_before_first_bin(histogram_of(state, node, output), group, missing_left)
        store(left_sums, BIN_WORDS * output, zip_lanes(g, h))


@inline
def _add_bins(state: GrowerState, node: int, group: Any, start: int, stop: int, left_sums: I64) -> None:
    for output in range(state.n_outputs):
        bins = histogram_of(state, node, output)[2 * group.first_cell :]
        left = load(left_sums, BIN_WORDS * output, BIN_WORDS)
        for code in range(start, stop):
            left += load(bins, BIN_WORDS * code, BIN_WORDS)
        store(left_sums, BIN_WORDS * output, left)


@inline
def _occupied_lanes(state: GrowerState, node: int, group: Any, code: int) -> int:
    """The lanes that have sums in this bin."""
    found = splat(0, BIN_WORDS)
    for output in range(state.n_outputs):
        found |= load(histogram_of(state, node, output), 2 * (group.first_cell + code * LANES), BIN_WORDS)
    g, h = unzip_lanes(found)
    return mask_to_bits((g | h) != 0)


@inline
def _count_values(state: GrowerState, node: int, group: Any, code: int) -> Vector:
    """1 in the lanes where this bin is occupied, unless by missing values."""
    lanes = _occupied_lanes(state, node, group, code) & ~where(code == 0, group.missing_lanes & 255, 0)
    return where(bits_to_mask(lanes, LANES), splat(1, LANES), 0)


@inline
def _draw_left_bins(state: GrowerState, node: int, index: int, scratch: I64) -> Vector:
    """For each lane, how many of the occupied bins go left. All may, if missing values can go right."""
    group, n_occupied = state.layout.groups[index], splat(0, LANES)
    for code in range(bins_in_use(state, node, index)):
        n_occupied += _count_values(state, node, group, code)
    store(scratch, 0, n_occupied)
    with_missing = _occupied_lanes(state, node, group, 0) & group.missing_lanes
    for lane in range(LANES):
        feature = state.layout.lane_features[index * LANES + lane]
        n_splits = scratch[lane] - 1 + (with_missing >> lane & 1)
        scratch[lane] = 1 + draw_split(state.nodes[node].key, feature, n_splits)
    return load(scratch, 0, LANES)


@inline
def _scan_counted(state: GrowerState, node: int, index: int, missing_left: bool) -> Any:
    """The plain scan, beside a count of the rows. It keeps its sums in registers."""
    group, terms = state.layout.groups[index], plain_terms(state, node)
    cells, counts = histogram_of(state, node, 0), histogram_of(state, node, 1)
    g, h = sums_before_first_bin(cells, group, missing_left)
    count = sums_before_first_bin(counts, group, missing_left)[1]
    least = convert(least_count(state), np.int64)
    most = sums_of(state, node)[3] - least
    best, best_code = splat(NO_SCORE, LANES), splat(0, LANES)
    for code in range(bins_in_use(state, node, index)):
        bin_g, bin_h = load_cells(cells, group.first_cell + code * LANES)
        g, h, count = g + bin_g, h + bin_h, count + load_cells(counts, group.first_cell + code * LANES)[1]
        is_allowed = (count >= least) & (count <= most)
        if mask_to_bits(is_allowed):
            score = where(is_allowed, plain_score(g, h, terms), NO_SCORE)
            best, best_code = keep_best(score, code, best, best_code, missing_left)
    return best * plain_scale(state), best_code


@inline
def _scan_general(
    state: GrowerState, node: int, index: int, lanes: int, missing_left: bool, to_beat: float, worker: int
) -> Any:
    """Each of these lanes' best score, and the last bin on the left of that split."""
    is_random = state.tree_params.extra_trees
    if state.tree_params.counts_rows and has_free_scalar_leaves(state) and not is_random:
        return _scan_counted(state, node, index, missing_left)
    group, scratch = state.layout.groups[index], part(state.scratch, worker, state.scratch_words)
    direction, left_sums = directions_of(state, index, scratch), scratch[LANES:]
    start_left_sums(state, node, group, missing_left, left_sums)
    n_left = n_drawn = splat(0, LANES)  # of occupied bins
    if is_random:
        n_drawn = _draw_left_bins(state, node, index, scratch)

    best, best_code = splat(NO_SCORE, LANES), splat(0, LANES)
    n_added = 0
    for code in range(bins_in_use(state, node, index)):
        tried = lanes
        if is_random:
            n_left += _count_values(state, node, group, code)
            tried &= mask_to_bits(n_left == n_drawn)
        elif state.screen_address:
            tried &= promising_lanes(state, node, group, missing_left, code, worker)
        if tried:
            _add_bins(state, node, group, n_added, code + 1, left_sums)
            n_added, score = code + 1, score_splits(state, node, left_sums, LANES, direction)
            score = where(bits_to_mask(tried, LANES), score, NO_SCORE)
            best, best_code = keep_best(score, code, best, best_code, missing_left)
    return best, best_code


search_general = make_search(_scan_general)

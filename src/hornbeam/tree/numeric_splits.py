"""The best threshold among a block's numeric features.

Each feature is scanned with missing values on the right and, if the node has any, with them on the left. As
in XGBoost, equal scores go to missing on the right, and then to the lowest threshold with missing on the
right or the highest with it on the left.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import count_ones, lowest_bit
from hornbeam.runtime.kernels import Task, inline, kernel, task
from hornbeam.runtime.spans import I64, part
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    convert,
    load,
    mask_to_bits,
    max_lane,
    maximum,
    min_lane,
    minimum,
    splat,
    store,
    unzip_lanes,
    where,
    zip_lanes,
)
from hornbeam.tree.layout import BIN_WORDS, LANES, HistogramLayout
from hornbeam.tree.score_bounds import SEGMENT, bound_segments, least_bound, reaches, sums_before
from hornbeam.tree.scoring import (
    NO_SCORE,
    beats,
    load_cells,
    plain_scale,
    plain_score,
    plain_terms,
)
from hornbeam.tree.state import GrowerState, histogram_of, is_squeezed, lanes_of, searched_node

_CROWDED = (
    4  # occupied cells for each bin of a group, above which too few bins are empty to be worth skipping
)


@inline
def sums_before_first_bin(cells: Any, group: Any, missing_left: bool) -> tuple[Vector, Vector]:
    """The sums from which a scan starts. With missing on the right, they cancel the bin of missing values."""
    g, h = load_cells(cells, group.first_cell)
    cancels = bits_to_mask(0 if missing_left else group.missing_lanes, LANES)
    return where(cancels, -g, 0), where(cancels, -h, 0)


@inline
def bins_in_use(state: GrowerState, node: int, index: int) -> int:
    if is_squeezed(state, node, index):
        return state.nodes[node].n_rows + 1
    return state.layout.groups[index].n_bins


@inline
def keep_best(score: Vector, code: Any, best: Vector, best_code: Vector, missing_left: bool) -> Any:
    on_tie = where(splat(missing_left * 1, LANES) != 0, code, best_code)
    return maximum(score, best), where(score > best, code, where(score == best, on_tie, best_code))


@inline
def _occupied_bins(bins: I64, lanes: int) -> int:
    """A bit for each of at most 64 bins, set if any of these lanes has sums there."""
    found, wanted = 0, where(bits_to_mask(lanes, LANES), splat(-1, LANES), 0)
    for word in range(len(bins) - BIN_WORDS, -1, -BIN_WORDS):
        sums = load(bins, word, BIN_WORDS) & zip_lanes(wanted, wanted)
        found = found << 1 | (mask_to_bits(sums != 0) != 0)
    return found


@inline
def _scan_bins(bins: I64, start: int, n_bins: int, sums: Vector, terms: Any, missing_left: bool) -> Any:
    """Each lane's best score and its bin, among so many from `start`. `sums` are those before `start`."""
    best, best_code = splat(NO_SCORE, LANES), splat(0, LANES)
    for code in range(start, minimum(start + n_bins, len(bins) // BIN_WORDS)):
        sums += load(bins, code * BIN_WORDS, BIN_WORDS)
        g, h = unzip_lanes(sums)
        best, best_code = keep_best(plain_score(g, h, terms), code, best, best_code, missing_left)
    return best, best_code


@inline
def _scan_segment(bins: I64, segment: int, bounds: I64, terms: Any, missing_left: bool) -> Any:
    return _scan_bins(bins, segment * SEGMENT, SEGMENT, sums_before(bounds, segment), terms, missing_left)


@inline
def _scan_crowded(
    state: GrowerState,
    bins: I64,
    lanes: int,
    sums: Vector,
    terms: Any,
    missing_left: bool,
    to_beat: float,
    worker: int,
) -> Any:
    """The segment with the highest bound sets the mark that the others' bounds must reach."""
    bounds, n_bins = part(state.scratch, worker, state.scratch_words), len(bins) // BIN_WORDS
    likeliest, units = bound_segments(state, bins, lanes, sums, terms, bounds)
    if likeliest < 0:
        return _scan_bins(bins, 0, n_bins, sums, terms, missing_left)
    best, best_code = splat(NO_SCORE, LANES), splat(0, LANES)
    if not reaches(bounds, likeliest, least_bound(to_beat, units)):
        return best, best_code
    found = _scan_segment(bins, likeliest, bounds, terms, missing_left)
    to_beat = maximum(to_beat, max_lane(where(bits_to_mask(lanes, LANES), found[0], NO_SCORE)))
    mark = least_bound(to_beat, units)
    for segment in range((n_bins + SEGMENT - 1) // SEGMENT):  # in order, for the sake of ties
        if reaches(bounds, segment, mark):
            own = found if segment == likeliest else _scan_segment(bins, segment, bounds, terms, missing_left)
            best, best_code = keep_best(own[0], own[1], best, best_code, missing_left)
    return best, best_code


@inline
def _scan_plain(
    state: GrowerState, node: int, index: int, lanes: int, missing_left: bool, to_beat: float, worker: int
) -> Any:
    """Each of these lanes' best score, and the last bin on the left of that split."""
    group, terms = state.layout.groups[index], plain_terms(state, node)
    cells, n_bins = histogram_of(state, node, 0), bins_in_use(state, node, index)
    bins = cells[2 * group.first_cell :][: n_bins * BIN_WORDS]
    g, h = sums_before_first_bin(cells, group, missing_left)
    best, best_code = splat(NO_SCORE, LANES), splat(0, LANES)
    # In sparse data, most features leave too little outside their first cell to fill a child.
    _, total_h, least, _, _ = terms
    if lanes & mask_to_bits(convert(total_h - load_cells(bins, 0)[1], np.float64) >= least) == 0:
        return best, best_code
    if n_bins < group.n_bins or state.nodes[node].n_rows * count_ones(lanes) > _CROWDED * n_bins:
        sums, unscaled = zip_lanes(g, h), to_beat / plain_scale(state)
        best, best_code = _scan_crowded(state, bins, lanes, sums, terms, missing_left, unscaled, worker)
        return best * plain_scale(state), best_code
    # A run of empty bins is one split. A tie goes to its first bin or, with missing on the left, its last.
    for start in range(0, n_bins, 64):
        occupied = _occupied_bins(bins[start * BIN_WORDS : minimum(start + 64, n_bins) * BIN_WORDS], lanes)
        while occupied:
            code = start + lowest_bit(occupied)
            occupied &= occupied - 1
            bin_g, bin_h = load_cells(bins, code * LANES)
            score = plain_score(g, h, terms) if missing_left else plain_score(g + bin_g, h + bin_h, terms)
            g, h = g + bin_g, h + bin_h
            best, best_code = keep_best(score, code - missing_left, best, best_code, missing_left)
    return best * plain_scale(state), best_code


@inline
def lanes_with_missing_rows(state: GrowerState, node: int, group: Any) -> int:
    lanes = 0
    for output in range(state.n_outputs):
        g, h = load_cells(histogram_of(state, node, output), group.first_cell)
        lanes |= mask_to_bits((g | h) != 0)
    return lanes & group.missing_lanes


@inline
def set_threshold(layout: HistogramLayout, candidate: Any) -> None:
    """Turn the candidate's last bin on the left into a threshold."""
    cuts = layout.cuts[layout.cut_starts[candidate.feature] : layout.cut_starts[candidate.feature + 1]]
    last = candidate.last_left_bin
    if last == len(cuts) or (last == len(cuts) - 1 and cuts[last] == np.inf):
        candidate.threshold = np.nan
    else:
        candidate.threshold = cuts[last] if last >= 0 else -np.inf


@kernel
def complete_candidate(state: GrowerState, node: int, index: int) -> None:
    """Look up the candidate's threshold and sum its left side."""
    layout, candidate = state.layout, state.candidates[index]
    feature = layout.features[candidate.feature]
    if not is_squeezed(state, node, feature.group):  # else the back end finds its bin first
        set_threshold(layout, candidate)
    sums = part(state.candidate_sums, index, 2 * state.n_outputs)
    first_code = 0 if candidate.default_left else feature.has_missing
    for output in range(state.n_outputs):
        cells, total = histogram_of(state, node, output)[2 * feature.first_cell :], splat(0, 2)
        for code in range(first_code, candidate.last_left_bin + feature.has_missing + 1):
            total += load(cells, BIN_WORDS * code, 2)
        store(sums, 2 * output, total)


def make_search(scan: Callable[..., Any]) -> Task:
    """`scan` need not find a lane's best score if that is below `to_beat`, or below another lane's."""

    @task
    def search_numeric(state: GrowerState, index: int, worker: int) -> None:
        """Improve `state.candidates[index]`.

        A split is packed into one integer of feature, side for missing and bin, so the lowest wins a tie.
        """
        layout, candidate = state.layout, state.candidates[index]
        search, block = divmod(index, len(layout.block_starts) - 1)
        node, allowed = searched_node(state, search), lanes_of(state, search)
        best, best_splits = splat(NO_SCORE, LANES), splat(0, LANES)
        for position in range(layout.block_starts[block], layout.block_starts[block + 1]):
            group = layout.groups[position]
            lanes, missing_left = allowed[position] & group.numeric_lanes, False
            while lanes:
                scores, bins = scan(state, node, position, lanes, missing_left, max_lane(best), worker)
                features = convert(load(layout.lane_features, position * LANES, LANES), np.int64)
                splits = features << 32 | missing_left << 31 | bins
                wins = bits_to_mask(lanes, LANES) & (
                    (scores > best) | ((scores == best) & (splits < best_splits))
                )
                best, best_splits = where(wins, scores, best), where(wins, splits, best_splits)
                # Scan again with missing on the left, unless that could only repeat a split.
                if missing_left or group.missing_lanes == 0 or group.n_bins == 2:
                    break
                lanes, missing_left = lanes & lanes_with_missing_rows(state, node, group), True
        top = max_lane(best)
        split = min_lane(where(best == top, best_splits, 1 << 62))
        if top > NO_SCORE and beats(top, split >> 32, candidate):
            candidate.score, candidate.feature, candidate.default_left = top, split >> 32, split >> 31 & 1
            candidate.last_left_bin = (split & 0x7FFFFFFF) - layout.features[split >> 32].has_missing
            complete_candidate(state, node, index)

    return search_numeric


search_plain = make_search(_scan_plain)

"""The best set of categories among a block's categorical features.

A feature with very few levels tries each alone. Otherwise the levels are sorted by their leaf weight, and
runs from either end are tried (Fisher, 1958), as in XGBoost. With over `MANY_LEVELS`, unless the tree trusts
them, rare levels are left out and the others are shrunk first: see `shrinkage.py`.
"""

from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import bit_length, count_ones, lowest_bit
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import gather
from hornbeam.runtime.sorting import SORT_SCRATCH, sort_ends, sort_key
from hornbeam.runtime.spans import I64, clear, part
from hornbeam.runtime.vectors import (
    Vector,
    convert,
    lane_numbers,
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
from hornbeam.tree.gain import leaf_weight
from hornbeam.tree.layout import LANES
from hornbeam.tree.scoring import (
    NO_SCORE,
    beats,
    draw_split,
    is_plain,
    load_cells,
    plain_scale,
    plain_score,
    plain_terms,
    real_sums,
    score_splits,
)
from hornbeam.tree.shrinkage import deserves_trust, estimate_smoothing, shrunk_gradient
from hornbeam.tree.state import (
    GrowerState,
    histogram_of,
    lanes_of,
    leaf_width,
    penalty_of,
    searched_node,
    sums_of,
)

MANY_LEVELS = 64
# The Hessian that a level needs to be listed, as fractions of the smoothing and of `min_child_weight`.
_LEAST_SUPPORT, _LEAST_WEIGHT = 0.1, 0.25

_LEVEL = 0xFFFFFFFF  # the part of a sort key that names the level
_ALL_LANES = (1 << LANES) - 1


def scratch_words(
    most_categories: int, max_cat_threshold: int, max_cat_to_onehot: int, n_outputs: int
) -> int:
    tries = 2 * min(most_categories, max(max_cat_threshold, max_cat_to_onehot)) + LANES
    return SORT_SCRATCH + most_categories + LANES + 2 * tries * n_outputs


@inline
def _cell(cells: I64, feature: Any, code: int) -> Vector:
    return load(cells, 2 * (feature.first_cell + code * feature.step), 2)


@inline
def _shrunk_cell(
    state: GrowerState, node: int, output: int, feature: Any, key: int, smoothing: float
) -> Vector:
    cell = _cell(histogram_of(state, node, output), feature, (key & _LEVEL) + feature.has_missing)
    if smoothing == 0:
        return cell
    g, h = unzip_lanes(cell)
    return zip_lanes(shrunk_gradient(state, node, output, g, h, smoothing), h)


@inline
def _empty_codes(state: GrowerState, node: int, feature: Any, first: int, count: int) -> int:
    """A bit for each of at most 64 codes from `first` on, set if its cell holds nothing."""
    occupied = 0
    for output in range(state.n_outputs):
        cells, step = histogram_of(state, node, output)[2 * feature.first_cell :], 2 * feature.step
        for code in range(count):
            word = (first + code) * step
            occupied |= where(cells[word] | cells[word + 1] != 0, 1, 0) << code
    return ~occupied & where(count < 64, ~(-1 << (count & 63)), -1)


@inline
def _inner_bits(bits: int) -> int:
    """The set bits other than the lowest and the highest."""
    bits &= bits - 1
    return bits & ~(1 << (bit_length(bits) - 1 & 63))


@kernel
def _list_levels(
    state: GrowerState, node: int, feature: Any, least_cover: float, n_others: int, levels: I64
) -> int:
    """List the levels with this much Hessian in an average output, and the first `n_others` of the rest.

    Returns their count.
    """
    count = 0
    for code in range(0, feature.n_codes, LANES):
        cover = splat(0.0, LANES)
        for output in range(leaf_width(state)):
            h = load_cells(histogram_of(state, node, output), feature.first_cell + code)[1]
            cover += convert(h, np.float64) * state.gradient_scale[output].h
        supported = mask_to_bits((cover > 0.0) & (cover >= least_cover * leaf_width(state)))
        found = _ALL_LANES if n_others > 0 else supported
        if code == 0 and feature.has_missing:
            found &= ~1
        n_others -= count_ones(found & ~supported)
        while found:
            level = code + lowest_bit(found) - feature.has_missing
            found &= found - 1
            if level < feature.n_bins:
                levels[count] = level
                count += 1
    return count


@kernel
def _attach_weights(
    state: GrowerState, node: int, feature: Any, smoothing: float, levels: I64, count: int
) -> None:
    """Turn the first levels into sort keys. Several outputs' weights are projected on the node's own."""
    l2, l1, max_step = penalty_of(state.tree_params)
    penalty = (l2, l1, max_step) if smoothing == 0 else (0.0, 0.0, np.inf)
    store(levels, count, splat(0, LANES))
    for start in range(0, count, LANES):
        numbers, order = load(levels, start, LANES), splat(0.0, LANES)
        store(levels, start, (numbers + feature.has_missing) * (2 * feature.step))
        for output in range(leaf_width(state)):
            cells, scale = (
                histogram_of(state, node, output)[2 * feature.first_cell :],
                state.gradient_scale[output],
            )
            h = gather(cells[1:], levels, start, LANES)
            g = shrunk_gradient(state, node, output, gather(cells, levels, start, LANES), h, smoothing)
            weight = leaf_weight(convert(g, np.float64) * scale.g, convert(h, np.float64) * scale.h, penalty)
            if leaf_width(state) > 1:  # as in XGBoost, monotone bounds play no part in the order
                node_g, node_h = real_sums(state, node, output)
                weight *= leaf_weight(node_g, node_h, (l2, l1, max_step))
            order += weight
        store(levels, start, sort_key(order, numbers))


@kernel
def _list_single_levels(state: GrowerState, node: int, feature: Any, tries: I64, count: int) -> None:
    """Write the left side's sums when each level goes right: with missing on the left, then on the right."""
    for output in range(state.n_outputs):
        cells, left = histogram_of(state, node, output), part(tries, output, 2 * (count + LANES))
        for level in range(count >> 1):
            others = load(sums_of(state, node), 2 * output, 2) - _cell(
                cells, feature, level + feature.has_missing
            )
            store(left, 4 * level, others)
            store(left, 4 * level + 2, others - _cell(cells, feature, 0) * feature.has_missing)


@inline
def _list_runs(
    state: GrowerState,
    node: int,
    feature: Any,
    keys: I64,
    smoothing: float,
    tries: I64,
    n_runs: int,
    count: int,
) -> None:
    """Write the left side's sums when the lowest levels go right, and then when the highest go left."""
    for output in range(state.n_outputs):
        left = part(tries, output, 2 * (count + LANES))
        rest, highest = load(sums_of(state, node), 2 * output, 2), splat(0, 2)
        for run in range(n_runs):
            rest -= _shrunk_cell(state, node, output, feature, keys[run], smoothing)
            store(left, 2 * run, rest)
        unknown = feature.n_bins + feature.has_missing
        if unknown < feature.n_codes and feature.n_bins <= MANY_LEVELS:  # never listed, so always left
            highest = _cell(histogram_of(state, node, output), feature, unknown)
        for run in range(count - n_runs):
            highest += _shrunk_cell(state, node, output, feature, keys[len(keys) - 1 - run], smoothing)
            store(left, 2 * (n_runs + run), highest)


@inline
def _best_try(state: GrowerState, node: int, number: int, tries: I64, count: int) -> tuple[float, int]:
    """The best score among the splits whose left sums are `tries`, and the first split that has it.

    With `extra_trees`, only one is tried.
    """
    terms, start, stop = plain_terms(state, node), 0, count
    if state.tree_params.extra_trees:
        start = draw_split(state.nodes[node].key, number, count)
        stop = minimum(start + 1, count)
    best, best_try = splat(NO_SCORE, LANES), splat(0, LANES)
    for first in range(start, stop, LANES):
        if is_plain(state):
            g, h = load_cells(tries, first)
            scores = plain_score(g, h, terms) * plain_scale(state)
        else:
            scores = score_splits(state, node, tries[2 * first :], count + LANES, splat(0.0, LANES))
        wins = (lane_numbers(LANES) < stop - first) & (scores > best)
        best, best_try = where(wins, scores, best), where(wins, lane_numbers(LANES) + first, best_try)
    top = max_lane(best)
    return top, min_lane(where(best == top, best_try, count))


@kernel
def record_set(
    state: GrowerState, node: int, index: int, feature: Any, right: I64, default_left: bool
) -> None:
    """Make the candidate send the levels of these keys right."""
    state.candidates[index].default_left = default_left
    state.candidates[index].is_categorical = True
    bits = part(state.candidate_sets, index, state.set_words)
    clear(bits[: (feature.n_codes >> 6) + 2])
    bits[0] = not default_left
    for position in range(len(right)):
        bit = (right[position] & _LEVEL) + 1
        bits[bit >> 6] |= 1 << (bit & 63)
    for output in range(state.n_outputs):
        cells, left = histogram_of(state, node, output), load(sums_of(state, node), 2 * output, 2)
        if feature.has_missing and not default_left:
            left -= _cell(cells, feature, 0)
        for position in range(len(right)):
            left -= _cell(cells, feature, (right[position] & _LEVEL) + feature.has_missing)
        store(state.candidate_sums, 2 * (index * state.n_outputs + output), left)


@inline
def _offer(state: GrowerState, index: int, number: int, score: float) -> bool:
    """Give the candidate this feature and score if they are better, and say whether they were."""
    candidate = state.candidates[index]
    is_better = score > NO_SCORE and beats(score, number, candidate)
    if is_better:
        candidate.score, candidate.feature = score, number
    return is_better


@inline
def _search_singly(state: GrowerState, node: int, index: int, number: int, scratch: I64) -> None:
    """Try each level against the rest."""
    feature, tries = state.layout.features[number], scratch[1:]
    _list_single_levels(state, node, feature, tries, 2 * feature.n_bins)
    score, best = _best_try(state, node, number, tries, 2 * feature.n_bins)
    if _offer(state, index, number, score):
        scratch[0] = best >> 1
        record_set(state, node, index, feature, scratch[:1], best & 1 == 0)


@inline
def _search_runs(
    state: GrowerState, node: int, index: int, number: int, is_trusted: bool, scratch: I64
) -> None:
    """Sort the levels by leaf weight, and try each run of the lowest or the highest against the rest."""
    tree_params, feature = state.tree_params, state.layout.features[number]
    n_levels, levels = feature.n_bins, scratch[SORT_SCRATCH:]
    smoothing, passed_over, n_listed, n_ends = 0.0, 0, 0, 2
    if is_trusted:
        # Absent levels sort together at a weight of zero. No run can cross more of them than are listed.
        n_listed = _list_levels(state, node, feature, 0.0, tree_params.max_cat_threshold, levels)
        n_runs = minimum(n_listed, tree_params.max_cat_threshold) - 1
    elif n_levels > MANY_LEVELS:
        smoothing = estimate_smoothing(state, node, feature)
        least_cover = maximum(_LEAST_SUPPORT * smoothing, _LEAST_WEIGHT * tree_params.min_child_weight)
        n_listed = _list_levels(state, node, feature, least_cover, 0, levels)
        n_runs = minimum(minimum(n_levels, tree_params.max_cat_threshold) - 1, n_listed)
    else:
        if n_levels <= tree_params.max_cat_threshold:  # every run is tried
            # Empty levels sort together and change no sum, so the first and the last stand for them all.
            passed_over = _inner_bits(_empty_codes(state, node, feature, feature.has_missing, n_levels))
            # Without missing values, the runs from the other end make the same splits.
            n_ends = 2 if feature.has_missing and not _empty_codes(state, node, feature, 0, 1) else 1
        for level in range(n_levels):
            levels[n_listed] = level
            n_listed += ~passed_over >> level & 1  # the next overwrites one that is passed over
        n_runs = minimum(n_listed, tree_params.max_cat_threshold) - 1
    keys, tries = levels[:n_listed], levels[n_levels + LANES :]
    _attach_weights(state, node, feature, smoothing, levels, n_listed)
    sort_ends(keys, n_runs, scratch)
    _list_runs(state, node, feature, keys, smoothing, tries, n_runs, n_ends * n_runs)
    score, best = _best_try(state, node, number, tries, n_ends * n_runs)
    if not _offer(state, index, number, score):
        return
    # The first `n_runs` tries are runs of the lowest levels, and the others are runs of the highest.
    last_in_run = best if best < n_runs else n_listed - 1 - (best - n_runs)
    if best >= n_runs and n_levels > MANY_LEVELS:  # mirrored, so that the short side is the one listed
        record_set(state, node, index, feature, keys[last_in_run:], True)
        return
    n_right, boundary = last_in_run + (best < n_runs), keys[last_in_run]
    while passed_over:  # they go where they would have been sorted
        key = sort_key(0.0, lowest_bit(passed_over))
        passed_over &= passed_over - 1
        levels[n_right] = key
        n_right += key < boundary
    record_set(state, node, index, feature, levels[:n_right], best < n_runs)


@inline
def _is_trusted(state: GrowerState, node: int, number: int) -> bool:
    """At the root, whose blocks are searched at the same time, each feature has only its own evidence."""
    if state.nodes[node].depth > 0:
        return state.trusts_levels[0] != 0
    is_trusted = deserves_trust(state, node, number)
    if is_trusted:
        state.trusts_levels[0] = True
    return is_trusted


@task
def search_categorical(state: GrowerState, index: int, worker: int) -> None:
    """Improve `state.candidates[index]`."""
    layout, scratch = state.layout, part(state.scratch, worker, state.scratch_words)
    search, block = divmod(index, len(layout.block_starts) - 1)
    node, allowed = searched_node(state, search), lanes_of(state, search)
    for position in range(layout.block_starts[block], layout.block_starts[block + 1]):
        lanes = state.tree_lanes[position] & layout.groups[position].categorical_lanes
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            number = layout.lane_features[position * LANES + lane]
            n_levels = layout.features[number].n_bins
            is_trusted = n_levels > MANY_LEVELS and _is_trusted(state, node, number)
            if not allowed[position] >> lane & 1:  # its evidence counts all the same
                continue
            if n_levels < state.tree_params.max_cat_to_onehot:
                _search_singly(state, node, index, number, scratch)
            else:
                _search_runs(state, node, index, number, is_trusted, scratch)

"""The best set of categories among a block's categorical features.

A feature with very few levels tries each alone. Otherwise levels are sorted by their leaf weight, and runs
from either end are tried. Up to `MANY_LEVELS` this is XGBoost's search. Beyond it, sorting by such noisy
weights finds gain in pure noise, so rare levels are left out and the rest are smoothed.
"""

from typing import Any

from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.sorting import SORT_SCRATCH, sort_ends, sort_key
from hornbeam.runtime.spans import I64, clear, part
from hornbeam.runtime.vectors import (
    lane_numbers,
    load,
    mask_to_bits,
    max_lane,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from hornbeam.tree.gain import leaf_weight
from hornbeam.tree.layout import LANES
from hornbeam.tree.scoring import NO_SCORE, beats, load_cells, node_cover, node_weight, score_splits
from hornbeam.tree.state import Growth, histogram_of, lanes_of, penalty_of, searched_node, sums_of

MANY_LEVELS = 64
# For features with many levels, in rows of average Hessian:
LEAST_LEVEL_ROWS = 10.0  # to be listed in a split
SMOOTHING_ROWS = 10.0  # added to a level's Hessian when sorting
LEAST_SIDE_ROWS = 50.0  # on each side of a split

_LEVEL = 0xFFFFFFFF  # the part of a sort key that names the level


def scratch_words(
    most_categories: int, max_cat_threshold: int, max_cat_to_onehot: int, n_outputs: int
) -> int:
    tries = 2 * min(most_categories, max(max_cat_threshold, max_cat_to_onehot)) + LANES
    return SORT_SCRATCH + most_categories + 2 * tries * n_outputs


@inline
def _cell(cells: I64, feature: Any, code: int) -> Any:
    return load(cells, 2 * (feature.first_cell + code * feature.step), 2)


@kernel
def _frequent_levels(growth: Growth, node: int, feature: Any, least_cover: float, levels: I64) -> int:
    """List the levels whose Hessian for the first output is at least `least_cover`, and count them."""
    cells, least = histogram_of(growth, node, 0), maximum(int(least_cover / growth.units[0].h), 1)
    count, stride = 0, 1 if feature.step == LANES else LANES
    for code in range(0, feature.n_codes, stride):
        if stride == 1:
            found = int(_cell(cells, feature, code)[1] >= least)
        else:
            found = mask_to_bits(load_cells(cells, feature.first_cell + code)[1] >= least)
        if code == 0:
            found &= ~feature.has_missing
        while found:
            levels[count] = code + lowest_bit(found) - feature.has_missing
            found &= found - 1
            count += 1
    return count


@kernel
def _attach_weights(growth: Growth, node: int, feature: Any, smoothing: float, levels: I64) -> None:
    """Turn levels into sort keys. Several outputs' weights are projected on the node's own."""
    l2, l1, max_step = penalty_of(growth.rules)
    for position in range(len(levels)):
        order = 0.0
        for output in range(growth.n_outputs):
            units = growth.units[output]
            cell = _cell(histogram_of(growth, node, output), feature, levels[position] + feature.has_missing)
            weight = leaf_weight(cell[0] * units.g, cell[1] * units.h, (l2 + smoothing, l1, max_step))
            order += weight if growth.n_outputs == 1 else weight * node_weight(growth, node, output)
        levels[position] = sort_key(order, levels[position])


@kernel
def _list_tries(
    growth: Growth, node: int, feature: Any, keys: I64, n_runs: int, tries: I64, stride: int
) -> None:
    """Write the left side's sums for each try. `n_runs` of 0 asks for each level alone."""
    for output in range(growth.n_outputs):
        cells, left = histogram_of(growth, node, output), tries[2 * output * stride :]
        total = load(sums_of(growth, node), 2 * output, 2)
        if n_runs == 0:  # the level goes right, with missing left and then right
            missing = _cell(cells, feature, 0) * feature.has_missing
            for level in range(len(keys)):
                others = total - _cell(cells, feature, level + feature.has_missing)
                store(left, 4 * level, others)
                store(left, 4 * level + 2, others - missing)
        low = high = splat(0, 2)
        for run in range(n_runs):  # the lowest go right; then the highest go left
            low += _cell(cells, feature, (keys[run] & _LEVEL) + feature.has_missing)
            high += _cell(cells, feature, (keys[len(keys) - 1 - run] & _LEVEL) + feature.has_missing)
            store(left, 2 * run, total - low)
            store(left, 2 * (n_runs + run), high)


@kernel
def _best_try(
    growth: Growth, node: int, index: int, tries: I64, count: int, least: float
) -> tuple[float, int]:
    rules, best, best_try = growth.rules, NO_SCORE, 0
    direction = splat(float(rules.monotone[index]) if len(rules.monotone) else 0.0, LANES)
    for first in range(0, count, LANES):
        scores = score_splits(
            growth, node, tries[2 * first :], count + LANES, direction, penalty_of(rules), least
        )
        scores = where((lane_numbers(LANES) < count - first) & (scores == scores), scores, NO_SCORE)
        top = max_lane(scores)
        if top > best:
            best, best_try = top, first + lowest_bit(mask_to_bits(scores == top))
    return best, best_try


@kernel
def _record(growth: Growth, node: int, index: int, feature: Any, right: I64, default_left: bool) -> None:
    """Make the candidate send the levels of these keys right."""
    growth.candidates[index].default_left = default_left
    growth.candidates[index].is_categorical = True
    bits = part(growth.candidate_sets, index, growth.set_words)
    clear(bits[: (feature.n_codes >> 6) + 2])
    bits[0] = not default_left
    for position in range(len(right)):
        bit = (right[position] & _LEVEL) + 1
        bits[bit >> 6] |= 1 << (bit & 63)
    for output in range(growth.n_outputs):
        cells, left = histogram_of(growth, node, output), load(sums_of(growth, node), 2 * output, 2)
        if feature.has_missing and not default_left:
            left -= _cell(cells, feature, 0)
        for position in range(len(right)):
            left -= _cell(cells, feature, (right[position] & _LEVEL) + feature.has_missing)
        store(growth.candidate_sums, 2 * (index * growth.n_outputs + output), left)


@kernel
def _search_feature(growth: Growth, node: int, index: int, number: int, scratch: I64) -> None:
    rules, feature, candidate = growth.rules, growth.layout.features[number], growth.candidates[index]
    n_levels = feature.n_codes - feature.has_missing
    keys, tries = scratch[SORT_SCRATCH : SORT_SCRATCH + n_levels], scratch[SORT_SCRATCH + n_levels :]
    each_alone = n_levels < rules.max_cat_to_onehot
    is_smoothed = n_levels > MANY_LEVELS and not each_alone
    least, smoothing, n_runs = rules.min_child_weight, 0.0, minimum(n_levels, rules.max_cat_threshold) - 1
    if is_smoothed:
        row_cover = node_cover(growth, 0) / (growth.n_outputs * growth.nodes[0].n_rows)
        least, smoothing = maximum(least, LEAST_SIDE_ROWS * row_cover), SMOOTHING_ROWS * row_cover
        keys = keys[: _frequent_levels(growth, node, feature, LEAST_LEVEL_ROWS * row_cover, keys)]
        n_runs = minimum(n_runs, len(keys))
    else:
        for level in range(n_levels):
            keys[level] = level
    if each_alone:
        n_runs = 0
    elif n_runs > 0:
        _attach_weights(growth, node, feature, smoothing, keys)
        sort_ends(keys, n_runs, scratch)
    else:
        return

    count = 2 * (n_levels if each_alone else n_runs)
    _list_tries(growth, node, feature, keys, n_runs, tries, count + LANES)
    score, best = _best_try(growth, node, number, tries, count, least)
    if score == NO_SCORE or not beats(score, number, candidate):
        return
    candidate.score, candidate.feature = score, number
    n_highest = best - n_runs + 1
    if each_alone:
        right, default_left = keys[best >> 1 : (best >> 1) + 1], best & 1 == 0
    elif n_highest <= 0:
        right, default_left = keys[: best + 1], True
    elif is_smoothed:  # mirrored, so that the short side is the one listed
        right, default_left = keys[len(keys) - n_highest :], True
    else:
        right, default_left = keys[: n_levels - n_highest], False
    _record(growth, node, index, feature, right, default_left)


@task
def search_categorical(growth: Growth, index: int, worker: int) -> None:
    """Improve `growth.candidates[index]`."""
    layout, scratch = growth.layout, part(growth.scratch, worker, growth.scratch_words)
    search, block = divmod(index, len(layout.block_starts) - 1)
    node, allowed = searched_node(growth, search), lanes_of(growth, search)
    for position in range(layout.block_starts[block], layout.block_starts[block + 1]):
        lanes = allowed[position] & layout.groups[position].categorical_lanes
        while lanes:
            _search_feature(
                growth, node, index, layout.lane_features[position * LANES + lowest_bit(lanes)], scratch
            )
            lanes &= lanes - 1

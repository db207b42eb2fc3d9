"""Symmetric trees, also called oblivious trees (Kohavi, 1994; CatBoost, Prokhorenkova et al., 2018).

Each level takes the one split that gains most in all its nodes together, which finds interactions that each
node alone has too few rows for. The histograms of a whole level stay in the pool. A node that the level's
split does not improve waits for the next level. So does one in which it would break a monotone
constraint. A categorical split takes one category from the rest.
"""

from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F64, I64, clear, copy, part, view
from hornbeam.runtime.vectors import bits_to_mask, load, maximum, minimum, splat, store, where, zip_lanes
from hornbeam.tree.categorical_splits import record_set
from hornbeam.tree.frontier import commit, give_number
from hornbeam.tree.general_splits import directions_of, start_left_sums
from hornbeam.tree.layout import BIN_WORDS, LANES, HistogramLayout
from hornbeam.tree.numeric_splits import complete_candidate, sums_before_first_bin
from hornbeam.tree.scoring import (
    beats,
    draw_split,
    is_plain,
    load_cells,
    node_score,
    plain_scale,
    plain_score,
    plain_terms,
    score_splits,
)
from hornbeam.tree.state import GrowerState, histogram_of
from hornbeam.tree.steps import best_candidate, expand, take_split


def scratch_words(layout: HistogramLayout, n_outputs: int) -> int:
    return BIN_WORDS * n_outputs + LANES * int(layout.groups["n_bins"].max(initial=0))


@inline
def _is_undivided(node: Any) -> bool:
    return (node.is_open != 0) & (node.left == 0)


@kernel
def _add_gains(
    state: GrowerState, node: int, index: int, set_lanes: int, missing_left: bool, left_sums: I64, gains: F64
) -> None:
    """Add the node's gain from splitting after each cell of a group or, in `set_lanes`, at it alone."""
    group, unsplit = state.layout.groups[index], node_score(state, node)
    is_set = bits_to_mask(set_lanes, LANES)
    if is_plain(state):
        cells, terms, scale = histogram_of(state, node, 0), plain_terms(state, node), plain_scale(state)
        g, h = sums_before_first_bin(cells, group, missing_left)
        for code in range(group.n_bins):
            bin_g, bin_h = load_cells(cells, group.first_cell + code * LANES)
            g, h = where(is_set, 0, g) + bin_g, where(is_set, 0, h) + bin_h
            gain = maximum(plain_score(g, h, terms) * scale - unsplit, 0.0)
            store(gains, code * LANES, load(gains, code * LANES, LANES) + gain)
        return
    direction = directions_of(state, index, left_sums)
    start_left_sums(state, node, group, missing_left, left_sums)
    kept = where(is_set, splat(0, LANES), -1)
    for code in range(group.n_bins):
        for output in range(state.n_outputs):
            added = load(histogram_of(state, node, output), 2 * (group.first_cell + code * LANES), BIN_WORDS)
            before = load(left_sums, BIN_WORDS * output, BIN_WORDS) & zip_lanes(kept, kept)
            store(left_sums, BIN_WORDS * output, before + added)
        gain = maximum(score_splits(state, node, left_sums, LANES, direction) - unsplit, 0.0)
        store(gains, code * LANES, load(gains, code * LANES, LANES) + gain)


@kernel
def _offer(state: GrowerState, block: int, number: int, is_set: bool, missing_left: bool, gains: F64) -> None:
    """Improve the block's candidate with one feature of the group that `gains` is for."""
    feature, candidate = state.layout.features[number], state.candidates[block]
    start, stop = feature.has_missing if is_set else 0, feature.n_bins + feature.has_missing
    if state.tree_params.extra_trees:  # the newest node stands for the level
        n_splits = feature.n_bins if is_set else stop - 1
        start = feature.has_missing + draw_split(state.nodes[state.n_nodes - 1].key, number, n_splits)
        stop = minimum(start + 1, stop)
    for code in range(start, stop):
        gain = gains[feature.lane + code * feature.step]
        if gain >= candidate.score and beats(gain, number, candidate):
            candidate.score, candidate.feature, candidate.is_categorical = gain, number, is_set
            candidate.last_left_bin, candidate.default_left = code - feature.has_missing, missing_left


@task
def search_level(state: GrowerState, block: int, worker: int) -> None:
    """Leave the block's best split in `state.candidates[block]`, with the sum of its gains as the score."""
    layout, scratch = state.layout, part(state.scratch, worker, state.scratch_words)
    state.candidates[block].score, state.candidates[block].feature = 0.0, -1
    for index in range(layout.block_starts[block], layout.block_starts[block + 1]):
        group, lanes, missing_left = layout.groups[index], state.tree_lanes[index] & 255, False
        gains = view(scratch[BIN_WORDS * state.n_outputs :], np.float64)[: LANES * group.n_bins]
        while lanes:
            is_alone = layout.features[layout.lane_features[index * LANES + lowest_bit(lanes)]].step == 1
            set_lanes = 255 if is_alone else group.categorical_lanes
            clear(gains)
            for node in range(state.n_nodes):
                if _is_undivided(state.nodes[node]):
                    _add_gains(state, node, index, set_lanes, missing_left, scratch, gains)
            for lane in range(LANES):
                if lanes >> lane & 1:
                    number = layout.lane_features[index * LANES + lane]
                    _offer(state, block, number, set_lanes >> lane & 1 == 1, missing_left, gains)
            if missing_left:
                break
            lanes, missing_left = lanes & group.missing_lanes, True


@kernel
def _fit_to_node(state: GrowerState, node: int, index: int) -> None:
    """Give the level's candidate this node's sums and score."""
    candidate, scratch, width = state.candidates[index], state.scratch, 2 * state.n_outputs
    if candidate.is_categorical:
        scratch[0] = candidate.last_left_bin
        record_set(state, node, index, state.layout.features[candidate.feature], scratch[:1], True)
    else:
        complete_candidate(state, node, index)
    copy(part(state.candidate_sums, index, width), scratch)
    direction = float(state.tree_params.monotone[candidate.feature]) if len(state.bounds) else 0.0
    candidate.score = score_splits(state, node, scratch, 1, splat(direction, LANES))[0]


@task
def choose_level(state: GrowerState, index: int, worker: int) -> None:
    """As `choose_batch`, once every block has been through `search_level`."""
    best = best_candidate(state, 0)
    state.n_batch = state.n_requests = 0
    has_split = state.candidates[best].feature >= 0
    for node in range(state.n_nodes):
        if has_split and _is_undivided(state.nodes[node]):
            _fit_to_node(state, node, best)
            if take_split(state, best, node):
                expand(state, node)
            else:
                state.nodes[node].depth += 1
    if state.n_batch == 0:
        give_number(state, 0)
        commit(state)

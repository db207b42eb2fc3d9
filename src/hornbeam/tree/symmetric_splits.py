"""Symmetric trees: each level takes the one split that gains most in all its nodes together.

Pooling the nodes finds interactions that each alone has too few rows for. The histograms of a whole level
stay in the pool. A node that the level's split does not improve waits for the next level. A categorical
split takes one level from the rest.
"""

from typing import Any

import numpy as np

from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.spans import F64, I64, clear, copy, part, view
from hornbeam.runtime.vectors import bits_to_mask, load, maximum, splat, store, where, zip_lanes
from hornbeam.tree.categorical_splits import record_set
from hornbeam.tree.frontier import commit, give_number
from hornbeam.tree.layout import LANES, ROW_WORDS, HistogramLayout
from hornbeam.tree.numeric_splits import complete_candidate, sums_before_first_row
from hornbeam.tree.scoring import (
    beats,
    load_cells,
    node_score,
    plain_scale,
    plain_score,
    plain_terms,
    score_splits,
)
from hornbeam.tree.state import Growth, histogram_of
from hornbeam.tree.steps import best_candidate, expand, take_split


def scratch_words(layout: HistogramLayout, n_outputs: int) -> int:
    return ROW_WORDS * n_outputs + LANES * int(layout.groups["n_rows"].max(initial=0))


@inline
def _is_undivided(node: Any) -> bool:
    return (node.is_open != 0) & (node.left == 0)


@kernel
def _add_gains(
    growth: Growth, node: int, index: int, set_lanes: int, missing_left: bool, left_sums: I64, gains: F64
) -> None:
    """Add the node's gain from splitting after each cell of a group or, in `set_lanes`, at it alone."""
    group, unsplit = growth.layout.groups[index], node_score(growth, node)
    is_set = bits_to_mask(set_lanes, LANES)
    if growth.n_outputs == 1:
        cells, terms, scale = histogram_of(growth, node, 0), plain_terms(growth, node), plain_scale(growth)
        g, h = sums_before_first_row(cells, group, missing_left)
        for row in range(group.n_rows):
            row_g, row_h = load_cells(cells, group.first_cell + row * LANES)
            g, h = where(is_set, 0, g) + row_g, where(is_set, 0, h) + row_h
            gain = maximum(plain_score(g, h, terms) * scale - unsplit, 0.0)
            store(gains, row * LANES, load(gains, row * LANES, LANES) + gain)
        return
    for output in range(growth.n_outputs):
        g, h = sums_before_first_row(histogram_of(growth, node, output), group, missing_left)
        store(left_sums, ROW_WORDS * output, zip_lanes(g, h))
    kept = where(is_set, splat(0, LANES), -1)
    for row in range(group.n_rows):
        for output in range(growth.n_outputs):
            added = load(histogram_of(growth, node, output), 2 * (group.first_cell + row * LANES), ROW_WORDS)
            before = load(left_sums, ROW_WORDS * output, ROW_WORDS) & zip_lanes(kept, kept)
            store(left_sums, ROW_WORDS * output, before + added)
        gain = maximum(score_splits(growth, node, left_sums, LANES, splat(0.0, LANES)) - unsplit, 0.0)
        store(gains, row * LANES, load(gains, row * LANES, LANES) + gain)


@kernel
def _offer(growth: Growth, block: int, number: int, is_set: bool, missing_left: bool, gains: F64) -> None:
    """Improve the block's candidate with one feature of the group that `gains` is for."""
    feature, candidate = growth.layout.features[number], growth.candidates[block]
    for code in range(feature.has_missing if is_set else 0, feature.n_bins + feature.has_missing):
        gain = gains[feature.lane + code * feature.step]
        if gain >= candidate.score and beats(gain, number, candidate):
            candidate.score, candidate.feature, candidate.is_categorical = gain, number, is_set
            candidate.last_left_bin, candidate.default_left = code - feature.has_missing, missing_left


@task
def search_level(growth: Growth, block: int, worker: int) -> None:
    """Leave the block's best split in `growth.candidates[block]`, with the sum of its gains as the score."""
    layout, scratch = growth.layout, part(growth.scratch, worker, growth.scratch_words)
    growth.candidates[block].score, growth.candidates[block].feature = 0.0, -1
    for index in range(layout.block_starts[block], layout.block_starts[block + 1]):
        group, lanes, missing_left = layout.groups[index], growth.tree_lanes[index] & 255, False
        gains = view(scratch[ROW_WORDS * growth.n_outputs :], np.float64)[: LANES * group.n_rows]
        while lanes:
            is_alone = layout.features[layout.lane_features[index * LANES + lowest_bit(lanes)]].step == 1
            set_lanes = 255 if is_alone else group.categorical_lanes
            clear(gains)
            for node in range(growth.n_nodes):
                if _is_undivided(growth.nodes[node]):
                    _add_gains(growth, node, index, set_lanes, missing_left, scratch, gains)
            for lane in range(LANES):
                if lanes >> lane & 1:
                    number = layout.lane_features[index * LANES + lane]
                    _offer(growth, block, number, set_lanes >> lane & 1 == 1, missing_left, gains)
            lanes, missing_left = 0 if missing_left else lanes & group.missing_lanes, True


@kernel
def _fit_to_node(growth: Growth, node: int, index: int) -> None:
    """Give the level's candidate this node's sums and score."""
    candidate, scratch, width = growth.candidates[index], growth.scratch, 2 * growth.n_outputs
    if candidate.is_categorical:
        scratch[0] = candidate.last_left_bin
        record_set(growth, node, index, growth.layout.features[candidate.feature], scratch[:1], True)
    else:
        complete_candidate(growth, node, index)
    copy(part(growth.candidate_sums, index, width), scratch)
    candidate.score = score_splits(growth, node, scratch, 1, splat(0.0, LANES))[0]


@task
def choose_level(growth: Growth, index: int, worker: int) -> None:
    """As `choose_batch`, once every block has been through `search_level`."""
    best = best_candidate(growth, 0)
    growth.n_batch = growth.n_requests = 0
    for node in range(growth.n_nodes if growth.candidates[best].feature >= 0 else 0):
        if _is_undivided(growth.nodes[node]):
            _fit_to_node(growth, node, best)
            if take_split(growth, best, node):
                expand(growth, node)
            else:
                growth.nodes[node].depth += 1
    if growth.n_batch == 0:
        give_number(growth, 0)
        commit(growth)

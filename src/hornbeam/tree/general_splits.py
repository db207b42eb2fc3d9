"""The scan of numeric features for vector leaves and monotone constraints."""

from typing import Any

import numpy as np

from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import part, view
from hornbeam.runtime.vectors import load, splat, store, zip_lanes
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.numeric_splits import bins_in_use, keep_best, make_search, sums_before_first_bin
from hornbeam.tree.scoring import NO_SCORE, score_splits
from hornbeam.tree.state import GrowerState, histogram_of


@inline
def _scan_general(
    state: GrowerState, node: int, index: int, lanes: int, missing_left: bool, worker: int
) -> Any:
    """As `_scan_plain`, for vector leaves and monotone constraints."""
    tree_params, group = state.tree_params, state.layout.groups[index]
    scratch = part(state.scratch, worker, state.scratch_words)
    directions, left_sums = view(scratch[:LANES], np.float64), scratch[LANES:]
    for lane in range(LANES):
        feature = state.layout.lane_features[index * LANES + lane]
        directions[lane] = tree_params.monotone[feature] if feature >= 0 and len(tree_params.monotone) else 0
    direction = load(directions, 0, LANES)
    for output in range(state.n_outputs):
        g, h = sums_before_first_bin(histogram_of(state, node, output), group, missing_left)
        store(left_sums, BIN_WORDS * output, zip_lanes(g, h))

    best, best_code = splat(NO_SCORE, LANES), splat(0, LANES)
    for code in range(bins_in_use(state, node, index)):
        for output in range(state.n_outputs):
            added = load(histogram_of(state, node, output), 2 * (group.first_cell + code * LANES), BIN_WORDS)
            store(left_sums, BIN_WORDS * output, load(left_sums, BIN_WORDS * output, BIN_WORDS) + added)
        score = score_splits(state, node, left_sums, LANES, direction)
        best, best_code = keep_best(score, code, best, best_code, missing_left)
    return best, best_code


search_general = make_search(_scan_general)

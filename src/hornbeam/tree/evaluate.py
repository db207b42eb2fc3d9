"""Completing a block of a histogram, deriving its sibling's by subtraction, and searching both for splits."""

from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import lowest_bit, read_clock
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import I64
from hornbeam.runtime.threads import call_task
from hornbeam.runtime.timer import MERGING, SPLIT_SEARCH
from hornbeam.runtime.vectors import (
    Vector,
    convert,
    load,
    mask_to_bits,
    repeat,
    splat,
    store,
    sum_lanes,
    unzip_lanes,
    where,
    zip_lanes,
)
from hornbeam.tree.layout import BIN_WORDS, LANES, HistogramLayout
from hornbeam.tree.scoring import NO_SCORE
from hornbeam.tree.state import GrowerState, charge, histogram_of, is_squeezed, searched_node, sums_of


@inline
def _is_one_feature(layout: HistogramLayout, index: int) -> bool:
    """Whether a group's cells all belong to a feature with many levels."""
    is_categorical = layout.groups[index].categorical_lanes == 1
    return is_categorical and layout.features[layout.lane_features[index * LANES]].step == 1


@inline
def _restore(cells: I64, parent: I64, word: int, sums: Vector) -> None:
    """Add to a bin that has already been subtracted from `parent`."""
    store(cells, word, load(cells, word, BIN_WORDS) + sums)
    if len(parent):
        store(parent, word, load(parent, word, BIN_WORDS) - sums)


@inline
def _complete_cells(layout: HistogramLayout, index: int, cells: I64, parent: I64, totals: Vector) -> None:
    """Set each omitted cell to the node's totals less the others. Subtract the group from any `parent`."""
    group, left_over = layout.groups[index], totals
    first_word, lanes = 2 * group.first_cell, group.omitting_lanes
    if len(parent) == 0 and lanes == 0:
        return
    for code in range(group.n_bins):
        word = first_word + code * BIN_WORDS
        sums = load(cells, word, BIN_WORDS)
        left_over -= sums
        if len(parent):
            store(parent, word, load(parent, word, BIN_WORDS) - sums)
    if lanes and _is_one_feature(layout, index):
        g, h = unzip_lanes(left_over - totals)
        left_over = totals + zip_lanes(splat(sum_lanes(g), LANES), splat(sum_lanes(h), LANES))
    while lanes:  # lanes that omit the same bin, as most do, are filled together
        codes = convert(load(layout.omitted_bins, index * LANES, LANES), np.int64)
        code = layout.omitted_bins[index * LANES + lowest_bit(lanes)]
        lanes &= ~mask_to_bits(codes == code)
        _restore(
            cells, parent, first_word + code * BIN_WORDS, where(zip_lanes(codes, codes) == code, left_over, 0)
        )


@inline
def complete_group(state: GrowerState, request: Any, index: int, output: int) -> None:
    """Finish one output of a group in the request's built node, and in its derived one."""
    if state.tree_lanes[index] and not is_squeezed(state, request.built, index):
        cells = histogram_of(state, request.built, output)
        totals = repeat(load(sums_of(state, request.built), 2 * output, 2), LANES)
        parent = histogram_of(state, request.derived, output) if request.derived >= 0 else cells[:0]
        _complete_cells(state.layout, index, cells, parent, totals)


@task
def evaluate_block(state: GrowerState, index: int, worker: int) -> None:
    """Derive the sibling's block and search both. `index` counts requests by blocks.

    A back end calls this from the task that finishes the block, while the cells are still in its cache.
    """
    n_blocks, since = len(state.layout.block_starts) - 1, read_clock()
    request, block = divmod(index, n_blocks)
    if state.screen_address:  # which completes the block as it goes
        call_task(state.screen_address, state, index, worker)
    else:
        for output in range(state.n_outputs):
            for group in range(state.layout.block_starts[block], state.layout.block_starts[block + 1]):
                complete_group(state, state.requests[request], group, output)
        since = charge(state, worker, MERGING, since)
    for search in range(2 * request, 2 * request + 2):
        node, position = searched_node(state, search), search * n_blocks + block
        candidate = state.candidates[position]
        candidate.score, candidate.feature, candidate.is_categorical = NO_SCORE, -1, False
        if node >= 0 and state.nodes[node].is_open:
            if state.numeric_search_address:
                call_task(state.numeric_search_address, state, position, worker)
            if state.categorical_search_address:
                call_task(state.categorical_search_address, state, position, worker)
    charge(state, worker, SPLIT_SEARCH, since)

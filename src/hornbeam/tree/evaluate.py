"""What happens to a block of a histogram once the store has summed it."""

import numpy as np

from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.intrinsics import lowest_bit, read_clock
from hornbeam.runtime.spans import I64
from hornbeam.runtime.team import call_task
from hornbeam.runtime.timer import MERGING, SPLIT_SEARCH
from hornbeam.runtime.vectors import convert, load, splat, store, where, zip_lanes
from hornbeam.tree.layout import LANES, ROW_WORDS, HistogramLayout
from hornbeam.tree.scoring import NO_SCORE
from hornbeam.tree.state import Growth, charge, histogram_of, searched_node, sums_of


@inline
def _restore_omitted(layout: HistogramLayout, index: int, cells: I64, total_g: int, total_h: int) -> None:
    """Give each omitted cell of a group what the node's other cells leave over."""
    group = layout.groups[index]
    if group.omitting_lanes:
        rows, rest = cells[2 * group.first_cell :], zip_lanes(splat(total_g, LANES), splat(total_h, LANES))
        omitted = convert(load(layout.lane_omitted, index * LANES, LANES), np.int64)
        for row in range(group.n_rows):
            rest -= load(rows, row * ROW_WORDS, ROW_WORDS)
        for row in range(group.n_rows):
            store(
                rows,
                row * ROW_WORDS,
                where(zip_lanes(omitted, omitted) == row, rest, load(rows, row * ROW_WORDS, ROW_WORDS)),
            )
    lanes = group.categorical_lanes
    while lanes:
        feature = layout.features[layout.lane_features[index * LANES + lowest_bit(lanes)]]
        lanes &= lanes - 1
        if feature.omitted_code >= 0:
            left_over = zip_lanes(splat(total_g, 1), splat(total_h, 1))
            for code in range(feature.n_codes):
                left_over -= load(cells, 2 * (feature.first_cell + code * feature.step), 2)
            store(cells, 2 * (feature.first_cell + feature.omitted_code * feature.step), left_over)


@kernel
def _complete(growth: Growth, built: int, derived: int, block: int) -> None:
    layout, totals = growth.layout, sums_of(growth, built)
    for output in range(growth.n_outputs):
        cells = histogram_of(growth, built, output)
        parent = histogram_of(growth, derived, output) if derived >= 0 else cells
        for index in range(layout.block_starts[block], layout.block_starts[block + 1]):
            if growth.tree_lanes[index]:
                _restore_omitted(layout, index, cells, totals[2 * output], totals[2 * output + 1])
                start = 2 * layout.groups[index].first_cell
                for row in range(layout.groups[index].n_rows if derived >= 0 else 0):
                    word = start + row * ROW_WORDS
                    store(parent, word, load(parent, word, ROW_WORDS) - load(cells, word, ROW_WORDS))


@task
def evaluate_block(growth: Growth, index: int, worker: int) -> None:
    """Derive the sibling's block and search both. `index` counts requests by blocks.

    A store calls this from the task that finishes the block, while the cells are still in its cache.
    """
    n_blocks, since = len(growth.layout.block_starts) - 1, read_clock()
    request, block = divmod(index, n_blocks)
    _complete(growth, growth.requests[request].built, growth.requests[request].derived, block)
    since = charge(growth, worker, MERGING, since)
    for search in range(2 * request, 2 * request + 2):
        node, position = searched_node(growth, search), search * n_blocks + block
        candidate = growth.candidates[position]
        candidate.score, candidate.feature, candidate.is_categorical = NO_SCORE, -1, False
        if node >= 0 and growth.nodes[node].is_open:
            if growth.numeric_search_address:
                call_task(growth.numeric_search_address, growth, position, worker)
            if growth.categorical_search_address:
                call_task(growth.categorical_search_address, growth, position, worker)
    charge(growth, worker, SPLIT_SEARCH, since)

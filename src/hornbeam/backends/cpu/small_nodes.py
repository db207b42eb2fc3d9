"""Building the histogram of a node that has fewer rows than its features have bins.

Such a histogram is mostly empty, and clearing, subtracting and scanning it would cost far more than its rows.
So a numeric feature is *squeezed*: a row goes to the cell of its rank in the node, not to that of its code.

    codes   200   0  37 200  90      Code 0, which may be missing, keeps its cell. Any other goes to one
    cells     4   0   2   4   3      more than the number of lower codes, so n rows need n + 1 cells.

The cells keep their order and their sums, so the search finds the same split, whose bin is then looked up.
A *place* is a cell's number within its group: eight times the code, plus the lane.
"""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.accumulate import (
    add_pair,
    pairs_of,
    prefetch_slots,
    round_wide,
    scales_of,
    take_rows,
)
from hornbeam.backends.cpu.histograms import HistogramBuilder, complete_block
from hornbeam.backends.cpu.plan import Plan
from hornbeam.backends.cpu.tiles import Tiles
from hornbeam.runtime.intrinsics import lowest_bit, read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import REGISTER_BYTES, eight_from
from hornbeam.runtime.spans import I32, I64, U16, U32, clear, part, view
from hornbeam.runtime.timer import HISTOGRAMS
from hornbeam.runtime.vectors import (
    convert,
    lane_numbers,
    load,
    maximum,
    reinterpret,
    repeat,
    splat,
    store,
    where,
)
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.numeric_splits import set_threshold
from hornbeam.tree.state import GrowerState, charge, histogram_of, is_squeezed

_MOST_ROWS = 256  # of a small node
_RANKED = 2 * REGISTER_BYTES  # places ranked at a time
_RANKED_ROWS = _RANKED // LANES
_FULLEST = 0.6  # a node's rows as a fraction of a group's codes, past which squeezing gains nothing

# A worker's scratch, in words. Then each pack of the tile has its places, and after them their ranks.
_ROWS, _DIGITS, _ADDED, _TAKEN, _PLACES = 0, _MOST_ROWS, 2 * _MOST_ROWS, 4 * _MOST_ROWS, 6 * _MOST_ROWS


def small_node_limits(plan: Plan) -> tuple[int, I32]:
    """`GrowerState.small_below` and `squeezed_below`, from rough costs in cycles."""
    groups, packs, members = plan.layout.groups, plan.packs, plan.slots["n_members"]
    bins, is_numeric = groups["n_bins"][packs["group"]], groups["numeric_lanes"][packs["group"]] != 0
    cleared_and_unpacked = packs["n_bins"] @ (1 + np.bitwise_count(packs["bundle_lanes"]))
    cleared_for_both_siblings = groups["n_bins"].sum() - bins.sum()
    saved = 8 * (bins @ is_numeric) + 2 * (cleared_and_unpacked - cleared_for_both_siblings)
    row_cost = 22 * len(packs) + 3 * members[members > 1].sum()
    limit = int(min(max(saved, 0) / max(row_cost, 1), _MOST_ROWS))
    by_group = np.zeros(len(groups), np.int32)
    by_group[packs["group"]] = np.where(is_numeric, _FULLEST * bins, limit)
    return limit, by_group


@inline
def _places_of(scratch: I64, turn: int, n_rows: int) -> tuple[U16, U16]:
    """A pack's places and their ranks, each as rows by lanes. Room follows, to make up whole vectors."""
    size = (n_rows + _RANKED_ROWS - 1) // _RANKED_ROWS * _RANKED
    both = part(view(scratch[_PLACES:], np.uint16), turn, 2 * size)
    return both[:size], both[size:]


@inline
def _read_places(tiles: Tiles, tile: Any, slot: Any, rows: U32, places: U16) -> None:
    data, stride = tiles.slot_bytes[tile.start + slot.offset :], tile.stride
    lanes, first_cell = convert(lane_numbers(LANES), np.uint16), slot.cell
    if slot.width == 1:
        for i in range(len(rows)):
            store(places, LANES * i, convert(load(data, rows[i] * stride, LANES), np.uint16) * LANES + lanes)
    else:
        for i in range(len(rows)):
            store(places, LANES * i, load(view(data, np.uint16), rows[i] * stride >> 1, LANES) - first_cell)


@inline
def _rank(places: U16, n_rows: int, numeric_lanes: int, ranks: U16) -> None:
    """Rank by counting lower codes: quadratic, but branch-free in vectors. Categories keep their places."""
    lanes = convert(lane_numbers(_RANKED), np.int16) & (LANES - 1)
    is_numeric = splat(np.int16(numeric_lanes), _RANKED) >> lanes & 1 != 0
    for start in range(0, len(places), _RANKED):
        own = load(places, start, _RANKED)
        halved, n_lower = reinterpret(own >> 1, np.int16), splat(np.int16(0), _RANKED)
        for other in range(n_rows):  # halved places fit a signed comparison, which is the one that AVX2 has
            others = reinterpret(repeat(load(places, LANES * other, LANES), _RANKED_ROWS) >> 1, np.int16)
            n_lower += convert(others < halved, np.int16)
        ranked = reinterpret((n_lower + convert(own >= LANES, np.int16)) * LANES + lanes, np.uint16)
        store(ranks, start, where(is_numeric, ranked, own))


@kernel
def _add_rows(cells: I64, lanes: int, places: U16, values: I64) -> None:
    if lanes == 0xFF:
        for i in range(len(values) >> 1):
            pair = load(values, 2 * i, 2)
            for place in eight_from(places, LANES * i):
                add_pair(cells, place, pair)
        return
    while lanes:
        own = places[lowest_bit(lanes) :]
        lanes &= lanes - 1
        for i in range(len(values) >> 1):
            add_pair(cells, own[LANES * i], load(values, 2 * i, 2))


@inline
def _add_bundles(plan: Plan, pack: Any, places: U16, values: I64, cells: I64, rest: U32) -> None:
    """Add rows straight to each member's cells, taking digits off the bundle's code from the lowest."""
    lanes, n_rows = pack.bundle_lanes, len(values) >> 1
    while lanes:
        slot, own = plan.slots[pack.first_slot + lowest_bit(lanes)], places[lowest_bit(lanes) :]
        lanes &= lanes - 1
        for i in range(n_rows):
            rest[i] = own[LANES * i] >> 3
        for member in range(slot.first_member + slot.n_members - 1, slot.first_member - 1, -1):
            feature = plan.layout.features[plan.members[member]]
            radix, first_cell = feature.n_codes, feature.first_cell
            reciprocal = 0xFFFF // radix + 1  # exact for a byte
            for i in range(n_rows):
                higher = rest[i] * reciprocal >> 16
                add_pair(cells, first_cell + LANES * (rest[i] - higher * radix), load(values, 2 * i, 2))
                rest[i] = higher


@inline
def _restore_bin(state: GrowerState, candidate: Any, places: U16, ranks: U16, n_rows: int) -> None:
    """Turn the candidate's rank back into a bin.

    Empty bins tie, so this takes the one that a full scan would: the first or, with missing on the left, the
    last.
    """
    feature = state.layout.features[candidate.feature]
    rank, code = candidate.last_left_bin + feature.has_missing + candidate.default_left, 0
    for position in range(feature.lane, LANES * n_rows, LANES):
        code = where(ranks[position] >> 3 == rank, places[position] >> 3, code)
    candidate.last_left_bin = code - candidate.default_left - feature.has_missing
    set_threshold(state.layout, candidate)


@inline
def _add_pack(
    state: GrowerState, request: Any, output: int, pack: Any, places: U16, ranks: U16, scratch: I64
) -> None:
    """Add rows to the pack's unbundled features. Squeezed ones are also taken from the sibling's cells."""
    group, lanes = state.layout.groups[pack.group], state.tree_lanes[pack.group]
    n_rows = state.nodes[request.built].n_rows
    cells = histogram_of(state, request.built, output)[2 * group.first_cell :]
    added = scratch[_ADDED:][: 2 * n_rows]
    if not is_squeezed(state, request.built, pack.group):
        clear(cells[: BIN_WORDS * group.n_bins])
        _add_rows(cells, lanes, places, added)
        return
    n_ranked = n_rows if group.numeric_lanes else 0
    if output == 0:
        _rank(places, n_ranked, group.numeric_lanes, ranks)
    clear(cells[: BIN_WORDS * maximum(n_ranked + 1, pack.category_bins)])
    _add_rows(cells, lanes, ranks, added)
    if request.derived >= 0:
        siblings = histogram_of(state, request.derived, output)[2 * group.first_cell :]
        _add_rows(siblings, lanes, places, scratch[_TAKEN:][: 2 * n_rows])


@task
def build_small(job: HistogramBuilder, index: int, worker: int) -> None:
    """In place of `build_chunk`, for a small node and a tile of slots."""
    accumulator, chunk, since = job.accumulator, job.chunks[index], read_clock()
    routing, state, plan = accumulator.routing, job.state, job.plan
    tile, request = plan.tiles[chunk.tile], state.requests[chunk.request]
    node, scratch = request.built, part(routing.scratch, worker, routing.scratch_words)
    packs, n_rows = plan.packs[tile.first_pack : tile.first_pack + tile.n_packs], state.nodes[node].n_rows
    rows = view(scratch[_ROWS:], np.uint32)[:n_rows]
    take_rows(routing, node, 0, 0, rows)
    prefetch_slots(accumulator.tiles, tile, rows)

    for output in range(state.n_outputs):
        histogram, added = histogram_of(state, node, output), scratch[_ADDED:][: 2 * n_rows]
        round_wide(pairs_of(accumulator, output), rows, scales_of(state, output), scratch[_ADDED:_TAKEN])
        if request.derived >= 0:
            for word in range(len(added)):
                scratch[_TAKEN + word] = -added[word]
        for of_members in range(packs[0].group + len(packs), state.layout.block_starts[chunk.tile + 1]):
            group = state.layout.groups[of_members]
            clear(histogram[2 * group.first_cell :][: BIN_WORDS * group.n_bins])
        for turn in range(len(packs)):
            pack = packs[turn]
            places, ranks = _places_of(scratch, turn, n_rows)
            if state.tree_lanes[pack.group] | pack.bundle_lanes:
                _read_places(accumulator.tiles, tile, plan.slots[pack.first_slot], rows, places)
                _add_bundles(plan, pack, places, added, histogram, view(scratch[_DIGITS:], np.uint32))
            if state.tree_lanes[pack.group]:
                _add_pack(state, request, output, pack, places, ranks, scratch)
    complete_block(job, chunk.request, chunk.tile, worker, charge(state, worker, HISTOGRAMS, since))

    candidate = state.candidates[2 * chunk.request * len(plan.tiles) + chunk.tile]
    if candidate.feature >= 0 and not candidate.is_categorical:
        group_index = state.layout.features[candidate.feature].group
        if is_squeezed(state, node, group_index):
            places, ranks = _places_of(scratch, group_index - packs[0].group, n_rows)
            _restore_bin(state, candidate, places, ranks, n_rows)

"""Dividing a tile's slots among the passes of `scatter.py`, leaving out those that the tree cannot use."""

from typing import Any

import numpy as np

from hornbeam.backends.cpu.plan import Plan
from hornbeam.backends.cpu.scatter import (
    ASSORTED,
    CELLS,
    COUNT,
    FACTORS,
    KIND,
    MASKS,
    MOST_ASSORTED,
    MOST_NEIGHBOURS,
    MOST_ROUNDED,
    NEIGHBOURS,
    OFFSET,
    PASS_WORDS,
    PICKS,
    WINDOW,
)
from hornbeam.runtime.intrinsics import count_ones, lowest_bit
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import I64, U8, clear, part, view
from hornbeam.runtime.vectors import maximum, minimum, where
from hornbeam.tree.layout import LANES

MOST_PASSES = 64  # a slot each
_CACHED_CELLS = 2048  # of a pass over several groups
_ROUNDING_COST = 3  # of a row, in cell updates, when it is rounded before its passes


@inline
def needed_lanes(plan: Plan, tree_lanes: U8, pack: Any) -> int:
    """The slots that hold a feature which the tree may split on."""
    needed = tree_lanes[pack.group]
    if not pack.bundle_lanes:
        return needed
    for lane in range(pack.n_slots):
        slot = plan.slots[pack.first_slot + lane]
        for member in range(slot.first_member, slot.first_member + slot.n_members):
            feature = plan.layout.features[plan.members[member]]
            needed |= (tree_lanes[feature.group] >> feature.lane & 1) << lane
    return needed


@inline
def _begin(passes: I64, number: int, kind: int, offset: int) -> I64:
    new = part(passes, number, PASS_WORDS)
    clear(new)
    new[KIND], new[OFFSET] = kind, offset
    return new


@inline
def _add_assorted(assorted: I64, slot: Any) -> None:
    lanes = view(assorted, np.uint16)[assorted[COUNT] :]
    byte, is_code = slot.offset - assorted[OFFSET], slot.width == 1
    lanes[4 * PICKS], lanes[4 * MASKS] = byte | (byte + slot.width - 1) << 8, where(is_code, 0xFF, 0xFFFF)
    lanes[4 * FACTORS], lanes[4 * CELLS] = where(is_code, LANES, 1), where(is_code, slot.cell, 0)
    assorted[COUNT] += 1


@inline
def _takes_slot(current: I64, slot: Any, is_cached: bool) -> bool:
    if len(current) == 0 or current[KIND] != ASSORTED:
        return False
    most = MOST_ASSORTED if is_cached else MOST_ASSORTED // 2
    return current[COUNT] < most and slot.offset + slot.width <= current[OFFSET] + WINDOW


@inline
def _takes_group(current: I64, pack: Any, is_cached: bool) -> bool:
    if len(current) == 0 or current[KIND] != NEIGHBOURS or not is_cached:
        return False
    return pack.n_slots == LANES and current[COUNT] < MOST_NEIGHBOURS


@kernel
def plan_passes(plan: Plan, tree_lanes: U8, tile: Any, is_narrow: bool, passes: I64) -> int:
    """Fill `passes`, and return how many words that took."""
    current, first_cell, count = passes[:0], 0, 0  # the last pass, while it may take more
    for index in range(tile.first_pack, tile.first_pack + tile.n_packs):
        pack = plan.packs[index]
        first, needed = plan.slots[pack.first_slot], needed_lanes(plan, tree_lanes, pack)
        last_cell = first.cell + LANES * pack.n_bins
        if first.width == 1 and count_ones(needed) > 0.8 * pack.n_slots:
            if not _takes_group(current, pack, last_cell - first_cell <= _CACHED_CELLS):
                current, first_cell = _begin(passes, count, NEIGHBOURS, first.offset), first.cell
                count += 1
            current[CELLS + current[COUNT] // LANES] = first.cell
            current[COUNT] += pack.n_slots
            continue
        if len(current) and current[KIND] == NEIGHBOURS:
            current = passes[:0]
        while needed:
            slot = plan.slots[pack.first_slot + lowest_bit(needed)]
            needed &= needed - 1
            # A group's narrow cells share their cache lines, so a pass touches no fewer for taking half.
            is_cached = last_cell - first_cell <= _CACHED_CELLS << is_narrow
            if not _takes_slot(current, slot, is_cached or (is_narrow and first_cell == first.cell)):
                within_row = maximum(minimum(slot.offset, tile.stride - WINDOW), 0)
                current, first_cell = _begin(passes, count, ASSORTED, within_row), first.cell
                count += 1
            _add_assorted(current, slot)
    return count * PASS_WORDS


@kernel
def plan_rounding_pass(plan: Plan, tree_lanes: U8, tile: Any, rounding: I64) -> None:
    """Plan one pass of `round_and_add` for the whole tile. Its count is 0 if the tile does not suit that."""
    clear(rounding)
    if tile.stride == 0 or tile.n_slots > MOST_ROUNDED:
        return
    n_needed = 0
    for turn in range(tile.n_packs):
        pack = plan.packs[tile.first_pack + turn]
        first = plan.slots[pack.first_slot]
        if first.width > 1:
            return
        rounding[CELLS + turn] = first.cell
        n_needed += count_ones(needed_lanes(plan, tree_lanes, pack))
    rounding[COUNT] = tile.n_slots if n_needed + _ROUNDING_COST >= tile.n_slots else 0

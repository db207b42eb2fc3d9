"""The categorical search on the device: the CPU's steps, with a block's threads sharing the levels."""

from typing import Any

import numpy as np

from hornbeam.runtime.compiler import inline
from hornbeam.runtime.cuda.compiler import device_task
from hornbeam.runtime.cuda.language import add_to, barrier, block_sum, n_blocks, n_threads, shared
from hornbeam.runtime.intrinsics import count_ones, lowest_bit
from hornbeam.runtime.spans import I64, part, view
from hornbeam.runtime.vectors import load, splat, store
from hornbeam.stores.cuda.search import GroupSearch, count_items, item_at
from hornbeam.tree.categorical_splits import (
    MANY_LEVELS,
    attach_weights,
    choose_set,
    in_noise_units,
    smoothing_for,
    spread_terms,
    supported_codes,
    tries_each_alone,
)
from hornbeam.tree.layout import LANES
from hornbeam.tree.state import Growth

_THREADS = 128
_SHARED_WORDS = 6144  # the reductions' room, and then the scratch if that fits


@inline
def _estimate_smoothing(growth: Growth, node: int, feature: Any, scratch: I64, thread: int) -> float:
    """The terms are shared out, but every thread then adds them up in the CPU's order."""
    terms, spread, n_terms = view(scratch, np.float64), splat(0.0, LANES), 0
    for output in range(growth.n_outputs):
        for code in range(thread * LANES, feature.n_codes, n_threads() * LANES):
            found, count = spread_terms(growth, node, output, feature, code)
            store(terms, code, found)
            n_terms += count
        barrier()
        squares = splat(0.0, LANES)
        for code in range(0, feature.n_codes, LANES):
            squares += load(terms, code, LANES)
        spread += in_noise_units(squares, growth.units[output])
        barrier()
    return smoothing_for(growth, node, spread, block_sum(shared(np.int64), thread, n_terms))


@inline
def _supported_levels(
    growth: Growth, node: int, feature: Any, smoothing: float, levels: I64, thread: int
) -> I64:
    """In no particular order."""
    count = shared(np.int32)
    if thread == 0:
        count[0] = 0
    barrier()
    for code in range(thread * LANES, feature.n_codes, n_threads() * LANES):
        found = supported_codes(growth, node, feature, smoothing, code)
        position = add_to(count, 0, count_ones(found))
        while found:
            levels[position] = code + lowest_bit(found) - feature.has_missing
            found &= found - 1
            position += 1
    barrier()
    return levels[: count[0]]


@inline
def _sort(keys: I64, thread: int) -> None:
    """A bitonic network in which every pair is put in ascending order, so that any length will do."""
    half = 1
    while half < len(keys):
        flipped, gap = 2 * half - 1, half
        while gap:
            for low in range(thread, len(keys), n_threads()):
                high = low ^ flipped
                if low < high < len(keys) and keys[low] > keys[high]:
                    keys[low], keys[high] = keys[high], keys[low]
            barrier()
            flipped = gap = gap >> 1
        half *= 2


@inline
def _search_feature(growth: Growth, node: int, index: int, number: int, scratch: I64, thread: int) -> None:
    feature, smoothing = growth.layout.features[number], 0.0
    keys, each_alone = scratch[: feature.n_bins], tries_each_alone(growth, feature)
    if feature.n_bins > MANY_LEVELS and not each_alone:
        smoothing = _estimate_smoothing(growth, node, feature, scratch, thread)
        keys = _supported_levels(growth, node, feature, smoothing, keys, thread)
    else:
        for level in range(thread, len(keys), n_threads()):
            keys[level] = level
    for position in range(thread, 0 if each_alone else len(keys), n_threads()):
        attach_weights(growth, node, feature, smoothing, part(keys, position, 1))
    barrier()
    if not each_alone:
        _sort(keys, thread)
    if thread == 0:
        choose_set(growth, node, index, number, keys, smoothing, scratch[feature.n_bins :])
    barrier()


@device_task(_THREADS, 8 * _SHARED_WORDS, 4)
def search_categories(job: GroupSearch, block: int, thread: int) -> None:
    growth, scratch = job.growth, shared(np.int64)[_THREADS:]
    if growth.scratch_words > len(scratch):
        scratch = part(growth.scratch, block, growth.scratch_words)
    for item in range(block, count_items(job), n_blocks()):
        node, group, index = item_at(job, item)
        if node >= 0:
            _search_feature(growth, node, index, growth.layout.lane_features[group * LANES], scratch, thread)

"""Interventional SHAP in time rows plus background, by counting the background's patterns.

A leaf sees a row only through its *pattern*: the features on the leaf's path for which the row fails a split.
Mix a row that fails the features B with a background row that fails A. The mixture reaches the leaf if it
takes all of A from the row and all of B from the background. If A and B are disjoint and have `a` and `b`
members, each of A earns the leaf's value times `W(a - 1, b)` and each of B minus that times `W(a, b - 1)`,
where `W(a, b) = a! b! / (a + b + 1)!`. Otherwise the leaf gives nothing.

So the background's patterns are counted once, a table gets the contributions for each pattern, and each row
looks its own up. Woodelf (Nadel and Wettenstein) rests on the same observation.

A *twig* is a split that has a leaf as a child. Its leaves share one table. The distinct features on its path
are numbered from the root by *slot*. Bit 0 of its pattern is the side that the row takes at the twig, and bit
`slot + 1` says that the row fails a split on that feature further up.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from hornbeam.data.table import Table, starts_of
from hornbeam.predict.engine import Scratch, Threads, count_threads, run_blocks, scratch_of
from hornbeam.predict.rows import Rows, load_keys, rows_of
from hornbeam.predict.shapley import LANES, going_right, pair_of
from hornbeam.predict.splits import KEY_INDEX, KEYS, LEFT, THRESHOLD, WORDS, Splits, place_of
from hornbeam.runtime.intrinsics import count_ones, lowest_bit
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import TABLE_PADDING, gather, look_up
from hornbeam.runtime.spans import F32, F64, I32, I64, clear, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import (
    bits_to_mask,
    load,
    mask_to_bits,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    where,
)

_MOST_SLOTS = 14
_TABLE_WORDS = 1 << 22  # of the tables that exist at one time
_MOST_WIDTH = 63 * LANES  # rows in a block. With a power of two, a row's keys would share one cache set
_BLOCK_WORDS = 1 << 18  # of scratch for a block, which should stay in the second-level cache
_LOOK_UP_BITS = 8
_TOGETHER = 8  # twigs counted in turns, so that a common pattern's count need not wait for its last change

# What decides between tables and a traversal for each background row. The times are rough nanoseconds.
_LEAST_BACKGROUND = 4
_PER_OUTPUT, _PER_TWIG, _PER_PATTERN = 250_000, 300, 3  # for tables, once
_PER_COUNT, _PER_COUNTED_LEVEL = 0.3, 0.06  # for tables, for each background row and twig
_PER_TRAVERSED_LEVEL, _PER_TRAVERSED_TWIG = 35, 2.5  # for a traversal

# W(a - 2, b - 2), which is 0 where either is negative.
_SIZE = _MOST_SLOTS + 3
_WEIGHTS = np.pad(
    [[1 / ((a + b + 1) * math.comb(a + b, a)) for b in range(_SIZE - 2)] for a in range(_SIZE - 2)], (2, 0)
)


class _Paths(Struct):
    """Each array has an entry for each split."""

    splits: Splits
    edges: I32  # twice its parent plus its side, or -1 at a root
    trees: I32
    depths: I32
    slots: I32  # of its own feature
    n_above: I32  # the slots that its ancestors use. Paths are not followed beyond `_MOST_SLOTS`


@task
def _trace_paths(paths: _Paths, index: int, worker: int) -> None:
    records, roots, edges = paths.splits.records, paths.splits.roots, paths.edges
    for tree in range(len(roots)):
        if roots[tree] >= 0:
            edges[roots[tree]], paths.trees[roots[tree]] = -1, tree
    for split in range(len(edges)):  # children follow their parents
        slot, edge = paths.n_above[split], edges[split]
        while edge >= 0 and slot < _MOST_SLOTS:
            if place_of(records, edge >> 1) == place_of(records, split):
                slot = paths.slots[edge >> 1]
                break
            edge = edges[edge >> 1]
        paths.slots[split] = slot
        for side in range(2):
            child = records[WORDS * split + LEFT + side]
            if child >= 0:
                edges[child], paths.trees[child] = 2 * split + side, paths.trees[split]
                paths.depths[child] = paths.depths[split] + 1
                paths.n_above[child] = minimum(maximum(paths.n_above[split], slot + 1), _MOST_SLOTS)


class _Tables(Struct):
    """The tables of some twigs for one output. A table has a line for each slot, or each pair of slots."""

    paths: _Paths
    twigs: I64
    starts: I64  # per twig, of its table and of its counts
    count_starts: I64
    tables: F32
    counts: I32  # zeros. Per pattern, the background's rows, and then the rows to explain
    weights: F64
    rows: Rows
    background: Rows
    output: int
    n_outputs: int
    wants_pairs: bool
    width: int
    n_parts: int  # into which filling divides the twigs
    out: F32
    scratch: Scratch


@inline
def _n_slots(paths: _Paths, twig: int) -> int:
    return maximum(paths.n_above[twig], paths.slots[twig] + 1)


@kernel
def load_block(rows: Rows, start: int, splits: Splits, keys: I32, width: int) -> int:
    """Load the keys of up to `width` rows, and return how many."""
    count = minimum(width, rows.n_rows - start)
    for row in range(count):
        load_keys(rows, start + row, -1, splits, keys[row:], width)
    return count


@kernel
def _find_patterns(paths: _Paths, twig: int, keys: I32, width: int, count: int, patterns: I32) -> None:
    splits, edge, bit = paths.splits, 2 * twig, 1  # going right at the twig is failing its left edge
    for row in range(0, count, LANES):
        store(patterns, row, splat(np.int32(0), LANES))
    while edge >= 0:
        if_left, if_right = np.int32(bit * (edge & 1)), np.int32(bit * (~edge & 1))
        record = part(splits.records, edge >> 1, WORDS)
        key_index, threshold = record[KEY_INDEX], record[THRESHOLD]
        for row in range(0, count, LANES):
            if key_index >= 0:
                is_right = load(keys, key_index * width + row, LANES) >= threshold
            else:
                is_right = bits_to_mask(going_right(splits, edge >> 1, keys, width, row), LANES)
            store(patterns, row, load(patterns, row, LANES) | where(is_right, if_right, if_left))
        edge = paths.edges[edge >> 1]
        bit = 2 << paths.slots[maximum(edge, 0) >> 1]


@kernel
def _count_patterns(job: _Tables, rows: Rows, half: int, first: int, last: int, scratch: I32) -> None:
    paths, counts, width, keys = job.paths, job.counts, job.width, scratch[_TOGETHER * job.width :]
    for start in range(0, rows.n_rows, width):
        count = load_block(rows, start, paths.splits, keys, width)
        for leader in range(first, last, _TOGETHER):
            for turn in range(_TOGETHER):
                each, cells = leader + turn, part(scratch, turn, width)
                if each < last:
                    _find_patterns(paths, job.twigs[each], keys, width, count, cells)
                    offset = job.count_starts[each] + half * (2 << paths.n_above[job.twigs[each]])
                    for row in range(0, count, LANES):
                        store(cells, row, load(cells, row, LANES) + offset)
            if leader + _TOGETHER <= last:
                for row in range(count):
                    for turn in range(_TOGETHER):
                        counts[scratch[turn * width + row]] += 1
            else:
                for turn in range(last - leader):
                    for row in range(count):
                        counts[scratch[turn * width + row]] += 1


@inline
def _failed(pattern: int, slot: int, side: int) -> int:
    """The slots that keep a row from the twig's leaf on this side."""
    return (pattern >> 1) | (((pattern ^ side) & 1) << slot)


@inline
def _credit(sums: F64, line: int, weights: F64, from_row: int, from_background: int, amount: float) -> None:
    """Add the Shapley values of the game that pays `amount` for taking these slots from these sources."""
    at = (count_ones(from_row) + 2) * _SIZE + count_ones(from_background) + 2
    losses = where(bits_to_mask(from_background, LANES), -amount * weights[at - 1], 0.0)
    credits = where(bits_to_mask(from_row, LANES), amount * weights[at - _SIZE], losses)
    store(sums, line * LANES, load(sums, line * LANES, LANES) + credits)


@kernel
def _fill_table(job: _Tables, each: int, scratch: I32) -> None:
    paths, splits, twig, weights = job.paths, job.paths.splits, job.twigs[each], job.weights
    size, slot, n_slots = 2 << paths.n_above[twig], paths.slots[twig], _n_slots(paths, twig)
    counts, table = job.counts[job.count_starts[each] :], job.tables[job.starts[each] :]
    # The first line of sums has the SHAP values. Each further one has a slot's interactions.
    sums = view(scratch, np.float64)[: (n_slots + 1 if job.wants_pairs else 1) * LANES]
    seen, n_seen = scratch[2 * LANES * LANES :], 0
    for pattern in range(size):
        seen[n_seen] = pattern
        n_seen += counts[pattern] != 0
    column = job.output - splits.outputs[paths.trees[twig]]
    for pattern in range(size):
        if counts[size + pattern] == 0 and job.rows.n_rows < size:
            continue
        clear(sums)
        for side in range(2):
            ref, own = splits.records[WORDS * twig + LEFT + side], _failed(pattern, slot, side)
            if ref >= 0:
                continue
            value = np.float64(splits.leaf_values[~ref * splits.leaf_width + column]) / job.background.n_rows
            for at in range(0, n_seen, LANES):
                disjoint = mask_to_bits((_failed(load(seen, at, LANES), slot, side) & own) == 0)
                disjoint &= (1 << minimum(n_seen - at, LANES)) - 1
                while disjoint:
                    found, disjoint = seen[at + lowest_bit(disjoint)], disjoint & (disjoint - 1)
                    other, amount = _failed(found, slot, side), value * counts[found]
                    _credit(sums, 0, weights, other, own, amount)
                    players = other | own if job.wants_pairs else 0
                    while players:  # an interaction is half the change that a player makes to a value
                        bit = players & -players
                        half = amount * (0.5 if other & bit else -0.5)
                        _credit(sums, 1 + lowest_bit(bit), weights, other & ~bit, own & ~bit, half)
                        players ^= bit
        for high in range(n_slots):
            if not job.wants_pairs:
                table[high * size + pattern] = sums[high]
                continue
            line, rest = sums[(1 + high) * LANES :], sums[high]
            for low in range(n_slots):
                rest -= line[low]
            for low in range(high + 1):
                table[pair_of(low, high) * size + pattern] = rest if low == high else line[low]


@task
def _fill_tables(job: _Tables, index: int, worker: int) -> None:
    scratch, n_twigs = scratch_of(job.scratch, worker), len(job.twigs)
    first, last, largest = index * n_twigs // job.n_parts, (index + 1) * n_twigs // job.n_parts, 0
    for each in range(first, last):
        largest = maximum(largest, 2 << job.paths.n_above[job.twigs[each]])
    _count_patterns(job, job.background, 0, first, last, scratch)
    if job.rows.n_rows < largest:  # then only the patterns that occur are worth working out
        _count_patterns(job, job.rows, 1, first, last, scratch)
    for each in range(first, last):
        _fill_table(job, each, scratch)


@inline
def _add_line(line: F32, bits: int, patterns: I32, count: int, credits: F32) -> None:
    for row in range(0, count, LANES):
        if bits <= _LOOK_UP_BITS:
            words = look_up(view(line, np.int32), 0, bits, load(patterns, row, LANES))
            found = reinterpret(words, np.float32)
        else:
            found = gather(line, patterns, row, LANES)
        store(credits, row, load(credits, row, LANES) + found)


@task
def _look_up_block(job: _Tables, block: int, worker: int) -> None:
    paths, splits, width, scratch = job.paths, job.paths.splits, job.width, scratch_of(job.scratch, worker)
    features, n_places, size = splits.features, len(splits.features), job.rows.n_columns + 1
    places, patterns, keys = scratch, scratch[LANES:], scratch[LANES + width :]
    n_lines = pair_of(0, n_places) if job.wants_pairs else n_places
    credits = view(keys[KEYS * n_places * width :], np.float32)[: n_lines * width]
    clear(credits)
    count = load_block(job.rows, block * width, splits, keys, width)
    for each in range(len(job.twigs)):
        twig, table = job.twigs[each], job.tables[job.starts[each] :]
        _find_patterns(paths, twig, keys, width, count, patterns)
        edge, bits = 2 * twig, paths.n_above[twig] + 1
        while edge >= 0:
            places[paths.slots[edge >> 1]], edge = place_of(splits.records, edge >> 1), paths.edges[edge >> 1]
        for high in range(_n_slots(paths, twig)):
            for low in range(0 if job.wants_pairs else high, high + 1):
                line = pair_of(low, high) if job.wants_pairs else high
                target = pair_of(places[low], places[high]) if job.wants_pairs else places[high]
                _add_line(table[line << bits :], bits, patterns, count, credits[target * width :])
    for row in range(count):
        first = ((block * width + row) * job.n_outputs + job.output) * (size if job.wants_pairs else 1)
        for place in range(n_places):
            if not job.wants_pairs:
                job.out[first * size + features[place]] += credits[place * width + row]
                continue
            out = job.out[(first + features[place]) * size :]
            for other in range(n_places):
                out[features[other]] += credits[pair_of(place, other) * width + row]


def block_width(n_rows: int, words_per_row: int, unit: int = LANES) -> int:
    """The rows to take together: a multiple of `unit`, and fewer if each needs much scratch."""
    most = min(_MOST_WIDTH, _BLOCK_WORDS // words_per_row, n_rows + unit - 1)
    return max(most // unit, 1) * unit


class PatternExplainer:
    """Explains those of a forest's trees for which tables are quicker than traversals."""

    def __init__(self, splits: Splits) -> None:
        edges, trees, depths, slots, n_above = np.zeros((5, len(splits.records)), np.int32)
        self._paths = _Paths(
            splits=splits, edges=edges, trees=trees, depths=depths, slots=slots, n_above=n_above
        )
        _trace_paths(self._paths)
        self._twigs = twigs = np.flatnonzero((splits.records[:, LEFT] | splits.records[:, LEFT + 1]) < 0)
        total = partial(np.bincount, trees[twigs], minlength=len(splits.roots))
        n_twigs, levels = total(), total(depths[twigs] + 1)
        traversing = _PER_TRAVERSED_LEVEL * levels / n_twigs.clip(1) + _PER_TRAVERSED_TWIG * n_twigs
        fits = total(n_above[twigs] == _MOST_SLOTS) == 0
        self._saving = (traversing - _PER_COUNT * n_twigs - _PER_COUNTED_LEVEL * levels) * fits
        self._setting_up = total(_PER_TWIG + _PER_PATTERN * (2 << n_above[twigs]))
        self._overhead = _PER_OUTPUT * (int(splits.outputs.max(initial=0)) + splits.leaf_width)

    def suits(self, background: Table) -> np.ndarray:
        """For each tree, whether tables pay even for one row to explain.

        More rows favour them further. Leaving rows out of the choice keeps their bits the same in any batch.
        """
        gains = (self._saving * background.n_rows - self._setting_up).clip(0)
        total = gains.sum() * self._paths.splits.leaf_width
        return (gains > 0) & (total > self._overhead and _LEAST_BACKGROUND <= background.n_rows < 2**31)

    def add(self, trees: np.ndarray, table: Table, background: Table, out: F32, threads: Threads) -> None:
        """Add the chosen trees' SHAP values to `out`, or their interaction values if it has four axes."""
        paths, splits, wants_pairs = self._paths, self._paths.splits, out.ndim == 4
        chosen, n_places = self._twigs[trees[paths.trees[self._twigs]]], len(splits.features)
        first_outputs = splits.outputs[paths.trees[chosen]]
        key_words, credit_words = (
            _TOGETHER + KEYS * n_places,
            n_places * (n_places + 1) // 2 if wants_pairs else n_places,
        )
        fill_width = block_width(background.n_rows, key_words)
        width = block_width(table.n_rows, key_words + credit_words)
        for output in range(out.shape[1]):
            twigs = chosen[(first_outputs <= output) & (output < first_outputs + splits.leaf_width)]
            sizes, n_slots = (
                2 << paths.n_above[twigs],
                np.maximum(paths.n_above[twigs], paths.slots[twigs] + 1),
            )
            starts = starts_of(sizes * (n_slots * (n_slots + 1) // 2 if wants_pairs else n_slots))
            count_starts = starts_of(2 * sizes)
            firsts = np.flatnonzero(np.diff(starts[:-1] // _TABLE_WORDS, prepend=-1))
            for first, last in pairwise([*firsts, len(twigs)]):
                n_parts = min(count_threads(threads), last - first)
                job = partial(
                    _Tables,
                    paths=paths,
                    twigs=twigs[first:last],
                    starts=starts[first:last] - starts[first],
                    count_starts=count_starts[first:last] - count_starts[first],
                    tables=np.empty(starts[last] - starts[first] + TABLE_PADDING, np.float32),
                    counts=np.zeros(count_starts[last] - count_starts[first], np.int32),
                    weights=_WEIGHTS,
                    rows=rows_of(table),
                    background=rows_of(background),
                    output=output,
                    n_outputs=out.shape[1],
                    wants_pairs=wants_pairs,
                    n_parts=n_parts,
                    out=out,
                )
                words = max(key_words * fill_width, 2 * LANES * LANES + int(sizes.max()) + LANES)
                run_blocks(_fill_tables, partial(job, width=fill_width), n_parts, words, threads)
                words = LANES + (key_words + credit_words) * width
                run_blocks(
                    _look_up_block, partial(job, width=width), -(-table.n_rows // width), words, threads
                )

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

Two twigs with one parent are *twins*, and are counted and looked up together. Their *joint pattern* is the
parent's pattern followed by the sides that the row takes at the left twin and at the right one.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from hornbeam.data.table import Table, starts_of
from hornbeam.predict.engine import Scratch, Threads, count_threads, run_blocks, scratch_of
from hornbeam.predict.rows import Rows, load_keys, rows_of
from hornbeam.predict.shapley import LANES, going_right, pair_of
from hornbeam.predict.splits import (
    CATEGORY,
    HIGHEST_KEY,
    KEY_INDEX,
    KEYS,
    LEFT,
    LOWEST_KEY,
    MISSING_LEFT,
    MISSING_RIGHT,
    THRESHOLD,
    WORDS,
    Splits,
    category_key,
    place_of,
)
from hornbeam.runtime.intrinsics import count_ones, lowest_bit
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import TABLE_PADDING, eight_from, gather_columns
from hornbeam.runtime.sorting import ordered_bits
from hornbeam.runtime.spans import F32, F64, I32, I64, clear, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    convert,
    lane_numbers,
    load,
    mask_to_bits,
    maximum,
    minimum,
    store,
    where,
)

_MOST_SLOTS = 14
_TABLE_WORDS = 1 << 22  # of the tables that exist at one time
_MOST_WIDTH = 63 * LANES  # rows in a block. With a power of two, a row's keys would share one cache set
_BLOCK_WORDS = 1 << 18  # of scratch for a block, which should stay in the second-level cache
_ROWS_PER_JOINT = 8
_AT_ONCE = 8  # values of an entry that are read together. A joint entry has no more
# A block's scratch starts with a twig's places, the targets of its values, and a joint table.
_TARGET_WORDS = 8 * LANES
_HEAD = _TARGET_WORDS + (_AT_ONCE << (_AT_ONCE + 1))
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
    """The tables of some twigs for one output. A pattern's entry has a value for each slot, or each pair."""

    paths: _Paths
    twigs: I64
    starts: I64  # per twig, of its table and of its counts
    count_starts: I64
    joint_sizes: I64  # per twig, the number of joint patterns if the next is its twin, or else 0
    tables: F32
    counts: I32  # zeros. Per twig: of the background's rows, of the rows to explain, and joint counts
    weights: F64
    rows: Rows
    background: Rows
    output: int
    n_outputs: int
    wants_pairs: bool
    width: int
    depth: int  # of the deepest twig
    n_parts: int  # into which filling divides the twigs
    out: F32
    scratch: Scratch


@inline
def _n_slots(paths: _Paths, twig: int) -> int:
    return maximum(paths.n_above[twig], paths.slots[twig] + 1)


@kernel
def load_block(rows: Rows, start: int, splits: Splits, keys: I32, width: int) -> int:
    """Load the keys of up to `width` rows, which is a multiple of `LANES`, and return how many."""
    count = minimum(width, rows.n_rows - start)
    if len(rows.row_starts):
        for row in range(count):
            load_keys(rows, start + row, -1, splits, keys[row:], width)
        return count
    stride = rows.row_stride
    for place in range(len(splits.features)):
        column, own = (
            rows.values[start * stride + splits.features[place] * rows.column_stride :],
            keys[KEYS * place * width :],
        )
        staged = view(own, np.float32)
        for row in range(count):
            staged[row] = column[row * stride]
        for row in range(0, count, LANES):
            values = load(staged, row, LANES)
            store(
                own, MISSING_RIGHT * width + row, where(values == values, ordered_bits(values), HIGHEST_KEY)
            )
            store(own, MISSING_LEFT * width + row, where(values == values, ordered_bits(values), LOWEST_KEY))
            store(own, CATEGORY * width + row, category_key(values))
    return count


@inline
def _start_stack(job: _Tables, scratch: I32) -> tuple[I32, I32]:
    """A block's stack, and the scratch that follows it.

    For each depth, a stack has the patterns down to one split there, and at its end the edge to that split.
    Neighbouring twigs share most of their path, so they find most of it done.
    """
    n_patterns = (job.depth + 1) * job.width
    stack = scratch[: n_patterns + (job.depth + LANES) // LANES * LANES]
    clear(stack[: job.width])
    for depth in range(job.depth + 1):
        stack[n_patterns + depth] = -1
    return stack, scratch[len(stack) :]


@inline
def _add_failures(
    job: _Tables, edge: int, bit: int, scale: int, offset: int, keys: I32, above: I32, out: I32
) -> None:
    """Set `bit` in the patterns `above` for rows that do not take this edge, and then scale and offset."""
    splits, width = job.paths.splits, job.width
    if_left, if_right = np.int32(bit * (edge & 1)), np.int32(bit * (~edge & 1))
    record = part(splits.records, edge >> 1, WORDS)
    key_index, threshold = record[KEY_INDEX], record[THRESHOLD]
    if key_index >= 0:
        own = keys[key_index * width :]
        for row in range(0, len(out), LANES):
            failures = where(load(own, row, LANES) >= threshold, if_right, if_left)
            store(out, row, (load(above, row, LANES) | failures) * scale + offset)
        return
    for row in range(0, len(out), LANES):
        is_right = bits_to_mask(going_right(splits, edge >> 1, keys, width, row), LANES)
        store(out, row, (load(above, row, LANES) | where(is_right, if_right, if_left)) * scale + offset)


@kernel
def _find_patterns(
    job: _Tables, each: int, has_twin: bool, scale: int, offset: int, keys: I32, stack: I32, patterns: I32
) -> None:
    """Each row's pattern for a twig, or joint pattern for twins, times `scale` and plus `offset`."""
    paths, width, twig = job.paths, job.width, job.twigs[each]
    split = paths.edges[twig] >> 1 if has_twin else twig
    edges, edge, depth = stack[(job.depth + 1) * width :], paths.edges[split], paths.depths[split]
    known = np.int64(depth)
    while known > 0 and edges[known] != edge:
        edges[known], edge, known = edge, paths.edges[edge >> 1], known - 1
    for level in range(known + 1, depth + 1):
        bit, out = 2 << paths.slots[edges[level] >> 1], stack[level * width :][: len(patterns)]
        _add_failures(job, edges[level], bit, 1, 0, keys, stack[(level - 1) * width :], out)
    above = stack[depth * width :]
    if has_twin:  # going right at a split is failing its left edge
        _add_failures(job, 2 * split, 1, 2, 0, keys, above, patterns)
        _add_failures(job, 2 * twig, 1, 2, 0, keys, patterns, patterns)
        above, twig = patterns, job.twigs[each + 1]
    _add_failures(job, 2 * twig, 1, scale, offset, keys, above, patterns)


@inline
def _counts_jointly(job: _Tables, rows: Rows, each: int, last: int) -> bool:
    """With few rows, sharing out the joint counts would cost more than it saves."""
    return 0 < _ROWS_PER_JOINT * job.joint_sizes[each] <= rows.n_rows and each + 1 < last


@inline
def _twins_patterns(paths: _Paths, twig: int, joint: int) -> tuple[int, int]:
    """The patterns of this twig and of its twin, for the rows with a joint pattern."""
    above, bit = (joint >> 2) & ~1, 2 << paths.slots[paths.edges[twig] >> 1]
    if_right = bit * ((joint >> 2) & 1)
    return above | if_right | ((joint >> 1) & 1), above | (bit - if_right) | (joint & 1)


@kernel
def _count_patterns(job: _Tables, rows: Rows, half: int, first: int, last: int, scratch: I32) -> None:
    paths, counts, width = job.paths, job.counts, job.width
    for start in range(0, rows.n_rows, width):
        stack, keys = _start_stack(job, scratch[_TOGETHER * width :])
        count, each = load_block(rows, start, paths.splits, keys, width), first
        while each < last:
            n_turns = 0
            while each < last and n_turns < _TOGETHER:
                has_twin, size = _counts_jointly(job, rows, each, last), 2 << paths.n_above[job.twigs[each]]
                offset = job.count_starts[each] + (2 if has_twin else half) * size
                cells = scratch[n_turns * width :][: (count + LANES - 1) & -LANES]
                _find_patterns(job, each, has_twin, 1, offset, keys, stack, cells)
                each, n_turns = each + 1 + has_twin, n_turns + 1
            if n_turns == _TOGETHER:
                for row in range(count):
                    for turn in range(_TOGETHER):
                        counts[scratch[turn * width + row]] += 1
            else:
                for turn in range(n_turns):
                    for row in range(count):
                        counts[scratch[turn * width + row]] += 1
    for each in range(first, last):
        if not _counts_jointly(job, rows, each, last):
            continue
        size = 2 << paths.n_above[job.twigs[each]]
        own, twins = counts[job.count_starts[each] :], counts[job.count_starts[each + 1] :]
        for joint in range(job.joint_sizes[each]):
            left, right = _twins_patterns(paths, job.twigs[each], joint)
            own[half * size + left] += own[2 * size + joint]
            twins[half * size + right] += own[2 * size + joint]
            own[2 * size + joint] = 0


@inline
def _are_few(rows: Rows, size: int) -> bool:
    """Whether counting the rows' patterns, to work out only those that occur, costs less than it saves."""
    return 4 * rows.n_rows < size * size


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
        if counts[size + pattern] == 0 and _are_few(job.rows, size):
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
                table[pattern * n_slots + high] = sums[high]
                continue
            line, rest = sums[(1 + high) * LANES :], sums[high]
            for low in range(n_slots):
                rest -= line[low]
            for low in range(high + 1):
                table[pattern * pair_of(0, n_slots) + pair_of(low, high)] = rest if low == high else line[low]


@task
def _fill_tables(job: _Tables, index: int, worker: int) -> None:
    scratch, n_twigs = scratch_of(job.scratch, worker), len(job.twigs)
    first, last, largest = index * n_twigs // job.n_parts, (index + 1) * n_twigs // job.n_parts, 0
    for each in range(first, last):
        largest = maximum(largest, 2 << job.paths.n_above[job.twigs[each]])
    _count_patterns(job, job.background, 0, first, last, scratch)
    if _are_few(job.rows, largest):
        _count_patterns(job, job.rows, 1, first, last, scratch)
    for each in range(first, last):
        _fill_table(job, each, scratch)


@inline
def _add_to(credits: F32, at: int, values: Vector) -> None:
    store(credits, at, load(credits, at, 8) + values)


@kernel
def _add_entries(table: F32, entries: I32, targets: I32, n_values: int, credits: F32) -> None:
    """Add the values that start at each row's entry to the lines of `credits` that start at `targets`."""
    for first in range(0, n_values, _AT_ONCE):
        values, n_left = table[first:], n_values - first
        a, b, c, d, e, f, g, h = eight_from(targets, first)
        for row in range(0, len(entries), 8):
            found, out = gather_columns(values, entries, row), credits[row:]
            _add_to(out, a, found[0])
            if n_left > 1:
                _add_to(out, b, found[1])
            if n_left > 2:
                _add_to(out, c, found[2])
            if n_left > 3:
                _add_to(out, d, found[3])
            if n_left > 4:
                _add_to(out, e, found[4])
            if n_left > 5:
                _add_to(out, f, found[5])
            if n_left > 6:
                _add_to(out, g, found[6])
            if n_left > 7:
                _add_to(out, h, found[7])


@kernel
def _join_tables(job: _Tables, each: int, entries: I32, out: F32) -> None:
    """A joint entry has the left twin's values plus the right one's, and then any slot of the right's own."""
    paths, twig, lanes = job.paths, job.twigs[each], convert(lane_numbers(_AT_ONCE), np.int32)
    n_above, n_left, n_right = (
        paths.n_above[twig],
        _n_slots(paths, twig),
        _n_slots(paths, job.twigs[each + 1]),
    )
    of_left, of_right = job.tables[job.starts[each] :], job.tables[job.starts[each + 1] :]
    size = job.joint_sizes[each]
    for at in range(minimum(size, len(entries))):
        joint = entries[at] // _AT_ONCE if len(entries) < size else at  # a few rows need only their own
        left, right = _twins_patterns(paths, twig, joint)
        shared = where(lanes < n_above, load(of_right, right * n_right, _AT_ONCE), np.float32(0))
        store(out, joint * _AT_ONCE, load(of_left, left * n_left, _AT_ONCE) + shared)
        out[joint * _AT_ONCE + n_left] = of_right[right * n_right + n_above]


@task
def _look_up_block(job: _Tables, block: int, worker: int) -> None:
    paths, splits, width, scratch = job.paths, job.paths.splits, job.width, scratch_of(job.scratch, worker)
    features, n_places, size = splits.features, len(splits.features), job.rows.n_columns + 1
    stack, keys = _start_stack(job, scratch[_HEAD + width :])
    n_lines = pair_of(0, n_places) if job.wants_pairs else n_places
    credits = view(keys[KEYS * n_places * width :], np.float32)[: n_lines * width]
    clear(credits)
    count = load_block(job.rows, block * width, splits, keys, width)
    places, targets, patterns = scratch, scratch[LANES:], scratch[_HEAD:][: (count + LANES - 1) & -LANES]
    each = 0
    while each < len(job.twigs):
        twig, table = job.twigs[each], job.tables[job.starts[each] :]
        edge, n_values = 2 * twig, 0
        while edge >= 0:
            places[paths.slots[edge >> 1]], edge = place_of(splits.records, edge >> 1), paths.edges[edge >> 1]
        for high in range(_n_slots(paths, twig)):
            for low in range(0 if job.wants_pairs else high, high + 1):
                target = pair_of(places[low], places[high]) if job.wants_pairs else places[high]
                targets[n_values], n_values = target * width, n_values + 1
        has_twin = job.joint_sizes[each] > 0 and each + 1 < len(job.twigs) and not job.wants_pairs
        _find_patterns(job, each, has_twin, _AT_ONCE if has_twin else n_values, 0, keys, stack, patterns)
        if has_twin:
            twin, table = job.twigs[each + 1], view(scratch[_TARGET_WORDS:], np.float32)
            _join_tables(job, each, patterns[:count], table)
            targets[n_values] = place_of(splits.records, twin) * width
            n_values += paths.slots[twin] == paths.n_above[twin]
        _add_entries(table, patterns, targets, n_values, credits)
        each += 1 + has_twin
    for row in range(count):
        first = ((block * width + row) * job.n_outputs + job.output) * (size if job.wants_pairs else 1)
        for place in range(n_places):
            if not job.wants_pairs:
                job.out[first * size + features[place]] += credits[place * width + row]
                continue
            out = job.out[(first + features[place]) * size :]
            for other in range(n_places):
                out[features[other]] += credits[pair_of(place, other) * width + row]


def _block_width(n_rows: int, words_per_row: int) -> int:
    """The rows to take together: a multiple of `LANES`, and fewer if each needs much scratch."""
    most = min(_MOST_WIDTH, _BLOCK_WORDS // words_per_row, n_rows + LANES - 1)
    return max(most // LANES, 1) * LANES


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
        depth = int(paths.depths[chosen].max())
        key_words, credit_words = (
            _TOGETHER + KEYS * n_places + depth + 2 + depth // LANES,  # with the stack
            n_places * (n_places + 1) // 2 if wants_pairs else n_places,
        )
        fill_width = _block_width(background.n_rows, key_words)
        width = _block_width(table.n_rows, key_words + credit_words)
        for output in range(out.shape[1]):
            twigs = chosen[(first_outputs <= output) & (output < first_outputs + splits.leaf_width)]
            sizes, n_slots = (
                2 << paths.n_above[twigs],
                np.maximum(paths.n_above[twigs], paths.slots[twigs] + 1),
            )
            starts = starts_of(sizes * (n_slots * (n_slots + 1) // 2 if wants_pairs else n_slots))
            edges = paths.edges[twigs]
            has_twin = (
                (edges % 2 == 0) & (np.roll(edges, -1) == edges + 1) & (paths.n_above[twigs] + 2 <= _AT_ONCE)
            )
            joint_sizes = np.where(has_twin, 8 << paths.n_above[edges >> 1], np.int64(0))
            count_starts = starts_of(2 * sizes + joint_sizes)
            firsts = np.flatnonzero(np.diff(starts[:-1] // _TABLE_WORDS, prepend=-1))
            for first, last in pairwise([*firsts, len(twigs)]):
                n_parts = min(count_threads(threads), last - first)
                job = partial(
                    _Tables,
                    paths=paths,
                    twigs=twigs[first:last],
                    starts=starts[first:last] - starts[first],
                    count_starts=count_starts[first:last] - count_starts[first],
                    joint_sizes=joint_sizes[first:last],
                    tables=np.empty(starts[last] - starts[first] + TABLE_PADDING, np.float32),
                    counts=np.zeros(count_starts[last] - count_starts[first], np.int32),
                    weights=_WEIGHTS,
                    rows=rows_of(table),
                    background=rows_of(background),
                    output=output,
                    n_outputs=out.shape[1],
                    wants_pairs=wants_pairs,
                    depth=depth,
                    n_parts=n_parts,
                    out=out,
                )
                words = max(key_words * fill_width, 2 * LANES * LANES + int(sizes.max()) + LANES)
                run_blocks(_fill_tables, partial(job, width=fill_width), n_parts, words, threads)
                words = _HEAD + (key_words + credit_words) * width
                run_blocks(
                    _look_up_block, partial(job, width=width), -(-table.n_rows // width), words, threads
                )

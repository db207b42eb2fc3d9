"""Dividing each tree into its top, whose splits are applied to every row, and subtrees that rows walk down.

A row's position in the top is one byte, its exit. All rows start at exit 0. Going left keeps the exit, and
a test moves the rows that are at its `source` exit and go right to its `target`, a new exit:

        a            tests: a 0 -> 1,  b 0 -> 2,  c 1 -> 3
      b   c
     0 2 1 3

So a tree of any shape costs one test a split. A categorical split has a test for each chunk of its set.

Each tree takes one of four forms:

- `WHOLE`: it is all top.
- `STEPPED`: its subtrees are low and numeric, so every row takes the same few steps, and waits at its leaf
  (see `steps.py`).
- `WALKED`: its top has the splits that most rows reach, and rows drop out of the walk as they arrive.
- `OBLIVIOUS`: its splits share a few conditions, as in a symmetric tree. Each condition sets one bit of the
  exit, and there is a leaf for every combination, as in CatBoost (Prokhorenkova et al., 2018).

In the first two forms, a top that is numeric and nearly full is *sliced* instead: see `bit_slices.py`.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.predict.bit_slices import MAX_LEVELS, MIN_LEVELS, SLICED_SPLIT, put_padding, put_sliced_split
from hornbeam.predict.splits import (
    CHUNK_BITS,
    CHUNK_WORDS,
    KEY_INDEX,
    LEFT,
    MAX_CHUNKS,
    THRESHOLD,
    WORDS,
    Splits,
    place_of,
)
from hornbeam.predict.steps import STEP, put_leaf_step, put_split_step
from hornbeam.predict.tiles import STRIP, TILE, TilePlan
from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.processor import CPU_LEVEL
from hornbeam.runtime.spans import F32, I32, I64, clear
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import maximum, minimum, where

WHOLE, STEPPED, WALKED, OBLIVIOUS = range(4)

MAX_EXITS = 256
_MAX_TESTS = 512
# In a tree too large to be all top, a test pays if at least this fraction of the rows reaches its split.
_LEAST_FRACTION = 2 / TILE
_FRACTION_GROWTH = 1.25
_FRACTION_FLOOR = 1 / 64  # of a parent's rows: cover is only a hint of where rows go
_MAX_STEPS = 12
STEP_COST = STRIP * 5 // 4  # of one step for a whole tile, in tests
_TOO_HIGH = MAX_LEVELS + _MAX_STEPS + 1  # the height of a split with a categorical one at or below it
SLICED_PER_TEST, _SLICING_COST = 4, 6  # sliced splits that cost one test, and a sliced top's cost besides
_MOST_SLICED_COLUMNS, _SPLITS_PER_SLICED_COLUMN = 256, 40  # beyond these, a tile's masks do not pay
MOST_TESTED_LEVELS = 6  # a sliced top of up to this many has tests too, which are quicker for one strip
_MAX_CONDITIONS = 16
_TABLE_GROWTH = 4  # an oblivious tree, or a sliced top, may have this many exits for each of its leaves

# Without AVX-512, bytes are shuffled far faster than words. So a table of up to `2**PLANE_BITS` leaves is
# stored in runs of 16, as byte planes: the first byte of each of its values, then the second, and so on.
PLANE_BITS = {"avx2": 7, "baseline": 6}.get(CPU_LEVEL, -1)
RUN = 16

# The last three hold a byte four times over, so that a plain load can spread it across a register. For a
# set, `column` is complemented and `bound` is the start of a chunk of its bits.
TEST = np.dtype([(name, np.int32) for name in ("column", "bound", "source", "target")])
_FOUR_TIMES = 0x01010101
TOP = np.dtype(
    [
        ("form", np.int64),
        ("first_test", np.int64),
        ("n_tests", np.int64),
        ("n_high_tests", np.int64),  # in an oblivious tree, those for a second byte of the exit
        ("first_sliced", np.int64),
        ("n_levels", np.int64),  # 0 unless the top is sliced
        ("exit_bits", np.int64),
        ("first_leaf", np.int64),
        ("n_leaves", np.int64),  # padded to whole runs
        ("first_step", np.int64),
        ("n_steps", np.int64),  # that each row takes
    ]
)


class TreeTops(Struct):
    """A tree numbers its leaves from `first_leaf`: first its exits, then the leaves of its subtrees.

    A stepped tree numbers all the nodes of its subtrees in that way, in `steps` as among the leaves.
    """

    tops: Annotated[Any, TOP]
    tests: Annotated[Any, TEST]
    exit_refs: I32  # parallel to the leaves
    subtrees: I32  # records of splits, whose refs lead to each other and to the tree's leaves
    sliced: Annotated[Any, SLICED_SPLIT]
    steps: Annotated[Any, STEP]
    leaf_values: F32  # outputs by leaves
    n_leaves: int


class _Division(Struct):
    splits: Splits
    plan: TilePlan
    fractions: F32
    tops: Annotated[Any, TOP]
    tests: Annotated[Any, TEST]
    exit_refs: I32
    subtrees: I32
    sliced: Annotated[Any, SLICED_SPLIT]  # empty if no top may be sliced
    steps: Annotated[Any, STEP]
    leaf_nodes: I32
    marks: I32  # per split, the number of its condition, or else its height
    queue: I64  # exits whose node is yet to be examined
    exit_fractions: F32
    n_tests: int = 0
    n_leaves: int = 0
    n_subtree_splits: int = 0
    n_sliced: int = 0
    n_steps: int = 0


@inline
def _put_test(test: Any, column: int, bound: int, source: int, target: int) -> None:
    test.column, test.bound = column, bound
    test.source, test.target = source * _FOUR_TIMES, target * _FOUR_TIMES


@inline
def _cost_of(job: _Division, split: int) -> int:
    """The most tests that a split needs. It is negative for a set without bits, which cannot be tested."""
    records = job.plan.records
    is_numeric = records[WORDS * split + KEY_INDEX] >= 0
    return 1 if is_numeric else job.splits.sets[records[WORDS * split + THRESHOLD]] // CHUNK_BITS


@kernel
def _put_tests(job: _Division, split: int, source: int, target: int, tests: Any) -> int:
    """Write a split's tests, and return their number."""
    records, sets, count = job.plan.records, job.splits.sets, 0
    key_index, threshold = records[WORDS * split + KEY_INDEX], records[WORDS * split + THRESHOLD]
    if key_index >= 0:
        _put_test(tests[0], key_index, ((threshold - 1) & 0xFF) * _FOUR_TIMES, source, target)
        return 1
    first_column = job.plan.set_columns[place_of(job.splits.records, split)]
    for chunk in range(_cost_of(job, split)):
        at = threshold + 1 + chunk * CHUNK_WORDS
        if sets[at] | sets[at + 1] | sets[at + 2] | sets[at + 3]:
            _put_test(tests[count], ~(first_column + 2 * TILE * chunk), at, source, target)
            count += 1
    return count


@inline
def _end_of_tree(records: I32, root: int) -> int:
    """The number after a tree's last split. Its splits are consecutive, and children follow parents."""
    split = last = root
    while 0 <= split <= last:
        last = maximum(last, maximum(records[WORDS * split + LEFT], records[WORDS * split + LEFT + 1]))
        split += 1
    return split


@inline
def _have_one_condition(job: _Division, first: int, second: int) -> bool:
    records, sets = job.plan.records, job.splits.sets
    key_index = records[WORDS * first + KEY_INDEX]
    own, other = records[WORDS * first + THRESHOLD], records[WORDS * second + THRESHOLD]
    if key_index != records[WORDS * second + KEY_INDEX]:
        return False
    if key_index >= 0:
        return own == other
    word = 0
    while word <= sets[own] >> 5 and sets[own + word] == sets[other + word]:  # the size, then the bits
        word += 1
    return word > sets[own] >> 5


@kernel
def _lay_out_oblivious(job: _Division, tree: int, end: int) -> int:
    """Return the number of combinations of the tree's conditions, or 0 if there are too many."""
    root, top, records, firsts = job.splits.roots[tree], job.tops[tree], job.plan.records, job.queue
    most = minimum(bit_length(_TABLE_GROWTH * (end - root + 1)) - 1, _MAX_CONDITIONS)
    count = cost = 0
    for split in range(root, end):
        if _cost_of(job, split) < 0:
            return 0
        bit = 0
        while bit < count and not _have_one_condition(job, split, firsts[bit]):
            bit += 1
        if bit == count:
            firsts[bit], count, cost = split, count + 1, cost + _cost_of(job, split)
            if count > most or cost > _MAX_TESTS:
                return 0
        job.marks[split] = bit
    if count == end - root:  # no condition is shared
        return 0
    n_tests = 0
    for bit in range(count):
        n_tests += _put_tests(job, firsts[bit], 0, 1 << (bit & 7), job.tests[job.n_tests + n_tests :])
        if bit < 8:
            top.n_tests = n_tests
    top.n_high_tests = n_tests - top.n_tests
    for bits in range(1 << count):
        ref = root
        while ref >= 0:
            ref = records[WORDS * ref + LEFT + ((bits >> job.marks[ref]) & 1)]
        job.leaf_nodes[job.n_leaves + bits] = ~ref
    return 1 << count


@inline
def _cost_below(n_exits: int, n_steps: int) -> int:
    """The cost of getting from the exits to the leaves' values."""
    return (n_steps + 1) * STEP_COST if n_steps else n_exits // 6


@kernel
def _choose_top(job: _Division, root: int, end: int) -> tuple[int, int]:
    """The cheapest levels to slice, or 0, and steps to take, or -1 if no top fits. Marks all heights."""
    records, heights = job.plan.records, job.marks
    counts, costs = job.queue[: _TOO_HIGH + 1], job.queue[_TOO_HIGH + 1 :]  # by height
    clear(job.queue[: 2 * _TOO_HIGH + 2])
    for split in range(end - 1, root - 1, -1):
        height = where(records[WORDS * split + KEY_INDEX] < 0, _TOO_HIGH, 1)
        for word in range(WORDS * split + LEFT, WORDS * split + LEFT + 2):
            if records[word] >= 0:
                height = maximum(height, minimum(heights[records[word]] + 1, _TOO_HIGH))
        heights[split], cost = height, _cost_of(job, split)
        counts[height] += 1
        costs[height] += where(cost < 0, _MAX_TESTS + 1, cost)
    best, least, n_splits, n_tests = (0, -1), 1 << 30, 0, 0
    for n_steps in range(_TOO_HIGH - 1, -1, -1):
        n_splits, n_tests = n_splits + counts[n_steps + 1], n_tests + costs[n_steps + 1]
        cost = n_tests + _cost_below(n_splits, n_steps)
        if n_steps <= _MAX_STEPS and n_splits < MAX_EXITS and n_tests <= _MAX_TESTS and cost <= least:
            best, least = (0, n_steps), cost
    most_levels = minimum(heights[root], MAX_LEVELS) if len(job.sliced) and root >= 0 else 0
    for n_levels in range(MIN_LEVELS, most_levels + 1):
        n_exits, n_steps = 1 << n_levels, heights[root] - n_levels
        cost = n_exits // SLICED_PER_TEST + _SLICING_COST + _cost_below(n_exits, n_steps)
        if n_steps <= _MAX_STEPS and n_exits <= _TABLE_GROWTH * (end - root + 1) and cost < least:
            best, least = (n_levels, n_steps), cost
    return best


@kernel
def _lay_out_sliced(job: _Division, tree: int, n_levels: int) -> int:
    """Lay out a perfect tree, in which a leaf that comes early is repeated. Return the number of exits."""
    records, refs, splits, n_exits = job.plan.records, job.queue, job.sliced[job.n_sliced :], 1 << n_levels
    top, tests, refs[1] = job.tops[tree], job.tests[job.n_tests :], job.splits.roots[tree]
    top.first_sliced, top.n_levels = job.n_sliced, n_levels
    for node in range(1, n_exits):
        ref = refs[2 * node] = refs[2 * node + 1] = refs[node]
        if ref < 0:
            put_padding(splits[node])
        else:
            put_sliced_split(splits[node], records[WORDS * ref + KEY_INDEX], records[WORDS * ref + THRESHOLD])
            refs[2 * node], refs[2 * node + 1] = records[WORDS * ref + LEFT], records[WORDS * ref + LEFT + 1]
            if n_levels <= MOST_TESTED_LEVELS or node == 1:  # kernels count on there being one
                n_below = n_exits >> (bit_length(node) - 1)
                source = node * n_below - n_exits
                top.n_tests += _put_tests(job, ref, source, source + n_below // 2, tests[top.n_tests :])
    for each in range(n_exits):
        job.exit_refs[job.n_leaves + each] = refs[n_exits + each]
    job.n_sliced += n_exits
    return n_exits


@kernel
def _lay_out_top(job: _Division, tree: int, n_steps: int, least_fraction: float) -> int:
    """Lay out the splits that are higher than `n_steps`, and that enough rows reach.

    Return the number of exits, or 0 if they do not fit.
    """
    records, queue, fractions = job.plan.records, job.queue, job.exit_fractions
    tests, refs = job.tests[job.n_tests :], job.exit_refs[job.n_leaves :]
    refs[0], fractions[0], queue[0] = job.splits.roots[tree], 1, 0
    n_exits, n_tests, turn = 1, 0, 0
    while turn < 2 * n_exits - 1:
        source = queue[turn]
        turn += 1
        split = refs[source]
        if split < 0 or job.marks[split] <= n_steps:
            continue
        cost = _cost_of(job, split)
        if cost < 0 or fractions[source] < least_fraction * cost:
            continue
        if n_exits == MAX_EXITS or n_tests + cost > _MAX_TESTS:
            return 0
        n_tests += _put_tests(job, split, source, n_exits, tests[n_tests:])
        left = minimum(maximum(job.fractions[2 * split], _FRACTION_FLOOR), 1 - _FRACTION_FLOOR)
        refs[source], refs[n_exits] = records[WORDS * split + LEFT], records[WORDS * split + LEFT + 1]
        fractions[source], fractions[n_exits] = fractions[source] * left, fractions[source] * (1 - left)
        queue[2 * n_exits - 1], queue[2 * n_exits] = source, n_exits
        n_exits += 1
    if n_tests == 0:  # kernels count on there being one
        _put_test(tests[0], 0, 0, 0, 0)
    job.tops[tree].n_tests = maximum(n_tests, 1)
    return n_exits


@kernel
def _lay_out_steps(job: _Division, n_exits: int) -> int:
    """Number the subtrees' nodes breadth first, and return how many there are."""
    records, refs, steps = job.plan.records, job.exit_refs[job.n_leaves :], job.steps[job.n_steps :]
    node, n_nodes = 0, n_exits
    while node < n_nodes:
        step, ref = steps[node], refs[node]
        if ref < 0:
            put_leaf_step(step, node)
            job.leaf_nodes[job.n_leaves + node] = ~ref
        else:
            put_split_step(
                step, records[WORDS * ref + KEY_INDEX], records[WORDS * ref + THRESHOLD], n_nodes + 1
            )
            refs[n_nodes], refs[n_nodes + 1] = records[WORDS * ref + LEFT], records[WORDS * ref + LEFT + 1]
            n_nodes += 2
        node += 1
    job.n_steps += n_nodes
    return n_nodes


@kernel
def _add_subtree_split(job: _Division, split: int) -> int:
    """Copy a split's record to the subtrees, and return its number there."""
    for word in range(WORDS):
        job.subtrees[WORDS * job.n_subtree_splits + word] = job.plan.records[WORDS * split + word]
    job.n_subtree_splits += 1
    return job.n_subtree_splits - 1


@kernel
def _lay_out_subtrees(job: _Division, n_exits: int) -> int:
    """Copy the subtrees breadth first, for a walk. Return the number of leaves, counting every exit."""
    refs, nodes = job.exit_refs[job.n_leaves :], job.leaf_nodes[job.n_leaves :]
    subtree_split, n_leaves = job.n_subtree_splits, n_exits
    for leaf in range(n_exits):
        if refs[leaf] < 0:
            nodes[leaf], refs[leaf] = ~refs[leaf], ~leaf
        else:
            refs[leaf] = _add_subtree_split(job, refs[leaf])
    while subtree_split < job.n_subtree_splits:
        for word in range(WORDS * subtree_split + LEFT, WORDS * subtree_split + LEFT + 2):
            if job.subtrees[word] < 0:
                nodes[n_leaves], job.subtrees[word] = ~job.subtrees[word], ~n_leaves
                n_leaves += 1
            else:
                job.subtrees[word] = _add_subtree_split(job, job.subtrees[word])
        subtree_split += 1
    return n_leaves


@task
def _divide(job: _Division, index: int, worker: int) -> None:
    for tree in range(len(job.tops)):
        top, root = job.tops[tree], job.splits.roots[tree]
        top.first_test, top.first_leaf, top.first_step = job.n_tests, job.n_leaves, job.n_steps
        end = _end_of_tree(job.plan.records, root)
        n_exits = n_leaves = _lay_out_oblivious(job, tree, end)
        if n_exits:
            top.form = OBLIVIOUS
        else:
            (n_levels, n_steps), least_fraction = _choose_top(job, root, end), 0.0
            if n_levels:
                n_exits = _lay_out_sliced(job, tree, n_levels)
            while n_exits == 0:  # ask more of each split until the top fits
                n_exits = _lay_out_top(job, tree, n_steps, least_fraction)
                least_fraction = maximum(least_fraction * _FRACTION_GROWTH, _LEAST_FRACTION)
            if n_steps > 0:
                top.form, top.n_steps, n_leaves = STEPPED, n_steps, _lay_out_steps(job, n_exits)
            else:
                top.form, n_leaves = where(n_steps < 0, WALKED, WHOLE), _lay_out_subtrees(job, n_exits)
        top.exit_bits = bit_length(n_exits - 1)
        job.n_tests += top.n_tests + top.n_high_tests
        job.n_leaves += (n_leaves + RUN - 1) & -RUN
        top.n_leaves = job.n_leaves - top.first_leaf


def divide_trees(splits: Splits, plan: TilePlan, fractions: F32) -> TreeTops:
    n_trees, n_splits = len(splits.roots), len(splits.records)
    most_tests = n_trees + n_splits + min(len(splits.sets) // CHUNK_WORDS, MAX_CHUNKS * n_splits)
    most_exits = _TABLE_GROWTH * (n_splits + n_trees)
    may_slice = plan.n_numeric_columns <= min(_MOST_SLICED_COLUMNS, n_splits // _SPLITS_PER_SLICED_COLUMN)
    most_leaves = most_exits + 2 * n_splits + RUN * n_trees + MAX_EXITS
    job = _Division(
        splits=splits,
        plan=plan,
        fractions=fractions,
        tops=np.zeros(n_trees, TOP),
        tests=np.empty(min(most_tests, n_trees * _MAX_TESTS), TEST),
        exit_refs=np.zeros(most_leaves, np.int32),
        subtrees=np.empty((n_splits, WORDS), np.int32),
        sliced=np.empty(most_exits * may_slice, SLICED_SPLIT),
        steps=np.empty(most_leaves, STEP),
        leaf_nodes=np.zeros(most_leaves, np.int32),
        marks=np.empty(n_splits, np.int32),
        queue=np.empty(2 * MAX_EXITS, np.int64),
        exit_fractions=np.empty(MAX_EXITS, np.float32),
    )
    _divide(job)
    tops, n_leaves = job.tops, job.n_leaves + MAX_EXITS  # a look-up reads a whole table, past the last leaf
    values = np.ascontiguousarray(splits.leaf_values[job.leaf_nodes[:n_leaves]].T)
    has_planes = np.isin(tops["form"], (WHOLE, OBLIVIOUS)) & (tops["exit_bits"] <= PLANE_BITS)
    runs = np.flatnonzero(has_planes.repeat(tops["n_leaves"] // RUN))
    by_run = values.view(np.uint8).reshape(len(values), -1, RUN, 4)
    by_run[:, runs] = by_run[:, runs].swapaxes(2, 3).reshape(len(values), -1, RUN, 4)
    return TreeTops(
        tops=tops,
        tests=job.tests[: job.n_tests].copy(),
        exit_refs=job.exit_refs[:n_leaves].copy(),
        subtrees=job.subtrees[: job.n_subtree_splits].copy(),
        sliced=job.sliced[: job.n_sliced].copy(),
        steps=job.steps[: job.n_steps].copy(),
        leaf_values=values,
        n_leaves=n_leaves,
    )

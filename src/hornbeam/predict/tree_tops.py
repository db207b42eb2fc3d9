"""Dividing each tree into its top, whose splits are applied to every row, and subtrees that rows walk down.

A row's position in the top is one byte, its exit. All rows start at exit 0. Going left keeps the exit, and
a test moves the rows that are at its `source` exit and go right to its `target`, a new exit:

        a            tests: a 0 -> 1,  b 0 -> 2,  c 1 -> 3
      b   c
     0 2 1 3

So a tree of any shape costs one test a split. A categorical split has a test for each chunk of its set.
"""

from typing import Annotated, Any

import numpy as np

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
from hornbeam.predict.tiles import TILE, TilePlan
from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import maximum, minimum

MAX_EXITS = 256
_MAX_TESTS = 512
# In a tree too large to be all top, a test pays if at least this fraction of the rows reaches its split.
_LEAST_FRACTION = 2 / TILE
_FRACTION_GROWTH = 1.25
_FRACTION_FLOOR = 1 / 64  # of a parent's rows: cover is only a hint of where rows go

# The last three hold a byte four times over, so that a plain load can spread it across a register. For a
# set, `column` is complemented and `bound` is the start of a chunk of its bits.
TEST = np.dtype([(name, np.int32) for name in ("column", "bound", "source", "target")])
_FOUR_TIMES = 0x01010101
TOP = np.dtype(
    [(name, np.int64) for name in ("first_test", "n_tests", "first_leaf", "exit_bits", "has_subtrees")]
)


class TreeTops(Struct):
    """A tree numbers its leaves from `first_leaf`: first its exits, then the leaves of its subtrees."""

    tops: Annotated[Any, TOP]
    tests: Annotated[Any, TEST]
    exit_refs: I32  # parallel to the leaves
    subtrees: I32  # records of splits, whose refs lead to each other and to the tree's leaves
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
    leaf_nodes: I32
    queue: I64  # exits whose node is yet to be examined
    exit_fractions: F32
    n_tests: int = 0
    n_leaves: int = 0
    n_subtree_splits: int = 0


@inline
def _put_test(test: Any, column: int, bound: int, source: int, target: int) -> None:
    test.column, test.bound = column, bound
    test.source, test.target = source * _FOUR_TIMES, target * _FOUR_TIMES


@kernel
def _lay_out_top(job: _Division, tree: int, least_fraction: float) -> int:
    """Lay out the splits that enough rows reach. Return the number of exits, or 0 if they do not fit."""
    records, sets, queue, fractions = job.plan.records, job.splits.sets, job.queue, job.exit_fractions
    tests, refs = job.tests[job.n_tests :], job.exit_refs[job.n_leaves :]
    refs[0], fractions[0], queue[0] = job.splits.roots[tree], 1, 0
    n_exits, n_tests, turn = 1, 0, 0
    while turn < 2 * n_exits - 1:
        source = queue[turn]
        turn += 1
        split = refs[source]
        if split < 0:
            continue
        key_index, threshold = records[WORDS * split + KEY_INDEX], records[WORDS * split + THRESHOLD]
        cost = 1 if key_index >= 0 else sets[threshold] // CHUNK_BITS
        if cost < 0 or fractions[source] < least_fraction * cost:
            continue
        if n_exits == MAX_EXITS or n_tests + cost > _MAX_TESTS:
            return 0
        if key_index >= 0:
            _put_test(tests[n_tests], key_index, ((threshold - 1) & 0xFF) * _FOUR_TIMES, source, n_exits)
            n_tests += 1
        else:
            first_column = job.plan.set_columns[place_of(job.splits.records, split)]
            for chunk in range(cost):
                at = threshold + 1 + chunk * CHUNK_WORDS
                if sets[at] | sets[at + 1] | sets[at + 2] | sets[at + 3]:
                    _put_test(tests[n_tests], ~(first_column + 2 * TILE * chunk), at, source, n_exits)
                    n_tests += 1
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
def _add_subtree_split(job: _Division, split: int) -> int:
    """Copy a split's record to the subtrees, and return its number there."""
    for word in range(WORDS):
        job.subtrees[WORDS * job.n_subtree_splits + word] = job.plan.records[WORDS * split + word]
    job.n_subtree_splits += 1
    return job.n_subtree_splits - 1


@task
def _divide(job: _Division, index: int, worker: int) -> None:
    for tree in range(len(job.tops)):
        n_exits, least_fraction = 0, 0.0
        while n_exits == 0:  # ask more of each split until the top fits
            n_exits = _lay_out_top(job, tree, least_fraction)
            least_fraction = maximum(least_fraction * _FRACTION_GROWTH, _LEAST_FRACTION)
        refs = job.exit_refs[job.n_leaves :]
        nodes = job.leaf_nodes[job.n_leaves :]
        subtree_split = job.n_subtree_splits
        for leaf in range(n_exits):
            if refs[leaf] < 0:
                nodes[leaf], refs[leaf] = ~refs[leaf], ~leaf
            else:
                refs[leaf] = _add_subtree_split(job, refs[leaf])
        top, n_leaves = job.tops[tree], n_exits
        top.first_test, top.first_leaf = job.n_tests, job.n_leaves
        top.exit_bits, top.has_subtrees = bit_length(n_exits - 1), job.n_subtree_splits - subtree_split
        while subtree_split < job.n_subtree_splits:  # copy the subtrees breadth first
            for word in range(WORDS * subtree_split + LEFT, WORDS * subtree_split + LEFT + 2):
                if job.subtrees[word] < 0:
                    nodes[n_leaves], job.subtrees[word] = ~job.subtrees[word], ~n_leaves
                    n_leaves += 1
                else:
                    job.subtrees[word] = _add_subtree_split(job, job.subtrees[word])
            subtree_split += 1
        job.n_tests += top.n_tests
        job.n_leaves += n_leaves


def divide_trees(splits: Splits, plan: TilePlan, fractions: F32) -> TreeTops:
    n_trees, n_splits = len(splits.roots), len(splits.records)
    most_tests = n_trees + n_splits + min(len(splits.sets) // CHUNK_WORDS, MAX_CHUNKS * n_splits)
    most_leaves = 2 * n_splits + n_trees + MAX_EXITS
    job = _Division(
        splits=splits,
        plan=plan,
        fractions=fractions,
        tops=np.empty(n_trees, TOP),
        tests=np.empty(min(most_tests, n_trees * _MAX_TESTS), TEST),
        exit_refs=np.zeros(most_leaves, np.int32),
        subtrees=np.empty((n_splits, WORDS), np.int32),
        leaf_nodes=np.zeros(most_leaves, np.int32),
        queue=np.empty(2 * MAX_EXITS, np.int64),
        exit_fractions=np.empty(MAX_EXITS, np.float32),
    )
    _divide(job)
    n_leaves = job.n_leaves + MAX_EXITS  # a look-up reads a whole table, past the last tree's leaves
    return TreeTops(
        tops=job.tops,
        tests=job.tests[: job.n_tests].copy(),
        exit_refs=job.exit_refs[:n_leaves].copy(),
        subtrees=job.subtrees[: job.n_subtree_splits].copy(),
        leaf_values=np.ascontiguousarray(splits.leaf_values[job.leaf_nodes[:n_leaves]].T),
        n_leaves=n_leaves,
    )

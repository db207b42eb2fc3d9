"""Dividing each tree into a crown, whose splits are applied to every row, and tails that rows walk down.

A row's position in the crown is one byte, its exit. All rows start at exit 0. Going left keeps the exit, and
a test moves the rows that are at its `source` exit and go right to its `target`, a new exit:

        a            tests: a 0 -> 1,  b 0 -> 2,  c 1 -> 3
      b   c
     0 2 1 3

So a tree of any shape costs one test a split. A categorical split has a test for each page of its set.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.predict.splits import (
    LEFT,
    MAX_PAGES,
    PAGE_BITS,
    PAGE_WORDS,
    SLOT,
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
# In a tree too large to be all crown, a test pays if this part of the rows would otherwise take a step.
_LEAST_SHARE = 2 / TILE
_SHARE_GROWTH = 1.25
_SHARE_FLOOR = 1 / 64  # of a parent's rows: cover is only a hint of where rows go

# The last three hold a byte four times over, so that a plain load can spread it across a register. For a
# set, `column` is complemented and `bound` is the start of a page of its bits.
TEST = np.dtype([(name, np.int32) for name in ("column", "bound", "source", "target")])
_FOUR_TIMES = 0x01010101
CROWN = np.dtype(
    [(name, np.int64) for name in ("first_test", "n_tests", "first_leaf", "exit_bits", "has_tails")]
)


class Crowns(Struct):
    """A tree numbers its leaves from `first_leaf`: first its exits, then the leaves of its tails."""

    crowns: Annotated[Any, CROWN]
    tests: Annotated[Any, TEST]
    exit_links: I32  # parallel to the leaves
    tails: I32  # steps, whose links lead to tails and to the tree's leaves
    leaf_values: F32  # outputs by leaves
    n_leaves: int


class _Division(Struct):
    splits: Splits
    plan: TilePlan
    shares: F32
    crowns: Annotated[Any, CROWN]
    tests: Annotated[Any, TEST]
    exit_links: I32
    tails: I32
    leaf_nodes: I32
    queue: I64  # exits whose node is yet to be examined
    exit_shares: F32
    n_tests: int = 0
    n_leaves: int = 0
    n_tails: int = 0


@inline
def _put_test(test: Any, column: int, bound: int, source: int, target: int) -> None:
    test.column, test.bound = column, bound
    test.source, test.target = source * _FOUR_TIMES, target * _FOUR_TIMES


@kernel
def _lay_crown(job: _Division, tree: int, least_share: float) -> int:
    """Lay out the splits that enough rows reach. Return the number of exits, or 0 if they do not fit."""
    steps, sets, queue, shares = job.plan.steps, job.splits.sets, job.queue, job.exit_shares
    tests, links = job.tests[job.n_tests :], job.exit_links[job.n_leaves :]
    links[0], shares[0], queue[0] = job.splits.roots[tree], 1, 0
    n_exits, n_tests, turn = 1, 0, 0
    while turn < 2 * n_exits - 1:
        source = queue[turn]
        turn += 1
        split = links[source]
        if split < 0:
            continue
        slot, threshold = steps[WORDS * split + SLOT], steps[WORDS * split + THRESHOLD]
        cost = 1 if slot >= 0 else sets[threshold] // PAGE_BITS
        if cost < 0 or shares[source] < least_share * cost:
            continue
        if n_exits == MAX_EXITS or n_tests + cost > _MAX_TESTS:
            return 0
        if slot >= 0:
            _put_test(tests[n_tests], slot, ((threshold - 1) & 0xFF) * _FOUR_TIMES, source, n_exits)
            n_tests += 1
        else:
            first_column = job.plan.set_columns[place_of(job.splits.steps, split)]
            for page in range(cost):
                at = threshold + 1 + page * PAGE_WORDS
                if sets[at] | sets[at + 1] | sets[at + 2] | sets[at + 3]:
                    _put_test(tests[n_tests], ~(first_column + 2 * TILE * page), at, source, n_exits)
                    n_tests += 1
        left = minimum(maximum(job.shares[2 * split], _SHARE_FLOOR), 1 - _SHARE_FLOOR)
        links[source], links[n_exits] = steps[WORDS * split + LEFT], steps[WORDS * split + LEFT + 1]
        shares[source], shares[n_exits] = shares[source] * left, shares[source] * (1 - left)
        queue[2 * n_exits - 1], queue[2 * n_exits] = source, n_exits
        n_exits += 1
    if n_tests == 0:  # kernels count on there being one
        _put_test(tests[0], 0, 0, 0, 0)
    job.crowns[tree].n_tests = maximum(n_tests, 1)
    return n_exits


@kernel
def _add_tail(job: _Division, split: int) -> int:
    for word in range(WORDS):
        job.tails[WORDS * job.n_tails + word] = job.plan.steps[WORDS * split + word]
    job.n_tails += 1
    return job.n_tails - 1


@task
def _divide(job: _Division, index: int, worker: int) -> None:
    for tree in range(len(job.crowns)):
        n_exits, least_share = 0, 0.0
        while n_exits == 0:
            n_exits = _lay_crown(job, tree, least_share)
            least_share = maximum(least_share * _SHARE_GROWTH, _LEAST_SHARE)
        links, nodes, tail = job.exit_links[job.n_leaves :], job.leaf_nodes[job.n_leaves :], job.n_tails
        for leaf in range(n_exits):
            if links[leaf] < 0:
                nodes[leaf], links[leaf] = ~links[leaf], ~leaf
            else:
                links[leaf] = _add_tail(job, links[leaf])
        crown, n_leaves = job.crowns[tree], n_exits
        crown.first_test, crown.first_leaf = job.n_tests, job.n_leaves
        crown.exit_bits, crown.has_tails = bit_length(n_exits - 1), job.n_tails - tail
        while tail < job.n_tails:
            for word in range(WORDS * tail + LEFT, WORDS * tail + LEFT + 2):
                if job.tails[word] < 0:
                    nodes[n_leaves], job.tails[word] = ~job.tails[word], ~n_leaves
                    n_leaves += 1
                else:
                    job.tails[word] = _add_tail(job, job.tails[word])
            tail += 1
        job.n_tests += crown.n_tests
        job.n_leaves += n_leaves


def divide_trees(splits: Splits, plan: TilePlan, shares: F32) -> Crowns:
    n_trees, n_splits = len(splits.roots), len(splits.steps)
    most_tests = n_trees + n_splits + min(len(splits.sets) // PAGE_WORDS, MAX_PAGES * n_splits)
    most_leaves = 2 * n_splits + n_trees + MAX_EXITS
    job = _Division(
        splits=splits,
        plan=plan,
        shares=shares,
        crowns=np.empty(n_trees, CROWN),
        tests=np.empty(min(most_tests, n_trees * _MAX_TESTS), TEST),
        exit_links=np.zeros(most_leaves, np.int32),
        tails=np.empty((n_splits, WORDS), np.int32),
        leaf_nodes=np.zeros(most_leaves, np.int32),
        queue=np.empty(2 * MAX_EXITS, np.int64),
        exit_shares=np.empty(MAX_EXITS, np.float32),
    )
    _divide(job)
    n_leaves = job.n_leaves + MAX_EXITS  # a look-up reads a whole table, past the last tree's leaves
    return Crowns(
        crowns=job.crowns,
        tests=job.tests[: job.n_tests].copy(),
        exit_links=job.exit_links[:n_leaves].copy(),
        tails=job.tails[: job.n_tails].copy(),
        leaf_values=np.ascontiguousarray(splits.leaf_values[job.leaf_nodes[:n_leaves]].T),
        n_leaves=n_leaves,
    )

"""The split search on the GPU, where a block of the histogram is one group of features.

The device has a `GrowerState` of its own, whose nodes are the root and then those being searched. The search
of numeric features for one output without constraints is spread over the threads of a CUDA block. Every other
search is the CPU's code, run on one thread.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.runtime.cuda.language import (
    barrier,
    block_max,
    load_aligned,
    n_blocks,
    n_threads,
    shared,
    store_aligned,
)
from hornbeam.runtime.cuda.tasks import DeviceTask, device_task
from hornbeam.runtime.kernels import Task, inline
from hornbeam.runtime.spans import I32, I64, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import minimum, splat, where
from hornbeam.tree.categorical_splits import search_categorical
from hornbeam.tree.general_splits import search_general
from hornbeam.tree.layout import BIN_WORDS, LANES
from hornbeam.tree.numeric_splits import set_threshold
from hornbeam.tree.scoring import NO_SCORE, plain_scale, plain_score, plain_terms
from hornbeam.tree.state import CANDIDATE, GrowerState, histogram_of, lanes_of, searched_node
from hornbeam.tree.steps import best_candidate

_THREADS = 256
_LAST_RANK = 1 << 62


class Searching(Struct):
    state: GrowerState
    is_plain: bool  # one output without constraints


@inline
def _derive(state: GrowerState, request: Any, group: Any, thread: int) -> None:
    """Subtract the built node's group from its parent's, which leaves the sibling's."""
    for output in range(state.n_outputs):
        built = histogram_of(state, request.built, output)[2 * group.first_cell :]
        parent = histogram_of(state, request.derived, output)[2 * group.first_cell :]
        for word in range(2 * thread, group.n_bins * BIN_WORDS, 2 * n_threads()):
            store_aligned(parent, word, load_aligned(parent, word, 2) - load_aligned(built, word, 2))
    barrier()


@inline
def _better(best: Any, score: float, rank: int, sums: Any) -> Any:
    """Among equal scores, the lowest rank is the split that the CPU's scan would keep."""
    wins = (score > best[0]) | ((score == best[0]) & (rank < best[1]))
    return where(wins, score, best[0]), where(wins, rank, best[1]), where(wins, sums, best[2])


@inline
def _search_plain(
    state: GrowerState, node: int, index: int, position: int, allowed: int, thread: int
) -> None:
    """A thread takes a stretch of one lane's bins: it sums them, and then scans on from the earlier sums."""
    layout, group, lane = state.layout, state.layout.groups[position], thread % LANES
    cells, stretch_sums = histogram_of(state, node, 0)[2 * (group.first_cell + lane) :], shared(np.int64)
    length = (group.n_bins * LANES + n_threads() - 1) // n_threads()
    start, stop = thread // LANES * length, minimum((thread // LANES + 1) * length, group.n_bins)
    left = splat(0, 2)
    for code in range(start, stop):
        left += load_aligned(cells, code * BIN_WORDS, 2)
    store_aligned(stretch_sums, 2 * thread, left)
    barrier()
    left = splat(0, 2)
    for earlier in range(lane, thread, LANES):
        left += load_aligned(stretch_sums, 2 * earlier, 2)
    barrier()

    feature, has_missing = layout.lane_features[position * LANES + lane], group.missing_lanes >> lane & 1
    missing, terms = load_aligned(cells, 0, 2) * has_missing, plain_terms(state, node)
    best = NO_SCORE, _LAST_RANK, left
    if not allowed >> lane & 1:
        stop = start  # the thread must still reach the barriers below
    for code in range(start, stop):
        left += load_aligned(cells, code * BIN_WORDS, 2)
        present = left - missing
        best = _better(best, plain_score(present[0], present[1], terms), feature << 32 | code, present)
        if missing[0] | missing[1]:
            best = _better(
                best, plain_score(left[0], left[1], terms), feature << 32 | ~code & 0xFFFFFFFF, left
            )

    score, rank, left = best
    top = block_max(shared(np.float64), thread, score)
    first = -block_max(shared(np.int64), thread, -where(score == top, rank, _LAST_RANK))
    if top > NO_SCORE and rank == first:
        candidate, code = state.candidates[index], rank << 32 >> 32
        candidate.score, candidate.feature = top * plain_scale(state), feature
        candidate.default_left = code < 0
        candidate.last_left_bin = where(code < 0, ~code, code) - has_missing
        set_threshold(layout, candidate)
        store_aligned(state.candidate_sums, 2 * index, left)


@device_task(_THREADS, 16 * _THREADS, 4)
def evaluate_group(job: Searching, block: int, thread: int) -> None:
    """Derive a group if need be, and start its candidate. Blocks count searches by groups."""
    state = job.state
    search, position = divmod(block, len(state.layout.groups))
    node, group = searched_node(state, search), state.layout.groups[position]
    candidate = state.candidates[block]
    if thread == 0:
        candidate.score, candidate.feature, candidate.is_categorical = NO_SCORE, -1, False
    if node < 0 or state.tree_lanes[position] == 0:
        return
    if search & 1:
        _derive(state, state.requests[search >> 1], group, thread)
    allowed = lanes_of(state, search)[position] & group.numeric_lanes
    if job.is_plain and allowed and state.nodes[node].is_open:
        _search_plain(state, node, block, position, allowed, thread)


class GroupSearch(Struct):
    """A search of some groups. Each CUDA block has its own scratch, and takes several searches in turn."""

    state: GrowerState
    groups: I32


def _on_one_thread(work: Task) -> DeviceTask:
    search = inline(work.function)

    @device_task(threads=1)
    def search_serially(job: GroupSearch, block: int, thread: int) -> None:
        state = job.state
        for item in range(block, 2 * state.n_requests * len(job.groups), n_blocks()):
            number, position = divmod(item, len(job.groups))
            node = searched_node(state, number)
            if node >= 0 and state.nodes[node].is_open:
                search(state, number * len(state.layout.groups) + job.groups[position], block)

    return search_serially


search_constrained = _on_one_thread(search_general)
search_categories = _on_one_thread(search_categorical)


class Offering(Struct):
    """Where the best candidate of each search goes, in the host's memory."""

    state: GrowerState
    candidates: Annotated[Any, CANDIDATE]
    candidate_sums: I64
    candidate_sets: I64


@inline
def _copy_together(source: I64, target: I64, thread: int) -> None:
    for word in range(thread, len(source), n_threads()):
        target[word] = source[word]


@device_task(threads=32)
def offer_best(job: Offering, search: int, thread: int) -> None:
    state = job.state
    best, width, set_words = best_candidate(state, search), 2 * state.n_outputs, state.set_words
    _copy_together(
        view(part(state.candidates, best, 1), np.int64), view(job.candidates[search:], np.int64), thread
    )
    _copy_together(part(state.candidate_sums, best, width), job.candidate_sums[search * width :], thread)
    if state.candidates[best].is_categorical:
        _copy_together(
            part(state.candidate_sets, best, set_words), job.candidate_sets[search * set_words :], thread
        )

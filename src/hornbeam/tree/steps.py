"""The grower's side of growing a tree. A store takes turns with it:

begin_tree; then, while there are requests:
    the store builds their histograms and calls `evaluate_block` on each block
    choose_batch
    the store divides the rows of the batch's nodes and sets their children's `n_rows`
    request_histograms
"""

import numpy as np

from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.hashing import derive_key
from hornbeam.runtime.spans import copy, part
from hornbeam.runtime.team import call_task
from hornbeam.runtime.vectors import maximum, minimum
from hornbeam.tree.frontier import commit, give_number, list_next, splits_left
from hornbeam.tree.pool import release_slot, reset_pool, take_slot
from hornbeam.tree.scoring import (
    beats,
    bounded,
    node_cover,
    node_score,
    node_weight,
    pooled_weight,
    real_sums,
)
from hornbeam.tree.state import SET_PADDING, Growth, is_small, penalty_of, searched_node, sums_of

_ROUNDING_NOISE = 2.0**-49  # a gain this far below its score is an artefact of the subtraction


@kernel
def _add_node(growth: Growth, parent: int, depth: int, key: int) -> int:
    index = growth.n_nodes
    growth.n_nodes += 1
    node = growth.nodes[index]
    node.parent, node.depth, node.key = parent, depth, key
    node.gain, node.left, node.slot, node.number, node.set_start = 0, 0, -1, -1, -1
    node.is_open, node.is_partitioned, node.is_committed = True, False, False
    return index


@kernel
def _add_request(growth: Growth, built: int, derived: int) -> None:
    take_slot(growth, built)
    request = growth.requests[growth.n_requests]
    request.built, request.derived = built, derived
    growth.n_requests += 1


@kernel
def begin_tree(growth: Growth, n_rows: int) -> None:
    """Request the root's histogram. The store sets the root's sums as it builds it."""
    growth.n_nodes = growth.frontier_start = growth.n_frontier = growth.n_waiting = growth.n_numbered = 0
    growth.sets_used = growth.n_requests = growth.n_batch = growth.n_splits_found = 0
    growth.n_trees += 1
    reset_pool(growth)
    root = _add_node(growth, -1, 0, growth.root_key)
    growth.nodes[root].n_rows = n_rows
    for output in range(growth.n_outputs if len(growth.bounds) else 0):
        growth.bounds[2 * output], growth.bounds[2 * output + 1] = -np.inf, np.inf
    _add_request(growth, root, -1)


@inline
def best_candidate(growth: Growth, search: int) -> int:
    n_blocks = len(growth.layout.block_starts) - 1
    best = search * n_blocks
    for position in range(best + 1, best + n_blocks):
        rival = growth.candidates[position]
        if beats(rival.score, rival.feature, growth.candidates[best]):
            best = position
    return best


@kernel
def take_split(growth: Growth, best: int, index: int) -> bool:
    """Give a node this candidate, if that gains enough."""
    node, candidate = growth.nodes[index], growth.candidates[best]
    gain = candidate.score - node_score(growth, index)
    floor = maximum(growth.rules.gain_floor, _ROUNDING_NOISE * candidate.score)
    if not (gain > floor and gain >= growth.rules.gamma):
        return False
    growth.n_splits_found += 1
    node.gain, node.feature, node.threshold = gain, candidate.feature, candidate.threshold
    node.last_left_bin, node.default_left = candidate.last_left_bin, candidate.default_left
    width = 2 * growth.n_outputs
    copy(part(growth.candidate_sums, best, width), part(growth.left_sums, index, width))
    if candidate.is_categorical:
        words = (growth.layout.features[candidate.feature].n_codes >> 6) + 2
        copy(part(growth.candidate_sets, best, growth.set_words)[:words], growth.sets[growth.sets_used :])
        node.set_start = growth.sets_used
        growth.sets_used += words
    return True


@inline
def _accept_best_split(growth: Growth, search: int, index: int) -> None:
    if not take_split(growth, best_candidate(growth, search), index):
        release_slot(growth, index)
    elif growth.rules.max_leaves == 0:
        growth.waiting[growth.n_waiting] = index
        growth.n_waiting += 1


@task
def bound_children(growth: Growth, index: int, worker: int) -> None:
    """After a split on a constrained feature, the midpoint of the two weights bounds both subtrees."""
    node, width = growth.nodes[index], 2 * growth.n_outputs
    direction = growth.rules.monotone[node.feature]
    left, right = part(growth.bounds, node.left, width), part(growth.bounds, node.left + 1, width)
    copy(part(growth.bounds, index, width), left)
    copy(left, right)
    lower, upper = (left, right) if direction > 0 else (right, left)
    for output in range(growth.n_outputs if direction else 0):
        first, second = node_weight(growth, node.left, output), node_weight(growth, node.left + 1, output)
        middle = (first + second) / 2
        if direction * (second - first) < 0:  # with vector leaves, an output out of order is pooled
            g, h = real_sums(growth, index, output)
            middle = bounded(growth, index, output, pooled_weight(g, h, penalty_of(growth.rules)))
        lower[2 * output + 1] = upper[2 * output] = middle


@kernel
def expand(growth: Growth, index: int) -> None:
    """Create a node's children, and add it to the batch if either may be split in turn."""
    node, rules = growth.nodes[index], growth.rules
    left = _add_node(growth, index, node.depth + 1, derive_key(node.key, 0))
    right = _add_node(growth, index, node.depth + 1, derive_key(node.key, 1))
    node.left = left
    left_sums = part(growth.left_sums, index, 2 * growth.n_outputs)
    for word in range(len(left_sums)):
        sums_of(growth, left)[word] = left_sums[word]
        sums_of(growth, right)[word] = sums_of(growth, index)[word] - left_sums[word]
    if growth.bound_address:
        call_task(growth.bound_address, growth, index, 0)
    has_room = node.depth + 1 < rules.max_depth and splits_left(growth) > 1
    for child in range(left, right + 1):
        is_large = node_cover(growth, child) >= 2 * rules.min_child_weight * growth.n_outputs
        growth.nodes[child].is_open = has_room and is_large
    if growth.nodes[left].is_open or growth.nodes[right].is_open:
        growth.batch[growth.n_batch] = index
        growth.n_batch += 1
    else:
        release_slot(growth, index)


@inline
def has_room_for_batch(growth: Growth) -> bool:
    """Whether the arrays hold what `choose_batch` may add: at most two nodes and a set for each search."""
    searches = 2 * growth.n_requests
    enough_nodes = 1 + 2 * (growth.n_splits_found + searches) <= len(growth.nodes)
    return enough_nodes and growth.sets_used + searches * growth.set_words + SET_PADDING <= len(growth.sets)


@kernel
def choose_batch(growth: Growth) -> None:
    """Take in the finished searches and pick the nodes to divide next. An empty batch ends the tree."""
    for search in range(2 * growth.n_requests):
        node = searched_node(growth, search)
        if node >= 0:
            _accept_best_split(growth, search, node)
    if growth.n_numbered == 0:
        give_number(growth, 0)
    growth.n_batch = growth.n_requests = 0
    commit(growth)
    while growth.n_batch == 0 and growth.n_frontier and splits_left(growth):
        if growth.rules.max_leaves == 0:
            # Every split will be taken, so go deep first: that keeps the fewest histograms alive.
            while growth.n_waiting and growth.n_batch < len(growth.batch):
                count = minimum(growth.n_waiting, len(growth.batch) - growth.n_batch)
                growth.n_waiting -= count
                for position in range(count):  # in order, so that a subtree tends to stay with its thread
                    expand(growth, growth.waiting[growth.n_waiting + position])
        else:
            # Run ahead only with splits so near the front that they are unlikely to be overtaken.
            likely = maximum(splits_left(growth) // 3, 1)
            count = minimum(minimum(likely, growth.n_frontier), len(growth.batch))
            list_next(growth, growth.waiting[:count])
            for position in range(count):
                if growth.nodes[growth.waiting[position]].left == 0:
                    expand(growth, growth.waiting[position])
        if growth.n_batch == 0:
            commit(growth)


@kernel
def request_histograms(growth: Growth) -> None:
    """Ask for each smaller child's histogram. The larger child's is its parent's less that."""
    for position in range(growth.n_batch):
        parent = growth.nodes[growth.batch[position]]
        parent.is_partitioned = True
        is_right_smaller = growth.nodes[parent.left + 1].n_rows < growth.nodes[parent.left].n_rows
        smaller, larger = parent.left + is_right_smaller, parent.left + 1 - is_right_smaller
        if parent.slot >= 0 and growth.nodes[larger].is_open and not is_small(growth, larger):
            growth.nodes[larger].slot, growth.slot_nodes[parent.slot] = parent.slot, larger
            parent.slot = -1
            _add_request(growth, smaller, larger)
            continue
        release_slot(growth, growth.batch[position])
        for child in range(parent.left, parent.left + 2):
            if growth.nodes[child].is_open:
                _add_request(growth, child, -1)

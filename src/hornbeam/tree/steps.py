"""The steps of growing a tree. The grower and a back end take turns:

    begin_tree
    while there are requests:
        the back end builds their histograms, and calls `evaluate_block` on each block
        choose_batch
        the back end divides the rows of the batch's nodes, and sets their children's `n_rows`
        request_histograms

A node is *expanded* when it gets children, and its split is *committed* when it joins the finished tree.
"""

import numpy as np

from hornbeam.runtime.hashing import derive_key
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import copy, part
from hornbeam.runtime.threads import call_task
from hornbeam.runtime.vectors import maximum, minimum
from hornbeam.tree.frontier import commit, give_number, list_next, splits_left
from hornbeam.tree.pool import release_histogram, reset_pool, take_histogram
from hornbeam.tree.scoring import (
    beats,
    bounded,
    node_count,
    node_cover,
    node_score,
    node_weight,
    pooled_weight,
    real_sums,
)
from hornbeam.tree.state import (
    SET_PADDING,
    GrowerState,
    is_small,
    leaf_width,
    penalty_of,
    searched_node,
    sums_of,
)

_ROUNDING_NOISE = 2.0**-49  # a gain this far below its score is an artefact of the subtraction


@kernel
def _add_node(state: GrowerState, parent: int, depth: int, key: int) -> int:
    index = state.n_nodes
    state.n_nodes += 1
    node = state.nodes[index]
    node.parent, node.depth, node.key = parent, depth, key
    node.gain, node.left, node.histogram, node.number, node.set_start = 0, 0, -1, -1, -1
    node.is_open, node.is_built, node.is_partitioned, node.is_committed = True, False, False, False
    return index


@kernel
def _add_request(state: GrowerState, built: int, derived: int) -> None:
    take_histogram(state, built)
    state.nodes[built].is_built = True
    request = state.requests[state.n_requests]
    request.built, request.derived = built, derived
    state.n_requests += 1


@kernel
def begin_tree(state: GrowerState, n_rows: int) -> None:
    """Request the root's histogram. The back end sets the root's sums as it builds it."""
    state.n_nodes = state.frontier_start = state.n_frontier = state.n_waiting = state.n_numbered = 0
    state.sets_used = state.n_requests = state.n_batch = state.n_splits_found = 0
    state.n_trees += 1
    reset_pool(state)
    root = _add_node(state, -1, 0, state.root_key)
    state.nodes[root].n_rows = n_rows
    if len(state.bounds):
        for output in range(state.n_outputs):
            state.bounds[2 * output], state.bounds[2 * output + 1] = -np.inf, np.inf
    _add_request(state, root, -1)


@inline
def best_candidate(state: GrowerState, search: int) -> int:
    """The index of the best of the candidates that the blocks offer this search."""
    n_blocks = len(state.layout.block_starts) - 1
    best = search * n_blocks
    for position in range(best + 1, best + n_blocks):
        rival = state.candidates[position]
        if beats(rival.score, rival.feature, state.candidates[best]):
            best = position
    return best


@kernel
def take_split(state: GrowerState, best: int, index: int) -> bool:
    """Make candidate `best` the split of node `index` if it gains enough, and say whether it did."""
    node, candidate = state.nodes[index], state.candidates[best]
    gain = candidate.score - node_score(state, index)
    floor = maximum(state.tree_params.gain_floor, _ROUNDING_NOISE * candidate.score)
    if not (gain > floor and gain >= state.tree_params.gamma):
        return False
    state.n_splits_found += 1
    node.gain, node.feature, node.threshold = gain, candidate.feature, candidate.threshold
    node.last_left_bin, node.default_left = candidate.last_left_bin, candidate.default_left
    width = 2 * state.n_outputs
    copy(part(state.candidate_sums, best, width), part(state.left_sums, index, width))
    if candidate.is_categorical:
        words = (state.layout.features[candidate.feature].n_codes >> 6) + 2
        copy(part(state.candidate_sets, best, state.set_words)[:words], state.sets[state.sets_used :])
        node.set_start = state.sets_used
        state.sets_used += words
    return True


@inline
def _accept_best_split(state: GrowerState, search: int, index: int) -> None:
    if not take_split(state, best_candidate(state, search), index):
        release_histogram(state, index)
    elif state.tree_params.max_leaves == 0:
        state.waiting[state.n_waiting] = index
        state.n_waiting += 1


@task
def bound_children(state: GrowerState, index: int, worker: int) -> None:
    """After a split on a constrained feature, the midpoint of the two weights bounds both subtrees."""
    node, width = state.nodes[index], 2 * state.n_outputs
    direction = state.tree_params.monotone[node.feature]
    left, right = part(state.bounds, node.left, width), part(state.bounds, node.left + 1, width)
    copy(part(state.bounds, index, width), left)
    copy(left, right)
    if direction == 0:
        return
    lower, upper = (left, right) if direction > 0 else (right, left)
    for output in range(leaf_width(state)):
        first, second = node_weight(state, node.left, output), node_weight(state, node.left + 1, output)
        middle = (first + second) / 2
        if direction * (second - first) < 0:  # with vector leaves, an output out of order is pooled
            g, h = real_sums(state, index, output)
            middle = bounded(state, index, output, pooled_weight(g, h, penalty_of(state.tree_params)))
        lower[2 * output + 1] = upper[2 * output] = middle


@kernel
def expand(state: GrowerState, index: int) -> None:
    """Create a node's children, and add it to the batch if either may be split in turn."""
    node, tree_params = state.nodes[index], state.tree_params
    left = _add_node(state, index, node.depth + 1, derive_key(node.key, 0))
    right = _add_node(state, index, node.depth + 1, derive_key(node.key, 1))
    node.left = left
    left_sums = part(state.left_sums, index, 2 * state.n_outputs)
    for word in range(len(left_sums)):
        sums_of(state, left)[word] = left_sums[word]
        sums_of(state, right)[word] = sums_of(state, index)[word] - left_sums[word]
    if len(state.parent_weights):
        for output in range(leaf_width(state)):
            for child in range(left, right + 1):
                state.parent_weights[child * leaf_width(state) + output] = node_weight(state, index, output)
    if state.bound_address:
        call_task(state.bound_address, state, index, 0)
    has_room = node.depth + 1 < tree_params.max_depth and splits_left(state) > 1
    for child in range(left, right + 1):
        is_large = node_cover(state, child) >= 2 * tree_params.min_child_weight * leaf_width(state)
        if tree_params.counts_rows:
            is_large &= node_count(state, child) >= 2 * tree_params.min_child_samples
        state.nodes[child].is_open = has_room and is_large
    if state.nodes[left].is_open or state.nodes[right].is_open:
        state.batch[state.n_batch] = index
        state.n_batch += 1
    else:
        release_histogram(state, index)


@inline
def has_room_for_batch(state: GrowerState) -> bool:
    """Whether the arrays hold what `choose_batch` may add: at most two nodes and a set for each search."""
    searches = 2 * state.n_requests
    enough_nodes = 1 + 2 * (state.n_splits_found + searches) <= len(state.nodes)
    return enough_nodes and state.sets_used + searches * state.set_words + SET_PADDING <= len(state.sets)


@kernel
def choose_batch(state: GrowerState) -> None:
    """Take in the finished searches and pick the nodes to divide next. An empty batch ends the tree."""
    for search in range(2 * state.n_requests):
        node = searched_node(state, search)
        if node >= 0:
            _accept_best_split(state, search, node)
    if state.n_numbered == 0:
        give_number(state, 0)
    state.n_batch = state.n_requests = 0
    commit(state)
    while state.n_batch == 0 and state.n_frontier and splits_left(state):
        if state.tree_params.max_leaves == 0:
            # Every split will be taken, so go deep first: that keeps the fewest histograms alive.
            while state.n_waiting and state.n_batch < len(state.batch):
                count = minimum(state.n_waiting, len(state.batch) - state.n_batch)
                state.n_waiting -= count
                for position in range(count):  # in order, so that a subtree tends to stay with its thread
                    expand(state, state.waiting[state.n_waiting + position])
        else:
            # Run ahead only with splits so near the front that they are unlikely to be overtaken.
            likely = maximum(splits_left(state) // 3, 1)
            count = minimum(minimum(likely, state.n_frontier), len(state.batch))
            list_next(state, state.waiting[:count])
            for position in range(count):
                if state.nodes[state.waiting[position]].left == 0:
                    expand(state, state.waiting[position])
        if state.n_batch == 0:
            commit(state)


@kernel
def request_histograms(state: GrowerState) -> None:
    """Ask for each smaller child's histogram. The larger child's is the parent's less that one."""
    for position in range(state.n_batch):
        parent = state.nodes[state.batch[position]]
        parent.is_partitioned = True
        smaller, larger = int(parent.left), parent.left + 1
        if state.nodes[larger].n_rows < state.nodes[smaller].n_rows:
            smaller, larger = larger, smaller
        if parent.histogram >= 0 and state.nodes[larger].is_open and not is_small(state, larger):
            state.nodes[larger].histogram, state.histogram_nodes[parent.histogram] = parent.histogram, larger
            parent.histogram = -1
            _add_request(state, smaller, larger)
            continue
        release_histogram(state, state.batch[position])
        for child in range(parent.left, parent.left + 2):
            if state.nodes[child].is_open:
                _add_request(state, child, -1)

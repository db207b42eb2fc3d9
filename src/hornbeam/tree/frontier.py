"""The order in which splits join the tree: by number (depthwise), or by gain and then number (lossguide).

Nodes may be expanded ahead of their turn, in batches. They get their numbers only here, so the finished tree
does not depend on the batching.
"""

from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import I32
from hornbeam.tree.state import GrowerState, is_mirrored


@inline
def _precedes(state: GrowerState, first: int, second: int) -> bool:
    one, other = state.nodes[first], state.nodes[second]
    return (one.gain > other.gain) | ((one.gain == other.gain) & (one.number < other.number))


@inline
def _front(state: GrowerState) -> I32:
    return state.frontier[state.frontier_start :]


@kernel
def _push(state: GrowerState, node: int) -> None:
    heap, position = _front(state), state.n_frontier
    state.n_frontier += 1
    while state.tree_params.by_gain and position and _precedes(state, node, heap[(position - 1) >> 1]):
        heap[position] = heap[(position - 1) >> 1]
        position = (position - 1) >> 1
    heap[position] = node


@kernel
def _pop(state: GrowerState) -> int:
    state.n_frontier -= 1
    heap, size = _front(state), state.n_frontier
    top, last, position = heap[0], heap[size], 0
    if not state.tree_params.by_gain:  # nodes join in the order of their numbers, so a queue will do
        state.frontier_start += 1
        return top
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size:
            child += _precedes(state, heap[child + 1], heap[child])
        if not _precedes(state, heap[child], last):
            break
        heap[position], position = heap[child], child
    heap[position] = last
    return top


@kernel
def list_next(state: GrowerState, nodes: I32) -> None:
    """Fill `nodes` with those that are next in line, without removing them from the frontier."""
    start, count = state.frontier_start, state.n_frontier
    for position in range(len(nodes)):
        nodes[position] = _pop(state)
    if state.tree_params.by_gain:  # popping has disturbed the heap, but leaves a queue as it was
        for position in range(len(nodes)):
            _push(state, nodes[position])
    state.frontier_start, state.n_frontier = start, count


@kernel
def give_number(state: GrowerState, node: int) -> None:
    """Add a node to the finished tree and, if it has a split, to the frontier."""
    state.nodes[node].number = state.n_numbered
    state.numbered[state.n_numbered] = node
    state.n_numbered += 1
    if state.nodes[node].gain > 0:
        _push(state, node)


@inline
def splits_left(state: GrowerState) -> int:
    """How many more splits `max_leaves` allows."""
    limit = state.tree_params.max_leaves
    return limit - (state.n_numbered + 1) // 2 if limit else 1 << 62


@kernel
def commit(state: GrowerState) -> None:
    """Take splits in their order for as long as the next one has been expanded."""
    while state.n_frontier and splits_left(state) and state.nodes[_front(state)[0]].left:
        node = state.nodes[_pop(state)]
        node.is_committed = True
        give_number(state, node.left + is_mirrored(node))
        give_number(state, node.left + 1 - is_mirrored(node))

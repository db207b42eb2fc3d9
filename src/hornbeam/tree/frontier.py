"""The order in which splits join the tree: by number (depthwise), or by gain and then number (lossguide).

Nodes may be expanded ahead of their turn, in batches. They get their numbers only here, so the finished tree
does not depend on the batching.
"""

from hornbeam.runtime.compiler import inline, kernel
from hornbeam.runtime.spans import I32
from hornbeam.tree.state import Growth, is_mirrored


@inline
def _precedes(growth: Growth, first: int, second: int) -> bool:
    one, other = growth.nodes[first], growth.nodes[second]
    return (one.gain > other.gain) | ((one.gain == other.gain) & (one.number < other.number))


@inline
def _front(growth: Growth) -> I32:
    return growth.frontier[growth.frontier_start :]


@kernel
def _push(growth: Growth, node: int) -> None:
    heap, position = _front(growth), growth.n_frontier
    growth.n_frontier += 1
    while growth.rules.by_gain and position and _precedes(growth, node, heap[(position - 1) >> 1]):
        heap[position] = heap[(position - 1) >> 1]
        position = (position - 1) >> 1
    heap[position] = node


@kernel
def _pop(growth: Growth) -> int:
    growth.n_frontier -= 1
    heap, size = _front(growth), growth.n_frontier
    top, last, position = heap[0], heap[size], 0
    if not growth.rules.by_gain:  # nodes join in the order of their numbers, so a queue will do
        growth.frontier_start += 1
        return top
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size:
            child += _precedes(growth, heap[child + 1], heap[child])
        if not _precedes(growth, heap[child], last):
            break
        heap[position], position = heap[child], child
    heap[position] = last
    return top


@kernel
def list_next(growth: Growth, nodes: I32) -> None:
    """Fill `nodes` with the first of the frontier, which keeps them."""
    start, count = growth.frontier_start, growth.n_frontier
    for position in range(len(nodes)):
        nodes[position] = _pop(growth)
    for position in range(len(nodes) if growth.rules.by_gain else 0):
        _push(growth, nodes[position])
    growth.frontier_start, growth.n_frontier = start, count


@kernel
def give_number(growth: Growth, node: int) -> None:
    growth.nodes[node].number = growth.n_numbered
    growth.numbered[growth.n_numbered] = node
    growth.n_numbered += 1
    if growth.nodes[node].gain > 0:
        _push(growth, node)


@inline
def splits_left(growth: Growth) -> int:
    limit = growth.rules.max_leaves
    return limit - (growth.n_numbered + 1) // 2 if limit else 1 << 62


@kernel
def commit(growth: Growth) -> None:
    """Take splits in their order for as long as the next one has been expanded."""
    while growth.n_frontier and splits_left(growth) and growth.nodes[_front(growth)[0]].left:
        node = growth.nodes[_pop(growth)]
        node.is_committed = True
        give_number(growth, node.left + is_mirrored(node))
        give_number(growth, node.left + 1 - is_mirrored(node))

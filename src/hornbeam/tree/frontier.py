"""The order in which splits join the tree: by number (depthwise), or by gain and then number (lossguide).

Nodes may be expanded ahead of their turn, in batches. They get their numbers only here, so the finished tree
does not depend on the batching.
"""

from hornbeam.runtime.compiler import inline, kernel
from hornbeam.tree.state import Growth, is_mirrored


@inline
def _precedes(growth: Growth, first: int, second: int) -> bool:
    one, other = growth.nodes[first], growth.nodes[second]
    if growth.rules.by_gain and one.gain != other.gain:
        return one.gain > other.gain
    return one.number < other.number


@kernel
def push(growth: Growth, node: int) -> None:
    heap, position = growth.frontier, growth.n_frontier
    growth.n_frontier += 1
    while position and _precedes(growth, node, heap[(position - 1) >> 1]):
        heap[position] = heap[(position - 1) >> 1]
        position = (position - 1) >> 1
    heap[position] = node


@kernel
def pop(growth: Growth) -> int:
    growth.n_frontier -= 1
    heap, size = growth.frontier, growth.n_frontier
    top, last, position = heap[0], heap[size], 0
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size and _precedes(growth, heap[child + 1], heap[child]):
            child += 1
        if not _precedes(growth, heap[child], last):
            break
        heap[position], position = heap[child], child
    heap[position] = last
    return top


@kernel
def give_number(growth: Growth, node: int) -> None:
    growth.nodes[node].number = growth.n_numbered
    growth.numbered[growth.n_numbered] = node
    growth.n_numbered += 1
    if growth.nodes[node].gain > 0:
        push(growth, node)


@inline
def splits_left(growth: Growth) -> int:
    limit = growth.rules.max_leaves
    return limit - (growth.n_numbered + 1) // 2 if limit else 1 << 62


@kernel
def commit(growth: Growth) -> None:
    """Take splits in their order for as long as the next one has been expanded."""
    while growth.n_frontier and splits_left(growth) and growth.nodes[growth.frontier[0]].left:
        node = growth.nodes[pop(growth)]
        node.is_committed = True
        give_number(growth, node.left + is_mirrored(node))
        give_number(growth, node.left + 1 - is_mirrored(node))

"""The pool of histograms. It holds a fixed number, and an evicted one is built again when it is needed."""

from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.vectors import where
from hornbeam.tree.state import GrowerState

_MOST_COMPARED = 256


@inline
def reset_pool(state: GrowerState) -> None:
    """Released histograms are reused before untouched ones, so that few are ever touched."""
    state.n_free_histograms = state.n_touched_histograms = 0


@kernel
def release_histogram(state: GrowerState, node: int) -> None:
    record = state.nodes[node]
    if record.histogram >= 0:
        state.free_histograms[state.n_free_histograms] = record.histogram
        state.n_free_histograms += 1
        record.histogram = -1


@inline
def _cheapest_to_evict(state: GrowerState) -> int:
    """Among the holders of the next few histograms, the node with the fewest rows that waits to be split."""
    victim, fewest, count = -1, 1 << 62, len(state.histogram_nodes)
    for turn in range(count):
        if turn >= _MOST_COMPARED and victim >= 0:
            break
        state.last_compared = where(state.last_compared + 1 < count, state.last_compared + 1, 0)
        index = state.histogram_nodes[state.last_compared]
        holder = state.nodes[index]
        if holder.gain > 0 and holder.left == 0 and holder.n_rows < fewest:
            victim, fewest = index, holder.n_rows
    return victim


@kernel
def take_histogram(state: GrowerState, node: int) -> None:
    """Give the node a free histogram, an untouched one, or else another node's."""
    if state.n_free_histograms == 0 and state.n_touched_histograms < len(state.histogram_nodes):
        state.free_histograms[0], state.n_free_histograms = state.n_touched_histograms, 1
        state.n_touched_histograms += 1
    elif state.n_free_histograms == 0:
        release_histogram(state, _cheapest_to_evict(state))
    state.n_free_histograms -= 1
    histogram = state.free_histograms[state.n_free_histograms]
    state.nodes[node].histogram, state.histogram_nodes[histogram] = histogram, node

"""The slots that hold histograms. There is a fixed number, and an evicted histogram is simply built again."""

from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.vectors import where
from hornbeam.tree.state import GrowerState

_MOST_COMPARED = 256


@inline
def reset_pool(state: GrowerState) -> None:
    """Released slots are reused before untouched ones, so that few are ever touched."""
    state.n_free_slots = state.n_touched_slots = 0


@kernel
def release_slot(state: GrowerState, node: int) -> None:
    record = state.nodes[node]
    if record.slot >= 0:
        state.free_slots[state.n_free_slots] = record.slot
        state.n_free_slots += 1
        record.slot = -1


@kernel
def take_slot(state: GrowerState, node: int) -> None:
    """If none is free, take that of the waiting node with the fewest rows, among the next few in turn."""
    if state.n_free_slots == 0 and state.n_touched_slots < len(state.slot_nodes):
        state.free_slots[0], state.n_free_slots = state.n_touched_slots, 1
        state.n_touched_slots += 1
    elif state.n_free_slots == 0:
        victim, fewest, count = -1, 1 << 62, len(state.slot_nodes)
        for turn in range(count):
            if turn >= _MOST_COMPARED and victim >= 0:
                break
            state.last_compared = where(state.last_compared + 1 < count, state.last_compared + 1, 0)
            index = state.slot_nodes[state.last_compared]
            holder = state.nodes[index]
            if holder.gain > 0 and holder.left == 0 and holder.n_rows < fewest:
                victim, fewest = index, holder.n_rows
        release_slot(state, victim)
    state.n_free_slots -= 1
    slot = state.free_slots[state.n_free_slots]
    state.nodes[node].slot, state.slot_nodes[slot] = slot, node

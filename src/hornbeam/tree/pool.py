"""The slots that hold histograms. There is a fixed number, and an evicted histogram is simply built again."""

from hornbeam.runtime.compiler import inline, kernel
from hornbeam.runtime.vectors import where
from hornbeam.tree.state import Growth

_MOST_COMPARED = 256


@inline
def reset_pool(growth: Growth) -> None:
    """Released slots are reused before untouched ones, so that few are ever touched."""
    growth.n_free_slots = growth.n_touched_slots = 0


@kernel
def release_slot(growth: Growth, node: int) -> None:
    record = growth.nodes[node]
    if record.slot >= 0:
        growth.free_slots[growth.n_free_slots] = record.slot
        growth.n_free_slots += 1
        record.slot = -1


@kernel
def take_slot(growth: Growth, node: int) -> None:
    """If none is free, take that of the waiting node with the fewest rows, among the next few in turn."""
    if growth.n_free_slots == 0 and growth.n_touched_slots < len(growth.slot_nodes):
        growth.free_slots[0], growth.n_free_slots = growth.n_touched_slots, 1
        growth.n_touched_slots += 1
    elif growth.n_free_slots == 0:
        victim, fewest, count = -1, 1 << 62, len(growth.slot_nodes)
        for turn in range(count):
            if turn >= _MOST_COMPARED and victim >= 0:
                break
            growth.last_compared = where(growth.last_compared + 1 < count, growth.last_compared + 1, 0)
            index = growth.slot_nodes[growth.last_compared]
            holder = growth.nodes[index]
            if holder.gain > 0 and holder.left == 0 and holder.n_rows < fewest:
                victim, fewest = index, holder.n_rows
        release_slot(growth, victim)
    growth.n_free_slots -= 1
    slot = growth.free_slots[growth.n_free_slots]
    growth.nodes[node].slot, growth.slot_nodes[slot] = slot, node

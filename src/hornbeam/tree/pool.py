"""The slots that hold histograms. There is a fixed number, and an evicted histogram is simply built again."""

from hornbeam.runtime.compiler import kernel
from hornbeam.runtime.vectors import where
from hornbeam.tree.state import Growth

_MOST_COMPARED = 256


@kernel
def reset_pool(growth: Growth) -> None:
    count = len(growth.free_slots)
    growth.n_free_slots = count
    for position in range(count):  # slots are reused last in, first out, so that few are ever touched
        growth.free_slots[position] = count - 1 - position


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
    if growth.n_free_slots == 0:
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

"""Combining a value from each of n peers so that all get the result, and each hears from about log2(n).

Peers swap what they have with the one whose rank differs in the first bit, then in the second, and so on. If
n is no power of two, some neighbours first pair up, and one of each pair stands for both.
"""

from typing import Any, Protocol

from hornbeam.runtime.communicator import Combine


def first_given(first: Any, second: Any) -> Any:
    """Combining by this tells all peers what one of them knows."""
    return second if first is None else first


class Post(Protocol):
    """Messages between two peers arrive in the order in which they were sent."""

    rank: int
    size: int

    def send(self, rank: int, value: Any) -> None: ...

    def receive(self, rank: int) -> Any: ...


def collect(post: Post, value: Any) -> list[Any]:
    """Every peer's value for the first peer, and nothing for the others."""
    values, step = [value], 1
    while step < post.size:
        if post.rank & step:
            post.send(post.rank - step, values)
            return []
        if post.rank + step < post.size:
            values += post.receive(post.rank + step)
        step *= 2
    return values


def reduce_all(post: Post, value: Any, combine: Combine) -> Any:
    n_swapping = 1 << (post.size.bit_length() - 1)
    rank, n_pairs = post.rank, post.size - n_swapping
    is_paired = rank < 2 * n_pairs
    if is_paired and rank % 2:
        post.send(rank - 1, value)
        return post.receive(rank - 1)
    if is_paired:
        value = combine(value, post.receive(rank + 1))
    place = rank // 2 if is_paired else rank - n_pairs
    for bit in range(n_swapping.bit_length() - 1):
        other = place ^ 1 << bit
        partner = other + min(other, n_pairs)
        post.send(partner, value)
        theirs = post.receive(partner)
        value = combine(value, theirs) if place < other else combine(theirs, value)
    if is_paired:
        post.send(rank + 1, value)
    return value

"""Collective operations, built on messages between pairs of workers."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from hornbeam.runtime.communicator import Combine


def first_given(first: Any, second: Any) -> Any:
    """An allreduce by this function is a broadcast from the one worker that does not pass None."""
    return second if first is None else first


@dataclass
class Traffic:
    """What one worker has sent."""

    n_exchanges: int = 0
    bytes_sent: int = 0
    seconds: float = 0.0  # in allreduces, which includes waiting for slower workers


class Channel(ABC):
    """One worker's connection to the others. Messages between two workers must arrive in order."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size, self.traffic = rank, size, Traffic()

    @abstractmethod
    def send(self, rank: int, value: Any) -> None:
        """Send without waiting for the receiver, and add the message's size to `traffic`."""

    @abstractmethod
    def receive(self, rank: int) -> Any:
        """Wait for that worker's next message."""

    def gather(self, value: Any) -> list[Any]:
        """Every worker's value for the first worker, along a binomial tree. The others get an empty list."""
        values, step = [value], 1
        while step < self.size:
            if self.rank & step:
                self.send(self.rank - step, values)
                return []
            if self.rank + step < self.size:
                values += self.receive(self.rank + step)
            step *= 2
        return values

    def allreduce(self, value: Any, combine: Combine) -> Any:
        """Combine every worker's value, in the order of their ranks. All of them get the result."""
        started = time.perf_counter()
        value = _recursive_doubling(self, value, combine)
        self.traffic.n_exchanges += 1
        self.traffic.seconds += time.perf_counter() - started
        return value


def _recursive_doubling(channel: Channel, value: Any, combine: Combine) -> Any:
    """As in Thakur et al. (2005), "Optimization of Collective Communication Operations in MPICH".

    Workers swap what they have with the one whose rank differs in the first bit, then in the second, and so
    on. If their number is no power of two, some neighbours first pair up, and one of each pair acts for both.
    """
    rank = channel.rank
    mate, partners = _mate_and_partners(rank, channel.size)
    if mate is not None and mate < rank:
        channel.send(mate, value)
        return channel.receive(mate)
    if mate is not None:
        value = combine(value, channel.receive(mate))
    for partner in partners:
        channel.send(partner, value)
        theirs = channel.receive(partner)
        value = combine(value, theirs) if rank < partner else combine(theirs, value)
    if mate is not None:
        channel.send(mate, value)
    return value


def _mate_and_partners(rank: int, size: int) -> tuple[int | None, list[int]]:
    """The worker that this one first pairs up with, if any, and those that it then swaps with."""
    n_swaps = size.bit_length() - 1
    n_pairs = size - (1 << n_swaps)
    mate = rank ^ 1 if rank < 2 * n_pairs else None
    if mate is not None and mate < rank:
        return mate, []
    place = rank - n_pairs if mate is None else rank // 2
    others = [place ^ 1 << bit for bit in range(n_swaps)]
    return mate, [other + min(other, n_pairs) for other in others]


def neighbours(rank: int, size: int) -> set[int]:
    """The workers that this one sends to or hears from, in an allreduce or a gather."""
    mate, partners = _mate_and_partners(rank, size)
    in_gather = [rank ^ 1 << bit for bit in range((rank & -rank or size).bit_length())]
    return {each for each in (mate, *partners, *in_gather) if each is not None and each < size}

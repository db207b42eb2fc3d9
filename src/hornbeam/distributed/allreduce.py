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
    n_swapping = 1 << (channel.size.bit_length() - 1)
    rank, n_pairs = channel.rank, channel.size - n_swapping
    is_paired = rank < 2 * n_pairs
    if is_paired and rank % 2:
        channel.send(rank - 1, value)
        return channel.receive(rank - 1)
    if is_paired:
        value = combine(value, channel.receive(rank + 1))
    place = rank // 2 if is_paired else rank - n_pairs
    for bit in range(n_swapping.bit_length() - 1):
        other = place ^ 1 << bit
        partner = other + min(other, n_pairs)
        channel.send(partner, value)
        theirs = channel.receive(partner)
        value = combine(value, theirs) if place < other else combine(theirs, value)
    if is_paired:
        channel.send(rank + 1, value)
    return value

"""A transport made of queues, for workers that are threads."""

import queue

import numpy as np

from hornbeam.distributed import wire
from hornbeam.distributed.allreduce import Channel


class QueueChannel(Channel):
    def __init__(self, rank, size, queues):
        super().__init__(rank, size)
        self.queues, self.senders = queues, []

    def send(self, rank, value):
        self.queues[self.rank, rank].put(wire.encode(value))

    def receive(self, rank):
        self.senders.append(rank)
        return wire.decode(self.queues[rank, self.rank].get(timeout=120))


def connected(size):
    queues = {pair: queue.SimpleQueue() for pair in np.ndindex(size, size)}
    return [QueueChannel(rank, size, queues) for rank in range(size)]

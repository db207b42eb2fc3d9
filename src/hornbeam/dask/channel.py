"""Messages between the workers of one fit, and from its client, over Dask's own connections.

A task's round trip through the scheduler takes milliseconds, and a tree needs one exchange for each level. So
workers call one another directly, through handlers on their own servers, as Dask's shuffle does.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Worker
from distributed.core import Status
from distributed.protocol import to_serialize

from hornbeam.dask.partitions import DataLost
from hornbeam.distributed import wire
from hornbeam.distributed.allreduce import reduce_all
from hornbeam.runtime.communicator import Combine

CLIENT = -1  # in place of a rank
_POLL_SECONDS = 0.1
_ENDING = (Status.closing, Status.closed, Status.failed)


class WorkerLost(Exception):
    """A worker of the fit has gone, or the rows that it held have."""


class Dismissed(Exception):
    """The client no longer wants this worker's part, or the worker is closing."""


@dataclass
class Traffic:
    """Of one worker."""

    n_exchanges: int = 0
    bytes_sent: int = 0
    seconds: float = 0.0  # in exchanges, which includes waiting for slower peers


class _Mailbox:
    """The event loop fills it, and the fit's thread takes from it."""

    def __init__(self) -> None:
        self.letters: dict[tuple[int, int], bytes] = {}  # by sender, and number among the sender's
        self.failure: Exception | None = None  # for the fit's thread to raise
        self.changed = threading.Condition()
        self.has_reader = False
        self.answer: concurrent.futures.Future[bytes | None] = concurrent.futures.Future()

    def put(self, sender: int, number: int, payload: bytes) -> None:
        with self.changed:
            self.letters[sender, number] = payload
            self.changed.notify()

    def fail(self, failure: Exception) -> None:
        with self.changed:
            self.failure = self.failure or failure
            self.changed.notify()

    def note_outcome(self, sending: concurrent.futures.Future[Any]) -> None:
        if not sending.cancelled() and sending.exception() is not None:
            self.fail(WorkerLost(f"a peer cannot be reached: {sending.exception()!r}"))


class _PostOffice:
    """A worker's mailboxes, by fit. Letters for a fit that has ended here are dropped."""

    def __init__(self, worker: Worker) -> None:
        self.mailboxes: dict[str, _Mailbox] = {}
        worker.handlers.update(hornbeam_deliver=self.deliver, hornbeam_ask=self.ask)

    def deliver(self, fit: str, sender: int, number: int, payload: bytes) -> None:
        if mailbox := self.mailboxes.get(fit):
            mailbox.put(sender, number, payload)

    async def ask(self, fit: str, number: int, payload: bytes) -> bytes | None:
        if (mailbox := self.mailboxes.get(fit)) is None:
            return None
        answer = mailbox.answer
        mailbox.put(CLIENT, number, payload)
        return await asyncio.wrap_future(answer)


def _mailboxes_of(worker: Worker) -> dict[str, _Mailbox]:
    if "hornbeam" not in worker.extensions:
        worker.extensions["hornbeam"] = _PostOffice(worker)
    return worker.extensions["hornbeam"].mailboxes


def open_mailbox(fit: str, dask_worker: Worker) -> None:
    """On every worker, before any starts to send."""
    _mailboxes_of(dask_worker)[fit] = _Mailbox()


async def see_task_start(fit: str, patience: float, dask_worker: Worker) -> None:
    """A busy worker comes to the fit's task in time, but one that is short of memory may never."""
    mailboxes, deadline = _mailboxes_of(dask_worker), time.monotonic() + patience
    while fit in mailboxes and not mailboxes[fit].has_reader:
        if dask_worker.status != Status.paused:
            deadline = time.monotonic() + patience
        elif time.monotonic() > deadline:
            raise DataLost(
                f"{dask_worker.address} holds rows, and Dask has kept it paused for {patience:g} seconds. "
                "That happens near a worker's memory limit: give it more, or add workers"
            )
        await asyncio.sleep(_POLL_SECONDS / 20)


def close_mailbox(fit: str, dask_worker: Worker) -> None:
    """The fit's task then ends when it next listens."""
    if mailbox := _mailboxes_of(dask_worker).pop(fit, None):
        mailbox.fail(Dismissed())


class Channel:
    """One worker's end, for the thread of the task named `key`."""

    def __init__(
        self, worker: Worker, key: Any, fit: str, addresses: Sequence[str], mailbox: _Mailbox
    ) -> None:
        self.rank, self.size, self.traffic = addresses.index(worker.address), len(addresses), Traffic()
        self._worker, self._key, self._mailbox = worker, key, mailbox
        self._fit, self._addresses = fit, addresses
        self._n_sent, self._n_received = Counter[int](), Counter[int]()

    def send(self, rank: int, value: Any) -> None:
        payload, number = wire.encode(value), self._n_sent[rank]
        self._n_sent[rank] += 1
        self.traffic.bytes_sent += len(payload)
        sending = self._worker.rpc(self._addresses[rank]).hornbeam_deliver(
            fit=self._fit, sender=self.rank, number=number, payload=to_serialize(payload)
        )
        outcome = asyncio.run_coroutine_threadsafe(sending, self._worker.loop.asyncio_loop)
        outcome.add_done_callback(self._mailbox.note_outcome)

    def receive(self, rank: int) -> Any:
        mailbox, letter = self._mailbox, (rank, self._n_received[rank])
        self._n_received[rank] += 1
        with mailbox.changed:
            while mailbox.failure or letter not in mailbox.letters:
                if mailbox.failure:
                    raise mailbox.failure
                # A client that dies cannot close the mailbox, but the scheduler cancels its tasks.
                task = self._worker.state.tasks.get(self._key)
                if task is None or task.state == "cancelled" or self._worker.status in _ENDING:
                    raise Dismissed
                mailbox.changed.wait(_POLL_SECONDS)
            payload = mailbox.letters.pop(letter)
        return wire.decode(payload)

    def exchange(self, value: Any, combine: Combine) -> Any:
        started = time.perf_counter()
        value = reduce_all(self, value, combine)
        self.traffic.n_exchanges += 1
        self.traffic.seconds += time.perf_counter() - started
        return value

    def answer(self, value: Any) -> None:
        """To the client's last letter."""
        waiting, self._mailbox.answer = self._mailbox.answer, concurrent.futures.Future()
        if waiting.set_running_or_notify_cancel():
            waiting.set_result(wire.encode(value))


@contextlib.contextmanager
def open_channel(worker: Worker, fit: str, addresses: Sequence[str]) -> Iterator[Channel]:
    if (mailbox := _mailboxes_of(worker).get(fit)) is None:
        raise WorkerLost(f"{worker.address} was restarted")
    mailbox.has_reader = True
    try:
        yield Channel(worker, worker.get_current_task(), fit, addresses, mailbox)
    finally:
        _mailboxes_of(worker).pop(fit, None)
        if not mailbox.answer.done():
            mailbox.answer.set_result(None)

"""Messages between the workers of one fit, and from its client, over Dask's own connections.

A task's round trip through the scheduler takes milliseconds, and a tree needs one allreduce for each level.
So workers call one another directly, through handlers on their own servers, as Dask's shuffle does.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from distributed import Worker
from distributed.core import Status
from distributed.protocol import to_serialize

from hornbeam.distributed import wire
from hornbeam.distributed.allreduce import Channel
from hornbeam.distributed.coordinator import WorkerLost
from hornbeam.distributed.matrices import DataLost

CLIENT = -1  # in place of a rank
_POLL_SECONDS = 0.1
_ENDING = (Status.closing, Status.closed, Status.failed)


class Dismissed(Exception):
    """The client no longer wants this worker's part, or the worker is closing."""


class _Mailbox:
    """One fit's incoming messages. The event loop fills it, and the fit's thread takes from it."""

    def __init__(self) -> None:
        self.messages: dict[tuple[int, int], bytes] = {}  # by sender, and number among the sender's
        self.failure: Exception | None = None  # for the fit's thread to raise
        self.changed = threading.Condition()
        self.has_reader = False
        self.answer: concurrent.futures.Future[bytes | None] = concurrent.futures.Future()

    def put(self, sender: int, number: int, payload: bytes) -> None:
        with self.changed:
            self.messages[sender, number] = payload
            self.changed.notify()

    def fail(self, failure: Exception) -> None:
        with self.changed:
            self.failure = self.failure or failure
            self.changed.notify()

    def note_outcome(self, sending: concurrent.futures.Future[Any]) -> None:
        if not sending.cancelled() and sending.exception() is not None:
            self.fail(WorkerLost(f"another worker cannot be reached: {sending.exception()!r}"))


class _Mailboxes:
    """A worker's mailboxes, by fit. Messages for a fit that has ended here are dropped."""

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
        worker.extensions["hornbeam"] = _Mailboxes(worker)
    return worker.extensions["hornbeam"].mailboxes


def open_mailbox(fit: str, dask_worker: Worker) -> None:
    """Run on every worker, before any starts to send."""
    _mailboxes_of(dask_worker)[fit] = _Mailbox()


async def see_task_start(fit: str, patience: float, dask_worker: Worker) -> None:
    """Wait until the fit's task runs. On a worker that is short of memory, it may never."""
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
    """Make the fit's task end when it next waits for a message."""
    if mailbox := _mailboxes_of(dask_worker).pop(fit, None):
        mailbox.fail(Dismissed())


class DaskChannel(Channel):
    """One worker's end, for the thread of the task named `key`."""

    def __init__(
        self, worker: Worker, key: Any, fit: str, addresses: Sequence[str], mailbox: _Mailbox
    ) -> None:
        super().__init__(addresses.index(worker.address), len(addresses))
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
        mailbox, key = self._mailbox, (rank, self._n_received[rank])
        self._n_received[rank] += 1
        with mailbox.changed:
            while mailbox.failure or key not in mailbox.messages:
                if mailbox.failure:
                    raise mailbox.failure
                # A client that dies cannot close the mailbox, but the scheduler cancels its tasks.
                task = self._worker.state.tasks.get(self._key)
                if task is None or task.state == "cancelled" or self._worker.status in _ENDING:
                    raise Dismissed
                mailbox.changed.wait(_POLL_SECONDS)
            payload = mailbox.messages.pop(key)
        return wire.decode(payload)

    def answer(self, value: Any) -> None:
        """Reply to the client's last message."""
        waiting, self._mailbox.answer = self._mailbox.answer, concurrent.futures.Future()
        if waiting.set_running_or_notify_cancel():
            waiting.set_result(wire.encode(value))


@contextlib.contextmanager
def open_channel(worker: Worker, fit: str, addresses: Sequence[str]) -> Iterator[DaskChannel]:
    if (mailbox := _mailboxes_of(worker).get(fit)) is None:
        raise WorkerLost(f"{worker.address} was restarted")
    mailbox.has_reader = True
    try:
        yield DaskChannel(worker, worker.get_current_task(), fit, addresses, mailbox)
    finally:
        _mailboxes_of(worker).pop(fit, None)
        if not mailbox.answer.done():
            mailbox.answer.set_result(None)

"""The client's side of the workers that hold a fit's rows: starting them, calling them and watching them."""

import asyncio
import concurrent.futures
import contextlib
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from distributed import Client, Future, KilledWorker

from hornbeam.dask.channel import WorkerLost, close_mailbox, open_mailbox, see_task_start
from hornbeam.dask.partitions import DataLost, Fields, Piece
from hornbeam.dask.worker import Assignment, Brief, serve
from hornbeam.distributed import wire

_POLL_SECONDS = 0.05
_ROLL_CALL_SECONDS = 0.5
_PARTING_SECONDS = 2.0
IDLE_SECONDS = 20.0  # that a fit waits for a paused worker, or for an idle cluster to compute lost partitions

Pieces = list[tuple[Piece, Fields]]  # of one matrix


def _check_scheduler(client: Client) -> None:
    if client.status != "running":
        raise DataLost("the client has lost its scheduler")


def _wait_for(client: Client, futures: list[Future]) -> dict[Any, Sequence[str]]:
    """The workers that hold each future, once Dask has computed those that were lost."""
    deadline = time.monotonic() + IDLE_SECONDS
    while True:
        _check_scheduler(client)
        for future in futures:
            if future.status == "error":
                raise DataLost(f"computing a partition failed with {future.exception()!r}")
            if future.status == "cancelled":
                raise DataLost("a partition is gone and Dask cannot recompute it, as with scattered data")
        holders = client.who_has(futures)
        if all(holders.get(future.key) for future in futures):
            return holders
        if any(client.processing().values()):
            deadline = time.monotonic() + IDLE_SECONDS
        elif time.monotonic() > deadline:
            raise DataLost(f"no worker has taken up the lost partitions in {IDLE_SECONDS:g} seconds")
        time.sleep(_POLL_SECONDS)


def _assign(client: Client, matrices: list[Pieces]) -> dict[str, list[Pieces]]:
    """By worker, its pieces of each matrix. A piece goes where the data of its home is."""
    futures = [each for pieces in matrices for _, fields in pieces for each in fields.values()]
    holders = _wait_for(client, futures)
    assigned: dict[str, list[Pieces]] = {}
    for index, pieces in enumerate(matrices):
        homes: dict[int, str] = {}
        loads = Counter[str]()
        for piece, fields in pieces:
            if piece.home not in homes:  # a partition's own piece comes before those sent to it
                homes[piece.home] = min(sorted(holders[fields["data"].key]), key=loads.__getitem__)
                loads[homes[piece.home]] += piece.n_rows
            assigned.setdefault(homes[piece.home], [[] for _ in matrices])[index].append((piece, fields))
    return assigned


class WorkerGroup:
    """Any call raises `WorkerLost` soon after a member has gone, and the crew is then of no more use."""

    def __init__(self, client: Client, matrices: list[Pieces], warn: Callable[[str], None]) -> None:
        """`warn` is given the members' warnings about the data."""
        self._assigned = _assign(client, matrices)
        self._client, self._fit, self._n_asked = client, uuid.uuid4().hex, 0
        self._warn = warn
        self.addresses = list(self._assigned)
        self._tasks: dict[str, Future] = {}
        self.failure: BaseException | None = None  # what a member raised

    def start(self, brief: Brief) -> None:
        """Dismiss the crew even if this fails."""
        self._await(lambda: self._client.run(open_mailbox, self._fit, workers=self.addresses))
        for rank, (address, own) in enumerate(self._assigned.items()):
            assignment = Assignment(
                self._fit, self.addresses, brief, [[piece for piece, _ in each] for each in own]
            )
            contents = [[fields for _, fields in each] for each in own]
            key = f"hornbeam-train-{self._fit}-{rank}"
            self._tasks[address] = self._client.submit(
                serve, assignment, contents, key=key, workers=[address]
            )
        self._await(lambda: self._client.run(see_task_start, self._fit, IDLE_SECONDS, workers=self.addresses))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run `function(member, *arguments)` on every worker, and return the first one's result."""
        letter = {"fit": self._fit, "number": self._n_asked, "payload": wire.encode((function, arguments))}
        self._n_asked += 1
        answer = self._await(
            lambda: self._client.scheduler.proxy(
                msg={"op": "hornbeam_ask", **letter}, worker=self.addresses[0]
            )
        )
        while answer is None:  # the first member has ended, and its task is about to say why
            self._check_tasks()
            self._call_the_roll()
            time.sleep(_POLL_SECONDS)
        result, warned = wire.decode(answer)
        for message in warned:
            self._warn(message)
        return result

    def dismiss(self) -> None:
        """End the tasks, and wait a little for that.

        A task that is only cancelled keeps its worker from forgetting the partitions, and Dask may then
        never finish another computation of the same ones.
        """
        try:
            with contextlib.suppress(OSError, DataLost):  # timeouts included
                present = self._request(self._client.nthreads).result(_PARTING_SECONDS)
                reached = [each for each in self.addresses if each in present]
                tasks = [task for address, task in self._tasks.items() if address in present]
                closing = self._request(lambda: self._client.run(close_mailbox, self._fit, workers=reached))
                closing.result(_PARTING_SECONDS)
                deadline = time.monotonic() + _PARTING_SECONDS
                while not all(task.done() for task in tasks) and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS / 10)
        finally:
            for task in self._tasks.values():
                task.release()

    def _request(self, request: Callable[[], Awaitable[Any]]) -> concurrent.futures.Future[Any]:
        """Start it on the client's event loop, where the client's methods do not block."""

        async def send() -> Any:
            return await request()

        _check_scheduler(self._client)
        return asyncio.run_coroutine_threadsafe(send(), self._client.loop.asyncio_loop)

    def _await(self, request: Callable[[], Awaitable[Any]]) -> Any:
        """Watching the members meanwhile: a request to a dead worker would wait for Dask's timeout."""
        pending = self._request(request)
        try:
            next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
                self._check_tasks()
                if time.monotonic() > next_roll_call:
                    self._call_the_roll()
                    next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
            if isinstance(error := pending.exception(), OSError):
                raise WorkerLost(repr(error)) from error
            return pending.result()
        finally:
            pending.cancel()

    def _check_tasks(self) -> None:
        for task in self._tasks.values():
            if task.status == "error" and not isinstance(task.exception(), KilledWorker):
                self.failure = task.exception()
                raise self.failure.with_traceback(task.traceback())
            if task.status != "pending":
                raise WorkerLost(f"the task {task.key} is {task.status}")

    def _call_the_roll(self) -> None:
        if absent := set(self.addresses) - self._client.nthreads().keys():
            raise WorkerLost(f"{', '.join(sorted(absent))} left the cluster")

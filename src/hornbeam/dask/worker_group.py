"""The Dask workers that hold a fit's rows: starting a task on each, calling them and watching them."""

import asyncio
import concurrent.futures
import contextlib
import time
import traceback
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import distributed
from distributed import Client, Future, KilledWorker

from hornbeam.dask.channel import CLIENT, Dismissed, close_mailbox, open_channel, open_mailbox, see_task_start
from hornbeam.dask.partitions import Pieces
from hornbeam.data import notices
from hornbeam.distributed import wire
from hornbeam.distributed.coordinator import WorkerLost
from hornbeam.distributed.matrices import DataLost, Fields, Piece
from hornbeam.distributed.worker import Answer, Command, DirectedWorker, FitSpec
from hornbeam.runtime.config import config_context

_POLL_SECONDS = 0.05
_PRESENCE_SECONDS = 0.5
_CLOSING_SECONDS = 2.0
IDLE_SECONDS = 20.0  # that a fit waits for a paused worker, or for an idle cluster to compute lost partitions


@dataclass(frozen=True)
class _Assignment:
    """What one worker is told, apart from the contents of its pieces, which Dask must see as futures."""

    fit: str
    addresses: Sequence[str]
    spec: FitSpec
    pieces: list[list[Piece]]  # by recipe


def _serve(assignment: _Assignment, contents: list[list[Fields]]) -> None:
    """A worker's one long task: take part in a fit until dismissed."""
    dask_worker, config = distributed.get_worker(), assignment.spec.config
    distributed.secede()  # or two fits could each hold the thread that the other waits for
    with (
        contextlib.suppress(Dismissed),
        open_channel(dask_worker, assignment.fit, assignment.addresses) as channel,
        config_context(**config | {"nthread": config["nthread"] or dask_worker.state.nthreads}),
        notices.collecting() as warned,
    ):
        try:
            DirectedWorker(assignment.spec, assignment.pieces, contents, channel).serve(
                lambda: channel.receive(CLIENT), channel.answer, warned
            )
        except Exception as ending:
            traceback.clear_frames(ending.__traceback__)  # it outlives the task, and would keep the rows
            raise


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


class DaskWorkerGroup:
    """A `distributed.coordinator.WorkerGroup`, given the pieces of each matrix."""

    def __init__(self, client: Client, matrices: list[Pieces]) -> None:
        self._assigned = _assign(client, matrices)
        self._client, self._fit, self._n_asked = client, uuid.uuid4().hex, 0
        self._addresses, self.size = list(self._assigned), len(self._assigned)
        self._tasks: dict[str, Future] = {}
        self.failure: BaseException | None = None  # what a worker raised

    def start(self, spec: FitSpec) -> None:
        self._await(lambda: self._client.run(open_mailbox, self._fit, workers=self._addresses))
        for rank, (address, own) in enumerate(self._assigned.items()):
            assignment = _Assignment(
                self._fit, self._addresses, spec, [[piece for piece, _ in each] for each in own]
            )
            contents = [[fields for _, fields in each] for each in own]
            key = f"hornbeam-train-{self._fit}-{rank}"
            self._tasks[address] = self._client.submit(
                _serve, assignment, contents, key=key, workers=[address]
            )
        self._await(
            lambda: self._client.run(see_task_start, self._fit, IDLE_SECONDS, workers=self._addresses)
        )

    def call(self, command: Command) -> Answer:
        message = {"fit": self._fit, "number": self._n_asked, "payload": wire.encode(command)}
        self._n_asked += 1
        answer = self._await(
            lambda: self._client.scheduler.proxy(
                msg={"op": "hornbeam_ask", **message}, worker=self._addresses[0]
            )
        )
        while answer is None:  # the first worker has ended, and its task is about to say why
            self._check_tasks()
            self._check_presence()
            time.sleep(_POLL_SECONDS)
        return wire.decode(answer)

    def dismiss(self) -> None:
        """End the tasks, and wait a little for that.

        A task that is only cancelled keeps its worker from forgetting the partitions, and Dask may then
        never finish another computation of the same ones.
        """
        try:
            with contextlib.suppress(OSError, DataLost):  # timeouts included
                present = self._request(self._client.nthreads).result(_CLOSING_SECONDS)
                reached = [each for each in self._addresses if each in present]
                tasks = [task for address, task in self._tasks.items() if address in present]
                closing = self._request(lambda: self._client.run(close_mailbox, self._fit, workers=reached))
                closing.result(_CLOSING_SECONDS)
                deadline = time.monotonic() + _CLOSING_SECONDS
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
        """Watch the workers meanwhile: a request to a dead worker would wait for Dask's timeout."""
        pending = self._request(request)
        try:
            next_check = time.monotonic() + _PRESENCE_SECONDS
            while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
                self._check_tasks()
                if time.monotonic() > next_check:
                    self._check_presence()
                    next_check = time.monotonic() + _PRESENCE_SECONDS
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

    def _check_presence(self) -> None:
        if absent := set(self._addresses) - self._client.nthreads().keys():
            raise WorkerLost(f"{', '.join(sorted(absent))} left the cluster")

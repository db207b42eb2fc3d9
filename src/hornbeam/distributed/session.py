"""A worker's side of a job: it finds the others through the tracker, and then keeps in touch with that.

A thread of its own does this, so that the heartbeat goes on while the worker computes.
"""

import asyncio
import contextlib
import socket
import struct
import threading
import traceback
from dataclasses import dataclass, field
from typing import Any

from hornbeam.distributed import job, links
from hornbeam.distributed.allreduce import neighbours
from hornbeam.distributed.links import ControlLink, Message
from hornbeam.errors import WorkerFailed, XGBoostError
from hornbeam.runtime.version import VERSION

_VERDICT_SECONDS = job.INQUIRY_SECONDS + 3  # after which the tracker is taken to be gone too
_RANK = struct.Struct("<I")


@dataclass(frozen=True)
class Ticket:
    """What a worker needs to join a job."""

    host: str
    port: int
    secret: str = field(repr=False)
    task: str
    timeout: float | None
    n_retries: int
    own_port: int


def describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()[: links.MOST_TEXT]


class Session:
    """The constructor returns once all workers have arrived, and this one is connected to its `peers`."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket, self.rank, self.size = ticket, 0, 0
        self.peers: dict[int, socket.socket] = {}  # by rank
        self.is_waiting = False  # for another worker
        self.failure: WorkerFailed | None = None
        self.error_steps: dict[int, int] = {}  # for each n, the first step at which a worker's nth error came
        self._link: ControlLink | None = None
        self._has_lost_tracker = False
        self._settled, self._over, self._closing = threading.Event(), threading.Event(), asyncio.Event()
        self._thread, self._loop = links.run_in_background(self._run(), "hornbeam-worker")
        try:
            self._settled.wait()
            self.check()
        except BaseException:
            self.close()
            raise

    def check(self) -> None:
        """Raise if the job has ended."""
        if self.failure is not None:
            raise WorkerFailed(str(self.failure), self.failure.is_loss)

    def tell(self, kind: str, **fields: Any) -> None:
        """Send the tracker a message."""
        if self._link is not None:
            links.call_soon(self._loop, lambda link: link.send(kind, **fields), self._link)

    def end_job(self, kind: str, text: str, is_loss: bool, **fields: Any) -> None:
        """Report why this worker cannot go on, and wait to hear the first cause, which `check` raises."""
        if self.failure is None:
            self.tell(kind, text=text, is_loss=is_loss, **fields)
            self._over.wait(_VERDICT_SECONDS)
            self._fail(f"The job has ended: worker {self.rank} {text}", is_loss)

    def leave(self) -> None:
        """Say that this worker has finished. It raises if the job had failed by then."""
        self.tell("leave")
        try:
            self._over.wait(_VERDICT_SECONDS)
        finally:
            self.close()
        if not self._has_lost_tracker:  # it may have run in a worker that finished first
            self.check()

    def close(self) -> None:
        links.call_soon(self._loop, self._closing.set)
        self._thread.join(_VERDICT_SECONDS)
        for connection in self.peers.values():
            connection.close()

    def _fail(self, text: str, is_loss: bool) -> None:
        self.failure = self.failure or WorkerFailed(text, is_loss)
        self._settled.set()
        self._over.set()

    async def _run(self) -> None:
        attending = asyncio.create_task(self._attend())
        await self._closing.wait()
        attending.cancel()

    async def _attend(self) -> None:
        ticket = self.ticket
        try:
            async with asyncio.timeout(ticket.timeout):
                connection = await links.connect(
                    ticket.host, ticket.port, ticket.secret, job.LISTENER_NAME, ticket.n_retries
                )
            host = connection.getsockname()[0]  # the address by which this machine reaches the job
            with (
                contextlib.closing(await ControlLink.over(connection)) as link,
                contextlib.ExitStack() as cleanup,
            ):
                self._link = link
                hello = {"version": VERSION, "task": ticket.task, "timeout": ticket.timeout}
                try:
                    listener = cleanup.enter_context(links.listen(host, ticket.own_port))
                except XGBoostError as error:
                    link.send("hello", **hello, host=host, port=0)
                    link.send("failed", text=f"raised {describe(error)}", is_loss=False)
                    await self._follow(link, None)
                else:
                    link.send("hello", **hello, host=host, port=listener.getsockname()[1])
                    await self._follow(link, listener)
        except Exception as error:
            reason = str(error) or f"the tracker at {ticket.host} did not answer within `dmlc_timeout`"
            self._fail(
                f"This worker has not joined the job: {reason}. Check that the tracker is running on an "
                "address that workers can reach, and that these are its `worker_args()`.",
                is_loss=True,
            )

    async def _follow(self, link: ControlLink, listener: socket.socket | None) -> None:
        patience = max(job.SILENCE_SECONDS, self.ticket.timeout or 0)
        tasks = [asyncio.create_task(self._beat(link))]
        try:
            while (message := await link.receive(patience))["kind"] != "farewell":
                if message["kind"] == "start" and listener is not None:
                    tasks.append(asyncio.create_task(self._meet_peers(link, listener, message)))
                elif message["kind"] == "raised":
                    self.error_steps.setdefault(message["n_errors"], message["step"])
                elif message["kind"] == "end":
                    self._fail(message["text"], message["is_loss"])
        except OSError as error:
            self._has_lost_tracker = self.failure is None
            how = f"has been silent for {patience:g} seconds" if type(error) is TimeoutError else "is gone"
            self._fail(f"The job has ended: the tracker {how}.", is_loss=True)
        finally:
            self._over.set()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _beat(self, link: ControlLink) -> None:
        while True:
            await asyncio.sleep(job.BEAT_SECONDS)
            link.send("beat", is_waiting=self.is_waiting or not self._settled.is_set())

    async def _meet_peers(self, link: ControlLink, listener: socket.socket, start: Message) -> None:
        """Call the neighbours of lower rank, and be called by the others. Then stop listening."""
        self.rank, self.size, ticket = start["rank"], len(start["addresses"]), self.ticket
        loop, wanted = asyncio.get_running_loop(), neighbours(self.rank, self.size)
        callers = asyncio.Queue[socket.socket]()
        accepting = asyncio.create_task(
            links.accept(listener, ticket.secret, f"worker {self.rank}", len(wanted), callers.put_nowait)
        )
        try:
            async with asyncio.timeout(ticket.timeout or job.SILENCE_SECONDS):
                for peer in sorted(each for each in wanted if each < self.rank):
                    host, port = start["addresses"][peer]
                    self.peers[peer] = await links.connect(
                        host, port, ticket.secret, f"worker {peer}", ticket.n_retries
                    )
                    await loop.sock_sendall(self.peers[peer], _RANK.pack(self.rank))
                while wanted - self.peers.keys():
                    connection = await callers.get()
                    self.peers[_RANK.unpack(await links.read_exactly(connection, _RANK.size))[0]] = connection
        except OSError as error:
            text = f"could not meet the other workers: {str(error) or 'they did not answer in time'}."
            link.send("stuck", text=text, is_loss=True, peer=min(wanted - self.peers.keys() or wanted))
            return
        finally:
            accepting.cancel()
            await asyncio.wait([accepting])
        self._settled.set()

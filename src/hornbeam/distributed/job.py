"""The tracker's side of a job: it ranks the workers, watches them, and tells them all of the first failure.

No rows or sums pass through it. `session.py` is the workers' side of these messages.
"""

import asyncio
import contextlib
import socket
import threading
from dataclasses import dataclass, field

from hornbeam.distributed import links
from hornbeam.distributed.links import ControlLink, Message
from hornbeam.errors import WorkerFailed
from hornbeam.runtime.version import VERSION

ARRIVAL_SECONDS = 300.0  # from the first worker's arrival to the last one's, unless a timeout is given
SILENCE_SECONDS = 120.0  # long, since a call that holds the GIL also holds up a process's heartbeat
BEAT_SECONDS = 0.5
INQUIRY_SECONDS = 3 * BEAT_SECONDS  # for a better cause to arrive, once a worker has complained of another
LISTENER_NAME = "the tracker"


@dataclass(eq=False)
class _Seat:
    """What the tracker knows of one worker."""

    link: ControlLink
    hello: Message
    rank: int | None = None
    has_left: bool = False
    was_waiting: float = 0.0  # when it last said that it was waiting for the others
    errors: list[str] = field(default_factory=list)  # that it raised in collective calls

    def __str__(self) -> str:
        task = f"task {self.hello['task']!r} " if self.hello["task"] else ""
        who = "a worker" if self.rank is None else f"worker {self.rank}"
        return f"{who} ({task}on {self.hello['host']})"


class Job:
    """Other threads may use `ended` and `failure`. All else belongs to the loop that runs `run`."""

    def __init__(self, n_workers: int, secret: str, sortby: str, timeout: float) -> None:
        self.ended = threading.Event()
        self.failure: WorkerFailed | None = None
        self._n_workers, self._secret, self._timeout = n_workers, secret, timeout
        self._order = ("task", "host") if sortby == "task" else ("host", "task")
        self._seats: list[_Seat] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._first_errors: list[str] = []  # for each n, the first report of a worker's nth error

    async def run(self, listener: socket.socket) -> None:
        if self._timeout:
            self._expect_all_within(self._timeout)
        accepting = asyncio.create_task(
            links.accept(listener, self._secret, LISTENER_NAME, self._n_workers, self._take)
        )
        try:
            await self._closing.wait()
        finally:
            for task in (tasks := [accepting, *self._tasks]):
                task.cancel()
            await asyncio.wait(tasks)
            listener.close()
            self.ended.set()

    def stop(self, cause: str) -> None:
        """End the job, if it has not ended, and stop listening."""
        if not self._closing.is_set():
            self._fail(cause, is_loss=True)
            self._closing.set()

    def _fail(self, cause: str, is_loss: bool) -> None:
        if self.failure is None and not self._closing.is_set():
            self.failure = WorkerFailed(f"The job has ended: {cause}", is_loss)
            for seat in self._seats:
                self._tell_of_failure(seat)
            self.ended.set()
            # Workers that are yet to arrive should hear the cause too.
            asyncio.get_running_loop().call_later(ARRIVAL_SECONDS, self._closing.set)

    def _tell_of_failure(self, seat: _Seat) -> None:
        assert self.failure is not None
        seat.link.send("end", text=str(self.failure), is_loss=self.failure.is_loss)

    def _expect_all_within(self, seconds: float) -> None:
        def check() -> None:
            if len(self._seats) < self._n_workers:
                self._fail(
                    f"only {len(self._seats)} of {self._n_workers} workers arrived within {seconds:g} "
                    "seconds. Start them all at once, or raise the tracker's `timeout`.",
                    is_loss=True,
                )

        asyncio.get_running_loop().call_later(seconds, check)

    def _take(self, connection: socket.socket) -> None:
        self._tasks.add(task := asyncio.create_task(self._serve(connection)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, connection: socket.socket) -> None:
        with (
            contextlib.suppress(OSError, KeyError),  # before its greeting, a caller is no part of the job
            contextlib.closing(await ControlLink.over(connection)) as link,
        ):
            seat = _Seat(link, await link.receive(SILENCE_SECONDS))
            if len(self._seats) == self._n_workers:
                link.send("end", text=f"The job already has its {self._n_workers} workers.", is_loss=False)
                await link.receive(INQUIRY_SECONDS)
                return
            self._seat(seat)
            await self._watch(seat)

    def _seat(self, seat: _Seat) -> None:
        if self.failure is not None:
            self._tell_of_failure(seat)
        version, timeout = seat.hello["version"], seat.hello["timeout"]
        self._seats.append(seat)
        if version != VERSION:
            self._fail(f"{seat} has hornbeam {version}, and the tracker {VERSION}.", False)
        if timeout or not self._timeout:
            self._expect_all_within(timeout or ARRIVAL_SECONDS)
        if len(self._seats) == self._n_workers and self.failure is None:
            self._seats.sort(key=lambda each: [each.hello[key] for key in self._order])
            addresses = [(each.hello["host"], each.hello["port"]) for each in self._seats]
            for rank, each in enumerate(self._seats):
                each.rank = rank
                each.link.send("start", rank=rank, addresses=addresses)

    async def _watch(self, seat: _Seat) -> None:
        patience = max(SILENCE_SECONDS, seat.hello["timeout"] or 0)
        try:
            while (message := await seat.link.receive(patience))["kind"] != "leave":
                self._handle(seat, message)
            seat.link.send("farewell")
        except TimeoutError:
            self._fail(f"{seat} has been silent for {patience:g} seconds. It is frozen or cut off.", True)
        except (ConnectionError, KeyError):
            self._fail(f"{seat} died, or lost its connection.", is_loss=True)
        seat.has_left = True
        if len(self._seats) == self._n_workers and all(each.has_left for each in self._seats):
            if error := self._unshared_error():
                self._fail(error, is_loss=False)
            self._closing.set()

    def _handle(self, seat: _Seat, message: Message) -> None:
        loop = asyncio.get_running_loop()
        match message["kind"]:
            case "beat":
                seat.link.send("beat")
                if message["is_waiting"]:
                    seat.was_waiting = loop.time()
            case "print":
                with contextlib.suppress(OSError, ValueError):  # a closed output must not end the job
                    print(message["text"], flush=True)
            case "raised":
                seat.errors.append(text := f"{seat} raised {message['text']}")
                if len(seat.errors) > len(self._first_errors):
                    self._first_errors.append(text)
                for each in self._seats:
                    each.link.send("raised", n_errors=len(seat.errors), step=message["step"])
            case "failed":
                self._blame(f"{seat} {message['text']}")
            case "stuck":
                self._inquire(seat, message, loop.time())

    def _unshared_error(self) -> str | None:
        """The first error that some workers raised and others did not."""
        n_shared = min(len(each.errors) for each in self._seats)
        return self._first_errors[n_shared] if n_shared < len(self._first_errors) else None

    def _blame(self, cause: str) -> None:
        self._fail(self._unshared_error() or cause, is_loss=False)

    def _inquire(self, seat: _Seat, message: Message, since: float, is_final: bool = False) -> None:
        """A worker cannot go on, for want of another's message. That is seldom the first cause."""
        peer = self._seats[message["peer"]]
        if error := self._unshared_error():
            self._fail(error, is_loss=False)
        elif peer.has_left:
            self._fail(f"{peer} left while {seat} was in a call that every worker must make.", False)
        elif not message["is_loss"]:  # an error's report is about as quick as its consequences
            asyncio.get_running_loop().call_later(BEAT_SECONDS, self._blame, f"{seat} {message['text']}")
        elif is_final:
            idle = [str(each) for each in self._seats if each.was_waiting < since and not each.has_left]
            blame = f" No word of taking part came from {', '.join(idle[:5])}." if idle else ""
            self._fail(f"{seat} {message['text']}{blame}", is_loss=True)
        else:
            asyncio.get_running_loop().call_later(INQUIRY_SECONDS, self._inquire, seat, message, since, True)

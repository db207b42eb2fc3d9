"""Messages between the workers of a tracker's job, sent and read by the thread that trains.

A worker reads while it sends, so two that swap large messages cannot block each other. Each message says
which call it belongs to, so workers that have fallen out of step get an error and never each other's sums.
"""

import contextlib
import selectors
import struct
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from hornbeam.distributed import wire
from hornbeam.distributed.allreduce import Channel
from hornbeam.distributed.session import Session, describe
from hornbeam.errors import WorkerFailed, XGBoostError
from hornbeam.runtime.communicator import Combine

WAIT_SECONDS = 1800.0  # for a worker that lives but does not make the call, unless a timeout is given
MOST_BYTES = 2**32  # of a message
_POLL_SECONDS = 0.1
_JOINED_BYTES = 2**16  # a shorter message goes out in one piece with its header
_HEADER = struct.Struct("<QQI80s")  # the length, the step, the sender's number of errors, and the call
_NOTHING = memoryview(b"")
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # neither costs a call to set up


class SocketChannel(Channel):
    def __init__(self, session: Session) -> None:
        super().__init__(session.rank, session.size)
        self._session, self._timeout = session, session.ticket.timeout or WAIT_SECONDS
        self._unsent: dict[int, deque[memoryview]] = {}  # by rank
        self._step, self._call = 0, b""  # the number of finished exchanges, and the name of the current one
        self._n_errors = 0

    def allreduce(self, value: Any, combine: Combine, name: str | None = None) -> Any:
        """`name` must be the same on every worker."""
        with self._exchange(name or f"an allreduce by {getattr(combine, '__name__', 'a function')}"):
            return super().allreduce(value, combine)

    def gather(self, value: Any) -> list[Any]:
        with self._exchange("a gather"):
            return super().gather(value)

    def note_error(self, error: BaseException) -> None:
        """This worker raised between exchanges. The job goes on only if all others raise at that point."""
        self._n_errors += 1
        self._session.tell("raised", text=describe(error), step=self._step)

    @contextlib.contextmanager
    def _exchange(self, name: str) -> Iterator[None]:
        self._session.check()
        self._call, self._session.is_waiting = name.encode()[:80].ljust(80, b"\0"), True
        try:
            yield
            self._transfer()
        except BaseException as error:  # messages are left half sent, so there is no way back into step
            self._session.end_job("failed", f"raised {describe(error)}", is_loss=False)
            raise
        finally:
            self._session.is_waiting = False
        self._step += 1

    def send(self, rank: int, value: Any) -> None:
        payload = wire.encode(value)
        if len(payload) > MOST_BYTES:
            raise XGBoostError(f"A message between workers may have {MOST_BYTES} bytes, not {len(payload)}.")
        header = _HEADER.pack(len(payload), self._step, self._n_errors, self._call)
        parts = [header + payload] if len(payload) < _JOINED_BYTES else [header, payload]
        self._unsent.setdefault(rank, deque()).extend(map(memoryview, parts))
        self.traffic.bytes_sent += len(payload)
        self._push()

    def receive(self, rank: int) -> Any:
        self._transfer(rank, header := memoryview(bytearray(_HEADER.size)), must_flush=False)
        length, step, n_errors, call = _HEADER.unpack(header)
        if (step, n_errors, call) != (self._step, self._n_errors, self._call):
            own, theirs = (each.rstrip(b"\0").decode(errors="replace") for each in (self._call, call))
            text = (
                f"is out of step: it is in {own}, and worker {rank} in {theirs}. Every worker must make the "
                "same calls in the same order."
            )
            self._give_up(rank, text, is_loss=False)
        if length > MOST_BYTES:
            self._give_up(rank, f"refused a message of {length} bytes from worker {rank}.", is_loss=False)
        self._transfer(rank, payload := np.empty(length, np.uint8).data)
        return wire.decode(payload)

    def _push(self) -> bool:
        """Send what can be sent without waiting. Returns whether that was anything."""
        has_moved = False
        for rank, parts in list(self._unsent.items()):
            try:
                while parts:
                    parts[0] = parts[0][self._session.peers[rank].send(parts[0]) :]
                    has_moved = True
                    if not parts[0]:
                        parts.popleft()
                del self._unsent[rank]
            except BlockingIOError:
                pass
            except OSError:
                self._lose(rank)
        return has_moved

    def _pull(self, rank: int, buffer: memoryview) -> int:
        try:
            if n_read := self._session.peers[rank].recv_into(buffer):
                return n_read
        except BlockingIOError:
            return 0
        except OSError:
            pass
        self._lose(rank)

    def _transfer(self, rank: int = 0, buffer: memoryview = _NOTHING, must_flush: bool = True) -> None:
        """Fill the buffer from that worker, while sending all that is unsent."""
        deadline = None
        while buffer or (must_flush and self._unsent):
            n_read = self._pull(rank, buffer) if buffer else 0
            buffer = buffer[n_read:]
            if self._push() or n_read:
                deadline = None
                continue
            deadline = deadline or time.monotonic() + self._timeout
            events = dict.fromkeys(self._unsent, selectors.EVENT_WRITE)
            if buffer:
                events[rank] = events.get(rank, 0) | selectors.EVENT_READ
            if not self._wait_for(events):
                self._check_job(rank if buffer else min(events), deadline)

    def _wait_for(self, events: dict[int, int]) -> bool:
        with _Selector() as selector:
            for rank, mask in events.items():
                selector.register(self._session.peers[rank], mask)
            return bool(selector.select(_POLL_SECONDS))

    def _check_job(self, awaited: int, deadline: float) -> None:
        self._session.check()
        if self._session.error_steps.get(self._n_errors + 1, self._step + 1) <= self._step:
            self._give_up(awaited, "waits for a worker that has raised an error.", is_loss=False)
        if time.monotonic() > deadline:
            text = f"waited {self._timeout:g} seconds (`dmlc_timeout`) for worker {awaited}."
            self._give_up(awaited, text, is_loss=True)

    def _lose(self, rank: int) -> NoReturn:
        self._give_up(rank, f"lost its connection to worker {rank}.", is_loss=True)

    def _give_up(self, peer: int, text: str, is_loss: bool) -> NoReturn:
        self._session.end_job("stuck", text, is_loss, peer=peer)
        failure = self._session.failure
        assert failure is not None
        raise WorkerFailed(str(failure), failure.is_loss) from None

"""TCP connections between the processes of a job. Nothing is read from one but a proof of the job's secret,
until that proof has been checked.

The proof is mutual, by challenge and response with HMAC (RFC 2104), so the secret itself is never sent.
`multiprocessing.connection` has such a handshake too, but one silent caller would block its listener.
"""

import asyncio
import contextlib
import hmac
import json
import os
import secrets
import socket
import struct
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any

from hornbeam.errors import XGBoostError

Message = dict[str, Any]

PROOF_SECONDS = 30.0
_TOKEN_BYTES = 32  # of a challenge, and of a response
_MOST_STRANGERS = 128  # unproven connections, beyond those that are expected. The oldest then makes room
_MOST_MESSAGE_BYTES = 2**24
MOST_TEXT = 2**16  # characters of an error or a printed line
_LENGTH = struct.Struct("<I")

_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _close_inherited() -> None:
    """A forked child's copies would keep the connections open after its parent has died."""
    for each in list(_sockets):
        each.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


def _adopted(connection: socket.socket) -> socket.socket:
    connection.setblocking(False)
    _sockets.add(connection)
    with contextlib.suppress(OSError):  # it may have been reset already
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def run_in_background(work: Coroutine[Any, Any, None], name: str) -> tuple[threading.Thread, Any]:
    """Start it on a thread with an event loop of its own. Returns the thread and the loop."""
    loop = asyncio.SelectorEventLoop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(work)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread, loop


def call_soon(loop: asyncio.AbstractEventLoop, function: Callable[..., Any], *arguments: Any) -> None:
    """Have another thread's loop make the call, unless that loop has ended."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(function, *arguments)


def listen(host: str, port: int) -> socket.socket:
    """A listener on this one address."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if address[0] in ("0.0.0.0", "::"):
            raise XGBoostError(
                f"{host!r} stands for every address of this machine. Give the one that the workers reach."
            )
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:
        raise XGBoostError(f"Cannot listen on {host!r}, port {port}: {error}") from None


async def read_exactly(connection: socket.socket, n_bytes: int) -> bytes:
    received = b""
    while len(received) < n_bytes:
        if not (more := await asyncio.get_running_loop().sock_recv(connection, n_bytes - len(received))):
            raise ConnectionError("the other side closed the connection")
        received += more
    return received


async def _prove(connection: socket.socket, secret: str, listener: str, is_caller: bool) -> None:
    """The caller answers first, so a stranger learns nothing from a listener.

    A response covers both challenges, the listener's name and the side that gives it, so it is of no use on
    any other connection.
    """
    loop, own = asyncio.get_running_loop(), secrets.token_bytes(_TOKEN_BYTES)
    await loop.sock_sendall(connection, own)
    theirs = await read_exactly(connection, _TOKEN_BYTES)
    subject = (own + theirs if is_caller else theirs + own) + listener.encode()
    given, expected = (
        hmac.digest(secret.encode(), bytes([side]) + subject, "sha256") for side in (is_caller, not is_caller)
    )
    if is_caller:
        await loop.sock_sendall(connection, given)
    if not hmac.compare_digest(await read_exactly(connection, _TOKEN_BYTES), expected):
        raise ConnectionError("the other side does not know the secret")
    if not is_caller:
        await loop.sock_sendall(connection, given)


async def connect(host: str, port: int, secret: str, listener: str, n_retries: int) -> socket.socket:
    """A proven connection to the listener of that name. It raises `ConnectionError`, with the reason."""
    loop, reason = asyncio.get_running_loop(), ""
    for attempt in range(n_retries + 1):
        await asyncio.sleep(min(attempt / 2, 5))
        is_reached = False
        with contextlib.ExitStack() as cleanup:
            try:
                async with asyncio.timeout(PROOF_SECONDS):
                    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
                    connection = _adopted(cleanup.enter_context(socket.socket(family, kind)))
                    await loop.sock_connect(connection, address)
                    is_reached = True
                    await _prove(connection, secret, listener, is_caller=True)
            except TimeoutError:
                reason = f"it did not answer in {PROOF_SECONDS:g} seconds"
            except (OSError, UnicodeError) as error:
                reason = "it does not share this worker's secret" if is_reached else str(error)
            else:
                cleanup.pop_all()
                return connection
    raise ConnectionError(f"cannot connect to {listener} at {host}, port {port}: {reason}")


async def accept(
    listener: socket.socket, secret: str, name: str, n_expected: int, take: Callable[[socket.socket], Any]
) -> None:
    """Pass each caller that proves the secret to `take`, until cancelled. No caller waits for another."""
    loop, unproven = asyncio.get_running_loop(), dict[asyncio.Task[None], socket.socket]()

    async def examine(connection: socket.socket) -> None:
        async with asyncio.timeout(PROOF_SECONDS):
            await _prove(connection, secret, name, is_caller=False)

    def decide(task: asyncio.Task[None]) -> None:
        connection = unproven.pop(task)
        if task.cancelled() or task.exception():
            connection.close()
        else:
            take(connection)

    with _adopted(listener):
        try:
            while True:
                try:
                    connection = _adopted((await loop.sock_accept(listener))[0])
                except OSError:  # the caller has gone, or there is no file descriptor to spare
                    is_full = True
                else:
                    unproven[task := loop.create_task(examine(connection))] = connection
                    task.add_done_callback(decide)
                    is_full = len(unproven) > n_expected + _MOST_STRANGERS
                if is_full and unproven:
                    next(iter(unproven)).cancel()
                await asyncio.sleep(0.001 if is_full else 0)
        finally:
            for task in unproven:
                task.cancel()


class ControlLink:
    """JSON messages between a worker and the tracker, on a proven connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, connection: socket.socket) -> "ControlLink":
        return cls(*await asyncio.open_connection(sock=connection))

    def send(self, kind: str, **fields: Any) -> None:
        """This never waits. A broken connection shows in `receive`."""
        if not self._writer.is_closing():
            text = json.dumps({"kind": kind, **fields}).encode()
            self._writer.write(_LENGTH.pack(len(text)) + text)

    async def receive(self, patience: float) -> Message:
        """It raises `TimeoutError` after so many seconds, and `ConnectionError` if the other side is gone."""
        reading = asyncio.ensure_future(self._read())
        try:
            # If it was this process that stood still, the message is there, and a second look finds it.
            for seconds in (patience, 0.1):
                if (await asyncio.wait([reading], timeout=seconds))[0]:
                    return reading.result()
            raise TimeoutError
        finally:
            reading.cancel()

    async def _read(self) -> Message:
        try:
            (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            if length > _MOST_MESSAGE_BYTES:
                raise ValueError(f"a message of {length} bytes is over the limit")
            return dict(json.loads(await self._reader.readexactly(length)))
        except (EOFError, OSError, TypeError, ValueError) as error:
            raise ConnectionError(str(error)) from None

    def close(self) -> None:
        self._writer.close()

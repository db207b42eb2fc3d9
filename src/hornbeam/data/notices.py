"""Warnings about the data. A thread that works for a caller elsewhere can collect them to send on."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

# Python's `catch_warnings` would also take those of the process's other threads.
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    if (messages := _collected.get()) is None:
        warnings.warn(message, UserWarning, stacklevel=3)
    elif message not in messages:
        messages.append(message)


@contextlib.contextmanager
def collecting() -> Iterator[list[str]]:
    """This thread's warnings go to the list, each once, instead of being shown."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)

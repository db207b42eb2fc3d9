"""Warnings about the data, which a cluster's worker can collect and send to its client."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

# Python's `catch_warnings` would also catch those of the process's other threads.
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    if (messages := _collected.get()) is None:
        warnings.warn(message, UserWarning, stacklevel=3)
    elif message not in messages:
        messages.append(message)


@contextlib.contextmanager
def collecting() -> Iterator[list[str]]:
    """Collect this thread's warnings in a list, each once, instead of showing them."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)

"""Working with any kind of client. The code here blocks, so for an asynchronous one it gets a thread."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import distributed
from distributed import Client


def as_client(client: Client | None) -> Client:
    if not (client is None or isinstance(client, Client)):
        raise TypeError(f"client must be a distributed.Client or None, not {type(client).__name__}.")
    return distributed.get_client() if client is None else client


def current_worker() -> Any:
    """The worker whose task this is, if any."""
    with contextlib.suppress(ValueError):
        return distributed.get_worker()
    return None


def run_blocking(client: Client, work: Callable[[], Any]) -> Any:
    """The result of `work`, or for an asynchronous client an awaitable of it."""
    if client.asynchronous:
        return asyncio.ensure_future(asyncio.to_thread(work))
    if current_worker() is None:
        return work()
    with distributed.worker_client():  # a task that waits for others must give up its thread
        return work()


class CommunicatorContext:
    """XGBoost's way for a task to join its tracker. It can be imported, but hornbeam has no tracker.

    Parameters
    ----------
    **args : dict
        The tracker's address and so on.

    Raises
    ------
    NotImplementedError
        Always. Use `hornbeam.dask.train` or a Dask estimator.
    """

    __module__ = "hornbeam.dask"

    def __init__(self, **args: Any) -> None:
        raise NotImplementedError(
            "CommunicatorContext joins XGBoost's tracker, and hornbeam has none: its workers use Dask's own "
            "connections. Give the collections to `hornbeam.dask.train` or to a Dask estimator."
        )

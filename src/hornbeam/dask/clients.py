"""Working with any kind of client. The code here blocks, so for an asynchronous one it gets a thread."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import distributed
from distributed import Client

from hornbeam.distributed import collective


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


class CommunicatorContext(collective.CommunicatorContext):
    """`hornbeam.collective.CommunicatorContext` for a Dask task. Its worker's name is its `dmlc_task_id`.

    Parameters
    ----------
    **args : dict
        The tracker's `worker_args()`, and any other keywords of `collective.init`.
    """

    __module__ = "hornbeam.dask"

    def __init__(self, **args: Any) -> None:
        super().__init__(**args)
        if "dmlc_task_id" not in map(str.lower, args):
            worker = distributed.get_worker()
            self.args["DMLC_TASK_ID"] = f"[hornbeam.dask-{worker.name}]:{worker.address}"

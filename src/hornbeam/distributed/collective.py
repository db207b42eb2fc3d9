"""Joining a job, and the calls that its workers make together."""

import os
import pickle
import socket
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from types import TracebackType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hornbeam.distributed.allreduce import first_given
from hornbeam.distributed.member import Member
from hornbeam.distributed.session import Session, Ticket
from hornbeam.distributed.tracker import MOST_PORT, seconds_or_zero, whole_number
from hornbeam.errors import XGBoostError
from hornbeam.runtime import membership

Value = TypeVar("Value")

_SETTINGS = ("tracker_uri", "tracker_port", "secret", "task_id", "timeout", "retry", "worker_port")
_RETRIES = 3


@dataclass
class Config:
    """Settings for a job whose tracker is started by a framework, such as `hornbeam.spark`.

    Parameters
    ----------
    retry : int, optional
        The workers' `dmlc_retry`, as in `init`.
    timeout : float, optional
        The workers' `dmlc_timeout`.
    tracker_host_ip : str, optional
        The tracker's `host_ip`, as in `RabitTracker`.
    tracker_port : int, optional
        The tracker's `port`.
    tracker_timeout : float, optional
        The tracker's `timeout`.
    worker_port : int or callable, optional
        The workers' `dmlc_worker_port`, or a function that each worker calls to get it.
    """

    __module__ = "hornbeam.collective"

    retry: int | None = None
    timeout: float | None = None
    tracker_host_ip: str | None = None
    tracker_port: int | None = None
    tracker_timeout: float | None = None
    worker_port: Callable[[], int] | int | None = None

    def get_comm_config(self, args: dict[str, Any]) -> dict[str, Any]:
        """Add the settings that all workers share.

        Parameters
        ----------
        args : dict
            The result of `RabitTracker.worker_args`. It is changed in place.

        Returns
        -------
        dict
            `args`.
        """
        shared = {"dmlc_retry": self.retry, "dmlc_timeout": self.timeout}
        args.update({name: value for name, value in shared.items() if value is not None})
        return args

    def update_worker_args(self, args: dict[str, Any]) -> dict[str, Any]:
        """Add this worker's port. Call it on the worker.

        Parameters
        ----------
        args : dict
            The keywords for `CommunicatorContext`. It is changed in place.

        Returns
        -------
        dict
            `args`.
        """
        if (port := self.worker_port) is not None:
            args["dmlc_worker_port"] = port() if callable(port) else port
        return args


def _read_ticket(args: dict[str, Any]) -> Ticket | None:
    """None if no tracker is named. Unknown keywords are ignored, since frameworks add their own."""
    given = {name.lower(): value for name, value in args.items() if value is not None}
    if given.get("dmlc_communicator", "rabit") != "rabit":
        raise XGBoostError(
            f"dmlc_communicator must be 'rabit', not {given['dmlc_communicator']!r}: hornbeam has no other."
        )
    host, port, secret, task, timeout, n_retries, own_port = (
        given.get(f"dmlc_{name}", os.environ.get(f"DMLC_{name.upper()}")) for name in _SETTINGS
    )
    if host is None and port is None and secret is None:
        return None
    if not (host and port and isinstance(secret, str)):
        raise XGBoostError(
            "A worker needs dmlc_tracker_uri, dmlc_tracker_port and dmlc_secret. Give it all of "
            "`worker_args()` from a `hornbeam.RabitTracker`. It cannot join XGBoost's tracker."
        )
    return Ticket(
        host=str(host),
        port=whole_number("dmlc_tracker_port", port, 1, MOST_PORT),
        secret=secret,
        task=f"{task:010}" if isinstance(task, int | np.integer) else str(task or ""),
        timeout=seconds_or_zero("dmlc_timeout", timeout) or None,
        n_retries=whole_number("dmlc_retry", _RETRIES if n_retries is None else n_retries, 0, 10**6),
        own_port=whole_number("dmlc_worker_port", own_port or 0, 0, MOST_PORT),
    )


def init(**args: Any) -> None:
    """Join a job, and wait until all its workers have. It applies to the calling thread.

    Prefer `CommunicatorContext`, which also tells the other workers of an error.

    Parameters
    ----------
    **args : dict
        The tracker's `worker_args()`, and any of the following. A missing one is read from the environment,
        under its name in capitals. If no tracker is named, the call does nothing.

        - `dmlc_task_id` is this worker's name, by which the tracker ranks it.
        - `dmlc_timeout` is the most seconds to wait for another worker. The default is 1800.
        - `dmlc_retry` is how often a failed connection is tried again while joining. The default is 3.
        - `dmlc_worker_port` is the port on which the worker listens while joining. By default any free one.

    Raises
    ------
    WorkerFailed
        If the tracker cannot be reached, or another worker fails or does not arrive.
    """
    if membership.joined() is not None:
        raise XGBoostError("This thread is already in a job. Call `finalize` before it joins another.")
    if (ticket := _read_ticket(args)) is not None:
        membership.set_joined(Member(Session(ticket)))


def finalize() -> None:
    """Leave the job, without waiting for the other workers. Outside a job, this does nothing.

    Raises
    ------
    WorkerFailed
        If the job has failed, and no earlier call has said so.
    """
    if (member := membership.joined()) is not None:
        membership.set_joined(None)
        member.leave()


def signal_error() -> None:
    """End the job on every worker. Their calls raise `WorkerFailed`, and so do this worker's later ones."""
    if (member := membership.joined()) is not None:
        member.end_job("signalled an error.")


def get_rank() -> int:
    """Get this worker's number.

    Returns
    -------
    int
        From 0 to one less than the number of workers. Outside a job it is 0.
    """
    return membership.rank()


def get_world_size() -> int:
    """Count the workers.

    Returns
    -------
    int
        The number of workers in the job. Outside a job it is 1.
    """
    return 1 if (member := membership.joined()) is None else member.channel.size


def is_distributed() -> bool:
    """Find whether this thread is in a job.

    Returns
    -------
    bool
        True between `init` and `finalize`, even if the job has one worker.
    """
    return membership.joined() is not None


def get_processor_name() -> str:
    """Get the name of this machine.

    Returns
    -------
    str
        Its host name.
    """
    return socket.gethostname()


def communicator_print(msg: Any) -> None:
    """Print a line in the tracker's process, or outside a job in this one.

    Parameters
    ----------
    msg : object
        What to print.
    """
    membership.print_line(str(msg))


def broadcast(data: Value, root: int) -> Value:
    """Send one worker's object to all. Every worker must make the call.

    Parameters
    ----------
    data : object
        Anything that can be pickled. Only that of `root` is used.
    root : int
        The rank of the worker that sends.

    Returns
    -------
    object
        The root's `data`.
    """
    with membership.in_step() as member:
        root = whole_number("root", root, 0, get_world_size() - 1)
        if member is None:
            return data
        own = pickle.dumps(data, pickle.HIGHEST_PROTOCOL) if root == get_rank() else None
        payload = member.channel.allreduce(own, first_given, f"broadcast(root={root})")
        return pickle.loads(payload) if own is None else data


class Op(IntEnum):
    """The ways in which `allreduce` combines: MAX, MIN, SUM, BITWISE_AND, BITWISE_OR and BITWISE_XOR."""

    __module__ = "hornbeam.collective"

    MAX = 0
    MIN = 1
    SUM = 2
    BITWISE_AND = 3
    BITWISE_OR = 4
    BITWISE_XOR = 5


_FUNCTIONS = (np.maximum, np.minimum, np.add, np.bitwise_and, np.bitwise_or, np.bitwise_xor)  # by `Op`


def allreduce(data: NDArray[Any], op: Op) -> NDArray[Any]:
    """Combine the workers' arrays, element by element. Every worker must make the call.

    Parameters
    ----------
    data : numpy.ndarray
        Integers or floats, of the same type and shape on every worker. It is not changed.
    op : Op
        How to combine them. The bitwise operations take integers only.

    Returns
    -------
    numpy.ndarray
        The result, of the same type and shape. Every worker gets the same bits.
    """
    with membership.in_step() as member:
        if not isinstance(data, np.ndarray):
            raise TypeError(f"allreduce only takes a numpy.ndarray, not {type(data).__name__}.")
        op = Op(op)
        if data.dtype.kind not in ("iuf" if op <= Op.SUM else "iu"):
            raise TypeError(f"The data type {data.dtype} is not supported by allreduce with {op.name}.")
        flat = np.asarray(data).flatten()
        if member is not None:
            name = f"allreduce({op.name}) of {data.dtype} {data.shape}"
            flat = member.channel.allreduce(flat, _FUNCTIONS[op], name)
        return flat.reshape(data.shape)


class CommunicatorContext:
    """A `with` block in which this thread is a worker of a job, and training uses all workers' rows.

    An exception that leaves the block ends the job on every worker.

    Parameters
    ----------
    **args : dict
        The tracker's `worker_args()`, and any other keywords of `init`.

    Examples
    --------
    >>> from concurrent.futures import ThreadPoolExecutor
    >>> import hornbeam as xgb
    >>> tracker = xgb.RabitTracker(n_workers=2, host_ip="127.0.0.1")
    >>> tracker.start()
    >>> def work(task):
    ...     with xgb.collective.CommunicatorContext(**tracker.worker_args(), dmlc_task_id=task):
    ...         booster = xgb.train({}, xgb.DMatrix([[task]], [10 * task]), 50)
    ...     return booster.inplace_predict([[0], [1]]).round().tolist()
    >>> with ThreadPoolExecutor(2) as workers:
    ...     list(workers.map(work, range(2)))
    [[0.0, 10.0], [0.0, 10.0]]
    """

    __module__ = "hornbeam.collective"

    def __init__(self, **args: Any) -> None:
        self.args = args

    def __enter__(self) -> dict[str, Any]:
        init(**self.args)
        if not is_distributed():
            raise XGBoostError("CommunicatorContext names no tracker. Give it the tracker's `worker_args()`.")
        return self.args

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        is_success = error is None or (isinstance(error, SystemExit) and not error.code)
        if error is not None and not is_success and (member := membership.joined()) is not None:
            member.abandon(error)
        finalize()

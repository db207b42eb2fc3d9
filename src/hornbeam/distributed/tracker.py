"""`RabitTracker`: where the workers of a job find each other."""

import math
import numbers
import os
import secrets
import socket
import threading
from typing import Any

from hornbeam.api.signatures import keywords_by_position
from hornbeam.distributed import links
from hornbeam.distributed.job import Job
from hornbeam.errors import WorkerFailed, XGBoostError

MOST_WORKERS = 2**16
MOST_PORT = 2**16 - 1


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """Text counts too, since settings often come from the environment."""
    number = int(value) if isinstance(value, str) and value.isdecimal() else value
    if not isinstance(number, numbers.Integral) or not least <= int(number) <= most:
        raise XGBoostError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(number)


def seconds_or_zero(name: str, value: Any) -> float:
    """A timeout, with 0 for none given."""
    try:
        seconds = float(value or 0)
    except (TypeError, ValueError):
        seconds = math.nan
    if not seconds >= 0:
        raise XGBoostError(f"{name} must be a number of seconds that is not negative, not {value!r}.")
    return min(seconds, threading.TIMEOUT_MAX / 2)


def get_family(addr: str) -> int:
    """Find whether an address is IPv4 or IPv6.

    Parameters
    ----------
    addr : str
        An address or a host name.

    Returns
    -------
    int
        `socket.AF_INET` or `socket.AF_INET6`.
    """
    return socket.getaddrinfo(addr, None)[0][0]


class RabitTracker:
    """Gives the workers of one job their ranks, and tells them all if one fails.

    It runs on a thread of the calling process. No rows or sums pass through it.

    Parameters
    ----------
    n_workers : int
        The number of workers that will join.
    host_ip : str or None
        The one address to listen on, which the workers must be able to reach. None means 127.0.0.1.
    port : int, default=0
        The port to listen on. With 0, the system chooses a free one.
    sortby : {"host", "task"}, default="host"
        Whether ranks go by the workers' addresses first, or by their `dmlc_task_id`. Both are compared as
        text. Workers that are equal in both are ranked as they arrive.
    timeout : float, default=0
        The seconds from `start` within which all workers must arrive. With 0, they must arrive within 300
        seconds of the first.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> tracker = xgb.RabitTracker(n_workers=1, host_ip="127.0.0.1")
    >>> tracker.start()
    >>> with xgb.collective.CommunicatorContext(**tracker.worker_args()):
    ...     xgb.collective.broadcast("hello", 0)
    'hello'
    >>> tracker.wait_for()
    """

    __module__ = "hornbeam.tracker"

    @keywords_by_position
    def __init__(
        self, n_workers: int, host_ip: str | None, port: int = 0, *, sortby: str = "host", timeout: float = 0
    ) -> None:
        if sortby not in ("host", "task"):
            raise XGBoostError(f"sortby must be either 'host' or 'task', not {sortby!r}.")
        self.n_workers = whole_number("n_workers", n_workers, 1, MOST_WORKERS)
        self._secret = secrets.token_hex(32)
        self._job = Job(self.n_workers, self._secret, sortby, seconds_or_zero("timeout", timeout))
        self._running: tuple[threading.Thread, Any, int] | None = None  # with its loop and its process
        self._listener = links.listen(host_ip or "127.0.0.1", whole_number("port", port, 0, MOST_PORT))
        self._address = self._listener.getsockname()

    def start(self) -> None:
        """Begin to take in workers. This returns at once."""
        if self._running is not None or self._listener.fileno() < 0:
            raise XGBoostError("A tracker serves one job, and can be started once. Make a new one.")
        thread, loop = links.run_in_background(self._job.run(self._listener), "hornbeam-tracker")
        self._running = thread, loop, os.getpid()

    def worker_args(self) -> dict[str, str | int]:
        """Give what a worker needs to join.

        Returns
        -------
        dict
            Keywords for `CommunicatorContext`: the tracker's address and port, and the job's secret. Whoever
            has the secret can run code on the workers, so keep it out of logs and command lines.
        """
        host, port = self._address[:2]
        return {"dmlc_tracker_uri": host, "dmlc_tracker_port": port, "dmlc_secret": self._secret}

    def wait_for(self, timeout: float | None = None) -> None:
        """Wait until every worker has finished, or the job has failed.

        Parameters
        ----------
        timeout : float, optional
            After so many seconds, end the job on every worker. By default there is no limit.

        Raises
        ------
        WorkerFailed
            If the job has failed or the time is up, with the first cause. It is a `ValueError`.
        """
        seconds = seconds_or_zero("timeout", timeout)
        if self._running is None or self._running[2] != os.getpid():
            raise XGBoostError("The tracker has not been started in this process: call `start` first.")
        if not self._job.ended.wait(seconds or None):
            self._stop(f"the tracker's `wait_for` reached its timeout of {seconds:g} seconds.")
        if (failure := self._job.failure) is not None:
            raise WorkerFailed(str(failure), failure.is_loss)

    def free(self) -> None:
        """Stop listening. If the job is still running, it ends on every worker."""
        self._stop("the tracker was stopped.")

    def _stop(self, cause: str) -> None:
        if self._running is None or self._running[2] != os.getpid():
            self._listener.close()
        else:
            thread, loop, _ = self._running
            links.call_soon(loop, self._job.stop, cause)
            thread.join(links.PROOF_SECONDS)

    def __del__(self) -> None:
        if not hasattr(self, "_listener"):  # the constructor raised
            return
        if self._running is None:
            self._listener.close()
        elif self._job.ended.is_set() and self._running[2] == os.getpid():  # one that runs needs no reference
            links.call_soon(self._running[1], self._job.stop, "")

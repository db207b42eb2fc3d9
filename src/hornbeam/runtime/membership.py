"""The job that this thread has joined through `hornbeam.collective`. As in XGBoost, each has its own."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import ALONE, Communicator

if TYPE_CHECKING:
    from hornbeam.distributed.member import Member


class _Current(threading.local):
    member: "Member | None" = None


_current = _Current()
_NO_ONE = contextlib.nullcontext()


def joined() -> "Member | None":
    return _current.member


def set_joined(member: "Member | None") -> None:
    _current.member = member


if hasattr(os, "register_at_fork"):  # a worker's child is no worker
    os.register_at_fork(after_in_child=lambda: set_joined(None))


def among_others() -> "Member | None":
    """This worker, if its job has others. A lone worker trains as any process does."""
    member = _current.member
    return member if member is not None and member.channel.size > 1 else None


def communicator() -> Communicator:
    """For combining values with the job's other workers. It knows of no rows."""
    return ALONE if (member := among_others()) is None else member.communicator


def rank() -> int:
    return 0 if _current.member is None else _current.member.channel.rank


def in_step() -> "contextlib.AbstractContextManager[Member | None]":
    """A block that all workers run together. If one raises there, no other is left waiting for it."""
    return _NO_ONE if (member := among_others()) is None else member.in_step()


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """A block that runs as if outside any job."""
    member, _current.member = _current.member, None
    try:
        yield
    finally:
        _current.member = member


def require_alone(what: str) -> None:
    if among_others() is not None:
        raise XGBoostError(
            f"{what} cannot run inside a CommunicatorContext: it would learn from this worker's rows only. "
            "Use `train` or an XGB estimator, or call it outside the context."
        )
    # Under `install_as_xgboost` the module is hornbeam's own, and then the check above has passed.
    count_workers = getattr(sys.modules.get("xgboost.collective"), "get_world_size", None)
    if count_workers is not None and count_workers() > 1:
        raise XGBoostError(
            "This process is in the real XGBoost's CommunicatorContext, so hornbeam would learn from one "
            "worker's rows only. Call `hornbeam.install_as_xgboost()` on the driver and on every worker, "
            "before anything imports xgboost. Under Ray, call it before `ray.init`."
        )


def print_line(message: str) -> None:
    """Print in the tracker's process, if there is one."""
    if _current.member is None:
        print(message.strip(), flush=True)
    else:
        _current.member.print_line(message.strip())

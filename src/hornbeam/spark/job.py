"""On the driver: running a fit as one barrier stage."""

import contextlib
import pickle
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from hornbeam.errors import WorkerFailed, XGBoostError
from hornbeam.spark import placement
from hornbeam.spark.fitting import Outcome, Task, tracking
from hornbeam.spark.parts import QUERY, DigitsNeeded

# A new application's executors take a while to register: the first of them, and then each next one.
_FIRST_SECONDS, _NEXT_SECONDS = 120.0, 10.0


def threads_per_task(session: SparkSession) -> int:
    return max(int(float(session.conf.get("spark.task.cpus", None) or 1)), 1)


def _is_connect(session: SparkSession) -> bool:
    return not hasattr(session, "_jsparkSession")


def _is_elastic(session: SparkSession) -> bool:
    if _is_connect(session) or session.sparkContext._jsc.sc().isLocal():
        return False
    return str(session.conf.get("spark.dynamicAllocation.enabled", None)).lower() == "true"


def require_slots(session: SparkSession, n_workers: int) -> None:
    """Spark itself would run the stages before this one, and then wait for ten minutes."""
    if _is_elastic(session):
        if n_workers > 1:
            raise XGBoostError(
                "Spark cannot start several workers together under dynamic allocation. Set "
                "spark.dynamicAllocation.enabled to false, or num_workers to 1."
            )
        return
    if _is_connect(session):  # it does not tell its clients
        return
    context = session.sparkContext._jsc.sc()
    profile, known, deadline = context.resourceProfileManager().defaultResourceProfile(), -1, 0.0
    while (slots := context.maxNumConcurrentTasks(profile)) < n_workers:
        if slots > known:
            known, deadline = slots, time.monotonic() + (_NEXT_SECONDS if slots else _FIRST_SECONDS)
        if context.isLocal() or time.monotonic() > deadline:
            raise XGBoostError(
                f"num_workers is {n_workers}, but Spark has only {slots} task slots, and the workers must "
                f"all run at once. A slot takes spark.task.cpus={threads_per_task(session)} of an "
                "executor's cores. Lower num_workers, or add executors."
            )
        time.sleep(0.2)


@contextlib.contextmanager
def _sealed(session: SparkSession, worker_args: dict[str, Any]) -> Iterator[Any]:
    """A broadcast keeps the secret out of the task's function, which Py4J logs at the debug level."""
    if _is_connect(session):
        yield SimpleNamespace(value=worker_args)
        return
    broadcast = session.sparkContext.broadcast(worker_args)
    try:
        yield broadcast
    finally:
        with contextlib.suppress(Exception):  # if Spark has stopped, the fit's own error says so
            broadcast.destroy()


def _placements(frame: DataFrame, n_workers: int, must_move: bool, by_value: bool) -> Iterator[DataFrame]:
    """The frame with one partition for each worker. Spark may refuse all but the last for a barrier stage."""
    if by_value or not placement.has_order(frame):
        yield placement.by_value(frame, n_workers)
        return
    may_split_queries = QUERY in frame.columns and n_workers > 1
    if not (must_move or may_split_queries) and placement.has_partitions(frame, n_workers):
        yield frame
    yield placement.by_position(frame, n_workers)


def _run_stage(frame: DataFrame, task: Task) -> list[Outcome]:
    def fit(batches: Any) -> Any:
        return task.run(batches)

    outcomes = frame.mapInArrow(fit, "outcome binary", barrier=not _is_elastic(frame.sparkSession))
    # Spark retries a barrier stage only if it writes to a shuffle, and not if it ends the job.
    return sorted(
        (pickle.loads(row[0]) for row in outcomes.repartition(1).collect()), key=lambda each: each.rank
    )


@contextlib.contextmanager
def _tracked(session: SparkSession, task: Task, tracks_here: bool | None) -> Iterator[Task]:
    """The task with the address of a tracker on the driver, or else as it is, for a worker to start one."""
    config = task.config
    with contextlib.ExitStack() as cleanup:
        if tracks_here or (tracks_here is None and not _is_connect(session)):
            host = str(config.tracker_host_ip or session.conf.get("spark.driver.host"))
            try:
                tracker = cleanup.enter_context(tracking(task.n_workers, host, config.tracker_port, config))
            except XGBoostError:  # behind a NAT, the address that the driver announces is not its own
                if tracks_here or config.tracker_host_ip or config.tracker_port:
                    raise
            else:
                sealed = cleanup.enter_context(_sealed(session, tracker.worker_args()))
                task = replace(task, worker_args=sealed)
        elif config.tracker_host_ip is not None:
            raise XGBoostError("You must enable launch_tracker_on_driver to use tracker_host_ip of coll_cfg.")
        yield task


def run(frame: DataFrame, task: Task, tracks_here: bool | None, must_move: bool, by_value: bool) -> Outcome:
    """Train on the frame, and return the first worker's outcome or raise the first cause of failure."""
    require_slots(frame.sparkSession, task.n_workers)
    with _tracked(frame.sparkSession, task, tracks_here) as tracked:
        for placed in _placements(frame, task.n_workers, must_move, by_value):
            try:
                outcomes = _run_stage(placed, tracked)
                break
            except Exception as refusal:  # a union or a coalesce may hide behind a cache or an RDD
                if placed is not frame or "BarrierJobUnsupportedRDDChain" not in str(refusal):
                    raise
    errors = [each.error for each in outcomes if each.error is not None]
    # A worker that raised `WorkerFailed` has only heard of the cause.
    error = min(errors, key=lambda each: isinstance(each, WorkerFailed), default=None)
    if isinstance(error, DigitsNeeded):  # this is rare, and keeping all doubles would treble the memory
        return run(frame, replace(task, unrounded=error.args), tracks_here, must_move, by_value)
    for message in dict.fromkeys(message for each in outcomes for message in each.warned):
        warnings.warn(message, UserWarning, stacklevel=4)
    if error is not None:
        raise error
    return outcomes[0]

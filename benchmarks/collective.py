"""Training on two worker processes that a tracker joins, as under Spark and Ray, and its transport."""

import functools
import importlib
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks.cost_model import (
    COLUMNS,
    FEW_ROWS,
    LOOPBACK,
    PARAMS,
    ROUNDS,
    ROWS,
    WORKERS,
    Tree,
    report_costs,
    report_race,
)
from benchmarks.datasets import Rows, synthetic
from benchmarks.report import Report, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race

_LARGE_BYTES = 2**22


@functools.cache
def _own_rows(n_rows: int, rank: int) -> Rows:
    return synthetic(n_rows, COLUMNS).take(np.array_split(np.arange(n_rows), WORKERS)[rank])


def _matrix(module: Any, n_rows: int, params: dict[str, Any]) -> Any:
    rows, options = _own_rows(n_rows, module.collective.get_rank()), {"max_bin": params.get("max_bin", 256)}
    return module.QuantileDMatrix(rows.features, rows.label, nthread=params["nthread"], **options)


def _load(module: Any, n_rows: int) -> None:
    _own_rows(n_rows, module.collective.get_rank())


def _fit(module: Any, n_rows: int, rounds: int, **params: Any) -> None:
    module.train(PARAMS | params, _matrix(module, n_rows, params), rounds)


def _time_tree(module: Any, n_rows: int, rounds: int, **params: Any) -> Tree:
    """Hornbeam's rounds after the first, which also sets up."""
    from hornbeam.runtime.membership import joined

    member, marks = joined(), list[Any]()
    assert member is not None
    traffic = member.channel.traffic

    class Mark(module.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            marks.append((time.perf_counter(), traffic.n_exchanges, traffic.seconds, traffic.bytes_sent))
            return False

    module.train(PARAMS | params, _matrix(module, n_rows, params), 1 + rounds, callbacks=[Mark()])
    return Tree(*np.subtract(marks[-1], marks[0]) / rounds)


def _time_allreduce(module: Any, n_bytes: int, n_calls: int) -> float:
    values, seconds = np.ones(n_bytes // 8), []
    for _ in range(n_calls):
        started = time.perf_counter()
        module.collective.allreduce(values, module.collective.Op.SUM)
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def _take_part(library: str, args: dict[str, Any], work: Callable[[Any], Any]) -> Any:
    module = importlib.import_module(library)
    with module.collective.CommunicatorContext(**args):
        return work(module)


def _run_job(
    workers: list[ProcessPoolExecutor], library: str, work: Callable[..., Any], **arguments: Any
) -> Any:
    """The first worker's result. Starting the tracker and joining it are part of the job."""
    tracker = importlib.import_module(library).RabitTracker(len(workers), LOOPBACK, sortby="task")
    tracker.start()
    args, bound = tracker.worker_args(), functools.partial(work, **arguments)
    futures = [
        worker.submit(_take_part, library, args | {"dmlc_task_id": str(rank)}, bound)
        for rank, worker in enumerate(workers)
    ]
    results = [each.result() for each in futures]
    tracker.wait_for()
    return results[0]


def run(settings: Settings) -> None:
    n_rows, rounds = settings.scaled(ROWS, 4000), settings.scaled(ROUNDS, 2)
    threads = max(settings.threads // WORKERS, 1)
    libraries = settings.select_libraries(("hornbeam", "xgboost"))
    with ExitStack() as cleanup:
        spawning = multiprocessing.get_context("spawn")
        workers = [cleanup.enter_context(ProcessPoolExecutor(1, spawning)) for _ in range(WORKERS)]
        job = functools.partial(_run_job, workers)
        for library in libraries:
            job(library, _load, n_rows=n_rows)
            job(library, _fit, n_rows=2 * FEW_ROWS, rounds=2, nthread=threads)
        fits = {
            library: functools.partial(job, library, _fit, n_rows=n_rows, rounds=rounds, nthread=threads)
            for library in libraries
        }
        report_race(race(fits, settings), n_rows, threads, rounds)

        report = Report("`allreduce` of float64 on loopback", ["library", "8 bytes", "4 MiB", "MB a second"])
        for library in libraries:
            small = job(library, _time_allreduce, n_bytes=8, n_calls=10 * rounds)
            large = job(library, _time_allreduce, n_bytes=_LARGE_BYTES, n_calls=rounds)
            report.add(library, *map(format_seconds, (small, large)), f"{_LARGE_BYTES / large / 1e6:.0f}")

        def measure(n_rows: int, rounds: int, **params: Any) -> Tree:
            return job("hornbeam", _time_tree, n_rows=n_rows, rounds=rounds, nthread=threads, **params)

        if "hornbeam" in libraries:
            report_costs(measure, n_rows, threads, rounds)

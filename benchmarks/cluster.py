"""Training on two Dask worker processes, and the cost model that its measurements give."""

import functools
import importlib
import importlib.util
import logging
import math
from dataclasses import dataclass
from typing import Any

from benchmarks.datasets import Rows, synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race, time_calls
from benchmarks.workloads import BINARY

_ROWS, _COLUMNS, _ROUNDS, _WORKERS, _PARTITIONS = 4_000_000, 28, 50, 2, 8
_PARAMS = BINARY | {"eta": 0.1, "max_depth": 6}
_LOOPBACK = "127.0.0.1"

# What the cost model is asked about. The network's delay and time for each byte come on top of loopback's.
_MANY_ROWS, _MANY_WORKERS, _THREADS = 1e9, 64, (1, 8)
_NETWORK_SECONDS, _NETWORK_BYTES_PER_SECOND = 1e-4, 10e9 / 8


def _spread(client: Any, rows: Rows) -> tuple[Any, Any]:
    """Each worker gets every other partition."""
    import dask.array as da

    workers, size = sorted(client.nthreads()), -(-len(rows) // _PARTITIONS)

    def spread(table: Any) -> Any:
        blocks = [table[start : start + size] for start in range(0, len(table), size)]
        futures = [
            client.scatter(block, workers=[workers[index % len(workers)]], hash=False)
            for index, block in enumerate(blocks)
        ]
        pairs = zip(futures, blocks, strict=True)
        return client.persist(
            da.concatenate([da.from_delayed(each, block.shape, block.dtype) for each, block in pairs])
        )

    return spread(rows.features), spread(rows.label)


def _fit(
    library: str, client: Any, collections: tuple[Any, Any], rounds: int, **params: Any
) -> dict[str, Any]:
    module, options = importlib.import_module(f"{library}.dask"), {}
    if library == "xgboost":
        options["coll_cfg"] = importlib.import_module("xgboost.collective").Config(tracker_host_ip=_LOOPBACK)
    matrix = module.DaskQuantileDMatrix(client, *collections, max_bin=params.get("max_bin", 256))
    return module.train(client, _PARAMS | params, matrix, rounds, **options)


@dataclass(frozen=True)
class _Tree:
    """What one more round costs."""

    seconds: float
    exchanges: float
    exchange_seconds: float
    n_bytes: float


def _measure_tree(client: Any, collections: tuple[Any, Any], rounds: int, **params: Any) -> _Tree:
    one, more = (
        time_calls(functools.partial(_fit, "hornbeam", client, collections, count, **params))
        for count in (1, 1 + rounds)
    )
    traffic = more.result["traffic"]
    return _Tree(
        max(more.seconds - one.seconds, 0) / rounds,
        traffic["exchanges_per_tree"],
        traffic["exchange_seconds_per_tree"],
        traffic["bytes_per_tree"],
    )


def _report_costs(client: Any, collections: tuple[Any, Any], n_rows: int, threads: int, rounds: int) -> None:
    """On a small table computing takes no time, so its exchanges give the latency and the time for a byte."""
    small = _spread(client, synthetic(10_000, _COLUMNS))
    brief = _measure_tree(client, small, 4 * rounds, max_bin=4)
    wide = _measure_tree(client, small, 4 * rounds, histogram_precision="double")
    large = _measure_tree(client, collections, rounds)
    most_bytes = _fit("hornbeam", client, collections, 1, histogram_precision="double")["traffic"][
        "bytes_per_tree"
    ]
    latency = brief.exchange_seconds / brief.exchanges
    command = max(brief.seconds - brief.exchange_seconds, 0)
    per_byte = max(wide.exchange_seconds - latency * wide.exchanges, 0) / wide.n_bytes
    talk = command + large.exchanges * latency + large.n_bytes * per_byte
    per_row = max(large.seconds - talk, 0) * _WORKERS * threads / n_rows

    report = Report(
        "Measured on loopback, for one tree of depth 6", ["quantity".ljust(34), "value".ljust(12)]
    )
    report.add("exchanges", f"{large.exchanges:.1f}")
    report.add("bytes that a worker sends", f"{large.n_bytes / 1e6:.2f} MB")
    report.add("the same with wide sums", f"{most_bytes / 1e6:.2f} MB")
    report.add("latency of an exchange", format_seconds(latency))
    report.add("time for each MB exchanged", format_seconds(per_byte * 1e6))
    report.add("the client's call for a round", format_seconds(command))
    report.add("computing, for a row on one thread", f"{per_row * 1e9:.1f} ns")

    title = (
        f"ESTIMATE for one tree: {_MANY_ROWS:,.0f} rows on {_MANY_WORKERS} workers, with wide sums, and a "
        f"network of {_NETWORK_BYTES_PER_SECOND * 8e-9:g} Gbit/s that adds {_NETWORK_SECONDS * 1e3:g} ms"
    )
    report = Report(title, ["threads a worker", "computing", "exchanging", "total", "500 trees"])
    step = (large.exchanges + 1) * (latency + _NETWORK_SECONDS) + most_bytes * (
        per_byte + 1 / _NETWORK_BYTES_PER_SECOND
    )
    exchanging = command + math.log2(_MANY_WORKERS) * step
    for count in _THREADS:
        computing = per_row * _MANY_ROWS / (_MANY_WORKERS * count)
        total = computing + exchanging
        report.add(str(count), *map(format_seconds, (computing, exchanging, total, 500 * total)))


def run(settings: Settings) -> None:
    if importlib.util.find_spec("distributed") is None:
        print("\nThe dask suite needs the `dask` extra.")
        return
    from distributed import Client, LocalCluster

    n_rows, rounds = settings.scaled(_ROWS, 4000), settings.scaled(_ROUNDS, 2)
    threads = max(settings.threads // _WORKERS, 1)
    libraries = settings.select_libraries(("hornbeam", "xgboost"))
    with (
        LocalCluster(
            n_workers=_WORKERS,
            threads_per_worker=threads,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        collections = _spread(client, synthetic(n_rows, _COLUMNS))
        small = _spread(client, synthetic(20_000, _COLUMNS))
        for library in libraries:
            _fit(library, client, small, 2)
        fits = {
            library: functools.partial(_fit, library, client, collections, rounds) for library in libraries
        }
        timings = race(fits, settings)
        title = (
            f"{n_rows:,} x {_COLUMNS} on {_WORKERS} worker processes of {threads} threads: the matrix and "
            f"{rounds} rounds"
        )
        report = Report(title, ["library", "time", "over hornbeam's"])
        for library, timing in timings.items():
            ratio = timing.seconds / timings["hornbeam"].seconds if "hornbeam" in timings else None
            report.add(library, format_seconds(timing.seconds), format_ratio(ratio))
        if "hornbeam" in libraries:
            _report_costs(client, collections, n_rows, threads, rounds)

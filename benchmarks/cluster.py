"""Training on two Dask worker processes, and the cost model that its measurements give."""

import functools
import importlib
import importlib.util
import logging
from typing import Any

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
from benchmarks.settings import Settings
from benchmarks.timing import race, time_calls

_PARTITIONS = 8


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
        options["coll_cfg"] = importlib.import_module("xgboost.collective").Config(tracker_host_ip=LOOPBACK)
    matrix = module.DaskQuantileDMatrix(client, *collections, max_bin=params.get("max_bin", 256))
    return module.train(client, PARAMS | params, matrix, rounds, **options)


def _measure_tree(client: Any, collections: tuple[Any, Any], rounds: int, **params: Any) -> Tree:
    one, more = (
        time_calls(functools.partial(_fit, "hornbeam", client, collections, count, **params))
        for count in (1, 1 + rounds)
    )
    traffic = more.result["traffic"]
    return Tree(
        max(more.seconds - one.seconds, 0) / rounds,
        traffic["exchanges_per_tree"],
        traffic["exchange_seconds_per_tree"],
        traffic["bytes_per_tree"],
    )


def run(settings: Settings) -> None:
    if importlib.util.find_spec("distributed") is None:
        print("\nThe dask suite needs the `dask` extra.")
        return
    from distributed import Client, LocalCluster

    n_rows, rounds = settings.scaled(ROWS, 4000), settings.scaled(ROUNDS, 2)
    threads = max(settings.threads // WORKERS, 1)
    libraries = settings.select_libraries(("hornbeam", "xgboost"))
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=threads,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        collections = _spread(client, synthetic(n_rows, COLUMNS))
        small = _spread(client, synthetic(20_000, COLUMNS))
        for library in libraries:
            _fit(library, client, small, 2)
        fits = {
            library: functools.partial(_fit, library, client, collections, rounds) for library in libraries
        }
        report_race(race(fits, settings), n_rows, threads, rounds)
        tables = {FEW_ROWS: _spread(client, synthetic(FEW_ROWS, COLUMNS)), n_rows: collections}

        def measure(n_rows: int, rounds: int, **params: Any) -> Tree:
            return _measure_tree(client, tables[n_rows], rounds, **params)

        if "hornbeam" in libraries:
            report_costs(measure, n_rows, threads, rounds, n_uncounted=1)  # that of the client's command

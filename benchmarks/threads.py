"""What more threads give."""

import functools
import importlib
from typing import Any

from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race
from benchmarks.workloads import BINARY

# Rows, columns and rounds.
TABLES = {"10M": (10_000_000, 28, 20), "1M": (1_000_000, 28, 100), "10k": (10_000, 28, 200)}
DEPTH = 8
_PARAMS = BINARY | {"eta": 0.1, "max_depth": DEPTH}


def fit_deep(library: str, matrix_class: str, features: Any, label: Any, rounds: int, **params: Any) -> Any:
    module = importlib.import_module(library)
    matrix = getattr(module, matrix_class)(features, label, nthread=params["nthread"])
    return module.train(_PARAMS | params, matrix, rounds)


def run_threads(settings: Settings) -> None:
    """From one thread to `--threads`, doubling."""
    counts = sorted({settings.threads, *(1 << power for power in range(settings.threads.bit_length()))})
    libraries = ["hornbeam", *settings.select_libraries(["xgboost"])]
    headings = ["table", "threads", *libraries, "over one thread", "vs XGBoost"]
    report = Report(f"Threads, at depth {DEPTH}, binning included", headings)
    for name in filter(settings.wants, TABLES):
        n_rows, n_columns, rounds = TABLES[name]
        rows, rounds = synthetic(settings.scaled(n_rows, 2000), n_columns), settings.scaled(rounds, 2)
        fit = functools.partial(
            fit_deep, matrix_class="QuantileDMatrix", features=rows.features, label=rows.label
        )
        sample = rows.features[:300_000], rows.label[:300_000]
        for each in libraries:  # imports and compiles
            fit_deep(each, "QuantileDMatrix", *sample, 1, nthread=settings.threads)
        alone = None
        for count in counts:
            fits: dict[str, Any] = {
                each: functools.partial(fit, each, rounds=rounds, nthread=count) for each in libraries
            }
            timings = race(fits, settings)
            own, peer = timings["hornbeam"], timings.get("xgboost")
            alone = alone or own.seconds
            report.add(
                name,
                str(count),
                *(format_seconds(timings[each].seconds) for each in libraries),
                format_ratio(alone / own.seconds),
                format_ratio(peer.seconds / own.seconds if peer else None),
            )

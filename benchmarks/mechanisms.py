"""Single mechanisms of the engine: binning, narrow histograms and row sampling."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import hornbeam
from benchmarks.datasets import Rows, load_split
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import Timing, race
from benchmarks.workloads import BINARY, TALL, WIDE

TABLES = {"tall": TALL, "wide": WIDE, "narrow": "synthetic-4000000x13"}
_ROUNDS = 50


def _warm_race(contenders: Mapping[str, Callable[[], Any]], settings: Settings) -> dict[str, Timing]:
    for run in contenders.values():
        run()
    return race(contenders, settings)


def _time_binning(rows: Rows, settings: Settings) -> dict[str, float]:
    def build(library: str) -> None:
        importlib.import_module(library).QuantileDMatrix(rows.features, rows.label, nthread=settings.threads)

    libraries = settings.select_libraries(["hornbeam", "xgboost"])
    timings = _warm_race({library: functools.partial(build, library) for library in libraries}, settings)
    return {library: timing.seconds for library, timing in timings.items()}


def _time_variants(rows: Rows, settings: Settings) -> dict[str, float]:
    """Histogram time at each precision, and boosting time with and without row sampling."""
    matrix = hornbeam.QuantileDMatrix(rows.features, rows.label, nthread=settings.threads)
    params = BINARY | {"eta": 0.1, "nthread": settings.threads}
    variants: dict[str, dict[str, Any]] = {
        "single": {"histogram_precision": "single"},
        "double": {"histogram_precision": "double"},
        "all rows": {},
        "half the rows": {"subsample": 0.5},
    }
    fits = {
        name: functools.partial(hornbeam.train, params | variant, matrix, settings.scaled(_ROUNDS, 2))
        for name, variant in variants.items()
    }
    return {
        name: timing.result.stage_seconds["histograms"] if name in ("single", "double") else timing.seconds
        for name, timing in _warm_race(fits, settings).items()
    }


# What is compared, the two times that are divided, and the target for their ratio.
_COMPARISONS = (
    ("QuantileDMatrix: XGBoost / hornbeam", "xgboost", "hornbeam", "at least 8x"),
    ("histograms: double / single", "double", "single", "at least 1.5x"),
    ("boosting: subsample=0.5 / all rows", "half the rows", "all rows", "at most 0.85x"),
)


def run_mechanisms(settings: Settings) -> None:
    headings = ["table", "comparison".ljust(35), "first", "second", "ratio", "target".ljust(13)]
    report = Report("Mechanisms", headings)
    for name in filter(settings.wants, TABLES):
        rows, _ = load_split(TABLES[name], settings)
        seconds = _time_binning(rows, settings) | _time_variants(rows, settings)
        for comparison, first, second, target in _COMPARISONS:
            ratio = seconds[first] / seconds[second] if first in seconds and second in seconds else None
            times = [format_seconds(seconds.get(key)) for key in (first, second)]
            report.add(name, comparison, *times, format_ratio(ratio), target)

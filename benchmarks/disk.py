"""Training from disk, on raw data four times the size of a memory cap."""

import concurrent.futures
import functools
import importlib
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import in_new_process, time_calls
from benchmarks.workloads import BINARY

_ROWS, _COLUMNS, _BATCHES, _ROUNDS = 12_000_000, 64, 48, 30
_LEAST_CAP = 700e6  # in a trial run too, the interpreter and its libraries must fit
_TURNS_SECONDS = 60
_IN_MEMORY = "hornbeam in memory"


def _write_batches(folder: Path, n_rows: int) -> None:
    """One table's rows, with a little noise of its own in each batch."""
    rows, random = synthetic(n_rows // _BATCHES, _COLUMNS), np.random.default_rng(1)
    np.save(folder / "label.npy", rows.label)
    for batch in range(_BATCHES):
        noise = random.random(rows.features.shape, np.float32) - 0.5
        np.save(folder / f"{batch}.npy", rows.features + noise / 10)


def _iterator(library: Any, folder: Path, n_batches: int) -> Any:
    class Files(library.DataIter):
        position = 0

        def reset(self) -> None:
            self.position = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            if self.position == n_batches:
                return False
            input_data(data=np.load(folder / f"{self.position}.npy"), label=np.load(folder / "label.npy"))
            self.position += 1
            return True

    return Files(cache_prefix=str(folder / "cache"))


def _measure(contender: str, folder: Path, cap: int, threads: int, rounds: int) -> tuple[float, float]:
    """The seconds to make the matrix, and to train on it. A first small fit loads the library's code."""
    import resource

    library = importlib.import_module(contender.split()[0])
    params = BINARY | {"eta": 0.1, "max_depth": 6, "nthread": threads}

    def from_disk(n_batches: int) -> Any:
        return library.ExtMemQuantileDMatrix(_iterator(library, folder, n_batches), nthread=threads)

    if contender == _IN_MEMORY:
        features = np.concatenate([np.load(folder / f"{batch}.npy") for batch in range(_BATCHES)])
        label = np.tile(np.load(folder / "label.npy"), _BATCHES)
        library.train(params, library.QuantileDMatrix(features[:99_999], label[:99_999], nthread=threads), 2)
        make = functools.partial(library.QuantileDMatrix, features, label, nthread=threads)
    else:
        library.train(params, from_disk(1), 2)
        if contender == "hornbeam":  # XGBoost runs out of memory under it
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        make = functools.partial(from_disk, _BATCHES)
    matrix = time_calls(make)
    return matrix.seconds, time_calls(lambda: library.train(params, matrix.result, rounds)).seconds


def _try_measuring(*arguments: Any) -> tuple[float, float] | str:
    try:
        return in_new_process(_measure, *arguments)
    except (MemoryError, ValueError, concurrent.futures.BrokenExecutor) as error:
        return f"failed: {type(error).__name__}"


def run(settings: Settings) -> None:
    if sys.platform != "linux":
        print("\nThe disk suite caps memory with RLIMIT_DATA, so it runs on Linux only.")
        return
    n_rows, rounds = settings.scaled(_ROWS, 4800) // _BATCHES * _BATCHES, settings.scaled(_ROUNDS, 2)
    cap = int(max(n_rows * _COLUMNS, _LEAST_CAP))
    title = (
        f"{n_rows:,} x {_COLUMNS} ({4 * n_rows * _COLUMNS / 1e6:,.0f} MB), {rounds} rounds, hornbeam under "
        f"{cap / 1e6:,.0f} MB, not counting the system's file cache. Targets: 3x XGBoost's speed, and at "
        f"most 1.5x the time in memory. A library gets no further turn after {_TURNS_SECONDS} seconds"
    )
    report = Report(title, ["library", "matrix", "training", "total", "over hornbeam's"])
    libraries = settings.select_libraries(("hornbeam", "xgboost"))
    totals: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        _write_batches(Path(folder), n_rows)
        for contender in libraries + [_IN_MEMORY] * ("hornbeam" in libraries):
            arguments = (contender, Path(folder), cap, settings.threads, rounds)
            outcomes, deadline = list[tuple[float, float] | str](), time.monotonic() + _TURNS_SECONDS
            while len(outcomes) < settings.repeats and time.monotonic() < deadline:
                outcomes.append(_try_measuring(*arguments))
            finished = [each for each in outcomes if not isinstance(each, str)]
            if not finished:
                report.add(contender, "", "", str(outcomes[0]), "")
                continue
            best = min(finished, key=sum)
            totals[contender] = sum(best)
            ratio = totals[contender] / totals["hornbeam"] if "hornbeam" in totals else None
            report.add(contender, *map(format_seconds, (*best, sum(best))), format_ratio(ratio))

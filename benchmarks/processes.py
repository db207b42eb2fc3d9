"""Measurements that need processes of their own: peak memory and busy neighbours."""

import contextlib
import ctypes
import functools
import importlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.datasets import Rows, synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import in_new_process, race
from benchmarks.workloads import BINARY

MEMORY_SHAPES = {"tall": (2_000_000, 28), "wide": (500_000, 200)}
_MANY_THREADS = 112
_MEGABYTE = 1e6
_LIBRARIES = ("hornbeam", "xgboost")


def _fit(library: str, rows: Rows, threads: int, rounds: int, depth: int = 6) -> None:
    module = importlib.import_module(library)
    matrix = module.QuantileDMatrix(rows.features, rows.label, nthread=threads)
    module.train(BINARY | {"eta": 0.1, "max_depth": depth, "nthread": threads}, matrix, rounds)


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


def _extra_peak_bytes(library: str, shape: tuple[int, int], threads: int) -> int:
    """How far a fit raises this process's resident memory above the table and the loaded kernels."""
    rows = synthetic(*shape)
    _fit(library, rows.take(np.arange(min(len(rows), 5000))), 2, rounds=2, depth=8)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or the fit could reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the present size
    before = _resident_bytes("VmRSS")
    _fit(library, rows, threads, rounds=5, depth=8)
    return _resident_bytes("VmHWM") - before


_measure_peak = functools.partial(in_new_process, _extra_peak_bytes)


def run_memory(settings: Settings) -> None:
    if sys.platform != "linux":
        print("\nThe memory suite reads /proc, so it runs on Linux only.")
        return
    headings = ["table", "library", "table MB", "peak MB", f"at {_MANY_THREADS}", "MB a thread"]
    report = Report("Memory that a depth-8 fit adds", headings)
    for name in filter(settings.wants, MEMORY_SHAPES):
        n_rows, n_columns = MEMORY_SHAPES[name]
        shape = (settings.scaled(n_rows, 2000), n_columns)
        table = 4 * shape[0] * n_columns
        for library in settings.select_libraries(_LIBRARIES):
            if library == "hornbeam":
                _measure_peak(library, shape, settings.threads)  # the compiler's memory must not count
            few, many = (_measure_peak(library, shape, count) for count in (settings.threads, _MANY_THREADS))
            per_thread = (many - few) / max(_MANY_THREADS - settings.threads, 1)
            sizes = [table, few, many]
            report.add(
                name, library, *(f"{size / _MEGABYTE:.0f}" for size in sizes), f"{per_thread / _MEGABYTE:.2f}"
            )


def run_scaling(settings: Settings) -> None:
    """Hornbeam alone, on 28 columns at depth 8."""
    title = "Cost per row as rows grow"
    report = Report(title, ["rows", "time a row and round", "bytes a row", "over one thread"])
    for n_rows in (settings.scaled(1_000_000, 2000), settings.scaled(10_000_000, 20_000)):
        rows, rounds = synthetic(n_rows, 28), settings.scaled(20, 2)
        fits = {
            str(threads): functools.partial(_fit, "hornbeam", rows, threads, rounds, depth=8)
            for threads in (1, settings.threads)
        }
        fits[str(settings.threads)]()
        seconds = {threads: timing.seconds for threads, timing in race(fits, settings).items()}
        own = seconds[str(settings.threads)]
        peak = (
            _measure_peak("hornbeam", (n_rows, 28), settings.threads) if sys.platform == "linux" else np.nan
        )
        cells = (
            f"{own / n_rows / rounds * 1e9:.1f} ns",
            f"{peak / n_rows:.0f}",
            format_ratio(seconds["1"] / own),
        )
        report.add(f"{n_rows:,}", *cells)


@contextlib.contextmanager
def _busy_processes(count: int) -> Iterator[None]:
    # Each stops by itself if this process is killed.
    script = (
        "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(10**5))"
    )
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE)
            )
            stack.callback(process.kill)
            assert process.stdout is not None
            process.stdout.readline()
        yield


def run_contention(settings: Settings) -> None:
    rows = synthetic(settings.scaled(10_000, 2000), 20)
    fits = {
        library: functools.partial(_fit, library, rows, settings.threads, settings.scaled(100, 2))
        for library in settings.select_libraries(_LIBRARIES)
    }
    for fit in fits.values():
        fit()
    # The mean of several fits, since one can be lucky with the scheduler.
    alone = race(fits, settings, calls=5)
    with _busy_processes(2):
        crowded = race(fits, settings, calls=5)
    title = "A small fit beside two busy processes"
    report = Report(title, ["library", "alone", "crowded", "slower"])
    for library in fits:
        times = [alone[library].seconds, crowded[library].seconds]
        report.add(library, *map(format_seconds, times), format_ratio(times[1] / times[0]))

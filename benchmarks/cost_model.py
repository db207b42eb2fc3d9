"""The cost model of training on several workers: its terms as measured on one transport, and its estimate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.timing import Timing
from benchmarks.workloads import BINARY

ROWS, FEW_ROWS, COLUMNS, ROUNDS, WORKERS = 4_000_000, 10_000, 28, 50, 2
PARAMS = BINARY | {"eta": 0.1, "max_depth": 6}
LOOPBACK = "127.0.0.1"

# What the cost model is asked about. The network's delay and time for each byte come on top of loopback's.
_MANY_ROWS, _MANY_WORKERS, _THREADS = 1e9, 64, (1, 8)
_NETWORK_SECONDS, _NETWORK_BYTES_PER_SECOND = 1e-4, 10e9 / 8


@dataclass(frozen=True)
class Tree:
    """What one more round costs."""

    seconds: float
    exchanges: float
    exchange_seconds: float
    n_bytes: float


def report_race(timings: dict[str, Timing], n_rows: int, threads: int, rounds: int) -> None:
    title = (
        f"{n_rows:,} x {COLUMNS} on {WORKERS} worker processes of {threads} threads: the matrix and "
        f"{rounds} rounds"
    )
    report = Report(title, ["library", "time", "over hornbeam's"])
    for library, timing in timings.items():
        ratio = timing.seconds / timings["hornbeam"].seconds if "hornbeam" in timings else None
        report.add(library, format_seconds(timing.seconds), format_ratio(ratio))


def report_costs(
    measure: Callable[..., Tree], n_rows: int, threads: int, rounds: int, n_uncounted: int = 0
) -> None:
    """`measure(n_rows, rounds, **params)` times a tree. A round has `n_uncounted` exchanges beyond its count.

    On a small table computing takes no time, so its exchanges give the latency and the time for a byte.
    """
    brief = measure(FEW_ROWS, 4 * rounds, max_bin=4)
    wide = measure(FEW_ROWS, 4 * rounds, histogram_precision="double")
    large = measure(n_rows, rounds)
    most_bytes = measure(n_rows, 1, histogram_precision="double").n_bytes
    latency = brief.exchange_seconds / brief.exchanges
    fixed = max(brief.seconds - brief.exchange_seconds, 0)
    per_byte = max(wide.exchange_seconds - latency * wide.exchanges, 0) / wide.n_bytes
    talk = fixed + large.exchanges * latency + large.n_bytes * per_byte
    per_row = max(large.seconds - talk, 0) * WORKERS * threads / n_rows
    exchanges = large.exchanges + n_uncounted

    report = Report(
        "Measured on loopback, for one tree of depth 6", ["quantity".ljust(37), "value".ljust(12)]
    )
    report.add("E, exchanges", f"{exchanges:.1f}")
    report.add("B, bytes that a worker sends", f"{large.n_bytes / 1e6:.2f} MB")
    report.add("the same with wide sums", f"{most_bytes / 1e6:.2f} MB")
    report.add("l, latency of an exchange", format_seconds(latency))
    report.add("b, time for each MB exchanged", format_seconds(per_byte * 1e6))
    report.add("r, fixed cost of a round", format_seconds(fixed))
    report.add("c, computing, for a row on one thread", f"{per_row * 1e9:.1f} ns")

    title = (
        f"ESTIMATE for one tree: {_MANY_ROWS:,.0f} rows on {_MANY_WORKERS} workers, with wide sums, and a "
        f"network of {_NETWORK_BYTES_PER_SECOND * 8e-9:g} Gbit/s that adds {_NETWORK_SECONDS * 1e3:g} ms"
    )
    report = Report(title, ["threads a worker", "computing", "exchanging", "total", "500 trees"])
    step = exchanges * (latency + _NETWORK_SECONDS) + most_bytes * (per_byte + 1 / _NETWORK_BYTES_PER_SECOND)
    exchanging = fixed + math.log2(_MANY_WORKERS) * step
    for count in _THREADS:
        computing = per_row * _MANY_ROWS / (_MANY_WORKERS * count)
        total = computing + exchanging
        report.add(str(count), *map(format_seconds, (computing, exchanging, total, 500 * total)))

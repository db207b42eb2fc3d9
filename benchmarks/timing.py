"""Timing contenders fairly on a machine whose speed drifts."""

import concurrent.futures
import gc
import multiprocessing
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.settings import Settings


@dataclass(frozen=True)
class Timing:
    """A contender's best time for one call, and what that call returned."""

    seconds: float
    result: Any


def time_calls(run: Callable[[], Any], calls: int = 1) -> Timing:
    gc.collect()
    start = time.perf_counter()
    for _ in range(calls):
        result = run()
    return Timing((time.perf_counter() - start) / calls, result)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """For measurements that the memory in use here would disturb."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def race(
    contenders: Mapping[str, Callable[[], Any]], settings: Settings, calls: int = 1
) -> dict[str, Timing]:
    """Run the contenders in turns, resting between them, and keep each one's best. Warm them up first."""
    best: dict[str, Timing] = {}
    for _ in range(settings.repeats):
        for name, run in contenders.items():
            time.sleep(settings.rest)
            timing = time_calls(run, calls)
            if name not in best or timing.seconds < best[name].seconds:
                best[name] = timing
    return best

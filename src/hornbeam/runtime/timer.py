"""Where a fit's time goes."""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from hornbeam.runtime.spans import I64

STAGES = ("binning", "gradients", "histograms", "merging", "split search", "partition", "margins")
BINNING, GRADIENTS, HISTOGRAMS, MERGING, SPLIT_SEARCH, PARTITION, MARGINS = range(len(STAGES))
TICK_WORDS = 8  # a cache line for each worker's counts


class StageTimer:
    """Seconds by stage.

    Python times the stages that it runs. Within a tree they overlap across threads, so kernels count clock
    ticks by stage, and the trees' wall time is divided in proportion.
    """

    def __init__(self) -> None:
        self.direct = [0.0] * len(STAGES)
        self.in_trees = 0.0
        self._ticks = np.zeros(len(STAGES))
        self._counters: I64 | None = None

    def count_with(self, counters: I64) -> None:
        """Read ticks from `counters`, workers by `TICK_WORDS`, from now on."""
        self._ticks, self._counters = self._all_ticks(), counters

    def _all_ticks(self) -> np.ndarray:
        if self._counters is None:
            return self._ticks
        return self._ticks + self._counters.reshape(-1, TICK_WORDS)[:, : len(STAGES)].sum(axis=0)

    @contextlib.contextmanager
    def stage(self, stage: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.direct[stage] += time.perf_counter() - start

    @property
    def seconds(self) -> dict[str, float]:
        ticks = self._all_ticks()
        totals = self.direct + self.in_trees * ticks / max(ticks.sum(), 1)
        return dict(zip(STAGES, totals.tolist(), strict=True))

    def report(self) -> str:
        seconds = self.seconds
        total = sum(seconds.values()) or 1.0
        return "\n".join(f"{name:<13}{spent:9.3f} s{spent / total:6.0%}" for name, spent in seconds.items())

"""What scoring engines have in common: dividing a call's rows among threads, and buffering small calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hornbeam.data.table import DenseTable, Table
from hornbeam.predict.rows import Rows, dense_rows, rows_of
from hornbeam.runtime.kernels import Task, inline
from hornbeam.runtime.spans import CACHE_LINE, F32, I32, aligned_zeros, lazy_zeros
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool, brief_thread_pool, thread_count

Threads = ThreadPool | int | None  # a thread pool, or an `nthread`

_LINE_WORDS = CACHE_LINE // 4
_FEW_WORKERS = 8
_SMALL_BATCH_CELLS, _SMALL_BATCH_ROWS = 16384, 512


class Scratch(Struct):
    """Working memory, in a separate run of cache lines for each worker."""

    words: I32
    per_worker: int


def make_scratch(words: int, workers: int) -> Scratch:
    per_worker = -(-words // _LINE_WORDS) * _LINE_WORDS
    allocate = lazy_zeros if workers > _FEW_WORKERS else aligned_zeros  # many may never get a block
    return Scratch(words=allocate(per_worker * workers, np.int32), per_worker=per_worker)


@inline
def scratch_of(scratch: Scratch, worker: int) -> I32:
    return scratch.words[worker * scratch.per_worker : (worker + 1) * scratch.per_worker]


def count_threads(threads: Threads) -> int:
    return threads.size if isinstance(threads, ThreadPool) else thread_count(threads)


def thread_pool_of(threads: Threads) -> ThreadPool:
    return threads if isinstance(threads, ThreadPool) else brief_thread_pool(threads)


def run_blocks(
    work: Task, make_job: Callable[..., Any], n_blocks: int, scratch_words: int, threads: Threads
) -> None:
    """Run `work` on `make_job(scratch=...)` for every block."""
    thread_pool = thread_pool_of(threads)
    scratch = make_scratch(scratch_words, thread_pool.size if n_blocks > 1 else 1)
    thread_pool.run(work, make_job(scratch=scratch), n_blocks)


def count_small_batch_rows(n_features: int, n_outputs: int) -> int:
    """The most dense rows that are quicker to copy than to describe."""
    return min(_SMALL_BATCH_CELLS // (n_features + n_outputs), _SMALL_BATCH_ROWS)


class _SmallBatchBuffer:
    """A ready job for a few dense rows: copying them in costs far less than describing them to a kernel.

    It serves one call at a time.
    """

    def __init__(self, engine: "Engine") -> None:
        capacity = engine.small_batch_rows
        self._all_values = np.empty((capacity, engine.n_features), np.float32)
        self._all_margins = np.empty((capacity, engine.n_outputs), np.float32)
        self._rows, self._workers = dense_rows(self._all_values), 1
        self._job = engine.make_job(
            self._rows,
            dense_rows(self._all_margins),
            capacity,
            scratch=make_scratch(engine.scratch_words(capacity), 1),
        )
        self._work, self._scratch_words = engine.work, engine.scratch_words(capacity)
        self.run = engine.work.bound_to(self._job)
        self.resize(capacity)

    def resize(self, n_rows: int) -> None:
        self.values, self.margins = self._all_values[:n_rows], self._all_margins[:n_rows]
        self._job.block_rows = self._rows.n_rows = n_rows

    def add_margins(self, values: F32, margins: F32, block_rows: int, threads: Threads) -> None:
        if len(values) != len(self.values):
            self.resize(len(values))
        self.values[...] = values
        self.margins[...] = margins
        self._job.block_rows = block_rows
        if block_rows >= len(values):
            self.run()
        else:
            thread_pool = thread_pool_of(threads)
            if thread_pool.size > self._workers:
                self._job.scratch = make_scratch(self._scratch_words, thread_pool.size)
                self._workers = thread_pool.size
            thread_pool.run(self._work, self._job, -(-len(values) // block_rows))
        margins[...] = self.margins


class Engine(ABC):
    """A way to add a forest's outputs to margins, block by block."""

    work: Task

    def __init__(self, n_features: int, n_outputs: int) -> None:
        self.n_features, self.n_outputs = n_features, n_outputs
        self.small_batch_rows = count_small_batch_rows(n_features, n_outputs)
        # A call takes its buffer off this list, which keeps it from other threads and signal handlers.
        self._idle_buffers: list[_SmallBatchBuffer] = []

    @abstractmethod
    def block_rows(self, n_rows: int, threads: Threads) -> int: ...

    @abstractmethod
    def scratch_words(self, block_rows: int) -> int: ...

    @abstractmethod
    def make_job(self, rows: Rows, margins: Rows, block_rows: int, scratch: Scratch) -> Any: ...

    def add_margins(self, table: Table, margins: F32, threads: Threads) -> None:
        n_rows = len(margins)
        block_rows = self.block_rows(n_rows, threads)
        if 0 < n_rows <= self.small_batch_rows and isinstance(table, DenseTable):
            try:
                buffer = self._idle_buffers.pop()
            except IndexError:
                buffer = _SmallBatchBuffer(self)
            buffer.add_margins(table.values, margins, block_rows, threads)
            self._idle_buffers.append(buffer)
            return
        own = margins if margins.flags.forc else margins.copy()
        job = partial(self.make_job, rows_of(table), dense_rows(own), block_rows)
        run_blocks(self.work, job, -(-n_rows // block_rows), self.scratch_words(block_rows), threads)
        if own is not margins:
            margins[...] = own

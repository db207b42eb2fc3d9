"""What the scoring engines share: running a job over blocks of rows, or on a desk if the rows are few."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from hornbeam.data.table import DenseTable, Table
from hornbeam.predict.rows import Rows, dense_rows, rows_of
from hornbeam.predict.sharing import Scratch, Threads, make_scratch, run_blocks, team_of
from hornbeam.runtime.kernels import Task
from hornbeam.runtime.spans import F32

_DESK_CELLS, _DESK_ROWS = 16384, 512


class SmallBatchBuffer:
    """A ready job for a few dense rows: copying them in costs far less than describing them to a kernel.

    It serves one call at a time. `run` adds the trees' outputs for `values` to `margins`.
    """

    def __init__(self, engine: "Engine") -> None:
        capacity = engine.desk_rows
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
            thread_pool = team_of(threads)
            if thread_pool.size > self._workers:
                self._job.scratch, self._workers = (
                    make_scratch(self._scratch_words, thread_pool.size),
                    thread_pool.size,
                )
            thread_pool.run(self._work, self._job, -(-len(values) // block_rows))
        margins[...] = self.margins


class Engine(ABC):
    """A way to add a forest's outputs to margins, block by block."""

    work: Task

    def __init__(self, n_features: int, n_outputs: int) -> None:
        self.n_features, self.n_outputs = n_features, n_outputs
        self.desk_rows = min(_DESK_CELLS // (n_features + n_outputs), _DESK_ROWS)
        self._idle_desks: list[SmallBatchBuffer] = []

    @abstractmethod
    def block_rows(self, n_rows: int, threads: Threads) -> int: ...

    @abstractmethod
    def scratch_words(self, block_rows: int) -> int: ...

    @abstractmethod
    def make_job(self, rows: Rows, margins: Rows, block_rows: int, scratch: Scratch) -> Any: ...

    def add_margins(self, table: Table, margins: F32, threads: Threads) -> None:
        n_rows = len(margins)
        block_rows = self.block_rows(n_rows, threads)
        if 0 < n_rows <= self.desk_rows and isinstance(table, DenseTable):
            try:
                desk = self._idle_desks.pop()
            except IndexError:
                desk = SmallBatchBuffer(self)
            desk.add_margins(table.values, margins, block_rows, threads)
            self._idle_desks.append(desk)
            return
        own = margins if margins.flags.forc else margins.copy()
        job = partial(self.make_job, rows_of(table), dense_rows(own), block_rows)
        run_blocks(self.work, job, -(-n_rows // block_rows), self.scratch_words(block_rows), threads)
        if own is not margins:
            margins[...] = own

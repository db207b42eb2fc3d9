"""Scoring one dense row, where every step of Python takes as long as dozens of trees."""

from typing import Any

import numpy as np

from hornbeam.data.rounding import Rounding, Thresholds, round_block
from hornbeam.objectives import Objective
from hornbeam.objectives.blocks import count_blocks
from hornbeam.objectives.links import CompiledLink, Link
from hornbeam.predict.engine import make_scratch
from hornbeam.predict.rows import dense_rows
from hornbeam.predict.walker import Walker
from hornbeam.runtime.intrinsics import call_address
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, F64, copy
from hornbeam.runtime.structs import Struct


class _Steps(Struct):
    """The addresses of tasks and their jobs, so that one call from Python runs them all."""

    intercept: F32
    margins: F32
    rounding: int = 0
    rounding_job: int = 0
    walk: int
    walk_job: int
    link: int = 0
    link_job: int = 0


@task
def _run_steps(job: _Steps, index: int, worker: int) -> None:
    copy(job.intercept, job.margins)
    if job.rounding:
        call_address(job.rounding, (job.rounding_job, index, worker))
    call_address(job.walk, (job.walk_job, index, worker))
    if job.link:
        call_address(job.link, (job.link_job, index, worker))


class RowScorer:
    """Scores one row at a time, for one thread at a time. Without an `objective`, it gives margins.

    Rows are float32 or, given `thresholds`, float64 of at most `ROUNDING_BLOCK` features.
    It keeps its arrays and kernel jobs between calls, since making them would take longer than the trees do.
    """

    def __init__(
        self, walker: Walker, intercept: F32, objective: Objective | None, thresholds: Thresholds | None
    ) -> None:
        values = np.empty((1, walker.n_features), np.float32)
        self._values: Any = values
        margins = np.empty((1, walker.n_outputs), np.float32)
        scratch = make_scratch(walker.scratch_words(1), 1)
        self._walk_job = walker.make_job(dense_rows(values), dense_rows(margins), 1, scratch)
        self._job = _Steps(
            intercept=intercept, margins=margins, walk=walker.work.address, walk_job=self._walk_job.address
        )
        if thresholds is not None:
            self._values = np.empty(values.shape)
            self._rounding_job = Rounding(
                source=self._values, target=values, thresholds=thresholds, n_columns=walker.n_features
            )
            self._job.rounding, self._job.rounding_job = round_block.address, self._rounding_job.address
        self._run = _run_steps.bound_to(self._job)
        self._transform = objective.transform if objective else None
        if objective and type(objective).transform is Objective.transform:
            link = objective.link
            if type(link) is Link:
                self._transform = None
            elif isinstance(link, CompiledLink) and count_blocks(margins.size) == 1:
                self._link_job, self._transform = link.make_job(margins.T, margins.T), None
                self._job.link, self._job.link_job = link.work.address, self._link_job.address
        self._result = margins if self._transform or margins.size > 1 else margins[0]

    def score(self, row: F32 | F64) -> F32:
        """A new array of one row by outputs, or of one value if there is one output."""
        self._values[...] = row
        self._run()
        if self._transform is None:
            return self._result.copy()
        found = self._transform(self._result.copy())
        return found if found.size > 1 else found[0]

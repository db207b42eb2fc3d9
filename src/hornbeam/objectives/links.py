"""Link functions: `apply` turns margins into predictions, and `invert` turns a `base_score` into margins."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError
from hornbeam.objectives.blocks import LANES, block_of, count_blocks, load_rows, store_rows
from hornbeam.runtime.kernels import Task, task
from hornbeam.runtime.maths import exp, sigmoid
from hornbeam.runtime.spans import F32
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool

EPSILON = 1e-6
_SMALL = 256  # a call with at most this many values reuses a job


class LinkJob(Struct):
    """Both arrays are outputs by rows. They may be the same array."""

    margins: F32
    predictions: F32
    n_outputs: int
    n_rows: int


# Making a job takes longer than scoring a row, so small ones are reused. A call takes its job off the list,
# which keeps it from other threads and from a signal handler that predicts in the middle of the call.
_idle_jobs: list[tuple[LinkJob, F32]] = []


class Link:
    """The identity, and the base of the other links."""

    def apply(self, margins: F32, thread_pool: ThreadPool | None = None) -> F32:
        """Predictions for margins that are rows by outputs. The result may be `margins` itself."""
        return margins

    def bind(self, margins: F32) -> tuple[F32, Callable[[ThreadPool], object]]:
        """For margins that are outputs by rows: predictions, and a function that brings them up to date."""
        return margins, lambda thread_pool: None

    def invert(self, base_score: F32) -> F32:
        return base_score


class CompiledLink(Link):
    """A link computed by a task over blocks of rows."""

    work: Task
    is_elementwise = False

    def apply(self, margins: F32, thread_pool: ThreadPool | None = None) -> F32:
        source = margins.reshape(1, -1) if self.is_elementwise else margins.T
        if source.size <= _SMALL:
            try:
                job, buffer = _idle_jobs.pop()
            except IndexError:
                buffer = np.zeros(_SMALL, np.float32)
                job = LinkJob(margins=buffer, predictions=buffer, n_outputs=0, n_rows=0)
            values = buffer[: source.size].reshape(source.shape)
            values[...] = source
            job.n_outputs, job.n_rows = source.shape
            self.work(job)
            values = values.copy()
            _idle_jobs.append((job, buffer))
        else:
            values = np.empty(source.shape, np.float32)
            job = self.make_job(np.require(source, np.float32, ["C", "A"]), values)
            (thread_pool or ThreadPool(1)).run(self.work, job, count_blocks(job.n_rows))
        return values.reshape(margins.shape) if self.is_elementwise else np.ascontiguousarray(values.T)

    def bind(self, margins: F32) -> tuple[F32, Callable[[ThreadPool], object]]:
        predictions = np.empty_like(margins)
        job = self.make_job(margins, predictions)
        blocks = count_blocks(job.n_rows)
        return predictions, lambda thread_pool: thread_pool.run(self.work, job, blocks)

    def make_job(self, margins: F32, predictions: F32) -> LinkJob:
        n_outputs, n_rows = (1, margins.size) if self.is_elementwise else margins.shape
        return LinkJob(margins=margins, predictions=predictions, n_outputs=n_outputs, n_rows=n_rows)


@task
def _apply_sigmoid(job: LinkJob, block: int, worker: int) -> None:
    margins = block_of(job.margins, 0, job.n_rows, block)
    predictions = block_of(job.predictions, 0, job.n_rows, block)
    for row in range(0, len(margins), LANES):
        store_rows(predictions, row, sigmoid(load_rows(margins, row)))


@task
def _apply_exp(job: LinkJob, block: int, worker: int) -> None:
    margins = block_of(job.margins, 0, job.n_rows, block)
    predictions = block_of(job.predictions, 0, job.n_rows, block)
    for row in range(0, len(margins), LANES):
        store_rows(predictions, row, exp(load_rows(margins, row)))


def _logarithm(values: NDArray[Any]) -> F32:
    # Libraries differ in the last bit of a logarithm, which rounding from float64 removes.
    return np.log(values, dtype=np.float64).astype(np.float32)


class Logit(CompiledLink):
    work = _apply_sigmoid
    is_elementwise = True

    def invert(self, base_score: F32) -> F32:
        if not ((base_score >= 0) & (base_score <= 1)).all():
            raise XGBoostError(f"base_score must be in (0,1) for a logistic objective, not {base_score}.")
        return 0 - _logarithm(1 / np.clip(base_score, EPSILON, 1 - EPSILON) - 1)


class Log(CompiledLink):
    work = _apply_exp
    is_elementwise = True

    def invert(self, base_score: F32) -> F32:
        if not (base_score >= 0).all():
            raise XGBoostError(f"base_score must be greater than 0 for a log link, not {base_score}.")
        return _logarithm(np.maximum(base_score, np.finfo(np.float32).tiny))

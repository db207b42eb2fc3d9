"""Pointwise losses: tasks that run one row's formula over all rows, for gradients or for a mean.

A formula is an `@inline` kernel of `(margins, labels, constants)`. The first two are vectors of float32, and
the third holds the output's float32 constants. The tasks apply the weights.

The wheel is built from the tasks that exist after import, so call the task factories at module level.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.objectives.base import GradientStep, Objective
from hornbeam.objectives.blocks import (
    BLOCK_ROWS,
    LANES,
    block_of,
    block_scratch,
    count_blocks,
    load_rows,
    store_rows,
)
from hornbeam.objectives.labels import label_columns, require_shape, row_weights
from hornbeam.objectives.sums import (
    ACCUMULATOR_WORDS,
    accumulate,
    merge_accumulators,
    read_accumulator,
    total_weight,
)
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.kernels import Task, inline, task
from hornbeam.runtime.spans import F32, I64
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import convert, reinterpret, store, where, zip_lanes

Formula = Callable[[Any, Any, Any], Any]


class RowsJob(Struct):
    """Arrays are outputs by rows. A stride of zero shares one column among the outputs."""

    n_rows: int
    n_outputs: int
    margins: F32
    labels: F32
    label_stride: int
    weights: F32
    weight_stride: int
    constants: F32
    n_constants: int
    upper_labels: F32 = EMPTY
    gradients: F32 = EMPTY
    accumulators: I64 = EMPTY


def rows_job(margins: F32, labels: F32, weights: F32 | None, constants: Any, needed_by: str) -> RowsJob:
    """Labels, weights and constants are each either shared, or have a row for every output."""
    n_outputs, n_rows = margins.shape

    def stride(array: F32, what: str) -> int:
        is_shared = array.ndim == 1 or len(array) == 1
        require_shape(array, (*array.shape[:-1], n_rows) if is_shared else margins.shape, what, needed_by)
        return 0 if is_shared else n_rows

    by_output = np.empty((n_outputs, np.shape(constants)[-1]), np.float32)
    by_output[:] = constants
    return RowsJob(
        n_rows=n_rows,
        n_outputs=n_outputs,
        margins=margins,
        labels=labels,
        label_stride=stride(labels, "labels"),
        weights=EMPTY if weights is None else weights,
        weight_stride=0 if weights is None else stride(weights, "weights"),
        constants=by_output,
        n_constants=by_output.shape[1],
    )


@inline
def read_label(labels: F32, upper_labels: F32, row: int) -> Any:
    return load_rows(labels, row)


@inline
def read_interval(labels: F32, upper_labels: F32, row: int) -> Any:
    return load_rows(labels, row), load_rows(upper_labels, row)


@inline
def round_mantissa(value: Any) -> Any:
    """Round to 21 bits, so that a whole weight up to 8 multiplies exactly and equals repeating the row."""
    return reinterpret((reinterpret(value, np.int32) + np.int32(4)) & np.int32(-8), np.float32)


@inline
def store_gradients(gradients: F32, row: int, weights: F32, gradient: Any, hessian: Any) -> None:
    """Weight a vector of rows and write their pairs. Empty weights are all one."""
    if len(weights):
        weight = load_rows(weights, row)
        gradient, hessian = gradient * weight, hessian * weight
    store_rows(gradients, 2 * row, zip_lanes(gradient, hessian))


def gradient_task(formula: Formula, read: Formula) -> Task:
    """The task that writes a formula's weighted gradients and Hessians."""

    @task
    def compute_gradients(job: RowsJob, block: int, worker: int) -> None:
        n_rows = job.n_rows
        upper_labels = block_of(job.upper_labels, 0, n_rows, block)
        for output in range(job.n_outputs):
            margins = block_of(job.margins, output * n_rows, n_rows, block)
            labels = block_of(job.labels, output * job.label_stride, n_rows, block)
            weights = block_of(job.weights, output * job.weight_stride, n_rows, block)
            constants = job.constants[output * job.n_constants :]
            first = 2 * (output * n_rows + block * BLOCK_ROWS)
            gradients = job.gradients[first : first + 2 * len(margins)]
            for row in range(0, len(margins), LANES):
                gradient, hessian = formula(
                    load_rows(margins, row), read(labels, upper_labels, row), constants
                )
                store_gradients(gradients, row, weights, gradient, hessian)

    return compute_gradients


def sum_task(formula: Formula, read: Formula) -> Task:
    """The task that adds up a formula over the rows, for `bind_means`. The formula may return float64."""

    @task
    def sum_rows(job: RowsJob, block: int, worker: int) -> None:
        n_rows = job.n_rows
        terms = block_scratch(np.float64)
        upper_labels = block_of(job.upper_labels, 0, n_rows, block)
        weights = block_of(job.weights, 0, n_rows, block)
        for output in range(job.n_outputs):
            margins = block_of(job.margins, output * n_rows, n_rows, block)
            labels = block_of(job.labels, output * job.label_stride, n_rows, block)
            constants = job.constants[output * job.n_constants :]
            for row in range(0, len(margins), LANES):
                value = formula(load_rows(margins, row), read(labels, upper_labels, row), constants)
                term = convert(value, np.float64)
                if len(weights):
                    weight = convert(load_rows(weights, row), np.float64)
                    term = where(weight == 0.0, 0.0, term * weight)
                store(terms, row, term)
            accumulate(job.accumulators[output * ACCUMULATOR_WORDS :], terms[: len(margins)])

    return sum_rows


def bind_means(work: Task, job: RowsJob, communicator: Communicator) -> Callable[[ThreadPool], list[float]]:
    """A function that runs a `sum_task`, and gives each output's weighted mean."""
    blocks = count_blocks(job.n_rows)
    accumulators = job.accumulators = np.zeros((job.n_outputs, ACCUMULATOR_WORDS), np.int64)
    weight = total_weight(job.weights, job.n_rows, communicator) or math.nan

    def means(thread_pool: ThreadPool) -> list[float]:
        accumulators.fill(0)
        thread_pool.run(work, job, blocks)
        totals = communicator.reduce(accumulators, merge_accumulators)
        return [read_accumulator(words) / weight for words in totals.tolist()]

    return means


def gradient_step(work: Task, job: RowsJob, gradients: F32) -> GradientStep:
    job.gradients = gradients
    blocks = count_blocks(job.n_rows)
    return lambda thread_pool, round_index: thread_pool.run(work, job, blocks)


class PointwiseObjective(Objective):
    """An objective in which a row's gradient and Hessian depend on its own margin and label."""

    formula: ClassVar[Any]  # a static method that gives (gradient, Hessian)
    work: ClassVar[Task]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "formula" in vars(cls):
            cls.work = gradient_task(cls.formula, read_label)

    def constants(self, targets: Targets) -> Sequence[Any]:
        """The formula's constants: one list for all outputs, or a list for each."""
        return ()

    def weights(self, targets: Targets) -> F32 | None:
        return row_weights(targets)

    def make_job(self, targets: Targets, margins: F32) -> RowsJob:
        labels = label_columns(targets, self.name)
        return rows_job(margins, labels, self.weights(targets), self.constants(targets), self.name)

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        return gradient_step(self.work, self.make_job(targets, margins), gradients)


class PositiveWeighted(PointwiseObjective):
    """An objective that takes `scale_pos_weight`."""

    block_name = "reg_loss_param"
    block_parameters = ("scale_pos_weight",)

    def weights(self, targets: Targets) -> F32 | None:
        weights, scale = row_weights(targets), np.float32(self.params.scale_pos_weight)
        if scale == 1:
            return weights
        factors = np.where(label_columns(targets, self.name) == 1, scale, np.float32(1))
        return factors if weights is None else factors * weights

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        if self.params.scale_pos_weight == 1:
            return super().estimate_base_score(targets, thread_pool)
        return self.base_score_by_step(targets, thread_pool)

"""The softmax loss, or multinomial logistic regression. A vector holds one class of 16 rows."""

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives.base import SMALLEST_HESSIAN, GradientStep, Objective
from hornbeam.objectives.blocks import BLOCK_ROWS, LANES, block_scratch, load_rows, store_rows
from hornbeam.objectives.labels import class_labels, row_weights, single_label
from hornbeam.objectives.links import EPSILON, CompiledLink, Link, LinkJob
from hornbeam.objectives.pointwise import RowsJob, gradient_step, round_mantissa, rows_job, store_gradients
from hornbeam.objectives.sums import mean, summable
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.maths import exp
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, convert, maximum, minimum, splat, where

_TILE_ROWS = 256  # with all their classes, these stay in the first-level cache between passes


@kernel
def _exponentiate(margins: F32, n_rows: int, n_classes: int, out: F32, spacing: int, sums: F32) -> None:
    """For the first `len(sums)` rows, write exp(margin - largest margin) and its sum over the classes.

    Class k starts at `k * n_rows` in `margins`, and at `k * spacing` in `out`.
    """
    count = len(sums)
    for row in range(0, count, LANES):
        largest = load_rows(margins[:count], row)
        for start in range(n_rows, n_classes * n_rows, n_rows):
            largest = maximum(load_rows(margins[start : start + count], row), largest)
        total = splat(0.0, LANES)
        for each in range(n_classes):
            exponential = exp(load_rows(margins[each * n_rows : each * n_rows + count], row) - largest)
            store_rows(out[each * spacing : each * spacing + count], row, exponential)
            total += convert(exponential, np.float64)
        store_rows(sums, row, convert(total, np.float32))


@task
def _apply_softmax(job: LinkJob, block: int, worker: int) -> None:
    n_rows, scratch = job.n_rows, block_scratch(np.float32)
    stop = minimum((block + 1) * BLOCK_ROWS, n_rows)
    for start in range(block * BLOCK_ROWS, stop, _TILE_ROWS):
        sums = scratch[: minimum(stop - start, _TILE_ROWS)]
        _exponentiate(job.margins[start:], n_rows, job.n_outputs, job.predictions[start:], n_rows, sums)
        for first in range(start, job.n_outputs * n_rows, n_rows):
            exponentials = job.predictions[first : first + len(sums)]
            for row in range(0, len(sums), LANES):
                store_rows(exponentials, row, load_rows(exponentials, row) / load_rows(sums, row))


@inline
def class_gradient(probability: Vector, is_label: Vector) -> tuple[Vector, Vector]:
    hessian = maximum(2.0 * probability * (1.0 - probability), SMALLEST_HESSIAN)
    return round_mantissa(where(is_label, probability - 1.0, probability)), round_mantissa(hessian)


@task
def _softmax_gradients(job: RowsJob, block: int, worker: int) -> None:
    n_rows, scratch = job.n_rows, block_scratch(np.float32)
    stop = minimum((block + 1) * BLOCK_ROWS, n_rows)
    for start in range(block * BLOCK_ROWS, stop, _TILE_ROWS):
        count = minimum(stop - start, _TILE_ROWS)
        sums, labels = scratch[:count], job.labels[start : start + count]
        weights = job.weights[start : start + count] if len(job.weights) else job.weights
        # The exponentials are kept in the second half of each class's gradients, which is overwritten last.
        _exponentiate(
            job.margins[start:], n_rows, job.n_outputs, job.gradients[2 * start + count :], 2 * n_rows, sums
        )
        for each in range(job.n_outputs):
            first = 2 * (each * n_rows + start)
            gradients = job.gradients[first : first + 2 * count]
            for row in range(0, count, LANES):
                probability = load_rows(gradients[count:], row) / load_rows(sums, row)
                gradient, hessian = class_gradient(probability, load_rows(labels, row) == each)
                store_gradients(gradients, row, weights, gradient, hessian)


class _SoftmaxLink(CompiledLink):
    """XGBoost stores this link's `base_score` as margins, so `invert` is the identity."""

    work = _apply_softmax


class Softprob(Objective):
    name = "multi:softprob"
    has_one_label = True
    default_metric = "mlogloss"
    link: Link = _SoftmaxLink()
    block_name = "softmax_multiclass_param"
    block_parameters = ("num_class",)

    def n_outputs(self, targets: Targets) -> int:
        if self.params.num_class < 1:
            raise XGBoostError(f"{self.name} needs `num_class`, the number of classes, to be at least 1.")
        return self.params.num_class

    def check_labels(self, targets: Targets) -> None:
        class_labels(targets, self.n_outputs(targets), self.name)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        n_classes, given = self.n_outputs(targets), row_weights(targets)
        classes = class_labels(targets, n_classes, self.name).astype(np.intp)
        weights = None if given is None else summable(given, targets.communicator)
        counts = targets.communicator.sum(np.bincount(classes, weights, n_classes))
        margins = np.log(counts / (counts.sum() or 1) + EPSILON).astype(np.float32)
        return margins - np.float32(mean(margins))

    def make_job(self, targets: Targets, margins: F32) -> RowsJob:
        return rows_job(margins, single_label(targets, self.name), row_weights(targets), (), self.name)

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        return gradient_step(_softmax_gradients, self.make_job(targets, margins), gradients)


class Softmax(Softprob):
    name = "multi:softmax"

    def transform(self, margins: F32, thread_pool: ThreadPool | None = None) -> F32:
        return margins.argmax(axis=1, keepdims=True).astype(np.float32)

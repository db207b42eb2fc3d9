"""Quantile regression (Koenker and Bassett, 1978) and expectile regression (Newey and Powell, 1987).

Both take one column of labels, and have an output for each level. Their links keep the outputs in order.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives.base import GradientStep, Objective
from hornbeam.objectives.blocks import BLOCK_ROWS, LANES, block_of, block_scratch, load_rows, store_rows
from hornbeam.objectives.labels import row_weights, single_label
from hornbeam.objectives.links import EPSILON, CompiledLink, Link, LinkJob
from hornbeam.objectives.pointwise import RowsJob, gradient_step, rows_job, store_gradients
from hornbeam.objectives.robust import ResidualScaled
from hornbeam.objectives.sums import extremes, label_quantiles, mean
from hornbeam.params import Params
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.maths import sigmoid, softplus, tanh
from hornbeam.runtime.spans import F32, clear, copy
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, maximum, minimum, store, where

_SMALL_SPREAD = 0.1  # of the labels; below it the gaps between expectiles could not be learned


def read_levels(params: Params, parameter: str, needed_by: str) -> tuple[float, ...]:
    levels = getattr(params, parameter)
    if not levels:
        raise XGBoostError(f"{needed_by} needs the parameter `{parameter}`, which is empty.")
    if list(levels) != sorted(levels):
        raise XGBoostError(f"`{parameter}` must be sorted in ascending order, not {list(levels)}.")
    return levels


class _OutputPerLevel(Objective):
    has_one_label = True

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.levels = read_levels(params, self.block_parameters[0], self.name)

    def n_outputs(self, targets: Targets) -> int:
        return len(self.levels)

    def check_labels(self, targets: Targets) -> None:
        single_label(targets, self.name)


@task
def _sort_outputs(job: LinkJob, block: int, worker: int) -> None:
    n_rows = job.n_rows
    for output in range(job.n_outputs):
        newest = block_of(job.predictions, output * n_rows, n_rows, block)
        copy(block_of(job.margins, output * n_rows, n_rows, block), newest)
        for earlier in range(output):  # an insertion sort: each earlier output keeps the smaller value
            placed = block_of(job.predictions, earlier * n_rows, n_rows, block)
            for row in range(0, len(newest), LANES):
                first, second = load_rows(placed, row), load_rows(newest, row)
                store_rows(placed, row, minimum(second, first))
                store_rows(newest, row, maximum(first, second))


class _SortingLink(CompiledLink):
    work = _sort_outputs


class Quantile(_OutputPerLevel, ResidualScaled):
    name = "reg:quantileerror"
    default_metric = "quantile"
    block_name = "quantile_loss_param"
    block_parameters = ("quantile_alpha",)

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.link = _SortingLink() if len(self.levels) > 1 else Link()

    def constants(self, targets: Targets) -> Sequence[Any]:
        return [(0.0, 1 - 2 * level) for level in self.levels]

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        return label_quantiles(
            single_label(targets, self.name), row_weights(targets), self.levels, targets.communicator
        )

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        scale = constants[0]
        distance = (margin - label) / (scale * np.float32(0.04))
        side = tanh(distance)
        hessian = 12.5 * maximum(where(distance == 0.0, 1.0, side / distance), 3e-4)
        return where(scale > 0, (side + constants[1]) * (scale / 2), 0.0), where(scale > 0, hessian, 0.0)


@inline
def _next_expectile(previous: Vector, margin: Vector) -> Vector:
    return previous + (EPSILON + softplus(margin))


@task
def _stack_expectiles(job: LinkJob, block: int, worker: int) -> None:
    n_rows = job.n_rows
    previous = block_of(job.predictions, 0, n_rows, block)
    copy(block_of(job.margins, 0, n_rows, block), previous)
    for output in range(1, job.n_outputs):
        margins = block_of(job.margins, output * n_rows, n_rows, block)
        predictions = block_of(job.predictions, output * n_rows, n_rows, block)
        for row in range(0, len(margins), LANES):
            store_rows(predictions, row, _next_expectile(load_rows(previous, row), load_rows(margins, row)))
        previous = predictions


@task
def _expectile_gradients(job: RowsJob, block: int, worker: int) -> None:
    n_rows = job.n_rows
    labels, weights = block_of(job.labels, 0, n_rows, block), block_of(job.weights, 0, n_rows, block)
    count = len(labels)
    running = block_scratch(np.float32)
    gradient_sums, hessian_sums = block_scratch(np.float32), block_scratch(np.float32)
    # Each output's predictions are kept in the second half of its gradients, which is overwritten last.
    for output in range(job.n_outputs):
        margins = block_of(job.margins, output * n_rows, n_rows, block)
        for row in range(0, count, LANES):
            margin = load_rows(margins, row)
            store(running, row, _next_expectile(load_rows(running, row), margin) if output else margin)
        copy(running[:count], job.gradients[2 * (output * n_rows + block * BLOCK_ROWS) + count :])
    clear(gradient_sums)
    clear(hessian_sums)
    for output in range(job.n_outputs - 1, -1, -1):  # a margin moves its own prediction and all later ones
        margins = block_of(job.margins, output * n_rows, n_rows, block)
        level, per_unit = job.constants[2 * output], job.constants[2 * output + 1]
        first = 2 * (output * n_rows + block * BLOCK_ROWS)
        gradients = job.gradients[first : first + 2 * count]
        for row in range(0, count, LANES):
            residual = load_rows(gradients[count:], row) - load_rows(labels, row)
            asymmetry = where(residual >= 0.0, np.float32(1) - level, level)
            gradient = load_rows(gradient_sums, row) + asymmetry * residual
            hessian = load_rows(hessian_sums, row) + asymmetry
            store(gradient_sums, row, gradient)
            store(hessian_sums, row, hessian)
            slope = where(output == 0, 1.0, sigmoid(load_rows(margins, row))) * per_unit
            store_gradients(gradients, row, weights, slope * gradient * per_unit, slope * slope * hessian)


class _CumulativeLink(CompiledLink):
    """The first margin is a prediction, and each later one sets a positive gap."""

    work = _stack_expectiles

    def invert(self, base_score: F32) -> F32:
        gaps = np.maximum(np.diff(base_score.astype(np.float64)) - EPSILON, EPSILON)
        return np.concatenate([base_score[:1], gaps + np.log(-np.expm1(-gaps))]).astype(np.float32)


class Expectile(_OutputPerLevel):
    """Expectile regression.

    A small gap is the exponential of its margin, so its Hessian is its square. For small labels the gaps'
    loss is therefore measured in units of the labels' spread, and their steps are bounded.
    """

    name = "reg:expectileerror"
    default_metric = "expectile"
    link = _CumulativeLink()
    block_name = "expectile_loss_param"
    block_parameters = ("expectile_alpha",)

    def _gap_unit(self, targets: Targets) -> float:
        if len(self.levels) == 1:
            return 1.0
        labels, weights = single_label(targets, self.name).astype(np.float64), row_weights(targets)
        spread = math.sqrt(
            mean((labels - mean(labels, weights, targets.communicator)) ** 2, weights, targets.communicator)
        )
        lowest, highest = extremes(labels, targets.communicator)
        return spread if 0 < spread < _SMALL_SPREAD and lowest < highest else 1.0

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        if (spread := self._gap_unit(targets)) < EPSILON:
            raise XGBoostError(
                f"{self.name} keeps its levels at least {EPSILON:g} apart, but `label` has a spread of only "
                f"{spread:.3g}. Scale it up, or fit each `expectile_alpha` by itself."
            )

    def max_delta_step(self, targets: Targets) -> float:
        return 1.0 if self._gap_unit(targets) < 1 else 0.0

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        labels, weights = single_label(targets, self.name), row_weights(targets)
        average = functools.partial(mean, weights=weights, communicator=targets.communicator)
        centre = average(labels)
        residuals = centre - labels.astype(np.float64)
        scores = []
        for level in self.levels:
            asymmetries = np.where(residuals >= 0, 1 - level, level)
            scores.append(centre - average(asymmetries * residuals) / (average(asymmetries) or 1))
        return np.maximum.accumulate(scores).astype(np.float32)

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        per_unit = 1 / self._gap_unit(targets)
        constants = [(level, per_unit if output else 1.0) for output, level in enumerate(self.levels)]
        job = rows_job(margins, single_label(targets, self.name), row_weights(targets), constants, self.name)
        return gradient_step(_expectile_gradients, job, gradients)

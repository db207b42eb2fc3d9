"""The normal likelihood, with the mean and the log variance as two outputs.

The mean's Hessian is the reciprocal of the variance. For labels such as prices that is far below `lambda` and
`min_child_weight`, and no tree would split. So either the mean's loss is scaled up or, where one tree must
weigh both outputs' gains, those two defaults are scaled down.
"""

import math

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.objectives.base import GradientStep, Objective
from hornbeam.objectives.blocks import BLOCK_ROWS, LANES, block_of, load_rows
from hornbeam.objectives.labels import row_weights, single_label
from hornbeam.objectives.pointwise import RowsJob, gradient_step, rows_job, store_gradients
from hornbeam.objectives.sums import mean
from hornbeam.runtime.kernels import task
from hornbeam.runtime.maths import exp
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import maximum, minimum, where

_LARGE_LOG_VARIANCE = math.log(16.0)  # of the labels; up to it, nothing is rescaled
_CONSTANT_VARIANCE = 1e-12  # stands for that of labels which are all equal
# Rows that are fitted exactly would lower the log variance for ever. It stops this far below the labels',
# which is about float32's resolution, or where its reciprocal would come near overflowing.
_LOG_VARIANCE_RANGE, _LEAST_LOG_VARIANCE = 30.0, -80.0


@task
def _normal_gradients(job: RowsJob, block: int, worker: int) -> None:
    n_rows, floor, log_scale = job.n_rows, job.constants[0], job.constants[1]
    labels, weights = block_of(job.labels, 0, n_rows, block), block_of(job.weights, 0, n_rows, block)
    means, log_variances = (
        block_of(job.margins, 0, n_rows, block),
        block_of(job.margins, n_rows, n_rows, block),
    )
    of_mean = job.gradients[2 * block * BLOCK_ROWS :][: 2 * len(labels)]
    of_variance = job.gradients[2 * (n_rows + block * BLOCK_ROWS) :][: 2 * len(labels)]
    for row in range(0, len(labels), LANES):
        residual = load_rows(means, row) - load_rows(labels, row)
        log_variance = maximum(load_rows(log_variances, row), floor)
        precision = exp(log_scale - log_variance)
        store_gradients(of_mean, row, weights, residual * precision, precision)
        standardised = residual * exp(log_variance * -0.5)
        square = standardised * standardised
        gradient = (1.0 - square) * 0.5
        gradient = where(log_variance > floor, gradient, minimum(gradient, 0.0))
        # Between the observed curvature and the expected one, which bounds a step on both sides.
        store_gradients(of_variance, row, weights, gradient, (1.0 + 2.0 * square) / 6.0)


class Normal(Objective):
    name = "reg:normal"
    has_one_label = True
    output_names = ("mean", "log variance")
    default_metric = "normal-nloglik"

    def n_outputs(self, targets: Targets) -> int:
        return 2

    def check_labels(self, targets: Targets) -> None:
        single_label(targets, self.name)

    def _moments(self, targets: Targets) -> F32:
        """The mean of the labels, and the log of their variance."""
        labels, weights = single_label(targets, self.name).astype(np.float64), row_weights(targets)
        centre = float(np.float32(mean(labels, weights, targets.communicator)))
        variance = mean((labels - centre) ** 2, weights, targets.communicator)
        return np.array([centre, math.log(variance if variance > 0 else _CONSTANT_VARIANCE)], np.float32)

    def _excess_log_variance(self, targets: Targets) -> float:
        return max(float(self._moments(targets)[1]) - _LARGE_LOG_VARIANCE, 0.0)

    @property
    def _has_vector_leaves(self) -> bool:
        return self.params.multi_strategy == "multi_output_tree"

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        return self._moments(targets)

    def ideal_predictions(self, targets: Targets) -> F32:
        labels = single_label(targets, self.name)
        return np.stack([labels, np.full_like(labels, self._moments(targets)[1])])

    def hessian_unit(self, targets: Targets) -> float:
        is_scaled = self._has_vector_leaves and targets.labels is not None
        return float(np.float32(math.exp(-self._excess_log_variance(targets)))) if is_scaled else 1.0

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        floor = max(self._moments(targets)[1] - _LOG_VARIANCE_RANGE, _LEAST_LOG_VARIANCE)
        constants = floor, 0.0 if self._has_vector_leaves else self._excess_log_variance(targets)
        job = rows_job(margins, single_label(targets, self.name), row_weights(targets), constants, self.name)
        return gradient_step(_normal_gradients, job, gradients)

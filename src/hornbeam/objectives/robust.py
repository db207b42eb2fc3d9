"""Robust regression: absolute error, pseudo-Huber loss and squared log error."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.objectives.base import GradientStep
from hornbeam.objectives.labels import label_columns, require_labels, row_weights
from hornbeam.objectives.links import EPSILON
from hornbeam.objectives.pointwise import (
    PointwiseObjective,
    bind_means,
    gradient_step,
    read_label,
    rows_job,
    sum_task,
)
from hornbeam.objectives.sums import extremes, label_quantiles, mean
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.maths import log, log1p
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, maximum, minimum, sqrt, where

# Beyond these, the true Hessians are too small for Newton's method.
_WIDE_SPREAD = 2.0  # of the labels, in units of `huber_slope`
_LARGE_LABEL = 5.0  # for a typical 1 + label


@inline
def _smooth_sign(residual: Vector, scale: float) -> tuple[Vector, Vector]:
    """`residual * c` and `c`, where c = 1 / sqrt(1 + (residual / scale)**2), without overflow."""
    ratio = minimum(maximum(residual / scale, -1e9), 1e9)
    damping = 1.0 / sqrt(1.0 + ratio * ratio)
    return ratio * damping * scale, damping


@inline
def root_distance(margin: Vector, label: Vector, constants: F32) -> Vector:
    return sqrt(abs(margin - label))


_sum_root_distances = sum_task(root_distance, read_label)


def residual_scales(mean_roots: Sequence[float]) -> list[float]:
    return [max(root * root, 1e-30) if root > 0 else 0 for root in mean_roots]


class ResidualScaled(PointwiseObjective):
    """A loss whose kink is smoothed over the typical residual, which each round sets as constant 0."""

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        job = self.make_job(targets, margins)
        mean_roots = bind_means(_sum_root_distances, job, targets.communicator)
        step = gradient_step(self.work, job, gradients)
        scales = job.constants[:, 0]

        def compute(thread_pool: ThreadPool, round_index: int) -> None:
            scales[:] = residual_scales(mean_roots(thread_pool))
            step(thread_pool, round_index)

        return compute


class AbsoluteError(ResidualScaled):
    name = "reg:absoluteerror"
    default_metric = "mae"

    def constants(self, targets: Targets) -> Sequence[float]:
        return (0.0,)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        """One Newton step from the mean, in float64 because the gradients all but cancel."""
        average = functools.partial(mean, weights=row_weights(targets), communicator=targets.communicator)

        def stepped(column: F32) -> float:
            centre = average(column)
            residuals = centre - column.astype(np.float64)
            scale = max(average(np.sqrt(np.abs(residuals))) ** 2, 1e-30)
            damping = 1 / np.sqrt(1 + (residuals / scale) ** 2)
            return centre - average(residuals * damping) / (average(damping) or 1)

        return np.array([stepped(column) for column in label_columns(targets, self.name)], np.float32)

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        return _smooth_sign(margin - label, maximum(constants[0], np.float32(1e-30)))


@inline
def _huber_gradient(margin: Vector, label: Vector, constants: F32) -> Vector:
    return _smooth_sign(constants[1] - label, constants[0])[0]


_sum_huber_gradients = sum_task(_huber_gradient, read_label)


class PseudoHuber(PointwiseObjective):
    """Pseudo-Huber loss.

    Far from the label its Hessian all but vanishes, so Newton steps overshoot or find no split. For labels
    spread much wider than the slope, the Hessian is therefore that of the parabola which bounds the loss from
    above, and the loss is scaled to make it about one.
    """

    name = "reg:pseudohubererror"
    default_metric = "mphe"
    block_name = "pseudo_huber_param"
    block_parameters = ("huber_slope",)

    def constants(self, targets: Targets) -> Sequence[Any]:
        slope, weights = self.params.huber_slope, row_weights(targets)

        def spread(column: F32) -> float:
            centre = label_quantiles(column, weights, (0.5,), targets.communicator)[0]
            root = mean(np.sqrt(np.abs(column.astype(np.float64) - centre)), weights, targets.communicator)
            return min(root * root / slope, 1e30)

        return [(slope, spread(column)) for column in label_columns(targets, self.name)]

    def max_delta_step(self, targets: Targets) -> float:
        lowest, highest = extremes(label_columns(targets, self.name).ravel(), targets.communicator)
        return max(float(highest) - float(lowest), self.params.huber_slope)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        """The constant that minimises the loss, by bisection."""
        labels, slope = label_columns(targets, self.name), self.params.huber_slope
        if not targets.total_rows:
            return np.zeros(len(labels), np.float32)
        job = rows_job(labels, labels, row_weights(targets), (slope, 0), self.name)
        mean_gradients = bind_means(_sum_huber_gradients, job, targets.communicator)
        middle = job.constants[:, 1]
        low, high = extremes(labels, targets.communicator)
        for _ in range(64):
            middle[:] = low / 2 + high / 2
            if ((middle == low) | (middle == high)).all():
                break
            gradient = np.array(mean_gradients(thread_pool))
            low, high = np.where(gradient <= 0, middle, low), np.where(gradient >= 0, middle, high)
        return middle.copy()

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        slope, spread = constants[0], constants[1]
        if spread > _WIDE_SPREAD:
            # Narrower smoothing than this could not be told from none in float32.
            gradient, damping = _smooth_sign(
                margin - label, maximum(slope, slope * spread * np.float32(1e-6))
            )
            factor = minimum(spread, np.float32(1e6))
            return gradient * factor, damping * factor
        gradient, damping = _smooth_sign(margin - label, slope)
        return gradient, damping * damping * damping


class SquaredLogError(PointwiseObjective):
    """Half the squared difference of log(1 + x).

    Its Hessian falls with the square of the prediction, so for large labels the penalties would swamp it.
    There the loss is scaled by the square of a large label, and the Hessian becomes the gradient over the
    residual, so that a row's own step ends at its label.
    """

    name = "reg:squaredlogerror"
    default_metric = "rmsle"

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        labels = label_columns(targets, self.name)
        require_labels(labels, labels > -1, "greater than -1", self.name)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool | None = None) -> F32:
        weights = row_weights(targets)
        logs = np.log1p(label_columns(targets, self.name), dtype=np.float64).astype(np.float32)
        return np.array(
            [math.expm1(mean(column, weights, targets.communicator)) for column in logs], np.float32
        )

    def constants(self, targets: Targets) -> Sequence[Any]:
        """The label by which each output's loss is scaled, or zero if it is not scaled."""
        weights, labels = row_weights(targets), label_columns(targets, self.name)
        typical = 1 + self.estimate_base_score(targets)
        high = 1 + np.array(
            [label_quantiles(column, weights, (0.99,), targets.communicator)[0] for column in labels]
        )
        is_large = (typical > _LARGE_LABEL) | (high > 10 * _LARGE_LABEL)
        return np.where(is_large, np.maximum(typical, high), 0)[:, None].tolist()

    def max_delta_step(self, targets: Targets) -> float:
        return 1 + float(targets.communicator.max(label_columns(targets, self.name).max(initial=0)))

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        scale = constants[0]
        prediction = maximum(margin, EPSILON - 1.0)
        if scale == 0:
            error, level = log1p(prediction) - log1p(label), 1.0 + prediction
            return error / level, maximum((1.0 - error) / level / level, EPSILON)
        # The floor stops a prediction far below its label from freezing its leaf with a huge Hessian.
        level = maximum(1.0 + prediction, (1.0 + label) * 0.01)
        excess = level / (1.0 + label)
        error, factor = log(excess), minimum(scale / level, 1e9)
        secant = where(abs(error) < 1e-3, 1.0, error * excess / (excess - 1.0))
        return error * factor * scale, secant * factor * factor

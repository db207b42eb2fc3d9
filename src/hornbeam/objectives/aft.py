"""The accelerated failure time (AFT) model, as Barnwal, Cho and Hocking (2022) fit it by boosting.

The log of a survival time is the margin plus noise, and the time is only known to lie within an interval.
Everything is in float64, because the probability of an interval is a difference of two tails.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives.base import SMALLEST_HESSIAN, GradientStep, Objective
from hornbeam.objectives.labels import require_shape, row_weights
from hornbeam.objectives.links import Log
from hornbeam.objectives.pointwise import (
    RowsJob,
    gradient_step,
    gradient_task,
    read_interval,
    rows_job,
    sum_task,
)
from hornbeam.objectives.sums import extremes, mean
from hornbeam.params import Params
from hornbeam.runtime.kernels import Task, inline, kernel
from hornbeam.runtime.maths import exp, expm1, log, polynomial
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, convert, maximum, minimum, where

_LARGEST_DERIVATIVE = 15.0
_FARTHEST = 700.0  # in units of the noise; its exponential is finite
_USUAL_START = 0.5
# How far the log times may be from that start. Any farther, and the metric is flat for the first rounds, so
# early stopping would end there.
_REACH = {"normal": 10.0, "logistic": 10.0, "extreme": 6.0}
_WIDEST_EXTENT = 10.0

# A Chebyshev interpolant of (z + 4) times the normal's Mills ratio, as a polynomial in (z - 4) / (z + 4).
_scaled_mills_ratio = polynomial(
    [
        1.89321906330798,
        -1.52377091081973,
        0.97040955494954,
        -0.46754096304071,
        0.15139176010381,
        -0.01890044972490,
        -0.00872227214813,
        0.00408784393519,
        0.00033412185235,
        -0.00057920837251,
        -0.00000441064789,
        0.00008791751083,
        0.00000111230416,
        -0.00001453518085,
        -0.00000080541961,
        0.00000225485170,
        0.00000015032917,
        -0.00000022379027,
    ]
)


# What a distribution returns. The last two are derivatives of -log(density).
_DENSITY, _BELOW, _ABOVE, _SLOPE, _CURVATURE = range(5)


@kernel
def _normal(z: Vector) -> tuple[Vector, ...]:
    density = exp(-0.5 * z * z) * 0.3989422804014327
    inverse = 1.0 / (abs(z) + 4.0)
    tail = density * inverse * _scaled_mills_ratio(1.0 - 8.0 * inverse)
    return density, where(z < 0.0, tail, 1.0 - tail), where(z < 0.0, 1.0 - tail, tail), z, 0.0 * z + 1.0


@kernel
def _logistic(z: Vector) -> tuple[Vector, ...]:
    odds = exp(z)
    above = 1.0 / (1.0 + odds)
    below = odds * above
    return below * above, below, above, below - above, 2.0 * below * above


@kernel
def _extreme(z: Vector) -> tuple[Vector, ...]:
    hazard = exp(z)
    above = exp(-hazard)
    return hazard * above, -expm1(-hazard), above, hazard - 1.0, hazard


@inline
def _standardise(time: Vector, margin: Vector, scale: float) -> Vector:
    z = (log(maximum(convert(time, np.float64), 0.0)) - convert(margin, np.float64)) / scale
    return minimum(maximum(z, -_FARTHEST), _FARTHEST)


def _make_tasks(distribution: Callable[[Vector], tuple[Vector, ...]]) -> tuple[Task, Task]:
    """The tasks for the gradients and for the loss. Their one constant is the noise's scale."""

    @inline
    def ends(margin: Vector, interval: Any, scale: float) -> tuple[Any, Any, Vector, Vector]:
        """The distribution at both ends, whether the interval is above the margin, and its probability."""
        z = _standardise(interval[0], margin, scale)
        low, high = distribution(z), distribution(_standardise(interval[1], margin, scale))
        return low, high, z > 0.0, where(z > 0.0, low[_ABOVE] - high[_ABOVE], high[_BELOW] - low[_BELOW])

    @inline
    def gradients(margin: Vector, interval: Any, constants: F32) -> tuple[Vector, Vector]:
        scale = np.float64(constants[0])
        low, high, is_late, mass = ends(margin, interval, scale)
        gradient = (high[_DENSITY] - low[_DENSITY]) / mass
        hessian = gradient * gradient + (high[_DENSITY] * high[_SLOPE] - low[_DENSITY] * low[_SLOPE]) / mass
        # An interval without mass, being a point or far out, acts as its nearer end.
        is_point = mass < 1e-250
        gradient = where(is_point, -where(is_late, low[_SLOPE], high[_SLOPE]), gradient) / scale
        hessian = where(is_point, where(is_late, low[_CURVATURE], high[_CURVATURE]), hessian) / (
            scale * scale
        )
        return (
            convert(minimum(maximum(gradient, -_LARGEST_DERIVATIVE), _LARGEST_DERIVATIVE), np.float32),
            convert(minimum(maximum(hessian, SMALLEST_HESSIAN), _LARGEST_DERIVATIVE), np.float32),
        )

    @inline
    def loss(margin: Vector, interval: Any, constants: F32) -> Vector:
        scale = np.float64(constants[0])
        low, _, _, mass = ends(margin, interval, scale)
        time = convert(interval[0], np.float64)
        # A density is per unit of time, so for huge times its floor must fall too.
        density = maximum(low[_DENSITY] / (scale * time), minimum(1e-6 / time, 1e-12))
        return -log(where(interval[0] == interval[1], density, maximum(mass, 1e-12)))

    return gradient_task(gradients, read_interval), sum_task(loss, read_interval)


TASKS = {"normal": _make_tasks(_normal), "logistic": _make_tasks(_logistic), "extreme": _make_tasks(_extreme)}


def interval_job(targets: Targets, margins: F32, params: Params, needed_by: str) -> RowsJob:
    lower, upper = read_bounds(targets, needed_by)
    require_shape(margins, (1, targets.n_rows), "margins", needed_by)
    job = rows_job(margins, lower, row_weights(targets), (params.aft_loss_distribution_scale,), needed_by)
    job.upper_labels = upper
    return job


def read_bounds(targets: Targets, needed_by: str) -> tuple[F32, F32]:
    lower, upper = targets.label_lower_bound, targets.label_upper_bound
    if lower is None or upper is None:
        raise XGBoostError(f"{needed_by} needs `label_lower_bound` and `label_upper_bound` for every row.")
    require_shape(lower, (targets.n_rows,), "label_lower_bound", needed_by)
    require_shape(upper, (targets.n_rows,), "label_upper_bound", needed_by)
    valid = (lower <= upper) & (upper > 0) & (lower < math.inf)
    if not valid.all():
        row = int(valid.argmin())
        raise XGBoostError(
            f"{needed_by} needs label_lower_bound <= label_upper_bound, with the lower finite and the upper "
            f"positive, but row {row} has {lower[row]:g} and {upper[row]:g}."
        )
    return lower, upper


class AcceleratedFailureTime(Objective):
    name = "survival:aft"
    needs_more_than_labels = True
    default_metric = "aft-nloglik"
    link = Log()
    block_name = "aft_loss_param"
    block_parameters = ("aft_loss_distribution", "aft_loss_distribution_scale")

    def n_outputs(self, targets: Targets) -> int:
        return 1

    def check_labels(self, targets: Targets) -> None:
        read_bounds(targets, self.name)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        """XGBoost's constant of 0.5, or the geometric mean of the times if they are far from that."""
        logs, weights = self._log_times(targets)
        typical = mean(logs, weights, targets.communicator)
        is_far = abs(typical - math.log(_USUAL_START)) > _REACH[self.params.aft_loss_distribution]
        return np.array([math.exp(typical) if is_far else _USUAL_START], np.float32)

    def max_delta_step(self, targets: Targets) -> float:
        """About the range of the log times. In a tail without curvature, a Newton step would overshoot it."""
        logs, _ = self._log_times(targets)
        with_start = np.concatenate([logs, [math.log(_USUAL_START)]], dtype=np.float64)
        lowest, highest = extremes(with_start, targets.communicator)
        extent = min(float(highest - lowest), _WIDEST_EXTENT)
        return extent + 4 * self.params.aft_loss_distribution_scale

    def ideal_predictions(self, targets: Targets) -> F32:
        lower, upper = read_bounds(targets, self.name)
        return np.where(upper < math.inf, upper, lower)[None]

    def _log_times(self, targets: Targets) -> tuple[F32, F32 | None]:
        """A finite end of each interval that has one, and its weight."""
        times, weights = self.ideal_predictions(targets)[0], row_weights(targets)
        is_known = times > 0
        logs = np.log(times[is_known], dtype=np.float64).astype(np.float32)
        return logs, None if weights is None else weights[is_known]

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        work, _ = TASKS[self.params.aft_loss_distribution]
        return gradient_step(work, interval_job(targets, margins, self.params, self.name), gradients)

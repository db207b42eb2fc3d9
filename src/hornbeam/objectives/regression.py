"""Squared error, and the log-link losses for counts and positive amounts."""

from collections.abc import Sequence

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.objectives.base import step_under_heavy_weights
from hornbeam.objectives.blocks import LANES
from hornbeam.objectives.labels import label_columns, require_labels, tiny_label_unit
from hornbeam.objectives.links import EPSILON, Log
from hornbeam.objectives.pointwise import PointwiseObjective, PositiveWeighted
from hornbeam.params import Params, updated
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.maths import exp
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, splat


class SquaredError(PositiveWeighted):
    name = "reg:squarederror"
    default_metric = "rmse"

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        return margin - label, splat(np.float32(1), LANES)


class Gamma(PositiveWeighted):
    name = "reg:gamma"
    default_metric = "gamma-deviance"
    link = Log()

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        labels = label_columns(targets, self.name)
        require_labels(labels, labels > 0, "positive", self.name)

    def max_delta_step(self, targets: Targets) -> float:
        return step_under_heavy_weights(targets)

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        ratio = label * exp(-margin)
        return 1.0 - ratio, ratio


class _NonNegative(PointwiseObjective):
    link = Log()

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        labels = label_columns(targets, self.name)
        require_labels(labels, labels >= 0, "non-negative", self.name)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        means = super().estimate_base_score(targets, thread_pool)
        return np.where(means > 0, means, np.float32(EPSILON))  # zero has no finite margin


class Poisson(_NonNegative):
    name = "count:poisson"
    default_metric = "poisson-nloglik"
    block_name = "poisson_regression_param"
    block_parameters = ("max_delta_step",)

    def __init__(self, params: Params) -> None:
        self._step = 0.7 if params.max_delta_step is None else params.max_delta_step
        super().__init__(updated(params, {"max_delta_step": self._step}))

    def max_delta_step(self, targets: Targets) -> float:
        return self._step

    def hessian_unit(self, targets: Targets) -> float:
        return tiny_label_unit(targets)

    def constants(self, targets: Targets) -> Sequence[float]:
        return (self._step,)

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        rate = exp(margin)
        return rate - label, rate * exp(constants[0])


class Tweedie(_NonNegative):
    name = "reg:tweedie"
    block_name = "tweedie_regression_param"
    block_parameters = ("tweedie_variance_power",)

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.default_metric = f"tweedie-nloglik@{params.tweedie_variance_power:g}"

    def hessian_unit(self, targets: Targets) -> float:
        return float(np.float32(tiny_label_unit(targets) ** (2 - self.params.tweedie_variance_power)))

    def constants(self, targets: Targets) -> Sequence[float]:
        power = self.params.tweedie_variance_power
        return 1 - power, 2 - power

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        observed, expected = label * exp(margin * constants[0]), exp(margin * constants[1])
        return expected - observed, expected * constants[1] - observed * constants[0]

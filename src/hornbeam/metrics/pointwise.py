"""Metrics that are weighted means over rows and outputs."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.metrics.base import Evaluation, Metric
from hornbeam.objectives.labels import label_columns, row_weights, single_label
from hornbeam.objectives.links import EPSILON
from hornbeam.objectives.pointwise import bind_means, read_interval, read_label, rows_job, sum_task
from hornbeam.objectives.quantiles import Expectile, Quantile, read_levels
from hornbeam.objectives.robust import PseudoHuber
from hornbeam.objectives.sums import mean
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.kernels import Task, inline
from hornbeam.runtime.maths import exp, log, log1p
from hornbeam.runtime.spans import F32, F64
from hornbeam.runtime.vectors import Vector, convert, mask_to_bits, maximum, sqrt, where

SMALLEST_PROBABILITY = 1e-16
_LOG_TWO_PI = 1.8378770664093453


class PointwiseMetric(Metric):
    formula: ClassVar[Any]  # a static method that gives each row's loss; see `objectives.pointwise`
    constants: Sequence[Any] = ()  # one list for all outputs, or a list for each
    work: ClassVar[Task]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "formula" in vars(cls):
            cls.work = sum_task(cls.formula, read_label)

    def labels(self, targets: Targets, n_outputs: int) -> F32:
        labels = label_columns(targets, self.name)
        if len(labels) != n_outputs:
            raise XGBoostError(
                f"label and prediction size not match: {self.name} got {len(labels)} label columns for "
                f"{n_outputs} outputs. For several classes, use merror or mlogloss."
            )
        return labels

    def label_term(self, labels: F32, weights: F32 | None, communicator: Communicator) -> float:
        """The part of the mean that depends on the labels alone."""
        return 0.0

    def finish(self, mean_loss: float) -> float:
        return mean_loss

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        labels, weights = self.labels(targets, len(predictions)), row_weights(targets)
        job = rows_job(predictions, labels, weights, self.constants, self.name)
        means = bind_means(self.work, job, targets.communicator)
        offset, n_outputs = self.label_term(labels, weights, targets.communicator), len(predictions)
        return lambda thread_pool: self.finish(sum(means(thread_pool)) / n_outputs + offset)


@inline
def residual(prediction: Vector, label: Vector) -> Vector:
    """In float64, where its square cannot overflow."""
    return convert(prediction, np.float64) - convert(label, np.float64)


class RootMeanSquaredError(PointwiseMetric):
    family = "rmse"

    def finish(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss)

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        error = residual(prediction, label)
        return error * error


class RootMeanSquaredLogError(RootMeanSquaredError):
    family = "rmsle"

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        error = residual(log1p(maximum(EPSILON - 1.0, prediction)), log1p(label))
        return error * error


class MeanAbsoluteError(PointwiseMetric):
    family = "mae"

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        return abs(residual(prediction, label))


class MeanAbsolutePercentageError(PointwiseMetric):
    family = "mape"

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        return abs((prediction - label) / label)


class MeanPseudoHuberError(PointwiseMetric):
    family = "mphe"
    block_owner = PseudoHuber

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        self.constants = (self.params.huber_slope,)

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        error = residual(prediction, label)
        ratio = error / constants[0]
        return error * error / (sqrt(1.0 + ratio * ratio) + 1.0)  # no cancellation for small errors


@inline
def _normal_loss(centre: Vector, label_and_log_variance: Any, constants: F32) -> Vector:
    error, log_variance = residual(centre, label_and_log_variance[0]), label_and_log_variance[1]
    wide = convert(log_variance, np.float64)
    return 0.5 * (_LOG_TWO_PI + wide + where(error == 0.0, 0.0, error * error * exp(-wide)))


class NormalLoss(Metric):
    family = "normal-nloglik"
    work = sum_task(_normal_loss, read_interval)

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        if len(predictions) != 2:
            raise XGBoostError(
                f"{self.name} scores a mean and a log variance, as `reg:normal` predicts, but the model's "
                f"number of outputs is {len(predictions)}."
            )
        job = rows_job(predictions[:1], single_label(targets, self.name), row_weights(targets), (), self.name)
        job.upper_labels = predictions[1]  # the job's second column for each row
        means = bind_means(self.work, job, targets.communicator)
        return lambda thread_pool: means(thread_pool)[0]


class LogLoss(PointwiseMetric):
    family = "logloss"
    reads_probabilities = True

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        is_positive = label != 0.0
        main = log(maximum(SMALLEST_PROBABILITY, where(is_positive, prediction, 1.0 - prediction)))
        if mask_to_bits(is_positive & (label != 1.0)) == 0:  # hard labels need one logarithm
            return -main
        other = log(maximum(SMALLEST_PROBABILITY, 1.0 - prediction))
        return -(label * main + (1.0 - label) * other)


class ErrorRate(PointwiseMetric):
    family = "error"

    def configure(self, suffix: str) -> None:
        threshold = self.number_in(suffix, "threshold") if suffix else 0.5
        self.constants = (threshold,)
        if threshold == 0.5:
            self.name = self.family

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        return where(prediction > constants[0], 1.0 - label, label)


def _log_factorials(counts: F32) -> F64:
    distinct, positions = np.unique(counts, return_inverse=True)
    is_valid, logs = distinct > -1, np.full(len(distinct), math.inf)
    logs[is_valid] = list(map(math.lgamma, (distinct[is_valid] + np.float64(1)).tolist()))
    return logs[positions]


class PoissonLoss(PointwiseMetric):
    family = "poisson-nloglik"

    def label_term(self, labels: F32, weights: F32 | None, communicator: Communicator) -> float:
        means = [mean(_log_factorials(column), weights, communicator) for column in labels]
        return sum(means) / len(means)

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        rate = maximum(SMALLEST_PROBABILITY, convert(prediction, np.float64))
        return rate - convert(label, np.float64) * log(rate)


@inline
def _integrate_power(logarithm: Vector, power: float) -> Vector:
    """The integral of x**(power - 1), given log(x)."""
    return logarithm if power == 0 else exp(logarithm * power) / power


class TweedieLoss(PointwiseMetric):
    family = "tweedie-nloglik"

    def configure(self, suffix: str) -> None:
        power = self.number_in(suffix, "rho")
        if not 1 <= power <= 2:
            raise XGBoostError(f"eval_metric {self.name}: the variance power must be in [1, 2].")
        self.constants = (1 - power, 2 - power)

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        margin = log(prediction)
        observed = where(label == 0.0, 0.0, label * _integrate_power(margin, constants[0]))
        return _integrate_power(margin, constants[1]) - observed


class GammaDeviance(PointwiseMetric):
    family = "gamma-deviance"

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        ratio = (label + EPSILON) / (prediction + EPSILON)
        return 2.0 * (ratio - 1.0 - log(ratio))


class GammaLoss(PointwiseMetric):
    family = "gamma-nloglik"

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        floored = maximum(EPSILON, prediction)
        return label / floored + log(floored)


class _LossPerLevel(PointwiseMetric):
    """One label against an output for each level."""

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        levels = read_levels(self.params, f"{self.family}_alpha", f"The metric {self.name}")
        self.constants = [(level,) for level in levels]

    def labels(self, targets: Targets, n_outputs: int) -> F32:
        if n_outputs != len(self.constants):
            raise XGBoostError(
                f"`{self.family}_alpha` has {len(self.constants)} levels for {n_outputs} outputs."
            )
        return single_label(targets, self.name)[None]


class QuantileLoss(_LossPerLevel):
    family = "quantile"
    block_owner = Quantile

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        error, level = residual(prediction, label), np.float64(constants[0])
        return error * where(error >= 0.0, 1.0 - level, -level)


class ExpectileLoss(_LossPerLevel):
    family = "expectile"
    block_owner = Expectile

    @staticmethod
    @inline
    def formula(prediction: Vector, label: Vector, constants: F32) -> Vector:
        error, level = residual(prediction, label), np.float64(constants[0])
        return error * error * where(error >= 0.0, 1.0 - level, level)

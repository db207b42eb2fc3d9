"""The logistic and hinge losses, for labels between zero and one."""

from collections.abc import Callable

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.objectives.base import SMALLEST_HESSIAN
from hornbeam.objectives.labels import label_columns, require_labels, tiny_label_unit
from hornbeam.objectives.links import Link, Logit
from hornbeam.objectives.pointwise import PointwiseObjective, PositiveWeighted, round_mantissa
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.maths import sigmoid
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, maximum, where


class _UnitLabels(PointwiseObjective):
    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        labels = label_columns(targets, self.name)
        if not (labels.min(initial=0) >= 0 and labels.max(initial=0) <= 1):  # quicker than the masks
            require_labels(labels, (labels >= 0) & (labels <= 1), "in [0, 1]", self.name)


class Logistic(_UnitLabels, PositiveWeighted):
    name = "binary:logistic"
    default_metric = "logloss"
    link: Link = Logit()

    def hessian_unit(self, targets: Targets) -> float:
        return tiny_label_unit(targets)

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        probability = sigmoid(margin)
        hessian = maximum(probability * (1.0 - probability), SMALLEST_HESSIAN)
        return round_mantissa(probability - label), round_mantissa(hessian)


class LogisticRegression(Logistic):
    name = "reg:logistic"
    default_metric = "rmse"


class RawLogistic(Logistic):
    name = "binary:logitraw"
    link = Link()
    probability_link = Logistic.link


class Hinge(_UnitLabels):
    name = "binary:hinge"
    default_metric = "error"

    class _Step(Link):
        def apply(self, margins: F32, thread_pool: ThreadPool | None = None) -> F32:
            return (margins > 0).astype(np.float32)

        def bind(self, margins: F32) -> tuple[F32, Callable[[ThreadPool], object]]:
            predictions = np.empty_like(margins)
            return predictions, lambda thread_pool: np.greater(margins, 0, out=predictions)

    link = _Step()

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        return self.base_score_by_step(targets, thread_pool)

    @staticmethod
    @inline
    def formula(margin: Vector, label: Vector, constants: F32) -> tuple[Vector, Vector]:
        sign = 2.0 * label - 1.0
        is_inside = margin * sign < 1.0
        return where(is_inside, -sign, 0.0), where(is_inside, np.float32(1), np.float32(SMALLEST_HESSIAN))

"""Metrics of survival models."""

import math
from typing import Any

import numpy as np

from hornbeam.data.targets import Targets
from hornbeam.metrics.base import Evaluation, Metric
from hornbeam.objectives.aft import AcceleratedFailureTime, formulas, interval_job
from hornbeam.objectives.blocks import LANES, load_rows, store_rows
from hornbeam.objectives.cox import WHY_ALL_ROWS, RiskSets, risk_sets, sum_hazards
from hornbeam.objectives.labels import require_all_rows, single_label
from hornbeam.objectives.pointwise import Formula, bind_means, read_interval
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.maths import exp, log
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, convert, where


@task
def _cox_loss(job: RiskSets, index: int, worker: int) -> None:
    sum_hazards(job)
    at_risk, margins, labels = job.at_risk, job.margins, job.labels
    for tier in range(0, len(at_risk), LANES):
        store_rows(at_risk, tier, log(load_rows(at_risk, tier)))
    loss = 0.0
    for tier in range(len(at_risk)):
        loss += job.events[tier] * (at_risk[tier] + job.largest)
    for row in range(len(labels)):
        loss -= where(labels[row] > 0, np.float64(margins[row]), 0.0)
    job.loss = loss


class CoxLoss(Metric):
    family = "cox-nloglik"
    example_objective = "survival:cox"
    reads_margins = True

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        require_all_rows(targets, self.name, WHY_ALL_ROWS)
        job = risk_sets(single_label(targets, self.name), self.single_output(predictions))
        n_events = float(job.events.sum()) or math.nan

        def evaluate(thread_pool: ThreadPool) -> float:
            _cox_loss(job)
            return job.loss / n_events

        return evaluate


class FailureTimeLoss(Metric):
    family = "aft-nloglik"
    example_objective = AcceleratedFailureTime.name
    block_owner = AcceleratedFailureTime
    reads_margins = True

    def formula(self) -> Formula:
        return formulas(self.params.aft_loss_distribution)[1]

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        job = interval_job(targets, predictions, self.params, self.name)
        means = bind_means(self.formula(), job, targets.communicator, read_interval)
        return lambda thread_pool: means(thread_pool)[0]


@inline
def _is_inside(margin: Vector, interval: Any, constants: F32) -> Vector:
    time = exp(convert(margin, np.float64))
    is_inside = (convert(interval[0], np.float64) <= time) & (time <= convert(interval[1], np.float64))
    return where(is_inside, 1.0, 0.0)


class IntervalAccuracy(FailureTimeLoss):
    family = "interval-regression-accuracy"
    maximize = True

    def formula(self) -> Formula:
        return _is_inside

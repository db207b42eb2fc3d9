"""Metrics of survival models."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hornbeam.data.meta_info import Targets
from hornbeam.metrics.base import Evaluation, Metric
from hornbeam.objectives.aft import TASKS, AcceleratedFailureTime, interval_job, read_bounds
from hornbeam.objectives.blocks import LANES, load_rows, store_rows
from hornbeam.objectives.cox import WHY_ALL_ROWS, Cox, RiskSets, risk_sets, sum_hazards
from hornbeam.objectives.labels import require_all_rows, require_shape, row_weights, single_label
from hornbeam.objectives.pointwise import bind_means, read_interval, sum_task
from hornbeam.runtime.kernels import Task, inline, task
from hornbeam.runtime.maths import exp, log
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import Vector, convert, where


@task
def _cox_loss(job: RiskSets, index: int, worker: int) -> None:
    sum_hazards(job)
    at_risk, margins, labels = job.at_risk, job.margins, job.labels
    for period in range(0, len(at_risk), LANES):
        store_rows(at_risk, period, log(load_rows(at_risk, period)))
    loss = 0.0
    for period in range(len(at_risk)):
        loss += job.events[period] * (at_risk[period] + job.largest)
    for row in range(len(labels)):
        loss -= where(labels[row] > 0, np.float64(margins[row]), 0.0)
    job.loss = loss


class CoxLoss(Metric):
    family = "cox-nloglik"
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
    block_owner = AcceleratedFailureTime
    reads_margins = True

    @property
    def work(self) -> Task:
        return TASKS[self.params.aft_loss_distribution][1]

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        job = interval_job(targets, predictions, self.params, self.name)
        means = bind_means(self.work, job, targets.communicator)
        return lambda thread_pool: means(thread_pool)[0]


@inline
def _is_inside(margin: Vector, interval: Any, constants: F32) -> Vector:
    time = exp(convert(margin, np.float64))
    is_inside = (convert(interval[0], np.float64) <= time) & (time <= convert(interval[1], np.float64))
    return where(is_inside, 1.0, 0.0)


class IntervalAccuracy(FailureTimeLoss):
    family = "interval-regression-accuracy"
    maximize = True
    work = sum_task(_is_inside, read_interval)


class Concordance(Metric):
    """Under `survival:cox` it reads signed times, and under any other objective the bounds on each time."""

    family = "concordance"
    maximize = True
    reads_margins = True

    def prepare(self, targets: Targets, predictions: F32) -> Evaluation:
        margins = self.single_output(predictions)
        return lambda thread_pool: concordance(self.objective.name, targets, margins)


def concordance(objective: str, targets: Targets, predictions: ArrayLike) -> float:
    """Harrell's C (Harrell et al., 1982): the fraction of comparable pairs that the model puts in order.

    Two rows are comparable if one is known to have ended first; a row censored at the time of an event
    outlived it. A pair weighs the product of its weights, and equal predictions count half. Without any
    comparable pair the result is NaN. `predictions` may be margins, since only their order counts.
    """
    require_all_rows(targets, "concordance", WHY_ALL_ROWS)
    scores = np.asarray(predictions, np.float64).ravel()
    require_shape(scores, (targets.n_rows,), "predictions", "concordance")
    if objective == Cox.name:  # it predicts hazards, and a censored time is negative
        times = single_label(targets, objective)
        lower, upper, scores = np.abs(times), np.where(times > 0, times, np.inf), -scores
    else:
        lower, upper = read_bounds(targets, "concordance, unless the objective is survival:cox,")
    given = row_weights(targets)
    weights = np.ones(len(scores)) if given is None else given.astype(np.float64)

    by_end = np.argsort(upper, kind="stable")
    n_earlier = np.where(
        lower < upper, np.searchsorted(upper[by_end], lower, "right"), np.searchsorted(upper[by_end], lower)
    )
    comparable = float((weights * np.append([0], weights[by_end].cumsum())[n_earlier]).sum())
    if not comparable or np.isnan(scores).any():
        return math.nan
    ranks = np.unique(scores, return_inverse=True)[1]
    below = _weight_below(ranks[by_end], weights[by_end], n_earlier, ranks)
    return min(float((weights * below).sum()) / comparable, 1.0)


def _weight_below(ranks: I64, weights: F64, counts: I64, limits: I64) -> F64:
    """For each limit, the weight of lower ranks among the first `count`, plus half that of equal ones.

    This is a range query on a wavelet matrix (Claude and Navarro, 2012), run for all limits at once. Bit by
    bit, the items are partitioned stably, and each range narrows to the items that match its limit so far.
    """
    starts, stops, below = np.zeros_like(counts), counts, np.zeros(len(limits))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_zero, limit_is_one = ranks >> bit & 1 == 0, limits >> bit & 1 == 1
        n_zeros, zero_weight = np.append([0], is_zero.cumsum()), np.append([0], (weights * is_zero).cumsum())
        below += (zero_weight[stops] - zero_weight[starts]) * limit_is_one
        starts, stops = (
            np.where(limit_is_one, n_zeros[-1] + ends - n_zeros[ends], n_zeros[ends])
            for ends in (starts, stops)
        )
        order = np.concatenate([np.flatnonzero(is_zero), np.flatnonzero(~is_zero)])
        ranks, weights = ranks[order], weights[order]
    running = np.append([0], weights.cumsum())
    return below + (running[stops] - running[starts]) / 2

"""The proportional hazards model (Cox, 1972), with Breslow's (1974) approximation for tied times.

A label is a time, negated if the row was censored.
"""

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.objectives.base import GradientStep, Objective, step_under_heavy_weights
from hornbeam.objectives.blocks import LANES, load_rows, store_rows
from hornbeam.objectives.labels import require_all_rows, row_weights, single_label
from hornbeam.objectives.links import Log
from hornbeam.runtime.kernels import kernel, task
from hornbeam.runtime.maths import exp
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import maximum

WHY_ALL_ROWS = "each event is compared with every row that outlives it"


class RiskSets(Struct):
    """Rows in order of time. A period runs from one event time to just before the next."""

    margins: F32
    labels: F32
    order: I64
    period_starts: I64  # ends with the row count; the first period precedes all events
    events: F64  # in each period
    hazards: F64  # by time, relative to the largest
    at_risk: F64  # for each period, the summed hazards of its risk set: its rows and all later ones
    largest: float = 0.0
    loss: float = 0.0
    weights: F32 = EMPTY
    gradients: F32 = EMPTY


def risk_sets(labels: F32, margins: F32) -> RiskSets:
    order = np.argsort(np.abs(labels), kind="stable")
    event_times, events = np.unique(labels[labels > 0], return_counts=True)
    starts = np.searchsorted(np.abs(labels[order]), event_times)
    return RiskSets(
        margins=margins,
        labels=labels,
        order=order,
        period_starts=np.concatenate([[0], starts, [len(labels)]]),
        events=np.concatenate([[0.0], events]),
        hazards=np.empty(len(labels)),
        at_risk=np.empty(len(starts) + 1),
    )


@kernel
def sum_hazards(job: RiskSets) -> None:
    margins, order, hazards, starts = job.margins, job.order, job.hazards, job.period_starts
    largest = -np.inf
    for position in range(len(order)):
        hazards[position] = margins[order[position]]
        largest = maximum(hazards[position], largest)
    job.largest = largest
    for position in range(0, len(order), LANES):  # the floor keeps the square of a sum above zero
        store_rows(hazards, position, exp(maximum(load_rows(hazards, position) - largest, -300.0)))
    total = 0.0
    for period in range(len(job.at_risk) - 1, -1, -1):
        for position in range(starts[period], starts[period + 1]):
            total += hazards[position]
        job.at_risk[period] = total


@task
def _cox_gradients(job: RiskSets, index: int, worker: int) -> None:
    sum_hazards(job)
    order, hazards, starts = job.order, job.hazards, job.period_starts
    labels, weights, gradients = job.labels, job.weights, job.gradients
    first = second = 0.0
    for period in range(len(job.at_risk)):
        inverse = 1.0 / job.at_risk[period]
        first += job.events[period] * inverse
        second += job.events[period] * inverse * inverse
        for position in range(starts[period], starts[period + 1]):
            row, hazard = order[position], hazards[position]
            weight = np.float64(weights[row]) if len(weights) else 1.0
            gradients[2 * row] = (hazard * first - (labels[row] > 0)) * weight
            gradients[2 * row + 1] = maximum(hazard * (first - hazard * second), 0.0) * weight


class Cox(Objective):
    name = "survival:cox"
    default_metric = "cox-nloglik"
    link = Log()

    def n_outputs(self, targets: Targets) -> int:
        return 1

    def check_labels(self, targets: Targets) -> None:
        require_all_rows(targets, self.name, WHY_ALL_ROWS)
        single_label(targets, self.name)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        return self.base_score_by_step(targets, thread_pool)

    def ideal_predictions(self, targets: Targets) -> F32:
        """The shorter the time, the higher the hazard."""
        times = np.abs(single_label(targets, self.name))
        return (1 / (1 + times[None] / times.mean())).astype(np.float32)

    def max_delta_step(self, targets: Targets) -> float:
        return step_under_heavy_weights(targets)

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        job, weights = risk_sets(single_label(targets, self.name), margins), row_weights(targets)
        job.gradients, job.weights = gradients, EMPTY if weights is None else weights
        return lambda thread_pool, round_index: _cox_gradients(job)

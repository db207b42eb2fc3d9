"""The model to beat: one that knows no column, and predicts a constant added to any offsets.

The constant is fitted to the rows being scored, as for R² and for a GLM's null deviance.
"""

import math
from dataclasses import replace

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.estimators.scoring import metric_of_margins, ranking_metrics
from hornbeam.objectives import Objective
from hornbeam.objectives.links import EPSILON, Log, Logit
from hornbeam.objectives.sums import label_quantiles
from hornbeam.report.subjects import BoosterSubject
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F64
from hornbeam.runtime.threads import ThreadPool

_MOST_STEPS, _TOLERANCE = 200, 1e-7
_MOST_SHUFFLES, _ROWS_SHUFFLED = 20, 200_000
_FURTHEST_LOG_TIME = 10  # from the start of the search


def variance_power(objective: Objective) -> float | None:
    """The power in the Tweedie family of the Poisson, Tweedie and gamma objectives. Otherwise None."""
    if objective.task != "regression" or not isinstance(objective.link, Log):
        return None
    return {"count:poisson": 1, "reg:gamma": 2}.get(objective.name, objective.params.tweedie_variance_power)


def constant_probabilities(totals: F64, targets: Targets, weights: F64, are_exclusive: bool) -> F64:
    """Rows by outputs. `totals` is the weight of each output's positive rows, which the result matches."""
    shares = totals / weights.sum()
    if targets.base_margin is None:
        return np.broadcast_to(shares, (targets.n_rows, len(shares)))

    def scale(shares: F64) -> F64:
        inside = shares.clip(_TOLERANCE**2, 1 - _TOLERANCE**2)
        return np.log(inside if are_exclusive else inside / (1 - inside))

    margins = targets.base_margin.T.astype(np.float64)
    for _ in range(_MOST_STEPS):  # iterative scaling
        top = margins.max(axis=1, keepdims=True) if are_exclusive else np.logaddexp(0, margins)
        probabilities = np.exp(margins - top)
        if are_exclusive:
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        found = weights @ probabilities / weights.sum()
        if np.abs(found - shares).max() < _TOLERANCE:
            break
        margins += scale(shares) - scale(found)
    return probabilities


@np.errstate(all="ignore")
def constant_margins(objective: Objective, truth: F64, targets: Targets, weights: F64) -> F64:
    """Rows by outputs, for a regression or survival objective."""
    given = targets.base_margin
    offsets = np.zeros((targets.n_rows, 1)) if given is None else given.T.astype(np.float64)
    if isinstance(objective.probability_link, Logit):
        found = constant_probabilities(weights @ truth, targets, weights, False).clip(EPSILON, 1 - EPSILON)
        return np.log(found / (1 - found))
    if objective.task == "survival":
        return offsets + _typical_log_time(objective, targets, offsets)
    if power := variance_power(objective):
        observed, expected = truth * np.exp((1 - power) * offsets), np.exp((2 - power) * offsets)
        return offsets + np.log(np.maximum(weights @ observed / (weights @ expected), np.finfo("f4").tiny))
    residuals = truth - offsets[:, : truth.shape[1]] if objective.task == "regression" else truth
    if objective.default_metric == "rmse":
        return offsets + np.average(residuals, axis=0, weights=weights)
    columns = np.ascontiguousarray(residuals.T, np.float32)
    if objective.default_metric == "mae":  # whose own intercept is only a step towards the median
        return offsets + [label_quantiles(each, weights.astype(np.float32), (0.5,))[0] for each in columns]
    scores = objective.estimate_base_score(replace(targets, labels=columns), ThreadPool(1))
    return offsets + objective.to_margin(scores)


def _typical_log_time(objective: Objective, targets: Targets, offsets: F64) -> float:
    if not objective.needs_more_than_labels:  # under Cox's model a constant cancels
        return 0.0
    with needs("Evaluating a survival model"):
        from scipy.optimize import minimize_scalar

    def loss(constant: float) -> float:
        margins = (offsets + constant).astype(np.float32)
        return metric_of_margins(objective, objective.default_metric, targets, margins)[1]

    logs = np.log(objective.ideal_predictions(targets)[0]) - offsets[:, 0]
    if not len(logs := logs[np.isfinite(logs)]):
        return 0.0
    # The loss is clipped far from the times, so the search needs a start on its slope.
    starts = np.quantile(logs, np.linspace(0, 1, 5)).tolist() + [logs.max() + each for each in (1, 2, 4)]
    start = min(starts, key=loss)
    reach = min(np.ptp(logs) + 1, _FURTHEST_LOG_TIME)
    return min(start, minimize_scalar(loss, bounds=(start - reach, start + reach)).x, key=loss)


def shuffled_scores(subject: BoosterSubject, targets: Targets) -> dict[str, float]:
    """A ranker's metrics for rows in random order. Equal scores would keep the order of the file."""
    random, objective = np.random.default_rng(0), subject.snapshot.objective
    draws = [
        ranking_metrics(objective, subject.eval_metric, targets, random.random((targets.n_rows, 1), "f4"))
        for _ in range(min(math.ceil(_ROWS_SHUFFLED / targets.n_rows), _MOST_SHUFFLES))
    ]
    return {name: float(np.mean([each[name] for each in draws])) for name in draws[0]}

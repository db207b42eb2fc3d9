"""Stacking (Breiman, 1996): non-negative weights for several models, fitted to their held-out margins."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hornbeam.auto.examples import Examples
from hornbeam.auto.numerics import coarsen
from hornbeam.auto.objectives import BuiltIn, Classification, Regression
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F64, I64

_MOST_STEPS = 100
_DIFFERENCE = 2.0**-8  # small beside the weights, and large beside the rounding of float32 margins

# Given the weights and then the intercept's shift: a mean negative log-likelihood, and its gradient.
_Loss = Callable[[F64], tuple[float, F64]]


@dataclass(frozen=True, eq=False)
class Blend:
    weights: F64
    intercept: F64

    def margins(self, members: F64) -> F64:
        return (self.weights[:, None, None] * members).sum(axis=0) + self.intercept


def fit_blend(examples: Examples, rows: I64, members: F64, shrinkage: float, is_mean: bool = False) -> Blend:
    """Fit weights to `members`, which holds margins less the prior, as models by `rows` by outputs.

    The weights need not add up to 1, which corrects models that are over- or underconfident. They are shrunk
    towards a plain average: moving a weight, or their sum, by 1 costs `shrinkage` in log-likelihood. With
    `is_mean`, the blend is a weighted mean and makes no such correction.
    """
    with needs("Fitting an Auto estimator"):
        from scipy.optimize import minimize

    objective, shares = examples.objective, examples.weights[rows] / examples.weights[rows].sum()
    n_members, pull = len(members), shrinkage * (shares**2).sum()
    if isinstance(objective, BuiltIn):
        loss_at, unit = _by_differences(objective, examples, rows, members)
    else:
        loss_at, unit = _with_exact_gradient(objective, examples, rows, members)

    def cost(point: F64) -> tuple[float, F64]:
        weights, shift = point[:n_members], point[n_members:]
        total = (weights.sum() or 1.0) if is_mean else 1.0
        loss, gradient = loss_at(point / total)
        if is_mean:
            gradient = (gradient - gradient @ point / total) / total
        uneven, excess = weights - weights.mean(), weights.sum() - 1
        gradient += 2 * pull * np.append(uneven + excess, shift)
        return loss + pull * float(uneven @ uneven + excess**2 + shift @ shift), gradient

    start = np.append(np.full(n_members, 1 / n_members), np.zeros(objective.n_outputs))
    bounds = [(0, None)] * n_members + [(0, 0) if is_mean else (None, None)] * objective.n_outputs
    found = minimize(
        cost,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": _MOST_STEPS, "ftol": 1e-12},
    ).x
    weights = found[:n_members]
    if is_mean:
        weights = weights / weights.sum() if weights.any() else start[:n_members]
    return Blend(coarsen(weights), examples.prior + coarsen(found[n_members:] * unit))


def _with_exact_gradient(
    objective: Regression | Classification, examples: Examples, rows: I64, members: F64
) -> tuple[_Loss, float]:
    """The loss, and the unit of the shift."""
    targets, shares = examples.targets[rows], examples.weights[rows] / examples.weights[rows].sum()
    start, unit = examples.with_offsets(rows, examples.prior), 1.0
    if isinstance(objective, Regression):  # in units of the noise, a squared error is a log-likelihood too
        unit = objective.score(examples.mean_loss(rows, members.mean(axis=0) + examples.prior)) or 1.0

    def loss_at(point: F64) -> tuple[float, F64]:
        margins = np.tensordot(point[: len(members)], members, 1) + (start + point[len(members) :] * unit)
        slopes = (objective.predictions(margins) - targets) * (shares[:, None] / unit**2)
        loss = float(shares @ objective.losses(margins, targets)) / unit**2
        return loss, np.append(np.tensordot(members, slopes, 2), slopes.sum(axis=0) * unit)

    return loss_at, unit


def _by_differences(objective: BuiltIn, examples: Examples, rows: I64, members: F64) -> tuple[_Loss, float]:
    """The same from the objective's metric alone. Central differences also smooth the kinks of quantiles."""
    metric = objective.loss_of(examples.targets[rows], examples.weights[rows])
    start, least = examples.with_offsets(rows, examples.prior), examples.least_loss(rows)
    noise = min(metric(members.mean(axis=0) + start), metric(0 * members[0] + start)) - least
    noise = noise if noise > 0 else 1.0
    unit = noise if objective.is_additive else 1.0

    def value_at(point: F64) -> float:
        blend = Blend(point[: len(members)], start + point[len(members) :] * unit)
        return (metric(blend.margins(members)) - least) / noise

    def loss_at(point: F64) -> tuple[float, F64]:
        rises = [value_at(point + step) - value_at(point - step) for step in _DIFFERENCE * np.eye(len(point))]
        return value_at(point), np.array(rises) / (2 * _DIFFERENCE)

    return loss_at, unit

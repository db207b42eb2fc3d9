"""Stacking (Breiman, 1996): non-negative weights for several models, fitted to their held-out margins."""

from dataclasses import dataclass

import numpy as np

from hornbeam.auto.examples import Examples
from hornbeam.auto.numerics import coarsen
from hornbeam.auto.objectives import Regression
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F64, I64

_MOST_STEPS = 30


@dataclass(frozen=True, eq=False)
class Blend:
    weights: F64
    intercept: F64

    def margins(self, members: F64) -> F64:
        return (self.weights[:, None, None] * members).sum(axis=0) + self.intercept


def fit_blend(examples: Examples, rows: I64, members: F64, shrinkage: float) -> Blend:
    """Fit weights to `members`, which holds margins less the prior, as models by `rows` by outputs.

    The weights need not add up to 1, which corrects models that are over- or underconfident. They are shrunk
    towards a plain average: moving a weight, or their sum, by 1 costs `shrinkage` in log-likelihood.
    """
    with needs("Fitting an Auto estimator"):
        from scipy.optimize import minimize

    objective, targets, shares = examples.objective, examples.targets[rows], examples.weights[rows]
    n_members, shares = len(members), shares / shares.sum()
    pull, unit = shrinkage * (shares**2).sum(), 1.0
    if isinstance(objective, Regression):  # in units of the noise, a squared error is a log-likelihood too
        unit = objective.score(examples.mean_loss(rows, members.mean(axis=0) + examples.prior)) or 1.0

    def cost(point: F64) -> tuple[float, F64]:
        weights, shift = point[:n_members], point[n_members:]
        margins = np.tensordot(weights, members, 1) + (examples.prior + shift * unit)
        slopes = (objective.predictions(margins) - targets) * (shares[:, None] / unit**2)
        uneven, excess = weights - weights.mean(), weights.sum() - 1
        loss = float(shares @ objective.losses(margins, targets)) / unit**2
        gradient = np.append(np.tensordot(members, slopes, 2), slopes.sum(axis=0) * unit)
        gradient += 2 * pull * np.append(uneven + excess, shift)
        return loss + pull * float(uneven @ uneven + excess**2 + shift @ shift), gradient

    start = np.append(np.full(n_members, 1 / n_members), np.zeros(objective.n_outputs))
    bounds = [(0, None)] * n_members + [(None, None)] * objective.n_outputs
    found = minimize(
        cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": _MOST_STEPS}
    )
    return Blend(coarsen(found.x[:n_members]), examples.prior + coarsen(found.x[n_members:] * unit))

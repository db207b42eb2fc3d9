"""A correction for tables in which many classes have a single row.

Such a row must be trained on, so the held-out rows have none of them. Judged by those alone, a model is the
better the less probability it gives these classes, and its loss leaves out the hardest rows.
"""

from dataclasses import replace

import numpy as np

from hornbeam.auto.folds import Folds
from hornbeam.auto.merging import merge
from hornbeam.auto.numerics import coarsen
from hornbeam.auto.objectives import Classification
from hornbeam.auto.search import BlendedEnsemble
from hornbeam.data.table import select_rows

_FEWEST_CLASSES, _LEAST_SHARE = 3, 0.01  # to matter
_CERTAIN = 40.0  # log-odds


def allow_for_lone_classes(ensemble: BlendedEnsemble, folds: Folds) -> BlendedEnsemble:
    """Shift their intercepts until together they get their share of the probability, and count their loss.

    With its own class struck out, a lone row stands in for a held-out one: it shows how much probability a
    new row of a rare class leaves to the lone classes.
    """
    from scipy import optimize, special  # only fitting needs SciPy

    examples = folds.examples
    objective = examples.objective
    if not (
        isinstance(objective, Classification)
        and objective.n_outputs >= _FEWEST_CLASSES
        and folds.splits.is_random
    ):
        return ensemble
    is_lone = examples.targets.sum(axis=0) == 1
    rows, classes = np.nonzero(examples.targets.astype(bool) & is_lone)
    shares = examples.weights[rows] / examples.weights.sum()
    if len(rows) < _FEWEST_CLASSES or (share := shares.sum()) < _LEAST_SHARE:
        return ensemble

    margins = merge(ensemble, folds).margins(select_rows(examples.table, rows), folds.nthread)
    margins, held_margins = (
        examples.with_offsets(rows, margins),
        examples.with_offsets(ensemble.rows, ensemble.margins),
    )
    margins[np.arange(len(rows)), classes] = -np.inf
    margins, held_weights = np.vstack([margins, held_margins]), examples.weights[ensemble.rows]
    weights = np.append(shares, (1 - share) * held_weights / held_weights.sum())
    odds = special.logsumexp(margins[:, is_lone], axis=1) - special.logsumexp(margins[:, ~is_lone], axis=1)
    reach = np.abs(odds).max() + _CERTAIN
    shift = coarsen(optimize.brentq(lambda by: weights @ special.expit(odds + by) - share, -reach, reach))

    shifts = shift * is_lone
    held_loss = examples.mean_loss(ensemble.rows, ensemble.margins + shifts)
    # Nothing shows whether the model can tell one lone class from another, so it gets no credit for that.
    lone_losses = -special.log_expit(odds[: len(rows)] + shift) - np.log(shares / share)
    return replace(
        ensemble,
        blend=replace(ensemble.blend, intercept=ensemble.blend.intercept + shifts),
        margins=ensemble.margins + shifts,
        loss=float((1 - share) * held_loss + shares @ lone_losses),
    )

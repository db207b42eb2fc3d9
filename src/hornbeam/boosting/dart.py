"""Dropout, or DART (Rashmi and Gilad-Bachrach, 2015).

A round takes its gradients with some trees left out. They are then scaled down to make room for the new.

Margins are scored afresh from the trees that are kept. Subtracting the dropped ones instead would leave
rounding errors that depend on the history, and a resumed run would differ from an uninterrupted one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.model.forest import Forest
from hornbeam.params import Params
from hornbeam.runtime.hashing import make_key

_PURPOSE = 0xD407  # sets these draws apart from those for rows and columns


@dataclass(frozen=True, eq=False)
class Drop:
    """The trees that one round leaves out, and the weights that result."""

    forest: Forest
    is_dropped: NDArray[np.bool_]
    factor: float  # on the dropped trees' weights, after the round
    new_weight: float  # of the round's own trees

    def kept(self) -> Forest:
        """The other trees, as one round."""
        forest, kept = self.forest, np.flatnonzero(~self.is_dropped)
        trees = [forest.trees[tree] for tree in kept.tolist()]
        return Forest.of(trees, forest.outputs[kept], [0, len(kept)], forest.weights[kept])

    def rescaled(self) -> Forest:
        """All trees, with their weights after the round."""
        weights = self.forest.weights
        return self.forest.reweighted(np.where(self.is_dropped, weights * np.float32(self.factor), weights))


def draw_drop(params: Params, forest: Forest) -> Drop | None:
    """The trees to leave out of the round that follows `forest`, if any."""
    if not (params.rate_drop or params.one_drop) or not forest.n_trees:
        return None
    # Unlike NumPy's distributions, a generator's raw bits are the same in every version.
    bits = np.random.PCG64(make_key(params.seed, _PURPOSE, forest.n_rounds)).random_raw(forest.n_trees + 2)
    draws = (bits >> np.uint64(11)) * 2.0**-53
    if draws[0] < params.skip_drop:
        return None
    shares = np.ones(forest.n_trees) if params.sample_type == "uniform" else forest.weights.astype(np.float64)
    totals = np.cumsum(shares)
    is_dropped = draws[2:] * totals[-1] < params.rate_drop * forest.n_trees * shares
    if params.one_drop and not is_dropped.any():
        is_dropped[np.searchsorted(totals, draws[1] * totals[-1])] = True
    count = int(is_dropped.sum())
    if not count:
        return None
    weight = 1 if params.normalize_type == "forest" else count
    total = weight + params.learning_rate
    return Drop(forest, is_dropped, weight / total, float(np.float32(1 / total)))

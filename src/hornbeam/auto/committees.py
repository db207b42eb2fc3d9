"""One recipe's models, one for each fold. They grow in step, and stop by their joint held-out loss."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.auto.folds import Folds
from hornbeam.auto.goals import Regression
from hornbeam.auto.recipes import Recipe
from hornbeam.booster import Booster
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.pacing import clock
from hornbeam.runtime.spans import F64

_PATIENCE, _LEAST_PATIENCE = 1.5, 10  # in rounds times the learning rate, and in rounds
_LEAST_PROGRESS = 1e-4


@dataclass(frozen=True, eq=False)
class Committee:
    recipe: Recipe
    params: dict[str, Any]
    from_linear: bool
    forests: list[Forest]  # up to the best round
    margins: F64  # at that round and less the prior, for each fold's held-out rows in turn
    curve: list[float]
    effort: float  # about 1 for each full tree of depth 6, also those after the best round
    seconds: float

    @property
    def n_folds(self) -> int:
        return len(self.forests)

    @property
    def effort_each(self) -> float:
        return self.effort / (self.n_folds * len(self.curve))

    @property
    def n_rounds(self) -> int:
        return self.forests[0].n_rounds


def grow_committee(
    folds: Folds,
    n_folds: int,
    recipe: Recipe,
    rate: float,
    seed: int,
    goes_on: Callable[[float, float], bool],
) -> Committee:
    """`goes_on` is told the effort so far and the best score after each round."""
    started, effort = clock(), 0.0
    goal, from_linear = folds.examples.goal, recipe.from_linear and folds.linear_model is not None
    params = recipe.params(folds) | {"learning_rate": rate}
    members = []
    for fold in range(n_folds):
        training, held = folds.matrices(fold, from_linear)
        own = params | goal.params | {"seed": seed + fold, "nthread": folds.nthread}
        members.append((Booster(own, [training, held]), training, held))
    for booster, *_ in members[1:]:
        booster._session.share_threads(members[0][0]._session, booster._params)
    shares = np.array([folds.examples.weights[rows].sum() for rows in folds.held[:n_folds]])
    shares, is_root = (shares / shares.sum()).tolist(), isinstance(goal, Regression)

    curve: list[float] = []
    best, patience = 0, max(_PATIENCE / rate, _LEAST_PATIENCE)
    try:
        for index in itertools.count():
            total = 0.0
            for (booster, training, held), share in zip(members, shares, strict=True):
                booster.update(training, index)
                effort += _effort_of(booster._model.forest.latest_tree, recipe.max_depth)
                ((_, _, score),) = booster._scores([(held, "held")])
                total += share * (score * score if is_root else score)
            curve.append(total**0.5 if is_root else total)
            if index == 0 or curve[index] < curve[best] * (1 - _LEAST_PROGRESS):
                best = index
                margins = [each._session.margins(each._snapshot, held).T.copy() for each, _, held in members]
            if not goes_on(effort, curve[best]) or index - best >= patience + best / 10:
                break
    finally:
        for booster, *_ in members:
            booster.reset()
    forests = [booster._model.forest.sliced(0, best + 1) for booster, *_ in members]
    held_out = np.vstack(margins) - folds.examples.prior
    return Committee(recipe, params, from_linear, forests, held_out, curve, effort, clock() - started)


def _effort_of(tree: Tree, depth: int) -> float:
    """Each level passes over the rows, and each node is searched."""
    return 0.2 + 0.06 * depth + len(tree.nodes) / 250

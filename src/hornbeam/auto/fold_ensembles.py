"""One recipe's models, one for each fold. They grow in step, and stop by their joint held-out loss."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.matrix import DMatrix
from hornbeam.api.progress import clock
from hornbeam.auto.folds import Folds
from hornbeam.auto.goals import Regression
from hornbeam.auto.recipes import Recipe
from hornbeam.model.forest import Forest
from hornbeam.runtime.spans import F32, F64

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


class Round(NamedTuple):
    """What one round did for one fold's model."""

    n_nodes: int
    score: float
    margins: F32  # outputs by held-out rows


class Member:
    """One fold's model."""

    def __init__(self, params: dict[str, Any], matrices: list[DMatrix]) -> None:
        self.booster, (self._training, self._held) = Booster(params, matrices), matrices

    def advance(self, n_rounds: int, has_time: Callable[[], bool]) -> list[Round]:
        """At least one round."""
        booster, rounds = self.booster, list[Round]()
        while not rounds or (len(rounds) < n_rounds and has_time()):
            booster._add_round(self._training, None)
            ((_, _, score),) = booster._scores([(self._held, "held")])
            margins = booster._session.margins(booster._snapshot, self._held).copy()
            rounds.append(Round(len(booster._model.forest.latest_tree.nodes), score, margins))
        return rounds


class Growth:
    """A committee in the making. Its members may run ahead, since only the rounds that it accepts count."""

    def __init__(
        self, folds: Folds, n_folds: int, recipe: Recipe, rate: float, seed: int, most_effort: float
    ) -> None:
        started, self._examples = clock(), folds.examples
        self.recipe, self.most_effort = recipe, most_effort
        self._from_linear = recipe.from_linear and folds.linear_model is not None
        self._params = recipe.params(folds) | {"learning_rate": rate}
        common = self._params | folds.examples.goal.params
        self.members = [
            Member(common | {"seed": seed + fold}, folds.matrices(fold, self._from_linear))
            for fold in range(n_folds)
        ]
        shares = np.array([folds.examples.weights[rows].sum() for rows in folds.held[:n_folds]])
        self._shares = (shares / shares.sum()).tolist()
        self._patience = max(_PATIENCE / rate, _LEAST_PATIENCE)
        self._curve: list[float] = []
        self._best: tuple[int, Sequence[Round]] = 0, ()  # one value, so that Ctrl-C cannot part the two
        self.effort, self.seconds = 0.0, clock() - started

    @property
    def has_begun(self) -> bool:
        return bool(self._best[1])

    @property
    def best_score(self) -> float:
        return self._curve[self._best[0]]

    @property
    def rounds_wanted(self) -> int:
        """About as many as it will take even if none improves on the best. 0 once it is over."""
        best, index = self._best[0], len(self._curve) - 1
        wanted = self._patience + best / 10 - (index - best)
        if self._curve:
            wanted = min(wanted, (self.most_effort - self.effort) * len(self._curve) / self.effort)
        return max(math.ceil(wanted), 0)

    def accept(self, by_member: list[list[Round]]) -> None:
        is_root = isinstance(self._examples.goal, Regression)
        for rounds in zip(*by_member, strict=False):  # a time limit leaves them uneven
            total = 0.0
            for (n_nodes, score, _), share in zip(rounds, self._shares, strict=True):
                # Each level passes over the rows, and each node is searched.
                self.effort += 0.2 + 0.06 * self.recipe.max_depth + n_nodes / 250
                total += share * (score * score if is_root else score)
            self._curve.append(total**0.5 if is_root else total)
            if not self.has_begun or self._curve[-1] < self.best_score * (1 - _LEAST_PROGRESS):
                self._best = len(self._curve) - 1, rounds
            if not self.rounds_wanted:
                break

    def committee(self) -> Committee:
        best, rounds = self._best
        forests = [each.booster._model.forest.sliced(0, best + 1) for each in self.members]
        margins = np.vstack([each.margins.T.copy() for each in rounds]) - self._examples.prior
        return Committee(
            self.recipe,
            self._params,
            self._from_linear,
            forests,
            margins,
            self._curve,
            self.effort,
            self.seconds,
        )

"""Fold ensembles: a recipe's models, one for each fold, grown in step and stopped by their joint loss.

A round on a small table has little that threads could share, so there each model gets a thread of its own.
That never changes the models.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.matrix import DMatrix
from hornbeam.api.progress import clock
from hornbeam.auto.folds import Folds
from hornbeam.auto.generated import Generated
from hornbeam.auto.objectives import Regression
from hornbeam.auto.recipes import Recipe
from hornbeam.model.forest import Forest
from hornbeam.runtime.spans import F32, F64
from hornbeam.runtime.threads import parallel_map, thread_count

_PATIENCE, _LEAST_PATIENCE = 1.5, 10  # in rounds times the learning rate, and in rounds
_LEAST_PROGRESS = 1e-4
_FURTHER, _SLOW_ENOUGH = 1.25, 0.07  # for a refit: how far it outruns folds that were cut short, and its rate
# Rows by features by outputs. With fewer, a round is mostly Python, and threads would queue for its lock.
_CELLS_SIDE_BY_SIDE = range(2**14, 2**20)


@dataclass(frozen=True, eq=False)
class FoldEnsemble:
    recipe: Recipe
    params: dict[str, Any]
    from_linear: bool
    generated: list[Generated | None]  # each fold's own features, which follow those that all share
    forests: list[Forest]  # up to the best round
    margins: F64  # at that round and less the prior, for each fold's held-out rows in turn
    curve: list[float]
    work: float  # about 1 for each full tree of depth 6, also those after the best round
    seconds: float

    @property
    def n_folds(self) -> int:
        return len(self.forests)

    @property
    def work_each(self) -> float:
        return self.work / (self.n_folds * len(self.curve))

    @property
    def n_rounds(self) -> int:
        return self.forests[0].n_rounds

    @property
    def was_improving(self) -> bool:
        """Whether it ran out of work before its loss stopped falling."""
        return self.n_rounds > 0.9 * len(self.curve)


class Round(NamedTuple):
    """What one round did for one fold's model."""

    n_nodes: int
    score: float
    margins: F32  # outputs by held-out rows


class FoldModel:
    """One fold's model."""

    def __init__(self, params: dict[str, Any], matrices: list[DMatrix]) -> None:
        self.learner, (self._training, self._held) = Booster(params, matrices).learner, matrices

    def advance(self, n_rounds: int, has_time: Callable[[], bool]) -> list[Round]:
        """Add `n_rounds`, or as many as there is time for, but at least one."""
        learner, rounds = self.learner, list[Round]()
        while not rounds or (len(rounds) < n_rounds and has_time()):
            learner.boost(self._training)
            ((_, _, score),) = learner.evaluate([(self._held, "held")])
            rounds.append(
                Round(len(learner.model.forest.latest_tree.nodes), score, learner.margins(self._held))
            )
        return rounds


class GrowingEnsemble:
    """A fold ensemble during training. Its models may run ahead: only the rounds that it accepts count."""

    def __init__(
        self,
        folds: Folds,
        generated: list[Generated | None],
        recipe: Recipe,
        rate: float,
        seed: int,
        most_work: float,
    ) -> None:
        """It has a model for each item of `generated`."""
        started, self._examples, self._generated, n_folds = clock(), folds.examples, generated, len(generated)
        self.recipe, self.most_work = recipe, most_work
        self._from_linear = recipe.from_linear and folds.linear_model(0) is not None
        self._params = recipe.params(folds, len(generated[0] or ())) | {"learning_rate": rate}
        common = self._params | folds.params
        self.models = [
            FoldModel(
                common | {"seed": seed + fold},
                folds.matrices(fold, self._from_linear, own, int(common["max_bin"])),
            )
            for fold, own in enumerate(generated)
        ]
        shares = np.array([folds.examples.weights[rows].sum() for rows in folds.held[:n_folds]])
        self._shares = (shares / shares.sum()).tolist()
        self._held = np.concatenate(folds.held[:n_folds])
        self._least_score = folds.examples.least_loss(self._held)
        self._patience = max(_PATIENCE / rate, _LEAST_PATIENCE)
        self._curve: list[float] = []
        self._best: tuple[int, Sequence[Round]] = 0, ()  # one value, so that Ctrl-C cannot separate them
        self.work, self.seconds = 0.0, clock() - started

    @property
    def has_begun(self) -> bool:
        return bool(self._best[1])

    @property
    def best_score(self) -> float:
        return self._curve[self._best[0]]

    @property
    def rounds_wanted(self) -> int:
        """The rounds that it would still take if none improved on the best. 0 once it has stopped."""
        best, index = self._best[0], len(self._curve) - 1
        wanted = self._patience + best / 10 - (index - best)
        if self._curve:
            wanted = min(wanted, (self.most_work - self.work) * len(self._curve) / self.work)
        return max(math.ceil(wanted), 0)

    def accept(self, by_model: list[list[Round]]) -> None:
        is_rmse = isinstance(self._examples.objective, Regression)
        for rounds in zip(*by_model, strict=False):  # a time limit leaves them uneven
            total = 0.0
            for (n_nodes, score, _), share in zip(rounds, self._shares, strict=True):
                # Each level passes over the rows, and each node is searched.
                self.work += 0.2 + 0.06 * self.recipe.max_depth + n_nodes / 250
                total += share * (score * score if is_rmse else score)
            self._curve.append(total**0.5 if is_rmse else total)
            least = self._least_score
            if not self.has_begun or self._curve[-1] - least < (self.best_score - least) * (
                1 - _LEAST_PROGRESS
            ):
                self._best = len(self._curve) - 1, rounds
            if not self.rounds_wanted:
                break

    def finish(self) -> FoldEnsemble:
        """The models as of the best round so far."""
        best, rounds = self._best
        forests = [each.learner.model.forest.sliced(0, best + 1) for each in self.models]
        start = self._examples.with_offsets(self._held, self._examples.prior)
        margins = np.vstack([each.margins.T.copy() for each in rounds]) - start
        return FoldEnsemble(
            self.recipe,
            self._params,
            self._from_linear,
            self._generated,
            forests,
            margins,
            self._curve,
            self.work,
            self.seconds,
        )


def refit(
    ensembles: list[FoldEnsemble], whole: Folds, stretch: float, seed: int, has_time: Callable[[], bool]
) -> list[FoldEnsemble | None]:
    """For each, one model like its first on the only fold of `whole`, or None if the time ran out.

    One model costs little beside the folds', so it may take `stretch` times their rounds, at a lower rate.
    """
    whole.prepare(1)
    width = min(models_at_once(whole), len(ensembles))
    common = whole.params | {"nthread": thread_count(whole.nthread) // width}

    def train(job: tuple[int, FoldEnsemble, DMatrix]) -> FoldEnsemble | None:
        number, ensemble, matrix = job
        rate, further = (
            ensemble.params["learning_rate"],
            min(_FURTHER if ensemble.was_improving else 1, stretch),
        )
        slower = max(round(rate * further / stretch, 3), min(rate, _SLOW_ENOUGH))
        params, n_rounds = (
            ensemble.params | {"learning_rate": slower},
            round(ensemble.n_rounds * further * rate / slower),
        )
        forest = boosted(params | common | {"seed": seed + number}, matrix, n_rounds, has_time)
        found = replace(ensemble, params=params, generated=ensemble.generated[:1], forests=[forest])
        return found if forest.n_rounds == n_rounds else None

    jobs = (
        (number, each, whole.matrices(0, each.from_linear, each.generated[0], each.params["max_bin"])[0])
        for number, each in enumerate(ensembles)
    )
    return list(map(train, jobs)) if width == 1 else parallel_map(train, jobs, width)


def boosted(
    params: dict[str, Any], matrix: DMatrix, n_rounds: int, has_time: Callable[[], bool] = lambda: True
) -> Forest:
    learner = Booster(params, [matrix]).learner
    try:
        while learner.model.n_rounds < n_rounds and has_time():
            learner.boost(matrix)
        return learner.model.forest
    finally:
        learner.reset()


def models_at_once(folds: Folds) -> int:
    n_cells = len(folds.examples) * len(folds.features) * folds.examples.objective.n_outputs
    return thread_count(folds.nthread) if n_cells in _CELLS_SIDE_BY_SIDE else 1


def grow(
    ensembles: list[GrowingEnsemble], folds: Folds, has_time: Callable[[], bool], show: Callable[[], None]
) -> None:
    """Train until each has stopped or the time is up, but for one round at least."""
    learners = [model.learner for ensemble in ensembles for model in ensemble.models]
    width = min(models_at_once(folds), len(learners))
    for learner in learners:
        learner.set_params({"nthread": thread_count(folds.nthread) // width})
        if width == 1:
            learner.share_threads(learners[0])
    try:
        while ensembles:
            _advance(ensembles, width, has_time)
            show()
            ensembles = [each for each in ensembles if each.rounds_wanted and has_time()]
    finally:
        for learner in learners:
            learner.reset()


def _advance(ensembles: list[GrowingEnsemble], width: int, has_time: Callable[[], bool]) -> None:
    """Train `width` models at a time, and share the seconds that it took among the ensembles by work."""
    started, before = clock(), [each.work for each in ensembles]
    if width == 1:
        for ensemble in ensembles:
            ensemble.accept([model.advance(1, has_time) for model in ensemble.models])
    else:
        jobs = [(model, each.rounds_wanted) for each in ensembles for model in each.models]
        found = iter(parallel_map(lambda job: job[0].advance(job[1], has_time), jobs, width))
        for ensemble in ensembles:
            ensemble.accept([next(found) for _ in ensemble.models])
    spent = [ensemble.work - work for ensemble, work in zip(ensembles, before, strict=True)]
    seconds_each = (clock() - started) / sum(spent)
    for ensemble, work in zip(ensembles, spent, strict=True):
        ensemble.seconds += work * seconds_each

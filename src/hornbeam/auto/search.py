"""Choosing recipes, rates and rounds.

Each recipe gets a quick trial. Those that earn a place in the blend are then grown on every fold, each as
slowly as its share of the effort allows. Effort is counted in rounds and nodes, so the clock plays no part
unless a time limit is too short for it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hornbeam.api.progress import Deadline, ProgressLine
from hornbeam.auto.blending import Blend, fit_blend
from hornbeam.auto.examples import Examples
from hornbeam.auto.fold_ensembles import FoldEnsemble, GrowingEnsemble, grow, models_at_once, refit
from hornbeam.auto.folds import Folds
from hornbeam.auto.recipes import RECIPES, Recipe
from hornbeam.auto.splits import USUAL_FOLDS
from hornbeam.runtime.spans import F64, I64

# In the units of `FoldEnsemble.effort`.
_TRIAL_EFFORT, _FINAL_EFFORT, _EFFORT_WITH_CATEGORIES, _EFFORT_WITH_MANY_ROWS = 90, 1200, 1700, 750
_MANY_ROWS = 30_000
_TRIAL_RATE = 0.2
_TRIAL_ROWS = 250  # held out, below which a trial takes further folds
_TRIAL_SHRINKAGE, _FINAL_SHRINKAGE = 20.0, 5.0  # see `fit_blend`; a recipe that is dropped never returns
_LEAST_SHARE = 0.1  # of the trials' blend, for a recipe to be grown
_RATE_RANGE = (0.05, 0.3)
_SLOWER_GOES_FURTHER = 1.3  # at a lower rate, the best round comes later than in proportion
_UNFINISHED = 1.9  # the same for a trial that ran out of effort first
_OVERRUN = 1.4  # of the effort planned
_MOST_ROUNDS = 1500  # planned, for all folds together


@dataclass(frozen=True, eq=False)
class BlendedEnsemble:
    members: list[FoldEnsemble]
    blend: Blend
    rows: I64  # those held out, fold after fold
    margins: F64  # the blend's, for those rows
    loss: float


class Search:
    """`reserve` is the share of a time limit that is left for the work after the search."""

    def __init__(
        self, folds: Folds, seed: int, deadline: Deadline, reserve: float, progress: ProgressLine
    ) -> None:
        self._folds, self._seed, self._progress = folds, seed, progress
        self._deadline, self._reserve = deadline, reserve
        self._further_folds = max(len(folds.held) / USUAL_FOLDS, 1)  # a `cv` of many folds takes longer
        self._final_effort = _final_effort(folds.examples) * self._further_folds
        self._effort_passed = 0.0  # spent, or saved by stopping early
        self._trials: list[FoldEnsemble] = []
        self._trying: list[GrowingEnsemble] = []

    @property
    def _seconds_left(self) -> float:
        return self._deadline.time_limit * (1 - self._reserve) - self._deadline.elapsed

    def run(self) -> BlendedEnsemble:
        try:
            return self._improve_on(self._try_recipes())
        finally:
            self._progress.close()

    def so_far(self) -> BlendedEnsemble | None:
        """A blend of the trials, ended or not, for a fit that was interrupted."""
        trials = self._trials + [each.finish() for each in self._trying if each.has_begun]
        return self._blended(trials, _TRIAL_SHRINKAGE) if trials else None

    def _try_recipes(self) -> BlendedEnsemble:
        folds = self._folds
        n_folds = min(math.ceil(_TRIAL_ROWS / len(folds.held[0])), len(folds.held))
        folds.prepare(n_folds)
        at_once = math.ceil(models_at_once(folds) / n_folds)
        effort = _TRIAL_EFFORT * (n_folds * max(n_folds / USUAL_FOLDS, 1)) ** 0.5
        for first in range(0, len(RECIPES), at_once):
            recipes = RECIPES[first : first + at_once]
            self._trying = [self._begin(each, n_folds, _TRIAL_RATE, effort) for each in recipes]
            self._trials, self._trying = self._trials + self._grow(self._trying), []
            if self._seconds_left <= folds.seconds_each:
                break
        return self._blended(self._trials, _TRIAL_SHRINKAGE)

    def _improve_on(self, trials: BlendedEnsemble) -> BlendedEnsemble:
        folds, chosen = self._folds, _worth_growing(trials)
        fold_seconds = folds.seconds_each + sum(trial.seconds / trial.n_folds for trial, _ in chosen)
        n_folds = int(min(self._seconds_left / (_OVERRUN * fold_seconds), len(folds.held)))
        if n_folds < chosen[0][0].n_folds:
            return trials
        folds.prepare(n_folds)
        grown, unspent = [], 1.0
        for trial, share in chosen:
            affordable = self._seconds_left * share / unspent * trial.effort / trial.seconds / _OVERRUN
            if affordable <= 0:
                break
            effort = min(self._final_effort * share, affordable)
            rounds = min(effort / trial.effort_each, _MOST_ROUNDS * self._further_folds) / n_folds
            ensemble = self._begin(trial.recipe, n_folds, _rate_for(trial, rounds), effort * _OVERRUN)
            grown += self._grow([ensemble])
            unspent -= share
        final = self._blended(grown, _FINAL_SHRINKAGE) if grown else trials
        if self._seconds_left <= 0 and self._loss(final, trials.rows) > trials.loss:  # cut short
            return trials
        return final

    def _loss(self, ensemble: BlendedEnsemble, first_rows: I64) -> float:
        return self._folds.examples.mean_loss(first_rows, ensemble.margins[: len(first_rows)])

    def _begin(self, recipe: Recipe, n_folds: int, rate: float, most_effort: float) -> GrowingEnsemble:
        self._seed += n_folds
        return GrowingEnsemble(self._folds, n_folds, recipe, rate, self._seed, most_effort)

    def _grow(self, ensembles: list[GrowingEnsemble]) -> list[FoldEnsemble]:
        grow(ensembles, self._folds, lambda: self._seconds_left > 0, lambda: self._show(ensembles))
        self._effort_passed += sum(each.most_effort for each in ensembles)
        return [each.finish() for each in ensembles]

    def _show(self, ensembles: list[GrowingEnsemble]) -> None:
        if self._progress.is_due:
            examples, best = self._folds.examples, min(ensembles, key=lambda each: each.best_score)
            whole = len(RECIPES) * _TRIAL_EFFORT + self._final_effort * _OVERRUN
            done = (self._effort_passed + sum(each.effort for each in ensembles)) / whole
            score = f"validation-{examples.objective.metric} {best.best_score * examples.scale:.5g}"
            self._progress.update(min(done, 1), f"{best.recipe.name}  {score}")

    def _blended(self, members: list[FoldEnsemble], shrinkage: float) -> BlendedEnsemble:
        rows = np.concatenate(self._folds.held[: members[0].n_folds])
        by_member = np.array([each.margins for each in members])
        # A correction for one later period, or for one `eval_set`, would only flatter the score.
        examples = self._folds.examples
        is_mean = not self._folds.splits.is_random and (
            self._folds.splits.needs_refit or len(self._folds.held) == 1
        )
        blend = fit_blend(examples, rows, by_member, shrinkage, is_mean)
        margins = blend.margins(by_member)
        return BlendedEnsemble(members, blend, rows, margins, examples.mean_loss(rows, margins))


def on_all_rows(ensemble: BlendedEnsemble, folds: Folds, seed: int) -> tuple[BlendedEnsemble, Folds]:
    """The blend with its members trained again on every row, and the fold that they were trained on."""
    whole = folds.with_split((np.arange(len(folds.examples)), np.arange(0)))
    weighed = enumerate(zip(ensemble.members, ensemble.blend.weights, strict=True))
    members = [refit(each, whole, seed + at) if weight else each for at, (each, weight) in weighed]
    return replace(ensemble, members=members), whole


def _final_effort(examples: Examples) -> float:
    """Slow learning averages out noisy splits. Categories make splits noisier, and many rows less so."""
    if examples.schema.categorical.any():
        return _EFFORT_WITH_CATEGORIES
    return _FINAL_EFFORT if examples.n_learnt < _MANY_ROWS else _EFFORT_WITH_MANY_ROWS


def _rate_for(trial: FoldEnsemble, rounds: float) -> float:
    """The rate at which a recipe is expected to be at its best after that many rounds."""
    was_improving = trial.n_rounds > 0.9 * len(trial.curve)
    distance = _TRIAL_RATE * trial.n_rounds * (_UNFINISHED if was_improving else _SLOWER_GOES_FURTHER)
    return round(float(np.clip(distance / rounds, *_RATE_RANGE)), 3)


def _worth_growing(trials: BlendedEnsemble) -> list[tuple[FoldEnsemble, float]]:
    """Trials with their shares of the effort, the largest first."""
    weights = trials.blend.weights if trials.blend.weights.any() else np.ones(len(trials.members))
    weights = np.where(weights >= _LEAST_SHARE * weights.sum(), weights, 0)
    shares = zip(trials.members, (weights / weights.sum()).tolist(), strict=True)
    return sorted((pair for pair in shares if pair[1]), key=lambda pair: -pair[1])

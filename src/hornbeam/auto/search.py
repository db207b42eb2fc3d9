"""Choosing recipes, rates and rounds.

Each recipe gets a quick trial. Those that earn a place in the blend are then grown on every fold, each as
slowly as its share of the work allows. Work is counted in rounds and nodes, so the clock plays no part
unless a time limit is too short for it.
"""

import math
from dataclasses import dataclass

import numpy as np

from hornbeam.api.progress import Deadline, ProgressLine
from hornbeam.auto.blending import Blend, fit_blend
from hornbeam.auto.efforts import Effort
from hornbeam.auto.examples import Examples
from hornbeam.auto.fold_ensembles import FoldEnsemble, GrowingEnsemble, grow, models_at_once
from hornbeam.auto.folds import Folds
from hornbeam.auto.generator import Generator
from hornbeam.auto.recipes import Recipe
from hornbeam.auto.splits import USUAL_FOLDS
from hornbeam.runtime.spans import F64, I64

_WITH_CATEGORIES, _WITH_MANY_ROWS, _MANY_ROWS = 1.4, 0.8, 30_000  # factors for the final work
_TRIAL_ROWS = 250  # held out, below which a trial takes further folds
_LEAST_WEIGHT, _FAR_BEHIND = (
    0.6,
    1.15,
)  # a recipe is dropped if this light, beside the mean, and this much worse
_LEAST_GAIN, _GAIN_BY_CHANCE = 0.001, 1.0  # as a share of the loss, and in rows
_GENERATED_COST = 1.8  # of a tree that reads generated features, over one that does not
_TRIAL_SHRINKAGE, _FINAL_SHRINKAGE = 20.0, 5.0  # see `fit_blend`; a recipe that is dropped never returns
_HIGHEST_RATE, _SLOW_RATE, _FEW_ROWS = 0.3, 0.05, 10_000
_SLOWER_GOES_FURTHER = 1.3  # at a lower rate, the best round comes later than in proportion
_UNFINISHED = 1.9  # the same for a trial that ran out of work first
_OVERRUN = 1.4  # of the work planned
_ROUNDS_PER_WORK = 1.25  # planned at most, since even a tiny tree takes some time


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
        self,
        folds: Folds,
        effort: Effort,
        generates: bool,
        seed: int,
        deadline: Deadline,
        reserve: float,
        progress: ProgressLine,
    ) -> None:
        self._folds, self._effort, self._seed, self._progress = folds, effort, seed, progress
        self._deadline, self._reserve = deadline, reserve
        self._generator = Generator.of(folds, seed) if generates and effort.generating else None
        self._recipes = effort.recipes + (effort.generating if self._generator else effort.otherwise)
        further_folds = max(len(folds.held) / max(effort.n_folds, USUAL_FOLDS), 1)  # of a large `cv`
        self._final_work = effort.final_work * _work_factor(folds.examples) * further_folds
        # On few rows, noise hides what slower learning would gain.
        self._least_rate = (
            effort.least_rate if folds.examples.n_learnt < _FEW_ROWS else min(effort.least_rate, _SLOW_RATE)
        )
        self._most_rounds = effort.final_work * _ROUNDS_PER_WORK * further_folds
        n_folds = math.ceil(_TRIAL_ROWS / len(folds.held[0])) if effort.final_work else len(folds.held)
        self._n_trial_folds = n_folds = min(n_folds, len(folds.held))
        self._trial_work = effort.trial_work * (n_folds * max(n_folds / USUAL_FOLDS, 1)) ** 0.5
        self._work_passed = 0.0  # spent, or saved by stopping early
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
        folds, n_folds = self._folds, self._n_trial_folds
        folds.prepare(n_folds)
        at_once = math.ceil(models_at_once(folds) / n_folds)
        for first in range(0, len(self._recipes), at_once):
            recipes = self._recipes[first : first + at_once]
            self._trying = [
                self._begin(each, n_folds, self._effort.trial_rate, self._trial_work) for each in recipes
            ]
            self._trials, self._trying = self._trials + self._grow(self._trying), []
            if self._seconds_left <= folds.seconds_each:
                break
        return self._blended(self._trials, _TRIAL_SHRINKAGE)

    def _improve_on(self, trials: BlendedEnsemble) -> BlendedEnsemble:
        folds, chosen = self._folds, self._shares(trials)
        fold_seconds = folds.seconds_each + sum(trial.seconds / trial.n_folds for trial, _ in chosen)
        n_folds = int(min(self._seconds_left / (_OVERRUN * fold_seconds), len(folds.held)))
        if n_folds < chosen[0][0].n_folds or not self._final_work:
            return trials
        folds.prepare(n_folds)
        grown, unspent = [], 1.0
        for trial, share in chosen:
            affordable = self._seconds_left * share / unspent * trial.work / trial.seconds / _OVERRUN
            if affordable <= 0:
                break
            work = min(
                self._final_work * share / (_GENERATED_COST if trial.recipe.generates else 1), affordable
            )
            rounds = min(work / trial.work_each, self._most_rounds) / n_folds
            rate = max(_rate_for(trial, rounds), self._least_rate)
            ensemble = self._begin(trial.recipe, n_folds, rate, work * _OVERRUN)
            grown += self._grow([ensemble])
            unspent -= share
        final = (
            self._plain_unless_worse(self._blended(grown, _FINAL_SHRINKAGE), _FINAL_SHRINKAGE)
            if grown
            else trials
        )
        if self._seconds_left <= 0 and self._loss(final, trials.rows) > trials.loss:  # cut short
            return trials
        return final

    def _shares(self, trials: BlendedEnsemble) -> list[tuple[FoldEnsemble, float]]:
        """The trials that are worth growing, with their shares of the work, the largest first.

        A short trial on few rows often misses what a recipe adds, so some work is divided evenly.
        """
        effort = self._effort
        if effort.is_choosy:
            trials = self._plain_unless_worse(trials, _TRIAL_SHRINKAGE)
        weights = trials.blend.weights if trials.blend.weights.any() else np.ones(len(trials.members))
        weights, least = weights / weights.sum(), self._folds.examples.least_loss(trials.rows)
        scores = np.array([min(each.curve) for each in trials.members]) - least
        is_kept = scores <= _FAR_BEHIND * scores.min()
        if effort.is_choosy:  # one that needs many rounds would get too few
            is_kept &= [not each.was_improving for each in trials.members]
        is_kept |= weights >= min(_LEAST_WEIGHT / len(self._recipes), weights.max())
        shares = is_kept * ((1 - effort.even_share) * weights + effort.even_share / is_kept.sum())
        pairs = zip(trials.members, (shares / shares.sum()).tolist(), strict=True)
        return sorted((pair for pair in pairs if pair[1]), key=lambda pair: -pair[1])

    def _plain_unless_worse(self, whole: BlendedEnsemble, shrinkage: float) -> BlendedEnsemble:
        """Generated features cost time, and other libraries cannot compute them, so they must show a gain."""
        members = [each for each in whole.members if not each.recipe.generates]
        if len(members) in (0, len(whole.members)):
            return whole
        plain, least = self._blended(members, shrinkage), self._folds.examples.least_loss(whole.rows)
        needed = _LEAST_GAIN + _GAIN_BY_CHANCE / len(whole.rows)
        return whole if whole.loss - least < (plain.loss - least) * (1 - needed) else plain

    def _loss(self, ensemble: BlendedEnsemble, first_rows: I64) -> float:
        return self._folds.examples.mean_loss(first_rows, ensemble.margins[: len(first_rows)])

    def _begin(self, recipe: Recipe, n_folds: int, rate: float, most_work: float) -> GrowingEnsemble:
        self._seed += n_folds
        generator = self._generator if recipe.generates else None
        generated = [
            generator.features(fold, recipe.generates) if generator else None for fold in range(n_folds)
        ]
        return GrowingEnsemble(self._folds, generated, recipe, rate, self._seed, most_work)

    def _grow(self, ensembles: list[GrowingEnsemble]) -> list[FoldEnsemble]:
        grow(ensembles, self._folds, lambda: self._seconds_left > 0, lambda: self._show(ensembles))
        self._work_passed += sum(each.most_work for each in ensembles)
        return [each.finish() for each in ensembles]

    def _show(self, ensembles: list[GrowingEnsemble]) -> None:
        if self._progress.is_due:
            examples, best = self._folds.examples, min(ensembles, key=lambda each: each.best_score)
            whole = len(self._recipes) * self._trial_work + self._final_work * _OVERRUN
            done = (self._work_passed + sum(each.work for each in ensembles)) / whole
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


def _work_factor(examples: Examples) -> float:
    """Slow learning averages out noisy splits. Categories make splits noisier, and many rows less so."""
    if examples.schema.categorical.any():
        return _WITH_CATEGORIES
    return 1.0 if examples.n_learnt < _MANY_ROWS else _WITH_MANY_ROWS


def _rate_for(trial: FoldEnsemble, rounds: float) -> float:
    """The rate at which a recipe is expected to be at its best after that many rounds."""
    distance = (
        trial.params["learning_rate"]
        * trial.n_rounds
        * (_UNFINISHED if trial.was_improving else _SLOWER_GOES_FURTHER)
    )
    return round(min(distance / rounds, _HIGHEST_RATE), 3)

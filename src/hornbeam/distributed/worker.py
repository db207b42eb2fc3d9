"""A worker's part in a fit: it boosts on its own rows, in step with the others."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from hornbeam.api.booster import Booster
from hornbeam.api.custom_objective import CustomObjective
from hornbeam.api.matrix import DMatrix
from hornbeam.boosting import settings
from hornbeam.boosting.custom import CustomMetric, Score, custom_scores, prefers_higher
from hornbeam.boosting.learner import Learner
from hornbeam.boosting.record import TrainingRecord
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.distributed.allreduce import Channel, Traffic, first_given
from hornbeam.distributed.matrices import (
    Fields,
    Gathering,
    Piece,
    Recipe,
    Selection,
    build_matrix,
    take_chosen,
)
from hornbeam.model.forest import Forest
from hornbeam.model.model import Model
from hornbeam.objectives import make_objective
from hornbeam.params import Params
from hornbeam.runtime import membership
from hornbeam.runtime.spans import F32

Command = tuple[Callable[..., Any], tuple[Any, ...]]  # a method of `DirectedWorker`, and its arguments
Answer = tuple[Any, list[str]]  # the first worker's result, and every worker's warnings


@dataclass(frozen=True)
class FitSpec:
    """What every worker is told at the start of a fit."""

    recipes: list[Recipe | Selection]
    training: int  # an index into `recipes`
    evals: list[tuple[int, str]]  # likewise, with a name
    objective: CustomObjective | None
    metric: CustomMetric | None
    config: dict[str, Any]


class Round(NamedTuple):
    """What a round did to the model, and how the model then scores."""

    n_earlier: int  # the number of rounds before it
    added: Forest
    weights: F32 | None  # of all trees, if any is not 1
    changes: dict[str, Any]  # to the model's other fields
    objective_block: dict[str, Any]
    scores: list[Score]
    traffic: Traffic
    record: TrainingRecord | None

    def applied_to(self, snapshot: Snapshot) -> Snapshot:
        grown = list(zip(self.added.trees, self.added.outputs.tolist(), strict=True))
        forest = snapshot.model.forest.sliced(0, self.n_earlier).appended(
            grown, 1.0, self.added.num_parallel_tree
        )
        forest = forest if self.weights is None else forest.reweighted(self.weights)
        snapshot.objective.restore(self.objective_block)
        return snapshot.changed(**self.changes, forest=forest)


class Worker:
    """What every worker does beyond its learner's work, whoever drives the rounds.

    The learner combines sums through the communicator of its matrices. A custom metric cannot be combined
    from parts, so the first worker calls it on all rows.
    """

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._gatherings = weakref.WeakKeyDictionary[DMatrix, Gathering]()

    def evaluate(
        self,
        learner: Learner,
        evals: Sequence[tuple[DMatrix, str]],
        metric: CustomMetric | None,
        output_margin: bool,
    ) -> list[Score]:
        """As `Learner.evaluate`, for the rows of all workers."""
        scores = learner.evaluate(evals)
        if metric is None:
            return scores
        for matrix, name in evals:
            found = self._on_all_rows(learner, matrix, output_margin, partial(custom_scores, metric))
            scores += [(name, metric_name, value) for metric_name, value in found]
        return scores

    def prefers_higher(
        self, learner: Learner, matrix: DMatrix, metric: CustomMetric, name: str, output_margin: bool
    ) -> bool | None:
        """Whether a higher score of the custom metric is better, if calling it can tell."""

        def probe(predictions: F32, labels: DMatrix) -> bool | None:
            return prefers_higher(metric, name, labels, predictions.shape, learner.objective)

        return self._on_all_rows(learner, matrix, output_margin, probe)

    def _on_all_rows(
        self, learner: Learner, matrix: DMatrix, output_margin: bool, function: Callable[[Any, DMatrix], Any]
    ) -> Any:
        """Call it on the first worker, with all predictions and labels. Every worker gets the result."""
        if matrix not in self._gatherings:
            self._gatherings[matrix] = Gathering(matrix, self.channel)
        gathering = self._gatherings[matrix]
        predictions = gathering.gather(learner.metric_input(matrix, output_margin))
        with membership.alone():  # a metric that was written to add up the workers' parts now has them all
            result = None if gathering.labels is None else function(predictions, gathering.labels)
        return self.channel.allreduce(result, first_given)


class DirectedWorker(Worker):
    """The coordinator calls a method on all workers at once, and gets the first one's result."""

    def __init__(
        self, spec: FitSpec, pieces: list[list[Piece]], contents: list[list[Fields]], channel: Channel
    ) -> None:
        """`pieces` and their `contents` are this worker's own, for each recipe."""
        super().__init__(channel)
        matrices, self._fingerprints = list[DMatrix](), list[int]()
        for recipe, own_pieces, own_contents in zip(spec.recipes, pieces, contents, strict=True):
            if isinstance(recipe, Selection):
                matrix = take_chosen(matrices[recipe.source], recipe.choose, channel)
            else:
                matrix, fingerprint = build_matrix(recipe, own_pieces, own_contents, matrices, channel)
                self._fingerprints.append(fingerprint)
            matrices.append(matrix)
        self._spec, self._training = spec, matrices[spec.training]
        self._evals = [(matrices[index], name) for index, name in spec.evals]
        self._booster = Booster()

    def serve(
        self, receive: Callable[[], Command], answer: Callable[[Answer], None], warned: list[str]
    ) -> None:
        """Run commands until the transport raises. Only the first worker calls `receive` and `answer`.

        `warned` is where this worker's warnings collect. The other workers' travel with the broadcast of the
        next command, which saves an allreduce in every round.
        """
        is_first = self.channel.rank == 0
        while True:
            own = receive() if is_first else None, warned.copy()
            (method, arguments), earlier = self.channel.allreduce(own, _share_command)
            warned.clear()
            result = method(self, *arguments)
            if is_first:
                answer((result, earlier + warned))

    def fingerprints(self) -> list[int]:
        return self._fingerprints

    def load(
        self, model: Model, params: Params, block: dict[str, Any], originals: Forest | None
    ) -> Model | None:
        """Take the model to continue from. If it has seen no data, return it with this data's schema."""
        dataset, eval_sets = self._training.get_dataset(), [matrix for matrix, _ in self._evals]
        if model.n_features:
            snapshot = Snapshot(model, params, make_objective(params, block))
        else:
            snapshot = settings.blank(params, dataset.schema, dataset.targets)
        learner = Learner(snapshot, eval_sets=eval_sets, originals=originals, announce=False)
        self._booster = Booster.from_learner(learner)
        return None if model.n_features else snapshot.model

    def boost(self, epoch: int, params: Params | None) -> Round:
        """Add a round and score it. `params` are given if they have changed."""
        booster, learner, objective = self._booster, self._booster.learner, self._spec.objective
        if params is not None:
            learner.set_params(params)
        before = learner.model
        learner.prepare(self._training, objective is not None)  # binning is no part of the round's traffic
        self.channel.traffic = Traffic()
        booster.update(self._training, epoch, objective)
        scores = self.evaluate(learner, self._evals, self._spec.metric, objective is not None)
        fields, forest = vars(learner.model), learner.model.forest
        return Round(
            forest.n_rounds - 1,
            forest.sliced(forest.n_rounds - 1, forest.n_rounds),
            forest.weights if forest.is_weighted else None,
            {
                name: each
                for name, each in fields.items()
                if name != "forest" and each is not vars(before)[name]
            },
            learner.objective.to_block(),
            scores,
            replace(self.channel.traffic),
            learner.record,
        )

    def probe_metric(self, data_name: str, metric_name: str) -> bool | None:
        """`prefers_higher` for the fit's custom metric, on the evaluation set of that name."""
        metric, is_custom = self._spec.metric, self._spec.objective is not None
        matrix = next((matrix for matrix, name in self._evals if name == data_name), None)
        if matrix is None or metric is None:
            return None
        return self.prefers_higher(self._booster.learner, matrix, metric, metric_name, is_custom)


def _share_command(first: tuple[Any, list[str]], second: tuple[Any, list[str]]) -> tuple[Any, list[str]]:
    """Broadcast the first worker's command, and join all workers' warnings."""
    return first_given(first[0], second[0]), first[1] + second[1]

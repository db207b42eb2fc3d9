"""A worker's part in a fit: it boosts on its own rows, in step with the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.custom_objective import CustomObjective, TreeObjective
from hornbeam.api.matrix import DMatrix
from hornbeam.boosting import settings
from hornbeam.boosting.custom import CustomMetric, Score, custom_scores, prefers_higher
from hornbeam.boosting.learner import Learner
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
from hornbeam.runtime.spans import F32

Command = tuple[Callable[..., Any], tuple[Any, ...]]  # a method of `Worker`, and its arguments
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

    def applied_to(self, snapshot: Snapshot) -> Snapshot:
        grown = list(zip(self.added.trees, self.added.outputs.tolist(), strict=True))
        forest = snapshot.model.forest.sliced(0, self.n_earlier).appended(
            grown, 1.0, self.added.num_parallel_tree
        )
        forest = forest if self.weights is None else forest.reweighted(self.weights)
        snapshot.objective.restore(self.objective_block)
        return snapshot.changed(**self.changes, forest=forest)


class Worker:
    """The coordinator calls a method on all workers at once, and gets the first one's result."""

    def __init__(
        self, spec: FitSpec, pieces: list[list[Piece]], contents: list[list[Fields]], channel: Channel
    ) -> None:
        """`pieces` and their `contents` are this worker's own, for each recipe."""
        matrices, self._fingerprints = list[DMatrix](), list[int]()
        for recipe, own_pieces, own_contents in zip(spec.recipes, pieces, contents, strict=True):
            if isinstance(recipe, Selection):
                matrix = take_chosen(matrices[recipe.source], recipe.choose, channel)
            else:
                matrix, fingerprint = build_matrix(recipe, own_pieces, own_contents, matrices, channel)
                self._fingerprints.append(fingerprint)
            matrices.append(matrix)
        self._channel, self._spec, self._training = channel, spec, matrices[spec.training]
        self._evals = [(matrices[index], name) for index, name in spec.evals]
        self._booster = Booster()
        self._gatherings = {
            matrix: Gathering(matrix, channel) for matrix, _ in self._evals if spec.metric is not None
        }

    def serve(
        self, receive: Callable[[], Command], answer: Callable[[Answer], None], warned: list[str]
    ) -> None:
        """Run commands until the transport raises. Only the first worker calls `receive` and `answer`.

        `warned` is where this worker's warnings collect. The other workers' travel with the broadcast of the
        next command, which saves an allreduce in every round.
        """
        is_first = self._channel.rank == 0
        while True:
            own = receive() if is_first else None, warned.copy()
            (method, arguments), earlier = self._channel.allreduce(own, _share_command)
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
        self._channel.traffic = Traffic()
        if objective is None or self._training.num_row() or isinstance(objective, TreeObjective):
            booster.update(self._training, epoch, objective)
        else:  # the caller's function need not cope with having no rows
            nothing = np.zeros((0, before.n_outputs), np.float32)
            booster.boost(self._training, epoch, grad=nothing, hess=nothing)
        scores = learner.evaluate(self._evals) + self._custom_scores()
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
            replace(self._channel.traffic),
        )

    def _gathered(self) -> Iterator[tuple[str, Any, DMatrix]]:
        """On the first worker, each evaluation set's name, predictions and labels."""
        for matrix, data_name in self._evals:
            gathering = self._gatherings[matrix]
            own = self._booster.learner.metric_input(matrix, self._spec.objective is not None)
            predictions = gathering.gather(own)
            if gathering.labels is not None:
                yield data_name, predictions, gathering.labels

    def _custom_scores(self) -> list[Score]:
        if (metric := self._spec.metric) is None:
            return []
        return [
            (data_name, *score)
            for data_name, predictions, labels in self._gathered()
            for score in custom_scores(metric, predictions, labels)
        ]

    def prefers_higher(self, data_name: str, metric_name: str) -> bool | None:
        """Whether a higher score of the custom metric is better, if calling it can tell."""
        metric, objective = self._spec.metric, self._booster.learner.objective
        assert metric is not None
        for name, predictions, labels in list(self._gathered()):  # every worker must gather every set
            if name == data_name:
                return prefers_higher(metric, metric_name, labels, predictions.shape, objective)
        return None


def _share_command(first: tuple[Any, list[str]], second: tuple[Any, list[str]]) -> tuple[Any, list[str]]:
    """Broadcast the first worker's command, and join all workers' warnings."""
    return first_given(first[0], second[0]), first[1] + second[1]

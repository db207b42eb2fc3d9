"""A worker's part in a fit: one long task that boosts on its own rows, in step with its peers."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import distributed
import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import CallbackContainer
from hornbeam.api.custom_objective import CustomObjective, TreeObjective
from hornbeam.api.history import CustomMetric, Score, custom_scores, prefers_higher
from hornbeam.api.matrix import DMatrix
from hornbeam.boosting import settings
from hornbeam.boosting.session import Session
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.dask.channel import CLIENT, Channel, Dismissed, Traffic, open_channel
from hornbeam.dask.gathering import Gathering, Selection, take_chosen
from hornbeam.dask.local import Recipe, build_matrix
from hornbeam.dask.partitions import Fields, Piece
from hornbeam.data import notices
from hornbeam.distributed.allreduce import first_given
from hornbeam.model.forest import Forest
from hornbeam.model.model import Model
from hornbeam.objectives import make_objective
from hornbeam.params import Params
from hornbeam.runtime.config import config_context


@dataclass(frozen=True)
class Brief:
    """What every member of a fit is told."""

    recipes: list[Recipe | Selection]
    training: int  # among the recipes
    evals: list[tuple[int, str]]
    objective: CustomObjective | None
    metric: CustomMetric | None
    config: dict[str, Any]


@dataclass(frozen=True)
class Assignment:
    """What one member is told."""

    fit: str
    addresses: Sequence[str]
    brief: Brief
    pieces: list[list[Piece]]  # by recipe


class Round(NamedTuple):
    """What a round did to the model, and how the model then scores."""

    n_earlier: int  # the rounds that it follows
    added: Forest
    weights: Any  # of all trees, if any is not 1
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
    """The client calls its methods on all members at once, and gets the first one's result."""

    def __init__(self, assignment: Assignment, contents: list[list[Fields]], channel: Channel) -> None:
        brief, matrices, self._fingerprints = assignment.brief, list[DMatrix](), list[int]()
        for recipe, pieces, own in zip(brief.recipes, assignment.pieces, contents, strict=True):
            if isinstance(recipe, Selection):
                matrix = take_chosen(matrices[recipe.source], recipe.choose, channel)
            else:
                matrix, fingerprint = build_matrix(recipe, pieces, own, matrices, channel.exchange)
                self._fingerprints.append(fingerprint)
            matrices.append(matrix)
        self.channel, self._brief, self._training = channel, brief, matrices[brief.training]
        self._evals = [(matrices[index], name) for index, name in brief.evals]
        self._booster = Booster()
        self._gatherings = {
            matrix: Gathering(matrix, channel) for matrix, _ in self._evals if brief.metric is not None
        }

    def fingerprints(self) -> list[int]:
        return self._fingerprints

    def load(
        self, model: Model, params: Params, block: dict[str, Any], originals: Forest | None
    ) -> Model | None:
        """Take the model to go on from. If it has seen no data, return it with this data's schema."""
        dataset, booster = self._training._dataset, self._booster
        booster._session = Session([matrix for matrix, _ in self._evals], originals, has_announced=True)
        if model.n_features:
            booster._snapshot = Snapshot(model, params, make_objective(params, block))
            return None
        booster._snapshot = settings.blank(params, dataset.schema, dataset.targets)
        return booster._model

    def boost(self, epoch: int, params: Params | None) -> Round:
        """`params` are given if they have changed."""
        booster, objective = self._booster, self._brief.objective
        if params is not None:
            booster._snapshot = settings.retuned(booster._snapshot, params)
        before = booster._model
        # Binning, if it is yet to be done, is no part of the round's traffic.
        booster._snapshot, _ = booster._session.prepare(
            booster._snapshot, self._training, objective is not None
        )
        self.channel.traffic = Traffic()
        if objective is None or self._training.num_row() or isinstance(objective, TreeObjective):
            booster.update(self._training, epoch, objective)
        else:  # the caller's function need not cope with no rows
            nothing = np.zeros((0, before.n_outputs), np.float32)
            booster.boost(self._training, epoch, grad=nothing, hess=nothing)
        scores = booster._scores(self._evals) + self._custom_scores()
        after, forest = booster._model, booster._model.forest
        return Round(
            forest.n_rounds - 1,
            forest.sliced(forest.n_rounds - 1, forest.n_rounds),
            forest.weights if forest.is_weighted else None,
            {
                name: each
                for name, each in vars(after).items()
                if name != "forest" and each is not vars(before)[name]
            },
            booster._snapshot.objective.to_block(),
            scores,
            replace(self.channel.traffic),
        )

    def _gathered(self) -> Iterator[tuple[str, Any, DMatrix]]:
        """On the first worker, each validation set's name, predictions and labels."""
        for matrix, data_name in self._evals:
            gathering = self._gatherings[matrix]
            own = self._booster._metric_input(matrix, self._brief.objective is not None)
            predictions = gathering.gather(own)
            if gathering.labels is not None:
                yield data_name, predictions, gathering.labels

    def _custom_scores(self) -> list[Score]:
        if (metric := self._brief.metric) is None:
            return []
        return [
            (data_name, *score)
            for data_name, predictions, labels in self._gathered()
            for score in custom_scores(metric, predictions, labels)
        ]

    def prefers_higher(self, data_name: str, metric_name: str) -> bool | None:
        built_in = CallbackContainer([])._prober(self._booster, self._evals)(data_name, metric_name)
        if built_in is not None or (metric := self._brief.metric) is None:
            return built_in
        for name, predictions, labels in list(self._gathered()):
            if name == data_name:
                objective = self._booster._snapshot.objective
                return prefers_higher(metric, metric_name, labels, predictions.shape, objective)
        return None


Command = tuple[Callable[..., Any], tuple[Any, ...]]  # it is called with a member and then the arguments
_News = tuple[Command | None, list[str]]  # with warnings


def _join_news(first: _News, second: _News) -> _News:
    return first_given(first[0], second[0]), first[1] + second[1]


def _take_commands(member: Worker, warned: list[str]) -> None:
    """The first member hears them, and tells the others. It answers with a result and all their warnings.

    The others' warnings travel as the next command is shared, which saves an exchange in every round.
    """
    channel = member.channel
    while True:
        heard: Command | None = channel.receive(CLIENT) if channel.rank == 0 else None
        (function, arguments), earlier = channel.exchange((heard, warned.copy()), _join_news)
        warned.clear()
        result = function(member, *arguments)
        if channel.rank == 0:
            channel.answer((result, earlier + warned))


def serve(assignment: Assignment, contents: list[list[Fields]]) -> None:
    """Take part in a fit until dismissed."""
    worker, config = distributed.get_worker(), assignment.brief.config
    distributed.secede()  # or two fits could each hold the thread that the other waits for
    with (
        contextlib.suppress(Dismissed),
        open_channel(worker, assignment.fit, assignment.addresses) as channel,
        config_context(**config | {"nthread": config["nthread"] or worker.state.nthreads}),
        notices.collecting() as warned,
    ):
        try:
            _take_commands(Worker(assignment, contents, channel), warned)
        except Exception as ending:
            traceback.clear_frames(ending.__traceback__)  # it outlives the task, and would keep the rows
            raise

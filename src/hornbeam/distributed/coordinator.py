"""The coordinator of a fit: it keeps the model and runs the callbacks, while the workers grow each round."""

import contextlib
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from hornbeam.api.booster import Booster
from hornbeam.api.training import TrainingRun
from hornbeam.boosting import choices
from hornbeam.boosting.custom import Score
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data import notices
from hornbeam.distributed.allreduce import Traffic
from hornbeam.distributed.matrices import DataLost, Recipe, Selection
from hornbeam.distributed.worker import Answer, Command, DirectedWorker, FitSpec, Round
from hornbeam.errors import TrainingAborted
from hornbeam.model.forest import Forest
from hornbeam.runtime.config import get_config

Result = TypeVar("Result")

_MOST_LOSSES = 5  # in a row, with no round finished between them
_SETTLING_SECONDS = 0.5  # for the scheduler to hear of a loss that another worker noticed first


class WorkerLost(Exception):
    """A worker of the fit has gone. Its rows may be computed again elsewhere."""


class WorkerGroup(Protocol):
    """The workers that hold a fit's rows. Soon after one has gone, every call raises `WorkerLost`."""

    size: int
    failure: BaseException | None  # what a worker raised, as opposed to the transport

    def start(self, spec: FitSpec) -> None:
        """Make a `DirectedWorker` on each, and have it `serve`."""

    def call(self, command: Command) -> Answer: ...

    def dismiss(self) -> None:
        """Free the workers. This is called even if `start` has failed."""


class ClusterRun(TrainingRun, ABC):
    """`train` on a group of workers. If one is lost, a new group continues from the last finished round."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._group: WorkerGroup | None = None
        self._fingerprints: list[int] = []  # of the rows that the first group read
        self._known: Snapshot | None = None  # what the workers have
        self._originals: Forest | None = None  # the trees that process_type="update" is revising
        self._warned: set[str] = set()
        self._latest_scores: list[Score] = []
        self._traffic, self._n_trees, self._n_workers = Traffic(), 0, 0

    @abstractmethod
    def recipes(self) -> dict[Any, Recipe | Selection]:
        """For `dtrain`, each of `evals` and any matrix that they refer to, in the order of building."""

    @abstractmethod
    def find_workers(self) -> WorkerGroup:
        """The workers that hold the rows now."""

    def _make_spec(self) -> FitSpec:
        recipes, config = self.recipes(), get_config()
        index = list(recipes).index
        evals = [(index(matrix), name) for matrix, name in self.evals]
        config["nthread"] = max(self.booster.learner.params.nthread, 0) or config["nthread"]
        return FitSpec(list(recipes.values()), index(self.dtrain), evals, self.obj, self.metric, config)

    def _call(self, method: Callable[..., Result], *arguments: Any) -> Result:
        assert self._group is not None
        result, warned = self._group.call((method, arguments))
        for message in warned:
            if message not in self._warned:
                self._warned.add(message)
                notices.warn(message)
        return result

    def _prepare_workers(self) -> None:
        """Start them if need be, and give them the booster's trees, whatever a callback has done to those."""
        if self._group is None:
            self._group, self._known = self.find_workers(), None
            self._group.start(self._make_spec())
            self._n_workers, fingerprints = self._group.size, self._call(DirectedWorker.fingerprints)
            if fingerprints != (self._fingerprints or fingerprints):
                raise DataLost("a partition that was computed again holds other rows than before")
            self._fingerprints = fingerprints
        learner, known = self.booster.learner, self._known
        model, params, objective = learner.model, learner.params, learner.objective
        if known is None or known.model.forest is not model.forest or known.model.schema is not model.schema:
            if blank := self._call(DirectedWorker.load, model, params, objective.to_block(), self._originals):
                learner.set_snapshot(Snapshot(blank, params, objective))
            self._known = learner.snapshot

    def _despite_losses(self, work: Callable[[], Result]) -> Result:
        for _ in range(_MOST_LOSSES):
            try:
                self._prepare_workers()
                return work()
            except WorkerLost as loss:
                self.close()
                cause: Exception = loss
                if choices.verbosity_of(self.booster.learner.params):
                    rounds = self.booster.num_boosted_rounds()
                    warnings.warn(
                        f"A worker was lost ({loss}). Resuming after {rounds} rounds.", stacklevel=2
                    )
                time.sleep(_SETTLING_SECONDS)
            except (DataLost, OSError) as loss:  # the latter if the scheduler is gone
                if isinstance(loss, OSError) and self._group and loss is self._group.failure:
                    raise
                raise self._aborted(str(loss)) from loss
        raise self._aborted(f"{_MOST_LOSSES} attempts in a row each lost a worker ({cause})") from cause

    def _aborted(self, reason: str) -> TrainingAborted:
        return TrainingAborted(
            f"Training cannot go on: {reason}. The {self.booster.num_boosted_rounds()} finished rounds are "
            "this error's `booster`, and their scores are its `history`.",
            self.booster,
            dict(self.history),
        )

    def start(self) -> None:
        """Have the workers read their rows, so that even a model without rounds knows the features."""
        choices.announce(self.booster.learner.params)
        self._despite_losses(lambda: None)

    def update(self, model: Booster, epoch: int) -> None:
        self.booster, learner = model, model.learner  # a callback may have put another in its place

        def boost() -> Round:
            has_changed = self._known is None or self._known.params is not learner.params
            return self._call(DirectedWorker.boost, epoch, learner.params if has_changed else None)

        grown = self._despite_losses(boost)
        if learner.params.process_type == "update" and self._originals is None:
            self._originals = learner.model.forest
        self._known = grown.applied_to(learner.snapshot)
        learner.set_snapshot(self._known)
        self._latest_scores = grown.scores
        if self._n_trees == 0:  # a group that takes over after a loss would call the rows so far earlier ones
            learner.record = grown.record
        self._n_trees += grown.added.n_trees
        self._traffic.n_exchanges += grown.traffic.n_exchanges
        self._traffic.bytes_sent += grown.traffic.bytes_sent
        self._traffic.seconds += grown.traffic.seconds

    def score(self, model: Any, evals: Any) -> list[Score]:
        return self._latest_scores

    def prefers_higher(self, model: Booster, evals: Any, data_name: str, metric_name: str) -> bool | None:
        return self._despite_losses(lambda: self._call(DirectedWorker.probe_metric, data_name, metric_name))

    def finish(self) -> None:
        """One more call brings the last round's warnings. The model is whole, whatever is lost by now."""
        if self._group is not None:
            with contextlib.suppress(WorkerLost, DataLost, OSError):
                self._call(DirectedWorker.fingerprints)

    def close(self) -> None:
        group, self._group = self._group, None
        if group is not None:
            group.dismiss()

    def traffic(self) -> dict[str, float]:
        n_trees = max(self._n_trees, 1)
        return {
            "workers": self._n_workers,
            "bytes_per_tree": self._traffic.bytes_sent / n_trees,
            "exchanges_per_tree": self._traffic.n_exchanges / n_trees,
            "exchange_seconds_per_tree": self._traffic.seconds / n_trees,
        }

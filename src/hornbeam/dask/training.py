"""Training on a cluster. The client keeps the model and the callbacks, and the workers grow each round."""

import contextlib
import time
import warnings
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from distributed import Client

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import CallbackContainer, TrainingCallback
from hornbeam.api.custom_objective import CustomObjective
from hornbeam.api.history import CustomMetric, Score
from hornbeam.api.loop import run_rounds, with_standard_callbacks
from hornbeam.api.signatures import keywords_by_position
from hornbeam.api.training import check_evals
from hornbeam.boosting import choices
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.dask.channel import Traffic, WorkerLost
from hornbeam.dask.clients import as_client, run_blocking
from hornbeam.dask.matrices import DaskDMatrix, DaskQuantileDMatrix, with_references
from hornbeam.dask.partitions import DataLost
from hornbeam.dask.worker import Brief, Round, Worker
from hornbeam.dask.worker_group import WorkerGroup
from hornbeam.data import notices
from hornbeam.errors import TrainingAborted
from hornbeam.model.forest import Forest
from hornbeam.params import RawParams
from hornbeam.runtime.config import config_context, get_config

_MOST_LOSSES = 5  # in a row, with no round finished between them
_SETTLING_SECONDS = 0.5  # for the scheduler to hear of a loss that a peer noticed first


class _Fit(CallbackContainer):
    """Has a crew grow and score the booster's rounds, and replaces it when a worker is lost."""

    def __init__(
        self,
        client: Client,
        booster: Booster,
        dtrain: DaskDMatrix,
        evals: Sequence[tuple[DaskDMatrix, str]],
        objective: CustomObjective | None,
        callbacks: Sequence[TrainingCallback],
        metric: CustomMetric | None,
    ) -> None:
        super().__init__(callbacks, metric)
        matrices = with_references([dtrain, *(matrix for matrix, _ in evals)])
        self._brief = Brief(
            [matrix._recipe(matrices) for matrix in matrices],
            matrices.index(dtrain),
            [(matrices.index(matrix), name) for matrix, name in evals],
            objective,
            metric,
            get_config() | {"nthread": max(booster._params.nthread, 0) or get_config()["nthread"]},
        )
        self._client, self._pieces, self.booster = client, [matrix._pieces for matrix in matrices], booster
        self._crew: WorkerGroup | None = None
        self._fingerprints: list[int] = []  # of the rows that the first crew read
        self._known: Snapshot | None = None  # to the crew
        self._originals: Forest | None = None  # the trees that process_type="update" is revising
        self._warned: set[str] = set()
        self._latest_scores: list[Score] = []
        self._traffic, self._n_trees, self._n_workers = Traffic(), 0, 0

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            notices.warn(message)

    def _ready_crew(self) -> WorkerGroup:
        """With the booster's trees, whatever a callback has done to them."""
        if self._crew is None:
            self._crew, self._known = WorkerGroup(self._client, self._pieces, self._warn_once), None
            self._crew.start(self._brief)
            self._n_workers, fingerprints = len(self._crew.addresses), self._crew.call(Worker.fingerprints)
            if fingerprints != (self._fingerprints or fingerprints):
                raise DataLost("a partition that Dask computed again holds other rows than before")
            self._fingerprints = fingerprints
        snapshot, known = self.booster._snapshot, self._known
        model = snapshot.model
        if known is None or known.model.forest is not model.forest or known.model.schema is not model.schema:
            block = snapshot.objective.to_block()
            if blank := self._crew.call(Worker.load, model, snapshot.params, block, self._originals):
                self.booster._snapshot = Snapshot(blank, snapshot.params, snapshot.objective)
            self._known = self.booster._snapshot
        return self._crew

    def _despite_losses(self, work: Callable[[WorkerGroup], Any]) -> Any:
        for _ in range(_MOST_LOSSES):
            try:
                return work(self._ready_crew())
            except WorkerLost as loss:
                self.dismiss()
                cause: Exception = loss
                if choices.verbosity_of(self.booster._params):
                    rounds = self.booster.num_boosted_rounds()
                    warnings.warn(
                        f"A worker was lost ({loss}). Resuming after {rounds} rounds.", stacklevel=2
                    )
                time.sleep(_SETTLING_SECONDS)
            except (DataLost, OSError) as loss:  # the latter if the scheduler is gone
                if isinstance(loss, OSError) and self._crew and loss is self._crew.failure:
                    raise
                raise self._aborted(str(loss)) from loss
        raise self._aborted(f"{_MOST_LOSSES} attempts in a row each lost a worker ({cause})") from cause

    def _aborted(self, reason: str) -> TrainingAborted:
        error = TrainingAborted(
            f"Training cannot go on: {reason}. The {self.booster.num_boosted_rounds()} finished rounds are "
            "this error's `booster`, and their scores are its `history`."
        )
        error.booster, error.history = self.booster, dict(self.history)
        return error

    def start(self) -> None:
        """Have the workers read their rows, so that even a model without rounds knows the features."""
        self._despite_losses(lambda worker_group: None)

    def finish(self) -> None:
        """One more call brings the last round's warnings. The model is whole, whatever is lost by now."""
        if self._crew is not None:
            with contextlib.suppress(WorkerLost, DataLost, OSError):
                self._crew.call(Worker.fingerprints)

    def update(self, model: Booster, epoch: int) -> None:
        def boost(worker_group: WorkerGroup) -> Round:
            is_retuned = self._known is None or self._known.params is not model._params
            return worker_group.call(Worker.boost, epoch, model._params if is_retuned else None)

        self.booster = model  # a callback may have put another in its place
        grown: Round = self._despite_losses(boost)
        if model._params.process_type == "update" and self._originals is None:
            self._originals = model._model.forest
        self._known = model._snapshot = grown.applied_to(model._snapshot)
        self._latest_scores = grown.scores
        self._n_trees += grown.added.n_trees
        self._traffic.n_exchanges += grown.traffic.n_exchanges
        self._traffic.bytes_sent += grown.traffic.bytes_sent
        self._traffic.seconds += grown.traffic.seconds

    def _score(self, model: Any, evals: Any) -> list[Score]:
        return self._latest_scores

    def _prober(self, booster: Any, evals: Any) -> Callable[[str, str], bool | None]:
        return lambda *names: self._despite_losses(
            lambda worker_group: worker_group.call(Worker.prefers_higher, *names)
        )

    def traffic(self) -> dict[str, float]:
        n_trees = max(self._n_trees, 1)
        return {
            "workers": self._n_workers,
            "bytes_per_tree": self._traffic.bytes_sent / n_trees,
            "exchanges_per_tree": self._traffic.n_exchanges / n_trees,
            "exchange_seconds_per_tree": self._traffic.seconds / n_trees,
        }

    def dismiss(self) -> None:
        worker_group, self._crew = self._crew, None
        if worker_group is not None:
            worker_group.dismiss()


def train_here(
    client: Client,
    params: RawParams,
    dtrain: DaskDMatrix,
    num_boost_round: int,
    *,
    evals: Sequence[tuple[DaskDMatrix, str]] | None,
    obj: CustomObjective | None,
    early_stopping_rounds: int | None,
    evals_result: MutableMapping[str, Any],
    verbose_eval: bool | int | None,
    xgb_model: Any,
    callbacks: Sequence[TrainingCallback] | None,
    custom_metric: CustomMetric | None,
) -> tuple[Booster, dict[str, float]]:
    """`train`, blocking this thread. It returns the booster and the traffic."""
    if not isinstance(dtrain, DaskDMatrix):
        raise TypeError(f"dtrain must be a DaskDMatrix, not {type(dtrain).__name__}.")
    evals = list(evals or ())
    check_evals(evals, dtrain, DaskDMatrix, DaskQuantileDMatrix)
    booster = Booster(params, None, xgb_model)
    if num_boost_round > 0:
        booster.set_attr(best_iteration=None, best_score=None)  # they would hide the new rounds
    callbacks = with_standard_callbacks(
        callbacks, verbose_eval if evals else False, early_stopping_rounds, None
    )
    with config_context(verbosity=booster._params.verbosity):
        choices.announce(booster._params)
        fit = _Fit(client, booster, dtrain, evals, obj, callbacks, custom_metric)
        try:
            fit.start()
            booster = run_rounds(booster, fit, num_boost_round, dtrain, evals, obj, fit.update)
            fit.finish()
            return booster, fit.traffic()
        finally:
            fit.dismiss()
            evals_result.update(fit.history)


@keywords_by_position
def train(
    client: Client | None,
    params: RawParams,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Booster | None = None,
    verbose_eval: bool | int = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    coll_cfg: Any = None,
) -> Any:
    """As `hornbeam.train`, and with the same model, on the workers that hold the rows.

    The result is a dict of the `booster`, the `history` of scores, and the `traffic` of the busiest worker.
    Callbacks run on the client. `obj` runs on each worker, for its rows, and `custom_metric` on one, for the
    labels and predictions of all. `coll_cfg` configures XGBoost's tracker, and there is none here.

    If a worker is lost, Dask computes its partitions again and training goes on. If that fails,
    `TrainingAborted` is raised, with the finished rounds as its `booster`.
    """
    client = as_client(client)

    def work() -> dict[str, Any]:
        history: dict[str, Any] = {}
        booster, traffic = train_here(
            client,
            params,
            dtrain,
            num_boost_round,
            evals=evals,
            obj=obj,
            early_stopping_rounds=early_stopping_rounds,
            evals_result=history,
            verbose_eval=verbose_eval,
            xgb_model=xgb_model,
            callbacks=callbacks,
            custom_metric=custom_metric,
        )
        return {"booster": booster, "history": history, "traffic": traffic}

    return run_blocking(client, work)

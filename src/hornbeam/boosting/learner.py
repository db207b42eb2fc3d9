"""The learner: a model, its parameters, and what it takes to add rounds and score them."""

import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self

from hornbeam.backends.base import Backend, is_small
from hornbeam.boosting import checks, choices, outputs, settings
from hornbeam.boosting.custom import CustomMetric, Gradients, Score, custom_scores
from hornbeam.boosting.dart import draw_drop, has_dropout
from hornbeam.boosting.gbtree import GBTree
from hornbeam.boosting.margins import CachedMargins, GrowingPredictor, add_margins
from hornbeam.boosting.record import TrainingRecord
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.trainer import EmptyTrainer, Trainer
from hornbeam.boosting.updaters import TreeUpdater
from hornbeam.data.notices import warn
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.metrics import Metric
from hornbeam.model.forest import Forest
from hornbeam.model.model import Model
from hornbeam.objectives import Objective
from hornbeam.params import Params, RawParams, changed_names, make_params, updated
from hornbeam.predict.predictor import make_predictor
from hornbeam.runtime import membership
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool, thread_count
from hornbeam.runtime.timer import StageTimer


class Matrix(Protocol):
    """What a learner needs of a `DMatrix`. Any change to the matrix gives it a new dataset."""

    def get_dataset(self) -> Dataset: ...


class Learner:
    """What `Booster`, `cv`, the estimators and the clusters all train and score with.

    `snapshot` (model, parameters and objective) and `attributes` are replaced, never changed, so any thread
    may read them at any time. Read `snapshot` once to get a model and parameters that belong together.
    Every method that changes the learner holds `lock`; take it to make several calls one step.

    Training caches margins, bound metrics and a `Trainer`. None of them is told of changes: each records what
    it was made from, and is checked against the snapshot and the matrix at every use. Matrices are held
    weakly. The margins of those in `eval_sets` are updated as each tree is grown.

    A worker of a cluster passes `announce=False`, since its client warns about the parameters, and, to resume
    under `process_type="update"`, the `originals` that are being updated.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        attributes: Mapping[str, str] | None = None,
        eval_sets: Iterable[Matrix] = (),
        *,
        originals: Forest | None = None,
        announce: bool = True,
    ) -> None:
        self.snapshot = snapshot
        self.attributes = dict(attributes or {})
        self.lock = threading.RLock()
        self.stage_seconds: dict[str, float] = {}
        self.record: TrainingRecord | None = None
        self._best: Model | None = None  # as of `best_iteration`, if that was set while it was the latest
        self._metrics: tuple[Objective | None, list[Metric]] = None, []
        self._begin_run(eval_sets, originals, announce)

    def _begin_run(self, eval_sets: Iterable[Matrix], originals: Forest | None, announce: bool) -> None:
        """Set the state that lasts until `reset`."""
        self.forget_caches()
        self._eval_sets = [weakref.ref(matrix) for matrix in eval_sets]
        self._trained_on: weakref.ref[Matrix] | None = None
        self._originals = originals  # under process_type="update", once they have been set aside
        self._must_announce = announce
        self._notes: set[str] = set()
        self._has_base_margin: bool | None = None  # of the matrix being trained on
        self._pool: ThreadPool | None = None
        self._timer: StageTimer | None = None

    @property
    def has_trainer(self) -> bool:
        return bool(self._trainers)

    def forget_caches(self) -> None:
        self._trainers: weakref.WeakKeyDictionary[Matrix, Trainer] = (
            weakref.WeakKeyDictionary()
        )  # at most one
        self._margins: weakref.WeakKeyDictionary[Matrix, CachedMargins] = weakref.WeakKeyDictionary()
        self._spare: Backend | None = None
        self._growing = GrowingPredictor()

    @classmethod
    def create(
        cls,
        params: RawParams | None,
        eval_sets: Sequence[Matrix] = (),
        start: "Learner | Model | None" = None,
    ) -> "Learner":
        """A learner that continues from `start`, or a new one with the features of the first matrix.

        What `params` leaves unset is taken from `start`. What would change the meaning of its rounds raises.
        """
        if start is None and eval_sets:
            dataset = eval_sets[0].get_dataset()
            return cls(settings.blank(make_params(params), dataset.schema, dataset.targets), {}, eval_sets)
        if isinstance(start, Learner):
            learner = start.copy(eval_sets)
        elif start is None:
            learner = cls(settings.empty(), {}, eval_sets)
        else:
            learner = cls(settings.loaded(start), start.attributes, eval_sets)
        if not params:
            return learner
        merged = updated(learner.params, params)
        checks.check_continued_params(learner.snapshot, merged)
        learner.set_params(merged)
        learner._note_objective(params)
        return learner

    @property
    def model(self) -> Model:
        return self.snapshot.model

    @property
    def params(self) -> Params:
        return self.snapshot.params

    @property
    def objective(self) -> Objective:
        return self.snapshot.objective

    @property
    def metrics(self) -> list[Metric]:
        """The built-in metrics that `evaluate` reports."""
        snapshot, (objective, metrics) = self.snapshot, self._metrics
        if objective is not snapshot.objective:  # a new one comes with any change that metrics could see
            metrics = snapshot.make_metrics()
            self._metrics = snapshot.objective, metrics
        return metrics

    # Changes other than training

    def set_snapshot(self, snapshot: Snapshot) -> None:
        with self.lock:
            self.snapshot = snapshot

    def set_params(self, params: Params | RawParams) -> None:
        """Replace all parameters with a `Params`, or change those that a dict or a list of pairs names."""
        with self.lock:
            if isinstance(params, Params):
                self.snapshot = settings.retuned(self.snapshot, params)
            else:
                self.snapshot = settings.retuned(self.snapshot, updated(self.params, params))
                self._note_objective(params)

    def _note_objective(self, params: RawParams) -> None:
        """A caller who names an objective has chosen it in place of the model's custom one."""
        if self.model.has_custom_objective and dict(params).get("objective") is not None:
            self.change_model(has_custom_objective=False)

    def set_attributes(self, changes: Mapping[str, Any]) -> None:
        """Store values as text. None deletes one."""
        with self.lock:
            merged = {**self.attributes, **changes}
            self.attributes = {key: str(value) for key, value in merged.items() if value is not None}
            if "best_iteration" in changes:
                model = self.snapshot.model
                self._best = (
                    model if self.attributes.get("best_iteration") == str(model.n_rounds - 1) else None
                )

    def change_model(self, **fields: Any) -> None:
        """Give other values to fields of the `Model`."""
        with self.lock:
            self.snapshot = self.snapshot.changed(**fields)

    def load(self, model: Model) -> None:
        """Take a model that was read from a file, with its parameters and attributes."""
        with self.lock:
            self.snapshot, self.attributes = settings.loaded(model, self.snapshot), dict(model.attributes)
            self._best = self._originals = self._has_base_margin = self.record = None
            self.forget_caches()

    # Training

    def prepare(self, matrix: Matrix, is_custom: bool = False) -> None:
        """Do now what the first round would: estimate the intercept and bin the data."""
        with self.lock:
            self.snapshot, _ = self._prepare(matrix, is_custom)

    def objective_input(self, matrix: Matrix) -> F32:
        """The margins at which a custom objective takes the next round's gradients, shaped as predictions."""
        with self.lock:
            self.snapshot, trainer = self._prepare(matrix, True)
            trainer.update_margins(self.snapshot)
            return outputs.values(self.snapshot, trainer.margins.values.T.copy(), True, False)

    def boost(self, matrix: Matrix, gradients: Gradients | None = None) -> None:
        """Add one round, from the objective's gradients unless others are given. It is all or nothing."""
        with self.lock:
            try:
                before, trainer = self._prepare(matrix, is_custom := gradients is not None)
                after = trainer.boost(before, gradients)
                if is_custom != after.model.has_custom_objective and after.params.updater != ("prune",):
                    after = after.changed(has_custom_objective=is_custom)
                self.snapshot = after
            except BaseException:
                self.forget_caches()  # the round may have stopped anywhere
                raise

    def _prepare(self, matrix: Matrix, is_custom: bool) -> tuple[Snapshot, Trainer]:
        """The snapshot that the next round builds on, and the trainer for that round."""
        snapshot, trainer = self.snapshot, self._trainers.get(matrix)
        if (
            trainer is not None
            and trainer.objective is snapshot.objective
            and trainer.margins.suits(matrix.get_dataset(), snapshot)
            and snapshot.model.forest is not self._originals
        ):
            if trainer.params is snapshot.params:
                return snapshot, trainer
            if changed_names(trainer.params, snapshot.params) <= {"learning_rate"}:
                trainer.set_learning_rate(snapshot.params)
                return snapshot, trainer
        del trainer
        self._trainers.clear()  # free its memory before the next is made
        snapshot = self._starting_point(matrix.get_dataset(), is_custom)
        trainer = self._trainers[matrix] = self._make_trainer(snapshot, matrix)
        self.record = TrainingRecord.begin(matrix.get_dataset(), snapshot, self.record)
        return snapshot, trainer

    def _starting_point(self, dataset: Dataset, is_custom: bool) -> Snapshot:
        """Check that the model can be trained on this data, and give it whatever it takes from the data."""
        snapshot = self.snapshot
        if not dataset.targets.communicator:
            membership.require_alone("This kind of training")
        if snapshot.model.n_rounds and not is_custom:
            checks.check_built_in_objective(snapshot)
        model, params = snapshot.model, snapshot.params
        if self._must_announce:
            choices.announce(params)
            self._must_announce = False
        if not dataset.total_rows:
            warn("Empty dataset: the training data has no rows, so nothing is learnt.")
        elif model.n_rounds and dataset.schema.names and not model.schema.names:
            dataset.conformed(model.schema)  # checks the width
            snapshot = snapshot.changed(schema=model.schema.with_names(dataset.schema.names))
        if model.n_rounds:
            checks.check_continued_data(snapshot, dataset)
        self._has_base_margin = dataset.targets.base_margin is not None
        _ = self.metrics  # a bad name should not wait for the first evaluation
        if params.process_type != "update" or model.linear is not None:
            self._originals = None
            cure = "the earlier rounds break it. Train from the start, or use the `refresh` updater first."
            checks.check_monotone(snapshot, model.forest, cure)
        elif self._originals in (None, model.forest):  # the latter after a first round that failed
            choices.check_revising(params, dataset)
            dataset.conformed(model.schema).check_trainable()  # before the trees are set aside
            self._originals = model.forest
            return snapshot.changed(forest=Forest(model.forest.num_parallel_tree))
        if not model.n_rounds and self._originals is None:
            return settings.started(snapshot, dataset, self._thread_pool(), is_custom)
        if not is_custom and (found := snapshot.objective.n_outputs(dataset.targets)) != model.n_outputs:
            raise XGBoostError(
                f"Invalid shape of labels: they make {found} outputs, not the model's {model.n_outputs}."
            )
        return snapshot

    def _make_trainer(self, snapshot: Snapshot, matrix: Matrix) -> Trainer:
        margins, thread_pool = self._cached(snapshot, matrix), self._thread_pool()
        # Not a method, or the trainer and the learner would keep each other and the bins alive.
        notify = partial(_warn_once, self._notes, snapshot.params)
        if snapshot.device is not None and (self._originals is not None or snapshot.model.linear is not None):
            notify(choices.stays_on_cpu("updating trees and `gblinear`"))
        if self._originals is not None:
            return TreeUpdater(snapshot, margins, thread_pool, self._originals)
        if not margins.dataset.total_rows:
            return EmptyTrainer(snapshot, margins, thread_pool)
        if snapshot.model.linear is not None:
            from hornbeam.boosting.gblinear import GBLinear

            return GBLinear(snapshot, margins, thread_pool)
        # Each new training matrix has other cuts. Binning the eval sets by them may serve only one round.
        is_same = self._trained_on is None or self._trained_on() is matrix
        alive = dict.fromkeys(ref() for ref in self._eval_sets if is_same)
        self._trained_on = weakref.ref(matrix)
        is_shared = bool(margins.dataset.targets.communicator)  # a worker's own matrices take no part
        eval_sets = [
            self._cached(snapshot, each)
            for each in alive
            if each is not None
            and each is not matrix
            and bool(each.get_dataset().targets.communicator) == is_shared
        ]
        trainer = GBTree(snapshot, margins, thread_pool, eval_sets, notify, self._spare)
        # It outlives its matrix, for the next of a stream of small batches.
        self._spare = trainer.engine.backend if not is_same and is_small(margins.dataset) else None
        self._timer = trainer.engine.timer
        return trainer

    def _thread_pool(self) -> ThreadPool:
        nthread = self.snapshot.params.nthread
        if self._pool is None or self._pool.size != thread_count(nthread):
            self._pool = ThreadPool(nthread)
        return self._pool

    def share_threads(self, other: "Learner") -> None:
        """Use the other's thread pool. Learners that take turns would wait for each other's idle threads."""
        self._pool = other._thread_pool()

    def reset(self) -> None:
        """Free the threads, bins and margins of training, and put its timings in `stage_seconds`."""
        with self.lock:
            pool, timer = self._pool, self._timer
            self._begin_run((), None, True)
            if pool is not None:
                pool.__exit__()
            if timer is not None:
                self.stage_seconds = timer.seconds
                if choices.verbosity_of(self.params) >= 3:
                    print(timer.report(), flush=True)

    # Scoring between rounds, from cached margins

    def evaluate(
        self,
        evals: Sequence[tuple[Matrix, str]],
        metric: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> list[Score]:
        """Every built-in metric on every matrix, and then the custom `metric` on each."""
        scores: list[Score] = []
        with self.lock:
            snapshot, metrics, thread_pool = self.snapshot, self.metrics, self._thread_pool()
            for matrix, name in evals:
                cached = self._cached(snapshot, matrix)
                if not cached.dataset.total_rows and matrix in self._trainers:  # nothing to learn, so no loss
                    scores += [(name, each.name, 0.0) for each in metrics]
                    continue
                if cached.metrics is not metrics:
                    known = checks.uses_base_margin(snapshot.model)
                    expected = self._has_base_margin if known is None else known
                    checks.check_base_margin(expected, cached.dataset, f"the evaluation set {name!r}")
                scores += cached.evaluate(snapshot, metrics, name, thread_pool)
            if metric is not None:
                for matrix, name in evals:
                    predictions = self.metric_input(matrix, output_margin)
                    scores += [(name, *score) for score in custom_scores(metric, predictions, matrix)]
        return scores

    def margins(self, matrix: Matrix) -> F32:
        """A new array of outputs by rows."""
        with self.lock:
            return self._current_margins(matrix).copy()

    def metric_input(self, matrix: Matrix, output_margin: bool) -> F32:
        """The margins or predictions that a custom metric is given."""
        with self.lock:
            margins = self._current_margins(matrix)
            return outputs.values(self.snapshot, margins.T.copy(), output_margin, False)

    def predict(
        self,
        matrix: Matrix,
        iteration_range: tuple[int, int] = (0, 0),
        validate_features: bool = True,
        output_margin: bool = False,
        training: bool = False,
        strict_shape: bool = False,
    ) -> F32:
        """`Booster.predict` for predictions and margins. It never waits for a thread that is training."""
        snapshot = self.snapshot
        model, rounds = snapshot.require_features(), snapshot.rounds_in(iteration_range)
        is_whole = rounds == (0, model.n_rounds)
        drop = draw_drop(snapshot.params, model.forest) if training and is_whole else None
        margins = (
            self._margins_if_kept(snapshot, matrix, validate_features) if is_whole and not drop else None
        )
        if margins is None:
            dataset = outputs.rows_for(snapshot, matrix.get_dataset(), validate_features)
            margins = snapshot.starting_margins(dataset.n_rows, dataset.targets.base_margin)
            predictor = snapshot.predictor(rounds) if drop is None else make_predictor(model, drop.kept())
            add_margins(predictor, dataset, margins, snapshot.params.nthread, snapshot.device)
        return outputs.values(snapshot, margins, output_margin, strict_shape)

    def _margins_if_kept(self, snapshot: Snapshot, matrix: Matrix, may_add: bool) -> F32 | None:
        """A copy of the cached margins, rows by outputs. None if there are none, or the lock is taken."""
        cached = self._margins.get(matrix)
        is_kept = cached is not None and cached.suits(matrix.get_dataset(), snapshot)
        if not (is_kept or (may_add and self._trainers)) or not self.lock.acquire(blocking=False):
            return None
        try:
            return self._current_margins(matrix).T.copy() if snapshot is self.snapshot else None
        finally:
            self.lock.release()

    def _cached(self, snapshot: Snapshot, matrix: Matrix) -> CachedMargins:
        cached, dataset = self._margins.get(matrix), matrix.get_dataset()
        if cached is None or not cached.suits(dataset, snapshot):
            cached = self._margins[matrix] = CachedMargins(dataset, snapshot, self._growing)
        return cached

    def _current_margins(self, matrix: Matrix) -> F32:
        """The cache's own array, outputs by rows."""
        cached = self._cached(self.snapshot, matrix)
        cached.bring_up_to(self.snapshot, self._thread_pool())
        return cached.values

    # Early stopping

    @property
    def best_rounds(self) -> tuple[int, int]:
        """The `iteration_range` that ends with the best round. Without early stopping, it is all rounds."""
        best = self.attributes.get("best_iteration")
        return 0, 0 if best is None or self.snapshot.model.linear else int(best) + 1

    def up_to_best(self, iteration_range: tuple[int, int] | None) -> tuple[int, int]:
        """The rounds that an estimator predicts with. After early stopping, an open end is the best round."""
        if iteration_range is None:
            return self.best_rounds
        return iteration_range[0], iteration_range[1] or self.best_rounds[1]

    def best_model(self) -> Model:
        """The model without the rounds that follow the best, for importances and exports."""
        model, (_, stop) = self.snapshot.require_features(), self.best_rounds
        return replace(model, forest=model.forest.sliced(0, stop)) if 0 < stop < model.n_rounds else model

    @property
    def has_rewritten_best(self) -> bool:
        """Whether later rounds have changed the best round's weights, as dropout and gblinear do."""
        model, params, best = self.model, self.params, self._best
        is_rewriting = bool(model.linear or has_dropout(params) or model.forest.is_weighted)
        return best is not None and best.n_rounds < model.n_rounds and is_rewriting

    def restore_best(self) -> None:
        """If no range of rounds gives the best round's model any more, go back to that model."""
        with self.lock:
            if self._best is not None and self.has_rewritten_best:
                self.change_model(forest=self._best.forest, linear=self._best.linear)
                self.forget_caches()

    # Copies

    def model_to_save(self) -> Model:
        """The model with the parameters and attributes that its file keeps."""
        snapshot = self.snapshot
        snapshot.require_features()
        return settings.for_saving(snapshot, self.attributes)

    def copy(self, eval_sets: Iterable[Matrix] = ()) -> Self:
        """An independent learner. Trees never change, so they are shared."""
        other = type(self)(settings.detached(self.snapshot), self.attributes, eval_sets)
        other.record = self.record
        return other

    def sliced(self, start: int, stop: int, step: int = 1) -> Self:
        """An independent learner with some of the rounds, and no record of early stopping."""
        snapshot = self.snapshot
        if snapshot.model.linear is not None:
            raise XGBoostError("Slice is not supported by gblinear, which keeps only its latest weights.")
        forest = snapshot.model.forest.sliced(start, stop, step)
        part = type(self)(settings.detached(snapshot.changed(forest=forest)), self.attributes)
        part.set_attributes({"best_iteration": None, "best_score": None})
        part.record = self.record
        return part


def _warn_once(given: set[str], params: Params, note: str) -> None:
    if note not in given and choices.verbosity_of(params):
        given.add(note)
        warn(note)

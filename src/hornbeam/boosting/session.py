"""Everything that a booster holds only while it trains: threads, margins, bound metrics and the trainer.

Nothing here is told of changes. Each part records what it was made from, and is checked against the snapshot
and the matrix of every call. Matrices are held weakly, so what belongs to one goes when it does.
"""

import functools
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

from hornbeam.boosting import checks, choices
from hornbeam.boosting.gbtree import GBTree
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.revising import TreeUpdater
from hornbeam.boosting.settings import started
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.trainer import EmptyTrainer, Trainer
from hornbeam.data.notices import warn
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.metrics import Metric
from hornbeam.model.forest import Forest
from hornbeam.params import Params, changed_names
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool, thread_count


class Matrix(Protocol):
    def get_dataset(self) -> Dataset: ...


def metrics_of(snapshot: Snapshot) -> list[Metric]:
    return snapshot.make_metrics()


class Session:
    """For one thread at a time. The rows of `watched` matrices follow each new tree as it is grown."""

    def __init__(
        self, watched: Iterable[Matrix] = (), originals: Forest | None = None, has_announced: bool = False
    ) -> None:
        self._watched = [weakref.ref(matrix) for matrix in watched]
        self._margins: weakref.WeakKeyDictionary[Matrix, CachedMargins] = weakref.WeakKeyDictionary()
        self._trainers: weakref.WeakKeyDictionary[Matrix, Trainer] = weakref.WeakKeyDictionary()
        self._metrics: tuple[object, list[Metric]] = (None, [])
        self._thread_pool: ThreadPool | None = None
        self._originals = originals  # under process_type="update", once they have been set aside
        self._has_announced = has_announced
        self._notes: set[str] = set()
        self._has_base_margin: bool | None = None  # of the matrix being trained on
        self.timer: Any = None

    def _notify(self, params: Params, note: str) -> None:
        if note not in self._notes and choices.verbosity_of(params):
            self._notes.add(note)
            warn(note)

    def thread_pool(self, params: Params) -> ThreadPool:
        if self._thread_pool is None or self._thread_pool.size != thread_count(params.nthread):
            self._thread_pool = ThreadPool(params.nthread)
        return self._thread_pool

    def share_threads(self, other: "Session", params: Params) -> None:
        self._thread_pool = other.thread_pool(params)

    def forget_originals(self) -> None:
        self._originals = self._has_base_margin = None
        self._trainers.clear()

    def forget_progress(self) -> None:
        """After a round that was cut short, at whatever point: nothing that it touched is trusted again."""
        self._trainers, self._margins = weakref.WeakKeyDictionary(), weakref.WeakKeyDictionary()

    def close(self) -> None:
        if self._thread_pool is not None:
            self._thread_pool.__exit__()

    def _cached(self, snapshot: Snapshot, matrix: Matrix) -> CachedMargins:
        cached = self._margins.get(matrix)
        if cached is None or not cached.suits(matrix.get_dataset(), snapshot):
            cached = self._margins[matrix] = CachedMargins(matrix.get_dataset(), snapshot)
        return cached

    def margins(self, snapshot: Snapshot, matrix: Matrix) -> F32:
        """Outputs by rows. The array is the cache itself."""
        cached = self._cached(snapshot, matrix)
        cached.bring_up_to(snapshot, self.thread_pool(snapshot.params))
        return cached.values

    def knows(self, snapshot: Snapshot, matrix: Matrix) -> bool:
        cached = self._margins.get(matrix)
        return cached is not None and cached.suits(matrix.get_dataset(), snapshot)

    @property
    def is_training(self) -> bool:
        return bool(self._trainers)

    def metrics(self, snapshot: Snapshot) -> list[Metric]:
        # A new objective comes with any change that metrics could see.
        if self._metrics[0] is not snapshot.objective:
            self._metrics = snapshot.objective, metrics_of(snapshot)
        return self._metrics[1]

    def evaluate(self, snapshot: Snapshot, matrix: Matrix, name: str) -> list[tuple[str, str, float]]:
        cached, metrics = self._cached(snapshot, matrix), self.metrics(snapshot)
        if not cached.dataset.total_rows and matrix in self._trainers:  # nothing to learn, and so no loss
            return [(name, each.name, 0.0) for each in metrics]
        if cached.evaluations[0] is not metrics:
            known = checks.uses_base_margin(snapshot.model)
            expected = self._has_base_margin if known is None else known
            checks.check_base_margin(expected, cached.dataset, f"the evaluation set {name!r}")
        thread_pool = self.thread_pool(snapshot.params)
        cached.bring_up_to(snapshot, thread_pool)
        if cached.evaluations[0] is not metrics:
            targets = cached.dataset.targets
            cached.evaluations = metrics, [(each.name, each.bind(targets, cached.values)) for each in metrics]
        return [
            (name, metric, float(evaluation(thread_pool))) for metric, evaluation in cached.evaluations[1]
        ]

    def prepare(self, snapshot: Snapshot, matrix: Matrix, is_custom: bool) -> tuple[Snapshot, Trainer]:
        """The snapshot that the next round builds on, and the trainer for it."""
        trainer, params = self._trainers.get(matrix), snapshot.params
        if (
            trainer is not None
            and trainer.objective is snapshot.objective
            and trainer.margins.suits(matrix.get_dataset(), snapshot)
            and snapshot.model.forest is not self._originals
        ):
            if trainer.params is params:
                return snapshot, trainer
            if changed_names(trainer.params, params) <= {"learning_rate"}:
                trainer.set_learning_rate(params)
                return snapshot, trainer
        del trainer
        self._trainers.clear()  # free its memory before the next is made
        snapshot = self._starting_point(snapshot, matrix.get_dataset(), is_custom)
        trainer = self._trainers[matrix] = self._make_trainer(snapshot, matrix)
        return snapshot, trainer

    def _starting_point(self, snapshot: Snapshot, dataset: Dataset, is_custom: bool) -> Snapshot:
        model, params = snapshot.model, snapshot.params
        if not self._has_announced:
            choices.announce(params)
            self._has_announced = True
        if not dataset.total_rows:
            warn("Empty dataset: the training data has no rows, so nothing is learnt.")
        elif model.n_rounds and dataset.schema.names and not model.schema.names:
            dataset.conformed(model.schema)
            snapshot = snapshot.changed(schema=model.schema.with_names(dataset.schema.names))
        if model.n_rounds:
            checks.check_continued_data(snapshot, dataset)
        self._has_base_margin = dataset.targets.base_margin is not None
        self.metrics(snapshot)  # a bad name should not wait for the first evaluation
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
            return started(snapshot, dataset, self.thread_pool(params), is_custom)
        if not is_custom and (found := snapshot.objective.n_outputs(dataset.targets)) != model.n_outputs:
            raise XGBoostError(
                f"Invalid shape of labels: they make {found} outputs, not the model's {model.n_outputs}."
            )
        return snapshot

    def _make_trainer(self, snapshot: Snapshot, matrix: Matrix) -> Trainer:
        margins, thread_pool = self._cached(snapshot, matrix), self.thread_pool(snapshot.params)
        if snapshot.device is not None and (self._originals is not None or snapshot.model.linear is not None):
            self._notify(snapshot.params, choices.stays_on_cpu("updating trees and `gblinear`"))
        if self._originals is not None:
            return TreeUpdater(snapshot, margins, thread_pool, self._originals)
        if not margins.dataset.total_rows:
            return EmptyTrainer(snapshot, margins, thread_pool)
        if snapshot.model.linear is not None:
            from hornbeam.boosting.gblinear import GBLinear

            return GBLinear(snapshot, margins, thread_pool)
        others = dict.fromkeys(
            each for ref in self._watched if (each := ref()) is not None and each is not matrix
        )
        followers = [self._cached(snapshot, each) for each in others]
        notify = functools.partial(self._notify, snapshot.params)
        trainer = GBTree(snapshot, margins, thread_pool, followers, notify)
        self.timer = trainer.engine.timer
        return trainer

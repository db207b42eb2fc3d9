"""A matrix's margins, kept between rounds together with what they were computed from."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hornbeam.boosting.checks import check_bins
from hornbeam.boosting.custom import Score
from hornbeam.boosting.snapshot import AnyPredictor, Snapshot
from hornbeam.dataset import Dataset
from hornbeam.metrics import Metric
from hornbeam.model.forest import FlatTrees, Forest
from hornbeam.model.model import Model
from hornbeam.model.tree import Tree
from hornbeam.predict.engine import Threads
from hornbeam.predict.predictor import make_predictor
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import Device


def add_margins(
    predictor: AnyPredictor, dataset: Dataset, margins: F32, threads: Threads, device: "Device | None" = None
) -> None:
    """Add the model's output for every row to `margins`, which is rows by outputs."""
    for start, table in dataset.blocks():
        predictor.add_margins(table, margins[start : start + table.n_rows], threads, device)


class CachedMargins:
    """The margins of one matrix. `values`, outputs by rows, is never replaced, since kernels are bound to it.

    `source` is the matrix's own dataset, and `dataset` has those rows as the model reads them.
    """

    def __init__(self, source: Dataset, snapshot: Snapshot) -> None:
        model = snapshot.require_features()
        self.source, self.schema = source, model.schema
        self.dataset = source.conformed(model.schema, True)
        self.values = source.space.zeros((model.n_outputs, source.n_rows), np.float32)
        self.lineage: object = None  # of the snapshot that the values are for; None if there is none
        self.n_rounds = 0
        self._checked_trees: tuple[Tree, ...] = ()
        # A fork shares mapped files where it would copy memory, so the child needs margins of its own.
        self._process = os.getpid() if source.space.is_disk else None
        # While a GPU trains, its copy of the values, and whether that has rounds which they lack.
        self._on_device: Any = None
        self._is_behind = False
        self.metrics: list[Metric] | None = None  # those that `evaluate` last bound to the values
        self._bound_metrics: list[tuple[str, Callable[[ThreadPool], float]]] = []

    def suits(self, source: Dataset, snapshot: Snapshot) -> bool:
        """Whether these are still the right rows and outputs. The values may be behind."""
        model = snapshot.model
        if self._process and self._process != os.getpid():
            return False
        return source is self.source and model.schema is self.schema and model.n_outputs == len(self.values)

    def is_current(self, snapshot: Snapshot) -> bool:
        return self.lineage is snapshot.lineage and self.n_rounds == snapshot.model.n_rounds

    def is_kept_on_device(self, snapshot: Snapshot) -> bool:
        return self._on_device is not None and self.is_current(snapshot)

    def hand_to(self, on_device: Any) -> None:
        """Call before a round that adds to this array on a GPU, and so leaves `values` behind."""
        if self._on_device is not on_device:
            on_device.set(self._on_device.get() if self._is_behind else self.values)
        self._on_device, self._is_behind = on_device, True

    def take_back(self) -> None:
        """Call before writing to `values`, which leaves any copy on a GPU behind."""
        self._on_device, self._is_behind = None, False

    def bring_up_to(self, snapshot: Snapshot, threads: Threads) -> None:
        """Score the rounds that the values lack."""
        if self._is_behind:
            self._on_device.get(self.values)
            self._is_behind = False
        if self.is_current(snapshot):
            return
        model = snapshot.model
        if self.lineage is snapshot.lineage and self.n_rounds < model.n_rounds:
            self._add(snapshot, model.forest.sliced(self.n_rounds, model.n_rounds), threads)
        else:
            self.score_afresh(snapshot, model.forest, threads)
        self.lineage, self.n_rounds = snapshot.lineage, model.n_rounds

    def evaluate(
        self, snapshot: Snapshot, metrics: list[Metric], name: str, thread_pool: ThreadPool
    ) -> list[Score]:
        """The snapshot's score by each metric, under the data name `name`."""
        self.bring_up_to(snapshot, thread_pool)
        if self.metrics is not metrics:
            bound = [(each.name, each.bind(self.dataset.targets, self.values)) for each in metrics]
            self.metrics, self._bound_metrics = metrics, bound
        return [(name, metric, float(compute(thread_pool))) for metric, compute in self._bound_metrics]

    def score_afresh(self, snapshot: Snapshot, forest: Forest, threads: Threads) -> None:
        """Score `forest` in place of the snapshot's own."""
        self.lineage, base_margin = None, self.dataset.targets.base_margin
        self.values.T[...] = snapshot.starting_margins(
            1 if base_margin is None else self.source.n_rows, base_margin
        )
        self._add(snapshot, forest, threads)

    def check_bins(self, model: Model, forest: Forest) -> None:
        """Raise if the matrix keeps only bins, and they cannot decide this forest's splits."""
        if self.source.table is None:
            trees, checked = forest.trees, self._checked_trees
            unchecked = trees[len(checked) :] if trees[: len(checked)] == checked else trees
            check_bins(self.source, self.dataset, model, FlatTrees.join(unchecked))
            self._checked_trees = trees

    def _add(self, snapshot: Snapshot, forest: Forest, threads: Threads) -> None:
        self.lineage = None  # in case of an interruption
        self.take_back()
        model = snapshot.model
        if forest.n_trees or model.linear is not None:
            self.check_bins(model, model.forest)
            predictor = snapshot.predictor() if forest is model.forest else make_predictor(model, forest)
            add_margins(predictor, self.dataset, self.values.T, threads, snapshot.device)

"""A matrix's margins, kept between rounds together with what they were computed from."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hornbeam.backends.walking import TreeWalker
from hornbeam.boosting.checks import check_bins, with_values_if_needed
from hornbeam.boosting.custom import Score
from hornbeam.boosting.dart import Drop, LeafValues, has_dropout
from hornbeam.boosting.snapshot import AnyPredictor, Snapshot
from hornbeam.data.table import OnDevice
from hornbeam.dataset import Dataset
from hornbeam.metrics import Metric
from hornbeam.model.forest import FlatTrees, Forest
from hornbeam.model.model import Model
from hornbeam.model.tree import Tree
from hornbeam.predict.engine import Threads
from hornbeam.predict.linear import LinearScorer
from hornbeam.predict.predictor import make_predictor
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import Device

# Up to so many trees are walked from their nodes, if that takes no more walks than preparing them is worth.
_FEW_TREES, _FEW_WALKS = 16, 20_000
_LEAST_SHARED_WALKS = 200_000  # fewer are done before another thread would wake


def add_margins(
    predictor: AnyPredictor, dataset: Dataset, margins: F32, threads: Threads, device: "Device | None" = None
) -> None:
    """Add the model's output for every row to `margins`, which is rows by outputs."""
    for start, table in dataset.blocks():
        predictor.add_margins(table, margins[start : start + table.n_rows], threads, device)


class GrowingPredictor:
    """Predictors for consecutive runs of a growing model's rounds, for scoring a new matrix in each round.

    A new run swallows those before it that are not much longer. So there are few runs, and each tree is
    prepared only a few times (the logarithmic method of Bentley and Saxe, 1980).
    """

    def __init__(self) -> None:
        self._lineage: object = None
        self._runs: list[tuple[int, int, AnyPredictor]] = []  # the first round and the one after the last

    def cover(self, snapshot: Snapshot) -> tuple[list[AnyPredictor], int]:
        """The predictors in order, and the number of rounds that they cover: all but the latest few."""
        model, stop = snapshot.model, snapshot.model.forest.n_rounds
        runs = [run for run in self._runs if run[1] <= stop] if self._lineage is snapshot.lineage else []
        start = runs[-1][1] if runs else 0
        if (stop - start) * model.forest.n_trees > _FEW_TREES * stop:
            while runs and start - runs[-1][0] <= 2 * (stop - start):
                start = runs.pop()[0]
            part = make_predictor(model, model.forest.sliced(start, stop)) if start else snapshot.predictor()
            runs, start = [*runs, (start, stop, part)], stop
        self._lineage, self._runs = snapshot.lineage, runs
        return [predictor for _, _, predictor in runs], start


class CachedMargins:
    """The margins of one matrix. `values`, outputs by rows, is never replaced, since kernels are bound to it.

    `source` is the matrix's own dataset, and `dataset` has those rows as the model reads them.
    """

    def __init__(self, source: Dataset, snapshot: Snapshot, growing: GrowingPredictor) -> None:
        model, self._growing = snapshot.require_features(), growing
        self.source, self.schema = source, model.schema
        rows = with_values_if_needed(source, model)
        self.dataset, self.has_values = rows.conformed(model.schema, True), rows.table is not None
        self.values = source.space.zeros((model.n_outputs, source.n_rows), np.float32)
        self.lineage: object = None  # of the snapshot that the values are for; None if there is none
        self.n_rounds = 0
        self._was_weighted = False  # when last scored afresh
        self._leaf_values: LeafValues | None = None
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

    def bring_up_to(self, snapshot: Snapshot, thread_pool: ThreadPool) -> None:
        """Score the rounds that the values lack."""
        if self._is_behind:
            self._on_device.get(self.values)
            self._is_behind = False
        if self.is_current(snapshot):
            return
        model = snapshot.model
        if self.lineage is snapshot.lineage and self.n_rounds < model.forest.n_rounds:
            self._add(snapshot, model.forest.sliced(self.n_rounds, model.n_rounds), thread_pool)
        else:
            self.score_afresh(snapshot, thread_pool)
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

    def score_afresh(self, snapshot: Snapshot, thread_pool: ThreadPool, drop: Drop | None = None) -> None:
        """Score the whole model, or all of it that `drop` keeps."""
        model, dataset, base_margin = snapshot.model, self.dataset, self.dataset.targets.base_margin
        self.lineage = None
        self.take_back()
        self.values.T[...] = snapshot.starting_margins(
            1 if base_margin is None else dataset.n_rows, base_margin
        )
        if model.linear is not None:
            self.check_bins(model, model.forest)
            linear = model.linear
            if not (linear.n_rounds or linear.coefficients.any() or linear.bias.any()):
                return
            if self._linear_scorer is None:
                add_margins(snapshot.predictor(), dataset, self.values.T, thread_pool)
            else:
                self._linear_scorer.add(linear.coefficients, linear.bias, thread_pool)
        elif drop is not None or (has_dropout(snapshot.params) and model.forest.is_weighted):
            self._add_weighted(snapshot, drop, thread_pool)
        elif model.n_rounds:
            self.check_bins(model, model.forest)
            predictors, n_covered = self._growing.cover(snapshot)
            threads = thread_pool if dataset.n_rows * model.forest.n_trees > _LEAST_SHARED_WALKS else 1
            for predictor in predictors:
                add_margins(predictor, dataset, self.values.T, threads, snapshot.device)
            self._add(snapshot, model.forest.sliced(n_covered, model.n_rounds), thread_pool)

    def _add_weighted(self, snapshot: Snapshot, drop: Drop | None, thread_pool: ThreadPool) -> None:
        """Under dropout, rows that are scored a second time are likely to be scored in every round."""
        forest, is_repeated, self._was_weighted = snapshot.model.forest, self._was_weighted, True
        if is_repeated and self._is_on_host(snapshot) and LeafValues.suits(self.dataset, forest):
            self.check_bins(snapshot.model, forest)
            self._leaf_values = self._leaf_values or LeafValues(self.dataset)
            if self._leaf_values.add_margins(forest, drop, self.values, thread_pool):
                return
        self._leaf_values = None
        self._add(snapshot, forest if drop is None else drop.kept(), thread_pool)

    def check_bins(self, model: Model, forest: Forest) -> None:
        """Raise if the matrix keeps only bins, and they cannot decide this forest's splits."""
        if not self.has_values:
            trees, checked = forest.trees, self._checked_trees
            unchecked = trees[len(checked) :] if trees[: len(checked)] == checked else trees
            check_bins(self.source, self.dataset, model, FlatTrees.join(unchecked))
            self._checked_trees = trees

    def _is_on_host(self, snapshot: Snapshot) -> bool:
        return snapshot.device is None and not isinstance(self.dataset.table, OnDevice)

    @cached_property
    def _linear_scorer(self) -> LinearScorer | None:
        table = self.dataset.table
        return None if table is None or self.dataset.space.is_disk else LinearScorer(table, self.values.T)

    @cached_property
    def _walker(self) -> TreeWalker:
        return TreeWalker(self.dataset, self.values)

    def _add(self, snapshot: Snapshot, forest: Forest, thread_pool: ThreadPool) -> None:
        self.lineage = None  # in case of an interruption
        self.take_back()
        model, n_trees = snapshot.model, forest.n_trees
        if not n_trees:
            return
        self.check_bins(model, model.forest)
        is_little = n_trees == 1 or (n_trees <= _FEW_TREES and n_trees * self.dataset.n_rows <= _FEW_WALKS)
        if is_little and self._is_on_host(snapshot):
            trees = list(zip(forest.trees, forest.outputs.tolist(), strict=True))
            self._walker.walk(trees, thread_pool, forest.weights.tolist())
        else:
            predictor = snapshot.predictor() if forest is model.forest else make_predictor(model, forest)
            add_margins(predictor, self.dataset, self.values.T, thread_pool, snapshot.device)

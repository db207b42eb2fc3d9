"""The base class of the kinds of round: `GBTree`, `TreeUpdater` and `GBLinear`."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.model.tree import NODE, Tree
from hornbeam.objectives.base import GradientStep
from hornbeam.params import Params
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool


class Trainer(ABC):
    """Adds rounds on one training matrix, under one set of parameters."""

    def __init__(self, snapshot: Snapshot, margins: CachedMargins, thread_pool: ThreadPool) -> None:
        self.params, self.objective = snapshot.params, snapshot.objective
        self.margins, self.thread_pool = margins, thread_pool

    def set_learning_rate(self, params: Params) -> None:
        """Take parameters that differ only in the learning rate. Any other change needs a new trainer."""
        self.params = params

    def update_margins(self, snapshot: Snapshot) -> None:
        """Make the training margins those at which the next round takes its gradients."""
        self.margins.bring_up_to(snapshot, self.thread_pool)

    @abstractmethod
    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        """The snapshot with one more round. Cached margins either include it, or are marked as behind."""

    @cached_property
    def _bound_objective(self) -> tuple[F32, GradientStep]:
        pairs = self.margins.dataset.space.zeros((*self.margins.values.shape, 2), np.float32)
        return pairs, self.objective.bind(self.margins.dataset.targets, self.margins.values, pairs)

    def _gradient_pairs(self, snapshot: Snapshot, custom: Gradients | None) -> F32:
        """The custom gradients if there are any, or else the objective's."""
        if custom is not None:
            return custom.pairs
        self.update_margins(snapshot)
        pairs, compute = self._bound_objective
        compute(self.thread_pool, snapshot.model.n_rounds)
        return pairs


class EmptyTrainer(Trainer):
    """For a matrix without rows. Its rounds change no prediction."""

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        model, n_parallel = snapshot.model, self.params.num_parallel_tree
        if model.linear is not None:
            return snapshot.changed(linear=replace(model.linear, n_rounds=model.n_rounds + 1))
        leaf = np.zeros(1, NODE)
        leaf["left"] = leaf["right"] = leaf["parent"] = -1
        has_vectors = self.params.multi_strategy == "multi_output_tree" and model.n_outputs > 1
        vectors = np.zeros((1, model.n_outputs), np.float32) if has_vectors else None
        tree, outputs = (
            Tree(leaf, np.empty(0, np.int32), vectors),
            range(1 if has_vectors else model.n_outputs),
        )
        grown = [(tree, output) for output in outputs for _ in range(n_parallel)]
        return snapshot.extended(model.forest.appended(grown, 1.0, n_parallel))

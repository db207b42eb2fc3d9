"""The tree booster: each round grows new trees, with dropout (DART) if the parameters ask for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hornbeam.backends.base import Backend, Scored
from hornbeam.boosting import choices
from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.dart import Drop, draw_drop, has_dropout
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.rounds import TreeBooster
from hornbeam.boosting.sketching import project
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.updaters import Round, TreeTrainer
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.params import Params
from hornbeam.runtime.hashing import make_key
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool


class GBTree(TreeTrainer):
    """Its `engine` grows the trees, and adds them to the margins of the training matrix and the eval sets.

    `notify` is told of work that was meant for a GPU and is done on the CPU.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        margins: CachedMargins,
        thread_pool: ThreadPool,
        eval_sets: Sequence[CachedMargins],
        notify: Callable[[str], None],
        spare: Backend | None,
    ) -> None:
        super().__init__(snapshot, margins, thread_pool)
        self._engine_params = choices.for_growing(self.params, snapshot.model, margins.dataset)
        # Only `hist` checks that a quantile matrix has the right bins. Otherwise it is left to be scored
        # when it is needed, which checks that too.
        is_hist = self._engine_params.tree_method == "hist"
        eval_sets = [
            each for each in eval_sets if each.has_values or (is_hist and each.dataset is each.source)
        ]
        self._tracked = [margins, *eval_sets]
        self._device, self._notify = snapshot.device, notify
        self.engine = self._make_engine(
            self._engine_params, margins.values, [(each.dataset, each.values) for each in eval_sets], spare
        )
        self._has_dropout = has_dropout(self.params)
        # Without `refresh`, the engine applies `prune` itself.
        self._updaters = self.params.updater[1:] if "refresh" in self.params.updater else ()
        self._draft_engine: tuple[int, TreeBooster] | None = None  # with its number of outputs
        self._projections: F32 | None = None
        if self.params.split_outputs and self.params.split_outputs < snapshot.model.n_outputs:
            shape = (self.params.split_outputs, margins.dataset.n_rows, 2)
            self._projections = margins.dataset.space.zeros(shape, np.float32)

    def _make_engine(
        self, params: Params, margins: F32, eval_sets: Sequence[Scored], spare: Backend | None = None
    ) -> TreeBooster:
        training = params, self.objective, self.margins.dataset, margins, eval_sets
        return TreeBooster(*training, self.thread_pool, self._device, self._notify, spare)

    def set_learning_rate(self, params: Params) -> None:
        self._engine_params = replaced(self._engine_params, learning_rate=params.learning_rate)
        self.engine.set_learning_rate(self._engine_params)
        if self._draft_engine is not None:
            self._draft_engine[1].set_learning_rate(self._engine_params)
        self.params = params

    def update_margins(self, snapshot: Snapshot) -> None:
        drop = draw_drop(self.params, snapshot.model.forest)
        if drop is None:
            self.margins.bring_up_to(snapshot, self.thread_pool)
        else:
            self.margins.score_afresh(snapshot, self.thread_pool, drop)

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        forest, tracked, device_margins = snapshot.model.forest, self._tracked, self.engine.device_margins
        drop = draw_drop(self.params, forest) if self._has_dropout else None
        has_split_grad = gradients is not None and gradients.for_splits is not None
        if self._updaters or has_split_grad or self._projections is not None:
            gradients = gradients or Gradients(self._gradient_pairs(snapshot, None))
            grown = self._apply_updaters(
                self._grow_draft(forest, gradients), self._updaters, snapshot, gradients
            )
            return self._with_round(snapshot, grown, drop)

        if drop is None:
            for margins in tracked:
                if not (device_margins and margins.is_kept_on_device(snapshot)):
                    margins.bring_up_to(snapshot, self.thread_pool)
        elif gradients is None:
            self.update_margins(snapshot)
        for index, margins in enumerate(tracked):
            margins.lineage = None  # until the round is whole
            if device_margins:
                margins.hand_to(device_margins[index])
            else:
                margins.take_back()
        grown = self.engine.boost(forest, None if gradients is None else gradients.pairs)
        after = self._with_round(snapshot, grown, drop)
        if drop is None:  # otherwise the weights have changed, and the margins must be scored again
            for margins in tracked:
                margins.lineage, margins.n_rounds = after.lineage, forest.n_rounds + 1
        return after

    def _with_round(self, snapshot: Snapshot, grown: Round, drop: Drop | None) -> Snapshot:
        n_parallel = self.params.num_parallel_tree
        if drop is None:
            return snapshot.extended(snapshot.model.forest.appended(grown, 1.0, n_parallel))
        return snapshot.changed(forest=drop.rescaled().appended(grown, drop.new_weight, n_parallel))

    def _grow_draft(self, forest: Forest, gradients: Gradients) -> Round:
        """Grow trees whose leaves will be replaced, on a second engine whose margins nothing reads."""
        params, dataset, pairs = self._engine_params, self.margins.dataset, gradients.pairs
        for_splits = pairs if gradients.for_splits is None else gradients.for_splits
        if for_splits is not pairs:
            choices.check_reduced_gradients(params, "split_grad")
            if len(pairs) == 1:
                raise XGBoostError("split_grad needs vector leaves, but the model has one output.")
        if self._projections is not None and len(self._projections) < len(for_splits):
            project(for_splits, self._projections, make_key(params.seed, forest.n_rounds), self.thread_pool)
            # A gain is a sum over the outputs.
            params = replaced(params, gamma=params.gamma * len(self._projections) / len(for_splits))
            for_splits = self._projections
        if self._draft_engine is None or self._draft_engine[0] != len(for_splits):
            unused_margins = dataset.space.zeros(for_splits.shape[:2], np.float32)
            self._draft_engine = len(for_splits), self._make_engine(params, unused_margins, ())
        grown = self._draft_engine[1].boost(forest, for_splits)
        if for_splits is pairs or dataset.targets.communicator.min(np.array_equal(for_splits, pairs)):
            return grown  # the leaves come from the full gradients already
        grown = [
            (replace(tree, vectors=np.zeros((len(tree.nodes), len(pairs)), np.float32)), 0)
            for tree, _ in grown
        ]
        return self._refresher.refresh(grown, pairs, replaced(params, refresh_leaf=True))

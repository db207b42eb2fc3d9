"""The kinds of round: growing trees, revising existing ones, and descending on linear weights.

A trainer belongs to one training matrix. `boost` takes a snapshot to the next, and keeps the cached margins
truthful: either they follow the round, or they are left to be scored when next needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hornbeam.backends.base import Scored
from hornbeam.boosting import checks, choices
from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.dropout import Drop, draw_drop
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.revising import prune, refresh
from hornbeam.boosting.rounds import TreeBooster
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.tree_params import make_tree_params
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.tree import NODE, Tree
from hornbeam.objectives.base import GradientStep
from hornbeam.params import Params, resolve_constraints
from hornbeam.params.parsing import replaced
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.tree.state import TreeParams

Round = list[tuple[Tree, int]]  # each tree and its output


class Trainer:
    def __init__(self, snapshot: Snapshot, margins: CachedMargins, thread_pool: ThreadPool) -> None:
        self.params, self.objective = snapshot.params, snapshot.objective
        self.margins, self.thread_pool = margins, thread_pool

    def set_learning_rate(self, params: Params) -> None:
        self.params = params

    def score(self, snapshot: Snapshot) -> None:
        """Make the training margins those at which the next round takes its gradients."""
        self.margins.bring_up_to(snapshot, self.thread_pool)

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        raise NotImplementedError

    @cached_property
    def _bound_objective(self) -> tuple[F32, GradientStep]:
        pairs = self.margins.dataset.space.zeros((*self.margins.values.shape, 2), np.float32)
        return pairs, self.objective.bind(self.margins.dataset.targets, self.margins.values, pairs)

    def _pairs(self, snapshot: Snapshot, gradients: Gradients | None) -> F32:
        if gradients is not None:
            return gradients.pairs
        self.score(snapshot)
        pairs, compute = self._bound_objective
        compute(self.thread_pool, snapshot.model.n_rounds)
        return pairs

    @cached_property
    def _rules(self) -> TreeParams:
        schema = self.margins.schema
        params = resolve_constraints(self.params, schema.names, schema.n_features)
        return make_tree_params(params, self.objective, self.margins.dataset)

    def _revised(
        self, grown: Round, updaters: Sequence[str], snapshot: Snapshot, gradients: Gradients | None
    ) -> Round:
        for updater in updaters:
            if updater == "prune":
                grown = [(prune(tree, self.params), output) for tree, output in grown]
            else:
                pairs = self._pairs(snapshot, gradients)
                grown = refresh(
                    grown, self.margins.dataset, pairs, self.params, self._rules, self.thread_pool
                )
        return grown

    def _extended(self, snapshot: Snapshot, forest: Forest) -> Snapshot:
        return Snapshot(
            replaced(snapshot.model, forest=forest), self.params, self.objective, snapshot.lineage
        )


class Growing(Trainer):
    def __init__(
        self,
        snapshot: Snapshot,
        margins: CachedMargins,
        thread_pool: ThreadPool,
        followers: Sequence[CachedMargins],
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(snapshot, margins, thread_pool)
        self._engine_params = choices.for_growing(self.params, snapshot.model, margins.dataset)
        # Other methods would route rows by values that are decoded from bins, unchecked.
        is_hist = self._engine_params.tree_method == "hist"
        followers = [
            each
            for each in followers
            if each.source.table is not None or (is_hist and each.dataset is each.source)
        ]
        self._tracked = [margins, *followers]
        self._device, self._notify = snapshot.device, notify
        self.engine = self._make_engine(margins.values, [(each.dataset, each.values) for each in followers])
        self._has_dropout = bool(self.params.rate_drop or self.params.one_drop)
        self._revisers = self.params.updater[1:] if "refresh" in self.params.updater else ()
        self._side_engine: tuple[int, TreeBooster] | None = None

    def _make_engine(self, margins: F32, eval_sets: Sequence[Scored]) -> TreeBooster:
        training = self._engine_params, self.objective, self.margins.dataset, margins, eval_sets
        return TreeBooster(*training, self.thread_pool, self._device, self._notify)

    def _catch_up(self, snapshot: Snapshot) -> None:
        for margins in self._tracked:
            if not (self.engine.device_margins and margins.is_kept_on_device(snapshot)):
                margins.bring_up_to(snapshot, self.thread_pool)

    def _grow_round(self, forest: Forest, pairs: F32 | None) -> Round:
        for index, margins in enumerate(self._tracked):
            if self.engine.device_margins:
                margins.hand_to(self.engine.device_margins[index])
            else:
                margins.take_back()
        return self.engine.boost(forest, pairs)

    def set_learning_rate(self, params: Params) -> None:
        self._engine_params = replaced(self._engine_params, learning_rate=params.learning_rate)
        self.engine.set_learning_rate(self._engine_params)
        self.params, self._side_engine = params, None

    def score(self, snapshot: Snapshot) -> None:
        drop = draw_drop(self.params, snapshot.model.forest)
        if drop is None:
            self.margins.bring_up_to(snapshot, self.thread_pool)
        else:
            self.margins.score_afresh(snapshot, drop.kept(), self.thread_pool)

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        forest = snapshot.model.forest
        drop = draw_drop(self.params, forest) if self._has_dropout else None
        if self._revisers or (gradients is not None and gradients.for_splits is not None):
            gradients = gradients or Gradients(self._pairs(snapshot, None))
            grown = self._grow_aside(forest, gradients)
            return self._with_round(snapshot, self._revised(grown, self._revisers, snapshot, gradients), drop)

        tracked, pairs = self._tracked, None if gradients is None else gradients.pairs
        if drop is None:
            self._catch_up(snapshot)
        elif gradients is None:
            self.score(snapshot)
        for margins in tracked:
            margins.lineage = None  # until the round is whole
        after = self._with_round(snapshot, self._grow_round(forest, pairs), drop)
        if drop is None:
            for margins in tracked:
                margins.lineage, margins.n_rounds = after.lineage, forest.n_rounds + 1
        return after

    def _with_round(self, snapshot: Snapshot, grown: Round, drop: Drop | None) -> Snapshot:
        n_parallel = self.params.num_parallel_tree
        if drop is None:
            return self._extended(snapshot, snapshot.model.forest.appended(grown, 1.0, n_parallel))
        return snapshot.changed(forest=drop.rescaled().appended(grown, drop.new_weight, n_parallel))

    def _grow_aside(self, forest: Forest, gradients: Gradients) -> Round:
        """Trees whose leaves are yet to change, and so must not be added to the margins."""
        params, dataset, pairs = self._engine_params, self.margins.dataset, gradients.pairs
        guide = pairs if gradients.for_splits is None else gradients.for_splits
        has_vectors = params.multi_strategy == "multi_output_tree" and len(pairs) > 1
        if guide is not pairs and not has_vectors:
            raise XGBoostError("split_grad needs vector leaves: set multi_strategy='multi_output_tree'.")
        if guide is not pairs and params.monotone_constraints:
            raise XGBoostError("Monotonic constraints are not supported with reduced gradients (split_grad).")
        if self._side_engine is None or self._side_engine[0] != len(guide):
            unused_margins = dataset.space.zeros(guide.shape[:2], np.float32)
            self._side_engine = len(guide), self._make_engine(unused_margins, ())
        grown = self._side_engine[1].boost(forest, guide)
        if guide is pairs or dataset.targets.communicator.min(np.array_equal(guide, pairs)):
            return grown  # the leaves are right already
        grown = [
            (replace(tree, vectors=np.zeros((len(tree.nodes), len(pairs)), np.float32)), 0)
            for tree, _ in grown
        ]
        return refresh(
            grown, dataset, pairs, replaced(params, refresh_leaf=True), self._rules, self.thread_pool
        )


class Revising(Trainer):
    """Each round takes the same round of `originals` through the updaters, and adds it to the model."""

    def __init__(
        self, snapshot: Snapshot, margins: CachedMargins, thread_pool: ThreadPool, originals: Forest
    ) -> None:
        super().__init__(snapshot, margins, thread_pool)
        self._originals = originals

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        forest, originals = snapshot.model.forest, self._originals
        if forest.n_rounds >= originals.n_rounds:
            raise XGBoostError(
                f"No more tree left for updating: with process_type='update', boosting rounds can not exceed "
                f"the model's {originals.n_rounds}."
            )
        part = originals.sliced(forest.n_rounds, forest.n_rounds + 1)
        grown = list(zip(part.trees, part.outputs.tolist(), strict=True))
        self.margins.check_bins(snapshot.model, originals)
        grown = self._revised(grown, self.params.updater, snapshot, gradients)
        cure = (
            "these updaters keep leaves that break it. End `updater` with `refresh`, and set `refresh_leaf`."
        )
        checks.check_monotone(snapshot, Forest().appended(grown), cure)
        forest = forest.appended(grown)
        if originals.is_weighted:
            forest = forest.reweighted(originals.weights[: forest.n_trees])
        return self._extended(snapshot, forest)


class Idling(Trainer):
    """For a matrix without rows: rounds that change no prediction."""

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        model, n_parallel = snapshot.model, self.params.num_parallel_tree
        if model.linear is not None:
            return snapshot.changed(linear=replace(model.linear, n_rounds=model.n_rounds + 1))
        leaf = np.zeros(1, NODE)
        leaf["left"] = leaf["right"] = leaf["parent"] = -1
        has_vectors = self.params.multi_strategy == "multi_output_tree" and model.n_outputs > 1
        tree = Tree(
            leaf, np.empty(0, np.int32), np.zeros((1, model.n_outputs), np.float32) if has_vectors else None
        )
        outputs = range(1 if has_vectors else model.n_outputs)
        grown = [(tree, output) for output in outputs for _ in range(n_parallel)]
        return self._extended(snapshot, model.forest.appended(grown, 1.0, n_parallel))


class Descending(Trainer):
    def __init__(self, snapshot: Snapshot, margins: CachedMargins, thread_pool: ThreadPool) -> None:
        from hornbeam.boosting.linear import LinearBooster

        super().__init__(snapshot, margins, thread_pool)
        dataset = margins.dataset
        choices.check_linear(self.params, dataset)
        assert dataset.table is not None
        self._engine = LinearBooster(dataset.table, dataset.targets.row_weights())

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        weights, pairs = snapshot.model.linear, self._pairs(snapshot, gradients)
        assert weights is not None
        return snapshot.changed(linear=self._engine.boost(self.params, weights, pairs, self.thread_pool))

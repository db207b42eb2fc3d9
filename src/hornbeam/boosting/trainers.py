"""The kinds of round: growing trees, revising existing ones, and descending on linear weights.

A trainer belongs to one training matrix. `boost` takes a snapshot to the next, and keeps the cached margins
truthful: either they follow the round, or they are left to be scored when next needed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hornbeam.boosting import choices
from hornbeam.boosting.custom import Gradients
from hornbeam.boosting.dropout import Drop, draw_drop
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.rounds import TreeBooster
from hornbeam.boosting.rules import make_rules
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.objectives.base import GradientStep
from hornbeam.params import Params
from hornbeam.params.parsing import replaced
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32
from hornbeam.runtime.team import Team
from hornbeam.tree.state import Rules


class Trainer:
    def __init__(self, snapshot: Snapshot, margins: CachedMargins, team: Team) -> None:
        self.params, self.objective, self.margins, self.team = (
            snapshot.params,
            snapshot.objective,
            margins,
            team,
        )

    def set_learning_rate(self, params: Params) -> None:
        self.params = params

    def score(self, snapshot: Snapshot) -> None:
        """Make the training margins those at which the next round takes its gradients."""
        self.margins.bring_up_to(snapshot, self.team)

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        raise NotImplementedError

    @cached_property
    def _bound_objective(self) -> tuple[F32, GradientStep]:
        pairs = np.empty((*self.margins.values.shape, 2), np.float32)
        return pairs, self.objective.bind(self.margins.dataset.targets, self.margins.values, pairs)

    def _pairs(self, snapshot: Snapshot, gradients: Gradients | None) -> F32:
        if gradients is not None:
            return gradients.pairs
        self.score(snapshot)
        pairs, compute = self._bound_objective
        compute(self.team, snapshot.model.n_rounds)
        return pairs

    @cached_property
    def _rules(self) -> Rules:
        return make_rules(
            replaced(self.params, monotone_constraints=()), self.objective, self.margins.dataset
        )

    def _extended(self, snapshot: Snapshot, forest: Forest) -> Snapshot:
        return Snapshot(
            replaced(snapshot.model, forest=forest), self.params, self.objective, snapshot.lineage
        )


class Growing(Trainer):
    def __init__(
        self, snapshot: Snapshot, margins: CachedMargins, team: Team, followers: Sequence[CachedMargins]
    ) -> None:
        super().__init__(snapshot, margins, team)
        self._engine_params = choices.for_growing(self.params, snapshot.model, margins.dataset)
        self.engine = TreeBooster(self._engine_params, self.objective, margins.dataset, margins.values, team)
        for follower in followers:
            self.engine.follow(follower.dataset, follower.values, team)
        self._tracked = [margins, *followers]
        self._has_dropout = bool(self.params.rate_drop or self.params.one_drop)
        self._splitter: tuple[int, TreeBooster] | None = None

    def set_learning_rate(self, params: Params) -> None:
        self.params, self._splitter = params, None
        self._engine_params = replaced(self._engine_params, learning_rate=params.learning_rate)
        self.engine.retune(self._engine_params)

    def score(self, snapshot: Snapshot) -> None:
        drop = draw_drop(self.params, snapshot.model.forest)
        if drop is None:
            self.margins.bring_up_to(snapshot, self.team)
        else:
            self.margins.score_afresh(snapshot, drop.kept(), self.team)

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        forest, team = snapshot.model.forest, self.team
        drop = draw_drop(self.params, forest) if self._has_dropout else None
        if gradients is not None and gradients.for_splits is not None:
            grown = self._grow_by_other_gradients(forest.n_rounds, gradients.pairs, gradients.for_splits)
            return self._with_round(snapshot, grown, drop)

        tracked, pairs = self._tracked, None if gradients is None else gradients.pairs
        if drop is None:
            for margins in tracked:
                margins.bring_up_to(snapshot, team)
        elif gradients is None:
            self.score(snapshot)
        for margins in tracked:
            margins.lineage = None  # until the round is whole
        after = self._with_round(snapshot, self.engine.boost(forest.n_rounds, team, pairs), drop)
        if drop is None:
            for margins in tracked:
                margins.lineage, margins.n_rounds = after.lineage, forest.n_rounds + 1
        return after

    def _with_round(self, snapshot: Snapshot, grown: list[tuple[Tree, int]], drop: Drop | None) -> Snapshot:
        n_parallel = self.params.num_parallel_tree
        if drop is None:
            return self._extended(snapshot, snapshot.model.forest.appended(grown, 1.0, n_parallel))
        return snapshot.changed(forest=drop.rescaled().appended(grown, drop.new_weight, n_parallel))

    def _grow_by_other_gradients(
        self, round_index: int, pairs: F32, for_splits: F32
    ) -> list[tuple[Tree, int]]:
        from hornbeam.boosting.revising import refresh

        params, dataset = self._engine_params, self.margins.dataset
        if params.multi_strategy != "multi_output_tree" or len(pairs) == 1 or params.monotone_constraints:
            raise XGBoostError("split_grad needs vector leaves (multi_strategy) and no monotone constraints.")
        if self._splitter is None or self._splitter[0] != len(for_splits):
            unused_margins = np.zeros(for_splits.shape[:2], np.float32)
            self._splitter = (
                len(for_splits),
                TreeBooster(params, self.objective, dataset, unused_margins, self.team),
            )
        grown = [
            (replace(tree, vectors=np.zeros((len(tree.nodes), len(pairs)), np.float32)), 0)
            for tree, _ in self._splitter[1].boost(round_index, self.team, for_splits)
        ]
        return refresh(grown, dataset, pairs, replaced(params, refresh_leaf=True), self._rules, self.team)


class Revising(Trainer):
    """Each round takes the same round of `originals` through the updaters, and adds it to the model."""

    def __init__(self, snapshot: Snapshot, margins: CachedMargins, team: Team, originals: Forest) -> None:
        super().__init__(snapshot, margins, team)
        self._originals = originals

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        from hornbeam.boosting.revising import prune, refresh

        forest, originals = snapshot.model.forest, self._originals
        if forest.n_rounds >= originals.n_rounds:
            raise XGBoostError(
                f"No more tree left for updating: with process_type='update', boosting rounds can not exceed "
                f"the model's {originals.n_rounds}."
            )
        part = originals.sliced(forest.n_rounds, forest.n_rounds + 1)
        grown = list(zip(part.trees, part.outputs.tolist(), strict=True))
        for updater in self.params.updater:
            if updater == "prune":
                grown = [(prune(tree, self.params), output) for tree, output in grown]
            else:
                pairs = self._pairs(snapshot, gradients)
                grown = refresh(grown, self.margins.dataset, pairs, self.params, self._rules, self.team)
        forest = forest.appended(grown)
        if originals.is_weighted:
            forest = forest.reweighted(originals.weights[: forest.n_trees])
        return self._extended(snapshot, forest)


class Descending(Trainer):
    def __init__(self, snapshot: Snapshot, margins: CachedMargins, team: Team) -> None:
        from hornbeam.boosting.linear import LinearBooster

        super().__init__(snapshot, margins, team)
        dataset = margins.dataset
        choices.check_linear(self.params, dataset)
        assert dataset.table is not None
        self._engine = LinearBooster(dataset.table, dataset.targets.row_weights())

    def boost(self, snapshot: Snapshot, gradients: Gradients | None) -> Snapshot:
        weights, pairs = snapshot.model.linear, self._pairs(snapshot, gradients)
        assert weights is not None
        return snapshot.changed(linear=self._engine.boost(self.params, weights, pairs, self.team))

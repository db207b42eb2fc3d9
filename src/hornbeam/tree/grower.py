"""Allocating the grower's state, and reading a finished tree out of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError
from hornbeam.model.tree import NODE, Tree
from hornbeam.runtime.hashing import make_key
from hornbeam.runtime.spans import F32, aligned_zeros, lazy_empty, lazy_zeros
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.timer import TICK_WORDS
from hornbeam.tree import categorical_splits, features, screening, symmetric_splits
from hornbeam.tree.features import FeatureChoice
from hornbeam.tree.general_splits import search_general
from hornbeam.tree.layout import LANES, HistogramLayout
from hornbeam.tree.numeric_splits import search_plain
from hornbeam.tree.score_bounds import bound_words
from hornbeam.tree.shrinkage import EarlierGains
from hornbeam.tree.state import (
    CANDIDATE,
    GRADIENT_SCALE,
    GROWING_NODE,
    REQUEST,
    SET_PADDING,
    GrowerState,
    TreeParams,
)
from hornbeam.tree.steps import bound_children

POOL_BYTES = 128 << 20
_BATCH_BYTES_PER_WORKER = 2 << 20  # of histograms: a batch should stay in the last-level cache
_FIRST_NODES = 512
_SMALL_POOL_WORDS = 1 << 19  # NumPy gives a larger array huge pages
_MOST_LEVEL_BYTES = 4 << 30


@dataclass(frozen=True)
class FeatureParams:
    """How the features of each tree and node are chosen. The fractions are the `colsample` parameters."""

    tree_fraction: float
    level_fraction: float
    node_fraction: float
    weights: F32 | None
    interaction_groups: tuple[tuple[int, ...], ...]
    earlier_gains: EarlierGains

    @property
    def vary_by_node(self) -> bool:
        return self.level_fraction < 1 or self.node_fraction < 1 or bool(self.interaction_groups)


def _kept(fraction: float, count: int) -> int:
    """How many of `count` features a sample keeps. The product is in float32, as in XGBoost."""
    return min(max(1, int(np.float32(fraction) * np.float32(count))), count)


def _enlarged(old: NDArray[Any] | None, length: int, dtype: Any) -> NDArray[Any]:
    new = np.zeros(length, dtype)
    if old is not None:
        new[: len(old)] = old
    return new


def _level_width(tree_params: TreeParams, histogram_bytes: int) -> int:
    """How many nodes a symmetric tree searches together, or 0 for any other tree."""
    width = 1 << (tree_params.max_depth - 1) if tree_params.is_symmetric else 0
    if width * histogram_bytes > _MOST_LEVEL_BYTES:
        raise XGBoostError(
            f"symmetric_trees would need {width * histogram_bytes >> 20:,} MiB for a level's histograms, "
            f"and the limit is {_MOST_LEVEL_BYTES >> 20:,}. Lower max_depth or max_bin."
        )
    return width


def _pool_shape(
    tree_params: TreeParams, histogram_bytes: int, pool_bytes: int, batch_bytes: int, most_batch: int
) -> tuple[int, int]:
    """How many nodes are divided at once, and how many histograms are kept."""
    most_alive = min(2 * tree_params.max_leaves or 1 << 30, 1 << min(tree_params.max_depth, 16))
    n_batch = max(min(batch_bytes // histogram_bytes, most_batch, most_alive // 2), 1)
    return n_batch, max(min(pool_bytes // histogram_bytes, most_alive), 2 * n_batch + 1)


def _scratch_words(tree_params: TreeParams, layout: HistogramLayout, n_outputs: int) -> int:
    """What a worker needs for any of the searches, in whole cache lines."""
    for_thresholds = max(LANES * (1 + 2 * n_outputs), bound_words(layout))
    for_categories = categorical_splits.scratch_words(
        layout.most_categories, tree_params.max_cat_threshold, tree_params.max_cat_to_onehot, n_outputs
    )
    for_levels = symmetric_splits.scratch_words(layout, n_outputs) if tree_params.is_symmetric else 0
    return -(-max(for_thresholds, for_categories, for_levels) // LANES) * LANES


def _choose_searches(state: GrowerState, leaf_width: int, n_workers: int) -> None:
    """Name the searches that `evaluate_block` runs. Those that a table does not need are never compiled."""
    if state.layout.n_cells:
        is_plain = state.n_outputs == 1 and state.tree_params.monotone is EMPTY
        is_plain &= not state.tree_params.extra_trees
        state.numeric_search_address = (search_plain if is_plain else search_general).address
        if screening.can_screen(state.tree_params, leaf_width):
            state.estimate_words = screening.estimate_words(state.layout)
            n_places = n_workers * (1 + screening.SPARE_PLACES)
            state.estimates = lazy_zeros(2 * n_places * state.estimate_words, np.float32)
            state.screen_address = screening.screen_block.address
    if state.layout.most_categories:
        state.categorical_search_address = categorical_splits.search_categorical.address


def _make_choice(state: GrowerState, feature_params: FeatureParams, n_workers: int) -> FeatureChoice:
    n_features = len(state.layout.features)
    groups = np.zeros((len(feature_params.interaction_groups), n_features), np.uint8)
    for members, group in zip(groups, feature_params.interaction_groups, strict=True):
        members[list(group)] = 1
    tree_count = _kept(feature_params.tree_fraction, n_features)
    level_count = _kept(feature_params.level_fraction, tree_count)
    words = features.scratch_words(n_features)
    return FeatureChoice(
        state=state,
        tree_features=np.arange(n_features),
        tree_count=tree_count,
        level_count=level_count,
        node_count=_kept(feature_params.node_fraction, level_count),
        weights=EMPTY if feature_params.weights is None else feature_params.weights,
        interaction_groups=groups,
        scratch=lazy_zeros(words * (n_workers if feature_params.vary_by_node else 1), np.int64),
        scratch_words=words,
    )


class Grower:
    """Owns the state in which one back end grows its trees, one after another."""

    def __init__(
        self,
        tree_params: TreeParams,
        feature_params: FeatureParams,
        layout: HistogramLayout,
        n_outputs: int,
        n_workers: int,
        most_batch: int = 128,
        batch_bytes: int = 0,
        pool_elsewhere: int = 0,
    ) -> None:
        """`batch_bytes` of histograms are requested at once; by default, what the threads' caches hold.

        A back end that keeps and searches the histograms itself gives the bytes it has as `pool_elsewhere`.
        """
        self._leaf_width, n_outputs = n_outputs, n_outputs + tree_params.counts_rows
        histogram_bytes = max(16 * layout.n_cells * n_outputs, 1)
        self._level_width = _level_width(tree_params, histogram_bytes)
        if tree_params.is_symmetric:
            n_batch = n_histograms = self._level_width
        else:
            pool_bytes = pool_elsewhere or POOL_BYTES
            batch_bytes = batch_bytes or min(_BATCH_BYTES_PER_WORKER * n_workers, POOL_BYTES // 10)
            n_batch, n_histograms = _pool_shape(
                tree_params, histogram_bytes, pool_bytes, batch_bytes, most_batch
            )
        n_searches = 4 * n_batch
        n_candidates = n_searches * (len(layout.block_starts) - 1)
        set_words = (layout.most_categories >> 6) + 2 if layout.most_categories else 0
        scratch_words = _scratch_words(tree_params, layout, n_outputs)
        pool_words = 0 if pool_elsewhere else n_histograms * 2 * layout.n_cells * n_outputs

        self.state = state = GrowerState(
            tree_params=tree_params,
            layout=layout,
            n_outputs=n_outputs,
            gradient_scale=np.zeros(n_outputs, GRADIENT_SCALE),
            set_words=set_words,
            pool=(lazy_empty if pool_words < _SMALL_POOL_WORDS else aligned_zeros)(pool_words, np.int64),
            histogram_nodes=np.zeros(n_histograms, np.int32),
            free_histograms=np.zeros(n_histograms, np.int32),
            batch=np.zeros(n_batch, np.int32),
            requests=np.zeros(2 * n_batch, REQUEST),
            tree_lanes=layout.groups["numeric_lanes"] | layout.groups["categorical_lanes"],
            candidates=aligned_zeros(n_candidates, CANDIDATE),
            candidate_sums=np.zeros(n_candidates * 2 * n_outputs, np.int64),
            candidate_sets=lazy_zeros(n_candidates * set_words, np.int64),
            scratch=lazy_zeros(n_workers * scratch_words, np.int64),
            scratch_words=scratch_words,
            ticks=aligned_zeros(n_workers * TICK_WORDS, np.int64),
            bound_address=0 if tree_params.monotone is EMPTY else bound_children.address,
        )
        if feature_params.vary_by_node:
            state.search_lanes = np.zeros(n_searches * len(layout.groups), np.uint8)
        if not pool_elsewhere and not tree_params.is_symmetric:  # which searches a whole level at once
            _choose_searches(state, self._leaf_width, n_workers)
        self.choice = _make_choice(state, feature_params, n_workers)
        if feature_params.weights is not None and not feature_params.weights.all():
            features.choose_for_tree(self.choice)  # which leaves out those of weight 0, sampled or not
        self._earlier_gains = None
        if layout.most_categories > categorical_splits.MANY_LEVELS and not tree_params.is_symmetric:
            self._earlier_gains = feature_params.earlier_gains
            state.trusts_levels = np.zeros(1, np.uint8)
        self._draws = (
            feature_params.tree_fraction < 1 or feature_params.vary_by_node or tree_params.extra_trees
        )
        self.make_room()

    def prepare_tree(self, name: tuple[int, ...]) -> None:
        """Prepare for the next tree, whose random draws are keyed by `name`."""
        if self._earlier_gains is not None:
            self.state.earlier_gains = self._earlier_gains.by_feature()
            self.state.n_earlier_rounds = self._earlier_gains.n_rounds
            self.state.trusts_levels[0] = False
        if self._draws:
            key = make_key(*name)
            self.choice.key, self.state.root_key = make_key(key, 1), make_key(key, 2)

    def make_room(self) -> None:
        """Enlarge whatever the tree in progress has outgrown, keeping its contents."""
        state = self.state
        searches = 2 * max(state.n_requests, self._level_width, 1)
        n_nodes = 1 + 2 * (state.n_splits_found + searches)
        if state.nodes is EMPTY or n_nodes > len(state.nodes):
            n_nodes, width = max(2 * n_nodes, _FIRST_NODES), 2 * state.n_outputs
            state.nodes = _enlarged(state.nodes, n_nodes, GROWING_NODE)
            state.sums = _enlarged(state.sums, n_nodes * width, np.int64)
            state.left_sums = _enlarged(state.left_sums, n_nodes * width, np.int64)
            if state.bound_address:
                state.bounds = _enlarged(state.bounds, n_nodes * width, np.float64)
            if state.tree_params.path_smooth:
                state.parent_weights = _enlarged(state.parent_weights, n_nodes * self._leaf_width, np.float64)
            state.frontier = _enlarged(state.frontier, n_nodes, np.int32)
            state.waiting = _enlarged(state.waiting, n_nodes, np.int32)
            state.numbered = _enlarged(state.numbered, n_nodes, np.int32)
            state.finished = np.zeros(n_nodes, NODE)
            state.outputs = np.zeros(n_nodes * self._leaf_width, np.float32)
        n_words = state.sets_used + searches * state.set_words + SET_PADDING
        if state.sets is EMPTY or n_words > len(state.sets):
            state.sets = _enlarged(state.sets, 2 * n_words, np.int64)
            state.categories = lazy_zeros(64 * len(state.sets), np.int32)

    def finished_tree(self) -> Tree:
        state = self.state
        count, n_outputs = state.n_numbered, self._leaf_width
        vectors = state.outputs[: count * n_outputs].reshape(count, -1).copy() if n_outputs > 1 else None
        # NumPy copies records field by field, and bytes at once.
        nodes = np.frombuffer(state.finished[:count].tobytes(), NODE)
        return Tree(nodes, state.categories[: state.n_categories].copy(), vectors)

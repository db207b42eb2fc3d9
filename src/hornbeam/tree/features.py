"""Which features a tree, and each of its nodes, may split on: column sampling and interaction constraints."""

import numpy as np

from hornbeam.runtime.hashing import derive_key, random_fraction
from hornbeam.runtime.kernels import kernel, task
from hornbeam.runtime.maths import log
from hornbeam.runtime.sorting import SORT_SCRATCH, keep_lowest, sort_key
from hornbeam.runtime.spans import F32, I64, U8, clear, copy, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import convert
from hornbeam.tree.state import GrowerState, searched_node

_FEATURE = 0xFFFFFFFF  # the part of a sort key that names the feature


class FeatureChoice(Struct):
    """Features are drawn for each tree, from those for each level, and from those for each node."""

    state: GrowerState
    tree_features: I64  # room for all; the tree's sample comes first
    tree_count: int
    level_count: int
    node_count: int
    weights: F32  # empty if features are drawn evenly
    interaction_groups: U8  # groups by features; empty without constraints
    key: int = 0
    scratch: I64
    scratch_words: int  # for each worker


def scratch_words(n_features: int) -> int:
    return SORT_SCRATCH + n_features + n_features // 8 + 1


@kernel
def _draw(choice: FeatureChoice, key: int, features: I64, count: int, scratch: I64) -> I64:
    """Draw `count` of the features without replacement, by weight (Efraimidis and Spirakis, 2006).

    Each gets a random time, exponential at the rate of its weight, and the earliest are kept.
    """
    if count == len(features):
        return features
    for position in range(len(features)):
        feature = features[position] & _FEATURE
        time = random_fraction(key, feature)
        if len(choice.weights):
            weight = choice.weights[feature]
            time = -log(convert(time, np.float32)) / weight if weight > 0 else np.inf
        features[position] = sort_key(time, feature)
    return keep_lowest(features, count, scratch)


@kernel
def _mark_lanes(choice: FeatureChoice, features: I64, permitted: U8, lanes: U8) -> None:
    """Set the bits of those features that are permitted and whose weight is not 0."""
    clear(lanes)
    for position in range(len(features)):
        number = features[position] & _FEATURE
        feature = choice.state.layout.features[number]
        has_weight = len(choice.weights) == 0 or choice.weights[number] > 0
        if feature.group >= 0 and has_weight and (len(permitted) == 0 or permitted[number]):
            lanes[feature.group] |= 1 << feature.lane


@task
def choose_for_tree(choice: FeatureChoice, index: int, worker: int) -> None:
    """Set `state.tree_lanes`."""
    features = choice.tree_features
    for feature in range(len(features)):
        features[feature] = feature
    drawn = _draw(choice, derive_key(choice.key, 0), features, choice.tree_count, choice.scratch)
    _mark_lanes(choice, drawn, choice.interaction_groups[:0], choice.state.tree_lanes)


@kernel
def _permit_interactions(choice: FeatureChoice, node: int, permitted: U8) -> None:
    """Permit the features on the node's path, and every group that contains the whole path."""
    nodes, n_features = choice.state.nodes, len(permitted)
    clear(permitted)
    for group in range(len(choice.interaction_groups) // n_features):
        members, has_path = part(choice.interaction_groups, group, n_features), True
        ancestor = nodes[node].parent
        while ancestor >= 0:
            permitted[nodes[ancestor].feature] = 1
            has_path &= members[nodes[ancestor].feature] != 0
            ancestor = nodes[ancestor].parent
        if has_path:
            for feature in range(n_features):
                permitted[feature] |= members[feature]


@task
def choose_for_search(choice: FeatureChoice, search: int, worker: int) -> None:
    """Set one search's part of `state.search_lanes`."""
    state, n_features = choice.state, len(choice.tree_features)
    node = searched_node(state, search)
    if node < 0 or not state.nodes[node].is_open:
        return
    scratch = part(choice.scratch, worker, choice.scratch_words)
    features = scratch[SORT_SCRATCH : SORT_SCRATCH + choice.tree_count]
    copy(choice.tree_features[: choice.tree_count], features)
    features = _draw(
        choice, derive_key(choice.key, 1 + state.nodes[node].depth), features, choice.level_count, scratch
    )
    features = _draw(choice, derive_key(state.nodes[node].key, 2), features, choice.node_count, scratch)
    permitted = choice.interaction_groups[:0]  # empty permits all
    if len(choice.interaction_groups) > 0 and node > 0:
        permitted = view(scratch[SORT_SCRATCH + n_features :], np.uint8)[:n_features]
        _permit_interactions(choice, node, permitted)
    _mark_lanes(choice, features, permitted, part(state.search_lanes, search, len(state.tree_lanes)))

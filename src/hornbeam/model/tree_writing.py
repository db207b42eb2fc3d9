"""Laying trees out as XGBoost's files do."""

from typing import Any

import numpy as np

from hornbeam.binning.cuts import starts_of
from hornbeam.model.document import Ragged, Records
from hornbeam.model.forest import FlatTrees
from hornbeam.model.tree import fields_of
from hornbeam.runtime.spans import F32, I64

_NONE = 2**31 - 1  # the parent of a scalar tree's root, and the feature of a pruned node
_UNUSED_THRESHOLD = np.finfo(np.float32).smallest_subnormal


def write_trees(flat: FlatTrees, values: F32, n_features: int) -> Records:
    """`values` stands in for the nodes' own thresholds and leaves."""
    nodes, starts = flat.nodes, flat.node_starts
    sizes, is_used = np.diff(starts), flat.is_reachable
    left, feature, default_left, n_categories, base_weight, gain, cover = fields_of(
        nodes, "left", "feature", "default_left", "category_count", "base_weight", "gain", "cover"
    )
    is_split = is_used & (left >= 0)
    is_categorical = is_split & (n_categories > 0)
    splits = flat.splits
    roots = np.repeat(starts[:-1], np.diff(np.searchsorted(splits, starts)))
    children, parents = roots + left[splits], np.zeros(len(nodes), np.int32)
    parents[children] = parents[children + 1] = splits - roots
    parents[starts[:-1]] = np.where(flat.has_vectors, -1, _NONE)
    left[~is_used], feature = -1, feature * is_split
    feature[~is_used] = _NONE

    per_node = {
        "base_weights": base_weight,
        "default_left": (is_split & (default_left != 0) | ~is_used).view(np.uint8),
        "left_children": left,
        "loss_changes": gain,
        "parents": parents,
        "right_children": left + is_split,
        "split_conditions": np.where(is_categorical, _UNUSED_THRESHOLD, values),
        "split_indices": feature,
        "split_type": is_categorical.view(np.uint8),
        "sum_hessian": cover,
    }
    fields: dict[str, Any] = {name: Ragged(column, sizes) for name, column in per_node.items()}
    widths = np.ones(len(sizes), np.int64)
    if flat.vectors is not None:
        widths[flat.has_vectors] = width = flat.vectors.shape[1]
        is_wide = flat.has_vectors[flat.tree_of_node]
        leaves = np.flatnonzero(~is_split & is_wide)
        firsts = np.searchsorted(leaves, starts)
        per_node["right_children"][leaves] = np.arange(len(leaves)) - firsts[flat.tree_of_node[leaves]]
        per_node["split_conditions"][leaves] = _UNUSED_THRESHOLD
        fields["leaf_weights"] = Ragged(flat.vectors[leaves].ravel(), np.diff(firsts) * width)
        weights = np.where(is_wide[:, None], flat.vectors, base_weight[:, None])
        fields["base_weights"] = Ragged(weights[is_wide[:, None] | (np.arange(width) == 0)], sizes * widths)

    count = len(sizes)
    n_pruned = np.diff(np.searchsorted(np.flatnonzero(~is_used), starts))
    settings = {
        "num_deleted": list(map(str, n_pruned.tolist())),
        "num_feature": [str(n_features)] * count,
        "num_nodes": list(map(str, sizes.tolist())),
        "size_leaf_vector": list(map(str, widths.tolist())),
    }
    fields |= _category_fields(flat, np.flatnonzero(is_categorical))
    return Records(count, {**fields, "id": list(range(count)), "tree_param": Records(count, settings)})


def _category_fields(flat: FlatTrees, holders: I64) -> dict[str, Ragged]:
    owners, firsts = flat.tree_of_node[holders], np.searchsorted(holders, flat.node_starts)
    counts = flat.nodes["category_count"][holders].astype(np.int64)
    sources = flat.category_starts[owners] + flat.nodes["category_start"][holders]
    targets = starts_of(counts)
    codes = flat.categories[np.arange(targets[-1]) + np.repeat(sources - targets[:-1], counts)]
    sizes = np.diff(firsts)
    return {
        "categories": Ragged(codes, np.diff(targets[firsts])),
        "categories_nodes": Ragged((holders - flat.node_starts[owners]).astype(np.int32), sizes),
        "categories_segments": Ragged(targets[:-1] - targets[firsts[owners]], sizes),
        "categories_sizes": Ragged(counts, sizes),
    }

"""Laying trees out as XGBoost's files do."""

from typing import Any

import numpy as np

from hornbeam.data.cuts import starts_of
from hornbeam.model.document import Ragged, Records
from hornbeam.model.forest import FlatTrees
from hornbeam.runtime.spans import F32, I64

_NONE = 2**31 - 1  # the parent of a scalar tree's root, and the feature of a pruned node
_UNUSED_THRESHOLD = np.finfo(np.float32).smallest_subnormal


def write_trees(flat: FlatTrees, values: F32, n_features: int) -> Records:
    """`values` stands in for the nodes' own thresholds and leaves."""
    nodes, starts = flat.nodes, flat.node_starts
    sizes, is_used = np.diff(starts), flat.is_reachable
    is_split = is_used & (nodes["left"] >= 0)
    is_categorical = is_split & (nodes["category_count"] > 0)
    splits = np.flatnonzero(is_split)
    roots = starts[flat.tree_of_node[splits]]
    parents = np.zeros(len(nodes), np.int32)
    parents[roots + nodes["left"][splits]] = parents[roots + nodes["right"][splits]] = splits - roots
    parents[starts[:-1]] = np.where(flat.has_vectors, -1, _NONE)

    per_node = {
        "base_weights": nodes["base_weight"],
        "default_left": np.where(is_split, nodes["default_left"] != 0, ~is_used).astype(np.uint8),
        "left_children": np.where(is_split, nodes["left"], -1),
        "loss_changes": nodes["gain"],
        "parents": parents,
        "right_children": np.where(is_split, nodes["right"], -1),
        "split_conditions": np.where(is_categorical, _UNUSED_THRESHOLD, values),
        "split_indices": np.where(is_used, nodes["feature"] * is_split, _NONE),
        "split_type": is_categorical.astype(np.uint8),
        "sum_hessian": nodes["cover"],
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
        weights = np.where(is_wide[:, None], flat.vectors, nodes["base_weight"][:, None])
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

"""From a `Model` to the document of its file, laid out as XGBoost 3.4.1 does."""

from typing import Any

import numpy as np

from hornbeam.data.table import starts_of
from hornbeam.model.document import Ragged, Records
from hornbeam.model.extensions import PRIVATE_ATTRIBUTE, PRIVATE_BOOSTER, make_private_entry, public_values
from hornbeam.model.forest import FlatTrees
from hornbeam.model.model import Model
from hornbeam.model.recoder import write_recoder
from hornbeam.model.tree import fields_of
from hornbeam.params.kinds import Reals
from hornbeam.runtime.spans import F32, I64

FORMAT_VERSION = (3, 4, 1)

_NONE = 2**31 - 1  # the parent of a scalar tree's root, and the feature of a pruned node
_UNUSED_THRESHOLD = np.finfo(np.float32).smallest_subnormal


def write_model(model: Model) -> dict[str, Any]:
    learner = {
        "attributes": {**model.attributes, PRIVATE_ATTRIBUTE: make_private_entry(model)},
        "feature_names": list(model.schema.names or ()),
        "feature_types": list(model.schema.feature_types or ()),
        "gradient_booster": _write_booster(model),
        "learner_model_param": learner_model_param(model),
        "objective": {**model.objective_block, "name": model.objective},
    }
    return {"learner": learner, "version": FORMAT_VERSION}


def learner_model_param(model: Model) -> dict[str, str]:
    return {
        "base_score": Reals().format(model.base_score),
        "boost_from_average": str(int(model.boost_from_average)),
        "num_class": str(model.num_class),
        "num_feature": str(model.n_features),
        "num_target": str(model.num_target),
    }


def _write_booster(model: Model) -> dict[str, Any]:
    values, forest = public_values(model), model.forest
    if model.linear:
        weights = np.concatenate([model.linear.coefficients.ravel(), values], dtype=np.float32)
        return {"name": "gblinear", "model": {"boosted_rounds": model.n_rounds, "weights": weights}}
    body = {
        "cats": write_recoder(model.schema.categories, model.n_features),
        "gbtree_model_param": {
            "num_parallel_tree": str(forest.num_parallel_tree),
            "num_trees": str(forest.n_trees),
        },
        "iteration_indptr": forest.round_starts.tolist(),
        "tree_info": forest.outputs.tolist(),
        "trees": _write_trees(forest.flat, values, model.n_features),
    }
    if forest.is_weighted:
        body["weight_drop"] = forest.weights.tolist()
    return {"name": PRIVATE_BOOSTER if model.n_derived_features else "gbtree", "model": body}


def _write_trees(flat: FlatTrees, values: F32, n_features: int) -> Records:
    """The trees' fields. `values` replaces the nodes' own thresholds and leaf values."""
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

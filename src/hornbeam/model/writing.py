"""From a `Model` to the document of its file, laid out as XGBoost 3.4.1 does."""

from typing import Any

import numpy as np

from hornbeam.data.table import starts_of
from hornbeam.model.document import Ragged, Records
from hornbeam.model.extensions import PRIVATE_ATTRIBUTE, PRIVATE_BOOSTER, make_private_entry, public_values
from hornbeam.model.forest import FlatTrees, owners_of
from hornbeam.model.model import Model
from hornbeam.model.recoder import write_recoder
from hornbeam.model.tree import Nodes
from hornbeam.params.kinds import Reals
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, I32, I64, U8, part
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import where

FORMAT_VERSION = (3, 4, 1)

_NONE = 2**31 - 1  # the parent of a scalar tree's root, and the feature of a pruned node
_UNUSED_THRESHOLD = np.finfo(np.float32).smallest_subnormal
_INTEGERS = ("left_children", "right_children", "parents", "split_indices")
_FLOATS = ("split_conditions", "base_weights", "loss_changes", "sum_hessian")
_FLAGS = ("default_left", "split_type")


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


class _Columns(Struct):
    nodes: Nodes
    starts: I64
    has_vectors: U8
    integers: I32  # `_INTEGERS` by nodes
    floats: F32  # `_FLOATS` by nodes
    flags: U8  # `_FLAGS` by nodes
    n_pruned: I64  # by tree


@task
def _fill_columns(job: _Columns, index: int, worker: int) -> None:
    nodes, size = job.nodes, len(job.nodes)
    lefts, rights = part(job.integers, 0, size), part(job.integers, 1, size)
    parents, features = part(job.integers, 2, size), part(job.integers, 3, size)
    values, weights = part(job.floats, 0, size), part(job.floats, 1, size)
    gains, covers = part(job.floats, 2, size), part(job.floats, 3, size)
    defaults, kinds = part(job.flags, 0, size), part(job.flags, 1, size)
    for tree in range(len(job.n_pruned)):
        first, stop, n_pruned = job.starts[tree], job.starts[tree + 1], 0
        for at in range(first, stop):
            parents[at] = -1
        for at in range(first, stop):
            node, is_pruned = nodes[at], (parents[at] < 0) & (at > first)
            is_split = (node.left >= 0) & (not is_pruned)
            if is_split:
                parents[first + node.left] = parents[first + node.left + 1] = at - first
            lefts[at], rights[at] = where(is_split, node.left, -1), where(is_split, node.left + 1, -1)
            parents[at] = where(is_pruned, 0, parents[at])
            features[at] = where(is_split, node.feature, where(is_pruned, _NONE, 0))
            values[at], weights[at], gains[at], covers[at] = (
                node.value,
                node.base_weight,
                node.gain,
                node.cover,
            )
            defaults[at] = is_split & (node.default_left != 0) | is_pruned
            kinds[at] = is_split & (node.category_count > 0)
            n_pruned += is_pruned
        parents[first], job.n_pruned[tree] = where(job.has_vectors[tree] != 0, -1, _NONE), n_pruned


def _write_trees(flat: FlatTrees, values: F32, n_features: int) -> Records:
    """The trees' fields. `values` replaces the nodes' own thresholds and leaf values."""
    starts, size = flat.node_starts, len(flat.nodes)
    sizes = starts[1:] - starts[:-1]
    job = _Columns(
        nodes=flat.nodes,
        starts=starts,
        has_vectors=flat.has_vectors.view(np.uint8),
        integers=np.empty((len(_INTEGERS), size), np.int32),
        floats=np.empty((len(_FLOATS), size), np.float32),
        flags=np.empty((len(_FLAGS), size), np.uint8),
        n_pruned=np.empty(len(sizes), np.int64),
    )
    _fill_columns(job)
    per_node = dict(zip(_INTEGERS + _FLOATS + _FLAGS, (*job.integers, *job.floats, *job.flags), strict=True))
    if not np.may_share_memory(values, flat.nodes):
        per_node["split_conditions"][:] = values
    categorical = np.flatnonzero(per_node["split_type"].view(np.bool_))
    per_node["split_conditions"][categorical] = _UNUSED_THRESHOLD
    fields: dict[str, Any] = {name: Ragged(column, sizes, is_spare=True) for name, column in per_node.items()}
    widths = np.ones(len(sizes), np.int64)
    if flat.vectors is not None:
        widths[flat.has_vectors] = width = flat.vectors.shape[1]
        is_wide = flat.has_vectors[flat.tree_of_node]
        leaves = np.flatnonzero((per_node["left_children"] < 0) & is_wide)
        firsts = np.searchsorted(leaves, starts)
        per_node["right_children"][leaves] = np.arange(len(leaves)) - firsts[flat.tree_of_node[leaves]]
        per_node["split_conditions"][leaves] = _UNUSED_THRESHOLD
        fields["leaf_weights"] = Ragged(flat.vectors[leaves].ravel(), np.diff(firsts) * width)
        weights = np.where(is_wide[:, None], flat.vectors, per_node["base_weights"][:, None])
        fields["base_weights"] = Ragged(weights[is_wide[:, None] | (np.arange(width) == 0)], sizes * widths)

    count = len(sizes)
    settings = {
        "num_deleted": list(map(str, job.n_pruned.tolist())),
        "num_feature": [str(n_features)] * count,
        "num_nodes": list(map(str, sizes.tolist())),
        "size_leaf_vector": list(map(str, widths.tolist())),
    }
    fields |= _category_fields(flat, categorical)
    return Records(count, {**fields, "id": list(range(count)), "tree_param": Records(count, settings)})


def _category_fields(flat: FlatTrees, holders: I64) -> dict[str, Ragged]:
    firsts = holders.searchsorted(flat.node_starts)
    sizes = firsts[1:] - firsts[:-1]
    if len(holders):
        owners = owners_of(firsts)
        counts = flat.nodes["category_count"][holders].astype(np.int64)
        sources = flat.category_starts[owners] + flat.nodes["category_start"][holders]
        targets = starts_of(counts)
        codes = flat.categories[np.arange(targets[-1]) + np.repeat(sources - targets[:-1], counts)]
        n_codes, segments = np.diff(targets[firsts]), targets[:-1] - targets[firsts[owners]]
        ids = holders - flat.node_starts[owners]
    else:
        codes, n_codes, ids, segments, counts = flat.categories[:0], sizes, holders, holders, holders
    return {
        "categories": Ragged(codes, n_codes),
        "categories_nodes": Ragged(ids.astype(np.int32), sizes),
        "categories_segments": Ragged(segments, sizes),
        "categories_sizes": Ragged(counts, sizes),
    }

"""Numbers about a model's splits: importances, a table of nodes, and histograms of thresholds."""

from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.jsontext import shortest_decimals
from hornbeam.model.model import Model
from hornbeam.model.outline import Selection, label_features, name_features
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32, F64, I64

_IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def get_score(model: Model, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, Any]:
    """Importance by name, for the features in use. A linear model with several outputs gives lists."""
    if importance_type not in _IMPORTANCE_TYPES:
        raise XGBoostError(
            f"Unknown feature importance type {importance_type!r}. Use one of {_IMPORTANCE_TYPES}."
        )
    scores: Any
    if model.linear:
        if importance_type != "weight":
            raise XGBoostError("gblinear only has `weight` as importance_type.")
        scores = model.linear.coefficients[:, 0] if model.n_outputs == 1 else model.linear.coefficients
    else:
        flat = model.forest.flat
        positions = flat.used_features[1]
        scores = np.bincount(positions)
        if importance_type != "weight":
            flat.require_statistics(f"Importance by {importance_type}")
            totals = np.bincount(positions, flat.nodes[importance_type.removeprefix("total_")][flat.splits])
            scores = totals if importance_type.startswith("total_") else totals / scores
    names = name_features(model, fmap)[1]
    return dict(zip(names, scores.astype(np.float32).tolist(), strict=True))


def total_gains(forest: Forest, n_features: int) -> F64:
    splits = forest.flat.nodes[forest.flat.splits]
    return np.bincount(splits["feature"], splits["gain"], n_features).astype(np.float64)


def trees_to_dataframe(model: Model, fmap: PathLike = "") -> Any:
    """A pandas frame with a row for each node, and for each output of a vector leaf."""
    import pandas as pd

    _require_trees(model)
    labels, flat = label_features(model, fmap), model.forest.flat
    nodes, targets, leaf_values = _table_rows(model.forest)
    is_split = nodes["left"] >= 0
    splits, places = Selection(flat, nodes.positions[is_split]), flat.used_features[1]

    def integers(values: I64) -> Any:
        return pd.arrays.IntegerArray(values, values < 0)

    def floats(values: F64) -> Any:
        return pd.arrays.FloatingArray(values, np.isnan(values))

    def at_splits(values: Any, elsewhere: Any) -> Any:
        column = np.full(len(is_split), elsewhere)
        column[is_split] = values
        return column

    everything = Selection(flat, np.arange(len(flat.nodes)))
    pairs = zip(everything.trees.tolist(), everything.ids.tolist(), strict=True)
    ids = pd.array([f"{tree}-{node}" for tree, node in pairs], "string")
    names = pd.array([*(label.name for label in labels.values()), "Leaf"], "string")
    thresholds = (
        shortest_decimals(splits["value"]) + np.array([each.offset for each in labels.values()])[places]
    )
    thresholds[splits.are_boolean(labels) | (splits["category_count"] > 0)] = np.nan
    categories = np.full(len(is_split), None)
    for row, codes in nodes.categories().items():
        categories[row] = codes if is_split[row] else None
    roots = flat.node_starts[splits.trees]
    yes, no, missing = (
        ids.take(at_splits(roots + each, -1), allow_fill=True) for each in splits.branches(labels)
    )
    columns = {
        "Tree": integers(nodes.trees),
        "Target": integers(targets),
        "Node": integers(nodes.ids),
        "ID": ids.take(nodes.positions),
        "Feature": names.take(at_splits(places, len(labels))),
        "Split": floats(at_splits(thresholds, np.nan)),
        "Yes": yes,
        "No": no,
        "Missing": missing,
        "Gain": floats(shortest_decimals(np.where(is_split, nodes["gain"], leaf_values))),
        "Cover": floats(shortest_decimals(nodes["cover"])),
        "Category": categories,
    }
    return pd.DataFrame(columns)


def _table_rows(forest: Forest) -> tuple[Selection, I64, F32]:
    """Each row's node, its output (-1 for all) and, at a leaf, its value."""
    flat = forest.flat
    is_vector_leaf = flat.has_vectors[flat.tree_of_node] & (flat.nodes["left"] < 0)
    width = 1 if flat.vectors is None else flat.vectors.shape[1]
    nodes = Selection(
        flat, np.arange(len(flat.nodes)).repeat(np.where(is_vector_leaf, width, 1) * flat.is_reachable)
    )
    targets = np.where(flat.has_vectors, -1, forest.outputs).astype(np.int64)[nodes.trees]
    values = nodes["value"]
    if flat.vectors is not None:
        rows = np.flatnonzero(is_vector_leaf[nodes.positions])
        targets[rows] = np.arange(len(rows)) % width
        values[rows] = flat.vectors[nodes.positions[rows], targets[rows]]
    return nodes, targets, values


def get_split_value_histogram(
    model: Model, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
) -> Any:
    """The upper edge and count of each bin that holds some of the feature's thresholds."""
    _require_trees(model)
    flat, values = model.forest.flat, np.empty(0)
    for index, label in label_features(model, fmap).items():
        if label.name == feature and not label.is_indicator:
            nodes = flat.nodes[flat.splits[flat.nodes["feature"][flat.splits] == index]]
            if nodes["category_count"].any():
                raise XGBoostError(f"A split value histogram doesn't support categorical splits: {feature}.")
            values = label.absolute(nodes["value"].astype(np.float64))
            values = np.ceil(values) if label.type == "int" else values
    values = values[np.isfinite(values)]
    n_distinct = len(np.unique(values))
    counts, edges = np.histogram(values, max(1, n_distinct if bins is None else min(n_distinct, bins)))
    table = np.column_stack([edges[1:], counts])[counts > 0]
    if not as_pandas:
        return table
    import pandas as pd

    return pd.DataFrame(table, columns=["SplitValue", "Count"])


def _require_trees(model: Model) -> None:
    if model.linear:
        raise XGBoostError("This method is not defined for Booster type gblinear, which has no trees.")
